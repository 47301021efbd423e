"""Figures with a line or a bar for each model."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, Unpack

import numpy as np
from matplotlib.axes import Axes

from detect_eval.arrays import Floats, defined_mean, ratio
from detect_eval.comparison import Comparison
from detect_eval.explain.error_types import ERROR_TYPES
from detect_eval.messages import InputError
from detect_eval.metrics.average_precision import interpolated_curves
from detect_eval.options.declare import takes_options
from detect_eval.options.output import LookKeywords, LookOptions
from detect_eval.plots.classes import class_numbers, name_rows, rows_height
from detect_eval.plots.legend import Entry
from detect_eval.plots.lines import ClassLines, Points, by_recall, score_range, start_words, steps, thinned
from detect_eval.plots.overlay import (
    all_runs,
    deviation,
    dots,
    in_percent,
    overlay,
    runs_of,
    seed_words,
    source_point,
    source_text,
    spread,
)
from detect_eval.plots.sheet import checked, new_sheet
from detect_eval.plots.style import INK, line_look
from detect_eval.result import Result
from detect_eval.text.methods import conditions
from detect_eval.text.words import decimal

_HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "----", "++++", "oo")


@takes_options(LookOptions)
def f1_curves(comparison: Comparison, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Each model's mean F1 against the threshold, with a dot at its operating point."""
    results = all_runs(checked(comparison, Comparison))
    ends = score_range(results)

    def detail(runs: Sequence[Result]) -> str:
        return spread([run.mean.f1 for run in runs], percent=in_percent(comparison)) + _at(runs)

    with new_sheet(ax, LookOptions.of(options), comparison.names) as sheet:
        overlay(sheet, comparison, lambda run: steps(run, run.curves.mean, "f1", ends[1]), detail, "steps-post")
        dots(sheet, comparison, lambda run: (run.threshold if run._choice.per_class is None else None, run.mean.f1))
        sheet.describe(
            "Mean F1 over the classes against the confidence threshold.",
            "A dot marks each operating point, and the legend gives the F1 there.",
            seed_words(comparison),
        )
        sheet.conditions(source_point(comparison), start_words(results))
        sheet.y_scale("Mean F1")
        sheet.x_scale("Confidence threshold", *ends)
        return sheet.place()


