"""JSON that holds rows of boxes: a flat list, rows inside a record for each image, or a file for each image.

The rows are found by their keys, so a tool needs code here only where its numbers mean something that no key says.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from types import NoneType
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from detect_eval.arrays import Bools, Ints, offsets
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import ClassTable, Origin, Predictions, distinct_names
from detect_eval.formats.cells import Cells, Columns, columns_of, first_filled, flattened, shapes_of
from detect_eval.formats.columns import EXPECTED, OR_FIELDS, Fields, find_roles
from detect_eval.formats.format import Copies, Format, files_of
from detect_eval.formats.json_files import JsonDocument, read_records
from detect_eval.formats.source import IMAGE_SUFFIXES, JSON_SUFFIXES, Source, suffix_of
from detect_eval.formats.tables import (
    RowImages,
    check_one_image_a_file,
    files_as_images,
    finished,
    has_file_per_image,
    image_sizes,
    images_of,
    label_files,
    read_columns,
)
from detect_eval.messages import InputError, counted, examples
from detect_eval.options.reading import Layout

_DEEPEST = 3
# Where a detector found nothing at all, only these names tell that an empty list is one of boxes.
LISTS_OF_BOXES = frozenset(("detections", "objects", "predictions", "labels", "boxes", "bboxes", "instances"))
_NO_ROWS = ("class", "x1", "y1", "x2", "y2")
_BDD_IGNORED = {"other person": "pedestrian", "other vehicle": "car", "trailer": "truck"}
_BDD_CLASSES = (
    *("car", "traffic sign", "traffic light", "pedestrian", "truck", "bus", "bicycle", "rider", "motorcycle", "train"),
    *(*_BDD_IGNORED, None),
)
_ENTRIES, _LIST = msgspec.json.Decoder(dict[str, Raw]), msgspec.json.Decoder(list[Raw])


def read_json_rows(source: Source) -> Contents:
    files = label_files(source, *JSON_SUFFIXES)
    documents = _documents(map(source.path_of, files))
    stems = files if has_file_per_image(source, files) else None
    contents = read_documents(documents, str(source.path), source.options.fields, source.is_truth, stems)
    return finished(contents, source)


def _documents(paths: Iterable[str]) -> dict[str, Any]:
    return {path: read_records(path, object, "JSON with rows of boxes") for path in paths}


def read_documents(
    documents: Mapping[str, Any], name: str, fields: Fields, is_truth: bool, files: Sequence[str] | None = None
) -> Contents:
    """`documents` are by what messages call them. `files` name their images, where nothing in them does."""
    rows = _find_rows(documents, fields, is_truth)
    if _is_scalabel(rows):
        rows = _without_other_shapes(rows, is_truth)
    images, stated = _images_of_holders(rows, name, fields, files)
    roles = find_roles(rows.columns, fields, named_elsewhere=images is not None)
    parts = [rows.names[number] for number in rows.document.tolist()]
    if images and rows.path and len(parts) > len(documents):
        labels = images[1].labels
        parts = [f"{part}, image {labels[image]!r}" for part, image in zip(parts, images[0].tolist(), strict=True)]
    origin = Origin(name, "box" if rows.path or rows.parallel else "record", parts, offsets(rows.counts)[:-1].tolist())
    table = Cells(rows.columns, origin)
    if roles.images and (images is None or len(parts) == len(documents)):
        images = images_of(table, roles)
        check_one_image_a_file(images, np.repeat(rows.document, rows.counts), rows.names, name)
    elif images:
        check_one_image_a_file(images, rows.document, rows.names, name)
        images = np.repeat(images[0], rows.counts), images[1]
    contents = read_columns(table, roles, images, shapes_of(rows.columns, origin))
    if stated:
        contents = replace(contents, facts={**contents.facts, "fields": stated + roles.stated})
    return _as_its_tool_means(contents, rows, next(iter(documents.values())))


@dataclass(frozen=True, eq=False)
class _Rows:
    """The records at one depth of some documents, and the records that hold them."""

    names: Sequence[str]
    """Of the documents."""
    columns: Columns
    holders: Columns
    """The plain values of each holder, and of the records around it. At the top, each document is a holder."""
    counts: Ints
    """Each holder's number of rows."""
    document: Ints
    """Each holder's document."""
    path: tuple[str, ...] = ()
    """The keys from a document's records down to these."""
    parallel: bool = False
    """The path ends at the holders, which have a list for each column."""


