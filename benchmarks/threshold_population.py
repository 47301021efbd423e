"""Synthetic populations of images, from which fresh samples can be drawn and whose true scores are known."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detect_eval.data.dataset import Dataset, Detections, Images, Objects
from detect_eval.metrics.counts import ClassCounts

POOL_IMAGES = 400_000


@dataclass(frozen=True)
class Sample:
    images: int
    object_image: np.ndarray
    object_label: np.ndarray
    image: np.ndarray
    label: np.ndarray
    score: np.ndarray
    target: np.ndarray
    """The object that each prediction lies on, or -1."""


@dataclass(frozen=True)
class Population:
    """A detector that finds 92% of objects, and scores its clutter lower. Classes follow Zipf's law.

    A share of its confident boxes is misplaced whatever the score, which puts a ceiling on precision.
    """

    classes: int = 5
    objects_per_image: float = 4.0
    misplaced: float = 0.06
    clustered: bool = False
    """Most misplaced boxes fill whole images, scores rise and fall by image, and clutter comes in bursts."""
    class_spread: float = 0.0
    """The standard deviation of a shift, in logits, of all the scores of a class."""

    def draw(self, images: int, seed: object) -> Sample:
        rng, share = np.random.default_rng(seed), 1 / np.arange(1, self.classes + 1)
        every_image, share = np.arange(images), share / share.sum()
        object_image = np.repeat(every_image, rng.poisson(self.objects_per_image * rng.gamma(3, 1 / 3, images)))
        object_label = rng.choice(self.classes, len(object_image), p=share)
        found = np.flatnonzero(rng.random(len(object_image)) < 0.92)
        risk, hardness, bursts = np.full(images, self.misplaced), np.zeros(images), np.ones(images)
        if self.clustered:
            risk = np.where(rng.random(images) < 0.8 * self.misplaced, 1, 0.2 * self.misplaced)
            hardness, bursts = rng.normal(0, 0.6, images), rng.gamma(0.5, 2, images)
        target = np.where(rng.random(len(found)) < risk[object_image[found]], -1, found)
        clutter = np.repeat(every_image, rng.poisson(1.5 * self.objects_per_image * bursts))

        label = np.concatenate([object_label[found], rng.choice(self.classes, len(clutter), p=share)])
        logit = np.concatenate(
            [rng.normal(1.2 - hardness[object_image[found]], 1.3), rng.normal(-2 + hardness[clutter] / 2, 1.2)]
        )
        logit += np.random.default_rng(self.classes).normal(0, self.class_spread, self.classes)[label]
        image, target = np.concatenate([object_image[found], clutter]), np.append(target, np.full(len(clutter), -1))
        order = np.argsort(image, kind="stable")
        score = 1 / (1 + np.exp(-logit[order]))
        return Sample(images, object_image, object_label, image[order], label[order], score, target[order])

    def dataset(self, images: int, seed: object) -> Dataset:
        """A sample as boxes: each object has a place of its own, and false alarms lie where there is none."""
        sample = self.draw(images, seed)

        def boxes(place: np.ndarray) -> np.ndarray:
            return np.column_stack([20.0 * place, np.zeros(len(place)), np.full((len(place), 2), 10.0)])

        never = np.zeros(len(sample.object_image), np.bool_)
        return Dataset(
            classes=tuple(f"class {number}" for number in range(self.classes)),
            images=Images(ids=range(images), names=list(map(str, range(images))), sizes=np.full((images, 2), np.nan)),
            objects=Objects(
                image=sample.object_image.astype(np.int32),
                label=sample.object_label.astype(np.int32),
                box=boxes(np.arange(len(never))),
                crowd=never,
                ignored=never,
            ),
            predictions=Detections(
                image=sample.image.astype(np.int32),
                label=sample.label.astype(np.int32),
                box=boxes(sample.target),
                score=sample.score,
            ),
        )


@dataclass(frozen=True)
class Truth:
    """What thresholds really give, from a pool of images so large that its own error is negligible."""

    population: Population
    images: int = POOL_IMAGES

    @cached_property
    def _pool(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Hits and false alarms as sorted keys of class and score; and each class's objects."""
        pool = self.population.draw(self.images, 2**31)
        key, hit = 2 * pool.label + pool.score, pool.target >= 0
        return np.sort(key[hit]), np.sort(key[~hit]), np.bincount(pool.object_label, minlength=self.population.classes)

    def at(self, threshold: float | np.ndarray) -> ClassCounts:
        *keys, objects = self._pool
        base = 2 * np.arange(len(objects))
        tp, fp = (np.searchsorted(key, base + 1.5) - np.searchsorted(key, base + threshold) for key in keys)
        return ClassCounts(tp, fp, objects - tp)
