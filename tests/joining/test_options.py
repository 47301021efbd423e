"""No option passes without effect."""

from dataclasses import fields
from pathlib import Path

import pytest

import detect_eval as de
from detect_eval.options.reading import ReadingOptions
from tests.formats import writers
from tests.formats.scenes import CLASSES, coco_truth, joined, note_codes, result, scene
from tests.joining.advice import advice, refusal, warnings

DATA = scene()
# On files, already read, whose corners, classes and images are all named.
IDLE = {
    "truth_format": "coco",
    "predictions_format": "yolo",
    "fields": "score=p",
    "split": "test",
    "classes": ["ant", "bee"],
    "predictions_classes": ["a", "b", "c", "d"],
    "class_map": "kite=bird",
    "class_numbering": "index",
    "images": Path(__file__).parent,
    "image_sizes": {"other.jpg": (640, 480)},
    "image_list": ["other.jpg"],
    "join_by": "id",
    "frame_shift": 50,
    "truth_layout": "xywh",
    "predictions_layout": "score-last",
    "only_classes": "kite",
    "ignore_regions": True,
    "region": {"gate": [(0, 0), (9, 0), (9, 9)]},
    "class_hierarchy": "absent.json",
    "image_labels": "absent.csv",
}


def test_every_option_that_can_be_idle_is_tried():
    assert {entry.name for entry in fields(ReadingOptions)} - IDLE.keys() == {"class_agnostic", "min_size"}


@pytest.mark.parametrize("name", IDLE)
def test_an_option_with_nothing_to_act_on_is_refused_or_noted(name, tmp_path):
    pair = writers.voc(DATA, DATA.objects, tmp_path / "a"), writers.voc(DATA, DATA.predictions, tmp_path / "b")
    try:
        said = de.evaluate(
            de.read_ground_truth(pair[0]), de.read_predictions(pair[1]), resamples=0, **{name: IDLE[name]}
        ).diagnostics
    except de.InputError as error:
        said = [error]
    assert any(getattr(part, "name", None) == name for message in said for part in message.parts), said


@pytest.mark.parametrize(
    ("classes", "options", "idle"),
    [
        (["ant"], {"class_agnostic": True}, True),
        (CLASSES, {"class_agnostic": True}, False),
        (CLASSES, {"image_sizes": "640x480"}, True),
        (CLASSES, {"image_sizes": "700x500"}, False),
    ],
)
def test_an_option_that_only_repeats_the_files_is_noted(classes, options, idle, tmp_path):
    data = scene(classes=classes)
    pair = writers.coco(data, data.objects, tmp_path), writers.coco_results(data, data.predictions, tmp_path)
    assert ("option-without-effect" in note_codes(joined(*pair, **options))) == idle


def test_names_for_classes_that_have_names(tmp_path):
    pair = writers.coco(DATA, DATA.objects, tmp_path), writers.coco_results(DATA, DATA.predictions, tmp_path)
    assert "only_classes" in advice(refusal("option-without-effect", joined, *pair, classes=["ant", "bee"]))
    assert note_codes(joined(*pair, classes=CLASSES)) == ["option-without-effect"]


@pytest.mark.parametrize(("area", "is_noted"), [(0, True), (1, True), (5000, True), (700, False), (1600, False)])
def test_an_area_that_is_not_its_boxs_gets_a_note(area, is_noted):
    truth = coco_truth(*[{"bbox": [0, 0, 40, 40], "area": area}] * 3)
    assert ("implausible-areas" in warnings(joined(truth, [result(bbox=[0, 0, 40, 40])]))) == is_noted
