"""Find the rows of boxes in decoded JSON of unknown structure, by the names of their keys."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from types import NoneType
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Ints
from detect_eval.formats.cells import Columns, columns_of, first_filled, flattened
from detect_eval.formats.columns import EXPECTED, OR_FIELDS, Fields, Roles, find_roles
from detect_eval.formats.json_schemas import TypedRow, typed_columns
from detect_eval.formats.source import IMAGE_SUFFIXES, suffix_of
from detect_eval.messages import InputError, examples

_MAX_DEPTH = 6
_SCALAR = (str, int, float)
# If a detector found nothing at all, only these names show that an empty list is a list of boxes.
LISTS_OF_BOXES = frozenset(("detections", "objects", "predictions", "labels", "boxes", "bboxes", "instances"))
_EMPTY_TABLE = ("class", "x1", "y1", "x2", "y2")


@dataclass(frozen=True, eq=False)
class Rows:
    """The records at one depth of some JSON documents, as columns.

    A row's parent is the record that holds its list, which usually stands for an image. The parent of a top-level
    record is its document.
    """

    names: Sequence[str]
    """What messages call each document."""
    columns: Columns
    parents: Columns
    """For each parent, its strings and numbers, and those of the records around it."""
    counts: Ints
    """Each parent's number of rows."""
    document: Ints
    """The index of each parent's document."""
    path: tuple[str, ...] = ()
    """The keys that lead from the top-level records to the rows."""
    parallel: bool = False
    """Each parent has a list for each column, as in {"boxes": [...], "labels": [...]}. `path` leads to the parents."""


def find_rows(documents: Mapping[str, Any], fields: Fields, is_truth: bool) -> Rows:
    """Return the rows of boxes in some documents, which are given by what messages call them."""
    names = list(documents)
    if nulls := [name for name, document in documents.items() if document is None]:
        problem = "the file holds only `null`. Write it again; an empty list of results is `[]`."
        raise InputError(f"{nulls[0]}: {problem}", code="empty-file")
    records, counts = _records_in(list(map(_with_images_as_records, documents.values())))
    if records is None:
        name = next(name for name in names if _records_in([_with_images_as_records(documents[name])])[0] is None)
        problem = f"this is in no known format: not all its entries have keys. Give {EXPECTED}."
        raise InputError(f"{name}: {problem}", code="unknown-format")
    name = names[int(np.argmax(counts > 0))]
    top = Rows(names, _as_columns(records), {}, counts, np.arange(len(names)))
    candidates = list(_search(top, fields, needs_class=True))
    if not any(rows.counts.any() for rows in candidates):
        candidates += _search(top, fields, needs_class=False)
    if not candidates:
        keys = list(dict.fromkeys(islice(_keys_in(records, _MAX_DEPTH + 1), 1000)))
        raise InputError(
            f"{name}: no rows with a class and a box were recognised among the keys {examples(keys, 30)}. "
            f"In each row, name {EXPECTED}; ",
            OR_FIELDS,
            ".",
            code="missing-column",
        )

    def rank(rows: Rows) -> tuple[bool, ...]:
        """Prefer lists that have rows; then scores for predictions and none for ground truth; then boxes to points."""
        roles = find_roles(rows.columns, fields, named_elsewhere=True)
        return bool(rows.counts.any()), (roles.score is None) == is_truth, len(roles.box) != 2

    best_rank = max(map(rank, candidates))
    best = [rows for rows in candidates if rank(rows) == best_rank]
    if len(best) > 1 and best[0].counts.any():
        paths = examples([".".join(rows.path) for rows in best])
        problem = f"there are boxes in several lists ({paths}). Put those to evaluate in one list."
        raise InputError(f"{name}: {problem}", code="several-lists")
    return best[0]


def has_images_as_keys(document: Any) -> bool:
    """Return whether a document is like `{"a.jpg": [...]}`. Stems and ids have a digit, which other keys seldom do."""
    if not isinstance(document, Mapping) or not document:
        return False
    return all(suffix_of(key) in IMAGE_SUFFIXES or any(map(str.isdecimal, key)) for key in map(str, document))


def _with_images_as_records(document: Any) -> Any:
    if has_images_as_keys(document):
        return [{"filename": name, "objects": inner} for name, inner in document.items()]
    return document


def _keys_in(value: Any, depth: int) -> Iterator[str]:
    """Yield the keys of the first few records, at any depth up to `depth`."""
    for record in value[:20] if isinstance(value, list) else [value]:
        if isinstance(record, Mapping) and depth:
            for key, inner in record.items():
                yield str(key)
                yield from _keys_in(inner, depth - 1)


def _records_in(values: Sequence[Any]) -> tuple[list[Any] | None, Ints]:
    """Return the records of all values end to end, and how many each has.

    Each value is a list of records, a single record or None. If one is anything else, the records are None.
    """
    lists = [value if isinstance(value, list) else () if value is None else [value] for value in values]
    records = list(chain.from_iterable(lists))
    are_records = all(issubclass(kind, Mapping | TypedRow) for kind in set(map(type, records)))
    return records if are_records else None, np.fromiter(map(len, lists), np.int64, len(lists))


