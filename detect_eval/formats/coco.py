"""COCO: annotation files, results lists and JSON Lines; also LVIS, COCO Camera Traps and Ultralytics' results."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from mmap import mmap
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from detect_eval.arrays import Bools, Ints
from detect_eval.data.contents import Contents
from detect_eval.data.dataset import ANY_CLASS
from detect_eval.data.inputs import (
    ClassTable,
    ImageTable,
    Key,
    Keys,
    Origin,
    Predictions,
    classes_from,
    distinct_names,
    factorise,
    find_keys,
    number_or_text,
    plain_key,
    renumbered,
)
from detect_eval.formats import json_files
from detect_eval.formats.coco_records import CocoRecord, Id, NotAnArray, RecordColumns
from detect_eval.formats.format import Copies, Format, Preview, all_but, dropped_by_file
from detect_eval.formats.json_files import DECODING_ERRORS, JsonDocument
from detect_eval.formats.source import LINE_BREAK, Source, Span, map_spans, mapped, read_head, read_span, spans_of
from detect_eval.messages import Aside, InputError, counted
from detect_eval.options.reading import Layout

Annotation = TypeVar("Annotation")

MAX_IMAGE_FIELDS = 100
_WHAT = "COCO JSON"
_ANNOTATIONS = b'"annotations"'
_SHAPE_KEYS = ("bbox", "segmentation", "poly", "rbox", "keypoints")
_LISTS_OF_CLASSES = ("neg_category_ids", "not_exhaustive_category_ids")
# The side of an ignored region that is to cover an image of unknown size.
_ANY_SIDE = 100_000.0


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    width: float | None = None
    height: float | None = None
    coco_url: str | None = None


class _Category(msgspec.Struct, gc=False):
    id: Id
    name: Id | None = None
    supercategory: Any = None
    frequency: Any = None
    skeleton: NotAnArray = None


class _Document(msgspec.Struct, Generic[Annotation]):
    annotations: list[Annotation]
    images: list[dict[Any, Any]] | None = None
    categories: list[_Category] | None = None


def start_coco(source: Source) -> Callable[[], Contents]:
    path = source.only_file()
    head = read_head(path)
    if head.startswith(b"[") or json_files.is_lines(head, path):
        return _start_list(path, source, is_lines=not head.startswith(b"["))
    return _start_document(path, source)


def coco_in_memory(data: Any, name: str, is_truth: bool, *, from_pycocotools: bool = False) -> Contents:
    """From the dict or the list that the JSON would hold."""
    if isinstance(data, list):
        return _from_results(RecordColumns(Origin(name), is_truth).add_values(data, name))
    document = json_files.converted(data, _Document[Any], name, "COCO data")
    reads_segments = not (from_pycocotools and _has_added_outlines(document.annotations))
    columns = RecordColumns(Origin(name, "annotation"), is_truth, reads_segments=reads_segments)
    return _from_document(document, columns.add_values(document.annotations, f"{name}, annotations"))


def _has_added_outlines(annotations: list[Any]) -> bool:
    """pycocotools' `loadRes` gives each box a `segmentation` that is only its four corners."""
    try:
        first = annotations[0]
        x, y, width, height = first["bbox"]
        corners = [x, y, x, y + height, x + width, y + height, x + width, y]
        return "score" in first and bool(first["segmentation"] == [corners])
    except (LookupError, TypeError, ValueError):
        return False


def is_coco_record(keys: Collection[str]) -> bool:
    return "image_id" in keys and "category_id" in keys and any(key in keys for key in _SHAPE_KEYS)


