"""Resample groups of images as weights on one matching, and turn resampled differences into a verdict."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Floats, Ints, starts_run
from detect_eval.matching.lanes import Matching
from detect_eval.metrics.counts import ClassCounts, Cuts, Ranking
from detect_eval.parallel import thread_map

FOLDS = 5
# A bootstrap over this many random bundles of groups is as good as one over the groups, and its cost stops growing.
_MOST_BUNDLES = 500
_CELLS_AT_ONCE = 1 << 18


@dataclass(frozen=True, eq=False)
class Resampler:
    """Draws whole groups of images, for the bootstrap and for cross-validation alike.

    The groups are dealt at random into *bundles*, one each unless they are many. A resample is a row of weights with
    an entry for each bundle.
    """

    bundle: Ints
    """Per image."""
    bundles: int
    seed: int

    @classmethod
    def of(cls, group: Ints, seed: int) -> "Resampler":
        """From each image's group, numbered from 0. For independent images, that is `np.arange(images)`."""
        order = np.random.default_rng([seed, 0]).permutation(int(group.max(initial=-1)) + 1)
        return cls((order % _MOST_BUNDLES).astype(np.int32).take(group), min(len(order), _MOST_BUNDLES), seed)

    def for_images(self, places: Ints) -> "Resampler":
        """The same draws, for a matching whose images stand at these places among all."""
        return replace(self, bundle=self.bundle.take(places))

    def bootstrap(self, resamples: int) -> Ints:
        """(resamples, bundles): how often each bundle is drawn."""
        drawn = np.random.default_rng([self.seed, 1]).integers(self.bundles, size=(resamples, self.bundles))
        drawn += np.arange(resamples)[:, None] * self.bundles
        return np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)

    def folds(self, repeat: int = 0) -> Ints:
        """(folds, bundles): 1 where a fold holds a bundle, in one round of cross-validation."""
        fold = np.random.default_rng([self.seed, 2, repeat]).permutation(self.bundles) % FOLDS
        return np.eye(FOLDS, dtype=np.int64).take(fold, axis=1)

    def counter(self, ranking: Ranking, thresholds: float | Floats) -> Callable[[Ints], ClassCounts]:
        """A function from rows of weights to (rows, classes) counts, at one threshold or at one for each class."""
        return Cuts.of(ranking, np.arange(len(ranking.objects)), ranking.cut_at(thresholds)).weighted(self.bundle)


def in_blocks(function: Callable[[Ints], NDArray[Any]], weights: Ints, cells_per_row: int) -> NDArray[Any]:
    """`function(weights)`, a few rows at a time so that its tables stay in the processor's cache."""
    rows = max(_CELLS_AT_ONCE // max(cells_per_row, 1), 1)
    return np.concatenate(thread_map(function, (weights[n : n + rows] for n in range(0, len(weights), rows))))


class ImageGroups(Resampler):
    @classmethod
    def of(cls, image_count: Any, seed: int) -> "ImageGroups":
        return cls(**vars(Resampler.of(np.arange(image_count), seed)))

    @property
    def of_image(self) -> Ints:
        return self.bundle


@dataclass(frozen=True, eq=False)
class GroupCounts:
    """A sparse table of how many boxes each group of images has under each key."""

    keys: Ints
    """The keys that occur, rising."""
    starts: Ints
    """Where each key's entries start."""
    group: Ints
    boxes: NDArray[np.int32]

    @classmethod
    def of(cls, key: Ints, group: Ints) -> "GroupCounts":
        """From each box's key, which is not negative, and its group."""
        packed = key.astype(np.int64) * _MOST_BUNDLES + group
        packed.sort()
        first = np.flatnonzero(starts_run(packed))
        entry_key, entry_group = np.divmod(packed.take(first), _MOST_BUNDLES)
        starts = np.flatnonzero(starts_run(entry_key))
        return cls(entry_key.take(starts), starts, entry_group, np.diff(first, append=len(packed)).astype(np.int32))

    def weighted(self, weights: Ints) -> Floats:
        """(resamples, keys): the boxes under each key, given (resamples, groups) weights."""
        entries = weights.astype(np.int32).take(self.group, axis=1)
        entries *= self.boxes
        return np.add.reduceat(entries, self.starts, axis=1, dtype=np.int32).astype(np.float64)


# On fewer images with objects, resampling cannot tell how much other images would differ.
FEWEST_IMAGES = 10
# Sums in another order differ by about this much.
_ROUNDING = 1e-12
# A class whose objects are in m images adds too little variance to a resampled mean, since a resample can only keep
# or drop what it has. With S ~ Poisson(m) draws and p = P(S > 0), the share is 1/p - 1 + (m - 1) E[1/S; S > 0] / p**2.
_SHARE_OF_VARIANCE = np.array([0.58, 0.82, 0.96, 1.0])

Verdict = Literal["better", "worse", "within noise", "no difference", "not tested"]


@dataclass(frozen=True)
class Gain:
    """One model's score minus another's, with its 95% interval. The ends are NaN if it was not tested."""

    value: float
    low: float
    high: float
    verdict: Verdict


@dataclass(frozen=True)
class SampleSize:
    """How much the ground truth can say about noise."""

    images: int
    """Those that have objects."""
    variance_seen: float = 1.0
    """The share of a mean's variance that resampling shows; less than 1 where classes are rare."""

    @classmethod
    def of(cls, matching: Matching) -> "SampleSize":
        label, image = (column[matching.object_counts] for column in (matching.object_label, matching.object_image))
        if len(image) == 0:
            return cls(0)
        seen = np.unique(label.astype(np.int64) * matching.image_count + image) // matching.image_count
        images_of_class = np.unique(seen, return_counts=True)[1]
        shares = _SHARE_OF_VARIANCE.take(images_of_class - 1, mode="clip")
        return cls(len(np.unique(image)), float(np.average(shares, weights=1 / images_of_class)))

    def gain(self, value: float, resampled: Floats) -> Gain:
        """From the difference on the data, and on each resample of it."""
        defined = resampled[~np.isnan(resampled)]
        if len(defined) and np.abs(np.append(defined, value)).max() < _ROUNDING:
            return Gain(0.0, 0.0, 0.0, "no difference")
        if len(defined) < 2 or self.images < FEWEST_IMAGES:
            return Gain(value, math.nan, math.nan, "not tested")
        # A few hundred resamples settle a standard error, but not the tails that a percentile interval reads.
        variance = defined.var(ddof=1) / self.variance_seen * self.images / (self.images - 1)
        margin = _students_t(min(self.images, len(defined)) - 1) * math.sqrt(variance)
        low, high = max(value - margin, -1.0), min(value + margin, 1.0)
        return Gain(value, low, high, "better" if low > 0 else "worse" if high < 0 else "within noise")


def _students_t(freedom: int) -> float:
    """The 97.5% point, by Fisher's expansion: right to two decimals from nine degrees of freedom up."""
    z = NormalDist().inv_cdf(0.975)
    return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
