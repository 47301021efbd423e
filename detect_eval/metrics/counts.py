"""All predictions by falling score, and the one kernel that counts them: at given cuts, under given weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from detect_eval.arrays import (
    Bits,
    Bools,
    Floats,
    Ints,
    concatenated_ranges,
    descending_order,
    offsets,
    ratio,
    sort_with_rows,
    stable_order,
    starts_run,
)
from detect_eval.frozen import Frozen
from detect_eval.matching.lanes import ABSORBED, TP, Matching

_GROUPS_PER_BOX = 50
# With room for the weights of a resample.
_EXACT_IN_FLOAT32 = 2**24 // 16


@dataclass(frozen=True)
class Scores:
    """Precision, recall and F1; NaN where undefined."""

    precision: float
    recall: float
    f1: float


@dataclass(frozen=True, eq=False, repr=False)
class Counts(Frozen):
    """True positives, false positives and false negatives, as arrays of one shape. A ratio of 0 / 0 is NaN."""

    tp: Ints
    fp: Ints
    fn: Ints

    @property
    def objects(self) -> Ints:
        return self.tp + self.fn

    @property
    def precision(self) -> Floats:
        return ratio(self.tp, self.tp + self.fp)

    @property
    def recall(self) -> Floats:
        return ratio(self.tp, self.objects)

    @property
    def f1(self) -> Floats:
        return self.fbeta(1.0)

    def fbeta(self, beta: float) -> Floats:
        """F-beta, which weights recall more when `beta` > 1."""
        return ratio((1 + beta**2) * self.tp, beta**2 * self.objects + self.tp + self.fp)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.tp[index], self.fp[index], self.fn[index])

    @classmethod
    def total(cls, parts: Sequence["Counts"]) -> Self:
        """Several counts of one shape, added up."""
        return cls(*(reduce(np.add, (getattr(part, name) for part in parts)) for name in ("tp", "fp", "fn")))


class ClassCounts(Counts):
    """Counts with the classes along the last axis."""

    def class_mean(self, per_class: Floats) -> Floats:
        """The plain average over the classes that have objects. The precision of one that keeps nothing counts as 0."""
        present = self.objects > 0
        return ratio(np.sum(per_class, axis=-1, where=present & ~np.isnan(per_class)), present.sum(axis=-1))

    def mean_of(self, per_class: Floats) -> float:
        """`class_mean`, of one row of classes."""
        return float(self.class_mean(per_class))

    @property
    def pooled(self) -> Counts:
        """The counts of all classes added up."""
        return Counts(*(np.asarray(column.sum(axis=-1)) for column in (self.tp, self.fp, self.fn)))

    @property
    def mean(self) -> Scores:
        return Scores(*self.scores("mean").tolist())

    @property
    def micro(self) -> Scores:
        return Scores(*self.scores("micro").tolist())

    def scores(self, average: str) -> Floats:
        """Precision, recall and F1 in place of the axis of classes: their "mean", or "micro" for the pooled counts."""
        counts = self.pooled if average == "micro" else self
        ratios = counts.precision, counts.recall, counts.f1
        return np.stack(ratios if average == "micro" else list(map(self.class_mean, ratios)), axis=-1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Ranking:
    """Every prediction by falling score, ties in the protocol's order (COCO's: by image, then as in the file).

    A *place* is a position in this order. A threshold keeps the first so many places: that number is a *cut*.
    *Class order* lists the places class by class, each class by falling score.
    """

    matching: Matching
    row: Ints
    """Per place, the prediction's row in the matching."""
    score: Floats
    label: Ints
    flags: Bits
    by_class: Ints
    """The places in class order."""
    class_edges: Ints
    """(K + 1): where each class starts in class order."""
    object_image: Ints
    object_label: Ints
    """Both per object that counts."""
    fp_weight: Floats | None = None
    """Per image, how much a false alarm in it counts, if not 1."""

    @property
    def lowest_score(self) -> float | None:
        """The lowest score of any prediction, below which nothing is known. None without predictions."""
        return float(self.score[-1]) if len(self.score) else None

    @classmethod
    def of(cls, matching: Matching) -> "Ranking":
        if matching.tie_order is None:
            row, score = descending_order(matching.score)
        else:
            as_in_file = stable_order(matching.tie_order)
            row, score = descending_order(matching.score.take(as_in_file))
            row = as_in_file.take(row)
        label, counts = matching.label.take(row), matching.object_counts
        sorted_label, by_class = sort_with_rows(label)
        return cls(
            matching=matching,
            row=row,
            score=score,
            label=label,
            flags=matching.flags.take(row),
            by_class=by_class,
            class_edges=np.searchsorted(sorted_label, np.arange(len(matching.classes) + 1, dtype=sorted_label.dtype)),
            object_image=matching.object_image[counts],
            object_label=matching.object_label[counts],
        )

    def __len__(self) -> int:
        return len(self.score)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.matching.classes

    @cached_property
    def objects(self) -> Ints:
        """Per class, the objects that count."""
        return np.bincount(self.object_label, minlength=len(self.class_edges) - 1)

    @cached_property
    def image(self) -> Ints:
        return self.matching.image.take(self.row)

    @property
    def is_tp(self) -> Bools:
        """Per place: a true positive."""
        is_tp: Bools = (self.flags & TP) != 0
        return is_tp

    @property
    def counted(self) -> Bools:
        """Per place: a true or a false positive, and not on an ignored object."""
        counted: Bools = (self.flags & ABSORBED) == 0
        return counted

    @cached_property
    def class_flags(self) -> Bits:
        """`flags` in class order."""
        return self.flags.take(self.by_class)

    @property
    def class_outcomes(self) -> tuple[Bools, NDArray[Any]]:
        """In class order, what each prediction adds to the true positives, and to the false ones."""
        is_tp, alarm = (self.class_flags & TP) != 0, (self.class_flags & (TP | ABSORBED)) == 0
        return is_tp, alarm if self.fp_weight is None else alarm * self.fp_weight.take(self.image.take(self.by_class))

    def per_prediction(self, per_class: NDArray[Any]) -> NDArray[Any]:
        """In class order, each prediction's class's value."""
        return np.repeat(per_class, np.diff(self.class_edges))

    @cached_property
    def cuts(self) -> Ints:
        """The cut at each distinct score, rising. Tied scores enter together."""
        return np.flatnonzero(np.append(starts_run(self.score), True))[1:]

    def end_of_tie(self, indices: Ints) -> Ints:
        """For each of some places, the first cut that keeps it."""
        end, tied = indices + 1, self.score.take(indices + 1, mode="clip") == self.score.take(indices)
        end[tied] = self.number_kept(self.score.take(indices[tied]))
        return end

    def number_kept(self, threshold: ArrayLike) -> Any:
        """How many predictions have `score >= threshold`; for each, if there are several."""
        return len(self) - np.searchsorted(self.score[::-1], np.asarray(threshold))

    def counts_at(self, thresholds: ArrayLike) -> ClassCounts:
        """Each class's counts at one threshold, at one for each class, or at each row of a (T, 1) or (T, K) table."""
        cut = self.number_kept(thresholds)
        cut = np.broadcast_to(cut, np.broadcast_shapes(cut.shape, self.objects.shape))
        counts = OperatingPoints.of(self, np.broadcast_to(np.arange(len(self.objects)), cut.shape), cut).counts()
        return ClassCounts(counts.tp, counts.fp, counts.fn)

    def pooled(self) -> "Ranking":
        """As if all boxes were of one class."""
        return replace(
            self,
            label=np.zeros_like(self.label),
            by_class=np.arange(len(self)),
            class_edges=np.array([0, len(self)]),
            object_label=np.zeros_like(self.object_label),
        )

    def top(self, cut: int) -> "Ranking":
        """Only the first `cut` places. Most of a large file lies far under any threshold worth counting at."""
        stays = np.flatnonzero(self.by_class < cut)
        return replace(
            self,
            **{name: getattr(self, name)[:cut] for name in ("row", "score", "label", "flags")},
            by_class=self.by_class.take(stays),
            class_edges=np.searchsorted(stays, self.class_edges),
        )

    def of_images(self, used: Bools) -> "Ranking":
        """Only the boxes of these images."""
        stays, objects = used.take(self.image), used.take(self.object_image)
        in_class_order = stays.take(self.by_class)
        return replace(
            self,
            **{name: getattr(self, name)[stays] for name in ("row", "score", "label", "flags")},
            by_class=offsets(stays * 1).take(self.by_class[in_class_order]),
            class_edges=offsets(in_class_order * 1).take(self.class_edges),
            object_image=self.object_image[objects],
            object_label=self.object_label[objects],
        )


