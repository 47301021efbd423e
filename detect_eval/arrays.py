"""Array types, and sorting and grouping of whole columns."""

import re
import struct
from collections.abc import Iterable, Sequence
from itertools import pairwise, repeat, takewhile
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Bits: TypeAlias = NDArray[np.unsignedinteger[Any]]
Anything: TypeAlias = NDArray[np.object_]

_KEY_BITS = 63
_NAMES_AT_ONCE = 4096
_DIGITS = re.compile(r"(\d+)")


def packed(numbers: Sequence[Any]) -> Floats:
    """Convert a flat list of numbers to an array. None becomes NaN."""
    try:
        # `struct` converts Python floats in under half the time that NumPy takes.
        return np.frombuffer(struct.Struct(f"{len(numbers)}d").pack(*numbers)).copy()
    except struct.error:
        return np.fromiter(numbers, np.float64, len(numbers))


def packed_rows(rows: Iterable[Iterable[Any]]) -> Floats:
    """Concatenate rows of numbers into one flat array. None becomes NaN."""
    numbers: list[Any] = []
    for row in rows:
        numbers.extend(row)
    return packed(numbers)


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Floats:
    """Divide, with NaN where the denominator is zero."""
    top, bottom = np.asarray(numerator), np.asarray(denominator)
    undefined = np.full(np.broadcast_shapes(top.shape, bottom.shape), np.nan)
    quotient: Floats = np.divide(top, bottom, out=undefined, where=bottom != 0)
    return quotient


def defined_mean(values: Floats) -> float:
    """Return the mean of the values that are not NaN; NaN if there are none."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if defined.size else float("nan")


def bits_for(count: int) -> int:
    """Return how many bits hold every value in `range(count)`."""
    return max(int(count) - 1, 0).bit_length()


def sort_with_rows(key: Ints) -> tuple[Ints, Ints]:
    """Sort non-negative integers stably. Return the sorted keys, and the row that each came from."""
    row_bits = bits_for(len(key))
    bits = bits_for(int(key.max(initial=0)) + 1) + row_bits
    if bits > _KEY_BITS:
        order = np.argsort(key, kind="stable")
        return key[order], order
    # np.sort is several times as fast as a stable argsort, so the row is appended to the key as its low bits.
    combined = np.left_shift(key, row_bits, dtype=np.int32 if bits < 32 else np.int64)
    combined |= np.arange(len(key), dtype=combined.dtype)
    combined.sort()
    rows = np.bitwise_and(combined, (1 << row_bits) - 1, dtype=np.int64)
    combined >>= row_bits
    return combined, rows


def stable_order(key: Ints) -> Ints:
    """Return `np.argsort(key, kind="stable")` for non-negative integers, but faster."""
    return sort_with_rows(key)[1]


def natural_order(names: Sequence[str]) -> Ints:
    """Return the indices that sort the names naturally, with "frame 9" before "frame 10"."""
    keys: list[str] = []
    for start in range(0, len(names), _NAMES_AT_ONCE):
        # Pad every number with zeros. The names are joined first, so that one regex call serves thousands.
        parts = _DIGITS.split("\0".join([name.replace("\0", "") for name in names[start : start + _NAMES_AT_ONCE]]))
        parts[1::2] = map(str.zfill, parts[1::2], repeat(20))
        keys += "".join(parts).split("\0")
    return np.array(sorted(range(len(names)), key=keys.__getitem__), np.int64)


def common_prefix_length(sequences: Iterable[Sequence[Any]]) -> int:
    """Return how many leading items all the sequences share. `os.path.commonprefix` is deprecated.

    >>> common_prefix_length(["seed10", "seed12"]), common_prefix_length([])
    (5, 0)
    """
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))))


def descending_order(value: Floats, group: Ints | None = None) -> tuple[Ints, Floats]:
    """Sort by group and then by descending value, with ties in row order. Return the indices and the sorted values.

    >>> descending_order(np.array([0.1, 0.9, 0.5, 0.9]), group=np.array([0, 1, 0, 0]))[0]
    array([3, 2, 0, 1])
    """
    if len(value) == 0:
        return np.zeros(0, np.int64), value
    group_bits = 0 if group is None else bits_for(int(group.max()) + 1)
    value_bits = min(max(_KEY_BITS - bits_for(len(value)) - group_bits, 0), 50)
    key = _descending_key(value, value_bits)
    if group is not None:
        key |= np.left_shift(group, value_bits, dtype=np.int64)
    key, order = sort_with_rows(key)
    ordered = value.take(order)

    # Values too close for the key to tell apart are rare: only their runs are sorted again, exactly.
    misplaced = (ordered[1:] > ordered[:-1]) & (key[1:] == key[:-1])
    if misplaced.any():
        shared = np.unique(key[1:][misplaced])
        start = np.searchsorted(key, shared)
        indices = concatenated_ranges(start, np.searchsorted(key, shared, side="right") - start)
        exact = indices[np.lexsort((-ordered[indices], key[indices]))]
        order[indices], ordered[indices] = order[exact], ordered[exact]
    return order, ordered


def _descending_key(value: Floats, bits: int) -> NDArray[np.int64]:
    """Return each value's distance from the largest, scaled to an integer below 2**bits."""
    top = float(value.max())
    span = top - float(value.min())
    if not 1e-200 < span < 1e200:
        return np.zeros(len(value), np.int64)
    distance = top - value
    distance *= (2**bits - 1) / span
    return distance.astype(np.int64)


