"""JSON formats. Records are cut out of the text, so every other byte stays as it was written."""

import codecs
from collections.abc import Iterable
from itertools import compress
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Raw

from detect_eval.arrays import Bools
from detect_eval.data.inputs import Origin
from detect_eval.filtering.records import Copies, all_but, check_count, dropped_by_file
from detect_eval.formats.files import read_bytes
from detect_eval.formats.source import Source
from detect_eval.options.reading import ReadingOptions

_SPACE = b" \t\r\n"


class _Document:
    """A JSON file, decoded from a copy of equal length in which Python's NaN and Infinity are valid numbers."""

    def __init__(self, path: Path) -> None:
        self.data = read_bytes(path)
        valid = self.data.replace(b"NaN", b"0e0").replace(b"Infinity", b"0e000000")
        self.valid = valid.replace(codecs.BOM_UTF8, b"   ", valid.startswith(codecs.BOM_UTF8))

    def start_of(self, value: Raw) -> int:
        """A Raw is a view of the bytes that it was decoded from."""
        inner, outer = (np.frombuffer(buffer, np.uint8).ctypes.data for buffer in (memoryview(value), self.valid))
        return inner - outer

    def without(self, lists: Iterable[list[Raw]], keep: Bools) -> bytes:
        """The file without some records of these lists of objects, which `keep` goes through end to end."""
        pieces, done, row = [], 0, 0
        for records in filter(None, lists):
            first, last = self.start_of(records[0]), self.start_of(records[-1]) + len(records[-1])
            separator = self.data[first + len(records[0]) : self.start_of(records[1])] if len(records) > 1 else b""
            kept = list(compress(records, keep[row : row + len(records)].tolist()))
            pieces += [self.data[done:first], separator.join(map(self._as_written, kept))]
            done, row = last, row + len(records)
        return b"".join([*pieces, self.data[done:]])

    def _as_written(self, record: Raw) -> bytes:
        text = bytes(record)
        if b"0e0" not in text:
            return text
        start = self.start_of(record)
        return self.data[start : start + len(text)]


class _Annotated(msgspec.Struct):
    """A COCO file, or an image of CreateML's."""

    annotations: list[Raw] | None = None
    annotation: list[Raw] | None = None


def filter_records(origin: Origin, keep: Bools) -> Copies:
    """A list of records, a whole COCO file, or JSON Lines."""
    for path, dropped in dropped_by_file(origin, keep).items():
        document = _Document(path)
        if origin.unit == "annotation":
            records = msgspec.json.decode(document.valid, type=_Annotated).annotations or []
        elif document.valid.lstrip(_SPACE).startswith(b"["):
            records = msgspec.json.decode(document.valid, type=list[Raw])
        else:
            records = msgspec.json.Decoder(Raw).decode_lines(document.valid)
        content = document.without([records], all_but(dropped, len(records)))
        # JSON Lines that keep nothing have no line at all.
        yield path, content if content.strip(_SPACE + codecs.BOM_UTF8) else b""


def filter_createml(origin: Origin, keep: Bools) -> Copies:
    source, row = Source(Path(origin.name), False, ReadingOptions()), 0
    for path in map(Path, map(source.path_of, source.files(".json"))):
        document = _Document(path)
        images = msgspec.json.decode(document.valid, type=list[_Annotated])
        lists = [image.annotations or image.annotation or [] for image in images]
        yield path, document.without(lists, keep[row:])
        row += sum(map(len, lists))
    check_count(row, keep, origin.name)
