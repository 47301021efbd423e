"""Protocols: each benchmark's rules of matching and of AP, as one record. Code tests its fields, never its name."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple


def _spaced(first: float, last: float, count: int) -> tuple[float, ...]:
    """Return exactly the floats of `numpy.linspace`, whose rounding decides exact ties in the reference tools."""
    return (*(first + n * ((last - first) / (count - 1)) for n in range(count - 1)), last)


def ranges_between(*sides: float) -> tuple[tuple[float, float], ...]:
    """Return the ranges of area from 0 to infinity that are divided at the squares of these side lengths."""
    areas = [side**2 for side in sides]
    return tuple(zip([0.0, *areas], [*areas, math.inf], strict=True))


ALL = 0
"""The size range that holds every size."""


class Number(NamedTuple):
    """A number that a benchmark reports: AP, or else recall, averaged over the classes."""

    name: str
    """It may contain "{max_detections}"."""
    recall: bool = False
    iou: float | None = None
    """None for the mean over all the protocol's IoUs."""
    size: int = ALL
    """An index into the protocol's size ranges."""
    frequency: str | None = None
    """Only the classes that the ground truth calls rare ("r"), common ("c") or frequent ("f")."""
    at_each_limit: bool = False
    """A recall that is reported for each of the protocol's `max_detections`, as AR1, AR10 and AR100 are."""
    max_detections: int | None = None
    """Which of those limits it is for."""


class OwnMatrix(NamedTuple):
    """The settings of a confusion matrix that a tool builds from a class-blind matching, separate from that of AP."""

    threshold: float
    iou: float
    by_overlap: bool
    """Pairs are matched by descending IoU, whatever the scores."""


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """How one benchmark counts. The defaults are COCO's rules."""

    name: str
    """The value of the option `protocol`."""
    title: str
    """As in "under the COCO protocol"."""
    ap_kind: str
    """As in "COCO's 101-point average precision"."""
    iou_phrase: str = "IoU {}"

    # Matching.
    strictly_above: bool = False
    """A match needs an IoU above the threshold. An equal one is not enough."""
    best_object_only: bool = False
    """A prediction tries only the object that it overlaps most, even if that one is matched already."""
    first_of_equals: bool = False
    """Among objects that it overlaps equally, a prediction matches the first in the file, and not the last."""
    inclusive_ends: bool = False
    """A box from 1 to 10 is 10 pixels wide. This applies only to axis-aligned boxes."""
    clips_boxes: bool = False
    """Objects and predictions are clipped to the image."""
    ultralytics_shapes: bool = False
    """Rotated boxes are compared by ProbIoU, and keypoints by Ultralytics' OKS."""

    # Ignoring.
    crowds: Literal["ignored", "objects", "groups", "dropped"] = "ignored"
    """How crowds count. A group is one object: its first match is a TP, and further matches are ignored."""
    ignored_are_crowds: bool = False
    ignored_absorb_many: bool = False
    """Any number of predictions may match an ignored object, as they may a crowd."""
    verified_classes_only: bool = False
    """A prediction is a false positive only in an image that is known to have no unlabelled object of its class."""
    objects_need_area: bool = False
    predictions_need_area: bool = False
    drops_repeated_objects: bool = False

    # Average precision.
    ious: tuple[float, ...] = ()
    """Ascending. If it is empty, the run's IoU is used."""
    size_ranges: tuple[tuple[float, float], ...] = ((0.0, math.inf), *ranges_between(32, 96))
    """The smallest and the largest area in each, inclusive. mAP uses the first."""
    max_detections: tuple[int, ...] = ()
    """Ascending. The last is how many of the highest-scoring predictions AP counts in each `max_detections_scope`."""
    max_detections_scope: Literal["image and class", "image", "class"] = "image and class"
    recall_levels: tuple[float, ...] | None = None
    """Where precision is sampled. None for the area under the whole curve."""
    trapezoids: bool = False
    """The area is summed by the trapezoidal rule: over the recall levels if there are any, else over the raw curve."""
    sloping_end: bool = False
    """From its last point the curve runs straight to precision 0 at recall 1, and does not drop at once."""
    ties_in_file_order: bool = False
    """Equal scores are ranked as in the file, and not by image first."""

    # What it reports.
    numbers: tuple[Number, ...] = (Number("mAP"),)
    has_coco_numbers: bool = False
    """Its numbers are those of pycocotools."""
    has_smoothed_point: bool = False
    """It also reports P and R, at the peak of a smoothed F1 curve."""
    has_miss_rate: bool = False
    """It also reports the miss rate, read at the first point that reaches each FP rate instead of the last below it."""
    own_matrix: OwnMatrix | None = None

    def with_sides(self, sides: tuple[float, ...] | None) -> "Protocol":
        """Return the protocol with further size ranges, divided at the squares of these side lengths."""
        return replace(self, size_ranges=self.size_ranges + ranges_between(*sides)) if sides else self

    def lanes_at(self, iou: float | None) -> list[int]:
        """Return the index of this IoU in `ious` as a list, which is empty if it is absent. For None, all indices."""
        return [index for index, lane_iou in enumerate(self.ious) if iou is None or math.isclose(lane_iou, iou)]

    def least_overlap(self, iou: float) -> float:
        """Return the lowest overlap that matches at this IoU."""
        # As in pycocotools: rounding must not keep a box from matching itself at IoU 1.
        return min(math.nextafter(iou, 2) if self.strictly_above else iou, 1 - 1e-10)

    @property
    def reported(self) -> dict[str, Number]:
        """Its numbers by name."""
        return {
            number.name.format(max_detections=limit): number._replace(
                max_detections=limit if number.at_each_limit else None
            )
            for number in self.numbers
            for limit in (self.max_detections if number.at_each_limit else self.max_detections[-1:] or [None])
        }

    @property
    def averages_ious(self) -> bool:
        """AP is a mean over several IoUs, so AP50 and AP75 are worth showing beside it."""
        return len(self.ious) > 1

    @property
    def iou_words(self) -> str:
        """The IoU thresholds in words: "IoU 0.5", "IoU 0.25, 0.5" or "OKS 0.5 to 0.95"."""
        ious = [f"{iou:g}" for iou in self.ious]
        return self.iou_phrase.format("0.5 to 0.95" if ious == [f"{iou:g}" for iou in _TEN_IOUS] else ", ".join(ious))

    @property
    def ap_words(self) -> str:
        """A description that can follow "AP is"."""
        return f"{self.ap_kind} average precision {'over' if self.averages_ious else 'at'} {self.iou_words}"

    @property
    def max_detections_text(self) -> str:
        """The limit in words, such as "100 per image and class"."""
        return f"{self.max_detections[-1]:,} per {self.max_detections_scope}"


