"""Choose the best cut among those that clear the user's floors, and say which floors the data cannot show."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.messages import counted
from detect_eval.metrics.counts import Counts, OperatingPoints
from detect_eval.options.declare import flag_name
from detect_eval.options.threshold import ByClass, PerClass, ThresholdOptions, for_classes
from detect_eval.statistics.bounds import Moments, false_alarms_hold, precision_holds, recall_holds
from detect_eval.statistics.sample import LOWER_THE_MINIMUM_SCORE, Sample
from detect_eval.thresholds.objectives import thresholds_at

_CLASSES_NAMED = 5

Floors: TypeAlias = dict[str, dict[str, float]]
"""By option name, the limit for each class name, or under `POOLED` that for the pooled counts."""
POOLED = ""


@dataclass(frozen=True, eq=False)
class Floor:
    """A kind of limit. A ceiling on false alarms is called a floor too."""

    metric: str
    sign: str
    estimate: Callable[[Counts, float], Floats]
    """From the counts, and the number of images."""
    holds: Callable[[Moments, Floats], Bools]
    ladder: Floats
    """The limits to offer when the user's cannot be shown, from the easiest to the hardest."""

    def test(self, moments: Moments, by_bound: bool, limit_per_class: Floats) -> Bools:
        """Per cut. Where the limit is NaN there is no floor, and every cut passes."""
        limit = limit_per_class.take(moments.cuts.label)
        if by_bound:
            return self.holds(moments, np.nan_to_num(limit, nan=0.5)) | np.isnan(limit)
        return self.clears(self.estimate(moments.counts, moments.images), limit) | np.isnan(limit)

    def clears(self, value: Floats, limit: Floats) -> Bools:
        return value >= limit if self.sign == ">=" else value <= limit

    def words(self, limit: PerClass) -> str:
        return f"{self.metric} {self.sign} {f'({limit})' if isinstance(limit, ByClass) else f'{limit:.15g}'}"


_SHARES = np.arange(1, 1000) / 1000
_RATES = np.array([float(f"{digits}e{power}") for power in range(3, -10, -1) for digits in range(99, 9, -1)])
FLOORS = {
    "min_precision": Floor("precision", ">=", lambda counts, _: counts.precision, precision_holds, _SHARES),
    "min_recall": Floor("recall", ">=", lambda counts, _: counts.recall, recall_holds, _SHARES),
    "max_false_alarms_per_image": Floor(
        "false alarms per image", "<=", lambda counts, images: counts.fp / images, false_alarms_hold, _RATES
    ),
}


@dataclass(frozen=True, eq=False)
class FloorChoice:
    """Arrays are per class, or have one entry for the pooled counts."""

    threshold: Floats
    asked: dict[str, Floats]
    """By option name: the user's limit, or NaN for a class that has none."""
    shown: dict[str, Floats]
    """Likewise: the user's limit where it is cleared, else the best that is, else NaN."""
    held: dict[str, Floats]
    """Likewise: the limit that is shown, if `threshold` clears it."""


def clear_floors(sample: Sample, best_f1: float, used: Bools | None = None) -> tuple[float, FloorChoice]:
    """The single threshold, and the choice to deploy: that one, or one for each class. On all images, or those `used`.

    `best_f1` is the threshold that a run without floors would choose.
    """
    options, ranking, weight = sample.options, sample.deployed, sample.weight
    if used is not None:
        ranking, weight = ranking.of_images(used), weight * used
    group, single = sample.groups._of_image, best_f1
    if not options.floors_differ:
        pooled = _choose(Moments.of(ranking.pooled(), group, weight), [POOLED], sample, best_f1, otherwise=best_f1)
        single = float(pooled.threshold[0])
        if not options.per_class:
            return single, pooled
    return single, _choose(Moments.of(ranking, group, weight), ranking.classes, sample, best_f1, otherwise=single)


