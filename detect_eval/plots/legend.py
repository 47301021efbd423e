"""A legend that fits a width."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.legend import Legend

from detect_eval.plots.style import Style, shortened, wrapped

# In font sizes.
_HANDLE, _HANDLE_GAP, _COLUMN_GAP, _ROW_GAP = 2.2, 0.5, 1.0, 0.35


class Entry(NamedTuple):
    """A line of the legend. If it is too long the name is shortened, and the detail that follows it is kept."""

    handle: Artist | tuple[Artist, ...]
    name: str
    detail: str = ""


def legend_of(ax: Axes, entries: Sequence[Entry], width: float, style: Style, *, extra: bool) -> Legend:
    """A legend in as few rows as the width allows, to be anchored by its upper left corner.

    Axes have one legend of their own; an `extra` one is added beside that.
    """
    handle = (_HANDLE + _HANDLE_GAP) * style.small
    labels = _labels(entries, width - handle, style)
    for rows in range(1, len(labels) + 1):
        columns = _dealt(labels, math.ceil(len(labels) / rows))
        gaps = (len(columns) - 1) * _COLUMN_GAP * style.small
        if gaps + sum(handle + max(map(style.measure, column)) for column in columns) <= width:
            break
    make: Any = partial(Legend, ax) if extra else ax.legend
    legend: Legend = make(
        [entry.handle for entry in entries],
        ["name"] * len(labels),  # matplotlib would drop a label that starts with an underscore.
        loc="upper left",
        ncols=len(columns),
        prop=style.text()["fontproperties"],
        frameon=False,
        borderpad=0,
        borderaxespad=0,
        handlelength=_HANDLE,
        handletextpad=_HANDLE_GAP,
        columnspacing=_COLUMN_GAP,
        labelspacing=_ROW_GAP,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **style.text())
    if extra:
        ax.add_artist(legend).set_clip_on(False)
    return legend


def _labels(entries: Sequence[Entry], room: float, style: Style) -> list[str]:
    details = [style.measure(f" {entry.detail}") for entry in entries if entry.name and entry.detail]
    name_room = max(room - max(details, default=0), room / 2)
    names = iter(shortened([entry.name for entry in entries if entry.name], name_room, style))
    return [wrapped(f"{next(names) if entry.name else ''} {entry.detail}".strip(), room, style) for entry in entries]


def _dealt(labels: list[str], count: int) -> list[list[str]]:
    """As matplotlib deals a legend's entries: the first columns take one more."""
    rows, longer = divmod(len(labels), count)
    starts = [column * rows + min(column, longer) for column in range(count + 1)]
    return [labels[start:stop] for start, stop in pairwise(starts)]
