"""Synthetic populations of images, from which fresh samples can be drawn and whose true scores are known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from detect_eval.arrays import concatenated_ranges, offsets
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

    def flawless(self) -> "Sample":
        """Return the same objects with one correct prediction each, and no other."""
        count = len(self.object_image)
        score = np.random.default_rng(count).uniform(0.5, 1, count)
        return replace(self, image=self.object_image, label=self.object_label, score=score, target=np.arange(count))

    def dataset(self, classes: int) -> Dataset:
        """Return boxes: each object has a position of its own, and FPs lie where there is no object."""

        def boxes(position: np.ndarray) -> np.ndarray:
            return np.column_stack([20.0 * position, np.zeros(len(position)), np.full((len(position), 2), 10.0)])

        never = np.zeros(len(self.object_image), np.bool_)
        return Dataset(
            classes=tuple(f"class {number}" for number in range(classes)),
            images=Images(
                ids=range(self.images),
                names=list(map(str, range(self.images))),
                sizes=np.full((self.images, 2), np.nan),
            ),
            objects=Objects(
                image=self.object_image.astype(np.int32),
                label=self.object_label.astype(np.int32),
                box=boxes(np.arange(len(never))),
                crowd=never,
                ignored=never,
            ),
            predictions=Detections(
                image=self.image.astype(np.int32),
                label=self.label.astype(np.int32),
                box=boxes(self.target),
                score=self.score,
            ),
        )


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
        return self.draw(images, seed).dataset(self.classes)


@dataclass(frozen=True)
class Video:
    """Clips of a population's scenes. A scene lasts some frames, with its boxes; a clip has a hardness of its own."""

    scenes: Population = Population()
    frames_per_scene: int = 1
    hardness: float = 0.8
    """The standard deviation, in logits, by which a clip lowers the scores of TPs. Its clutter rises by half that."""
    jitter: float = 0.4
    """The same for a box's score from frame to frame."""
    drift: float = 0.0
    """If set, hardness wanders within a clip, with this correlation between neighbouring frames."""

    @property
    def classes(self) -> int:
        return self.scenes.classes

    def draw(self, images: int, seed: object) -> Sample:
        """Single frames of as many clips."""
        return self.frames(np.ones(images, np.int64), seed)

    def frames(self, lengths: np.ndarray, seed: object, model: int = 0) -> Sample:
        """Models are equally good, and see the same scenes; which clips they find hard differs."""
        rng, clip = np.random.default_rng([model, *np.ravel(seed)]), np.repeat(np.arange(len(lengths)), lengths)
        scene = np.cumsum(concatenated_ranges(np.zeros_like(lengths), lengths) % self.frames_per_scene == 0) - 1
        still = self.scenes.draw(scene[-1] + 1, [1, 1, *np.ravel(seed)])
        hardness = rng.normal(0, self.hardness, len(clip) if self.drift else len(lengths))
        hardness = hardness if self.drift else hardness[clip]
        for frame in np.flatnonzero(np.diff(clip) == 0) if self.drift else ():
            hardness[frame + 1] = self.drift * hardness[frame] + np.sqrt(1 - self.drift**2) * hardness[frame + 1]

        def repeated(of_row: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            """For the boxes of all frames: the frame and the row; and per frame, what to add to a row to get a box."""
            edges = np.searchsorted(of_row, np.arange(still.images + 1))
            start, count = edges[scene], np.diff(edges)[scene]
            return (
                np.repeat(np.arange(len(scene)), count),
                concatenated_ranges(start, count),
                offsets(count)[:-1] - start,
            )

        (object_image, objects, shift), (image, rows, _) = repeated(still.object_image), repeated(still.image)
        score, is_tp = still.score[rows], still.target[rows] >= 0
        logit = np.log(score / (1 - score)) + np.where(is_tp, -1, 0.5) * hardness[image]
        score = 1 / (1 + np.exp(-rng.normal(logit, self.jitter)))
        target = np.where(is_tp, still.target[rows] + shift[image], -1)
        return Sample(len(clip), object_image, still.object_label[objects], image, still.label[rows], score, target)

    def dataset(self, lengths: np.ndarray, seed: object, *, declared: bool = True, model: int = 0) -> Dataset:
        """The frames are numbered straight through. Only if `declared` do they have a "video_id"."""
        dataset = self.frames(np.asarray(lengths), seed, model).dataset(self.classes)
        fields = {"video_id": np.repeat(np.arange(len(lengths)), lengths).tolist()} if declared else {}
        return replace(dataset, images=replace(dataset.images, fields=fields))


def of_units(dataset: Dataset, units: Sequence[np.ndarray], *, declared: bool = True) -> Dataset:
    """Return some images of a data set, numbered straight through. They may repeat.

    Each unit lists the images of one clip, or a single image. If `declared`, clips get a "video_id".
    """
    source = np.concatenate(units)

    def rows(boxes):
        edges = np.searchsorted(boxes.image, np.arange(len(dataset.images) + 1))
        counts = np.diff(edges)[source]
        image = np.repeat(np.arange(len(source), dtype=np.int32), counts)
        return replace(boxes.take(concatenated_ranges(edges[source], counts)), image=image)

    ids, lengths = range(len(source)), list(map(len, units))
    fields = {"video_id": np.repeat(np.arange(len(units)), lengths).tolist()} if declared and max(lengths) > 1 else {}
    images = Images(ids=ids, names=list(map(str, ids)), sizes=dataset.images.sizes[source], fields=fields)
    return replace(dataset, images=images, objects=rows(dataset.objects), predictions=rows(dataset.predictions))


def clip_lengths(clips: int, frames: int, sigma: float, seed: object) -> np.ndarray:
    """About so many frames in all. Lengths are log-normal: at `sigma` 1, the longest of 30 is 60 times the least."""
    share = np.exp(np.random.default_rng([2, 2, *np.ravel(seed)]).normal(0, sigma, clips))
    return np.maximum(np.rint(share / share.sum() * frames), 1).astype(np.int64)


@dataclass(frozen=True)
class Truth:
    """What thresholds really give, from a pool of images so large that its own error is negligible."""

    population: Population | Video
    images: int = POOL_IMAGES

    @cached_property
    def _pool(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """TPs and FPs as sorted keys of class and score; and each class's objects."""
        pool = self.population.draw(self.images, 2**31)
        key, is_tp = 2 * pool.label + pool.score, pool.target >= 0
        return (
            np.sort(key[is_tp]),
            np.sort(key[~is_tp]),
            np.bincount(pool.object_label, minlength=self.population.classes),
        )

    def at(self, threshold: float | np.ndarray) -> ClassCounts:
        *keys, objects = self._pool
        base = 2 * np.arange(len(objects))
        tp, fp = (np.searchsorted(key, base + 1.5) - np.searchsorted(key, base + threshold) for key in keys)
        return ClassCounts(tp, fp, objects - tp)
