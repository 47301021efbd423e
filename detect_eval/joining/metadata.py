"""Read the user's table of facts about each image."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

import msgspec
import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.data.dataset import Images
from detect_eval.formats.columns import plain_name
from detect_eval.formats.delimited import MAX_TITLE_LINES, TextTable, find_heading, table_blocks
from detect_eval.formats.image_files import IMAGE_COLUMNS
from detect_eval.formats.source import read_text
from detect_eval.joining.images import find_images
from detect_eval.messages import InputError, Note, examples, info, warning

NOT_GIVEN = -1
_KEY_COLUMNS = (*IMAGE_COLUMNS, "photo", "picture", "name", "stem", "id")
_NUMBER = re.compile(r"[-+]?[0-9][0-9.,]*")
# A column in which at most this share of the distinct values are text was meant to hold only numbers.
_MAX_TEXT_SHARE = 0.2
# Beyond this, floats would merge serial numbers that differ.
_LARGEST_EXACT_FLOAT = 2**53
_CHARACTERS_BEFORE_HEADER = 2**20
_INVALID = "invalid-metadata"


class Column(msgspec.Struct, frozen=True, eq=False):
    """One column of the table, with a value for every evaluated image."""

    name: str
    values: tuple[str, ...]
    """The distinct values, in order."""
    code: Ints
    """Per image, its index in `values`, or `NOT_GIVEN`."""
    numbers: Floats | None
    """Per image, its value or NaN, if the column holds numbers."""


class Metadata(msgspec.Struct, frozen=True, eq=False):
    """The columns of the table, other than the one that names the images."""

    columns: tuple[Column, ...] = ()
    notes: tuple[Note, ...] = ()


def read_metadata(path: Path, images: Images) -> Metadata:
    """Read the table. Raises InputError unless it has a column of the images' names or ids, and at least one more."""
    table = _read_table(path)
    names = list(map(plain_name, table.header))
    keys = [names.index(name) for name in _KEY_COLUMNS if name in names]
    # Names cannot match ground truth that has only ids. A plain `id` or `frame` is not tried: it may match by accident.
    image_ids = [key for key in keys[1:] if names[key] in ("imageid", "imgid")]
    key, image_of_row = _first_matching_key(table, [keys[0], *image_ids], images)
    if not (image_of_row >= 0).any():
        content = f"starts with {table.columns[key][0]!r:.80}" if len(image_of_row) else "is empty"
        raise InputError(
            f"{path}: no row is about an evaluated image. The column {table.header[key]!r} {content}, and the ground "
            f"truth has {list(images.names[:2])}. Write the images' names or ids as the ground truth does.",
            code=_INVALID,
        )
    row_of_image = np.full(len(images), NOT_GIVEN)
    row_of_image[image_of_row[image_of_row >= 0]] = np.flatnonzero(image_of_row >= 0)
    # A column with no name is a data frame's index, or a spreadsheet's empty margin.
    facts = [index for index, name in enumerate(table.header) if name and index != key and any(table.columns[index])]
    if not facts:
        problem = "the table only names images. Add a column to slice by, such as camera or weather."
        raise InputError(f"{path}: {problem}", code=_INVALID)
    for name, count in Counter(table.header[index] for index in facts).items():
        if count > 1:
            raise InputError(f"{path}: {count} columns are called {name!r}. Give each its own name.", code=_INVALID)

    notes = []
    if absent := np.count_nonzero(row_of_image < 0):
        example = images.names[int(np.argmin(row_of_image))]
        text = f"{path.name} has no row for {absent:,} of the {len(images):,} images, such as {example!r}."
        notes.append(warning("metadata-lacks-images", text, ' They form the slice "(not given)". Add a row for each.'))
    if unused := np.count_nonzero(image_of_row < 0):
        example = table.columns[key][int(np.argmin(image_of_row))]
        text = f"{path.name}: ignored rows that match no evaluated image ({unused:,}), such as {example!r}."
        notes.append(info("metadata-unused-rows", text))
    columns = tuple(_column(table, index, image_of_row, row_of_image) for index in facts)
    return Metadata(columns, (*notes, *(note for column in columns for note in _text_among_numbers(column, path))))


