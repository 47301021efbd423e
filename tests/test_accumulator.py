"""Batches, in any order and through any number of ranks, give what one call gives."""

import pickle

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from pycocotools.mask import encode

import detect_eval as de
from benchmarks.files import per_image
from benchmarks.synthetic import Workload, generate
from tests.command import codes, refused

TARGETS, PREDICTIONS = per_image(generate(Workload(45, 4, 4, 12, crowd_share=0.05)))
OPTIONS = {"iou": 0.6, "classes": ["a", "b", "c", "d"], "resamples": 20}


def accumulated(images, targets=TARGETS):
    accumulator = de.Accumulator(**OPTIONS)
    for batch in np.array_split(images, 3):
        accumulator.update([PREDICTIONS[image] for image in batch], [targets[image] for image in batch])
    return accumulator


def without_ids(entries):
    return [{key: value for key, value in entry.items() if key != "image_id"} for entry in entries]


@pytest.fixture(scope="module")
def expected():
    return de.evaluate(TARGETS, PREDICTIONS, **OPTIONS).to_dict()


def test_batches_give_what_one_call_gives(expected):
    assert accumulated(range(45)).compute().to_dict() == expected


def test_pickled_ranks_merge_and_a_repeated_image_counts_once(expected):
    padded = np.resize(np.random.default_rng(0).permutation(45), 48)
    ranks = [pickle.loads(pickle.dumps(accumulated(padded[rank::4]))) for rank in range(4)]
    assert ranks[0].merge(*ranks).compute().to_dict() == expected


def test_ids_can_be_given_beside_the_batch(expected):
    accumulator = de.Accumulator(**OPTIONS)
    for _ in range(2):
        accumulator.update(without_ids(PREDICTIONS), without_ids(TARGETS), image_ids=np.arange(1, 46))
    assert accumulator.compute().to_dict() == expected


def test_without_ids_images_count_in_turn_and_a_merge_says_what_it_cannot_know(expected):
    first, second = de.Accumulator(**OPTIONS), de.Accumulator(**OPTIONS)
    first.update(without_ids(PREDICTIONS[:20]), without_ids(TARGETS[:20]))
    second.update(without_ids(PREDICTIONS[20:]), without_ids(TARGETS[20:]))
    assert "merged-without-ids" not in codes(first.compute())
    merged = first.merge(second).compute()
    assert merged.to_dict()["matrix"] == expected["matrix"]
    assert "merged-without-ids" in codes(merged, "warning")


def test_the_callers_arrays_may_be_reused_and_reset_forgets():
    prediction = {"boxes": np.array([[0.0, 0, 9, 9]]), "scores": np.array([0.9]), "labels": np.array([0])}
    accumulator = de.Accumulator()
    accumulator.update([prediction], [{"boxes": [[0, 0, 9, 9]], "labels": [0]}])
    prediction["boxes"] += 100
    assert accumulator.compute().coco["AP"] == 1
    accumulator.reset()
    with refused(code="no-images"):
        accumulator.compute()


@pytest.mark.parametrize(
    ("predictions", "targets", "image_ids", "code"),
    [
        (PREDICTIONS[20:22], TARGETS[20:23], None, "invalid-batch"),
        (TARGETS[20:22], PREDICTIONS[20:22], None, "no-scores"),
        (PREDICTIONS[20:22], TARGETS[21:23], None, "invalid-batch"),
        (PREDICTIONS[20:22], TARGETS[20:22], [99, 1], "duplicate-image"),
        (PREDICTIONS[20], TARGETS[20], None, "invalid-batch"),
        (None, TARGETS[20:22], None, "invalid-batch"),
        (PREDICTIONS[20:22], TARGETS[20:22], 3, "invalid-batch"),
        ([PREDICTIONS[20] | {"scores": np.full(12, np.nan)}], TARGETS[20:21], None, "not-finite"),
        (without_ids(PREDICTIONS[20:22]), without_ids(TARGETS[20:22]), [None, None], "missing-image-id"),
        (PREDICTIONS[20:22], TARGETS[20:22], [99], "invalid-batch"),
        (without_ids(PREDICTIONS[20:22]), without_ids(TARGETS[20:22]), None, "missing-image-id"),
    ],
)
def test_a_bad_batch_is_refused_whole(predictions, targets, image_ids, code):
    accumulator = accumulated(range(9))
    with refused(code=code):
        accumulator.update(predictions, targets, image_ids=image_ids)
    assert accumulator.compute().to_dict()["images"] == 9


def test_a_new_epoch_without_reset_is_refused_and_not_taken_for_repeats():
    accumulator = accumulated(range(9))
    accumulator.compute()
    accumulator.update(PREDICTIONS[:1], TARGETS[:1])
    with refused(code="missing-reset"):
        accumulator.update([PREDICTIONS[0] | {"scores": PREDICTIONS[0]["scores"] / 2}], TARGETS[:1])


def test_a_new_epoch_is_refused_without_ids_too_and_new_images_are_not():
    accumulator = de.Accumulator()
    accumulator.update(without_ids(PREDICTIONS[:9]), without_ids(TARGETS[:9]))
    accumulator.compute()
    with refused(code="missing-reset"):
        accumulator.update(without_ids(PREDICTIONS[20:24]), without_ids(TARGETS[3:7]))
    accumulator.update(without_ids(PREDICTIONS[9:12]), without_ids(TARGETS[9:12]))
    assert accumulator.compute().to_dict()["images"] == 12


