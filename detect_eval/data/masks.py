"""Masks as COCO's run-length encoding (RLE). They are checked, measured and compared without expanding them to images.

An RLE goes down the columns of an image, and gives the lengths of alternating runs of pixels: off, on, off and so on.
Its compressed form, called the *code* here, writes each number as ASCII letters of five bits each, lowest bits first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Bools, Floats, Ints, concatenated_ranges, offsets, starts_run

Pixels: TypeAlias = NDArray[np.uint32]
"""Numbers of pixels, or positions in an image that is read column by column."""

# pycocotools counts pixels in 32 bits.
MAX_PIXELS = 2**32 - 1
# A letter is its value plus "0". One bit says that more letters follow, and a number's last letter holds its sign.
_ZERO, _MORE, _SIGN, _BITS, _MAX_LETTERS = ord("0"), 32, 16, 5, 7


@dataclass(frozen=True, eq=False, repr=False)
class Masks:
    """A column of valid masks. Selecting rows does not copy their codes.

    >>> masks = Masks.from_codes([b"123", b"06"], size=np.array([[2, 3], [2, 3]]))
    >>> masks.area.tolist(), masks.box.tolist(), masks[1]
    ([2, 6], [[0, 0, 2, 2], [0, 0, 3, 2]], {'size': [2, 3], 'counts': b'06'})
    """

    letters: NDArray[np.uint8]
    """The codes of all masks."""
    span: Ints
    """(N, 2): where each mask's code starts and stops in `letters`."""
    size: Ints
    """(N, 2): the height and width of its image."""
    area: Ints
    box: Ints
    """(N, 4): left, top, width and height. All are 0 for an empty mask."""

    @classmethod
    def from_codes(cls, codes: Sequence[bytes], size: Ints) -> "Masks":
        """Check and measure masks. Raises ValueError unless the runs of each fill its image exactly."""
        if not codes:
            return cls.concatenate([])
        if size.min() <= 0 or size.prod(axis=1, dtype=np.float64).max() > MAX_PIXELS:
            raise ValueError("impossible image size")
        runs = Runs.decode(codes)
        # A negative run is a huge one as an unsigned number, so it cannot pass this test.
        area = runs.sum_per_mask(runs.on)
        if (area + runs.sum_per_mask(runs.off) != size.prod(axis=1)).any():
            raise ValueError("the runs do not fill the image")
        edges = offsets(np.fromiter(map(len, codes), np.int64, len(codes)))
        span = np.column_stack([edges[:-1], edges[1:]])
        return cls(np.frombuffer(b"".join(codes), np.uint8), span, size, area, runs.boxes(size[:, 0]))

    @classmethod
    def concatenate(cls, parts: Sequence["Masks"]) -> "Masks":
        if len(parts) == 1:
            return parts[0]
        starts = offsets(np.array([len(part.letters) for part in parts], np.int64))
        no_pairs = np.zeros((0, 2), np.int64)
        return cls(
            np.concatenate([np.zeros(0, np.uint8), *(part.letters for part in parts)]),
            np.concatenate([no_pairs, *(part.span + start for part, start in zip(parts, starts, strict=False))]),
            np.concatenate([no_pairs, *(part.size for part in parts)]),
            np.concatenate([np.zeros(0, np.int64), *(part.area for part in parts)]),
            np.concatenate([np.zeros((0, 4), np.int64), *(part.box for part in parts)]),
        )

    def __len__(self) -> int:
        return len(self.area)

    def __getitem__(self, rows: int | slice | Ints | Bools) -> Any:
        """Return the selected rows as `Masks`, or a single row as pycocotools' dict."""
        if isinstance(rows, slice | np.ndarray):
            return Masks(self.letters, self.span[rows], self.size[rows], self.area[rows], self.box[rows])
        return {"size": self.size[rows].tolist(), "counts": self.letters[slice(*self.span[rows])].tobytes()}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def tolist(self) -> list[dict[str, Any]]:
        return list(self)

    def take(self, rows: Ints, axis: int = 0) -> "Masks":
        """Return the given rows, as `numpy.take` does for the other columns."""
        return Masks(self.letters, *(column.take(rows, axis) for column in (self.span, self.size, self.area, self.box)))

    def codes(self) -> list[memoryview]:
        """Return each mask's code, without copying it."""
        letters = self.letters.data
        return [letters[start:stop] for start, stop in zip(*self.span.T.tolist(), strict=True)]

    def runs(self) -> "Runs":
        """Decode the masks. There must be at least one."""
        return Runs.decode(self.codes())


