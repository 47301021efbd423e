"""What a reader found in a source, and the checks that make it ground truth or predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from detect_eval.arrays import Anything, Bools, Floats, Ints
from detect_eval.data.boxes import least_side
from detect_eval.data.dataset import Detections, Objects
from detect_eval.data.inputs import Certainty, ClassTable, GroundTruth, ImageTable, Input, Origin, Predictions
from detect_eval.data.keys import renumbered
from detect_eval.errors import InputError
from detect_eval.options.layout import PIXEL_XYWH, Layout
from detect_eval.options.reading import LARGEST_SIDE, ReadingOptions

Item = TypeVar("Item")

# Areas of larger boxes would lose all precision, and in the end overflow.
LARGEST_NUMBER = 1e15
SWAPPED = "The ground truth comes first and the predictions second: are the two swapped?"


@dataclass(frozen=True, kw_only=True, eq=False)
class Contents:
    """The fields are those of `Input` and of its rows; None stands for a column that the source lacks."""

    origin: Origin
    images: ImageTable
    classes: ClassTable
    image: Ints
    label: Ints
    box: Floats
    layout: Layout = PIXEL_XYWH
    layout_is: Certainty = "usual"
    score: Floats | None = None
    crowd: Bools | None = None
    ignored: Bools | None = None
    area: Floats | None = None
    corners: Floats | None = None
    segments: Anything | None = None
    notes: tuple[str, ...] = ()
    only_predictions: bool = False
    """The source has a form that only a detector writes."""


def as_ground_truth(contents: Contents, format_name: str, options: ReadingOptions) -> GroundTruth:
    if contents.only_predictions and len(contents.image):
        raise InputError(f"{contents.origin.name}: this holds predictions with scores, not ground truth. {SWAPPED}")
    contents = _with_sorted_images(contents)
    crowd = np.zeros(len(contents.image), np.bool_) if contents.crowd is None else contents.crowd
    ignored = crowd if contents.ignored is None else crowd | contents.ignored
    if contents.area is not None:
        faulty = np.isinf(contents.area) | (contents.area < 0)
        contents.origin.refuse(faulty, "the area is negative or infinite. Correct it, or leave it out.")
    rows = Objects(**_row_columns(contents), crowd=crowd, ignored=ignored, area=contents.area)
    shared = _checked(contents, GroundTruth, options.truth_layout)
    return GroundTruth(rows=rows, format=format_name, options=options, **shared)


def as_predictions(contents: Contents, format_name: str, options: ReadingOptions) -> Predictions:
    if contents.score is None and len(contents.image):
        raise InputError(
            f"{contents.origin.name}: there are no scores, so this looks like ground truth, not predictions. {SWAPPED} "
            "If not, save the predictions again with their scores; in a table, call that column `score`."
        )
    score = np.zeros(0) if contents.score is None else np.ascontiguousarray(contents.score, np.float64)
    _refuse_wild_numbers(score, contents.origin, "the score")
    rows = Detections(**_row_columns(contents), score=score)
    shared = _checked(contents, Predictions, options.predictions_layout)
    if contents.classes.names is not None:
        used = np.bincount(rows.label, minlength=len(contents.classes)) > 0
        shared["classes"] = replace(contents.classes, has_boxes=used)
    score_range = (float(score.min()), float(score.max())) if len(score) else (0.0, 1.0)
    return Predictions(rows=rows, format=format_name, options=options, score_range=score_range, **shared)


def count_flat_boxes(box: Floats, order: str | None, origin: Origin, layout_option: str | None) -> int:
    """How many boxes have no area. A negative side is refused."""
    least = least_side(box, order)
    if least.min(initial=1) > 0:
        return 0
    other_order = f", or if the boxes are not written as {order}, say how with {layout_option}" if layout_option else ""
    origin.refuse(least < 0, f"the box has a negative width or height. Correct it{other_order}.")
    return int(np.count_nonzero(least == 0))


def _refuse_wild_numbers(column: Floats, origin: Origin, what: str) -> None:
    if column.size and not (column.min() >= -LARGEST_NUMBER and column.max() <= LARGEST_NUMBER):
        tame = (np.abs(column) <= LARGEST_NUMBER).reshape(len(column), -1).all(axis=1)
        problem = f"is missing or not finite (NaN, infinite, or beyond {LARGEST_NUMBER:g})"
        origin.refuse(~tame, f"{what} {problem}. Correct or remove it, and check the program that wrote it.")


def _row_columns(contents: Contents) -> dict[str, Any]:
    return {
        "image": contents.image.astype(np.int32, copy=False),
        "label": contents.label.astype(np.int32, copy=False),
        "box": np.ascontiguousarray(contents.box, np.float64),
        "corners": contents.corners,
        "segments": contents.segments,
    }


def _checked(contents: Contents, side: type[Input], stated: Layout | None) -> dict[str, Any]:
    """The fields that ground truth and predictions share."""
    _refuse_wild_numbers(contents.box, contents.origin, "a coordinate")
    layout, certain = contents.layout, contents.layout_is == "certain" or contents.corners is not None
    if stated and stated.order and not certain:
        layout = replace(layout, order=stated.order)
    flat = count_flat_boxes(contents.box, layout.order, contents.origin, None if certain else side.layout_option)
    has_boxes = np.zeros(len(contents.images), np.bool_)
    has_boxes[contents.image] = True
    images = replace(contents.images, has_boxes=has_boxes, sizes=_known_sizes(contents.images.sizes))
    # Worked out now, so that joining the same input many times stays cheap.
    _ = images.numbers, images.labels
    return {
        "images": images,
        "classes": contents.classes,
        "layout": layout,
        "layout_is": "certain" if certain else contents.layout_is,
        "origin": contents.origin,
        "notes": contents.notes,
        "flat_boxes": flat,
    }


def _known_sizes(sizes: Floats | None) -> Floats | None:
    """Labelling tools write a size of 0 for an image that they could not open."""
    if sizes is None:
        return None
    known = ((sizes > 0) & (sizes <= LARGEST_SIDE)).all(axis=1, keepdims=True)
    return np.where(known, sizes, np.nan) if known.any() else None


def _with_sorted_images(contents: Contents) -> Contents:
    images, place = sorted_images(contents.images)
    return replace(contents, images=replace(images, given_order=place), image=renumbered(contents.image, place))


def sorted_images(images: ImageTable) -> tuple[ImageTable, Ints]:
    """The table in order of id, integers first; and each image's new place."""
    if set(map(type, images.ids)) <= {int}:
        order = np.argsort(np.array(images.ids, np.int64), kind="stable")
    else:
        keys = [(isinstance(key, str), key) for key in images.ids]
        order = np.array(sorted(range(len(keys)), key=keys.__getitem__), np.int64)
    place = np.empty(len(order), np.int64)
    place[order] = np.arange(len(order))
    return (images if np.array_equal(order, np.arange(len(order))) else take_images(images, order)), place


def take_images(images: ImageTable, rows: Ints) -> ImageTable:
    return replace(
        images,
        ids=_take(images.ids, rows),
        names=None if images.names is None else _take(images.names, rows),
        sizes=None if images.sizes is None else images.sizes[rows],
        has_boxes=None if images.has_boxes is None else images.has_boxes[rows],
        given_order=None,
    )


def _take(items: Sequence[Item], rows: Ints) -> list[Item]:
    return list(map(items.__getitem__, rows.tolist()))


def segment_column(segments: Sequence[Any]) -> Anything | None:
    """The `segments` column; None if no row has a shape."""
    if all(segment is None for segment in segments):
        return None
    return np.fromiter(segments, object, len(segments))