def _find_rows(documents: Mapping[str, Any], fields: Fields, is_truth: bool) -> _Rows:
    names = list(documents)
    records, counts = _end_to_end(list(map(_with_images_as_records, documents.values())))
    if nulls := [name for name, document in documents.items() if document is None]:
        raise InputError(f"{nulls[0]}: the file holds only `null`. Write it again; an empty list of results is `[]`.")
    if records is None:
        name = next(name for name in names if _end_to_end([_with_images_as_records(documents[name])])[0] is None)
        raise InputError(f"{name}: this is in no known format: not all its entries have keys. Give {EXPECTED}.")
    name = names[int(np.argmax(counts > 0))]
    found = list(_search(_Rows(names, columns_of(records), {}, counts, np.arange(len(names))), fields))
    if not found:
        keys = list(dict.fromkeys(islice(_keys_in(records, _DEEPEST + 1), 1000)))
        raise InputError(
            f"{name}: this is in no known format: it has no rows with a class and a box (its keys are "
            f"{examples(keys, 15)}). In each row, name {EXPECTED}; {OR_FIELDS}."
        )

    def fit(rows: _Rows) -> tuple[bool, ...]:
        roles = find_roles(rows.columns, fields, named_elsewhere=True)
        return bool(rows.counts.any()), (roles.score is None) == is_truth, len(roles.box) != 2

    best_fit = max(map(fit, found))
    best = [rows for rows in found if fit(rows) == best_fit]
    if len(best) > 1 and best[0].counts.any():
        indices = examples([".".join(rows.path) for rows in best])
        raise InputError(f"{name}: there are boxes in several places ({indices}). Put those to evaluate in one list.")
    return best[0]


def _keys_in(value: Any, depth: int) -> Iterator[str]:
    for record in value[:20] if isinstance(value, list) else [value]:
        for key, inner in record.items() if isinstance(record, Mapping) and depth else ():
            yield str(key)
            yield from _keys_in(inner, depth - 1)


def _has_images_as_keys(document: Any) -> bool:
    """As in `{"a.jpg": [...]}`. A stem or an id has a digit, where the key of a list seldom has."""
    if not isinstance(document, Mapping) or not document:
        return False
    return all(suffix_of(key) in IMAGE_SUFFIXES or any(map(str.isdecimal, key)) for key in map(str, document))


def _with_images_as_records(document: Any) -> Any:
    if _has_images_as_keys(document):
        return [{"filename": name, "objects": inner} for name, inner in document.items()]
    return document


def _end_to_end(values: Sequence[Any]) -> tuple[list[Any] | None, Ints]:
    """The records in values that are each a list of records, one record or None; and how many each has."""
    lists = [value if isinstance(value, list) else () if value is None else [value] for value in values]
    records = list(chain.from_iterable(lists))
    are_records = all(issubclass(kind, Mapping) for kind in set(map(type, records)))
    return records if are_records else None, np.fromiter(map(len, lists), np.int64, len(lists))


