"""Convert results to plain Python values, JSON and data frames."""

import math
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from detect_eval.messages import Note

if TYPE_CHECKING:
    import pandas as pd


def plain(value: Any) -> Any:
    """Convert to built-in types: NaN becomes None, a dataclass a dict, and an array or a tuple a list."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, str):
        return utf8(value).decode()
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, np.ndarray | np.generic):
        undefined = value.dtype.kind == "f" and not np.isfinite(value).all()
        return plain(value.tolist()) if undefined else value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    return [plain(item) for item in value]


def utf8(text: str) -> bytes:
    """Encode as UTF-8. Undecodable bytes from a file name become backslash escapes."""
    return text.encode(errors="backslashreplace")


def records(**columns: Any) -> list[dict[str, Any]]:
    """Return parallel columns as one plain dict per row."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*map(plain, columns.values()), strict=True)]


def note_records(notes: Sequence[Note]) -> dict[str, Any]:
    """Return the keys "notes" and "diagnostics" of metrics.json. Like every output file, it names options as flags."""
    return {"notes": plain(note.with_flags for note in notes), "diagnostics": plain(note.to_dict() for note in notes)}


def data_frame(data: Any, index: Sequence[str], index_name: str = "class") -> "pd.DataFrame":
    """Return a pandas data frame with a copy of `data`, a dict of columns or a 2-D array. pandas is optional."""
    try:
        import pandas as pd
    except ImportError:
        raise ImportError("to_pandas() needs pandas. Install it with `pip install pandas`.") from None
    return pd.DataFrame(data, index=pd.Index(list(index), name=index_name), copy=True)


def json_bytes(data: Any) -> bytes:
    """Return plain data as an indented JSON file, in UTF-8."""
    return msgspec.json.format(msgspec.json.encode(data)) + b"\n"
