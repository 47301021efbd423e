"""Shapes of data that make other evaluators go quadratic."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.files import write_coco
from benchmarks.synthetic import WORKLOADS, Workload, generate
from benchmarks.timing import COMMAND, Table, run_once, shown
from benchmarks.workloads import cached
from detect_eval.data.dataset import Dataset, Images


def one_crowded_image() -> Dataset:
    return generate(
        replace(
            WORKLOADS["dense"],
            images=1,
            objects_per_image=20_000,
            predictions_per_image=50_000,
            image_size=(20_000, 20_000),
        )
    )


def stacked(predictions: int, objects: int) -> Dataset:
    """Every box nearly on the same spot."""
    dataset, rng = generate(Workload(1, 1, 20, predictions, crowd_share=0)), np.random.default_rng(0)
    sides = dataset.objects.take(np.zeros(objects, np.int64)), dataset.predictions
    true, found = (replace(rows, box=rng.normal(100, 2, (len(rows), 4)).round(2)) for rows in sides)
    return replace(dataset, objects=true, predictions=found)


def chain(boxes: int, label: int = 0) -> Dataset:
    """Each prediction prefers the object that the one before it takes, so no match is known until that one's is."""
    dataset = generate(Workload(1, 2, 20, boxes, crowd_share=0))
    box = np.array([0.0, 0, 20, 20]) + np.arange(boxes)[:, None] * [4, 0, 0, 0] + 2
    labels = np.zeros(boxes, np.int32)
    objects = replace(dataset.objects.take(labels), box=box, label=labels)
    predictions = replace(dataset.predictions, box=box - [2.2, 0, 0, 0], label=labels + label)
    images = replace(dataset.images, sizes=np.array([[4.0 * boxes + 30, 30]]))
    return replace(dataset, images=images, objects=objects, predictions=predictions)


def equal_scores() -> Dataset:
    dataset = generate(WORKLOADS["coco"])
    return replace(dataset, predictions=replace(dataset.predictions, score=np.full(len(dataset.predictions), 0.5)))


def many_classes(images: int = 5_000) -> Dataset:
    return generate(replace(WORKLOADS["coco"], images=images, classes=13_000))


def mostly_empty() -> Dataset:
    ids = range(1, 1_000_501)
    images = Images(ids=ids, names=[f"{number}.jpg" for number in ids], sizes=np.full((len(ids), 2), 640.0))
    return replace(generate(WORKLOADS["small"]), images=images)


SHAPES = {
    "crowded": ("One image with 20,000 objects and 50,000 predictions", one_crowded_image),
    "pile": ("3,000 predictions and 1,000 objects on one spot", lambda: stacked(3_000, 1_000)),
    "chain": ("80,000 boxes of the wrong class, each overlapping the next", lambda: chain(80_000, label=1)),
    "ties": ("500,000 predictions with equal scores", equal_scores),
    "classes": ("500,000 predictions in 13,000 classes", many_classes),
    "empty": ("50,000 predictions and a million empty images", mostly_empty),
}


def awkward(data: Path) -> Iterator[Table]:
    rows = []
    for name, (description, make) in SHAPES.items():
        folder = cached(data / f"awkward-{name}", lambda folder, make=make: write_coco(make(), folder, polygons=False))
        # The chain's wrong class would otherwise be refused as a shifted class number.
        files = folder / "truth.json", folder / "results.json"
        run = run_once([*COMMAND, "run", *files, "--json", "--class-numbering", "id"])
        rows.append([description, shown(run and run.seconds)])
    yield Table("awkward", ["Input", "Seconds"], rows)
