"""Put the parts of one source end to end."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from detect_eval.arrays import Ints, offsets
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import ClassTable, ImageTable, Origin
from detect_eval.data.keys import classes_from, distinct_names, factorise
from detect_eval.errors import InputError

_OPTIONAL_COLUMNS = ("score", "crowd", "ignored", "area", "corners", "segments")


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
    places = _by_table(place, tables)
    filled = [(table, own) for table, own in zip(tables, places, strict=True) if len(table)]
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
    return replace(tables[0], ids=ids, names=names, sizes=sizes, has_boxes=has_boxes, given_order=None), places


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