def _start_list(path: Path, source: Source, *, is_lines: bool) -> Callable[[], Contents]:
    new_columns = partial(RecordColumns, Origin(str(path)), source.is_truth, source.options.needs_segments)
    spans = spans_of(path, LINE_BREAK if is_lines else json_files.BETWEEN_RECORDS)

    def piece(span: Span) -> RecordColumns | None:
        text = read_span(path, span)
        if is_lines:
            return new_columns().add_json(json_files.as_list(text))
        # The first and the last piece have the file's own brackets.
        before, after = b"" if span == spans[0] else b"[", b"" if span == spans[-1] else b"]"
        return new_columns().add_json(b"".join([before, text.removeprefix(BOM_UTF8), after]))

    def finish() -> Contents:
        columns = new_columns()
        if columns.extend(pieces) < len(spans):
            # Either a cut fell inside a record or the file is faulty; the whole of it tells which, and where.
            columns = new_columns().add(json_files.read_records(path, list[CocoRecord], "a COCO results list"))
        return _from_results(columns)

    pieces = map_spans(piece, spans)
    return finish


def _start_document(path: Path, source: Source) -> Callable[[], Contents]:
    """The annotations are read in pieces, up to the one that holds their end. What lies around them is read whole."""
    origin = Origin(str(path), "annotation")
    new_columns = partial(RecordColumns, origin, source.is_truth, source.options.needs_segments)
    with mapped(path) as data:
        start = _first_annotation(data)
    spans = spans_of(path, json_files.BETWEEN_RECORDS, start)
    inner = spans[:-1] if start else []
    pieces = map_spans(lambda span: new_columns().add_json(b"[%b]" % read_span(path, span)), inner)

    def finish() -> Contents:
        columns, document = new_columns(), None
        rest = read_span(path, (spans[columns.extend(pieces)][0], spans[-1][1]))
        # If the key comes again, the list that was found may be an inner one, or give way to a later one.
        if _ANNOTATIONS not in rest:
            with suppress(*DECODING_ERRORS):
                around = read_span(path, (0, start)).removeprefix(BOM_UTF8) + rest
                document = json_files.decode(around, _Document[CocoRecord])
        if document is None:
            columns, document = new_columns(), json_files.read_json(path, _Document[CocoRecord], _WHAT)
        contents = _from_document(document, columns.add(document.annotations))
        return replace(contents, images=replace(contents.images, folder=source.images_beside(contents.images.names)))

    return finish


def _first_annotation(data: mmap) -> int:
    """The place just after the bracket that opens their list; 0 if there is none."""
    start = data.find(_ANNOTATIONS)
    found = re.match(_ANNOTATIONS + rb"\s*:\s*\[", data[start : start + 100])
    return start + found.end() if found else 0


def _from_results(columns: RecordColumns) -> Contents:
    image, ids = columns.images.factorised()
    origin, rows, labels = _rows_with_boxes(columns, image, set(), may_be_bare=False)
    label, classes = classes_from(*labels)
    names = _file_names(columns, ids)
    if names and all(number_or_text(Path(name).stem) == key for name, key in zip(names, ids, strict=True)):
        classes = replace(classes, numbering="ultralytics")
    class_names = {number_or_text(plain_key(id_)): name for id_, name in columns.class_names}
    contents = Contents(
        origin=origin,
        images=ImageTable(ids=ids, names=names),
        classes=classes,
        label=label,
        facts={"category_names": class_names} if 0 < len(class_names) == len(columns.class_names) else {},
        only_predictions=rows["score"] is not None,
        **rows,
    )
    return _finished(contents, columns)


def _rows_with_boxes(
    columns: RecordColumns, image: Ints, empty_classes: set[Key], *, may_be_bare: bool
) -> tuple[Origin, dict[str, Any], Keys]:
    """The columns and the classes, less the annotations that stand for an image without objects."""
    origin, rows, labels = columns.origin, {"image": image, **columns.finished()}, columns.labels.factorised()
    if not columns.shapeless_rows:
        return origin, rows, labels
    from detect_eval.data.run_lengths import NO_SHAPE
    from detect_eval.formats.tables import keys_of, rows_of

    boxless = ~all_but(np.array(columns.shapeless_rows), columns.count)
    empty = ~all_but(np.array(columns.empty_lists, np.int64), columns.count) & ~np.isin(image, image[~boxless])
    empty |= boxless & np.array([number_or_text(key) in empty_classes for key in labels[1]])[labels[0]]
    if not may_be_bare or boxless.all():
        origin.refuse(boxless & ~empty, NO_SHAPE)
    kept = np.flatnonzero(~empty)
    return *rows_of(origin, rows, kept), keys_of(labels, kept)


