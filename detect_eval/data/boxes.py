"""The ways of writing a box: converting between them, and what the numbers alone tell of them."""

from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Floats
from detect_eval.options.reading import Layout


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


def minimum_side(box: Floats, order: str | None) -> Floats:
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
    left, top, width, height = box.T
    right, bottom = left + width, top + height
    return (
        np.column_stack([left, top, right, top, right, bottom, left, bottom])
        .astype(float, copy=False)
        .reshape(-1, 4, 2)
    )


def rotated_corners(box: Floats, radians: Floats, pivot: Floats) -> Floats:
    """The corners of upright boxes after a turn, clockwise on screen, about a point each."""
    about = (pivot[:, 0] + 1j * pivot[:, 1])[:, None]
    turned = (upright_corners(box).view(np.complex128)[..., 0] - about) * np.exp(1j * radians)[:, None] + about
    corners: Floats = turned.view(np.float64).reshape(-1, 4, 2)
    return corners


# Detectors that do not clip write normalised coordinates somewhat past 1.
LARGEST_NORMALISED = 2.0
_SAMPLE_ROWS = 2000

Column = TypeVar("Column", bound=NDArray[Any])


def thinned(column: Column) -> Column:
    """A bounded number of rows, evenly spaced."""
    return cast(Column, column[:: len(column) // _SAMPLE_ROWS + 1])


def share_normalised(box: Floats) -> float:
    """The share of rows whose numbers are all small enough to be normalised."""
    return float(np.mean(np.abs(box).max(axis=1) <= LARGEST_NORMALISED)) if len(box) else 1.0


def looks_normalised(box: Floats) -> bool:
    """Whether, in a sample, all numbers are small and some have decimals."""
    sample = thinned(box)
    return bool(np.abs(sample).max(initial=0) <= LARGEST_NORMALISED and (sample != np.rint(sample)).any())


def share_that_fits(box: Floats, layout: Layout) -> float:
    """The share of boxes that, read this way, have no negative side and lie within their image."""
    left, top, width, height = to_xywh(box, layout.order).T
    slack = 0.01 if layout.normalised else 2.0
    fits = (width >= 0) & (height >= 0)
    if layout.normalised or layout.order == "cxcywh":
        fits &= (left >= -slack) & (top >= -slack)
    if layout.normalised:
        fits &= (left + width <= 1 + slack) & (top + height <= 1 + slack)
    return float(fits.mean()) if len(box) else 1.0


def split_score(numbers: Floats, place: str | None) -> tuple[Floats, Floats | None]:
    """The box and the score in rows of four or five numbers."""
    if place is None:
        return numbers, None
    return (numbers[:, 1:], numbers[:, 0]) if place == "score-second" else (numbers[:, :4], numbers[:, 4])


def move_score(box: Floats, score: Floats, old: str | None, new: str | None) -> tuple[Floats, Floats]:
    """The same rows of text, read with the score in the other place."""
    if old is None or old == new:
        return box, score
    moved_box, moved = split_score(np.column_stack([score, box] if old == "score-second" else [box, score]), new)
    return np.ascontiguousarray(moved_box), np.ascontiguousarray(moved)


def guess_layout(numbers: Floats, stated: Layout, usual_score: str = "score-last") -> Layout:
    """For rows of four numbers, or five with a score: the usual layout, unless it plainly fails and another fits."""
    rows = thinned(numbers)
    candidates = []
    for place in _score_places(rows, stated.score, usual_score):
        box = split_score(rows, place)[0]
        units = stated.units or ("normalised" if share_normalised(box) > 0.5 else "pixels")
        usual_orders = ("cxcywh", "xyxy", "xywh") if units == "normalised" else ("xyxy", "xywh")
        layouts = [Layout(order, units, place) for order in ([stated.order] if stated.order else usual_orders)]
        candidates += [(layout, share_that_fits(box, layout)) for layout in layouts]
    usual, fit = candidates[0]
    if fit >= 0.9 or (usual.normalised and len(rows) < 10):
        return usual
    return next((layout for layout, fit in candidates if fit >= 0.98), usual)


def _score_places(rows: Floats, stated: str | None, usual: str) -> list[str | None]:
    if rows.shape[1] == 4:
        return [None]
    if stated or not len(rows):
        return [stated or usual]
    second, last = (float(np.mean((rows[:, column] >= 0) & (rows[:, column] <= 1))) for column in (0, 4))
    if abs(second - last) > 0.3:
        return ["score-second" if second > last else "score-last"]
    return [usual, "score-second" if usual == "score-last" else "score-last"]


def class_is_at_other_end(usual: Floats, other: Floats, box: Floats) -> bool:
    """Whether rows read better with the column `other` as their class than with `usual`; `box` is what is then left."""
    if len(box) < 2 or not (np.all(other == np.rint(other)) and np.all(minimum_side(box, "xyxy") > 0)):
        return False
    # Classes repeat, or count up from 0 or 1; coordinates do neither.
    return bool(len(np.unique(other)) < len(np.unique(usual)) or other.max() <= len(box) < usual.min())
