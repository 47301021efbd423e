"""Keypoints, centres and ProbIoU, against pycocotools, plain loops and Ultralytics."""

import math

import numpy as np
import pytest

import detect_eval as de
from detect_eval.geometry.drawing import drawing
from detect_eval.geometry.points import COCO_SIGMAS
from tests.command import codes, refused
from tests.real_data import REAL, needs_real_data
from tests.scenes import box, cells, coco_pair, evaluate, pycocotools_eval, random_scene
from tests.test_geometry import overlaps, quadrilaterals, suggested, turned

TEN = ("AP", "AP50", "AP75", "APm", "APl", "AR", "AR50", "AR75", "ARm", "ARl")


def poses(seed, count=17, images=5, boxes=True):
    """People of all sizes, some in crowds, some with one labelled point or none; and poses from exact to lost."""
    rng = np.random.default_rng(seed)
    truth, results = coco_pair([], [])
    truth["images"] = [{"id": n, "file_name": f"{n}.jpg", "width": 900, "height": 900} for n in range(images)]
    for image in range(images):
        for _ in range(rng.choice([0, 2, 6])):
            corner, size = rng.uniform(50, 400, 2), rng.choice([15, 60, 200]) * rng.uniform(0.7, 1.3, 2)
            points = corner + size * rng.random((count, 2))
            flags = rng.integers(1, 3, count) * (rng.random(count) < rng.choice([0, 0.08, 0.7, 1]))
            shared = {"image_id": image, "category_id": int(rng.integers(1, 3))}
            truth["annotations"].append(
                shared
                | {"id": len(truth["annotations"]) + 1, "bbox": [*corner.tolist(), *size.tolist()]}
                | {"area": float(size.prod() * rng.uniform(0.3, 0.9)), "iscrowd": int(rng.random() < 0.1)}
                | {"keypoints": np.column_stack([points * (flags > 0)[:, None], flags]).ravel().tolist()}
                | {"num_keypoints": int(np.count_nonzero(flags))}
            )
            for _ in range(rng.choice([0, 1, 3, 25], p=[0.1, 0.5, 0.35, 0.05])):
                found = points + rng.normal(0, rng.choice([0.01, 0.05, 0.1, 1]) * size, points.shape)
                found *= rng.random((count, 1)) > rng.choice([0, 0.2])
                results.append(
                    shared
                    | {"keypoints": np.column_stack([found, rng.random(count)]).ravel().tolist()}
                    | {"score": round(rng.random(), 1 + seed % 3)}
                    | ({"bbox": [*corner.tolist(), *(size * rng.uniform(0.5, 2)).tolist()]} if boxes else {})
                )
    return truth, results


def ten_numbers(truth, results, **options):
    coco = de.evaluate(truth, results, geometry="keypoints", resamples=0, **options).coco
    return [coco[name] for name in TEN]


