"""Kaggle's tables with all of an image's boxes in one cell."""

import pytest

import detect_eval as de
from detect_eval.formats.registry import filtered_files
from tests.command import codes, refused
from tests.formats import table_writers, writers
from tests.formats.scenes import assert_same, coco_truth, joined, listed, save, scene

TRUTH = coco_truth(images=[{"id": 1, "file_name": "a.jpg", "width": 640, "height": 480}], categories=["cat"])


def submission(folder, *cells, header="image_id,PredictionString"):
    rows = [f"{name},{cell}" for name, cell in zip("abcd", cells, strict=False)]
    return save(folder / "submission.csv", "\n".join([header, *rows]))


@pytest.mark.parametrize(
    ("cell", "layout"),
    [
        ("0.9 64 48 256 192", None),
        ("64 48 256 192 0.9", None),
        ("cat 0.9 64 48 320 240", None),
        ("1 0.9 64 48 320 240", None),
        ("cat 64 48 320 240 0.9", None),
        ("cat 0.9 0.1 0.1 0.5 0.5", "xyxy"),
        ("0.9 192 144 256 192", "cxcywh"),
    ],
)
@pytest.mark.parametrize("repeats", [1, 30], ids=["one", "a multiple of every group's length"])
def test_each_competitions_group_is_read(cell, layout, repeats, tmp_path):
    if repeats > 1 and cell in ("0.9 64 48 256 192", "64 48 256 192 0.9"):
        layout = "xywh"  # So many widths above their left edge would be corners.
    data = joined(TRUTH, submission(tmp_path, " ".join([cell] * repeats)), predictions_layout=layout)
    assert listed(data, data.predictions) == [(0, "cat", [64, 48, 256, 192], 0.9)] * repeats


@pytest.mark.parametrize("repeats", [1, 5])
def test_the_class_may_come_last(repeats, tmp_path):
    cell = "0.9 64 48 256 192 0"
    # Alone, the second cell could also be class 1 with the score 0.
    found = de.read_predictions(submission(tmp_path, " ".join([cell] * repeats), cell.replace("0.9", "1.0")))
    assert (found.classes.ids, found.layout.order) == ([0], "xywh")
    assert found.rows.box.tolist() == [[64, 48, 256, 192]] * (repeats + 1)
    assert found.rows.score.tolist() == [0.9] * repeats + [1]


def test_a_submission_without_classes_gives_the_same_boxes(tmp_path):
    data = scene(classes=["wheat"])
    found = table_writers.kaggle_one_class(data, data.predictions, tmp_path)
    assert_same(joined(writers.coco(data, data.objects, tmp_path), found), data)


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("patientId,predictionString", {}),
        ("image_name,PredString", {}),
        ("index,annotations", {"predictions_format": "kaggle", "fields": "box=annotations"}),
    ],
)
def test_headers_and_images_without_boxes(header, options, tmp_path):
    found = de.read_predictions(submission(tmp_path, "", " 0.9 1 2 3 4 ", "no_box", "none", header=header), **options)
    assert (found.format, found.images.ids, found.rows.image.tolist()) == ("kaggle", ["a", "b", "c", "d"], [1])


def test_global_wheats_labels(tmp_path):
    path = submission(tmp_path, "1 2 30 40;5 6 70 80,usask", "no_box,eth", header="image_name,BoxesString,domain")
    data = joined(path, [])
    assert (len(data.images), data.objects.box.tolist()) == (2, [[1, 2, 29, 38], [5, 6, 65, 74]])


def test_the_placeholder_for_no_finding_is_no_box_and_survives_filtering(tmp_path):
    found = de.read_predictions(
        submission(tmp_path, "14 1 0 0 1 1", "3 0.2 10 20 30 40 14 0.6 0 0 1 1 3 0.9 1 2 30 40")
    )
    assert (found.classes.ids, found.rows.score.tolist(), codes(found)) == ([3], [0.2, 0.9], ["placeholder-boxes"])
    [(_, kept)] = filtered_files(found, found.rows.score > 0.5)
    assert kept.decode().splitlines()[1:] == ["a,14 1 0 0 1 1", "b,14 0.6 0 0 1 1 3 0.9 1 2 30 40"]
    assert len(de.read_predictions(submission(tmp_path, "dog 0.9 0 0 1 1 dog 0.8 0.1 0.2 0.5 0.6"))) == 2


def test_scores_in_percent_are_read_once_their_column_is_stated(tmp_path):
    path = submission(tmp_path, "90 64 48 256 192")
    with refused("--predictions-layout score-second", code="no-scores"):
        de.read_predictions(path)
    assert de.read_predictions(path, predictions_layout="score-second").rows.score.tolist() == [90]


@pytest.mark.parametrize(("cell", "code"), [("0.9 1 2 3", "wrong-column-count"), ("0.9 1 2 x 4", "not-a-number")])
def test_a_faulty_cell_is_named(cell, code, tmp_path):
    with refused("submission.csv, line 3", code=code):
        de.read_predictions(submission(tmp_path, "0.9 1 2 3 4", cell, "0.8 1 2 3 4"))


def test_a_submission_is_no_ground_truth(tmp_path):
    for cell in ("0.9 64 48 256 192", "cat 0.9 64 48 320 240"):
        with refused(code="swapped-inputs"):
            de.read_ground_truth(submission(tmp_path, cell))
