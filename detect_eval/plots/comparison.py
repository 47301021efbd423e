"""Figures of the differences between models."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Unpack

import numpy as np
from matplotlib.axes import Axes

from detect_eval.arrays import Ints, defined_mean
from detect_eval.comparison import Comparison, Difference
from detect_eval.messages import counted
from detect_eval.options.declare import takes_options
from detect_eval.options.output import LookKeywords, LookOptions
from detect_eval.plots.classes import (
    class_labels,
    class_rows,
    label_room,
    name_rows,
    row_capacity,
    rows_height,
    unverified_words,
)
from detect_eval.plots.grid import draw_grid, fitting_width
from detect_eval.plots.legend import Entry
from detect_eval.plots.matrix import counts_grid
from detect_eval.plots.models import source_text
from detect_eval.plots.sheet import Sheet, checked, new_sheet
from detect_eval.plots.style import BLUE, MUTED, ORANGE, VERMILION, shortened
from detect_eval.text.comparison_tables import NO_VERDICT_WORDS, depends_on_minimum_score, model_threshold_words
from detect_eval.text.methods import ap_iou_words, conditions, short_threshold
from detect_eval.text.words import decimal

_MEAN_BAR = "#b0b0b0"


@takes_options(LookOptions)
def gains(comparison: Comparison, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Plot each model's gain over the baseline in mean F1 and in mAP, with its 95% interval.

    Parameters
    ----------
    comparison : Comparison
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
    """
    pairs = checked(comparison, Comparison).against_baseline
    rows, interval = np.arange(len(pairs)), ", 95% interval" if comparison.is_tested else ""
    with new_sheet(ax, LookOptions.of(options), comparison.names) as sheet:
        entries, extremes = [], []
        for words, shift, colour, marker, model_gains in (
            ("mean F1", -0.17, BLUE, "o", [pair.f1 for pair in pairs]),
            ("mAP", 0.17, VERMILION, "s", [pair.map for pair in pairs]),
        ):
            value, low, high = np.array([[gain.value, gain.low, gain.high] for gain in model_gains]).T
            low[[gain.verdict == "score cut" for gain in model_gains]] = np.nan
            sheet.ax.hlines(rows + shift, low, high, colour, linewidth=1.1 * sheet.style.stroke, zorder=3)
            entries.append(Entry(sheet.point(value, rows + shift, colour, marker=marker), words + interval))
            extremes += [value, low, high]
        baseline, *names = shortened(comparison.names, label_room(sheet, {}, 0.4), sheet.style)
        name_rows(sheet, names, {})
        _gain_scale(sheet, f"Gain over {baseline}", np.concatenate(extremes))
        sheet.legend(entries)
        sheet.describe(f"Gain over {comparison.names[0]} in mean F1, and in mAP {ap_iou_words(comparison.baseline)}.")
        sheet.conditions(f"F1: {model_threshold_words(comparison)}, {conditions(comparison.baseline)}.")
        if depends_on_minimum_score(comparison):
            sheet.left_out(NO_VERDICT_WORDS)
        return sheet.place(1.4 * rows_height(sheet, names) + sheet.style.line)


@takes_options(LookOptions)
def class_gains(
    comparison: Comparison,
    ax: Axes | None = None,
    *,
    model: str | None = None,
    baseline: str | None = None,
    **options: Unpack[LookKeywords],
) -> Axes:
    """Plot each class's gain or loss in F1: `model` minus `baseline`.

    If not all classes fit, the largest gains and losses are shown, with the mean of the others between them.

    Parameters
    ----------
    comparison : Comparison
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    model, baseline : str, optional
        The names of the two models. By default the last and the first.

    Returns
    -------
    Axes
    """
    difference = checked(comparison, Comparison).difference(model, baseline)
    objects = comparison.baseline.details.object_counts
    with new_sheet(ax, LookOptions.of(options), source_text(comparison)) as sheet:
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
            _MEAN_BAR if len(group) != 1 else BLUE if gain > 0 else ORANGE
            for group, gain in zip(groups, f1, strict=True)
        ]
        sheet.ax.barh(range(len(groups)), np.nan_to_num(f1), height=0.72, color=colours)
        name_rows(sheet, labels, columns)
        _gain_scale(sheet, "Gain in F1", np.array(f1))
        sheet.describe(
            "Mean gains of the seeds." if comparison.has_seeds else "Class gains.",
            f"AP {ap_iou_words(comparison.baseline)}." if "ΔAP" in columns else "",
        )
        sheet.conditions(_minus(comparison, difference), sentence)
        return sheet.place(rows_height(sheet, labels))


