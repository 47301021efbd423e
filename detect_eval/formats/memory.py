"""Ground truth and predictions held in Python: tell their forms apart, and read those that are tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Floats, Ints
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import ImageTable, Key, Origin, classes_from, factorise, plain_key
from detect_eval.formats.coco import coco_in_memory, is_coco_record
from detect_eval.formats.csv_table import parse_lists
from detect_eval.formats.delimited import find_roles, is_header, parse_numbers
from detect_eval.formats.per_image import from_records, refuse_fractional_classes, snapshot, to_array
from detect_eval.formats.tables import read_columns, with_units
from detect_eval.messages import InputError


def read_memory(data: Any, is_truth: bool, options: object = None) -> Contents:
    name = "the ground truth" if is_truth else "the predictions"
    if isinstance(getattr(data, "dataset", None), dict):
        return coco_in_memory(_without_added_outlines(data.dataset), name, is_truth)
    if isinstance(data, Mapping) and "annotations" in data:
        return coco_in_memory(dict(data), name, is_truth)
    if hasattr(data, "columns") or _is_table(data):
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


class FrameColumns:
    """Anything that gives a column by its name."""

    def __init__(self, frame: Any, names: Sequence[Any], origin: Origin) -> None:
        self._frame, self._names = frame, names
        self._length: int | None = None
        self.header = list(map(str, names))
        self.origin = origin

    def _values(self, column: int) -> NDArray[Any]:
        values = self._frame[self._names[column]]
        if isinstance(values, list | tuple):
            array = np.fromiter(values, object, len(values))
        else:
            array = np.atleast_1d(values.to_numpy() if hasattr(values, "to_numpy") else to_array(values))
        if self._length not in (None, len(array)):
            raise InputError(f"{self.origin.name}: the columns differ in length. Give each a value for every box.")
        self._length = len(array)
        return array

    def numbers(self, column: int) -> Floats:
        values = self._values(column)
        try:
            return values.astype(np.float64).reshape(len(values))
        except (ValueError, TypeError, OverflowError):
            return parse_numbers(list(map(str, values)), self.origin, self.header[column])

    def lists(self, column: int) -> Floats:
        values = self._values(column)
        try:
            return np.array(values.tolist(), np.float64).reshape(len(values), 4)
        except (ValueError, TypeError, OverflowError):
            cells = [str(plain_key(cell.tolist() if hasattr(cell, "tolist") else cell)) for cell in values]
            return parse_lists(cells, self.origin, self.header[column])

    def keys(self, column: int) -> tuple[Ints, list[Key]]:
        try:
            values = self._values(column)
            return factorise(values if values.ndim == 1 else values.tolist())
        except TypeError:
            problem = f"a cell of {self.header[column]} holds more than a name or a number"
            raise InputError(f"{self.origin.name}: {problem}. Give each box a row of its own.") from None


def read_frame(data: Any, name: str) -> Contents:
    if hasattr(data, "column_names"):
        from detect_eval.formats.parquet import arrow_contents

        return arrow_contents(data, name)
    if isinstance(data, list):
        if not all(isinstance(row, Mapping) for row in data):
            raise InputError(
                f"{name}: only some entries of the list are rows with named cells. Give each the same keys."
            )
        keys = dict.fromkeys(key for row in data for key in row)
        data = {key: [row.get(key) for row in data] for key in list(keys)[:200]}
    if hasattr(data, "reset_index") and not is_header(list(map(str, data.columns))):
        data = data.reset_index(allow_duplicates=True)
    names = list(data if isinstance(data, Mapping) else data.columns)
    return with_units(read_columns(FrameColumns(data, names, Origin(name, "row"))))
