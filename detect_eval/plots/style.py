"""Sizes, fonts and colours, and how to fit text to a width. Lengths are in points at the printed size."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from matplotlib.figure import Figure
from matplotlib.textpath import text_to_path

from detect_eval.arrays import common_prefix_length
from detect_eval.options.output import POINTS_PER_INCH, SMALLEST_TEXT, LookOptions
from detect_eval.plots.fonts import fonts_for, regular
from detect_eval.text.words import printable

# The least height of a line, in font sizes.
_MIN_LEADING = 1.3
INK, MUTED, FAINT = "#1a1a1a", "#555555", "#e4e4e4"
# Okabe and Ito's palette, which stays distinct under colour blindness; its yellow is too pale for a line.
BLUE, VERMILION, GREEN, ORANGE, PINK, SKY = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"
COLOURS = (BLUE, VERMILION, GREEN, ORANGE, PINK, SKY, "#332288", "#777777")
_DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.3, 1, 1.3), (8, 2), (2.2, 2.2), (4, 1.2, 1, 1.2, 1, 1.2), (1, 2.8))


def line_look(number: int) -> dict[str, Any]:
    """Return the keywords for the nth line: its own colour, and its own dashes for printing in greyscale."""
    cycle, index = divmod(number, len(COLOURS))
    dashes = _DASHES[(index + cycle) % len(_DASHES)]
    return {"color": COLOURS[index], "linestyle": (0, dashes) if dashes else "-"}


@dataclass(frozen=True)
class Style:
    """The size and the fonts of one figure."""

    width: float
    max_height: float
    size: float
    """The font size of the axis titles."""
    small: float
    """The font size of all other text."""
    families: tuple[str, ...]
    missing: str
    """The characters that no installed font has."""
    title: str | None
    conditions: bool
    """Whether to draw the grey line that states the threshold and the rules."""

    @classmethod
    def of(cls, options: LookOptions, names: Iterable[str], default_width: str | float = "column") -> "Style":
        """Return the style for these options, with fonts that cover `names`: the user's text in the figure."""
        width, slide = options.width_in_points(default_width), options.figure_width == "slide"
        fonts = fonts_for(frozenset(printable("".join([*names, options.figure_title or ""]))), options.font)
        size = options.font_size or (16 if slide else 8)
        max_height = width * 0.65 if slide else max(width, min(1.6 * width, 8 * POINTS_PER_INCH))
        small = max(size * 7 / 8, SMALLEST_TEXT)
        title, conditions = options.figure_title, options.conditions
        return cls(width, max_height, size, small, fonts.families, fonts.missing, title, conditions)

    @property
    def line(self) -> float:
        """The height of a line of small text."""
        return self.small * self.leading

    @property
    def leading(self) -> float:
        """The distance between lines of text, in font sizes."""
        return _leading(self.families)

    @property
    def stroke(self) -> float:
        """The width of an ordinary line; it grows with the text."""
        return self.size / 8

    def text(self, size: float | None = None, colour: Any = INK) -> dict[str, Any]:
        """Return the keywords for a piece of text, small by default. Dollar signs in it do not start mathematics."""
        font = _font(self.families, size or self.small)
        return {"fontproperties": font, "color": colour, "parse_math": False, "usetex": False}

    def measure(self, text: str, size: float | None = None) -> float:
        """Return the width of the text's longest line."""
        widths = _advances(self.families)
        return max(sum(map(widths, line)) for line in text.split("\n")) * (size or self.small)

    def drawable(self, text: str) -> str:
        """Return the user's text on one line, with code points in place of characters that no font has."""
        return "".join(f"[{ord(c):04X}]" if c in self.missing else c for c in printable(text))


_font = lru_cache(maxsize=32)(regular)


@lru_cache(maxsize=32)
def _advances(families: tuple[str, ...]) -> Callable[[str], float]:
    """Return a function that gives a character's width in font sizes. Without kerning, their sum errs wide."""

    def width(text: str) -> float:
        return float(text_to_path.get_text_width_height_descent(text, _font(families, 1), ismath=False)[0])

    # matplotlib may measure only the ink, so the character stands between two others.
    bars = width("||")
    return cache(lambda character: width(f"|{character}|") - bars)


@lru_cache(maxsize=32)
def _leading(families: tuple[str, ...]) -> float:
    """Return the height of a line in font sizes, measured on two lines with tall and deep letters."""
    size, lines = 50, ["Ály", "Ály"]
    text = Figure(dpi=POINTS_PER_INCH).text(0, 0, "\n".join(lines), fontproperties=_font(families, size), usetex=False)
    return max(float(text.get_window_extent().height) / (len(lines) * size), _MIN_LEADING)


_BREAK = re.compile(r"(?<=\S) |(?<=\w[_/])(?=\w)")


def shortened(names: Sequence[str], width: float, style: Style) -> list[str]:
    """Return the user's names, each at most `width` wide and no two alike. A long one loses its middle."""
    whole = [style.drawable(name) for name in names]
    short = [elided(name, width, style, end_share=0.4) for name in whole]
    for label in _repeated(short):
        # These differ only in what was removed, so show them from where they start to differ.
        alike = [index for index, other in enumerate(short) if other == label]
        shared = whole[alike[0]][: common_prefix_length(whole[index] for index in alike)]
        start = max(*(shared.rfind(mark) + 1 for mark in " _-/"), len(shared) - 4)
        for index in alike:
            short[index] = elided(f"…{whole[index][start:]}" if start > 0 else whole[index], width, style)
    repeated = _repeated(short)
    for index, label in enumerate(short):
        if label in repeated:
            number = f" ({index + 1})"
            short[index] = elided(label, width - style.measure(number), style) + number
    return short


def wrapped(text: str, width: float, style: Style, size: float | None = None) -> str:
    """Return the text in lines at most `width` wide, broken between words where possible."""
    lines = []
    for rest in text.split("\n"):
        while style.measure(rest, size) > width and len(rest) > 1:
            breaks = [match.start() for match in _BREAK.finditer(rest)]
            ends = breaks if breaks and style.measure(rest[: breaks[0]], size) <= width else range(1, len(rest))
            end = ends[max(bisect_right(ends, width, key=lambda end: style.measure(rest[:end], size)) - 1, 0)]
            lines.append(rest[:end])
            rest = rest[end:].lstrip(" ")
        lines.append(rest)
    return "\n".join(lines)


def in_two_lines(names: Sequence[str], width: float, style: Style) -> list[str]:
    """Return the names as `shortened` does, but give a long one a second line first."""
    for length in (2, 1.8, 1.6, 1.4, 1.2):
        labels = [wrapped(name, width, style) for name in shortened(names, length * width, style)]
        if max(map(line_count, labels), default=0) <= 2:
            return labels
    return shortened(names, width, style)


def elided(text: str, width: float, style: Style, end_share: float = 0) -> str:
    """Return the text, with an ellipsis if it is too wide. `end_share` of the kept characters are from its end."""
    if style.measure(text) <= width:
        return text

    def keeping(count: int) -> str:
        end = int(count * end_share)
        return f"{text[: count - end].rstrip()}…{text[len(text) - end :].lstrip()}"

    return keeping(bisect_right(range(1, len(text)), width, key=lambda count: style.measure(keeping(count))))


def line_count(text: str) -> int:
    return text.count("\n") + 1 if text else 0


def _repeated(labels: list[str]) -> list[str]:
    return [label for label, count in Counter(labels).items() if count > 1]
