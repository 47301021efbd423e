"""Lanes, in which many matchings run at once; and the record of what they matched.

A protocol wants a matching for each of its size ranges and IoUs. Each is a *lane*: one bit of an integer, so that one
operation on integers serves them all. Lane `size * len(ious) + n` is that of a size range and the nth IoU. Last comes
the *operating* lane, at the user's IoU and matching rule, which stands behind the matrix and the curves.
A set of lanes is a column of 64-bit words, so an array of such sets is (words, rows).
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from detect_eval.arrays import Bits, Bools, Floats, Ints, offsets
from detect_eval.data.dataset import ModelClasses
from detect_eval.geometry.shapes import Geometry, Measure, Pairs
from detect_eval.messages import Note
from detect_eval.options.matching import MatchingOptions
from detect_eval.protocols import Protocol

# The low bits of a box's flags. Above them stands its size: see `Lanes.sizes`.
TP = 1
"""A true positive in the operating lane."""
ABSORBED = 2
"""Neither a true nor a false positive in the operating lane."""
MATCHED = 4
"""Matched in some lane."""
PAST_MAX_DETECTIONS = 8
"""Left out of AP by the protocol's cap."""
_SIZE_UNIT = 16


def minimum_iou(options: MatchingOptions) -> float:
    """The lowest overlap that matches in the operating lane."""
    return options.rules.least_overlap(options.iou)


