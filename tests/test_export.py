"""`detect-eval export`, with its output read back by a parser for each system's format."""

import configparser
import json
from dataclasses import replace

import numpy as np
import pytest
import yaml

import detect_eval as de
from detect_eval.text.export import export
from tests.command import SAMPLE_PAIR, refused, run

BY_NAME = {"cat": 0.5, "dog": 0.625, "bird": 0.75}
STORED = de.Thresholds(
    threshold=0.45,
    per_class=True,
    thresholds=BY_NAME,
    objective="best F1",
    iou=0.5,
    matching="class-aware",
    geometry="box",
    protocol="coco",
    model_labels=de.ModelLabels(format="yolo", numbering="index", classes={"0": "dog", "1": "bird", "3": "cat"}),
)


def labelled(format_name, numbering, classes):
    return replace(STORED, model_labels=de.ModelLabels(format=format_name, numbering=numbering, classes=classes))


def from_deepstream(text):
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    assert all(list(parser[group]) == ["pre-cluster-threshold"] for group in parser.sections())
    values = {
        group.removeprefix("class-attrs-"): parser.getfloat(group, "pre-cluster-threshold")
        for group in parser.sections()
    }
    return values.pop("all"), {int(number): value for number, value in values.items()}


def from_python(text):
    exec(text, scope := {})
    return scope["DEFAULT"], scope["THRESHOLDS"]


def from_frigate(text):
    filters = yaml.safe_load(text)["objects"]["filters"]
    assert all(each == {"min_score": each["threshold"], "threshold": each["min_score"]} for each in filters.values())
    return {name: each["min_score"] for name, each in filters.items()}


BY_NUMBER = pytest.mark.parametrize(("system", "parse"), [("deepstream", from_deepstream), ("python", from_python)])


def codes(exported):
    return [note.code for note in exported.notes]


@BY_NUMBER
def test_thresholds_follow_the_models_class_numbers(system, parse):
    assert parse(export(STORED, system).text) == (0.45, {0: 0.625, 1: 0.75, 3: 0.5})
    given = export(STORED, system, {0: "Bird", 1: "cat", 2: "dog", 3: "fish"})
    assert parse(given.text) == (0.45, {0: 0.75, 1: 0.5, 2: 0.625, 3: 0.45})
    assert codes(given) == ["class-without-threshold"]
    assert codes(export(STORED, system, dict(enumerate(BY_NAME)))) == []
    assert codes(export(STORED, system, dict(enumerate(BY_NAME, 1)))) == ["class-numbering"]


@BY_NUMBER
def test_a_single_threshold_needs_no_classes(system, parse):
    single = replace(STORED, per_class=False, thresholds={}, model_labels=None)
    assert parse(export(single, system).text) == (0.45, {})
    assert codes(export(single, system, {0: "cat"})) == ["option-without-effect"]


@pytest.mark.parametrize(
    "stored",
    [
        labelled("coco", "id", {"1": "cat", "2": "dog", "3": "bird"}),
        labelled("coco", "ultralytics", {"1": "cat", "2": "dog", "3": "bird"}),
        labelled("memory", "id", {name: name for name in BY_NAME}),
        labelled("yolo", "index", {"0": "cat", "1": "dog"}),
        replace(STORED, model_labels=None),
    ],
)
def test_numbers_that_may_not_be_the_models_are_not_guessed(stored):
    with refused("--classes", code="needs-class-names"):
        export(stored, "deepstream")


def test_classes_that_were_merged_for_validation():
    merged = labelled("csv", "id", {"kitten": "cat", "tiger": "cat", "dog": "dog"})
    assert from_frigate(export(merged, "frigate").text) == {"kitten": 0.5, "tiger": 0.5, "dog": 0.625, "bird": 0.75}
    by_number = labelled("yolo", "index", {"0": "cat", "1": "cat", "2": "dog", "3": "bird"})
    assert from_python(export(by_number, "python").text)[1] == {0: 0.5, 1: 0.5, 2: 0.625, 3: 0.75}
    with refused("kitten", code="renamed-classes"):
        export(by_number, "python", {0: "kitten", 1: "tiger", 2: "dog", 3: "bird"})


def test_frigate():
    assert (from_frigate(export(STORED, "frigate").text), codes(export(STORED, "frigate"))) == (BY_NAME, [])
    low = export(replace(STORED, thresholds=BY_NAME | {"cat": 1e-5}), "frigate")
    assert (from_frigate(low.text)["cat"], codes(low)) == (1e-5, ["below-frigate-minimum"])
    with refused(code="needs-class-names"):
        export(replace(STORED, thresholds={"0": 0.5}, model_labels=None), "frigate")


@pytest.mark.parametrize("system", ["deepstream", "frigate"])
def test_scores_on_another_scale_are_refused(system):
    with refused("45", code="other-score-scale"):
        export(replace(STORED, thresholds=BY_NAME | {"cat": 45.0}), system)


def test_class_names_stay_text():
    names = [
        "no",
        "null",
        "1e3",
        "a: b # c",
        'say "hi"\\',
        "x\n[class-attrs-9]\nraise SystemExit",
        "猫 🐈",
        "a\u2028b",
        "c\rd",
    ]
    stored = replace(STORED, thresholds=dict.fromkeys(names, 0.5), model_labels=None)
    assert from_frigate(export(stored, "frigate").text) == stored.thresholds
    for system, parse in (("deepstream", from_deepstream), ("python", from_python)):
        assert parse(export(stored, system, dict(enumerate(names))).text)[1] == dict.fromkeys(range(len(names)), 0.5)


def test_the_function_takes_arrays_as_a_triton_client_gives_them():
    exec(export(STORED, "python").text, scope := {"__builtins__": {"hasattr": hasattr, "int": int, "zip": zip}})
    scores, classes = np.array([[0.625, 0.6, 0.5, 0.44]], np.float32), np.array([[0, 0, 2, 2]], np.float32)
    assert (
        scope["keep"](scores, classes)
        == scope["keep"](*scores.tolist(), *classes.tolist())
        == [True, False, True, False]
    )
    assert scores[0, :0][scope["keep"](scores[:, :0], classes[:, :0])].size == 0
    assert scope["LOWEST"] == 0.45


def test_the_command_keeps_what_the_run_counted(tmp_path):
    result = de.evaluate(*SAMPLE_PAIR, per_class=True, resamples=0)
    (path := tmp_path / "thresholds.json").write_bytes(result.deployment.thresholds.to_json())
    (tmp_path / "labels.txt").write_text("\n".join(result.classes))
    refusal = run("export", path, "--to", "python")
    assert (refusal.status, refusal.out) == (2, "") and "--classes" in refusal.err

    printed = run("export", path, "--to", "python", "--classes", tmp_path / "labels.txt")
    assert (printed.status, printed.err) == (0, "")
    exec(printed.out, scope := {})
    predictions = json.loads(SAMPLE_PAIR[1].read_text())
    kept = scope["keep"]([each["score"] for each in predictions], [each["category_id"] - 1 for each in predictions])
    assert sum(kept) == (result.per_class.tp + result.per_class.fp).sum()

    warned = run("export", path, "--to", "deepstream", "--classes", SAMPLE_PAIR[0])
    assert warned.err.startswith("Warning: ") and list(from_deepstream(warned.out)[1]) == [1, 2, 3, 4]
    assert from_frigate(run("export", path, "--to", "frigate").out) == result.deployment.thresholds.thresholds
