"""Rank all predictions by score, and count TP, FP and FN at any thresholds, with any weights on the images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self

import msgspec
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

# A matrix product handles about this many cells in the time that gathering takes for one box.
_GROUPS_PER_BOX = 50
# float32 holds counts up to 2**24 exactly. The factor leaves room for the weights of a resample.
_EXACT_IN_FLOAT32 = 2**24 // 16


@dataclass(frozen=True)
class Scores:
    """Precision, recall and F1; NaN where undefined."""

    precision: float
    """The share of kept predictions that are true positives."""
    recall: float
    """The share of objects that are found."""
    f1: float
    """The harmonic mean of precision and recall; for a mean over classes, the mean of the classes' F1."""


@dataclass(frozen=True, eq=False, repr=False)
class Counts(Frozen):
    """True positives, false positives and false negatives, as arrays of one shape. A ratio of 0 / 0 is NaN.

    Examples
    --------
    >>> counts = Counts(tp=np.array([8, 0]), fp=np.array([2, 0]), fn=np.array([8, 5]))
    >>> counts.precision.tolist(), counts.recall.tolist()
    ([0.8, nan], [0.5, 0.0])
    """

    tp: Ints
    """True positives."""
    fp: Ints
    """False positives."""
    fn: Ints
    """False negatives."""

    @property
    def objects(self) -> Ints:
        """TP + FN."""
        return self.tp + self.fn

    @property
    def precision(self) -> Floats:
        """TP / (TP + FP)."""
        return ratio(self.tp, self.tp + self.fp)

    @property
    def recall(self) -> Floats:
        """TP / (TP + FN)."""
        return ratio(self.tp, self.objects)

    @property
    def f1(self) -> Floats:
        """The harmonic mean of precision and recall."""
        return self.fbeta(1.0)

    def fbeta(self, beta: float) -> Floats:
        """Return the F-beta score.

        Parameters
        ----------
        beta : float
            The weight of recall relative to precision. 1 gives F1.

        Returns
        -------
        ndarray
            One score for each count, in the shape of `tp`.
        """
        return ratio((1 + beta**2) * self.tp, beta**2 * self.objects + self.tp + self.fp)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.tp[index], self.fp[index], self.fn[index])

    @classmethod
    def total(cls, parts: Sequence["Counts"]) -> Self:
        """Return the sum of several counts of one shape."""
        return cls(*(reduce(np.add, (getattr(part, name) for part in parts)) for name in ("tp", "fp", "fn")))