def _by_size(name: str, sizes: str = "sml", *, recall: bool = False) -> list[Number]:
    return [Number(name.replace("*", letter), recall, size=1 + "sml".index(letter)) for letter in sizes]


def _by_iou(name: str, *, recall: bool = False) -> list[Number]:
    return [Number(name, recall), Number(f"{name}50", recall, 0.5), Number(f"{name}75", recall, 0.75)]


_TEN_IOUS = _spaced(0.5, 0.95, 10)

COCO = Protocol(
    name="coco",
    title="COCO",
    ap_kind="COCO's 101-point",
    ious=_TEN_IOUS,
    max_detections=(1, 10, 100),
    recall_levels=_spaced(0.0, 1.0, 101),
    numbers=(
        *_by_iou("AP"),
        *_by_size("AP*"),
        Number("AR{max_detections}", recall=True, at_each_limit=True),
        *_by_size("AR*", recall=True),
    ),
    has_coco_numbers=True,
)
COCO_KEYPOINTS = replace(
    COCO,
    max_detections=(20,),
    numbers=(*_by_iou("AP"), *_by_size("AP*", "ml"), *_by_iou("AR", recall=True), *_by_size("AR*", "ml", recall=True)),
)
LVIS = replace(
    COCO,
    name="lvis",
    title="LVIS",
    ap_kind="LVIS's 101-point",
    crowds="objects",
    verified_classes_only=True,
    objects_need_area=True,
    predictions_need_area=True,
    max_detections=(300,),
    max_detections_scope="image",
    numbers=(
        *_by_iou("AP"),
        *_by_size("AP*"),
        *(Number(f"AP{frequency}", frequency=frequency) for frequency in "rcf"),
        Number("AR@{max_detections}", recall=True),
        *_by_size("AR*@{max_detections}", recall=True),
    ),
    has_coco_numbers=False,
)
# Dave et al., "Evaluating Large-Vocabulary Object Detectors: The Devil is in the Details" (2021).
LVIS_FIXED = replace(LVIS, ap_kind="LVIS's 101-point Fixed", max_detections=(10_000,), max_detections_scope="class")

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
    VOC,
    name="voc07",
    title="VOC 2007",
    ap_kind="the PASCAL VOC 2007 devkit's 11-point",
    # The devkit's 0:0.1:1. MATLAB counts up to the middle and down from the end, so only its 0.3 is slightly too high.
    recall_levels=tuple(n * 0.1 if n <= 5 else 1 - (10 - n) * 0.1 for n in range(11)),
)
DOTA = replace(
    VOC, name="dota", title="DOTA", ap_kind="the DOTA 11-point", strictly_above=True, recall_levels=_spaced(0, 1.0, 11)
)
OPEN_IMAGES = Protocol(
    name="open-images",
    title="Open Images",
    ap_kind="the Open Images challenge's all-point",
    best_object_only=True,
    first_of_equals=True,
    crowds="groups",
    ignored_absorb_many=True,
    verified_classes_only=True,
    predictions_need_area=True,
)
CROWDHUMAN = Protocol(
    name="crowdhuman",
    title="CrowdHuman",
    ap_kind="CrowdHuman's trapezoidal",
    strictly_above=True,
    first_of_equals=True,
    clips_boxes=True,
    ignored_are_crowds=True,
    trapezoids=True,
    ties_in_file_order=True,
    numbers=(Number("AP"),),
    has_miss_rate=True,
)

ULTRALYTICS = Protocol(
    name="ultralytics",
    title="Ultralytics",
    ap_kind="Ultralytics' 101-point trapezoidal",
    first_of_equals=True,
    ultralytics_shapes=True,
    crowds="dropped",
    drops_repeated_objects=True,
    # Its IoUs are float32, in which an overlap of exactly 17/20 reaches 0.85.
    ious=tuple(round(iou, 2) for iou in _TEN_IOUS),
    recall_levels=COCO.recall_levels,
    trapezoids=True,
    numbers=(Number("mAP50", iou=0.5), Number("mAP50-95")),
    has_smoothed_point=True,
    own_matrix=OwnMatrix(threshold=0.001, iou=0.45, by_overlap=False),
)
ULTRALYTICS_8_3 = replace(
    ULTRALYTICS,
    name="ultralytics-8.3",
    title="Ultralytics 8.3",
    ap_kind="Ultralytics 8.3's 101-point trapezoidal",
    best_object_only=True,
    sloping_end=True,
    own_matrix=OwnMatrix(threshold=0.25, iou=0.45, by_overlap=True),
)

PROTOCOLS = {
    protocol.name: protocol
    for protocol in (COCO, VOC, VOC07, DOTA, LVIS, OPEN_IMAGES, CROWDHUMAN, ULTRALYTICS, ULTRALYTICS_8_3)
}
