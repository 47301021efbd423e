"""Figures with a line or a bar for each model. A method with several seeds is their mean, with its spread."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, Literal, Unpack

import numpy as np
from matplotlib.axes import Axes

from detect_eval.arrays import Floats, Ints, defined_mean, ratio
from detect_eval.comparison import Comparison
from detect_eval.explain.error_types import ERROR_TYPES
from detect_eval.messages import InputError
from detect_eval.metrics.average_precision import interpolated_curves
from detect_eval.options.declare import takes_options
from detect_eval.options.output import LookKeywords, LookOptions
from detect_eval.plots.classes import class_numbers, name_rows, rows_height, unverified_words
from detect_eval.plots.lines import (
    ClassLines,
    Points,
    band,
    bold,
    by_recall,
    line,
    score_range,
    start_words,
    steps,
    thinned,
)
from detect_eval.plots.sheet import Entry, Sheet, checked, new_sheet
from detect_eval.plots.style import INK, line_look
from detect_eval.result import Result
from detect_eval.text.comparison_tables import how_many, mean_and_deviation, point_words
from detect_eval.text.methods import conditions, figure_point, users_text
from detect_eval.text.words import decimal

_HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "----", "++++", "oo")


@takes_options(LookOptions)
def f1_curves(comparison: Comparison, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Each model's mean F1 against the threshold, with a dot at its operating point."""
    results = _all_runs(checked(comparison, Comparison))
    ends = score_range(results)

    def detail(runs: Sequence[Result]) -> str:
        return (
            mean_and_deviation([run.mean.f1 for run in runs], percent=_in_percent(comparison))
            + f" {_at(runs)}".rstrip()
        )

    with new_sheet(ax, LookOptions.of(options), comparison.names) as sheet:
        _overlay(sheet, comparison, lambda run: steps(run, run.curves.mean, "f1", ends[1]), detail, "steps-post")
        _dots(
            sheet,
            comparison,
            lambda run: (run.threshold if run.details.class_thresholds is None else None, run.mean.f1),
        )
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
    first, curves_of = _all_runs(source)[0], cache(lambda run: interpolated_curves(run.details.ranking))
    curves, rules = curves_of(first), first.options.rules
    labels, has_classes = _ap_classes(first, ap_class), isinstance(source, Result) and ap_class is None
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
        ap = [defined_mean(curves_of(run).ap[labels]) for run in runs]
        return f"{ap_name} {mean_and_deviation(ap, percent=_in_percent(source))}"

    def coarse(count: int) -> Points:
        levels = np.unique(np.linspace(0, len(curves.recall) - 1, count).astype(int))
        return curves.recall[levels], curves.precision[:, levels]

    with new_sheet(ax, LookOptions.of(options), source_text(source)) as sheet:
        _overlay(sheet, source, mean, detail)
        classes = []
        if has_classes:
            lines = ClassLines.of(first, highlight)
            classes = lines.draw(
                sheet, lambda n: points(curves.precision[n]), coarse, lambda n: f"({curves.ap[n]:.3f})"
            )
        sheet.legend(classes)
        of = "the mean over the classes" if ap_class is None else f"the class {first.classes[labels[0]]}"
        sheet.describe(
            f"Interpolated precision against recall for {of}.",
            f"The area under a curve is {rules.ap_kind} average precision.",
            "The bold line is the mean, and thin lines are classes." * bool(classes),
            _seed_words(source),
        )
        name = "" if ap_class is None else f"{first.classes[labels[0]]}: "
        capped = f"AP counts {rules.max_detections_text}." if any(run.ap.over_cap for run in _all_runs(source)) else ""
        sheet.conditions(f"{name}{conditions(first, curves.iou)}.", capped, start_words(_all_runs(source), "end"))
        sheet.y_scale("Precision")
        sheet.x_scale("Recall")
        return sheet.place()


