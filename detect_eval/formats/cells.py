"""Tables whose cells are Python values: data frames, dicts of columns, and rows decoded from JSON."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Floats
from detect_eval.data.contents import segment_column
from detect_eval.data.inputs import Keys, Origin, factorise, plain_key
from detect_eval.formats.delimited import parse_lists, parse_numbers
from detect_eval.messages import InputError

MAX_COLUMNS = 200

Columns = dict[str, Any]
"""Each column's cells, as a list, an array or a series, by the column's name."""


class Cells:
    """A `Table` whose columns are Python lists, arrays or series."""

    def __init__(self, columns: Columns, origin: Origin) -> None:
        self._columns = list(columns.values())
        self._length: int | None = None
        self.header = list(columns)
        self.origin = origin

    def _values(self, column: int) -> NDArray[Any]:
        values = self._columns[column]
        if isinstance(values, list | tuple):
            array = np.fromiter(values, object, len(values))
        else:
            array = np.atleast_1d(values.to_numpy() if hasattr(values, "to_numpy") else to_array(values))
        if self._length not in (None, len(array)):
            raise InputError(
                f"{self.origin.name}: the columns differ in length. Give each a value for every box.",
                code="lengths-differ",
            )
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
            return np.array(values.tolist() if values.dtype == object else values, np.float64).reshape(len(values), 4)
        except (ValueError, TypeError, OverflowError):
            cells = [str(plain_key(cell.tolist() if hasattr(cell, "tolist") else cell)) for cell in values]
            return parse_lists(cells, self.origin, self.header[column])

    def keys(self, column: int) -> Keys:
        try:
            values = self._values(column)
            return factorise(values if values.ndim == 1 and values.dtype != object else values.tolist())
        except TypeError:
            problem = f"a cell of {self.header[column]} holds more than a name or a number"
            raise InputError(
                f"{self.origin.name}: {problem}. Give each box a row of its own.", code="invalid-record"
            ) from None


def to_array(value: Any, dtype: Any = None) -> NDArray[Any]:
    """Return a NumPy copy of a list, an array, or a tensor on any device."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        # NumPy has no bfloat16.
        value = (value.float() if "bfloat" in str(value.dtype) else value).numpy()
    elif type(value).__module__.startswith("cupy"):
        value = value.get()
    elif isinstance(value, list | tuple) and _holds_tensors(value):
        value = list(map(to_array, value))
    return np.array(value, dtype)


def _holds_tensors(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return hasattr(value, "detach")


def columns_of(rows: Sequence[Mapping[Any, Any]]) -> Columns:
    """Turn rows into columns. A cell is None where its row lacks the key."""
    keys = islice(dict.fromkeys(chain.from_iterable(rows)), MAX_COLUMNS)
    return {str(key): [row.get(key) for row in rows] for key in keys}


def flattened(columns: Columns) -> Columns:
    """Replace each column of dicts by a column for each of their keys, such as `box.x1`."""
    flat, waiting = {}, list(columns.items())
    for name, column in waiting:
        if len(waiting) < MAX_COLUMNS and (dicts := _dicts_in(column)):
            waiting += [(f"{name}.{key}", inner) for key, inner in columns_of(dicts).items()]
        else:
            flat[name] = column
    return flat


def _dicts_in(column: Any) -> list[Mapping[Any, Any]] | None:
    """Return the cells as dicts, or None if they are not. Text counts if it is a dict as pandas writes one to CSV."""
    first = first_filled(column)
    if isinstance(first, Mapping):
        return [cell if type(cell) is dict or isinstance(cell, Mapping) else {} for cell in column]
    if isinstance(first, str) and first.startswith("{"):
        with suppress(msgspec.MsgspecError, TypeError, RecursionError, UnicodeError):
            text = ",".join([cell or "{}" for cell in column]).replace("'", '"')
            dicts = msgspec.json.decode(f"[{text}]", type=list[Mapping[Any, Any]])
            return dicts if len(dicts) == len(column) else None
    return None


def first_filled(column: Any) -> Any:
    """Return a column's first cell that is not None, empty text or an empty list. Return None if there is none."""
    if not isinstance(column, list | tuple) and not hasattr(column, "to_numpy"):
        return None
    filled = (cell for cell in column if cell is not None and not (isinstance(cell, str | list) and not cell))
    return next(filled, None)


def shapes_of(columns: Columns, origin: Origin) -> dict[str, NDArray[Any]]:
    """Return the masks, polygons and keypoints in flattened columns from MMDetection, Roboflow or Ultralytics."""
    shapes: dict[str, Any] = {}
    kind = "masks" if "masks.counts" in columns else "polygons"
    try:
        if "masks.counts" in columns:
            codes = zip(columns["masks.size"], columns["masks.counts"], strict=True)
            shapes["segments"] = segment_column([counts and {"size": size, "counts": counts} for size, counts in codes])
        elif "segments.x" in columns:
            rings = zip(columns["segments.x"], columns["segments.y"], strict=True)
            shapes["segments"] = segment_column([[list(chain(*zip(x, y, strict=True)))] for x, y in rings])
        elif isinstance(points := first_filled(columns.get("points")), list) and isinstance(points[0], Mapping):
            outlines = ([point[axis] for point in ring or () for axis in "xy"] for ring in columns["points"])
            shapes["segments"] = segment_column([[ring] if ring else None for ring in outlines])
        if "keypoints.x" in columns:
            kind = "keypoints"
            x, y = (np.array(columns[f"keypoints.{axis}"], np.float64, ndmin=2) for axis in "xy")
            flags = np.array(columns.get("keypoints.visible", np.ones_like(x)), np.float64)
            shapes["keypoints"] = np.stack([x, y, flags], axis=2)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputError(
            f"{origin.name}: some {kind} are incomplete or are not numbers. Write them again.", code="bad-segmentation"
        ) from None
    return shapes
