"""Turn columns of image and class keys into small integers, once, while reading."""

import re
import struct
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Ints, starts_run
from detect_eval.data.inputs import ClassTable, Key

# Integers below this in size stand for themselves. Other keys are numbered upwards from it.
_LARGEST = 2**62
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}(\.0*)?")


def plain_key(value: Any) -> Key:
    """An integer for `7` and `7.0`, empty text for a missing value, and text for anything else."""
    if isinstance(value, str):
        return str(value)
    if hasattr(value, "numel") and value.numel() == 1:  # A tensor.
        value = value.item()
    whole = isinstance(value, int | np.integer) or (isinstance(value, float | np.floating) and value.is_integer())
    return int(value) if whole and abs(int(value)) < _LARGEST else _as_text(value)


def _as_text(value: Any) -> str:
    return "" if str(value) in ("None", "nan", "<NA>") else str(value)


def number_or_text(key: Key) -> Key:
    """An integer for `"007"` and `"7.0"` too."""
    return int(key.partition(".")[0]) if isinstance(key, str) and _WHOLE_NUMBER.fullmatch(key) else key


def factorise_integers(values: Ints) -> tuple[Ints, Ints]:
    """Each value's place (int32) among the sorted distinct values, and those values."""
    if len(values) == 0:
        return np.zeros(0, np.int32), np.zeros(0, np.int64)
    low, high = int(values.min()), int(values.max())
    if high - low <= 4 * len(values):
        shifted = np.subtract(values, low, dtype=np.int64)
        present = np.zeros(high - low + 1, np.bool_)
        present[shifted] = True
        return (np.cumsum(present, dtype=np.int32) - 1).take(shifted), np.flatnonzero(present) + low
    # The rows of an image mostly stand together, so few runs are left to sort.
    starts = np.flatnonzero(starts_run(values))
    distinct, place = np.unique(values[starts], return_inverse=True)
    return np.repeat(place.astype(np.int32), np.diff(starts, append=len(values))), distinct


def find_integers(wanted: Ints, among: Ints) -> Ints:
    """The place of each wanted value among distinct values in any order; -1 where it is absent."""
    if len(among) == 0:
        return np.full(len(wanted), -1)
    order = None if np.all(among[1:] > among[:-1]) else np.argsort(among)
    place = np.searchsorted(among, wanted, sorter=order).clip(max=len(among) - 1)
    place = place if order is None else order[place]
    return np.where(among[place] == wanted, place, -1)


def find_keys(wanted: Sequence[Key], among: Sequence[Key]) -> Ints:
    """The place of each wanted key among others; -1 where it is absent."""
    places = dict(zip(among, range(len(among)), strict=True))
    return np.array([places.get(key, -1) for key in wanted], np.int64)


class _Codes(dict[Any, int]):
    def __init__(self) -> None:
        self.texts: dict[str, int] = {}

    def __missing__(self, value: Any) -> int:
        key = plain_key(value)
        self[value] = key if isinstance(key, int) else self.texts.setdefault(key, _LARGEST + len(self.texts))
        return self[value]


class KeyColumn:
    """A column of integers, texts or both, gathered piece by piece."""

    def __init__(self) -> None:
        self._column = bytearray()
        self._codes = _Codes()

    def extend(self, keys: Sequence[Any] | NDArray[Any]) -> None:
        if not isinstance(keys, np.ndarray):
            with suppress(struct.error, TypeError):
                keys = np.frombuffer(struct.pack(f"{len(keys)}q", *keys), np.int64)
        if isinstance(keys, np.ndarray) and _are_integers(keys):
            self.extend_integers(keys)
        else:
            values = keys.tolist() if isinstance(keys, np.ndarray) else keys
            self._column += struct.pack(f"{len(values)}q", *map(self._codes.__getitem__, values))

    def extend_integers(self, keys: NDArray[Any]) -> None:
        """For numbers that are known to be whole."""
        self._column += np.ascontiguousarray(keys, np.int64).data

    def factorised(self) -> tuple[Ints, list[Key]]:
        """Each row's place among the distinct keys, and those keys: integers in order, then texts as they came."""
        place, codes = factorise_integers(np.frombuffer(self._column, np.int64))
        return place, [*codes[codes < _LARGEST].tolist(), *self._codes.texts]


def _are_integers(values: NDArray[Any]) -> bool:
    if values.dtype.kind not in "iuf" or not values.size:
        return False
    in_range = float(values.min()) > -_LARGEST and float(values.max()) < _LARGEST
    return in_range and (values.dtype.kind != "f" or bool(np.all(values == np.rint(values))))


def factorise(keys: Sequence[Any] | NDArray[Any]) -> tuple[Ints, list[Key]]:
    """`KeyColumn.factorised` for a whole column."""
    column = KeyColumn()
    column.extend(keys)
    return column.factorised()


def renumbered(column: Ints, lookup: Ints) -> Ints:
    """`lookup[column]` as int32; the column itself where the lookup changes nothing."""
    if np.array_equal(lookup, np.arange(len(lookup))):
        return column.astype(np.int32, copy=False)
    return lookup.astype(np.int32).take(column)


def classes_from(label: Ints, keys: Sequence[Key]) -> tuple[Ints, ClassTable]:
    """The classes of a source that lists none: numbers if all keys are, else names; sorted either way."""
    cleaned = [key.strip() if isinstance(key, str) else key for key in keys]
    numbers = [number for key in cleaned if isinstance(number := number_or_text(key), int)]
    if len(numbers) == len(keys):
        ids = sorted(set(numbers))
        return renumbered(label, find_keys(numbers, ids)), ClassTable(ids=ids)
    texts = list(map(str, cleaned))
    names = sorted(set(texts))
    return renumbered(label, find_keys(texts, names)), ClassTable(names=names)


def distinct_names(names: Sequence[str], ids: Sequence[Key]) -> list[str]:
    """The names, with the id added to any that is repeated."""
    distinct = list(names)
    while len(counts := Counter(distinct)) < len(distinct):
        distinct = [f"{name} ({id_})" if counts[name] > 1 else name for name, id_ in zip(distinct, ids, strict=True)]
    return distinct


def named_classes(names: dict[int, str]) -> ClassTable:
    """A full list of classes, in the order of their numbers."""
    ids = sorted(names)
    return ClassTable(ids=ids, names=distinct_names([names[number] for number in ids], ids), declared=True)
