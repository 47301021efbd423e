from dataclasses import replace

import numpy as np
import pytest

import detect_eval as de
from detect_eval.joining import join
from detect_eval.options.reading import Layout, ReadingOptions
from tests.command import refused
from tests.formats import writers
from tests.formats.scenes import CLASSES, assert_same, coco_truth, joined, result, save, scene
from tests.joining.advice import advice, note, refusal, warnings

DATA = scene()


def written(rows, layout):
    x, y, w, h = (rows.box / (np.tile([640, 480], 2) if layout.normalised else 1)).T
    orders = {
        "xyxy": (x, y, x + w, y + h),
        "xywh": (x, y, w, h),
        "cxcywh": (x + w / 2, y + h / 2, w, h),
        "yxyx": (y, x, y + h, x + w),
    }
    return np.column_stack(orders[layout.order])


def text_files(rows, layout, folder, names=CLASSES):
    table = written(rows, layout)
    if layout.score:
        table = np.insert(table, 0 if layout.score == "score-second" else 4, rows.score, axis=1)
    for image, name in enumerate(DATA.images.names):
        lines = (
            " ".join(map(str, [names[rows.label[row]], *table[row]])) for row in np.flatnonzero(rows.image == image)
        )
        save(folder / name.replace(".jpg", ".txt"), "\n".join(lines))
    return folder


@pytest.mark.parametrize("order", ["xyxy", "xywh", "cxcywh", "yxyx"])
@pytest.mark.parametrize("units", ["pixels", "normalised"])
@pytest.mark.parametrize("score", ["score-second", "score-last"])
@pytest.mark.parametrize("names", [CLASSES, "0123"], ids=["names", "numbers"])
def test_any_layout_of_text_predictions_is_settled(order, units, score, names, tmp_path):
    layout = Layout(order, units, score)
    truth = de.read_ground_truth(writers.coco(DATA, DATA.objects, tmp_path))
    predictions = de.read_predictions(text_files(DATA.predictions, layout, tmp_path / "found", names))
    assert_same(joined(truth, predictions), DATA)
    assert_same(joined(truth, predictions, predictions_layout=layout), DATA)
    assert_same(joined(truth, tmp_path / "found", predictions_layout=str(layout)), DATA)


@pytest.mark.parametrize("order", ["xyxy", "xywh", "cxcywh"])
@pytest.mark.parametrize("units", ["pixels", "normalised"])
def test_text_ground_truth_is_read_by_its_own_numbers_or_as_stated(order, units, tmp_path):
    pair = (
        text_files(DATA.objects, Layout(order, units), tmp_path / "truth"),
        writers.csv(DATA, DATA.predictions, tmp_path),
    )
    if (order, units) == ("cxcywh", "pixels"):
        assert advice(refusal("box-layout", joined, *pair)) == {"truth_layout": "cxcywh,pixels"}
    else:
        assert_same(joined(*pair), DATA)
    assert_same(joined(*pair, truth_layout=order), DATA)


def test_two_text_inputs_that_may_both_be_centres_need_the_option(tmp_path):
    truth = text_files(DATA.objects, Layout("cxcywh"), tmp_path / "truth")
    predictions = text_files(DATA.predictions, Layout("cxcywh", score="score-second"), tmp_path / "found")
    assert [option.value for option in refusal("box-layout", joined, truth, predictions).options] == ["xywh", "cxcywh"]
    assert_same(joined(truth, predictions, truth_layout="cxcywh"), DATA)


@pytest.mark.parametrize("words", ["xyxy,pixels", "cxcywh,pixels", "yxyx,pixels", "xywh,normalised"])
@pytest.mark.parametrize("role", ["truth", "predictions"])
def test_coco_in_another_layout_is_refused_with_the_fix(words, role, tmp_path):
    layout, objects, found = Layout.parse(words), DATA.objects, DATA.predictions
    if role == "truth":
        objects = replace(objects, box=written(objects, layout))
    else:
        found = replace(found, box=written(found, layout))
    truth = de.read_ground_truth(writers.coco(DATA, objects, tmp_path))
    predictions = de.read_predictions(writers.coco_results(DATA, found, tmp_path))
    error = refusal("box-units" if layout.normalised else "box-layout", joined, truth, predictions)
    assert_same(joined(truth, predictions, **advice(error)), DATA)


