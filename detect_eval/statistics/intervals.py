"""95% intervals that allow for boxes failing together in a group of images."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from detect_eval.arrays import Floats, Ints, ratio, sort_with_rows, starts_run
from detect_eval.frozen import Frozen
from detect_eval.metrics.counts import Counts, Ranking

TAIL = 0.025
Z = -NormalDist().inv_cdf(TAIL)
_FREEDOMS = np.array([np.inf, 20, 10, 7, 5, 4, 3, 2.5, 2, 1.5, 1.25, 1])
_T = np.array([Z, 2.0860, 2.2281, 2.3646, 2.5706, 2.7764, 3.1824, 3.5747, 4.3027, 6.0167, 8.0114, 12.7062])


def students_t(freedom: ArrayLike) -> Any:
    """The 97.5% point, for any degrees of freedom from 1 up.

    >>> students_t([1, 9, 119]).round(2).tolist()
    [12.71, 2.26, 1.98]
    """
    return np.exp(np.interp(1 / np.maximum(freedom, 1), 1 / _FREEDOMS, np.log(_T)))


@dataclass(frozen=True)
class Interval:
    """Both ends are NaN if the value is undefined."""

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
    """95% intervals for each class or slice, as rows of low and high. NaN where undefined, or groups are too few."""

    precision: Floats
    """Of precision."""
    recall: Floats
    """Of recall."""
    f1: Floats
    """Of F1."""

    @classmethod
    def undefined(cls, count: int) -> "Intervals":
        """For so many classes or slices, none of which has an interval."""
        return cls(*np.full((3, count, 2), np.nan))

    def columns(self) -> dict[str, Floats]:
        """As "precision_low", "precision_high" and so on."""
        return {
            f"{name}_{end}": ends[:, n] for name, ends in vars(self).items() for n, end in enumerate(("low", "high"))
        }


def binomial_z(share: Floats, trials: Floats, limit: Floats) -> Floats:
    """By how many standard errors a share of independent trials is above the limit.

    This is the signed root of the deviance, with half a count taken off, which follows the exact test closely.
    """
    seen, limit = np.maximum(share - 0.5 / trials, 1e-12), np.minimum(limit, 1 - 1e-12)
    deviance = 2 * trials * (seen * np.log(seen / limit) + (1 - seen) * np.log((1 - seen) / (1 - limit)))
    z: Floats = np.sign(seen - limit) * np.sqrt(np.maximum(deviance, 0))
    return z


def poisson_z(seen: Floats, expected: Floats) -> Floats:
    """Likewise, by how many standard errors a count of independent events is under what was expected."""
    seen, expected = seen + 0.5, np.maximum(expected, 1e-12)
    z: Floats = np.sign(expected - seen) * np.sqrt(
        np.maximum(2 * (seen * np.log(seen / expected) - seen + expected), 0)
    )
    return z


def _last_true(holds: Callable[[Floats], NDArray[np.bool_]], most: Floats) -> Floats:
    """Where, between 0 and `most`, a test stops holding."""
    found, step = np.zeros_like(most), most
    for _ in range(24):
        step = step / 2
        found += step * holds(found + step)
    return found


TP, FP, OBJECT = range(3)
# How many independent errors' worth of doubt is cast on a sample that shows no clustering.
_DOUBT = 0.5


@dataclass(frozen=True, eq=False)
class GroupCounts:
    """The counts of some *parts*, such as classes or slices, in each group of images. A *cell* is a part in a group."""

    parts: int
    part: Ints
    group: Ints
    counts: Floats
    """(3, cells): true positives, false positives and objects."""
    unseen: float = 0.0
    """The weight of a false alarm that the sample may lack by chance, if it is more than that of the others."""

    @classmethod
    def of(cls, parts: int, part: Ints, group: Ints, kind: Ints, weight: Floats | None = None) -> "GroupCounts":
        """From a row for each true positive, false positive and object: its `kind` is TP, FP or OBJECT."""
        groups = int(group.max(initial=0)) + 1
        key, order = sort_with_rows(part.astype(np.int64) * groups + group)
        first = starts_run(key)
        cells = int(np.count_nonzero(first))
        index = kind.take(order) * cells + np.cumsum(first) - 1
        counts = np.bincount(index, None if weight is None else weight.take(order), 3 * cells).reshape(3, cells)
        return cls(parts, *np.divmod(key[first], groups), counts.astype(np.float64))

    @classmethod
    def of_classes(cls, ranking: Ranking, applied: float | Floats, group: Ints) -> "GroupCounts":
        top = ranking.top(ranking.number_kept(np.min(applied, initial=np.inf)))
        kept = top.counted & (top.score >= np.broadcast_to(applied, top.objects.shape).take(top.label))
        image, label = np.append(top.image[kept], top.object_image), np.append(top.label[kept], top.object_label)
        kind = np.append(np.where(top.is_tp[kept], TP, FP), np.full(len(top.object_label), OBJECT))
        if top.fp_weight is None:
            return cls.of(len(top.objects), label, group.take(image), kind)
        counts = cls.of(len(top.objects), label, group.take(image), kind, top.fp_weight.take(image))
        return replace(counts, unseen=max(float(top.fp_weight.max()) - 1, 0))

    def pooled(self) -> "GroupCounts":
        group = np.unique(self.group)
        counts = np.array([np.bincount(self.group, row).take(group) for row in self.counts], np.float64)
        return GroupCounts(1, np.zeros_like(group), group, counts, self.unseen)

    def intervals(self, z: float = Z) -> Intervals:
        tp, fp, objects = self.counts
        # F1 follows from the share of hits among hits, misses and false alarms.
        overlap = self._share(tp, objects + fp, z, self.unseen)
        return Intervals(
            self._share(tp, tp + fp, z, self.unseen), self._share(tp, objects, z, 0), 2 * overlap / (1 + overlap)
        )

    def false_alarm_rates(self, group: Ints, weight: Floats, part: Ints | None, z: float = Z) -> tuple[Floats, Floats]:
        """False alarms per image, and their intervals. Arrays are per image; without `part`, each is in all parts."""
        own = GroupCounts.of(
            self.parts, np.zeros_like(group) if part is None else part, group, np.zeros_like(group), weight
        )
        which, groups = np.arange(self.parts) * (part is not None), len(group)
        images, squares = (own._sum(own.counts[0] ** power).take(which) for power in (1, 2))
        beside = own.counts[0].take(
            np.searchsorted(own.part * groups + own.group, which.take(self.part) * groups + self.group)
        )
        fp, seen, size = self.counts[FP], self._sum(self.counts[FP]), ratio(squares, images)
        rate = ratio(seen, images)
        between = (self._sum(fp**2) - 2 * rate * self._sum(fp * beside) + rate**2 * squares) * _allowance(images / size)
        burst = np.maximum((between + _DOUBT * size**2 + self.unseen**2) / (seen + _DOUBT * size + self.unseen), 1)
        most = (seen + self.unseen) / burst
        high = _last_true(lambda mean: poisson_z(most, mean) < z, 2 * most + 4 * z**2)
        low = _last_true(lambda mean: poisson_z(np.maximum(seen / burst - 1, -0.499), mean) < -z, seen / burst)
        return rate, np.column_stack([low, high]) * (burst / images)[:, None]

    def totals(self) -> Counts:
        tp, fp, objects = map(self._sum, self.counts)
        return Counts(tp, fp, objects - tp)

    def groups_with_objects(self) -> Floats:
        return self._sum(np.sign(self.counts[OBJECT]))

    def _sum(self, per_cell: Floats) -> NDArray[Any]:
        return np.bincount(self.part, per_cell, self.parts).astype(np.float64)

    def _share(self, good: Floats, trials: Floats, z: float, unseen: float) -> Floats:
        """(parts, 2): a binomial interval, for as many independent trials as would vary as much as these groups do."""
        total = self._sum(trials)
        share, size = ratio(self._sum(good), total), ratio(self._sum(trials**2), total)
        between = self._sum((good - share.take(self.part) * trials) ** 2) * _allowance(total / size)
        # A sample with few errors cannot show whether they cluster. Without any, each group is one trial.
        effective = total / np.clip((between + _DOUBT * size) / (total * share * (1 - share) + _DOUBT), 1, size)
        ends = share_interval(share, effective, z)
        if unseen:
            lower = share * total / (total + unseen)
            variance = (between + (lower * unseen) ** 2) / (total + unseen) ** 2
            fewer = np.fmin(ratio(lower * (1 - lower), variance), effective)
            ends[:, 0] = np.minimum(ends[:, 0], share_interval(lower, fewer, z)[:, 0])
        return ends


def _allowance(groups: Floats) -> Floats:
    """What a variance between so many groups of equal size must be multiplied by, to be used as if it were known."""
    allowance: Floats = groups / np.maximum(groups - 1, 1) * (students_t(groups - 1) / Z) ** 2
    return allowance


def share_interval(share: Floats, trials: Floats, z: float = Z) -> Floats:
    """(shares, 2): the binomial interval for so many independent trials. It is exact at 0 and 1.

    >>> share_interval(np.array([1.0, 0.9]), np.array([2.0, 50.0])).round(2).tolist()
    [[0.16, 1.0], [0.78, 0.97]]
    """
    both, trials = np.array([share, 1 - share]), np.maximum(trials, 1)
    low = _last_true(lambda limit: binomial_z(both, trials, np.maximum(limit, 1e-12)) > z, both)
    low = np.where(both == 1, NormalDist().cdf(-z) ** (1 / trials), low)
    return np.column_stack([low[0], 1 - low[1]])