@pytest.mark.parametrize("seed", range(30))
def test_keypoints_equal_pycocotools(seed):
    truth, results = poses(seed, boxes=seed % 2)
    expected, _ = pycocotools_eval(truth, results, "keypoints")
    np.testing.assert_allclose(ten_numbers(truth, results), expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize(("count", "sigmas"), [(1, [0.2]), (4, [0.02, 0.05, 0.1, 0.3]), (5, [0.07]), (17, [0.2] * 17)])
def test_own_sigmas_equal_pycocotools(count, sigmas):
    truth, results = poses(count, count, images=12)
    _, evaluator = pycocotools_eval(*poses(0), "keypoints")
    evaluator.cocoGt.dataset = truth
    evaluator.cocoGt.createIndex()
    evaluator = type(evaluator)(evaluator.cocoGt, evaluator.cocoGt.loadRes([dict(r) for r in results]), "keypoints")
    evaluator.params.kpt_oks_sigmas = np.broadcast_to(sigmas, count)
    evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()
    np.testing.assert_allclose(ten_numbers(truth, results, keypoint_sigmas=sigmas), evaluator.stats, atol=1e-9, rtol=0)


@needs_real_data
def test_real_keypoints_give_their_ten_numbers():
    found = ten_numbers(REAL / "coco-keypoints/gt_dataset.json", REAL / "coco-keypoints/dt_dataset.json")
    expected = [0.504884488, 0.722772277, 0.633663366, 0.466336634, 0.750495050]
    assert found == pytest.approx([*expected, 0.518181818, 0.727272727, 0.636363636, 0.466666667, 0.75], abs=1e-9)


def one_pose(true, predicted, **stated):
    truth, results = coco_pair([box("cat", 0, 0, 100, 100)], [box("cat", 300, 300, 310, 310, 0.9)])
    truth["annotations"][0] |= {"keypoints": true, **stated}
    results[0]["keypoints"] = predicted
    return truth, results


def test_oks_needs_no_overlap_and_takes_a_share_of_the_box_where_no_area_is_stated():
    pair = one_pose([50, 50, 2, 0, 0, 0], [60, 50, 1, 300, 300, 1], area=None)
    result = de.evaluate(*pair, geometry="keypoints", keypoint_sigmas=0.1)
    assert result.details.assignment.true_positives.iou == pytest.approx([math.exp(-100 / (8 * 0.01 * 5300))])
    assert "keypoint-area-estimated" in codes(result)


def test_a_point_that_is_not_labelled_may_be_nan():
    pair = one_pose([math.nan, math.nan, 0, 50, 50, 2], [9, 9, 1, 50, 50, 1])
    assert de.evaluate(*pair, geometry="keypoints", keypoint_sigmas=0.1).map == 1


def test_unused_keypoints_are_pointed_out():
    assert suggested(de.evaluate(*poses(1)), "keypoints-not-used") == ["--geometry keypoints"]
    assert "keypoints-not-used" not in codes(de.evaluate(*poses(1), geometry="box"))


@pytest.mark.parametrize("seed", range(6))
def test_an_object_with_num_keypoints_0_is_ignored_but_matches_by_its_points(seed):
    truth, results = poses(seed, images=8)
    boxes_only = de.evaluate(truth, results, resamples=0).map
    for annotation in truth["annotations"][::2]:
        annotation["num_keypoints"] = 0
    expected, _ = pycocotools_eval(truth, results, "keypoints")
    np.testing.assert_allclose(ten_numbers(truth, results), expected, atol=1e-9, rtol=0)
    assert de.evaluate(truth, results, resamples=0).map == boxes_only


def test_whole_body_labels_get_a_warning_when_poses_are_compared():
    truth, results = poses(1)
    assert "whole-body" not in codes(de.evaluate(truth, results, geometry="keypoints"))
    for annotation in truth["annotations"]:
        annotation |= {"foot_kpts": [0] * 18, "face_kpts": [0] * 204}
    assert "whole-body" in codes(de.evaluate(truth, results, geometry="keypoints"), "warning")
    assert "whole-body" not in codes(de.evaluate(truth, results, geometry="box"))


@pytest.mark.parametrize(
    ("true", "predicted", "options", "code", "named"),
    [
        ([5, 5, 2] * 4, [5, 5, 1] * 4, {}, "needs-keypoint-sigmas", "--keypoint-sigmas.*0.25"),
        ([5, 5, 2] * 4, [5, 5, 1] * 4, {"keypoint_sigmas": "0.1,0.2"}, "needs-keypoint-sigmas", "2 .* 4"),
        ([5, 5, 2] * 4, [5, 5, 1] * 4, {"keypoint_sigmas": [26, 25, 25, 35]}, "invalid-option", "--keypoint-sigmas"),
        ([5, 5, 2] * 17, [5, 5, 1] * 14, {}, "keypoint-counts-differ", "14 .* 17"),
        ([5, 5] * 17, [5, 5, 1] * 17, {}, "invalid-keypoints", "object 1"),
        ([5, 5, 2] * 17, None, {}, "no-keypoints", "predictions"),
        ([5, 5, 2] * 17, [5, 5] * 17, {}, "invalid-keypoints", "prediction 1"),
        ([5, 5, 2] * 17, [5, math.inf, 1] * 17, {}, "invalid-keypoints", "prediction 1"),
        (None, None, {"geometry": "box", "keypoint_sigmas": 0.1}, "option-without-effect", "--geometry keypoints"),
        (None, None, {"geometry": "centre"}, "conflicting-options", "--max-distance"),
        (None, None, {"geometry": "box", "max_distance": 3}, "conflicting-options", "--geometry centre"),
        (None, None, {"geometry": "centre", "max_distance": 3, "iou": 0.7}, "conflicting-options", "--iou"),
    ],
)
def test_what_cannot_be_compared_is_refused(true, predicted, options, code, named):
    with refused(named, code=code):
        de.evaluate(*one_pose(true, predicted), **{"geometry": "keypoints"} | options)


def test_a_model_without_poses_misses_everyone():
    assert ten_numbers(poses(2)[0], [])[0] == 0


def test_a_pose_is_drawn_by_its_labelled_points():
    true = np.column_stack([np.arange(17) + 1, np.ones(17), np.isin(np.arange(17), [0, 5, 6, 7])]).ravel().tolist()
    result = de.evaluate(*one_pose(true, [0, 0, 1] + [9, 9, 0] * 16), geometry="keypoints")
    rows = result.details.dataset.objects, result.details.dataset.predictions
    labelled, found = (drawing(result.details.measure, side, 0) for side in rows)
    assert labelled.points[:, 0].tolist() == [1, 6, 7, 8] and labelled.rings == []
    assert labelled.skeleton[:, :, 0].tolist() == [[6, 7], [6, 8]]
    assert len(found.points) == len(COCO_SIGMAS) - 1


def nearest_first(objects, predictions, limit):
    """True positives: by descending score, each prediction takes the nearest free object of its class."""

    def centre(item):
        return np.add(item.xywh[:2], np.divide(item.xywh[2:], 2))

    free, true_positives = list(objects), 0
    for found in sorted(predictions, key=lambda item: -item.score):
        own = [n for n, true in enumerate(free) if (true.image, true.label) == (found.image, found.label)]
        near = [(math.dist(centre(found), centre(free[n])), -n) for n in own]
        if near and min(near)[0] <= limit:
            true_positives += 1
            free.pop(-min(near)[1])
    return true_positives


@pytest.mark.parametrize("seed", range(40))
def test_centres_equal_a_plain_loop(seed):
    objects, predictions = random_scene(seed, difficult=False)
    objects, limit = [item for item in objects if not item.crowd], [1, 8, 20][seed % 3]
    if any(value % 1 for item in objects + predictions for value in item.xywh):
        return  # Rounding would part equal distances.
    result = evaluate(objects, predictions, geometry="centre", max_distance=limit, threshold=0, resamples=0)
    assert result.per_class.tp.sum() == nearest_first(objects, predictions, limit)


def test_point_labels_match_up_to_the_distance_and_a_crowd_takes_what_lies_in_it():
    objects = [box("cat", 20, 20, 20, 20), box("cat", 100, 20, 100, 20), box("cat", 200, 200, 300, 300, crowd=True)]
    found = [box("cat", 22, 23, 24, 25, 0.9), box("cat", 103, 24, 103, 24.1, 0.9), box("cat", 290, 205, 294, 209, 0.9)]
    result = evaluate(objects, found, geometry="centre", max_distance=5, threshold=0)
    assert cells(result.confusion_matrix()) == {("cat", "cat"): 1, ("cat", None): 1, (None, "cat"): 1}
    assert result.details.measure.at(0.5) == "centre distance 5 px"
    circle = drawing(result.details.measure, result.details.dataset.objects, 0).rings[0]
    np.testing.assert_allclose(np.hypot(*(circle - 20).T), 5)


@pytest.mark.parametrize("min_iou", [0.05, 0.5])
def test_probiou_equals_ultralytics_on_every_pair(min_iou):
    metrics = pytest.importorskip("ultralytics.utils.metrics")
    rng = np.random.default_rng(0)
    found, true = (rng.uniform([20, 20, 1, 1, 0], [90, 90, 50, 20, 360], (80, 5)) for _ in range(2))
    dataset = quadrilaterals(*([turned(*row) for row in rows] for rows in (found, true)))
    expected = metrics.batch_probiou(*(rows * [1, 1, 1, 1, math.pi / 180] for rows in (found, true))).numpy()
    np.testing.assert_allclose(
        overlaps(dataset, min_iou, protocol="ultralytics"), expected * (expected >= min_iou), atol=1e-9
    )


def test_probiou_takes_the_smallest_rectangle_around_a_quadrilateral():
    rectangle, notched = turned(50, 50, 40, 10, 30), turned(50, 50, 40, 10, 30)
    notched[2] += 0.2 * (notched[3] - notched[2])
    found = overlaps(quadrilaterals([turned(53, 50, 36, 12, 25)], [rectangle, notched]), protocol="ultralytics")
    assert found[0, 0] == pytest.approx(found[0, 1]) and 0.5 < found[0, 0] < 0.9