def _search(level: _Rows, fields: Fields) -> Iterator[_Rows]:
    """These records, if they are boxes; else the boxes in their parallel lists, or further down."""
    if not level.counts.any():
        if not level.path or level.path[-1] in LISTS_OF_BOXES:
            yield replace(level, columns={name: [] for name in _NO_ROWS})
        return
    flat = flattened(level.columns)
    roles = find_roles(flat, fields, named_elsewhere=True)
    if roles.has_boxes and list not in map(type, list(flat.values())[roles.classes[0]]):
        yield replace(level, columns=flat)
        if len(roles.box) != 2:  # A point may as well be the place of a camera.
            return
    owner = np.repeat(np.arange(len(level.counts)), level.counts)
    holders = {name: [column[row] for row in owner.tolist()] for name, column in level.holders.items()}
    holders |= {name: column for name, column in flat.items() if isinstance(first_filled(column), str | int | float)}
    level = replace(level, holders=holders, document=level.document[owner])
    if parallel := _from_parallel_lists(level, fields):
        yield parallel
        return
    for key, values in level.columns.items() if len(level.path) < _DEEPEST else ():
        records, counts = _end_to_end(values)
        if records is not None:
            below = replace(level, columns=columns_of(records), counts=counts, path=(*level.path, key))
            yield from _search(below, fields)


def _from_parallel_lists(level: _Rows, fields: Fields) -> _Rows | None:
    lists = {name: cells for name, cells in level.columns.items() if set(map(type, cells)) - {NoneType} == {list}}
    roles, names = find_roles(lists, fields, named_elsewhere=True), list(lists)
    if not roles.has_boxes:
        return None
    lengths = [np.array([len(cell or ()) for cell in cells], np.int64) for cells in lists.values()]
    counts, columns = lengths[roles.box[0]], {}
    for column, name in enumerate(names):
        if np.array_equal(lengths[column], counts):
            columns[name] = list(chain.from_iterable(filter(None, lists[name])))
        elif column in roles.used:
            holder = int(np.argmax(lengths[column] != counts))
            record = holder - int(np.searchsorted(level.document, level.document[holder])) + 1
            raise InputError(
                f"{level.names[level.document[holder]]}, record {record}: {names[roles.box[0]]} has {counts[holder]} "
                f"entries and {name} has {lengths[column][holder]}. Give one for each box."
            )
    return replace(level, columns=flattened(columns), counts=counts, parallel=True)


def _images_of_holders(
    rows: _Rows, name: str, fields: Fields, files: Sequence[str] | None
) -> tuple[RowImages | None, tuple[str, ...]]:
    """Each holder's image, if it or its file names one; and the roles that --fields gave."""
    holders = rows.holders
    if {"frame_id", "filename"} <= holders.keys():
        # Darknet's frame_id only counts the files.
        holders = {key: column for key, column in holders.items() if key != "frame_id"}
    starts = np.searchsorted(rows.document, np.arange(len(rows.names))).tolist()
    table, roles = Cells(holders, Origin(name, "record", rows.names, starts)), find_roles(holders, fields)
    if roles.images:
        image, images = images_of(table, roles)
        return (image, replace(images, complete=True)), roles.stated
    if files is None:
        return None, ()
    image, images = files_as_images(files, rows.document)
    return (image, replace(images, sizes=image_sizes(table, roles, image, len(images)))), roles.stated


def _as_its_tool_means(contents: Contents, rows: _Rows, document: Any) -> Contents:
    columns, layout = rows.columns.keys(), contents.layout
    if isinstance(document, Mapping) and isinstance(names := document.get("detection_categories"), Mapping):
        # MegaDetector.
        keys = contents.classes.keys
        labels = distinct_names([str(names.get(str(key)) or key) for key in keys], keys)
        contents = replace(contents, classes=ClassTable(names=labels), notes=_failures(rows.holders))
        layout = Layout("xywh", "normalised")
    elif "file" in rows.holders and columns >= {"category", "confidence", "bbox"}:
        layout = Layout("xyxy", "pixels")  # MegaDetector in PyTorch-Wildlife.
    elif "relative_coordinates.width" in columns:
        layout = Layout("cxcywh", "normalised")  # Darknet.
    elif columns >= {"x", "y", "width", "height", "class", "confidence"}:
        is_roboflow = rows.path[-1:] == ("predictions",) or "detection_id" in columns
        layout = Layout("cxcywh", "pixels") if is_roboflow else layout
    elif columns >= {"bboxes", "labels", "scores"}:
        contents = replace(contents, classes=replace(contents.classes, numbering="index"))  # MMDetection.
    elif _is_scalabel(rows):
        # Scalabel counts the last pixel as inside the box.
        contents = replace(contents, box=contents.box + np.array([0, 0, 1, 1]))
    return replace(contents, layout=layout)


