"""The VGG Image Annotator's JSON, project and CSV files."""

import math

import numpy as np
import pytest

import detect_eval as de
from tests.command import codes, refused
from tests.formats.scenes import joined, save
from tests.formats.test_fuzz import assert_read_or_refused, damage_repeatedly
from tests.formats.writers import via_csv_text

RECT = {"name": "rect", "x": 1, "y": 2, "width": 3, "height": 4}
SHAPES = [
    RECT,
    {"name": "polygon", "all_points_x": [10, 20, 10], "all_points_y": [5, 5, 9]},
    {"name": "point", "cx": 1, "cy": 1},
    {"name": "circle", "cx": 50, "cy": 40, "r": 10},
    {"name": "ellipse", "cx": 50, "cy": 40, "rx": 20, "ry": 10, "theta": math.pi / 2},
]


def export(shapes, attributes):
    """An image without regions, and one with a region for each shape and its attributes."""
    regions = [{"shape_attributes": s, "region_attributes": a} for s, a in zip(shapes, attributes, strict=True)]
    images = {"empty.jpg": [], "b, c.jpg": regions}
    return {
        f"{name}9": {"filename": name, "size": 9, "regions": own, "file_attributes": {}} for name, own in images.items()
    }


def version_1(images):
    return {
        key: {"fileref": "", **image, "regions": dict(enumerate(image["regions"]))} for key, image in images.items()
    }


FORMS = {
    "export.json": lambda images: images,
    "version_1.json": version_1,
    "list.json": lambda images: list(images.values()),
    "project.json": lambda images: {"_via_settings": {}, "_via_img_metadata": images, "_via_image_id_list": [*images]},
    "export.csv": via_csv_text,
    "capitals.csv": lambda images: via_csv_text(images).replace("region_shape_attributes", "Region Shape Attributes"),
    "version_1.csv": lambda images: "#" + via_csv_text(images),
}
ALL_SHAPES = export(SHAPES, [{"animal": name} for name in ("cat", "dog", "ant", "cat", "dog")])


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_shapes(name, tmp_path):
    truth = de.read_ground_truth(save(tmp_path / name, FORMS[name](ALL_SHAPES)))
    data = joined(truth, [], keep_segments=True)
    assert (truth.format, codes(truth)) == ("via", ["shapes-left-out"])
    assert (list(data.images.names), data.classes) == (["b, c.jpg", "empty.jpg"], ("cat", "dog"))
    assert data.objects.label.tolist() == [0, 1, 0, 1]
    np.testing.assert_allclose(data.objects.box, [[1, 2, 3, 4], [10, 5, 10, 4], [40, 30, 20, 20], [40, 20, 20, 40]])
    assert list(truth.rows.segments[1]) == [[10, 5, 20, 5, 10, 9]]


def test_an_ellipse_turns_clockwise_on_screen(tmp_path):
    ellipse = {"name": "ellipse", "cx": 0, "cy": 0, "rx": 10, "ry": 1, "theta": math.atan2(3, 4)}
    [ring] = de.read_ground_truth(save(tmp_path / "a.json", export([ellipse], [{}]))).rows.segments[0]
    np.testing.assert_allclose(ring[:2], [8, 6])


def classes_of(tmp_path, *attributes, **options):
    truth = de.read_ground_truth(save(tmp_path / "a.json", export([RECT] * len(attributes), attributes)), **options)
    return [truth.classes.labels[label] for label in truth.rows.label], truth


@pytest.mark.parametrize(
    "attributes",
    [
        {"name": "cat"},
        {"kind": "cat", "comment": ""},
        {"kind": {"cat": True, "dog": False}},
        {"name": "Tom", "Label": " cat "},
        {"kind": "cat", "confidence": "0.5"},
    ],
)
def test_the_class_is_the_only_attribute_or_has_a_usual_name(attributes, tmp_path):
    assert classes_of(tmp_path, attributes)[0] == ["cat"]


def test_among_unknown_attributes_the_user_chooses_the_class(tmp_path):
    attributes = {"name": "Tom", "type": "cat"}
    with refused("a.json.*--fields.*'type'", code="missing-column"):
        classes_of(tmp_path, attributes)
    assert classes_of(tmp_path, attributes, fields="class=type")[0] == ["cat"]
    assert classes_of(tmp_path, attributes, fields="class=name")[0] == ["Tom"]


def test_regions_without_a_class(tmp_path):
    assert "no_class_column" in classes_of(tmp_path, {}, {"label": ""})[1].facts
    names, truth = classes_of(tmp_path, {"label": "cat"}, {})
    assert (names, codes(truth, "warning")) == (["cat", "Unclassified"], ["unclassified"])
    [option] = truth.diagnostics[0].options
    assert len(joined(truth, [], **{option.name: option.value}).objects) == 1


@pytest.mark.parametrize(
    ("shape", "attributes", "code"),
    [
        (RECT, {"kind": {"cat": True, "dog": True}}, "several-classes"),
        ({"name": "star"}, {"kind": "cat"}, "unknown-shape"),
        ({"name": "rect", "x": 1}, {"kind": "cat"}, "not-finite"),
        ({"name": "polygon", "all_points_x": [1, 2, 3], "all_points_y": [1]}, {"kind": "cat"}, "invalid-record"),
    ],
)
def test_a_faulty_region_is_named(shape, attributes, code, tmp_path):
    with refused("a.json, image 'b, c.jpg', region 2", code=code):
        de.read_ground_truth(save(tmp_path / "a.json", export([RECT, shape], [{"kind": "cat"}, attributes])))


def test_a_value_of_the_wrong_type_is_named_with_its_image(tmp_path):
    with refused("a.json, entry 'b, c.jpg9'", code="invalid-record"):
        de.read_ground_truth(save(tmp_path / "a.json", export([RECT | {"x": None}], [{}])))


def test_a_row_of_totals_is_no_image(tmp_path):
    with refused("a.csv, line 8", code="invalid-record"):
        de.read_ground_truth(save(tmp_path / "a.csv", via_csv_text(ALL_SHAPES) + "Total,54,,25,10,,\n"))


@pytest.mark.parametrize("name", ["project.json", "export.csv"])
def test_damaged_files_are_read_or_refused(name, tmp_path):
    path = save(tmp_path / name, FORMS[name](ALL_SHAPES))
    for _ in damage_repeatedly(path, name):
        assert_read_or_refused(path, [])
