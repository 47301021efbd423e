"""Scenes with known answers. Each is a mistake that some evaluator has shipped, or a worked example."""

import math

import numpy as np
import pytest

import detect_eval as de
from detect_eval.thresholds.objectives import decimal_between
from tests.command import codes
from tests.scenes import box, cells, coco_pair, evaluate

CAT = box("cat", 0, 0, 100, 100)
CROWD = box("cat", 0, 0, 300, 300, crowd=True)


def in_a_row(label, count, scores=None):
    scores = scores or [None] * count
    return [box(label, 20 * n, 0, 20 * n + 10, 10, score) for n, score in enumerate(scores)]


def test_reading_a_column():
    objects = in_a_row("cat", 100)
    names = ["cat"] * 82 + ["dog"] * 5 + ["fox"]
    predictions = [box(name, 20 * n, 0, 20 * n + 10, 10, 0.9) for n, name in enumerate(names)]
    assert evaluate(objects, predictions).confusion_matrix().normalised()[:, 0].tolist() == [0.82, 0.05, 0.01, 0.12]


MATCHING = {
    "a wrong label beside a right one": (
        [CAT],
        [box("dog", 0, 0, 100, 95, 0.9), box("cat", 0, 0, 100, 80, 0.8)],
        {0.5: {("cat", "cat"): 1, ("dog", None): 1}, 0.85: {("dog", "cat"): 1}},
    ),
    "a confusion and nothing else": ([CAT], [box("dog", 0, 0, 100, 100, 0.9)], {0.5: {("dog", "cat"): 1}}),
    "the next best object": (
        [box("cat", 0, 0, 10, 10), box("cat", 4, 0, 14, 10)],
        [box("cat", 0, 0, 10, 10, 0.9), box("cat", 1, 0, 11, 10, 0.8)],
        {0.5: {("cat", "cat"): 2}},
    ),
    "score comes before IoU": (
        [CAT],
        [box("cat", 0, 0, 100, 60, 0.9), box("cat", 0, 0, 100, 90, 0.3)],
        {0.5: {("cat", "cat"): 1}, 0.2: {("cat", "cat"): 1, ("cat", None): 1}},
    ),
    "duplicates": (
        [CAT],
        [box("cat", 0, 0, 100, 100, score) for score in (0.9, 0.8, 0.7)],
        {0.5: {("cat", "cat"): 1, ("cat", None): 2}},
    ),
    "a distant prediction": ([CAT], [box("cat", 200, 200, 300, 300, 0.9)], {0.5: {("cat", None): 1, (None, "cat"): 1}}),
    "IoU exactly a half": ([box("cat", 0, 0, 10, 10)], [box("cat", 0, 0, 10, 5, 0.9)], {0.5: {("cat", "cat"): 1}}),
    "inside a crowd": ([CROWD], [box("cat", 0, 0, 10, 10, 0.9), box("cat", 50, 50, 60, 60, 0.8)], {0.5: {}, 0.95: {}}),
    "inside another class's crowd": ([CROWD], [box("dog", 0, 0, 10, 10, 0.9)], {0.5: {("dog", None): 1}}),
    "an object inside a crowd": ([CAT, CROWD], [box("cat", 0, 0, 100, 90, 0.9)], {0.5: {("cat", "cat"): 1}}),
    "an image with no objects": (
        [CAT],
        [box("cat", 0, 0, 100, 100, 0.9), box("cat", 0, 0, 100, 100, 0.9, image=1)],
        {0.5: {("cat", "cat"): 1, ("cat", None): 1}},
    ),
    "an image with no predictions": (
        [CAT, box("dog", 0, 0, 10, 10, image=1)],
        [box("cat", 0, 0, 100, 100, 0.9)],
        {0.5: {("cat", "cat"): 1, (None, "dog"): 1}},
    ),
    "a box of zero area": (
        [box("cat", 5, 5, 5, 5)],
        [box("cat", 5, 5, 5, 5, 0.9)],
        {0.5: {("cat", None): 1, (None, "cat"): 1}},
    ),
}


@pytest.mark.parametrize("name", MATCHING)
def test_matching(name):
    objects, predictions, expected = MATCHING[name]
    result = evaluate(objects, predictions)
    assert {threshold: cells(result.confusion_matrix(threshold)) for threshold in expected} == expected


def test_class_blind_matching_lets_a_confident_wrong_label_take_the_object():
    result = evaluate(*MATCHING["a wrong label beside a right one"][:2], matching="class-blind", threshold=0.5)
    assert cells(result.confusion_matrix()) == {("dog", "cat"): 1, ("cat", None): 1}
    assert result.coco["AP50"] == 1


