"""A table for people, apart from the markup that it is written in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from detect_eval.report.text import aligned, printable


class Best(str):
    """A cell that holds its column's best value, and is set in bold."""


@dataclass(frozen=True, kw_only=True)
class Table:
    """Cells are plain text: each writer escapes all of them for its own markup."""

    caption: str
    label: str = ""
    """For cross-references in LaTeX."""
    header: Sequence[str]
    body: Sequence[Sequence[str]]
    footer: Sequence[Sequence[str]] = ()
    left: int = 1
    """How many columns hold names and are set flush left. The rest are flush right."""

    def printable(self) -> Self:
        """With control characters spelled out, so that no name can end a row."""

        def row(cells: Sequence[str]) -> list[str]:
            return [cell if cell.isprintable() else printable(cell) for cell in cells]

        return replace(self, header=row(self.header), body=list(map(row, self.body)))

    def lines(self) -> list[str]:
        """As aligned plain text, without the caption. An asterisk stands in for bold."""
        starred = {column for row in self.body for column, cell in enumerate(row) if isinstance(cell, Best)}
        rows = [self.header, [], *self.body, *([[], *self.footer] if self.footer else [])]
        marked = [[cell + " *"[isinstance(cell, Best)] * (n in starred) for n, cell in enumerate(row)] for row in rows]
        return aligned(marked, left=self.left)
