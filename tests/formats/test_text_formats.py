"""YOLO, plain text, rotated rows, KITTI and DOTA."""

import random
from pathlib import Path

import numpy as np
import pytest
import shapely.affinity
from PIL import Image

import detect_eval as de
from detect_eval.data.dataset import ANY_CLASS
from detect_eval.formats import text_rows
from detect_eval.formats.class_names import class_names
from detect_eval.formats.source import Source
from detect_eval.options.reading import ReadingOptions
from tests.command import refused
from tests.formats import writers
from tests.formats.scenes import assert_same, folder_of, joined, note_codes, save, scene

BOX = "0 0.5 0.5 0.2 0.4"


def truth_of(tmp_path, text, **options):
    return joined(folder_of(tmp_path, a=text), [], keep_segments=True, image_sizes="100x50", **options).objects


@pytest.mark.parametrize(
    "text",
    [
        BOX,
        "0\t5e-1  .5 .2 .4 \n\n",
        "0.0 0.5 0.5 0.2 0.4",
        "0,0.5,0.5,0.2,0.4",
        "0, 0.5, 0.5, 0.2, 0.4",
        "0 0,5 0,5 0,2 0,4",
        "0;0,5;0,5;0,2;0,4",
        f"# by hand\n{BOX}",
        f"\ufeff\n\ufeff{BOX}",
    ],
)
def test_a_row_as_people_write_it(text, tmp_path):
    np.testing.assert_allclose(truth_of(tmp_path, text).box, [[40, 15, 20, 20]])


def test_box_rows_and_polygon_rows_in_one_file(tmp_path):
    objects = truth_of(tmp_path, f"{BOX}\n1 0.1 0.2 0.5 0.2 0.3 0.8\n")
    np.testing.assert_allclose(objects.box, [[40, 15, 20, 20], [10, 10, 40, 30]])
    assert objects.segments.tolist() == [None, [[10, 10, 50, 10, 30, 40]]]


def test_oriented_rows_are_scaled_before_anything_else(tmp_path):
    objects = truth_of(tmp_path, "0 0.5 0 1 0.5 0.5 1 0 0.5")
    assert objects.corners.tolist() == [[[50, 0], [100, 25], [50, 50], [0, 25]]]


@pytest.mark.parametrize("keypoints", ["0.5 0.4 2 0 0 0", "0.5 0.4 0.45 0.6 0.55 0.6"])
def test_poses_are_not_taken_for_polygons(keypoints, tmp_path):
    np.testing.assert_allclose(truth_of(tmp_path, f"{BOX} {keypoints}").box, [[40, 15, 20, 20]])


@pytest.mark.parametrize(
    "row",
    [
        f"{BOX} 0.9",
        f"{BOX} 0.9 3",
        "0 0.4 0.3 0.6 0.3 0.5 0.7 0.9",
        "0 0.4 0.3 0.6 0.3 0.5 0.7 0.9 3",
        f"{BOX} 0.5 0.4 0.97 0.9",
    ],
)
def test_the_score_is_found_after_any_shape_and_before_a_track_id(row, tmp_path):
    rows = de.read_predictions(folder_of(tmp_path, a=row)).rows
    np.testing.assert_allclose([*rows.box[0], *rows.score], [0.5, 0.5, 0.2, 0.4, 0.9])


@pytest.mark.parametrize("text", [BOX, f"{BOX} 1\n{BOX} 2", "0 0.1 0.2 0.5 0.2 0.3 0.8", "cat 1 2 30 40"])
def test_predictions_without_scores_are_refused(text, tmp_path):
    with refused("save_conf=True"):
        de.read_predictions(folder_of(tmp_path, a=text))


def test_an_unclipped_prediction_may_be_larger_than_its_image(tmp_path):
    predictions = folder_of(tmp_path / "found", a=f"{BOX} 0.9\n{BOX} 0.8\n0 0.5 0.5 3 1 0.1")
    assert joined(folder_of(tmp_path / "truth", a=BOX), predictions).predictions.box[2].tolist() == [-1, 0, 3, 1]


