"""Choose the operating point."""

from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data.dataset import Images
from detect_eval.messages import Aside, InputError, Note, examples
from detect_eval.metrics.counts import Ranking
from detect_eval.options.declare import flag_name
from detect_eval.options.run import Options
from detect_eval.options.threshold import NOT_CLASS_BLIND, ByClass, for_classes
from detect_eval.plain import plain
from detect_eval.statistics.sample import LOWER_THE_MINIMUM_SCORE, Sample
from detect_eval.thresholds.floors import POOLED, FloorChoice, Floors, Shortfall, clear_floors, floor_reason, has_floors
from detect_eval.thresholds.objectives import (
    FBeta,
    best_cut,
    decimal_between,
    just_over,
    objective_of,
    threshold_at,
    tuned_on,
)
from detect_eval.thresholds.per_class import PerClassVerdict, floors_verdict, tune_per_class
from detect_eval.thresholds.requirements import check_class_names, floor_checks
from detect_eval.thresholds.stored import ThresholdsFile

_CONDITIONS = (
    "empty_share",
    "only_classes",
    "class_agnostic",
    "ignore_regions",
    "min_size",
    "max_distance",
    "keypoint_sigmas",
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Choice:
    """The operating point, and why."""

    sample: Sample
    threshold: float | None
    """The one threshold for all classes. None if there is nothing to choose from."""
    reason: str
    """Follows the number in a sentence: "best mean F1"."""
    per_class: Floats | None = None
    """One threshold per class, if the matrix and the table are to use those."""
    verdict: PerClassVerdict | None = None
    notes: tuple[Note, ...] = ()
    tuned: bool = True
    """It was chosen on these images, and not given."""
    floors: Floors = field(default_factory=dict)
    """What the thresholds were shown to hold, here or on the images that they were chosen on."""
    shortfalls: tuple[Shortfall, ...] = ()
    source: ThresholdsFile | None = None

    @property
    def applied(self) -> float | Floats | None:
        return self.threshold if self.per_class is None else self.per_class

    @property
    def effective_threshold(self) -> float | Floats:
        """The score that a prediction must reach. With no threshold, every prediction is kept."""
        return -np.inf if self.applied is None else self.applied

    @property
    def by_class(self) -> Floats:
        """The threshold that each class is counted at; NaN if there is none."""
        return np.broadcast_to(np.nan if self.applied is None else self.applied, len(self.sample.ranking.classes))


def choose(ranking: Ranking, options: Options, images: Images | None = None) -> Choice:
    sample = Sample(ranking, options, images)
    check_class_names(options, ranking.classes)
    sample.check_options()
    if options.threshold is not None:
        notes = _reach_notes(sample, options.threshold)
        return Choice(sample=sample, threshold=options.threshold, reason="as given", notes=notes, tuned=False)
    if options.thresholds is not None:
        return _stored(sample, options.thresholds)
    if len(ranking) == 0 or not ranking.objects.any():
        limits = {
            name: np.nanmax(for_classes(limit, ranking.classes or "*", np.nan))
            for name, limit in options.floors.items()
        }
        unmet = (Shortfall(option=name, limit=limit, class_name=None, best=np.nan) for name, limit in limits.items())
        return Choice(sample=sample, threshold=None, reason="nothing to choose from", shortfalls=tuple(unmet))
    return _by_floors(sample) if options.floors else _by_objective(sample)


def _by_objective(sample: Sample) -> Choice:
    ranking, objective = tuned_on(sample), objective_of(sample.options, sample.ranking.classes)
    threshold = threshold_at(ranking.score, best_cut(ranking, objective))
    single = Choice(sample=sample, threshold=threshold, reason=objective.reason + _scene_words(sample))
    if not sample.options.per_class:
        return single
    per_class, verdict = tune_per_class(sample, ranking, objective, threshold)
    if verdict.deploy == "single":
        return replace(single, verdict=verdict)
    return replace(
        single, reason=f"{single.reason}, with a threshold for each class", per_class=per_class, verdict=verdict
    )


def _by_floors(sample: Sample) -> Choice:
    ranking, options = sample.deployed, sample.options
    best_f1 = threshold_at(ranking.score, best_cut(ranking, FBeta(average=options.average)))
    single, found = clear_floors(sample, best_f1)
    names: dict[int, str | None] = {0: None}
    if options.chooses_per_class:
        named = {name for limit in options.floors.values() if isinstance(limit, ByClass) for name, _ in limit.named}
        names = {n: name for n, name in enumerate(ranking.classes) if ranking.objects[n] or name in named}
    floors: Floors = {}
    shortfalls = []
    for option, (label, name) in product(options.floors, names.items()):
        asked, shown, held = (float(limits[option][label]) for limits in (found.asked, found.shown, found.held))
        if not np.isnan(asked) and shown != asked:
            shortfalls.append(Shortfall(option=option, limit=asked, class_name=name, best=shown))
        if not np.isnan(held):
            floors.setdefault(option, {})[POOLED if name is None else name] = held
    reason = floor_reason(options, met=not shortfalls) + _scene_words(sample)
    choice = Choice(sample=sample, threshold=single, reason=reason, floors=floors, shortfalls=tuple(shortfalls))
    if not options.chooses_per_class:
        return choice
    per_class, notes = _class_thresholds(ranking, single, found)
    return replace(choice, per_class=per_class, verdict=floors_verdict(sample, best_f1), notes=notes)


def _class_thresholds(ranking: Ranking, single: float, found: FloorChoice) -> tuple[Floats, tuple[str, ...]]:
    """Those that were found, and others for the classes without objects; and a note on these."""
    per_class = np.where(ranking.objects == 0, single, found.threshold)
    # All that a class without objects can give here is false alarms.
    _, limited = has_floors(found.asked)
    absent = np.flatnonzero((ranking.objects == 0) & (np.diff(ranking.class_edges) > 0) & limited)
    top = ranking.score.take(ranking.by_class.take(ranking.class_edges.take(absent)))
    per_class[absent] = np.maximum(list(map(just_over, top.tolist())), single)
    note = Aside(
        f"There are no objects of {examples([ranking.classes[label] for label in absent])} to test a floor on. "
        "Such a class gets a threshold above all of its predictions."
    )
    return per_class, (note,) * (len(absent) > 0)


def _scene_words(sample: Sample) -> str:
    share = sample.options.empty_share
    return "" if share is None else f", where {100 * share:g}% of images are empty"


def _reach_notes(sample: Sample, thresholds: float | Floats) -> tuple[str, ...]:
    """A note if thresholds that were given lie outside the scores, as 50 does of scores from 0 to 1."""
    score, least = sample.ranking.score, float(np.min(np.append(thresholds, np.inf)))
    if len(score) and least > score[0]:
        return (
            f"The threshold {least} keeps no prediction: the scores run from {score[-1]:g} to {score[0]:g}. "
            "Check that it is on the same scale.",
        )
    if sample.has_minimum_score and least < decimal_between(None, sample.lowest_score):
        return (
            f"The threshold {least} lies under the lowest score, {score[-1]:g}. If the predictions were cut at "
            f"{sample.lowest_score:g}, these are the numbers of that cut and not of the threshold. "
            f"{LOWER_THE_MINIMUM_SCORE}",
        )
    return ()


def _stored(sample: Sample, path: Path) -> Choice:
    source, matching, name = ThresholdsFile.read(path), sample.ranking.matching, plain(path.name)
    stored, options = source.thresholds, sample.options
    if stored.per_class and options.class_blind:
        raise InputError(f"{path} has a threshold for each class. {NOT_CLASS_BLIND}")
    theirs = {key: getattr(stored, key) for key in ("iou", "matching", "geometry", "protocol")} | stored.conditions
    ours = {"iou": options.iou, "matching": options.matching, "geometry": matching.geometry}
    ours |= {"protocol": matching.protocol.name, **conditions(options)}
    notes = [
        f"{name} was chosen {_setting(option, theirs)}, and this run is {_setting(option, ours)}. Its expected "
        "performance and its floors need not hold: pass the same option to compare like with like."
        for option in theirs | ours
        if theirs.get(option) != ours.get(option)
    ]
    notes += [f"The run that wrote {name} fell short. {sentence}" for sentence in stored.unmet]
    notes += stored.unlisted_notes(matching.classes, "this run")
    per_class = stored.by_name(matching.classes) if stored.per_class else None
    applied = stored.single if per_class is None else per_class
    floors = stored.floors_for(matching.classes)
    holds = all(check.met for check in floor_checks(sample, applied, floors))
    return Choice(
        sample=sample,
        threshold=stored.single,
        reason=f"from {name}: {stored.objective}" if holds else f"from {name}, whose floor does not hold here",
        per_class=per_class,
        notes=(*notes, *_reach_notes(sample, applied)),
        tuned=False,
        floors=floors,
        source=source,
    )


def conditions(options: Options) -> dict[str, Any]:
    """The further options that were set, and that bear on what a threshold gives."""
    given = {name: getattr(options, name) for name in _CONDITIONS} | {"region": options.region and True}
    return {name: plain(value) for name, value in given.items() if value is not None and value is not False}


def _setting(option: str, values: dict[str, Any]) -> str:
    if option not in values:
        return f"without {flag_name(option)}"
    value = ",".join(map(str, values[option])) if isinstance(values[option], list) else values[option]
    return f"with {flag_name(option)}" + f" {value}" * (value is not True)
