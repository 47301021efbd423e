"""Choose the operating point: the threshold, or thresholds, at which a run reports."""

from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from detect_eval.arrays import Floats
from detect_eval.data.dataset import Images
from detect_eval.messages import InputError, Note, examples, info, warning
from detect_eval.metrics.counts import Ranking
from detect_eval.options.run import Options
from detect_eval.options.threshold import NOT_CLASS_BLIND, ByClass, for_classes
from detect_eval.plain import plain
from detect_eval.statistics.sample import LOWER_THE_MINIMUM_SCORE, Sample, minimum_score
from detect_eval.thresholds.floors import (
    MICRO,
    Floors,
    FloorSearch,
    Shortfall,
    choose_by_floors,
    find_shortfalls,
    floor_reason,
)
from detect_eval.thresholds.gate import Gate
from detect_eval.thresholds.objectives import (
    FBeta,
    best_number_kept,
    decimal_between,
    just_over,
    objective_of,
    threshold_at,
    tuned_on,
)
from detect_eval.thresholds.per_class import PerClassVerdict, floors_verdict, tune_per_class
from detect_eval.thresholds.requirements import check_class_names
from detect_eval.thresholds.stored import ThresholdsFile


class Choice(Struct, frozen=True, eq=False, kw_only=True):
    """The operating point, and how it was chosen."""

    sample: Sample
    threshold: float | None
    """The one threshold for all classes. None if there is nothing to choose from."""
    reason: str
    """Why this threshold, such as "best mean F1"."""
    per_class: Floats | None = None
    """The threshold of each class, if the matrix and the table use those."""
    verdict: PerClassVerdict | None = None
    notes: tuple[Note, ...] = ()
    tuned: bool = True
    """Whether it was chosen on these images, and not given."""
    floors: Floors = {}
    """The floors that it was to meet, whether or not it does."""
    shortfalls: tuple[Shortfall, ...] = ()
    source: ThresholdsFile | None = None
    """The file that it was read from."""
    gate: Gate | None = None
    """How this run does against that file."""

    @property
    def applied(self) -> float | Floats | None:
        """The threshold of each class if they differ, and otherwise the single one."""
        return self.threshold if self.per_class is None else self.per_class

    @property
    def effective_threshold(self) -> float | Floats:
        """The score that a prediction must reach. With no threshold, every prediction is kept."""
        return -np.inf if self.applied is None else self.applied

    @property
    def by_class(self) -> Floats:
        """The threshold that each class is counted at; NaN if there is none."""
        return np.broadcast_to(np.nan if self.applied is None else self.applied, len(self.sample.ranking.classes))

    @property
    def unmet_floors(self) -> Floors:
        """Those of `floors` that have a shortfall."""
        unmet: Floors = {}
        for shortfall in self.shortfalls:
            name = MICRO if shortfall.class_name is None else shortfall.class_name
            unmet.setdefault(shortfall.option, {})[name] = shortfall.limit
        return unmet


def choose(ranking: Ranking, options: Options, images: Images | None = None) -> Choice:
    """Return the operating point that the options ask for. Without `images`, the images are treated as independent."""
    sample = Sample(ranking, options, images)
    check_class_names(options, ranking.classes)
    sample.check_options()
    if options.threshold is not None:
        notes = _out_of_range_notes(sample, options.threshold)
        return Choice(sample=sample, threshold=options.threshold, reason="as given", notes=notes, tuned=False)
    if options.thresholds is not None:
        return _from_file(sample, options.thresholds)
    if len(ranking) == 0 or not ranking.objects.any():
        limits = {
            name: float(np.nanmax(for_classes(limit, ranking.classes or "*", np.nan)))
            for name, limit in options.floors.items()
        }
        unmet = (Shortfall(option=name, limit=limit, class_name=None) for name, limit in limits.items())
        return Choice(sample=sample, threshold=None, reason="nothing to choose from", shortfalls=tuple(unmet))
    return _by_floors(sample) if options.floors else _by_objective(sample)


def _by_objective(sample: Sample) -> Choice:
    ranking, objective = tuned_on(sample), objective_of(sample.options, sample.ranking.classes)
    threshold = threshold_at(ranking.score, best_number_kept(ranking, objective))
    single = Choice(sample=sample, threshold=threshold, reason=objective.reason + _empty_share_words(sample))
    if not sample.options.per_class:
        return single
    per_class, verdict = tune_per_class(sample, ranking, objective, threshold)
    if verdict.deploy == "single":
        return replace(single, verdict=verdict)
    reason = f"{single.reason}, with a threshold for each class"
    return replace(single, reason=reason, per_class=per_class, verdict=verdict)


