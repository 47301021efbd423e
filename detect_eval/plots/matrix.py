"""The figures of the confusion matrix, and which of its classes they show in what order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, Unpack

import numpy as np
from matplotlib.axes import Axes

from detect_eval.arrays import Floats, Ints, ratio
from detect_eval.messages import InputError, counted
from detect_eval.metrics.matrix import Cell, ConfusionMatrix
from detect_eval.options.declare import takes_options
from detect_eval.options.output import FigureOptions, LookKeywords, LookOptions
from detect_eval.plots.classes import class_numbers, label_room, name_rows, row_capacity, rows_height, unverified_words
from detect_eval.plots.grid import Grid, draw_grid, fitting_width, holds_all
from detect_eval.plots.sheet import checked, new_sheet
from detect_eval.plots.style import BLUE, Style, line_count, shortened
from detect_eval.result import Result
from detect_eval.text.methods import matrix_point, users_text

_MOST_CLASSES = 120
_MOST_CONFUSIONS = 15
_SHARES_OF = {"column": "Percent of each ground-truth column.", "row": "Percent of each predicted row."}


@takes_options(LookOptions)
def confusion_matrix(
    source: Result | ConfusionMatrix,
    ax: Axes | None = None,
    *,
    normalise: Literal["column", "row"] | bool | None = None,
    threshold: float | Mapping[str, float] | None = None,
    matrix_classes: str | Sequence[str] = (),
    matrix_order: Literal["given", "confusion"] = "given",
    **options: Unpack[LookKeywords],
) -> Axes:
    """The matrix as counts, or with `normalise` as percentages of each "column" (ground truth) or "row" (predicted).

    If not all classes fit, the most confused are shown and the rest are pooled, so the totals hold.
    `threshold` counts a result at another threshold than its own. `matrix_classes` names the classes to show,
    or is "all". With `matrix_order="confusion"`, classes that are taken for each other stand together.
    """
    by = "column" if normalise is True else normalise or None
    if by not in (None, "column", "row"):
        raise InputError(f"`normalise` takes 'column' or 'row', not {normalise!r}.")
    matrix, point = _matrix_of(source, threshold)
    counts = counts_grid(matrix, matrix_classes, matrix_order)
    return _draw_matrix(matrix, counts, point, by, ax, LookOptions.of(options), users_text(source))


@takes_options(LookOptions)
def benchmark_matrix(
    result: Result,
    ax: Axes | None = None,
    *,
    matrix_classes: str | Sequence[str] = (),
    matrix_order: Literal["given", "confusion"] = "given",
    **options: Unpack[LookKeywords],
) -> Axes:
    """The matrix that the protocol's own tool draws, from a matching of its own. Only Ultralytics has one."""
    if (matrix := checked(result).benchmark_matrix) is None:
        raise InputError(
            "benchmark_matrix is Ultralytics' own matrix. Evaluate with --protocol ultralytics to draw it."
        )
    point = f"Counted as {result.options.rules.title} does, with class-blind matching. {matrix_point(matrix, None)}"
    counts = counts_grid(matrix, matrix_classes, matrix_order)
    return _draw_matrix(matrix, counts, point, None, ax, LookOptions.of(options), result.classes)


def _draw_matrix(
    matrix: ConfusionMatrix,
    counts: Grid,
    point: str,
    by: str | None,
    ax: Axes | None,
    look: LookOptions,
    names: Sequence[str],
) -> Axes:
    counts = replace(counts, conditions=lambda shown: f"{point} {_pooling(matrix, shown, counts.fixed)}".strip())
    grid = _in_percent(counts, by) if by else counts
    # The counts decide, so that the normalised figure has the same width, unless its own numbers must all fit.
    width = fitting_width(grid if grid.fixed else counts, ax, look, names)
    with new_sheet(ax, look, names, width) as sheet:
        sheet.describe(
            f"Confusion matrix{', in percent' * bool(by)}. Rows are predictions and columns are ground truth.",
            "The last row holds the missed objects, and the last column the false alarms." * matrix.has_background,
        )
        if not matrix.classes:
            sheet.conditions(point)
            return sheet.blank("There are no classes.")
        with_sign = replace(grid, write=lambda value: f"{_percent(value)}%")
        return draw_grid(sheet, with_sign if by and holds_all(sheet, with_sign) else grid)


