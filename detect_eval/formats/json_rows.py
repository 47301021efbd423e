"""JSON that holds rows of boxes: a flat list, a list inside a record for each image, or a file for each image.

The rows are found by their keys. A tool needs code here only if its numbers mean something that their keys do not say.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detect_eval.arrays import Bools, offsets
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import ClassTable, ImageTable, Origin, Predictions, distinct_names
from detect_eval.formats.cells import Cells, Columns, shapes_of
from detect_eval.formats.columns import Fields, find_roles
from detect_eval.formats.format import Copies, Format, files_of
from detect_eval.formats.json_filter import JsonText
from detect_eval.formats.json_schemas import read_document
from detect_eval.formats.json_search import LISTS_OF_BOXES, Rows, find_rows, has_images_as_keys
from detect_eval.formats.source import JSON_SUFFIXES, Source, Span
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
from detect_eval.messages import InputError, Note, Option, counted, examples, warning
from detect_eval.options.reading import PIXEL_XYXY, Layout

__all__ = ["JSON_ROWS", "LISTS_OF_BOXES", "read_documents"]

# BDD100K ignores three classes, by treating them as crowds of others.
_BDD_IGNORED = {"other person": "pedestrian", "other vehicle": "car", "trailer": "truck"}
_BDD_CLASSES = (
    *("car", "traffic sign", "traffic light", "pedestrian", "truck", "bus", "bicycle", "rider", "motorcycle", "train"),
    *(*_BDD_IGNORED, None),
)


def read_json_rows(source: Source) -> Contents:
    files = label_files(source, *JSON_SUFFIXES)
    documents = {path: read_document(path) for path in map(source.path_of, files)}
    image_files = files if has_file_per_image(source, files) else None
    contents = read_documents(documents, str(source.path), source.options.fields, source.is_truth, image_files)
    return finished(contents, source)


def read_documents(
    documents: Mapping[str, Any], name: str, fields: Fields, is_truth: bool, files: Sequence[str] | None = None
) -> Contents:
    """Read decoded JSON documents, given by what messages call them.

    If `files` is given, each document that does not name its image is the image of the corresponding file.
    """
    rows, first_document = find_rows(documents, fields, is_truth), next(iter(documents.values()))
    if _is_scalabel(rows):
        rows = _scalabel_boxes(rows, is_truth)
    images, stated_roles = _images_of_parents(rows, name, fields, files)
    roles = find_roles(rows.columns, fields, named_elsewhere=images is not None)
    if not roles.classes:  # Then a key called "name" is the class, and not the image.
        roles = find_roles(rows.columns, fields, named_elsewhere=True)
    locations = [rows.names[index] for index in rows.document.tolist()]
    parents_are_documents = len(locations) == len(rows.names)
    if images is None and not roles.images and _is_list_of_images(rows, first_document):
        images = np.arange(len(locations)), ImageTable(ids=range(len(locations)), known_by="position", complete=True)
        locations = [f"{location}, record {number}" for number, location in enumerate(locations, 1)]
    elif images and rows.path and not parents_are_documents:
        names = [images[1].labels[image] for image in images[0].tolist()]
        locations = [f"{location}, image {image!r}" for location, image in zip(locations, names, strict=True)]
    unit = "box" if rows.path or rows.parallel else "record"
    if images is None and not roles.images and rows.parents:
        raise InputError(
            f"{name}: among the keys around the boxes ({examples(list(rows.parents), 30)}), none is recognised as "
            "the image. Name it with ",
            Option("fields"),
            ", as in image=shot.",
            code="missing-column",
        )
    origin = Origin(name, unit, locations, offsets(rows.counts)[:-1].tolist())
    table = Cells(rows.columns, origin)
    if roles.images and (images is None or parents_are_documents):
        images = images_of(table, roles)
        check_one_image_a_file(images, np.repeat(rows.document, rows.counts), rows.names, name)
    elif images:
        check_one_image_a_file(images, rows.document, rows.names, name)
        images = np.repeat(images[0], rows.counts), images[1]
    contents = read_columns(table, roles, images, shapes_of(rows.columns, origin))
    if stated_roles:
        contents = replace(contents, facts={**contents.facts, "fields": stated_roles + roles.stated})
    return _with_conventions(contents, rows, first_document if isinstance(first_document, Mapping) else {})


def _images_of_parents(
    rows: Rows, name: str, fields: Fields, files: Sequence[str] | None
) -> tuple[RowImages | None, tuple[str, ...]]:
    """Return each parent's image, if the parent or its file names one; and the roles that `fields` assigned."""
    parents = dict(rows.parents)
    if "filename" in parents:
        parents.pop("frame_id", None)  # Darknet's only counts the files.
    if len(rows.counts) > 1 and all(cell == parents["name"][0] for cell in parents.get("name", ())):
        parents.pop("name", None)  # It belongs to the project or the run.
    for key in ("image_details.width", "image_details.height"):
        parents.pop(key, None)  # Azure writes "640px".
    starts = np.searchsorted(rows.document, np.arange(len(rows.names))).tolist()
    table, roles = Cells(parents, Origin(name, "record", rows.names, starts)), find_roles(parents, fields)
    if roles.images:
        image, images = images_of(table, roles)
        return (image, replace(images, complete=True)), roles.stated
    if files is None:
        return None, ()
    image, images = files_as_images(files, rows.document)
    return (image, replace(images, sizes=image_sizes(table, roles, image, len(images)))), roles.stated


