"""What a reader found in a source, its parts put end to end, and the checks that make it an input."""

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
from detect_eval.messages import InputError, Note, Option, Text, warnings_first
from detect_eval.options.reading import LARGEST_SIDE, PIXEL_XYWH, Layout, ReadingOptions

Item = TypeVar("Item")

# Areas of larger boxes would lose all precision, and in the end overflow.
LARGEST_NUMBER = 1e15
SWAPPED = "The ground truth comes first and the predictions second: are the two swapped?"


@dataclass(frozen=True, eq=False, kw_only=True)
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
    keypoints: Floats | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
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


def count_flat_boxes(box: Floats, order: str | None, origin: Origin, layout_option: Option | None) -> int:
    """How many boxes have no area. A negative side is refused."""
    least = minimum_side(box, order)
    if least.min(initial=1) > 0:
        return 0
    fix: Text = ""
    if layout_option:
        fix = f", or if the boxes are not written as {order}, give their layout with ", layout_option
    origin.refuse(least < 0, "the box has a negative width or height. Correct it", fix, ".", code="negative-size")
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
        "keypoints": contents.keypoints,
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
        "facts": contents.facts,
        "diagnostics": warnings_first(contents.notes),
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
        fields={name: _take(column, rows) for name, column in images.fields.items()},
        given_order=None,
    )


def _take(items: Sequence[Item], rows: Ints) -> list[Item]:
    return list(map(items.__getitem__, rows.tolist()))


def segment_column(segments: Sequence[Any]) -> Anything | None:
    """The `segments` column; None if no row has a shape."""
    if all(segment is None for segment in segments):
        return None
    return np.fromiter(segments, object, len(segments))


_OPTIONAL_COLUMNS = ("score", "crowd", "ignored", "area", "corners", "segments", "keypoints")


def concatenate(parts: Sequence[Contents], name: str) -> Contents:
    """For tables with the same columns. An image or a class may be in several."""
    first = parts[0]
    if len(parts) == 1:
        return first
    for part in parts:
        if _form(part) != _form(first):
            raise InputError(
                f"{part.origin.name}: the columns differ from those of {first.origin.name}. Make them agree."
            )
    images, image_places = merge_images([part.images for part in parts])
    classes, class_places = merge_classes([part.classes for part in parts])
    names = [column for column in ("box", *_OPTIONAL_COLUMNS) if getattr(first, column) is not None]
    columns: dict[str, Any] = {column: np.concatenate([getattr(part, column) for part in parts]) for column in names}
    return replace(
        first,
        origin=_merged_origin(parts, name),
        images=images,
        classes=classes,
        image=np.concatenate([place.take(part.image) for place, part in zip(image_places, parts, strict=True)]),
        label=np.concatenate([place.take(part.label) for place, part in zip(class_places, parts, strict=True)]),
        **columns,
    )


def _form(part: Contents) -> tuple[object, ...]:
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


def _by_table(place: Ints, tables: Sequence[ImageTable | ClassTable]) -> list[Ints]:
    return np.split(place, np.cumsum([len(table) for table in tables])[:-1])


def merge_images(tables: Sequence[ImageTable]) -> tuple[ImageTable, list[Ints]]:
    """One table of all the images, and for each given table the new places of its own."""
    place, ids = factorise(list(chain.from_iterable(table.ids for table in tables)))
    indices = _by_table(place, tables)
    filled = [(table, own) for table, own in zip(tables, indices, strict=True) if len(table)]
    names = sizes = has_boxes = None
    if filled and all(table.names is not None for table, _ in filled):
        known = dict(zip(place.tolist(), chain.from_iterable(table.labels for table in tables), strict=True))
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
    """One table of all the classes, and for each given table the new places of its own."""
    filled = [table for table in tables if len(table)]
    numbered = all(table.ids is not None for table in filled)
    keys = [key for table in filled for key in (table.keys if numbered else table.labels)]
    place, merged = classes_from(*factorise(keys))
    if numbered and any(table.names is not None for table in filled):
        known = {
            key: name for table in filled if table.names for key, name in zip(table.keys, table.names, strict=True)
        }
        merged = replace(merged, names=distinct_names([known.get(key, str(key)) for key in merged.keys], merged.keys))
    return merged, _by_table(place, tables)
