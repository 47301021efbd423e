"""What must hold for all formats."""

import json
import math
import os
import pickle
import subprocess
import sys
from dataclasses import replace

import pytest

import detect_eval as de
from detect_eval.formats.registry import format_named
from detect_eval.options.formats import FORMATS
from detect_eval.writing import write_folder
from tests.command import refused
from tests.formats import writers
from tests.formats.scenes import CLASSES, assert_same, coco_truth, joined, save, scene
from tests.formats.writers import PREDICTION_WRITERS, TRUTH_WRITERS

DATA = scene()


def files_of(path):
    return sorted(path.iterdir()) if path.is_dir() else [path]


def test_each_name_in_the_table_has_its_own_format():
    assert len(set(map(format_named, FORMATS))) == len(FORMATS)


@pytest.fixture(scope="module")
def all_predictions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("all")
    paths = {name: write(DATA, DATA.predictions, folder / name) for name, write in PREDICTION_WRITERS.items()}
    return {name: de.read_predictions(path) for name, path in paths.items()}


@pytest.mark.parametrize("name", TRUTH_WRITERS)
def test_ground_truth_is_recognised_and_joins_with_every_format_of_predictions(name, all_predictions, tmp_path):
    truth = de.read_ground_truth(TRUTH_WRITERS[name](DATA, DATA.objects, tmp_path / "truth"))
    assert truth.format == name.split()[0]
    for other, predictions in all_predictions.items():
        by_id_alone = other in ("coco results", "coco lines", "parquet")
        if (by_id_alone and name not in ("coco", "parquet")) or (name == "parquet" and not by_id_alone):
            continue
        assert predictions.format == other.split()[0]
        classes = dict(enumerate(CLASSES, 1)) if name == "parquet" else CLASSES
        assert_same(joined(truth, predictions, classes=classes, image_sizes="640x480"), DATA)


@pytest.mark.parametrize("name", [name for name in PREDICTION_WRITERS if name != "parquet"])
def test_a_byte_order_mark_and_windows_line_ends_change_nothing(name, tmp_path):
    path = PREDICTION_WRITERS[name](DATA, DATA.predictions, tmp_path / "predictions")
    for file in files_of(path):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert_same(joined(writers.coco(DATA, DATA.objects, tmp_path), path, image_sizes="640x480"), DATA)


@pytest.mark.parametrize("name", PREDICTION_WRITERS)
@pytest.mark.parametrize("fault", ["nan box", "infinite score", "negative width"])
def test_impossible_numbers_are_refused_with_their_record(name, fault, tmp_path):
    if fault == "negative width" and name in ("labelme", "dota", "geojson"):
        pytest.skip("points in any order are a shape")
    if (fault, name) == ("infinite score", "xywhr"):
        pytest.skip("these rows are recognised by their scores")
    box, score = DATA.predictions.box.copy(), DATA.predictions.score.copy()
    if fault == "infinite score":
        score[5] = float("inf")
    elif fault == "nan box":
        box[5, 2] = float("nan")
    else:
        box[5:9, 2] = -20  # A single one would only get a warning.
    path = PREDICTION_WRITERS[name](DATA, replace(DATA.predictions, box=box, score=score), tmp_path)
    with refused(r"(record|line|row|annotation|object|shape|region|box|feature) \d+") as error:
        de.read_predictions(path)
    assert str(tmp_path) in str(error.value)
    assert error.value.code in (("negative-size",) if fault == "negative width" else ("not-finite", "bad-segmentation"))


@pytest.mark.parametrize("name", [name for name in TRUTH_WRITERS if name != "open-images"])
def test_ground_truth_in_place_of_predictions_is_refused(name, tmp_path):
    with refused() as error:
        de.read_predictions(TRUTH_WRITERS[name](DATA, DATA.objects, tmp_path))
    assert error.value.code in ("swapped-inputs", "no-scores")


@pytest.mark.parametrize("name", ["coco results", "coco lines", "yolo", "text", "voc-results", "dota"])
def test_predictions_in_place_of_ground_truth_are_refused(name, tmp_path):
    with refused(code="swapped-inputs"):
        de.read_ground_truth(PREDICTION_WRITERS[name](DATA, DATA.predictions, tmp_path))


def test_values_that_were_read_pickle_and_cannot_be_swapped(tmp_path):
    truth = de.read_ground_truth(writers.coco(DATA, DATA.objects, tmp_path))
    predictions = de.read_predictions(writers.coco_results(DATA, DATA.predictions, tmp_path))
    assert de.read_ground_truth(truth) is truth
    assert_same(joined(*pickle.loads(pickle.dumps((truth, predictions)))), DATA)
    with refused(code="swapped-inputs"):
        de.read_ground_truth(predictions)
    with refused(code="swapped-inputs"):
        de.read_predictions(truth)


