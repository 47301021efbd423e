"""Bring one side's boxes, corners and outlines into the common coordinates."""

from dataclasses import replace
from typing import Any, TypeVar

import msgspec
import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data.boxes import to_xywh
from detect_eval.data.dataset import Detections, Objects, Rows
from detect_eval.data.layouts import move_score
from detect_eval.options.layout import Layout

AnyRows = TypeVar("AnyRows", bound=Rows)


def with_score_placed(rows: AnyRows, read_as: Layout, layout: Layout) -> AnyRows:
    """Rows of text that were read with the score in one place, with it in the layout's."""
    if not isinstance(rows, Detections) or read_as.score in (None, layout.score):
        return rows
    box, score = move_score(rows.box, rows.score, read_as.score, layout.score)
    changes: dict[str, Any] = {"box": box, "score": score}
    return replace(rows, **changes)


def in_common_coordinates(rows: AnyRows, layout: Layout, sizes: Floats | None) -> AnyRows:
    """Boxes as left, top, width and height; in pixels if there are sizes, which `rows.image` indexes."""
    box = to_xywh(rows.box, layout.order)
    if not layout.normalised or (sizes is None and rows.segments is None):
        return replace(rows, box=box)
    scale = np.ones_like(box) if sizes is None else np.tile(sizes, 2).take(rows.image, axis=0)
    changes: dict[str, Any] = {}
    if rows.corners is not None:
        changes["corners"] = rows.corners * scale[:, None, :2]
    if rows.segments is not None:
        changes["segments"] = np.fromiter(map(_scaled_outline, rows.segments, scale[:, :2]), object, len(rows))
    if isinstance(rows, Objects) and rows.area is not None:
        changes["area"] = np.where(rows.area <= 1, rows.area * scale[:, 0] * scale[:, 1], rows.area)
    return replace(rows, box=np.multiply(box, scale, out=scale), **changes)


def _scaled_outline(segment: Any, size: Floats) -> Any:
    """Run-length codes are in pixels already. A broken outline is left for the geometry to refuse."""
    try:
        rings = msgspec.json.decode(segment) if isinstance(segment, msgspec.Raw) else segment
        if not isinstance(rings, list):
            return segment
        return [(np.asarray(ring, np.float64).reshape(-1, 2) * size).ravel().tolist() for ring in rings]
    except (ValueError, TypeError, msgspec.MsgspecError):
        return segment
