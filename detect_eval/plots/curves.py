"""F1, precision and recall against the threshold, and precision against recall."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes

from detect_eval.arrays import Floats
from detect_eval.metrics.counts import Scores
from detect_eval.metrics.curves import Curve, mean_precision_end, precision_recall
from detect_eval.options.declare import takes_options
from detect_eval.options.output import LookKeywords, LookOptions
from detect_eval.plots.legend import Entry
from detect_eval.plots.lines import (
    MEASURES,
    ClassLines,
    Points,
    axis_title,
    band,
    bold,
    by_recall,
    line,
    score_range,
    steps,
    value_at,
)
from detect_eval.plots.sheet import Sheet, checked, new_sheet
from detect_eval.plots.style import COLOURS, INK, MUTED, SKY
from detect_eval.result import Result
from detect_eval.statistics.intervals import Interval
from detect_eval.text.methods import figure_point, users_text
from detect_eval.text.words import decimal

_NEAR_BEST_BAR_HEIGHT = 0.035
_GREY = "#808080"
_SECONDARY_LINE: dict[str, Any] = {"color": _GREY, "linestyle": (0, (2.2, 0.9)), "zorder": 2.9}


@takes_options(LookOptions)
def f1_curve(
    result: Result,
    ax: Axes | None = None,
    *,
    highlight: str | Sequence[str] = (),
    uncertainty_marks: bool = False,
    **options: Unpack[LookKeywords],
) -> Axes:
    """Plot F1 against the confidence threshold: each class, their mean with its 95% band, and the operating point.

    Parameters
    ----------
    result : Result
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    highlight : str or sequence of str, optional
        Up to 8 classes to colour and name. By default all, if there are at most 8.
    uncertainty_marks : bool, default False
        Also mark the intervals of the threshold and of F1, the near-best range and the cross-validated F1.

    Returns
    -------
    Axes
    """
    return _against_threshold(checked(result), "f1", ax, LookOptions.of(options), highlight, uncertainty_marks)


@takes_options(LookOptions)
def precision_curve(
    result: Result, ax: Axes | None = None, *, highlight: str | Sequence[str] = (), **options: Unpack[LookKeywords]
) -> Axes:
    """Plot precision against the confidence threshold: each class, their mean and the micro average.

    The mean ends where classes run out of predictions, since each would then count as 0.

    Parameters
    ----------
    result : Result
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    highlight : str or sequence of str, optional
        Up to 8 classes to colour and name. By default all, if there are at most 8.

    Returns
    -------
    Axes
    """
    return _against_threshold(checked(result), "precision", ax, LookOptions.of(options), highlight)


@takes_options(LookOptions)
def recall_curve(
    result: Result, ax: Axes | None = None, *, highlight: str | Sequence[str] = (), **options: Unpack[LookKeywords]
) -> Axes:
    """Plot recall against the confidence threshold: each class and their mean.

    Parameters
    ----------
    result : Result
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    highlight : str or sequence of str, optional
        Up to 8 classes to colour and name. By default all, if there are at most 8.

    Returns
    -------
    Axes
    """
    return _against_threshold(checked(result), "recall", ax, LookOptions.of(options), highlight)


@takes_options(LookOptions)
def precision_recall_curve(
    result: Result, ax: Axes | None = None, *, highlight: str | Sequence[str] = (), **options: Unpack[LookKeywords]
) -> Axes:
    """Plot interpolated precision against recall: each class, their mean, and the operating point.

    The area under each curve is the AP in its legend entry, at the run's IoU.

    Parameters
    ----------
    result : Result
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    highlight : str or sequence of str, optional
        Up to 8 classes to colour and name. By default all, if there are at most 8.

    Returns
    -------
    Axes
    """
    lines, curves = ClassLines.of(checked(result), highlight), precision_recall(result.details.ranking)
    primary = _averages(result)[0]
    ap_name = curves.name.replace("AP", "mAP") if len(result.classes) > 1 else curves.name
    with new_sheet(ax, LookOptions.of(options), users_text(result)) as sheet:
        entries = []
        if drawn := line(sheet, (curves.recall, curves.mean_precision), **bold(sheet)):
            entries.append(Entry(drawn, f"{ap_name} {decimal(curves.mean_ap)}"))
        # A threshold that was chosen on the micro average has its operating point on that curve.
        if primary.name == "micro" and (
            drawn := line(sheet, by_recall(primary.curve), **bold(sheet) | _SECONDARY_LINE)
        ):
            entries.append(Entry(drawn, "micro, not interpolated"))
        precision, recall = primary.scores.precision, primary.scores.recall
        if result.details.operating_point is not None and not math.isnan(precision + recall):
            point = result.threshold if result.details.class_thresholds is None else "the thresholds"
            words = f"at {point}: precision {precision:.2f}, recall {recall:.2f}"
            entries.append(Entry(sheet.point(recall, precision, size=6), words))
        classes = lines.draw_interpolated(sheet, curves)
        sheet.legend(entries)
        sheet.legend(classes)
        sheet.describe(f"Interpolated curves; areas are {curves.name}. The dot averages at one threshold.")
        sheet.conditions(figure_point(result))
        sheet.y_scale("Precision")
        sheet.x_scale(axis_title("Recall", [result]))
        return _place(sheet, result)


def _against_threshold(
    result: Result,
    measure: str,
    ax: Axes | None,
    look: LookOptions,
    highlight: str | Sequence[str],
    uncertainty_marks: bool = False,
) -> Axes:
    """Draw "f1", "precision" or "recall" against the threshold."""
    limits, lines = score_range([result]), ClassLines.of(result, highlight)
    values, class_thresholds = getattr(result.per_class, measure), result.details.class_thresholds
    averages = _averages(result) if measure == "precision" else _averages(result)[:1]

    def exact(label: int) -> Points:
        return steps(result, result.curves.per_class[result.classes[label]], measure, limits[1])

    def coarse(count: int) -> Points:
        thresholds = _spread_thresholds(result, count)
        return thresholds, getattr(result.details.ranking.counts_at(thresholds[:, None]), measure).T

    def legend_words(label: int) -> str:
        threshold = "" if class_thresholds is None else f" at {class_thresholds[label]}"
        return f"({decimal(values[label], 2)}{threshold})"

    with new_sheet(ax, look, users_text(result)) as sheet:
        entries = _draw_averages(sheet, result, averages, measure, limits[1])
        if measure == "f1" and (f1_band := result.deployment.f1_band) is not None:
            entries.append(Entry(band(sheet, f1_band.threshold, f1_band.low, f1_band.high), "95% band"))
        if uncertainty_marks or measure != "f1":
            entries += _draw_uncertainty(sheet, result, measure, limits)
        classes = lines.draw(sheet, exact, coarse, legend_words, drawstyle="steps-post")
        if class_thresholds is not None:
            for colour, label in zip(COLOURS, lines.highlighted, strict=False):
                sheet.point(class_thresholds[label], values[label], colour, 4, zorder=4)
        sheet.legend(entries)
        sheet.legend(classes)
        sheet.describe(f"{MEASURES[measure]} against threshold. Legend: values at the dot.")
        sheet.conditions(figure_point(result))
        sheet.y_scale(MEASURES[measure])
        sheet.x_scale(axis_title("Confidence threshold", [result]), *limits)
        return _place(sheet, result)


@dataclass(frozen=True)
class _Average:
    """The mean or the micro average over all classes."""

    name: str
    curve: Curve
    scores: Scores
    """At the operating point."""


def _averages(result: Result) -> list[_Average]:
    """Return both averages, first the one that the threshold was chosen on. With one class in use they are equal."""
    mean = _Average("mean", result.curves.mean, result.mean)
    if np.count_nonzero(result.details.object_counts + np.diff(result.details.ranking.class_edges)) <= 1:
        return [mean]
    micro = _Average("micro", result.curves.micro, result.micro)
    return [micro, mean] if result.options.average == "micro" else [mean, micro]


def _draw_averages(sheet: Sheet, result: Result, averages: list[_Average], measure: str, highest: float) -> list[Entry]:
    """Draw the first average in bold and any other in grey, with the operating point. Return the legend entries."""
    entries, threshold, stroke = [], result.threshold, sheet.style.stroke
    for average in averages:
        is_primary, end = average is averages[0], highest
        if (average.name, measure) == ("mean", "precision"):
            end = mean_precision_end(result.details.ranking, result.details.operating_point)
        look = bold(sheet) if is_primary else bold(sheet) | _SECONDARY_LINE
        drawn = line(sheet, steps(result, average.curve, measure, end), drawstyle="steps-post", **look)
        value = math.nan if threshold is None else value_at(average.curve, measure, threshold)
        if not math.isnan(value):
            dot = sheet.point(threshold, value, look["color"], zorder=5 if is_primary else 4.5)
            entries.append(Entry((drawn, dot) if drawn else dot, f"{average.name} {value:.2f} at {threshold}"))
        elif drawn:
            entries.append(Entry(drawn, average.name))
    if threshold is not None:
        sheet.ax.axvline(threshold, color=MUTED, linewidth=0.5 * stroke, zorder=1.9)
    if result.details.class_thresholds is not None:
        # Per-class thresholds have no single position on this axis, so their result is a horizontal line.
        value = getattr(averages[0].scores, measure)
        level = sheet.ax.axhline(value, color=INK, linewidth=0.6 * stroke, linestyle=(0, (8, 4)))
        entries.append(Entry(level, f"{averages[0].name} {decimal(value, 2)} at per-class thresholds"))
    return entries


def _place(sheet: Sheet, result: Result) -> Axes:
    """Place the sheet, with the reason if the plot is empty."""
    if result.details.lowest_score is None:
        sheet.message("There are no predictions.")
    elif not result.details.object_counts.any():
        sheet.message("There are no objects.")
    return sheet.place()


def _spread_thresholds(result: Result, count: int) -> Floats:
    """Return about `count` descending thresholds: half evenly spaced, and half at TPs, where recall changes."""
    tp_scores = result.details.ranking.score[result.details.ranking.is_tp]
    even = np.linspace(result.details.lowest_score or 0, score_range([result])[1], count // 2)
    return np.union1d(even, tp_scores[:: len(tp_scores) // (count // 2) + 1])[::-1]


def _draw_uncertainty(sheet: Sheet, result: Result, measure: str, limits: tuple[float, float]) -> list[Entry]:
    """Draw the measure's interval at the operating point, and for F1 the uncertainty of the threshold."""
    uncertainty, options, stroke, entries = result.deployment.uncertainty, result.options, sheet.style.stroke, []
    near_right_edge = limits[1] - 0.06 * (limits[1] - limits[0])
    x = result.threshold if result.details.class_thresholds is None else near_right_edge
    if uncertainty is None or x is None:
        return []
    if _is_defined(interval := getattr(uncertainty, measure)):
        look: dict[str, Any] = {"elinewidth": 0.7 * stroke, "capthick": 0.7 * stroke, "capsize": 3 * stroke}
        error = [[0], [interval.high - interval.low]]
        bar = sheet.ax.errorbar(x, interval.low, error, fmt="none", color=INK, zorder=6, **look)
        entries.append(Entry(bar, f"{_averages(result)[0].name}, 95%: {interval.low:.2f}–{interval.high:.2f}"))
    if measure != "f1":
        return entries
    if _is_defined(chosen := uncertainty.threshold):
        span = sheet.ax.axvspan(*_clipped(chosen, limits), color=SKY, alpha=0.22, linewidth=0, zorder=1.2)
        which = "threshold" if options.threshold is None and options.thresholds is None else "best threshold"
        entries.append(Entry(span, f"{which}, 95%: {_range(chosen, limits)}"))
    if _is_defined(near_best := uncertainty.near_best):
        look = {"color": "#2b6a99", "linewidth": 3 * stroke, "solid_capstyle": "butt"}
        ruler = sheet.ax.plot(_clipped(near_best, limits), [_NEAR_BEST_BAR_HEIGHT] * 2, **look)[0]
        best = "best" if options.beta == 1 else f"best F{options.beta:g}"
        entries.append(Entry(ruler, f"within 1% of {best}: {_range(near_best, limits)}"))
    if not math.isnan(expected := uncertainty.cross_validated_f1):
        # Beside the error bar and pointing at it, since the operating point's dot would hide it.
        mark = sheet.point(x, expected, size=5, marker="<", markerfacecolor="white", markeredgecolor=INK)
        mark.set_transform(sheet.shifted(5.5 * stroke, 0, sheet.ax.transData))
        entries.append(Entry(mark, f"cross-validated {expected:.2f}"))
    return entries


def _is_defined(interval: Interval) -> bool:
    return not math.isnan(interval.low + interval.high)


def _clipped(interval: Interval, limits: tuple[float, float]) -> list[float]:
    return [float(np.clip(end, *limits)) for end in (interval.low, interval.high)]


def _range(interval: Interval, limits: tuple[float, float]) -> str:
    """Format a range of thresholds to a hundredth of the axis, or finer if the interval is narrower than that."""
    finest = min(limits[1] - limits[0], 100 * (interval.high - interval.low) or math.inf)
    digits = int(np.clip(2 - math.floor(math.log10(finest)), 0, 6))
    low, high = (f"{end:z.{digits}f}".replace("-", "−") for end in (interval.low, interval.high))
    return f"{low} to {high}" if interval.low < 0 else f"{low}–{high}"
