"""The interface of a geometry, and a search for similar pairs of shapes that does not try every pair.

The *envelope* of a shape is the axis-aligned box around it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Bools, Floats, Ints, bits_for, blocks, concatenated_ranges, offsets, sort_with_rows
from detect_eval.data.dataset import Rows
from detect_eval.messages import InputError, Note

MAX_PAIRS_TRIED = 2_000_000_000
MAX_PAIRS_KEPT = 20_000_000
_PAIRS_AT_ONCE = 1 << 17
_POSITION_BITS = 14
# The allowance for rounding when a pair is skipped because it cannot reach the threshold.
_SLACK = 1e-9


class Measure(msgspec.Struct, frozen=True):
    """The description of a geometry, without its shapes. Results keep it, so that outputs can name the similarity."""

    name: str
    """The value of the option `geometry`."""
    words: str
    """The full name of the similarity, such as "box IoU"."""
    short: str = "IoU"
    """Its short name, for a heading or an axis."""
    stated_areas: bool = False
    """Whether the `area` that the ground truth states decides an object's size range, as in COCO."""
    draws: Literal["boxes", "corners", "outlines", "keypoints", "centres"] = "outlines"
    skeleton: tuple[tuple[int, int], ...] = ()
    """The pairs of keypoints that a drawing joins."""
    radius: float = 0.0
    """How far apart two centres may be, in pixels."""

    def value(self, minimum: float) -> str:
        """Format a similarity in the units in which users give it."""
        return f"{minimum:g}"

    def at(self, minimum: float) -> str:
        """Format the threshold for a match, such as "box IoU 0.5"."""
        return f"{self.words} {self.value(minimum)}"

    def reaching(self, minimum: float, *, strictly: bool = False) -> str:
        """Format the threshold so that it can follow "matched at", such as "a box IoU of at least 0.5"."""
        article = "an" if self.words[0] in "AEIOU" else "a"
        return f"{article} {self.words} {'above' if strictly else 'of at least'} {minimum:g}"


BOX = Measure("box", "box IoU", stated_areas=True, draws="boxes")


class Shapes(msgspec.Struct, frozen=True, eq=False):
    """The shapes of the predictions or of the objects, one per row."""

    box: Floats
    """(N, 4): left, top, width and height of the envelope."""
    area: Floats
    detail: Any = None
    """An array of the exact shapes, in the geometry's own form. Boxes need none."""

    @classmethod
    def of_boxes(cls, box: Floats) -> Self:
        return cls(box, box[:, 2] * box[:, 3])

    def take(self, rows: Ints | slice) -> "Shapes":
        if isinstance(rows, slice):
            return Shapes(self.box[rows], self.area[rows], None if self.detail is None else self.detail[rows])
        detail = None if self.detail is None else self.detail.take(rows, axis=0)
        return Shapes(self.box.take(rows, axis=0), self.area.take(rows), detail)


