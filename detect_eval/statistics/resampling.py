"""Resample groups of images as weights on one matching, and turn resampled differences into a verdict."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Floats, Ints, starts_run
from detect_eval.matching.lanes import Matching
from detect_eval.metrics.counts import ClassCounts, OperatingPoints, Ranking
from detect_eval.parallel import may_fork, process_map, thread_map
from detect_eval.statistics.intervals import Z, students_t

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

    def for_images(self, indices: Ints) -> "Resampler":
        """The same draws, for a matching whose images stand at these places among all."""
        return replace(self, bundle=self.bundle.take(indices))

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
        cut = ranking.number_kept(thresholds)
        return OperatingPoints.of(ranking.top(np.max(cut, initial=0)), np.arange(len(ranking.objects)), cut).weighted(
            self.bundle
        )


def in_blocks(
    function: Callable[[Ints], NDArray[Any]], weights: Ints, cells_per_row: int, *, forks: bool = False
) -> NDArray[Any]:
    """`function(weights)`, a few rows at a time so that its tables stay in the processor's cache."""
    rows = max(_CELLS_AT_ONCE // max(cells_per_row, 1), 1)
    each = process_map if forks and may_fork() else thread_map
    return np.concatenate(list(each(function, (weights[n : n + rows] for n in range(0, len(weights), rows)))))


# With objects in fewer images or groups than these, resampling cannot tell how much other images would differ.
FEWEST_IMAGES, FEWEST_GROUPS = 10, 6
# Sums in another order differ by about this much.
_ROUNDING = 1e-12
# A class whose objects are in m groups adds too little variance to a resampled mean, since a resample can only keep
# or drop what it has. With S ~ Poisson(m) draws and p = P(S > 0), the share is 1/p - 1 + (m - 1) E[1/S; S > 0] / p**2.
_SHARE_OF_VARIANCE = np.array([0.58, 0.82, 0.96, 1.0])

Verdict = Literal["better", "worse", "within noise", "no difference", "not tested", "score cut"]


@dataclass(frozen=True)
class Gain:
    """One model's score minus another's, with its 95% interval. The ends are NaN if it was not tested."""

    value: float
    """The difference on the data."""
    low: float
    """The interval's lower end."""
    high: float
    """Its upper end."""
    verdict: Verdict
    """What follows from the interval."""


def gain_within(value: float, margin: float) -> Gain:
    low, high = max(value - margin, -1.0), min(value + margin, 1.0)
    return Gain(value, low, high, "better" if low > 0 else "worse" if high < 0 else "within noise")


@dataclass(frozen=True)
class SampleSize:
    """How much the ground truth can say about noise. The degrees of freedom come from the groups."""

    images: int
    groups: int
    """Both count those that have objects."""
    freedom: float
    """One less than the groups if they are of one size, and fewer the more a few of them outweigh the rest."""
    variance_seen: float
    """The share of a pooled score's variance that resampling shows."""
    variance_seen_of_classes: float = 1.0
    """The further share of a mean over classes; less than 1 where classes are rare."""

    @classmethod
    def of(cls, matching: Matching, group: Ints | None = None) -> "SampleSize":
        """`group` is per image. By default the images are independent."""
        label, image = (column[matching.object_counts] for column in (matching.object_label, matching.object_image))
        if len(image) == 0:
            return cls(0, 0, 0, 1)
        of_object = image if group is None else group.take(image)
        share, cell = np.bincount(of_object) / len(image), np.sort(label * np.int64(matching.image_count) + of_object)
        groups_of_class = np.bincount(cell[starts_run(cell)] // matching.image_count)
        groups_of_class = groups_of_class[groups_of_class > 0]
        # Beside common classes, which every resample has, a rare one also weighs less in the mean than it should.
        drawn = 1 - np.exp(-groups_of_class)
        seen = _SHARE_OF_VARIANCE.take(groups_of_class - 1, mode="clip") * np.square(drawn / drawn.mean())
        squares, cubes = float(np.square(share).sum()), float((share**3).sum())
        # A long clip can stray as a whole, and the longest then decide the variance. A crowded image seldom does.
        has_sequences = group is not None and group.max() + 1 < len(group)
        return cls(
            images=int(np.count_nonzero(np.bincount(image))),
            groups=int(np.count_nonzero(share)),
            freedom=(squares**3 / cubes**2 if has_sequences else 1 / squares) - 1,
            # A large group draws the estimate towards itself, and so hides how far it strays.
            variance_seen=max(1 - 2 * cubes / squares + squares, 0.01),
            variance_seen_of_classes=float(np.average(seen, weights=1 / groups_of_class)),
        )

    @property
    def is_enough(self) -> bool:
        return self.images >= FEWEST_IMAGES and self.groups >= FEWEST_GROUPS

    @property
    def widening(self) -> float:
        """What a bootstrap's interval must be stretched by."""
        return float(students_t(self.freedom) / Z / math.sqrt(self.variance_seen))

    def variance(self, resampled: Floats) -> float:
        """Of a mean over classes, from its values on two resamples or more."""
        return float(np.nanvar(resampled, ddof=1)) / self.variance_seen / self.variance_seen_of_classes

    def margin(self, resampled: Floats) -> float:
        """Half the width of its 95% interval; NaN if there is none."""
        defined = int(np.count_nonzero(~np.isnan(resampled)))
        if defined < 2 or not self.is_enough:
            return math.nan
        # A few hundred resamples settle a standard error, but not the tails that a percentile interval reads.
        return float(students_t(min(self.freedom, defined - 1)) * math.sqrt(self.variance(resampled)))

    def gain(self, value: float, resampled: Floats) -> Gain:
        """From the difference on the data, and on each resample of it."""
        defined = resampled[~np.isnan(resampled)]
        if len(defined) and np.abs(np.append(defined, value)).max() < _ROUNDING:
            return Gain(0.0, 0.0, 0.0, "no difference")
        if math.isnan(margin := self.margin(resampled)):
            return Gain(value, math.nan, math.nan, "not tested")
        return gain_within(value, margin)
