"""Any row's shape as rings of points, for drawing."""

from typing import Any

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data.boxes import upright_corners
from detect_eval.data.dataset import Rows
from detect_eval.data.run_lengths import BAD_CODE, Codes, RunLengths, decoded, rectangles
from detect_eval.errors import InputError
from detect_eval.geometry.segments import Rings, corners_of


def outlines(rows: Rows, row: int, geometry_name: str) -> list[Floats]:
    """The rings, each (points, 2), of the shape that this geometry compares."""
    one = rows.take(slice(row, row + 1))
    if geometry_name == "box":
        return [upright_corners(one.box)[0]]
    as_given = geometry_name == "rotated" and one.corners is not None
    segment = None if as_given or one.segments is None else decoded(one.segments[0])
    if isinstance(segment, RunLengths):
        import shapely

        counts = Codes.checked([segment], lambda _: InputError(BAD_CODE)).counts[0]
        rings = shapely.get_rings(shapely.get_parts(traced(counts, segment.size[0])))
        return [shapely.get_coordinates(ring)[:-1] for ring in rings]
    return [corners_of(one)[0]] if segment is None else Rings.parse({0: segment}).split()


def traced(counts: bytes, height: int) -> Any:
    """A checked run-length code as the shapely shape that covers exactly its pixels."""
    import shapely

    left, top, right, bottom = rectangles(counts, height).T
    return shapely.simplify(shapely.union_all(np.atleast_1d(shapely.box(left, top, right, bottom))), 0)
