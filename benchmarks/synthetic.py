"""Seeded synthetic data sets that look like a detector's output."""

from dataclasses import dataclass

import numpy as np

from detect_eval.data.dataset import Dataset, Detections, Images, Objects


@dataclass(frozen=True)
class Workload:
    images: int
    classes: int
    objects_per_image: float
    predictions_per_image: int
    object_side: float = 70.0
    """The median side of an object, in pixels."""
    side_spread: float = 0.9
    image_size: tuple[int, int] = (640, 480)
    crowd_share: float = 0.01


WORKLOADS = {
    "small": Workload(500, 80, 7.3, 100),
    "coco": Workload(5_000, 80, 7.3, 100),
    "dense": Workload(2_000, 1, 150, 300, object_side=60, side_spread=0.35, image_size=(1920, 1080), crowd_share=0),
    "long-tail": Workload(5_000, 1_203, 12, 200, crowd_share=0),
    "coco-x10": Workload(50_000, 80, 7.3, 100),
}


def generate(workload: Workload, seed: int = 0) -> Dataset:
    """Objects whose classes follow Zipf's law and cluster by image; and for each image a fixed number of predictions.

    Most objects are found, some under the next class's name, and many again with a looser box and a lower score.
    Low-scoring clutter fills the rest, a third of it in the image's own classes. Scores are float32 values, boxes have
    two decimals, and each image's predictions are listed by falling score.
    """
    rng = np.random.default_rng(seed)
    share = 1 / np.arange(1, workload.classes + 1)
    share /= share.sum()
    theme = rng.choice(workload.classes, (workload.images, 3), p=share)

    def labels(image: np.ndarray, themed: float) -> np.ndarray:
        anywhere = rng.choice(workload.classes, len(image), p=share)
        return np.where(rng.random(len(image)) < themed, theme[image, rng.integers(3, size=len(image))], anywhere)

    def boxes(count: int) -> np.ndarray:
        side = workload.object_side * np.exp(rng.normal(0, workload.side_spread, (count, 1)))
        size = np.clip(side * np.exp(rng.normal(0, 0.25, (count, 2))), 4, np.array(workload.image_size) * 0.95)
        return np.hstack([rng.random((count, 2)) * (workload.image_size - size), size])

    every_image = np.arange(workload.images)
    image = np.repeat(every_image, rng.poisson(workload.objects_per_image, workload.images))
    label, box = labels(image, 0.8), boxes(len(image)).round(2)
    crowd = rng.random(len(image)) < workload.crowd_share
    objects = Objects(image=image.astype(np.int32), label=label.astype(np.int32), box=box, crowd=crowd, ignored=crowd)

    found = np.flatnonzero(rng.random(len(image)) < np.where(box[:, 2] * box[:, 3] < 32**2, 0.7, 0.92))
    source = np.concatenate([found, np.repeat(np.arange(len(image)), rng.poisson(0.9, len(image)))])
    is_first = np.arange(len(source)) < len(found)
    error = rng.normal(0, 1, (len(source), 4)) * np.where(is_first, 0.06, 0.18)[:, None]
    near = np.hstack([box[source, :2] + error[:, :2] * box[source, 2:], box[source, 2:] * np.exp(error[:, 2:])])
    mistaken = rng.random(len(source)) < np.where(is_first, 0.08, 0.3)
    logit = rng.normal(np.where(is_first, 1.5, -1.5) - mistaken - 3 * np.abs(error).mean(axis=1), 1.2)

    clutter = np.repeat(every_image, workload.predictions_per_image)
    on_image = np.concatenate([image[source], clutter])
    logit = np.concatenate([logit, rng.normal(-4.2, 1.4, len(clutter))])
    # The predictions near objects come first, and clutter fills the rest.
    order = np.argsort(on_image, kind="stable")
    start = np.searchsorted(on_image[order], every_image)
    rows = order[(start[:, None] + np.arange(workload.predictions_per_image)).ravel()]
    rows = rows[np.lexsort((-logit[rows], on_image[rows]))]
    predictions = Detections(
        image=on_image[rows].astype(np.int32),
        label=np.concatenate([(label[source] + mistaken) % workload.classes, labels(clutter, 0.33)])[rows].astype(
            np.int32
        ),
        box=np.vstack([near, boxes(len(clutter))])[rows].round(2),
        score=(1 / (1 + np.exp(-logit[rows]))).astype(np.float32).astype(np.float64),
    )
    images = Images(
        ids=list(range(1, workload.images + 1)),
        names=[f"{number:012}.jpg" for number in range(1, workload.images + 1)],
        sizes=np.tile(np.array(workload.image_size, np.float64), (workload.images, 1)),
    )
    classes = tuple(f"class {number}" for number in range(1, workload.classes + 1))
    return Dataset(classes=classes, images=images, objects=objects, predictions=predictions)
