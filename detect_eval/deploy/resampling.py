"""Resample images as weights on one matching."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Floats, Ints, starts_run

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
