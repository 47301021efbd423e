"""Our COCO and COCOeval against pycocotools', under random params and as the frameworks use them."""

import copy
import json
import pickle
import warnings
from itertools import product

import numpy as np
import pytest
from pycocotools import coco, cocoeval

import detect_eval as de
from detect_eval.coco import COCO, COCOeval
from tests.command import refused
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
        params.pop("useCats", None)  # That has a test of its own.
        params["kpt_oks_sigmas"] = rng.uniform(0.02, 0.2, 17)
    return params


def was_fast(evaluator):
    return "evalImgs" not in vars(evaluator)


def finished(evaluator):
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator


def assert_same(ours, theirs):
    assert ours.eval.keys() == theirs.eval.keys()
    for name in ("precision", "recall", "scores", "counts"):
        assert_close(ours.eval[name], theirs.eval[name])
    np.testing.assert_equal(vars(ours.params), vars(theirs.params))
    np.testing.assert_equal(vars(ours._paramsEval), vars(theirs._paramsEval))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "seeds"), [("bbox", 40), ("segm", 10), ("keypoints", 15)])
def test_every_array_and_the_summary_equal_pycocotools(kind, seeds):
    for seed in range(seeds):
        pair = random_pair(seed, kind=kind, decimals=[1, None][seed % 2], skill=[0.8, 0.8, 0.05][seed % 3])
        params = random_params(seed, kind) if seed else {}
        (ours, our_text), (theirs, text) = (
            summarised(each, *pair, kind, **params) for each in (COCOeval, cocoeval.COCOeval)
        )
        assert_same(ours, theirs)
        assert_close(ours.stats, theirs.stats)
        assert our_text == text
        assert was_fast(ours)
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
    inputs = coco_objects(*random_pair(0, kind="segm"))
    before = copy.deepcopy([each.dataset for each in inputs])
    evaluator = COCOeval(*inputs)
    evaluator.evaluate()
    assert [each.dataset for each in inputs] == before
    for each in (evaluator, twin := pickle.loads(pickle.dumps(evaluator))):
        each.accumulate()
    assert_close(twin.eval["precision"], evaluator.eval["precision"])


@pytest.mark.parametrize("kind", ["bbox", "segm", "keypoints"])
@pytest.mark.parametrize("empty", [0, 1])
def test_an_empty_input(kind, empty):
    inputs = coco_objects(*random_pair(0, kind=kind))
    inputs[empty].dataset["annotations"] = []
    inputs[empty].createIndex()
    evaluator = COCOeval(*inputs, kind)
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    assert evaluator.stats[0] == [-1, 0][empty]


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


@pytest.mark.parametrize("params", [{"catIds": []}, {"imgIds": []}, {"imgIds": [1, 99], "catIds": [2, 77]}], ids=str)
def test_ids_that_choose_nothing(params):
    ours, theirs = (summarised(each, *random_pair(0), **params)[0] for each in (COCOeval, cocoeval.COCOeval))
    assert_close(ours.stats, theirs.stats)


BOTH = (COCOeval, cocoeval.COCOeval)


def changed_step(base, name):
    """A subclass in which one step gives other results."""

    def _prepare(self):
        base._prepare(self)
        for objects in self._gts.values():
            objects[0]["ignore"] = 1

    def looser(self, image, category):
        return np.sqrt(getattr(base, name)(self, image, category))

    def evaluateImg(self, image, category, areas, limit):
        return base.evaluateImg(self, image, category, areas, 1)

    return type("Changed", (base,), {name: {"_prepare": _prepare, "evaluateImg": evaluateImg}.get(name, looser)})


@pytest.mark.parametrize("name", ["_prepare", "computeIoU", "computeOks", "evaluateImg"])
def test_a_subclasses_step_is_used(name):
    kind = "keypoints" if name == "computeOks" else "bbox"
    pair = random_pair(3, kind=kind)
    ours, theirs = (summarised(changed_step(base, name), *pair, kind)[0] for base in BOTH)
    assert_same(ours, theirs)
    assert ours.stats[0] != summarised(COCOeval, *pair, kind)[0].stats[0]
    with refused(name, code="no-result"):
        _ = ours.result


