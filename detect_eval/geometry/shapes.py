"""What a geometry supplies: envelopes, areas, and the overlap of given pairs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Bools, Floats, Ints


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