def _ap_classes(result: Result, name: str | None) -> Ints:
    """The classes to average over."""
    if name is None:
        return np.flatnonzero(result.details.object_counts)
    if len(labels := class_numbers(result.classes, [name], "--ap-class")) != 1:
        raise InputError("--ap-class takes one class. To pick out several of one model, use --highlight.")
    return labels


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
    results = _all_runs(source)
    most = max(np.nan_to_num(run.miss_rate.false_alarms_per_image).max(initial=1) for run in results)
    least = 0.01 if results[0].details.image_count < 1000 else 0.001

    def shown(rate: Any, missed: Any) -> Points:
        """No false alarm at all has no place on a log axis, and stands at its end."""
        return np.maximum(rate, least), 1 - missed if measure == "recall" else missed

    def points(run: Result) -> Points:
        x, y = shown(np.append(0, run.miss_rate.false_alarms_per_image), np.append(1, run.miss_rate.miss_rate))
        start = np.count_nonzero(x == least) - 1  # Of the points at the axis's end, only the best.
        kept = start + thinned(np.log(x[start:]), y[start:])
        return x[kept], y[kept]

    def operating_point(run: Result) -> Points:
        return shown(ratio(run.per_class.fp.sum(), run.details.image_count), 1 - run.micro.recall)

    def detail(runs: Sequence[Result]) -> str:
        words = "MR" if isinstance(source, Comparison) else "log-average miss rate"
        return f"{words} {mean_and_deviation([run.miss_rate.log_average for run in runs], percent=_in_percent(source))}"

    with new_sheet(ax, look, source_text(source)) as sheet:
        sheet.describe(
            f"{measure.capitalize()} against false alarms per image as the threshold falls, with classes pooled.",
            "A dot marks the operating point.",
            "The log-average miss rate (MR) is taken from 0.01 to 1 false alarm per image.",
            _seed_words(source),
        )
        sheet.conditions(source_point(source), start_words(results, "end"), unverified_words(results))
        if not all(run.details.matching.images_complete for run in results):
            return sheet.blank(
                "False alarms per image need a list of all images, with those that have no box. Give --image-list."
            )
        _overlay(sheet, source, points, detail, "steps-post")
        _dots(sheet, source, operating_point)
        sheet.y_scale(f"Pooled {measure}")
        sheet.log_x_scale("False alarms per image", least, 10 ** math.ceil(math.log10(most)))
        return sheet.place()


