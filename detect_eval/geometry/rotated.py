"""Rotated boxes and other quadrilaterals: by true IoU, or by ProbIoU as Ultralytics compares them.

Only outlines and quadrilaterals that are not convex need shapely, so `polygons` is imported when one turns up.
"""

import math

import numpy as np

from detect_eval.arrays import Bools, Floats
from detect_eval.data.boxes import envelope
from detect_eval.data.dataset import Dataset
from detect_eval.geometry.segments import NamedRows, corners_of
from detect_eval.geometry.shapes import Geometry, Measure, Regions, Shapes
from detect_eval.messages import Note, info, warning

_NEXT_CORNER = [1, 2, 3, 0]
_PAIRS_AT_ONCE = 2048
_TYPICAL_IMAGE_SIDE = 640


def rotated_geometry(dataset: Dataset) -> Geometry:
    notes: list[Note] = []
    predictions, objects = (_quadrilaterals(source, notes) for source in NamedRows.both(dataset))
    measure = Measure("rotated", "rotated-box IoU", draws="corners")
    return _Quadrilaterals(measure, predictions, objects, dataset.objects.crowd, tuple(notes))


def _quadrilaterals(source: NamedRows, notes: list[Note]) -> Shapes:
    rows, corners = source.rows, corners_of(source.rows)
    if rows.corners is None and rows.segments is not None:
        from detect_eval.geometry import polygons

        corners = polygons.smallest_rectangles(polygons.polygon_shapes(source, notes).detail, corners)
        text = f"The {source.noun}s are polygons, so the smallest rotated rectangle around each was compared."
        notes.append(info("rectangles-fitted", text))
    elif rows.corners is None and len(rows):
        text = f"The {source.noun}s have no angles, so they were compared as rotated boxes with an angle of 0."
        notes.append(warning("shapes-missing", text))

    (ax, ay), (bx, by) = ((corners[:, first + 2] - corners[:, first]).T for first in (0, 1))
    area = np.abs(ax * by - ay * bx) / 2
    if len(not_convex := np.flatnonzero(~_is_convex(corners))):
        from detect_eval.geometry import polygons

        area[not_convex] = polygons.repaired_areas(corners[not_convex], source, notes)
    return Shapes(envelope(corners) if rows.corners is None else rows.box, area, corners)


def _is_convex(corners: Floats) -> Bools:
    """Return whether every corner turns the same way, for each quadrilateral of (N, 4, 2)."""
    x, y = np.ascontiguousarray(corners.T)
    dx, dy = x[_NEXT_CORNER] - x, y[_NEXT_CORNER] - y
    turn = dx * dy[_NEXT_CORNER] - dy * dx[_NEXT_CORNER]
    convex: Bools = (turn.min(axis=0) > 0) | (turn.max(axis=0) < 0)
    return convex