def _file_names(columns: RecordColumns, ids: Sequence[Key]) -> list[str] | None:
    """The `file_name` of each image, if the results give one for all."""
    names: dict[Key, str] = {}
    for image_id, name in columns.file_names:
        if name and names.setdefault(key := plain_key(image_id), name) != name:
            raise InputError(
                f"{columns.origin.name}: image_id {key!r} stands for both {names[key]!r} and {name!r}. "
                "Give the images different names, and predict again."
            )
    return [names[key] for key in ids] if names and len(names) == len(ids) else None


def _from_document(document: _Document[Any], columns: RecordColumns) -> Contents:
    name, categories = columns.origin.name, document.categories or []
    image, image_ids = columns.images.factorised()
    images = ImageTable(ids=image_ids)
    if document.images:
        images = _image_table(document.images, name)
        image = _listed(image, image_ids, images.ids, columns.origin, "image_id", "images")
    # COCO Camera Traps has a class for empty images, and may name an image's animal without drawing it.
    empty = {number_or_text(plain_key(category.id)) for category in categories if category.name == "empty"}
    is_camera_traps = bool(empty) or "seq_id" in images.fields
    origin, rows, (label, class_ids) = _rows_with_boxes(columns, image, empty, may_be_bare=is_camera_traps)
    facts = {}
    if categories:
        unused = empty - set(map(number_or_text, class_ids)) if columns.shapeless_rows else set()
        listed_ids, classes = _class_table(categories, class_ids, unused, name)
        label = _listed(label, class_ids, listed_ids, origin, "category_id", "categories")
        names = dict(zip(listed_ids, classes.labels, strict=True))
        images, facts = _with_class_names(images, names, name), _facts(categories, names)
    else:
        label, classes = classes_from(label, class_ids)
    contents = Contents(origin=origin, images=images, classes=classes, label=label, facts=facts, **rows)
    contents = _finished(contents, columns)
    return _with_undrawn_objects(contents) if is_camera_traps and columns.shapeless_rows else contents


def _with_undrawn_objects(contents: Contents) -> Contents:
    """An object that was not drawn may be anywhere, so it becomes a region that covers its image."""
    boxless = np.isnan(contents.box).all(axis=1)
    if contents.crowd is None or not boxless.any():
        return contents
    box, sizes, image = contents.box.copy(), contents.images.sizes, contents.image[boxless]
    box[boxless] = 0, 0, *[1 if contents.layout.normalised else _ANY_SIDE] * 2
    if sizes is not None and not contents.layout.normalised:
        box[boxless, 2:] = np.where(sizes[image] > 0, sizes[image], _ANY_SIDE)
    note = (
        f"In {counted(len(np.unique(image)), 'image')}, an object is labelled without a box. "
        "It is not missed, and no prediction there is a false alarm."
    )
    label, notes = np.where(boxless, ANY_CLASS, contents.label), (*contents.notes, note)
    return replace(contents, box=box, label=label, crowd=contents.crowd | boxless, notes=notes)


def _with_class_names(images: ImageTable, names: dict[Key, str], name: str) -> ImageTable:
    """LVIS's lists of category ids as lists of names, which outlast the ids."""
    fields = dict(images.fields)
    for key in fields.keys() & _LISTS_OF_CLASSES:
        lists = json_files.converted(fields[key], list[list[Id] | None], f"{name}, {key} of the images", _WHAT)
        fields[key] = [ids and [names[id_] for id_ in map(plain_key, ids) if id_ in names] for ids in lists]
    return replace(images, fields=fields)