@dataclass(frozen=True, eq=False)
class Lanes:
    """The lanes of a protocol and of the user's IoU."""

    protocol: Protocol
    iou: float
    in_pixels: bool
    """If not, sizes are unknown, and every size range but the first is empty."""

    def numbers(self, size: int) -> range:
        """The lanes of one size range, by rising IoU."""
        return range(size * len(self.protocol.ious), (size + 1) * len(self.protocol.ious))

    def set_of(self, numbers: Iterable[int]) -> Bits:
        """(words, 1)."""
        bits = sum(1 << number for number in numbers)
        return np.frombuffer(bits.to_bytes(8 * (self._operating // 64 + 1), "little"), "<u8")[:, None]

    @cached_property
    def operating(self) -> Bits:
        return self.set_of([self._operating])

    @cached_property
    def for_ap(self) -> Bits:
        return self.set_of(range(self._operating))

    @property
    def least_overlap(self) -> float:
        """The lowest overlap that matches in some lane."""
        return min(self._overlaps)

    def reached(self, overlap: Floats) -> Bits:
        """Per pair, the lanes whose IoU it reaches."""
        distinct, lanes = self._by_overlap
        return lanes.take(_count_reached(overlap, distinct, np.min_scalar_type(len(distinct))), axis=1)

    def sizes(self, area: Floats) -> Bits:
        """Per box, flags with its size: which it lies in, from 1, of the bands between the size ranges' ends.

        Size 0 lies in no range. That is the size of an ignored object, and of a prediction that is never false.
        """
        sizes = _count_reached(area, self._ends, np.min_scalar_type(_SIZE_UNIT * (len(self._ends) + 2)))
        sizes += 1
        sizes *= _SIZE_UNIT
        return sizes

    def in_range(self, flags: Bits, size: int) -> Bools:
        """Per box: it lies in this size range."""
        first, last = self._bands[size]
        # Unsigned, a band below the first wraps around to a large number: one comparison tests both ends.
        inside: Bools = flags - first * _SIZE_UNIT < (last + 1 - first) * _SIZE_UNIT
        return inside

    def tally(self, label: Ints, sizes: Bits, classes: int) -> list[Ints]:
        """Per size range, how many boxes of each class lie in it."""
        cell = (sizes // _SIZE_UNIT).astype(np.int64) * classes + label
        bands = len(self._ends) + 2
        table = np.bincount(cell[sizes != 0], minlength=bands * classes).reshape(bands, classes)
        return [table[first : last + 1].sum(axis=0) for first, last in self._bands]

    def counting(self, sizes: Bits) -> Bits:
        """Per object, the lanes in which it counts."""
        return self._by_band.take(sizes // _SIZE_UNIT, axis=1)

    @property
    def _operating(self) -> int:
        return len(self.protocol.size_ranges) * len(self.protocol.ious)

    @cached_property
    def _overlaps(self) -> list[float]:
        """Per lane."""
        ious = [*self.protocol.ious * len(self.protocol.size_ranges), self.iou]
        return [self.protocol.least_overlap(iou) for iou in ious]

    @cached_property
    def _by_overlap(self) -> tuple[list[float], Bits]:
        distinct = sorted(set(self._overlaps))
        reached = ((lane for lane, least in enumerate(self._overlaps) if least <= top) for top in [0, *distinct])
        return distinct, np.hstack([self.set_of(lanes) for lanes in reached])

    @cached_property
    def _ends(self) -> list[float]:
        """The areas at which some size range starts, or has just ended."""
        ends = {end for low, high in self.protocol.size_ranges for end in (low, math.nextafter(high, math.inf))}
        return sorted(end for end in ends if 0 < end < math.inf and self.in_pixels)

    @cached_property
    def _bands(self) -> list[tuple[int, int]]:
        """Per size range, its first and its last band."""
        bands = (1 + np.searchsorted(self._ends, self.protocol.size_ranges, side="right")).tolist()
        return [(first, last if self.in_pixels or size == 0 else 0) for size, (first, last) in enumerate(bands)]

    @cached_property
    def _by_band(self) -> Bits:
        def counting(band: int) -> Bits:
            sizes = [size for size, (first, last) in enumerate(self._bands) if first <= band <= last]
            return self.set_of(lane for size in sizes for lane in self.numbers(size)) | self.operating * (band > 0)

        return np.hstack([counting(band) for band in range(len(self._ends) + 2)])


# Its tables take as long to build as a few hundred images take to match.
lanes_of = lru_cache(maxsize=16)(Lanes)


def _count_reached(values: Floats, ends: Sequence[float], dtype: np.dtype[Any]) -> Bits:
    """Per value, how many of the ends it reaches. For a few ends this is faster than `searchsorted`."""
    count = np.zeros(len(values), dtype)
    for end in ends:
        count += (values >= end).view(np.uint8)
    return count


def in_any(sets: Bits, lanes: Bits) -> Bools:
    """Per set of lanes: it holds one of the given lanes."""
    shared: Bools = np.logical_or.reduce((sets & lanes) != 0)
    return shared


def in_each(sets: Bits, numbers: range) -> Bools:
    """As (lanes, sets): the set holds that lane.

    >>> in_each(np.array([[0b011, 0b110]], np.uint64), range(3)).astype(int).tolist()
    [[1, 0], [1, 1], [0, 1]]
    """
    first, last = numbers[0] // 8, numbers[-1] // 8
    by_byte = np.ascontiguousarray(sets, "<u8").view(np.uint8).reshape(*sets.shape, 8)
    needed = np.stack([by_byte[byte // 8, :, byte % 8] for byte in range(first, last + 1)])
    lane = np.array(numbers)
    held: Bools = (needed.take(lane // 8 - first, axis=0) & (1 << lane % 8).astype(np.uint8)[:, None]) != 0
    return held


@dataclass(frozen=True, eq=False)
class LaneMatches:
    """The predictions that matched in some lane: about one in ten."""

    row: Ints
    matched: Bits
    """The lanes in which it matched an object, ignored or not."""
    is_tp: Bits
    """The lanes in which that object counts."""

    @staticmethod
    def concatenate(parts: Sequence["LaneMatches"], first_rows: Sequence[int]) -> "LaneMatches":
        """Of consecutive runs of predictions, given where each run starts."""
        return LaneMatches(
            np.concatenate([part.row + first for part, first in zip(parts, first_rows, strict=True)]),
            np.hstack([part.matched for part in parts]),
            np.hstack([part.is_tp for part in parts]),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Matching:
    """The first pass over a data set. Rows are those of the data set, so they are sorted by image."""

    options: MatchingOptions
    lanes: Lanes
    classes: tuple[str, ...]
    image_count: int
    images_listed: bool
    """Images with no box on either side are counted too."""
    measure: Measure
    model_classes: ModelClasses | None
    class_frequency: Mapping[str, str]
    """By class name, where the ground truth says: "r" for rare, "c" for common or "f" for frequent."""
    notes: tuple[Note, ...]

    # Per prediction.
    image: Ints
    label: Ints
    score: Floats
    flags: Bits
    rank: Bits
    """How many come before it among those that share its cap; at most the cap."""
    file_row: Ints | None
    """Where it stood in the source, if that is not its row."""
    in_lanes: LaneMatches

    # Per object.
    object_image: Ints
    object_label: Ints
    object_sizes: Bits
    """See `Lanes.sizes`."""

    matches: Pairs
    """The operating lane's matches, with ignored objects too."""
    overlaps: Geometry | Pairs
    """For the second pass: the shapes, or every pair that it could use."""

    @property
    def protocol(self) -> Protocol:
        return self.lanes.protocol

    @property
    def geometry(self) -> str:
        return self.measure.name

    @property
    def images_complete(self) -> bool:
        """Rates per image are known: all images are listed, or none is known from its predictions alone."""
        return self.images_listed or bool(np.bincount(self.object_image, minlength=self.image_count).all())

    @property
    def tie_order(self) -> Ints | None:
        """What orders equal scores in AP, if not the row."""
        return self.file_row if self.protocol.ties_in_file_order else None

    @property
    def object_counts(self) -> Bools:
        """Per object: it is not ignored."""
        counts: Bools = self.object_sizes != 0
        return counts

    @staticmethod
    def concatenate(parts: Sequence["Matching"]) -> "Matching":
        """Of consecutive runs of one data set's images, each with stored overlaps."""
        first_rows = offsets(np.array([len(part.score) for part in parts]))[:-1].tolist()
        first_objects = offsets(np.array([len(part.object_label) for part in parts]))[:-1].tolist()

        def pairs(name: str) -> Pairs:
            placed = zip(parts, first_rows, first_objects, strict=True)
            return Pairs.concatenate([getattr(part, name).shifted(*first) for part, *first in placed])

        names = [name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray)]
        columns: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return replace(
            parts[0],
            **columns,
            in_lanes=LaneMatches.concatenate([part.in_lanes for part in parts], first_rows),
            matches=pairs("matches"),
            overlaps=pairs("overlaps"),
            notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        )
