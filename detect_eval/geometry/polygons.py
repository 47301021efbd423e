"""Polygons, by true IoU through shapely."""

from typing import Any

import numpy as np
import shapely

from detect_eval.arrays import Anything, Bools, Floats
from detect_eval.data.dataset import Dataset, Objects
from detect_eval.geometry.segments import Rings, Side, corners_of, traced
from detect_eval.geometry.shapes import Geometry, Measure, Regions, Shapes
from detect_eval.messages import Aside


def polygon_geometry(dataset: Dataset) -> Geometry:
    notes: list[str] = []
    predictions, objects = (polygon_shapes(side, notes) for side in Side.both(dataset))
    return _Polygons(Measure("polygon", "polygon IoU"), predictions, objects, dataset.objects.crowd, tuple(notes))


class _Polygons(Regions):
    def intersection(self, needed: Floats) -> Floats:
        return np.asarray(shapely.area(shapely.intersection(self.predictions.detail, self.objects.detail)))


def polygon_shapes(side: Side, notes: list[str]) -> Shapes:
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
    polygons[invalid] = _mended(polygons[invalid])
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


def _mended(polygons: Any) -> Anything:
    """Valid shapes that cover what the outlines enclose."""
    return np.asarray(shapely.make_valid(polygons, method="structure", keep_collapsed=False), object)


def mended_areas(corners: Floats, side: Side, notes: list[str]) -> Floats:
    """Of quadrilaterals that may cross themselves or be flat."""
    as_drawn = np.asarray(shapely.polygons(corners), object)
    area: Floats = shapely.area(_mended(as_drawn))
    _note_faults(side, ~shapely.is_valid(as_drawn), area, notes)
    return area


def mended_intersections(first: Floats, second: Floats) -> Floats:
    """The area that each pair of such quadrilaterals shares."""
    one, other = _mended(shapely.polygons(first)), _mended(shapely.polygons(second))
    return np.asarray(shapely.area(shapely.intersection(one, other)))


def smallest_rectangles(shapes: Anything | None, corners: Floats) -> Floats:
    """The smallest rectangle around each shape, or else around its `corners`. A flat one keeps those."""
    around = shapely.oriented_envelope(shapely.multipoints(corners) if shapes is None else shapes)
    outline, fitted = np.asarray(shapely.get_exterior_ring(around), object), corners.copy()
    solid = shapely.get_num_coordinates(outline) == 5
    fitted[solid] = shapely.get_coordinates(outline[solid]).reshape(-1, 5, 2)[:, :4]
    return fitted
