"""COCO segmentations: rings of points, or run-length codes."""

from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data.dataset import Rows


def decoded_segments(rows: Rows) -> list[Any]:
    """Per row: a list of rings, a run-length dict, or something false where the row has neither."""
    if rows.segments is None:
        return [None] * len(rows)
    decode = msgspec.json.Decoder().decode
    return [
        (decode(segment) if segment else None) if type(segment) is msgspec.Raw else segment for segment in rows.segments
    ]


def corners_of(rows: Rows) -> Floats:
    """(N, 4, 2): the rows' rotated corners, or else those of their boxes."""
    if rows.corners is not None:
        return rows.corners
    unit_square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    return rows.box[:, None, :2] + rows.box[:, None, 2:] * unit_square


def usable_rings(segment: Any) -> list[Floats]:
    """The rings, each (points, 2), that have three points or more. Raises ValueError or TypeError if malformed."""
    if len(segment) and np.ndim(segment[0]) == 0:
        segment = [segment]
    rings = [np.asarray(ring, np.float64).reshape(-1, 2) for ring in segment]
    if not all(np.isfinite(ring).all() for ring in rings):
        raise ValueError("a coordinate is not a finite number")
    return [ring for ring in rings if len(ring) >= 3]
