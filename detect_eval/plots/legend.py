"""A legend that fits a given width. Lengths are in points."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.legend import Legend

from detect_eval.plots.style import Style, shortened, wrapped
from detect_eval.text.words import sentences

# In font sizes, as matplotlib takes them.
_HANDLE_LENGTH, _HANDLE_GAP, _COLUMN_GAP, _ROW_GAP = 2.2, 0.5, 1.0, 0.35


class Entry(NamedTuple):
    """One entry of a legend. If it is too long, `name` is shortened and `words` are kept."""

    handle: Artist | tuple[Artist, ...]
    words: str
    name: str = ""
    """The user's name for a class or a model. It stands before `words`."""


def add_legend(ax: Axes, entries: Sequence[Entry], width: float, style: Style, *, extra: bool) -> Legend:
    """Add a legend in as few rows as the width allows. The caller anchors its upper left corner.

    An Axes has only one legend of its own, so an `extra` one is added as an ordinary artist.
    """
    handle_width = (_HANDLE_LENGTH + _HANDLE_GAP) * style.small
    labels = _labels(entries, width - handle_width, style)
    for rows in range(1, len(labels) + 1):
        # matplotlib fills the columns in the same way: the first ones take one more entry.
        columns = np.array_split(np.array(labels, object), math.ceil(len(labels) / rows))
        gaps = (len(columns) - 1) * _COLUMN_GAP * style.small
        if gaps + sum(handle_width + max(map(style.measure, column)) for column in columns) <= width:
            break
    make: Any = partial(Legend, ax) if extra else ax.legend
    legend: Legend = make(
        [entry.handle for entry in entries],
        ["name"] * len(labels),  # Set below, since matplotlib would drop a label that starts with an underscore.
        loc="upper left",
        ncols=len(columns),
        prop=style.text()["fontproperties"],
        frameon=False,
        borderpad=0,
        borderaxespad=0,
        handlelength=_HANDLE_LENGTH,
        handletextpad=_HANDLE_GAP,
        columnspacing=_COLUMN_GAP,
        labelspacing=_ROW_GAP,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **style.text())
    if extra:
        ax.add_artist(legend).set_clip_on(False)
    return legend


def _labels(entries: Sequence[Entry], width: float, style: Style) -> list[str]:
    word_widths = [style.measure(f" {entry.words}") for entry in entries if entry.name and entry.words]
    name_width = max(width - max(word_widths, default=0), width / 2)
    names = iter(shortened([entry.name for entry in entries if entry.name], name_width, style))
    return [wrapped(sentences(next(names) if entry.name else "", entry.words), width, style) for entry in entries]