@takes_options(LookOptions)
def matrix_difference(
    comparison: Comparison,
    ax: Axes | None = None,
    *,
    model: str | None = None,
    baseline: str | None = None,
    matrix_classes: str | Sequence[str] = (),
    matrix_order: Literal["given", "confusion"] = "given",
    **options: Unpack[LookKeywords],
) -> Axes:
    """Plot the counts of `model`'s confusion matrix minus those of `baseline`'s.

    Parameters
    ----------
    comparison : Comparison
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    model, baseline : str, optional
        The names of the two models. By default the last and the first.
    matrix_classes : str or sequence of str, optional
        The classes to show, or "all". By default as many as fit. The others are merged, so the totals hold.
    matrix_order : {"given", "confusion"}, default "given"
        With "confusion", classes that are confused with each other become neighbours.

    Returns
    -------
    Axes
    """
    difference, look = checked(comparison, Comparison).difference(model, baseline), LookOptions.of(options)
    counts, total = counts_grid(difference.matrix, matrix_classes, matrix_order), len(comparison.classes)
    minus = _minus(comparison, difference)

    def stated(shown: Ints) -> list[str]:
        if len(shown) == total:
            return [minus]
        if counts.fixed:
            return [minus, f"{len(shown)} chosen of {total:,} classes."]
        if len(shown) == len(counts.priority):
            return [minus, f"Left out: {counted(total - len(shown), 'unchanged class')}."]
        return [minus, f"The {len(shown)} of {total:,} classes that changed most."]

    grid = replace(counts, write=lambda count: f"{count:+,.0f}".replace("-", "−"), conditions=stated, signed=True)
    names = source_text(comparison)
    with new_sheet(ax, look, names, fitting_width(grid, ax, look, names)) as sheet:
        sheet.describe(
            "Difference of confusion matrices.",
            "Seeds with the median F1." if comparison.has_seeds else "",
        )
        sheet.left_out(unverified_words(comparison.results.values()))
        if len(difference.matrix.values):
            return draw_grid(sheet, grid)
        sheet.conditions(minus)
        return sheet.blank("The two matrices are the same.")


def _minus(comparison: Comparison, difference: Difference) -> str:
    """Return a sentence such as "b (at 0.4) minus a (at 0.3); IoU 0.5, COCO protocol."."""

    def model(name: str) -> str:
        threshold = short_threshold(comparison.results[name].details.operating_point).lower()
        return name if comparison.has_seeds else f"{name} (at {threshold.removeprefix('threshold ')})"

    return f"{model(difference.model)} minus {model(difference.baseline)}; {conditions(comparison.baseline)}."


def _gain_scale(sheet: Sheet, title: str, values: Any) -> None:
    """Set an x axis that holds the values and zero, with a line at zero."""
    low, high = (float(extreme(np.nan_to_num(values), initial=0)) for extreme in (np.min, np.max))
    margin = 0.06 * (high - low) if high - low > 1e-4 else 0.01
    sheet.x_scale(title, low - margin, high + margin)
    sheet.ax.axvline(0, color=MUTED, linewidth=0.7 * sheet.style.stroke, zorder=2)


def _signed(gain: float) -> str:
    return decimal(abs(gain), 2) if math.isnan(gain) or abs(gain) < 0.005 else f"{gain:+.2f}".replace("-", "−")
