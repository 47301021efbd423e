"""A threshold for each class, shrunk towards the single threshold by an amount that cross-validation chooses.

The peak of a class's own F1 curve overfits unless the class has many objects. So thresholds are tried on a grid of
*levels*, and a class gets the posterior mean of its level under a prior that is centred on the single threshold.
"""

from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from detect_eval.arrays import Floats, Ints
from detect_eval.metrics.counts import ClassCounts, OperatingPoints, Ranking
from detect_eval.statistics.resampling import FOLDS, Resampler
from detect_eval.statistics.sample import Sample
from detect_eval.thresholds.floors import choose_by_floors
from detect_eval.thresholds.objectives import FBeta, LeastCost, Objective, decimal_between, first_best

_LEVELS_BY_RANK = 128
_LEVELS_BY_SCORE = 48
# The widths of the prior that cross-validation chooses among, as shares of the grid. It may also choose a width of 0.
_PRIOR_WIDTHS = np.array([0.003, 0.015, 0.05, 0.15, 0.5])
# A level that gains one box is e ** this times as likely to be the class's best.
_LOG_LIKELIHOOD_PER_BOX = 1.5
# A smaller gain than this is not worth a threshold for each class.
_MIN_F_GAIN = 0.002
_MIN_SHARE_OF_COST_SAVED = 0.005
_EVERY_FOLD = list(range(FOLDS))


@dataclass(frozen=True, kw_only=True)
class PerClassVerdict:
    """A cross-validated comparison of one threshold with a threshold for each class."""

    single_f1: float
    """Cross-validated F1 with one threshold."""
    per_class_f1: float
    """The same with a threshold for each class."""
    deploy: str
    """What the run uses and writes: "single" or "per-class", whichever does better on the objective."""


def tune_per_class(
    sample: Sample, ranking: Ranking, objective: Objective, threshold: float
) -> tuple[Floats, PerClassVerdict]:
    """Return each class's threshold, and whether those beat the single `threshold`. `ranking` is from `tuned_on`."""
    levels = _levels(ranking, threshold)
    grid = _Grid.of(ranking, levels, objective, sample.resampler)
    # Nested cross-validation: the prior's width is chosen anew without each fold.
    chosen = {fold: grid.tuned(_without(_EVERY_FOLD, fold)) for fold in _EVERY_FOLD}
    counts = grid.held_out(chosen)
    single, per_class = objective.of(counts[0]), objective.of(counts[1])
    if isinstance(objective, LeastCost):
        gains = per_class < single * (1 - _MIN_SHARE_OF_COST_SAVED)
    else:
        gains = per_class > single + _MIN_F_GAIN
    if ranking is not sample.deployed:
        counts = _Grid.of(sample.deployed, levels, objective, sample.resampler).held_out(chosen)
    centre = int(np.flatnonzero(levels == threshold)[0])
    index = grid.tuned(_EVERY_FOLD, centre)[1]
    verdict = _verdict(counts[0], counts[1], sample, gains and bool((index != centre).any()))
    return _thresholds_of_levels(ranking, levels, index, centre), verdict


def floors_verdict(sample: Sample, best_f1: float) -> PerClassVerdict | None:
    """Return what the per-class thresholds that floors need cost in F1. None if the groups are too few to tell."""
    if not sample.size.is_enough:
        return None
    singles, per_class = [], []
    for held_out in sample.resampler.folds().take(sample.resampler.bundle, axis=1) == 1:
        single, class_thresholds, _ = choose_by_floors(sample, best_f1, used=~held_out)
        test = sample.deployed.of_images(held_out)
        singles.append(test.counts_at(single))
        per_class.append(test.counts_at(class_thresholds))
    return _verdict(ClassCounts.total(singles), ClassCounts.total(per_class), sample, True)


def _verdict(single: ClassCounts, per_class: ClassCounts, sample: Sample, gains: bool) -> PerClassVerdict:
    f1 = FBeta(1, sample.options.average).of
    return PerClassVerdict(single_f1=f1(single), per_class_f1=f1(per_class), deploy="per-class" if gains else "single")


def _thresholds_of_levels(ranking: Ranking, levels: Floats, index: Ints, centre: int) -> Floats:
    """Return a short decimal near each class's level. A class at the `centre` level gets the single threshold."""
    level, every_class = levels.take(index), np.arange(len(index))
    # A rare class has wide gaps between its scores. Moving to the middle of one would undo the shrinkage.
    spacing = np.abs(np.diff(levels, prepend=levels[0], append=levels[-1]))
    spacing[[0, -1]] = spacing[[1, -2]]
    dropped, kept = OperatingPoints.of(ranking, every_class, ranking.number_kept(level)).scores_around(every_class)
    low, high = np.fmax(level - spacing.take(index + 1) / 2, dropped), np.fmin(level + spacing.take(index) / 2, kept)
    moved = index != centre
    level[moved] = list(map(decimal_between, low[moved].tolist(), high[moved].tolist()))
    return level


