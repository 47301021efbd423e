"""Plots with a named row for each class or pair of classes, and columns of numbers beside them."""

from collections.abc import Mapping, Sequence

from detect_eval.arrays import Ints
from detect_eval.plots.labels import in_two_lines, shortened
from detect_eval.plots.sheet import Sheet
from detect_eval.plots.style import MUTED

_OTHER_LINES = 11
"""About what the caption, the axis and the legend take."""


def row_capacity(sheet: Sheet, lines: int = 1) -> int:
    """How many rows fit, with so many lines of text in each."""
    return max(int((sheet.plot_height - _OTHER_LINES * sheet.style.line) / _pitch(sheet, lines)), 4 // lines)


def label_room(sheet: Sheet, columns: Mapping[str, Sequence[str]], share: float) -> float:
    """This share of the width that the columns leave."""
    return share * (sheet.width - sum(_widths(sheet, columns)))


def class_labels(sheet: Sheet, classes: Sequence[str], groups: list[Ints], room: float) -> list[str]:
    """For the rows of `selection.class_rows`. Long names take two lines if there is height for that."""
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


def rows_height(sheet: Sheet, count: int, lines: int = 1) -> float:
    """The plot's height for `sheet.place`. A few rows get more air than many."""
    return (max(count, 1) + 0.2) * max(_pitch(sheet, lines), 2 * sheet.style.small * (count <= 8))


def _pitch(sheet: Sheet, lines: int) -> float:
    return (lines + 0.2) * sheet.style.line


def _widths(sheet: Sheet, columns: Mapping[str, Sequence[str]]) -> list[float]:
    measure = sheet.style.measure
    return [sheet.style.small + max(map(measure, [heading, *cells])) for heading, cells in columns.items()]
