"""CSV and TSV: one table for all images, such as TensorFlow's, or a folder with a table for each image.

A file as programs write it goes to NumPy's parser, in pieces that several cores share. Any other file goes to the
tolerant parser in `delimited`, which also names the faults.
"""

import csv
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, concatenated_ranges, offsets
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import Keys, Origin, Predictions, find_keys, joined_keys
from detect_eval.formats.cells import Cells, flattened
from detect_eval.formats.columns import EXPECTED, OR_FIELDS, Fields, Roles, find_roles
from detect_eval.formats.delimited import BYTE_ORDER_MARK, Heading, TextTable, find_heading, table_blocks
from detect_eval.formats.format import Copies, Format, Preview, dropped_by_file, files_of, without_lines
from detect_eval.formats.source import (
    IMAGE_SUFFIXES,
    LINE_BREAK,
    Source,
    Span,
    map_spans,
    read_bytes,
    read_span,
    read_text,
    spans_of,
    suffix_of,
)
from detect_eval.formats.tables import (
    Table,
    check_one_image_a_file,
    check_roles,
    files_as_images,
    finished,
    has_file_per_image,
    images_of,
    label_files,
    read_columns,
)
from detect_eval.formats.text_rows import is_number
from detect_eval.messages import InputError

_SUFFIXES = (".csv", ".tsv")
_TOTALS = ("total", "totals", "grand total", "sum")
# The columns of keras-retinanet, the only form that is read without a header.
_UNSTATED_HEADER = ["filename", "x1", "y1", "x2", "y2", "class"]
# From the surest sign of a header to the weakest, so that a title such as "One box per row" is not taken for it.
_HEADER_TESTS: tuple[Callable[[Roles], object], ...] = (
    lambda roles: roles.has_boxes and len(roles.used) > 2,
    lambda roles: len(roles.box) > 1,
    lambda roles: roles.box,
)


def start_csv(source: Source) -> Callable[[], Contents]:
    """Start parsing, on other cores if the file is large. Return a function that finishes the reading."""
    files, fields = label_files(source, *_SUFFIXES), source.options.fields
    paths, by_file = [source.folder / name for name in files], has_file_per_image(source, files)
    quickly = _start_quickly(paths[0], fields, by_file) if len(files) == 1 else None

    def finish() -> Contents:
        parsed = quickly() if quickly else None
        table, roles = parsed or _parsed(_blocks(paths, fields, by_file), str(source.path), fields, by_file)
        check_roles(table.header, roles, str(source.path), needs_images=not by_file)
        file = table.file_of_rows(paths)
        images = images_of(table, roles) if roles.images else files_as_images(files, file)
        check_one_image_a_file(images, file, files, str(source.path))
        if roles.images:
            _refuse_total_row(table, roles.images[0])
        return finished(read_columns(table, roles, images), source)

    return finish


def _refuse_total_row(table: Table, image_column: int) -> None:
    """Refuse a spreadsheet's last row of totals, which would otherwise be read as an image."""
    index, names = table.keys(image_column)
    if len(index) and str(name := names[index[-1]]).casefold() in _TOTALS:
        raise InputError(
            f"{table.origin.locate(len(index) - 1)}: {name!r} looks like a row of totals. Remove it, or if it is an "
            "image, write its name with the suffix.",
            code="total-row",
        )


def heading_of(text: str, fields: Fields) -> Heading | None:
    """Return the header of a table of boxes, or None if the text has none."""

    def is_header(is_enough: Callable[[Roles], object], cells: list[str]) -> bool:
        is_words = len(cells) > 1 and 2 * sum(map(is_number, cells)) < len(cells)
        return is_words and bool(is_enough(find_roles(cells, fields, named_elsewhere=True)))

    for is_enough in _HEADER_TESTS:
        if heading := find_heading(text, partial(is_header, is_enough)):
            return heading
    first = find_heading(text, _is_unheaded_row)
    return first and Heading(_UNSTATED_HEADER, first.separator, first.line - 1)


def _is_unheaded_row(cells: list[str]) -> bool:
    """Return whether a row is `file,x1,y1,x2,y2,class`. The class must be a name, or it could be any of the numbers."""
    if len(cells) != len(_UNSTATED_HEADER) or suffix_of(cells[0]) not in IMAGE_SUFFIXES:
        return False
    return not any(cells[1:]) or (all(map(is_number, cells[1:5])) and not is_number(cells[5]))