@pytest.mark.parametrize("target", ["instance", "class", "mask module"])
def test_a_patched_step_is_used(target, monkeypatch):
    evaluator, step = COCOeval(*coco_objects(*random_pair(3)), "bbox"), cocoeval.COCOeval.computeIoU
    if target == "instance":
        evaluator.computeIoU = lambda *key: np.sqrt(step(evaluator, *key))
    elif target == "class":
        monkeypatch.setattr(cocoeval.COCOeval, "computeIoU", lambda *arguments: np.sqrt(step(*arguments)))
    else:
        iou = cocoeval.maskUtils.iou
        monkeypatch.setattr(cocoeval.maskUtils, "iou", lambda *arguments: np.sqrt(iou(*arguments)))
    finished(evaluator)
    monkeypatch.undo()
    assert_same(evaluator, summarised(changed_step(cocoeval.COCOeval, "computeIoU"), *random_pair(3))[0])


@pytest.mark.parametrize("kind", ["bbox", "segm", "keypoints"])
def test_the_per_image_records_are_those_of_pycocotools(kind):
    ours, theirs = (summarised(each, *random_pair(3, kind=kind), kind)[0] for each in BOTH)
    ours.cocoDt, ours.params.imgIds = None, []
    np.testing.assert_equal(ours.evalImgs, theirs.evalImgs)
    assert ours._gts == theirs._gts and ours._dts == theirs._dts


def test_edited_records_are_what_is_accumulated():
    ours, theirs = (summarised(each, *random_pair(3))[0] for each in BOTH)
    before = ours.eval["recall"]
    for evaluator in (ours, theirs):
        evaluator.evalImgs[:4] = [None] * 4
        evaluator.accumulate()
    assert_same(ours, theirs)
    assert not np.array_equal(ours.eval["recall"], before)
    assert was_fast(finished(ours))


@pytest.mark.parametrize("change", [{"catIds": [2]}, {"maxDets": [1, 10]}, {"recThrs": np.array([0.5])}], ids=str)
def test_params_that_change_after_evaluate(change):
    ours, theirs = (summarised(each, *random_pair(3))[0] for each in BOTH)
    for evaluator in (ours, theirs):
        vars(evaluator.params).update(change)
        evaluator.accumulate()
    assert_same(ours, theirs)


def records_by_evaluate(evaluator):
    evaluator.evaluate()
    return evaluator.evalImgs


def records_by_steps(evaluator):
    """As DETR and Detectron2 do, which call the steps themselves."""
    params = evaluator.params
    evaluator._prepare()
    keys = [(image, category) for image in params.imgIds for category in params.catIds]
    evaluator.ious = {key: evaluator.computeIoU(*key) for key in keys}
    cells = product(params.catIds, params.areaRng, params.imgIds)
    return [evaluator.evaluateImg(image, category, areas, 100) for category, areas, image in cells]


@pytest.mark.parametrize("records_of", [records_by_evaluate, records_by_steps])
@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_batch_by_batch_as_in_torchvisions_references(kind, records_of, tmp_path):
    truth, results = random_pair(3, kind=kind)
    results = [result for result in results if result["image_id"] > 2]
    objects = copy.deepcopy(COCO(saved(tmp_path / "truth.json", truth)))
    evaluator, batches = COCOeval(objects, iouType=kind), []
    for images in ([1, 2], [3, 4, 5], [6, 7, 8]):
        own = [dict(result) for result in results if result["image_id"] in images]
        evaluator.cocoDt, evaluator.params.imgIds = COCO.loadRes(objects, own) if own else COCO(), images
        batches.append(np.asarray(records_of(evaluator)).reshape(-1, 4, len(images)))
    evaluator.evalImgs = list(pickle.loads(pickle.dumps(np.concatenate(batches, 2))).flatten())
    evaluator.params.imgIds = list(range(1, 9))
    evaluator._paramsEval = copy.deepcopy(evaluator.params)
    evaluator.accumulate()
    assert_same(evaluator, summarised(cocoeval.COCOeval, truth, results, kind)[0])
    with refused("Accumulator", code="no-result"):
        _ = evaluator.result


