"""TIDE's error types, on small scenes and against tidecv."""

import json
from dataclasses import replace

import numpy as np
import pytest

import detect_eval as de
from benchmarks.synthetic import Workload, generate
from detect_eval.evaluation import evaluate_dataset
from detect_eval.explain.error_types import ERROR_TYPES
from detect_eval.options.run import Options
from tests.real_data import REAL, needs_real_data
from tests.scenes import box, evaluate, random_scene

TIDE_NAMES = dict(zip(("Cls", "Loc", "Both", "Dupe", "Bkg", "Miss"), ERROR_TYPES, strict=True))
# tidecv's recall levels are n / 100 and COCO's come from linspace, so a few differ in the last bit.
RECALL_ROUNDING = 1e-3


def tidecv_run(dataset, threshold=-np.inf):
    # It imports OpenCV, which fails on a machine without libGL.
    tidecv = pytest.importorskip("tidecv", exc_type=ImportError)
    truth, found = tidecv.Data("truth", max_dets=10**6), tidecv.Data("found")
    for image in range(len(dataset.images)):
        truth.add_image(image, str(image))
    objects, predictions = dataset.objects, dataset.predictions
    for image, label, sides in zip(objects.image.tolist(), objects.label.tolist(), objects.box.tolist(), strict=True):
        truth.add_ground_truth(image, label, sides)
    columns = (predictions.image, predictions.label, predictions.score, predictions.box)
    for image, label, score, sides in zip(*(column.tolist() for column in columns), strict=True):
        if score >= threshold:
            found.add_detection(image, label, score, sides)
    return tidecv.TIDE().evaluate(truth, found)


def mean_over_classes_with_objects(ap_data):
    """tidecv's own mean takes a class that has only predictions as 0."""
    return np.mean([one.get_ap() for one in ap_data.objs.values() if one.num_gt_positives]) / 100


def assert_agrees_with_tidecv(dataset):
    dataset = replace(dataset, objects=dataset.objects.take(~dataset.objects.ignored))
    result = evaluate_dataset(dataset, Options(resamples=0))
    ours = result.explanation.error_types
    at_threshold = tidecv_run(dataset, result.threshold)
    expected = {TIDE_NAMES[kind.short_name]: count for kind, count in at_threshold.count_errors().items()}
    # The documented difference: a confusion in the matrix has the wrong class, for its prediction and its object.
    confusions = result.details.assignment.confusions
    kept = np.flatnonzero(dataset.predictions.score >= result.threshold)
    for error in at_threshold.errors:
        if error.short_name == "Loc" and kept[error.pred["_id"]] in confusions.prediction:
            expected["poor localisation"] -= 1
            expected["wrong class"] += 1
        elif error.short_name == "Miss" and error.gt["_id"] in confusions.object:
            expected["missed"] -= 1
    for name, count in expected.items():
        assert (ours[name].false_negatives if name == "missed" else ours[name].false_positives) == count, name

    run = tidecv_run(dataset)
    before = mean_over_classes_with_objects(run.ap_data)
    assert result.explanation.ap == pytest.approx(before, abs=RECALL_ROUNDING)
    for kind in run.error_dict:
        after = mean_over_classes_with_objects(run.fix_errors(lambda error, kind=kind: isinstance(error, kind)))
        assert ours[TIDE_NAMES[kind.short_name]].ap_gain == pytest.approx(after - before, abs=RECALL_ROUNDING)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_synthetic_data_agrees_with_tidecv(seed):
    assert_agrees_with_tidecv(generate(Workload(60, 5, 6, 30), seed))


@pytest.mark.slow
@needs_real_data
@pytest.mark.parametrize("name", ["d2-medwaste", "d2-braintumor-segm", "cocoapi-fake100"])
def test_real_data_agrees_with_tidecv(name):
    truth, predictions = json.loads((REAL / "expected.json").read_text())[name]["args"]
    assert_agrees_with_tidecv(de.evaluate(REAL / truth, REAL / predictions).details.dataset)


@pytest.mark.parametrize(
    ("prediction", "error"),
    [
        (box("dog", 0, 0, 10, 10, 0.5), "wrong class"),
        (box("cat", 0, 0, 10, 4, 0.5), "poor localisation"),
        (box("dog", 0, 0, 10, 4, 0.5), "both"),
        (box("cat", 0, 0, 10, 5, 0.5), "duplicate"),
        (box("cat", 0, 0, 10, 0.9, 0.5), "background"),
        (box("cat", 100, 100, 110, 110, 0.5), "background"),
    ],
)
def test_each_type(prediction, error):
    objects = [box("cat", 0, 0, 10, 10), box("dog", 90, 90, 200, 200, crowd=True)]
    kinds = evaluate(objects, [box("cat", 0, 0, 10, 10, 0.9), prediction], threshold=0).explanation.error_types
    assert {name: kind.false_positives for name, kind in kinds.items() if kind.false_positives} == {error: 1}


def test_a_confusion_has_the_wrong_class_even_if_it_grazes_its_own_class():
    objects = [box("cat", 0, 0, 10, 10), box("dog", 5, 0, 15, 10)]
    predictions = [box("dog", 5, 0, 15, 10, 0.9), box("dog", 0, 0, 10, 9, 0.8), box("cat", 0, 0, 10, 10, 0.3)]
    confused = evaluate(objects, predictions, threshold=0.5).explanation
    assert [(row["iou"], row["error"]) for row in confused.cell("dog", "cat").records()] == [(0.9, "wrong class")]
    assert (confused.error_types["wrong class"].false_positives, confused.error_types["missed"].false_negatives) == (
        1,
        0,
    )
    # Once the cat is found, the same prediction is a false alarm, and has TIDE's type.
    (alarm,) = evaluate(objects, predictions, threshold=0.1).explanation.cell("dog", None).records()
    assert alarm["error"] == "poor localisation"


def test_an_object_is_gained_once_and_a_missed_one_leaves_the_count():
    objects = [box("cat", 0, 0, 10, 10), box("cat", 50, 0, 60, 10)]
    predictions = [box("cat", 0, 0, 10, 3, 0.9), box("dog", 0, 0, 10, 10, 0.8)]
    kinds = evaluate(objects, predictions, protocol="voc", threshold=0).explanation.error_types
    assert {name: kind.ap_gain for name, kind in kinds.items() if kind.ap_gain} == {"poor localisation": 0.5}
    assert (kinds["wrong class"].false_negatives, kinds["missed"].false_negatives) == (1, 1)


@pytest.mark.parametrize("protocol", ["coco", "voc", "voc07", "dota"])
def test_the_gains_start_from_the_runs_own_ap50(protocol):
    for seed in range(20):
        result = evaluate(*random_scene(seed), protocol=protocol, resamples=0)
        expected = result.coco["AP50"] if protocol == "coco" else result.map
        assert result.explanation.ap == pytest.approx(expected, nan_ok=True)
