"""Damaged input is read or refused with our own error: nothing else is ever raised."""

import json
import os
import random
import re

import numpy as np
import pytest

import detect_eval as de
from tests.command import codes
from tests.formats import writers
from tests.formats.scenes import CLASSES, joined, save, scene

ROUNDS = int(os.environ.get("DETECT_EVAL_FUZZ_ROUNDS", "40"))
DATA = scene(images=3)
WORDS = [
    "",
    "-1",
    "0",
    "1.5",
    "1e999",
    "1e308",
    "NaN",
    "9" * 30,
    "null",
    "true",
    "[]",
    "{}",
    '""',
    '"x"',
    "x",
    "é",
    "²",
    "\0",
    "\n",
    ",",
    " 1 2",
    "../a",
]
VALUES = [None, -1, 0, 1.5, 1e308, 10**30, True, "", "x", "²", "\0", [], {}, [[]], [1], [[1, 2]], {"a": 1}, [None] * 4]


def damaged_value(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(VALUES)
    changed = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del changed[key]
    else:
        changed[key] = damaged_value(value[key], rng)
    return changed


def damaged(data, suffix, rng):
    kind, offset = rng.random(), rng.randrange(len(data) + 1)
    if suffix == ".json" and kind < 0.5:
        return json.dumps(damaged_value(json.loads(data), rng)).encode()
    if kind < 0.75 and (words := list(re.finditer(rb"[\w.]+", data))):
        word = rng.choice(words)
        new = rng.choice(WORDS).encode()
        return data.replace(word[0], new) if rng.random() < 0.2 else data[: word.start()] + new + data[word.end() :]
    if kind < 0.8:
        return data[:offset]
    return data[:offset] + rng.randbytes(rng.randrange(3)) + data[offset + rng.randrange(8) :]


def assert_read_or_refused(truth, predictions, **options):
    try:
        data = joined(truth, predictions, keep_segments=True, **options)
    except de.InputError as error:
        assert "\n" not in str(error)
        return
    assert len(set(data.classes)) == len(data.classes)
    for rows in (data.objects, data.predictions):
        assert np.isfinite(rows.box).all()
        if (rows.box[:, 2:] < 0).any():
            assert "negative-size" in codes(de.evaluate(truth, predictions, resamples=0, **options), "warning")
        assert (np.diff(rows.image) >= 0).all() and set(rows.image) <= set(range(len(data.images)))
        assert set(rows.label) <= set(range(-1, len(data.classes)))
    assert np.isfinite(data.predictions.score).all()


def damage_repeatedly(path, seed):
    rng = random.Random(seed)
    for _ in range(ROUNDS):
        file = rng.choice(sorted(path.iterdir())) if path.is_dir() else path
        whole = file.read_bytes()
        file.write_bytes(damaged(whole, file.suffix, rng))
        yield
        file.write_bytes(whole)


@pytest.mark.parametrize("name", writers.TRUTH_WRITERS)
def test_damaged_ground_truth(name, tmp_path):
    path = writers.TRUTH_WRITERS[name](DATA, DATA.objects, tmp_path / "truth")
    predictions = de.read_predictions(
        (writers.parquet if name == "parquet" else writers.yolo)(DATA, DATA.predictions, tmp_path / "found")
    )
    for _ in damage_repeatedly(path, name):
        assert_read_or_refused(path, predictions, image_sizes="640x480", classes=None if name == "parquet" else CLASSES)


@pytest.mark.parametrize("name", writers.PREDICTION_WRITERS)
def test_damaged_predictions(name, tmp_path):
    truth = de.read_ground_truth(writers.coco(DATA, DATA.objects, tmp_path))
    path = writers.PREDICTION_WRITERS[name](DATA, DATA.predictions, tmp_path / "found")
    for _ in damage_repeatedly(path, name):
        assert_read_or_refused(truth, path)


SETTINGS = {
    "data.yaml": ("truth", "path: .\nval: images\nnc: 4\nnames: [ant, bee, cat, dog]\n"),
    "names.json": ("classes", '{"categories": [{"id": 0, "name": "ant"}], "names": ["ant", "bee", "cat", "dog"]}'),
    "names.txt": ("predictions_classes", "0: ant\n1: bee\n2: cat\n3: dog\n"),
    "map.txt": ("class_map", "ant=bee\ncat=\n3=bee\n"),
    "sizes.csv": ("image_sizes", "file,width,height\nimg_001,640,480\nimg_002,640,480\nimg_003,640,480\n"),
    "list.txt": ("image_list", "img_001.jpg\nimg_003\n"),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_damaged_settings(name, tmp_path):
    option, text = SETTINGS[name]
    path = save(tmp_path / name, text)
    arguments = {
        "truth": writers.yolo(DATA, DATA.objects, tmp_path / "labels"),
        "predictions": writers.yolo(DATA, DATA.predictions, tmp_path / "found"),
    }
    for _ in damage_repeatedly(path, name):
        assert_read_or_refused(**arguments | {option: path})


def test_damaged_python_values(tmp_path):
    truth = json.loads(writers.coco(DATA, DATA.objects, tmp_path).read_text())
    row = {"image_id": 1, "label": "ant", "xmin": 0, "ymin": 0, "xmax": 9, "ymax": 9, "score": 0.5}
    shapes = (
        {"segmentation": {"size": [4, 4], "counts": [5, 2, 9]}},
        {"segmentation": [[0, 0, 4, 0, 4, 4]]},
        {"rbox": [5, 5, 4, 2, 1]},
    )
    forms = [
        [{"image_id": 1, "category_id": 1, "score": 0.5, **shape} for shape in shapes],
        [{"boxes": [[0, 0, 9, 9]], "labels": [1], "scores": [0.5], "image_id": 1, "masks": [[[0, 1]]]}],
        [[[0, 0, 9, 9, 0.5, 1]], [], []],
        [row, row],
        {key: [value] * 2 for key, value in row.items()},
    ]
    rng = random.Random(0)
    for _ in range(ROUNDS):
        assert_read_or_refused(damaged_value(truth, rng), forms[0])
        for form in forms:
            assert_read_or_refused(truth, damaged_value(form, rng))
