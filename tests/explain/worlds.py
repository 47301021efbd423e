"""Synthetic data sets in which the test decides which objects are missed."""

import csv
from dataclasses import dataclass

import numpy as np

from detect_eval.data.dataset import Dataset, Detections, Images, Objects
from detect_eval.evaluation import evaluate_dataset
from detect_eval.options.run import Options


@dataclass
class World:
    """Six objects an image, well apart. `night`, `camera` and `altitude` are per image and the rest per object."""

    rng: np.random.Generator
    image: np.ndarray
    label: np.ndarray
    side: np.ndarray
    night: np.ndarray
    camera: np.ndarray
    altitude: np.ndarray

    @classmethod
    def of(cls, seed, images=400):
        rng = np.random.default_rng(seed)
        count = 6 * images
        per_object = np.repeat(np.arange(images), 6), rng.integers(5, size=count), rng.uniform(8, 80, count)
        per_image = np.arange(images) < 0.4 * images, rng.integers(6, size=images), rng.uniform(10, 120, images)
        return cls(rng, *per_object, *per_image)

    def by_chance(self, chance):
        return self.rng.random(len(self.image)) < chance

    def evaluate(self, folder, missed, false_alarm=None):
        """Each object that is not `missed` is found exactly. One flagged in `false_alarm` has a stray box too."""
        images, column = len(self.night), np.arange(len(self.image)) % 6
        box = np.column_stack([100.0 * column + 5, self.rng.uniform(0, 500, len(column)), self.side, self.side])
        none = np.zeros(len(column), bool)
        image, label = self.image.astype(np.int32), self.label.astype(np.int32)
        strays = np.flatnonzero(none if false_alarm is None else false_alarm)
        rows = np.concatenate([np.flatnonzero(~missed), strays])
        predicted = np.vstack([box[~missed], box[strays]])
        predicted[len(rows) - len(strays) :, 1] = (box[strays, 1] + 250) % 500
        dataset = Dataset(
            classes=tuple("abcde"),
            images=Images(
                ids=list(range(images)), names=[f"{n}.jpg" for n in range(images)], sizes=np.full((images, 2), 640.0)
            ),
            objects=Objects(image=image, label=label, box=box, crowd=none, ignored=none),
            predictions=Detections(
                image=image[rows], label=label[rows], box=predicted, score=np.full(len(rows), 0.9)
            ).sorted_by_image(),
        )
        with (folder / "metadata.csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["file_name", "uuid", "serial", "time", "camera", "altitude"])
            for n in range(images):
                time = "night" if self.night[n] else "day"
                table.writerow([f"{n}.jpg", f"u{n:x}", 7000 + n, time, f"cam{self.camera[n]}", self.altitude[n]])
        return evaluate_dataset(dataset, Options(threshold=0.5, image_metadata=folder / "metadata.csv"))
