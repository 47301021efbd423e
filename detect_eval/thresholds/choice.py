"""Choose the operating point."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.messages import InputError, counted, examples
from detect_eval.metrics.counts import Ranking
from detect_eval.options.declare import flag_name
from detect_eval.options.threshold import NOT_CLASS_BLIND, ThresholdOptions
from detect_eval.plain import plain
from detect_eval.statistics.bounds import Moments
from detect_eval.statistics.resampling import Resampler
from detect_eval.thresholds.floors import FLOORS, FloorChoice, clear_floors, floor_reason
from detect_eval.thresholds.objectives import FBeta, best_cut, just_over, objective_of, threshold_at
from detect_eval.thresholds.per_class import class_thresholds
from detect_eval.thresholds.requirements import check_class_names
from detect_eval.thresholds.stored import ThresholdsFile

_CLASSES_NAMED = 5


@dataclass(frozen=True, kw_only=True)
class Shortfall:
    """A floor that the data cannot show."""

    option: str
    limit: float
    class_name: str | None
    """None for the pooled counts."""
    best: float
    """The best limit that it can show; NaN if none."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Choice:
    """The operating point, and why."""

    threshold: float | None
    """The one threshold for all classes. None if there is nothing to choose from."""
    reason: str
    """Follows the number in a sentence: "best mean F1"."""
    per_class: Floats | None = None
    """One threshold per class, if the matrix and the table are to use those."""
    notes: tuple[str, ...] = ()
    tuned: bool = True
    """It was chosen on these images, and not given."""
    shortfalls: tuple[Shortfall, ...] = ()
    source: ThresholdsFile | None = None

    @property
    def applied(self) -> float | Floats | None:
        return self.threshold if self.per_class is None else self.per_class


def choose(ranking: Ranking, options: ThresholdOptions) -> Choice:
    check_class_names(options.require, ranking.classes)
    if options.threshold is not None:
        notes = _out_of_reach(ranking, options.threshold)
        return Choice(threshold=options.threshold, reason="as given", notes=notes, tuned=False)
    if options.thresholds is not None:
        return _stored(ranking, options.thresholds)
    if len(ranking) == 0 or not ranking.objects.any():
        unmet = (Shortfall(option=o, limit=limit, class_name=None, best=np.nan) for o, limit in options.floors.items())
        return Choice(threshold=None, reason="nothing to choose from", shortfalls=tuple(unmet))

    choice = _by_floors(ranking, options) if options.floors else _by_objective(ranking, options)
    assert choice.threshold is not None
    return choice if options.floors and options.per_class else replace(choice, notes=_notes(ranking, choice.threshold))


def _by_objective(ranking: Ranking, options: ThresholdOptions) -> Choice:
    objective = objective_of(options)
    threshold = threshold_at(ranking.score, best_cut(ranking, objective))
    if not options.per_class:
        return Choice(threshold=threshold, reason=objective.reason)
    resampler = Resampler.of(np.arange(ranking.matching.image_count), options.seed)
    per_class = class_thresholds(ranking, threshold, objective, resampler)
    return Choice(
        threshold=threshold, reason=f"{objective.reason}, with a threshold for each class", per_class=per_class
    )


def _by_floors(ranking: Ranking, options: ThresholdOptions) -> Choice:
    pooled = clear_floors(Moments.of(ranking.pooled(), ranking.matching.image_count), options)
    threshold = float(pooled.threshold[0])
    if np.isnan(threshold):
        threshold = threshold_at(ranking.score, best_cut(ranking, FBeta(average="micro")))
    if not options.per_class:
        shortfalls = _shortfalls(pooled, {0: None}, options)
        return Choice(threshold=threshold, reason=floor_reason(options, met=not shortfalls), shortfalls=shortfalls)

    own = clear_floors(Moments.of(ranking, ranking.matching.image_count), options)
    per_class, notes = np.where(np.isnan(own.threshold), threshold, own.threshold), []
    # All that a class without objects can give here is false alarms.
    absent = np.flatnonzero((ranking.objects == 0) & (np.diff(ranking.class_edges) > 0))
    per_class[absent] = threshold
    if len(absent) and options.floors.keys() != {"min_recall"}:
        top = ranking.score.take(ranking.by_class.take(ranking.class_edges.take(absent)))
        per_class[absent] = np.maximum(list(map(just_over, top.tolist())), threshold)
        notes.append(
            f"There are no objects of {examples([ranking.classes[label] for label in absent])} to test a floor on. "
            "Such a class gets a threshold above all of its predictions."
        )
    names: dict[int, str | None] = {label: ranking.classes[label] for label in np.flatnonzero(ranking.objects).tolist()}
    shortfalls = _shortfalls(own, names, options)
    return Choice(
        threshold=threshold,
        reason=floor_reason(options, met=not shortfalls),
        per_class=per_class,
        notes=tuple(notes),
        shortfalls=shortfalls,
    )


