"""LVIS and Open Images, in which only some classes are verified in each image, against their own tools."""

import json

import numpy as np
import pytest

import detect_eval as de
from tests.command import codes
from tests.protocols.scenes import SIDE, assert_close, defined, random_pair, with_lvis_lists
from tests.scenes import box, cells, coco_pair, evaluate


@pytest.fixture
def old_numpy(monkeypatch):
    """Both tools use names that NumPy has dropped."""
    for name, value in {"float": float, "NAN": np.nan}.items():
        monkeypatch.setattr(np, name, value, raising=False)


@pytest.fixture
def lvis_numbers(tmp_path, old_numpy):
    lvis = pytest.importorskip("lvis")

    def numbers(truth, results, kind, limit):
        (tmp_path / "truth.json").write_text(json.dumps(truth))
        objects = lvis.LVIS(str(tmp_path / "truth.json"))
        evaluator = lvis.LVISEval(objects, lvis.LVISResults(objects, [dict(each) for each in results], limit), kind)
        evaluator.run()
        return evaluator.get_results()

    return numbers


def lvis_pair(seed, kind="bbox", **sizes):
    truth, results = random_pair(seed, kind=kind, classes=6, decimals=[1, None][seed % 2], **sizes)
    for annotation in truth["annotations"]:
        annotation["ignore"] = int(annotation["id"] % 11 == 0 and not annotation["iscrowd"])
    truth["annotations"][1]["area"] = results[0]["bbox"][2] = 0
    results = [{key: value for key, value in each.items() if key != "bbox" or kind == "bbox"} for each in results]
    return with_lvis_lists(truth, seed), results


@pytest.mark.parametrize(("kind", "seeds", "most"), [("bbox", 12, 25), ("bbox", 2, 400), ("segm", 4, 25)])
def test_lvis_is_the_default_for_its_files_and_gives_its_thirteen_numbers(kind, seeds, most, lvis_numbers):
    for seed in range(seeds):
        pair = lvis_pair(seed, kind, most=most)
        result, expected = (
            de.evaluate(*pair, geometry={"bbox": "box", "segm": "mask"}[kind]),
            lvis_numbers(*pair, kind, 300),
        )
        assert (result.options.protocol, list(result.benchmark)) == ("lvis", list(expected))
        assert_close(list(result.benchmark.values()), defined(list(expected.values())))
        assert (result.map, result.ap.over_cap > 0) == (result.benchmark["AP"], most > 300)


def test_fixed_ap_caps_each_class_over_the_whole_set(lvis_numbers):
    for seed in range(10):
        truth, results = lvis_pair(seed)
        by_score = sorted(results, key=lambda each: -each["score"])
        best = [each for label in range(1, 7) for each in [r for r in by_score if r["category_id"] == label][:9]]
        found = de.evaluate(truth, results, fixed_ap=True, max_detections=9).benchmark
        assert_close(list(found.values()), defined(list(lvis_numbers(truth, best, "bbox", -1).values())))
    assert "AR@10000" in de.evaluate(truth, results, fixed_ap=True).benchmark


def test_the_matrix_counts_no_prediction_that_lvis_cannot_judge():
    far = [box(name, 200, 200, 220, 220, 0.8) for name in ("cat", "dog", "fox")]
    truth, results = coco_pair([box("cat", 0, 0, 50, 50)], [box("cat", 0, 0, 50, 50, 0.7), *far])
    truth["images"][0] |= {"neg_category_ids": [2], "not_exhaustive_category_ids": [1]}
    assert cells(de.evaluate(truth, results, threshold=0).confusion_matrix()) == {("cat", "cat"): 1, ("dog", None): 1}
    as_coco = de.evaluate(truth, results, threshold=0, protocol="coco")
    assert as_coco.per_class.fp.sum() == 3
    assert [note.options[0].value for note in as_coco.diagnostics if note.code == "verified-classes-not-used"] == [
        "lvis"
    ]


@pytest.mark.parametrize("protocol", ["lvis", "open-images"])
def test_without_lists_every_class_counts_as_verified(protocol):
    result = evaluate([box("cat", 0, 0, 50, 50)], [box("dog", 90, 90, 99, 99, 0.8)], protocol=protocol, threshold=0)
    assert result.per_class.fp.sum() == 1
    assert "no-verified-classes" in codes(result, "warning")


def test_a_group_is_one_object_found_once():
    inside = [box("cat", 10 * n, 0, 10 * n + 9, 9, 0.9 - n / 10) for n in range(3)]
    groups = [box("cat", 0, 0, 100, 100, crowd=True), box("cat", 200, 200, 300, 300, crowd=True)]
    result = evaluate(groups, inside, protocol="open-images", threshold=0)
    assert (cells(result.confusion_matrix()), result.map) == ({("cat", "cat"): 1, (None, "cat"): 1}, 0.5)


