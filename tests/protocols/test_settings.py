"""The settings of AP, the numbers for each class, size and slice, and optimal LRP, each against an oracle."""

import json

import numpy as np
import pytest
from pycocotools.cocoeval import COCOeval

import detect_eval as de
from detect_eval.arrays import defined_mean
from detect_eval.metrics.average_precision import ap_by_part, ap_by_size
from tests.command import refused
from tests.protocols.scenes import assert_close, defined, random_pair, summarised
from tests.scenes import box, evaluate


def oracle(*pair, **params):
    """pycocotools' AP and recall, both as (IoUs, classes, size ranges, limits)."""
    tables = summarised(COCOeval, *pair, **params)[0].eval
    return defined(tables["precision"]).mean(axis=1), defined(tables["recall"])


@pytest.mark.parametrize("seed", range(6))
def test_every_class_has_the_twelve_numbers_under_any_limits_and_ious(seed):
    pair, ious = random_pair(seed, classes=2, decimals=1), [0.25, 0.5, 0.62]
    result = de.evaluate(*pair, max_detections="2,3,5", ap_ious=ious[::-1])
    for found, limits in ((result.ap, [2, 3, 5]), (result.ap.without_cap, [2, 3, 1000])):
        ap, recall = oracle(*pair, maxDets=limits, iouThrs=np.array(ious))
        expected = {
            **{"AP": ap[..., 0, 2].mean(axis=0), "AP50": ap[1, :, 0, 2], "AP75": [np.nan] * 2},
            **{f"AP{size}": ap[..., n, 2].mean(axis=0) for n, size in enumerate("sml", 1)},
            **{f"AR{limit}": recall[..., 0, n].mean(axis=0) for n, limit in enumerate([2, 3, 5])},
            **{f"AR{size}": recall[..., n, 2].mean(axis=0) for n, size in enumerate("sml", 1)},
        }
        assert list(found.class_numbers) == list(found.coco) == list(expected)
        assert_close(list(found.class_numbers.values()), list(expected.values()))
    assert result.map == result.coco["AP"] == pytest.approx(np.mean([result.benchmark[f"AP{n}"] for n in (25, 50, 62)]))
    assert result.to_dict()["per_class"][1]["benchmark"]["AR3"] == result.ap.class_numbers["AR3"][1]


@pytest.mark.parametrize(("given", "recalls"), [(300, "AR1 AR10 AR300"), (5, "AR1 AR5"), ("1000,100", "AR100 AR1000")])
def test_one_limit_replaces_the_largest(given, recalls):
    assert list(de.evaluate(*random_pair(0), max_detections=given).coco)[6:-3] == recalls.split()


def test_raising_max_detections_counts_a_crowded_image_in_full():
    objects = [box("cat", 12 * n, 0, 12 * n + 10, 10) for n in range(150)]
    predictions = [box("cat", 12 * n, 0, 12 * n + 10, 10, 0.9) for n in range(150)]
    limited, raised = evaluate(objects, predictions), evaluate(objects, predictions, max_detections=300)
    assert (round(limited.coco["AP50"], 3), limited.ap.without_cap.coco["AP50"]) == (0.663, 1)
    assert (raised.map, raised.ap.without_cap) == (1, None)
    assert evaluate(objects, predictions, protocol="voc", max_detections=75).map == 0.5


@pytest.mark.parametrize("sides", [(), (20, 40), tuple(range(10, 130, 10))])
def test_ap_for_each_size_range(sides):
    for seed in range(4):
        pair = random_pair(seed)
        ends = np.square([0, *(sides or (32, 96)), 1e5])
        ap, _ = oracle(*pair, areaRng=np.column_stack([ends[:-1], ends[1:]]).tolist(), areaRngLbl=[])
        result = de.evaluate(*pair, size_ranges=sides or None)
        assert_close(
            ap_by_size(result.details.ranking, len(ends) - 1), [defined_mean(a) for a in np.moveaxis(ap[..., -1], 2, 0)]
        )
        assert_close(list(result.coco.values()), list(de.evaluate(*pair).coco.values()))


def test_ap_for_each_part_of_the_images():
    for seed in range(6):
        pair, part = random_pair(seed, decimals=1), np.random.default_rng(seed).integers(3, size=8)
        expected = [
            defined_mean(oracle(*pair, imgIds=np.flatnonzero(part == n) + 1, maxDets=[1, 2, 3])[0][..., 0, -1])
            if n in part
            else np.nan
            for n in range(4)
        ]
        assert_close(ap_by_part(de.evaluate(*pair, max_detections=3).details.ranking, part, 4), expected)


@pytest.mark.parametrize(
    ("options", "code", "named"),
    [
        ({"ap_ious": "0,0.5"}, "invalid-option", "--ap-ious"),
        ({"ap_ious": []}, "invalid-option", "--ap-ious"),
        ({"max_detections": "10.5"}, "invalid-option", "--max-detections"),
        ({"max_detections": [1, 10], "protocol": "lvis"}, "conflicting-options", "--max-detections"),
        ({"max_detections": [1, 10], "geometry": "keypoints"}, "conflicting-options", "--max-detections"),
        ({"ap_ious": 0.3, "protocol": "ultralytics"}, "conflicting-options", "--protocol"),
        ({"ap_ious": 0.3, "geometry": "centre", "max_distance": 5}, "conflicting-options", "--ap-ious"),
        ({"fixed_ap": True, "protocol": "coco"}, "conflicting-options", "--protocol lvis"),
    ],
)
def test_settings_without_meaning_are_refused(options, code, named):
    with refused(named, code=code):
        de.evaluate(*random_pair(0), **options)


def test_optimal_lrp_by_hand():
    """Keeping both cats and the FP between them: (0.2 / 0.5 + 0 + 1) / 3."""
    objects = [box("cat", 0, 0, 10, 10), box("cat", 20, 0, 30, 10), box("dog", 0, 0, 10, 10)]
    predictions = [box("cat", 0, 0, 10, 8, 0.9), box("cat", 50, 0, 60, 9, 0.8), box("cat", 20, 0, 30, 10, 0.7)]
    lrp = evaluate(objects, [*predictions, box("fox", 50, 0, 60, 9, 0.6)]).lrp
    assert_close(lrp.error, [1.4 / 3, 1, np.nan])
    assert_close(
        [lrp.localisation[0], lrp.false_positive[0], *lrp.false_negative[:2], lrp.threshold[0]], [0.1, 1 / 3, 0, 1, 0.7]
    )


@pytest.mark.parametrize(("iou", "limit"), [(0.5, 100), (0.7, 100), (0.5, 3)])
def test_optimal_lrp_equals_vernier(iou, limit):
    vernier = pytest.importorskip("vernier.instance")
    for seed in range(12):
        truth, results = random_pair(seed, skill=[0.8, 0.1][seed % 2])
        theirs = vernier.optimal_lrp(
            *(json.dumps(each).encode() for each in (truth, results)),
            tp_threshold=iou,
            max_dets_per_image=limit,
            tau_grid=sorted(result["score"] for result in results),
        )
        ours = de.evaluate(truth, results, iou=iou, max_detections=limit).lrp
        assert_close(ours.mean["error"], theirs.olrp)
        for label, row in enumerate(theirs.per_class):
            assert_close(ours.error[label], row.olrp)
            if row.olrp < 1:
                parts = ours.localisation[label] / (1 - iou), ours.false_positive[label], ours.false_negative[label]
                assert_close(parts, [row.olrp_loc, row.olrp_fp, row.olrp_fn])
