"""CSV and TSV tables: TensorFlow's and Roboflow's, Open Images', and others whose header is recognised."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.data.contents import Contents, concatenate
from detect_eval.data.inputs import Key, Origin, factorise
from detect_eval.formats.delimited import (
    EXPECTED,
    Heading,
    TextTable,
    find_heading,
    is_header,
    parse_numbers,
    table_blocks,
)
from detect_eval.formats.source import IMAGE_SUFFIXES, Source, read_text, suffix_of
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
