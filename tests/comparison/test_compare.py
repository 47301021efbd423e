import json
import math
from dataclasses import replace

import numpy as np
import pytest

import detect_eval as de
from benchmarks.paired_bootstrap import compared
from detect_eval.comparison import compare
from detect_eval.comparison.names import model_names
from tests.command import codes, refused
from tests.real_data import REAL, ROOT, needs_real_data
from tests.scenes import box, cells, coco_pair, random_scene
from tests.text.markup import dataset_with

TRUTH, OLD, NEW = (
    ROOT / "sample_data" / f"{name}.json" for name in ("ground_truth", "predictions_baseline", "predictions")
)


@pytest.mark.parametrize(
    "options", [{}, {"protocol": "voc", "iou": 0.7}, {"matching": "class-blind"}, {"geometry": "polygon"}]
)
def test_each_model_is_as_it_is_alone(options):
    comparison = compare(TRUTH, [OLD, NEW], **options)
    old, new = (de.evaluate(TRUTH, path, resamples=0, **options) for path in (OLD, NEW))
    assert comparison.to_dict()["models"] == [
        {"name": "predictions_baseline", **old.to_dict()},
        {"name": "predictions", **new.to_dict()},
    ]
    difference = comparison.difference()
    assert (difference.f1.value, difference.map.value) == (new.mean.f1 - old.mean.f1, new.map - old.map)
    assert difference.f1.verdict == difference.map.verdict == "better"
    assert difference.class_f1.tolist() == (new.per_class.f1 - old.per_class.f1).tolist()
    assert difference.matrix.counts.tolist() == (new.confusion_matrix().counts - old.confusion_matrix().counts).tolist()

    turned = comparison.difference("predictions_baseline", "predictions").f1
    assert (turned.low, turned.high, turned.verdict) == (-difference.f1.high, -difference.f1.low, "worse")


@pytest.mark.parametrize("inputs", [(TRUTH, NEW), coco_pair(*random_scene(5))])
def test_a_model_against_itself_finds_no_difference(inputs):
    comparison = compare(inputs[0], [inputs[1]] * 2)
    (stated,) = comparison.to_dict()["differences"]
    assert stated["f1"] == stated["map"] == {"value": 0, "low": 0, "high": 0, "verdict": "no difference"}
    assert stated["matrix"] == []
    assert {row["f1"] for row in stated["per_class"]} <= {0, None}
    assert "show no difference" in str(comparison)


def frames(*rows):
    pandas = pytest.importorskip("pandas")
    columns = ["image", "label", "xmin", "ymin", "xmax", "ymax", "score"]
    return [pandas.DataFrame(part, columns=columns[: len(part[0])]) for part in rows]


def test_classes_and_empty_images_that_only_some_models_have_are_aligned_by_name():
    objects = [(f"{n}.jpg", "cat", 10, 10, 50, 50) for n in range(12)]
    hits = [(*row, 0.9) for row in objects[:9]]
    truth, first, second = frames(
        objects,
        [*hits, ("0.jpg", "owl", 60, 60, 90, 90, 0.95), ("00a.jpg", "elk", 60, 60, 90, 90, 0.95)],
        [*hits, ("1.jpg", "elk", 60, 60, 90, 90, 0.95), ("zzz.jpg", "yak", 60, 60, 90, 90, 0.95)],
    )
    comparison = compare(truth, [first, second])
    difference = comparison.difference()
    assert sorted(comparison.classes) == ["cat", "elk", "owl", "yak"]
    assert comparison.image_count == 14
    assert cells(difference.matrix) == {("owl", None): -1, ("yak", None): 1}
    # The same hits in the same images: were the images paired by place and not by name, resamples would differ.
    assert difference.f1.verdict == difference.map.verdict == "no difference"
    assert np.isnan(difference.class_f1).tolist() == [name != "cat" for name in comparison.classes]


def test_a_collapsed_model_is_read_as_the_others_of_its_format(tmp_path):
    """Counted from 1, its only class would be the commonest. The good model shows that this format counts from 0."""
    (labels := tmp_path / "labels").mkdir()
    good = []
    for image in range(30):
        label, x = [0, 0, 0, 1, 2][image % 5], 10 + 17 * (image * 7 % 30)
        (labels / f"im{image}.txt").write_text(f"{label} {(x + 10) / 640} 0.5 {20 / 640} {20 / 480}")
        good.append({"image_id": f"im{image}", "category_id": label, "bbox": [x, 230, 20, 20], "score": 0.9})
    for name, records in {"good": good, "collapsed": [record | {"category_id": 1} for record in good]}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(records))
    models = [tmp_path / "collapsed.json", tmp_path / "good.json"]
    comparison = compare(labels, models, classes="cat,dog,owl", image_sizes="640x480")
    assert [result.per_class.tp.tolist() for result in comparison.results.values()] == [[0, 6, 0], [18, 6, 6]]


def test_a_model_without_predictions_loses():
    comparison = compare(TRUTH, {"some": NEW, "none": []})
    assert comparison.results["none"].threshold is None
    assert comparison.difference().f1.verdict == "worse"
    assert [note.message[:5] for note in comparison.diagnostics if note.code == "no-predictions"] == ["none:"]


