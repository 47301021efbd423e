"""Columns as a CSV file: exact, quick at a million rows, and safe to open in a spreadsheet."""

import codecs
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Anything, Categorical
from detect_eval.data.inputs import factorise_integers
from detect_eval.plain import plain

Value: TypeAlias = str | int | float | None

Column: TypeAlias = NDArray[Any] | Sequence[Value] | Categorical

# A cell starts at the start of the text and, for a spreadsheet set to another separator, after that separator.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=['"\s]*[-=+@＝＋－＠])""")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]|^\s|\s$')
_EMPTY = msgspec.Raw(b"")
# Stands for a comma within a text while rows are put together. This byte is never part of UTF-8.
_INNER_COMMA = b"\xff"
_CELLS_AT_ONCE = 1 << 14


def csv_bytes(columns: Mapping[str, Column]) -> bytes:
    """A CSV file in UTF-8, with a header row.

    Floats read back exactly. NaN, None and masked values are empty cells. Text that a spreadsheet would run as a
    formula gets an apostrophe in front. A file that is not ASCII starts with the byte order mark that Excel needs.

    >>> csv_bytes({"class": ["=cat", "a, b"], "f1": np.array([0.1, np.nan])})
    b'class,f1\\n\\'=cat,0.1\\n"a, b",\\n'
    """
    lengths = {len(column) for column in columns.values()}
    if len(lengths) != 1:
        raise ValueError(f"The columns must have one length, not {sorted(lengths)}.")
    cells = [_cells(column) for column in columns.values()]
    step = max(_CELLS_AT_ONCE // len(cells), 64)
    file = io.BytesIO()
    file.write(b",".join(map(_text, columns)) + b"\n")
    for start in range(0, lengths.pop(), step):
        file.write(_rows([column[start : start + step] for column in cells]))
    content = file.getvalue()
    return content if content.isascii() else codecs.BOM_UTF8 + content


def repeated(value: Value, beside: Mapping[str, Column]) -> Categorical:
    """A column as long as the others, with one value in every row."""
    return Categorical([value], np.zeros(len(next(iter(beside.values()))), np.intp))


def _rows(columns: list[NDArray[Any]]) -> bytearray:
    """A flat JSON list is CSV but for brackets and line ends, and msgspec writes numbers far faster than repr."""
    width = len(columns)
    flat: list[Any] = [None] * (width * len(columns[0]))
    for place, column in enumerate(columns):
        flat[place::width] = column.tolist()
    text = bytearray(memoryview(msgspec.json.encode(flat))[1:])
    letters = np.frombuffer(text, np.uint8)
    letters[-1] = ord(",")
    letters[np.flatnonzero(letters == ord(","))[width - 1 :: width]] = ord("\n")
    return text.replace(_INNER_COMMA, b",")


def _cells(column: Column) -> NDArray[Any]:
    """The column as numbers and finished text."""
    if isinstance(column, Categorical):
        # Only the names in use: of a million images, few may have boxes.
        place, used = factorise_integers(column.index)
        return _encoded([column.names[name] if name >= 0 else None for name in used.tolist()]).take(place)
    if not isinstance(column, np.ndarray):
        return _encoded(column)
    if column.dtype.kind not in "biuf":
        return _encoded(column.tolist())
    numbers = np.asarray(column)
    undefined = ~np.isfinite(numbers) | getattr(column, "mask", False)
    if not undefined.any():
        return numbers
    cells = _encoded([None]).repeat(len(numbers))
    cells[~undefined] = numbers[~undefined]
    return cells


def _encoded(values: Sequence[Value]) -> Anything:
    distinct = (text for text in set(values) if isinstance(text, str))
    texts = {text: msgspec.Raw(_text(text).replace(b",", _INNER_COMMA)) for text in distinct}
    cells = (texts[value] if isinstance(value, str) else _number(value) for value in values)
    return np.fromiter(cells, object, len(values))


def _number(value: float | None) -> Any:
    number = plain(value)
    return _EMPTY if number is None else number


def _text(text: str) -> bytes:
    inert = _FORMULA.sub("'", text)
    cell = '"' + inert.replace('"', '""') + '"' if _NEEDS_QUOTES.search(inert) else inert
    return cell.encode(errors="backslashreplace")