def _needed_heading(path: Path, text: str, fields: Fields) -> Heading:
    first = text[: 2**16].lstrip().partition("\n")[0].strip()
    if "annotation_id" in first and "lead_time" in first:
        raise InputError(
            f"{path}: this is Label Studio's CSV export, which is not read. Export the project as JSON.",
            code="unsupported-format",
        )
    if heading := heading_of(text, fields):
        return heading
    raise InputError(
        f"{path}: no header with the columns of a box was found (it starts {first!r:.200}). Name {EXPECTED}; ",
        OR_FIELDS,
        ".",
        code="no-header",
    )


@dataclass(frozen=True, eq=False)
class _Parsed:
    """A `Table` that holds only the columns with a role, already parsed, so that their text can be freed."""

    header: Sequence[str]
    origin: Origin
    columns: dict[int, Any]

    def numbers(self, column: int) -> Floats:
        numbers: Floats = self.columns[column]
        return numbers

    lists = numbers

    def keys(self, column: int) -> Keys:
        keys: Keys = self.columns[column]
        return keys

    def file_of_rows(self, paths: list[Path]) -> Ints:
        """Return each row's index into `paths`."""
        counts = np.diff(np.array(self.origin.starts), append=np.asarray(self.origin.numbers).size)
        return np.repeat(find_keys(self.origin.parts, list(map(str, paths))), counts)


def _start_quickly(path: Path, fields: Fields, by_file: bool) -> Callable[[], tuple[_Parsed, Roles] | None] | None:
    """Start NumPy's parser, which needs one full row on each line. Return a function that finishes the parsing.

    Both this and that function return None if the file turns out to need the tolerant parser.
    """
    head = read_span(path, (0, 2**16))
    heading = heading_of(head.decode("utf-8-sig", errors="replace"), fields)
    if heading is None or heading.separator in "; ":
        return None
    roles = find_roles(heading.cells, fields, named_elsewhere=by_file)
    *above, body = head.removeprefix(BOM_UTF8).split(b"\n", heading.line + 1)
    start = len(head) - len(body)
    if len(roles.box) < 2 or len(above) <= heading.line or not _is_plain(head[:start]):
        return None
    spans = spans_of(path, LINE_BREAK, start)

    def piece(span: Span) -> dict[int, Any]:
        data = read_span(path, span)
        return _piece(data.rstrip() if span == spans[-1] else data, heading, roles)

    def finish() -> tuple[_Parsed, Roles] | None:
        try:
            columns = _end_to_end(list(pieces), roles)
        except ValueError:
            return None
        lines = np.arange(len(columns[roles.box[0]])) + heading.line + 2
        return _Parsed(heading.cells, Origin(str(path), "line", [str(path)], [0], lines), columns), roles

    pieces = map_spans(piece, [span for span in spans if span[0] < span[1]])
    return finish


def _is_plain(data: bytes) -> bool:
    """Return whether this is UTF-8 text in which every line ends with a line feed."""
    is_utf8 = data.decode(errors="ignore").encode() == data
    return is_utf8 and b"\0" not in data and data.count(b"\r") == data.count(b"\r\n")


def _piece(data: bytes, heading: Heading, roles: Roles) -> dict[int, Any]:
    """Parse whole lines into columns, by column index. Raise ValueError unless each line is a full row."""
    text = data.decode()
    lines = text.removesuffix("\n").split("\n")
    types = dict.fromkeys(roles.numeric, "f8") | dict.fromkeys(roles.textual, "i4")
    row = np.dtype([(str(column), types.get(column, "U1")) for column in range(len(heading.cells))])
    # The converters replace each text by its index among the column's distinct texts.
    indices: dict[int, dict[str, int]] = {column: defaultdict(count().__next__) for column in roles.textual}
    numbering: dict[Any, Any] = {column: index_of_text.__getitem__ for column, index_of_text in indices.items()}
    has_odd_quotes = '"' in text and (text.count('"') % 2 or ' "' in text)
    if not text or text.isspace() or "\0" in text or BYTE_ORDER_MARK in text or has_odd_quotes:
        raise ValueError
    rows = np.loadtxt(lines, row, None, heading.separator, numbering, quotechar='"', ndmin=1)
    if len(rows) != len(lines):
        raise ValueError
    keys = {
        column: (rows[str(column)].copy(), list(map(str.strip, index_of_text)))
        for column, index_of_text in indices.items()
    }
    return {column: rows[str(column)].copy() for column in roles.numeric} | keys


