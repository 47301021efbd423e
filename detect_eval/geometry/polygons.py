"""Rotated boxes and polygons: true IoU through shapely."""

from typing import Any

import numpy as np
import shapely

from detect_eval.arrays import Anything, Bools, Floats
from detect_eval.data.dataset import Dataset, Objects
from detect_eval.geometry.outlines import traced
from detect_eval.geometry.segments import Rings, Side, corners_of, decoded, is_outline
from detect_eval.geometry.shapes import Geometry, Shapes


def polygon_geometry(dataset: Dataset, name: str) -> Geometry:
    """The "rotated" or the "polygon" geometry."""
    notes: list[str] = []
    shapes_of = _rotated if name == "rotated" else _polygons
    predictions, objects = (shapes_of(side, notes) for side in Side.both(dataset))
    return Geometry(name, predictions, objects, dataset.objects.crowd, _overlap, tuple(notes))


def _overlap(pairs: Geometry) -> Floats:
    first, second = (_as_polygons(shapes.detail) for shapes in (pairs.predictions, pairs.objects))
    return np.minimum(pairs.overlap_from(shapely.area(shapely.intersection(first, second))), 1)


def _as_polygons(detail: Anything | Floats | None) -> Anything:
    """Corners stay numbers until a pair needs them, which nine predictions in ten never do."""
    assert detail is not None
    if detail.dtype == object:
        return np.asarray(detail, object)
    corners = np.asarray(detail, np.float64)
    polygons = np.asarray(shapely.polygons(corners), object)
    odd = ~_is_convex(corners)
    polygons[odd] = _repaired(polygons[odd])
    return polygons


def _is_convex(corners: Floats) -> Bools:
    """Per quadrilateral: every corner turns the same way."""
    x, y = (np.ascontiguousarray(corners[:, :, axis].T) for axis in (0, 1))
    following = [1, 2, 3, 0]
    dx, dy = x[following] - x, y[following] - y
    turn = dx * dy[following] - dy * dx[following]
    convex: Bools = (turn.min(axis=0) > 0) | (turn.max(axis=0) < 0)
    return convex


def _repaired(polygons: Anything) -> Anything:
    """Valid shapes that cover what the outlines enclose."""
    return np.asarray(shapely.make_valid(polygons, method="structure", keep_collapsed=False), object)


def _rotated(side: Side, notes: list[str]) -> Shapes:
    rows = side.rows
    corners = corners_of(rows)
    if rows.corners is None and rows.segments is not None:
        polygons = _as_polygons(_polygons(side, notes).detail)
        outline = shapely.get_exterior_ring(shapely.oriented_envelope(polygons))
        solid = np.flatnonzero(shapely.get_num_coordinates(outline) == 5)
        corners[solid] = shapely.get_coordinates(outline[solid]).reshape(-1, 5, 2)[:, :4]
        notes.append(f"The {side.noun}s are not rotated boxes, so each is the smallest rectangle around its outline.")
    elif rows.corners is None and len(rows):
        notes.append(f"The {side.noun}s are upright boxes, and are compared as such with the other side's shapes.")

    (ax, ay), (bx, by) = ((corners[:, first + 2] - corners[:, first]).T for first in (0, 1))
    area = np.abs(ax * by - ay * bx) / 2
    odd = np.flatnonzero(~_is_convex(corners))
    if len(odd):
        as_drawn = np.asarray(shapely.polygons(corners[odd]), object)
        area[odd] = shapely.area(_repaired(as_drawn))
        _note_faults(side, ~shapely.is_valid(as_drawn), area[odd], notes)
    if rows.corners is not None:
        return Shapes(rows.box, area, corners)
    low = corners.min(axis=1)
    return Shapes(np.hstack([low, corners.max(axis=1) - low]), area, corners)


def _polygons(side: Side, notes: list[str]) -> Shapes:
    rows = side.rows
    segments = [] if rows.segments is None else [decoded(segment) for segment in rows.segments]
    outlines = {row: segment for row, segment in enumerate(segments) if is_outline(segment)}
    coded = {row: segment for row, segment in enumerate(segments) if isinstance(segment, dict)}
    polygons = np.full(len(rows), shapely.Polygon(), object)

    plain = np.setdiff1d(np.arange(len(rows)), [*outlines, *coded])
    polygons[plain] = shapely.polygons(corners_of(rows)[plain])
    if len(plain) and rows.corners is None:
        notes.append(f"{len(plain):,} of {len(rows):,} {side.noun}s have no polygon, so their boxes stand in.")
    if coded:
        polygons[list(coded)] = _crowd_outlines(coded, side)

    rings = Rings.of(outlines, side)
    ring_of_point = np.repeat(np.arange(len(rings.row)), np.diff(rings.edges))
    parts = np.asarray(shapely.polygons(shapely.linearrings(rings.points, indices=ring_of_point)), object)
    if len(parts):
        shapely.multipolygons(parts, indices=rings.row, out=polygons)

    invalid = ~shapely.is_valid(polygons)
    polygons[invalid] = _repaired(polygons[invalid])
    area = shapely.area(polygons)
    _note_faults(side, invalid, area, notes)
    bounds = np.nan_to_num(shapely.bounds(polygons))
    bounds[:, 2:] -= bounds[:, :2]
    return Shapes(bounds, area, polygons)


def _crowd_outlines(coded: dict[int, Any], side: Side) -> list[Any]:
    """COCO stores crowds as masks even where all else is a polygon. Tracing is too slow for more than those."""
    from detect_eval.geometry.masks import checked_codes

    for row in coded:
        if not (isinstance(side.rows, Objects) and side.rows.crowd[row]):
            raise side.error(row, "it is a run-length mask, not a polygon. Use --geometry mask.")
    return [traced(code) for code in checked_codes(coded, side).values()]


def _note_faults(side: Side, invalid: Bools, area: Floats, notes: list[str]) -> None:
    if crossing := np.count_nonzero(invalid & (area > 0)):
        notes.append(f"Self-crossing outlines, taken as all that they enclose: {crossing:,} among the {side.noun}s.")
    if flat := np.count_nonzero(area == 0):
        notes.append(f"Outlines that enclose no area, and so match nothing: {flat:,} among the {side.noun}s.")