@pytest.mark.parametrize(
    ("index", "change", "warning"),
    [
        (0, {"id": 0}, "cocoGt has an annotation id below 1"),
        (0, {"id": 1}, "two annotations with one id"),
        (1, {"score": float("nan")}, "cocoDt: the 'score' of an annotation of image . is missing, NaN"),
        (1, {"bbox": [1, 1, -5, 5]}, "cocoDt: the 'bbox' .* negative width"),
        (0, {"area": -5}, "cocoGt: the 'area' .* negative"),
    ],
)
def test_malformed_annotations_get_pycocotools_numbers_and_a_warning(index, change, warning, tmp_path):
    truth, results = random_pair(3)
    (truth["annotations"], results)[index][2] |= change
    theirs = summarised(cocoeval.COCOeval, truth, results)[0]
    for inputs in (coco_objects(truth, results), from_files(truth, results, tmp_path)):
        with pytest.warns(UserWarning, match=warning):
            assert_same(finished(COCOeval(*inputs, "bbox")), theirs)


def test_the_full_result_counts_an_annotation_with_id_0():
    truth, results = random_pair(3)
    from_zero = truth | {"annotations": [each | {"id": each["id"] - 1} for each in truth["annotations"]]}
    with pytest.warns(UserWarning):
        evaluator = summarised(COCOeval, from_zero, results)[0]
    assert evaluator.result.map == pytest.approx(summarised(COCOeval, truth, results)[0].stats[0])


def test_keypoints_without_categories():
    pair = random_pair(3, kind="keypoints")
    with pytest.warns(UserWarning, match="useCats=0"):
        assert_same(*(summarised(each, *pair, "keypoints", useCats=0)[0] for each in BOTH))


@pytest.mark.parametrize(
    "params",
    [
        {"iouThrs": np.array([0, 0.5])},
        {"recThrs": [0.5, 0.1]},
        {"maxDets": [0, 1, 100]},
        {"useCats": 0, "catIds": [1, 2, 1]},
    ],
    ids=str,
)
def test_unusual_params(params):
    assert_same(*(summarised(each, *random_pair(3), **params)[0] for each in BOTH))


@pytest.mark.parametrize(
    "segmentation",
    [
        [[9, 9, 90, 9, 90, 90], [5, 5, 60, 60]],
        [[9, 9, 90, 9, 90, 90, 3]],
        [[-50, -50, 900, 9, 90, 900]],
        {"size": [10, 10], "counts": [5, 95]},
        {"size": [320, 320], "counts": [5000, 20000, 77400]},
    ],
    ids=str,
)
def test_unusual_masks(segmentation, tmp_path):
    truth, results = random_pair(3, kind="segm")
    truth["annotations"][2]["segmentation"] = segmentation
    theirs = summarised(cocoeval.COCOeval, truth, results, "segm")[0]
    ours = finished(COCOeval(*from_files(truth, results, tmp_path), "segm"))
    assert_same(ours, theirs)
    for key, ious in theirs.ious.items():
        assert_close(ours.ious[key], ious)


@pytest.mark.parametrize(("change", "error"), [({"segmentation": []}, IndexError), ({"area": None}, TypeError)])
def test_what_pycocotools_fails_on_gives_no_number(change, error, tmp_path):
    truth, results = random_pair(3, kind="segm", crowds=0)
    truth["annotations"][2] |= change
    for evaluator_type, inputs in zip(
        BOTH, (from_files(truth, results, tmp_path), coco_objects(truth, results)), strict=False
    ):
        with pytest.raises(error), warnings.catch_warnings(action="ignore"):
            finished(evaluator_type(*inputs, "segm"))


def saved(path, content, **style):
    path.write_text(json.dumps(content, **style))
    return str(path)


def from_files(truth, results, folder, dataset_type=COCO, **style):
    objects = dataset_type(saved(folder / "truth.json", truth, **style))
    return objects, objects.loadRes(saved(folder / "results.json", results, **style))


def assert_same_dicts(ours, theirs):
    for name in ("dataset", "anns", "imgs", "cats", "imgToAnns", "catToImgs"):
        np.testing.assert_equal(getattr(ours, name), getattr(theirs, name))
    assert ours.dataset["images"][0] is ours.imgs[1] and ours.dataset["annotations"][0] is ours.anns[1]


