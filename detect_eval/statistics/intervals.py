"""Confidence intervals for precision, recall, F1 and false alarms per image, where boxes fail together in groups.

There is one method: Clopper-Pearson at an effective sample size, which is the number of boxes divided by the design
effect (Korn and Graubard, "Confidence intervals for proportions with small expected number of positive counts estimated
from survey data", 1998). The design effect is the variance between groups of images over that of independent boxes.
Rates use the Poisson interval in the same way.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from detect_eval.arrays import Floats, Ints, ratio, sort_with_rows, starts_run
from detect_eval.frozen import Frozen
from detect_eval.metrics.counts import Counts, Ranking
from detect_eval.options.threshold import RATE
from detect_eval.statistics.binomial import Z, clopper_pearson, poisson_interval, small_sample_factor

RUNS = 20
"""Where no groups are declared, intervals also look at the variance between this many runs of consecutive images."""
# Regularises the design effect when errors are few. Without any error, each group then counts as one trial.
_PSEUDO_COUNT = 2


@dataclass(frozen=True)
class Interval:
    """A 95% confidence interval. Both ends are NaN if it is undefined."""

    low: float
    """The lower end."""
    high: float
    """The upper end."""


@dataclass(frozen=True)
class ScoreIntervals:
    """The 95% confidence intervals of one precision, recall and F1."""

    precision: Interval
    """Of precision."""
    recall: Interval
    """Of recall."""
    f1: Interval
    """Of F1."""


@dataclass(frozen=True, eq=False, repr=False)
class Intervals(Frozen):
    """The 95% confidence intervals of each class or slice.

    Each array has shape (n, 2), with the lower and upper ends. They are NaN where the value is undefined, or where the
    data have too few groups of images.
    """

    precision: Floats
    """Of precision."""
    recall: Floats
    """Of recall."""
    f1: Floats
    """Of F1."""

    @classmethod
    def undefined(cls, count: int) -> "Intervals":
        """Return NaN intervals for `count` classes or slices."""
        return cls(*np.full((3, count, 2), np.nan))

    def columns(self) -> dict[str, Floats]:
        """Return the ends as table columns: "precision_low", "precision_high" and so on."""
        return {
            f"{name}_{end}": ends[:, n] for name, ends in vars(self).items() for n, end in enumerate(("low", "high"))
        }


class RatioSums(Struct, frozen=True):
    """What the variance of a ratio y / x needs: sums over the groups of y, x and their products.

    For precision, y is a group's TP and x its TP + FP. The arrays have an entry for each class, slice or threshold.
    """

    y: Floats
    x: Floats
    yy: Floats
    xy: Floats
    xx: Floats

    @property
    def value(self) -> Floats:
        return ratio(self.y, self.x)

    @property
    def group_size(self) -> Floats:
        """The mean x of a group, weighted by x."""
        return ratio(self.xx, self.x)

    @property
    def group_count(self) -> Floats:
        """Kish's effective number of groups, which is lower the more a few groups outweigh the rest."""
        return ratio(self.x**2, self.xx)

    @property
    def variance(self) -> Floats:
        """The variance of y at a fixed x, estimated from how the groups differ."""
        value, groups = self.value, self.group_count
        residuals = np.maximum(self.yy - 2 * value * self.xy + value**2 * self.xx, 0)
        variance: Floats = residuals * groups / np.maximum(groups - 1, 1)
        return variance

    def times(self, factor: Floats) -> "RatioSums":
        """Return the sums for `factor` times as many groups of the same kind."""
        return RatioSums(*(factor * sums for sums in (self.y, self.x, self.yy, self.xy, self.xx)))


