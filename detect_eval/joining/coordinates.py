"""Convert an input's boxes, corners, keypoints and outlines to the coordinates that both inputs share."""

from dataclasses import replace
from typing import Any, TypeVar

import msgspec
import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.data.boxes import envelope, move_score, rotated_corners, to_xywh
from detect_eval.data.dataset import Detections, Objects, Rows
from detect_eval.data.inputs import GroundTruth, Input
from detect_eval.messages import InputError, Option
from detect_eval.options.reading import Layout, ReadingOptions

AnyRows = TypeVar("AnyRows", bound=Rows)


def stated_layout(source: Input, options: ReadingOptions) -> Layout:
    """Return what the user has stated about an input's layout."""
    return (options.truth_layout if isinstance(source, GroundTruth) else options.predictions_layout) or Layout()


def initial_layout(source: Input, options: ReadingOptions) -> Layout:
    """Return the layout that the reader found, overridden by the user's where the format allows that."""
    stated = stated_layout(source, options)
    order = None if source.layout_is == "certain" else stated.order
    return Layout(order, stated.units, source.layout.score and stated.score).over(source.layout)


def has_map_units(*sources: Input) -> bool:
    """Return whether any of the inputs has map coordinates, such as degrees, in place of pixels."""
    return any(source.facts.get("map_units") for source in sources)


def with_score_column(rows: AnyRows, read_as: Layout, layout: Layout) -> AnyRows:
    """Reinterpret rows of text that were read under one layout, with the score in the column that another gives it."""
    if not isinstance(rows, Detections) or read_as.score in (None, layout.score):
        return rows
    box, score = move_score(rows.box, rows.score, read_as.score, layout.score)
    changes: dict[str, Any] = {"box": box, "score": score}
    return replace(rows, **changes)


def common_boxes(box: Floats, image: Ints, layout: Layout, sizes: Floats | None) -> Floats:
    """Return the boxes as xywh. Normalised boxes become pixels if there are `sizes`, which `image` indexes."""
    box = to_xywh(box, layout.order)
    if not layout.normalised or sizes is None:
        return box
    scale = sizes.take(image, axis=0).take([0, 1, 0, 1], axis=1)
    return np.multiply(box, scale, out=scale)


def in_common_coordinates(rows: AnyRows, layout: Layout, sizes: Floats | None) -> AnyRows:
    """Convert the boxes as `common_boxes` does, and scale the other shapes and the areas with them."""
    changes: dict[str, Any] = {"box": common_boxes(rows.box, rows.image, layout, sizes)}
    area = rows.area if isinstance(rows, Objects) else None
    if not layout.normalised or all(column is None for column in (rows.corners, rows.keypoints, rows.segments, area)):
        return replace(rows, **changes)
    scale = np.ones((len(rows), 2)) if sizes is None else sizes.take(rows.image, axis=0)
    if rows.corners is not None and layout.angle:
        changes["corners"] = _scaled_corners(rows.corners, None if sizes is None else scale)
        changes["box"] = envelope(changes["corners"])
    elif rows.corners is not None:
        changes["corners"] = rows.corners * scale[:, None]
    if rows.keypoints is not None:
        changes["keypoints"] = rows.keypoints * np.insert(scale, 2, 1, axis=1)[:, None]
    if rows.segments is not None:
        changes["segments"] = np.fromiter(map(_scaled_outline, rows.segments, scale), object, len(rows))
    if area is not None:
        # An area above 1 cannot be a fraction of the image, so it is taken to be in pixels already.
        changes["area"] = np.where(area <= 1, area * scale[:, 0] * scale[:, 1], area)
    return replace(rows, **changes)


def _scaled_corners(corners: Floats, sizes: Floats | None) -> Floats:
    """Convert the corners of normalised rotated rows, of shape (N, 4, 2), to pixels with each row's image size.

    The file gives the box's width and height as fractions of the image's width and height, but its angle as measured
    in pixels. So the box must be scaled first and rotated second. The reader, which lacks the image sizes, has rotated
    the unscaled box. This function recovers its centre, size and angle, scales them, and rotates it again.
    """
    across, down = corners[:, 1] - corners[:, 0], corners[:, 3] - corners[:, 0]
    if sizes is None:
        if across[:, 1].any():
            raise InputError(
                "The rotated boxes are normalised, and their corners cannot be computed without the image sizes. Pass ",
                Option("image_sizes"),
                " or ",
                Option("images"),
                ".",
                code="needs-image-sizes",
            )
        return corners
    centre = corners.mean(axis=1) * sizes
    extent = np.column_stack([np.hypot(*across.T), np.hypot(*down.T)]) * sizes
    return rotated_corners(np.hstack([centre - extent / 2, extent]), np.arctan2(across[:, 1], across[:, 0]), centre)


def _scaled_outline(segment: Any, size: Floats) -> Any:
    """Scale a polygon. A run-length mask is in pixels already, and a broken polygon is refused later."""
    try:
        rings = msgspec.json.decode(segment) if isinstance(segment, msgspec.Raw) else segment
        if not isinstance(rings, list):
            return segment
        return [(np.asarray(ring, np.float64).reshape(-1, 2) * size).ravel().tolist() for ring in rings]
    except (ValueError, TypeError, msgspec.MsgspecError):
        return segment