@pytest.mark.parametrize("source", ["file", "list"])
@pytest.mark.parametrize("with_boxes", [True, False])
@pytest.mark.parametrize("kind", ["bbox", "segm", "keypoints"])
def test_loading_gives_pycocotools_numbers_and_dicts(kind, with_boxes, source, tmp_path, monkeypatch):
    monkeypatch.setattr("detect_eval.coco.columns._BYTES_PER_BATCH", 500)
    truth, results = random_pair(3, kind="segm" if kind == "bbox" else kind)
    results = [{key: value for key, value in each.items() if key != "bbox" or with_boxes} for each in results]
    ours, theirs = (from_files(truth, results, tmp_path, each, indent=1) for each in (COCO, coco.COCO))
    if source == "list":
        ours = ours[0], ours[0].loadRes(copy.deepcopy(results))
    for path in tmp_path.iterdir():
        path.unlink()
    evaluator = finished(COCOeval(*pickle.loads(pickle.dumps(ours)), kind))
    assert was_fast(evaluator) and "anns" not in vars(evaluator.cocoGt)
    assert ("anns" not in vars(evaluator.cocoDt)) == (source == "file" and (with_boxes or kind != "bbox"))
    for our_input, their_input in zip(ours, theirs, strict=True):
        assert_same_dicts(our_input, their_input)
    assert_same(evaluator, finished(cocoeval.COCOeval(*theirs, kind)))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.filterwarnings("ignore:overflow")
def test_results_as_an_array_and_for_pycocotools_own_truth(dtype):
    truth, results = random_pair(3)
    # In float32 its area is rounded to 1024, so it is both small and medium.
    results.append({"image_id": 1, "category_id": 1, "bbox": [290, 290, 30, 1024 / 30], "score": 1})
    rows = np.array([[each["image_id"], *each["bbox"], each["score"], each["category_id"]] for each in results])
    objects = coco_objects(truth, results)[0]
    ours, theirs = COCO.loadRes(objects, rows.astype(dtype)), objects.loadRes(rows.astype(dtype))
    evaluator = finished(COCOeval(objects, ours, "bbox"))
    assert_same_dicts(ours, theirs)
    assert_same(evaluator, finished(cocoeval.COCOeval(objects, theirs, "bbox")))


def test_records_with_inner_lists_of_objects(tmp_path, monkeypatch):
    monkeypatch.setattr("detect_eval.coco.columns._BYTES_PER_BATCH", 300)
    truth, results = random_pair(3)
    results = [each | {"parts": [{"a": "}, {"}, {"b": 2}]} for each in results]
    ours = finished(COCOeval(*from_files(truth, results, tmp_path), "bbox"))
    assert_same(ours, summarised(cocoeval.COCOeval, truth, results)[0])


def filter_an_index(truth, results):
    truth.imgToAnns[truth.anns[1]["image_id"]].clear()


def assign_an_index(truth, results):
    results.imgToAnns = {}


def edit_scores(truth, results):
    for result in results.loadAnns(results.getAnnIds()):
        result["score"] = 1 - result["score"]


def edit_through_a_shallow_copy(truth, results):
    edit_scores(truth, copy.copy(results))


def write_flags_as_text(truth, results):
    truth.anns[1]["iscrowd"] = "0"


def drop_annotations_and_index_again(truth, results):
    del truth.dataset["annotations"][::2]
    truth.createIndex()


def drop_an_image_and_a_category(truth, results):
    del truth.imgs[3], truth.dataset["categories"][0]


def replace_a_method(truth, results):
    truth.getAnnIds = lambda **filters: coco.COCO.getAnnIds(truth, **filters, iscrowd=False)[::2]


@pytest.mark.parametrize(
    "edit",
    [
        filter_an_index,
        assign_an_index,
        edit_scores,
        edit_through_a_shallow_copy,
        write_flags_as_text,
        drop_annotations_and_index_again,
        drop_an_image_and_a_category,
        replace_a_method,
    ],
)
def test_changes_to_the_dicts_are_evaluated(edit, tmp_path):
    pair, evaluators = random_pair(3), []
    for dataset_type, evaluator_type in zip((COCO, coco.COCO), BOTH, strict=True):
        edit(*(inputs := from_files(*pair, tmp_path, dataset_type)))
        evaluators.append(finished(evaluator_type(*inputs, "bbox")))
    assert_same(*evaluators)
    assert evaluators[0].stats[0] != summarised(COCOeval, *pair)[0].stats[0]


