"""Ground truth and predictions as they were read: each with its own images, classes and box layout."""

import re
import struct
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Bools, Floats, Ints, starts_run
from detect_eval.data.dataset import Detections, Objects, Rows
from detect_eval.messages import InputError, Note, Option, Text, messages
from detect_eval.options.reading import Layout, ReadingOptions

Key: TypeAlias = int | str
Keys: TypeAlias = tuple[Ints, list[Key]]
"""A factorised column: each row's index into the distinct values, and those values."""
Certainty: TypeAlias = Literal["certain", "usual", "guessed"]
"""How the box layout is known. "certain": the source names each coordinate. "usual": the format has a rule, which some
files break. "guessed": the format has no rule."""


@dataclass(frozen=True, eq=False)
class Origin:
    """Where rows came from, so that a message can point at one."""

    name: str
    """The file or folder, or words such as "the predictions"."""
    unit: str = "record"
    parts: Sequence[str] = ()
    """The files of a folder, or the images of a list."""
    starts: Sequence[int] = ()
    """The first row of each part."""
    numbers: Ints | None = None
    """Each row's line or record number, if rows are not simply numbered from 1 in each part."""

    def locate(self, row: int) -> str:
        """Return where a row came from, such as "labels/a.txt, line 3"."""
        part = bisect_right(self.starts, row) - 1
        name, first = (self.parts[part], self.starts[part]) if self.parts else (self.name, 0)
        return f"{name}, {self.unit} {row - first + 1 if self.numbers is None else self.numbers[row]}"

    def refuse(self, faulty: Bools | np.bool_, *problem: Text, code: str = "invalid-record") -> None:
        """Raise an `InputError` that names the first faulty row, if there is one. `problem` ends with the fix."""
        if faulty.any():
            others = int(faulty.sum()) - 1
            more = f" (and {others:,} more)" if others else ""
            raise InputError(f"{self.locate(int(faulty.argmax()))}{more}: ", problem, code=code)


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageTable:
    """The images that one source mentions."""

    ids: Sequence[Key]
    known_by: Literal["id", "name", "position"] = "id"
    """What `ids` holds: ids that another file may refer to, file names or stems, or indices into a list."""
    names: Sequence[str] | None = None
    """File names, where the source gives them beside the ids."""
    sizes: Floats | None = None
    """(images, 2): width and height; NaN where unknown."""
    complete: bool = False
    """Images without boxes are listed too, so an image that is not listed is not part of the data."""
    folder: Path | None = None
    """Where the image files were found."""
    fields: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """What else the source says of each image, such as "video_id"; None where it says nothing."""
    has_boxes: Bools | None = None
    given_order: Ints | None = None
    """For each image in the order in which the source lists them, its index in this table."""

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def numbers(self) -> Ints | None:
        """The ids as an array, if all are integers."""
        if not set(map(type, self.ids)) <= {int}:
            return None
        return np.fromiter(self.ids, np.int64, len(self.ids))

    @cached_property
    def labels(self) -> Sequence[str]:
        """What to call each image: its file name, or else its id."""
        return list(map(str, self.ids)) if self.names is None else self.names


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassTable:
    """The classes that one source mentions, by number, by name or both."""

    ids: Sequence[int] | None = None
    names: Sequence[str] | None = None
    declared: bool = False
    """The source lists its classes, used or not, so no other number is valid."""
    numbering: Literal["id", "index", "ultralytics"] = "id"
    """What the format says `ids` are: the ground truth's ids, indices into a list of names, or those indices + 1."""
    guessed_names: bool = False
    """The names come from a file that was found nearby, which the option `classes` overrules."""
    parents: Mapping[int, str] = field(default_factory=dict)
    """Categories that only group others, such as Roboflow's category 0."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """The name behind each category id that is not a number."""
    has_boxes: Bools | None = None
    """Per class, whether any row has it. Only set for predictions that name their classes."""

    @property
    def keys(self) -> Sequence[Key]:
        """What tells the classes apart: ids if there are any, else names."""
        return (self.names or ()) if self.ids is None else self.ids

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def counts_from_zero(self) -> bool:
        """Whether each class's number is its index in the list."""
        return not self.ids or (self.ids[0] == 0 and self.ids[-1] == len(self.ids) - 1)

    @cached_property
    def labels(self) -> Sequence[str]:
        """What to call each class: its name, or else its number."""
        return list(map(str, self.keys)) if self.names is None else self.names


