"""Ground truth and predictions after joining: one numbering of images and classes, one coordinate system."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from detect_eval.arrays import Anything, Bools, Floats, Ints, stable_order
from detect_eval.data.masks import Masks
from detect_eval.messages import Note

# The label of a region in which predictions of every class are ignored, such as KITTI's DontCare.
ANY_CLASS = -1
# The flag of a labelled keypoint whose object says `num_keypoints: 0`. COCO ignores the object, yet matches by it.
IGNORED_POINT = -np.inf


@dataclass(frozen=True, eq=False, kw_only=True)
class Rows:
    """Parallel columns with one row per box."""

    image: Ints
    """Index into the images (int32)."""
    label: Ints
    """Index into the classes (int32)."""
    box: Floats
    """(N, 4), C order: left, top, width, height. For other shapes, the axis-aligned box around them."""
    corners: Floats | None = None
    """(N, 4, 2), if the source has any rotated box or quadrilateral. Its axis-aligned boxes then have corners too."""
    segments: Anything | Masks | None = None
    """`Masks`, or per row None or a COCO `segmentation`: a list of flat x, y rings, an RLE dict, or its JSON."""
    keypoints: Floats | None = None
    """(N, K, 3): x, y, and a flag that is above 0 where an object's point is labelled, or is `IGNORED_POINT`."""

    def __len__(self) -> int:
        return len(self.image)

    def take(self, rows: Ints | Bools | slice) -> Self:
        """Return the rows that an index array, a mask or a slice selects."""
        columns = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        chosen: dict[str, Any] = {name: column for name, column in columns.items() if column is not None}
        if isinstance(rows, slice):
            return replace(self, **{name: column[rows] for name, column in chosen.items()})
        index = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
        return replace(self, **{name: column.take(index, axis=0) for name, column in chosen.items()})

    def sorted_by_image(self) -> Self:
        """Return the rows sorted by image, and in file order within an image."""
        in_order = bool(np.all(self.image[1:] >= self.image[:-1]))
        return self if in_order else self._reordered(stable_order(self.image))

    def _reordered(self, order: Ints) -> Self:
        return self.take(order)


@dataclass(frozen=True, eq=False, kw_only=True)
class Objects(Rows):
    """The labelled objects. Only a crowd may have the label `ANY_CLASS`."""

    crowd: Bools
    """A region that any number of predictions may match, by intersection over the prediction's area."""
    ignored: Bools
    """Never a miss and never a true positive: crowds, and objects marked difficult or `ignore`."""
    area: Floats | None = None
    """The area that the file states, for COCO's size ranges; NaN where it states none."""
    left_out: Bools | None = None
    """Ignored because of an option. Unlike a crowd, such an object is ignored under every protocol."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Detections(Rows):
    """The detector's predictions."""

    score: Floats
    optional: Bools | None = None
    """A true positive if it matches, but never a false positive."""
    file_row: Ints | None = None
    """Each row's index in the source, if the rows were reordered. VOC and DOTA break score ties by it."""

    def _reordered(self, order: Ints) -> Self:
        moved = self.take(order)
        return replace(moved, file_row=order) if self.file_row is None else moved


@dataclass(frozen=True, eq=False, kw_only=True)
class Images:
    """Every evaluated image, with or without boxes, sorted by id: that order breaks score ties in AP, as in COCO."""

    ids: Sequence[int | str]
    names: Sequence[str]
    """File names as the ground truth gives them, or else the ids as text."""
    sizes: Floats
    """(images, 2): width and height in pixels; NaN where unknown."""
    folder: Path | None = None
    """Where the image files are, if that was given or found."""
    fields: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """What else the ground truth says of each image, such as "video_id"; None where it says nothing."""
    complete: bool = True
    """Whether images with neither objects nor predictions are included, so that rates per image are known."""

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelClasses:
    """How the predictions name their classes, so that a later file from the same model can be read alike."""

    format: str
    numbering: str
    keys: Sequence[int | str]
    indices: Ints
    """Per key, its index into the joined classes; negative if it was dropped."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    """The input of an evaluation. Rows are sorted by image, and all numbers are finite.

    A rare box may have a negative side, until `matching.preparation` makes it empty.
    """

    classes: tuple[str, ...]
    """Distinct names."""
    images: Images
    objects: Objects
    predictions: Detections
    in_pixels: bool = True
    """False if the coordinates are normalised with no known image sizes, or are map units. Size ranges need pixels."""
    model_classes: ModelClasses | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    """What the ground truth says of the whole set, such as "keypoint_sigmas"."""
    notes: tuple[Note, ...] = ()
    """What reading and joining want the user to know."""