class Estimate(Struct, frozen=True):
    """One metric for each of some classes, slices or thresholds, with what its confidence interval needs."""

    metric: str
    """One of "precision", "recall", "f1" and `RATE`. For F1 the sums are those of TP / (TP + FP + FN)."""
    by_group: RatioSums
    freedom: float | Floats
    """The degrees of freedom of the whole sample. A class or slice that lies in fewer groups has fewer."""
    by_run: RatioSums | None = None
    """The same over runs of consecutive images, where no groups are declared. The larger variance is used."""
    extra_fp: float = 0.0
    """With `empty_share`, by how much the heaviest FP outweighs 1. The unfavourable end allows for one such FP that the
    sample lacks by chance, as Fay and Feuer (1997) do for weighted rates."""
    inflation: float = 1.0
    """See `Groups.variance_inflation`."""

    @property
    def value(self) -> Floats:
        return self._on_own_scale(self.by_group.value)

    def interval(self, z: float = Z) -> Floats:
        """Return rows of low and high, `z` standard errors wide on each side. NaN where the value is undefined."""
        freedom = np.minimum(self.by_group.group_count - 1, self.freedom)
        variance = self.by_group.variance * self.inflation * small_sample_factor(freedom)
        if self.by_run is not None:
            variance = np.fmax(variance, self.by_run.variance * small_sample_factor(RUNS - 1))
        if self.metric == RATE:
            return self._rate_interval(variance, z)
        return self._on_own_scale(self._proportion_interval(variance, z))

    def times(self, factor: Floats) -> "Estimate":
        """Return the estimate that `factor` times as much data would give, if the new data were just like these."""
        by_group, by_run = self.by_group.times(factor), self.by_run and self.by_run.times(factor)
        return replace(self, by_group=by_group, by_run=by_run, freedom=(self.freedom + 1) * factor - 1)

    def _proportion_interval(self, variance: Floats, z: float) -> Floats:
        proportion, trials, size = self.by_group.value, self.by_group.x, self.by_group.group_size
        independent_variance = trials * proportion * (1 - proportion)
        design_effect = (variance + _PSEUDO_COUNT * size) / (independent_variance + _PSEUDO_COUNT)
        # At best every box is a trial, and at worst every group or run.
        effective_trials = trials / np.clip(design_effect, 1, (self.by_run or self.by_group).group_size)
        ends = clopper_pearson(proportion, effective_trials, z)
        if self.extra_fp and self.metric != "recall":
            lower = proportion * trials / (trials + self.extra_fp)
            lower_variance = (variance + (lower * self.extra_fp) ** 2) / (trials + self.extra_fp) ** 2
            fewer_trials = np.fmin(ratio(lower * (1 - lower), lower_variance), effective_trials)
            ends[:, 0] = np.minimum(ends[:, 0], clopper_pearson(lower, fewer_trials, z)[:, 0])
        return ends

    def _rate_interval(self, variance: Floats, z: float) -> Floats:
        fp, images, size = self.by_group.y, self.by_group.x, self.by_group.group_size
        extra = self.extra_fp
        design_effect = np.maximum(
            (variance + _PSEUDO_COUNT * size**2 + extra**2) / (fp + _PSEUDO_COUNT * size + extra), 1
        )
        low, high = (
            poisson_interval(fp / design_effect, z)[:, 0],
            poisson_interval((fp + extra) / design_effect, z)[:, 1],
        )
        return np.column_stack([low, high]) * ratio(design_effect, images)[:, None]

    def _on_own_scale(self, value: Floats) -> Floats:
        return 2 * value / (1 + value) if self.metric == "f1" else value


TP, FP, OBJECT = range(3)


