"""Rotated boxes and other quadrilaterals: by true IoU, or by ProbIoU as Ultralytics compares them.

Only outlines and quadrilaterals that are not convex need shapely, so `polygons` is imported when one turns up.
"""

import math

import numpy as np

from detect_eval.arrays import Bools, Floats
from detect_eval.data.boxes import envelope
from detect_eval.data.dataset import Dataset
from detect_eval.geometry.segments import Side, corners_of
from detect_eval.geometry.shapes import Geometry, Measure, Regions, Shapes

_FOLLOWING = [1, 2, 3, 0]
_PAIRS_AT_ONCE = 2048


def rotated_geometry(dataset: Dataset) -> Geometry:
    notes: list[str] = []
    predictions, objects = (_quadrilaterals(side, notes) for side in Side.both(dataset))
    measure = Measure("rotated", "rotated-box IoU", draws="corners")
    return _Quadrilaterals(measure, predictions, objects, dataset.objects.crowd, tuple(notes))


def _quadrilaterals(side: Side, notes: list[str]) -> Shapes:
    rows, corners = side.rows, corners_of(side.rows)
    if rows.corners is None and rows.segments is not None:
        from detect_eval.geometry import polygons

        corners = polygons.smallest_rectangles(polygons.polygon_shapes(side, notes).detail, corners)
        notes.append(f"The {side.noun}s are not rotated boxes, so each is the smallest rectangle around its outline.")
    elif rows.corners is None and len(rows):
        notes.append(f"The {side.noun}s are upright boxes, and are compared as such with the other side's shapes.")

    (ax, ay), (bx, by) = ((corners[:, first + 2] - corners[:, first]).T for first in (0, 1))
    area = np.abs(ax * by - ay * bx) / 2
    if len(odd := np.flatnonzero(~_is_convex(corners))):
        from detect_eval.geometry import polygons

        area[odd] = polygons.mended_areas(corners[odd], side, notes)
    return Shapes(envelope(corners) if rows.corners is None else rows.box, area, corners)


def _is_convex(corners: Floats) -> Bools:
    """Per quadrilateral of (N, 4, 2): every corner turns the same way."""
    x, y = np.ascontiguousarray(corners.T)
    dx, dy = x[_FOLLOWING] - x, y[_FOLLOWING] - y
    turn = dx * dy[_FOLLOWING] - dy * dx[_FOLLOWING]
    convex: Bools = (turn.min(axis=0) > 0) | (turn.max(axis=0) < 0)
    return convex


