"""Rotated boxes and polygons: true IoU through shapely."""

import math
from typing import Any

import numpy as np
import shapely

from detect_eval.arrays import Anything, Bools, Floats, Ints, starts_run
from detect_eval.data.boxes import envelope
from detect_eval.data.dataset import Dataset, Objects
from detect_eval.geometry.segments import Rings, Side, corners_of, traced
from detect_eval.geometry.shapes import Geometry, Measure, Regions, Shapes
from detect_eval.messages import Aside


def rotated_geometry(dataset: Dataset) -> Geometry:
    notes: list[str] = []
    predictions, objects = (_rotated(side, notes) for side in Side.both(dataset))
    measure = Measure("rotated", "rotated-box IoU", draws="corners")
    return _Quadrilaterals(measure, predictions, objects, dataset.objects.crowd, tuple(notes))


def polygon_geometry(dataset: Dataset) -> Geometry:
    notes: list[str] = []
    predictions, objects = (_polygons(side, notes) for side in Side.both(dataset))
    return _Polygons(Measure("polygon", "polygon IoU"), predictions, objects, dataset.objects.crowd, tuple(notes))


class _Quadrilaterals(Regions):
    """They stay numbers until a pair needs them, which nine predictions in ten never do."""

    def intersection(self, needed: Floats) -> Floats:
        return shared_area(self.predictions.detail, self.objects.detail, needed)


def gaussian_geometry(dataset: Dataset) -> Geometry:
    """Rotated boxes by ProbIoU, as Ultralytics compares them."""
    notes: list[str] = []

    def gaussians(side: Side) -> Shapes:
        corners = _rotated(side, notes).detail.copy()
        u, v, diagonal = (corners[:, corner] - corners[:, 0] for corner in (1, 3, 2))
        skew = np.abs((u * v).sum(axis=1)) + np.square(diagonal - u - v).sum(axis=1)
        skewed = np.flatnonzero(skew > 1e-12 * np.square(diagonal).sum(axis=1))
        _fit_rectangles(corners, skewed, shapely.multipoints(corners[skewed]))
        # The formula's guard against division by zero is made for pixels.
        scale = 1 if dataset.in_pixels else 640
        (ux, uy), (vx, vy) = (scale * (corners[:, corner] - corners[:, 0]).T for corner in (1, 3))
        covariance = np.column_stack([ux * ux + vx * vx, uy * uy + vy * vy, ux * uy + vx * vy]) / 12
        return Shapes(scale * envelope(corners), np.abs(ux * vy - uy * vx), covariance)

    predictions, objects = map(gaussians, Side.both(dataset))
    measure = Measure("rotated", "ProbIoU", "ProbIoU", draws="corners")
    return _Gaussians(measure, predictions, objects, dataset.objects.crowd, tuple(notes))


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


class _Polygons(Regions):
    def intersection(self, needed: Floats) -> Floats:
        return np.asarray(shapely.area(shapely.intersection(self.predictions.detail, self.objects.detail)))


def _rotated(side: Side, notes: list[str]) -> Shapes:
    rows = side.rows
    corners = corners_of(rows)
    if rows.corners is None and rows.segments is not None:
        _fit_rectangles(corners, np.arange(len(rows)), _polygons(side, notes).detail)
        notes.append(f"The {side.noun}s are not rotated boxes, so each is the smallest rectangle around its outline.")
    elif rows.corners is None and len(rows):
        notes.append(f"The {side.noun}s are upright boxes, and are compared as such with the other side's shapes.")

    (ax, ay), (bx, by) = ((corners[:, first + 2] - corners[:, first]).T for first in (0, 1))
    area = np.abs(ax * by - ay * bx) / 2
    odd = np.flatnonzero(~is_convex(corners))
    if len(odd):
        as_drawn = np.asarray(shapely.polygons(corners[odd]), object)
        area[odd] = shapely.area(repaired(as_drawn))
        _note_faults(side, ~shapely.is_valid(as_drawn), area[odd], notes)
    if rows.corners is not None:
        return Shapes(rows.box, area, corners)
    return Shapes(envelope(corners), area, corners)


