"""Exact polygon IoU, computed by shapely."""

from typing import Any

import numpy as np
import shapely

from detect_eval.arrays import Anything, Bools, Floats
from detect_eval.data.dataset import Dataset, Objects
from detect_eval.geometry.segments import NamedRows, Rings, corners_of, traced
from detect_eval.geometry.shapes import Geometry, Measure, Regions, Shapes
from detect_eval.messages import Note, Option, info, warning


def polygon_geometry(dataset: Dataset) -> Geometry:
    notes: list[Note] = []
    predictions, objects = (polygon_shapes(source, notes) for source in NamedRows.both(dataset))
    return _Polygons(Measure("polygon", "polygon IoU"), predictions, objects, dataset.objects.crowd, tuple(notes))


class _Polygons(Regions):
    def intersection(self, needed: Floats) -> Floats:
        return np.asarray(shapely.area(shapely.intersection(self.predictions.detail, self.objects.detail)))


def polygon_shapes(source: NamedRows, notes: list[Note]) -> Shapes:
    rows = source.rows
    given = source.segments()
    polygons = np.full(len(rows), shapely.Polygon(), object)

    only_box = np.setdiff1d(np.arange(len(rows)), [*given.outlines, *given.rows])
    polygons[only_box] = shapely.polygons(corners_of(rows)[only_box])
    if len(only_box) and rows.corners is None:
        notes.append(source.boxes_used(len(only_box), "polygon"))
    # COCO stores crowds as masks even where all else is a polygon. Tracing is too slow for more than those.
    for index, row in enumerate(given.rows.tolist()):
        if not (isinstance(rows, Objects) and rows.crowd[row]):
            problem = "it is an RLE mask, not a polygon. Pass "
            raise source.error(row, problem, Option("geometry", "mask"), ".", code="mask-not-polygon")
        polygons[row] = traced(given.masks, index)

    rings = Rings.of(given.outlines, source)
    ring_of_point = np.repeat(np.arange(len(rings.row)), np.diff(rings.edges))
    parts = np.asarray(shapely.polygons(shapely.linearrings(rings.points, indices=ring_of_point)), object)
    if len(parts):
        shapely.multipolygons(parts, indices=rings.row, out=polygons)

    invalid = ~shapely.is_valid(polygons)
    polygons[invalid] = _repaired(polygons[invalid])
    area = shapely.area(polygons)
    _note_faults(source, invalid, area, notes)
    bounds = np.nan_to_num(shapely.bounds(polygons))
    bounds[:, 2:] -= bounds[:, :2]
    return Shapes(bounds, area, polygons)


def _note_faults(source: NamedRows, invalid: Bools, area: Floats, notes: list[Note]) -> None:
    if crossing := np.count_nonzero(invalid & (area > 0)):
        text = f"Repaired {crossing:,} of the {source.noun}s' polygons, which cross or touch themselves."
        notes.append(info("polygons-repaired", text))
    if flat := np.count_nonzero(area == 0):
        text = f"{flat:,} of {len(source.rows):,} {source.noun}s have a polygon with no area, which matches nothing."
        notes.append(warning("empty-shapes", text))


def _repaired(polygons: Any) -> Anything:
    """Return valid shapes that cover what the outlines enclose."""
    return np.asarray(shapely.make_valid(polygons, method="structure", keep_collapsed=False), object)


def repaired_areas(corners: Floats, source: NamedRows, notes: list[Note]) -> Floats:
    """Return the areas of quadrilaterals that may cross themselves or be flat."""
    as_drawn = np.asarray(shapely.polygons(corners), object)
    area: Floats = shapely.area(_repaired(as_drawn))
    _note_faults(source, ~shapely.is_valid(as_drawn), area, notes)
    return area


def repaired_intersections(first: Floats, second: Floats) -> Floats:
    """Return the area that each pair of quadrilaterals shares. They may be concave, or cross themselves."""
    one, other = _repaired(shapely.polygons(first)), _repaired(shapely.polygons(second))
    return np.asarray(shapely.area(shapely.intersection(one, other)))


def smallest_rectangles(shapes: Anything | None, corners: Floats) -> Floats:
    """Return the smallest rotated rectangle around each shape, or around its `corners`. Flat ones are unchanged."""
    around = shapely.oriented_envelope(shapely.multipoints(corners) if shapes is None else shapes)
    outline, fitted = np.asarray(shapely.get_exterior_ring(around), object), corners.copy()
    solid = shapely.get_num_coordinates(outline) == 5
    fitted[solid] = shapely.get_coordinates(outline[solid]).reshape(-1, 5, 2)[:, :4]
    return fitted
