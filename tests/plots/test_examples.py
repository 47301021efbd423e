"""Example images: which are chosen, and that each box lies on its object."""

import io
import json
import re
from functools import cache

import numpy as np
import pytest
import shapely
from matplotlib.figure import Figure
from PIL import Image

import detect_eval as de
from detect_eval import plots
from detect_eval.options.output import FigureOptions
from detect_eval.plots.catalogue import figure_files
from detect_eval.plots.saving import figure_bytes
from tests.command import refused
from tests.plots.legibility import faults, words
from tests.plots.results import legend, result
from tests.real_data import ROOT

SAMPLE = ROOT / "sample_data"
TRUTH, NEW, OLD = (SAMPLE / f"{name}.json" for name in ("ground_truth", "predictions", "predictions_baseline"))


@cache
def sample():
    return de.evaluate(TRUTH, NEW, resamples=0)


def file_names(ax):
    return [image.get_label() for image in ax.images]


def outlines(ax):
    """Every line as shares of the first photo's sides, without its dark edge."""
    left, right, bottom, top = ax.images[0].get_extent()
    return [
        (path - (left, top)) / (right - left, bottom - top)
        for lines in ax.collections[1::2]
        for path in lines.get_segments()
    ]


def test_worst_typical_and_best():
    ax, boxes = plots.examples(sample()), sample().explanation.boxes.records()
    worst, typical, best = file_names(ax)
    assert ".jpg" not in words(ax)

    def f1(image):
        outcomes = [row["outcome"] for row in boxes if row["image"] == image]
        return 2 * outcomes.count("correct") / (len(outcomes) + outcomes.count("correct") + outcomes.count("confused"))

    every = sorted(map(f1, {row["image"] for row in boxes}))
    assert worst == sample().explanation.worst_images.records(1)[0]["image"]
    assert every[len(every) // 2 - 1] <= f1(typical) <= every[len(every) // 2 + 1]
    assert f1(best) == 1
    assert len(outlines(ax)) == sum(row["image"] in (worst, typical, best) for row in boxes)
    assert faults(ax) == []


def test_images_by_name_however_it_is_typed():
    ax = plots.examples(sample(), examples="coins_007.jpg, coins_012,images/COINS_003.JPG")
    assert file_names(ax) == ["coins_007.jpg", "coins_012.jpg", "coins_003.jpg"]


@pytest.mark.parametrize(
    ("cell", "label"),
    [(("dime", "penny"), r"penny → dime 0\.\d\d"), ("background,dime", "dime"), ("dime,background", r"dime 0\.\d\d")],
)
def test_a_cell_labels_only_its_own_boxes(cell, label):
    ax = plots.examples(sample(), example_cell=cell, example_count=2)
    labels = [text.get_text() for text in ax.texts if text.get_zorder() == 5]
    assert len(file_names(ax)) == 2 <= len(labels)
    assert all(re.fullmatch(label, text) for text in labels)


def test_labels_hide_next_to_nothing_of_any_box(tmp_path):
    boxes = [[x, y, 30, 30] for x in range(20, 200, 32) for y in range(20, 200, 32)] + [[400, 100, 30, 30]]
    Image.new("RGB", (600, 300)).save(tmp_path / "a.png")
    truth = {
        "images": [{"id": 1, "file_name": "a.png", "width": 600, "height": 300}],
        "categories": [{"id": 1, "name": "ampoule"}],
        "annotations": [{"id": n + 1, "image_id": 1, "category_id": 1, "bbox": box} for n, box in enumerate(boxes)],
    }
    ax = plots.examples(de.evaluate(truth, [], images=tmp_path))
    drawn = [shapely.Polygon(outline) for outline in ax.collections[1].get_segments()]
    labels = shapely.union_all([shapely.box(*label.get_bbox().extents) for label in ax.patches])
    assert len(drawn) == len(boxes) > len(ax.patches) > 0
    assert max(box.intersection(labels).area / box.area for box in drawn) <= 0.05
    assert labels.distance(drawn[-1]) < 1e-6  # The box that stands alone has room.


def test_the_caption_file_lists_the_images():
    files = figure_files(
        sample(), FigureOptions.of({"figures": "examples", "examples": "coins_007", "figure_formats": "png"})
    )
    assert files["examples.caption.txt"].endswith(b"\ncoins_007.jpg\n")


@pytest.mark.slow
def test_a_comparison_has_a_row_for_each_model():
    ax = plots.examples(de.compare(TRUTH, {"old": OLD, "new": NEW}, resamples=0), example_count=2)
    assert len(ax.images) == 12
    assert [text.get_text() for text in ax.texts if text.get_rotation()] == ["old", "new"] * 2
    assert faults(ax) == []


def test_photos_are_bitmaps_and_the_rest_is_not():
    ax = plots.examples(sample(), examples="worst")
    assert figure_bytes(ax, "pdf").count(b"/Subtype /Image") == figure_bytes(ax, "svg").count(b"<image") == 1
    assert "penny" in words(ax)
    assert "missed" in legend(ax)


TRIANGLE = [[40, 20], [160, 20], [40, 80]]
SHAPES = {
    "box": ({}, [[40, 20], [160, 20], [160, 80], [40, 80]]),
    "polygon": ({"segmentation": [np.ravel(TRIANGLE).tolist()]}, TRIANGLE),
    "mask": (
        {"segmentation": {"size": [100, 200], "counts": [4020, *[60, 40] * 119, 60, 4020]}},
        [[40, 20], [160, 20], [160, 80], [40, 80]],
    ),
}


def one_object(folder, shape, **options):
    """A blue rectangle on grey, labelled and found. The file is twice as large as the labels say."""
    photo = Image.new("RGB", (400, 200), "grey")
    photo.paste((0, 0, 255), (80, 40, 320, 160))
    photo.save(folder / "a.png")
    row = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [40, 20, 120, 60], "area": 7200, **shape}
    images, classes = [{"id": 1, "file_name": "a.png", "width": 200, "height": 100}], [{"id": 1, "name": "$a$ & b"}]
    (folder / "truth.json").write_text(json.dumps({"images": images, "categories": classes, "annotations": [row]}))
    return de.evaluate(folder / "truth.json", [row | {"score": 0.9}], images=folder, **options)


