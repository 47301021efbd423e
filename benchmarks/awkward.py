"""Shapes of data that make other evaluators go quadratic."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.files import write_coco
from benchmarks.synthetic import WORKLOADS, Workload, generate
from benchmarks.timing import COMMAND, print_table, run_process, shown, with_children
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
    "one image, 20,000 objects, 50,000 predictions": one_crowded_image,
    "3,000 predictions on one object": lambda: stacked(3_000, 1),
    "3,000 predictions on 1,000 objects, all on one spot": lambda: stacked(3_000, 1_000),
    "500,000 predictions, all scores equal": equal_scores,
    "500,000 predictions, 13,000 classes": many_classes,
    "50,000 predictions, a million empty images": mostly_empty,
}


def awkward(folder: Path) -> None:
    rows = []
    for name, make in SHAPES.items():
        command = [*COMMAND, "run", *write_coco(make(), folder, polygons=False)]
        commands = [*command, "--json"], [*command, "-o", folder / "awkward"]
        runs = [with_children(run_process(each), each) for each in commands]
        rows.append([name, *(cell for run in runs for cell in (shown(run.seconds), f"{run.peak_bytes / 1e9:.2f}"))])
    print_table("Awkward shapes, whole process", ["", "--json, s", "GB", "-o, s", "GB"], rows)
