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
from detect_eval.data.run_lengths import NO_SHAPE
from detect_eval.formats import json_files
from detect_eval.formats.coco_records import CocoRecord, Id, NotAnArray, RecordColumns
from detect_eval.formats.format import Copies, Format, Preview, all_but, dropped_by_file
from detect_eval.formats.json_files import DECODING_ERRORS
from detect_eval.formats.json_filter import JsonText
from detect_eval.formats.source import LINE_BREAK, Source, Span, map_spans, mapped, read_head, read_span, spans_of
from detect_eval.messages import InputError, Note, Option, counted, info, warning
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
    """Start reading a file, on other cores if it is large. Return a function that finishes the reading."""
    path = source.only_file()
    head = read_head(path)
    if head.startswith(b"[") or json_files.is_lines(head, path):
        return _start_list(path, source, is_lines=not head.startswith(b"["))
    return _start_document(path, source)


def coco_in_memory(data: Any, name: str, is_truth: bool, *, from_pycocotools: bool = False) -> Contents:
    """Read the dict or the list that the JSON file would hold."""
    if isinstance(data, list):
        return _from_results(RecordColumns(Origin(name), is_truth).add_values(data, name))
    document = json_files.converted(data, _Document[Any], name, "COCO data")
    reads_segments = not (from_pycocotools and _has_added_outlines(document.annotations))
    columns = RecordColumns(Origin(name, "annotation"), is_truth, reads_segments=reads_segments)
    return _from_document(document, columns.add_values(document.annotations, f"{name}, annotations"))


def _has_added_outlines(annotations: list[Any]) -> bool:
    """Return whether each box has its own four corners as a `segmentation`, as pycocotools' `loadRes` adds."""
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
            # Either the file was split inside a record, or it is faulty. Reading it whole tells which, and where.
            columns = new_columns().add(json_files.read_records(path, list[CocoRecord], "a COCO results list"))
        return _from_results(columns)

    pieces = map_spans(piece, spans)
    return finish


def _start_document(path: Path, source: Source) -> Callable[[], Contents]:
    """Read the annotations in pieces, up to the piece in which their list ends, and the rest of the file at once."""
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
        # If the key comes again, the list that was found may be a nested one, or be overridden by a later one.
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
    """Return the byte offset just after the bracket that opens the list of annotations, or 0 if there is none."""
    start = data.find(_ANNOTATIONS)
    found = re.match(_ANNOTATIONS + rb"\s*:\s*\[", data[start : start + 100])
    return start + found.end() if found else 0


def _from_results(columns: RecordColumns) -> Contents:
    image, ids = columns.images.factorised()
    origin, rows, labels = _rows_with_boxes(columns, image, set(), allow_no_shape=False)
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
    columns: RecordColumns, image: Ints, empty_classes: set[Key], *, allow_no_shape: bool
) -> tuple[Origin, dict[str, Any], Keys]:
    """Return the columns and the classes, without the annotations that only mark an image as empty."""
    origin, rows, labels = columns.origin, {"image": image, **columns.finished()}, columns.labels.factorised()
    if not columns.shapeless_rows:
        return origin, rows, labels
    from detect_eval.formats.tables import keys_of, rows_of  # Defers the table readers.

    boxless = ~all_but(np.array(columns.shapeless_rows), columns.count)
    empty = ~all_but(np.array(columns.empty_lists, np.int64), columns.count) & ~np.isin(image, image[~boxless])
    empty |= boxless & np.array([number_or_text(key) in empty_classes for key in labels[1]])[labels[0]]
    if not allow_no_shape or boxless.all():
        origin.refuse(boxless & ~empty, NO_SHAPE, code="no-shape")
    kept = np.flatnonzero(~empty)
    return *rows_of(origin, rows, kept), keys_of(labels, kept)


