"""What a geometry supplies, and the search for the pairs that are similar enough, without trying every pair."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Bools, Floats, Ints, bits_for, blocks, offsets, sort_with_rows, spread
from detect_eval.data.dataset import Rows
from detect_eval.messages import InputError


@dataclass(frozen=True, eq=False)
class Shapes:
    """The shapes of one side, one per row."""

    box: Floats
    """(N, 4): left, top, width and height of the upright envelope."""
    area: Floats
    detail: NDArray[Any] | None = None
    """The exact shapes, in the geometry's own form. Boxes need none."""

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
    """The shapes of both sides, and how to compare them."""

    name: str
    predictions: Shapes
    objects: Shapes
    crowd: Bools
    """Per object: its overlap is intersection over the prediction's area, not over the union."""
    exact_overlap: Callable[["Geometry", Floats], Floats] | None = None
    """The overlap of prediction i with object i, for every i; it may give 0 for a pair that shares less than the area
    given for it. None where the envelopes are the shapes."""
    notes: tuple[str, ...] = ()

    def take(self, predictions: Ints | slice, objects: Ints | slice) -> Self:
        return replace(
            self,
            predictions=self.predictions.take(predictions),
            objects=self.objects.take(objects),
            crowd=self.crowd[objects],
        )

    def overlap_from(self, intersection: Floats) -> Floats:
        """The overlap of prediction i with object i, given the area that they share."""
        whole = self.predictions.area + self.objects.area
        whole -= intersection
        if self.crowd.any():
            np.copyto(whole, self.predictions.area, where=self.crowd)
        overlap: Floats = np.divide(intersection, whole, out=np.zeros(len(whole)), where=whole > 0)
        return overlap

    def intersection_for(self, overlap: float) -> Floats:
        """The area that prediction i and object i must share to reach this overlap."""
        own = self.predictions.area
        return overlap * np.where(self.crowd, own, (own + self.objects.area) / (1 + overlap))

    def envelope_intersection(self) -> Floats:
        """The area that the envelopes of prediction i and object i share, computed in pycocotools' order."""
        first, second = self.predictions.box, self.objects.box

        def shared(axis: int) -> Floats:
            length = np.minimum(first[:, axis] + first[:, axis + 2], second[:, axis] + second[:, axis + 2])
            length -= np.maximum(first[:, axis], second[:, axis])
            clipped: Floats = np.maximum(length, 0, out=length)
            return clipped

        return shared(0) * shared(1)


MAX_PAIRS_TRIED = 2_000_000_000
MAX_PAIRS_KEPT = 20_000_000
_PAIRS_AT_ONCE = 1 << 17
_POSITION_BITS = 14
# Shortcuts that only skip hopeless pairs allow this much for rounding.
_SLACK = 1e-9


@dataclass(frozen=True, eq=False)
class Pairs:
    """Rows of predictions, rows of objects, and their overlap (IoU, or for a crowd the share of the prediction)."""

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
    geometry = Geometry("box", Shapes.of_boxes(predictions.box), Shapes.of_boxes(objects.box), no_crowds)
    return candidate_pairs(geometry, predictions.image, objects.image, min_iou)


def candidate_pairs(geometry: Geometry, prediction_group: Ints, object_group: Ints, min_iou: float) -> Pairs:
    """Every pair within a group whose overlap is at least `min_iou` (above 0), in order of object."""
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
        place = spread(start[block], count[block])
        # Unsigned, a centre above the window wraps around to a large distance: one comparison tests both ends.
        distance = y_by_x.take(place)
        distance -= np.repeat(y.low[block], count[block])
        near = np.flatnonzero(distance <= np.repeat(y_span[block], count[block]))
        objects = np.repeat(np.arange(block.start, block.stop, dtype=np.int32), count[block]).take(near)
        found.append(_overlapping(geometry, by_x.take(place.take(near)), objects.astype(np.int64), min_iou))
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
        half = true[:, axis + 2] * 0.5
        middle = true[:, axis] + half
        if geometry.exact_overlap is None:
            # At IoU 0.5 or more the prediction's centre is inside the object; below, a prediction may be
            # 1 / IoU times as long as the object and flush with one end. The same holds for crowds.
            reach = half * max(1.0, (1 - min_iou) / min_iou)
        else:
            reach = half + predicted[:, axis + 2].max() / 2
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


def _overlapping(geometry: Geometry, predictions: Ints, objects: Ints, min_iou: float) -> Pairs:
    """Those of the given pairs that reach `min_iou`."""
    paired = geometry.take(predictions, objects)
    shared = paired.envelope_intersection()
    if geometry.exact_overlap is not None:
        most_shared = np.minimum(shared, np.minimum(paired.predictions.area, paired.objects.area))
        needed = paired.intersection_for(min_iou * (1 - _SLACK))
        hopeful = np.flatnonzero((most_shared >= needed) & (most_shared > 0))
        overlap = geometry.exact_overlap(paired.take(hopeful, hopeful), needed.take(hopeful))
        pairs = Pairs(predictions.take(hopeful), objects.take(hopeful), overlap)
    else:
        pairs = Pairs(predictions, objects, paired.overlap_from(shared))
    return pairs.take(pairs.iou >= min_iou)
