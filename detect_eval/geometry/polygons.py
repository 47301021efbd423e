"""Rotated boxes and polygons: true IoU through shapely."""

from typing import Any

import numpy as np
import shapely

from detect_eval.arrays import Bools, Floats
from detect_eval.data.boxes import envelope
from detect_eval.data.dataset import Dataset, Objects
from detect_eval.data.run_lengths import RunLengths
from detect_eval.geometry.outlines import traced
from detect_eval.geometry.quadrilaterals import is_convex, repaired, shared_area
from detect_eval.geometry.segments import Rings, Side, corners_of
from detect_eval.geometry.shapes import Geometry, Shapes


def polygon_geometry(dataset: Dataset, name: str) -> Geometry:
    """The "rotated" or the "polygon" geometry."""
    notes: list[str] = []
    shapes_of = _rotated if name == "rotated" else _polygons
    predictions, objects = (shapes_of(side, notes) for side in Side.both(dataset))
    return Geometry(name, predictions, objects, dataset.objects.crowd, _overlap, tuple(notes))


def _overlap(pairs: Geometry, needed: Floats) -> Floats:
    first, second = pairs.predictions.detail, pairs.objects.detail
    assert first is not None and second is not None
    # Rotated boxes stay numbers until a pair needs them, which nine predictions in ten never do.
    shared = (
        shared_area(first, second, needed)
        if pairs.name == "rotated"
        else shapely.area(shapely.intersection(first, second))
    )
    return np.minimum(pairs.overlap_from(shared), 1)


def _rotated(side: Side, notes: list[str]) -> Shapes:
    rows = side.rows
    corners = corners_of(rows)
    if rows.corners is None and rows.segments is not None:
        polygons = np.asarray(_polygons(side, notes).detail, object)
        outline = shapely.get_exterior_ring(shapely.oriented_envelope(polygons))
        solid = np.flatnonzero(shapely.get_num_coordinates(outline) == 5)
        corners[solid] = shapely.get_coordinates(outline[solid]).reshape(-1, 5, 2)[:, :4]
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


def _polygons(side: Side, notes: list[str]) -> Shapes:
    rows = side.rows
    outlines, coded = side.segments()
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
    polygons[invalid] = repaired(polygons[invalid])
    area = shapely.area(polygons)
    _note_faults(side, invalid, area, notes)
    bounds = np.nan_to_num(shapely.bounds(polygons))
    bounds[:, 2:] -= bounds[:, :2]
    return Shapes(bounds, area, polygons)


def _crowd_outlines(coded: dict[int, RunLengths], side: Side) -> list[Any]:
    """COCO stores crowds as masks even where all else is a polygon. Tracing is too slow for more than those."""
    for row in coded:
        if not (isinstance(side.rows, Objects) and side.rows.crowd[row]):
            raise side.error(row, "it is a run-length mask, not a polygon. Use --geometry mask.")
    codes = side.checked(coded)
    return [traced(counts, height) for counts, height in zip(codes.counts, codes.size[:, 0], strict=True)]


def _note_faults(side: Side, invalid: Bools, area: Floats, notes: list[str]) -> None:
    if crossing := np.count_nonzero(invalid & (area > 0)):
        notes.append(f"Outlines that cross or touch themselves, and were mended: {crossing:,} among the {side.noun}s.")
    if flat := np.count_nonzero(area == 0):
        notes.append(f"Outlines that enclose no area, and so match nothing: {flat:,} among the {side.noun}s.")
