"""F1, precision and recall against the threshold, precision against recall, and reliability."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from detect_eval.arrays import Floats, defined_mean
from detect_eval.messages import counted
from detect_eval.metrics.counts import Scores
from detect_eval.metrics.curves import Curve
from detect_eval.options.declare import takes_options
from detect_eval.options.output import LookKeywords, LookOptions
from detect_eval.plots.classes import unverified_words
from detect_eval.plots.lines import (
    MEASURES,
    ClassLines,
    Points,
    band,
    bold,
    by_recall,
    line,
    lowest_score,
    score_range,
    start_words,
    steps,
    value_at,
)
from detect_eval.plots.sheet import Entry, Sheet, checked, new_sheet
from detect_eval.plots.style import BLUE, COLOURS, INK, MUTED, SKY
from detect_eval.result import Result
from detect_eval.statistics.intervals import Interval
from detect_eval.text.methods import figure_point, resampling_words, users_text
from detect_eval.text.words import decimal

_RULER_HEIGHT = 0.035
_SECOND = "#808080"
_AVERAGES = {"mean": "the mean over the classes", "pooled": "the counts of all classes pooled"}


@takes_options(LookOptions)
def f1_curve(
    result: Result,
    ax: Axes | None = None,
    *,
    highlight: str | Sequence[str] = (),
    uncertainty_marks: bool = False,
    **options: Unpack[LookKeywords],
) -> Axes:
    """F1 against the threshold: each class, their mean with its 95% band, and the operating point.

    `highlight` names up to 8 classes to colour. `uncertainty_marks` adds the threshold's interval, the near-best range,
    F1's interval and the cross-validated F1.
    """
    return _against_threshold(checked(result), "f1", ax, LookOptions.of(options), highlight, uncertainty_marks)


@takes_options(LookOptions)
def precision_curve(
    result: Result, ax: Axes | None = None, *, highlight: str | Sequence[str] = (), **options: Unpack[LookKeywords]
) -> Axes:
    """Precision against the threshold: of each class, their mean, and pooled. `highlight` names classes to colour."""
    return _against_threshold(checked(result), "precision", ax, LookOptions.of(options), highlight)


@takes_options(LookOptions)
def recall_curve(
    result: Result, ax: Axes | None = None, *, highlight: str | Sequence[str] = (), **options: Unpack[LookKeywords]
) -> Axes:
    """Recall against the threshold. `highlight` names classes to colour."""
    return _against_threshold(checked(result), "recall", ax, LookOptions.of(options), highlight)


@takes_options(LookOptions)
def precision_recall_curve(
    result: Result, ax: Axes | None = None, *, highlight: str | Sequence[str] = (), **options: Unpack[LookKeywords]
) -> Axes:
    """Precision against recall as the threshold falls, not interpolated. `highlight` names classes to colour."""
    averages, lines = _averages(checked(result)), ClassLines.of(result, highlight)
    ap_name, ap = _average_precision(result)
    with new_sheet(ax, LookOptions.of(options), users_text(result)) as sheet:
        entries = []
        for average in averages:
            drawn = line(sheet, by_recall(average.curve), **average.look(sheet))
            precision, recall = average.at_threshold("precision"), average.at_threshold("recall")
            entries += average.entry(sheet, drawn, recall, precision, _both(precision, recall))
        if result.details.class_thresholds is not None:
            scores = averages[0].scores
            words = f"{averages[0].name} {_both(scores.precision, scores.recall)} at per-class thresholds"
            entries.append(Entry(sheet.point(scores.recall, scores.precision, marker="D"), words))

        def coarse(count: int) -> Points:
            thresholds = _spread_thresholds(result, count)
            recall, precision = (_class_values(result, measure, thresholds) for measure in ("recall", "precision"))
            first = precision[np.arange(len(precision)), np.isnan(precision).argmin(axis=1)]
            return np.column_stack([0 * first, recall]), np.column_stack([first, precision])

        def detail(label: int) -> str:
            return f"({ap_name} {decimal(ap[label], 2)})" * bool(ap_name)

        classes = lines.draw(sheet, lambda label: by_recall(_of_class(result, label)), coarse, detail)
        sheet.legend(entries)
        sheet.legend(classes)
        sheet.describe(
            "Precision against recall as the confidence threshold falls, not interpolated.",
            _reading(averages, classes=bool(classes)),
        )
        mean_ap = f"m{ap_name} {decimal(defined_mean(ap))}." * bool(ap_name)
        sheet.conditions(figure_point(result), mean_ap, start_words([result], "end"))
        sheet.y_scale("Precision")
        sheet.x_scale("Recall")
        return _placed(sheet, result)


def _against_threshold(
    result: Result,
    measure: str,
    ax: Axes | None,
    look: LookOptions,
    highlight: str | Sequence[str],
    marks: bool = False,
) -> Axes:
    ends, values, own = score_range([result]), getattr(result.per_class, measure), result.details.class_thresholds
    averages, lines = _averages(result)[: 1 + (measure == "precision")], ClassLines.of(result, highlight)

    def exact(label: int) -> Points:
        return steps(result, _of_class(result, label), measure, ends[1])

    def coarse(count: int) -> Points:
        thresholds = _spread_thresholds(result, count)
        return thresholds, _class_values(result, measure, thresholds)

    def detail(label: int) -> str:
        return f"({decimal(values[label], 2)}{'' if own is None else f' at {own[label]}'})"

    with new_sheet(ax, look, users_text(result)) as sheet:
        entries = _draw_averages(sheet, result, averages, measure, ends)
        banded = _f1_band(sheet, result) if measure == "f1" else []
        marked = _marks(sheet, result, measure, ends) if marks or measure != "f1" else []
        classes = lines.draw(sheet, exact, coarse, detail, drawstyle="steps-post")
        if own is not None:
            for colour, label in zip(COLOURS, lines.named, strict=False):
                sheet.point(own[label], values[label], colour, 4, zorder=4)
        sheet.legend(entries + banded + marked)
        sheet.legend(classes)
        sheet.describe(
            f"{MEASURES[measure]} against the confidence threshold.",
            _reading(averages, classes=bool(classes)),
            f"The band is its 95% interval at each threshold, from {resampling_words(result)}." if banded else "",
            "A class's value at the operating point is in brackets." * any(entry.name for entry in classes),
        )
        sheet.conditions(figure_point(result), start_words([result]))
        sheet.y_scale(MEASURES[measure])
        sheet.x_scale("Confidence threshold", *ends)
        return _placed(sheet, result)


@dataclass(frozen=True)
class _Average:
    """All classes as one curve."""

    name: str
    curve: Curve
    threshold: float | None
    scores: Scores
    """At the operating point."""
    leads: bool
    """The threshold was chosen on it."""

    def at_threshold(self, measure: str) -> float:
        return math.nan if self.threshold is None else value_at(self.curve, measure, self.threshold)

    def look(self, sheet: Sheet) -> dict[str, Any]:
        return bold(sheet) | ({} if self.leads else {"color": _SECOND, "linestyle": (0, (2.2, 0.9)), "zorder": 2.9})

    def entry(self, sheet: Sheet, drawn: Line2D | None, x: float, y: float, value: str) -> list[Entry]:
        """Mark the operating point."""
        if math.isnan(y):
            return [Entry(drawn, self.name)] if drawn else []
        dot = sheet.point(x, y, INK if self.leads else _SECOND, zorder=5 if self.leads else 4.5)
        return [Entry((drawn, dot) if drawn else dot, f"{self.name} {value} at {self.threshold}")]


def _averages(result: Result) -> list[_Average]:
    """The mean and the pooled curve, first the one that chose the threshold. Of one class they are the same."""
    pooled_leads = result.options.average == "micro" and len(result.classes) > 1
    mean = _Average("mean", result.curves.mean, result.threshold, result.mean, not pooled_leads)
    pooled = _Average("pooled", result.curves.micro, result.threshold, result.micro, pooled_leads)
    return [pooled, mean] if pooled_leads else [mean, pooled][: max(len(result.classes), 1)]


def _reading(averages: list[_Average], *, classes: bool) -> str:
    first, *second = (_AVERAGES[average.name] for average in averages)
    dashed = "".join(f", and the grey dashed one {words}" for words in second)
    zero = " In the mean, a class that keeps no prediction has a precision of 0." * len(second)
    thin = "Thin lines are classes. " * classes
    return f"{thin}The bold line is {first}{dashed}; a dot marks the operating point.{zero}"


def _draw_averages(
    sheet: Sheet, result: Result, averages: list[_Average], measure: str, ends: tuple[float, float]
) -> list[Entry]:
    entries, threshold, stroke = [], result.threshold, sheet.style.stroke
    for average in averages:
        points, value = steps(result, average.curve, measure, ends[1]), average.at_threshold(measure)
        drawn = line(sheet, points, drawstyle="steps-post", **average.look(sheet))
        entries += average.entry(sheet, drawn, threshold or 0.0, value, decimal(value, 2))
    if threshold is not None:
        sheet.ax.axvline(threshold, color=MUTED, linewidth=0.5 * stroke, zorder=1.9)
    if result.details.class_thresholds is not None:
        # Per-class thresholds are no one place on this axis: they give a level.
        value = getattr(averages[0].scores, measure)
        level = sheet.ax.axhline(value, color=INK, linewidth=0.6 * stroke, linestyle=(0, (8, 4)))
        entries.append(Entry(level, f"{averages[0].name} {decimal(value, 2)} at per-class thresholds"))
    return entries


def _of_class(result: Result, label: int) -> Curve:
    return result.curves.per_class[result.classes[label]]


def _both(precision: float, recall: float) -> str:
    return f"precision {decimal(precision, 2)}, recall {decimal(recall, 2)}"


def _placed(sheet: Sheet, result: Result) -> Axes:
    if len(result.details.ranking) == 0 or not result.details.object_counts.any():
        sheet.message(f"There are no {'objects' if len(result.details.ranking) else 'predictions'}.")
    return sheet.place()


def _average_precision(result: Result) -> tuple[str, Floats]:
    """The AP that belongs to these curves, and its name; no name if the run has none at their IoU and rule."""
    rules = result.options.rules
    name, ap = ("AP50", result.ap.per_class_50) if rules.averages_ious else ("AP", result.ap.per_class)
    fits = result.iou == (0.5 if rules.averages_ious else rules.ious[0]) and not result.options.class_blind
    return name * bool(fits and not np.isnan(ap).all()), ap


def _spread_thresholds(result: Result, count: int) -> Floats:
    """About so many, falling: half spread evenly over the axis, and half over the hits, where recall moves."""
    true_positives = result.details.ranking.score[result.details.ranking.is_tp]
    even = np.linspace(lowest_score(result), score_range([result])[1], count // 2)
    return np.union1d(even, true_positives[:: len(true_positives) // (count // 2) + 1])[::-1]


def _class_values(result: Result, measure: str, thresholds: Floats) -> Floats:
    """(classes, thresholds): the measure at a few falling thresholds."""
    values: Floats = getattr(result.details.ranking.counts_at(thresholds[:, None]), measure).T
    return values


def _f1_band(sheet: Sheet, result: Result) -> list[Entry]:
    if (found := result.deployment.f1_band) is None:
        return []
    return [Entry(band(sheet, found.threshold, found.low, found.high), "95% band")]


def _marks(sheet: Sheet, result: Result, measure: str, ends: tuple[float, float]) -> list[Entry]:
    """The measure's interval at the operating point; for F1, also how far to trust the threshold."""
    uncertainty, options, stroke, entries = result.deployment.uncertainty, result.options, sheet.style.stroke, []
    x = result.threshold if result.details.class_thresholds is None else ends[1] - 0.06 * (ends[1] - ends[0])
    if uncertainty is None or x is None:
        return []
    if _is_defined(interval := getattr(uncertainty, measure)):
        look: dict[str, Any] = {"elinewidth": 0.7 * stroke, "capthick": 0.7 * stroke, "capsize": 3 * stroke}
        reach = [[0], [interval.high - interval.low]]
        bar = sheet.ax.errorbar(x, interval.low, reach, fmt="none", color=INK, zorder=6, **look)
        entries.append(Entry(bar, f"{_averages(result)[0].name}, 95%: {interval.low:.2f}–{interval.high:.2f}"))
    if measure != "f1":
        return entries
    if _is_defined(chosen := uncertainty.threshold):
        span = sheet.ax.axvspan(*_within(chosen, ends), color=SKY, alpha=0.22, linewidth=0, zorder=1.2)
        which = "threshold" if options.threshold is None and options.thresholds is None else "best threshold"
        entries.append(Entry(span, f"{which}, 95%: {_range(chosen, ends)}"))
    if _is_defined(near := uncertainty.near_best):
        look = {"color": "#2b6a99", "linewidth": 3 * stroke, "solid_capstyle": "butt"}
        ruler = sheet.ax.plot(_within(near, ends), [_RULER_HEIGHT] * 2, **look)[0]
        best = "best" if options.beta == 1 else f"best F{options.beta:g}"
        entries.append(Entry(ruler, f"within 1% of {best}: {_range(near, ends)}"))
    if not math.isnan(expected := uncertainty.cross_validated_f1):
        # Beside the bar and pointing at it, as it would be lost under the operating point's dot.
        mark = sheet.point(x, expected, size=5, marker="<", markerfacecolor="white", markeredgecolor=INK)
        mark.set_transform(sheet.shifted(5.5 * stroke, 0, sheet.ax.transData))
        entries.append(Entry(mark, f"cross-validated {expected:.2f}"))
    return entries