class ClassCounts(Counts):
    """Counts with the classes along the last axis."""

    def class_mean(self, per_class: Floats) -> Floats:
        """Return the unweighted mean over the classes that have objects. An undefined precision counts as 0."""
        present = self.objects > 0
        return ratio(np.sum(per_class, axis=-1, where=present & ~np.isnan(per_class)), present.sum(axis=-1))

    def mean_of(self, per_class: Floats) -> float:
        """Return `class_mean` as a float, for counts that have only the axis of classes."""
        return float(self.class_mean(per_class))

    @property
    def pooled(self) -> Counts:
        """The counts of all classes added up."""
        return Counts(*(np.asarray(column.sum(axis=-1)) for column in (self.tp, self.fp, self.fn)))

    @property
    def mean(self) -> Scores:
        """The unweighted means over the classes that have objects."""
        return Scores(*self.scores("mean").tolist())

    @property
    def micro(self) -> Scores:
        """The scores of all classes' counts added up."""
        return Scores(*self.scores("micro").tolist())

    def scores(self, average: str) -> Floats:
        """Return the "mean" or "micro" average of precision, recall and F1, which replace the axis of classes."""
        counts = self.pooled if average == "micro" else self
        ratios = counts.precision, counts.recall, counts.f1
        return np.stack(ratios if average == "micro" else list(map(self.class_mean, ratios)), axis=-1)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Ranking:
    """Every prediction by descending score, with ties in the protocol's order (COCO's: by image, then as in the file).

    A threshold keeps a prefix of this order, so it can be given as the *number kept*. Some arrays are in *class order*
    instead: sorted by class, and by descending score within each class.
    """

    matching: Matching
    row: Ints
    """Each prediction's row in the matching."""
    score: Floats
    label: Ints
    flags: Bits
    by_class: Ints
    """The indices that put this ranking in class order."""
    class_edges: Ints
    """(K + 1): where each class starts in class order."""
    object_image: Ints
    object_label: Ints
    """Both leave out the ignored objects."""
    fp_weight: Floats | None = None
    """Per image, how much a false positive in it counts, if not 1."""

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
        """The number of objects of each class, without ignored ones."""
        return np.bincount(self.object_label, minlength=len(self.class_edges) - 1)

    @cached_property
    def image(self) -> Ints:
        return self.matching.image.take(self.row)

    @property
    def is_tp(self) -> Bools:
        """Whether each prediction is a true positive."""
        is_tp: Bools = (self.flags & TP) != 0
        return is_tp

    @property
    def counted(self) -> Bools:
        """Whether each prediction is a true or a false positive, and not ignored."""
        counted: Bools = (self.flags & ABSORBED) == 0
        return counted

    @cached_property
    def class_flags(self) -> Bits:
        """`flags` in class order."""
        return self.flags.take(self.by_class)

    @property
    def class_outcomes(self) -> tuple[Bools, NDArray[Any]]:
        """In class order, what each prediction adds to the true positives, and to the false ones."""
        is_tp, is_fp = (self.class_flags & TP) != 0, (self.class_flags & (TP | ABSORBED)) == 0
        return is_tp, is_fp if self.fp_weight is None else is_fp * self.fp_weight.take(self.image.take(self.by_class))

    def per_prediction(self, per_class: NDArray[Any]) -> NDArray[Any]:
        """Repeat each class's value for each of its predictions, in class order."""
        return np.repeat(per_class, np.diff(self.class_edges))

    @cached_property
    def numbers_kept(self) -> Ints:
        """The number kept with each distinct score as the threshold, in ascending order."""
        return np.flatnonzero(np.append(starts_run(self.score), True))[1:]

    def end_of_tie(self, indices: Ints) -> Ints:
        """Return the number kept if the threshold is the score at each of these indices."""
        end, tied = indices + 1, self.score.take(indices + 1, mode="clip") == self.score.take(indices)
        end[tied] = self.number_kept(self.score.take(indices[tied]))
        return end

    def number_kept(self, threshold: ArrayLike) -> Any:
        """Return how many predictions have `score >= threshold`, for one threshold or an array of them."""
        return len(self) - np.searchsorted(self.score[::-1], np.asarray(threshold))

    def counts_at(self, thresholds: ArrayLike) -> ClassCounts:
        """Return each class's counts at one threshold, at one per class, or at each row of a (T, 1) or (T, K) table."""
        kept = self.number_kept(thresholds)
        kept = np.broadcast_to(kept, np.broadcast_shapes(kept.shape, self.objects.shape))
        counts = OperatingPoints.of(self, np.broadcast_to(np.arange(len(self.objects)), kept.shape), kept).counts()
        return ClassCounts(counts.tp, counts.fp, counts.fn)

    def as_one_class(self) -> "Ranking":
        """Return the ranking with all boxes in one class, for micro averages. The matches do not change."""
        return replace(
            self,
            label=np.zeros_like(self.label),
            by_class=np.arange(len(self)),
            class_edges=np.array([0, len(self)]),
            object_label=np.zeros_like(self.object_label),
        )

    def top(self, kept: int) -> "Ranking":
        """Return only the highest-scoring predictions. Most of a large file is far below any useful threshold."""
        stays = np.flatnonzero(self.by_class < kept)
        return replace(
            self,
            **{name: getattr(self, name)[:kept] for name in ("row", "score", "label", "flags")},
            by_class=self.by_class.take(stays),
            class_edges=np.searchsorted(stays, self.class_edges),
        )

    def of_images(self, used: Bools) -> "Ranking":
        """Return only the boxes of the images that are `used`."""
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


