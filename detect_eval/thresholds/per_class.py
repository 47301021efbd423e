"""A threshold for each class, drawn towards the single threshold as far as cross-validation says."""

from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.metrics.counts import ClassCounts, OperatingPoints, Ranking
from detect_eval.statistics.resampling import FOLDS, Resampler
from detect_eval.statistics.sample import Sample
from detect_eval.thresholds.floors import clear_floors
from detect_eval.thresholds.objectives import FBeta, LeastCost, Objective, decimal_between, first_best

_LEVELS_BY_RANK = 128
_LEVELS_BY_SCORE = 48
# How far a class is expected to stray from the single threshold, as a share of the levels. First comes "not at all".
_LEEWAYS = np.array([0.003, 0.015, 0.05, 0.15, 0.5])
# The weight of a class's own counts: a level that gains one box is e ** this times as likely to be the best.
_TRUST = 1.5
# A smaller gain than this is not worth a threshold for each class.
_WORTH_F = 0.002
_WORTH_SHARE_OF_COST = 0.005
_EVERY_FOLD = list(range(FOLDS))


@dataclass(frozen=True, kw_only=True)
class PerClassVerdict:
    """One threshold against a threshold for each class, on images that took no part in choosing them."""

    single_f1: float
    """Cross-validated F1 with one threshold."""
    per_class_f1: float
    """The same with a threshold for each class."""
    deploy: str
    """ "single" or "per-class": whichever does better on the objective, and so what the run uses and writes."""


def tune_per_class(
    sample: Sample, ranking: Ranking, objective: Objective, threshold: float
) -> tuple[Floats, PerClassVerdict]:
    """The thresholds, and whether they beat the single `threshold`. `ranking` is as the objective sees it."""
    levels = _levels(ranking, threshold)
    grid = _Grid.of(ranking, levels, objective, sample.resampler)
    # The leeway is tuned anew without each fold.
    chosen = {fold: grid.tuned(_without(_EVERY_FOLD, fold)) for fold in _EVERY_FOLD}
    counts = grid.held_out(chosen)
    single, per_class = objective.of(counts[0]), objective.of(counts[1])
    if isinstance(objective, LeastCost):
        gains = per_class < single * (1 - _WORTH_SHARE_OF_COST)
    else:
        gains = per_class > single + _WORTH_F
    if ranking is not sample.deployed:
        counts = _Grid.of(sample.deployed, levels, objective, sample.resampler).held_out(chosen)
    centre = int(np.flatnonzero(levels == threshold)[0])
    index = grid.tuned(_EVERY_FOLD, centre)[1]
    verdict = _verdict(counts[0], counts[1], sample, gains and bool((index != centre).any()))
    return _numbers(ranking, levels, index, centre), verdict


def floors_verdict(sample: Sample, best_f1: float) -> PerClassVerdict | None:
    """Floors on each class need per-class thresholds; this says what they cost. None if the groups are too few."""
    if not sample.size.is_enough:
        return None
    singles, per_class = [], []
    for held_out in sample.resampler.folds().take(sample.resampler.bundle, axis=1) == 1:
        single, own = clear_floors(sample, best_f1, used=~held_out)
        test = sample.deployed.of_images(held_out)
        singles.append(test.counts_at(single))
        per_class.append(test.counts_at(own.threshold))
    return _verdict(ClassCounts.total(singles), ClassCounts.total(per_class), sample, True)


def _verdict(single: ClassCounts, per_class: ClassCounts, sample: Sample, gains: bool) -> PerClassVerdict:
    f1 = FBeta(1, sample.options.average).of
    return PerClassVerdict(single_f1=f1(single), per_class_f1=f1(per_class), deploy="per-class" if gains else "single")


def _numbers(ranking: Ranking, levels: Floats, index: Ints, centre: int) -> Floats:
    """Per class, the number to deploy for its level. A class that stays with the single threshold gets just that."""
    level, every_class = levels.take(index), np.arange(len(index))
    # The number stays near its level. The middle of a rare class's own wide gap would undo the pull of the others.
    reach = np.abs(np.diff(levels, prepend=levels[0], append=levels[-1]))
    reach[[0, -1]] = reach[[1, -2]]
    dropped, kept = OperatingPoints.of(ranking, every_class, ranking.number_kept(level)).scores_around(every_class)
    low, high = np.fmax(level - reach.take(index + 1) / 2, dropped), np.fmin(level + reach.take(index) / 2, kept)
    moved = index != centre
    level[moved] = list(map(decimal_between, low[moved].tolist(), high[moved].tolist()))
    return level