@dataclass(frozen=True, eq=False)
class OperatingPoints:
    """Cuts of single classes, at which to count. Where classes are pooled, the ranking has only one."""

    ranking: Ranking
    label: Ints
    end: Ints
    """Per cut, where the predictions that it keeps end in class order."""

    @staticmethod
    def of(ranking: Ranking, label: Ints, cut: Ints) -> "OperatingPoints":
        """For each class in `label`, its predictions among the first `cut` places."""
        class_start = np.arange(len(ranking.objects)) * len(ranking)
        key = ranking.per_prediction(class_start)
        key += ranking.by_class
        return OperatingPoints(ranking, label, np.searchsorted(key, class_start.take(label) + cut))

    @staticmethod
    def candidates(ranking: Ranking) -> "OperatingPoints":
        """Class by class, the cuts worth trying: the one that keeps nothing, then the end of each tie with a hit.

        No objective prefers a cut that only adds false alarms.
        """
        is_tp = np.flatnonzero(ranking.is_tp)
        label, cut = ranking.label.take(is_tp).astype(np.int64), ranking.end_of_tie(is_tp)
        side = len(ranking) + 1
        key = np.sort(np.append(label * side + cut, np.arange(len(ranking.objects)) * side))
        return OperatingPoints.of(ranking, *np.divmod(key[starts_run(key)], side))

    @cached_property
    def edges(self) -> Ints:
        """(K + 1): where each class's cuts start, if they are listed class by class."""
        return np.searchsorted(self.label, np.arange(len(self.ranking.class_edges)))

    @cached_property
    def start(self) -> Ints:
        """Per cut, where its class starts in class order."""
        return self.ranking.class_edges.take(self.label)

    def scores_around(self, chosen: Ints) -> tuple[list[float], list[float]]:
        """For some of the cuts: the class's highest score that is dropped, and its lowest kept. NaN if it has none."""
        ranking, end = self.ranking, self.end.take(chosen)
        dropped, kept = np.full((2, len(end)), np.nan)
        drops, keeps = end < ranking.class_edges.take(self.label.take(chosen) + 1), end > self.start.take(chosen)
        dropped[drops] = ranking.score.take(ranking.by_class.take(end[drops]))
        kept[keeps] = ranking.score.take(ranking.by_class.take(end[keeps] - 1))
        return dropped.tolist(), kept.tolist()

    def total(self, values: NDArray[Any]) -> NDArray[Any]:
        """Per cut, the sum over the predictions that it keeps of `values`, which are in class order."""
        return _sums(values, self.start, self.end)

    def counts(self) -> Counts:
        tp, fp = map(self.total, self.ranking.class_outcomes)
        return Counts(tp, fp, self.ranking.objects.take(self.label) - tp)

    def weighted(self, group: Ints) -> Callable[[Ints], ClassCounts]:
        """A function from (rows, groups) weights to (rows, cuts) counts, where each image counts as often as its group.

        `group` is per image. The cuts must be listed class by class, rising.
        """
        ranking, every_cut, classes = self.ranking, np.arange(len(self.end)), np.arange(len(self.ranking.objects))
        previous = np.maximum(np.append(0, self.end[:-1]), self.start)
        position, entering = (
            concatenated_ranges(previous, self.end - previous),
            np.repeat(every_cut, self.end - previous),
        )
        of_box = group.take(ranking.matching.image.take(ranking.row.take(ranking.by_class.take(position))))
        true_positives, alarms = (
            _weighted_sums(entering, of_box, outcome.take(position), self.edges.take(self.label), every_cut)
            for outcome in ranking.class_outcomes
        )
        every_object = np.ones(len(ranking.object_label), np.bool_)
        objects = _weighted_sums(ranking.object_label, group.take(ranking.object_image), every_object, classes, classes)

        def counts(weights: Ints) -> ClassCounts:
            tp = true_positives(weights)
            return ClassCounts(tp, alarms(weights), objects(weights).take(self.label, axis=1) - tp)

        return counts