@dataclass(frozen=True, eq=False, kw_only=True)
class Input:
    """Ground truth or predictions. `rows` index this input's own tables, and `rows.box` is in the source's layout."""

    role: ClassVar[str]
    layout_option: ClassVar[Option]

    rows: Rows
    images: ImageTable
    """The images' `ids`, `names` and `sizes`, as far as the source gives them."""
    classes: ClassTable
    """The classes' `ids` and `names`, as far as the source gives them."""
    layout: Layout
    """The layout of `rows.box`. Its `score` is set only for text formats."""
    layout_is: Certainty
    """How firmly `layout` is known."""
    format: str
    """A value of the option `truth_format` or `predictions_format`, or "memory"."""
    origin: Origin
    """The source's name, and where in it each row was read."""
    options: ReadingOptions
    """The options given when reading. They also apply when the input is evaluated."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """What the source says of the whole set, such as "keypoint_sigmas"."""
    diagnostics: tuple[Note, ...] = ()
    """What the user should know about the reading."""
    flat_boxes: int = 0
    """How many boxes have no area under `layout`."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def notes(self) -> tuple[str, ...]:
        """The text of each of `diagnostics`."""
        return messages(self.diagnostics)

    @property
    def has_segments(self) -> bool:
        """Whether any row has a polygon or a mask."""
        return self.rows.segments is not None or "has_segments" in self.facts

    @property
    def labels_may_be_names(self) -> bool:
        """Whether a class written 50 may be the name "50", as a coin's or a speed limit's is."""
        return self.format not in ("coco", "yolo", "memory")

    def __repr__(self) -> str:
        counts = f"{len(self):,} boxes, {len(self.images):,} images, {len(self.classes):,} classes"
        return f"<{type(self).__name__} ({self.format}): {counts}>"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroundTruth(Input):
    """Labelled objects, as `read_ground_truth` returns them.

    Pass it to `evaluate` or `compare` in place of a path, to read the labels only once. `len()` counts the objects.
    """

    role = "ground truth"
    layout_option = Option("truth_layout")

    rows: Objects
    """The objects as columns, such as `box`, `image` and `label`."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Predictions(Input):
    """A detector's output, as `read_predictions` returns it.

    Pass it to `evaluate` or `compare` in place of a path. `len()` is the number of predictions.
    """

    role = "predictions"
    layout_option = Option("predictions_layout")

    rows: Detections
    """The predictions as columns, such as `box`, `score`, `image` and `label`."""
    score_range: tuple[float, float] = (0.0, 1.0)
    """The lowest and the highest score."""


# In a `KeyColumn`, an integer key of smaller magnitude is its own code. Text keys get codes from this one upwards.
_FIRST_TEXT_CODE = 2**62
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}(\.0*)?")


def plain_key(value: Any) -> Key:
    """Normalise an id: return an integer for `7` and `7.0`, "" for a missing value, and text for anything else."""
    if isinstance(value, str):
        return str(value)
    if hasattr(value, "numel") and value.numel() == 1:  # A tensor.
        value = value.item()
    whole = isinstance(value, int | np.integer) or (isinstance(value, float | np.floating) and value.is_integer())
    return int(value) if whole and abs(int(value)) < _FIRST_TEXT_CODE else _as_text(value)


def _as_text(value: Any) -> str:
    return "" if str(value) in ("None", "nan", "<NA>") else str(value)


def number_or_text(key: Key) -> Key:
    """Convert a key such as `"007"` or `"7.0"` to an integer. Return any other key unchanged."""
    return int(key.partition(".")[0]) if isinstance(key, str) and _WHOLE_NUMBER.fullmatch(key) else key


def factorise_integers(values: Ints) -> tuple[Ints, Ints]:
    """Return each value's index (int32) into the sorted distinct values, and those values."""
    if len(values) == 0:
        return np.zeros(0, np.int32), np.zeros(0, np.int64)
    low, high = int(values.min()), int(values.max())
    if high - low <= 4 * len(values):
        shifted = np.subtract(values, low, dtype=np.int32 if -(2**30) < low <= high < 2**30 else np.int64)
        present = np.zeros(high - low + 1, np.bool_)
        present[shifted] = True
        index = shifted if present.all() else (np.cumsum(present, dtype=np.int32) - 1)[shifted]
        return index.astype(np.int32, copy=False), np.flatnonzero(present) + low
    # The rows of an image are mostly adjacent, so few runs are left to sort.
    starts = np.flatnonzero(starts_run(values))
    distinct, index = np.unique(values[starts], return_inverse=True)
    return np.repeat(index.astype(np.int32), np.diff(starts, append=len(values))), distinct.astype(np.int64)


def find_integers(wanted: Ints, among: Ints) -> Ints:
    """Return the index of each wanted value in `among`, or -1. `among` is distinct, and need not be sorted."""
    if len(among) == 0:
        return np.full(len(wanted), -1)
    order = None if np.all(among[1:] > among[:-1]) else np.argsort(among)
    index = np.searchsorted(among, wanted, sorter=order).clip(max=len(among) - 1)
    index = index if order is None else order[index]
    return np.where(among[index] == wanted, index, -1)


def find_keys(wanted: Sequence[Key], among: Sequence[Key]) -> Ints:
    """Return the index of each wanted key in `among`, or -1."""
    indices = dict(zip(among, range(len(among)), strict=True))
    return np.array([indices.get(key, -1) for key in wanted], np.int64)