def _failures(images: Columns) -> tuple[str, ...]:
    failed = [name for name, cause in zip(images.get("file", ()), images.get("failure", ()), strict=False) if cause]
    problem = f"MegaDetector could not read {counted(len(failed), 'image')} ({examples(failed)})"
    return (f"{problem}. Any objects in them count as missed.",) if failed else ()


def _is_scalabel(rows: _Rows) -> bool:
    return {"box2d.x1", "box2d.y1", "box2d.x2", "box2d.y2", "category"} <= rows.columns.keys()


def _without_other_shapes(rows: _Rows, is_truth: bool) -> _Rows:
    """Lanes and areas become rows with neither class nor box. BDD100K ignores three classes, as crowds of others."""
    columns, absent = dict(rows.columns), [None] * len(rows.columns["category"])
    names = [None if x is None else name for name, x in zip(columns["category"], columns["box2d.x1"], strict=True)]
    if is_truth:
        as_crowds = _BDD_IGNORED if all(name in _BDD_CLASSES for name in names) else {}
        flags = zip(names, *(columns.pop(f"attributes.{key}", absent) for key in ("crowd", "ignored")), strict=True)
        columns["crowd"] = [crowd or ignored or str(name) in as_crowds for name, crowd, ignored in flags]
        names = [as_crowds.get(str(name), name) for name in names]
    return replace(rows, columns=columns | {"category": names})


def filter_json_rows(predictions: Predictions, keep: Bools) -> Copies:
    paths = files_of(predictions, *JSON_SUFFIXES)
    rows = _find_rows(_documents(map(str, paths)), predictions.options.fields, is_truth=False)
    first, keep_row = offsets(rows.counts), np.ones(rows.counts.sum(), np.bool_)
    origin, dropped = predictions.origin, np.flatnonzero(~keep)
    holder = np.searchsorted(origin.starts, dropped, "right") - 1
    keep_row[dropped if origin.numbers is None else first[holder] + origin.numbers[dropped] - 1] = False
    flags = iter(np.split(keep_row, first[1:-1]))
    for path in paths:
        document = JsonDocument(path)
        holders = zip(_lists(document, rows), flags, strict=False)
        pairs = [(entries, own) for held, own in holders for entries in held if len(entries) == len(own)]
        keep_entry = np.concatenate([keep[:0], *(own for _, own in pairs)])
        yield path, document.without([entries for entries, _ in pairs], keep_entry)


def _lists(document: JsonDocument, rows: _Rows) -> Iterator[list[list[Raw]]]:
    """For each holder in the document, its list of rows or its parallel lists, as they are written."""
    records = document.records()
    if not rows.path and not rows.parallel:
        yield [records]
        return
    holders = list(map(_ENTRIES.decode, records))
    if len(holders) == 1 and _has_images_as_keys(holders[0]):
        holders = [{"objects": inner} for inner in holders[0].values()]
    for key in rows.path if rows.parallel else rows.path[:-1]:
        holders = [_ENTRIES.decode(record) for holder in holders for record in _listed(holder.get(key))]
    names = {name.partition(".")[0] for name in rows.columns} if rows.parallel else rows.path[-1:]
    for holder in holders:
        yield [_listed(value) for key, value in holder.items() if key in names]


def _listed(value: Raw | None) -> list[Raw]:
    if value is None or memoryview(value)[0] == ord("n"):
        return []
    return _LIST.decode(value) if memoryview(value)[0] == ord("[") else [value]


JSON_ROWS = Format(recognise=lambda preview: True, read=read_json_rows, filter=filter_json_rows)