class _Quadrilaterals(Regions):
    def intersection(self, needed: Floats) -> Floats:
        first, second, area = self.predictions.detail, self.objects.detail, np.empty(len(needed))
        is_convex = _is_convex(first) & _is_convex(second)
        for batch in np.array_split(np.flatnonzero(is_convex), len(needed) // _PAIRS_AT_ONCE + 1):
            area[batch] = _shared_area(first.take(batch, axis=0), second.take(batch, axis=0), needed.take(batch))
        if len(not_convex := np.flatnonzero(~is_convex)):
            from detect_eval.geometry import polygons

            area[not_convex] = polygons.repaired_intersections(first[not_convex], second[not_convex])
        return area


def _shared_area(first: Floats, second: Floats, needed: Floats) -> Floats:
    """Return the intersection of each pair of convex quadrilaterals. One under `needed` may be returned as 0."""
    # Use two sides of the second as the axes. Then even a thin box is about square, so envelopes give a tight bound.
    origin = second[:, 0].T
    (ux, uy), (vx, vy) = second[:, 1].T - origin, second[:, 3].T - origin
    scale = np.abs(ux * vy - uy * vx)
    dx, dy = np.concatenate([first, second], axis=1).T - origin[:, None]
    points = np.array([dx * vy - dy * vx, ux * dy - uy * dx]).reshape(2, 2, 4, -1)
    width, height = (points.max(axis=2).min(axis=1) - points.min(axis=2).max(axis=1)).clip(0)
    possible, area = np.flatnonzero(width * height >= needed * scale), np.zeros(len(needed))
    area[possible] = _area_between_sides(*points.take(possible, axis=3)) / scale.take(possible)
    return area


def _area_between_sides(x: Floats, y: Floats) -> Floats:
    """Return the area that two quadrilaterals share, from their corners as (2, 4, pairs).

    On a vertical line each covers an interval, and [a, b] shares with [c, d] half of |a - d| + |b - c| - |a - c| -
    |b - d|. So the shared area is half the signed sum of the areas between each side of one and each of the other.
    Unlike clipping, this has no special case for sides that touch or coincide.

    >>> x, y = np.array([[0, 2, 2, 0], [1, 3, 3, 1]])[..., None], np.array([[0, 0, 2, 2], [1, 1, 5, 5]])[..., None]
    >>> _area_between_sides(1.0 * x, 1.0 * y).tolist()
    [1.0]
    """
    run, rise = x[:, _NEXT_CORNER] - x, y[:, _NEXT_CORNER] - y
    slope = np.divide(rise, run, out=np.zeros_like(run), where=run != 0)
    low, high = np.minimum(x, x[:, _NEXT_CORNER]), np.maximum(x, x[:, _NEXT_CORNER])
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
    notes: list[Note] = []
    predictions, objects = (_gaussians(source, notes) for source in NamedRows.both(dataset))
    measure = Measure("rotated", "ProbIoU", "ProbIoU", draws="corners")
    return _Gaussians(measure, predictions, objects, dataset.objects.crowd, tuple(notes))


def _gaussians(source: NamedRows, notes: list[Note]) -> Shapes:
    """Return the Gaussians with the mean and covariance of the smallest rectangle around each shape."""
    # ProbIoU's epsilon is meant for pixels, so normalised coordinates are scaled to a typical image.
    corners = _quadrilaterals(source, notes).detail * (1 if source.dataset.in_pixels else _TYPICAL_IMAGE_SIDE)
    u, v, diagonal = (corners[:, corner] - corners[:, 0] for corner in (1, 3, 2))
    skew = np.abs((u * v).sum(axis=1)) + np.square(diagonal - u - v).sum(axis=1)
    if len(skewed := np.flatnonzero(skew > 1e-12 * np.square(diagonal).sum(axis=1))):
        from detect_eval.geometry import polygons

        corners[skewed] = polygons.smallest_rectangles(None, corners[skewed])
    (ux, uy), (vx, vy) = ((corners[:, corner] - corners[:, 0]).T for corner in (1, 3))
    covariance = np.column_stack([ux * ux + vx * vx, uy * uy + vy * vy, ux * uy + vx * vy]) / 12
    return Shapes(envelope(corners), np.abs(ux * vy - uy * vx), covariance)


class _Gaussians(Geometry):
    """ProbIoU (Murrugarra-Llerena et al., 2021): one minus the Hellinger distance between two Gaussians.

    A shape's `detail` is the variance of x, the variance of y, and their covariance.
    """

    def reach(self, axis: int, minimum: float) -> Floats:
        furthest = -math.log(max(minimum * (2 - minimum), 1e-300))
        variance = self.objects.detail[:, axis] + self.predictions.detail[:, axis].max()
        return np.asarray(np.sqrt(4.001 * furthest * variance))

    def similarity(self, minimum: float) -> Floats:
        both, eps = (self.predictions, self.objects), 1e-7
        dx, dy = np.subtract(*(shapes.box[:, :2] + shapes.box[:, 2:] / 2 for shapes in both)).T
        a, b, c = (self.predictions.detail + self.objects.detail).T
        determinant = (a * b - c * c).clip(0)
        mean_term = (a * dy * dy + b * dx * dx - 2 * c * dx * dy) / (4 * (determinant + eps))
        covariance_term = np.log(determinant / (self.predictions.area * self.objects.area / 36 + eps) + eps) / 2
        bhattacharyya = (mean_term + covariance_term).clip(eps, 100)
        return np.asarray(1 - np.sqrt(1 - np.exp(-bhattacharyya) + eps))