def test_scores_of_exactly_one_are_scores(tmp_path):
    assert de.read_predictions(folder_of(tmp_path, a=f"{BOX} 1\n{BOX} 1")).rows.score.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 0.5 0.5", "too few"),
        ("0 0.5 x 0.2 0.4", "'x' is not"),
        ("0.5 0.5 0.5 0.2 0.4", "class number"),
        (f"{BOX} 0.3", "too many"),
        ("0 50 50 20 40", "normalised"),
    ],
)
def test_a_faulty_row_is_named(row, cause, tmp_path):
    folder_of(tmp_path, a=BOX, b=f"{BOX}\n\n{row}\n{BOX}")
    with refused(rf"b\.txt, line 3: .*{cause}"):
        joined(tmp_path, [])


def test_files_beside_the_labels_name_the_classes_and_are_no_images(tmp_path):
    folder_of(tmp_path, a=BOX, classes="cat\ndog\n", train="images/a.jpg\n", README="Made in 2024")
    data = joined(tmp_path, [])
    assert (data.classes, list(data.images.ids)) == (("cat", "dog"), ["a"])
    assert joined(tmp_path, [], classes=["lynx"]).classes == ("lynx",)


@pytest.fixture
def data_set(tmp_path):
    for split, stems in {"valid": "ab", "test": "c"}.items():
        folder_of(tmp_path / split / "labels", **{stems[0]: BOX})
        (tmp_path / split / "images").mkdir()
        for stem in stems:
            Image.new("RGB", (100, 50)).save(tmp_path / split / "images" / f"{stem}.png")
    save(tmp_path / "list.txt", "./valid/images/a.png\n./valid/images/b.png\n")
    return tmp_path


@pytest.mark.parametrize(
    "entry",
    [
        "val: ../valid/images",
        "validation: valid/images",
        "path: /elsewhere\nval: [valid/images]",
        "path: valid\nval: images",
        "val: list.txt",
        "val: valid",
    ],
)
def test_a_data_yaml_finds_its_images_and_their_labels(entry, data_set):
    data = joined(save(data_set / "data.yaml", f"{entry}\nnames: [no, '010']\ndownload: !!python/name:os.system x"), [])
    assert (data.classes, list(data.images.names)) == (("no", "010"), ["a.png", "b.png"])
    np.testing.assert_allclose(data.objects.box, [[40, 15, 20, 20]])


def test_splits(data_set):
    save(data_set / "data.yaml", "val: valid/images\ntest: test/images\nnc: 1")
    assert de.read_ground_truth(data_set, split="test").images.ids == ["c.png"]
    with refused("--split: val, test", code="unknown-split"):
        de.read_ground_truth(data_set / "data.yaml", split="train")
    with refused("no split 'holdout'", code="unknown-split"):
        de.read_ground_truth(data_set / "valid/labels", split="holdout")


def test_images_beside_a_labels_folder_give_sizes_and_negatives(data_set):
    data = joined(data_set / "valid", [])
    assert (len(data.images), data.images.sizes[0].tolist()) == (2, [100, 50])
    assert "unlabelled-images" in note_codes(data)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.names", "\ufeffcat\r\nbig dog\r\n\r\n"),
        ("a.txt", "0: cat\n1: big dog"),
        ("a.yaml", "names:\n  1: big dog\n  0: cat"),
        ("a.json", '{"id2label": {"0": "cat", "1": "big dog"}}'),
    ],
)
def test_files_of_class_names(name, text, tmp_path):
    assert class_names(save(tmp_path / name, text)) == {0: "cat", 1: "big dog"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nc: 3\nnames: [a, b]", "nc is 3"),
        ("names: [a, b\nnc: 2", "line 2: this is not valid YAML"),
        ("[" * 10_000, "nest"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)) + "names: *a60",
            "no list",
        ),
    ],
    ids=["count", "syntax", "depth", "aliases"],
)
def test_faulty_yaml(text, cause, tmp_path):
    with refused(cause):
        class_names(save(tmp_path / "a.yaml", text))


def test_plain_text_names_may_hold_spaces_and_be_marked_difficult(tmp_path):
    data = joined(folder_of(tmp_path, a="traffic light 1 2 30 40 difficult\ncat 5 5 9 9"), [])
    assert data.classes == ("cat", "traffic light")
    assert data.objects.box.tolist() == [[1, 2, 29, 38], [5, 5, 4, 4]]
    assert data.objects.ignored.tolist() == [True, False]