def test_a_stated_layout_is_not_doubted(tmp_path):
    found = replace(DATA.predictions, box=written(DATA.predictions, Layout("xyxy")))
    data = joined(
        writers.coco(DATA, DATA.objects, tmp_path),
        writers.coco_results(DATA, found, tmp_path),
        predictions_layout="xywh",
    )
    assert np.array_equal(data.predictions.box, found.box)


def test_a_small_scene_is_not_doubted():
    data = joined(coco_truth({"bbox": [20, 20, 10, 10]}), [result(bbox=[20, 20, 30, 30])])
    assert (data.predictions.box.tolist(), data.notes) == ([[20, 20, 30, 30]], ())


def test_two_inputs_that_both_look_normalised_get_a_note():
    boxes = [{"bbox": [n / 10, 0.1, 0.1, 0.1]} for n in range(5)]
    assert warnings(joined(coco_truth(*boxes), [result(**box) for box in boxes])) == ["box-units"]


@pytest.mark.parametrize("seed", range(30))
def test_unrelated_random_boxes_are_never_refused(seed):
    rng = np.random.default_rng(seed)
    boxes = rng.integers(1, 20, (2, rng.integers(5, 60), 4)) + np.array([0, 0, 10, 10])
    truth = coco_truth(*({"bbox": box, "category_id": rng.integers(1, 4)} for box in boxes[0]), categories=CLASSES)
    predictions = [result(bbox=box, category_id=rng.integers(2, 4), score=rng.random()) for box in boxes[1]]
    assert np.array_equal(joined(truth, predictions).predictions.box, boxes[1])


@pytest.mark.parametrize("words", ["xyxy,xywh", "ltrb", "", 3])
def test_a_faulty_layout_lists_the_words(words):
    with refused("xyxy, xywh, cxcywh or yxyx", code="invalid-option"):
        ReadingOptions.of({"truth_layout": words})


def test_options_given_when_reading_hold_when_joining(tmp_path):
    truth = de.read_ground_truth(
        writers.yolo(DATA, DATA.objects, tmp_path / "truth"), classes=CLASSES, image_sizes="640x480"
    )
    reversed_labels = replace(DATA.predictions, label=3 - DATA.predictions.label)
    predictions = de.read_predictions(writers.yolo(DATA, reversed_labels, tmp_path / "found"), classes=CLASSES[::-1])
    assert_same(join(truth, predictions, ReadingOptions()), DATA)


def test_a_scene_too_small_to_refuse_names_the_layout_that_would_overlap():
    truth = coco_truth({"bbox": [100, 100, 20, 20]}, {"bbox": [200, 50, 20, 20]})
    corners = [[100, 100, 120, 120], [200, 50, 220, 70]]
    data = joined(truth, [result(bbox=box) for box in corners])
    assert data.predictions.box.tolist() == corners
    assert advice(note(data, "box-layout")) == {"predictions_layout": "xyxy,pixels"}
    assert not joined(truth, [result(bbox=[300, 300, 20, 20])]).notes


def test_one_box_of_negative_width_does_not_hide_a_wrong_layout(tmp_path):
    box = written(DATA.objects, Layout("cxcywh"))
    box[0, 2] *= -1
    pair = (
        writers.coco(DATA, replace(DATA.objects, box=box), tmp_path),
        writers.coco_results(DATA, DATA.predictions, tmp_path),
    )
    assert advice(refusal("box-layout", joined, *pair)) == {"truth_layout": "cxcywh,pixels"}
