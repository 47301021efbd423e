"""The bootstrap and cross-validation of groups of images, as weights on one matching, and the verdict on a gain."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from detect_eval.arrays import Floats, Ints, starts_run
from detect_eval.matching.lanes import Matching
from detect_eval.metrics.counts import ClassCounts, OperatingPoints, Ranking
from detect_eval.parallel import fork_or_thread_map, thread_map
from detect_eval.statistics.binomial import Z, students_t

FOLDS = 5
FEWEST_IMAGES, FEWEST_GROUPS = 10, 6
"""With objects in fewer images or groups than these, there are no intervals."""
# A bootstrap of this many random bundles of groups is as good as one of the groups, and its cost stops growing.
_MAX_BUNDLES = 500
_CELLS_AT_ONCE = 1 << 18
# Sums in another order differ by about this much.
_ROUNDING = 1e-12
# The bootstrap understates the variance that a class with objects in m groups adds to a mean, since a resample can only
# keep or drop those objects. This is the share that it shows, for m = 1, 2, 3 and more. With S ~ Poisson(m) draws and
# p = P(S > 0), it is 1/p - 1 + (m - 1) E[1/S; S > 0] / p**2.
_VARIANCE_SHARE_OF_RARE_CLASS = np.array([0.58, 0.82, 0.96, 1.0])


class Resampler(Struct, frozen=True, eq=False):
    """Draws whole groups of images, for the bootstrap and for cross-validation.

    The groups are shuffled into *bundles*: one group each, unless there are very many. A resample is a row of weights
    with an entry for each bundle.
    """

    bundle: Ints
    """The bundle of each image."""
    bundles: int
    seed: int

    @classmethod
    def of(cls, group: Ints, seed: int) -> "Resampler":
        """Build from each image's group, numbered from 0. For independent images, that is `np.arange(images)`."""
        order = np.random.default_rng([seed, 0]).permutation(int(group.max(initial=-1)) + 1)
        return cls((order % _MAX_BUNDLES).astype(np.int32).take(group), min(len(order), _MAX_BUNDLES), seed)

    def for_images(self, indices: Ints) -> "Resampler":
        """Return a resampler that makes the same draws for a subset of the images."""
        return Resampler(self.bundle.take(indices), self.bundles, self.seed)

    def bootstrap(self, resamples: int) -> Ints:
        """Return how often each bundle is drawn. Shape (resamples, bundles)."""
        drawn = np.random.default_rng([self.seed, 1]).integers(self.bundles, size=(resamples, self.bundles))
        drawn += np.arange(resamples)[:, None] * self.bundles
        return np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)

    def folds(self, repeat: int = 0) -> Ints:
        """Return 1 where a fold holds a bundle, for one round of cross-validation. Shape (folds, bundles)."""
        fold = np.random.default_rng([self.seed, 2, repeat]).permutation(self.bundles) % FOLDS
        return np.eye(FOLDS, dtype=np.int64).take(fold, axis=1)

    def counter(self, ranking: Ranking, thresholds: float | Floats) -> Callable[[Ints], ClassCounts]:
        """Return a function from rows of weights to (rows, classes) counts, at one threshold or one for each class."""
        kept = ranking.number_kept(thresholds)
        points = OperatingPoints.of(ranking.top(np.max(kept, initial=0)), np.arange(len(ranking.objects)), kept)
        return points.weighted(self.bundle)


