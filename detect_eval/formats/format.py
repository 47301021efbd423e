"""What a format supplies: how to recognise it, read it and filter it."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise
from pathlib import Path
from typing import TypeAlias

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
    """The little of a source that its format is told from."""

    source: Source
    path: str
    """The file itself, or in a folder the first of its commonest kind that holds something."""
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
        """A few faulty rows do not hide the format; its reader then names them."""
        return 2 * sum(map(fits, self.rows)) >= len(self.rows) > 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Format:
    """Each format's module makes one, and `registry.FORMATS` lists it."""

    recognise: Callable[[Preview], bool]
    """Asked only about sources in the format's own syntax that no earlier format of the table has claimed."""
    read: Callable[[Source], Contents]
    start: Callable[[Source], Callable[[], Contents]] | None = None
    """`read` in two steps, where it shares a file among the cores: the others work between the two."""
    filter: Callable[[Predictions, Bools], Copies] | None = None
    """Copies the files with only the predictions to keep, which stay as they were written."""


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


def files_of(predictions: Predictions, *suffixes: str) -> list[Path]:
    """The files that the predictions were read from, in the order of reading."""
    source = Source(Path(predictions.origin.name), False, predictions.options)
    return [Path(source.path_of(name)) for name in source.files(*suffixes)]


def check_count(records: int, keep: Bools, name: str) -> None:
    """For formats in which the nth record is taken to be the nth prediction."""
    if records != len(keep):
        raise InputError(
            f"{name}: there are {records:,} records but {len(keep):,} predictions, so they cannot be filtered in this "
            "form. Remove the records that are no boxes, or save the predictions as COCO JSON or CSV."
        )


def without_lines(data: bytes, dropped: Ints) -> bytes:
    """Lines count from 0. A byte order mark belongs to the file and not to its first line."""
    mark = BOM_UTF8 if data.startswith(BOM_UTF8) else b""
    lines = data.removeprefix(mark).splitlines(keepends=True)
    return mark + b"".join(compress(lines, all_but(dropped, len(lines)).tolist()))
