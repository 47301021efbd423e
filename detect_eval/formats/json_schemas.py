"""The rows that well-known tools write, as types for msgspec.

A file that matches one exactly is decoded into structs, which takes less than half the time that dicts do. Any other
file is decoded into dicts. Both give the same columns, so the schemas affect only the speed.
"""

from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, TypeAlias, TypeVar

import msgspec

from detect_eval.arrays import packed, packed_rows
from detect_eval.formats.cells import Columns
from detect_eval.formats.json_files import DECODING_ERRORS, decode_or_explain, json_text


class TypedRow(msgspec.Struct, gc=False, forbid_unknown_fields=True, omit_defaults=True):
    """A row, or an object inside one."""


class _Corners(TypedRow):
    x1: float
    y1: float
    x2: float
    y2: float


class _Ultralytics(TypedRow):
    name: str
    number: int = msgspec.field(name="class")
    confidence: float
    box: _Corners
    track_id: int | None = None


class _MegaDetector(TypedRow):
    """PyTorch-Wildlife calls the score `confidence`."""

    category: str | int
    bbox: tuple[float, float, float, float]
    conf: float | None = None
    confidence: float | None = None
    classifications: Any = None


class _CentreAndSize(TypedRow):
    center_x: float
    center_y: float
    width: float
    height: float


class _Darknet(TypedRow):
    class_id: int
    name: str
    relative_coordinates: _CentreAndSize
    confidence: float


class _Scalabel(TypedRow):
    category: str
    id: str | int | None = None
    score: float | None = None
    box2d: _Corners | None = None
    attributes: Any = None
    poly2d: Any = None


class _Roboflow(TypedRow):
    x: float
    y: float
    width: float
    height: float
    confidence: float
    name: str = msgspec.field(name="class")
    class_id: int | None = None
    detection_id: str | None = None


Row = TypeVar("Row")
_Parent: TypeAlias = dict[str, list[Row] | dict[str, Any] | str | int | float | bool | None]
"""An object whose lists all hold this kind of record."""

_DECODERS = [
    msgspec.json.Decoder(document)
    for document in (
        list[_Ultralytics] | _Parent[_Ultralytics],
        _Parent[_Roboflow],
        list[_Parent[_Darknet]],
        list[_Parent[_MegaDetector]] | _Parent[_Parent[_MegaDetector]],
        list[_Parent[_Scalabel]] | _Parent[_Parent[_Scalabel]],
    )
]


def read_document(path: str) -> Any:
    """Decode a JSON or JSON Lines file. Its rows are `TypedRow`s if it matches a schema, and otherwise dicts."""
    text = json_text(path)
    for decoder in _DECODERS:
        with suppress(*DECODING_ERRORS):
            return decoder.decode(text)
    return decode_or_explain(text, object, path, "JSON with rows of boxes")


def typed_columns(rows: Sequence[TypedRow | None], kind: type[TypedRow]) -> Columns:
    """Turn rows of one kind into columns, with names such as `box.x1` for nested keys. Some rows may be None."""
    columns: Columns = {}
    has_gaps = not all(rows)
    for field in msgspec.structs.fields(kind):
        attribute, key = field.name, field.encode_name
        cells: list[Any] = (
            [getattr(row, attribute, None) for row in rows] if has_gaps else list(map(attrgetter(attribute), rows))
        )
        first = next((cell for cell in cells if cell is not None), None)
        if isinstance(first, TypedRow):
            columns |= {f"{key}.{inner}": column for inner, column in typed_columns(cells, type(first)).items()}
        elif isinstance(first, tuple):
            columns[key] = packed_rows(cells).reshape(len(cells), -1)
        elif field.type is float and not has_gaps:
            columns[key] = packed(cells)
        elif first is not None:
            columns[key] = cells
    return columns
