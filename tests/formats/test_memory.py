"""Inputs held in Python."""

import copy
import json
import pickle

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import detect_eval as de
from detect_eval.formats.image_records import snapshot
from tests.command import codes, refused
from tests.formats import writers
from tests.formats.scenes import CLASSES, assert_same, coco_truth, joined, result, scene

DATA = scene()


class Tensor:
    """Like a tensor on a GPU, it yields its numbers only by way of `detach` and `cpu`."""

    def __init__(self, values, on_cpu=False):
        self._values, self._on_cpu = np.asarray(values), on_cpu
        self.dtype = self._values.dtype

    def detach(self):
        return self

    def cpu(self):
        return Tensor(self._values, on_cpu=True)

    def numpy(self):
        assert self._on_cpu
        return self._values

    def numel(self):
        return self._values.size

    def item(self):
        return self._values.item()


def per_image(rows):
    corners = np.hstack([rows.box[:, :2], rows.box[:, :2] + rows.box[:, 2:]])
    table = np.column_stack([corners, *([rows.score] if hasattr(rows, "score") else []), rows.label])
    return [table[rows.image == image] for image in range(len(DATA.images))]


def as_dict(rows):
    scores = {"scores": Tensor(rows[:, 4])} if rows.shape[1] == 6 else {}
    return {"boxes": Tensor(rows[:, :4]), "labels": Tensor(rows[:, -1].astype(int)), **scores}


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, Tensor, as_dict])
def test_one_entry_for_each_image(form):
    truth, predictions = (map(form, per_image(rows)) for rows in (DATA.objects, DATA.predictions))
    assert_same(joined(list(truth), predictions, classes=CLASSES), DATA)


def test_targets_with_ids_pair_with_outputs_in_the_order_given():
    targets = [{**as_dict(rows), "image_id": Tensor([id_])} for id_, rows in enumerate(per_image(DATA.objects))]
    assert_same(joined(targets[::-1], per_image(DATA.predictions)[::-1], classes=CLASSES), DATA)


def test_dicts_by_image():
    truth, predictions = (
        dict(zip(DATA.images.names, per_image(rows), strict=True)) for rows in (DATA.objects, DATA.predictions)
    )
    assert_same(joined(truth, dict(reversed(predictions.items())), classes=CLASSES), DATA)


def test_pycocotools_objects_lists_and_arrays_are_read_and_left_unchanged(tmp_path):
    truth = COCO(writers.coco(DATA, DATA.objects, tmp_path))
    truth.dataset["info"] = {}
    records = json.loads(writers.coco_results(DATA, DATA.predictions, tmp_path).read_text())
    array = np.array(
        [[record["image_id"], *record["bbox"], record["score"], record["category_id"]] for record in records]
    )
    with_numpy = [{key: np.array(value)[()] for key, value in record.items()} for record in records]
    loaded = truth.loadRes(copy.deepcopy(records))
    before = copy.deepcopy([truth.dataset, loaded.dataset])
    for predictions in (records, array, with_numpy, loaded):
        assert_same(joined(truth, predictions), DATA)
    assert not de.read_predictions(loaded).has_segments
    assert [truth.dataset, loaded.dataset] == before


def test_half_precision_does_not_overflow():
    result = de.evaluate([np.float16([[0, 0, 300, 300, 0]])], [np.float16([[0, 0, 300, 300, 0.5, 0]])])
    assert result.coco["APl"] == 1


def test_a_snapshot_is_a_copy_that_pickles_and_reads():
    masks = np.zeros((1, 6, 8), bool)
    masks[0, 1:3, 2:7] = True
    boxes = np.array([[2.0, 1, 7, 3]])
    batch = [
        {"boxes": boxes, "labels": [1], "iscrowd": [1], "area": [9], "masks": Tensor(masks), "image_id": Tensor(7)}
    ]
    records = snapshot(batch, is_truth=True)
    boxes[:] = 0
    data = joined(pickle.loads(pickle.dumps(records)), [], keep_segments=True)
    assert (list(data.images.ids), data.objects.box.tolist()) == ([7], [[2, 1, 5, 2]])
    assert (data.objects.crowd[0], data.objects.area[0], coco_mask.area(data.objects.segments[0])) == (True, 9, 10)
    assert de.read_ground_truth([{"labels": [1], "masks": masks}]).rows.box.tolist() == [[2, 1, 7, 3]]


def test_a_layout_applies_to_arrays():
    data = joined([[[5, 5, 2, 2, 0]]], [[[6, 6, 2, 2, 0.5, 0]]], truth_layout="xywh", predictions_layout="cxcywh")
    assert data.objects.box.tolist() == data.predictions.box.tolist() == [[5, 5, 2, 2]]


@pytest.mark.parametrize(
    ("predictions", "named", "code"),
    [
        ([np.zeros((2, 4))], r"image 0: .*\(2, 4\)", "invalid-record"),
        ([[[0, 0, 5, 5, 3, 0.9]]], "image 0, box 1", "column-order"),
        ([{"boxes": [[0, 0, 5, 5]], "labels": [1, 2], "scores": [1]}], "image 0: .*labels", "invalid-record"),
        ([{"boxes": [[0, 0, 5, 5]], "labels": [1]}], "the predictions", "no-scores"),
        ([{"bboxes": []}], "image 0: .*'bboxes'", "invalid-record"),
        ([{"boxes": [], "labels": [], "image_id": 1}] * 2, "image_id 1", "duplicate-image"),
        ([result(), result(bbox="wide")], "record 2, bbox", None),
        ([[], []], "position", None),
        (None, "NoneType", "unknown-format"),
    ],
)
def test_faulty_values(predictions, named, code):
    with refused(named, code=code):
        joined(coco_truth({}), predictions)