class OperatingPoints(msgspec.Struct, frozen=True, eq=False, dict=True):
    """Points at which to count, each of which is a class and a threshold. For micro counts, see `as_one_class`."""

    ranking: Ranking
    label: Ints
    end: Ints
    """Per point, where the predictions that it keeps end in class order."""

    @staticmethod
    def of(ranking: Ranking, label: Ints, kept: Ints) -> "OperatingPoints":
        """Make a point of each class in `label`, at the threshold that keeps `kept` predictions of all classes."""
        classes = len(ranking.objects)
        key_type: Any = np.int32 if classes * len(ranking) < 2**31 else np.int64
        class_start: Ints = np.arange(classes, dtype=key_type) * len(ranking)
        key = ranking.per_prediction(class_start)
        key += ranking.by_class
        wanted = (class_start.take(label) + kept).astype(key_type)
        return OperatingPoints(ranking, label, np.searchsorted(key, wanted))

    @staticmethod
    def candidates(ranking: Ranking) -> "OperatingPoints":
        """Return the points worth trying, sorted by class: the one that keeps nothing, then the score of each TP.

        No objective prefers a threshold that only adds false positives.
        """
        tp_index = np.flatnonzero(ranking.is_tp)
        label, kept = ranking.label.take(tp_index).astype(np.int64), ranking.end_of_tie(tp_index)
        stride = len(ranking) + 1
        key = np.sort(np.append(label * stride + kept, np.arange(len(ranking.objects)) * stride))
        return OperatingPoints.of(ranking, *np.divmod(key[starts_run(key)], stride))

    @cached_property
    def edges(self) -> Ints:
        """(K + 1): where each class's points start, if they are sorted by class."""
        return np.searchsorted(self.label, np.arange(len(self.ranking.class_edges)))

    @cached_property
    def start(self) -> Ints:
        """Per point, where its class starts in class order."""
        return self.ranking.class_edges.take(self.label)

    def scores_around(self, chosen: Ints) -> tuple[list[float], list[float]]:
        """Return the class's highest dropped score and lowest kept score at the chosen points. NaN if it has none."""
        ranking, end = self.ranking, self.end.take(chosen)
        dropped, kept = np.full((2, len(end)), np.nan)
        drops, keeps = end < ranking.class_edges.take(self.label.take(chosen) + 1), end > self.start.take(chosen)
        dropped[drops] = ranking.score.take(ranking.by_class.take(end[drops]))
        kept[keeps] = ranking.score.take(ranking.by_class.take(end[keeps] - 1))
        return dropped.tolist(), kept.tolist()

    def total(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the sum of `values`, which are in class order, over the predictions that each point keeps."""
        return _sums(values, self.start, self.end)

    def counts(self) -> Counts:
        tp, fp = map(self.total, self.ranking.class_outcomes)
        return Counts(tp, fp, self.ranking.objects.take(self.label) - tp)

    def weighted(self, group: Ints) -> Callable[[Ints], ClassCounts]:
        """Return a function that counts at these points under many weightings, as a bootstrap needs.

        `group` is each image's group. The function takes weights of the shape (resamples, groups), and returns counts
        of the shape (resamples, points). The points must be sorted by class and by the number kept.
        """
        ranking, every_point, classes = self.ranking, np.arange(len(self.end)), np.arange(len(self.ranking.objects))
        previous = np.maximum(np.append(0, self.end[:-1]), self.start)
        position, entering = (
            concatenated_ranges(previous, self.end - previous),
            np.repeat(every_point, self.end - previous),
        )
        of_box = group.take(ranking.matching.image.take(ranking.row.take(ranking.by_class.take(position))))
        true_positives, false_positives = (
            _weighted_sums(entering, of_box, outcome.take(position), self.edges.take(self.label), every_point)
            for outcome in ranking.class_outcomes
        )
        every_object = np.ones(len(ranking.object_label), np.bool_)
        objects = _weighted_sums(ranking.object_label, group.take(ranking.object_image), every_object, classes, classes)

        def counts(weights: Ints) -> ClassCounts:
            tp = true_positives(weights)
            return ClassCounts(tp, false_positives(weights), objects(weights).take(self.label, axis=1) - tp)

        return counts


class Sweep(OperatingPoints, frozen=True):
    """Descending thresholds that all classes share. A class has a point only where it gains a prediction."""

    shared: Ints
    """The number kept at each threshold."""
    index: Ints
    """Per point, its index in `shared`."""

    @staticmethod
    def over(ranking: Ranking, shared: Ints) -> "Sweep":
        # Per prediction, the index of the first threshold that keeps it; one past the last, if none does.
        sizes = np.diff(shared, prepend=0, append=len(ranking))
        entering = np.arange(len(shared) + 1, dtype=np.int32).repeat(sizes).take(ranking.by_class)
        is_end = np.append(starts_run(entering), True)
        is_end[ranking.class_edges] = True
        end = np.flatnonzero(is_end[1:] & (entering < len(shared))) + 1
        label = np.repeat(np.arange(len(ranking.objects)), np.diff(np.searchsorted(end, ranking.class_edges, "right")))
        return Sweep(ranking, label, end, shared, entering.take(end - 1))

    def sum_over_classes(self, value: Floats) -> Floats:
        """Given a value per point, return the sum of every class's current value at each threshold. Each starts at 0.

        A prediction changes only its own class's value, so this is one running sum of changes.
        """
        change, first = np.diff(value, prepend=0), self.edges[:-1][np.diff(self.edges) > 0]
        change[..., first] = value[..., first]
        sums = [np.bincount(self.index, row, len(self.shared)) for row in np.atleast_2d(change)]
        return np.cumsum(sums, axis=1, dtype=np.float64).reshape(*value.shape[:-1], len(self.shared))


def _sums(values: NDArray[Any], start: Ints, end: Ints) -> NDArray[Any]:
    """Return the sum of `values[..., start:end]` for each start and end, from one running sum.

    >>> _sums(np.array([True, False, True, True]), np.array([0, 0, 3]), np.array([1, 3, 4])).tolist()
    [1, 2, 1]
    """
    before = np.zeros((*values.shape[:-1], values.shape[-1] + 1), np.promote_types(values.dtype, np.int32))
    before[..., 1:] = values
    np.cumsum(before, axis=-1, out=before)
    sums: NDArray[Any] = before.take(end, axis=-1) - before.take(start, axis=-1)
    return sums


def _weighted_sums(key: Ints, group: Ints, value: NDArray[Any], first: Ints, last: Ints) -> Callable[[Ints], Ints]:
    """Return a function from the groups' weights to the weighted sum of `value` over each range of keys.

    `key`, `group` and `value` are per box. The ranges run from `first` to `last`, inclusive.
    """
    groups, dtype = int(group.max(initial=0)) + 1, np.promote_types(value.dtype, np.int32)
    # The keys with many boxes are summed into a dense (groups, keys) table, since a matrix product is much faster.
    is_dense = np.bincount(key, value, len(last)) > groups // _GROUPS_PER_BOX
    dense = np.flatnonzero(is_dense)
    column = np.where(is_dense, np.cumsum(is_dense) - 1, len(dense)).take(key)
    table = np.bincount(column * groups + group, value, (len(dense) + 1) * groups).reshape(-1, groups)[:-1].T
    table = table.astype(np.float32 if dtype == np.int32 and len(key) < _EXACT_IN_FLOAT32 else np.float64)
    # The other boxes are sorted by key, with one placeholder among them for each column of the table.
    sparse = np.flatnonzero((column == len(dense)) & (value != 0))
    key, order = sort_with_rows(np.append(key.take(sparse), dense))
    row = np.append(sparse, np.zeros_like(dense)).take(order)
    group, value = group.take(row), value.take(row)
    start, end, placeholder = (
        np.searchsorted(key, first),
        np.searchsorted(key, last, "right"),
        np.searchsorted(key, dense),
    )

    def sums(weights: Ints) -> Ints:
        entries = weights.astype(dtype).take(group, axis=1)
        entries *= value
        entries[:, placeholder] = weights[:, :groups].astype(table.dtype) @ table
        return _sums(entries, start, end)

    return sums