def test_different_options_do_not_merge():
    with refused(code="cannot-merge"):
        de.Accumulator(iou=0.5).merge(de.Accumulator(iou=0.6))


def test_scalars_are_flat_defined_and_the_results_own():
    result = accumulated(range(45)).compute()
    scalars = result.scalars("val/", per_class=True)
    assert all(type(value) is float and np.isfinite(value) for value in scalars.values())
    assert (scalars["val/map"], scalars["val/AP50"]) == (result.map, result.coco["AP50"])
    assert (scalars["val/threshold"], scalars["val/f1"]) == (result.threshold, result.mean.f1)
    assert scalars["val/recall/b"] == result.per_class.recall[result.classes.index("b")]
    assert "threshold" not in de.evaluate(TARGETS, [{"image_id": t["image_id"]} for t in TARGETS]).scalars()


def test_a_coco_ground_truth_and_two_geometries_give_pycocotools_numbers_for_the_images_seen():
    rng, annotations, outputs, results = np.random.default_rng(0), [], {}, {"bbox": [], "segm": []}
    for image in range(1, 13):
        corners = np.hstack([(start := rng.integers(4, 30, (3, 2))), start + rng.integers(10, 30, (3, 2))])
        for label, (x0, y0, x1, y1) in enumerate(corners.tolist(), 1):
            shape = {"bbox": [x0, y0, x1 - x0, y1 - y0], "segmentation": [[x0, y0, x1, y0, x1, y1, x0, y1]]}
            own = {"id": len(annotations) + 1, "image_id": image, "category_id": label, "iscrowd": 0}
            annotations.append(own | shape | {"area": (x1 - x0) * (y1 - y0)})
        if image > 10:
            continue
        boxes, masks = corners + rng.integers(-2, 3, (3, 4)), np.zeros((3, 1, 64, 64), np.float32)
        outputs[image] = {"boxes": boxes, "labels": [1, 2, 3], "scores": rng.random(3), "masks": masks}
        for row, (x0, y0, x1, y1) in enumerate(boxes.tolist()):
            masks[row, 0, y0 : y1 - 2, x0:x1] = 0.9
            own = {"image_id": image, "category_id": row + 1, "score": outputs[image]["scores"][row]}
            results["bbox"].append(own | {"bbox": [x0, y0, x1 - x0, y1 - y0]})
            results["segm"].append(own | {"segmentation": encode(np.asfortranarray(masks[row, 0] > 0.5))})
    coco = COCO()
    images = [{"id": image, "width": 64, "height": 64} for image in range(1, 13)]
    categories = [{"id": label, "name": name} for label, name in enumerate("abc", 1)]
    coco.dataset = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    coco.createIndex()

    accumulator = de.Accumulator(coco, geometries=["box", "mask"])
    for batch in (range(1, 7), range(5, 11)):
        accumulator.update({image: outputs[image] for image in batch})
    for geometry, kind in {"box": "bbox", "mask": "segm"}.items():
        oracle = COCOeval(coco, coco.loadRes(results[kind]), kind)
        oracle.params.imgIds = list(outputs)
        oracle.evaluate(), oracle.accumulate(), oracle.summarize()
        ours = list(accumulator.gathered().compute(geometry).coco.values())
        np.testing.assert_allclose(np.nan_to_num(ours, nan=-1), oracle.stats, atol=1e-9)
    with refused(code="invalid-option"):
        accumulator.compute("polygon")
    with refused(code="missing-image-id"):
        accumulator.update([outputs[1]])


def test_an_option_of_one_geometry_leaves_the_others_alone():
    accumulator = de.Accumulator(geometries=["box", "centre"], max_distance=20)
    accumulator.update(PREDICTIONS, TARGETS)
    assert accumulator.compute().map == de.evaluate(TARGETS, PREDICTIONS).map
    assert (
        accumulator.compute("centre").map == de.evaluate(TARGETS, PREDICTIONS, geometry="centre", max_distance=20).map
    )


def test_stored_thresholds_bring_their_options(tmp_path):
    (tmp_path / "thresholds.json").write_bytes(accumulated(range(45)).compute().deployment.thresholds.to_json())
    for more in ({}, {"geometries": ["box"]}):
        accumulator = de.Accumulator(thresholds=tmp_path / "thresholds.json", **more)
        accumulator.update(PREDICTIONS, TARGETS)
        assert accumulator.compute().options.iou == OPTIONS["iou"]


def test_a_metric_has_the_habits_of_torchmetrics():
    metric = de.Metric(**OPTIONS)
    assert metric.to("cuda:0", non_blocking=True) is metric
    assert metric(PREDICTIONS[:20], TARGETS[:20]) == accumulated(range(20)).compute().scalars()
    assert metric(PREDICTIONS[20:], TARGETS[20:]) == accumulated(range(20, 45)).compute().scalars()
    assert metric.compute() == metric.compute() == accumulated(range(45)).compute().scalars()
    metric.update(PREDICTIONS[:9], TARGETS[:9])
    assert metric.compute("val/") == accumulated(range(9)).compute().scalars("val/")
    metric.reset()
    with refused(code="no-images"):
        metric.compute()
