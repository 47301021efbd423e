"""Numbers, names and tables as plain text."""

import math
from collections.abc import Sequence

from rich.cells import cell_len

DASH = "-"


def decimal(value: float | None, digits: int = 3) -> str:
    """A ratio for a table; a dash if it is undefined."""
    return DASH if value is None or math.isnan(value) else f"{value:.{digits}f}"


def printable(text: str) -> str:
    """Users' text with control characters spelled out, so that it cannot steer a terminal or break a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\u00a0\u200d\u3000" else ascii(c)[1:-1] for c in text)


def aligned(rows: Sequence[Sequence[str]], *, left: int = 1) -> list[str]:
    """A table's lines: the first `left` columns flush left and the rest flush right. An empty row is a rule."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*filter(None, cells), strict=True)]

    def padded(column: int, cell: str) -> str:
        gap = " " * (widths[column] - cell_len(cell))
        return cell + gap if column < left else gap + cell

    rule = "-" * (sum(widths) + 2 * (len(widths) - 1))
    return ["  ".join(padded(*cell) for cell in enumerate(row)).rstrip() if row else rule for row in cells]
