"""Seeded random scenes against the plain-loop reference and pycocotools, and the invariants that tie all numbers."""

import numpy as np
import pytest

import detect_eval as de
from detect_eval.geometry import shapes
from detect_eval.matching import first_pass, greedy, second_pass
from detect_eval.metrics import average_precision
from tests import reference
from tests.scenes import CLASSES, cells, coco_pair, evaluate, named, pycocotools_eval, random_scene

IOUS = [0.1, 0.25, 1 / 3, 0.5, 0.5, 0.6, 0.75, 0.95]
RULES = {
    "coco": ({}, {}),
    "class-blind": ({"matching": "class-blind"}, {"blind": True}),
    "voc": ({"protocol": "voc", "pixel_ends": "exclusive"}, {"voc": True}),
    "voc class-blind": (
        {"protocol": "voc", "pixel_ends": "exclusive", "matching": "class-blind"},
        {"voc": True, "blind": True},
    ),
}


@pytest.fixture(params=["whole", pytest.param("in tiny blocks", marks=pytest.mark.slow)])
def block_sizes(request, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr(first_pass, "_PREDICTIONS_AT_ONCE", 5)
        monkeypatch.setattr(second_pass, "_PREDICTIONS_AT_ONCE", 3)
        monkeypatch.setattr(greedy, "_CANDIDATES_AT_ONCE", 4)
        monkeypatch.setattr(greedy, "_FEW_CANDIDATES", 0)
        monkeypatch.setattr(shapes, "_PAIRS_AT_ONCE", 7)
        monkeypatch.setattr(average_precision, "_CELLS_AT_ONCE", 30)


def scenes(count, **kinds):
    for seed in range(count):
        objects, predictions = random_scene(seed, **kinds)
        if predictions and any(not item.ignored for item in objects):
            yield objects, predictions, IOUS[seed % len(IOUS)]


@pytest.mark.usefixtures("block_sizes")
@pytest.mark.parametrize("rule", RULES)
def test_matrix_and_threshold_follow_the_reference(rule):
    options, reference_rule = RULES[rule]
    for objects, predictions, iou in scenes(70):
        result = evaluate(objects, predictions, iou=iou, **options)
        for threshold in {item.score for item in predictions}:
            expected = reference.matrix(objects, predictions, threshold, iou, **reference_rule)
            assert cells(result.confusion_matrix(threshold)) == named(expected)
        lowest_kept = min(item.score for item in predictions if item.score >= result.threshold)
        assert lowest_kept == reference.lowest_kept_at_best(objects, predictions, iou, **reference_rule)


@pytest.mark.usefixtures("block_sizes")
@pytest.mark.parametrize(("count", "most_predictions"), [(60, 14), (12, 330)])
def test_coco_numbers_equal_pycocotools(count, most_predictions):
    for number, (objects, predictions, iou) in enumerate(
        scenes(count, difficult=False, most_predictions=most_predictions)
    ):
        truth, results = coco_pair(objects, predictions)
        result = de.evaluate(truth, results, iou=iou, matching=["class-aware", "class-blind"][number % 2])
        numbers, evaluator = pycocotools_eval(truth, results)
        np.testing.assert_allclose(list(result.coco.values()), numbers, atol=1e-9, rtol=0)
        precision = np.where(evaluator.eval["precision"] < 0, np.nan, evaluator.eval["precision"])[..., 0, -1]
        np.testing.assert_allclose(result.ap.per_class, precision.mean(axis=(0, 1)), atol=1e-9)
        np.testing.assert_allclose(result.ap.per_class_50, precision[0].mean(axis=0), atol=1e-9)


@pytest.mark.parametrize(
    ("protocol", "levels"), [("voc", None), ("voc07", [0, 0.1, 0.2, 3 * 0.1, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1])]
)
def test_voc_ap_follows_the_reference(protocol, levels):
    for objects, predictions, iou in scenes(60):
        result = evaluate(objects, predictions, iou=iou, protocol=protocol, pixel_ends="exclusive")
        for label in {item.label for item in objects if not item.ignored}:
            expected = reference.voc_ap(objects, predictions, label, iou, levels)
            assert result.ap.per_class[label] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("rule", ["coco", "class-blind"])
def test_matrix_and_curves_agree_at_every_threshold(rule):
    options, reference_rule = RULES[rule]
    for objects, predictions, iou in scenes(40):
        result = evaluate(objects, predictions, iou=iou, **options)
        curves = result.curves
        partner = reference.first_pass(objects, predictions, iou, **reference_rule)
        counting = [item for item in predictions if not (partner[item] and partner[item].ignored)]
        assert curves.mean.threshold.tolist() == sorted({item.score for item in predictions}, reverse=True)
        for point, threshold in enumerate(curves.mean.threshold):
            matrix = result.confusion_matrix(threshold)
            for label, name in enumerate(CLASSES):
                curve = curves.per_class[name]
                assert matrix.counts[label, label] == curve.counts.tp[curve.threshold >= threshold].max(initial=0)
                assert matrix.counts[:, label].sum() == sum(o.label == label and not o.ignored for o in objects)
                assert matrix.counts[label].sum() == sum(p.label == label and p.score >= threshold for p in counting)
            for curve, scores in [(curves.mean, matrix.per_class.mean), (curves.micro, matrix.per_class.micro)]:
                on_curve = [curve.precision[point], curve.recall[point], curve.f1[point]]
                np.testing.assert_allclose(on_curve, [scores.precision, scores.recall, scores.f1], atol=1e-12)


@pytest.mark.parametrize("rule", RULES)
def test_the_printed_threshold_gives_the_printed_counts_when_applied_before_matching(rule):
    options = RULES[rule][0]
    for objects, predictions, iou in scenes(40):
        result = evaluate(objects, predictions, iou=iou, **options)
        printed = float(str(result).split()[1])
        kept = [item for item in predictions if item.score > printed]
        assert kept == [item for item in predictions if item.score >= printed]
        assert kept == [item for item in predictions if np.float32(item.score) > np.float32(printed)]
        filtered = evaluate(objects, kept, iou=iou, threshold=-1, **options)
        assert cells(filtered.confusion_matrix()) == cells(result.confusion_matrix())


def test_each_class_optimum_is_the_best_threshold_of_that_class_alone():
    for objects, predictions, iou in scenes(30):
        optima = evaluate(objects, predictions, iou=iou).class_optima
        for label in range(len(CLASSES)):
            own = [[item for item in side if item.label == label] for side in (objects, predictions)]
            alone = evaluate(*own, iou=iou)
            if alone.threshold is None:
                assert np.isnan(optima.threshold[label])
            else:
                assert (optima.threshold[label], optima.f1[label]) == (alone.threshold, alone.mean.f1)


def test_stored_overlaps_give_the_same_second_pass():
    for objects, predictions, iou in scenes(40):
        matching = evaluate(objects, predictions, iou=iou).details.matching
        stored = second_pass.with_stored_overlaps(matching)
        for threshold in matching.score[:4]:
            live, kept = (second_pass.assign(each, threshold).confusions for each in (matching, stored))
            assert (live.prediction.tolist(), live.object.tolist()) == (kept.prediction.tolist(), kept.object.tolist())