class Runs(NamedTuple):
    """The runs of several masks, in pairs: a number of pixels that are `off`, and then a number that are `on`.

    >>> runs = Runs.decode([b"123", b"06"])
    >>> runs.off.tolist(), runs.on.tolist(), runs.edges.tolist()
    ([1, 3, 0, 0], [2, 0, 6, 0], [0, 2, 4])
    """

    off: Pixels
    on: Pixels
    edges: Ints
    """Where each mask's pairs start, followed by their total. Each mask is padded so that its last `on` is 0."""

    @classmethod
    def decode(cls, codes: Sequence[bytes | memoryview]) -> "Runs":
        """Raises ValueError for text that is not a code."""
        numbers, edges, padded_twice = _parse_numbers(codes)
        off, on = numbers[0::2].astype(np.uint32), numbers[1::2].astype(np.uint32)
        first, last = edges[:-1], edges[1:] - 1
        # From a code's fourth number on, each is the difference from the run two before it. The third is not.
        has_third = first[first < last]
        off[has_third + 1] -= off[has_third]
        off, on = _cumsum_per_mask(off, first), _cumsum_per_mask(on, first)
        on[last], off[last[padded_twice]] = 0, 0
        return cls(off, on, edges)

    def sum_per_mask(self, per_run: Pixels) -> Ints:
        return np.add.reduceat(per_run, self.edges[:-1], dtype=np.int64)

    def bounds(self) -> tuple[Pixels, Pixels]:
        """Return the positions in its image at which each run of `on` starts and stops."""
        stop = _cumsum_per_mask(self.off + self.on, self.edges[:-1])
        return stop - self.on, stop

    def boxes(self, height: Ints) -> Ints:
        """Return each mask's left, top, width and height, given the height of its image."""
        start, stop = self.bounds()
        first, empty, top = self.edges[:-1], np.flatnonzero(self.on == 0), np.empty_like(start)
        # This is `start % height`. NumPy divides by a scalar seven times as fast as by an array.
        changes = np.flatnonzero(np.append(starts_run(height), True))
        spans = pairwise(self.edges.take(changes).tolist())
        for (low, high), rows in zip(spans, height.take(changes[:-1]).tolist(), strict=True):
            np.subtract(start[low:high], start[low:high] // rows * rows, out=top[low:high])
        bottom = top + self.on
        start[empty], top[empty], stop[empty], bottom[empty] = MAX_PIXELS, MAX_PIXELS, 0, 0
        left, right = np.minimum.reduceat(start, first) // height, -(np.maximum.reduceat(stop, first) // -height)
        top, bottom = np.minimum.reduceat(top, first), np.maximum.reduceat(bottom, first)
        # A run that continues in the next column touches both the bottom and the top of the image.
        top, bottom = np.where(bottom > height, 0, top), np.minimum(bottom, height)
        return np.where(right[:, None] > 0, np.column_stack([left, top, right - left, bottom - top]), 0)


def compressed(runs: Ints) -> bytes:
    """Return the code of one mask's runs. pycocotools' own function overruns its buffer if the runs are very long.

    >>> compressed(np.array([1, 40, 3, 38]))
    b'1X13N'
    """
    if runs.min(initial=0) < 0 or runs.max(initial=0) > MAX_PIXELS:
        raise ValueError("impossible run length")
    numbers = np.concatenate([runs[:3], runs[3:] - runs[1:-2]])
    remaining = numbers[:, None] >> _BITS * np.arange(_MAX_LETTERS)
    is_more = (remaining >= _SIGN) | (remaining < -_SIGN)
    is_written = np.column_stack([np.ones(len(numbers), np.bool_), is_more[:, :-1]])
    letters = remaining[is_written] % _MORE + is_more[is_written] * _MORE + _ZERO
    return bytes(letters.astype(np.uint8))


def _parse_numbers(codes: Sequence[bytes | memoryview]) -> tuple[NDArray[np.int32], Ints, Bools]:
    """Parse codes into one array of numbers, in which each code is padded with one or two zeros to whole pairs.

    Returns the numbers, the `offsets` of the codes in pairs, and which codes were padded twice.
    """
    letters = np.frombuffer(b"00".join([*codes, b""]), np.uint8) - np.uint8(_ZERO)
    edges = offsets(np.fromiter(map(len, codes), np.int64, len(codes)) + 2)
    padding, is_last = edges[1:] - 2, letters < _MORE
    if letters.max() >= 2 * _MORE or not is_last.take(padding - 1).all():
        raise ValueError("not a compressed RLE")
    counts = np.add.reduceat(is_last.view(np.uint8), edges[:-1], dtype=np.uint32)
    padded_twice = counts % 2 == 0

    # The value of the number that would end at each letter, from that letter and the one before it.
    value = ((letters ^ _SIGN).view(np.int8) - _SIGN).astype(np.int16)
    is_more = ~is_last
    value[1:] += is_more[:-1] * (value[1:] * (_MORE - 1) + (letters[:-1] - _MORE))
    is_last[padding[~padded_twice]] = False
    last = np.flatnonzero(is_last)
    numbers = value.take(last).astype(np.int32)

    # Few numbers have more than two letters. Each round adds one letter to those, from the highest down.
    position = np.flatnonzero(is_more[:-2] & is_more[1:-1] & is_last[2:])
    index = np.searchsorted(last, position)
    for _ in range(_MAX_LETTERS - 2):
        numbers[index] = numbers.take(index) << _BITS | letters.take(position) - _MORE
        longer = is_more.take(position - 1)
        position, index = position[longer] - 1, index[longer]
    if len(index):
        raise ValueError("a number is too long")
    return numbers, offsets(counts // 2), padded_twice


def _cumsum_per_mask(values: Pixels, first: Ints) -> Pixels:
    """Turn the values into cumulative sums that restart at each index in `first`, in place."""
    values[first[1:]] -= np.add.reduceat(values, first, dtype=np.uint32)[:-1]
    return np.cumsum(values, out=values)


def shared_pixels(first: Masks, second: Masks) -> Ints:
    """Return how many pixels each mask of `first` shares with the mask in the same row of `second`.

    Merge the positions at which either mask turns on or off. Exactly one of the two is on between the first and second
    position, between the third and fourth, and so on. Their intersection is half of what remains of their areas.

    >>> size = np.array([[2, 3]])
    >>> shared_pixels(Masks.from_codes([b"123"], size), Masks.from_codes([b"24"], size)).tolist()
    [1]
    """
    # A mask of `second` is often in several consecutive rows, and is decoded only once.
    is_new = starts_run(second.span[:, 0])
    runs, other_runs, other = first.runs(), second[is_new].runs(), np.cumsum(is_new) - 1
    counts, other_counts = np.diff(runs.edges), np.diff(other_runs.edges).take(other)
    repeated = concatenated_ranges(other_runs.edges.take(other), other_counts)

    # With the pairs' images laid end to end, the cumulative sum of the runs is a sorted list of positions.
    positions = np.empty(2 * (len(runs.on) + len(repeated)), np.min_scalar_type(int(first.size.prod(axis=1).sum())))
    own, others = np.split(positions, [2 * len(runs.on)])
    own[0::2], own[1::2] = runs.off, runs.on
    others[0::2], others[1::2] = other_runs.off.take(repeated), other_runs.on.take(repeated)
    np.cumsum(own, out=own)
    np.cumsum(others, out=others)
    positions.sort(kind="stable")  # On two sorted halves, this is a single merge.
    pair_start = offsets(counts + other_counts)[:-1]
    in_only_one = np.add.reduceat(positions[1::2] - positions[0::2], pair_start, dtype=np.int64)
    shared: Ints = (first.area + second.area - in_only_one) // 2
    return shared


def rectangles(mask: Masks) -> Floats:
    """Return (N, 4) xyxy rectangles that together cover exactly the pixels of a single mask."""
    height = int(mask.size[0, 0])
    (x0, y0), (x1, y1) = (np.divmod(bound.astype(np.int64), height) for bound in mask.runs().bounds())
    # A long run is the end of a column, whole columns, and the start of another.
    top, bottom, wraps = np.zeros_like(x0), np.full_like(x0, height), x1 > x0
    pieces = np.hstack(
        [[x0, y0, x0 + 1, np.where(wraps, bottom, y1)], [x0 + 1, top, x1, bottom], [x1, top, x1 + 1, y1 * wraps]]
    ).T
    return np.asarray(pieces[(pieces[:, 2:] > pieces[:, :2]).all(axis=1)], np.float64)
