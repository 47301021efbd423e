"""What a geometry supplies, and the search for the pairs that are similar enough, without trying every pair."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Bools, Floats, Ints, bits_for, blocks, concatenated_ranges, offsets, sort_with_rows
from detect_eval.data.dataset import Rows
from detect_eval.messages import InputError, Note

MAX_PAIRS_TRIED = 2_000_000_000
MAX_PAIRS_KEPT = 20_000_000
_PAIRS_AT_ONCE = 1 << 17
_POSITION_BITS = 14
# Shortcuts that only skip hopeless pairs allow this much for rounding.
_SLACK = 1e-9


@dataclass(frozen=True)
class Measure:
    """What there is to say of a geometry without its shapes. Results keep this, and outputs ask it."""

    name: str
    """The value of --geometry."""
    words: str
    """What its similarity is called in full: "box IoU"."""
    short: str = "IoU"
    """The same, for a heading or an axis."""
    stated_areas: bool = False
    """An area that the ground truth states decides an object's size range, as in COCO."""
    draws: Literal["boxes", "corners", "outlines", "keypoints", "centres"] = "outlines"
    skeleton: tuple[tuple[int, int], ...] = ()
    """The pairs of keypoints that a drawing joins."""
    radius: float = 0.0
    """How far apart two centres may be, in pixels."""

    def value(self, least: float) -> str:
        """A similarity in the units that users give it in."""
        return f"{least:g}"

    def at(self, least: float) -> str:
        """The bar that a match must reach: "box IoU 0.5"."""
        return f"{self.words} {self.value(least)}"

    def reaching(self, least: float, *, strictly: bool = False) -> str:
        """Follows "matched at": "a box IoU of at least 0.5"."""
        article = "an" if self.words[0] in "AEIOU" else "a"
        return f"{article} {self.words} {'above' if strictly else 'of at least'} {least:g}"


BOX = Measure("box", "box IoU", stated_areas=True, draws="boxes")


@dataclass(frozen=True, eq=False)
class Shapes:
    """The shapes of one side, one per row."""

    box: Floats
    """(N, 4): left, top, width and height of the upright envelope."""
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


@dataclass(frozen=True, eq=False)
class Geometry:
    """Upright boxes on both sides. Any other geometry overrides `reach` and `similarity`."""

    measure: Measure
    predictions: Shapes
    objects: Shapes
    crowd: Bools
    """Per object: its overlap is intersection over the prediction's area, not over the union."""
    notes: tuple[Note, ...] = ()
    ignored: Bools | None = None
    """Per object of the data set: it lacks what this geometry compares, and is ignored on that account."""

    @property
    def name(self) -> str:
        return self.measure.name

    def reach(self, axis: int, least: float) -> Floats:
        """Which pairs are worth trying. Per object: how far along the axis the centre of a prediction's envelope can
        be from that of the object's, if their similarity is to reach `least`."""
        # At IoU 0.5 or more the prediction's centre is inside the object; below, a prediction may be
        # 1 / IoU times as long as the object and flush with one end. The same holds for crowds.
        return self.objects.box[:, axis + 2] * (0.5 * max(1.0, (1 - least) / least))

    def similarity(self, least: float) -> Floats:
        """Of prediction i and object i, for every i, from 0 to 1. It may be 0 where it is under `least`."""
        return self._overlap_from(self._envelope_intersection())

    def take(self, predictions: Ints | slice, objects: Ints | slice) -> Self:
        shapes = self.predictions.take(predictions), self.objects.take(objects)
        return replace(self, predictions=shapes[0], objects=shapes[1], crowd=self.crowd[objects])

    def _touching(self, axis: int) -> Floats:
        """The `reach` at which the longest prediction's envelope just touches each object's."""
        reach: Floats = (self.objects.box[:, axis + 2] + self.predictions.box[:, axis + 2].max()) / 2
        return reach

    def _overlap_from(self, intersection: Floats) -> Floats:
        whole = self.predictions.area + self.objects.area
        whole -= intersection
        if self.crowd.any():
            np.copyto(whole, self.predictions.area, where=self.crowd)
        overlap: Floats = np.divide(intersection, whole, out=np.zeros(len(whole)), where=whole > 0)
        return overlap

    def _envelope_intersection(self) -> Floats:
        """Computed in pycocotools' order, so that it rounds alike."""
        first, second = self.predictions.box, self.objects.box

        def shared(axis: int) -> Floats:
            length = np.minimum(first[:, axis] + first[:, axis + 2], second[:, axis] + second[:, axis + 2])
            length -= np.maximum(first[:, axis], second[:, axis])
            clipped: Floats = np.maximum(length, 0, out=length)
            return clipped

        return shared(0) * shared(1)


