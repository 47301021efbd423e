"""What to draw for a row: the shape that its geometry compares."""

from dataclasses import dataclass, field

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data.boxes import upright_corners
from detect_eval.data.dataset import Objects, Rows
from detect_eval.data.run_lengths import BAD_CODE, Codes, RunLengths, decoded
from detect_eval.geometry.segments import Rings, corners_of, traced
from detect_eval.geometry.shapes import Measure
from detect_eval.messages import InputError


@dataclass(frozen=True, eq=False)
class Drawing:
    """In the data set's coordinates."""

    rings: list[Floats] = field(default_factory=list)
    """Closed outlines, each (points, 2), without the first point again at the end. A hole is a ring too."""
    points: Floats = field(default_factory=lambda: np.zeros((0, 2)))
    """(N, 2): keypoints, or a centre."""
    skeleton: Floats = field(default_factory=lambda: np.zeros((0, 2, 2)))
    """(N, 2, 2): lines between points."""


def drawing(measure: Measure, rows: Rows, row: int) -> Drawing:
    one = rows.take(slice(row, row + 1))
    if measure.draws == "boxes":
        return Drawing([upright_corners(one.box)[0]])
    if measure.draws == "keypoints":
        return _pose(measure, one)
    if measure.draws == "centres":
        return _centre(measure, one)
    as_given = measure.draws == "corners" and one.corners is not None
    segment = None if as_given or one.segments is None else decoded(one.segments[0])
    if isinstance(segment, RunLengths):
        import shapely

        counts = Codes.checked([segment], lambda _: InputError(BAD_CODE)).counts[0]
        rings = shapely.get_rings(shapely.get_parts(traced(counts, segment.size[0])))
        return Drawing([shapely.get_coordinates(ring)[:-1] for ring in rings])
    return Drawing([corners_of(one)[0]] if segment is None else Rings.parse({0: segment}).split())


def _pose(measure: Measure, one: Rows) -> Drawing:
    """Where no line ties the points together, the box does."""
    assert one.keypoints is not None
    points, flags = one.keypoints[0, :, :2], one.keypoints[0, :, 2]
    # A prediction's flags count for nothing, but detectors put a point that they did not find at the origin.
    shown = flags > 0 if isinstance(one, Objects) else points.any(axis=1)
    ends = np.array(measure.skeleton, np.int64).reshape(-1, 2)
    lines = points[ends[shown[ends].all(axis=1)]]
    return Drawing([] if len(lines) else [upright_corners(one.box)[0]], points[shown], lines)


def _centre(measure: Measure, one: Rows) -> Drawing:
    """An object has the circle in which a prediction must lie, and a crowd its box."""
    centre = one.box[:, :2] + one.box[:, 2:] / 2
    if not isinstance(one, Objects):
        return Drawing(points=centre)
    if one.crowd[0]:
        return Drawing([upright_corners(one.box)[0]])
    angle = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    return Drawing([centre + measure.radius * np.column_stack([np.cos(angle), np.sin(angle)])], centre)