class _Quadrilaterals(Regions):
    def intersection(self, needed: Floats) -> Floats:
        first, second, area = self.predictions.detail, self.objects.detail, np.empty(len(needed))
        is_convex = _is_convex(first) & _is_convex(second)
        for some in np.array_split(np.flatnonzero(is_convex), len(needed) // _PAIRS_AT_ONCE + 1):
            area[some] = _shared_area(first.take(some, axis=0), second.take(some, axis=0), needed.take(some))
        if len(odd := np.flatnonzero(~is_convex)):
            from detect_eval.geometry import polygons

            area[odd] = polygons.mended_intersections(first[odd], second[odd])
        return area


def _shared_area(first: Floats, second: Floats, needed: Floats) -> Floats:
    """Of pairs of convex quadrilaterals. It may be 0 where it is under `needed`."""
    # Measured along two sides of the second, even a sliver is about square, and envelopes are tight.
    origin = second[:, 0].T
    (ux, uy), (vx, vy) = second[:, 1].T - origin, second[:, 3].T - origin
    scale = np.abs(ux * vy - uy * vx)
    dx, dy = np.concatenate([first, second], axis=1).T - origin[:, None]
    points = np.array([dx * vy - dy * vx, ux * dy - uy * dx]).reshape(2, 2, 4, -1)
    width, height = (points.max(axis=2).min(axis=1) - points.min(axis=2).max(axis=1)).clip(0)
    hopeful, area = np.flatnonzero(width * height >= needed * scale), np.zeros(len(needed))
    area[hopeful] = _area_between_sides(*points.take(hopeful, axis=3)) / scale.take(hopeful)
    return area


def _area_between_sides(x: Floats, y: Floats) -> Floats:
    """The area that two quadrilaterals share, from their corners as (2, 4, pairs).

    On a vertical line each covers an interval, and [a, b] shares with [c, d] half of |a - d| + |b - c| - |a - c| -
    |b - d|. So the shared area is half the signed sum of the areas between each side of one and each of the other.
    Unlike clipping, this has no special case for sides that touch or coincide.

    >>> x, y = np.array([[0, 2, 2, 0], [1, 3, 3, 1]])[..., None], np.array([[0, 0, 2, 2], [1, 1, 5, 5]])[..., None]
    >>> _area_between_sides(1.0 * x, 1.0 * y).tolist()
    [1.0]
    """
    run, rise = x[:, _FOLLOWING] - x, y[:, _FOLLOWING] - y
    slope = np.divide(rise, run, out=np.zeros_like(run), where=run != 0)
    low, high = np.minimum(x, x[:, _FOLLOWING]), np.maximum(x, x[:, _FOLLOWING])
    left, right = np.maximum(low[0, :, None], low[1]), np.minimum(high[0, :, None], high[1])
    start, end = (
        (y[0, :, None] + slope[0, :, None] * (at - x[0, :, None])) - (y[1] + slope[1] * (at - x[1]))
        for at in (left, right)
    )
    # Twice the mean gap between two sides: a trapezium, or two triangles where they cross.
    gap = np.abs(start) + np.abs(end)
    gap += 2 * np.minimum(start * end, 0) / np.maximum(gap, 1e-300)
    signed = gap * (right - left).clip(0) * np.sign(run[0, :, None]) * np.sign(run[1])
    area: Floats = np.abs(signed.sum(axis=(0, 1))) / 4
    return area


def gaussian_geometry(dataset: Dataset) -> Geometry:
    notes: list[str] = []
    predictions, objects = (_gaussians(side, notes) for side in Side.both(dataset))
    measure = Measure("rotated", "ProbIoU", "ProbIoU", draws="corners")
    return _Gaussians(measure, predictions, objects, dataset.objects.crowd, tuple(notes))


def _gaussians(side: Side, notes: list[str]) -> Shapes:
    """Each has the mean and the covariance of the smallest rectangle around its shape."""
    # The formula's guard against division by zero is made for pixels.
    corners = _quadrilaterals(side, notes).detail * (1 if side.dataset.in_pixels else 640)
    u, v, diagonal = (corners[:, corner] - corners[:, 0] for corner in (1, 3, 2))
    skew = np.abs((u * v).sum(axis=1)) + np.square(diagonal - u - v).sum(axis=1)
    if len(skewed := np.flatnonzero(skew > 1e-12 * np.square(diagonal).sum(axis=1))):
        from detect_eval.geometry import polygons

        corners[skewed] = polygons.smallest_rectangles(None, corners[skewed])
    (ux, uy), (vx, vy) = ((corners[:, corner] - corners[:, 0]).T for corner in (1, 3))
    covariance = np.column_stack([ux * ux + vx * vx, uy * uy + vy * vy, ux * uy + vx * vy]) / 12
    return Shapes(envelope(corners), np.abs(ux * vy - uy * vx), covariance)


class _Gaussians(Geometry):
    """One minus the Hellinger distance of two Gaussians. `detail` is the variance of x, that of y, their covariance."""

    def reach(self, axis: int, least: float) -> Floats:
        furthest = -math.log(max(least * (2 - least), 1e-300))
        variance = self.objects.detail[:, axis] + self.predictions.detail[:, axis].max()
        return np.asarray(np.sqrt(4.001 * furthest * variance))

    def similarity(self, least: float) -> Floats:
        sides, eps = (self.predictions, self.objects), 1e-7
        dx, dy = np.subtract(*(side.box[:, :2] + side.box[:, 2:] / 2 for side in sides)).T
        a, b, c = (self.predictions.detail + self.objects.detail).T
        determinant = (a * b - c * c).clip(0)
        apart = (a * dy * dy + b * dx * dx - 2 * c * dx * dy) / (4 * (determinant + eps))
        unlike = np.log(determinant / (self.predictions.area * self.objects.area / 36 + eps) + eps) / 2
        bhattacharyya = (apart + unlike).clip(eps, 100)
        return np.asarray(1 - np.sqrt(1 - np.exp(-bhattacharyya) + eps))
