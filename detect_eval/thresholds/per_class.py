"""A threshold for each class, drawn towards the single threshold as far as cross-validation says."""

from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.metrics.counts import ClassCounts, Cuts, Ranking
from detect_eval.options.threshold import ThresholdOptions
from detect_eval.statistics.bounds import Moments
from detect_eval.statistics.resampling import FOLDS, Resampler
from detect_eval.thresholds.floors import clear_floors
from detect_eval.thresholds.objectives import FBeta, LeastCost, Objective, decimal_between, first_best, objective_of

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


def class_thresholds(ranking: Ranking, threshold: float, objective: Objective, resampler: Resampler) -> Floats:
    """Per class, the number to deploy. A class that stays with the single `threshold` gets just that."""
    grid = _Grid.of(ranking, threshold, objective, resampler)
    centre = int(np.flatnonzero(grid.levels == threshold)[0])
    index = grid.tuned(_EVERY_FOLD, centre)[1]
    level, every_class = grid.levels.take(index), np.arange(len(index))

    # The number stays near its level. The middle of a rare class's own wide gap would undo the pull of the others.
    reach = np.abs(np.diff(grid.levels, prepend=grid.levels[0], append=grid.levels[-1]))
    reach[[0, -1]] = reach[[1, -2]]
    dropped, kept = Cuts.of(ranking, every_class, ranking.cut_at(level)).scores_around(every_class)
    low, high = np.fmax(level - reach.take(index + 1) / 2, dropped), np.fmin(level + reach.take(index) / 2, kept)
    thresholds, moved = np.full(len(index), threshold), index != centre
    thresholds[moved] = list(map(decimal_between, low[moved].tolist(), high[moved].tolist()))
    return thresholds


@dataclass(frozen=True, kw_only=True)
class PerClassVerdict:
    """One threshold against a threshold for each class, on images that took no part in choosing them."""

    single_f1: float
    per_class_f1: float
    deploy: str
    """ "single" or "per-class", whichever does better on the objective. Floors on each class need "per-class"."""


def per_class_verdict(
    ranking: Ranking, threshold: float, resampler: Resampler, options: ThresholdOptions
) -> PerClassVerdict:
    objective = objective_of(options)
    if options.floors:
        single, per_class = _floors_held_out(ranking, threshold, resampler, options)
    else:
        single, per_class = _Grid.of(ranking, threshold, objective, resampler).cross_validated()
    if isinstance(objective, LeastCost):
        gains = objective.of(per_class) < objective.of(single) * (1 - _WORTH_SHARE_OF_COST)
    else:
        gains = objective.of(per_class) > objective.of(single) + _WORTH_F
    return PerClassVerdict(
        single_f1=FBeta(1, options.average).of(single),
        per_class_f1=FBeta(1, options.average).of(per_class),
        deploy="per-class" if gains or options.floors else "single",
    )


def _floors_held_out(
    ranking: Ranking, threshold: float, resampler: Resampler, options: ThresholdOptions
) -> tuple[ClassCounts, ClassCounts]:
    """The counts on held-out images, at the single threshold and at per-class ones."""
    singles, per_class = [], []
    for held_out in resampler.folds().take(resampler.bundle, axis=1) == 1:
        training, test, images = ranking.of_images(~held_out), ranking.of_images(held_out), int((~held_out).sum())
        single, own = (clear_floors(Moments.of(r, images), options).threshold for r in (training.pooled(), training))
        single = np.nan_to_num(single, nan=threshold)
        singles.append(test.counts_at(single))
        per_class.append(test.counts_at(np.where(np.isnan(own), single, own)))
    return ClassCounts.total(singles), ClassCounts.total(per_class)


@dataclass(frozen=True, eq=False)
class _Grid:
    """Each class's counts at a few hundred falling thresholds, the *levels*, in each fold of the images."""

    levels: Floats
    counts: ClassCounts
    """(folds, levels, classes)."""
    objective: Objective

    @classmethod
    def of(cls, ranking: Ranking, threshold: float, objective: Objective, resampler: Resampler) -> "_Grid":
        levels, classes = _levels(ranking, threshold), len(ranking.classes)
        cuts = Cuts.of(ranking, np.arange(classes).repeat(len(levels)), np.tile(ranking.cut_at(levels), classes))
        counts = cuts.weighted(resampler.bundle)(resampler.folds())
        columns = (np.ascontiguousarray(column.reshape(FOLDS, classes, -1).mT) for column in vars(counts).values())
        return cls(levels, ClassCounts(*columns), objective)

    def cross_validated(self) -> tuple[ClassCounts, ClassCounts]:
        """The counts on held-out images, at the single threshold and at per-class ones. The leeway is tuned anew."""
        counts = self._held_out({fold: self.tuned(_without(_EVERY_FOLD, fold)) for fold in _EVERY_FOLD})
        return counts[0], counts[1]

    def tuned(self, folds: list[int], centre: int | None = None) -> Ints:
        """(2, classes): the single level, and each class's level under the leeway that cross-validates best."""
        counts = self._held_out({fold: self._proposals(_without(folds, fold)) for fold in folds})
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

    def _held_out(self, proposals_by_fold: dict[int, Ints]) -> ClassCounts:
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
            return objective.value(counts) * (objective.miss / (objective.miss + objective.false_alarm))
        if objective.pooled:
            # A pooled ratio is at its best when each class keeps what beats this precision.
            break_even = self._total(counts[centre]) / (1 + objective.beta**2)
            return np.asarray(counts.tp - break_even * (counts.tp + counts.fp), np.float64)
        return objective.value(counts) * counts[0].objects


def _levels(ranking: Ranking, threshold: float) -> Floats:
    """Falling scores: dense where true positives are, with each class counting alike, and some evenly spaced."""
    hit = np.flatnonzero(ranking.hit)
    if len(hit) == 0:
        return np.array([threshold])
    mass = np.cumsum(1 / ranking.objects.take(ranking.label.take(hit)))
    by_rank = ranking.score.take(hit.take(np.searchsorted(mass, np.linspace(0, mass[-1], _LEVELS_BY_RANK))))
    by_score = np.linspace(by_rank[-1], by_rank[0], _LEVELS_BY_SCORE)
    return np.unique(np.concatenate([by_rank, by_score, [threshold]]))[::-1]


def _without(folds: list[int], left_out: int) -> list[int]:
    return [fold for fold in folds if fold != left_out]
