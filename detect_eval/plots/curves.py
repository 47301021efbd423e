"""F1, precision and recall against the threshold, precision against recall, and reliability."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy

from detect_eval.arrays import Floats, Ints, defined_mean
from detect_eval.messages import counted
from detect_eval.metrics.counts import Counts, Scores
from detect_eval.metrics.curves import ClassCurves, Curve
from detect_eval.options.declare import takes_options
from detect_eval.options.output import LookKeywords, LookOptions
from detect_eval.plots.classes import without_objects, worst_first
from detect_eval.plots.lines import MEASURES, point, recall_line, score_range, step_line, value_at
from detect_eval.plots.sheet import Entry, Sheet, checked, new_sheet
from detect_eval.plots.style import BLUE, COLOURS, INK, MUTED, SKY, line_look
from detect_eval.result import Result
from detect_eval.text.methods import figure_point, users_text
from detect_eval.text.words import decimal
from detect_eval.thresholds.uncertainty import Interval

_WORST_CLASSES = 3
_BAND_STEPS = 200
_BAND = "#d9d9d9"


@takes_options(LookOptions)
def f1_curve(result: Result, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """F1 against the threshold, with the operating point and how far to trust it."""
    return _against_threshold(checked(result), "f1", ax, LookOptions.of(options))


@takes_options(LookOptions)
def precision_curve(result: Result, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Precision against the threshold."""
    return _against_threshold(checked(result), "precision", ax, LookOptions.of(options))


