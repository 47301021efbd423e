"""Against Ultralytics' own functions, and under torchmetrics."""

from types import SimpleNamespace

import numpy as np
import pytest
from pycocotools import cocoeval
from pycocotools import mask as coco_mask

import detect_eval as de
from detect_eval.coco import COCOeval
from detect_eval.data.boxes import rotated_corners
from tests.protocols.scenes import SIDE, assert_close, random_pair

torch = pytest.importorskip("torch")


def per_image(truth, results):
    """Each image's objects, and its predictions by falling score, as dicts of tensors."""

    def tensors(records, image):
        own = [record for record in records if record["image_id"] == image["id"]]
        own.sort(key=lambda record: -record.get("score", 0))
        box = torch.tensor([record["bbox"] for record in own], dtype=torch.float64).reshape(-1, 4)
        return {
            "records": own,
            "xywh": box,
            "boxes": torch.hstack([box[:, :2], box[:, :2] + box[:, 2:]]),
            "labels": torch.tensor([record["category_id"] - 1 for record in own], dtype=torch.int64),
            "scores": torch.tensor([record.get("score", 0) for record in own], dtype=torch.float64),
        }

    return [(tensors(truth["annotations"], image), tensors(results, image)) for image in truth["images"]]


def rotated(columns):
    """Ultralytics' centre, size and angle. The angle depends on x, so that neighbours have similar angles."""
    box = columns["xywh"]
    return torch.hstack([box[:, :2] + box[:, 2:] / 2, box[:, 2:], box[:, :1] / 100])


def ultralytics_numbers(images, geometry):
    from ultralytics.engine.validator import BaseValidator
    from ultralytics.utils import metrics

    def points(columns):
        return torch.tensor([record["keypoints"] for record in columns["records"]]).reshape(-1, 17, 3)

    validator, matrix = (
        SimpleNamespace(iouv=torch.linspace(0.5, 0.95, 10)),
        metrics.ConfusionMatrix(names=dict(enumerate("abcd"))),
    )
    is_tp = []
    for true, found in images:
        boxes = [rotated(columns) if geometry == "rotated" else columns["boxes"] for columns in (true, found)]
        iou = (metrics.batch_probiou if geometry == "rotated" else metrics.box_iou)(*boxes)
        if geometry == "keypoints":
            iou = metrics.kpt_iou(points(true), points(found), 0.53 * true["xywh"][:, 2:].prod(1), metrics.OKS_SIGMA)
        is_tp.append(BaseValidator.match_predictions(validator, found["labels"], true["labels"], iou))
        detections = {"bboxes": boxes[1], "cls": found["labels"], "conf": found["scores"]}
        matrix.process_batch(detections, {"bboxes": boxes[0], "cls": true["labels"]}, conf=0.001)
    arrays = (
        torch.cat([inputs[index][name] for inputs in images]).numpy()
        for index, name in [(1, "scores"), (1, "labels"), (0, "labels")]
    )
    _, _, precision, recall, _, ap, *_ = metrics.ap_per_class(torch.cat(is_tp).numpy(), *arrays)
    return [precision.mean(), recall.mean(), ap[:, 0].mean(), ap.mean()], matrix.matrix


@pytest.mark.parametrize("geometry", ["box", "rotated", "keypoints"])
def test_the_ultralytics_protocol_equals_its_own_functions(geometry):
    pytest.importorskip("ultralytics")
    for seed in range(12):
        kind = "keypoints" if geometry == "keypoints" else "bbox"
        truth, results = random_pair(seed, kind=kind, crowds=0, skill=[0.8, 0.8, 0.1][seed % 3])
        images = per_image(truth, results)
        for columns in [columns for inputs in images for columns in inputs if geometry == "rotated"]:
            shape = rotated(columns).numpy()
            corners = rotated_corners(columns["xywh"].numpy(), shape[:, 4], shape[:, :2])
            for record, outline in zip(columns["records"], corners.reshape(-1, 1, 8).tolist(), strict=True):
                record["segmentation"] = outline
        result = de.evaluate(truth, results, protocol="ultralytics", geometry=geometry)
        numbers, matrix = ultralytics_numbers(images, geometry)
        assert list(result.benchmark) == ["P", "R", "mAP50", "mAP50-95"]
        assert_close(list(result.benchmark.values()), numbers, 1e-6)
        assert result.benchmark_matrix.counts.tolist() == matrix.tolist()


@pytest.mark.parametrize(
    "settings",
    [
        {"class_metrics": True},
        {"extended_summary": True, "average": "micro"},
        {"iou_thresholds": [0.3, 0.5], "rec_thresholds": [0.0, 0.4, 0.9], "max_detection_thresholds": [1, 3, 5]},
        {"iou_type": ("bbox", "segm"), "class_metrics": True, "extended_summary": True},
    ],
    ids=str,
)
def test_torchmetrics_gives_equal_numbers_on_top(settings, monkeypatch):
    detection = pytest.importorskip("torchmetrics.detection")
    images = per_image(*random_pair(2, kind="segm"))
    for columns in [columns for inputs in images for columns in inputs]:
        records = columns.pop("records")
        codes = [
            coco_mask.frPyObjects(s, SIDE, SIDE)[0] if isinstance(s := r["segmentation"], list) else s for r in records
        ]
        columns["masks"] = torch.tensor(
            np.array([coco_mask.decode(code) for code in codes], bool).reshape(-1, SIDE, SIDE)
        )
        columns["iscrowd"] = torch.tensor([record.get("iscrowd", 0) for record in records], dtype=torch.int64)

    def computed():
        metric = detection.MeanAveragePrecision(backend="pycocotools", **settings)
        metric.warn_on_many_detections = False
        metric.update([found for _, found in images], [true for true, _ in images])
        return metric.compute()

    expected, calls = computed(), []
    monkeypatch.setattr(cocoeval, "COCOeval", lambda *inputs, **kind: calls.append(1) or COCOeval(*inputs, **kind))
    found = computed()
    assert calls
    torch.testing.assert_close(found, expected, atol=1e-9, rtol=0)
