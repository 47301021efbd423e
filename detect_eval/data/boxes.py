"""Convert between the ways of writing a box."""

import numpy as np

from detect_eval.arrays import Floats


def to_xywh(box: Floats, order: str | None) -> Floats:
    """(N, 4) left, top, width and height; the same array if it is already written so."""
    if order == "xywh":
        return box
    converted = box.take([1, 0, 3, 2], axis=1) if order == "yxyx" else box.copy()
    # Column by column: NumPy is slow on an inner axis of two.
    for axis in (0, 1):
        if order == "cxcywh":
            converted[:, axis] -= converted[:, axis + 2] / 2
        else:
            converted[:, axis + 2] -= converted[:, axis]
    return converted


def least_side(box: Floats, order: str | None) -> Floats:
    """The smaller of each box's width and height."""
    two_corners = order in ("xyxy", "yxyx")
    width, height = (box[:, 2] - box[:, 0], box[:, 3] - box[:, 1]) if two_corners else (box[:, 2], box[:, 3])
    least: Floats = np.minimum(width, height)
    return least


def envelope(points: Floats) -> Floats:
    """Left, top, width and height of the upright box around (N, points, 2)."""
    by_point = np.ascontiguousarray(points.transpose(1, 0, 2))  # NumPy reduces a short inner axis slowly.
    low = by_point.min(axis=0)
    return np.concatenate([low, by_point.max(axis=0) - low], axis=1)


def upright_corners(box: Floats) -> Floats:
    """(N, 4, 2) from left, top, width and height, clockwise on screen from the top left."""
    corners: Floats = box[:, None, :2] + box[:, None, 2:] * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    return corners


def turned_corners(box: Floats, radians: Floats, pivot: Floats) -> Floats:
    """The corners of upright boxes after a turn, clockwise on screen, about a point each."""
    x, y = np.moveaxis(upright_corners(box) - pivot[:, None], 2, 0)
    cos, sin = np.cos(radians)[:, None], np.sin(radians)[:, None]
    corners: Floats = np.stack([x * cos - y * sin, x * sin + y * cos], axis=2) + pivot[:, None]
    return corners