def _choose(moments: Moments, names: Sequence[str], sample: Sample, best_f1: float, otherwise: float) -> FloorChoice:
    """Floors are settled in turn, each among the cuts that those before it leave.

    A class that shows no floor, or has no predictions, gets the threshold `otherwise`.
    """
    cuts, by_bound = moments.cuts, sample.options.floor_by == "bound"
    asked = {name: np.array(for_classes(limit, names, np.nan)) for name, limit in sample.options.floors.items()}
    allowed, shown = np.full(len(cuts.label), sample.size.is_enough or not by_bound), {}
    for name, limit in asked.items():
        test = partial(FLOORS[name].test, moments, by_bound)
        passed = allowed & test(limit)
        if not (met := moments.any_in_class(passed)).all():
            limit = np.where(met, limit, _hardest_shown(moments, test, allowed, FLOORS[name], limit))
            passed = allowed & test(limit)
        allowed, shown[name] = passed, limit

    threshold = thresholds_at(cuts, _best_cut(moments, allowed, asked))
    threshold[np.isnan(list(shown.values())).all(axis=0) | np.isnan(threshold)] = otherwise
    return _no_worse_than(best_f1, FloorChoice(threshold, asked, shown, shown), moments, by_bound)


def _no_worse_than(best_f1: float, choice: FloorChoice, moments: Moments, by_bound: bool) -> FloorChoice:
    """Go back to `best_f1` where it comes nearer to a floor that was missed, and clears those that were met.

    On thin evidence a bound is best where the most is kept, so the best limit that is shown may lie at a poor cut.
    """
    cuts, asked, shown = moments.cuts, choice.asked, choice.shown
    missed = {name: ~np.isnan(limit) & (shown[name] != limit) for name, limit in asked.items()}
    if not np.any(list(missed.values())):
        return choice
    back = _last_within(cuts, best_f1)
    theirs, ours = cuts.ranking.counts_at(best_f1), cuts.ranking.counts_at(choice.threshold)
    is_worse, is_safe, holds = np.zeros(len(back), np.bool_), np.ones(len(back), np.bool_), {}
    for name, limit in shown.items():
        floor = FLOORS[name]
        own, other = (np.nan_to_num(floor.estimate(counts, moments.images)) for counts in (ours, theirs))
        holds[name] = floor.test(moments, by_bound, limit).take(back)
        is_worse |= missed[name] & ~floor.clears(own, other)
        is_safe &= missed[name] | holds[name]
    goes_back = is_worse & is_safe
    return replace(
        choice,
        threshold=np.where(goes_back, np.fmax(thresholds_at(cuts, back), best_f1), choice.threshold),
        held={name: np.where(goes_back & ~holds[name], np.nan, limit) for name, limit in shown.items()},
    )


def _last_within(cuts: OperatingPoints, threshold: float) -> Ints:
    """Per class, the candidate with all the hits that the threshold keeps, and none of the false alarms under them."""
    ranking, first = cuts.ranking, cuts.edges[:-1]
    end = OperatingPoints.of(ranking, np.arange(len(first)), ranking.number_kept(threshold)).end
    last: Ints = first + np.bincount(cuts.label[cuts.end <= end.take(cuts.label)]) - 1
    return last


def _hardest_shown(
    moments: Moments, test: Callable[[Floats], Bools], allowed: Bools, floor: Floor, asked: Floats
) -> Floats:
    """Per class, a rung of the ladder that is cleared while the next is not; NaN if none is."""
    ladder, direction = np.append(floor.ladder, np.nan), 1 if floor.sign == ">=" else -1
    failed = np.searchsorted(direction * floor.ladder, direction * asked) * ~np.isnan(asked)
    cleared = np.full(len(asked), -1)
    while (open_ := failed - cleared > 1).any():
        rung = (cleared + failed) // 2
        met = moments.any_in_class(allowed & test(ladder.take(rung)))
        cleared, failed = np.where(open_ & met, rung, cleared), np.where(open_ & ~met, rung, failed)
    return ladder.take(cleared)


def _best_cut(moments: Moments, allowed: Bools, asked: dict[str, Floats]) -> Ints:
    """Per class, the allowed cut that does best on what its floors leave open, and then on recall."""
    counts, cuts = moments.counts, moments.cuts
    on_recall, on_alarms = (has.take(cuts.label) for has in has_floors(asked))
    divisor = np.where(on_recall, np.maximum(counts.tp + counts.fp, 1) + counts.objects * on_alarms, 1)
    merit = np.where(allowed, counts.tp / divisor, -1)
    at_top = np.flatnonzero(merit == np.maximum.reduceat(merit, cuts.edges[:-1]).take(cuts.label))
    return at_top.take(np.searchsorted(at_top, cuts.edges[1:]) - 1)