def _is_defined(interval: Interval) -> bool:
    return not math.isnan(interval.low + interval.high)


def _within(interval: Interval, ends: tuple[float, float]) -> list[float]:
    return [float(np.clip(end, *ends)) for end in (interval.low, interval.high)]


def _range(interval: Interval, ends: tuple[float, float]) -> str:
    """Thresholds to a hundredth of the axis, or finer if the interval is narrower than that."""
    finest = min(ends[1] - ends[0], 100 * (interval.high - interval.low) or math.inf)
    digits = int(np.clip(2 - math.floor(math.log10(finest)), 0, 6))
    low, high = (f"{end:z.{digits}f}".replace("-", "−") for end in (interval.low, interval.high))
    return f"{low} to {high}" if interval.low < 0 else f"{low}–{high}"


@takes_options(LookOptions)
def reliability(result: Result, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """How often predictions of each confidence are right, and how many there are."""
    total = int(checked(result).deployment.calibration.count.sum())
    with new_sheet(ax, LookOptions.of(options), users_text(result)) as sheet:
        sheet.y_scale("Pooled precision")
        sheet.x_scale("Confidence")
        if total:
            sheet.legend(_draw_bins(sheet, result))
        elif result.details.ranking.counted.any():
            sheet.message("Some scores lie outside 0 to 1, so they cannot be read as probabilities.")
        else:
            sheet.message("There are no predictions that count.")
        everything = f"The bins hold {counted(total, 'prediction')}, kept or not." * bool(total)
        sheet.describe(
            "Reliability: the pooled precision of the predictions in ten bins of confidence.",
            "A point under the diagonal is overconfident. Bars are each bin's share of the predictions.",
        )
        sheet.conditions(figure_point(result), everything, unverified_words([result]))
        return sheet.place()


def _draw_bins(sheet: Sheet, result: Result) -> list[Entry]:
    ax, stroke, bins = sheet.ax, sheet.style.stroke, result.deployment.calibration
    filled, kept = bins.count > 0, result.deployment.kept_calibration
    score, precision = bins.mean_score[filled], bins.precision[filled]
    joined = ax.plot(score, precision, color=BLUE, linewidth=1.3 * stroke, zorder=3)[0]
    ideal = ax.plot([0, 1], [0, 1], color=MUTED, linewidth=0.7 * stroke, linestyle=(0, (4, 2.5)))[0]
    look: dict[str, Any] = {"color": "#d4d4d4", "edgecolor": "white", "linewidth": 0.6 * stroke}
    bars = ax.bar(bins.edges[:-1], bins.count / bins.count.sum(), np.diff(bins.edges), align="edge", **look)
    dots = sheet.point(score, precision, BLUE, 4.5)
    entries = [
        Entry((joined, dots), f"calibration error {decimal(kept.error)} of the kept, {bins.error:.3f} of all"),
        Entry(ideal, "perfect calibration"),
        Entry(bars[0], "share of predictions"),
    ]
    if result.threshold is not None and result.details.class_thresholds is None and 0 <= result.threshold <= 1:
        entries.append(Entry(ax.axvline(result.threshold, color=MUTED, linewidth=0.5 * stroke), "threshold"))
    return entries
