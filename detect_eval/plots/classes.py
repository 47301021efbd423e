"""Plots with a labelled row for each class or pair of classes, and how to choose among many classes."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes

from detect_eval.arrays import Floats, Ints, defined_mean
from detect_eval.messages import InputError, counted, did_you_mean, examples, mention
from detect_eval.options.declare import takes_options
from detect_eval.options.output import LookKeywords, LookOptions
from detect_eval.plots.legend import Entry
from detect_eval.plots.sheet import Sheet, checked, new_sheet
from detect_eval.plots.style import BLUE, MUTED, VERMILION, in_two_lines, line_count, shortened
from detect_eval.result import Result
from detect_eval.text.methods import ap_iou_words, figure_point, users_text
from detect_eval.text.words import decimal

# With fewer objects a class is best or worst by luck, and a long tail has hundreds that score 0 or 1.
_MIN_OBJECTS = 10
# Rare classes are skipped only if this many others remain.
_MIN_COMMON_CLASSES = 8
# About how many lines of text the heading, the x axis and the legend take.
_LINES_AROUND_ROWS = 11
_CLASS_BAR, _MEAN_BAR = "#b5d5ec", "#cfcfcf"


def split_names(texts: Sequence[str], known: Container[str]) -> list[str]:
    """Return the names in an option's values. Commas separate names, unless the whole value is a known name."""
    return [
        name for text in texts for name in ([text] if text in known else filter(None, map(str.strip, text.split(","))))
    ]


def class_indices(classes: Sequence[str], texts: Sequence[str], option: str) -> Ints:
    """Return the indices of the classes that an option names, in any letter case."""
    index_of = {name.strip().casefold(): index for index, name in enumerate(classes)}
    index_of |= {name: index for index, name in enumerate(classes)}
    indices = []
    for name in split_names(texts, index_of):
        if (index := index_of.get(name, index_of.get(name.casefold()))) is None:
            hint = did_you_mean(name, classes) or f"The classes are {examples(classes, 8)}."
            raise InputError(mention(option), f": there is no class {name!r}. {hint}", code="unknown-class")
        indices.append(index)
    return np.array([*dict.fromkeys(indices)], np.intp)


def class_rows(value: Floats, objects: Ints, max_rows: int, top_share: float) -> tuple[list[Ints], str]:
    """Return the class indices of each row, by descending value, and a sentence on what is left out, if any is.

    A last row holds all classes, for their mean. If there are more than `max_rows` classes, `top_share` of the rows go
    to the highest, one row to the others, and the rest to the lowest.
    """
    present = np.flatnonzero(objects)
    if len(present) <= 1:
        return [present], _without_objects(objects)
    if len(present) <= max_rows:
        return [*present[np.argsort(-value[present], kind="stable"), None], present], _without_objects(objects)
    is_common = objects >= _MIN_OBJECTS
    skips_rare = _MIN_COMMON_CLASSES <= is_common.sum() < len(present) - 1
    # An undefined value counts as 0. Among equal values, the larger class is the worse.
    ascending = np.lexsort((-objects, np.nan_to_num(value)))
    ascending = ascending[(is_common if skips_rare else objects > 0)[ascending]]
    shown = min(max_rows - 1, len(ascending))
    high = ascending[::-1][: max(int(shown * top_share), 1)]
    low = ascending[: shown - len(high)][::-1]
    others = np.setdiff1d(present, np.append(high, low))
    among = f" ({_MIN_OBJECTS}+ objects)" if skips_rare else ""
    return [*high[:, None], others, *low[:, None], present], f"Best and worst of {len(present):,} classes{among}."


def _without_objects(objects: Ints) -> str:
    """Return a sentence on the classes without objects, which have no recall and are not drawn, if there are any."""
    count = int(np.count_nonzero(objects == 0))
    return f"Left out: {counted(count, 'class')} with no objects." if count else ""


def unverified_words(results: Iterable[Result]) -> str:
    """Return a sentence for figures that count errors, if LVIS's or Open Images' rule ignores some predictions."""
    if any(run.options.rules.verified_classes_only and not run.details.ranking.counted.all() for run in results):
        return "Unmatched predictions are ignored in images not fully checked for their class."
    return ""


