"""Figures with a line or a bar for each model. That of a method with several seeds is their mean, with its spread."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes

from detect_eval.arrays import Floats
from detect_eval.comparison import Comparison
from detect_eval.explain.error_types import ERROR_TYPES
from detect_eval.messages import InputError
from detect_eval.options.declare import takes_options
from detect_eval.options.output import LookKeywords, LookOptions
from detect_eval.plots.classes import name_rows, rows_height
from detect_eval.plots.legend import Entry
from detect_eval.plots.lines import Points, band, by_recall, line, score_range, start_words, steps
from detect_eval.plots.sheet import Sheet, checked, new_sheet
from detect_eval.plots.style import INK, line_look
from detect_eval.result import Result
from detect_eval.text.methods import conditions, figure_point, users_text
from detect_eval.text.words import decimal

_STEPS_OF_A_MEAN = 400
_HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "----", "++++", "oo")


def runs_of(source: Result | Comparison) -> Mapping[str, Sequence[Result]]:
    """Each model's results, one for each seed. A single result has no name."""
    if not isinstance(source, Result | Comparison):
        raise InputError(f"This figure takes what `evaluate` or `compare` returned, not {type(source).__name__}.")
    return source.runs if isinstance(source, Comparison) else {"": (source,)}


def source_text(source: Result | Comparison) -> tuple[str, ...]:
    """All that a figure may show of the user's own words."""
    return (*source.names, *source.classes) if isinstance(source, Comparison) else users_text(source)


def source_point(source: Result | Comparison) -> str:
    """The sentence on the threshold and the rules."""
    if isinstance(source, Result):
        return figure_point(source)
    return f"Each model at {point_words(source)}; {conditions(source.baseline)}."


