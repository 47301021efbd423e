"""Synthetic scenes, the ways in which a model can be bad at them, and both as COCO, YOLO, text and batches."""

import contextlib
import io
from dataclasses import dataclass

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import detect_eval as de
from tests.formats.scenes import save

SIZE = np.array([640, 480])
CLASSES = ["cat", "dog", "fox"]


@dataclass(frozen=True)
class Boxes:
    image: np.ndarray
    label: np.ndarray
    box: np.ndarray
    score: np.ndarray = None


def objects(kind, rng, images=30):
    image = np.repeat(np.arange(images), {"scattered": 3, "video": 2}.get(kind, 1))
    low, high = {"large": (0.75, 0.95), "centred": (0.4, 0.6)}.get(kind, (0.1, 0.3))
    sides = rng.uniform(low, high, (len(image), 2)) * SIZE
    corner = rng.uniform(*((0.4, 0.6) if kind == "centred" else (0, 1)), sides.shape) * (SIZE - sides)
    label = rng.integers(0, 3, len(image))
    if kind == "video":
        sides, label = np.tile(sides[:2], (images, 1)), np.tile([0, 1], images)
        corner = np.tile([[5, 20], [60, 300]], (images, 1)) + image[:, None] * np.array([360 / images, 0])
    return Boxes(image, label, np.hstack([corner, sides]).round(1))


def predictions(model, true, rng):
    box = true.box + rng.normal(0, 0.02, true.box.shape) * np.tile(true.box[:, 2:], 2)
    image, label = true.image, true.label
    if model in ("untrained", "anchors"):
        image = np.repeat(np.arange(image.max() + 1), 8)
        sides = rng.uniform(*((0.3, 0.8) if model == "anchors" else (0.05, 0.5)), (len(image), 2)) * SIZE
        centre = rng.uniform(*((0.4, 0.6) if model == "anchors" else (0.1, 0.9)), sides.shape) * SIZE
        box, label = np.hstack([centre - sides / 2, sides]), rng.integers(rng.integers(2), 3, len(image))
    elif model == "collapsed":
        label = np.full(len(label), rng.integers(3))
    elif model == "lagging":
        image = (image + 1) % (image.max() + 1)
    elif model == "shuffled":
        image = rng.permutation(image.max() + 1)[image]
    elif model == "shrunken":
        box = box + np.tile(box[:, 2:], 2) * np.array([*[rng.choice([0, 0.1])] * 2, -0.2, -0.2])
    elif model == "shifted":
        box = box + np.append(rng.uniform(-0.2, 0.2, 2), [0, 0]) * np.tile(box[:, 2:], 2)
    if rng.random() < 0.5:
        low, high = box[:, :2].clip(0, SIZE - 2), (box[:, :2] + box[:, 2:]).clip(2, SIZE)
        box = np.hstack([low, high - low])
    score = (rng.permutation(len(image)) + 1) / (len(image) + 1)
    return Boxes(image, label, box.round(3), score.round(5))


def coco_truth(true):
    rows = zip(true.image.tolist(), true.label.tolist(), true.box.tolist(), strict=True)
    return {
        "images": [
            {"id": image + 1, "file_name": f"im{image:03}.jpg", "width": 640, "height": 480}
            for image in range(true.image.max() + 1)
        ],
        "categories": [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)],
        "annotations": [
            {
                "id": id_,
                "image_id": image + 1,
                "category_id": label + 1,
                "bbox": box,
                "area": box[2] * box[3],
                "iscrowd": 0,
            }
            for id_, (image, label, box) in enumerate(rows, 1)
        ],
    }


def coco_results(found):
    rows = zip(found.image.tolist(), found.label.tolist(), found.box.tolist(), found.score.tolist(), strict=True)
    return [{"image_id": i + 1, "category_id": label + 1, "bbox": box, "score": score} for i, label, box, score in rows]


def pycocotools(truth, results, **params):
    with contextlib.redirect_stdout(io.StringIO()):
        labels = COCO()
        labels.dataset = truth
        labels.createIndex()
        evaluation = COCOeval(labels, labels.loadRes([dict(record) for record in results]), "bbox")
        vars(evaluation.params).update(params)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats


def corners(box):
    return np.hstack([box[:, :2], box[:, :2] + box[:, 2:]])


def text_folder(folder, boxes, columns):
    for image in np.unique(boxes.image):
        rows = (" ".join(str(column[row]) for column in columns) for row in np.flatnonzero(boxes.image == image))
        save(folder / f"im{image:03}.txt", "\n".join(rows))
    return folder


def yolo_folder(folder, boxes):
    centres = np.hstack([boxes.box[:, :2] + boxes.box[:, 2:] / 2, boxes.box[:, 2:]]) / np.tile(SIZE, 2)
    return text_folder(folder, boxes, [boxes.label, *centres.T, *([] if boxes.score is None else [boxes.score])])


def evaluate_as(form, true, found, folder):
    options = {"resamples": 0}
    if form == "accumulator":
        accumulator = de.Accumulator(classes=CLASSES, **options)
        for image in range(true.image.max() + 1):
            ours, theirs = (
                {"boxes": corners(boxes.box[boxes.image == image]), "labels": boxes.label[boxes.image == image]}
                for boxes in (true, found)
            )
            accumulator.update([{**theirs, "scores": found.score[found.image == image]}], [ours])
        return accumulator.compute()
    if form == "yolo":
        pair = yolo_folder(folder / "labels", true), yolo_folder(folder / "found", found)
        return de.evaluate(*pair, image_sizes="640x480", classes=CLASSES, **options)
    truth = save(folder / "truth.json", coco_truth(true))
    if form == "coco":
        return de.evaluate(truth, save(folder / "found.json", coco_results(found)), **options)
    names = np.array(CLASSES)
    if form == "text":
        truth = text_folder(folder / "labels", true, [names[true.label], *corners(true.box).T])
    columns = [names[found.label], found.score, *corners(found.box).T]
    return de.evaluate(truth, text_folder(folder / "found", found, columns), **options)
