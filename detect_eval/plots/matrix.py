"""The figures of the confusion matrix, and which of its classes they show in what order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, Unpack

import numpy as np
from matplotlib.axes import Axes

from detect_eval.arrays import Floats, Ints, ratio
from detect_eval.messages import InputError, Option, counted, mention
from detect_eval.metrics.matrix import Cell, ConfusionMatrix
from detect_eval.options.declare import takes_options
from detect_eval.options.output import FigureOptions, LookKeywords, LookOptions
from detect_eval.plots.classes import class_indices, label_room, name_rows, row_capacity, rows_height, unverified_words
from detect_eval.plots.grid import Grid, draw_grid, fitting_width, holds_all
from detect_eval.plots.sheet import checked, new_sheet
from detect_eval.plots.style import BLUE, Style, line_count, shortened
from detect_eval.result import Result
from detect_eval.text.methods import matrix_point, users_text

_MAX_CLASSES = 120
_MAX_CONFUSIONS = 15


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
    """Plot the confusion matrix, with predictions in rows and ground truth in columns.

    Parameters
    ----------
    source : Result or ConfusionMatrix
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    normalise : {"column", "row"}, optional
        Show percentages of each ground-truth column or of each predicted row, instead of counts.
    threshold : float or dict, optional
        Count a result at this threshold, or at one for each class name, instead of its own.
    matrix_classes : str or sequence of str, optional
        The classes to show, or "all". By default those with counts, as far as they fit. The others are merged.
    matrix_order : {"given", "confusion"}, default "given"
        With "confusion", classes that are confused with each other become neighbours.

    Returns
    -------
    Axes
    """
    by = "column" if normalise is True else normalise or None
    if by not in (None, "column", "row"):
        raise InputError(mention("normalise"), f" takes 'column' or 'row', not {normalise!r}.", code="invalid-option")
    matrix, conditions = _matrix_of(source, threshold)
    counts = counts_grid(matrix, matrix_classes, matrix_order)
    return _draw_matrix(matrix, counts, conditions, by, ax, LookOptions.of(options), users_text(source))


@takes_options(LookOptions)
def benchmark_matrix(
    result: Result,
    ax: Axes | None = None,
    *,
    matrix_classes: str | Sequence[str] = (),
    matrix_order: Literal["given", "confusion"] = "given",
    **options: Unpack[LookKeywords],
) -> Axes:
    """Plot the confusion matrix as Ultralytics counts it, with its own matching.

    Parameters
    ----------
    result : Result
        Evaluated under one of the Ultralytics protocols.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    matrix_classes : str or sequence of str, optional
        The classes to show, or "all". By default those with counts, as far as they fit. The others are merged.
    matrix_order : {"given", "confusion"}, default "given"
        With "confusion", classes that are confused with each other become neighbours.

    Returns
    -------
    Axes
    """
    if (matrix := checked(result).benchmark_matrix) is None:
        raise InputError(
            "benchmark_matrix is Ultralytics' own matrix. To draw it, evaluate with ",
            Option("protocol", "ultralytics"),
            ".",
            code="needs-ultralytics-protocol",
        )
    conditions = [f"As {result.options.rules.title} counts: {matrix_point(matrix, None)}", "Matching is class-blind."]
    counts = counts_grid(matrix, matrix_classes, matrix_order)
    return _draw_matrix(matrix, counts, conditions, None, ax, LookOptions.of(options), result.classes)


def _draw_matrix(
    matrix: ConfusionMatrix,
    counts: Grid,
    conditions: Sequence[str],
    by: str | None,
    ax: Axes | None,
    look: LookOptions,
    names: Sequence[str],
) -> Axes:
    """Draw the counts, or percentages if `by` is "column" or "row"."""
    counts = replace(counts, conditions=lambda shown: [*conditions, *_merged_words(matrix, shown, counts.fixed)])
    grid = _in_percent(counts, by) if by else counts
    # The counts decide, so that the normalised figure has the same width, unless all its shares must fit.
    width = fitting_width(grid if grid.fixed else counts, ax, look, names)
    with new_sheet(ax, look, names, width) as sheet:
        sheet.describe("Confusion matrix in %." if by else "Confusion matrix.")
        if len(grid.priority) == 0:
            sheet.conditions(*conditions)
            return sheet.blank("There is nothing to count.")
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
    """Plot the pairs of classes that are most often confused, as "truth → predicted".

    Parameters
    ----------
    source : Result or ConfusionMatrix
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    threshold : float or dict, optional
        Count a result at this threshold, or at one for each class name, instead of its own.

    Returns
    -------
    Axes
    """
    matrix, conditions = _matrix_of(source, threshold)
    confusions = matrix.largest_confusions()
    objects = dict(zip(matrix.classes, matrix.per_class.objects.tolist(), strict=True))
    with new_sheet(ax, LookOptions.of(options), users_text(source)) as sheet:
        cells = confusions[: min(row_capacity(sheet), _MAX_CONFUSIONS)]
        sheet.describe("Top confusions, with share of true class.")
        if not cells:
            sheet.conditions(*conditions)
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
        sheet.x_scale("Truth → predicted", 0, counts[0], whole=True)
        share = _percent(100 * sum(counts) / sum(cell.boxes for cell in confusions))
        left_out = f"{shown} of {len(confusions):,} pairs ({share}% of confusions)."
        sheet.conditions(*conditions, left_out if len(confusions) > shown else "")
        return sheet.place(rows_height(sheet, labels[:shown]))


def _matrix_of(source: object, threshold: float | Mapping[str, float] | None) -> tuple[ConfusionMatrix, list[str]]:
    """Return the matrix to draw, and sentences on how it was counted."""
    if isinstance(source, Result):
        matrix = source.confusion_matrix(threshold)
        return matrix, [matrix_point(matrix, source), unverified_words([source])]
    if not isinstance(source, ConfusionMatrix):
        raise InputError(
            f"This figure takes a Result or a ConfusionMatrix, not {type(source).__name__}. "
            "ConfusionMatrix.from_counts makes one from a table.",
            code="wrong-type",
        )
    if threshold is not None:
        raise InputError(
            "A ConfusionMatrix is already counted. To use ",
            mention("threshold"),
            ", pass the Result instead.",
            code="option-without-effect",
        )
    return source, [matrix_point(source, None)]


def _pairs(cells: list[Cell], room: float, style: Style) -> list[str]:
    """Return a label for each pair: on one line if all fit, else on two."""
    names = list(dict.fromkeys(str(name) for cell in cells for name in (cell.truth, cell.predicted)))
    short = dict(zip(names, shortened(names, room - style.measure("→ "), style), strict=True))
    pairs = [(short[str(cell.truth)], short[str(cell.predicted)]) for cell in cells]
    arrow = " → " if all(style.measure(" → ".join(pair)) <= room for pair in pairs) else "\n→ "
    return [arrow.join(pair) for pair in pairs]


def counts_grid(matrix: ConfusionMatrix, classes: str | Sequence[str], order: str) -> Grid:
    """Return the grid of a matrix's counts, under the options `matrix_classes` and `matrix_order`."""
    choices = FigureOptions.of({"matrix_classes": classes, "matrix_order": order})
    if [name.lower() for name in choices.matrix_classes] == ["all"]:
        chosen = np.arange(len(matrix.classes))
    else:
        chosen = class_indices(matrix.classes, choices.matrix_classes, "matrix_classes")
    if len(chosen) > _MAX_CLASSES:
        raise InputError(
            mention("matrix_classes"),
            f": a figure holds up to {_MAX_CLASSES} classes, not {len(chosen):,}. Name some of them. "
            "The CSV files have every cell.",
            code="too-many-classes",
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
        table=partial(_merged, matrix),
        write="{:.0f}".format,
        conditions=lambda shown: [],
    )


