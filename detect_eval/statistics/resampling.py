"""Resample images as weights on one matching, and turn resampled differences into a verdict."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Floats, Ints, starts_run
from detect_eval.matching.lanes import Matching

# A bootstrap over this many random groups of images is as good as one over the images, and its cost stops growing.
MOST_GROUPS = 500
FOLDS = 5


@dataclass(frozen=True, eq=False)
class ImageGroups:
    """The images dealt at random into groups of equal size. On a small data set each image is its own group."""

    of_image: Ints
    count: int
    seed: int

    @classmethod
    def of(cls, image_count: int, seed: int) -> "ImageGroups":
        order = np.random.default_rng([seed, 0]).permutation(image_count)
        return cls((order % MOST_GROUPS).astype(np.int32), min(image_count, MOST_GROUPS), seed)

    def bootstrap(self, resamples: int) -> Ints:
        """(resamples, groups): how often each group is drawn."""
        drawn = np.random.default_rng([self.seed, 1]).integers(self.count, size=(resamples, self.count))
        drawn += np.arange(resamples)[:, None] * self.count
        return np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)

    def folds(self, repeat: int = 0) -> Ints:
        """Per group, its fold in one round of cross-validation."""
        return np.random.default_rng([self.seed, 2, repeat]).permutation(self.count) % FOLDS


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
        packed = key.astype(np.int64) * MOST_GROUPS + group
        packed.sort()
        first = np.flatnonzero(starts_run(packed))
        entry_key, entry_group = np.divmod(packed.take(first), MOST_GROUPS)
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