def _text_among_numbers(column: Column, path: Path) -> list[Note]:
    """Warn if a few cells such as #DIV/0! have turned a column of numbers into categories."""
    texts = [value for value in column.values if not _NUMBER.fullmatch(value)]
    if column.numbers is not None or not 0 < len(texts) < _MAX_TEXT_SHARE * len(column.values):
        return []
    problem = f"{path.name}: the column {column.name!r} is taken as categories, since it holds {examples(texts)}."
    return [warning("metadata-text-in-numbers", problem, " To have it taken as numbers, empty such cells.")]


def _read_table(path: Path) -> TextTable:
    text = read_text(path)
    # Split at its spaces, a title such as "Image metadata" would pass for a header.
    first_lines = text[:_CHARACTERS_BEFORE_HEADER].splitlines()[: MAX_TITLE_LINES + 1]
    titles = {" ".join(filter(None, line.split(" "))) for line in first_lines}

    def is_header(cells: list[str]) -> bool:
        return " ".join(filter(None, cells)) not in titles and any(plain_name(cell) in _KEY_COLUMNS for cell in cells)

    heading = find_heading(text, is_header)
    if heading is None:
        raise InputError(
            f"{path}: no header was found. Start the table with a line that names file_name (or image_id) and the "
            "columns to slice by, such as file_name,camera,weather.",
            code=_INVALID,
        )
    return next(table_blocks(path, text, heading, rows=None))


def _first_matching_key(table: TextTable, keys: Sequence[int], images: Images) -> tuple[int, Ints]:
    """Return the first of the columns that names any evaluated image, and each row's image or `NOT_GIVEN`."""
    for key in keys:
        image_of_row = find_images(table.columns[key], images.ids, images.names, str(table.path))
        if (image_of_row >= 0).any():
            return key, image_of_row
    return keys[0], np.full(len(table.lines), NOT_GIVEN)


def _column(table: TextTable, index: int, image_of_row: Ints, row_of_image: Ints) -> Column:
    name, cells = table.header[index], table.columns[index]
    numbers = _numbers(table, index)
    keys = np.array([_folded(cell) for cell in cells], object) if numbers is None else numbers
    is_given = (keys != "" if numbers is None else ~np.isnan(numbers)) & (image_of_row >= 0)
    _, first_rows, value_index = np.unique(keys[is_given], return_index=True, return_inverse=True)
    code = np.full(len(cells) + 1, NOT_GIVEN)  # The extra entry is for images without a row.
    code[:-1][is_given] = value_index
    differs = (image_of_row >= 0) & (code[:-1] != code.take(row_of_image.take(image_of_row)))
    problem = f"a later row gives this image another {name}. Keep one row for each image."
    table.origin.refuse(differs, problem, code=_INVALID)
    values = tuple(cells[row] for row in np.flatnonzero(is_given).take(first_rows).tolist())
    numbers = None if numbers is None else np.append(numbers, np.nan).take(row_of_image)
    return Column(name, values, code.take(row_of_image), numbers)


def _folded(text: str) -> str:
    """Return the same text for values that differ only in letter case, or in how a letter is encoded."""
    return normalize("NFKC", text).casefold()


def _numbers(table: TextTable, index: int) -> Floats | None:
    """Return a column as numbers, with NaN for empty cells, or None if it holds anything else."""
    try:
        numbers = table.numbers(index)
    except InputError:
        return None
    exact = np.count_nonzero(np.abs(numbers) < _LARGEST_EXACT_FLOAT)
    return numbers if 0 < exact == np.count_nonzero(~np.isnan(numbers)) else None