def _in_percent(counts: Grid, by: str) -> Grid:
    def table(shown: Ints) -> Floats:
        cells = counts.table(shown)
        return 100 * ratio(cells, cells.sum(axis=1 if by == "row" else 0, keepdims=True))

    grid = replace(counts, table=table, write=_percent, darkest=100)
    if by == "row":
        return replace(grid, y_title=f"{grid.y_title} (% of row)")
    return replace(grid, x_title=f"{grid.x_title} (% of column)")


def _most_confused(matrix: ConfusionMatrix) -> Ints:
    """Return the classes that have boxes: both of each confused pair, largest first, and then the rest by errors."""
    count = len(matrix.classes)
    confused = np.flatnonzero((matrix.rows != matrix.columns) & (np.maximum(matrix.rows, matrix.columns) < count))
    # Absolute values, since the difference of two matrices is drawn in the same way.
    confused = confused[np.argsort(-np.abs(matrix.values[confused]), kind="stable")]
    counts = matrix.per_class
    by_errors = np.lexsort((-np.abs(counts.tp), -np.abs(counts.fp) - np.abs(counts.fn)))
    by_errors = by_errors[np.isin(by_errors, [matrix.rows, matrix.columns])]
    listed = np.append(np.column_stack([matrix.columns[confused], matrix.rows[confused]]), by_errors)
    return listed[np.sort(np.unique(listed, return_index=True)[1])]