def _as_columns(records: list[Any]) -> Columns:
    kinds = set(map(type, records))
    if not any(issubclass(kind, TypedRow) for kind in kinds):
        return columns_of(records)
    # The files of a folder need not all match the same schema.
    return (
        typed_columns(records, *kinds)
        if len(kinds) == 1
        else columns_of(msgspec.json.decode(msgspec.json.encode(records)))
    )


def _search(level: Rows, fields: Fields, *, needs_class: bool) -> Iterator[Rows]:
    """Yield these records if they are boxes. Otherwise yield the boxes in their parallel lists, or further down."""
    if not level.counts.any():
        if not level.path or level.path[-1] in LISTS_OF_BOXES:
            yield replace(level, columns={name: [] for name in _EMPTY_TABLE})
        return
    flat = flattened(level.columns)
    roles = find_roles(flat, fields, named_elsewhere=True)
    if _are_boxes(roles, flat, level, needs_class) and not _holds_lists(flat, roles):
        yield replace(level, columns=flat)
        if len(roles.box) != 2:  # A point may also be the position of a camera, with the boxes further down.
            return
    # From here on, these records are the parents.
    parent_of_record = np.repeat(np.arange(len(level.counts)), level.counts).tolist()
    parents = {name: [column[row] for row in parent_of_record] for name, column in level.parents.items()}
    scalars = {name: column for name, column in flat.items() if isinstance(first_filled(column), _SCALAR)}
    level = replace(level, parents=parents | scalars, document=level.document[parent_of_record])
    if parallel := _from_parallel_lists(level, fields, needs_class):
        yield parallel
    elif len(level.path) < _MAX_DEPTH:
        for key in (key for key in level.columns if key not in scalars):
            records, counts = _records_in(level.columns[key])
            if records is not None:
                below = replace(level, columns=_as_columns(records), counts=counts, path=(*level.path, key))
                yield from _search(below, fields, needs_class=needs_class)


def _are_boxes(roles: Roles, columns: Columns, level: Rows, needs_class: bool) -> bool:
    if roles.classes or needs_class:
        return bool(roles.box and roles.classes)
    # Rows without a class are of one class, unless a key of unknown meaning or a parent's key may be their class.
    unknown = {name for index, name in enumerate(columns) if index not in roles.used} - {"id"}
    return len(roles.box) not in (0, 2) and not unknown and not find_roles(level.parents).classes


def _holds_lists(columns: Columns, roles: Roles) -> bool:
    """Return whether each record has a list of boxes, where a row would have one."""
    cells = list(columns.values())
    if roles.classes:
        return list in map(type, cells[roles.classes[0]])
    first = first_filled(cells[roles.box[0]])
    return first is None or (isinstance(first, list) and (len(roles.box) > 1 or isinstance(first[0], list)))


def _from_parallel_lists(level: Rows, fields: Fields, needs_class: bool) -> Rows | None:
    lists = {name: cells for name, cells in level.columns.items() if set(map(type, cells)) - {NoneType} == {list}}
    # torchvision's targets have their image_id as a tensor of one element.
    ids = {}
    if "image_id" in lists and all(cell and len(cell) == 1 for cell in lists["image_id"]):
        ids["image_id"] = [cell[0] for cell in lists.pop("image_id")]
    # PyTorch-Wildlife's points.
    if "dot" in lists and all(isinstance(dot, list) and len(dot) == 2 for cell in lists["dot"] for dot in cell or ()):
        dots = lists.pop("dot")
        lists["dot.x"], lists["dot.y"] = ([[dot[axis] for dot in cell or ()] for cell in dots] for axis in (0, 1))
    roles, names = find_roles(lists, fields, named_elsewhere=True), list(lists)
    if not _are_boxes(roles, lists, level, needs_class):
        return None
    first_boxes = first_filled(lists[names[roles.box[0]]])
    if not roles.classes and len(roles.box) == 1 and first_boxes and not isinstance(first_boxes[0], list):
        return None  # Each record has one box, not a list of them.
    lengths = [np.array([len(cell or ()) for cell in cells], np.int64) for cells in lists.values()]
    counts, columns = lengths[roles.box[0]], {}
    for column, name in enumerate(names):
        if np.array_equal(lengths[column], counts):
            columns[name] = list(chain.from_iterable(filter(None, lists[name])))
        elif column in roles.used:
            parent = int(np.argmax(lengths[column] != counts))
            record = parent - int(np.searchsorted(level.document, level.document[parent])) + 1
            raise InputError(
                f"{level.names[level.document[parent]]}, record {record}: {names[roles.box[0]]} has {counts[parent]} "
                f"entries and {name} has {lengths[column][parent]}. Give one for each box.",
                code="lengths-differ",
            )
    return replace(level, columns=flattened(columns), parents=level.parents | ids, counts=counts, parallel=True)
