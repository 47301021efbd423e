"""The figures of a comparison. Each function draws on `ax`, or on a new figure, and returns the Axes."""

import math
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from detect_eval.arrays import Ints, defined_mean
from detect_eval.comparison import Comparison, Difference
from detect_eval.options.declare import takes_options
from detect_eval.options.output import LookKeywords, LookOptions
from detect_eval.plots.classes import (
    class_labels,
    class_rows,
    label_room,
    name_rows,
    row_capacity,
    rows_height,
    without_objects,
)
from detect_eval.plots.lines import point, recall_line, score_range, step_line
from detect_eval.plots.matrix import Grid, draw_grid, holds_all, most_confused, pooled
from detect_eval.plots.sheet import Entry, Sheet, checked, new_sheet
from detect_eval.plots.style import BLUE, MUTED, ORANGE, VERMILION, line_count, line_look, shortened
from detect_eval.result import Result
from detect_eval.text.methods import conditions
from detect_eval.text.words import decimal

_POOLED_BAR = "#b0b0b0"


@takes_options(LookOptions)
def f1_curves(comparison: Comparison, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Each model's mean F1 against the threshold, with a dot at its best."""
    ends = score_range(checked(comparison, Comparison).results.values())

    def draw(sheet: Sheet, result: Result, look: dict[str, Any]) -> tuple[Line2D, str]:
        point(sheet, math.nan if result.threshold is None else result.threshold, result.mean.f1, look["color"])
        return step_line(sheet, result.curves.mean, "f1", ends, **look), f"{decimal(result.mean.f1)} "

    with new_sheet(ax, LookOptions.of(options), comparison.names) as sheet:
        _overlay(sheet, comparison, draw)
        sheet.y_scale("F1")
        sheet.x_scale("Confidence threshold", *ends)
        return sheet.place()


@takes_options(LookOptions)
def precision_recall_curves(comparison: Comparison, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Each model's mean precision against its mean recall as the threshold falls, with a dot at its best F1."""

    def draw(sheet: Sheet, result: Result, look: dict[str, Any]) -> tuple[Line2D, str]:
        point(sheet, result.mean.recall, result.mean.precision, look["color"])
        return recall_line(sheet, result.curves.mean, **look), ""

    with new_sheet(ax, LookOptions.of(options), checked(comparison, Comparison).names) as sheet:
        _overlay(sheet, comparison, draw)
        sheet.y_scale("Precision")
        sheet.x_scale("Recall")
        return sheet.place()


@takes_options(LookOptions)
def gains(comparison: Comparison, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Each model's gain over the baseline in mean F1 and in mAP, with its 95% interval."""
    pairs = checked(comparison, Comparison).against_baseline
    rows = np.arange(len(pairs))
    with new_sheet(ax, LookOptions.of(options), comparison.names) as sheet:
        entries, reach = [], []
        for words, shift, colour, marker, found in (
            ("mean F1", -0.17, BLUE, "o", [pair.f1 for pair in pairs]),
            ("mAP", 0.17, VERMILION, "s", [pair.map for pair in pairs]),
        ):
            value, low, high = np.array([[gain.value, gain.low, gain.high] for gain in found]).T
            sheet.ax.hlines(rows + shift, low, high, colour, linewidth=1.1 * sheet.style.stroke, zorder=3)
            entries.append(Entry(point(sheet, value, rows + shift, colour, marker=marker), "", words))
            reach += [value, low, high]
        baseline, *names = shortened(comparison.names, label_room(sheet, {}, 0.4), sheet.style)
        name_rows(sheet, names, {})
        _gain_scale(sheet, f"Gain over {baseline}", np.concatenate(reach))
        sheet.legend(entries)
        lines = f"Lines are 95% intervals from {comparison.options.resamples:,} paired resamples of the images."
        sheet.caption(
            f"Each model at its own best threshold; {conditions(comparison.baseline)}.", lines * comparison.is_tested
        )
        return sheet.place(1.4 * rows_height(sheet, len(pairs)) + sheet.style.line)


@takes_options(LookOptions)
def class_gains(
    comparison: Comparison,
    ax: Axes | None = None,
    *,
    model: str | None = None,
    baseline: str | None = None,
    **options: Unpack[LookKeywords],
) -> Axes:
    """Each class's gain or loss in F1: `model` minus `baseline`, by default the last model minus the first.

    If not all classes fit, the largest gains and losses are shown, with the mean of the others between them.
    """
    difference, objects = (
        checked(comparison, Comparison).difference(model, baseline),
        comparison.baseline._ranking.objects,
    )
    with new_sheet(ax, LookOptions.of(options), [*comparison.names, *comparison.classes]) as sheet:
        groups, sentence = class_rows(difference.class_f1, objects, row_capacity(sheet) - 1, 0.5)
        f1, ap = (
            [defined_mean(gain[group]) for group in groups] for gain in (difference.class_f1, difference.class_ap)
        )
        columns = {
            "ΔF1": list(map(_signed, f1)),
            "ΔAP": list(map(_signed, ap)),
            "Objects": [f"{objects[group].sum():,}" for group in groups],
        }
        if sheet.width < 28 * sheet.style.small:
            columns = {"ΔF1": columns["ΔF1"]}
        labels = class_labels(sheet, comparison.classes, groups, label_room(sheet, columns, 0.48))
        colours = [
            _POOLED_BAR if len(group) != 1 else BLUE if gain > 0 else ORANGE
            for group, gain in zip(groups, f1, strict=True)
        ]
        sheet.ax.barh(range(len(groups)), np.nan_to_num(f1), height=0.72, color=colours)
        name_rows(sheet, labels, columns)
        _gain_scale(sheet, "Gain in F1", np.array(f1))
        sheet.caption(_minus(sheet, comparison, difference), sentence, without_objects(objects))
        return sheet.place(rows_height(sheet, len(groups), max(map(line_count, labels))))


@takes_options(LookOptions)
def matrix_difference(
    comparison: Comparison,
    ax: Axes | None = None,
    *,
    model: str | None = None,
    baseline: str | None = None,
    **options: Unpack[LookKeywords],
) -> Axes:
    """The counts of `model`'s matrix minus those of `baseline`'s, by default the last model's minus the first's."""
    difference, look = checked(comparison, Comparison).difference(model, baseline), LookOptions.of(options)
    names, width = [*comparison.names, *comparison.classes], "column"
    if ax is None and look.figure_width is None:
        with new_sheet(None, look, names) as trial:
            width = "column" if holds_all(trial, _grid(trial, comparison, difference)) else "page"
    with new_sheet(ax, look, names, width) as sheet:
        if len(difference.matrix.values):
            return draw_grid(sheet, _grid(sheet, comparison, difference))
        sheet.caption(_minus(sheet, comparison, difference))
        return sheet.blank("The two matrices are the same.")


def _overlay(
    sheet: Sheet, comparison: Comparison, draw: Callable[[Sheet, Result, dict[str, Any]], tuple[Line2D, str]]
) -> None:
    """A line for each model, with the legend and the caption. `draw` returns the line, and a score for the legend."""
    entries = []
    for number, (name, result) in enumerate(comparison.results.items()):
        line, score = draw(sheet, result, line_look(number) | {"linewidth": 1.2 * sheet.style.stroke})
        entries.append(
            Entry(line, name, "(no threshold)" if result.threshold is None else f"{score}at {result.threshold}")
        )
    sheet.legend(entries)
    sheet.caption(f"Mean over classes; {conditions(comparison.baseline)}. A dot marks each model's best threshold.")


def _minus(sheet: Sheet, comparison: Comparison, difference: Difference) -> str:
    """ "b (threshold 0.4) minus a (threshold 0.3); IoU 0.5, COCO protocol." """
    short = dict(zip(comparison.names, shortened(comparison.names, 0.6 * sheet.width, sheet.style), strict=True))

    def model(name: str) -> str:
        threshold = comparison.results[name].threshold
        return f"{short[name]} ({'no threshold' if threshold is None else f'threshold {threshold}'})"

    return f"{model(difference.model)} minus {model(difference.baseline)}; {conditions(comparison.baseline)}."


def _gain_scale(sheet: Sheet, title: str, values: Any) -> None:
    """An axis that holds the values and zero, with a line at zero."""
    low, high = (float(extreme(np.nan_to_num(values), initial=0)) for extreme in (np.min, np.max))
    margin = 0.06 * (high - low) if high - low > 1e-4 else 0.01
    sheet.x_scale(title, low - margin, high + margin)
    sheet.ax.axvline(0, color=MUTED, linewidth=0.7 * sheet.style.stroke, zorder=2)


def _signed(gain: float) -> str:
    return decimal(abs(gain), 2) if math.isnan(gain) or abs(gain) < 0.005 else f"{gain:+.2f}".replace("-", "−")


def _grid(sheet: Sheet, comparison: Comparison, difference: Difference) -> Grid:
    matrix, total = difference.matrix, len(comparison.classes)
    reading = f"{_minus(sheet, comparison, difference)} Blue is more boxes, orange fewer."

    def caption(shown: Ints) -> str:
        pooling = f" The {len(shown)} of {total:,} classes whose confusions changed most; the others are pooled."
        return reading + pooling * (len(shown) < total)

    return Grid(
        classes=matrix.classes,
        has_background=True,
        priority=most_confused(matrix),
        table=lambda shown: pooled(matrix, shown),
        write=lambda count: f"{count:+,.0f}".replace("-", "−"),
        caption=caption,
        signed=True,
    )
