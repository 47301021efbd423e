"""What a reader returns, how such contents are concatenated, and the checks that turn them into an input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from detect_eval.arrays import Anything, Bools, Floats, Ints, offsets
from detect_eval.data.boxes import minimum_side
from detect_eval.data.dataset import Detections, Objects
from detect_eval.data.inputs import (
    Certainty,
    ClassTable,
    GroundTruth,
    ImageTable,
    Input,
    Origin,
    Predictions,
    classes_from,
    distinct_names,
    factorise,
    renumbered,
)
from detect_eval.data.masks import Masks
from detect_eval.messages import InputError, Note, Option, Text, warnings_first
from detect_eval.options.reading import LARGEST_SIDE, PIXEL_XYWH, Layout, ReadingOptions

Item = TypeVar("Item")

# Areas of larger boxes would lose all precision, and in the end overflow.
LARGEST_NUMBER = 1e15
# A few boxes with a negative side are mistakes in single records. More than that mean that the layout is wrong.
_MAX_NEGATIVE_SHARE = 0.01
_MIN_BOXES_FOR_ONE_NEGATIVE = 20
SWAPPED = "The ground truth comes first and the predictions second: are the two swapped?"


@dataclass(frozen=True, eq=False, kw_only=True)
class Contents:
    """A reader's unchecked output. See `Input` and `Rows` for the fields. A column that the source lacks is None."""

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
    segments: Anything | Masks | None = None
    keypoints: Floats | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    only_predictions: bool = False
    """The source has a form that only a detector writes."""


def as_ground_truth(contents: Contents, format_name: str, options: ReadingOptions) -> GroundTruth:
    """Check a reader's output, and return it as ground truth. Raises `InputError` at the first faulty record."""
    if contents.only_predictions and len(contents.image):
        problem = "this holds predictions with scores, not ground truth."
        raise InputError(f"{contents.origin.name}: {problem} {SWAPPED}", code="swapped-inputs")
    contents = _with_sorted_images(contents)
    crowd = np.zeros(len(contents.image), np.bool_) if contents.crowd is None else contents.crowd
    ignored = crowd if contents.ignored is None else crowd | contents.ignored

    rows = Objects(**_row_columns(contents), crowd=crowd, ignored=ignored, area=contents.area)
    shared = _checked_fields(contents, GroundTruth, options.truth_layout)
    if contents.area is not None:
        _check_areas(contents.area, contents.box, shared["layout"], contents.origin)
    return GroundTruth(rows=rows, format=format_name, options=options, **shared)


def as_predictions(contents: Contents, format_name: str, options: ReadingOptions) -> Predictions:
    """Check a reader's output, and return it as predictions. Raises `InputError` at the first faulty record."""
    if contents.score is None and len(contents.image):
        raise InputError(
            f"{contents.origin.name}: there are no scores, so this looks like ground truth, not predictions. {SWAPPED} "
            "If not, save the predictions again with their scores; in a table, name that column with ",
            Option("fields", "score=NAME"),
            ".",
            code="no-scores",
        )
    score = np.zeros(0) if contents.score is None else np.ascontiguousarray(contents.score, np.float64)
    _check_finite(score, contents.origin, "the score")
    rows = Detections(**_row_columns(contents), score=score)
    shared = _checked_fields(contents, Predictions, options.predictions_layout)
    if contents.classes.names is not None:
        used = np.bincount(rows.label, minlength=len(contents.classes)) > 0
        shared["classes"] = replace(contents.classes, has_boxes=used)
    score_range = (float(score.min()), float(score.max())) if len(score) else (0.0, 1.0)
    return Predictions(rows=rows, format=format_name, options=options, score_range=score_range, **shared)


def count_flat_boxes(box: Floats, order: str | None, origin: Origin, layout_option: Option | None) -> int:
    """Return how many boxes have a width or height of 0. Raise if more than a rare box has a negative one.

    `layout_option` is the option to suggest, or None if the layout is certain.
    """
    shortest = minimum_side(box, order)
    if shortest.min(initial=1) > 0:
        return 0
    tolerated = max(_MAX_NEGATIVE_SHARE * len(box), 1 if len(box) >= _MIN_BOXES_FOR_ONE_NEGATIVE else 0)
    if np.count_nonzero(shortest < 0) > tolerated:
        fix: Text = "Correct it."
        if layout_option:
            fix = (
                f"If the boxes are not written as {order}, give their layout with ",
                layout_option,
                ". Else correct it.",
            )
        origin.refuse(shortest < 0, "the box has a negative width or height. ", fix, code="negative-size")
    return int(np.count_nonzero(shortest == 0))