def _file_names(columns: RecordColumns, ids: Sequence[Key]) -> list[str] | None:
    """Return the `file_name` of each image, if the results give one for all of them."""
    names: dict[Key, str] = {}
    for image_id, name in columns.file_names:
        if name and names.setdefault(key := plain_key(image_id), name) != name:
            raise InputError(
                f"{columns.origin.name}: image_id {key!r} stands for both {names[key]!r} and {name!r}. "
                "Give the images different names, and predict again.",
                code="duplicate-image",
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
    origin, rows, (label, class_ids) = _rows_with_boxes(columns, image, empty, allow_no_shape=is_camera_traps)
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
    """Turn each object that has no box into an ignored region that covers its image, since it may be anywhere."""
    boxless = np.isnan(contents.box).all(axis=1)
    if contents.crowd is None or not boxless.any():
        return contents
    box, sizes, image = contents.box.copy(), contents.images.sizes, contents.image[boxless]
    box[boxless] = 0, 0, *[1 if contents.layout.normalised else _ANY_SIDE] * 2
    if sizes is not None and not contents.layout.normalised:
        box[boxless, 2:] = np.where(sizes[image] > 0, sizes[image], _ANY_SIDE)
    note = warning(
        "objects-without-boxes",
        f"In {counted(len(np.unique(image)), 'image')}, an object is labelled without a box. "
        "It is ignored, and so are the unmatched predictions there.",
    )
    label, notes = np.where(boxless, ANY_CLASS, contents.label), (*contents.notes, note)
    return replace(contents, box=box, label=label, crowd=contents.crowd | boxless, notes=notes)


def _with_class_names(images: ImageTable, names: dict[Key, str], name: str) -> ImageTable:
    """Replace LVIS's lists of category ids with lists of names, which stay valid when classes are renumbered."""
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
    """Return the column as indices into the file's own list of images or categories."""
    index = find_keys(keys, listed)
    if (index < 0).any():
        as_numbers = find_keys(list(map(number_or_text, keys)), list(map(number_or_text, listed)))
        index = np.where(index < 0, as_numbers, index)
    if (index < 0).any():
        faulty = (index < 0)[column]
        problem = f'{field} {keys[column[faulty.argmax()]]!r} is not listed under "{section}"'
        origin.refuse(faulty, f"{problem}. Add it there, or remove the annotation.", code="unlisted-id")
    return renumbered(column, index)


def _image_table(records: list[dict[Any, Any]], name: str) -> ImageTable:
    images = json_files.converted(records, list[_Image], f"{name}, images", _WHAT)
    index, ids = factorise([image.id for image in images])
    chosen = np.empty(len(ids), np.int64)
    chosen[index] = np.arange(len(images))
    if len(ids) < len(images):
        differs = np.array([images[last].file_name != images[row].file_name for row, last in enumerate(chosen[index])])
        problem = "another image has the same id. Give each image an id of its own."
        Origin(name, "image").refuse(differs, problem, code="duplicate-image")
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
    """Return the category ids that annotations may use, and their classes."""
    names: dict[Key, str] = {}
    for number, category in enumerate(categories, 1):
        key = number_or_text(plain_key(category.id))
        label = str(key if category.name in (None, "") else category.name)
        if names.setdefault(key, label) != label:
            problem = f"{names[key]!r} has the same id. Give each its own id."
            raise InputError(f"{name}, category {number}: {problem}", code="duplicate-class")
    parents = _unused_parents(categories, set(map(number_or_text, used)))
    ids = sorted(names.keys() - parents.keys() - unused, key=lambda key: (isinstance(key, str), key))
    numbers = [key for key in ids if isinstance(key, int)]
    labels = distinct_names([names[key] for key in ids], ids)
    if len(numbers) < len(ids):
        return ids, ClassTable(names=labels, aliases=dict(zip(map(str, ids), labels, strict=True)), declared=True)
    named = any(category.name not in (None, "") for category in categories)
    return ids, ClassTable(ids=numbers, names=labels if named else None, declared=True, parents=parents)


def _unused_parents(categories: list[_Category], used: set[Key]) -> dict[int, str]:
    """Return the top-level categories that only group others, and have no boxes."""
    groups = {category.supercategory for category in categories if isinstance(category.supercategory, str)}
    return {
        key: str(category.name)
        for category in categories
        if category.name and category.name in groups and category.supercategory in ("none", "", None)
        if isinstance(key := number_or_text(plain_key(category.id)), int) and key not in used
    }


def _finished(contents: Contents, columns: RecordColumns) -> Contents:
    name = contents.origin.name
    notes = _differences_from_pycocotools(contents, columns.annotation_ids)
    found = {"has_segments": columns.has_segments, "whole_body": columns.is_whole_body}
    contents = replace(contents, facts={**contents.facts, **{key: True for key in found if found[key]}})
    if columns.cvat_rotations:
        text = f"Rotated {counted(columns.cvat_rotations, 'box')} in {name} by CVAT's `attributes.rotation`."
        notes.append(info("cvat-rotation", text, " pycocotools would leave them unrotated."))
    if 0 < columns.largest_angle <= 2 * np.pi:
        text = (
            f"The fifth number of bbox in {name} is read as degrees, counter-clockwise, but is never above "
            f"{columns.largest_angle:.2f}. If it is radians, clockwise, rename the key to `rbox`."
        )
        notes.append(warning("angle-unit", text))
    if not columns.relative_boxes:
        return replace(contents, notes=tuple(notes))
    if columns.relative_boxes + len(columns.shapeless_rows) < columns.count:
        problem = "some boxes are a bbox and some a bbox_relative. Use one for all."
        raise InputError(f"{name}: {problem}", code="mixed-box-units")
    return replace(contents, layout=Layout("xywh", "normalised"), notes=tuple(notes))


def _differences_from_pycocotools(contents: Contents, ids: list[Id]) -> list[Note]:
    """Return notes on ground truth that pycocotools would count differently."""
    if contents.crowd is None or contents.ignored is None:
        return []
    distinct = set(ids)
    notes = []
    if 0 in distinct:
        text = (
            "An annotation has id 0. It counts like any other; pycocotools would count its match as a false positive."
        )
        notes.append(info("annotation-id-0", text))
    if len(distinct) < len(ids):
        text = (
            f"{len(ids) - len(distinct):,} of {len(ids):,} annotation ids are repeats. Each annotation counts; "
            "pycocotools would replace those that share an id with the last of them."
        )
        notes.append(info("repeated-annotation-ids", text))
    if flagged := int(np.count_nonzero(contents.ignored & ~contents.crowd)):
        text = f"Ignored {counted(flagged, 'annotation')} marked `ignore`; pycocotools would disregard that flag."
        advice = " If they are regions in which no prediction should count, pass ", Option("ignore_regions", True), "."
        notes.append(info("ignore-flag", text, advice))
    return notes


def filter_coco(predictions: Predictions, keep: Bools) -> Copies:
    for path, dropped in dropped_by_file(predictions.origin, keep).items():
        text = JsonText(path)
        records = text.records()
        if predictions.origin.unit == "annotation":
            records = text.items(text.entries(records[0])["annotations"])
        yield path, text.without([records], all_but(dropped, len(records)))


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
    """Search the whole file: annotations may come late, and MegaDetector's files start with `images` too."""
    with mapped(path) as data:
        if (first := _first_annotation(data)) and data[first : first + 100].lstrip().startswith(b"]"):
            return True
        start = data.find(_ANNOTATIONS)
        return start >= 0 and all(data.find(key, start) > 0 for key in (b"image_id", b"category_id"))


COCO = Format(recognise=_is_coco, read=lambda source: start_coco(source)(), start=start_coco, filter=filter_coco)