def in_blocks(
    function: Callable[[Ints], NDArray[Any]], weights: Ints, cells_per_row: int, *, forks: bool = False
) -> NDArray[Any]:
    """Return `function(weights)`, computed a few rows at a time so that its tables stay in the processor's cache."""
    rows = max(_CELLS_AT_ONCE // max(cells_per_row, 1), 1)
    parallel_map = fork_or_thread_map if forks else thread_map
    return np.concatenate(parallel_map(function, (weights[n : n + rows] for n in range(0, len(weights), rows))))


Verdict = Literal["better", "worse", "within noise", "no difference", "not tested", "score cut"]


@dataclass(frozen=True)
class Gain:
    """One model's score minus another's, with its 95% confidence interval."""

    value: float
    """The measured difference."""
    low: float
    """The lower end of the interval. NaN if the difference was not tested."""
    high: float
    """The upper end."""
    verdict: Verdict
    """What follows from the interval."""


def gain_within(value: float, margin: float) -> Gain:
    """Return the gain whose interval is `value` plus or minus `margin`."""
    low, high = max(value - margin, -1.0), min(value + margin, 1.0)
    return Gain(value, low, high, "better" if low > 0 else "worse" if high < 0 else "within noise")


class SampleSize(Struct, frozen=True):
    """The size of the ground truth as a sample, and the small-sample corrections that a bootstrap of it needs."""

    images: int
    """The images that have objects."""
    groups: int
    """The groups that have objects."""
    freedom: float
    """The degrees of freedom: one less than the groups if they are of one size, and fewer if some outweigh the rest."""
    variance_share: float
    """The share of a micro score's variance that the bootstrap shows."""
    class_variance_share: float = 1.0
    """A further factor for a mean over classes. It is under 1 where classes are rare."""

    @classmethod
    def of(cls, matching: Matching, group: Ints | None = None, inflation: float = 1.0) -> "SampleSize":
        """Measure a matching's ground truth.

        `group` is per image; by default the images are independent. `inflation` is `Groups.variance_inflation`.
        """
        label, image = (column[matching.object_counts] for column in (matching.object_label, matching.object_image))
        if len(image) == 0:
            return cls(0, 0, 0, 1)
        object_group = image if group is None else group.take(image)
        share = np.bincount(object_group) / len(image)
        squares, cubes = float(np.square(share).sum()), float((share**3).sum())
        # A clip can be easy or hard as a whole, so the longest decide the variance (Satterthwaite). Single images
        # seldom are, and count by Kish's effective number.
        has_clips = group is not None and group.max() + 1 < len(group)

        cell = np.sort(label * np.int64(matching.image_count) + object_group)
        groups_of_class = np.bincount(cell[starts_run(cell)] // matching.image_count)
        groups_of_class = groups_of_class[groups_of_class > 0]
        # A rare class is missing from many resamples, so it also weighs less in their means than it should.
        drawn = 1 - np.exp(-groups_of_class)
        shown = _VARIANCE_SHARE_OF_RARE_CLASS.take(groups_of_class - 1, mode="clip") * np.square(drawn / drawn.mean())
        return cls(
            images=int(np.count_nonzero(np.bincount(image))),
            groups=int(np.count_nonzero(share)),
            freedom=(squares**3 / cubes**2 if has_clips else 1 / squares) - 1,
            # A large group pulls the estimate towards itself, which shrinks its own residual.
            variance_share=max(1 - 2 * cubes / squares + squares, 0.01) / inflation,
            class_variance_share=float(np.average(shown, weights=1 / groups_of_class)),
        )

    @property
    def is_enough(self) -> bool:
        return self.images >= FEWEST_IMAGES and self.groups >= FEWEST_GROUPS

    @property
    def widening(self) -> float:
        """The factor by which a percentile interval must be stretched."""
        return float(students_t(self.freedom) / Z / math.sqrt(self.variance_share))

    def variance(self, resampled: Floats) -> float:
        """Return the variance of a mean over classes, from its values on two or more resamples."""
        return float(np.nanvar(resampled, ddof=1)) / self.variance_share / self.class_variance_share

    def margin(self, resampled: Floats) -> float:
        """Return half the width of such a mean's 95% interval, or NaN if it has none."""
        defined = int(np.count_nonzero(~np.isnan(resampled)))
        if defined < 2 or not self.is_enough:
            return math.nan
        # A few hundred resamples settle a standard error, but not the tails that a percentile interval reads.
        return float(students_t(min(self.freedom, defined - 1)) * math.sqrt(self.variance(resampled)))

    def gain(self, value: float, resampled: Floats) -> Gain:
        """Return a measured difference with its interval, given the same difference on each resample."""
        defined = resampled[~np.isnan(resampled)]
        if len(defined) and np.abs(np.append(defined, value)).max() < _ROUNDING:
            return Gain(0.0, 0.0, 0.0, "no difference")
        if math.isnan(margin := self.margin(resampled)):
            return Gain(value, math.nan, math.nan, "not tested")
        return gain_within(value, margin)
