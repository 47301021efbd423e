"""A threshold for each class, drawn towards the single threshold as far as cross-validation says."""

from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Floats, Ints, offsets
from detect_eval.metrics.counts import ClassCounts, Ranking
from detect_eval.statistics.resampling import FOLDS, ImageGroups
from detect_eval.thresholds.objectives import LeastCost, Objective, Tally, decimal_between

_STEPS_BY_RANK = 128
_STEPS_BY_SCORE = 48
# How far a class is expected to stray from the single threshold, as a share of the steps. First comes "not at all".
_LEEWAYS = np.array([0.003, 0.015, 0.05, 0.15, 0.5])
# The weight of a class's own evidence: a step that gains one box is e ** this times as likely to be the best.
_TRUST = 1.5


@dataclass(frozen=True, eq=False)
class StepCounts:
    """Each class's counts at a few hundred falling thresholds, its *steps*, in each fold of the images."""

    level: Floats
    """Per step, the lowest score kept."""
    tp: Ints
    kept: Ints
    """Both (folds, classes, steps)."""
    objects: Ints
    """(folds, classes, 1)."""

    @classmethod
    def of(cls, ranking: Ranking, threshold: float, groups: ImageGroups) -> "StepCounts":
        matching, level = ranking.matching, _levels(ranking, threshold)
        fold, shape = groups.folds().take(groups.of_image), (FOLDS, len(ranking.classes), len(level))
        cuts = np.array([ranking.cut_at(score) for score in level])
        step, top = np.repeat(np.arange(len(level)), np.diff(cuts, prepend=0)), slice(cuts[-1])
        cell = (fold.take(ranking.image[top]) * shape[1] + ranking.label[top]) * shape[2] + step
        tp, kept = (
            np.bincount(cell[flags[top]], minlength=np.prod(shape)).reshape(shape).cumsum(axis=2, dtype=np.int32)
            for flags in (ranking.hit, ranking.counted)
        )
        object_cell = (fold.take(matching.object_image) * shape[1] + matching.object_label)[matching.object_counts]
        return cls(level, tp, kept, np.bincount(object_cell, minlength=FOLDS * shape[1]).reshape(*shape[:2], 1))

    def proposals(self, folds: list[int], objective: Objective, centre: int | None = None) -> Ints:
        """(leeways + 1, classes): each class's step as tuned on these folds. Row 0 is the single threshold.

        A class's step is a posterior mean. The prior is centred on the single threshold, with tails so heavy that
        strong evidence overrules it. A mean is also much steadier than the peak of a class's own jagged curve.
        """
        tp, kept, objects = (table[folds].sum(axis=0, dtype=np.int32) for table in (self.tp, self.kept, self.objects))
        centre = int(np.argmax(_total(objective, tp, kept, objects))) if centre is None else centre
        gain = _gain_in_boxes(objective, tp, kept, objects, centre).astype(np.float32)
        likelihood = np.exp(np.maximum(_TRUST * (gain - gain.max(axis=1, keepdims=True)), -60))
        offset = (np.arange(len(self.level)) - centre)[:, None]
        prior = 1 / (1 + (offset / (_LEEWAYS * len(self.level))) ** 2) ** 1.5
        shift = (likelihood @ (prior * offset)) / (likelihood @ prior)
        shift[objects[:, 0] == 0] = 0
        return centre + np.vstack([np.zeros(len(tp), np.int64), np.rint(shift).astype(np.int64).T])

    def tuned(self, folds: list[int], objective: Objective, centre: int | None = None) -> Ints:
        """(2, classes): the single step, and each class's step under the leeway that cross-validates best."""
        tp, kept = self._held_out({fold: self.proposals(_without(folds, fold), objective) for fold in folds})
        best = int(np.argmax(_total(objective, tp.T, kept.T, self.objects[folds].sum(axis=0))))
        return self.proposals(folds, objective, centre)[[0, best]]

    def cross_validated(self, objective: Objective) -> list[ClassCounts]:
        """The counts on held-out images, at the single threshold and at per-class ones. The leeway is tuned anew."""
        folds = list(range(FOLDS))
        tp, kept = self._held_out({fold: self.tuned(_without(folds, fold), objective) for fold in folds})
        objects = self.objects.sum(axis=0)[:, 0]
        return [ClassCounts(found, all_kept - found, objects - found) for found, all_kept in zip(tp, kept, strict=True)]

    def _held_out(self, steps_by_fold: dict[int, Ints]) -> list[Ints]:
        """True positives and kept predictions as (proposals, classes), each fold counted at the steps given for it."""
        label = np.arange(self.tp.shape[1])
        return [
            np.sum([table[fold, label, steps] for fold, steps in steps_by_fold.items()], axis=0)
            for table in (self.tp, self.kept)
        ]