@takes_options(LookOptions)
def error_types(source: Result | Comparison, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """What each kind of error costs: the mean AP that fixing it alone would gain, in points."""
    models, first, rows = runs_of(source), _all_runs(source)[0], np.arange(len(ERROR_TYPES))
    thickness, ap_name = 0.76 / len(models), f"mAP{100 * first.iou:g}" if first.options.rules.averages_ious else "mAP"
    with new_sheet(ax, LookOptions.of(options), source_text(source)) as sheet:
        entries, reach, columns = [], [0.1], {}
        for number, (name, runs) in enumerate(models.items()):
            gains = np.nan_to_num(
                [[100 * run.explanation.error_types[kind].ap_gain for kind in ERROR_TYPES] for run in runs]
            )
            y = rows + (number - (len(models) - 1) / 2) * thickness
            mean, either_way = gains.mean(axis=0), _deviation(gains)
            look: dict[str, Any] = {"hatch": _HATCHES[number % len(_HATCHES)], "edgecolor": "white", "linewidth": 0}
            bars = sheet.ax.barh(y, mean, thickness, color=line_look(number)["color"], **look)
            if len(runs) > 1:
                sheet.ax.hlines(y, mean - either_way, mean + either_way, INK, linewidth=0.7 * sheet.style.stroke)
            ap = mean_and_deviation([run.explanation.ap for run in runs], percent=True)
            entries.append(Entry(bars[0], f"({ap_name} {ap})", name))
            reach.append(max(mean + either_way))
            columns = {"Gain": [f"{gain:.1f}" for gain in mean]} if isinstance(source, Result) else {}
        name_rows(sheet, ERROR_TYPES, columns)
        sheet.x_scale(f"{ap_name} gained if fixed, in points", 0, 1.04 * max(reach))
        sheet.legend(entries * isinstance(source, Comparison))
        sheet.describe(
            "What each kind of error costs: the rise in mean AP, at one IoU and over all predictions, if that kind "
            "alone is fixed, as in TIDE (Bolya et al., 2020). The gains do not add up.",
            _seed_words(source, "Bars", "lines"),
        )
        alone = f"{ap_name} {decimal(100 * first.explanation.ap, 1)} at " * isinstance(source, Result)
        sheet.conditions(f"{alone}{conditions(first, first.iou)}.")
        return sheet.place(rows_height(sheet, ERROR_TYPES) * max(len(models) / 1.6, 1))


def _at(runs: Sequence[Result]) -> str:
    if len(runs) > 1 or runs[0].details.class_thresholds is not None:
        return ""
    return "(no threshold)" if runs[0].threshold is None else f"at {runs[0].threshold}"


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
        look: dict[str, Any] = line_look(number) | {"linewidth": 1.2 * sheet.style.stroke} if name else bold(sheet)
        curves = list(map(points, runs))
        if len(runs) == 1:
            drawn = line(sheet, curves[0], drawstyle=drawstyle, **look)
        else:
            x, y = _on_shared_steps(curves, stepped=drawstyle != "default")
            mean, either_way = y.mean(axis=0), _deviation(y)
            band(sheet, x, mean - either_way, mean + either_way, look["color"])
            drawn = line(sheet, (x, mean), **look)
        if drawn:
            entries.append(Entry(drawn, detail(runs), name))
        else:
            lineless.append(name)
    sheet.legend(entries)
    sheet.left_out(f"Too few points for a line: {', '.join(lineless) or 'this model'}." * bool(lineless))


def _on_shared_steps(curves: list[Points], *, stepped: bool) -> Points:
    """Places along the stretch that all curves cover, and (curves, places) their values there."""
    if not all(len(x) for x, _ in curves):
        return np.zeros(0), np.zeros((len(curves), 0))
    low, high = max(x.min() for x, _ in curves), min(x.max() for x, _ in curves)
    indices = np.unique(np.concatenate([x for x, _ in curves]).clip(low, max(low, high)))
    # A curve may jump at a place, so each is read just before and just after.
    shared = np.column_stack([np.nextafter(indices, -np.inf), np.nextafter(indices, np.inf)]).ravel()[1:-1]

    def values(x: Floats, y: Floats) -> Floats:
        way = -1 if x[0] > x[-1] else 1
        held: Floats = y[np.searchsorted(way * x, way * shared, "right").clip(1) - 1]
        return held if stepped else np.interp(shared, x[::way], y[::way])

    table = np.array([values(*curve) for curve in curves])
    kept = thinned(np.arange(len(shared), dtype=np.float64), table.mean(axis=0))
    return shared[kept], table[:, kept]


def _dots(sheet: Sheet, source: Result | Comparison, place: Callable[[Result], tuple[Any, Any]]) -> None:
    """Each run's operating point."""
    for number, (name, runs) in enumerate(runs_of(source).items()):
        x, y = np.array([place(run) for run in runs], np.float64).T
        sheet.point(x, y, line_look(number)["color"] if name else INK, 5 if len(runs) == 1 else 3.6)


def _deviation(by_seed: Floats) -> Floats:
    found: Floats = by_seed.std(axis=0, ddof=int(len(by_seed) > 1))
    return found


def _in_percent(source: Result | Comparison) -> bool:
    """Legends follow a comparison's tables."""
    return isinstance(source, Comparison) and source.options.percent


def _seed_words(source: Result | Comparison, mean: str = "Lines", around: str = "bands") -> str:
    counts = [len(runs) for runs in runs_of(source).values()]
    if max(counts) == 1:
        return ""
    return f"{mean} are means over {how_many(counts)} seeds, and {around} reach one standard deviation either way."
