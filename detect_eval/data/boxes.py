"""Box layouts (xywh, xyxy and so on): converting between them, and guessing the layout from the numbers."""

from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Floats
from detect_eval.options.reading import Layout


def to_xywh(box: Floats, order: str | None) -> Floats:
    """Convert (N, 4) boxes to left, top, width and height. Boxes that are xywh already are not copied."""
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


def minimum_side(box: Floats, order: str | None) -> Floats:
    """Return the smaller of each box's width and height."""
    two_corners = order in ("xyxy", "yxyx")
    width, height = (box[:, 2] - box[:, 0], box[:, 3] - box[:, 1]) if two_corners else (box[:, 2], box[:, 3])
    smaller: Floats = np.minimum(width, height)
    return smaller


def envelope(points: Floats) -> Floats:
    """Return the axis-aligned xywh box around each set of points. `points` has the shape (N, points, 2)."""
    by_point = np.ascontiguousarray(points.transpose(1, 0, 2))  # NumPy reduces a short inner axis slowly.
    low = by_point.min(axis=0)
    return np.concatenate([low, by_point.max(axis=0) - low], axis=1)


def upright_corners(box: Floats) -> Floats:
    """Return the (N, 4, 2) corners of xywh boxes, clockwise on screen from the top left."""
    left, top, width, height = box.T
    right, bottom = left + width, top + height
    return (
        np.column_stack([left, top, right, top, right, bottom, left, bottom])
        .astype(float, copy=False)
        .reshape(-1, 4, 2)
    )


def rotated_corners(box: Floats, radians: Floats, pivot: Floats) -> Floats:
    """Return the (N, 4, 2) corners of xywh boxes that are each rotated, clockwise on screen, about their pivot."""
    about = (pivot[:, 0] + 1j * pivot[:, 1])[:, None]
    turned = (upright_corners(box).view(np.complex128)[..., 0] - about) * np.exp(1j * radians)[:, None] + about
    corners: Floats = turned.view(np.float64).reshape(-1, 4, 2)
    return corners


# Detectors that do not clip write normalised coordinates somewhat past 1.
LARGEST_NORMALISED = 2.0
_SAMPLE_ROWS = 2000
# How far a box may reach outside its image and still count as inside: as a share of the image, and in pixels.
_NORMALISED_MARGIN, _PIXEL_MARGIN = 0.01, 2.0
# The usual layout is kept if this share of the boxes is valid in it. Another replaces it only with the higher share.
_SHARE_FOR_USUAL, _SHARE_FOR_OTHER = 0.9, 0.98
# Among fewer normalised boxes than this, a few that cross the image's edge say nothing about the layout.
_MIN_ROWS_TO_GUESS = 10
# A column is the score if its share of values from 0 to 1 is this much larger than the other candidate's.
_SCORE_SHARE_GAP = 0.3

Column = TypeVar("Column", bound=NDArray[Any])


def thinned(column: Column) -> Column:
    """Return an evenly spaced sample of at most 2,000 rows."""
    return cast(Column, column[:: len(column) // _SAMPLE_ROWS + 1])


def share_normalised(box: Floats) -> float:
    """Return the share of rows whose numbers are all small enough to be normalised."""
    return float(np.mean(np.abs(box).max(axis=1) <= LARGEST_NORMALISED)) if len(box) else 1.0


def looks_normalised(box: Floats) -> bool:
    """Return whether, in a sample of the boxes, all numbers are small and some have decimals."""
    sample = thinned(box)
    return bool(np.abs(sample).max(initial=0) <= LARGEST_NORMALISED and (sample != np.rint(sample)).any())


def share_that_fits(box: Floats, layout: Layout) -> float:
    """Return the share of boxes that, in this layout, have no negative side and lie within their image."""
    left, top, width, height = to_xywh(box, layout.order).T
    margin = _NORMALISED_MARGIN if layout.normalised else _PIXEL_MARGIN
    fits = (width >= 0) & (height >= 0)
    if layout.normalised or layout.order == "cxcywh":
        fits &= (left >= -margin) & (top >= -margin)
    if layout.normalised:
        fits &= (left + width <= 1 + margin) & (top + height <= 1 + margin)
    return float(fits.mean()) if len(box) else 1.0


def split_score(numbers: Floats, position: str | None) -> tuple[Floats, Floats | None]:
    """Split rows of numbers into boxes and scores. `position` is "score-second", "score-last", or None for no score."""
    if position is None:
        return numbers, None
    return (numbers[:, 1:], numbers[:, 0]) if position == "score-second" else (numbers[:, :4], numbers[:, 4])


def move_score(box: Floats, score: Floats, old: str | None, new: str | None) -> tuple[Floats, Floats]:
    """Split rows that were read with the score at the `old` position again, with the score at the `new` one."""
    if old is None or old == new:
        return box, score
    moved_box, moved = split_score(np.column_stack([score, box] if old == "score-second" else [box, score]), new)
    return np.ascontiguousarray(moved_box), np.ascontiguousarray(moved)


def guess_layout(numbers: Floats, stated: Layout, usual_score: str = "score-last") -> Layout:
    """Guess the layout of rows of four numbers, or five with a score: the usual one, unless only another is valid."""
    rows = thinned(numbers)
    candidates = []
    for position in _score_positions(rows, stated.score, usual_score):
        box = split_score(rows, position)[0]
        units = stated.units or ("normalised" if share_normalised(box) > 0.5 else "pixels")
        usual_orders = ("cxcywh", "xyxy", "xywh") if units == "normalised" else ("xyxy", "xywh")
        layouts = [Layout(order, units, position) for order in ([stated.order] if stated.order else usual_orders)]
        candidates += [(layout, share_that_fits(box, layout)) for layout in layouts]
    usual, fit = candidates[0]
    if fit >= _SHARE_FOR_USUAL or (usual.normalised and len(rows) < _MIN_ROWS_TO_GUESS):
        return usual
    return next((layout for layout, fit in candidates if fit >= _SHARE_FOR_OTHER), usual)


def _score_positions(rows: Floats, stated: str | None, usual: str) -> list[str | None]:
    """Return where the score may be in a row, the likeliest position first."""
    if rows.shape[1] == 4:
        return [None]
    if stated or not len(rows):
        return [stated or usual]
    second, last = (float(np.mean((rows[:, column] >= 0) & (rows[:, column] <= 1))) for column in (0, 4))
    if abs(second - last) > _SCORE_SHARE_GAP:
        return ["score-second" if second > last else "score-last"]
    return [usual, "score-second" if usual == "score-last" else "score-last"]


def class_is_at_other_end(usual: Floats, other: Floats, box: Floats) -> bool:
    """Return whether the column `other` looks more like the class than `usual`. `box` is the rest of the row if so."""
    if len(box) < 2 or not (np.all(other == np.rint(other)) and np.all(minimum_side(box, "xyxy") > 0)):
        return False
    # Classes repeat, or count up from 0 or 1; coordinates do neither.
    return bool(len(np.unique(other)) < len(np.unique(usual)) or other.max() <= len(box) < usual.min())
