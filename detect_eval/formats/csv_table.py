"""CSV and TSV tables: TensorFlow's and Roboflow's, Open Images', and others whose header is recognised."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data.contents import Contents, concatenate
from detect_eval.data.inputs import Key, Origin, Predictions, factorise
from detect_eval.formats.delimited import (
    EXPECTED,
    Heading,
    TextTable,
    find_heading,
    is_header,
    parse_numbers,
    table_blocks,
)
from detect_eval.formats.record import Copies, Format, Sample, all_but, dropped_by_file, split_mark
from detect_eval.formats.source import IMAGE_SUFFIXES, Source, read_bytes, read_text, suffix_of
from detect_eval.formats.tables import read_columns, with_units
from detect_eval.formats.text_rows import is_number
from detect_eval.messages import InputError

# keras-retinanet's form, the one that goes without a header.
_UNSTATED_HEADER = ["filename", "x1", "y1", "x2", "y2", "class"]


@dataclass(frozen=True)
class _TextColumns:
    table: TextTable

    @property
    def header(self) -> Sequence[str]:
        return self.table.header

    @property
    def origin(self) -> Origin:
        return self.table.origin

    def numbers(self, column: int) -> Floats:
        return self.table.numbers(column)

    def lists(self, column: int) -> Floats:
        return parse_lists(self.table.columns[column], self.origin, self.header[column])

    def keys(self, column: int) -> tuple[Ints, list[Key]]:
        return factorise(self.table.columns[column])


def parse_lists(cells: Sequence[str], origin: Origin, name: str) -> Floats:
    """(rows, 4), from cells such as `[10, 20, 30, 40]`."""
    rows = [re.findall(r"[^\s,;\[\]()]+", cell) or [""] * 4 for cell in cells]
    origin.refuse(
        np.array([len(row) != 4 for row in rows], np.bool_), f"{name} does not hold four numbers. Correct it."
    )
    return np.column_stack([parse_numbers([row[place] for row in rows], origin, name) for place in range(4)])


def heading_of(text: str) -> Heading | None:
    if heading := find_heading(text, is_header):
        return heading
    first = find_heading(text, _is_unheaded_row)
    return first and Heading(_UNSTATED_HEADER, first.separator, first.line - 1)


def _is_unheaded_row(cells: list[str]) -> bool:
    """With a number for its class, a row could as well start with the class."""
    if len(cells) != len(_UNSTATED_HEADER) or suffix_of(cells[0]) not in IMAGE_SUFFIXES:
        return False
    return not any(cells[1:]) or (all(map(is_number, cells[1:5])) and not is_number(cells[5]))


def read_csv(source: Source) -> Contents:
    path = source.only_file((".csv", ".tsv"))
    contents = with_units(concatenate(_blocks(path), str(path)))
    return replace(contents, images=replace(contents.images, folder=source.images_beside(contents.images.labels)))


def read_open_images(source: Source) -> Contents:
    contents = read_csv(source)
    return replace(contents, layout=replace(contents.layout, units="normalised"))


def _blocks(path: Path) -> list[Contents]:
    text = read_text(path)
    heading = heading_of(text)
    if heading is None:
        first = text.lstrip()[:200].partition("\n")[0].strip()
        raise InputError(
            f"{path}: no header was recognised (the file starts {first!r}). Add one that names {EXPECTED}."
        )
    return [read_columns(_TextColumns(block)) for block in table_blocks(path, text, heading)]


def filter_csv(predictions: Predictions, keep: Bools) -> Copies:
    for path, last_lines in dropped_by_file(predictions.origin, keep).items():
        mark, data = split_mark(read_bytes(path))
        lines, heading = data.splitlines(keepends=True), heading_of(data.decode())
        keep_line = all_but(last_lines, len(lines))
        if heading and b'"' in data:
            # A quoted cell may hold line breaks. Each line then follows the last line of its row.
            body = heading.line + 1
            reader = csv.reader(map(bytes.decode, lines[body:]), delimiter=heading.separator, skipinitialspace=True)
            row_ends = np.array([body + reader.line_num for _ in reader], np.int64)
            keep_line[body:] = np.repeat(keep_line.take(row_ends - 1), np.diff(row_ends, prepend=body))
        yield path, mark + b"".join(compress(lines, keep_line.tolist()))


def _is_csv(sample: Sample) -> bool:
    if sample.suffix != ".txt":
        return True
    return not sample.source.is_folder and heading_of(sample.head.decode(errors="replace")) is not None


def _is_open_images(sample: Sample) -> bool:
    heading = heading_of(sample.head.decode(errors="replace")) if _is_csv(sample) else None
    return heading is not None and {"ImageID", "LabelName", "XMin"} <= set(heading.cells)


CSV = Format(recognise=_is_csv, read=read_csv, filter=filter_csv)
OPEN_IMAGES = Format(recognise=_is_open_images, read=read_open_images, filter=filter_csv)