class Regions(Geometry):
    """Shapes with an area, each within its envelope. A subclass says how much area two of them share."""

    def intersection(self, needed: Floats) -> Floats:
        """Of prediction i and object i, for every i. It may be 0 where it is under `needed`."""
        raise NotImplementedError

    def reach(self, axis: int, least: float) -> Floats:
        return self._touching(axis)

    def similarity(self, least: float) -> Floats:
        own, other, least = self.predictions.area, self.objects.area, least * (1 - _SLACK)
        most = np.minimum(self._envelope_intersection(), np.minimum(own, other))
        needed = least * np.where(self.crowd, own, (own + other) / (1 + least))
        hopeful = np.flatnonzero((most >= needed) & (most > 0))
        shared = np.zeros(len(own))
        shared[hopeful] = self.take(hopeful, hopeful).intersection(needed.take(hopeful))
        return np.minimum(self._overlap_from(shared), 1)


@dataclass(frozen=True, eq=False)
class Pairs:
    """Rows of predictions, rows of objects, and their similarity: IoU, or what the geometry has in its place."""

    prediction: Ints
    object: Ints
    iou: Floats

    def __len__(self) -> int:
        return len(self.iou)

    def take(self, rows: Ints | Bools) -> "Pairs":
        index = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
        return Pairs(self.prediction.take(index), self.object.take(index), self.iou.take(index))

    def shifted(self, first_prediction: int, first_object: int) -> "Pairs":
        """The same pairs, for rows that now start further down."""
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
    """Every pair of boxes in the same image with at least this IoU, whatever their classes."""
    no_crowds = np.zeros(len(objects), np.bool_)
    geometry = Geometry(BOX, Shapes.of_boxes(predictions.box), Shapes.of_boxes(objects.box), no_crowds)
    return candidate_pairs(geometry, predictions.image, objects.image, min_iou)


def candidate_pairs(geometry: Geometry, prediction_group: Ints, object_group: Ints, min_iou: float) -> Pairs:
    """Every pair within a group whose similarity is at least `min_iou` (above 0), in order of object."""
    if len(prediction_group) == 0 or len(object_group) == 0:
        return Pairs.concatenate([])
    x, y = (_Window.along(axis, geometry, min_iou) for axis in (0, 1))
    by_x, start, count = _runs_in_window(x, prediction_group, object_group)
    edges = offsets(count)
    if edges[-1] > MAX_PAIRS_TRIED:
        raise _too_dense(f"{MAX_PAIRS_TRIED:,} pairs of a prediction and an object lie side by side")

    y_by_x = y.centre.take(by_x)
    y_span = y.high - y.low
    found, kept = [], 0
    for block in blocks(edges, _PAIRS_AT_ONCE):
        place = concatenated_ranges(start[block], count[block])
        # Unsigned, a centre above the window wraps around to a large distance: one comparison tests both ends.
        distance = y_by_x.take(place)
        distance -= np.repeat(y.low[block], count[block])
        near = np.flatnonzero(distance <= np.repeat(y_span[block], count[block]))
        objects = np.repeat(np.arange(block.start, block.stop, dtype=np.int32), count[block]).take(near)
        predictions, objects = by_x.take(place.take(near)), objects.astype(np.int64)
        similarity = geometry.take(predictions, objects).similarity(min_iou)
        found.append(Pairs(predictions, objects, similarity).take(similarity >= min_iou))
        kept += len(found[-1])
        if kept > MAX_PAIRS_KEPT:
            raise _too_dense(f"{MAX_PAIRS_KEPT:,} pairs of a prediction and an object overlap")
    return Pairs.concatenate(found)


def _too_dense(cause: str) -> InputError:
    return InputError(
        f"More than {cause} in one image or a run of neighbouring images, which is past the limit. "
        "Apply non-maximum suppression or a score cut to the predictions, or split the images into tiles."
    )


@dataclass(frozen=True, eq=False)
class _Window:
    """Along one axis, in whole steps: each prediction's centre, and per object where a centre must lie to match."""

    centre: NDArray[np.uint16]
    low: NDArray[np.uint16]
    high: NDArray[np.uint16]

    @staticmethod
    def along(axis: int, geometry: Geometry, min_iou: float) -> "_Window":
        predicted, true = geometry.predictions.box, geometry.objects.box
        middle, reach = true[:, axis] + true[:, axis + 2] * 0.5, geometry.reach(axis, min_iou)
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
    """The predictions by group and position; and per object, its window's start and length in that order."""
    group_bits = bits_for(int(max(prediction_group.max(), object_group.max())) + 1)
    key_type = np.int32 if group_bits + _POSITION_BITS < 32 else np.int64
    key = np.left_shift(prediction_group, _POSITION_BITS, dtype=key_type)
    key |= window.centre
    key, order = sort_with_rows(key)
    base = np.left_shift(object_group, _POSITION_BITS, dtype=key_type)
    key = key.astype(key_type, copy=False)
    start = np.searchsorted(key, base | window.low)
    return order, start, np.searchsorted(key, base | window.high, side="right") - start
