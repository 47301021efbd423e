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


def padded(rows: Sequence[Sequence[str]], left: int, least: int = 0) -> list[list[str]]:
    """Each cell as wide as its column: the first `left` columns flush left and the rest flush right."""
    widths = [max(least, *map(cell_len, column)) for column in zip(*rows, strict=True)]

    def filled(column: int, cell: str) -> str:
        gap = " " * (widths[column] - cell_len(cell))
        return cell + gap if column < left else gap + cell

    return [[filled(column, cell) for column, cell in enumerate(row)] for row in rows]
