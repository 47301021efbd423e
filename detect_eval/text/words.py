"""Format numbers, names and table cells as plain text."""

import math
from collections.abc import Sequence

from rich.cells import cell_len

DASH = "-"
# Python calls these unprintable, but names hold them: the no-break space, zero-width joiner and ideographic space.
_HARMLESS = "\u00a0\u200d\u3000"


def decimal(value: float | None, digits: int = 3) -> str:
    """Return a number with fixed decimals, or a dash if it is undefined."""
    return DASH if value is None or math.isnan(value) else f"{value:.{digits}f}"


def printable(text: str) -> str:
    """Return the text with control characters escaped, so that it cannot steer a terminal or break a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in _HARMLESS else ascii(c)[1:-1] for c in text)


def sentences(*parts: str) -> str:
    """Join the parts that are not empty with spaces."""
    return " ".join(filter(None, parts))


def padded(rows: Sequence[Sequence[str]], left: int, min_width: int = 0) -> list[list[str]]:
    """Pad each cell to its column's width. The first `left` columns are left-aligned, and the rest right-aligned."""
    widths = [max(min_width, *map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad(column: int, cell: str) -> str:
        gap = " " * (widths[column] - cell_len(cell))
        return cell + gap if column < left else gap + cell

    return [[pad(column, cell) for column, cell in enumerate(row)] for row in rows]