def test_voc_allows_only_the_best_overlapping_object():
    result = evaluate(*MATCHING["the next best object"][:2], protocol="voc", threshold=0.5)
    assert cells(result.confusion_matrix()) == {("cat", "cat"): 1, ("cat", None): 1, (None, "cat"): 1}


@pytest.mark.parametrize(("protocol", "fp"), [("coco", 1), ("voc", 0), ("voc07", 0), ("dota", 0)])
def test_a_difficult_object_absorbs_one_prediction_under_coco_and_any_number_otherwise(protocol, fp):
    objects = [box("cat", 200, 200, 300, 300, ignored=True), CAT]
    predictions = [box("cat", 200, 200, 300, 300, 0.9), box("cat", 0, 0, 100, 100, 0.8)]
    result = evaluate(objects, predictions, protocol=protocol, threshold=0.5)
    assert (result.per_class.tp[0], result.per_class.fp[0], result.map) == (1, 0, 1)
    again = evaluate(objects, [*predictions, box("cat", 200, 200, 300, 300, 0.7)], protocol=protocol, threshold=0.5)
    assert again.per_class.fp[0] == fp


@pytest.mark.parametrize(
    ("options", "iou"),
    [({"protocol": "voc"}, 0.5), ({}, 4 / 9), ({"protocol": "voc", "pixel_ends": "exclusive"}, 4 / 9)],
)
def test_voc_pixel_ends_are_inclusive_on_both_sides(options, iou):
    result = evaluate([box("cat", 1, 1, 10, 10)], [box("cat", 1, 1, 10, 5, 0.9)], iou=0.4, **options)
    assert result.details.assignment.true_positives.iou.tolist() == [iou]


def test_dota_needs_more_than_the_iou():
    assert (
        evaluate(*MATCHING["IoU exactly a half"][:2], protocol="dota", pixel_ends="exclusive").per_class.tp.sum() == 0
    )


def test_other_protocols_name_themselves_and_leave_coco_undefined():
    result = evaluate([CAT], [box("cat", 0, 0, 100, 100, 0.9)], protocol="voc07")
    metrics = result.to_dict()
    assert (metrics["protocol"], metrics["map"], metrics["per_class"][0]["ap"]) == ("voc07", 1, 1)
    assert set(metrics["coco"].values()) == {None}
    assert "VOC 2007" in str(result)


def test_no_predictions_at_all():
    result = evaluate([CAT], [])
    assert (result.threshold, result.coco["AP"], cells(result.confusion_matrix())) == (None, 0, {(None, "cat"): 1})
    assert result.to_dict()["threshold"] is None
    assert len(result.curves.mean) == len(result.curves.micro) == len(result.curves.per_class["cat"]) == 0


def test_no_objects_at_all():
    result = evaluate([], [box("cat", 0, 0, 10, 10, 0.9)])
    assert cells(result.confusion_matrix()) == {("cat", None): 1}
    assert math.isnan(result.mean.recall) and math.isnan(result.coco["AP"])
    assert result.to_dict()["micro"] == {"precision": 0, "recall": None, "f1": 0}
    assert "no-objects" in codes(result)


def test_a_class_without_objects_stays_out_of_the_means():
    result = evaluate([CAT], [box("cat", 0, 0, 100, 100, 0.8), box("dog", 200, 200, 300, 300, 0.9)])
    assert (result.coco["AP"], result.mean.f1, result.micro.precision) == (1, 1, 0.5)
    assert cells(result.confusion_matrix())["dog", None] == 1


def test_a_class_never_predicted_counts_in_the_means():
    result = evaluate([CAT, box("dog", 200, 200, 300, 300)], [box("cat", 0, 0, 100, 100, 0.8)])
    assert (result.coco["AP"], result.mean.f1, result.mean.precision) == (0.5, 0.5, 0.5)


def test_a_perfect_detector_has_ap_exactly_1():
    assert evaluate(in_a_row("fox", 37), in_a_row("fox", 37, [0.5] * 37)).coco["AP"] == 1


def test_the_threshold_is_exact():
    result = evaluate(in_a_row("cat", 2), in_a_row("cat", 4, [0.62, 0.61, 0.60, 0.59]))
    assert (result.threshold, result.mean.f1) == (0.605, 1)