class _Grid(Struct, frozen=True, eq=False):
    """Each class's counts at each level, in each fold of the images."""

    levels: Floats
    counts: ClassCounts
    """Shape (folds, levels, classes)."""
    objective: Objective

    @classmethod
    def of(cls, ranking: Ranking, levels: Floats, objective: Objective, resampler: Resampler) -> "_Grid":
        classes = len(ranking.classes)
        points = OperatingPoints.of(
            ranking, np.arange(classes).repeat(len(levels)), np.tile(ranking.number_kept(levels), classes)
        )
        counts = points.weighted(resampler.bundle)(resampler.folds())
        columns = (np.ascontiguousarray(column.reshape(FOLDS, classes, -1).mT) for column in vars(counts).values())
        return cls(levels, ClassCounts(*columns), objective)

    def tuned(self, folds: list[int], centre: int | None = None) -> Ints:
        """Return the single level, and each class's level under the prior that cross-validates best: (2, classes)."""
        counts = self.held_out({fold: self._proposals(_without(folds, fold)) for fold in folds})
        return self._proposals(folds, centre)[[0, first_best(self._total(counts))]]

    def _proposals(self, folds: list[int], centre: int | None = None) -> Ints:
        """Return each class's level under each prior width, tuned on these folds. Row 0 is the single threshold.

        The prior is a Student's t, whose heavy tails let clear counts overrule it.
        """
        counts = ClassCounts.total([self.counts[fold] for fold in folds])
        centre = int(first_best(self._total(counts))) if centre is None else centre
        gain = self._gain_in_boxes(counts, centre).T.astype(np.float32)
        likelihood = np.exp(np.maximum(_LOG_LIKELIHOOD_PER_BOX * (gain - gain.max(axis=1, keepdims=True)), -60))
        offset = (np.arange(len(self.levels)) - centre)[:, None]
        prior = 1 / (1 + (offset / (_PRIOR_WIDTHS * len(self.levels))) ** 2) ** 1.5
        shift = (likelihood @ (prior * offset)) / (likelihood @ prior)
        shift[counts[0].objects == 0] = 0
        return centre + np.vstack([np.zeros(len(shift), np.int64), np.rint(shift).astype(np.int64).T])

    def held_out(self, proposals_by_fold: dict[int, Ints]) -> ClassCounts:
        """Return the total of counting each fold at the levels that were proposed for it: (proposals, classes)."""
        label = np.arange(self.counts.tp.shape[2])
        return ClassCounts.total([self.counts[fold, index, label] for fold, index in proposals_by_fold.items()])

    def _total(self, counts: ClassCounts) -> Floats:
        value = self.objective.value
        return value(counts.pooled) if self.objective.merges_classes else value(counts).sum(axis=-1)

    def _gain_in_boxes(self, counts: ClassCounts, centre: int) -> Floats:
        """Return each class's part of the objective, scaled so that a TP is worth about 1: (levels, classes)."""
        objective = self.objective
        if isinstance(objective, LeastCost):
            return objective.value(counts) * float(objective.miss.min()) / (objective.miss + objective.false_alarm)
        if objective.merges_classes:
            # Micro F-beta is highest when each class keeps the predictions whose precision exceeds this.
            break_even = self._total(counts[centre]) / (1 + objective.beta**2)
            return np.asarray(counts.tp - break_even * (counts.tp + counts.fp), np.float64)
        return objective.value(counts) * counts[0].objects


def _levels(ranking: Ranking, threshold: float) -> Floats:
    """Return the grid, descending: quantiles of the TPs' scores with classes weighted equally, and some even steps."""
    tp = np.flatnonzero(ranking.is_tp)
    if len(tp) == 0:
        return np.array([threshold])
    mass = np.cumsum(1 / ranking.objects.take(ranking.label.take(tp)))
    by_rank = ranking.score.take(tp.take(np.searchsorted(mass, np.linspace(0, mass[-1], _LEVELS_BY_RANK))))
    by_score = np.linspace(by_rank[-1], by_rank[0], _LEVELS_BY_SCORE)
    return np.unique(np.concatenate([by_rank, by_score, [threshold]]))[::-1]


def _without(folds: list[int], left_out: int) -> list[int]:
    return [fold for fold in folds if fold != left_out]
