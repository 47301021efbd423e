"""A legend whose size is known before it is drawn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.transforms import Transform

from detect_eval.plots.labels import line_count, shortened, wrapped
from detect_eval.plots.style import Style

# In font sizes.
_HANDLE, _HANDLE_GAP, _COLUMN_GAP, _ROW_GAP = 2.4, 0.6, 1.2, 0.3
_TEXT_HEIGHT = 1.2


class Entry(NamedTuple):
    """A line of the legend. If it is too long the name is shortened, and the detail that follows it is kept."""

    handle: Artist | tuple[Artist, ...]
    name: str
    detail: str = ""


@dataclass(frozen=True)
class Key:
    """Entries dealt into columns."""

    handles: list[Any]
    columns: list[list[str]]
    style: Style

    @classmethod
    def of(cls, entries: Sequence[Entry], width: float, style: Style) -> "Key":
        """In as few rows as the width allows."""
        handle = (_HANDLE + _HANDLE_GAP) * style.small
        room = width - handle
        details = [style.measure(f" {entry.detail}") for entry in entries if entry.name and entry.detail]
        name_room = max(room - max(details, default=0), room / 3)
        names = iter(shortened([entry.name for entry in entries if entry.name], name_room, style))
        labels = [wrapped(f"{next(names) if e.name else ''} {e.detail}".strip(), room, style) for e in entries]
        for rows in range(1, len(labels) + 1):
            columns = _dealt(labels, math.ceil(len(labels) / rows))
            gaps = (len(columns) - 1) * _COLUMN_GAP * style.small
            if gaps + sum(handle + max(map(style.measure, column)) for column in columns) <= width:
                break
        return cls([entry.handle for entry in entries], columns, style)

    @property
    def height(self) -> float:
        tallest = max(sum(line_count(label) * _TEXT_HEIGHT + _ROW_GAP for label in column) for column in self.columns)
        return (tallest - _ROW_GAP) * self.style.small

    def legend(self, ax: Axes, corner: Transform) -> Legend:
        """The legend, hanging from the origin of `corner`."""
        labels = [label for column in self.columns for label in column]
        legend = Legend(
            ax,
            self.handles,
            ["name"] * len(labels),  # matplotlib would drop a label that starts with an underscore.
            loc="upper left",
            bbox_to_anchor=(0, 0),
            bbox_transform=corner,
            ncols=len(self.columns),
            prop=self.style.text()["fontproperties"],
            frameon=False,
            borderpad=0,
            borderaxespad=0,
            handlelength=_HANDLE,
            handletextpad=_HANDLE_GAP,
            columnspacing=_COLUMN_GAP,
            labelspacing=_ROW_GAP,
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set(text=label, **self.style.text())
        return legend


def _dealt(labels: list[str], count: int) -> list[list[str]]:
    """As matplotlib deals a legend's entries: the first columns take one more."""
    rows, longer = divmod(len(labels), count)
    starts = [column * rows + min(column, longer) for column in range(count + 1)]
    return [labels[start:stop] for start, stop in pairwise(starts)]
