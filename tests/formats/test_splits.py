"""Data sets with several splits: Ultralytics' data.yaml and NDJSON, and VOC's ImageSets."""

import json
from dataclasses import replace

import numpy as np
import pytest

import detect_eval as de
from tests.command import codes, refused
from tests.formats import writers
from tests.formats.scenes import save, scene

ROW = "0 0.5 0.5 0.2 0.2"


def add_split(root, images_folder, *stems):
    for stem in stems:
        save(root / images_folder / f"{stem}.jpg", "")
        save(root / images_folder.replace("images", "labels") / f"{stem}.txt", ROW)


def read_yaml(root, text, **options):
    return de.read_ground_truth(save(root / "data.yaml", f"{text}\nnames: [cat]"), **options)


@pytest.mark.parametrize(
    ("text", "folder"),
    [
        ("train: D:\\My project\\train\\images\nval: D:\\My project\\valid\\images", "{}/images"),
        ("train: /content/drive/pets/images/train\nval: /content/drive/pets/images/valid", "images/{}"),
        ("path: /content\ntrain: pets/train/images/\nval: [pets/valid/images/]", "{}/images"),
        ("train: ../datasets/pets/images/train\nval: ../datasets/pets/images/valid", "images/{}"),
    ],
)
def test_paths_from_another_machine_are_found_by_their_ends(text, folder, tmp_path):
    add_split(tmp_path, folder.format("train"), "a")
    add_split(tmp_path, folder.format("valid"), "b")
    truth = read_yaml(tmp_path, text)
    assert (truth.images.ids, codes(truth)) == (["b.jpg"], ["path-relocated"])
    assert read_yaml(tmp_path, text, split="train").images.ids == ["a.jpg"]


@pytest.mark.parametrize(
    "text", ["val: /pets/valid/images", "train: /monday/images\nval: /tuesday/images", "train: images\nval: /x/images"]
)
def test_an_end_that_may_be_another_split_is_not_used(text, tmp_path):
    add_split(tmp_path, "images", "a")
    with refused("data.yaml.*--classes", code="no-such-file"):
        read_yaml(tmp_path, text)


@pytest.mark.parametrize("prefix", ["", "./", "data/", "/content/pets/", "C:\\pets\\"])
def test_an_image_list_may_have_extra_leading_folders(prefix, tmp_path):
    add_split(tmp_path, "images/val", "b")
    save(tmp_path / "val.txt", "".join(f"{prefix}images/val/{stem}.jpg\n" for stem in "ab"))
    truth = read_yaml(tmp_path, "val: val.txt")
    assert (truth.images.ids, truth.rows.image.tolist()) == (["a.jpg", "b.jpg"], [1])
    assert codes(truth) == ([] if prefix in ("", "./") else ["path-relocated"])


@pytest.mark.parametrize(("key", "notes"), [("Validation", []), ("train", ["only-split"]), ("Day 1", ["only-split"])])
def test_the_only_split_is_used(key, notes, tmp_path):
    add_split(tmp_path, f"images/{key}", "a")
    save(tmp_path / "list.txt", f"images/{key}/a.jpg")
    truth = read_yaml(tmp_path, f"path: .\n{key}: list.txt\ndownload: https://example.com/images/a.txt")
    assert (len(truth), codes(truth), truth.facts["splits"]) == (1, notes, (key,))
    with refused(f"'test'.*--split.*{key}", code="unknown-split"):
        de.read_ground_truth(tmp_path / "data.yaml", split="test")


def test_one_of_several_splits_is_not_guessed(tmp_path):
    with refused("--split.*Train, Test", code="unknown-split"):
        read_yaml(tmp_path, "Train: a.txt\nTest: b.txt")


def ndjson(path, task, rows, splits=("train", "val"), **header):
    key = {"detect": "boxes", "segment": "segments"}.get(task, task)
    lines = [{"type": "dataset", "task": task, "class_names": {"0": "cat", "1": "dog"}, **header}]
    for split in splits:
        image = {"type": "image", "width": 200, "height": 100, "split": split}
        lines += [image | {"file": f"{split}.jpg", "annotations": {key: rows}}, image | {"file": f"{split}-empty.jpg"}]
    return save(path / "data.ndjson", "".join(json.dumps(line) + "\n" for line in lines))


