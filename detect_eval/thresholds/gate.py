"""Test a run against a thresholds.json: its floors, the scores that it expects, and the options that it assumes."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from msgspec import Struct

from detect_eval.arrays import Floats
from detect_eval.messages import Note, Option, examples, separated, warning
from detect_eval.options.threshold import FLOORS
from detect_eval.statistics.binomial import TAIL
from detect_eval.statistics.intervals import GroupCounts
from detect_eval.statistics.resampling import FEWEST_IMAGES
from detect_eval.statistics.sample import Sample
from detect_eval.thresholds.conditions import overridden_options
from detect_eval.thresholds.floors import MICRO, Floors
from detect_eval.thresholds.requirements import Check, margin_over, metric_words, with_interval
from detect_eval.thresholds.stored import Thresholds

# A fall in precision or recall is large if it exceeds either of these.
_LARGE_FALL = 0.1
_LARGE_RELATIVE_FALL = 0.5  # As a share of the stored value.


@dataclass(frozen=True, kw_only=True)
class StoredScore:
    """Micro precision or recall in this run, beside its value in the run that wrote thresholds.json."""

    metric: str
    """Either "precision" or "recall"."""
    stored: float
    """The value in the file."""
    value: float
    """The value in this run. NaN if it is undefined."""
    low: float
    """The lower end of its 95% interval. NaN if it has none."""
    high: float
    """The upper end."""
    fell: bool
    """Whether it is lower by more than 0.1 or by more than half, and by more than the noise of both runs."""


class Gate(Struct, frozen=True):
    """The outcome of a run with `thresholds`."""

    floors: tuple[Check, ...]
    scores: tuple[StoredScore, ...]
    failures: tuple[str, ...]
    """A sentence for each reason to fail. A file without floors never fails."""
    notes: tuple[Note, ...]

    @classmethod
    def of(cls, sample: Sample, threshold: float | Floats, stored: Thresholds, file_name: str) -> "Gate":
        counts, classes = sample.class_counts(threshold), sample.ranking.classes
        floors, unmet = stored.floors_for(classes), stored.floors_for(classes, unmet=True)
        checks = check_floors(sample, counts, floors, must_show=unmet)
        scores = _stored_scores(sample, counts.micro(), stored)
        overridden = overridden_options(stored, sample.options, sample.ranking.matching)
        notes, failures = [], []
        if overridden:
            how = f"{file_name} was chosen ", separated(overridden.values(), " and ")
            notes.append(
                warning("stored-options-overridden", how, ". Its scores and floors need not hold in this run.")
            )
        if overridden and stored.floors:
            failures.append(f"the stored floors do not apply, since this run differs in {', '.join(overridden)}.")

        untested = set()
        for option, name, check in checks:
            if check.met and np.isnan(check.value):
                untested.add(name)
            elif not check.met and name in unmet.get(option, {}):
                failures.append(
                    f"{check.outcome} This stored floor was never met, so the whole interval must clear it."
                )
            elif not check.met:
                failures.append(f"{check.outcome} That breaks the stored floor.")
        known = {MICRO, *map(stored.listed_as, classes)}
        for option, limits in (stored.unmet_floors or {}).items():
            failures += [
                f"the stored floor {FLOORS[option].words(limit)} was never met for {name!r}, which this run lacks."
                for name, limit in limits.items()
                if name not in known
            ]
        untested |= {name for limits in (stored.floors or {}).values() for name in limits} - known
        if untested:
            text = (
                f"The stored floors of {examples(sorted(untested))} are not tested: their classes have too few boxes."
            )
            notes.append(warning("floor-not-tested", text))
        falls = [_fall_sentence(score) for score in scores if score.fell]
        if stored.floors:
            failures += falls
        elif falls and not overridden:
            text = f"Against {file_name}, {falls[0]} The run does not fail, since that file holds no floor. "
            advice = (
                "For a gate, choose the threshold with ",
                Option("min_precision"),
                " or ",
                Option("min_recall"),
                ".",
            )
            notes.append(warning("fell-without-floor", text, advice))
        return cls(tuple(check for *_, check in checks), scores, tuple(failures), tuple(notes))


def check_floors(
    sample: Sample, counts: GroupCounts, floors: Floors, must_show: Floors
) -> list[tuple[str, str, Check]]:
    """Return each floor's option, class name (or `MICRO`) and outcome, given each class's counts.

    A floor in `must_show` is met only if its whole interval clears it. The others were shown on earlier data, and fail
    only if their whole interval misses them or, where the groups are too few for an interval, if the estimate does.
    """
    # Among many sound floors some would miss a 95% interval by chance, so they share that risk (Bonferroni).
    z = -NormalDist().inv_cdf(TAIL / max(sum(map(len, floors.values())), 1))
    checks = []
    for option, limits in floors.items():
        floor, is_micro = FLOORS[option], MICRO in limits
        names, tested_counts = ([MICRO], counts.micro()) if is_micro else (sample.ranking.classes, counts)
        measured, corrected = (
            sample.measured(floor.metric, names, tested_counts),
            sample.measured(floor.metric, names, tested_counts, z),
        )
        worst_case = measured.values if sample.options.floor_by == "estimate" else measured.ends[:, floor.worse_end]
        best_case = np.where(np.isnan(corrected.ends[:, 0]), measured.values, corrected.ends[:, 1 - floor.worse_end])
        # Keeping nothing is no way to hold a precision, but a class of a few objects may do so by chance.
        too_rare = np.isnan(measured.values) & (measured.objects < FEWEST_IMAGES) & (not is_micro)
        words = metric_words(floor.metric, sample)
        for index, name in enumerate(names):
            if name not in limits:
                continue
            if name in must_show.get(option, {}):
                met = floor.clears(worst_case[index], limits[name])
            else:
                met = floor.clears(best_case[index], limits[name]) or too_rare[index]
            check = Check(
                requirement=floor.words(limits[name]),
                class_name=None if is_micro else name,
                subject=metric_words(f"micro_{floor.metric}", sample) if is_micro else f"{words} of {name!r}",
                value=float(measured.values[index]),
                low=float(measured.ends[index, 0]),
                high=float(measured.ends[index, 1]),
                margin=margin_over(float(measured.values[index]), floor.sign, limits[name]),
                met=bool(met),
            )
            checks.append((option, name, check))
    return checks


def _stored_scores(sample: Sample, micro: GroupCounts, stored: Thresholds) -> tuple[StoredScore, ...]:
    scores = []
    for metric in ("precision", "recall"):
        if math.isnan(expected := _expected_number(stored, "micro", metric)):
            continue
        estimate = sample.estimate(metric, micro)
        value, (low, high) = float(estimate.value[0]), estimate.interval()[0].tolist()
        stored_low, stored_high = (_expected_number(stored, "uncertainty", metric, end) for end in ("low", "high"))
        # The margin of a difference between two independent estimates (Newcombe, 1998).
        noise = math.hypot(high - value, np.nan_to_num((stored_high - stored_low) / 2))
        fall = expected - value
        fell = fall > noise and fall > min(_LARGE_FALL, _LARGE_RELATIVE_FALL * expected)
        # With too few groups the interval is too rough to print, but it is wide, and still tells a collapse from noise.
        if not sample.size.is_enough:
            low = high = math.nan
        scores.append(StoredScore(metric=metric, stored=expected, value=value, low=low, high=high, fell=fell))
    return tuple(scores)


def _expected_number(stored: Thresholds, *keys: str) -> float:
    """Return a number nested in "expected", or NaN if the file has none there."""
    entry: object = stored.expected
    for key in keys:
        entry = entry.get(key) if isinstance(entry, dict) else None
    return float(entry) if isinstance(entry, int | float) else math.nan


def _fall_sentence(score: StoredScore) -> str:
    return f"micro {score.metric} fell from {score.stored:.4g} to {with_interval(score.value, score.low, score.high)}."