def _fit_rectangles(corners: Floats, rows: Ints, shapes: Any) -> None:
    """Give the rows the smallest rectangle around their shapes, where that has an area."""
    outline = np.asarray(shapely.get_exterior_ring(shapely.oriented_envelope(shapes)), object)
    solid = shapely.get_num_coordinates(outline) == 5
    corners[rows[solid]] = shapely.get_coordinates(outline[solid]).reshape(-1, 5, 2)[:, :4]


def _polygons(side: Side, notes: list[str]) -> Shapes:
    rows = side.rows
    given = side.segments()
    polygons = np.full(len(rows), shapely.Polygon(), object)

    plain = np.setdiff1d(np.arange(len(rows)), [*given.outlines, *given.rows])
    polygons[plain] = shapely.polygons(corners_of(rows)[plain])
    if len(plain) and rows.corners is None:
        notes.append(f"{len(plain):,} of {len(rows):,} {side.noun}s have no polygon, so their boxes stand in.")
    # COCO stores crowds as masks even where all else is a polygon. Tracing is too slow for more than those.
    for row, mask in zip(given.rows.tolist(), given.masks, strict=True):
        if not (isinstance(rows, Objects) and rows.crowd[row]):
            raise side.error(row, "it is a run-length mask, not a polygon. Use --geometry mask.")
        polygons[row] = traced(mask)

    rings = Rings.of(given.outlines, side)
    ring_of_point = np.repeat(np.arange(len(rings.row)), np.diff(rings.edges))
    parts = np.asarray(shapely.polygons(shapely.linearrings(rings.points, indices=ring_of_point)), object)
    if len(parts):
        shapely.multipolygons(parts, indices=rings.row, out=polygons)

    invalid = ~shapely.is_valid(polygons)
    polygons[invalid] = repaired(polygons[invalid])
    area = shapely.area(polygons)
    _note_faults(side, invalid, area, notes)
    bounds = np.nan_to_num(shapely.bounds(polygons))
    bounds[:, 2:] -= bounds[:, :2]
    return Shapes(bounds, area, polygons)


def _note_faults(side: Side, invalid: Bools, area: Floats, notes: list[str]) -> None:
    if crossing := np.count_nonzero(invalid & (area > 0)):
        notes.append(
            Aside(f"Outlines that cross or touch themselves were mended: {crossing:,} among the {side.noun}s.")
        )
    if flat := np.count_nonzero(area == 0):
        notes.append(f"Outlines that enclose no area, and so match nothing: {flat:,} among the {side.noun}s.")


# The area that two quadrilaterals share.
# shapely clips by an upright rectangle several times faster than it intersects two polygons. A perspective map keeps
# lines straight and can send any convex quadrilateral to the unit square, so most pairs are clipped there.

_FOLLOWING = [1, 2, 3, 0]
# Pairs whose map would squeeze more than this, or which touch more nearly than this, are intersected as they are.
_LEAST_WEIGHT = 0.1
_CLEARANCE = 1e-7


def is_convex(corners: Floats) -> Bools:
    """Per quadrilateral of (N, 4, 2): every corner turns the same way."""
    x, y = np.ascontiguousarray(corners.T)
    dx, dy = x[_FOLLOWING] - x, y[_FOLLOWING] - y
    turn = dx * dy[_FOLLOWING] - dy * dx[_FOLLOWING]
    convex: Bools = (turn.min(axis=0) > 0) | (turn.max(axis=0) < 0)
    return convex


def repaired(polygons: Anything) -> Anything:
    """Valid shapes that cover what the outlines enclose."""
    return np.asarray(shapely.make_valid(polygons, method="structure", keep_collapsed=False), object)


