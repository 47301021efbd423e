"""Precision, recall and F-beta from counts."""

from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Floats, Ints, defined_mean, ratio


@dataclass(frozen=True)
class Scores:
    """Precision, recall and F1; NaN where undefined."""

    precision: float
    recall: float
    f1: float


@dataclass(frozen=True, eq=False)
class Counts:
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


@dataclass(frozen=True, eq=False)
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