def _facts(categories: list[_Category], names: dict[Key, str]) -> dict[str, Any]:
    frequency = {number_or_text(plain_key(category.id)): category.frequency for category in categories}
    facts = {
        "class_frequency": {name: frequency[key] for key, name in names.items() if frequency[key]},
        "skeleton": next((category.skeleton for category in categories if category.skeleton), None),
    }
    return {key: value for key, value in facts.items() if value}


def _listed(column: Ints, keys: list[Key], listed: Sequence[Key], origin: Origin, field: str, section: str) -> Ints:
    """The column as places in the file's own list of images or categories."""
    place = find_keys(keys, listed)
    if (place < 0).any():
        loosely = find_keys(list(map(number_or_text, keys)), list(map(number_or_text, listed)))
        place = np.where(place < 0, loosely, place)
    if (place < 0).any():
        faulty = (place < 0)[column]
        problem = f'{field} {keys[column[faulty.argmax()]]!r} is not listed under "{section}"'
        origin.refuse(faulty, f"{problem}. Add it there, or remove the annotation.")
    return renumbered(column, place)


def _image_table(records: list[dict[Any, Any]], name: str) -> ImageTable:
    images = json_files.converted(records, list[_Image], f"{name}, images", _WHAT)
    place, ids = factorise([image.id for image in images])
    chosen = np.empty(len(ids), np.int64)
    chosen[place] = np.arange(len(images))
    if len(ids) < len(images):
        differs = np.array([images[last].file_name != images[row].file_name for row, last in enumerate(chosen[place])])
        Origin(name, "image").refuse(differs, "another image has the same id. Give each image an id of its own.")
    images, records = list(map(images.__getitem__, chosen.tolist())), list(map(records.__getitem__, chosen.tolist()))
    others = sorted(map(str, set().union(*records).difference(_Image.__struct_fields__)))[:MAX_IMAGE_FIELDS]
    fields = {key: [record.get(key) for record in records] for key in others}
    names = [image.file_name or (image.coco_url or "").rpartition("/")[2] for image in images]
    sizes = np.array([[image.width for image in images], [image.height for image in images]], np.float64).T.copy()
    return ImageTable(
        ids=ids,
        names=names if all(names) else None,
        sizes=sizes,
        fields=fields,
        complete=True,
        given_order=np.argsort(chosen),
    )


def _class_table(
    categories: list[_Category], used: list[Key], unused: set[Key], name: str
) -> tuple[list[Key], ClassTable]:
    """The ids that annotations may use, and their classes."""
    names: dict[Key, str] = {}
    for number, category in enumerate(categories, 1):
        key = number_or_text(plain_key(category.id))
        label = str(key if category.name in (None, "") else category.name)
        if names.setdefault(key, label) != label:
            raise InputError(f"{name}, category {number}: {names[key]!r} has the same id. Give each its own id.")
    parents = _unused_parents(categories, set(map(number_or_text, used)))
    ids = sorted(names.keys() - parents.keys() - unused, key=lambda key: (isinstance(key, str), key))
    numbers = [key for key in ids if isinstance(key, int)]
    labels = distinct_names([names[key] for key in ids], ids)
    if len(numbers) < len(ids):
        return ids, ClassTable(names=labels, aliases=dict(zip(map(str, ids), labels, strict=True)), declared=True)
    named = any(category.name not in (None, "") for category in categories)
    return ids, ClassTable(ids=numbers, names=labels if named else None, declared=True, parents=parents)


def _unused_parents(categories: list[_Category], used: set[Key]) -> dict[int, str]:
    """Categories at the top of the tree that group others and have no boxes."""
    groups = {category.supercategory for category in categories if isinstance(category.supercategory, str)}
    return {
        key: str(category.name)
        for category in categories
        if category.name and category.name in groups and category.supercategory in ("none", "", None)
        if isinstance(key := number_or_text(plain_key(category.id)), int) and key not in used
    }


