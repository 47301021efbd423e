"""Small scenes, by hand or from a seed, in the forms that the engine, the reference and pycocotools take."""

import contextlib
import io
import random

import numpy as np

import detect_eval as de
from tests.reference import Box

CLASSES = ("cat", "dog", "fox")


def box(label, x1, y1, x2, y2, score=None, *, image=0, crowd=False, ignored=False):
    return Box(image, CLASSES.index(label), (x1, y1, x2 - x1, y2 - y1), score, crowd, ignored or crowd)


def coco_pair(objects, predictions, images=None):
    """A COCO ground-truth dict and a results list. Ids count from 1."""
    images = images or 1 + max((item.image for item in [*objects, *predictions]), default=0)

    def record(item):
        return {"image_id": item.image + 1, "category_id": item.label + 1, "bbox": list(item.xywh)}

    truth = {
        "info": {},
        "images": [{"id": n + 1, "file_name": f"{n + 1}.jpg", "width": 400, "height": 400} for n in range(images)],
        "categories": [{"id": n + 1, "name": name} for n, name in enumerate(CLASSES)],
        "annotations": [
            record(item)
            | {"id": n + 1, "area": item.xywh[2] * item.xywh[3], "iscrowd": int(item.crowd)}
            | ({"ignore": 1} if item.ignored and not item.crowd else {})
            for n, item in enumerate(objects)
        ],
    }
    return truth, [record(item) | {"score": item.score} for item in predictions]


def evaluate(objects, predictions, **options):
    return de.evaluate(*coco_pair(objects, predictions), **options)


def cells(matrix):
    """The non-zero cells by names, with None for the background."""
    return {(cell.predicted, cell.truth): cell.boxes for cell in matrix.cells()}


def named(reference_cells):
    names = dict(enumerate(CLASSES))
    return {(names.get(row), names.get(column)): count for (row, column), count in reference_cells.items()}


def random_scene(seed, *, difficult=True, most_predictions=14):
    """Boxes on a coarse grid and scores from a short list, so that ties of every kind are common."""
    rng = random.Random(seed)
    unit, classes = rng.choice([1, 8, 16, 0.1]), rng.randint(1, 3)
    scores = [round(rng.random(), 2) for _ in range(rng.choice([2, 6, 40]))]
    objects, predictions = [], []

    def anywhere():
        return rng.randint(0, 6), rng.randint(0, 6), rng.randint(1, 9), rng.randint(1, 9)

    for image in range(rng.randint(1, 4)):
        positions = [anywhere() for _ in range(rng.choice([0, 1, 3, 7]))]
        positions += positions[: rng.randint(0, 2)]
        for position in positions:
            crowd = rng.random() < 0.12
            ignored = crowd or (difficult and rng.random() < 0.12)
            objects.append(Box(image, rng.randrange(classes), tuple(unit * v for v in position), None, crowd, ignored))
        for _ in range(rng.choice([0, 3, most_predictions])):
            position = rng.choice(positions) if positions and rng.random() < 0.8 else anywhere()
            moved = tuple(unit * max(v + rng.choice([0, 0, 0, 1, -1]), 1) for v in position)
            predictions.append(Box(image, rng.randrange(classes), moved, rng.choice(scores)))
    rng.shuffle(objects)
    rng.shuffle(predictions)
    return objects, predictions


def pycocotools_eval(truth, results, kind="bbox"):
    """The twelve numbers (NaN for -1), and the evaluator."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = truth | {"annotations": [a | {"id": n + 1} for n, a in enumerate(truth["annotations"])]}
        coco.createIndex()
        evaluator = COCOeval(coco, coco.loadRes([dict(result) for result in results]), kind)
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return np.where(evaluator.stats < 0, np.nan, evaluator.stats), evaluator
