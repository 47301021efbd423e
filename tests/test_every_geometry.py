"""Each geometry gets the whole product: matrix, curves, threshold, files, figures, report, comparison, accumulator."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

import detect_eval as de
from tests.test_geometry import turned

SIDE = 96
OPTIONS = {
    "rotated-box IoU 0.5": {"geometry": "rotated"},
    "ProbIoU 0.5": {"geometry": "rotated", "protocol": "ultralytics"},
    "polygon IoU 0.5": {"geometry": "polygon"},
    "mask IoU 0.5": {"geometry": "mask"},
    "OKS 0.5": {"geometry": "keypoints", "keypoint_sigmas": 0.1},
    "centre distance 6 px": {"geometry": "centre", "max_distance": 6},
}
every_geometry = pytest.mark.parametrize("words", OPTIONS)


def shapes(words, image, label, x, y, degrees, **more):
    """A bar, in the form that the geometry compares. Crossing bars have the same envelope."""
    corners = turned(x, y, 36, 6, degrees)
    record = {"image_id": image, "category_id": label, "bbox": [*corners.min(0), *np.ptp(corners, axis=0)], **more}
    ring = corners.ravel().tolist()
    own = {
        "rotated": {"poly": ring},
        "keypoints": {"keypoints": np.column_stack([corners, np.full(4, 2)]).ravel().tolist()},
        "centre": {},
    }
    return json.loads(json.dumps(record | own.get(OPTIONS[words]["geometry"], {"segmentation": [ring]})))


def scene(words):
    """In each of 12 images: a TP, a confusion, and an object that only its envelope would find."""
    wrong = (32, 70, 45) if "centre" in words else (24, 70, -45)
    objects, found = [], []
    for image in range(12):
        objects += [shapes(words, image, 1, x, y, 45) for x, y in ((24, 24), (70, 24), (24, 70))]
        found += [
            shapes(words, image, 1, 24.5, 24, 45, score=0.9),
            shapes(words, image, 2, 70, 24, 46, score=0.9),
            shapes(words, image, 1, *wrong, score=0.9),
            shapes(words, image, 1, 70, 70, 0, score=0.1),
        ]
    images = [{"id": n, "file_name": f"{n}.jpg", "width": SIDE, "height": SIDE} for n in range(12)]
    categories = [{"id": 1, "name": "pen"}, {"id": 2, "name": "nail"}]
    return {"images": images, "categories": categories, "annotations": objects}, found


@every_geometry
def test_the_matrix_curves_and_threshold_follow_the_shapes(words):
    result = de.evaluate(*scene(words), **OPTIONS[words])
    assert result.confusion_matrix().counts.tolist() == [[12, 0, 12], [12, 0, 0], [12, 0, 0]]
    assert 0.1 < result.threshold <= 0.9 and result.mean.f1 == result.curves.mean.f1.max() == 0.4
    assert words in str(result)


@pytest.mark.slow
@every_geometry
def test_the_files_name_the_geometry(words, tmp_path):
    for image in range(12):
        Image.new("RGB", (SIDE, SIDE), "grey").save(tmp_path / f"{image}.jpg")
    result = de.evaluate(*scene(words), images=tmp_path, resamples=0, **OPTIONS[words])
    result.save(tmp_path, figure_formats="svg", figures="f1_curve,examples", all_outputs=True)
    assert len(list(tmp_path.glob("*.svg"))) == 2
    for name in ("report.html", "per_class.md"):
        assert words in (tmp_path / name).read_text("utf-8")
    again = de.evaluate(*scene(words), thresholds=tmp_path / "thresholds.json", **OPTIONS[words])
    assert again.mean == result.mean
    assert not any("thresholds.json" in note.message for note in again.diagnostics if note.level == "warning")


@every_geometry
def test_models_are_compared_by_it(words, tmp_path):
    truth, found = scene(words)
    perfect = [record | {"score": 0.9} for record in truth["annotations"]] + found[3::4]
    comparison = de.compare(truth, [found, perfect], resamples=20, **OPTIONS[words])
    assert (comparison.difference().f1.value, comparison.difference().f1.verdict) == (0.6, "better")
    comparison.save(tmp_path, figure_formats="none")
    assert words in str(comparison) and words in (tmp_path / "models.md").read_text("utf-8")


@pytest.mark.filterwarnings("ignore:__array__ implementation")
@pytest.mark.parametrize("words", [words for words in OPTIONS if "polygon" not in words])
def test_the_accumulator_takes_its_arrays(words):
    truth, found = scene(words)

    def arrays(records):
        box, first = np.array([record["bbox"] for record in records]), records[0]
        entry = {"boxes": np.hstack([box[:, :2], box[:, :2] + box[:, 2:]]), "image_id": first["image_id"]}
        for name, key, shape in [
            ("labels", "category_id", ()),
            ("scores", "score", ()),
            ("keypoints",) * 2 + ((4, 3),),
        ]:
            entry |= {name: np.reshape([record[key] for record in records], (-1, *shape))} if key in first else {}
        if "poly" in first:
            entry["boxes"] = np.array([record["poly"] for record in records])
        if "segmentation" in first:
            codes = coco_mask.frPyObjects([record["segmentation"][0] for record in records], SIDE, SIDE)
            entry["masks"] = coco_mask.decode(codes).transpose(2, 0, 1)
        return entry

    accumulator = de.Accumulator(classes={1: "pen", 2: "nail"}, resamples=0, **OPTIONS[words])
    for image in range(12):
        accumulator.update([arrays(found[4 * image :][:4])], [arrays(truth["annotations"][3 * image :][:3])])
    streamed, whole = accumulator.compute(), de.evaluate(truth, found, **OPTIONS[words])
    assert streamed.confusion_matrix().counts.tolist() == whole.confusion_matrix().counts.tolist()
    assert streamed.map == pytest.approx(whole.map)