def row_capacity(sheet: Sheet, lines: int = 1) -> int:
    """Return how many rows fit, with `lines` lines of text in each."""
    return max(int((sheet.plot_height - _LINES_AROUND_ROWS * sheet.style.line) / _row_height(sheet, lines)), 4 // lines)


def label_room(sheet: Sheet, columns: Mapping[str, Sequence[str]], share: float) -> float:
    """Return the width for the rows' labels: this share of what the columns of numbers leave."""
    return share * (sheet.width - sum(_widths(sheet, columns)))


def class_labels(sheet: Sheet, classes: Sequence[str], groups: list[Ints], room: float) -> list[str]:
    """Return a label for each row of `class_rows`. Long names take two lines if there is height for that."""
    fit = in_two_lines if len(groups) <= row_capacity(sheet, lines=2) else shortened
    names = iter(fit([classes[group[0]] for group in groups if len(group) == 1], room, sheet.style))
    return [
        next(names) if len(group) == 1 else "mean" if group is groups[-1] else f"{len(group):,} others"
        for group in groups
    ]


def name_rows(sheet: Sheet, labels: Sequence[str], columns: Mapping[str, Sequence[str]]) -> None:
    """Label the rows at y = 0, 1, ... from the top, and write the columns on the right. Call it before the x axis."""
    ax, style = sheet.ax, sheet.style
    sheet.y_axis("", range(len(labels)), labels)
    ax.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    ax.spines["left"].set_visible(False)
    sheet.headroom = style.line if columns else 0
    offset = 0.0
    for (heading, cells), width in zip(columns.items(), _widths(sheet, columns), strict=True):
        offset += width
        ax.text(1, 1, heading, transform=sheet.shifted(offset, 0), ha="right", va="bottom", **style.text(colour=MUTED))
        beside = sheet.shifted(offset, 0, ax.get_yaxis_transform())
        for row, cell in enumerate(cells):
            ax.text(1, row, cell, transform=beside, ha="right", va="center_baseline", **style.text())
    sheet.right += offset


def rows_height(sheet: Sheet, labels: Sequence[str]) -> float:
    """Return the plot's height for `sheet.place`. A few rows get more space each than many."""
    row_height = _row_height(sheet, max(map(line_count, labels)))
    return (len(labels) + 0.2) * (max(row_height, 2 * sheet.style.small) if len(labels) <= 8 else row_height)


def _row_height(sheet: Sheet, lines: int) -> float:
    return (lines + 0.2) * sheet.style.line


def _widths(sheet: Sheet, columns: Mapping[str, Sequence[str]]) -> list[float]:
    measure = sheet.style.measure
    return [sheet.style.small + max(map(measure, [heading, *cells])) for heading, cells in columns.items()]


@takes_options(LookOptions)
def per_class(result: Result, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Plot each class's F1, precision, recall, AP and number of objects, the best class first.

    If not all fit, the best and the worst are shown, with the mean of the others between them.

    Parameters
    ----------
    result : Result
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
    """
    counts = checked(result).per_class
    with new_sheet(ax, LookOptions.of(options), users_text(result)) as sheet:
        groups, sentence = class_rows(counts.f1, counts.objects, row_capacity(sheet) - 1, top_share=1 / 3)
        f1, recall, ap = (
            [defined_mean(values[g]) for g in groups] for values in (counts.f1, counts.recall, result.ap.per_class)
        )
        # A class that keeps nothing has no precision of its own, and counts as 0 in a mean.
        precision = [counts.precision[g[0]] if len(g) == 1 else counts[g].mean.precision for g in groups]
        columns = {
            "F1": [decimal(value, 2) for value in f1],
            "AP": [decimal(value, 2) for value in ap],
            "Objects": [f"{counts.objects[group].sum():,}" for group in groups],
        }
        if sheet.width < 26 * sheet.style.small:
            columns = {"F1": columns["F1"]}
        labels = class_labels(sheet, result.classes, groups, label_room(sheet, columns, 0.48))
        rows = range(len(groups))
        colours = [_CLASS_BAR if len(group) == 1 else _MEAN_BAR for group in groups]
        bars = sheet.ax.barh(rows, np.nan_to_num(f1), height=0.72, color=colours)
        hollow: dict[str, Any] = {
            "markerfacecolor": "none",
            "markeredgecolor": VERMILION,
            "markeredgewidth": 0.9 * sheet.style.stroke,
        }
        entries = [
            Entry(bars[0], "F1"),
            Entry(sheet.point(precision, rows, BLUE, 3.6, marker="D", markeredgewidth=0), "precision"),
            Entry(sheet.point(recall, rows, size=4.6, **hollow), "recall"),
        ]
        name_rows(sheet, labels, columns)
        sheet.x_scale("")
        sheet.legend(entries)
        sheet.describe(f"By class; AP {ap_iou_words(result)}." if "AP" in columns else "Scores by class.")
        sheet.conditions(figure_point(result), sentence)
        return sheet.place(rows_height(sheet, labels))