@pytest.mark.parametrize("geometry", SHAPES)
def test_the_outline_is_the_shape_that_was_compared(geometry, tmp_path):
    shape, corners = SHAPES[geometry]
    ax = plots.examples(one_object(tmp_path, shape, geometry=geometry))
    (outline,) = outlines(ax)
    assert {tuple(point) for point in (outline * (200, 100)).round(6)} == {tuple(point) for point in corners}
    assert "$a$ & b 0.90" in words(ax)


@pytest.mark.parametrize("corners", ["30 80 36 86 96 26 90 20", "30 26 90 86 96 80 36 20"], ids=["rising", "falling"])
def test_rotated_boxes_are_drawn_turned_and_touch_their_labels(corners, tmp_path):
    found = np.array(corners.split(), float).reshape(4, 2)
    missed = found + np.array([80, 0])
    lines = {
        "labels/P1.txt": "\n".join(f"{' '.join(map(str, ship.ravel()))} ship 0" for ship in (found, missed)),
        "found/Task1_ship.txt": f"P1 0.9 {corners}",
    }
    for name, text in lines.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    Image.new("RGB", (200, 100)).save(tmp_path / "P1.png")
    ax = plots.examples(de.evaluate(tmp_path / "labels", tmp_path / "found", images=tmp_path), examples="P1")
    for outline, ship in zip(outlines(ax), (missed, found), strict=True):
        assert {tuple(point) for point in (outline * (200, 100)).round(6)} == {tuple(point) for point in ship}
    for lines, label in zip(ax.collections[1::2], ax.patches, strict=True):
        assert shapely.box(*label.get_bbox().extents).distance(shapely.LineString(lines.get_segments()[0])) < 1e-6


@pytest.mark.parametrize("in_users_axes", [False, True])
def test_the_box_lies_on_its_object_in_the_saved_picture(in_users_axes, tmp_path):
    ax = plots.examples(one_object(tmp_path, {}), Figure((5, 1.5)).add_subplot() if in_users_axes else None)
    pixels = np.asarray(Image.open(io.BytesIO(figure_bytes(ax, "png"))).convert("RGB"))
    down, across = np.nonzero((pixels == (0, 0, 255)).all(axis=2))
    corners = ax.transData.transform(ax.collections[1].get_segments()[0]) * 300 / ax.figure.dpi
    (left, low), (right, high) = corners.min(axis=0), corners.max(axis=0)
    expected = [left, right, len(pixels) - high, len(pixels) - low]
    assert [across.min(), across.max(), down.min(), down.max()] == pytest.approx(expected, abs=7)
    assert (right - left) / (high - low) == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize(
    ("options", "shape", "points"),
    [
        (
            {"geometry": "keypoints", "keypoint_sigmas": [0.1] * 3},
            {"keypoints": [40, 20, 2, 160, 20, 2, 40, 80, 2]},
            TRIANGLE,
        ),
        ({"geometry": "centre", "max_distance": 9}, {}, [[100, 50]]),
    ],
)
def test_points_are_drawn_as_dots(options, shape, points, tmp_path):
    ax = plots.examples(one_object(tmp_path, shape, **options))
    left, right, _, top = ax.images[0].get_extent()
    np.testing.assert_allclose((ax.lines[0].get_xydata() - (left, top)) * 200 / (right - left), points)


def test_a_damaged_photo_is_named(tmp_path):
    evaluated = one_object(tmp_path, {})
    (tmp_path / "a.png").write_bytes(b"not a picture")
    with refused("'a.png'", code="unreadable-image"):
        plots.examples(evaluated)


@pytest.mark.parametrize(
    ("keywords", "code", "named"),
    [
        ({"examples": "coins_999.jpg"}, "unknown-image", "'coins_999.jpg'"),
        ({"example_cell": "dime"}, "invalid-option", "--example-cell"),
        ({"example_cell": "dime,nickle"}, "unknown-class", "'nickel'"),
        ({"example_cell": "dime,penny", "examples": "worst"}, "conflicting-options", "--examples"),
        ({"examples": "coins_007", "example_count": 2}, "option-without-effect", "--example-count"),
    ],
)
def test_a_wrong_choice_is_refused(keywords, code, named):
    with refused(named, code=code):
        plots.examples(sample(), **keywords)


def test_without_images_it_names_the_option():
    with refused("--images", code="needs-images"):
        plots.examples(result(4))
