"""All predictions by falling score, and the counts at any cut of that ranking."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import (
    Bits,
    Bools,
    Floats,
    Ints,
    defined_mean,
    falling_order,
    ratio,
    running_count,
    sort_with_rows,
    stable_order,
    starts_run,
)
from detect_eval.frozen import Frozen
from detect_eval.matching.lanes import ABSORBED, HIT, Matching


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


@dataclass(frozen=True, eq=False, repr=False)
class ClassCounts(Counts):
    """Counts with one entry per class."""

    def mean_of(self, per_class: Floats) -> float:
        """The plain average over the classes that have objects, leaving out undefined values."""
        return defined_mean(per_class[self.objects > 0])

    @property
    def pooled(self) -> Counts:
        """The counts of all classes added up."""
        return Counts(np.asarray(self.tp.sum()), np.asarray(self.fp.sum()), np.asarray(self.fn.sum()))

    @property
    def mean(self) -> Scores:
        return Scores(self.mean_of(self.precision), self.mean_of(self.recall), self.mean_of(self.f1))

    @property
    def micro(self) -> Scores:
        pooled = self.pooled
        return Scores(float(pooled.precision), float(pooled.recall), float(pooled.f1))


@dataclass(frozen=True, kw_only=True, eq=False)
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
    class_flags: Bits
    """`flags` in class order."""
    objects: Ints
    """Per class, the objects that count."""

    @classmethod
    def of(cls, matching: Matching) -> "Ranking":
        if matching.tie_order is None:
            row, score = falling_order(matching.score)
        else:
            as_in_file = stable_order(matching.tie_order)
            row, score = falling_order(matching.score.take(as_in_file))
            row = as_in_file.take(row)
        label, flags = matching.label.take(row), matching.flags.take(row)
        sorted_label, by_class = sort_with_rows(label)
        class_count = len(matching.classes)
        return cls(
            matching=matching,
            row=row,
            score=score,
            label=label,
            flags=flags,
            by_class=by_class,
            class_edges=np.searchsorted(sorted_label, np.arange(class_count + 1, dtype=sorted_label.dtype)),
            class_flags=flags.take(by_class),
            objects=np.bincount(matching.object_label[matching.object_counts], minlength=class_count),
        )

    def __len__(self) -> int:
        return len(self.score)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.matching.classes

    @cached_property
    def image(self) -> Ints:
        return self.matching.image.take(self.row)

    @property
    def hit(self) -> Bools:
        """Per place: a true positive."""
        hit: Bools = (self.flags & HIT) != 0
        return hit

    @property
    def counted(self) -> Bools:
        """Per place: a true or a false positive, and not on an ignored object."""
        counted: Bools = (self.flags & ABSORBED) == 0
        return counted

    @cached_property
    def cuts(self) -> Ints:
        """The cut at each distinct score, rising. Tied scores enter together."""
        return np.flatnonzero(np.append(starts_run(self.score), True))[1:]

    @cached_property
    def class_score(self) -> Floats:
        """`score` in class order."""
        return self.score.take(self.by_class)

    @property
    def class_cuts(self) -> Ints:
        """In class order, where each run of one class's equal scores ends."""
        ends_tie = np.append(starts_run(self.class_score), True)
        ends_tie[self.class_edges] = True
        return np.flatnonzero(ends_tie)[1:]

    def cut_at(self, threshold: float) -> int:
        """How many predictions have `score >= threshold`."""
        return len(self) - int(np.searchsorted(self.score[::-1], threshold))

    def counts_at(self, cut: int) -> ClassCounts:
        """Each class's counts among the first `cut` places."""
        label, flags, class_count = self.label[:cut], self.flags[:cut], len(self.classes)
        tp = np.bincount(label[(flags & HIT) != 0], minlength=class_count)
        fp = np.bincount(label[(flags & (HIT | ABSORBED)) == 0], minlength=class_count)
        return ClassCounts(tp, fp, self.objects - tp)

    def per_prediction(self, per_class: NDArray[Any]) -> NDArray[Any]:
        """In class order, each prediction's class's value."""
        return np.repeat(per_class, np.diff(self.class_edges))

    def class_totals(self) -> tuple[Ints, Ints]:
        """In class order: the class's true positives, and its counted predictions, up to and with each prediction."""

        def within_class(flags: Bools) -> Ints:
            before = running_count(flags)
            totals: Ints = before[1:]
            totals -= self.per_prediction(before.take(self.class_edges[:-1]))
            return totals

        return within_class((self.class_flags & HIT) != 0), within_class((self.class_flags & ABSORBED) == 0)

    def sum_over_classes(self, value: Floats) -> Floats:
        """Per place, the sum of every class's latest value, given in class order. A class starts at 0.

        A prediction changes only its own class's value, so this is one running sum of changes.
        """
        change = np.empty_like(value)
        np.subtract(value[1:], value[:-1], out=change[1:])
        first = self.class_edges[:-1][np.diff(self.class_edges) > 0]
        change[first] = value.take(first)
        total = np.empty_like(value)
        total[self.by_class] = change
        return np.cumsum(total, out=total)