def test_plain_text_names_may_end_in_a_number(tmp_path):
    truth = folder_of(tmp_path / "truth", a="limit 30 1 2 30 40\ncat 5 5 9 9\ncat 1 1 3 3")
    data = joined(truth, folder_of(tmp_path / "found", a="limit 30 0.5 1 2 30 40\ncat 0.5 5 5 9 9\ncat 0.5 5 5 9 9"))
    assert data.classes == ("cat", "limit 30")


def test_per_class_files_need_no_prefix(tmp_path):
    data = scene()
    for file in list(writers.voc_results(data, data.predictions, tmp_path / "found").iterdir()):
        file.rename(file.with_name(file.name.removeprefix("comp4_det_test_")))
    assert_same(joined(writers.voc(data, data.objects, tmp_path / "truth"), tmp_path / "found"), data)


def test_kittis_dont_care_is_a_region_for_every_class(tmp_path):
    rest = "0 0 0 0 0 0 0"
    data = joined(folder_of(tmp_path, a=f"DontCare -1 -1 -10 0 0 50 50 {rest}\nCar 0 0 0 1 2 30 40 {rest}"), [])
    assert data.classes == ("Car",)
    assert (data.objects.label.tolist(), data.objects.crowd.tolist()) == ([ANY_CLASS, 0], [True, False])


def test_dota_headers_and_difficult_flags(tmp_path):
    corners = "5 0 10 5 5 10 0 5"
    objects = truth_of(tmp_path, f"imagesource:GoogleEarth\r\ngsd:0.1\r\n{corners} ship 2\r\n{corners} ship\r\n")
    assert objects.ignored.tolist() == [True, False]
    assert objects.corners[1].tolist() == [[5, 0], [10, 5], [5, 10], [0, 5]]


def rotated_rows(angles, name="0", scale=(1, 1), separator=" "):
    cells = [(name, 50.5 / scale[0], 25 / scale[1], 40 / scale[0], 10 / scale[1], angle, 0.9) for angle in angles]
    return "".join(separator.join(map(str, row)) + "\n" for row in cells)


@pytest.mark.parametrize("scale", [(1, 1), (100, 50)], ids=["pixels", "normalised"])
@pytest.mark.parametrize(
    ("degrees", "factor", "layout"),
    [([90, 30], 1, None), ([90, 30], np.pi / 180, None), ([3, -2], 1, "degrees"), ([3, -2], np.pi / 180, "radians")],
)
def test_rotated_rows_turn_clockwise_in_pixels(degrees, factor, layout, scale, tmp_path):
    found = folder_of(tmp_path / "found", a=rotated_rows(np.multiply(degrees, factor), scale=scale))
    rows = joined(
        folder_of(tmp_path / "truth", a=BOX), found, image_sizes="100x50", predictions_layout=layout
    ).predictions
    for corners, box, angle in zip(rows.corners, rows.box, degrees, strict=True):
        # With y pointing down, shapely's positive angles are clockwise on screen.
        expected = shapely.affinity.rotate(shapely.box(30.5, 20, 70.5, 30), angle)
        assert shapely.Polygon(corners).symmetric_difference(expected).area < 1e-6
        np.testing.assert_allclose([*box[:2], *box[:2] + box[2:]], expected.bounds, atol=1e-6)


@pytest.mark.parametrize("angles", [[0.3, -0.5], [4, 5]])
def test_small_angles_need_their_unit(angles, tmp_path):
    with refused("--predictions-layout radians or --predictions-layout degrees", code="ambiguous-layout"):
        de.read_predictions(folder_of(tmp_path, a=rotated_rows(angles)))


def test_normalised_rotated_rows_need_image_sizes_unless_they_are_upright(tmp_path):
    truth = folder_of(tmp_path / "truth", a=BOX)
    assert len(joined(truth, folder_of(tmp_path / "found", a=rotated_rows([0], scale=(100, 50)))).predictions) == 1
    with refused(code="needs-image-sizes"):
        joined(truth, folder_of(tmp_path / "found", a=rotated_rows([30], scale=(100, 50))))


