"""Ground truth and predictions held in Python: tell their forms apart."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import ImageTable, Origin, classes_from, factorise
from detect_eval.formats.cells import MAX_COLUMNS, Cells, flattened, shapes_of, to_array
from detect_eval.formats.coco import coco_in_memory, is_coco_record
from detect_eval.formats.columns import Fields, find_roles
from detect_eval.formats.image_records import is_dict_of_arrays, snapshot
from detect_eval.formats.json_rows import LISTS_OF_BOXES, read_documents
from detect_eval.formats.per_image import from_records, refuse_fractional_classes
from detect_eval.formats.tables import read_columns, with_units
from detect_eval.messages import InputError
from detect_eval.options.reading import ReadingOptions


def read_memory(data: Any, is_truth: bool, options: ReadingOptions) -> Contents:
    name, fields = "the ground truth" if is_truth else "the predictions", options.fields
    if isinstance(getattr(data, "dataset", None), dict):
        return coco_in_memory(data.dataset, name, is_truth, from_pycocotools=True)
    if isinstance(data, Mapping) and "annotations" in data:
        return coco_in_memory(dict(data), name, is_truth)
    if hasattr(data, "columns") or _is_dict_of_columns(data, fields):
        return _read_frame(data, name, fields)
    if getattr(data, "ndim", None) == 2 and data.shape[1] == 7:
        return _from_results_array(to_array(data, np.float64), name)
    entries = _entries(data, name)
    first = entries[0] if isinstance(entries, list) and entries else entries
    if _is_coco_results(entries, fields):
        return coco_in_memory(entries, name, is_truth)
    if _names_its_image(first, fields) or (isinstance(data, Mapping) and data.keys() & {"images", "frames"}):
        return with_units(read_documents({name: entries}, name, fields, is_truth))
    if _is_one_image(entries, first, fields):
        entries = [entries]
    stated = options.truth_layout if is_truth else options.predictions_layout
    return from_records(snapshot(entries, is_truth=is_truth, fields=fields), name, is_truth, stated)


def _entries(data: Any, name: str) -> Any:
    """A stream or a tuple as a list. Ultralytics' Results are copied as they come, since each holds its whole image."""
    if isinstance(data, Mapping | list) or _is_one_image(data, None, None):
        return data
    if not isinstance(data, Iterable) or isinstance(data, bytes) or getattr(data, "ndim", None) == 0:
        raise InputError(
            f"{name}: a value of type {type(data).__name__} cannot be read. Give a path, COCO data, a data frame, "
            "or a list with one array, dict, Detections or Results for each image."
        )
    return [snapshot([entry], is_truth=False)[0] if hasattr(entry, "orig_img") else entry for entry in data]


def _is_coco_results(data: Any, fields: Fields) -> bool:
    if not isinstance(data, list) or not data:
        return isinstance(data, list)
    if not isinstance(data[0], Mapping) or "category_id" not in data[0]:
        return False
    roles = find_roles(data[0], fields)
    return not roles.stated and (is_coco_record(data[0]) or not (roles.has_boxes and roles.images))


def _names_its_image(record: Any, fields: Fields) -> bool:
    """Whether this is a row of a table, or an image's record as in a JSON file, and no dict as torchvision's."""
    if not isinstance(record, Mapping) or len(record) > MAX_COLUMNS or is_dict_of_arrays(record):
        return False
    # In Ultralytics' rows, `name` is the class.
    roles = find_roles(record, fields, named_elsewhere=isinstance(record.get("box"), Mapping))
    if not roles.images or roles.has_boxes:
        return bool(roles.images)
    is_named = isinstance(list(record.values())[roles.images[0]], str | int)
    return is_named and not LISTS_OF_BOXES.isdisjoint(record)


def _is_one_image(data: Any, first: Any, fields: Fields) -> bool:
    if isinstance(data, Mapping):
        return bool(data.keys() & {"labels", "class_labels", "predictions"})
    if isinstance(first, Mapping) and first.keys() & {"box", "bbox"}:
        return find_roles(first, fields, named_elsewhere=True).has_boxes
    return getattr(data, "ndim", None) == 2 or hasattr(data, "xyxy") or hasattr(data, "orig_shape")


def _is_dict_of_columns(data: Any, fields: Fields) -> bool:
    if not isinstance(data, Mapping) or len(data) > MAX_COLUMNS:
        return False
    roles = find_roles(data, fields)
    if not (roles.has_boxes and roles.images):
        return False
    # One image's dict has the same keys as a table, but a single id.
    images, boxes = _length(list(data.values())[roles.images[0]]), data.get("boxes", data.get("bboxes"))
    return boxes is None or (images > 1 and images == _length(boxes))


def _length(column: Any) -> int:
    dimensions: int = getattr(column, "ndim", 0)
    return len(column) if dimensions or isinstance(column, list | tuple) else 0


def _from_results_array(rows: Floats, name: str) -> Contents:
    """pycocotools' array of results."""
    origin = Origin(name, "row")
    columns = "image_id, x, y, width, height, score, category_id"
    refuse_fractional_classes(rows[:, 6], origin, f"Order the columns as {columns}.")
    image, ids = factorise(rows[:, 0])
    label, classes = classes_from(*factorise(rows[:, 6]))
    return Contents(
        origin=origin,
        images=ImageTable(ids=ids),
        classes=classes,
        image=image,
        label=label,
        box=rows[:, 1:5],
        score=rows[:, 5],
        only_predictions=True,
    )


def _read_frame(frame: Any, name: str, fields: Fields) -> Contents:
    if hasattr(frame, "column_names"):
        from detect_eval.formats.parquet import arrow_contents

        return arrow_contents(frame, name, fields)
    if hasattr(frame, "reset_index") and not find_roles(frame.columns, fields, named_elsewhere=True).images:
        frame = frame.reset_index(allow_duplicates=True)
    names = list(frame if isinstance(frame, Mapping) else frame.columns)
    roles = find_roles(names, fields)
    if repeated := [names[column] for column in roles.used if names.count(names[column]) > 1]:
        raise InputError(f"{name}: two columns are called {repeated[0]!r}. Remove one.")
    columns, origin = flattened({str(key): frame[key] for key in names}), Origin(name, "row")
    return with_units(
        read_columns(Cells(columns, origin), find_roles(columns, fields), None, shapes_of(columns, origin))
    )
