"""The function that `export --to python` prints, on the output of untrained models."""

from dataclasses import replace

import pytest

from detect_eval.text.export import export
from tests.frameworks.models import lively_yolo
from tests.frameworks.sample import WHOLE, path_of
from tests.test_export import STORED

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow


def exported(scores, classes, names):
    """Return thresholds at each class's median score, and their exported function."""
    medians = {names[int(number)]: float(scores[classes == number].median()) for number in classes.unique()}
    stored = replace(STORED, thresholds=dict.fromkeys(names.values(), 0.45) | medians, model_labels=None)
    exec(export(stored, "python", names).text, scope := {})
    return stored, scope["keep"]


def test_ultralytics(ultralytics):
    model = lively_yolo(ultralytics, "")
    [result] = model.predict(path_of(WHOLE["images"][0]), conf=0.01, imgsz=128, max_det=30, verbose=False)
    boxes = result.boxes
    stored, keep = exported(boxes.conf, boxes.cls, model.names)
    kept = result[keep(boxes.conf, boxes.cls)]
    assert 0 < len(kept) < len(result) and len(boxes.cls.unique()) > 1
    assert torch.equal(kept.boxes.data, boxes.data[stored.keep(boxes.conf, boxes.cls, names=model.names)])
    assert len(result[:0][keep(boxes.conf[:0], boxes.cls[:0])]) == 0


def test_torchvision():
    torchvision = pytest.importorskip("torchvision")
    torch.manual_seed(0)
    small = {"min_size": 64, "rpn_post_nms_top_n_test": 10, "rpn_score_thresh": 0}
    detection = torchvision.models.detection
    model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None, num_classes=4, **small).eval()
    [output] = model([torch.rand(3, 48, 64)])  # With gradients, which the function must not trip over.
    scores, labels, names = output["scores"].detach(), output["labels"], {1: "cat", 2: "dog", 3: "bird"}
    stored, keep = exported(scores, labels, names)
    kept = output["boxes"][keep(output["scores"], labels)]
    assert len(kept) and len(labels.unique()) > 1
    assert torch.equal(kept, output["boxes"][stored.keep(scores, labels, names=names)])