def _by_floors(sample: Sample) -> Choice:
    ranking, options = sample.deployed, sample.options
    best_f1 = threshold_at(ranking.score, best_number_kept(ranking, FBeta(average=options.average)))
    single, thresholds, searches = choose_by_floors(sample, best_f1)
    # A class without objects has a floor only if the user named it.
    names: dict[int, str | None] = {0: None}
    if options.chooses_per_class:
        named = {name for limit in options.floors.values() if isinstance(limit, ByClass) for name, _ in limit.named}
        names = {label: name for label, name in enumerate(ranking.classes) if ranking.objects[label] or name in named}
    floors = {
        search.option: {
            MICRO if name is None else name: float(search.limit[label])
            for label, name in names.items()
            if not np.isnan(search.limit[label])
        }
        for search in searches
    }
    shortfalls = tuple(shortfall for search in searches for shortfall in find_shortfalls(sample, search, names))
    reason = floor_reason(options, met=not shortfalls) + _empty_share_words(sample)
    choice = Choice(sample=sample, threshold=single, reason=reason, floors=floors, shortfalls=shortfalls)
    if not options.chooses_per_class:
        return choice
    per_class, notes = _with_absent_classes(ranking, single, thresholds, searches)
    return replace(choice, per_class=per_class, verdict=floors_verdict(sample, best_f1), notes=notes)


def _with_absent_classes(
    ranking: Ranking, single: float, thresholds: Floats, searches: list[FloorSearch]
) -> tuple[Floats, tuple[Note, ...]]:
    """Return the thresholds with a safe one for each class that has no objects, and a note if any is affected."""
    per_class = np.where(ranking.objects == 0, single, thresholds)
    # Here such a class can only give FPs, so under a floor that limits those it keeps nothing.
    limits_fp = np.any([~np.isnan(search.limit) & (search.option != "min_recall") for search in searches], axis=0)
    absent = np.flatnonzero((ranking.objects == 0) & (np.diff(ranking.class_edges) > 0) & limits_fp)
    if len(absent) == 0:
        return per_class, ()
    top_score = ranking.score.take(ranking.by_class.take(ranking.class_edges.take(absent)))
    per_class[absent] = np.maximum(list(map(just_over, top_score.tolist())), single)
    note = info(
        "floor-without-objects",
        f"There are no objects of {examples([ranking.classes[label] for label in absent])} to test a floor on. "
        "Such a class gets a threshold above all of its predictions.",
    )
    return per_class, (note,)


def _empty_share_words(sample: Sample) -> str:
    share = sample.options.empty_share
    return "" if share is None else f", where {100 * share:g}% of images are empty"


def _out_of_range_notes(sample: Sample, thresholds: float | Floats) -> tuple[Note, ...]:
    """Return a warning if given thresholds lie outside the range of the scores, as 50 does for scores from 0 to 1."""
    score, lowest = sample.ranking.score, float(np.min(np.append(thresholds, np.inf)))
    if len(score) and lowest > score[0]:
        text = (
            f"The threshold {lowest} keeps no prediction: the scores run from {score[-1]:g} to {score[0]:g}. "
            "Check that it is on the same scale."
        )
        return (warning("threshold-keeps-nothing", text),)
    if sample.has_minimum_score and lowest < decimal_between(None, minimum_score(sample.ranking)):
        text = (
            f"The threshold {lowest} is below the file's lowest score, {score[-1]:g}, so predictions that it would "
            f"keep may be missing. {LOWER_THE_MINIMUM_SCORE}"
        )
        return (warning("threshold-below-lowest-score", text),)
    return ()


def _from_file(sample: Sample, path: Path) -> Choice:
    source, classes, name = ThresholdsFile.read(path), sample.ranking.classes, plain(path.name)
    stored = source.thresholds
    if stored.per_class and sample.options.class_blind:
        raise InputError(f"{path} has a threshold for each class. ", NOT_CLASS_BLIND, code="conflicting-options")
    notes = stored.unlisted_notes(classes, "this run")
    per_class = stored.by_name(classes) if stored.per_class else None
    applied = stored.single if per_class is None else per_class
    gate = Gate.of(sample, applied, stored, name)
    # The stored objective may claim a floor, and captions quote the reason.
    is_claim_safe = not (gate.failures or stored.unmet)
    return Choice(
        sample=sample,
        threshold=stored.single,
        reason=f"from {name}: {stored.objective}" if is_claim_safe else f"from {name}",
        per_class=per_class,
        notes=(*gate.notes, *notes, *_out_of_range_notes(sample, applied)),
        tuned=False,
        floors=stored.floors or {},
        source=source,
        gate=gate,
    )
