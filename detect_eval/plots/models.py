"""Figures with a line or a bar for each model. A model with several seeds is drawn as their mean and spread."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, Literal, Unpack

import numpy as np
from matplotlib.axes import Axes

from detect_eval.arrays import Floats, ratio
from detect_eval.comparison import Comparison
from detect_eval.explain.error_types import ERROR_TYPES
from detect_eval.messages import InputError, Option, mention, with_flags
from detect_eval.metrics.curves import precision_recall, protocol_precision_recall
from detect_eval.options.declare import takes_options
from detect_eval.options.output import LookKeywords, LookOptions
from detect_eval.plots.classes import class_indices, name_rows, rows_height, unverified_words
from detect_eval.plots.legend import Entry
from detect_eval.plots.lines import ClassLines, Points, axis_title, band, bold, line, score_range, steps, thinned
from detect_eval.plots.sheet import Sheet, checked, new_sheet
from detect_eval.plots.style import INK, line_look
from detect_eval.result import Result, differing_uncapped_ap
from detect_eval.text.comparison_tables import how_many, mean_and_deviation, model_threshold_words
from detect_eval.text.methods import conditions, figure_point, users_text
from detect_eval.text.words import decimal, sentences

_HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "----", "++++", "oo")


@takes_options(LookOptions)
def f1_curves(comparison: Comparison, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Plot each model's mean F1 against the confidence threshold, with a dot at its operating point.

    Parameters
    ----------
    comparison : Comparison
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
    """
    results = _all_runs(checked(comparison, Comparison))
    limits = score_range(results)

    def legend_words(runs: Sequence[Result]) -> str:
        f1 = mean_and_deviation([run.mean.f1 for run in runs], percent=_in_percent(comparison))
        return sentences(f1, _threshold_words(runs))

    def operating_point(run: Result) -> tuple[float | None, float]:
        return run.threshold if run.details.class_thresholds is None else None, run.mean.f1

    with new_sheet(ax, LookOptions.of(options), comparison.names) as sheet:
        _draw_lines(
            sheet, comparison, lambda run: steps(run, run.curves.mean, "f1", limits[1]), legend_words, "steps-post"
        )
        _draw_dots(sheet, comparison, operating_point)
        sheet.describe("Mean F1 against the confidence threshold.", _seed_words(comparison))
        sheet.conditions(source_point(comparison, "Dots: "))
        sheet.y_scale("Mean F1")
        sheet.x_scale(axis_title("Confidence threshold", results), *limits)
        return sheet.place()