class GroupCounts(Struct, frozen=True):
    """The counts of some parts, such as classes or slices, in each group of images.

    The arrays are per cell, which is one part in one group. Cells without any box are left out.
    """

    parts: int
    part: Ints
    group: Ints
    counts: Floats
    """Shape (3, cells), indexed by `TP`, `FP` and `OBJECT`."""
    extra_fp: float = 0.0
    """See `Estimate`."""

    @classmethod
    def of(cls, parts: int, part: Ints, group: Ints, kind: Ints, weight: Floats | None = None) -> "GroupCounts":
        """Count rows, one for each TP, FP and object. `kind` is `TP`, `FP` or `OBJECT`."""
        groups = int(group.max(initial=0)) + 1
        key, order = sort_with_rows(part.astype(np.int64) * groups + group)
        starts_cell = starts_run(key)
        cells = int(np.count_nonzero(starts_cell))
        index = kind.take(order) * cells + np.cumsum(starts_cell) - 1
        counts = np.bincount(index, None if weight is None else weight.take(order), 3 * cells).reshape(3, cells)
        return cls(parts, *np.divmod(key[starts_cell], groups), counts.astype(np.float64))

    @classmethod
    def of_classes(cls, ranking: Ranking, threshold: float | Floats, group: Ints) -> "GroupCounts":
        """Count each class at one threshold, or at its own. `group` is per image."""
        top = ranking.top(ranking.number_kept(np.min(threshold, initial=np.inf)))
        kept = top.counted & (top.score >= np.broadcast_to(threshold, top.objects.shape).take(top.label))
        image, label = np.append(top.image[kept], top.object_image), np.append(top.label[kept], top.object_label)
        kind = np.append(np.where(top.is_tp[kept], TP, FP), np.full(len(top.object_label), OBJECT))
        weight = None if top.fp_weight is None else top.fp_weight.take(image)
        counts = cls.of(len(top.objects), label, group.take(image), kind, weight)
        return replace(counts, extra_fp=extra_fp_weight(top))

    def micro(self) -> "GroupCounts":
        """Return the counts of all parts added up, as one part."""
        return self._merged(1, np.zeros_like(self.part), self.group)

    def regrouped(self, new_group: Ints) -> "GroupCounts":
        """Return the counts in larger groups, given the new group of each old one."""
        return self._merged(self.parts, self.part, new_group.take(self.group))

    def totals(self) -> Counts:
        # With `empty_share` the FPs are weighted, and so need not be whole numbers.
        tp, fp, objects = (cast(Ints, self._sum(row)) for row in self.counts)
        return Counts(tp, fp, objects - tp)

    def groups_with_objects(self) -> Floats:
        return self._sum(np.sign(self.counts[OBJECT]))

    def score_sums(self, metric: str) -> RatioSums:
        """Return the sums for "precision", "recall" or "f1"."""
        tp, fp, objects = self.counts
        trials = {"precision": tp + fp, "recall": objects, "f1": objects + fp}[metric]
        return RatioSums(*map(self._sum, (tp, trials, tp**2, tp * trials, trials**2)))

    def rate_sums(self, group: Ints, weight: Floats, part: Ints | None) -> RatioSums:
        """Return the sums for false alarms per image. Arguments are per image; without `part`, each is in all parts."""
        if part is None:
            part, image_part = np.zeros_like(group), np.zeros(self.parts, np.int64)
        else:
            image_part = np.arange(self.parts)
        # Images are counted as boxes are, since groups without any box count too.
        cells = GroupCounts.of(self.parts, part, group, np.zeros_like(group), weight)
        images, fp, stride = cells.counts[0], self.counts[FP], len(group)
        same_cell = np.searchsorted(cells.part * stride + cells.group, image_part.take(self.part) * stride + self.group)
        x, xx = (cells._sum(values).take(image_part) for values in (images, images**2))
        return RatioSums(self._sum(fp), x, self._sum(fp**2), self._sum(fp * images.take(same_cell)), xx)

    def _merged(self, parts: int, part: Ints, group: Ints) -> "GroupCounts":
        kind = np.arange(3).repeat(len(part))
        merged = GroupCounts.of(parts, np.tile(part, 3), np.tile(group, 3), kind, self.counts.ravel())
        return replace(merged, extra_fp=self.extra_fp)

    def _sum(self, per_cell: Floats) -> Floats:
        return np.bincount(self.part, per_cell, self.parts).astype(np.float64)


def extra_fp_weight(ranking: Ranking) -> float:
    """Return `Estimate.extra_fp` for a ranking."""
    return 0.0 if ranking.fp_weight is None else float(ranking.fp_weight.max(initial=1)) - 1