def as_polygons(corners: Floats) -> Anything:
    polygons = np.asarray(shapely.polygons(corners), object)
    odd = ~is_convex(corners)
    polygons[odd] = repaired(polygons[odd])
    return polygons


def shared_area(first: Floats, second: Floats, needed: Floats) -> Floats:
    """Per pair of corners, each (N, 4, 2). May be 0 where it is less than `needed`."""
    area = np.full(len(first), np.nan)
    convex = np.flatnonzero(is_convex(first) & is_convex(second))
    with np.errstate(all="ignore"):
        area[convex] = _clipped_area(first.take(convex, axis=0), second.take(convex, axis=0), needed[convex])
    rest = np.flatnonzero(np.isnan(area))
    area[rest] = shapely.area(shapely.intersection(as_polygons(first[rest]), as_polygons(second[rest])))
    return area


def _clipped_area(subject: Floats, window: Floats, needed: Floats) -> Floats:
    """The shared area of convex pairs; NaN where clipping would not be sound."""
    # In the frame (s, t) the window's corners are (0, 0), (1, 0), (a, b) and (0, 1).
    origin = window[:, 0].T
    (ux, uy), (vx, vy) = window[:, 1].T - origin, window[:, 3].T - origin
    frame_area = ux * vy - uy * vx
    dx, dy = np.concatenate([subject, window[:, 2:3]], axis=1).T - origin[:, None]
    (*s, a), (*t, b) = (dx * vy - dy * vx) / frame_area, (ux * dy - uy * dx) / frame_area
    # Envelopes are much tighter in this frame than in the image's.
    spans = (np.minimum(np.max(own, 0), np.maximum(far, 1)) - np.min(own, 0).clip(0) for own, far in ((s, a), (t, b)))
    hopeful = math.prod(span.clip(0) for span in spans) * np.abs(frame_area) >= needed

    # The map to (x, y) leaves three of those corners in place and sends (a, b) to (1, 1).
    k = a + b - 1
    weight = 1 - (a - k) * s / a - (b - k) * t / b
    x, y = k * s / (a * weight), k * t / (b * weight)
    gentle = np.minimum.reduce([a, b, k, *weight]) > _LEAST_WEIGHT
    sound = np.flatnonzero(hopeful & gentle & _clears_the_square(x, y))

    closed = np.stack([x, y]).T.take(sound, axis=0)[:, [0, *_FOLLOWING]].reshape(-1, 2)
    rings = np.arange(len(sound) + 1)
    polygons = shapely.from_ragged_array(shapely.GeometryType.POLYGON, closed, (5 * rings, rings))
    points, ring = shapely.get_coordinates(shapely.clip_by_rect(polygons, 0, 0, 1, 1), return_index=True)

    # Back to the frame, where areas are in proportion, for the shoelace formula.
    (x, y), (a, b, k) = points.T, np.stack([a, b, k]).take(sound.take(ring), axis=1)
    weight = k + (a - k) * x + (b - k) * y
    back_s, back_t = a * x / weight, b * y / weight
    twice = (back_s[:-1] * back_t[1:] - back_s[1:] * back_t[:-1]) * ~starts_run(ring)[1:]
    area = np.where(hopeful, np.nan, 0.0)
    area[sound] = np.abs(np.bincount(ring[1:], twice, minlength=len(sound)) * frame_area.take(sound)) / 2
    return area


def _clears_the_square(x: Floats, y: Floats) -> Bools:
    """Per quadrilateral of (4, N): no corner of it or of the unit square is on the line of a side of the other."""
    dx, dy = x[_FOLLOWING] - x, y[_FOLLOWING] - y
    side_of_origin = dy * x - dx * y
    distances = [x, x - 1, y, y - 1, side_of_origin, side_of_origin - dy, side_of_origin + dx, side_of_origin + dx - dy]
    clear: Bools = np.abs(np.concatenate(distances)).min(axis=0) > _CLEARANCE
    return clear
