"""Cross-validation: count each image at thresholds that were chosen without it."""

from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.deploy.evidence import gather
from detect_eval.deploy.floors import clear_floors
from detect_eval.deploy.objectives import FBeta, LeastCost, Objective, objective_of
from detect_eval.deploy.per_class import StepCounts
from detect_eval.deploy.resampling import FOLDS, ImageGroups
from detect_eval.deploy.sweep import Sweep
from detect_eval.metrics.counts import ClassCounts
from detect_eval.metrics.ranking import Ranking
from detect_eval.options.threshold import ThresholdOptions

_REPEATS = 4
# A smaller gain than this is not worth a threshold for each class.
_WORTH_F = 0.002
_WORTH_SHARE_OF_COST = 0.005


@dataclass(frozen=True, kw_only=True)
class PerClassVerdict:
    """One threshold against a threshold for each class, on images that took no part in choosing them."""

    single_f1: float
    per_class_f1: float
    deploy: str
    """ "single" or "per-class", whichever does better on the objective. Floors on each class need "per-class"."""


def cross_validated_f1(ranking: Ranking, sweep: Sweep, groups: ImageGroups, average: str) -> float:
    """For one threshold. The held-out counts of all folds are added up first, since a fold has few of a rare class."""
    folds = [groups.folds(repeat) for repeat in range(_REPEATS)]
    training = np.array([fold != left_out for fold in folds for left_out in range(FOLDS)], np.int64)
    cuts = sweep.cuts.take(sweep.choices(training)).reshape(_REPEATS, FOLDS)
    place = np.arange(cuts.max())
    group = groups.of_image.take(ranking.matching.image.take(ranking.row[: len(place)]))
    held_out = (_counts(ranking, place < cut.take(fold).take(group)) for cut, fold in zip(cuts, folds, strict=True))
    return float(np.mean([FBeta(1, average).of(counts) for counts in held_out]))


def per_class_verdict(
    ranking: Ranking, threshold: float, groups: ImageGroups, options: ThresholdOptions
) -> PerClassVerdict:
    if options.floors:
        single, per_class = _floors_held_out(ranking, threshold, groups, options)
        worthwhile = True
    else:
        objective = objective_of(options)
        single, per_class = StepCounts.of(ranking, threshold, groups).cross_validated(objective)
        worthwhile = _beats(per_class, single, objective)
    return PerClassVerdict(
        single_f1=FBeta(1, options.average).of(single),
        per_class_f1=FBeta(1, options.average).of(per_class),
        deploy="per-class" if worthwhile else "single",
    )


def _beats(ours: ClassCounts, theirs: ClassCounts, objective: Objective) -> bool:
    if isinstance(objective, LeastCost):
        return objective.of(ours) < objective.of(theirs) * (1 - _WORTH_SHARE_OF_COST)
    return objective.of(ours) > objective.of(theirs) + _WORTH_F


def _floors_held_out(
    ranking: Ranking, threshold: float, groups: ImageGroups, options: ThresholdOptions
) -> list[ClassCounts]:
    fold = groups.folds().take(groups.of_image)

    def chosen(per_class: bool, fallback: float | Floats) -> Floats:
        """(folds, classes)."""
        evidence = (gather(ranking, per_class=per_class, used=fold != left_out) for left_out in range(FOLDS))
        own = np.array([clear_floors(training, options).threshold for training in evidence])
        return np.broadcast_to(np.where(np.isnan(own), fallback, own), (FOLDS, len(ranking.classes)))

    single = chosen(False, threshold)
    cell: tuple[Ints, Ints] = fold.take(ranking.image), ranking.label
    return [_counts(ranking, ranking.score >= table[cell]) for table in (single, chosen(True, single))]


def _counts(ranking: Ranking, kept: Bools) -> ClassCounts:
    """Given which of the first so many places are kept."""
    top, classes = slice(len(kept)), len(ranking.classes)
    tp, counted = (
        np.bincount(ranking.label[top][kept & flags[top]], minlength=classes)
        for flags in (ranking.hit, ranking.counted)
    )
    return ClassCounts(tp, counted - tp, ranking.objects - tp)
