"""Our COCOeval against pycocotools', under random params."""

import copy
import json
import pickle

import numpy as np
import pytest
from pycocotools import cocoeval

import detect_eval as de
from detect_eval.coco import COCOeval
from tests.protocols.scenes import assert_close, coco_objects, defined, random_pair, summarised
from tests.real_data import REAL, needs_real_data


def random_params(seed, kind):
    rng = np.random.default_rng(seed)
    sides = rng.integers(5, 150, (rng.integers(1, 9), 2))
    choices = {
        "iouThrs": rng.permutation([0.5, 1.0, *rng.uniform(0.05, 1, rng.choice([0, 3, 20]))]),
        "recThrs": np.sort([*rng.random(7), *[0, 0.5, 1][rng.integers(3) :]]),
        "maxDets": rng.permutation([1, 2, 3, 5, 20, 100, 300])[:3].tolist(),
        "imgIds": rng.integers(1, 9, 7).tolist(),
        "catIds": rng.permutation(4)[:3] + 1,
        "useCats": 0,
        "areaRng": [[0, 1e10], *(np.sort(sides) ** 2).tolist()][rng.integers(2) :],
    }
    params = {name: value for name, value in choices.items() if rng.random() < (0.2 if name == "useCats" else 0.5)}
    if "catIds" in params:
        params["catIds"] = params["catIds"].tolist()
    if "areaRng" in params:
        params["areaRngLbl"] = ["all", "medium", "large", "small", *"abcde"][: len(params["areaRng"])]
    if kind == "keypoints":
        params.pop("useCats", None)  # pycocotools then finds no overlaps at all.
        params["kpt_oks_sigmas"] = rng.uniform(0.02, 0.2, 17)
    return params


@pytest.mark.parametrize(("kind", "seeds"), [("bbox", 40), ("segm", 10), ("keypoints", 15)])
def test_every_array_and_the_summary_equal_pycocotools(kind, seeds):
    for seed in range(seeds):
        pair = random_pair(seed, kind=kind, decimals=[1, None][seed % 2], skill=[0.8, 0.8, 0.05][seed % 3])
        params = random_params(seed, kind) if seed else {}
        (ours, our_text), (theirs, text) = (
            summarised(each, *pair, kind, **params) for each in (COCOeval, cocoeval.COCOeval)
        )
        for name in ("precision", "recall", "scores", "counts"):
            assert_close(ours.eval[name], theirs.eval[name])
        assert_close(ours.stats, theirs.stats)
        assert our_text == text
        assert list(ours.ious) == list(theirs.ious)
        for key, overlaps in theirs.ious.items():
            assert_close(ours.ious[key], overlaps)


def test_more_ious_than_a_word_has_bits():
    ious = np.linspace(0.2, 0.99, 70)
    ours, theirs = (summarised(each, *random_pair(1), iouThrs=ious)[0] for each in (COCOeval, cocoeval.COCOeval))
    assert_close(ours.eval["precision"], theirs.eval["precision"])


@pytest.mark.parametrize("kind", ["bbox", "segm", "keypoints"])
def test_the_full_result_is_that_of_evaluate(kind):
    truth, results = random_pair(3, kind=kind)
    results = [{key: value for key, value in each.items() if key != "bbox" or kind == "bbox"} for each in results]
    ours, _ = summarised(COCOeval, truth, results, kind)
    direct = de.evaluate(truth, results, geometry={"bbox": "box", "segm": "mask"}.get(kind, kind))
    assert_close(list(ours.result.coco.values()), defined(ours.stats))
    assert ours.result.to_dict()["matrix"] == direct.to_dict()["matrix"]
    assert ours.result.threshold == direct.threshold


def test_it_leaves_the_annotations_alone_and_survives_copying():
    sides = coco_objects(*random_pair(0, kind="segm"))
    before = copy.deepcopy([side.dataset for side in sides])
    evaluator = COCOeval(*sides)
    evaluator.evaluate()
    assert [side.dataset for side in sides] == before
    for each in (evaluator, twin := pickle.loads(pickle.dumps(evaluator))):
        each.accumulate()
    assert_close(twin.eval["precision"], evaluator.eval["precision"])


