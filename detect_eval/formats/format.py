"""What a format supplies: how to recognise it, read it and filter it."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise
from pathlib import Path
from typing import TypeAlias

import msgspec
import numpy as np

from detect_eval.arrays import Bools, Ints
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import Origin, Predictions
from detect_eval.formats.source import Source, read_head, suffix_of
from detect_eval.messages import InputError

Copies: TypeAlias = Iterator[tuple[Path, bytes]]
"""Each file that was read, and its filtered content."""


@dataclass(frozen=True, eq=False)
class Preview:
    """The small part of a source from which its format is recognised."""

    source: Source
    path: str
    """The file itself, or the first non-empty file of the most common kind in a folder."""
    rows: Sequence[list[str]] = ()
    """For text, the words of some rows from several files."""

    @property
    def suffix(self) -> str:
        return suffix_of(self.path)

    @cached_property
    def head(self) -> bytes:
        return read_head(self.path)

    @cached_property
    def keys(self) -> frozenset[str]:
        """The keys in the head of a JSON file, at any depth."""
        return frozenset(re.findall(r'"([^"\\]{1,40})"\s*:', self.head.decode(errors="replace")))

    def most_rows(self, fits: Callable[[list[str]], bool]) -> bool:
        """Return whether at least half of the rows fit. The format's reader then names any faulty ones."""
        return 2 * sum(map(fits, self.rows)) >= len(self.rows) > 0


class Format(msgspec.Struct, frozen=True, eq=False, kw_only=True):
    """Each format's module defines one, and `options.formats.FORMATS` lists it."""

    recognise: Callable[[Preview], bool]
    """Called only for sources in the format's syntax that no earlier format in the table has recognised."""
    read: Callable[[Source], Contents]
    start: Callable[[Source], Callable[[], Contents]] | None = None
    """Starts reading in other processes, and returns a function that finishes. For formats that split a file."""
    filter: Callable[[Predictions, Bools], Copies] | None = None
    """Copies the files with only the predictions to keep, which stay as they were written."""
    lists_splits: bool = False
    """The data says which images belong to which split, so `read` applies the `split` option."""


def dropped_by_file(origin: Origin, keep: Bools) -> dict[Path, Ints]:
    """Return the zero-based lines or records to drop from each file. A file may have been read in several parts."""
    parts, starts = (origin.parts, origin.starts) if origin.parts else ([origin.name], [0])
    dropped: dict[str, list[Ints]] = {}
    for part, (start, stop) in zip(parts, pairwise([*starts, len(keep)]), strict=True):
        rows = np.flatnonzero(~keep[start:stop])
        dropped.setdefault(part, []).append(rows if origin.numbers is None else origin.numbers[start + rows] - 1)
    return {Path(part): np.concatenate(numbers) for part, numbers in dropped.items()}


def all_but(dropped: Ints, count: int) -> Bools:
    """Return a mask of length `count` that is False at the indices `dropped`."""
    keep = np.ones(count, np.bool_)
    keep[dropped] = False
    return keep


def files_of(predictions: Predictions, *suffixes: str) -> list[Path]:
    """Return the files that the predictions were read from, in the order of reading."""
    source = Source(Path(predictions.origin.name), False, predictions.options)
    return [Path(source.path_of(name)) for name in source.files(*suffixes)]


def check_count(records: int, keep: Bools, name: str) -> None:
    """Refuse to filter unless each record is one prediction."""
    if records != len(keep):
        raise InputError(
            f"{name}: there are {records:,} records but {len(keep):,} predictions, so they cannot be filtered in this "
            "form. Remove the records that are not boxes, or save the predictions as COCO JSON or CSV.",
            code="cannot-filter",
        )


def without_lines(data: bytes, dropped: Ints) -> bytes:
    """Return the text without these zero-based lines. A byte order mark stays, even if the first line goes."""
    mark = BOM_UTF8 if data.startswith(BOM_UTF8) else b""
    lines = data.removeprefix(mark).splitlines(keepends=True)
    return mark + b"".join(compress(lines, all_but(dropped, len(lines)).tolist()))