def _check_areas(area: Floats, box: Floats, layout: Layout, origin: Origin) -> None:
    faulty = np.isinf(area)
    if (area < 0).any():  # Converters multiply the width by the height even if one of them is negative.
        faulty |= (area < 0) & (minimum_side(box, layout.order) >= 0)
    origin.refuse(faulty, "the area is negative or infinite. Correct it, or leave it out.", code="invalid-area")


def _check_finite(column: Floats, origin: Origin, what: str) -> None:
    if column.size and not (column.min() >= -LARGEST_NUMBER and column.max() <= LARGEST_NUMBER):
        finite = (np.abs(column) <= LARGEST_NUMBER).reshape(len(column), -1).all(axis=1)
        problem = f"is missing or not finite (NaN, infinite, or beyond {LARGEST_NUMBER:g})"
        fix = "Correct or remove it, and check the program that wrote it."
        origin.refuse(~finite, f"{what} {problem}. {fix}", code="not-finite")


def _row_columns(contents: Contents) -> dict[str, Any]:
    return {
        "image": contents.image.astype(np.int32, copy=False),
        "label": contents.label.astype(np.int32, copy=False),
        "box": np.ascontiguousarray(contents.box, np.float64),
        "corners": contents.corners,
        "segments": contents.segments,
        "keypoints": contents.keypoints,
    }


def _checked_fields(contents: Contents, kind: type[Input], stated: Layout | None) -> dict[str, Any]:
    """Check and return the fields that ground truth and predictions share."""
    _check_finite(contents.box, contents.origin, "a coordinate")
    layout, certain = contents.layout, contents.layout_is == "certain" or contents.corners is not None
    if stated and stated.order and not certain:
        layout = replace(layout, order=stated.order)
    flat = count_flat_boxes(contents.box, layout.order, contents.origin, None if certain else kind.layout_option)
    has_boxes = np.zeros(len(contents.images), np.bool_)
    has_boxes[contents.image] = True
    images = replace(contents.images, has_boxes=has_boxes, sizes=_known_sizes(contents.images.sizes))
    # Computed now, so that joining the same input many times stays cheap.
    _ = images.numbers, images.labels
    return {
        "images": images,
        "classes": contents.classes,
        "layout": layout,
        "layout_is": "certain" if certain else contents.layout_is,
        "origin": contents.origin,
        "facts": contents.facts,
        "diagnostics": warnings_first(contents.notes),
        "flat_boxes": flat,
    }


def _known_sizes(sizes: Floats | None) -> Floats | None:
    """Replace impossible sizes with NaN. Labelling tools write 0 for an image that they could not open."""
    if sizes is None:
        return None
    known = ((sizes > 0) & (sizes <= LARGEST_SIDE)).all(axis=1, keepdims=True)
    return np.where(known, sizes, np.nan) if known.any() else None


def _with_sorted_images(contents: Contents) -> Contents:
    images, index = sorted_images(contents.images)
    listed = contents.images.given_order
    images = replace(images, given_order=index if listed is None else index[listed])
    return replace(contents, images=images, image=renumbered(contents.image, index))


def sorted_images(images: ImageTable) -> tuple[ImageTable, Ints]:
    """Return the table sorted by id, integers first, and each image's index in it."""
    if set(map(type, images.ids)) <= {int}:
        order = np.argsort(np.array(images.ids, np.int64), kind="stable")
    else:
        keys = [(isinstance(key, str), key) for key in images.ids]
        order = np.array(sorted(range(len(keys)), key=keys.__getitem__), np.int64)
    index = np.empty(len(order), np.int64)
    index[order] = np.arange(len(order))
    return (images if np.array_equal(order, np.arange(len(order))) else take_images(images, order)), index


def take_images(images: ImageTable, rows: Ints) -> ImageTable:
    return replace(
        images,
        ids=_take(images.ids, rows),
        names=None if images.names is None else _take(images.names, rows),
        sizes=None if images.sizes is None else images.sizes[rows],
        has_boxes=None if images.has_boxes is None else images.has_boxes[rows],
        fields={name: _take(column, rows) for name, column in images.fields.items()},
        given_order=None,
    )


def _take(items: Sequence[Item], rows: Ints) -> list[Item]:
    return list(map(items.__getitem__, rows.tolist()))


def segment_column(segments: Sequence[Any]) -> Anything | None:
    """Return a `segments` column, or None if no row has a shape."""
    if all(segment is None for segment in segments):
        return None
    return np.fromiter(segments, object, len(segments))