def starts_run(ordered: NDArray[Any]) -> Bools:
    """Return True for the first value, and for each that differs from the one before it."""
    first = np.ones(len(ordered), np.bool_)
    np.not_equal(ordered[1:], ordered[:-1], out=first[1:])
    return first


def offsets(counts: Ints | Bits) -> Ints:
    """Return where each group starts, followed by the total: the counts `[2, 0, 1]` give `[0, 2, 2, 3]`."""
    edges = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=edges[1:])
    return edges


def concatenated_ranges(start: Ints, count: Ints) -> Ints:
    """Concatenate many ranges: starts `[5, 20]` and counts `[2, 3]` give `[5, 6, 20, 21, 22]`."""
    edges = offsets(count)
    values = np.repeat(start - edges[:-1], count)
    values += np.arange(edges[-1])
    return values


def running_count(flags: Bools) -> Ints:
    """Return how many flags are set before each index, followed by the total: `[1, 0, 1]` gives `[0, 1, 1, 2]`."""
    counts = np.zeros(len(flags) + 1, np.int32)
    counts[1:] = flags
    return np.cumsum(counts, out=counts)


def blocks(edges: Ints, size: int) -> list[slice]:
    """Split consecutive groups into blocks of up to about `size` rows. `edges` is the groups' `offsets`."""
    count = -(-int(edges[-1]) // size)  # Of equal size, so that threads finish together.
    splits = np.searchsorted(edges, np.arange(1, count) * edges[-1] // max(count, 1)).tolist()
    bounds = sorted({0, *splits, len(edges) - 1})
    return [slice(*pair) for pair in pairwise(bounds)] or [slice(0, 0)]


def take_or_fill(column: NDArray[Any], rows: Ints, absent: Any) -> NDArray[Any]:
    """Return `column[rows]`, with `absent` where the row is -1."""
    if len(column) == 0:
        return np.full((len(rows), *column.shape[1:]), absent, column.dtype)
    values = column.take(rows, axis=0)
    values[rows < 0] = absent
    return values


class Categorical:
    """A column of a few repeated values: row i holds `names[index[i]]`, and is empty where the index is -1."""

    def __init__(self, names: Sequence[Any], index: Ints) -> None:
        self.names, self.index = names, index

    def __len__(self) -> int:
        return len(self.index)

    def to_array(self) -> Anything:
        return take_or_fill(np.fromiter(self.names, object, len(self.names)), self.index, None)
