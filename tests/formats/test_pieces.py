"""A file that is read in pieces, by several processes, gives what it gives whole."""

import json
import os
import sys

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import detect_eval as de
from detect_eval import parallel
from detect_eval.formats import source
from tests.command import codes, run
from tests.formats import writers
from tests.formats.scenes import save, scene

DATA = scene(images=30)


@pytest.fixture(params=[pytest.param(cores, marks=pytest.mark.slow) for cores in (2, 5)])
def in_pieces(request, monkeypatch):
    """The command's outcome when every file is read in pieces: by several processes, where it can fork."""

    def outcome(*arguments):
        forks, fork = [], getattr(os, "fork", None)
        with monkeypatch.context() as patch:
            patch.setattr(parallel, "_CORES", request.param)
            patch.setattr(parallel.threading, "active_count", lambda: 1)  # Other tests leave idle threads.
            if fork:
                patch.setattr(os, "fork", lambda: forks.append(1) or fork())
            patch.setattr(source, "PIECE_BYTES", 900)
            patch.setattr(source, "BYTES_FOR_A_PROCESS", 0)
            found = run("run", *arguments, "--json", "--resamples", "0")
        assert forks or not fork or sys.platform != "linux"
        return found

    return outcome


def whole(*arguments):
    return run("run", *arguments, "--json", "--resamples", "0")


def coco(folder):
    """The truth, with a triangle in each box, and the results."""
    truth = json.loads(writers.coco(DATA, DATA.objects, folder).read_text())
    results = json.loads(writers.coco_results(DATA, DATA.predictions, folder).read_text())
    for record in truth["annotations"]:
        record["segmentation"] = triangle(record)
    return truth, results


def triangle(record):
    x, y, width, height = record["bbox"]
    return [[x, y, x + width, y, x, y + height]]


def mask(record):
    [code] = coco_mask.frPyObjects(triangle(record), 480, 640)
    return {"size": code["size"], "counts": code["counts"].decode()}


@pytest.mark.parametrize("name", ["coco results", "coco lines", "coco", "csv", "createml"])
def test_each_format_gives_the_same(name, in_pieces, tmp_path):
    truth = writers.coco(DATA, DATA.objects, tmp_path / "truth")
    found = writers.PREDICTION_WRITERS[name](DATA, DATA.predictions, tmp_path / "found")
    assert in_pieces(truth, found).json() == whole(truth, found).json()


@pytest.mark.parametrize("geometry", [[], ["--geometry", "mask"]])
@pytest.mark.parametrize("form", ["masks", "masks and boxes", "mixed"])
def test_masks_give_the_same(form, geometry, in_pieces, tmp_path):
    truth, results = coco(tmp_path)
    for row, record in enumerate(results):
        record["segmentation"] = triangle(record) if form == "mixed" and row % 5 == 3 else mask(record)
        if form == "masks" or (form == "mixed" and row % 3):
            del record["bbox"]
    pair = save(tmp_path / "t.json", truth), save(tmp_path / "p.json", results)
    found = in_pieces(*pair, *geometry).json()
    assert found == de.evaluate(truth, results, geometry=next(iter(geometry[1:]), None), resamples=0).to_dict()
    assert ("masks-not-used" in codes(found)) == (not geometry)


@pytest.mark.parametrize("order", ["images annotations categories", "annotations categories images"])
@pytest.mark.parametrize("extra", ["", "nested list", "list in a record", "decoy"])
def test_annotations_are_found_anywhere_in_the_document(order, extra, in_pieces, tmp_path):
    truth, results = coco(tmp_path)
    expected = whole(save(tmp_path / "t.json", truth), found := save(tmp_path / "p.json", results)).json()
    document = {
        "nested list": {"info": {"annotations": truth["annotations"][:40]}},
        "decoy": {"info": "annotations"},
    }.get(extra, {}) | {key: truth[key] for key in order.split()}
    for record in truth["annotations"][20:] * (extra == "list in a record"):
        record["attributes"] = [{"name": "a"}, {"name": "b"}]
    assert in_pieces(save(tmp_path / "t.json", "\ufeff" + json.dumps(document, indent=1)), found).json() == expected


@pytest.mark.parametrize("row", [0, 61, 119])
@pytest.mark.parametrize("fault", [{"bbox": [1, 2, 3]}, {"score": None}, {"bbox": None}, {"image_id": 99}])
def test_a_fault_is_named_alike(row, fault, in_pieces, tmp_path):
    truth, results = coco(tmp_path)
    results[row] |= fault
    pair = save(tmp_path / "t.json", truth), save(tmp_path / "p.json", results)
    outcome = in_pieces(*pair)
    assert outcome == whole(*pair) and f"record {row + 1}" in outcome.err


def test_a_damaged_mask_is_named_alike(in_pieces, tmp_path):
    truth, results = coco(tmp_path)
    results = [record | {"segmentation": mask(record)} for record in results]
    results[70]["segmentation"]["counts"] += "1"
    arguments = save(tmp_path / "t.json", truth), save(tmp_path / "p.json", results), "--geometry", "mask"
    outcome = in_pieces(*arguments)
    assert outcome == whole(*arguments) and "'img_018.jpg', prediction 3" in outcome.err


def test_a_fault_of_the_ground_truth_comes_first(in_pieces, tmp_path):
    found = save(tmp_path / "p.json", [record | {"bbox": [1]} for record in coco(tmp_path)[1]])
    assert "absent.json" in in_pieces(tmp_path / "absent.json", found).err


@pytest.mark.filterwarnings("ignore:__array__ implementation")
def test_an_accumulator_keeps_the_segments_of_a_file_for_its_second_geometry(tmp_path):
    truth, _ = coco(tmp_path)
    accumulator = de.Accumulator(save(tmp_path / "t.json", truth), geometries=["box", "mask"])
    first = [record for record in truth["annotations"] if record["image_id"] == 1]
    masks = [coco_mask.decode(mask(record)) for record in first]
    boxes = np.array([record["bbox"] for record in first]) @ [[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]]
    labels = [record["category_id"] for record in first]
    accumulator.update({1: {"boxes": boxes, "labels": labels, "scores": [0.9] * len(first), "masks": np.array(masks)}})
    assert accumulator.compute("mask").map == pytest.approx(1)