def test_a_threshold_that_drops_nothing_is_just_under_the_lowest_score_and_says_so():
    result = evaluate(in_a_row("cat", 3), in_a_row("cat", 2, [0.9, 0.516]))
    assert result.threshold == 0.515
    assert "best-threshold-at-lowest-score" in codes(result)


@pytest.mark.parametrize(("order", "ap"), [(1, 1), (-1, 0.5)])
def test_tied_scores_enter_together_and_ap_keeps_file_order(order, ap):
    result = evaluate(in_a_row("cat", 1), in_a_row("cat", 2, [0.9, 0.9])[::order])
    assert (result.curves.micro.precision.tolist(), result.curves.micro.recall.tolist()) == ([0.5], [1])
    assert result.coco["AP"] == ap


def test_an_annotation_with_id_0():
    truth, results = coco_pair([CAT], [box("cat", 0, 0, 100, 100, 0.9)])
    truth["annotations"][0]["id"] = 0
    result = de.evaluate(truth, results)
    assert result.coco["AP"] == 1
    assert "annotation-id-0" in codes(result)


def test_annotations_that_share_an_id():
    truth, results = coco_pair(in_a_row("cat", 2), in_a_row("cat", 2, [0.9, 0.8]))
    truth["annotations"][1]["id"] = 1
    result = de.evaluate(truth, results)
    assert result.coco["AP"] == 1
    assert "repeated-annotation-ids" in codes(result)


def test_the_ignore_flag():
    result = evaluate([CAT, box("cat", 200, 200, 300, 300, ignored=True)], [box("cat", 0, 0, 100, 100, 0.9)])
    assert result.coco["AP"] == 1
    assert "ignore-flag" in codes(result)


def test_only_cocos_numbers_keep_its_max_detections():
    result = evaluate(in_a_row("cat", 150), in_a_row("cat", 150, np.linspace(0.9, 0.5, 150).tolist()))
    assert (result.mean.f1, round(result.coco["AP"], 4), result.to_dict()["uncapped_ap"]) == (1, 0.6634, 1)
    assert "max-detections-lower-ap" in codes(result)


@pytest.mark.parametrize(
    ("dropped", "kept", "expected"),
    [
        (0.005, 0.012, 0.01),
        (0.46116, 0.46253, 0.462),
        (-3.2, 4.5, 0),
        (61, 88, 70),
        (0.4, 0.6, 0.5),
        (1e-9, 3e-9, 2e-9),
    ],
)
def test_the_shortest_decimal_nearest_the_middle(dropped, kept, expected):
    assert decimal_between(dropped, kept) == expected


def test_the_decimal_holds_in_float32_where_the_gap_allows():
    dropped = float(np.float32(0.7))  # Just under 0.7, and equal to it in float32.
    assert np.float32(dropped) < np.float32(decimal_between(dropped, 0.71)) < np.float32(0.71)
    neighbour = float(np.nextafter(np.float32(0.7), np.float32(1)))
    assert dropped < decimal_between(dropped, neighbour) < neighbour
    assert decimal_between(0.7, math.nextafter(0.7, 1)) == math.nextafter(0.7, 1)


def test_thresholds_by_class_name():
    result = evaluate([CAT], [box("cat", 0, 0, 100, 100, 0.6), box("dog", 0, 0, 100, 100, 0.4)])
    assert cells(result.confusion_matrix({"cat": 0.7, "dog": 0.3, "fox": 0.5})) == {("dog", "cat"): 1}
    with pytest.raises(de.InputError, match="no threshold for class 'dog'"):
        result.confusion_matrix({"cat": 0.7})
    with pytest.raises(de.InputError, match="finite number"):
        result.confusion_matrix(math.nan)


def test_dota_counts_upright_boxes_with_inclusive_ends():
    scene = [box("cat", 0, 0, 10, 10)], [box("cat", 0, 0, 10, 5, 0.9)]
    assert evaluate(*scene, protocol="dota").map == 1  # 66 of 121 pixels
    assert evaluate(*scene, protocol="dota", geometry="polygon").map == 0  # 50 of 100


@pytest.mark.parametrize(("found", "levels_reached"), [(3, 3), (4, 5), (6, 7), (7, 8)])
def test_voc07_reaches_recall_levels_as_the_devkit_does(found, levels_reached):
    objects = [box("cat", 20 * n, 0, 20 * n + 9, 9) for n in range(10)]
    predictions = [box("cat", 20 * n, 0, 20 * n + 9, 9, 0.9) for n in range(found)]
    assert evaluate(objects, predictions, protocol="voc07").map == pytest.approx(levels_reached / 11)