@pytest.mark.parametrize(
    ("name", "content", "code"),
    [
        ("a.json", "", "empty-file"),
        ("a.xml", "", "empty-file"),
        ("a.csv", " \n", "empty-file"),
        ("a.json", "hello", "invalid-json"),
        ("a.json", "[" * 100_000, None),
        ("a.json", '{"info": ' + "[" * 100_000, "too-deep"),
        ("a.json", '{"mAP": 0.5}', "missing-column"),
        ("a.xlsx", "PK\x03\x04", "binary-file"),
        ("a.zip", "PK\x03\x04", "binary-file"),
        ("a.mat", "MATLAB 5.0 MAT-file", "binary-file"),
        ("a.txt", "0 10 20 30 40 50 60 70 80 90 100 110\n", "unknown-format"),
        ("a.txt", "1 1 10 20 60 100\n", None),
        ("a.txt", "0--Parade/0_1.jpg\n1\n449 330 122 149 0 0 0 0 0 0\n0--Parade/0_2.jpg\n1\n", "wrong-box-count"),
        ("a.xml", '<?xml version="1.0" encoding="GBK"?><annotation/>', "invalid-xml"),
        ("a.csv", "a,b,c\n1,2,3\n", None),
        ("a.txt", "hello there\n", "unknown-format"),
        ("a.txt", "0\0 \0001\0", "not-utf8"),
        ("a.xml", "<html></html>", "unknown-format"),
        ("a.parquet", "PAR1 and no more", None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_files_of_other_kinds_are_refused_with_a_cause(name, content, code, tmp_path):
    with refused(name, code=code) as error:
        de.read_ground_truth(save(tmp_path / name, content))
    assert error.value.code not in ("swapped-inputs", "invalid-input")


@pytest.mark.parametrize("others", [0, 1])
def test_an_empty_xml_file_gets_no_advice_about_json(others, tmp_path):
    save(tmp_path / "a.xml", "")
    if others:
        writers.voc(DATA, DATA.objects, tmp_path)
    with refused("a.xml", code="empty-file") as error:
        de.read_ground_truth(tmp_path)
    assert "[]" not in str(error.value)


@pytest.mark.parametrize("text", ["a, NaN, b", "[-Infinity]", 'a\\", NaN}', "\\"])
def test_a_bare_nan_is_read_beside_the_same_word_in_a_string(text, tmp_path):
    truth = coco_truth({}, categories=[text]) | {"info": {"low": -math.inf, "mean": math.nan, "text": text}}
    assert de.read_ground_truth(save(tmp_path / "a.json", truth)).classes.names == [text]


def test_an_angle_unit_is_refused_where_there_is_no_angle(tmp_path):
    with refused("--predictions-layout", code="option-without-effect"):
        de.read_predictions(writers.csv(DATA, DATA.predictions, tmp_path), predictions_layout="degrees")


def test_a_spreadsheet_is_called_that_wherever_it_is_given(tmp_path):
    sheet = save(tmp_path / "labels" / "a.xlsx", "PK\x03\x04\0")
    pair = (
        writers.yolo(DATA, DATA.objects, tmp_path / "truth"),
        writers.text(DATA, DATA.predictions, tmp_path / "found"),
    )
    for options in ({"classes": sheet, "image_sizes": "640x480"}, {"classes": CLASSES, "image_sizes": sheet}):
        with refused("a.xlsx", code="binary-file"):
            joined(*pair, **options)
    for path, options in ((sheet.parent, {}), (sheet, {"truth_format": "csv"})):
        with refused("a.xlsx", code="binary-file"):
            de.read_ground_truth(path, **options)


@pytest.mark.parametrize("output", ["results", "."])
@pytest.mark.parametrize("name", ["yolo", "coco results", "csv", "labelme"])
def test_results_inside_the_predictions_folder_are_not_read(name, output, tmp_path):
    truth, folder = writers.coco(DATA, DATA.objects, tmp_path), tmp_path / "found"
    PREDICTION_WRITERS[name](DATA, DATA.predictions, folder)
    write_folder(folder / output, dict.fromkeys(("summary.txt", "metrics.json", "curves.csv", "classes.csv"), b"{}"))
    assert_same(joined(truth, folder), DATA)


def test_a_folder_of_results_is_no_detector_that_found_nothing(tmp_path):
    write_folder(tmp_path, {"metrics.json": b"{}"})
    with refused(code="no-files"):
        de.read_predictions(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
@pytest.mark.parametrize("name", ["yolo", "text", "voc", "labelme"])
def test_file_names_that_are_not_utf8_keep_their_images_apart(name, tmp_path):
    pair = TRUTH_WRITERS[name](DATA, DATA.objects, tmp_path / "a"), writers.yolo(DATA, DATA.predictions, tmp_path / "b")
    for folder in pair:
        for number, file in enumerate(files_of(folder)):
            file.rename(file.with_stem(os.fsdecode(b"caf%c" % (0xE0 + number))))
    assert_same(joined(*pair, classes=CLASSES, image_sizes="640x480"), DATA)


def test_images_are_found_beside_the_labels_though_the_first_is_absent(tmp_path):
    for name in DATA.images.names[1:]:
        save(tmp_path / "images" / name, "")
    save(tmp_path / DATA.images.names[0], "")
    for truth in (writers.coco(DATA, DATA.objects, tmp_path), writers.yolo(DATA, DATA.objects, tmp_path / "labels")):
        assert de.read_ground_truth(truth).images.folder == tmp_path / "images"


@pytest.mark.parametrize("name", FORMATS)
def test_a_folder_with_only_a_list_of_classes_is_no_ground_truth(name, tmp_path):
    with refused(r"has no|no \.?\w+ files", code="no-files"):
        de.read_ground_truth(save(tmp_path / "classes.txt", "cat").parent, truth_format=name)


@pytest.mark.parametrize("name", ["a.ndjson", "a.jsonl"])
def test_empty_json_lines_may_hold_no_predictions_but_are_no_ground_truth(name, tmp_path):
    assert len(de.read_predictions(save(tmp_path / name, ""))) == 0
    with refused(name, code="empty-file"):
        de.read_ground_truth(tmp_path / name)


def test_missing_paths_and_empty_folders(tmp_path):
    with refused("absent.json", code="no-such-file"):
        de.read_predictions(tmp_path / "absent.json")
    with refused(code="no-files"):
        de.read_ground_truth(tmp_path)
    assert len(de.read_predictions(tmp_path)) == 0


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    path = save(tmp_path / "huge.json", "[")
    with path.open("r+b") as file:
        file.truncate(9 * 2**30)
    with refused("huge.json", code="too-large"):
        de.read_predictions(path, predictions_format="coco")


def test_a_folder_with_two_formats_needs_the_option(tmp_path):
    writers.voc(DATA, DATA.objects, tmp_path)
    writers.yolo(DATA, DATA.objects, tmp_path)
    with refused("--truth-format", code="several-formats"):
        de.read_ground_truth(tmp_path)
    assert len(de.read_ground_truth(tmp_path, truth_format="VOC")) == len(DATA.objects)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["coco results", "parquet"])
def test_other_formats_libraries_stay_unloaded(name, tmp_path):
    truth = writers.coco(DATA, DATA.objects, tmp_path)
    predictions = PREDICTION_WRITERS[name](DATA, DATA.predictions, tmp_path)
    code = (
        "import sys, detect_eval as de; de.evaluate(*sys.argv[1:]);"
        "print([name for name in ('pandas', 'yaml', 'PIL', 'pycocotools') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code, truth, predictions], text=True).strip() == "[]"


@pytest.mark.slow
def test_a_coco_pair_loads_no_other_format(tmp_path):
    pair = writers.coco(DATA, DATA.objects, tmp_path), writers.coco_results(DATA, DATA.predictions, tmp_path)
    code = "import sys, detect_eval as de; de.evaluate(*sys.argv[1:]); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code, *pair], text=True).split())
    modules = {f"detect_eval.formats.{entry.definition.partition('.')[0]}" for entry in FORMATS.values()}
    assert loaded & modules == {"detect_eval.formats.coco"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolo", "text", "voc"])
def test_the_command_reads_a_folder_on_several_cores_as_on_one(name, tmp_path):
    truth, folder = writers.coco(DATA, DATA.objects, tmp_path), tmp_path / "found"
    PREDICTION_WRITERS[name](DATA, DATA.predictions, folder)
    code = (
        "import runpy, detect_eval.formats.source as source; source.BYTES_FOR_A_PROCESS = 0;"
        "runpy.run_module('detect_eval', run_name='__main__')"
    )
    command = [sys.executable, "-c", code, "run", truth, folder, "--json"]
    assert json.loads(subprocess.check_output(command))["map"] == de.evaluate(truth, folder).to_dict()["map"]
    files_of(folder)[7].write_text("<annotation>" if name == "voc" else "0 0.5 0.5 x 0.5 0.5")
    outcome = subprocess.run(command, capture_output=True, text=True, check=False)
    assert outcome.returncode == 2 and "img_008" in outcome.stderr