def _finished(contents: Contents, columns: RecordColumns) -> Contents:
    notes = _notes_on_counting(contents, columns.annotation_ids)
    if columns.has_segments:
        contents = replace(contents, facts={**contents.facts, "has_segments": True})
    if 0 < columns.largest_angle <= 2 * np.pi:
        notes.append(
            f"The fifth number of bbox in {contents.origin.name} is read as degrees, counter-clockwise, and is never "
            f"above {columns.largest_angle:.2f}. If it is radians, clockwise, call the key `rbox`."
        )
    if not columns.relative_boxes:
        return replace(contents, notes=tuple(notes))
    if columns.relative_boxes + len(columns.shapeless_rows) < columns.count:
        raise InputError(f"{contents.origin.name}: some boxes are a bbox and some a bbox_relative. Use one for all.")
    return replace(contents, layout=Layout("xywh", "normalised"), notes=tuple(notes))


def _notes_on_counting(contents: Contents, ids: list[Id]) -> list[str]:
    """Where ground truth is counted otherwise than by its usual tools."""
    if contents.crowd is None or contents.ignored is None:
        return []
    distinct = set(ids)
    notes = []
    if 0 in distinct:
        notes.append(
            "An annotation has id 0. It counts like any other; pycocotools differs here, and takes a match with it "
            "for a false alarm."
        )
    if len(distinct) < len(ids):
        notes.append(
            f"Annotation ids are repeated ({len(ids) - len(distinct):,} of {len(ids):,}). Each annotation counts; "
            "pycocotools differs here, and puts the last one with an id in place of the others."
        )
    if flagged := int(np.count_nonzero(contents.ignored & ~contents.crowd)):
        notes.append(
            f"Annotations marked `ignore` ({flagged:,}) are neither found nor missed; pycocotools differs here, "
            "and disregards the flag."
        )
    return list(map(Aside, notes))


def filter_coco(predictions: Predictions, keep: Bools) -> Copies:
    for path, dropped in dropped_by_file(predictions.origin, keep).items():
        document = JsonDocument(path)
        if predictions.origin.unit == "annotation":
            records = msgspec.json.decode(document.valid, type=_Document[msgspec.Raw]).annotations
        else:
            records = document.records()
        yield path, document.without([records], all_but(dropped, len(records)))


def _is_coco(preview: Preview) -> bool:
    keys, source = preview.keys, preview.source
    # LabelMe's and Label Studio's files may hold COCO's words too.
    is_task = keys >= {"data", "annotations"} and not keys & {"images", "info"}
    if is_task or keys & {"shapes", "imageData", "from_name"}:
        return False
    if not preview.head.startswith(b"[") and keys & {"images", "annotations", "categories", "info", "licenses"}:
        return _has_annotations(preview.path)
    # Results that are nested, renamed or in a file for each image are read as a table.
    of_tables = {"detections", "instances", "objects", "predictions", *(source.options.fields or {}).values()}
    if keys & of_tables or sum(name.lower().endswith(".json") for name in source.listing) > 1:
        return False
    if preview.head.startswith(b"{") and not json_files.is_lines(preview.head, preview.path):
        return False
    return is_coco_record(keys) or not preview.head.strip(b"[] \t\r\n")


def _has_annotations(path: str) -> bool:
    """They may come long after the head, which MegaDetector's and other files with `images` resemble."""
    with mapped(path) as data:
        if (first := _first_annotation(data)) and data[first : first + 100].lstrip().startswith(b"]"):
            return True
        start = data.find(_ANNOTATIONS)
        return start >= 0 and all(data.find(key, start) > 0 for key in (b"image_id", b"category_id"))


COCO = Format(recognise=_is_coco, read=lambda source: start_coco(source)(), start=start_coco, filter=filter_coco)
