"""Lanes, which let many matchings run at once, and the result of the first pass.

A protocol needs one matching for each pair of a size range and an IoU threshold: 40 under COCO's. We call each of these
matchings a *lane*, and give it one bit of an integer, so that one bitwise operation advances all of them. The lane of a
size range and the nth IoU is number `size * len(ious) + n`. One more, the *operating lane*, has the user's IoU and
matching rule, and is the source of the confusion matrix and the curves.

A set of lanes is stored in as many 64-bit words as it needs, so an array of such sets has the shape (words, rows).
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from detect_eval.arrays import Bits, Bools, Floats, Ints, offsets
from detect_eval.data.dataset import ModelClasses
from detect_eval.geometry.shapes import Geometry, Measure, Pairs
from detect_eval.messages import Note
from detect_eval.options.matching import MatchingOptions
from detect_eval.protocols import Protocol

# The low bits of a box's flags. The high bits hold its area bin: see `Lanes.area_bins`.
TP = 1
"""A true positive in the operating lane."""
ABSORBED = 2
"""Ignored in the operating lane: neither a true nor a false positive."""
MATCHED = 4
"""Matched in some lane."""
PAST_MAX_DETECTIONS = 8
"""Left out of AP by the protocol's max detections."""
_BIN_UNIT = 16


def minimum_iou(options: MatchingOptions) -> float:
    """Return the lowest overlap that matches in the operating lane."""
    return options.rules.least_overlap(options.iou)


