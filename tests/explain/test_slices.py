"""Slices by size and by the columns of a metadata file."""

from dataclasses import replace

import numpy as np
import pytest

from detect_eval.evaluation import evaluate_dataset
from detect_eval.options.run import Options
from tests.command import refused
from tests.explain.worlds import World
from tests.scenes import box, evaluate

OBJECTS = [box("cat", 0, 0, side, side, image=image) for image, side in enumerate((10, 32, 100))]
PREDICTIONS = [box("cat", 0, 0, 31, 31, 0.9, image=1), box("dog", 0, 0, 90, 90, 0.9, image=2)]
BY_WEATHER = [("rain", 2, 1, 0, 1), ("sun", 1, 0, 1, 1)]


def tallies(slices):
    return [(row["value"], row["images"], row["tp"], row["fp"], row["fn"]) for row in slices.records()]


@pytest.fixture
def explain(tmp_path):
    def with_metadata(text):
        (tmp_path / "facts.csv").write_bytes(text.encode())
        return evaluate(OBJECTS, PREDICTIONS, image_metadata=tmp_path / "facts.csv").explanation

    return with_metadata


def test_a_tp_counts_by_its_objects_size_and_a_false_positive_by_its_own():
    assert tallies(evaluate(OBJECTS, PREDICTIONS).explanation.slices["object size"]) == [
        ("small, under 32 px", 1, 0, 0, 1),
        ("medium, 32 to 96 px", 2, 1, 1, 0),
        ("large, at least 96 px", 1, 0, 0, 1),
    ]


@pytest.mark.parametrize("ranges", ["50", 50, [50.0]])
def test_own_size_ranges(ranges):
    errors = evaluate(OBJECTS, PREDICTIONS, size_ranges=ranges).to_dict()["errors"]
    rows = errors["slices"]["object size"]
    assert [(row["value"], row["recall"]) for row in rows] == [("under 50 px", 0.5), ("at least 50 px", 0)]


@pytest.mark.parametrize("ranges", ["96,32", "0,32", "small", "", []])
def test_bad_size_ranges_are_refused(ranges):
    with refused("--size-ranges"):
        evaluate(OBJECTS, PREDICTIONS, size_ranges=ranges)


def test_without_pixels_there_are_no_size_slices():
    dataset = replace(evaluate(OBJECTS, PREDICTIONS).details.dataset, in_pixels=False)
    assert evaluate_dataset(dataset, Options()).explanation.slices == {}
    with refused(code="needs-image-sizes"):
        evaluate_dataset(dataset, Options(size_ranges=(8.0,))).to_dict()


@pytest.mark.parametrize(
    "text",
    [
        "file_name,weather\n1.jpg,rain\n2.jpg,rain\n3.jpg,sun\n",
        "\ufeffweather;File Name\r\n\r\nsun;3.JPG\r\nrain;val/1.jpg\r\n;\r\nRain;2\r\n",
        "Image metadata for March\n\nimage_id\tweather\n1\train\n2\train\n3\tsun\n3\tsun\n",
        "Image metadata,,\n,image,weather\n0,1.png,rain\n1,2.png,rain\n2,3.png,sun\n",
    ],
)
def test_metadata_as_people_save_it(explain, text):
    explanation = explain(text)
    assert list(explanation.slices) == ["object size", "weather"]
    assert tallies(explanation.slices["weather"]) == BY_WEATHER
    assert explanation.notes == ()


def test_absent_values_form_a_slice_and_are_noted(explain):
    explanation = explain("file_name,hour\n1.jpg,10\n2.jpg,9\nother.jpg,3\n")
    assert tallies(explanation.slices["hour"]) == [("9", 1, 1, 0, 0), ("10", 1, 0, 0, 1), (None, 1, 0, 1, 1)]
    absent, unused = explanation.notes
    assert "'3.jpg'" in absent
    assert "'other.jpg'" in unused


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("camera,weather\na,rain\n", "no header was found"),
        ("file_name,weather\nx.jpg,rain\n", "no row is about an evaluated image"),
        ("file_name,frame\nx.jpg,1\n", "no row is about an evaluated image"),
        ("file_name,weather\n", "is empty"),
        ("file_name,weather\n1.jpg,\n", "only names images"),
        ("file_name,site,site\n1.jpg,a,b\n", "2 columns are called 'site'"),
        ("file_name,object size\n1.jpg,a\n", "'object size'"),
        ("file_name,weather\n1.jpg,rain\n1.jpg,sun\n", "line 2.*another weather"),
        ("file_name,weather\n1.jpg,rain\n1,sun\n", "line 2.*another weather"),
    ],
)
def test_bad_metadata_is_refused_with_the_cause(explain, text, message):
    with refused(f"facts.csv.*{message}"):
        explain(text).to_dict()


def test_many_numbers_are_divided_into_even_ranges_and_every_column_adds_up(tmp_path):
    world = World.of(0)
    result = world.evaluate(tmp_path, world.by_chance(0.3), world.by_chance(0.1))
    slices = result.explanation.slices
    assert np.allclose(slices["altitude"].images, [80] * 5, atol=10)
    for division in slices.values():
        assert {name: total.sum() for name, total in vars(division.counts).items()} == vars(result.per_class.pooled)


@pytest.mark.parametrize("stray", ["#DIV/0!", "inf", "about 3"])
def test_one_bad_cell_among_numbers_is_named(tmp_path, stray):
    objects = [box("cat", 0, 0, 9, 9, image=image) for image in range(40)]
    rows = "".join(f"{n}.jpg,{n / 4},cam{n}\n" for n in range(2, 41))
    (tmp_path / "facts.csv").write_text(f"file_name,speed,camera\n1.jpg,{stray},7\n{rows}")
    (note,) = evaluate(objects, [], image_metadata=tmp_path / "facts.csv").explanation.notes
    assert f"'speed' is taken as categories, since it holds {stray!r}" in note


def test_bad_metadata_can_be_found_before_anything_is_explained(explain):
    with refused("facts.csv", code="reserved-column-name"):
        explain("file_name,object size\n1.jpg,a\n").check_inputs()