NAMES = ["/m/animal", "/m/cat", "/m/dog", "/m/car"]
HIERARCHY = {
    "LabelName": "/m/root",
    "Subcategory": [
        {"LabelName": "/m/animal", "Subcategory": [{"LabelName": "/m/cat"}, {"LabelName": "/m/dog"}]},
        {"LabelName": "/m/car"},
    ],
}
BOX_HEADER = (
    "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsTruncated,IsGroupOf,IsDepiction,IsInside"
)


def open_images_rows(seed):
    """Lines of the three CSV files: boxes, image-level labels and predictions."""
    truth, results = random_pair(seed, crowds=0.25, skill=[0.8, 0.2][seed % 2])
    results[0]["bbox"][3] = 0
    rng = np.random.default_rng(seed)

    def line(pattern, item):
        x, y, w, h = (value / (2 * SIDE) for value in item["bbox"])
        corners = f"{x},{x + w},{y},{y + h}"
        return pattern.format(f"i{item['image_id']}", NAMES[item["category_id"] - 1], corners, **item)

    labels = [
        f"i{image},verification,{name},{rng.integers(2)}"
        for image in range(1, 9)
        for name in rng.permutation(NAMES)[:1]
    ]
    boxes = [line("{},xclick,{},1,{},0,0,{iscrowd},0,0", item) for item in truth["annotations"]]
    return boxes, labels, [line("{},{},{},{score}", item) for item in results]


def tensorflow_ap(boxes, labels, predictions):
    """By its matching of each image and its AP. Its evaluator needs TensorFlow and its expansion Python 2."""
    from object_detection.utils import metrics, per_image_evaluation

    def expanded(lines):
        implied = {("/m/cat", "1"): NAMES[:1], ("/m/dog", "1"): NAMES[:1], ("/m/animal", "0"): NAMES[1:3]}
        rows = [line.split(",") for line in lines]
        return [[*row[:2], name, *row[3:]] for row in rows for name in [row[2], *implied.get((row[2], row[3]), [])]]

    boxes, labels = expanded(boxes), expanded(labels)
    evaluation = per_image_evaluation.PerImageEvaluation(len(NAMES), 0.5, 1.0, 10_000, group_of_weight=1.0)
    scores, is_tp = [], []
    for image in sorted({row[0] for row in boxes + labels}):
        true = [row for row in boxes if row[0] == image]
        verified = {row[2] for row in true + labels if row[0] == image}
        found = [row for line in predictions if (row := line.split(","))[0] == image and row[1] in verified]
        own_scores, own_is_tp, _ = evaluation.compute_object_detection_metrics(
            np.array([row[2:6] for row in found], float).reshape(-1, 4)[:, [2, 0, 3, 1]],
            np.array([row[6] for row in found], float),
            np.array([NAMES.index(row[1]) for row in found], int),
            np.array([row[4:8] for row in true], float).reshape(-1, 4)[:, [2, 0, 3, 1]],
            np.array([NAMES.index(row[2]) for row in true], int),
            np.zeros(len(true), bool),
            np.array([row[10] == "1" for row in true], bool),
        )
        scores.append(own_scores)
        is_tp.append(own_is_tp)
    ap = {}
    for label, name in enumerate(NAMES):
        if objects := sum(row[2] == name for row in boxes):
            ranked = (np.concatenate([each[label] for each in column]).astype(float) for column in (scores, is_tp))
            ap[name] = metrics.compute_average_precision(*metrics.compute_precision_recall(*ranked, objects))
    return ap


@pytest.mark.usefixtures("old_numpy")
def test_open_images_equals_tensorflows_code(tmp_path):
    pytest.importorskip("object_detection")
    headers = BOX_HEADER, "ImageID,Source,LabelName,Confidence", "ImageID,LabelName,XMin,XMax,YMin,YMax,Score"
    boxes, labels, predictions = files = [tmp_path / f"{name}.csv" for name in ("boxes", "labels", "predictions")]
    (tmp_path / "hierarchy.json").write_text(json.dumps(HIERARCHY))
    for seed in range(15):
        rows = open_images_rows(seed)
        for file, header, lines in zip(files, headers, rows, strict=True):
            file.write_text("\n".join([header, *lines]))
        result = de.evaluate(boxes, predictions, image_labels=labels, class_hierarchy=tmp_path / "hierarchy.json")
        expected = tensorflow_ap(*rows)
        assert result.options.protocol == "open-images"
        assert_close([result.ap.per_class[result.classes.index(name)] for name in expected], list(expected.values()))
        assert_close(result.benchmark["mAP"], np.mean(list(expected.values())))


@pytest.mark.parametrize("protocol", ["lvis", "open-images"])
def test_a_crowd_that_the_user_leaves_out_is_no_miss(protocol):
    objects = [box("cat", 0, 0, 100, 100, crowd=True), box("dog", 200, 200, 210, 210, crowd=True)]
    assert cells(evaluate(objects, [], protocol=protocol, min_size=20).confusion_matrix()) == {(None, "cat"): 1}