def class_thresholds(ranking: Ranking, threshold: float, objective: Objective, groups: ImageGroups) -> Floats:
    """Per class, the number to deploy. A class that stays with the single `threshold` gets just that."""
    table = StepCounts.of(ranking, threshold, groups)
    centre = int(np.flatnonzero(table.level == threshold)[0])
    step = table.tuned(list(range(FOLDS)), objective, centre)[1]
    level = table.level.take(step)

    # The number stays near its step. The middle of a rare class's own wide gap would undo the pull of the others.
    reach = np.abs(np.diff(table.level, prepend=table.level[0], append=table.level[-1]))
    reach[[0, -1]] = reach[[1, -2]]
    score = np.append(ranking.score.take(ranking.by_class), np.nan)
    start, end = ranking.class_edges[:-1], ranking.class_edges[1:]
    stop = start + np.diff(offsets((score[:-1] >= ranking.per_prediction(level)) * 1).take(ranking.class_edges))
    low = np.maximum(level - reach.take(step + 1) / 2, np.where(stop < end, score.take(stop), -np.inf))
    high = np.minimum(level + reach.take(step) / 2, np.where(stop > start, score.take(stop - 1), np.inf))
    thresholds, moved = np.full(len(step), threshold), step != centre
    thresholds[moved] = list(map(decimal_between, low[moved].tolist(), high[moved].tolist()))
    return thresholds


def _levels(ranking: Ranking, threshold: float) -> Floats:
    """Falling scores: dense where true positives are, with each class counting alike, and some evenly spaced."""
    hit = np.flatnonzero(ranking.hit)
    if len(hit) == 0:
        return np.array([threshold])
    mass = np.cumsum(1 / ranking.objects.take(ranking.label.take(hit)))
    by_rank = ranking.score.take(hit.take(np.searchsorted(mass, np.linspace(0, mass[-1], _STEPS_BY_RANK))))
    by_score = np.linspace(by_rank[-1], by_rank[0], _STEPS_BY_SCORE)
    return np.unique(np.concatenate([by_rank, by_score, [threshold]]))[::-1]


def _without(folds: list[int], left_out: int) -> list[int]:
    return [fold for fold in folds if fold != left_out]


def _total(objective: Objective, tp: Tally, kept: Tally, objects: Tally) -> Floats:
    """The objective over all classes, which run along the first axis."""
    if objective.pooled:
        return objective.value(tp.sum(axis=0), kept.sum(axis=0), objects.sum(axis=0))
    total: Floats = objective.value(tp, kept, objects).sum(axis=0)
    return total


def _gain_in_boxes(objective: Objective, tp: Tally, kept: Tally, objects: Tally, centre: int) -> Floats:
    """(classes, steps): each class's part in the objective, scaled so that a true positive is worth about 1."""
    if isinstance(objective, LeastCost):
        return objective.value(tp, kept, objects)
    if objective.pooled:
        # A pooled ratio is at its best when each class keeps what beats this precision.
        break_even = _total(objective, tp, kept, objects)[centre] / (1 + objective.beta**2)
        gain: Floats = tp - break_even * kept
        return gain
    return objective.value(tp, kept, objects) * objects
