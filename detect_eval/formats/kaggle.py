"""Kaggle's tables: a row for each image, with all its boxes in one cell such as `0.9 64 48 256 192 0.7 ...`.

Each competition has its own group of words for a box. Predictions are `score box` or `class score box`, and the score
may also follow the box. The class may come last, as in `score box class`. Ground truth is `box` or `class box`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, offsets
from detect_eval.data.boxes import guess_layout, looks_normalised, share_that_fits, split_score, thinned
from detect_eval.data.contents import SWAPPED, Contents
from detect_eval.data.inputs import Origin, Predictions, classes_from, factorise, number_or_text
from detect_eval.formats.columns import Fields, Roles, find_columns, find_roles
from detect_eval.formats.delimited import TextTable, find_heading, parse_numbers, read_table
from detect_eval.formats.format import Copies, Format, Preview
from detect_eval.formats.source import Source, read_bytes
from detect_eval.formats.tables import ONLY_CLASS, finished, images_of, keys_of, without_classes
from detect_eval.formats.text_rows import is_number
from detect_eval.messages import InputError, counted, info
from detect_eval.options.reading import PIXEL_XYXY, Layout

_BOX_COLUMNS = ("predictionstring", "predictionstrings", "predstring", "boxesstring", "boxstring")
_NO_BOXES = frozenset(("", "no_box", "none", "nan"))
# Chest X-ray competitions ask for this one-pixel box, with a class for "no finding", where an image has no object.
_PLACEHOLDER = (0, 0, 1, 1)
_SAMPLED_CELLS = 200
# With fewer boxes than this, widths and heights may well exceed the left and top by chance, and look like corners.
_MIN_BOXES_FOR_CORNERS = 10


@dataclass(frozen=True)
class _Group:
    """The words that make up one box."""

    has_class: bool
    has_score: bool
    class_index: int = 0
    """0 if the class comes first, and -1 if it comes last."""

    def __len__(self) -> int:
        return 4 + self.has_class + self.has_score

    def __str__(self) -> str:
        numbers = "score x y w h" if self.has_score else "x y w h"
        if not self.has_class:
            return numbers
        return f"class {numbers}" if self.class_index == 0 else f"{numbers} class"

    def fits(self, words: Sequence[str], is_score_stated: bool) -> bool:
        """Return whether the words of one cell can be read as such groups."""
        if len(words) % len(self):
            return False
        columns = [words[start :: len(self)] for start in range(len(self))]
        if self.has_class and not all(map(_may_be_class, columns.pop(self.class_index))):
            return False
        if not all(is_number(word.replace(",", ".")) for word in chain(*columns)):
            return False
        ends = ([float(word.replace(",", ".")) for word in columns[end]] for end in (0, -1))
        return not self.has_score or is_score_stated or any(min(end) >= 0 and max(end) <= 1 for end in ends)


def _may_be_class(word: str) -> bool:
    return isinstance(number_or_text(word), int) or not is_number(word.replace(",", "."))


_PREDICTED = (_Group(True, True), _Group(False, True), _Group(True, True, class_index=-1))
_LABELLED = (_Group(True, False), _Group(False, False))


@dataclass(frozen=True, eq=False)
class _Submission:
    """A table, with its cells split into groups."""

    table: TextTable
    column: int
    group: _Group
    words: list[list[str]]
    """Per row of the table."""
    row: Ints
    """Per group, its row of the table."""
    origin: Origin
    names: Sequence[str]
    """Per group, its class."""
    numbers: Floats
    """(groups, 4 or 5): the box, and perhaps the score before or after it."""

    @property
    def is_box(self) -> Bools:
        """Per group, whether it is a real box and not the placeholder for an image without objects."""
        is_box: Bools = (self.numbers[:, -4:] != _PLACEHOLDER).any(axis=1)
        if not self.group.has_class or looks_normalised(self.numbers[is_box, 1:-1]):
            return np.ones(len(is_box), np.bool_)
        return is_box


def _box_column(header: Sequence[str], fields: Fields) -> list[int]:
    """Return the column of boxes in a list, which is empty if there is none."""
    if "box" in (roles := find_roles(header, fields)).stated:
        return roles.box
    return find_columns(header, [_BOX_COLUMNS])


def is_kaggle(preview: Preview) -> bool:
    text = preview.head.decode(errors="replace")
    return "string" in text.lower() and find_heading(text, lambda cells: _is_header(cells, None)) is not None


def _is_header(cells: list[str], fields: Fields) -> bool:
    return sum(map(bool, cells)) > 1 and bool(_box_column(cells, fields))


def _read_submission(source: Source) -> _Submission:
    fields = source.options.fields
    path = source.only_file((".csv", ".tsv"))
    table = read_table(path, lambda cells: _is_header(cells, fields), "the image and `PredictionString`")
    [column] = _box_column(table.header, fields)
    words = [[] if cell.casefold() in _NO_BOXES else cell.replace(";", " ").split() for cell in table.columns[column]]
    group = _find_group(words, source, table.header[column])
    count = np.fromiter(map(len, words), np.int64, len(words))
    problem = f"{table.header[column]} does not divide into groups of {len(group)} words. Write each box as `{group}`."
    table.origin.refuse(count % len(group) != 0, problem, code="wrong-column-count")

    row = np.repeat(np.arange(len(words)), count // len(group))
    origin, flat = Origin(str(path), "line", numbers=table.lines[row]), list(chain.from_iterable(words))
    columns = [flat[start :: len(group)] for start in range(len(group))]
    names = columns.pop(group.class_index) if group.has_class else [ONLY_CLASS] * len(row)
    numbers = np.column_stack([parse_numbers(cells, origin, f"a word of {table.header[column]}") for cells in columns])
    return _Submission(table, column, group, words, row, origin, names, numbers)


def _find_group(words: list[list[str]], source: Source, column: str) -> _Group:
    """Return the group that most cells fit. One faulty cell does not hide it, and is named later."""
    filled = list(filter(None, words))
    sample, is_score_stated = filled[:: len(filled) // _SAMPLED_CELLS + 1], bool(source.stated_layout.score)
    expected, others = (_LABELLED, _PREDICTED) if source.is_truth else (_PREDICTED, _LABELLED)
    fitting = {group: sum(group.fits(cell, is_score_stated) for cell in sample) for group in (*expected, *others)}
    best = max(fitting, key=fitting.__getitem__)
    if best in expected or not fitting[best]:
        return best if fitting[best] else _by_length(sample, expected)
    if source.is_truth:
        raise InputError(f"{source.path}: {column} holds scores, as predictions do. {SWAPPED}", code="swapped-inputs")
    raise InputError(
        f"{source.path}: {column} has no scores from 0 to 1. {SWAPPED} If the scores are on another scale, pass ",
        replace(source.layout_option, value="score-second"),
        " if they come before the box, or score-last.",
        code="no-scores",
    )


def _by_length(cells: list[list[str]], groups: Sequence[_Group]) -> _Group:
    return max(groups, key=lambda group: sum(len(cell) % len(group) == 0 for cell in cells))


def read_kaggle(source: Source) -> Contents:
    submission = _read_submission(source)
    image, images = images_of(submission.table, _image_roles(submission, source.options.fields))
    rows = np.flatnonzero(submission.is_box)
    numbers = submission.numbers[rows]
    layout = _layout(numbers, submission.group, source.stated_layout)
    box, score = split_score(numbers, layout.score)
    label, classes = classes_from(*keys_of(factorise(submission.names), rows))
    notes = []
    if placeholders := len(submission.row) - len(rows):
        text = f"Left out {counted(placeholders, 'placeholder')} with the box `0 0 1 1`, which means no object."
        notes.append(info("placeholder-boxes", text))
    contents = Contents(
        origin=replace(submission.origin, numbers=submission.table.lines[submission.row[rows]]),
        images=replace(images, complete=True),
        classes=classes,
        image=image[submission.row[rows]],
        label=label,
        box=box,
        score=score,
        layout=layout,
        layout_is="guessed",
        facts={} if submission.group.has_class else without_classes(),
        notes=tuple(notes),
    )
    return finished(contents, source)


def _image_roles(submission: _Submission, fields: Fields) -> Roles:
    """Return roles with an image column. If no name is known, as `patientId` is not, it is the first named column."""
    header = submission.table.header
    if (roles := find_roles(header, fields)).images:
        return roles
    first = next(name for column, name in enumerate(header) if name and column != submission.column)
    return find_roles(header, {"image": first})


def _layout(numbers: Floats, group: _Group, stated: Layout) -> Layout:
    """Guess as for plain text, except that competitions whose groups start with the score write a corner and a size."""
    layout = guess_layout(numbers, stated, usual_score="score-second")
    if stated.order or layout.normalised or not group.has_score or (group.has_class and group.class_index == 0):
        return layout
    box = split_score(thinned(numbers), layout.score)[0]
    are_corners = len(box) >= _MIN_BOXES_FOR_CORNERS and share_that_fits(box, PIXEL_XYXY) == 1
    return replace(layout, order="xyxy" if are_corners else "xywh")


def filter_kaggle(predictions: Predictions, keep: Bools) -> Copies:
    """Rewrite each cell that loses a box. Every image keeps its row."""
    submission = _read_submission(Source(Path(predictions.origin.name), False, predictions.options))
    keep_group = ~submission.is_box
    keep_group[submission.is_box] = keep
    first_group = offsets(np.bincount(submission.row, minlength=len(submission.words)))
    data, parts, done = read_bytes(submission.table.path), [], 0
    for row, cell in enumerate(submission.table.columns[submission.column]):
        if not submission.words[row]:
            continue
        is_kept, words, length = (
            keep_group[first_group[row] : first_group[row + 1]],
            submission.words[row],
            len(submission.group),
        )
        groups = [" ".join(words[start : start + length]) for start in (np.flatnonzero(is_kept) * length).tolist()]
        rewritten = cell if is_kept.all() else (";" if ";" in cell else " ").join(groups)
        start = data.index(cell.encode(), done)
        parts += [data[done:start], rewritten.encode()]
        done = start + len(cell.encode())
    yield submission.table.path, b"".join([*parts, data[done:]])


KAGGLE = Format(recognise=is_kaggle, read=read_kaggle, filter=filter_kaggle)