@pytest.mark.parametrize(
    ("task", "row", "header"),
    [
        ("detect", [1, 0.5, 0.5, 0.2, 0.4], {}),
        ("segment", [1, 0.4, 0.3, 0.6, 0.3, 0.5, 0.7], {}),
        ("obb", [1, 0.5, 0.3, 0.6, 0.5, 0.5, 0.7, 0.4, 0.5], {}),
        ("pose", [1, 0.5, 0.5, 0.2, 0.4, 0.5, 0.4, 0.45, 0.6], {"kpt_shape": [2, 2]}),
        ("pose", [1, 0.5, 0.5, 0.2, 0.4, 0.5, 0.4, 2, 0, 0, 0], {}),
        ("pose", [1, 0.5, 0.5, 0.2, 0.4, 0.5, 0.4, 1, 0.45, 0.6, 1], {}),
        ("pose", [1, 0.5, 0.5, 0.2, 0.4, 0.5, 0.4, 0.45, 0.6], {}),
    ],
)
def test_ndjson_rows_mean_what_they_do_in_label_files(task, row, header, tmp_path):
    truth = de.read_ground_truth(ndjson(tmp_path, task, [row], **header))
    assert (truth.format, truth.images.ids) == ("ultralytics-ndjson", ["val-empty.jpg", "val.jpg"])
    assert truth.images.sizes.tolist() == [[200, 100]] * 2
    assert truth.classes.labels[truth.rows.label[0]] == "dog"
    np.testing.assert_allclose(truth.rows.box, [[0.5, 0.5, 0.2, 0.4]])
    shapes = {"segment": truth.rows.segments, "obb": truth.rows.corners, "pose": truth.rows.keypoints}
    assert [name for name, column in shapes.items() if column is not None] == ([] if task == "detect" else [task])


def test_ndjson_splits(tmp_path):
    path = ndjson(tmp_path, "detect", [], splits=("train", "test"))
    with refused("--split.*train, test", code="unknown-split"):
        de.read_ground_truth(path)
    assert de.read_ground_truth(path, split="test").images.ids == ["test-empty.jpg", "test.jpg"]


@pytest.mark.parametrize(
    ("task", "row", "code"),
    [
        ("detect", [2, 0.5, 0.5, 0.2, 0.4], "unknown-class"),
        ("detect", [1, 0.5, 0.5, 0.2], "invalid-record"),
        ("obb", [1, 0.5, 0.5, 0.2, 0.4, 0.1], "invalid-record"),
        ("pose", [1, 0.5, 0.5, 0.2, 0.4, 0.1, 0.2, 0.3], "invalid-record"),
    ],
)
def test_a_faulty_ndjson_row_is_named(task, row, code, tmp_path):
    with refused("data.ndjson, image 'val.jpg', annotation 1", code=code):
        de.read_ground_truth(ndjson(tmp_path, task, [row]))


def test_an_ndjson_data_set_for_classification_has_no_objects(tmp_path):
    with refused("classify", code="no-shape"):
        de.read_ground_truth(ndjson(tmp_path, "classify", [1]))


DATA = scene()
STEMS = [name.removesuffix(".jpg") for name in DATA.images.names]


@pytest.fixture
def voc_root(tmp_path):
    root = tmp_path / "VOCdevkit" / "VOC2007"
    writers.voc(DATA, DATA.objects, root / "Annotations")
    lists = {"train": STEMS[4:], "test": STEMS[:4], "cat_test": [f"{stem} -1" for stem in STEMS[:4]]}
    for name, lines in lists.items():
        save(root / "ImageSets" / "Main" / f"{name}.txt", "\r\n".join(lines))
    return root


@pytest.mark.parametrize("given", [".", "Annotations", ".."])
def test_voc_splits_come_from_image_sets(given, voc_root):
    truth = de.read_ground_truth((voc_root / given).resolve(), split="test")
    assert [name.rpartition("/")[2] for name in truth.images.ids] == DATA.images.names[:4]
    assert (len(truth), truth.images.complete, truth.facts["splits"]) == (12, True, ("test", "train"))


def test_a_voc_root_is_not_scored_on_splits_that_have_no_predictions(voc_root, tmp_path):
    everything = writers.voc_results(DATA, DATA.predictions, tmp_path / "all")
    rows = DATA.predictions.take(DATA.predictions.image < 4)
    only_test = writers.voc_results(replace(DATA, predictions=rows), rows, tmp_path / "found")
    assert de.evaluate(voc_root, everything).to_dict()["mean"]["recall"] == 1
    with refused("--split test", code="wrong-split"):
        de.evaluate(voc_root, only_test)
    assert de.evaluate(voc_root, only_test, split="test").to_dict()["mean"]["recall"] == 1


def test_voc_splits_that_are_absent_or_not_labelled(voc_root):
    with refused("'val'.*--split.*test, train", code="unknown-split"):
        de.read_ground_truth(voc_root, split="val")
    save(voc_root / "ImageSets" / "Main" / "val.txt", "other")
    with refused("'other'", code="no-files"):
        de.read_ground_truth(voc_root, split="val")
    save(voc_root / "ImageSets" / "Main" / "val.txt", f"other\n{STEMS[0]}.jpg")
    truth = de.read_ground_truth(voc_root, split="valid")
    assert (len(truth.images), len(truth), codes(truth)) == (2, 3, ["unlabelled-images"])


def test_a_split_is_refused_where_the_format_has_none(tmp_path):
    with refused("--image-list", code="unknown-split"):
        de.read_ground_truth(writers.coco(DATA, DATA.objects, tmp_path / "a" / "b"), split="test")
