"""Lanes: many matchings run at once, each in one bit of an integer.

Bit `10 * size + step` is COCO's matching for one of its four size ranges and ten IoUs. The other protocols have one
lane for AP, bit 0. The operating lane, at the user's IoU and matching rule, stands behind the matrix and the curves.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from detect_eval.arrays import Bits, Bools, Floats, Ints, offsets
from detect_eval.data.dataset import ModelClasses
from detect_eval.geometry.shapes import Geometry, Pairs
from detect_eval.options.matching import MatchingOptions

COCO_IOUS = np.linspace(0.5, 0.95, 10)
COCO_CAP = 100
SIZE_RANGES = {"all": (0.0, np.inf), "small": (0.0, 32.0**2), "medium": (32.0**2, 96.0**2), "large": (96.0**2, np.inf)}

STEPS = len(COCO_IOUS)
OPERATING = np.uint64(1 << (STEPS * len(SIZE_RANGES)))
AP_LANES = OPERATING - np.uint64(1)
EVERY_LANE = AP_LANES | OPERATING


def _in_ranges(steps: int, ranges: int) -> int:
    """The lanes of some IoU steps in some size ranges, both given as bits."""
    return sum(steps << (STEPS * size) for size in range(len(SIZE_RANGES)) if ranges >> size & 1)


_LANES_OF_STEP_COUNT = np.array([_in_ranges(2**count - 1, 0b1111) for count in range(STEPS + 1)], np.uint64)
_LANES_OF_SIZES = np.array([_in_ranges(2**STEPS - 1, sizes) for sizes in range(16)], np.uint64) | OPERATING


def least_iou(options: MatchingOptions) -> float:
    """The lowest overlap that matches in the operating lane."""
    iou = float(np.nextafter(options.iou, 2)) if options.protocol == "dota" else options.iou
    # As in pycocotools: rounding must not keep a box from matching itself at IoU 1.
    return min(iou, 1 - 1e-10)


def lanes_reached(iou: Floats, options: MatchingOptions) -> Bits:
    """Per pair, the lanes whose IoU it reaches."""
    if options.protocol != "coco":
        return (iou >= least_iou(options)) * (OPERATING | np.uint64(1))
    steps = np.zeros(len(iou), np.uint8)
    for step in COCO_IOUS:
        steps += (iou >= step).view(np.uint8)
    lanes: Bits = _LANES_OF_STEP_COUNT.take(steps)
    lanes |= (iou >= least_iou(options)) * OPERATING
    return lanes


def size_bits(area: Floats, in_pixels: bool) -> Bits:
    """Per box, one bit for each of `SIZE_RANGES` that holds it. Both ends of a range are inclusive."""
    bits = np.ones(len(area), np.uint8)
    if in_pixels:
        for size, (low, high) in list(enumerate(SIZE_RANGES.values()))[1:]:
            bits += ((area >= low) & (area <= high)).view(np.uint8) * np.uint8(1 << size)
    return bits


def lanes_of_sizes(sizes: Bits) -> Bits:
    """Per object, the lanes in which it counts, from its `size_bits`; none for an ignored object, whose bits are 0."""
    lanes: Bits = _LANES_OF_SIZES.take(sizes) * (sizes != 0)
    return lanes


# Bits of `Matching.flags`. The low four are the prediction's `size_bits`.
HIT = 1 << 4
ABSORBED = 1 << 5
CONTENDER = 1 << 6
OVER_CAP = 1 << 7


@dataclass(frozen=True, kw_only=True, eq=False)
class Contenders:
    """The predictions that took an object in some lane: about one in ten."""

    row: Ints
    took: Bits
    """The lanes in which it took an object, ignored or not."""
    found: Bits
    """The lanes in which that object counts."""
    rank: Ints
    """How many predictions of its image and class come before it."""

    @staticmethod
    def concatenate(parts: Sequence["Contenders"], first_rows: Sequence[int]) -> "Contenders":
        """Of consecutive runs of predictions, given where each run starts."""
        return Contenders(
            row=np.concatenate([part.row + first for part, first in zip(parts, first_rows, strict=True)]),
            took=np.concatenate([part.took for part in parts]),
            found=np.concatenate([part.found for part in parts]),
            rank=np.concatenate([part.rank for part in parts]),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Matching:
    """The first pass over a data set. Rows are those of the data set, so they are sorted by image."""

    options: MatchingOptions
    classes: tuple[str, ...]
    image_count: int
    geometry: str
    model_classes: ModelClasses | None
    notes: tuple[str, ...]

    # Per prediction.
    image: Ints
    label: Ints
    score: Floats
    flags: Bits
    tie_order: Ints | None
    """What orders equal scores in AP, if not the row: the protocols other than COCO's keep the file's order."""
    contenders: Contenders

    # Per object.
    object_image: Ints
    object_label: Ints
    object_sizes: Bits
    """The object's `size_bits`; 0 if it is ignored."""

    taken: Pairs
    """The operating lane's matches, with ignored objects too."""
    overlaps: Geometry | Pairs
    """For the second pass: the shapes, or every pair that it could use."""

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
            contenders=Contenders.concatenate([part.contenders for part in parts], first_rows),
            taken=pairs("taken"),
            overlaps=pairs("overlaps"),
            notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        )
