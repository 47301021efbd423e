"""Large workloads made by repeating public pairs of labels and predictions, with a little noise on each copy.

Unlike the synthetic workloads, they have a real detector's near-duplicate boxes, number formats and ragged masks.
DETECT_EVAL_REAL_DATA names the folder of the pairs, as it does for the tests.
"""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from pycocotools import mask as coco_mask

import detect_eval as de
from benchmarks import files
from tests.real_data import REAL

# The standard deviations of the noise: as a share of a box's size, on the logit of a score, and in pixels for a mask.
_BOX_NOISE, _SCORE_NOISE, _MASK_NOISE = 0.02, 0.2, 3.0

Results = Callable[[int, np.random.Generator], list[dict]]
"""Returns one copy's results, given the number that is added to its image ids."""


def detectron2_boxes(folder: Path, predictions: int) -> None:
    """Medical waste: 77 boxes per image, as float32 numbers written in full. The labels have polygons."""
    truth, results = _load("d2-medwaste", "data/test/_annotations.coco.json", "output/coco_instances_results.json")
    _write(folder, truth, predictions // len(results), lambda offset, rng: _with_noise(results, offset, rng))


def ultralytics_boxes(folder: Path, predictions: int) -> None:
    """Laboratory equipment: 300 boxes per image, rounded and with a file name each, as Ultralytics saves them."""
    pair = REAL / "ultra-deeplabscan"
    paths = pair / "valid/labels", pair / "runs/detect/val4/predictions.json"
    dataset = de.evaluate(*paths, classes=pair / "data.yaml", image_sizes=pair / "image_sizes.csv").details.dataset
    truth = files.coco_truth(dataset)
    number = {id_: index for index, id_ in enumerate(dataset.images.ids, 1)}
    truth["images"] = [image | {"id": number[image["id"]]} for image in truth["images"]]
    results = files.coco_records(dataset.predictions, score=dataset.predictions.score)

    def named(image_id: int) -> dict:
        return {"image_id": image_id, "file_name": _file_name(image_id)}

    def copy(offset: int, rng: np.random.Generator) -> list[dict]:
        return [named(result["image_id"]) | result for result in _with_noise(results, offset, rng, decimals=(3, 5))]

    _write(folder, truth, predictions // len(results), copy)


def detectron2_masks(folder: Path, predictions: int) -> None:
    """Brain tumours: Mask R-CNN's masks beside their boxes, three per image."""
    names = "valid/_annotations.coco.json", "coco_eval/coco_instances_results.json"
    truth, results = _load("d2-braintumor-segm", *names)
    _write(folder, truth, predictions // len(results), _masks(results))


def coco_masks(folder: Path, predictions: int) -> None:
    """100 images of COCO with the COCO API's example masks. Each is repeated 8 times, which gives 59 per image."""
    names = "instances_val2014_100.json", "instances_val2014_fakesegm100_results.json"
    truth, results = _load("cocoapi-fake100", *names)
    results = [
        result | {"bbox": coco_mask.toBbox(result["segmentation"]).tolist(), "score": result["score"] / 2**repeat}
        for result in results
        for repeat in range(8)
    ]
    _write(folder, truth, predictions // len(results), _masks(results))


def _load(pair: str, *names: str) -> Iterator:
    return (json.loads((REAL / pair / name).read_text()) for name in names)


def _file_name(image_id: int) -> str:
    return f"{image_id:012}.jpg"


def _with_noise(
    results: list[dict], offset: int, rng: np.random.Generator, decimals: tuple[int, int] | None = None
) -> list[dict]:
    box = np.array([result["bbox"] for result in results])
    box += rng.normal(0, _BOX_NOISE, box.shape) * box[:, [2, 3, 2, 3]]
    score = np.clip([result["score"] for result in results], 1e-6, 1 - 1e-6)
    score = 1 / (1 + (1 - score) / score * np.exp(rng.normal(0, _SCORE_NOISE, len(score))))
    if decimals:
        box, score = box.round(decimals[0]), score.round(decimals[1])
    else:
        box, score = box.astype(np.float32), score.astype(np.float32)
    return [
        result | {"image_id": result["image_id"] + offset, "bbox": own_box, "score": own_score}
        for result, own_box, own_score in zip(results, box.tolist(), score.tolist(), strict=True)
    ]


def _masks(results: list[dict]) -> Results:
    def runs_of(code: dict) -> list[int]:
        pixels = coco_mask.decode(code).ravel(order="F")
        return np.diff(np.flatnonzero(np.diff(pixels, prepend=0)), prepend=0, append=len(pixels)).tolist()

    all_runs = [runs_of(result["segmentation"]) for result in results]

    def copy(offset: int, rng: np.random.Generator) -> list[dict]:
        moved = _with_noise(results, offset, rng)
        shifts = rng.normal(0, _MASK_NOISE, (len(results), 2)).astype(int).tolist()
        for result, runs, (right, down) in zip(moved, all_runs, shifts, strict=True):
            height, width = result["segmentation"]["size"]
            # Lengthening the first run and shortening the last moves the mask.
            shift = right * height + down
            if len(runs) > 1 and len(runs) % 2 and -runs[0] < shift < runs[-1]:
                shifted = {"size": [height, width], "counts": [runs[0] + shift, *runs[1:-1], runs[-1] - shift]}
                counts = coco_mask.frPyObjects(shifted, height, width)["counts"].decode()
                result["segmentation"] = {"size": [height, width], "counts": counts}
        return moved

    return copy


def _write(folder: Path, truth: dict, copies: int, results: Results) -> None:
    """Write the copies as truth.json and results.json. Each has image ids of its own."""
    rng, step = np.random.default_rng(0), max(image["id"] for image in truth["images"]) + 1
    offsets = range(1, 1 + copies * step, step)
    images = [
        image | {"id": image["id"] + offset, "file_name": _file_name(image["id"] + offset)}
        for offset in offsets
        for image in truth["images"]
    ]
    annotations = [
        annotation | {"image_id": annotation["image_id"] + offset}
        for offset in offsets
        for annotation in truth["annotations"]
    ]
    for number, annotation in enumerate(annotations, 1):
        annotation["id"] = number
    # hotcoco refuses the "info" of Roboflow's files, whose year is text.
    tiled = truth | {"info": {}, "licenses": [], "images": images, "annotations": annotations}
    files.write_pair(folder, tiled, (results(offset, rng) for offset in offsets))