@takes_options(LookOptions)
def precision_recall_curves(comparison: Comparison, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Plot each model's mean interpolated precision against recall, with a dot at its operating point.

    The area under each curve is the mAP in its legend entry, at the run's IoU.

    Parameters
    ----------
    comparison : Comparison
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
    """
    results = _all_runs(checked(comparison, Comparison))
    curves = {run: precision_recall(run.details.ranking) for run in results}
    ap_name = curves[results[0]].name.replace("AP", "mAP")

    def legend_words(runs: Sequence[Result]) -> str:
        return f"{ap_name} {mean_and_deviation([curves[run].mean_ap for run in runs], percent=_in_percent(comparison))}"

    with new_sheet(ax, LookOptions.of(options), comparison.names) as sheet:
        _draw_lines(sheet, comparison, lambda run: (curves[run].recall, curves[run].mean_precision), legend_words)
        _draw_dots(sheet, comparison, lambda run: (run.mean.recall, run.mean.precision))
        sheet.describe(f"Mean interpolated precision against recall. Areas are {ap_name}.", _seed_words(comparison))
        sheet.conditions(source_point(comparison, "Dots: "))
        sheet.y_scale("Mean precision")
        sheet.x_scale(axis_title("Recall", results))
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
    """Plot the curve whose area is the protocol's AP: interpolated precision against recall.

    It is drawn at the run's IoU if the protocol has an AP there, and else at the protocol's lowest IoU.

    Parameters
    ----------
    source : Result or Comparison
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    ap_class : str, optional
        Draw this class instead of the mean over the classes.
    highlight : str or sequence of str, optional
        Up to 8 classes to colour and name. By default all, if there are at most 8.

    Returns
    -------
    Axes
    """
    results, curves_of = _all_runs(source), cache(lambda run: protocol_precision_recall(run.details.ranking))
    first, curves = results[0], curves_of(results[0])
    label = None if ap_class is None else _one_class(first, ap_class)
    shows_classes = isinstance(source, Result) and label is None
    if highlight and not shows_classes:
        raise InputError(
            mention("highlight"),
            " has no effect on an ap_curve of one class, or of several models. Leave it out.",
            code="option-without-effect",
        )
    ap_name = f"m{curves.name}" if label is None else curves.name

    def points(run: Result) -> Points:
        return curves.recall, curves_of(run).mean_precision if label is None else curves_of(run).precision[label]

    def legend_words(runs: Sequence[Result]) -> str:
        ap = [curves_of(run).mean_ap if label is None else curves_of(run).ap[label] for run in runs]
        return f"{ap_name} {mean_and_deviation(ap, percent=_in_percent(source))}"

    with new_sheet(ax, LookOptions.of(options), source_text(source)) as sheet:
        _draw_lines(sheet, source, points, legend_words)
        if shows_classes:
            sheet.legend(ClassLines.of(first, highlight).draw_interpolated(sheet, curves))
        sheet.describe(f"Interpolated precision against recall. Areas are {ap_name}.", _seed_words(source))
        name = "" if label is None else f"{first.classes[label]}: "
        sheet.conditions(f"{name}{conditions(first, curves.iou)}.")
        if any(map(differing_uncapped_ap, results)):
            sheet.left_out(f"AP counts {first.options.rules.max_detections_text}.")
        sheet.y_scale("Precision")
        sheet.x_scale(axis_title("Recall", results))
        return sheet.place()


def _one_class(result: Result, name: str) -> int:
    if len(labels := class_indices(result.classes, [name], "ap_class")) != 1:
        raise InputError(
            mention("ap_class"),
            " takes one class. To show several classes of one model, use ",
            Option("highlight"),
            ".",
            code="invalid-option",
        )
    return int(labels[0])


@takes_options(LookOptions)
def froc(source: Result | Comparison, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Plot micro recall against false positives per image (FROC), with the log-average miss rate in the legend.

    Parameters
    ----------
    source : Result or Comparison
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
    """
    return _against_false_alarms(source, "recall", ax, LookOptions.of(options))


@takes_options(LookOptions)
def miss_rate(source: Result | Comparison, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Plot the miss rate of all classes against false positives per image, with its log-average in the legend.

    Parameters
    ----------
    source : Result or Comparison
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
    """
    return _against_false_alarms(source, "miss rate", ax, LookOptions.of(options))


def _against_false_alarms(
    source: Result | Comparison, measure: Literal["recall", "miss rate"], ax: Axes | None, look: LookOptions
) -> Axes:
    results = _all_runs(source)
    max_rate = max(np.nan_to_num(run.miss_rate.false_alarms_per_image).max(initial=1) for run in results)
    min_rate = 0.01 if results[0].details.image_count < 1000 else 0.001

    def on_axes(rate: Any, missed: Any) -> Points:
        """A log axis cannot show a rate of 0, so that is drawn at its left end."""
        return np.maximum(rate, min_rate), 1 - missed if measure == "recall" else missed

    def points(run: Result) -> Points:
        x, y = on_axes(np.append(0, run.miss_rate.false_alarms_per_image), np.append(1, run.miss_rate.miss_rate))
        start = np.count_nonzero(x == min_rate) - 1  # Of the points at the left end, keep only the best.
        kept = start + thinned(np.log(x[start:]), y[start:])
        return x[kept], y[kept]

    def operating_point(run: Result) -> Points:
        return on_axes(ratio(run.per_class.fp.sum(), run.details.image_count), 1 - run.micro.recall)

    def legend_words(runs: Sequence[Result]) -> str:
        name = "MR" if isinstance(source, Comparison) else "log-average miss rate"
        return f"{name} {mean_and_deviation([run.miss_rate.log_average for run in runs], percent=_in_percent(source))}"

    with new_sheet(ax, look, source_text(source)) as sheet:
        legend_key = "; MR is the log-average miss rate" if isinstance(source, Comparison) else ""
        sheet.describe(f"{measure.capitalize()} against FP per image{legend_key}.", _seed_words(source))
        sheet.conditions(source_point(source, "Dots: "), unverified_words(results))
        if not all(run.details.matching.images_complete for run in results):
            advice = with_flags(("Give it with ", Option("image_list"), "."))
            return sheet.blank(f"FP per image needs a list of all images, including those without boxes. {advice}")
        _draw_lines(sheet, source, points, legend_words, "steps-post")
        _draw_dots(sheet, source, operating_point)
        sheet.y_scale(f"Micro {measure}")
        sheet.log_x_scale(axis_title("FP per image", results), min_rate, 10 ** math.ceil(math.log10(max_rate)))
        return sheet.place()


@takes_options(LookOptions)
def error_types(source: Result | Comparison, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Plot the mAP that fixing each type of error alone would gain, as in TIDE (Bolya et al., 2020).

    Parameters
    ----------
    source : Result or Comparison
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
    """
    models, first, rows = runs_of(source), _all_runs(source)[0], np.arange(len(ERROR_TYPES))
    thickness, ap_name = 0.76 / len(models), f"mAP{100 * first.iou:g}" if first.options.rules.averages_ious else "mAP"
    with new_sheet(ax, LookOptions.of(options), source_text(source)) as sheet:
        entries, bar_ends, columns = [], [0.1], {}
        for number, (name, runs) in enumerate(models.items()):
            gains = np.nan_to_num(
                [[100 * run.explanation.error_types[kind].ap_gain for kind in ERROR_TYPES] for run in runs]
            )
            y = rows + (number - (len(models) - 1) / 2) * thickness
            mean, deviation = gains.mean(axis=0), _deviation(gains)
            look: dict[str, Any] = {"hatch": _HATCHES[number % len(_HATCHES)], "edgecolor": "white", "linewidth": 0}
            bars = sheet.ax.barh(y, mean, thickness, color=line_look(number)["color"], **look)
            if len(runs) > 1:
                sheet.ax.hlines(y, mean - deviation, mean + deviation, INK, linewidth=0.7 * sheet.style.stroke)
            ap = mean_and_deviation([run.explanation.ap for run in runs], percent=True)
            entries.append(Entry(bars[0], f"({ap_name} {ap})", name))
            bar_ends.append(max(mean + deviation))
            columns = {"Gain": [f"{gain:.1f}" for gain in mean]} if isinstance(source, Result) else {}
        name_rows(sheet, ERROR_TYPES, columns)
        sheet.x_scale(f"{ap_name} gained if fixed, in points", 0, 1.04 * max(bar_ends))
        sheet.describe(f"{ap_name} gained by fixing each error type alone (TIDE).", _seed_words(source))
        if isinstance(source, Comparison):
            sheet.legend(entries)
            sheet.conditions(f"{conditions(first, first.iou)}.")
        else:
            sheet.conditions(f"{ap_name} {decimal(100 * first.explanation.ap, 1)} at {conditions(first, first.iou)}.")
        return sheet.place(rows_height(sheet, ERROR_TYPES) * max(len(models) / 1.6, 1))


def _threshold_words(runs: Sequence[Result]) -> str:
    """Return "at 0.45" for a model with a single run and a single threshold."""
    if len(runs) > 1 or runs[0].details.class_thresholds is not None:
        return ""
    return "(no threshold)" if runs[0].threshold is None else f"at {runs[0].threshold}"


def runs_of(source: Result | Comparison) -> Mapping[str, Sequence[Result]]:
    """Return each model's results by name, one for each seed. A single result has an empty name."""
    if not isinstance(source, Result | Comparison):
        raise InputError(
            f"This figure takes a Result or a Comparison, not {type(source).__name__}. "
            "Pass what `evaluate` or `compare` returned.",
            code="wrong-type",
        )
    return source.runs if isinstance(source, Comparison) else {"": (source,)}


def source_text(source: Result | Comparison) -> tuple[str, ...]:
    """Return the user's text that a figure may show."""
    return (*source.names, *source.classes) if isinstance(source, Comparison) else users_text(source)


def source_point(source: Result | Comparison, lead_in: str = "At ") -> str:
    """Return the sentence on the threshold and the rules. That of a comparison starts with `lead_in`."""
    if isinstance(source, Result):
        return figure_point(source)
    return f"{lead_in}{model_threshold_words(source)}; {conditions(source.baseline)}."


def _all_runs(source: Result | Comparison) -> list[Result]:
    return [run for runs in runs_of(source).values() for run in runs]


def _draw_lines(
    sheet: Sheet,
    source: Result | Comparison,
    points: Callable[[Result], Points],
    legend_words: Callable[[Sequence[Result]], str],
    drawstyle: str = "default",
) -> None:
    """Draw a line for each model, with a band if it has several seeds, and add the legend."""
    entries, without_line = [], []
    for number, (name, runs) in enumerate(runs_of(source).items()):
        look: dict[str, Any] = line_look(number) | {"linewidth": 1.2 * sheet.style.stroke} if name else bold(sheet)
        curves = list(map(points, runs))
        if len(runs) == 1:
            drawn = line(sheet, curves[0], drawstyle=drawstyle, **look)
        else:
            x, y = _on_common_grid(curves, stepped=drawstyle != "default")
            mean, deviation = y.mean(axis=0), _deviation(y)
            band(sheet, x, mean - deviation, mean + deviation, look["color"])
            drawn = line(sheet, (x, mean), **look)
        if drawn:
            entries.append(Entry(drawn, legend_words(runs), name))
        else:
            without_line.append(name or "this model")
    sheet.legend(entries)
    if without_line:
        sheet.left_out(f"Too few points for a line: {', '.join(without_line)}.")


def _on_common_grid(curves: list[Points], *, stepped: bool) -> Points:
    """Return x values in the range that all curves cover, and the curves' values there as (curves, points)."""
    if not all(len(x) for x, _ in curves):
        return np.zeros(0), np.zeros((len(curves), 0))
    low, high = max(x.min() for x, _ in curves), min(x.max() for x, _ in curves)
    corners = np.unique(np.concatenate([x for x, _ in curves]).clip(low, max(low, high)))
    # A curve may jump at a corner, so each is read just before and just after it.
    grid = np.column_stack([np.nextafter(corners, -np.inf), np.nextafter(corners, np.inf)]).ravel()[1:-1]

    def values(x: Floats, y: Floats) -> Floats:
        direction = -1 if x[0] > x[-1] else 1
        held: Floats = y[np.searchsorted(direction * x, direction * grid, "right").clip(1) - 1]
        return held if stepped else np.interp(grid, x[::direction], y[::direction])

    table = np.array([values(*curve) for curve in curves])
    kept = thinned(np.arange(len(grid), dtype=np.float64), table.mean(axis=0))
    return grid[kept], table[:, kept]


def _draw_dots(sheet: Sheet, source: Result | Comparison, position: Callable[[Result], tuple[Any, Any]]) -> None:
    """Mark each run's operating point."""
    for number, (name, runs) in enumerate(runs_of(source).items()):
        x, y = np.array([position(run) for run in runs], np.float64).T
        sheet.point(x, y, line_look(number)["color"] if name else INK, 5 if len(runs) == 1 else 3.6)


def _deviation(by_seed: Floats) -> Floats:
    """Return the sample standard deviation over seeds, or 0 for a single seed."""
    deviation: Floats = by_seed.std(axis=0, ddof=int(len(by_seed) > 1))
    return deviation


def _in_percent(source: Result | Comparison) -> bool:
    """Return whether legends are in per cent, as the comparison's tables are."""
    return isinstance(source, Comparison) and source.options.percent


def _seed_words(source: Result | Comparison) -> str:
    counts = [len(runs) for runs in runs_of(source).values()]
    return f"Mean ± SD of {how_many(counts)} seeds." if max(counts) > 1 else ""