@takes_options(LookOptions)
def precision_recall_curves(comparison: Comparison, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Each model's mean precision against its mean recall as the threshold falls, with a dot at its operating point."""
    with new_sheet(ax, LookOptions.of(options), checked(comparison, Comparison).names) as sheet:
        overlay(sheet, comparison, lambda run: by_recall(run.curves.mean), _at)
        dots(sheet, comparison, lambda run: (run.mean.recall, run.mean.precision))
        sheet.describe(
            "Mean precision against mean recall over the classes as the confidence threshold falls, not interpolated.",
            "A class that keeps no prediction has a precision of 0. A dot marks each operating point.",
            seed_words(comparison),
        )
        sheet.conditions(source_point(comparison), start_words(all_runs(comparison), "end"))
        sheet.y_scale("Mean precision")
        sheet.x_scale("Mean recall")
        return sheet.place()


@takes_options(LookOptions)
def ap_curve(
    source: Result | Comparison,
    ax: Axes | None = None,
    *,
    ap_class: str | None = None,
    highlight: str | Sequence[str] = (),
    **options: Unpack[LookKeywords],
) -> Axes:
    """Interpolated precision against recall, whose area is the AP in the legend: of the mean, or of `ap_class`.

    The figure of one model's mean also shows its classes, of which `highlight` names those to colour.
    """
    first, curves_of = all_runs(source)[0], cache(lambda run: interpolated_curves(run._ranking))
    curves, rules = curves_of(first), first.options.rules
    labels = (
        np.flatnonzero(first._ranking.objects)
        if ap_class is None
        else class_numbers(first.classes, [ap_class], "--ap-class")
    )
    has_classes = isinstance(source, Result) and ap_class is None
    if ap_class is not None and len(labels) != 1:
        raise InputError("--ap-class takes one class. To pick out several of one model, use --highlight.")
    if highlight and not has_classes:
        raise InputError("--highlight has no effect on an ap_curve of one class, or of several models. Leave it out.")
    ap_name = "m" * (ap_class is None) + curves.name

    def points(precision: Floats) -> Points:
        if rules.trapezoids:
            return curves.recall, precision
        # Each recall level has an equal share of the axis, as it has of AP.
        return np.linspace(0, 1, len(curves.recall) + 1).repeat(2)[1:-1], precision.repeat(2, axis=-1)

    def mean(run: Result) -> Points:
        return points(ratio(curves_of(run).precision[labels].sum(axis=0), len(labels)))

    def detail(runs: Sequence[Result]) -> str:
        return (
            f"{ap_name} {spread([defined_mean(curves_of(run).ap[labels]) for run in runs], percent=in_percent(source))}"
        )

    def coarse(count: int) -> Points:
        levels = np.unique(np.linspace(0, len(curves.recall) - 1, count).astype(int))
        return curves.recall[levels], curves.precision[:, levels]

    with new_sheet(ax, LookOptions.of(options), source_text(source)) as sheet:
        overlay(sheet, source, mean, detail)
        if isinstance(source, Result) and has_classes:
            lines = ClassLines.of(source, highlight)
            sheet.legend(
                lines.draw(sheet, lambda n: points(curves.precision[n]), coarse, lambda n: f"({curves.ap[n]:.3f})")
            )
        of = "the mean over the classes" if ap_class is None else f"the class {first.classes[labels[0]]}"
        sheet.describe(
            f"Interpolated precision against recall for {of}.",
            f"The area under a curve is {rules.ap_kind} average precision.",
            "The bold line is the mean, and thin lines are classes, with their AP in brackets." * has_classes,
            seed_words(source),
        )
        name = "" if ap_class is None else f"{first.classes[labels[0]]}: "
        capped = f"AP counts {rules.cap_words}." if any(run.ap.over_cap for run in all_runs(source)) else ""
        sheet.conditions(f"{name}{conditions(first, curves.iou)}.", capped)
        sheet.y_scale("Precision")
        sheet.x_scale("Recall")
        return sheet.place()


@takes_options(LookOptions)
def froc(source: Result | Comparison, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Pooled recall against false alarms per image, on a log axis, with the log-average miss rate in the legend."""
    return _against_false_alarms(source, "recall", ax, LookOptions.of(options))


@takes_options(LookOptions)
def miss_rate(source: Result | Comparison, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """The pooled miss rate against false alarms per image, on a log axis, with its log-average in the legend."""
    return _against_false_alarms(source, "miss rate", ax, LookOptions.of(options))


def _against_false_alarms(
    source: Result | Comparison, measure: Literal["recall", "miss rate"], ax: Axes | None, look: LookOptions
) -> Axes:
    results = all_runs(source)
    most = max(np.nan_to_num(run.miss_rate.false_alarms_per_image).max(initial=1) for run in results)
    least = 0.01 if results[0]._matching.image_count < 1000 else 0.001

    def shown(rate: Any, missed: Any) -> Points:
        """No false alarm at all has no place on a log axis, and stands at its end."""
        return np.maximum(rate, least), 1 - missed if measure == "recall" else missed

    def points(run: Result) -> Points:
        x, y = shown(np.append(0, run.miss_rate.false_alarms_per_image), np.append(1, run.miss_rate.miss_rate))
        kept = thinned(np.log(x), y)
        return x[kept], y[kept]

    def operating_point(run: Result) -> Points:
        return shown(ratio(run.per_class.fp.sum(), run._matching.image_count), 1 - run.micro.recall)

    def detail(runs: Sequence[Result]) -> str:
        words = "MR" if isinstance(source, Comparison) else "log-average miss rate"
        return f"{words} {spread([run.miss_rate.log_average for run in runs], percent=in_percent(source))}"

    with new_sheet(ax, look, source_text(source)) as sheet:
        sheet.describe(
            f"{measure.capitalize()} against false alarms per image as the threshold falls, with classes pooled.",
            "A dot marks the operating point.",
            "The log-average miss rate (MR) is taken from 0.01 to 1 false alarm per image.",
            seed_words(source),
        )
        sheet.conditions(source_point(source), start_words(results, "end"))
        if not all(run._matching.images_complete for run in results):
            return sheet.blank(
                "False alarms per image need a list of all images, with those that have no box. Give --image-list."
            )
        overlay(sheet, source, points, detail, "steps-post")
        dots(sheet, source, operating_point)
        sheet.y_scale(f"Pooled {measure}")
        sheet.log_x_scale("False alarms per image", least, 10 ** math.ceil(math.log10(most)))
        return sheet.place()


@takes_options(LookOptions)
def error_types(source: Result | Comparison, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """What each kind of error costs: the mean AP that fixing it alone would gain, in points."""
    models, first, rows = runs_of(source), all_runs(source)[0], np.arange(len(ERROR_TYPES))
    thickness = 0.76 / len(models)
    with new_sheet(ax, LookOptions.of(options), source_text(source)) as sheet:
        entries, reach, columns = [], [0.1], {}
        for number, (name, runs) in enumerate(models.items()):
            gains = np.nan_to_num(
                [[100 * run.explanation.error_types[kind].ap_gain for kind in ERROR_TYPES] for run in runs]
            )
            y = rows + (number - (len(models) - 1) / 2) * thickness
            mean, either_way = gains.mean(axis=0), deviation(gains)
            look: dict[str, Any] = {"hatch": _HATCHES[number % len(_HATCHES)], "edgecolor": "white", "linewidth": 0}
            bars = sheet.ax.barh(y, mean, thickness, color=line_look(number)["color"], **look)
            if len(runs) > 1:
                sheet.ax.hlines(y, mean - either_way, mean + either_way, INK, linewidth=0.7 * sheet.style.stroke)
            entries.append(Entry(bars[0], name, f"(mAP {spread([run.explanation.ap for run in runs], percent=True)})"))
            reach.append(max(mean + either_way))
            columns = {"ΔmAP": [f"{gain:.1f}" for gain in mean]} if isinstance(source, Result) else {}
        name_rows(sheet, ERROR_TYPES, columns)
        sheet.x_scale("mAP gained if fixed, in points", 0, 1.04 * max(reach))
        sheet.legend(entries * isinstance(source, Comparison))
        sheet.describe(
            "What each kind of error costs: the rise in mean AP, at one IoU and over all predictions, if that kind "
            "alone is fixed, as in TIDE (Bolya et al., 2020). The gains do not add up.",
            seed_words(source, "Bars", "lines"),
        )
        alone = f"mAP {decimal(100 * first.explanation.ap, 1)} at " * isinstance(source, Result)
        sheet.conditions(f"{alone}{conditions(first, first.iou)}.")
        return sheet.place(rows_height(sheet, len(rows)) * max(len(models) / 1.6, 1))


def _at(runs: Sequence[Result]) -> str:
    if len(runs) > 1 or runs[0]._choice.per_class is not None:
        return ""
    return " (no threshold)" if runs[0].threshold is None else f" at {runs[0].threshold}"
