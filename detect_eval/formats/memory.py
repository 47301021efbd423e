"""Tell apart the forms that ground truth and predictions take in Python."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import ImageTable, Origin
from detect_eval.data.keys import classes_from, factorise
from detect_eval.errors import InputError
from detect_eval.formats.coco import coco_in_memory, is_coco_record
from detect_eval.formats.columns import find_roles
from detect_eval.formats.per_image import from_records, refuse_fractional_classes, snapshot, to_array


def read_memory(data: Any, is_truth: bool) -> Contents:
    name = "the ground truth" if is_truth else "the predictions"
    if isinstance(getattr(data, "dataset", None), dict):
        return coco_in_memory(_without_added_outlines(data.dataset), name, is_truth)
    if isinstance(data, Mapping) and "annotations" in data:
        return coco_in_memory(dict(data), name, is_truth)
    if hasattr(data, "columns") or _is_table(data):
        from detect_eval.formats.frames import read_frame

        return read_frame(data, name)
    if getattr(data, "ndim", None) == 2 and data.shape[1] == 7:
        return _from_results_array(to_array(data, np.float64), name)
    if _is_one_image(data):
        data = [data]
    if not isinstance(data, Iterable) or isinstance(data, bytes) or getattr(data, "ndim", None) == 0:
        raise InputError(
            f"{name}: a value of type {type(data).__name__} cannot be read. Give a path, COCO data, a data frame, "
            "or a list with one array, dict, Detections or Results for each image."
        )
    if not isinstance(data, Mapping | list):
        data = _as_list(data)
    if isinstance(data, list) and (not data or (isinstance(data[0], Mapping) and "category_id" in data[0])):
        return coco_in_memory(data, name, is_truth)
    return from_records(snapshot(data, is_truth=is_truth), name, is_truth)


def _as_list(entries: Iterable[Any]) -> list[Any]:
    """A stream of Ultralytics' Results is copied as it comes, since each holds its whole image."""
    return [snapshot([entry], is_truth=False)[0] if hasattr(entry, "orig_img") else entry for entry in entries]


def _is_one_image(data: Any) -> bool:
    if isinstance(data, Mapping):
        return "labels" in data
    return getattr(data, "ndim", None) == 2 or hasattr(data, "xyxy") or hasattr(data, "orig_shape")


def _is_table(data: Any) -> bool:
    """Whether this is a dict of columns, or a list of rows that are not COCO's."""
    first = data[0] if isinstance(data, list) and data else data
    if not isinstance(first, Mapping) or len(first) > 200 or not (roles := find_roles(list(map(str, first)))):
        return False
    if first is not data:
        return "boxes" not in first and not is_coco_record(first)
    # One image's dict has the same keys as a table, but a single id.
    images = list(first.values())[roles.images[0]]
    return "boxes" not in first or (_length(images) > 1 and _length(images) == _length(first["boxes"]))


def _length(column: Any) -> int:
    dimensions: int = getattr(column, "ndim", 0)
    return len(column) if dimensions or isinstance(column, list | tuple) else 0


def _without_added_outlines(dataset: dict[str, Any]) -> dict[str, Any]:
    """pycocotools' `loadRes` gives each box a `segmentation` that is only its four corners."""
    try:
        first = dataset["annotations"][0]
        x, y, width, height = first["bbox"]
        added = "score" in first and first["segmentation"] == [
            [x, y, x, y + height, x + width, y + height, x + width, y]
        ]
    except (LookupError, TypeError, ValueError):
        return dataset
    if not added:
        return dataset
    return {**dataset, "annotations": [{**record, "segmentation": None} for record in dataset["annotations"]]}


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