class _Codes(dict[Any, int]):
    """Maps any id to an integer code, which it assigns when it first sees the id."""

    def __init__(self) -> None:
        self.texts: dict[str, int] = {}

    def __missing__(self, value: Any) -> int:
        key = plain_key(value)
        self[value] = key if isinstance(key, int) else self.texts.setdefault(key, _FIRST_TEXT_CODE + len(self.texts))
        return self[value]


class KeyColumn:
    """A column of image or class ids (integers, text or both) that is built in parts and then factorised."""

    def __init__(self) -> None:
        self._parts: list[Ints] = []
        self._codes = _Codes()

    def extend(self, keys: Sequence[Any] | NDArray[Any]) -> None:
        if not isinstance(keys, np.ndarray):
            with suppress(struct.error, TypeError):  # Most ids are small integers. `struct` refuses anything else.
                self._parts.append(np.frombuffer(struct.pack(f"{len(keys)}i", *keys), np.int32))
                return
        if isinstance(keys, np.ndarray) and _are_integers(keys):
            self._parts.append(keys.astype(np.int64, copy=False))
        else:
            values = keys.tolist() if isinstance(keys, np.ndarray) else keys
            self._parts.append(np.fromiter(map(self._codes.__getitem__, values), np.int64, len(values)))

    def join(self, later: "KeyColumn") -> None:
        """Append the rows of another column."""
        if later._codes.texts:
            index, keys = later.factorised()
            self._parts.append(np.array(list(map(self._codes.__getitem__, keys))).take(index))
        else:
            self._parts += later._parts

    def factorised(self) -> Keys:
        """Return each row's index into the distinct keys, and those keys: sorted integers, then text in first order."""
        index, codes = factorise_integers(np.concatenate([np.zeros(0, np.int32), *self._parts]))
        return index, [*codes[codes < _FIRST_TEXT_CODE].tolist(), *self._codes.texts]


def _are_integers(values: NDArray[Any]) -> bool:
    if values.dtype.kind not in "iuf" or not values.size:
        return False
    in_range = float(values.min()) > -_FIRST_TEXT_CODE and float(values.max()) < _FIRST_TEXT_CODE
    return in_range and (values.dtype.kind != "f" or bool(np.all(values == np.rint(values))))


def factorise(keys: Sequence[Any] | NDArray[Any]) -> Keys:
    """Return each key's index into the distinct keys, and those keys.

    >>> index, distinct = factorise([7, "b", 3.0, 7])
    >>> index.tolist(), distinct
    ([1, 2, 0, 1], [3, 7, 'b'])
    """
    column = KeyColumn()
    column.extend(keys)
    return column.factorised()


def joined_keys(parts: Sequence[tuple[Ints, Sequence[Key]]]) -> Keys:
    """Concatenate factorised columns that each have their own distinct keys."""
    index, keys = factorise([key for _, own in parts for key in own])
    starts = accumulate((len(own) for _, own in parts), initial=0)
    return np.concatenate([index[start:].take(rows) for (rows, _), start in zip(parts, starts, strict=False)]), keys


def renumbered(column: Ints, lookup: Ints) -> Ints:
    """Return `lookup[column]` as int32, without a copy if the lookup changes nothing."""
    if np.array_equal(lookup, np.arange(len(lookup))):
        return column.astype(np.int32, copy=False)
    return lookup.astype(np.int32).take(column)


def classes_from(label: Ints, keys: Sequence[Key]) -> tuple[Ints, ClassTable]:
    """Make a sorted class table for a source that lists no classes, and renumber the labels to index it.

    The classes are numbers if all keys are numbers, and names otherwise.
    """
    cleaned = [key.strip() if isinstance(key, str) else key for key in keys]
    numbers = [number for key in cleaned if isinstance(number := number_or_text(key), int)]
    if len(numbers) == len(keys):
        ids = sorted(set(numbers))
        return renumbered(label, find_keys(numbers, ids)), ClassTable(ids=ids)
    texts = list(map(str, cleaned))
    names = sorted(set(texts))
    return renumbered(label, find_keys(texts, names)), ClassTable(names=names)


def distinct_names(names: Sequence[str], ids: Sequence[Key]) -> list[str]:
    """Return the names, with the id added to any that is repeated."""
    distinct = list(names)
    while len(counts := Counter(distinct)) < len(distinct):
        distinct = [f"{name} ({id_})" if counts[name] > 1 else name for name, id_ in zip(distinct, ids, strict=True)]
    return distinct


def named_classes(names: dict[int, str]) -> ClassTable:
    """Make the class table of a source that declares all its classes, sorted by number."""
    ids = sorted(names)
    return ClassTable(ids=ids, names=distinct_names([names[number] for number in ids], ids), declared=True)
