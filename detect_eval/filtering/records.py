"""Find the dropped predictions in their files."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import TypeAlias

import numpy as np

from detect_eval.arrays import Bools, Ints
from detect_eval.data.inputs import Origin
from detect_eval.errors import InputError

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
