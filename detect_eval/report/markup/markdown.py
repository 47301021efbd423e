"""Tables in GitHub's Markdown."""

import re

from rich.cells import cell_len

from detect_eval.report.markup.table import Best, Table

# The colon, the at sign and the dot after "www" would start an emoji or a link.
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$@]|:(?=\S)|(?<=www)\.", re.IGNORECASE)


def markdown(table: Table) -> str:
    """The caption, and the table with its columns aligned in the source too."""
    table = table.printable()
    rows = [[_cell(cell) for cell in row] for row in (table.header, *table.body, *table.footer)]
    widths = [max(3, *map(cell_len, column)) for column in zip(*rows, strict=True)]

    def line(cells: list[str]) -> str:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True))
        pairs = enumerate(zip(cells, gaps, strict=True))
        return f"| {' | '.join(cell + gap if column < table.left else gap + cell for column, (cell, gap) in pairs)} |"

    rule = [":".ljust(width, "-") if n < table.left else ":".rjust(width, "-") for n, width in enumerate(widths)]
    return "\n".join([_escaped(table.caption), "", *map(line, [rows[0], rule, *rows[1:]]), ""])


def _cell(cell: str) -> str:
    return f"**{_escaped(cell)}**" if isinstance(cell, Best) else _escaped(cell)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)