def test_without_objects_nothing_is_defined():
    truth, predictions = coco_pair([], [box("cat", 0, 0, 9, 9, 0.5)])
    comparison = compare(truth, [predictions, []])
    assert comparison.to_dict()["differences"][0]["f1"] == {
        "value": None,
        "low": None,
        "high": None,
        "verdict": "not tested",
    }
    assert codes(comparison).count("no-objects") == 1


def test_a_handful_of_images_gives_no_verdict():
    objects = [box("cat", 0, 0, 9, 9, image=n) for n in range(3)]
    truth, perfect = coco_pair(objects, [box("cat", 0, 0, 9, 9, 0.9, image=n) for n in range(3)])
    comparison = compare(truth, [[], perfect])
    gain = comparison.difference().f1
    assert (gain.value, gain.verdict) == (1, "not tested") and math.isnan(gain.low)
    assert "too-few-images-to-compare" in codes(comparison, "warning")
    assert "by more than noise" not in str(comparison)


def test_resampling_can_be_turned_off():
    comparison = compare(TRUTH, [OLD, NEW], resamples=0)
    assert comparison.difference().map.verdict == "not tested"
    assert "interval" not in str(comparison)


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["runs/detect/val/predictions.json", "runs/detect/val4/predictions.json"], ["val", "val4"]),
        (["out/predictions.json", "out/predictions_v2.json"], ["predictions", "predictions_v2"]),
        (["runs/yolo/labels", "detr/inference/coco_instances_results.json", "x/ssd.csv"], ["yolo", "detr", "ssd"]),
        (["small/val/predictions.json", "large/val/predictions.json", "c.json"], ["small", "large", "c"]),
        (["r/base/seed0/predictions.json", "r/ours/seed1/predictions.json"], ["base/seed0", "ours/seed1"]),
        (
            [f"r/{method}/val/seed{n}/labels" for method in ("base", "fpn", "ours") for n in range(3)],
            [f"{method}/seed{n}" for method in ("base", "fpn", "ours") for n in range(3)],
        ),
        (["a/0.json", "a/1.json", "b/0.json", "b/1.json"], ["a/0", "a/1", "b/0", "b/1"]),
        (["a/model.json", "a/model.csv"], ["model.json", "model.csv"]),
        (["a/m.json", "a/b/m.json"], ["m", "b"]),
        (["m.json", "./m.json", []], ["m", "m (2)", "model 3"]),
    ],
)
def test_names_come_from_what_tells_the_paths_apart(paths, names):
    assert model_names(paths) == names


def test_names_can_be_given():
    assert compare(TRUTH, [OLD, NEW], model_names="a, b", resamples=0).names == ("a", "b")
    assert compare(TRUTH, [OLD, NEW], model_names=["a, large", "b"], resamples=0).names == ("a, large", "b")
    assert compare(TRUTH, [de.read_predictions(OLD), NEW], resamples=0).names == ("predictions_baseline", "predictions")


@pytest.mark.parametrize(
    ("predictions", "options", "message"),
    [
        ([NEW], {}, "two or more"),
        (str(NEW), {}, "two or more"),
        (json.loads(NEW.read_text()), {}, "two or more"),
        ([OLD, NEW], {"model_names": "a,b,c"}, "gives 3"),
        ([OLD, NEW], {"model_names": "a,a"}, "must differ"),
        ({"a": OLD, "b": [{"image_id": 999, "category_id": 1, "bbox": [0, 0, 5, 5], "score": 1}]}, {}, "^Model 'b': "),
        ([OLD, "absent.json"], {}, "^absent.json"),
        ([OLD, NEW], {"threshold": 0.5}, "no option 'threshold'"),
    ],
)
def test_bad_input_is_refused(predictions, options, message):
    with refused(message):
        compare(TRUTH, predictions, **options)


def test_models_held_to_different_objects_are_refused():
    with refused("'penny' has 220 objects"):
        compare(TRUTH, [OLD, de.read_predictions(NEW, class_map="dime=penny")])


def test_upright_and_rotated_models_need_one_geometry():
    def rotated(rows):
        return replace(rows, corners=rows.box[:, None, :2] + rows.box[:, None, 2:] * [[0, 0], [1, 0], [1, 1], [0, 1]])

    dataset = dataset_with("abc", images=12)
    upright = replace(dataset, objects=rotated(dataset.objects))
    models = {"upright": upright, "rotated": replace(upright, predictions=rotated(dataset.predictions))}
    with refused("--geometry"):
        compared(models)
    assert compared(models, geometry="rotated").difference().f1.verdict == "no difference"


def test_an_unknown_model_is_named():
    with refused("'c'", code="unknown-model"):
        compare(TRUTH, {"a": OLD, "b": NEW}, resamples=0).difference("c")


@needs_real_data
def test_four_real_runs():
    folder = REAL / "ultra-deeplabscan"
    runs = [folder / "runs" / "detect" / name / "predictions.json" for name in ("val", "val2", "val3", "val4")]
    comparison = compare(
        folder / "valid/labels", runs, classes=folder / "data.yaml", image_sizes=folder / "image_sizes.csv"
    )
    assert comparison.names == ("val", "val2", "val3", "val4")
    assert comparison.results["val4"].mean.f1 == pytest.approx(0.8109161793372319, abs=1e-9)
    assert len(comparison.differences) == 6
    assert comparison.difference().map.verdict == "within noise"