def test_rotated_ground_truth_is_read_once_its_unit_is_stated(tmp_path):
    truth = folder_of(tmp_path / "truth", a="ship 50 25 40 10 45")
    found = folder_of(tmp_path / "found", a="ship 50 25 40 10 -45 0.9\nship 50 25 40 10 45 0.8")
    result = de.evaluate(truth, found, truth_layout="degrees", geometry="rotated")
    assert result.coco["AP"] == pytest.approx(0.5)
    with refused(code="no-scores"):
        de.read_predictions(truth, predictions_layout="degrees")
    with refused(code="swapped-inputs"):
        de.read_ground_truth(found, truth_layout="degrees")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (rotated_rows([30, 60], separator=","), "xywhr"),
        (rotated_rows([30, 60], name="small vehicle"), "xywhr"),
        ("1 50 25 40 10 1.2 0.9\n1 60 25 40 10 0.3 0.8", "xywhr"),
        ("1 50 25 40 10 80 0.9\n1 60 25 40 10 -30 0.8\n" * 2, "xywhr"),
        ("1,-1,25,40,10,80,0.9\n1,-1,25,40,10,30,0.8", "mot"),
        ("1 3 25 40 10 80 0.9\n1 4 25 40 10 30 0.8", "mot"),
        (f"{BOX} 0.9 1\n{BOX} 0.8 1", "yolo"),
    ],
)
def test_rotated_rows_are_told_from_other_rows_of_seven(text, name, tmp_path):
    assert de.read_predictions(folder_of(tmp_path, a=text)).format == name


def test_rows_that_end_with_their_class_are_refused(tmp_path):
    rows = "237 91 413 232 0\n40 60 90 200 1\n141 20 300 90 0"
    with refused(r"class last.*--truth-layout", code="class-column-last"):
        truth_of(tmp_path, rows)
    assert len(truth_of(tmp_path, rows, truth_layout="xywh")) == 3
    assert len(truth_of(tmp_path, "0 10 10 50 50\n1 60 10 90 50")) == 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,name\n0,cat\n1,dog", {0: "cat", 1: "dog"}),
        ("name;id\ncat;1\ndog;2", {1: "cat", 2: "dog"}),
        ('Classes,\n"id","name",seen\n"0","cat",x\n"5","dog",', {0: "cat", 5: "dog"}),
        ("cat,0\ndog,1", {0: "cat", 1: "dog"}),
        ("0  cat\n1  dog\n12  stop sign", {0: "cat", 1: "dog", 12: "stop sign"}),
        ("# Our classes\ncat\ndog", {0: "cat", 1: "dog"}),
        ("__ignore__\n_background_\ncat", {0: "_background_", 1: "cat"}),
        ("1 cent\n5 cent", {0: "1 cent", 1: "5 cent"}),
        ("note\n1 euro\n2 euro", {0: "note", 1: "1 euro", 2: "2 euro"}),
    ],
)
def test_headers_comments_and_numbers_in_a_list_of_classes_are_no_names(text, expected, tmp_path):
    assert class_names(save(tmp_path / "names.txt", text)) == expected


def test_a_tensorflow_label_map_is_not_read_as_one_name_a_line(tmp_path):
    with refused("one name per line", code="invalid-class-names"):
        class_names(save(tmp_path / "map.pbtxt", "item {\n id: 1\n name: 'cat'\n}"))


def test_one_class_needs_no_comma(tmp_path):
    assert joined(folder_of(tmp_path, a=BOX), [], classes="cat").classes == ("cat",)


@pytest.mark.parametrize("shape", ["0.5 0.5 0.2 0.4", "0.4 0.3 0.6 0.3 0.5 0.7", "0.5 0.5 0.2 0.4 0.5 0.4 0.97"])
def test_a_tracker_gives_ids_only_in_some_frames(shape, tmp_path):
    frames = {"a": f"0 {shape} 0.3", "b": f"0 {shape} 0.6 1\n0 {shape} 0.7 12", "c": f"0 {shape} 1"}
    rows = de.read_predictions(folder_of(tmp_path, **frames)).rows
    assert rows.score.tolist() == [0.3, 0.6, 0.7, 1]
    np.testing.assert_allclose(rows.box, [[0.5, 0.5, 0.2, 0.4]] * 4)