def test_params_that_change_after_evaluate_take_effect():
    pair = random_pair(0)
    evaluator, _ = summarised(COCOeval, *pair)
    evaluator.params.catIds = [2]
    evaluator.accumulate()
    assert_close(evaluator.eval["recall"], summarised(cocoeval.COCOeval, *pair, catIds=[2])[0].eval["recall"])


@pytest.mark.parametrize("kind", ["bbox", "segm", "keypoints"])
@pytest.mark.parametrize("empty", [0, 1])
def test_an_empty_side(kind, empty):
    sides = coco_objects(*random_pair(0, kind=kind))
    sides[empty].dataset["annotations"] = []
    evaluator = COCOeval(*sides, kind)
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    assert evaluator.stats[0] == [-1, 0][empty]


@pytest.mark.parametrize("name", ["evalImgs", "_prepare", "computeIoU", "_gts"])
def test_what_it_lacks_names_the_way_out(name):
    with pytest.raises(AttributeError, match=f"no '{name}'.*Accumulator"):
        getattr(COCOeval(iouType="bbox"), name)


@pytest.mark.parametrize(
    ("change", "params", "message"),
    [
        ({"score": float("nan")}, {}, "cocoDt: the 'score' of annotation 3 of image . is NaN"),
        ({"bbox": [1, 1, -5, 5]}, {}, "negative width"),
        ({"bbox": [1, 1, 5, 5, 30]}, {}, "not 4 numbers"),
        ({"score": "high"}, {}, "'score' cannot be read"),
        ({}, {"iouType": "segm", "iouThrs": [0, 0.5]}, "above 0"),
        ({}, {"iouType": "keypoints", "kpt_oks_sigmas": [0.1]}, "'keypoints' of annotation 1 .* is missing"),
        ({}, {"recThrs": [0.5, 0.1]}, "rising"),
        ({}, {"maxDets": [0, 1, 10]}, "from 1"),
    ],
)
def test_bad_input_is_refused(change, params, message):
    evaluator = COCOeval(*coco_objects(*random_pair(0)), "bbox")
    evaluator.cocoDt.dataset["annotations"][2] |= change
    vars(evaluator.params).update(params)
    with pytest.raises(de.InputError, match=message):
        evaluator.evaluate()


@needs_real_data
def test_the_ten_keypoint_numbers_of_real_data():
    files = [REAL / "coco-keypoints" / name for name in ("gt_dataset.json", "dt_dataset.json")]
    expected = "0.504884488 0.722772277 0.633663366 0.466336634 0.750495050 "
    expected += "0.518181818 0.727272727 0.636363636 0.466666667 0.750000000"
    coco = de.evaluate(*files, geometry="keypoints").coco
    assert " ".join(coco) == "AP AP50 AP75 APm APl AR AR50 AR75 ARm ARl"
    evaluator, _ = summarised(COCOeval, *(json.loads(file.read_text()) for file in files), "keypoints")
    for numbers in (coco.values(), evaluator.stats):
        assert [f"{value:.9f}" for value in numbers] == expected.split()


def test_an_annotation_with_id_0_counts_and_draws_a_warning():
    truth, results = random_pair(0)
    from_zero = truth | {"annotations": [each | {"id": each["id"] - 1} for each in truth["annotations"]]}
    with pytest.warns(UserWarning, match="id 0"):
        assert_close(summarised(COCOeval, from_zero, results)[0].stats, summarised(COCOeval, truth, results)[0].stats)


@pytest.mark.parametrize("params", [{"catIds": []}, {"imgIds": []}, {"imgIds": [1, 99], "catIds": [2, 77]}], ids=str)
def test_ids_that_choose_nothing(params):
    ours, theirs = (summarised(each, *random_pair(0), **params)[0] for each in (COCOeval, cocoeval.COCOeval))
    assert_close(ours.stats, theirs.stats)