@dataclass(frozen=True, eq=False, repr=False)
class Geometry:
    """Compares axis-aligned boxes by IoU. Any other geometry overrides `reach` and `similarity`."""

    measure: Measure
    predictions: Shapes
    objects: Shapes
    crowd: Bools
    """Per object: its overlap is intersection over the prediction's area, not over the union."""
    notes: tuple[Note, ...] = ()
    ignored: Bools | None = None
    """Per object of the data set: it is ignored because it lacks what this geometry compares, such as keypoints."""

    @property
    def name(self) -> str:
        return self.measure.name

    def reach(self, axis: int, minimum: float) -> Floats:
        """Return, per object, the largest distance along an axis at which a prediction can have this similarity.

        The distance is between the centres of their envelopes. Pairs that are further apart are never compared.
        """
        # At IoU 0.5 or more the prediction's centre is inside the object; below, a prediction may be
        # 1 / IoU times as long as the object and flush with one end. The same holds for crowds.
        return self.objects.box[:, axis + 2] * (0.5 * max(1.0, (1 - minimum) / minimum))

    def similarity(self, minimum: float) -> Floats:
        """Return the similarity, from 0 to 1, of each prediction to the object in the same row.

        A similarity under `minimum` may be returned as 0.
        """
        return self._overlap_from(self._envelope_intersection())

    def take(self, predictions: Ints | slice, objects: Ints | slice) -> Self:
        shapes = self.predictions.take(predictions), self.objects.take(objects)
        return replace(self, predictions=shapes[0], objects=shapes[1], crowd=self.crowd[objects])

    def _touching(self, axis: int) -> Floats:
        """Return the `reach` at which the longest prediction's envelope just touches that of each object."""
        reach: Floats = (self.objects.box[:, axis + 2] + self.predictions.box[:, axis + 2].max()) / 2
        return reach

    def _overlap_from(self, intersection: Floats) -> Floats:
        union = self.predictions.area + self.objects.area
        union -= intersection
        if self.crowd.any():
            np.copyto(union, self.predictions.area, where=self.crowd)
        overlap: Floats = np.divide(intersection, union, out=np.zeros(len(union)), where=union > 0)
        return overlap

    def _envelope_intersection(self) -> Floats:
        """Return the area that the envelopes share. The operations are in pycocotools' order, to round as it does."""
        first, second = self.predictions.box, self.objects.box

        def shared(axis: int) -> Floats:
            length = np.minimum(first[:, axis] + first[:, axis + 2], second[:, axis] + second[:, axis + 2])
            length -= np.maximum(first[:, axis], second[:, axis])
            clipped: Floats = np.maximum(length, 0, out=length)
            return clipped

        return shared(0) * shared(1)


class Regions(Geometry):
    """Compares shapes that have an area, by IoU. A subclass computes the intersection."""

    def intersection(self, needed: Floats) -> Floats:
        """Return the area that each prediction shares with the object in the same row, or 0 if it is under `needed`."""
        raise NotImplementedError

    def reach(self, axis: int, minimum: float) -> Floats:
        return self._touching(axis)

    def similarity(self, minimum: float) -> Floats:
        prediction_area, object_area, minimum = self.predictions.area, self.objects.area, minimum * (1 - _SLACK)
        upper_bound = np.minimum(self._envelope_intersection(), np.minimum(prediction_area, object_area))
        needed = minimum * np.where(self.crowd, prediction_area, (prediction_area + object_area) / (1 + minimum))
        possible = np.flatnonzero((upper_bound >= needed) & (upper_bound > 0))
        shared = np.zeros(len(prediction_area))
        shared[possible] = self.take(possible, possible).intersection(needed.take(possible))
        return np.minimum(self._overlap_from(shared), 1)


class Pairs(msgspec.Struct, frozen=True, eq=False):
    """Pairs of a prediction's row and an object's row, with their IoU or the geometry's other similarity."""

    prediction: Ints
    object: Ints
    iou: Floats

    def __len__(self) -> int:
        return len(self.iou)

    def take(self, rows: Ints | Bools) -> "Pairs":
        index = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
        return Pairs(self.prediction.take(index), self.object.take(index), self.iou.take(index))

    def shifted(self, first_prediction: int, first_object: int) -> "Pairs":
        """Add an offset to the rows of the predictions, and one to those of the objects."""
        return Pairs(self.prediction + first_prediction, self.object + first_object, self.iou)

    @staticmethod
    def concatenate(parts: Sequence["Pairs"]) -> "Pairs":
        if len(parts) == 1:
            return parts[0]
        no_rows = np.zeros(0, np.int64)
        return Pairs(
            np.concatenate([no_rows, *(part.prediction for part in parts)]),
            np.concatenate([no_rows, *(part.object for part in parts)]),
            np.concatenate([np.zeros(0), *(part.iou for part in parts)]),
        )


def overlapping_boxes(predictions: Rows, objects: Rows, min_iou: float) -> Pairs:
    """Return every pair of boxes in the same image with at least this IoU, whatever their classes."""
    no_crowds = np.zeros(len(objects), np.bool_)
    geometry = Geometry(BOX, Shapes.of_boxes(predictions.box), Shapes.of_boxes(objects.box), no_crowds)
    return candidate_pairs(geometry, predictions.image, objects.image, min_iou)


