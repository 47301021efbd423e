"""Fit text into a given width."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from os.path import commonprefix

from detect_eval.plots.style import Style

_BREAK = re.compile(r"(?<=\S) |(?<=\w[_/])(?=\w)")


def shortened(names: Sequence[str], room: float, style: Style) -> list[str]:
    """Users' names, each at most `room` wide and no two alike. A long one loses its middle."""
    whole = [style.drawable(name) for name in names]
    short = [_without_middle(name, room, style) for name in whole]
    for label in _repeated(short):
        # These differ only in what was cut, so show them from where they part.
        alike = [place for place, other in enumerate(short) if other == label]
        shared = commonprefix([whole[place] for place in alike])  # noqa: RUF071 (names, not paths)
        start = max(*(shared.rfind(mark) + 1 for mark in " _-/"), len(shared) - 4)
        for place in alike:
            short[place] = _without_end("…" * (start > 0) + whole[place][start:], room, style)
    repeated = _repeated(short)
    return [
        _without_end(label, room - style.measure(f" ({place + 1})"), style) + f" ({place + 1})"
        if label in repeated
        else label
        for place, label in enumerate(short)
    ]


def wrapped(text: str, room: float, style: Style, size: float | None = None) -> str:
    """The text in lines at most `room` wide, broken between words where there are several."""
    lines = []
    for rest in text.split("\n"):
        while style.measure(rest, size) > room and len(rest) > 1:
            breaks = [found.start() for found in _BREAK.finditer(rest)]
            ends = breaks if breaks and style.measure(rest[: breaks[0]], size) <= room else range(1, len(rest))
            end = ends[max(bisect_right(ends, room, key=lambda end: style.measure(rest[:end], size)) - 1, 0)]
            lines.append(rest[:end])
            rest = rest[end:].lstrip(" ")
        lines.append(rest)
    return "\n".join(lines)


def in_two_lines(names: Sequence[str], room: float, style: Style) -> list[str]:
    """As `shortened`, but a long name first takes a second line."""
    for length in (2, 1.8, 1.6, 1.4, 1.2):
        labels = [wrapped(name, room, style) for name in shortened(names, length * room, style)]
        if max(map(line_count, labels), default=0) <= 2:
            return labels
    return shortened(names, room, style)


def line_count(text: str) -> int:
    return text.count("\n") + 1 if text else 0


def _repeated(labels: list[str]) -> list[str]:
    return [label for label, count in Counter(labels).items() if count > 1]


def _without_middle(name: str, room: float, style: Style) -> str:
    return _cut(name, room, style, end_share=0.4)


def _without_end(name: str, room: float, style: Style) -> str:
    return _cut(name, room, style, end_share=0)


def _cut(name: str, room: float, style: Style, end_share: float) -> str:
    if style.measure(name) <= room:
        return name

    def keeping(count: int) -> str:
        end = int(count * end_share)
        return f"{name[: count - end].rstrip()}…{name[len(name) - end :].lstrip()}"

    return keeping(bisect_right(range(1, len(name)), room, key=lambda count: style.measure(keeping(count))))
