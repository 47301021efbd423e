"""Ultralytics' Results and what they export: from untrained models, and filled with the sample's predictions."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

import detect_eval as de
from tests.command import codes
from tests.formats.scenes import joined, save
from tests.frameworks.sample import FOUND, NAMES, about, corners_of, of_image, path_of, truth_of

torch = pytest.importorskip("torch")
TRUTH = truth_of(40)
EXPORTS = ["summary", "to_df", "to_json", "to_csv"]


@pytest.fixture(scope="module")
def make(ultralytics):
    from ultralytics.engine.results import Results

    def make(path="a.jpg", shape=(192, 256), **parts):
        tensors = {name: torch.tensor(np.array(part), dtype=torch.float64) for name, part in parts.items()}
        return Results(np.zeros((*shape, 3), np.uint8), str(path), NAMES, **tensors)

    return make


@pytest.fixture(scope="module")
def results(make):
    """The third image has no predictions."""

    def boxes(image):
        found = of_image(FOUND, image) if image["id"] != 3 else []
        return np.column_stack([corners_of(found), [r["score"] for r in found], [r["category_id"] - 1 for r in found]])

    return [make(path_of(image), boxes=boxes(image)) for image in TRUTH["images"]]


EXPECTED = de.evaluate(TRUTH, [record for record in FOUND if record["image_id"] in {*range(1, 41)} - {3}]).coco


def test_results_join_by_file_name(results):
    assert de.evaluate(TRUTH, results[::-1]).coco == about(EXPECTED)
    assert de.evaluate(TRUTH, ([entry] for entry in results)).coco == about(EXPECTED)


def test_results_for_some_images_get_a_warning(results):
    assert "images-without-predictions" in codes(de.evaluate(TRUTH, results[:10]), "warning")


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("export", EXPORTS)
def test_exports_in_a_list_a_dict_or_a_folder(export, normalize, results, tmp_path):
    exported = {
        image["file_name"]: getattr(entry, export)(normalize, 9)
        for image, entry in zip(TRUTH["images"], results, strict=True)
    }
    sources = [exported, list(exported.values())]
    if export in ("to_json", "to_csv"):
        sources += {save(tmp_path / name.replace("jpg", export[3:]), text).parent for name, text in exported.items()}
    for source in sources:
        assert de.evaluate(TRUTH, source).coco == about(EXPECTED, abs=1e-3)


def test_frames_joined_into_one(results):
    import polars as pl

    frames = [entry.to_df().with_columns(image=pl.lit(entry.path)) for entry in results if len(entry)]
    assert de.evaluate(TRUTH, pl.concat(frames)).coco == about(EXPECTED, abs=1e-3)


@pytest.mark.parametrize("model_shape", [(192, 256), (480, 640), (640, 640)])
def test_masks_keep_their_holes_and_thin_parts(model_shape, make):
    y, x = np.mgrid[:192, :256]
    ring, bar = abs(np.hypot(x - 90, y - 90) - 50) < 8, (abs(y - 170.5) < 1) & (x > 20)
    masks = np.array([ring, bar], np.uint8)
    height = model_shape[1] * 3 // 4
    scaled = np.array(
        [Image.fromarray(mask).resize((model_shape[1], height), Image.Resampling.NEAREST) for mask in masks]
    )
    letterboxed = np.pad(scaled, ((0, 0), ((model_shape[0] - height) // 2,) * 2, (0, 0)))
    found = make(boxes=[[32, 32, 148, 148, 0.9, 0], [21, 170, 256, 172, 0.8, 1]], masks=letterboxed)
    assert de.evaluate([{"labels": [0, 1], "masks": masks}], [found], geometry="mask").coco["AP"] == 1


@pytest.mark.parametrize("task", ["", "-seg", "-obb", "-pose"])
def test_an_untrained_model_on_arrays(task, ultralytics):
    from ultralytics.utils.ops import scale_masks

    torch.manual_seed(0)
    images = [np.array(Image.open(path_of(image))) for image in TRUTH["images"][:2]]
    model = ultralytics.YOLO(f"yolo11n{task}.yaml")
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    found = model.predict(images, conf=1e-6, max_det=5, imgsz=128, verbose=False)
    assert found[0].path == "image0.jpg" and all(map(len, found))
    truth = truth_of(2) | {
        "categories": [{"id": number, "name": name} for number, name in enumerate(NAMES.values(), 1)]
    }
    assert de.evaluate(truth, found).to_dict()["predictions"] == sum(map(len, found))
    rows, exported = (de.read_predictions(each).rows for each in (found, [entry.to_json() for entry in found]))
    np.testing.assert_allclose(rows.box, exported.box, atol=1e-3)
    if task == "-obb":
        np.testing.assert_allclose(rows.corners, exported.corners, atol=1e-3)
    if task == "-pose":
        np.testing.assert_allclose(rows.keypoints, torch.cat([entry.keypoints.data for entry in found]))
        np.testing.assert_allclose(rows.keypoints, exported.keypoints, atol=1e-3)
    if task == "-seg":
        theirs = scale_masks(found[0].masks.data[None], (192, 256))[0] > 0.5
        codes = joined([[], []], found, keep_segments=True).predictions.segments[: len(theirs)]
        assert (coco_mask.decode(list(codes)).transpose(2, 0, 1) != theirs.numpy()).mean() < 0.002


def test_a_loaded_predictions_json_reads_as_the_file(ultralytics, results, tmp_path):
    from ultralytics.models.yolo.detect import DetectionValidator

    validator = DetectionValidator(save_dir=tmp_path)
    validator.jdict, validator.class_map = [], [1, 2, 3, 4]
    for entry in results:
        boxes = entry.boxes
        validator.pred_to_json({"bboxes": boxes.xyxy, "conf": boxes.conf, "cls": boxes.cls}, {"im_file": entry.path})
    from_zero = TRUTH | {
        "categories": [{"id": number, "name": name} for number, name in NAMES.items()],
        "annotations": [record | {"category_id": record["category_id"] - 1} for record in TRUTH["annotations"]],
    }
    path = save(tmp_path / "predictions.json", validator.jdict)
    for truth in (TRUTH, from_zero):
        for source in (path, json.loads(path.read_text())):
            assert de.evaluate(truth, source).coco == about(EXPECTED, abs=1e-3)


def test_supervisions_detections(results):
    supervision = pytest.importorskip("supervision")
    detections = list(map(supervision.Detections.from_ultralytics, results))
    assert de.evaluate(TRUTH, detections).coco == about(EXPECTED)
    mask = np.zeros((1, 20, 30), bool)
    mask[0, 2:9, 4:20] = True
    one = {"xyxy": np.array([[4.0, 2, 20, 9]]), "class_id": np.array([0]), "mask": mask}
    found = [supervision.Detections(**one, confidence=np.array([0.5])), supervision.Detections.empty()]
    truth = [supervision.Detections(**one), supervision.Detections.empty()]
    assert de.evaluate(truth, found, geometry="mask").coco["AP"] == 1