@dataclass(frozen=True, eq=False)
class Sweep(OperatingPoints):
    """Rising cuts that all classes share. Each class lists only those at which it gains a prediction."""

    shared: Ints
    index: Ints
    """Per cut of a class, its place in `shared`."""

    @staticmethod
    def over(ranking: Ranking, shared: Ints) -> "Sweep":
        # Per place, the first cut that keeps it; one past the last, if none does.
        sizes = np.diff(shared, prepend=0, append=len(ranking))
        entering = np.arange(len(shared) + 1, dtype=np.int32).repeat(sizes).take(ranking.by_class)
        is_end = np.append(starts_run(entering), True)
        is_end[ranking.class_edges] = True
        end = np.flatnonzero(is_end[1:] & (entering < len(shared))) + 1
        label = np.repeat(np.arange(len(ranking.objects)), np.diff(np.searchsorted(end, ranking.class_edges, "right")))
        return Sweep(ranking, label, end, shared, entering.take(end - 1))

    def sum_over_classes(self, value: Floats) -> Floats:
        """Per shared cut, the sum of every class's latest value. A class starts at 0, and rows are summed apart.

        A prediction changes only its own class's value, so this is one running sum of changes.
        """
        change, first = np.diff(value, prepend=0), self.edges[:-1][np.diff(self.edges) > 0]
        change[..., first] = value[..., first]
        sums = [np.bincount(self.index, row, len(self.shared)) for row in np.atleast_2d(change)]
        return np.cumsum(sums, axis=1, dtype=np.float64).reshape(*value.shape[:-1], len(self.shared))


