"""Copy a file without its dropped predictions. All that is kept stays byte for byte as it was written."""

import codecs
import csv
from collections.abc import Iterable, Iterator
from itertools import compress, pairwise
from pathlib import Path
from typing import TypeAlias

import msgspec
import numpy as np
from msgspec import Raw

from detect_eval.arrays import Bools, Ints
from detect_eval.data.inputs import Origin
from detect_eval.formats.csv_table import heading_of
from detect_eval.formats.source import Source, read_bytes
from detect_eval.messages import InputError
from detect_eval.options.reading import ReadingOptions

Copies: TypeAlias = Iterator[tuple[Path, bytes]]
"""Each file that was read, and its filtered content."""


def dropped_by_file(origin: Origin, keep: Bools) -> dict[Path, Ints]:
    """For each file, its dropped lines or records, counted from 0. A file may have been read in several parts."""
    parts, starts = (origin.parts, origin.starts) if origin.parts else ([origin.name], [0])
    dropped: dict[str, list[Ints]] = {}
    for part, (start, stop) in zip(parts, pairwise([*starts, len(keep)]), strict=True):
        rows = np.flatnonzero(~keep[start:stop])
        dropped.setdefault(part, []).append(rows if origin.numbers is None else origin.numbers[start + rows] - 1)
    return {Path(part): np.concatenate(numbers) for part, numbers in dropped.items()}


def all_but(dropped: Ints, count: int) -> Bools:
    keep = np.ones(count, np.bool_)
    keep[dropped] = False
    return keep


def check_count(records: int, keep: Bools, name: str) -> None:
    """For formats in which the nth record is taken to be the nth prediction."""
    if records != len(keep):
        raise InputError(
            f"{name}: there are {records:,} records but {len(keep):,} predictions, so they cannot be filtered in this "
            "form. Remove the records that are no boxes, or save the predictions as COCO JSON or CSV."
        )


def filter_text(origin: Origin, keep: Bools) -> Copies:
    """A file that keeps nothing is still written, since it says that the image was seen."""
    for path, dropped in dropped_by_file(origin, keep).items() if origin.parts else ():
        mark, data = _without_mark(read_bytes(path))
        lines = data.decode().splitlines(keepends=True)
        yield path, mark + "".join(compress(lines, all_but(dropped, len(lines)).tolist())).encode()


def filter_csv(origin: Origin, keep: Bools) -> Copies:
    for path, last_lines in dropped_by_file(origin, keep).items():
        mark, data = _without_mark(read_bytes(path))
        lines, heading = data.splitlines(keepends=True), heading_of(data.decode())
        keep_line = all_but(last_lines, len(lines))
        if heading and b'"' in data:
            # A quoted cell may hold line breaks. Each line then follows the last line of its row.
            body = heading.line + 1
            reader = csv.reader(map(bytes.decode, lines[body:]), delimiter=heading.separator, skipinitialspace=True)
            row_ends = np.array([body + reader.line_num for _ in reader], np.int64)
            keep_line[body:] = np.repeat(keep_line.take(row_ends - 1), np.diff(row_ends, prepend=body))
        yield path, mark + b"".join(compress(lines, keep_line.tolist()))


def _without_mark(data: bytes) -> tuple[bytes, bytes]:
    """The byte order mark, if any, belongs to the file and not to its first line."""
    return codecs.BOM_UTF8 * data.startswith(codecs.BOM_UTF8), data.removeprefix(codecs.BOM_UTF8)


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