@takes_options(LookOptions)
def top_confusions(
    source: Result | ConfusionMatrix,
    ax: Axes | None = None,
    *,
    threshold: float | Mapping[str, float] | None = None,
    **options: Unpack[LookKeywords],
) -> Axes:
    """The pairs of classes that are most often taken for each other, as "truth → predicted"."""
    matrix, point = _matrix_of(source, threshold)
    every = matrix.largest_confusions()
    objects = dict(zip(matrix.classes, matrix.per_class.objects.tolist(), strict=True))
    with new_sheet(ax, LookOptions.of(options), users_text(source)) as sheet:
        cells = every[: min(row_capacity(sheet), _MOST_CONFUSIONS)]
        sheet.describe("The pairs of classes that are most often confused, with the number of objects.")
        if not cells:
            sheet.conditions(point)
            return sheet.blank("No class was taken for another.")
        columns = {
            "Count": [f"{cell.boxes:,}" for cell in cells],
            "Share": [f"{_percent(100 * cell.boxes / objects[str(cell.truth)])}%" for cell in cells],
        }
        labels = _pairs(cells, label_room(sheet, columns, 0.7), sheet.style)
        counts = [cell.boxes for cell in cells[: row_capacity(sheet, line_count(labels[0]))]]
        shown = len(counts)
        sheet.ax.barh(range(shown), counts, height=0.68, color=BLUE)
        name_rows(sheet, labels[:shown], {heading: column[:shown] for heading, column in columns.items()})
        sheet.x_scale("Confusions", 0, counts[0], whole=True)
        share = _percent(100 * sum(counts) / sum(cell.boxes for cell in every))
        left_out = f"The {shown} largest of {len(every):,} pairs, with {share}% of all confusions."
        reading = "Ground truth → predicted; the share is of the true class."
        sheet.conditions(point, reading, left_out * (len(every) > shown))
        return sheet.place(rows_height(sheet, labels[:shown]))


def _matrix_of(source: object, threshold: float | Mapping[str, float] | None) -> tuple[ConfusionMatrix, str]:
    """The matrix to draw, and the sentence on its operating point."""
    if isinstance(source, Result):
        matrix = source.confusion_matrix(threshold)
        return matrix, f"{matrix_point(matrix, source)} {unverified_words([source])}".strip()
    if not isinstance(source, ConfusionMatrix):
        raise InputError(
            f"This figure takes a Result or a ConfusionMatrix, not {type(source).__name__}. "
            "ConfusionMatrix.from_counts makes one from a table."
        )
    if threshold is not None:
        raise InputError("A ConfusionMatrix is already counted. For another threshold, pass the Result.")
    return source, matrix_point(source, None)


def _pairs(cells: list[Cell], room: float, style: Style) -> list[str]:
    """Each pair on one line if all fit whole, else on two."""
    names = list(dict.fromkeys(str(name) for cell in cells for name in (cell.truth, cell.predicted)))
    short = dict(zip(names, shortened(names, room - style.measure("→ "), style), strict=True))
    pairs = [(short[str(cell.truth)], short[str(cell.predicted)]) for cell in cells]
    arrow = " → " if all(style.measure(" → ".join(pair)) <= room for pair in pairs) else "\n→ "
    return [arrow.join(pair) for pair in pairs]


def counts_grid(matrix: ConfusionMatrix, classes: str | Sequence[str], order: str) -> Grid:
    """The grid of a matrix's counts, under the options `matrix_classes` and `matrix_order`."""
    choices = FigureOptions.of({"matrix_classes": classes, "matrix_order": order})
    if [name.lower() for name in choices.matrix_classes] == ["all"]:
        chosen = np.arange(len(matrix.classes))
    else:
        chosen = class_numbers(matrix.classes, choices.matrix_classes, "--matrix-classes")
    if len(chosen) > _MOST_CLASSES:
        raise InputError(
            f"--matrix-classes: a figure holds up to {_MOST_CLASSES} classes, not {len(chosen):,}. Name some of them. "
            "The CSV files have every cell."
        )

    def arrange(shown: Ints) -> Ints:
        given = shown if len(chosen) else np.sort(shown)
        return _confused_together(matrix, given) if choices.matrix_order == "confusion" else given

    return Grid(
        classes=matrix.classes,
        has_background=matrix.has_background,
        priority=chosen if len(chosen) else _most_confused(matrix),
        fixed=len(chosen) > 0,
        arrange=arrange,
        table=partial(_pooled, matrix),
        write="{:.0f}".format,
        conditions=lambda shown: "",
    )


