"""Read the user's table of facts about each image."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.data.dataset import Images
from detect_eval.formats.columns import plain_name
from detect_eval.formats.delimited import MAX_TITLE_LINES, TextTable, find_heading, table_blocks
from detect_eval.formats.image_files import IMAGE_COLUMNS
from detect_eval.formats.source import read_text
from detect_eval.joining.images import find_images
from detect_eval.messages import InputError, Note, examples

_KEY_COLUMNS = (*IMAGE_COLUMNS, "photo", "picture", "name", "stem", "id")
NOT_GIVEN = -1
_NUMBER = re.compile(r"[-+]?[0-9][0-9.,]*")
# A column in which this share of the distinct values are numbers was meant to hold nothing else.
_MOSTLY = 0.8


@dataclass(frozen=True, eq=False)
class Column:
    """One fact, for every image of the data set."""

    name: str
    values: tuple[str, ...]
    """The distinct values, in order."""
    code: Ints
    """Per image, its place in `values`, or `NOT_GIVEN`."""
    numbers: Floats | None
    """Per image, its value or NaN, if the column holds numbers."""


@dataclass(frozen=True, eq=False)
class Metadata:
    columns: tuple[Column, ...] = ()
    notes: tuple[Note, ...] = ()


def read_metadata(path: Path, images: Images) -> Metadata:
    """Raises InputError unless the file has a column of the images' names or ids, and one more."""
    table = _read_table(path)
    names = list(map(plain_name, table.header))
    keys = [names.index(name) for name in _KEY_COLUMNS if name in names]
    # Names are no use where the ground truth has only ids. A plain `id` or `frame` could fit those by accident.
    image_ids = [key for key in keys[1:] if names[key] in ("imageid", "imgid")]
    key, image = _best_key(table, [keys[0], *image_ids], images)
    if not (image >= 0).any():
        given = f"starts with {table.columns[key][0]!r:.80}" if len(image) else "is empty"
        raise InputError(
            f"{path}: no row is about an evaluated image. The column {table.header[key]!r} {given}, and the ground "
            f"truth has {list(images.names[:2])}. Write the images' names or ids as the ground truth does."
        )
    row = np.full(len(images), NOT_GIVEN)
    row[image[image >= 0]] = np.flatnonzero(image >= 0)
    # A column with no name is a data frame's index, or a spreadsheet's empty margin.
    facts = [place for place, name in enumerate(table.header) if name and place != key and any(table.columns[place])]
    if not facts:
        raise InputError(f"{path}: the table only names images. Add a column to slice by, such as camera or weather.")
    for name, count in Counter(table.header[place] for place in facts).items():
        if count > 1:
            raise InputError(f"{path}: {count} columns are called {name!r}. Give each its own name.")

    notes = []
    if absent := np.count_nonzero(row < 0):
        first = images.names[int(np.argmin(row))]
        notes.append(f"{path.name} has no row for {absent:,} of the {len(images):,} images, such as {first!r}.")
    if unused := np.count_nonzero(image < 0):
        first = table.columns[key][int(np.argmin(image))]
        notes.append(f"{path.name}: no evaluated image fits {unused:,} of its rows, such as {first!r}.")
    columns = tuple(_column(table, place, image, row) for place in facts)
    return Metadata(columns, (*notes, *(note for column in columns for note in _stray_text_notes(column, path))))


def _stray_text_notes(column: Column, path: Path) -> list[str]:
    """One cell such as #DIV/0! turns a column of numbers into categories."""
    strays = [value for value in column.values if not _NUMBER.fullmatch(value)]
    if column.numbers is not None or not 0 < len(strays) <= (1 - _MOSTLY) * len(column.values):
        return []
    return [
        f"{path.name}: the column {column.name!r} is taken as categories, since it holds {examples(strays)}. "
        "To have it taken as numbers, empty such cells."
    ]


def _read_table(path: Path) -> TextTable:
    text = read_text(path)
    # Split at its spaces, a title such as "Image metadata" would pass for a header.
    titles = {" ".join(filter(None, line.split(" "))) for line in text[: 2**20].splitlines()[: MAX_TITLE_LINES + 1]}

    def is_header(cells: list[str]) -> bool:
        return " ".join(filter(None, cells)) not in titles and any(plain_name(cell) in _KEY_COLUMNS for cell in cells)

    heading = find_heading(text, is_header)
    if heading is None:
        raise InputError(
            f"{path}: no header was found. Start the table with a line that names file_name (or image_id) and the "
            "columns to slice by, such as file_name,camera,weather."
        )
    return next(table_blocks(path, text, heading, rows=None))


def _best_key(table: TextTable, keys: Sequence[int], images: Images) -> tuple[int, Ints]:
    """The first of the columns that could name the images that does, and each row's image or -1."""
    for key in keys:
        image = find_images(table.columns[key], images.ids, images.names, str(table.path))
        if (image >= 0).any():
            return key, image
    return keys[0], np.full(len(table.lines), NOT_GIVEN)


def _column(table: TextTable, place: int, image: Ints, row: Ints) -> Column:
    """`image` is per row of the table, and `row` per image."""
    name, cells = table.header[place], table.columns[place]
    numbers = _numbers(table, place)
    key = np.array([_folded(cell) for cell in cells], object) if numbers is None else numbers
    given = (key != "" if numbers is None else ~np.isnan(numbers)) & (image >= 0)
    _, first, number = np.unique(key[given], return_index=True, return_inverse=True)
    code = np.full(len(cells) + 1, NOT_GIVEN)
    code[:-1][given] = number
    differs = (image >= 0) & (code[:-1] != code.take(row.take(image)))
    table.origin.refuse(differs, f"a later row gives this image another {name}. Keep one row for each image.")
    values = tuple(cells[place] for place in np.flatnonzero(given).take(first).tolist())
    return Column(name, values, code.take(row), None if numbers is None else np.append(numbers, np.nan).take(row))


def _folded(text: str) -> str:
    """Values that differ only in letter case, or in how a letter is encoded, are one value."""
    return normalize("NFKC", text).casefold()


def _numbers(table: TextTable, place: int) -> Floats | None:
    try:
        numbers = table.numbers(place)
    except InputError:
        return None
    # Beyond this, floats would merge serial numbers that differ.
    return numbers if 0 < np.count_nonzero(np.abs(numbers) < 2**53) == np.count_nonzero(~np.isnan(numbers)) else None