@dataclass(frozen=True, eq=False)
class _Grid:
    """Each class's counts at a few hundred falling thresholds, the *levels*, in each fold of the images."""

    levels: Floats
    counts: ClassCounts
    """(folds, levels, classes)."""
    objective: Objective

    @classmethod
    def of(cls, ranking: Ranking, levels: Floats, objective: Objective, resampler: Resampler) -> "_Grid":
        classes = len(ranking.classes)
        cuts = OperatingPoints.of(
            ranking, np.arange(classes).repeat(len(levels)), np.tile(ranking.number_kept(levels), classes)
        )
        counts = cuts.weighted(resampler.bundle)(resampler.folds())
        columns = (np.ascontiguousarray(column.reshape(FOLDS, classes, -1).mT) for column in vars(counts).values())
        return cls(levels, ClassCounts(*columns), objective)

    def tuned(self, folds: list[int], centre: int | None = None) -> Ints:
        """(2, classes): the single level, and each class's level under the leeway that cross-validates best."""
        counts = self.held_out({fold: self._proposals(_without(folds, fold)) for fold in folds})
        return self._proposals(folds, centre)[[0, first_best(self._total(counts))]]

    def _proposals(self, folds: list[int], centre: int | None = None) -> Ints:
        """(leeways + 1, classes): each class's level as tuned on these folds. Row 0 is the single threshold.

        A class's level is a posterior mean. The prior is centred on the single threshold, with tails so heavy that
        clear counts overrule it. A mean is also much steadier than the peak of a class's own jagged curve.
        """
        counts = ClassCounts.total([self.counts[fold] for fold in folds])
        centre = int(first_best(self._total(counts))) if centre is None else centre
        gain = self._gain_in_boxes(counts, centre).T.astype(np.float32)
        likelihood = np.exp(np.maximum(_TRUST * (gain - gain.max(axis=1, keepdims=True)), -60))
        offset = (np.arange(len(self.levels)) - centre)[:, None]
        prior = 1 / (1 + (offset / (_LEEWAYS * len(self.levels))) ** 2) ** 1.5
        shift = (likelihood @ (prior * offset)) / (likelihood @ prior)
        shift[counts[0].objects == 0] = 0
        return centre + np.vstack([np.zeros(len(shift), np.int64), np.rint(shift).astype(np.int64).T])

    def held_out(self, proposals_by_fold: dict[int, Ints]) -> ClassCounts:
        """(proposals, classes), each fold counted at the levels given for it."""
        label = np.arange(self.counts.tp.shape[2])
        return ClassCounts.total([self.counts[fold, index, label] for fold, index in proposals_by_fold.items()])

    def _total(self, counts: ClassCounts) -> Floats:
        value = self.objective.value
        return value(counts.pooled) if self.objective.pooled else value(counts).sum(axis=-1)

    def _gain_in_boxes(self, counts: ClassCounts, centre: int) -> Floats:
        """(levels, classes): each class's part in the objective, scaled so that a true positive is worth about 1."""
        objective = self.objective
        if isinstance(objective, LeastCost):
            return objective.value(counts) * float(objective.miss.min()) / (objective.miss + objective.false_alarm)
        if objective.pooled:
            # A pooled ratio is at its best when each class keeps what beats this precision.
            break_even = self._total(counts[centre]) / (1 + objective.beta**2)
            return np.asarray(counts.tp - break_even * (counts.tp + counts.fp), np.float64)
        return objective.value(counts) * counts[0].objects


def _levels(ranking: Ranking, threshold: float) -> Floats:
    """Falling scores: dense where true positives are, with each class counting alike, and some evenly spaced."""
    is_tp = np.flatnonzero(ranking.is_tp)
    if len(is_tp) == 0:
        return np.array([threshold])
    mass = np.cumsum(1 / ranking.objects.take(ranking.label.take(is_tp)))
    by_rank = ranking.score.take(is_tp.take(np.searchsorted(mass, np.linspace(0, mass[-1], _LEVELS_BY_RANK))))
    by_score = np.linspace(by_rank[-1], by_rank[0], _LEVELS_BY_SCORE)
    return np.unique(np.concatenate([by_rank, by_score, [threshold]]))[::-1]


def _without(folds: list[int], left_out: int) -> list[int]:
    return [fold for fold in folds if fold != left_out]