def per_image_rows(rows, *columns):
    x, y, width, height = rows.box.round().T
    known = {"box": np.column_stack([x, y, x + width, y + height]), "class": rows.label}
    table = np.column_stack([rows.score if name == "score" else known[name] for name in columns])
    return [table[rows.image == image] for image in range(len(DATA.images))]


@pytest.mark.parametrize("images", [1, 3, 12])
@pytest.mark.parametrize(
    "columns", ["class box", "class score box", "score class box", "class box score", "box class score"]
)
def test_arrays_with_another_order_of_columns_are_refused(columns, images):
    read, rows = (de.read_predictions, DATA.predictions) if "score" in columns else (de.read_ground_truth, DATA.objects)
    with refused(code="column-order"):
        read(per_image_rows(rows, *columns.split())[:images])


def test_a_class_number_above_its_box_is_no_coordinate():
    assert de.read_ground_truth([[[0, 0, 10, 10, 17], [20, 0, 30, 10, 17], [5, 5, 9, 9, 40]]]).classes.ids == [17, 40]


@pytest.mark.parametrize("image_key", ["image_id", "image_ids", "images"])
def test_a_dict_of_whole_columns_keeps_its_images_apart(image_key):
    def columns(rows):
        corners = np.hstack([rows.box[:, :2], rows.box[:, :2] + rows.box[:, 2:]])
        return {image_key: rows.image, "boxes": corners, "labels": rows.label}

    predictions = {**columns(DATA.predictions), "scores": DATA.predictions.score}
    assert_same(joined(columns(DATA.objects), predictions, classes=CLASSES), DATA)


def test_one_images_dict_is_no_table():
    truth = {"image_id": np.array([7]), "boxes": [[0, 0, 5, 5], [1, 1, 6, 6]], "labels": [1, 2]}
    assert list(de.read_ground_truth(truth).images.ids) == [7]
    with refused("image_id", code="invalid-record"):
        de.read_ground_truth([{**truth, "image_id": [7, 8]}])


def test_tensors_may_stand_in_lists_and_for_keys():
    entry = {"boxes": [Tensor([0, 0, 5, 5])], "labels": [Tensor(3)], "scores": (Tensor(0.5),)}
    row = {"image_id": Tensor(7), "label": Tensor(3), "bbox": [0, 0, 5, 5], "score": 0.5}
    for loaded in map(de.read_predictions, ({Tensor([7]): entry}, [row])):
        assert (list(loaded.images.ids), loaded.classes.ids, loaded.rows.score.tolist()) == ([7], [3], [0.5])


def test_padding_is_not_a_class():
    with refused("image 0, box 2", code="invalid-record"):
        de.read_ground_truth(np.array([[[0, 0, 5, 5, 0], [-1, -1, -1, -1, -1]]]))


def test_an_entry_that_is_no_array_is_told_what_to_be():
    with refused("image 0", code="invalid-record"):
        de.read_ground_truth([[["cat", 0, 0, 5, 5]]])


def test_single_values_in_targets_are_fields_of_their_images():
    target = {
        "boxes": [[0, 0, 5, 5]],
        "labels": [1],
        "area": np.ones(1),
        "video_id": np.array([7]),
        "file_name": "a.jpg",
    }
    images = de.read_ground_truth([target, {"camera": "gate", "file_name": "b.jpg"}]).images
    assert (images.names, images.fields) == (["a.jpg", "b.jpg"], {"video_id": [7, None], "camera": [None, "gate"]})


def test_corners_in_a_dict_are_rotated_boxes():
    corners = np.array([[[5, 0], [10, 5], [5, 10], [0, 5]]])
    for boxes in (corners, corners.reshape(1, 8)):
        rows = de.read_ground_truth([{"boxes": boxes, "labels": [1]}, {"boxes": boxes[:0], "labels": []}]).rows
        assert (rows.box.tolist(), rows.corners.tolist()) == ([[0, 0, 10, 10]], corners.tolist())


def test_keypoints_with_or_without_flags_or_boxes():
    points = np.array([[[1, 2], [7, 9]]])
    rows = de.read_ground_truth([{"labels": [0], "keypoints": points}, {}]).rows
    assert (rows.box.tolist(), rows.keypoints.tolist()) == ([[1, 2, 7, 9]], [[[1, 2, 1], [7, 9, 1]]])
    flat = {"boxes": [[0, 0, 9, 9]], "labels": [0], "keypoints": [[1, 2, 2, 7, 9, 0]]}
    assert de.read_ground_truth([flat]).rows.keypoints.tolist() == [[[1, 2, 2], [7, 9, 0]]]


def test_a_slightly_inverted_prediction_is_an_fp_and_another_layout_is_refused():
    truth, correct = [[[10, 10, 50, 50, 0]]], [10, 10, 50, 50, 0.5, 0]
    result = de.evaluate(truth, [[correct, [70, 20, 69.5, 40, 0.9, 0]]])
    assert result.coco["AP"] == 0.5 and any("image 0, box 2" in note for note in result.notes)
    assert "negative-size" in codes(result)
    sized = [[[60, 60, 59, 59, 0.5, 0], [70, 70, 20, 20, 0.5, 0]]]
    with refused(code="negative-size"):
        de.evaluate(truth, sized)
    assert de.read_predictions([sized[0][:1]], predictions_layout="xywh").rows.box.tolist() == [[60, 60, 59, 59]]