def _sums(values: NDArray[Any], start: Ints, end: Ints) -> NDArray[Any]:
    """The sum of `values[..., start:end]` for each start and end, from one running sum.

    >>> _sums(np.array([True, False, True, True]), np.array([0, 0, 3]), np.array([1, 3, 4])).tolist()
    [1, 2, 1]
    """
    before = np.zeros((*values.shape[:-1], values.shape[-1] + 1), np.promote_types(values.dtype, np.int32))
    before[..., 1:] = values
    np.cumsum(before, axis=-1, out=before)
    sums: NDArray[Any] = before.take(end, axis=-1) - before.take(start, axis=-1)
    return sums


def _weighted_sums(key: Ints, group: Ints, value: NDArray[Any], first: Ints, last: Ints) -> Callable[[Ints], Ints]:
    """From each box's key, group and value, a function from weights to the weighted sum over each range of keys."""
    groups, dtype = int(group.max(initial=0)) + 1, np.promote_types(value.dtype, np.int32)
    # A key with many boxes gets a column of a table by group, since a product of matrices is many times as fast.
    is_heavy = np.bincount(key, value, len(last)) > groups // _GROUPS_PER_BOX
    heavy = np.flatnonzero(is_heavy)
    column = np.where(is_heavy, np.cumsum(is_heavy) - 1, len(heavy)).take(key)
    table = np.bincount(column * groups + group, value, (len(heavy) + 1) * groups).reshape(-1, groups)[:-1].T
    table = table.astype(np.float32 if dtype == np.int32 and len(key) < _EXACT_IN_FLOAT32 else np.float64)
    # The other boxes are listed by key, and each column of the table takes its place among them.
    light = np.flatnonzero((column == len(heavy)) & (value != 0))
    key, order = sort_with_rows(np.append(key.take(light), heavy))
    row = np.append(light, np.zeros_like(heavy)).take(order)
    group, value = group.take(row), value.take(row)
    start, end, place = np.searchsorted(key, first), np.searchsorted(key, last, "right"), np.searchsorted(key, heavy)

    def sums(weights: Ints) -> Ints:
        entries = weights.astype(dtype).take(group, axis=1)
        entries *= value
        entries[:, place] = weights[:, :groups].astype(table.dtype) @ table
        return _sums(entries, start, end)

    return sums