def _in_percent(counts: Grid, by: str) -> Grid:
    def table(shown: Ints) -> Floats:
        cells = counts.table(shown)
        return 100 * ratio(cells, cells.sum(axis=int(by == "row"), keepdims=True))

    def conditions(shown: Ints) -> str:
        return f"{counts.conditions(shown)} {_SHARES_OF[by]}".strip()

    return replace(counts, table=table, write=_percent, conditions=conditions, darkest=100)


def _most_confused(matrix: ConfusionMatrix) -> Ints:
    """The classes that have boxes, by the largest confusion each is part of, so that pairs stay; then by errors."""
    count = len(matrix.classes)
    confused = np.flatnonzero((matrix.rows != matrix.columns) & (np.maximum(matrix.rows, matrix.columns) < count))
    confused = confused[np.argsort(-np.abs(matrix.values[confused]), kind="stable")]
    counts = matrix.per_class
    by_errors = np.lexsort((-np.abs(counts.tp), -np.abs(counts.fp) - np.abs(counts.fn)))
    by_errors = by_errors[np.isin(by_errors, [matrix.rows, matrix.columns])]
    listed = np.append(np.column_stack([matrix.columns[confused], matrix.rows[confused]]), by_errors)
    return listed[np.sort(np.unique(listed, return_index=True)[1])]


def _confused_together(matrix: ConfusionMatrix, shown: Ints) -> Ints:
    """From the most confused pair down, the runs that hold its two classes are joined, by the ends nearest to them."""
    counts = np.abs(_pooled(matrix, shown))
    boxes = (counts.sum(axis=0) + counts.sum(axis=1))[: len(shown)]
    # Relative to the classes' sizes, or a frequent class would draw all others to it.
    closeness = np.triu((counts + counts.T)[: len(shown), : len(shown)] / np.sqrt(np.outer(boxes, boxes).clip(1)), 1)
    run_of = {place: [place] for place in range(len(shown))}
    for a, b in sorted(np.argwhere(closeness).tolist(), key=lambda pair: -closeness[*pair]):
        first, second = run_of[a], run_of[b]
        if first is not second:
            first = first[::-1] if 2 * first.index(a) < len(first) - 1 else first
            second = second[::-1] if 2 * second.index(b) > len(second) - 1 else second
            run_of |= dict.fromkeys(first + second, first + second)
    runs = sorted(run_of.values(), key=len, reverse=True)
    return shown.take(np.array([*dict.fromkeys(place for run in runs for place in run)], np.intp))


def _pooled(matrix: ConfusionMatrix, shown: Ints) -> Ints:
    """The counts of the shown classes, then of all the others as one if there are any, then of the background."""
    classes = len(shown) + (len(shown) < len(matrix.classes))
    place = np.full(len(matrix.classes) + 1, len(shown))
    place[shown], place[-1] = np.arange(len(shown)), classes
    table = np.zeros((classes + matrix.has_background,) * 2, np.int64)
    np.add.at(table, (place[matrix.rows], place[matrix.columns]), matrix.values)
    return table


def _pooling(matrix: ConfusionMatrix, shown: Ints, chosen: bool) -> str:
    total, count = len(matrix.classes), len(shown)
    if count == total:
        return ""
    table = _pooled(matrix, shown)
    if not (table[count].any() or table[:, count].any()):
        return f"The other {total - count:,} of {total:,} classes are empty."
    confused = table[count, count] - np.delete(matrix.per_class.tp, shown).sum()
    hidden = f", and their diagonal cell includes {counted(int(confused), 'confusion')} among them" * bool(confused)
    which = f"{count} chosen" if chosen else f"The {count} most confused"
    return f"{which} of {total:,} classes; the others are pooled{hidden}."


def _percent(value: float) -> str:
    """Rounded, but never to none or all."""
    return "<1" if 0 < value < 0.5 + 1e-9 else ">99" if 99.5 <= value < 100 else f"{value:.0f}"
