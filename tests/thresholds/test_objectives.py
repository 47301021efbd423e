"""Each objective against a search over every score, and the options that choose one."""

import json

import numpy as np
import pytest

import detect_eval as de
from detect_eval.result import build_result
from detect_eval.text.tables import deployment_files
from tests.command import codes, refused
from tests.scenes import box, coco_pair, evaluate, random_scene
from tests.thresholds.samples import reference_counts
from tests.thresholds.test_thresholds import VERSION_1

RULES = [
    ({}, {}),
    ({"matching": "class-blind"}, {"blind": True}),
    ({"protocol": "voc", "pixel_ends": "exclusive"}, {"voc": True}),
]


def rate(counts, images):
    return counts.fp.sum() / images


# For each set of options: the merit of some counts, or None if they are not allowed.
MERITS = [
    ({"beta": 2}, lambda c, n: c.mean_of(c.fbeta(2))),
    ({"beta": 0.5, "average": "micro"}, lambda c, n: c.pooled.fbeta(0.5)),
    ({"miss_cost": 0.3, "false_alarm_cost": 0.1}, lambda c, n: -3 * c.fn.sum() - c.fp.sum()),
    ({"false_alarm_cost": 4}, lambda c, n: -c.fn.sum() - 4 * c.fp.sum()),
    ({"min_precision": 0.3}, lambda c, n: c.micro.recall if c.micro.precision >= 0.3 else None),
    ({"min_recall": 0.25}, lambda c, n: c.micro.precision if c.micro.recall >= 0.25 else None),
    ({"max_false_alarms_per_image": 1.5}, lambda c, n: c.micro.recall if rate(c, n) <= 1.5 and c.tp.any() else None),
    (
        {"min_precision": 0.2, "min_recall": 0.2},
        lambda c, n: c.micro.f1 if c.micro.precision >= 0.2 and c.micro.recall >= 0.2 else None,
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize(("matching", "rule"), RULES)
def test_each_objective_finds_the_best_of_all_thresholds(matching, rule):
    compared = 0
    for seed in range(50):
        objects, predictions = random_scene(seed)
        if not predictions or all(item.ignored for item in objects):
            continue
        thresholds = [np.inf, *sorted({item.score for item in predictions}, reverse=True)]
        every = [reference_counts(objects, predictions, threshold, **rule) for threshold in thresholds]
        for options, merit in MERITS:
            result = evaluate(objects, predictions, floor_by="estimate", **options, **matching)
            images = result.details.image_count
            allowed = [value for counts in every if (value := merit(counts, images)) is not None]
            assert bool(result.deployment.failures) == (not allowed), (seed, options)
            assert result.threshold not in thresholds
            if allowed:
                assert merit(result.per_class, images) == pytest.approx(max(allowed)), (seed, options)
                compared += 1
    assert compared > 100


def test_equal_costs_go_to_the_highest_threshold():
    objects = [box("cat", 0, 0, 9, 9), box("cat", 20, 0, 29, 9)]
    strays = [box("cat", 50, 50, 59, 59, score) for score in (0.7, 0.6, 0.5)]
    predictions = [box("cat", 0, 0, 9, 9, 0.9), *strays, box("cat", 20, 0, 29, 9, 0.4)]
    result = evaluate(objects, predictions, miss_cost=0.3, false_alarm_cost=0.1)
    assert (result.threshold, result.deployment.cost) == (0.8, 0.3)


def test_it_may_be_cheapest_to_keep_nothing():
    result = evaluate(
        [box("cat", 0, 0, 9, 9)], [box("cat", 50, 50, 59, 59, 1.0), box("cat", 0, 0, 9, 9, 0.5)], false_alarm_cost=2
    )
    assert result.threshold > 1
    assert "threshold-keeps-nothing" in codes(result)


EVERY_MODE = [
    {},
    {"threshold": 0.5},
    {"average": "micro", "per_class": True},
    {"per_class": True},
    {"miss_cost": 3, "per_class": True},
    {"min_precision": 1, "min_recall": 1, "max_false_alarms_per_image": 0},
    {"min_precision": 0.5, "per_class": True},
    {"min_recall": 0.5, "matching": "class-blind"},
    {"max_false_alarms_per_image": 2, "per_class": True, "protocol": "voc"},
    {"counting": True, "per_class": True},
    {"min_recall": {"cat": 0.5}, "max_false_alarms_per_image": "dog=1,3"},
    {
        "miss_cost": "cat=4",
        "require": ["f1[*]>=0", "ap[*]>=0", "ap50>=0", "false_alarms_per_image[*]<=9", "fp[size=*]<9"],
    },
]


@pytest.mark.parametrize("options", EVERY_MODE, ids=str)
def test_every_mode_reports_on_tiny_and_empty_scenes(options):
    cat, tp = box("cat", 0, 0, 9, 9), box("cat", 0, 0, 9, 9, 0.9)
    empty = [([], []), ([cat], []), ([], [tp]), ([cat], [tp]), ([box("dog", 0, 0, 9, 9)], [tp])]
    pairs = [coco_pair(*scene, images=images) for scene in empty for images in (1, 3)]
    for pair in pairs + [coco_pair(*random_scene(seed)) for seed in range(15)]:
        result = de.evaluate(*pair, **options)
        assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["failures"] == list(result.deployment.failures)
        assert json.loads(deployment_files(result)["thresholds.json"])["threshold"] == result.threshold
        assert "nan" not in str(result).split()
        if result.threshold is not None:
            assert np.isfinite(result.details.operating_point).all()


@pytest.mark.parametrize("options", [{"min_precision": 0.6}, {"per_class": True}])
def test_results_need_no_boxes_and_no_particular_geometry(options):
    truth, results = coco_pair(*random_scene(9))
    result = de.evaluate(truth, results, **options)
    expected = result.deployment.to_dict()
    assert build_result(result.details.matching, result.options, None).deployment.to_dict() == expected
    for geometry in ("rotated", "polygon"):
        assert de.evaluate(truth, results, geometry=geometry, iou=0.5001, **options).deployment.to_dict() == (
            de.evaluate(truth, results, iou=0.5001, **options).deployment.to_dict()
        )


@pytest.mark.parametrize(
    ("options", "named", "code"),
    [
        ({"threshold": 0.5, "min_recall": 0.5}, "--require", "conflicting-options"),
        ({"threshold": 0.5, "thresholds": VERSION_1}, "--threshold .*--thresholds", "conflicting-options"),
        ({"thresholds": VERSION_1, "per_class": True}, "--thresholds.*--per-class", "conflicting-options"),
        ({"beta": 2, "miss_cost": 2}, "--beta.*--miss-cost", "conflicting-options"),
        ({"per_class": True, "matching": "class-blind"}, "class-blind", "conflicting-options"),
        ({"min_precision": 80}, "--min-precision", "invalid-option"),
        ({"resamples": 5}, "--resamples", "invalid-option"),
    ],
)
def test_options_that_clash_are_refused_before_anything_is_read(options, named, code):
    with refused(named, code=code):
        de.evaluate("absent.json", "absent.json", **options)


def test_a_file_without_a_tp_is_not_told_to_lower_its_minimum_score():
    found = codes(evaluate([box("cat", 0, 0, 9, 9)], [box("dog", 0, 0, 9, 9, 0.5)]))
    assert found and "best-threshold-at-lowest-score" not in found