@takes_options(LookOptions)
def f1_curves(comparison: Comparison, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Each model's mean F1 against the threshold, with a dot at its operating point."""
    results = _all_runs(checked(comparison, Comparison))
    ends = score_range(results)

    def detail(runs: Sequence[Result]) -> str:
        return _spread([run.mean.f1 for run in runs]) + _at(runs)

    with new_sheet(ax, LookOptions.of(options), comparison.names) as sheet:
        _overlay(sheet, comparison, lambda run: steps(run, run.curves.mean, "f1", ends[1]), detail, "steps-post")
        _dots(sheet, comparison, lambda run: (run.threshold if run._choice.per_class is None else None, run.mean.f1))
        sheet.describe(
            "Mean F1 over the classes against the confidence threshold.",
            "A dot marks each operating point, and the legend gives the F1 there.",
            _seed_words(comparison),
        )
        sheet.conditions(source_point(comparison), start_words(results))
        sheet.y_scale("Mean F1")
        sheet.x_scale("Confidence threshold", *ends)
        return sheet.place()


@takes_options(LookOptions)
def precision_recall_curves(comparison: Comparison, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Each model's mean precision against its mean recall as the threshold falls, with a dot at its operating point."""
    with new_sheet(ax, LookOptions.of(options), checked(comparison, Comparison).names) as sheet:
        _overlay(sheet, comparison, lambda run: by_recall(run.curves.mean), _at)
        _dots(sheet, comparison, lambda run: (run.mean.recall, run.mean.precision))
        sheet.describe(
            "Mean precision against mean recall over the classes as the confidence threshold falls, not interpolated.",
            "A class that keeps no prediction has a precision of 0. A dot marks each operating point.",
            _seed_words(comparison),
        )
        sheet.conditions(source_point(comparison), start_words(_all_runs(comparison), "end"))
        sheet.y_scale("Mean precision")
        sheet.x_scale("Mean recall")
        return sheet.place()


@takes_options(LookOptions)
def error_types(source: Result | Comparison, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """What each kind of error costs: the mean AP that fixing it alone would gain, in points."""
    models, first, rows = runs_of(source), _all_runs(source)[0], np.arange(len(ERROR_TYPES))
    thickness = 0.76 / len(models)
    with new_sheet(ax, LookOptions.of(options), source_text(source)) as sheet:
        entries, reach, columns = [], [0.1], {}
        for number, (name, runs) in enumerate(models.items()):
            gains = np.nan_to_num(
                [[100 * run.explanation.error_types[kind].ap_gain for kind in ERROR_TYPES] for run in runs]
            )
            y, mean, deviation = (
                rows + (number - (len(models) - 1) / 2) * thickness,
                gains.mean(axis=0),
                _deviation(gains),
            )
            look: dict[str, Any] = {"hatch": _HATCHES[number % len(_HATCHES)], "edgecolor": "white", "linewidth": 0}
            bars = sheet.ax.barh(y, mean, thickness, color=line_look(number)["color"], **look)
            if len(runs) > 1:
                sheet.ax.hlines(y, mean - deviation, mean + deviation, INK, linewidth=0.7 * sheet.style.stroke)
            entries.append(Entry(bars[0], name, f"(mAP {_spread([100 * run.explanation.ap for run in runs], 1)})"))
            reach.append(max(mean + deviation))
            columns = {"ΔmAP": [f"{gain:.1f}" for gain in mean]} if isinstance(source, Result) else {}
        name_rows(sheet, ERROR_TYPES, columns)
        sheet.x_scale("mAP gained if fixed, in points", 0, 1.04 * max(reach))
        sheet.legend(entries * isinstance(source, Comparison))
        sheet.describe(
            "What each kind of error costs: the rise in mean AP, at one IoU and over all predictions, if that kind "
            "alone is fixed, as in TIDE (Bolya et al., 2020). The gains do not add up.",
            _seed_words(source, "Bars", "lines"),
        )
        alone = f"mAP {decimal(100 * first.explanation.ap, 1)} at " * isinstance(source, Result)
        sheet.conditions(f"{alone}{conditions(first)}.")
        return sheet.place(rows_height(sheet, len(rows)) * max(len(models) / 1.6, 1))


def _all_runs(source: Result | Comparison) -> list[Result]:
    return [run for runs in runs_of(source).values() for run in runs]


def _overlay(
    sheet: Sheet,
    source: Result | Comparison,
    points: Callable[[Result], Points],
    detail: Callable[[Sequence[Result]], str],
    drawstyle: str = "default",
) -> None:
    """A line for each model, and the legend."""
    entries, lineless = [], []
    for number, (name, runs) in enumerate(runs_of(source).items()):
        look: dict[str, Any] = line_look(number) | {"linewidth": 1.2 * sheet.style.stroke}
        curves = list(map(points, runs))
        if len(runs) == 1:
            drawn = line(sheet, curves[0], drawstyle=drawstyle, **look)
        else:
            x, y = _on_shared_steps(curves, stepped=drawstyle != "default")
            band(sheet, x, y.mean(axis=0) - _deviation(y), y.mean(axis=0) + _deviation(y), look["color"])
            drawn = line(sheet, (x, y.mean(axis=0)), **look)
        entries += [Entry(drawn, name, detail(runs))] if drawn else []
        lineless += [name] * (drawn is None)
    sheet.legend(entries)
    sheet.left_out(f"No line for {', '.join(lineless) or 'this model'}: nothing is found." * bool(lineless))


def _on_shared_steps(curves: list[Points], *, stepped: bool) -> Points:
    """Places along the stretch that all curves cover, and (curves, places) their values there."""
    if not all(len(x) for x, _ in curves):
        return np.zeros(0), np.zeros((len(curves), 0))
    low, high = max(x.min() for x, _ in curves), min(x.max() for x, _ in curves)
    every = np.unique(np.concatenate([x for x, _ in curves]).clip(low, max(low, high)))
    # Even steps suit an axis of scores, and the curves' own points a logarithmic one.
    shared = np.union1d(
        np.linspace(every[0], every[-1], _STEPS_OF_A_MEAN), every[:: len(every) // _STEPS_OF_A_MEAN + 1]
    )

    def values(x: Floats, y: Floats) -> Floats:
        way = -1 if x[0] > x[-1] else 1
        held: Floats = y[np.searchsorted(way * x, way * shared, "right").clip(1) - 1]
        return held if stepped else np.interp(shared, x[::way], y[::way])

    return shared, np.array([values(*curve) for curve in curves])


def _dots(sheet: Sheet, source: Result | Comparison, place: Callable[[Result], tuple[float | None, float]]) -> None:
    """Each run's operating point."""
    for number, runs in enumerate(runs_of(source).values()):
        x, y = np.array([place(run) for run in runs], np.float64).T
        sheet.point(x, y, line_look(number)["color"], 5 if len(runs) == 1 else 3.6)


def _deviation(by_seed: Floats) -> Floats:
    deviation: Floats = by_seed.std(axis=0, ddof=int(len(by_seed) > 1))
    return deviation


def _spread(values: Sequence[float], digits: int = 3) -> str:
    """ "0.812", or of several seeds "0.812 ± 0.004"."""
    mean = float(np.mean(values))
    several = len(values) > 1 and not math.isnan(mean)
    return decimal(mean, digits) + f" ± {_deviation(np.array(values)):.{digits}f}" * several


def _at(runs: Sequence[Result]) -> str:
    if len(runs) > 1 or runs[0]._choice.per_class is not None:
        return ""
    return " (no threshold)" if runs[0].threshold is None else f" at {runs[0].threshold}"


def _seed_words(source: Result | Comparison, mean: str = "Lines", spread: str = "bands") -> str:
    low, *_, high = sorted(2 * [len(runs) for runs in runs_of(source).values()])
    seeds = high if low == high else f"{low} to {high}"
    return f"{mean} are means over {seeds} seeds, and {spread} reach one standard deviation either way." * (high > 1)


def point_words(comparison: Comparison) -> str:
    return "its own best threshold"