@takes_options(LookOptions)
def recall_curve(result: Result, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Recall against the threshold."""
    return _against_threshold(checked(result), "recall", ax, LookOptions.of(options))


@takes_options(LookOptions)
def precision_recall_curve(result: Result, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Precision against recall as the threshold falls, not interpolated."""
    whole, counts = _Whole.of(checked(result)), result.per_class
    ap_name, ap = _average_precision(result)
    named = _Named.of(result, ap if ap_name else counts.f1, ap_name or "F1")
    with new_sheet(ax, LookOptions.of(options), users_text(result)) as sheet:
        bold = recall_line(sheet, whole.curve, **_bold(sheet))
        precision, recall = (whole.at_threshold(measure) for measure in ("precision", "recall"))
        at = whole.words(_both(precision, recall))
        entries = [Entry((bold, point(sheet, recall, precision)), "", at)]
        if result._choice.per_class is not None:
            scores = whole.scores
            words = f"{_both(scores.precision, scores.recall)} at per-class thresholds"
            entries.append(Entry(point(sheet, scores.recall, scores.precision, marker="D"), "", words))
        if named.are_few_of_many:
            dots = point(sheet, counts.recall, counts.precision, "#999999", 2.2, markeredgewidth=0, zorder=1.8)
            entries.append(Entry(dots, "", "each class at its operating point"))
        sheet.legend(entries)
        sheet.legend(named.entries(sheet, lambda curve, look: recall_line(sheet, curve, **look), f"{named.measure} "))
        mean_ap = f"m{ap_name} {decimal(defined_mean(ap), 3)}." if ap_name and counts.objects.any() else ""
        sheet.caption(figure_point(result), mean_ap, named.sentence)
        sheet.y_scale("Precision")
        sheet.x_scale("Recall")
        return _placed(sheet, result)


def _against_threshold(result: Result, measure: str, ax: Axes | None, options: LookOptions) -> Axes:
    ends = score_range([result])
    values = getattr(result.per_class, measure)
    named = _Named.of(result, values, "F1" if measure == "f1" else measure)
    with new_sheet(ax, options, users_text(result)) as sheet:
        entries = _draw_whole(sheet, result, measure, ends)
        classes = named.entries(sheet, lambda curve, look: step_line(sheet, curve, measure, ends, **look))
        if named.are_few_of_many:
            classes.append(_band(sheet, result, measure, ends))
        elif result._choice.per_class is not None:
            for number, label in enumerate(named.labels):
                point(sheet, result._choice.per_class[label], values[label], COLOURS[number], 4, zorder=4)
        sheet.legend(entries)
        sheet.legend(classes)
        sheet.caption(figure_point(result), named.sentence)
        sheet.y_scale(MEASURES[measure])
        sheet.x_scale("Confidence threshold", *ends)
        return _placed(sheet, result)


def _draw_whole(sheet: Sheet, result: Result, measure: str, ends: tuple[float, float]) -> list[Entry]:
    """The bold line, the operating point and its uncertainty."""
    whole, threshold, stroke = _Whole.of(result), result.threshold, sheet.style.stroke
    bold, value = step_line(sheet, whole.curve, measure, ends, **_bold(sheet)), whole.at_threshold(measure)
    entries = [Entry(bold, "", whole.name)]
    if threshold is not None:
        sheet.ax.axvline(threshold, color=MUTED, linewidth=0.5 * stroke, zorder=1.9)
        entries = [Entry((bold, point(sheet, threshold, value)), "", whole.words(decimal(value, 2)))]
    if measure == "f1":
        entries += threshold_ranges(sheet, result, ends)
    if result._choice.per_class is None:
        return entries if threshold is None else entries + error_bar(sheet, result, measure, threshold)
    # Per-class thresholds are no one place on this axis: they give a level, with its error bar near the end.
    value = getattr(whole.scores, measure)
    level = sheet.ax.axhline(value, color=INK, linewidth=0.6 * stroke, linestyle=(0, (8, 4)))
    entries.append(Entry(level, "", f"{decimal(value, 2)} at per-class thresholds"))
    return entries + error_bar(sheet, result, measure, ends[1] - 0.06 * (ends[1] - ends[0]))


@dataclass(frozen=True)
class _Whole:
    """All classes together, averaged as the threshold was chosen."""

    name: str
    curve: Curve
    threshold: float | None
    scores: Scores
    """At the operating point."""

    @classmethod
    def of(cls, result: Result) -> "_Whole":
        if result.options.average == "micro" and len(result.classes) > 1:
            return cls("all classes (micro)", result.curves.micro, result.threshold, result.micro)
        return cls("all classes", result.curves.mean, result.threshold, result.mean)

    def at_threshold(self, measure: str) -> float:
        return math.nan if self.threshold is None else value_at(self.curve, measure, self.threshold)

    def words(self, value: str) -> str:
        return self.name if self.threshold is None else f"{self.name} {value} at {self.threshold}"


@dataclass(frozen=True)
class _Named:
    """The classes that get a line of their own: all if each can have its own colour, else the worst few."""

    result: Result
    values: Floats
    measure: str
    labels: Ints
    are_few_of_many: bool
    sentence: str

    @classmethod
    def of(cls, result: Result, values: Floats, measure: str) -> "_Named":
        objects = result.per_class.objects
        present = np.flatnonzero(objects)
        if len(objects) == 1:
            return cls(result, values, measure, present[:0], False, "")
        if len(present) <= len(COLOURS):
            return cls(result, values, measure, present, False, without_objects(objects))
        order, among = worst_first(values, objects)
        which = f"Of {len(present):,} classes, the {_WORST_CLASSES} of lowest {measure}{among} are named."
        return cls(result, values, measure, order[:_WORST_CLASSES], True, f"{which} {without_objects(objects)}".strip())

    def entries(self, sheet: Sheet, draw: Callable[[Curve, dict[str, Any]], Line2D], prefix: str = "") -> list[Entry]:
        """Draw their lines."""
        result, entries = self.result, []
        for number, label in enumerate(self.labels):
            name = result.classes[label]
            line = draw(result.curves.per_class[name], line_look(number) | {"linewidth": 0.8 * sheet.style.stroke})
            at = "" if result._choice.per_class is None or prefix else f" at {result._choice.per_class[label]}"
            entries.append(Entry(line, name or '""', f"({prefix}{decimal(self.values[label], 2)}{at})"))
        return entries


def _both(precision: float, recall: float) -> str:
    return f"precision {decimal(precision, 2)}, recall {decimal(recall, 2)}"


def _bold(sheet: Sheet) -> dict[str, Any]:
    return {"color": INK, "linewidth": 1.7 * sheet.style.stroke, "zorder": 3}


def _placed(sheet: Sheet, result: Result) -> Axes:
    if len(result._ranking) == 0 or not result._ranking.objects.any():
        sheet.message(f"There are no {'objects' if len(result._ranking) else 'predictions'}.")
    return sheet.place()


def _average_precision(result: Result) -> tuple[str, Floats]:
    """The AP that belongs to these curves, and its name; no name if the run has none at their IoU and rule."""
    if result.options.class_blind or (result.options.protocol == "coco" and result.iou != 0.5):
        return "", result.ap.per_class
    return ("AP50", result.ap.per_class_50) if result.options.protocol == "coco" else ("AP", result.ap.per_class)


def _band(sheet: Sheet, result: Result, measure: str, ends: tuple[float, float]) -> Entry:
    """From the 10th to the 90th percentile of the classes, wherever at least half of them have a value."""
    thresholds = np.linspace(*ends, _BAND_STEPS + 1)
    values = np.sort(class_values(result.curves.per_class, measure, thresholds)[result._ranking.objects > 0], axis=0)
    defined = np.count_nonzero(~np.isnan(values), axis=0)
    low, high = (values[np.round(q * (defined - 1)).astype(int), np.arange(len(thresholds))] for q in (0.1, 0.9))
    shown: Any = defined >= len(values) / 2
    band = sheet.ax.fill_between(thresholds, low, high, where=shown, color=_BAND, alpha=0.7, linewidth=0, zorder=1)
    return Entry(band, "", "middle 80% of classes")


def class_values(curves: ClassCurves, measure: str, thresholds: Floats) -> Floats:
    """(classes, thresholds): the measure of classes with objects, at a few rising thresholds."""
    steps = len(thresholds) + 1
    cell = np.repeat(np.arange(len(curves)) * steps, np.diff(curves.edges))
    cell += np.searchsorted(thresholds, curves.threshold, side="right")
    points = np.bincount(cell, minlength=len(curves) * steps).reshape(-1, steps)
    kept = np.cumsum(points[:, :0:-1], axis=1)[:, ::-1]
    values = np.full(kept.shape, math.nan if measure == "precision" else 0.0)
    last = (curves.edges[:-1, None] + kept - 1)[kept > 0]
    counts = curves.counts
    values[kept > 0] = getattr(Counts(counts.tp[last], counts.fp[last], counts.fn[last]), measure)
    return values


_RULER_HEIGHT = 0.035


def threshold_ranges(sheet: Sheet, result: Result, ends: tuple[float, float]) -> list[Entry]:
    """Where the threshold would fall on other images, and where it costs next to nothing to put it."""
    uncertainty, options, entries = result.deployment.uncertainty, result.options, []
    if uncertainty and _is_defined(chosen := uncertainty.threshold):
        span = sheet.ax.axvspan(*_within(chosen, ends), color=SKY, alpha=0.22, linewidth=0, zorder=1.2)
        which = "threshold" if options.threshold is None and options.thresholds is None else "best threshold"
        entries.append(Entry(span, "", f"{which}, 95%: {_range(chosen, ends)}"))
    if uncertainty and _is_defined(near := uncertainty.near_best):
        look: dict[str, Any] = {"color": "#2b6a99", "linewidth": 3 * sheet.style.stroke, "solid_capstyle": "butt"}
        ruler = sheet.ax.plot(_within(near, ends), [_RULER_HEIGHT] * 2, **look)[0]
        best = "best" if options.beta == 1 else f"best F{options.beta:g}"
        entries.append(Entry(ruler, "", f"within 1% of {best}: {_range(near, ends)}"))
    return entries


def error_bar(sheet: Sheet, result: Result, measure: str, x: float) -> list[Entry]:
    """The measure's interval at the operating point, drawn at `x`; and the F1 to expect on new images."""
    uncertainty, stroke, entries = result.deployment.uncertainty, sheet.style.stroke, []
    if uncertainty and _is_defined(interval := getattr(uncertainty, measure)):
        look: dict[str, Any] = {"elinewidth": 0.7 * stroke, "capthick": 0.7 * stroke, "capsize": 3 * stroke}
        reach = [[0], [interval.high - interval.low]]
        bar = sheet.ax.errorbar(x, interval.low, reach, fmt="none", color=INK, zorder=6, **look)
        name = "F1, 95%:" if measure == "f1" else "95% interval"
        entries.append(Entry(bar, "", f"{name} {interval.low:.2f}–{interval.high:.2f}"))
    if uncertainty and measure == "f1" and not math.isnan(expected := uncertainty.cross_validated_f1):
        # Beside the bar and pointing at it, as it would be lost under the operating point's dot.
        beside = offset_copy(sheet.ax.transData, sheet.ax.figure.figure, 5.5 * stroke, 0, units="points")
        mark = point(sheet, x, expected, size=5, marker="<", markerfacecolor="white", markeredgecolor=INK)
        mark.set_transform(beside)
        entries.append(Entry(mark, "", f"cross-validated {expected:.2f}"))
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
        sheet.y_scale("Precision")
        sheet.x_scale("Confidence")
        if total:
            sheet.legend(_draw_bins(sheet, result))
        elif result._ranking.counted.any():
            sheet.message("Some scores lie outside 0 to 1, so they cannot be read as probabilities.")
        else:
            sheet.message("There are no predictions that count.")
        everything = f"The bins hold {counted(total, 'prediction')}, kept or not." * bool(total)
        sheet.caption(figure_point(result), everything)
        return sheet.place()


def _draw_bins(sheet: Sheet, result: Result) -> list[Entry]:
    ax, stroke, bins = sheet.ax, sheet.style.stroke, result.deployment.calibration
    filled = bins.count > 0
    score, precision = bins.mean_score[filled], bins.precision[filled]
    line = ax.plot(score, precision, color=BLUE, linewidth=1.3 * stroke, zorder=3)[0]
    ideal = ax.plot([0, 1], [0, 1], color=MUTED, linewidth=0.7 * stroke, linestyle=(0, (4, 2.5)))[0]
    look: dict[str, Any] = {"color": "#d4d4d4", "edgecolor": "white", "linewidth": 0.6 * stroke}
    bars = ax.bar(bins.edges[:-1], bins.count / bins.count.sum(), np.diff(bins.edges), align="edge", **look)
    entries = [
        Entry((line, point(sheet, score, precision, BLUE, 4.5)), "", f"calibration error {bins.error:.3f}"),
        Entry(ideal, "", "perfect calibration"),
        Entry(bars[0], "", "share of predictions"),
    ]
    if result.threshold is not None and result._choice.per_class is None and 0 <= result.threshold <= 1:
        entries.append(Entry(ax.axvline(result.threshold, color=MUTED, linewidth=0.5 * stroke), "", "threshold"))
    return entries