def _shortfalls(choice: FloorChoice, parts: dict[int, str | None], options: ThresholdOptions) -> tuple[Shortfall, ...]:
    return tuple(
        Shortfall(option=option, limit=limit, class_name=name, best=float(choice.shown[option][part]))
        for option, limit in options.floors.items()
        for part, name in parts.items()
        if choice.shown[option][part] != limit
    )


def shortfall_sentences(shortfalls: tuple[Shortfall, ...], images: int) -> list[str]:
    """One for each floor."""
    sentences, options = [], list(dict.fromkeys(shortfall.option for shortfall in shortfalls))
    for option in options:
        floor, found = FLOORS[option], [shortfall for shortfall in shortfalls if shortfall.option == option]
        start = f"{flag_name(option)}: {floor.words(found[0].limit)} cannot be shown on {counted(images, 'image')}"
        if found[0].class_name is not None:
            best = [f"{s.class_name!r} {'none' if np.isnan(s.best) else f'{s.best:g}'}" for s in found[:_CLASSES_NAMED]]
            more = f", and {len(found) - _CLASSES_NAMED:,} more in metrics.json" * (len(found) > _CLASSES_NAMED)
            end = f" for {counted(len(found), 'class')}. Each gets the best that can: {', '.join(best)}{more}."
        elif np.isnan(found[0].best):
            end = ", nor can any looser limit."
        else:
            end = f". The best that can is {found[0].best:g}, and the threshold is set for that."
        sentences.append(start + end)
    return sentences


def _notes(ranking: Ranking, threshold: float) -> tuple[str, ...]:
    if threshold > ranking.score[0]:
        return ("The best threshold keeps no prediction at all: none is worth its false alarms under this objective.",)
    if threshold > ranking.score[-1] or not ranking.hit.any():
        return ()
    return (
        f"The best threshold keeps every prediction, down to the lowest score ({ranking.score[-1]:g}). The file "
        "was probably cut above the true optimum: run the detector again with a lower confidence cut.",
    )


def _out_of_reach(ranking: Ranking, threshold: float) -> tuple[str, ...]:
    """A note if a threshold that was given keeps nothing, as 50 does of scores from 0 to 1."""
    if len(ranking) == 0 or threshold <= ranking.score[0]:
        return ()
    return (
        f"The threshold {threshold} keeps no prediction: the scores run from {ranking.score[-1]:g} to "
        f"{ranking.score[0]:g}. Check that it is on the same scale.",
    )


def _stored(ranking: Ranking, path: Path) -> Choice:
    source = ThresholdsFile.read(path)
    stored, matching, name = source.thresholds, ranking.matching, plain(path.name)
    if stored.per_class and matching.options.class_blind:
        raise InputError(f"{path} has a threshold for each class. {NOT_CLASS_BLIND}")
    ours = {"geometry": matching.geometry} | {o: getattr(matching.options, o) for o in ("iou", "matching", "protocol")}
    notes = [
        f"{name} was chosen with {flag_name(option)} {getattr(stored, option)}, and this run uses {value}. Its "
        "expected performance and its floors do not carry over: pass the same option to compare like with like."
        for option, value in ours.items()
        if getattr(stored, option) != value
    ]
    notes += [f"The run that wrote {name} fell short. {sentence}" for sentence in stored.unmet]
    notes += stored.unlisted_notes(ranking.classes, "this run")
    per_class = stored.by_name(ranking.classes) if stored.per_class else None
    notes += _out_of_reach(ranking, stored.single if per_class is None else float(per_class.min(initial=np.inf)))
    return Choice(
        threshold=stored.single,
        reason=f"from {name}: {stored.objective}",
        per_class=per_class,
        notes=tuple(notes),
        tuned=False,
        source=source,
    )