def has_floors(asked: dict[str, Floats]) -> tuple[Bools, Bools]:
    """Per class: whether it has a floor on recall, and whether it has one that limits false alarms."""
    has, is_recall = ~np.isnan(list(asked.values())), np.array([name == "min_recall" for name in asked])
    return has[is_recall].any(axis=0), has[~is_recall].any(axis=0)


def floor_reason(options: ThresholdOptions, *, met: bool) -> str:
    """Captions and the methods sentence quote this, so it must not claim a floor that was missed."""
    limits = " and ".join(FLOORS[name].words(limit) for name, limit in options.floors.items())
    with_recall_floor = "best F1" if len(options.floors) > 1 else "highest precision"
    goal = "highest recall" if options.min_recall is None else with_recall_floor
    scope = "in each class" if options.chooses_per_class else "pooled over all classes"
    test = "a confidence bound" if options.floor_by == "bound" else "the estimate"
    return f"{goal} with {limits} {scope}, by {test}" if met else f"{limits} {scope} was sought by {test}, and not met"


@dataclass(frozen=True, kw_only=True)
class Shortfall:
    """A floor that the data cannot show."""

    option: str
    """Such as "min_precision"."""
    limit: float
    """What was asked."""
    class_name: str | None
    """None for the pooled counts."""
    best: float
    """The best limit that it can show; NaN if none."""


def shortfall_sentences(shortfalls: tuple[Shortfall, ...], held: Floors, sample: Sample) -> list[str]:
    """One for each floor, with its cause."""
    sentences, options = [], sample.options
    for option in dict.fromkeys(shortfall.option for shortfall in shortfalls):
        floor, found = FLOORS[option], [shortfall for shortfall in shortfalls if shortfall.option == option]
        start = f"{flag_name(option)}: {floor.words(options.floors[option])}"
        if options.floor_by == "bound" and len(sample.ranking) and not sample.size.is_enough:
            sentences.append(f"{start} cannot be shown: {sample.why_too_few} --floor-by estimate needs no bound.")
            continue
        scope = "" if found[0].class_name is None else f" for {counted(len(found), 'class')}"
        data = counted(sample.groups.count, "image") if sample.groups.by == "none" else str(sample.groups)
        verdict, advice = f"cannot be shown on {data}{scope}", ""
        if option == "min_recall" and len(sample.ranking):
            lowest, recall = sample.lowest_score, np.nan_to_num(_recall_with_all_kept(found, sample))
            if (recall < [shortfall.limit for shortfall in found]).all():
                most = f"{'at most ' * (len(found) > 1)}{recall.max():.3f}"
                verdict = f"is out of reach{scope}: with every prediction kept, recall is {most}"
            advice = f" The predictions are cut at {lowest:g}. {LOWER_THE_MINIMUM_SCORE}" * sample.has_minimum_score
        sentences.append(f"{start} {verdict}.{advice} {_best_words(found, floor, held.get(option, {}))}")
    return sentences


def _recall_with_all_kept(found: list[Shortfall], sample: Sample) -> Floats:
    counts, place = sample.ranking.counts_at(-np.inf), {name: n for n, name in enumerate(sample.ranking.classes)}
    return np.array(
        [counts.pooled.recall if s.class_name is None else counts.recall[place[s.class_name]] for s in found]
    )


def _best_words(found: list[Shortfall], floor: Floor, held: dict[str, float]) -> str:
    if all(np.isnan(shortfall.best) for shortfall in found):
        return "No looser limit can be shown either."
    is_set = all(np.isnan(shortfall.best) or (shortfall.class_name or POOLED) in held for shortfall in found)
    if found[0].class_name is None:
        use = (
            "and the threshold is set for that" if is_set else "but the best-F1 threshold measures better, and is used"
        )
        return f"The best that can be shown is {found[0].best:g}, {use}."
    best = [f"{'none' if np.isnan(s.best) else f'{s.best:g}'} for {s.class_name!r}" for s in found[:_CLASSES_NAMED]]
    more = f" ({len(found) - _CLASSES_NAMED:,} more in metrics.json)" * (len(found) > _CLASSES_NAMED)
    use = "the thresholds are set for that" + ", except where the best-F1 threshold measures better" * (not is_set)
    return f"The {floor.metric} that can be shown is {', '.join(best)}{more}, and {use}."