def _confused_together(matrix: ConfusionMatrix, shown: Ints) -> Ints:
    """Order the shown classes so that confused ones are neighbours, by single-linkage clustering.

    Each class starts as a chain of its own. From the most confused pair down, the pair's two chains are joined at the
    ends that are nearest to its classes.
    """
    counts = np.abs(_merged(matrix, shown))
    boxes = (counts.sum(axis=0) + counts.sum(axis=1))[: len(shown)]
    # Relative to the classes' sizes, or a frequent class would attract all others.
    closeness = np.triu((counts + counts.T)[: len(shown), : len(shown)] / np.sqrt(np.outer(boxes, boxes).clip(1)), 1)
    chain_of = {index: [index] for index in range(len(shown))}
    for a, b in sorted(np.argwhere(closeness).tolist(), key=lambda pair: -closeness[*pair]):
        first, second = chain_of[a], chain_of[b]
        if first is not second:
            first = first[::-1] if 2 * first.index(a) < len(first) - 1 else first
            second = second[::-1] if 2 * second.index(b) > len(second) - 1 else second
            chain_of |= dict.fromkeys(first + second, first + second)
    chains = sorted(chain_of.values(), key=len, reverse=True)
    return shown.take(np.array([*dict.fromkeys(index for chain in chains for index in chain)], np.intp))


def _others_have_counts(matrix: ConfusionMatrix, shown: Ints) -> bool:
    in_use = np.union1d(matrix.rows, matrix.columns)
    return not np.isin(in_use[in_use < len(matrix.classes)], shown).all()


def _merged(matrix: ConfusionMatrix, shown: Ints) -> Ints:
    """Return the counts of the shown classes, of the others merged (if they have any), and of the background."""
    classes = len(shown) + _others_have_counts(matrix, shown)
    new_index = np.full(len(matrix.classes) + 1, len(shown))
    new_index[shown], new_index[-1] = np.arange(len(shown)), classes
    table = np.zeros((classes + matrix.has_background,) * 2, np.int64)
    np.add.at(table, (new_index[matrix.rows], new_index[matrix.columns]), matrix.values)
    return table


def _merged_words(matrix: ConfusionMatrix, shown: Ints, chosen: bool) -> list[str]:
    """Return sentences on which classes are shown, unless all are."""
    total, count = len(matrix.classes), len(shown)
    if count == total:
        return []
    if not _others_have_counts(matrix, shown):
        return [f"Left out: {counted(total - count, 'empty class')}."]
    which = f"{count} chosen of {total:,} classes." if chosen else f"{count} most confused of {total:,} classes."
    hidden = int(_merged(matrix, shown)[count, count] - np.delete(matrix.per_class.tp, shown).sum())
    return [which, f"{counted(hidden, 'confusion')} in the rest." if hidden else ""]


def _percent(value: float) -> str:
    """Round a percentage, but never to 0 or 100."""
    return "<1" if 0 < value < 0.5 + 1e-9 else ">99" if 99.5 <= value < 100 else f"{value:.0f}"
