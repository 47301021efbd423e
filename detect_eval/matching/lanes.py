"""Lanes: many matchings run at once, each in one bit of an integer.

Bit `10 * size + step` is COCO's matching for one of its four size ranges and ten IoUs. The other protocols have one
lane for AP, bit 0. The operating lane, at the user's IoU and matching rule, stands behind the matrix and the curves.
"""

import numpy as np

from detect_eval.arrays import Bits, Floats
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
