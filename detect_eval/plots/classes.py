"""Plots with a named row for each class or pair of classes, and which classes to name among many."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes

from detect_eval.arrays import Floats, Ints, defined_mean
from detect_eval.messages import InputError, counted, did_you_mean, examples
from detect_eval.options.declare import takes_options
from detect_eval.options.output import LookKeywords, LookOptions
from detect_eval.plots.sheet import Entry, Sheet, checked, new_sheet
from detect_eval.plots.style import BLUE, MUTED, VERMILION, in_two_lines, line_count, shortened
from detect_eval.result import Result
from detect_eval.text.methods import ap_words, figure_point, users_text
from detect_eval.text.words import decimal

# With fewer objects a class is best or worst by luck, and a long tail has hundreds that score 0 or 1.
_ENOUGH_OBJECTS = 10
_ENOUGH_CLASSES = 8


def divided(texts: Sequence[str], known: Container[str]) -> list[str]:
    """The names in an option's texts, which commas divide unless the whole text is a name."""
    return [
        name for text in texts for name in ([text] if text in known else filter(None, map(str.strip, text.split(","))))
    ]


def class_numbers(classes: Sequence[str], texts: Sequence[str], flag: str) -> Ints:
    """The places of the classes that an option names, in any letter case."""
    number = {name.strip().casefold(): n for n, name in enumerate(classes)}
    number |= {name: n for n, name in enumerate(classes)}
    found = []
    for name in divided(texts, number):
        if (place := number.get(name, number.get(name.casefold()))) is None:
            hint = did_you_mean(name, classes) or f"The classes are {examples(classes, 8)}."
            raise InputError(f"{flag}: there is no class {name!r}. {hint}")
        found.append(place)
    return np.array([*dict.fromkeys(found)], np.intp)


def _worst_first(value: Floats, objects: Ints) -> tuple[Ints, str]:
    """Classes with objects by rising value, the larger first among equals; and the words for any that were passed over.

    Rare classes are passed over as long as enough others remain. An undefined value counts as 0.
    """
    common, present = objects >= _ENOUGH_OBJECTS, objects > 0
    passes_over = _ENOUGH_CLASSES <= common.sum() < present.sum() - 1
    order = np.lexsort((-objects, np.nan_to_num(value)))
    eligible = common if passes_over else present
    return order[eligible[order]], f" with {_ENOUGH_OBJECTS} or more objects" * bool(passes_over)


def class_rows(value: Floats, objects: Ints, most: int, top_share: float) -> tuple[list[Ints], str]:
    """The classes of each of at most `most` rows by falling value, then a row of them all; and a sentence on pooling.

    If they are too many, `top_share` of the rows go to the highest, one to the others, and the rest to the lowest.
    """
    present = np.flatnonzero(objects)
    if len(present) <= 1:
        return [present], ""
    if len(present) <= most:
        return [*present[np.argsort(-value[present], kind="stable"), None], present], ""
    order, among = _worst_first(value, objects)
    shown = min(most - 1, len(order))
    high = order[::-1][: max(int(shown * top_share), 1)]
    low = order[: shown - len(high)][::-1]
    others = np.setdiff1d(present, np.append(high, low))
    which = f"Of {len(present):,} classes, the {len(high)} highest and {len(low)} lowest{among}, and the others' mean."
    return [*high[:, None], others, *low[:, None], present], which


def without_objects(objects: Ints) -> str:
    """The sentence for classes that have no recall, and so no place in a figure of classes."""
    count = np.count_nonzero(objects == 0)
    return f"Left out: {counted(int(count), 'class')} with no objects." * bool(count)


def unverified_words(results: Iterable[Result]) -> str:
    """The sentence for figures that count errors, where LVIS's or Open Images' rule hides some."""
    hides = any(run.options.rules.verified_classes_only and not run.details.ranking.counted.all() for run in results)
    return "Unmatched predictions are ignored in images not fully checked for their class." * hides


_OTHER_LINES = 11
"""About what the caption, the axis and the legend take."""


def row_capacity(sheet: Sheet, lines: int = 1) -> int:
    """How many rows fit, with so many lines of text in each."""
    return max(int((sheet.plot_height - _OTHER_LINES * sheet.style.line) / _pitch(sheet, lines)), 4 // lines)


def label_room(sheet: Sheet, columns: Mapping[str, Sequence[str]], share: float) -> float:
    """This share of the width that the columns leave."""
    return share * (sheet.width - sum(_widths(sheet, columns)))


def class_labels(sheet: Sheet, classes: Sequence[str], groups: list[Ints], room: float) -> list[str]:
    """For the rows of `class_rows`. Long names take two lines if there is height for that."""
    fit = in_two_lines if len(groups) <= row_capacity(sheet, lines=2) else shortened
    names = iter(fit([classes[group[0]] for group in groups if len(group) == 1], room, sheet.style))
    return [
        next(names) if len(group) == 1 else "mean" if group is groups[-1] else f"{len(group):,} others"
        for group in groups
    ]


def name_rows(sheet: Sheet, labels: Sequence[str], columns: Mapping[str, Sequence[str]]) -> None:
    """Label the rows at y = 0, 1, ... from the top, and write the columns. Call it before the x axis."""
    ax, style = sheet.ax, sheet.style
    sheet.y_axis("", range(len(labels)), labels)
    ax.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    ax.spines["left"].set_visible(False)
    sheet.headroom = style.line * bool(columns)
    reach = 0.0
    for (heading, cells), width in zip(columns.items(), _widths(sheet, columns), strict=True):
        reach += width
        ax.text(1, 1, heading, transform=sheet.shifted(reach, 0), ha="right", va="bottom", **style.text(colour=MUTED))
        beside = sheet.shifted(reach, 0, ax.get_yaxis_transform())
        for row, cell in enumerate(cells):
            ax.text(1, row, cell, transform=beside, ha="right", va="center_baseline", **style.text())
    sheet.right += reach


def rows_height(sheet: Sheet, labels: Sequence[str]) -> float:
    """The plot's height for `sheet.place`. A few rows get more air than many."""
    pitch = _pitch(sheet, max(map(line_count, labels)))
    return (len(labels) + 0.2) * max(pitch, 2 * sheet.style.small * (len(labels) <= 8))


def _pitch(sheet: Sheet, lines: int) -> float:
    return (lines + 0.2) * sheet.style.line


def _widths(sheet: Sheet, columns: Mapping[str, Sequence[str]]) -> list[float]:
    measure = sheet.style.measure
    return [sheet.style.small + max(map(measure, [heading, *cells])) for heading, cells in columns.items()]


_CLASS_BAR, _MEAN_BAR = "#b5d5ec", "#cfcfcf"


@takes_options(LookOptions)
def per_class(result: Result, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Each class's F1, precision, recall, AP and number of objects, the best first.

    If not all fit, the best and the worst are shown, with the mean of the others between them.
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
        sheet.describe(
            "F1 (bars), precision and recall of each class, the best first, and their mean over the classes.",
            f"AP is {ap_words(result)}." * ("AP" in columns),
        )
        sheet.conditions(figure_point(result), sentence, without_objects(counts.objects))
        return sheet.place(rows_height(sheet, labels))