def candidate_pairs(geometry: Geometry, prediction_group: Ints, object_group: Ints, min_iou: float) -> Pairs:
    """Return every pair in the same group whose similarity is at least `min_iou` (above 0), sorted by object.

    A group is usually an image, or a class in an image. The predictions are sorted by group and x, so those that are
    near an object in x are a contiguous range. Of these, only the ones that are also near it in y are compared.
    """
    if len(prediction_group) == 0 or len(object_group) == 0:
        return Pairs.concatenate([])
    x, y = (_Window.along(axis, geometry, min_iou) for axis in (0, 1))
    by_x, start, count = _runs_in_window(x, prediction_group, object_group)
    edges = offsets(count)
    if edges[-1] > MAX_PAIRS_TRIED:
        raise _too_dense(
            f"{MAX_PAIRS_TRIED:,} pairs of a prediction and an object are horizontally close enough to need comparing"
        )

    y_by_x = y.centre.take(by_x)
    y_span = y.high - y.low
    pair_blocks, kept = [], 0
    for block in blocks(edges, _PAIRS_AT_ONCE):
        index = concatenated_ranges(start[block], count[block])
        # The numbers are unsigned, so a centre before the window wraps around: one comparison tests both ends.
        distance = y_by_x.take(index)
        distance -= np.repeat(y.low[block], count[block])
        near = np.flatnonzero(distance <= np.repeat(y_span[block], count[block]))
        objects = np.repeat(np.arange(block.start, block.stop, dtype=np.int32), count[block]).take(near)
        predictions, objects = by_x.take(index.take(near)), objects.astype(np.int64)
        similarity = geometry.take(predictions, objects).similarity(min_iou)
        pair_blocks.append(Pairs(predictions, objects, similarity).take(similarity >= min_iou))
        kept += len(pair_blocks[-1])
        if kept > MAX_PAIRS_KEPT:
            raise _too_dense(f"{MAX_PAIRS_KEPT:,} pairs of a prediction and an object overlap")
    return Pairs.concatenate(pair_blocks)


def _too_dense(cause: str) -> InputError:
    return InputError(
        f"The boxes are too dense: in one image or a few consecutive images, more than {cause}. "
        "Apply non-maximum suppression or a minimum score to the predictions, or split the images into tiles.",
        code="too-dense",
    )


class _Window(NamedTuple):
    """Each prediction's centre along one axis, and each object's range of centres that could match, as integers."""

    centre: NDArray[np.uint16]
    low: NDArray[np.uint16]
    high: NDArray[np.uint16]

    @staticmethod
    def along(axis: int, geometry: Geometry, min_iou: float) -> "_Window":
        predicted, true = geometry.predictions.box, geometry.objects.box
        middle, reach = true[:, axis] + true[:, axis + 2] * 0.5, geometry.reach(axis, min_iou)
        reach = reach.clip(0)  # It is negative for a box of negative size.
        centre = predicted[:, axis + 2] * 0.5
        centre += predicted[:, axis]
        origin, last_step = centre.min(), 2**_POSITION_BITS - 1
        scale = last_step / max(centre.max() - origin, _SLACK)

        def steps(position: Floats, margin: int) -> NDArray[np.uint16]:
            position -= origin - margin / scale
            position *= scale
            return position.clip(0, last_step, out=position).astype(np.uint16)

        return _Window(steps(centre, 0), steps(middle - reach, -1), steps(middle + reach, 1))


def _runs_in_window(window: _Window, prediction_group: Ints, object_group: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the order of the predictions by group and centre, and each object's start and length in that order."""
    group_bits = bits_for(int(max(prediction_group.max(), object_group.max())) + 1)
    key_type = np.int32 if group_bits + _POSITION_BITS < 32 else np.int64
    key = np.left_shift(prediction_group, _POSITION_BITS, dtype=key_type)
    key |= window.centre
    key, order = sort_with_rows(key)
    base = np.left_shift(object_group, _POSITION_BITS, dtype=key_type)
    key = key.astype(key_type, copy=False)
    start = np.searchsorted(key, base | window.low)
    return order, start, np.searchsorted(key, base | window.high, side="right") - start
