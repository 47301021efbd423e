"""Tables held in Python: pandas and Polars frames, dicts of columns, and lists of rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Floats, Ints
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import Key, Origin
from detect_eval.data.keys import factorise, plain_key
from detect_eval.errors import InputError
from detect_eval.formats.columns import is_header
from detect_eval.formats.csv_table import parse_lists
from detect_eval.formats.delimited import parse_numbers
from detect_eval.formats.per_image import to_array
from detect_eval.formats.tables import read_columns, with_units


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
