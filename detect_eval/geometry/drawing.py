"""What to draw for a row: the shape that its geometry compares, in the data set's coordinates."""

from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.data.boxes import upright_corners
from detect_eval.data.dataset import Objects, Rows
from detect_eval.data.masks import Masks
from detect_eval.data.run_lengths import BAD_SEGMENT, Segments
from detect_eval.geometry.segments import Rings, corners_of, traced
from detect_eval.geometry.shapes import Measure
from detect_eval.messages import InputError

_CIRCLE = np.exp(2j * np.pi * np.arange(24) / 24).view(np.float64).reshape(-1, 2)


class Drawing(NamedTuple):
    """What to draw for one row."""

    rings: list[Floats]
    """Closed outlines, each (points, 2), without the first point again at the end. A hole is a ring too."""
    points: Floats
    """(N, 2): keypoints, or a centre."""
    skeleton: Floats
    """(N, 2, 2): lines between points."""


class Drawings(NamedTuple):
    """What to draw for many rows. One that has no ring, mask or point here is drawn as its box."""

    rings: Rings
    coded: Ints
    """The rows that are masks."""
    masks: Masks
    points: Floats
    """(rows, K, 2), with NaN for a point that is not drawn. K is 0 where the geometry has no points."""
    skeleton: Ints
    """(lines, 2): the points that each line joins."""


def drawings(measure: Measure, rows: Rows) -> Drawings:
    uses_corners = measure.draws == "corners" and rows.corners is not None
    is_outlined = measure.draws in ("corners", "outlines")
    segments = rows.segments if is_outlined and not uses_corners else None
    # The evaluation has already parsed these segments, and has refused a bad one with its location.
    given = Segments.of(segments, lambda _: InputError(BAD_SEGMENT, code="bad-segmentation"))
    outlines = given.outlines
    if is_outlined and rows.corners is not None:
        plain = np.setdiff1d(np.arange(len(rows)), [*outlines, *given.rows])
        outlines |= zip(plain.tolist(), corners_of(rows)[plain].reshape(-1, 1, 8).tolist(), strict=True)

    points = np.zeros((len(rows), 0, 2))
    if measure.draws == "keypoints" and rows.keypoints is not None:
        # A prediction's flags are not used, but detectors put a point that they did not find at the origin.
        shown = rows.keypoints[:, :, 2:] > 0 if isinstance(rows, Objects) else rows.keypoints[:, :, :2] != 0
        points = np.where(np.any(shown, axis=2, keepdims=True), rows.keypoints[:, :, :2], np.nan)
    elif measure.draws == "centres":
        points = rows.box[:, None, :2] + rows.box[:, None, 2:] / 2
        if isinstance(rows, Objects):  # Each has the circle in which a prediction must lie, and a crowd only its box.
            circles = points[~rows.crowd] + measure.radius * _CIRCLE
            outlines = dict(
                zip(np.flatnonzero(~rows.crowd).tolist(), circles.reshape(-1, 1, _CIRCLE.size), strict=True)
            )
            points[rows.crowd] = np.nan
    skeleton = np.array(measure.skeleton if points.shape[1] else (), np.int64).reshape(-1, 2)
    return Drawings(Rings.parse(dict(sorted(outlines.items()))), given.rows, given.masks, points, skeleton)


def drawing(measure: Measure, rows: Rows, row: int) -> Drawing:
    one = rows.take(slice(row, row + 1))
    parts = drawings(measure, one)
    rings, points, lines = parts.rings.split(), parts.points[0], parts.points[0][parts.skeleton]
    if len(parts.masks):
        import shapely

        outlines = shapely.get_rings(shapely.get_parts(traced(parts.masks, 0)))
        rings += [shapely.get_coordinates(ring)[:-1] for ring in outlines]
    points, lines = points[~np.isnan(points[:, 0])], lines[~np.isnan(lines).any(axis=(1, 2))]
    # Several points with no line between them need the box to show that they belong together.
    is_boxed = not (rings or len(lines) or len(points) == 1)
    return Drawing([upright_corners(one.box)[0]] if is_boxed else rings, points, lines)
