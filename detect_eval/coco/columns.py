"""COCO annotations as columns, read from JSON, dicts or an array exactly as pycocotools reads them.

The readers in `formats` repair and interpret what they read. A stand-in must not, so these functions raise
`Unsupported` for anything unusual, and pycocotools then reads it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Self

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from detect_eval.arrays import Floats, Ints, packed, packed_rows
from detect_eval.coco.original import Unsupported
from detect_eval.formats.json_files import BETWEEN_RECORDS, DECODING_ERRORS

# Each column is one pass over the records, so they are taken in batches that stay in the processor's cache.
_RECORDS_PER_BATCH = 2048
_BYTES_PER_BATCH = 1 << 17
_ARRAY_TYPES = (np.float64, np.float32, np.int64)
ANNOTATION_FIELDS = ("id", "score", "area", "iscrowd", "num_keypoints", "bbox", "keypoints", "segmentation")
# In results, pycocotools overwrites or disregards the others.
RESULT_FIELDS = ("score", "bbox", "keypoints", "segmentation")


class _Record(msgspec.Struct, gc=False):
    """An annotation or a result. A missing field is None, or an empty `Raw`."""

    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float] | None = None
    score: float | None = None
    segmentation: Raw = Raw()
    id: int | None = None
    area: float | None = None
    iscrowd: int | bool = 0
    keypoints: list[float] | None = None
    num_keypoints: int | None = None
    caption: None = None
    """A caption fails to decode, since pycocotools loads such results differently."""


_RECORDS = msgspec.json.Decoder(list[_Record])


@dataclass(frozen=True)
class Ids:
    """A column of image or category ids: row i holds `distinct[index[i]]`."""

    index: Ints
    distinct: list[Any]

    def index_in(self, ids: Sequence[Any]) -> Ints:
        """Return each row's index in `ids`, or -1."""
        known = {value: index for index, value in enumerate(ids)}
        return np.array([known.get(value, -1) for value in self.distinct], np.int32).take(self.index)


@dataclass(frozen=True)
class Columns:
    """Annotations or results, with one row each."""

    images: Ids
    categories: Ids
    fields: dict[str, NDArray[Any]]
    """By COCO's key, such as "bbox". Only the fields that were read from every record."""

    @classmethod
    def of_json(cls, text: bytes | Raw, wanted: Sequence[str]) -> Self:
        """Read a JSON list, with those of the `wanted` fields that its first record has."""
        builder, names = _Builder(), None
        try:
            for records in _decoded_batches(memoryview(text)):
                names = names or [name for name in wanted if getattr(records[0], name) not in (None, Raw())]
                builder.add_ids([record.image_id for record in records], [record.category_id for record in records])
                for name in names:
                    # Naming the attribute in a comprehension is three times as fast as `getattr`.
                    if name == "bbox":
                        builder.add(name, [record.bbox for record in records], width=4)
                    elif name == "score":
                        builder.add(name, [record.score for record in records])
                    else:
                        builder.add(name, [getattr(record, name) for record in records])
            return cls(*builder.finished())
        except (*DECODING_ERRORS, LookupError, TypeError, ValueError, OverflowError):
            raise Unsupported from None

    @classmethod
    def of_dicts(cls, annotations: Sequence[dict[str, Any]], names: Iterable[str]) -> Self:
        """Read the named fields of pycocotools' dicts."""
        builder = _Builder()
        try:
            for start in range(0, len(annotations), _RECORDS_PER_BATCH):
                batch = annotations[start : start + _RECORDS_PER_BATCH]
                builder.add_ids([record["image_id"] for record in batch], [record["category_id"] for record in batch])
                for name in names:
                    if name == "iscrowd":
                        values = [record.get(name, 0) for record in batch]
                    else:
                        values = [record[name] for record in batch]
                    # NumPy would convert "0" to 0, but to pycocotools it is true.
                    if name in ("iscrowd", "num_keypoints") and str in set(map(type, values)):
                        raise Unsupported
                    builder.add(name, values)
            return cls(*builder.finished())
        except (LookupError, TypeError, ValueError, OverflowError):
            raise Unsupported from None

    @classmethod
    def of_array(cls, rows: Floats) -> Self:
        """Read an (N, 7) array of image id, x, y, width, height, score and category id."""
        if rows.shape[1:] != (7,) or not len(rows) or rows.dtype not in _ARRAY_TYPES or not np.isfinite(rows).all():
            raise Unsupported
        builder, numbers = _Builder(), rows.astype(np.float64)
        builder.add_ids(rows[:, 0].astype(np.int64).tolist(), rows[:, 6].astype(np.int64).tolist())
        images, categories, _ = builder.finished()
        area = (rows[:, 3] * rows[:, 4]).astype(np.float64)  # As in pycocotools, it is rounded to the array's type.
        return cls(images, categories, {"bbox": numbers[:, 1:5].copy(), "score": numbers[:, 5].copy(), "area": area})


def _decoded_batches(text: memoryview) -> Iterator[list[_Record]]:
    """Decode a JSON list a batch at a time."""
    start, opening = 0, b""
    while separator := BETWEEN_RECORDS.search(text, start + _BYTES_PER_BATCH):
        try:
            records = _RECORDS.decode(b"".join([opening, text[start : separator.start(1)], b"]"]))
        except DECODING_ERRORS:
            break  # The separator may lie inside a record, so the rest is decoded in one piece.
        yield records
        start, opening = separator.end(1), b"["
    yield _RECORDS.decode(b"".join([opening, text[start:]]))


@dataclass
class _Builder:
    """Collects columns a batch at a time."""

    # Looking up a new id gives it the next index.
    image_index: dict[Any, int] = field(default_factory=lambda: defaultdict(count().__next__))
    category_index: dict[Any, int] = field(default_factory=lambda: defaultdict(count().__next__))
    images: list[Ints] = field(default_factory=lambda: [np.zeros(0, np.int32)])
    categories: list[Ints] = field(default_factory=lambda: [np.zeros(0, np.int32)])
    fields: dict[str, list[NDArray[Any]]] = field(default_factory=dict)

    def add_ids(self, images: list[Any], categories: list[Any]) -> None:
        self.images.append(np.fromiter(map(self.image_index.__getitem__, images), np.int32, len(images)))
        self.categories.append(np.fromiter(map(self.category_index.__getitem__, categories), np.int32, len(images)))

    def add(self, name: str, values: list[Any], width: int | None = None) -> None:
        """Add a batch of one field. `width` is the length of every value, if the decoder has checked that."""
        if name == "segmentation":
            column = np.fromiter(values, object, len(values))
        elif name in ("bbox", "keypoints"):
            if width is None:
                [width] = set(map(len, values))
            column = packed_rows(values).reshape(len(values), width)
        else:
            column = packed(values)
        self.fields.setdefault(name, []).append(column)

    def finished(self) -> tuple[Ids, Ids, dict[str, NDArray[Any]]]:
        return (
            Ids(np.concatenate(self.images), list(self.image_index)),
            Ids(np.concatenate(self.categories), list(self.category_index)),
            {name: np.concatenate(batches) for name, batches in self.fields.items()},
        )
