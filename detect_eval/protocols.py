"""Protocols: each benchmark's rules of matching and of AP, as one record. Code asks the record, never its name."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple


def _spaced(first: float, last: float, count: int) -> tuple[float, ...]:
    """The very floats of `numpy.linspace`, whose rounding decides exact ties in the reference tools."""
    return (*(first + n * ((last - first) / (count - 1)) for n in range(count - 1)), last)


def ranges_between(*sides: float) -> tuple[tuple[float, float], ...]:
    """The ranges of area into which squares of these sides divide all sizes."""
    areas = [side**2 for side in sides]
    return tuple(zip([0.0, *areas], [*areas, math.inf], strict=True))


ALL, SMALL, MEDIUM, LARGE = range(4)


class Number(NamedTuple):
    """A number that a benchmark reports: AP, or else recall, averaged over the classes."""

    name: str
    recall: bool = False
    iou: float | None = None
    """None for the mean over all the protocol's IoUs."""
    size: int = ALL
    """Its place among the protocol's size ranges."""
    cap: int | None = None
    """For recall, a lower cap than the protocol's."""


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """How one benchmark counts. What a record leaves unsaid is COCO's rule."""

    name: str
    """As `--protocol` takes it."""
    title: str
    """As in "under the COCO protocol"."""
    ap_kind: str
    """As in "COCO's 101-point average precision"."""

    # Matching.
    strictly_above: bool = False
    """A match needs more than the IoU, and not just as much."""
    best_object_only: bool = False
    """A prediction tries only the object that it overlaps most, even if that one is matched already."""
    first_of_equals: bool = False
    """Among objects that it overlaps equally, a prediction matches the first in the file, and not the last."""
    inclusive_ends: bool = False
    """A box from 1 to 10 is 10 pixels wide."""

    # Ignoring.
    ignored_absorb_many: bool = False
    """An ignored object absorbs any number of predictions, as a crowd does, and not just one."""

    # Average precision.
    ious: tuple[float, ...] = ()
    """Rising. A benchmark with none of its own takes the run's IoU."""
    size_ranges: tuple[tuple[float, float], ...] = ((0.0, math.inf), *ranges_between(32, 96))
    """The least and the greatest area in each, both included. The first stands behind mAP."""
    caps: tuple[int, ...] = ()
    """Rising. AP counts the best predictions of each image and class, as many as the last of these."""
    recall_levels: tuple[float, ...] | None = None
    """Where precision is sampled. None for the area under the whole curve."""
    ties_in_file_order: bool = False
    """Equal scores are ranked as in the file, and not by image first."""

    # What it reports.
    numbers: tuple[Number, ...] = (Number("mAP"),)
    has_coco_numbers: bool = False
    """Its numbers are those of pycocotools."""

    def at(self, iou: float) -> "Protocol":
        """For a run at this IoU."""
        return self if self.ious else replace(self, ious=(iou,))

    def least_overlap(self, iou: float) -> float:
        """The lowest overlap that matches at this IoU."""
        # As in pycocotools: rounding must not keep a box from matching itself at IoU 1.
        return min(math.nextafter(iou, 2) if self.strictly_above else iou, 1 - 1e-10)

    @property
    def averages_ious(self) -> bool:
        """AP is a mean over several IoUs, so AP50 and AP75 are worth showing beside it."""
        return len(self.ious) > 1

    @property
    def iou_words(self) -> str:
        """ "IoU 0.5", "IoU 0.25, 0.5" or "IoU 0.5 to 0.95"."""
        ious = [f"{iou:g}" for iou in self.ious]
        return f"IoU {ious[0]} to {ious[-1]}" if self.ious == _TEN_IOUS else f"IoU {', '.join(ious)}"

    @property
    def ap_words(self) -> str:
        """Follows "AP is"."""
        return f"{self.ap_kind} average precision {'over' if self.averages_ious else 'at'} {self.iou_words}"


_TEN_IOUS = _spaced(0.5, 0.95, 10)
_SIZES = {"s": SMALL, "m": MEDIUM, "l": LARGE}
_SIX_APS = (
    *(Number("AP"), Number("AP50", iou=0.5), Number("AP75", iou=0.75)),
    *(Number(f"AP{letter}", size=size) for letter, size in _SIZES.items()),
)

COCO = Protocol(
    name="coco",
    title="COCO",
    ap_kind="COCO's 101-point",
    ious=_TEN_IOUS,
    caps=(1, 10, 100),
    recall_levels=_spaced(0.0, 1.0, 101),
    numbers=(
        *_SIX_APS,
        *(Number(f"AR{cap}", recall=True, cap=cap) for cap in (1, 10, 100)),
        *(Number(f"AR{letter}", recall=True, size=size) for letter, size in _SIZES.items()),
    ),
    has_coco_numbers=True,
)
VOC = Protocol(
    name="voc",
    title="VOC",
    ap_kind="the PASCAL VOC all-point",
    best_object_only=True,
    first_of_equals=True,
    inclusive_ends=True,
    ignored_absorb_many=True,
    ties_in_file_order=True,
)
VOC07 = replace(
    VOC, name="voc07", title="VOC 2007", ap_kind="the PASCAL VOC 2007 11-point", recall_levels=_spaced(0.0, 1.0, 11)
)
DOTA = replace(
    VOC,
    name="dota",
    title="DOTA",
    ap_kind="the DOTA 11-point",
    strictly_above=True,
    inclusive_ends=False,
    recall_levels=_spaced(0.0, 1.0, 11),
)

PROTOCOLS = {protocol.name: protocol for protocol in (COCO, VOC, VOC07, DOTA)}
