"""CSV and TSV: one table for all images, such as TensorFlow's or Open Images', or a folder with one for each."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, offsets
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import Origin, Predictions, factorise, find_keys, renumbered
from detect_eval.formats.cells import Cells, flattened
from detect_eval.formats.columns import EXPECTED, OR_FIELDS, Fields, Roles, find_roles
from detect_eval.formats.delimited import Heading, TextTable, find_heading, table_blocks
from detect_eval.formats.record import Copies, Format, Sample, all_but, dropped_by_file, files_of, split_mark
from detect_eval.formats.source import IMAGE_SUFFIXES, Source, read_bytes, read_text, suffix_of
from detect_eval.formats.tables import (
    Keys,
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
# keras-retinanet's form, the one that goes without a header.
_UNSTATED_HEADER = ["filename", "x1", "y1", "x2", "y2", "class"]


def read_csv(source: Source) -> Contents:
    files, fields = label_files(source, *_SUFFIXES), source.options.fields
    paths, by_file = [source.folder / name for name in files], has_file_per_image(source, files)
    parsed = _parsed_by_numpy(paths[0], fields, by_file) if len(files) == 1 else None
    table, roles = parsed or _parsed(_blocks(paths, fields, by_file), str(source.path), fields, by_file)
    check_roles(table.header, roles, str(source.path), needs_images=not by_file)
    file = table.file_of_rows(paths)
    images = images_of(table, roles) if roles.images else files_as_images(files, file)
    check_one_image_a_file(images, file, files, str(source.path))
    return finished(read_columns(table, roles, images), source)


def read_open_images(source: Source) -> Contents:
    contents = read_csv(source)
    return replace(contents, layout=replace(contents.layout, units="normalised"))


def heading_of(text: str, fields: Fields) -> Heading | None:
    def is_header(cells: list[str]) -> bool:
        return len(cells) > 2 and find_roles(cells, fields, named_elsewhere=True).has_boxes

    if heading := find_heading(text, is_header):
        return heading
    first = find_heading(text, _is_unheaded_row)
    return first and Heading(_UNSTATED_HEADER, first.separator, first.line - 1)


def _is_unheaded_row(cells: list[str]) -> bool:
    """With a number for its class, a row could as well start with the class."""
    if len(cells) != len(_UNSTATED_HEADER) or suffix_of(cells[0]) not in IMAGE_SUFFIXES:
        return False
    return not any(cells[1:]) or (all(map(is_number, cells[1:5])) and not is_number(cells[5]))


def _needed_heading(path: Path, text: str, fields: Fields) -> Heading:
    if heading := heading_of(text, fields):
        return heading
    first = text.lstrip()[:200].partition("\n")[0].strip()
    raise InputError(
        f"{path}: no header was recognised (the file starts {first!r}). Add one that names {EXPECTED}; {OR_FIELDS}."
    )


@dataclass(frozen=True)
class _Parsed:
    """A `Table` of the columns that have a role, with their text let go."""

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
        counts = np.diff(np.array(self.origin.starts), append=np.asarray(self.origin.numbers).size)
        return np.repeat(find_keys(self.origin.parts, list(map(str, paths))), counts)


def _parsed_by_numpy(path: Path, fields: Fields, by_file: bool) -> tuple[_Parsed, Roles] | None:
    """The quick way, for a table as a program writes it: a row on each line, and no number missing. Else None."""
    text = read_text(path)
    if not (heading := heading_of(text, fields)):
        return None
    roles = find_roles(heading.cells, fields, named_elsewhere=by_file)
    data = text.rstrip().encode()
    count = data.count(b"\n") - heading.line
    odd_quotes = b'"' in data and (b' "' in data or data.count(b'"') % 2)
    if heading.separator in "; " or len(roles.box) < 2 or count < 1 or odd_quotes:
        return None
    types = dict.fromkeys(roles.numeric, "f8") | dict.fromkeys(roles.textual, "O")
    row = np.dtype([(str(column), types.get(column, "U1")) for column in range(len(heading.cells))])
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8")
    try:
        rows = np.loadtxt(lines, row, None, heading.separator, skiprows=heading.line + 1, quotechar='"', ndmin=1)
    except ValueError:
        return None
    if len(rows) != count:
        return None
    columns: dict[int, Any] = {column: rows[str(column)] for column in roles.numeric}
    for column in roles.textual:
        place, keys = factorise(rows[str(column)].tolist())
        columns[column] = _merged([(place, [str(key).strip() for key in keys])])
    origin = Origin(str(path), "line", [str(path)], [0], np.arange(count) + heading.line + 2)
    return _Parsed(heading.cells, origin, columns), roles


def _blocks(paths: list[Path], fields: Fields, by_file: bool) -> Iterator[Table]:
    """Those that have rows. A file for an image without boxes need not have a header."""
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
    """Ultralytics' column `box` holds dicts."""
    if "box" not in block.header or not block.columns[block.header.index("box")][0].startswith("{"):
        return block
    columns = dict(zip(block.header, block.columns, strict=True))
    box = flattened({"box": columns.pop("box")})
    return Cells(columns | box, block.origin)