def test_a_list_that_changes_after_loading_keeps_the_areas_of_its_boxes(tmp_path):
    evaluators = []
    for dataset_type, evaluator_type in zip((COCO, coco.COCO), BOTH, strict=True):
        truth, results = random_pair(3, kind="segm")
        objects = dataset_type(saved(tmp_path / "truth.json", truth))
        predictions = objects.loadRes(results)
        for result in results:
            del result["bbox"]
        evaluators.append(finished(evaluator_type(objects, predictions, "segm")))
    assert_same(*evaluators)


def test_records_of_annotations_that_changed_after_evaluate_get_a_warning(tmp_path):
    inputs = from_files(*random_pair(3), tmp_path)
    unchanged, changed = (finished(COCOeval(*inputs, "bbox")) for _ in range(2))
    with warnings.catch_warnings(action="error"):
        assert unchanged.evalImgs
    edit_scores(*inputs)
    with pytest.warns(UserWarning, match="changed since evaluate"):
        assert changed.evalImgs


def test_predicted_polygons_at_another_image_size():
    truth = random_pair(3, kind="segm")[0]
    objects, predictions = (coco_objects(truth, [{"image_id": 1, "category_id": 1, "bbox": [0] * 4}])[0] for _ in "ab")
    predictions.imgs[objects.anns[1]["image_id"]]["width"] += 1
    for annotation in predictions.anns.values():
        annotation["score"] = 1
    ours, theirs = (finished(each(objects, predictions, "segm")) for each in BOTH)
    assert_same(ours, theirs)
    assert ours.stats[0] < 1


def test_images_and_categories_need_no_annotation_dicts(tmp_path):
    truth = COCO(saved(tmp_path / "truth.json", random_pair(3)[0]))
    assert truth.loadCats(truth.getCatIds(catNms=["class 2"])) == [{"id": 2, "name": "class 2"}]
    assert truth.loadImgs(truth.getImgIds())[0]["file_name"] == "1.jpg"
    assert "dataset" not in vars(truth)


@pytest.mark.parametrize(("results", "error"), [([], IndexError), ([{"image_id": 99, "bbox": [1]}], AssertionError)])
def test_results_that_pycocotools_refuses(results, error, tmp_path):
    truth = COCO(saved(tmp_path / "truth.json", random_pair(3)[0]))
    for source in (results, saved(tmp_path / "results.json", results)):
        with pytest.raises(error):
            truth.loadRes(source)


def test_both_classes_in_place_of_pycocotools_own(tmp_path, monkeypatch):
    pair = random_pair(3)
    expected = summarised(cocoeval.COCOeval, *pair)[0]
    monkeypatch.setattr(coco, "COCO", COCO)
    monkeypatch.setattr(cocoeval, "COCOeval", COCOeval)
    evaluator = finished(cocoeval.COCOeval(*from_files(*pair, tmp_path, coco.COCO), "bbox"))
    assert_same(evaluator, expected)
    np.testing.assert_equal(evaluator.evalImgs, expected.evalImgs)
    assert de.evaluate(evaluator.cocoGt, evaluator.cocoDt).map == pytest.approx(expected.stats[0])


@needs_real_data
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:cocoGt has an annotation id below 1")
@pytest.mark.parametrize(
    ("folder", "truth", "results", "kind"),
    [
        ("cocoapi-fake100", "instances_val2014_100.json", "instances_val2014_fakebbox100_results.json", "bbox"),
        ("cocoapi-fake100", "instances_val2014_100.json", "instances_val2014_fakesegm100_results.json", "segm"),
        ("coco-keypoints", "gt_dataset.json", "dt_dataset.json", "keypoints"),
        ("d2-medwaste", "data/test/_annotations.coco.json", "output/coco_instances_results.json", "bbox"),
        ("d2-braintumor-segm", "valid/_annotations.coco.json", "coco_eval/coco_instances_results.json", "segm"),
    ],
)
def test_real_files(folder, truth, results, kind):
    evaluators = []
    for dataset_type, evaluator_type in zip((COCO, coco.COCO), BOTH, strict=True):
        objects = dataset_type(str(REAL / folder / truth))
        evaluators.append(finished(evaluator_type(objects, objects.loadRes(str(REAL / folder / results)), kind)))
    assert_same(*evaluators)
    assert was_fast(evaluators[0]) == (0 not in objects.anns)