def _blocks(paths: list[Path], fields: Fields, by_file: bool) -> Iterator[Table]:
    """Yield the non-empty blocks of all files, or else one empty block. An image's empty file needs no header."""
    start, heading, has_rows = "", Heading(_UNSTATED_HEADER[1:], ",", 0), False
    for path in paths:
        text = read_text(path)
        if by_file and not text.strip('" \r\n'):
            continue
        if not (start and text.startswith(start)):
            heading = _needed_heading(path, text, fields)
            start = text[: text.find("\n") + 1] if heading.line == 0 else ""
        for block in table_blocks(path, text, heading):
            if len(block.lines):
                has_rows = True
                yield _with_dicts_spread(block)
    if not has_rows:
        yield from table_blocks(paths[0], "", heading)


def _with_dicts_spread(block: TextTable) -> Table:
    """Split Ultralytics' column `box`, which holds dicts, into a column for each coordinate."""
    boxes = [column for column, name in enumerate(block.header) if name.lower() == "box"]
    if not boxes or not block.columns[boxes[0]][0].startswith("{"):
        return block
    columns = dict(zip(block.header, block.columns, strict=True))
    box = flattened({"box": columns.pop(block.header[boxes[0]])})
    return Cells(columns | box, block.origin)


def _parsed(tables: Iterator[Table], name: str, fields: Fields, by_file: bool) -> tuple[_Parsed, Roles]:
    """Parse the blocks of one or more files, and concatenate them."""
    first = next(tables)
    roles = find_roles(first.header, fields, named_elsewhere=by_file)
    pieces, origins = [], []
    for table in chain([first], tables):
        table_roles = find_roles(table.header, fields, named_elsewhere=by_file)
        if [table.header[column] for column in table_roles.used] != [first.header[column] for column in roles.used]:
            problem = f"the columns differ from those of {first.origin.name}"
            raise InputError(
                f"{table.origin.name}: {problem}. Make them agree, or name the one file to read.", code="columns-differ"
            )
        values = [
            (table.lists if [column] == table_roles.box else table.numbers)(column) for column in table_roles.numeric
        ]
        pieces.append(dict(zip(roles.used, [*values, *map(table.keys, table_roles.textual)], strict=True)))
        origins.append(table.origin)
    lines = [origin.numbers for origin in origins if origin.numbers is not None]
    starts = offsets(np.array(list(map(len, lines))))[:-1].tolist()
    origin = Origin(name, "line", [origin.name for origin in origins], starts, np.concatenate(lines))
    return _Parsed(first.header, origin, _end_to_end(pieces, roles)), roles


def _end_to_end(pieces: Sequence[Mapping[int, Any]], roles: Roles) -> dict[int, Any]:
    numbers = {column: np.concatenate([piece[column] for piece in pieces]) for column in roles.numeric}
    return numbers | {column: joined_keys([piece[column] for piece in pieces]) for column in roles.textual}


def filter_csv(predictions: Predictions, keep: Bools) -> Copies:
    by_file = dropped_by_file(predictions.origin, keep)
    for path in files_of(predictions, *_SUFFIXES):
        data, dropped = read_bytes(path), by_file.get(path, np.zeros(0, np.int64))
        if b'"' in data and (heading := heading_of(data.decode("utf-8-sig"), predictions.options.fields)):
            dropped = _lines_of_rows(dropped, data.removeprefix(BOM_UTF8), heading)
        yield path, without_lines(data, dropped)


def _lines_of_rows(last_lines: Ints, data: bytes, heading: Heading) -> Ints:
    """Return every line of the rows that end on `last_lines`: a quoted cell may hold line breaks."""
    body = heading.line + 1
    lines = map(bytes.decode, data.splitlines(keepends=True)[body:])
    reader = csv.reader(lines, delimiter=heading.separator, skipinitialspace=True)
    starts = body + np.array([0, *(reader.line_num for _ in reader)])
    first = starts[np.searchsorted(starts, last_lines, "right") - 1]
    return concatenated_ranges(first, last_lines + 1 - first)


def heading_in(preview: Preview) -> Heading | None:
    return heading_of(preview.head.decode(errors="replace"), preview.source.options.fields)


def _is_csv(preview: Preview) -> bool:
    if preview.suffix != ".txt":
        return True
    heading = None if preview.source.is_folder else heading_in(preview)
    if heading is None:
        return False
    # Text formats such as MOT may start with a comment that lists their columns.
    is_comment = heading.cells[0].startswith("#")
    return not is_comment or find_roles(heading.cells, preview.source.options.fields, named_elsewhere=True).has_boxes


CSV = Format(recognise=_is_csv, read=lambda source: start_csv(source)(), start=start_csv, filter=filter_csv)