def _parsed(tables: Iterator[Table], name: str, fields: Fields, by_file: bool) -> tuple[_Parsed, Roles]:
    """Blocks of one or more files, end to end."""
    first = next(tables)
    roles = find_roles(first.header, fields, named_elsewhere=by_file)
    numbers: dict[int, list[Floats]] = {column: [] for column in roles.numeric}
    keys: dict[int, list[Keys]] = {column: [] for column in roles.textual}
    origins = []
    for table in chain([first], tables):
        if table.header != first.header:
            problem = f"the columns differ from those of {first.origin.name}"
            raise InputError(f"{table.origin.name}: {problem}. Make them agree, or name the one file to read.")
        for column, parts in numbers.items():
            parts.append(table.lists(column) if [column] == roles.box else table.numbers(column))
        for column, known in keys.items():
            known.append(table.keys(column))
        origins.append(table.origin)
    lines = [origin.numbers for origin in origins if origin.numbers is not None]
    starts = offsets(np.array(list(map(len, lines))))[:-1].tolist()
    origin = Origin(name, "line", [origin.name for origin in origins], starts, np.concatenate(lines))
    columns: dict[int, Any] = {column: np.concatenate(parts) for column, parts in numbers.items()}
    return _Parsed(first.header, origin, columns | {column: _merged(parts) for column, parts in keys.items()}), roles


def _merged(parts: Sequence[Keys]) -> Keys:
    place, keys = factorise([key for _, own in parts for key in own])
    starts = offsets(np.array([len(own) for _, own in parts]))
    return renumbered(np.concatenate([own + at for (own, _), at in zip(parts, starts, strict=False)]), place), keys


def filter_csv(predictions: Predictions, keep: Bools) -> Copies:
    dropped = dropped_by_file(predictions.origin, keep)
    for path in files_of(predictions, *_SUFFIXES):
        mark, data = split_mark(read_bytes(path))
        lines = data.splitlines(keepends=True)
        keep_line = all_but(dropped.get(path, np.zeros(0, np.int64)), len(lines))
        if b'"' in data and (heading := heading_of(data.decode(), predictions.options.fields)):
            # A quoted cell may hold line breaks. Each line then follows the last line of its row.
            body = heading.line + 1
            reader = csv.reader(map(bytes.decode, lines[body:]), delimiter=heading.separator, skipinitialspace=True)
            row_ends = np.array([body + reader.line_num for _ in reader], np.int64)
            keep_line[body:] = np.repeat(keep_line.take(row_ends - 1), np.diff(row_ends, prepend=body))
        yield path, mark + b"".join(compress(lines, keep_line.tolist()))


def heading_in(sample: Sample) -> Heading | None:
    return heading_of(sample.head.decode(errors="replace"), sample.source.options.fields)


def _is_csv(sample: Sample) -> bool:
    return sample.suffix != ".txt" or (not sample.source.is_folder and heading_in(sample) is not None)


def _is_open_images(sample: Sample) -> bool:
    heading = heading_in(sample) if _is_csv(sample) else None
    return heading is not None and {"ImageID", "LabelName", "XMin"} <= set(heading.cells)


CSV = Format(recognise=_is_csv, read=read_csv, filter=filter_csv)
OPEN_IMAGES = Format(recognise=_is_open_images, read=read_open_images, filter=filter_csv)
