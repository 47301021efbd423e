"""Read delimited text as people save it: with any usual separator, a title, empty rows, decimal commas."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.data.inputs import Keys, Origin, factorise
from detect_eval.formats.source import read_text
from detect_eval.messages import InputError

SEPARATORS = ",;\t| "
BYTE_ORDER_MARK = "\ufeff"
MAX_TITLE_LINES = 50
_BLOCK_ROWS = 5000
_FENCE = "```"
_MISSING = frozenset(("", "na", "n/a", "#n/a", "null", "none", "-", "<na>"))


class TextTable(msgspec.Struct, frozen=True, eq=False):
    """Rows of a table, by column. Cells have no space around them."""

    path: Path
    header: list[str]
    columns: list[Sequence[str]]
    lines: Ints
    """The line on which each row ends."""
    separator: str

    @property
    def origin(self) -> Origin:
        return Origin(str(self.path), "line", numbers=self.lines)

    def numbers(self, column: int) -> Floats:
        cells, name = self.columns[column], self.header[column]
        if self.separator == ";":
            # Spreadsheets that separate with semicolons mark thousands with a point: 950 and 1.050.
            with_point = [row for row, cell in enumerate(cells) if "." in cell]
            if len(with_point) < len(cells):
                _refuse_thousands(cells, with_point, self.origin, name)
        return parse_numbers(cells, self.origin, name)

    def lists(self, column: int) -> Floats:
        return parse_lists(self.columns[column], self.origin, self.header[column])

    def keys(self, column: int) -> Keys:
        return factorise(self.columns[column])


class Heading(msgspec.Struct, frozen=True):
    """A table's header line: its cells, the separator between them, and its position in the file."""

    cells: list[str]
    separator: str
    line: int
    """Counted from 0."""


def find_heading(text: str, is_header: Callable[[list[str]], bool]) -> Heading | None:
    """Return the first line that `is_header` accepts when it is split at one of the usual separators, if any."""
    for number, line in enumerate(islice(io.StringIO(text[: 2**20], newline=""), MAX_TITLE_LINES + 1)):
        for separator in SEPARATORS:
            try:
                cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            except csv.Error:
                continue
            if any(cells) and is_header(cells):
                return Heading(cells, separator, number)
    return None


def read_table(path: Path, is_header: Callable[[list[str]], bool], expected: str) -> TextTable:
    """Read the table under the first line that `is_header` accepts. `expected` describes that line in the error."""
    text = read_text(path)
    heading = find_heading(text, is_header)
    if heading is None:
        raise InputError(
            f"{path}: no header was found. Start the table with a line that names {expected}.", code="no-header"
        )
    return next(table_blocks(path, text, heading, rows=None))


def table_blocks(path: Path, text: str, heading: Heading, rows: int | None = _BLOCK_ROWS) -> Iterator[TextTable]:
    """Yield the rows below the header in blocks, to bound the memory. There is always at least one block."""
    # Files that were joined end to end each bring their own byte order mark.
    stream = io.TextIOWrapper(io.BytesIO(text.replace(BYTE_ORDER_MARK, "").encode()), "utf-8", newline="")
    lines = islice(stream, heading.line + 1, None)
    reader = csv.reader(lines, delimiter=heading.separator, skipinitialspace=True, strict=True)
    while True:
        block: list[tuple[Any, ...]] = []
        lines_before = reader.line_num
        try:
            block.extend((*row, reader.line_num) for row in islice(reader, rows))
        except csv.Error as error:
            # The reader notices an open quote many lines later, so name the line on which the row starts.
            line = heading.line + 2 + (block[-1][-1] if block else lines_before)
            raise InputError(
                f"{path}, line {line}: the row cannot be read ({error}). Check that its quotes are closed.",
                code="unbalanced-quote",
            ) from None
        yield _as_table(path, heading, block)
        if rows is None or len(block) < rows:
            return


def _as_table(path: Path, heading: Heading, block: list[tuple[Any, ...]]) -> TextTable:
    """Turn rows into columns. The last item of each row is its line number, counted from the header."""
    width = len(heading.cells)
    if set(map(len, block)) - {width + 1}:
        block = [row if len(row) == width + 1 else _fitted(row, path, heading) for row in block]
    *cells, lines = list(zip(*block, strict=True)) or [()] * (width + 1)
    columns: list[Sequence[str]] = [list(map(str.strip, column)) for column in cells]
    numbers = np.array(lines, np.int64) + heading.line + 1
    if any(cell in columns[0] for cell in ("", heading.cells[0], _FENCE)):
        # Skip empty rows, the header where joined files repeat it, and the end of a pasted Markdown block.
        rows = enumerate(zip(*columns, strict=True))
        kept = [row for row, values in rows if "".join(values) not in ("", _FENCE) and list(values) != heading.cells]
        columns, numbers = [[column[row] for row in kept] for column in columns], numbers[kept]
    return TextTable(path, heading.cells, columns, numbers, heading.separator)


def _fitted(row: tuple[Any, ...], path: Path, heading: Heading) -> tuple[Any, ...]:
    """Pad a short row with empty cells, or drop the empty cells that end a long one."""
    *cells, line = row
    width = len(heading.cells)
    if any(cell.strip() for cell in cells[width:]):
        raise InputError(
            f"{path}, line {heading.line + 1 + line}: the row has {len(cells)} cells and the header has {width}. "
            f"Put quotes around any cell that holds {heading.separator!r}.",
            code="wrong-column-count",
        )
    return (*cells[:width], *[""] * (width - len(cells)), line)


def may_mark_thousands(numbers: Sequence[str]) -> bool:
    """Return whether all these numbers are like 1,234 or 1.234, where the mark is ambiguous."""
    return bool(numbers) and all(re.fullmatch(r"-?[1-9]\d{0,2}[,.]\d{3}", number) for number in numbers)


def _refuse_thousands(cells: Sequence[str], rows: list[int], origin: Origin, name: str) -> None:
    if may_mark_thousands([cells[row] for row in rows]):
        raise InputError(
            f"{origin.locate(rows[0])}: in {name} {cells[rows[0]]!r} the mark may stand for thousands or for decimals. "
            "Save the table with commas between cells, decimal points, and no thousands separator.",
            code="ambiguous-number",
        )


def parse_numbers(cells: Sequence[str], origin: Origin, name: str) -> Floats:
    """Parse a column. Empty cells become NaN. A comma is a decimal comma, and is refused if it could mark thousands."""
    try:
        return np.fromiter(map(float, cells), np.float64, len(cells))
    except ValueError:
        pass
    _refuse_thousands(cells, [row for row, cell in enumerate(cells) if "," in cell], origin, name)
    values = np.empty(len(cells))
    for row, cell in enumerate(cells):
        try:
            values[row] = np.nan if cell.casefold() in _MISSING else float(cell.replace(",", "."))
        except ValueError:
            problem = f"{name} is {cell!r:.60}, which is not a plain number"
            raise InputError(f"{origin.locate(row)}: {problem}. Write it like 1234.5.", code="not-a-number") from None
    return values


def parse_lists(cells: Sequence[str], origin: Origin, name: str) -> Floats:
    """Parse cells such as `[10, 20, 30, 40]` into an array of shape (rows, 4)."""
    rows = [re.findall(r"[^\s,;\[\]()]+", cell) or [""] * 4 for cell in cells]
    faulty = np.array([len(row) != 4 for row in rows], np.bool_)
    origin.refuse(faulty, f"{name} does not hold four numbers. Correct it.")
    return np.column_stack([parse_numbers([row[index] for row in rows], origin, name) for index in range(4)])