def _is_list_of_images(rows: Rows, document: Any) -> bool:
    """Return whether this is torchmetrics' form: a dict of lists for each image, which is known only by its position.

    A string beside the lists could be the image's name under an unknown key, so there must be none.
    """
    has_text = any(isinstance(cell, str) for column in rows.parents.values() for cell in column)
    if rows.path and isinstance(document, Mapping):  # Such as {"preds": [...], "target": [...]}.
        document = document.get(rows.path[0])
    return rows.parallel and isinstance(document, list) and not has_text


def _with_conventions(contents: Contents, rows: Rows, document: Mapping[str, Any]) -> Contents:
    """Apply the conventions of the tool that wrote the rows, if their keys identify it."""
    columns, layout = rows.columns.keys(), contents.layout
    if isinstance(names := document.get("detection_categories"), Mapping):
        # MegaDetector.
        contents = replace(contents, classes=_named(contents.classes, names), notes=_failed_images(rows.parents))
        layout = Layout("xywh", "normalised")
    elif "img_id" in rows.parents and rows.parallel and document.keys() & {"categories", "det_categories"}:
        # PyTorch-Wildlife's save_detection_json and its relatives.
        names = document.get("categories") or document.get("det_categories")
        names = dict(enumerate(names)) if isinstance(names, list) else names
        by_index = replace(contents.classes, numbering="index")
        contents = replace(contents, classes=_named(by_index, names) if isinstance(names, Mapping) else by_index)
        layout = layout if "points" in contents.facts else PIXEL_XYXY
    elif "file" in rows.parents and columns >= {"category", "confidence", "bbox"}:
        layout = PIXEL_XYXY  # MegaDetector, as run by PyTorch-Wildlife.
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


def _named(classes: ClassTable, names: Mapping[Any, Any]) -> ClassTable:
    """Replace class numbers by their names, so that classes are joined by name."""
    name_of = {str(number): name for number, name in names.items()}
    return ClassTable(names=distinct_names([str(name_of.get(str(key)) or key) for key in classes.keys], classes.keys))


def _failed_images(images: Columns) -> tuple[Note, ...]:
    failed = [name for name, cause in zip(images.get("file", ()), images.get("failure", ()), strict=False) if cause]
    if not failed:
        return ()
    problem = f"MegaDetector could not read {counted(len(failed), 'image')} ({examples(failed)})."
    return (warning("failed-images", problem, " Any objects in them count as missed."),)


def _is_scalabel(rows: Rows) -> bool:
    return {"box2d.x1", "box2d.y1", "box2d.x2", "box2d.y2", "category"} <= rows.columns.keys()


def _scalabel_boxes(rows: Rows, is_truth: bool) -> Rows:
    """Remove the class of lanes and areas, which have no box, so that they are left out; and mark the crowds."""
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
    rows = find_rows(
        {path: read_document(path) for path in map(str, paths)}, predictions.options.fields, is_truth=False
    )
    # Some rows, such as Scalabel's lanes, are not predictions. They stay.
    first_row, keep_row = offsets(rows.counts), np.ones(rows.counts.sum(), np.bool_)
    origin, dropped = predictions.origin, np.flatnonzero(~keep)
    parent = np.searchsorted(origin.starts, dropped, "right") - 1
    keep_row[dropped if origin.numbers is None else first_row[parent] + origin.numbers[dropped] - 1] = False
    keep_by_parent = iter(np.split(keep_row, first_row[1:-1]))
    for path in paths:
        text = JsonText(path)
        parents = zip(_lists_by_parent(text, rows), keep_by_parent, strict=False)
        pairs = [(items, flags) for lists, flags in parents for items in lists if len(items) == len(flags)]
        keep_item = np.concatenate([keep[:0], *(flags for _, flags in pairs)])
        yield path, text.without([items for items, _ in pairs], keep_item)


def _lists_by_parent(text: JsonText, rows: Rows) -> Iterator[list[list[Span]]]:
    """For each parent in a file, yield its list of rows or its parallel lists."""
    records = text.records()
    if not rows.path and not rows.parallel:
        yield [records]
        return
    parents = list(map(text.entries, records))
    if len(parents) == 1 and has_images_as_keys(parents[0]):
        parents = [{"objects": inner} for inner in parents[0].values()]
    for key in rows.path if rows.parallel else rows.path[:-1]:
        parents = [text.entries(record) for parent in parents for record in text.items(parent.get(key))]
    names = {name.partition(".")[0] for name in rows.columns} if rows.parallel else rows.path[-1:]
    for parent in parents:
        yield [text.items(value) for key, value in parent.items() if key in names]


JSON_ROWS = Format(recognise=lambda _: True, read=read_json_rows, filter=filter_json_rows)