class Lanes(msgspec.Struct, frozen=True, eq=False, dict=True):
    """The lanes of a protocol and of the user's IoU."""

    protocol: Protocol
    iou: float
    in_pixels: bool
    """If False, areas are unknown, and every size range but the first is empty."""

    def numbers(self, size: int) -> range:
        """Return the numbers of one size range's lanes, by ascending IoU."""
        return range(size * len(self.protocol.ious), (size + 1) * len(self.protocol.ious))

    def set_of(self, numbers: Iterable[int]) -> Bits:
        """Return the set of these lanes, with the shape (words, 1)."""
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
        """Return, for each overlap, the set of lanes whose IoU threshold it reaches."""
        distinct, lanes = self._by_overlap
        return lanes.take(_count_reached(overlap, distinct, np.min_scalar_type(len(distinct))), axis=1)

    def area_bins(self, area: Floats) -> Bits:
        """Return each box's 1-based area bin, stored in the high bits of its flags.

        The bins divide all areas wherever a size range starts or ends, so each range is a run of consecutive bins.
        Bin 0 is in no range. It is given to ignored objects, and to predictions that cannot be false positives.
        """
        bins = _count_reached(area, self._bin_edges, np.min_scalar_type(_BIN_UNIT * (len(self._bin_edges) + 2)))
        bins += 1
        bins *= _BIN_UNIT
        return bins

    def in_range(self, flags: Bits, size: int) -> Bools:
        """Return whether each box is in a size range, given its flags."""
        first, last = self._bins[size]
        # The flags are unsigned, so a bin below the first wraps around: one comparison tests both ends.
        inside: Bools = flags - first * _BIN_UNIT < (last + 1 - first) * _BIN_UNIT
        return inside

    def count_by_size(self, label: Ints, area_bins: Bits, classes: int) -> list[Ints]:
        """Return, for each size range, how many boxes of each class are in it."""
        cell = (area_bins // _BIN_UNIT).astype(np.int64) * classes + label
        bins = len(self._bin_edges) + 2
        table = np.bincount(cell[area_bins != 0], minlength=bins * classes).reshape(bins, classes)
        return [table[first : last + 1].sum(axis=0) for first, last in self._bins]

    def counted_in(self, area_bins: Bits) -> Bits:
        """Return, for each object, the set of lanes in which it is not ignored."""
        return self._lanes_by_bin.take(area_bins // _BIN_UNIT, axis=1)

    @property
    def _operating(self) -> int:
        return len(self.protocol.size_ranges) * len(self.protocol.ious)

    @cached_property
    def _overlaps(self) -> list[float]:
        """The lowest overlap that matches in each lane."""
        ious = [*self.protocol.ious * len(self.protocol.size_ranges), self.iou]
        return [self.protocol.least_overlap(iou) for iou in ious]

    @cached_property
    def _by_overlap(self) -> tuple[list[float], Bits]:
        """The distinct IoU thresholds, and the set of lanes for an overlap that reaches 0, 1, 2... of them."""
        distinct = sorted(set(self._overlaps))
        reached = ((lane for lane, minimum in enumerate(self._overlaps) if minimum <= top) for top in [0, *distinct])
        return distinct, np.hstack([self.set_of(lanes) for lanes in reached])

    @cached_property
    def _bin_edges(self) -> list[float]:
        """The areas at which some size range starts, or has just ended."""
        edges = {end for low, high in self.protocol.size_ranges for end in (low, math.nextafter(high, math.inf))}
        return sorted(end for end in edges if 0 < end < math.inf and self.in_pixels)

    @cached_property
    def _bins(self) -> list[tuple[int, int]]:
        """The first and the last area bin of each size range."""
        bins = (1 + np.searchsorted(self._bin_edges, self.protocol.size_ranges, side="right")).tolist()
        return [(first, last if self.in_pixels or size == 0 else 0) for size, (first, last) in enumerate(bins)]

    @cached_property
    def _lanes_by_bin(self) -> Bits:
        def lanes_of_bin(area_bin: int) -> Bits:
            sizes = [size for size, (first, last) in enumerate(self._bins) if first <= area_bin <= last]
            return self.set_of(lane for size in sizes for lane in self.numbers(size)) | self.operating * (area_bin > 0)

        return np.hstack([lanes_of_bin(area_bin) for area_bin in range(len(self._bin_edges) + 2)])


# Its tables take as long to build as a few hundred images take to match.
lanes_of = lru_cache(maxsize=16)(Lanes)


def _count_reached(values: Floats, edges: Sequence[float], dtype: np.dtype[Any]) -> Bits:
    """Return how many of the edges each value reaches. For a few edges this is faster than `searchsorted`."""
    count = np.zeros(len(values), dtype)
    for end in edges:
        count += (values >= end).view(np.uint8)
    return count


def in_any(sets: Bits, lanes: Bits) -> Bools:
    """Return whether each set contains any of the given lanes."""
    shared: Bools = np.logical_or.reduce((sets & lanes) != 0)
    return shared


def in_each(sets: Bits, numbers: range) -> Bools:
    """Return a (lanes, sets) table of whether each set contains each of the numbered lanes.

    >>> in_each(np.array([[0b011, 0b110]], np.uint64), range(3)).astype(int).tolist()
    [[1, 0], [1, 1], [0, 1]]
    """
    first, last = numbers[0] // 8, numbers[-1] // 8
    by_byte = np.ascontiguousarray(sets, "<u8").view(np.uint8).reshape(*sets.shape, 8)
    needed = np.stack([by_byte[byte // 8, :, byte % 8] for byte in range(first, last + 1)])
    lane = np.array(numbers)
    held: Bools = (needed.take(lane // 8 - first, axis=0) & (1 << lane % 8).astype(np.uint8)[:, None]) != 0
    return held


class LaneMatches(NamedTuple):
    """The predictions that matched in at least one lane, which is typically one in ten."""

    row: Ints
    matched: Bits
    """The lanes in which it matched an object, ignored or not."""
    is_tp: Bits
    """The lanes in which that object is not ignored."""

    @staticmethod
    def concatenate(parts: Sequence["LaneMatches"], first_rows: Sequence[int]) -> "LaneMatches":
        """Concatenate the matches of consecutive blocks of predictions, given each block's first row."""
        return LaneMatches(
            np.concatenate([part.row + first for part, first in zip(parts, first_rows, strict=True)]),
            np.hstack([part.matched for part in parts]),
            np.hstack([part.is_tp for part in parts]),
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Matching:
    """The result of the first pass over a data set. Rows are those of the data set, so they are sorted by image."""

    options: MatchingOptions
    lanes: Lanes
    classes: tuple[str, ...]
    image_count: int
    images_listed: bool
    """Whether `image_count` includes the images that have neither objects nor predictions."""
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
    """Its 0-based rank by score in its image and class (or image), limited to the protocol's max detections."""
    file_row: Ints | None
    """Its index in the source, if the rows were reordered."""
    in_lanes: LaneMatches

    # Per object.
    object_image: Ints
    object_label: Ints
    object_bins: Bits
    """See `Lanes.area_bins`."""

    matches: Pairs
    """The operating lane's matches, with ignored objects too."""
    overlaps: Geometry | Pairs
    """What the second pass needs: the shapes, or every pair that it could use."""

    @property
    def protocol(self) -> Protocol:
        return self.lanes.protocol

    @property
    def geometry(self) -> str:
        return self.measure.name

    @property
    def images_complete(self) -> bool:
        """Whether rates per image are known: all images are listed, or every image has an object."""
        return self.images_listed or bool(np.bincount(self.object_image, minlength=self.image_count).all())

    @property
    def tie_order(self) -> Ints | None:
        """The key that orders equal scores in AP. None if that is the row."""
        return self.file_row if self.protocol.ties_in_file_order else None

    @property
    def object_counts(self) -> Bools:
        """Per object: it is not ignored."""
        counts: Bools = self.object_bins != 0
        return counts

    @staticmethod
    def concatenate(parts: Sequence["Matching"]) -> "Matching":
        """Concatenate the matchings of consecutive blocks of images. Each must be `with_stored_overlaps`."""
        first_rows = offsets(np.array([len(part.score) for part in parts]))[:-1].tolist()
        first_objects = offsets(np.array([len(part.object_label) for part in parts]))[:-1].tolist()

        def pairs(name: str) -> Pairs:
            with_offsets = zip(parts, first_rows, first_objects, strict=True)
            return Pairs.concatenate([getattr(part, name).shifted(*first) for part, *first in with_offsets])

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