def test_heif_images_have_labels_too(data_set):
    save(data_set / "test/images/d.HEIF", "")
    folder_of(data_set / "test/labels", d=BOX)
    truth = de.read_ground_truth(save(data_set / "data.yaml", "val: test/images\nnc: 1"))
    assert (truth.images.ids, len(truth)) == (["c.png", "d.HEIF"], 2)
    assert len(joined(truth, folder_of(data_set / "found", d=f"{BOX} 0.9"), image_sizes="9x9").predictions) == 1


@pytest.mark.parametrize(("link", "given"), [("b.txt", "data.yaml"), ("b.txt", "valid"), ("night", "data.yaml")])
def test_a_broken_link_is_no_empty_image(link, given, data_set):
    save(data_set / "data.yaml", "val: valid/images\nnc: 1")
    save(data_set / "valid/images/night/n.png", "")
    (data_set / "valid/labels" / link).symlink_to(data_set / "unmounted")
    with refused(f"{link}: this is a link to .*unmounted, which does not exist", code="no-such-file"):
        de.read_ground_truth(data_set / given)


def test_a_validation_run_gives_its_json_before_its_labels(tmp_path):
    data = scene()
    writers.yolo(data, data.objects, tmp_path / "labels")
    writers.ultralytics_json(data, data.predictions, tmp_path)
    assert len(de.read_predictions(tmp_path)) == len(data.predictions)
    with refused("save_conf", code="no-scores"):
        de.read_predictions(tmp_path, predictions_format="yolo")


@pytest.mark.parametrize("piece", [40, 2**18])
def test_rows_are_parsed_as_python_would(piece, tmp_path, monkeypatch):
    monkeypatch.setattr(text_rows, "_PIECE_BYTES", piece)
    rng = random.Random(piece)
    spellings = ["{!r}", "{:.3f}", "{:g}", "{:.0f}", "{:e}", "{:.25f}"] * 30 + ["{:+.2f}", "{:08.2f}"]
    expected = []
    for file in range(70):
        lines = []
        for line in range(1, rng.randrange(12)):
            name = rng.choice(["cat", "猫", "traffic light", "007", "", ""])
            words = [rng.choice(spellings).format(rng.uniform(-1, 1) * 10 ** rng.randrange(-6, 6)) for _ in range(3)]
            marked = rng.random() < 0.2
            row = rng.choice([" ", "\t", "  "]).join([name, *words, "hard" * marked])
            lines.append(rng.choice(["", " "]) + row if name else rng.choice(["", " \t", "# a, b"]))
            expected += [(f"{file:02}.txt, line {line}", name, list(map(float, words)), marked)] * bool(name)
        save(tmp_path / f"{file:02}.txt", rng.choice(["\n", "\r\n"]).join(lines) + rng.choice(["", "\n"]))
    files = text_rows.TextFiles.of(Source(tmp_path, True, ReadingOptions()))
    rows = files.read(text_rows.Form("", after=3, mark="hard"))
    locations = [Path(rows.origin.locate(row)).name for row in range(len(rows.name))]
    names = [rows.names[index] for index in rows.name]
    assert list(zip(locations, names, rows.numbers.reshape(-1, 3).tolist(), rows.marked, strict=True)) == expected


def test_xviews_predictions_have_the_class_after_the_box(tmp_path):
    save(tmp_path / "5.tif.txt", "700 100 730 140 18 0.9 \n20 900 60 950 73 0.8 \n300 310 320 330 18 0.7 \n")
    found = de.read_predictions(tmp_path)
    assert (found.images.ids, found.classes.ids, found.rows.label.tolist()) == (["5.tif"], [18, 73], [0, 1, 0])
    assert (found.layout.order, found.rows.box[0].tolist(), found.rows.score[0]) == ("xyxy", [700, 100, 730, 140], 0.9)
    assert de.read_predictions(tmp_path, predictions_layout="xywh").classes.ids == [20, 300, 700]
