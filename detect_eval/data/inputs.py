"""Ground truth and predictions as they were read: each with its own images, classes and way of writing a box."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal, TypeAlias

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data.dataset import Detections, Objects, Rows
from detect_eval.errors import InputError
from detect_eval.options.layout import Layout
from detect_eval.options.reading import ReadingOptions

Key: TypeAlias = int | str
Certainty: TypeAlias = Literal["certain", "usual", "guessed"]
"""certain: the source names each coordinate. usual: the format has a rule, which people break. guessed: it has none."""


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
    """Each row's line or record number, where that is not its place in the part."""

    def locate(self, row: int) -> str:
        part = bisect_right(self.starts, row) - 1
        name, first = (self.parts[part], self.starts[part]) if self.parts else (self.name, 0)
        return f"{name}, {self.unit} {row - first + 1 if self.numbers is None else self.numbers[row]}"

    def refuse(self, faulty: Bools | np.bool_, problem: str) -> None:
        """Raise at the first faulty row, if there is one."""
        if faulty.any():
            others = int(faulty.sum()) - 1
            raise InputError(
                f"{self.locate(int(faulty.argmax()))}{f' (and {others:,} more)' * bool(others)}: {problem}"
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageTable:
    """The images that one source mentions."""

    ids: Sequence[Key]
    known_by: Literal["id", "name", "position"] = "id"
    """What `ids` holds: ids that another file may refer to, file names or stems, or places in a list."""
    names: Sequence[str] | None = None
    """File names, where the source gives them beside the ids."""
    sizes: Floats | None = None
    """(images, 2): width and height; NaN where unknown."""
    complete: bool = False
    """Images without boxes are listed too, so an image that is not listed is not part of the data."""
    folder: Path | None = None
    """Where the image files were found."""
    has_boxes: Bools | None = None
    given_order: Ints | None = None
    """Where each image of the source's own list went when this table was sorted."""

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


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassTable:
    """The classes that one source mentions, by number, by name or both."""

    ids: Sequence[int] | None = None
    names: Sequence[str] | None = None
    declared: bool = False
    """The source lists its classes, used or not, so no other number is valid."""
    numbering: Literal["id", "index", "ultralytics"] = "id"
    """What the format says `ids` are: the truth's own ids, places in a list of names, or those places + 1."""
    guessed_names: bool = False
    """The names come from a file that was found nearby, which --classes overrules."""
    parents: Mapping[int, str] = field(default_factory=dict)
    """Categories that only group others, such as Roboflow's category 0."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """The name behind each category id that is not a number."""
    has_boxes: Bools | None = None
    """Set where predictions list classes that they may not use."""

    @property
    def keys(self) -> Sequence[Key]:
        """What tells the classes apart: ids if there are any, else names."""
        return (self.names or ()) if self.ids is None else self.ids

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def counts_from_zero(self) -> bool:
        """Whether each class's number is its place in the list."""
        return not self.ids or (self.ids[0] == 0 and self.ids[-1] == len(self.ids) - 1)

    @cached_property
    def labels(self) -> Sequence[str]:
        """What to call each class: its name, or else its number."""
        return list(map(str, self.keys)) if self.names is None else self.names


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Input:
    """One side of an evaluation. `rows` index this side's own tables, and their `box` holds the numbers as written."""

    role: ClassVar[str]
    layout_option: ClassVar[str]

    rows: Rows
    images: ImageTable
    classes: ClassTable
    layout: Layout
    """How `rows.box` is taken to be written; `score` is set only for rows of text."""
    layout_is: Certainty
    format: str
    """A value of --truth-format, or "memory"."""
    origin: Origin
    options: ReadingOptions
    """The options given when reading; joining heeds them too."""
    notes: tuple[str, ...] = ()
    flat_boxes: int = 0
    """How many boxes have no area under `layout`."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def has_segments(self) -> bool:
        """Whether any row has a polygon or a mask."""
        return self.rows.segments is not None

    @property
    def labels_may_be_names(self) -> bool:
        """Whether a class written 50 may be the name "50", as a coin's or a speed limit's is."""
        return self.format not in ("coco", "yolo", "memory")

    def __repr__(self) -> str:
        counts = f"{len(self):,} boxes, {len(self.images):,} images, {len(self.classes):,} classes"
        return f"<{type(self).__name__} ({self.format}): {counts}>"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GroundTruth(Input):
    """Labelled objects, from `read_ground_truth`. Images are sorted by id; rows are in file order."""

    role = "ground truth"
    layout_option = "--truth-layout"

    rows: Objects


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Predictions(Input):
    """A detector's output, from `read_predictions`. Rows are in file order."""

    role = "predictions"
    layout_option = "--predictions-layout"

    rows: Detections
    score_range: tuple[float, float] = (0.0, 1.0)