_OPTIONAL_COLUMNS = ("score", "crowd", "ignored", "area", "corners", "segments", "keypoints")


def concatenate(parts: Sequence[Contents], name: str) -> Contents:
    """Concatenate contents that have the same columns. An image or a class may be in several parts."""
    first = parts[0]
    if len(parts) == 1:
        return first
    for part in parts:
        if _schema(part) != _schema(first):
            raise InputError(
                f"{part.origin.name}: the columns differ from those of {first.origin.name}. Make them agree.",
                code="columns-differ",
            )
    images, image_indices = merge_images([part.images for part in parts])
    classes, class_indices = merge_classes([part.classes for part in parts])
    names = [column for column in ("box", *_OPTIONAL_COLUMNS) if getattr(first, column) is not None]
    columns: dict[str, Any] = {column: _concatenated([getattr(part, column) for part in parts]) for column in names}
    return replace(
        first,
        origin=_merged_origin(parts, name),
        images=images,
        classes=classes,
        image=np.concatenate([index.take(part.image) for index, part in zip(image_indices, parts, strict=True)]),
        label=np.concatenate([index.take(part.label) for index, part in zip(class_indices, parts, strict=True)]),
        **columns,
    )


def _concatenated(columns: list[Any]) -> Any:
    if all(isinstance(column, Masks) for column in columns):
        return Masks.concatenate(columns)
    return np.concatenate([np.fromiter(column, object) if isinstance(column, Masks) else column for column in columns])


def _schema(part: Contents) -> tuple[object, ...]:
    return part.layout, part.images.known_by, *(getattr(part, column) is None for column in _OPTIONAL_COLUMNS)


def _merged_origin(parts: Sequence[Contents], name: str) -> Origin:
    starts = offsets(np.array([len(part.image) for part in parts]))[:-1].tolist()
    numbers = None
    if any(part.origin.numbers is not None for part in parts):
        each = [
            np.arange(len(part.image)) + 1 if part.origin.numbers is None else part.origin.numbers for part in parts
        ]
        numbers = np.concatenate(each, dtype=np.int32)
    return Origin(name, parts[0].origin.unit, [part.origin.name for part in parts], starts, numbers)


def _by_table(index: Ints, tables: Sequence[ImageTable | ClassTable]) -> list[Ints]:
    return np.split(index, np.cumsum([len(table) for table in tables])[:-1])


def merge_images(tables: Sequence[ImageTable]) -> tuple[ImageTable, list[Ints]]:
    """Return one table of all the images, and for each given table the indices of its images in it."""
    index, ids = factorise(list(chain.from_iterable(table.ids for table in tables)))
    indices = _by_table(index, tables)
    filled = [(table, own) for table, own in zip(tables, indices, strict=True) if len(table)]
    names = sizes = has_boxes = None
    if filled and all(table.names is not None for table, _ in filled):
        known = dict(zip(index.tolist(), chain.from_iterable(table.labels for table in tables), strict=True))
        names = [known[image] for image in range(len(ids))]
    if any(table.sizes is not None for table in tables):
        sizes = np.full((len(ids), 2), np.nan)
        for table, own in filled:
            sizes[own] = sizes[own] if table.sizes is None else np.fmax(sizes[own], table.sizes)
    if all(table.has_boxes is not None for table in tables):
        has_boxes = np.zeros(len(ids), np.bool_)
        for table, own in filled:
            has_boxes[own[table.has_boxes]] = True
    fields: dict[str, list[Any]] = {name: [None] * len(ids) for table in tables for name in table.fields}
    for table, own in filled:
        for name, column in table.fields.items():
            for image, value in zip(own.tolist(), column, strict=True):
                fields[name][image] = value
    merged = replace(tables[0], ids=ids, names=names, sizes=sizes, fields=fields, has_boxes=has_boxes, given_order=None)
    return merged, indices


def merge_classes(tables: Sequence[ClassTable]) -> tuple[ClassTable, list[Ints]]:
    """Return one table of all the classes, and for each given table the indices of its classes in it."""
    filled = [table for table in tables if len(table)]
    numbered = all(table.ids is not None for table in filled)
    keys = [key for table in filled for key in (table.keys if numbered else table.labels)]
    index, merged = classes_from(*factorise(keys))
    if numbered and any(table.names is not None for table in filled):
        known = {
            key: name for table in filled if table.names for key, name in zip(table.keys, table.names, strict=True)
        }
        merged = replace(merged, names=distinct_names([known.get(key, str(key)) for key in merged.keys], merged.keys))
    return merged, _by_table(index, tables)
