"""Options that decide which prediction matches which object, and how AP is measured."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypedDict

from detect_eval.messages import InputError, Option, Text, mention
from detect_eval.options.declare import FLAG, OptionGroup, choice, number, option, several, whole_number
from detect_eval.protocols import COCO, COCO_KEYPOINTS, LVIS, LVIS_FIXED, PROTOCOLS, Number, Protocol


def _ascending(items: list[Any]) -> list[Any]:
    return sorted(set(items))


def _conflict(*parts: Text) -> InputError:
    return InputError(*parts, code="conflicting-options")


_SHARE = number(0, 1, above_low=True)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MatchingOptions(OptionGroup):
    """Matching and AP"""

    iou: float = option(0.5, _SHARE, "Minimum IoU at which a prediction matches an object.")
    matching: str = option(
        "class-aware",
        choice("class-aware", "class-blind"),
        "class-aware is COCO's rule. With class-blind, a confident wrong label takes the object.",
    )
    geometry: str | None = option(
        None,
        choice("box", "rotated", "polygon", "mask", "keypoints", "centre"),
        "The shapes to compare. Default: rotated if both inputs are, else box.",
    )
    keypoint_sigmas: tuple[float, ...] | None = option(
        None,
        several(_SHARE, "numbers above 0 and at most 1"),
        "For OKS, the sigma of each keypoint, or one for all. Default: those of the data.yaml, else COCO's 17.",
    )
    max_distance: float | None = option(
        None,
        number(0, above_low=True),
        ("For ", mention("geometry", "centre"), ": how many pixels apart two centres may be to match."),
    )
    protocol: str | None = option(
        None,
        choice(*PROTOCOLS),
        "Whose rules of matching and AP to follow. Default: coco; lvis or open-images where the ground truth has "
        "their lists of verified classes.",
    )
    pixel_ends: str | None = option(
        None,
        choice("inclusive", "exclusive"),
        "inclusive: a box from 1 to 10 is 10 pixels wide. Default: inclusive under voc, voc07 and dota only.",
    )
    ap_ious: tuple[float, ...] | None = option(
        None,
        several(_SHARE, "IoUs above 0 and at most 1", _ascending),
        "The IoUs that AP is averaged over, as in 0.25,0.5. Default: the protocol's.",
    )
    max_detections: tuple[int, ...] | None = option(
        None,
        several(whole_number(1, 10**9), "whole numbers from 1", _ascending),
        "How many predictions AP counts for each image and class, as in 300, or 1,10,300 for COCO's three recalls. "
        "Default: the protocol's.",
    )
    fixed_ap: bool = option(
        False, FLAG, "LVIS's Fixed AP: count each class's best 10,000 predictions, and not each image's best 300."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        record, centre = self._record, Option("geometry", "centre")
        if self.keypoint_sigmas and self.geometry != "keypoints":
            fix = Option("geometry", "keypoints"), ", or leave out ", mention("keypoint_sigmas")
            raise InputError("Only keypoints have sigmas. Pass ", fix, ".", code="option-without-effect")
        if (self.max_distance is None) == (self.geometry == "centre"):
            raise _conflict(centre, " and ", Option("max_distance"), " go together. Pass both, or neither.")
        if self.max_distance and (self.iou != 0.5 or self.ap_ious):
            unused = mention("iou"), " and ", mention("ap_ious")
            raise _conflict("Centres match by ", mention("max_distance"), ", and have no IoU. Leave out ", unused, ".")
        if self.fixed_ap and record is not LVIS_FIXED:
            fix = Option("protocol", "lvis"), ", or leave out ", mention("fixed_ap")
            raise _conflict("Fixed AP is a setting of LVIS. Pass ", fix, ".")
        if record.has_smoothed_point and (self.ap_ious or self.max_distance):
            problem = f"{record.title} has its own ten IoUs. To set others, or a distance, leave out "
            raise _conflict(problem, mention("protocol"), ".")
        if len(self.max_detections or ()) > 1 and (len(record.max_detections) < 2 or self.max_distance):
            problem = "Only COCO's twelve numbers use several limits. Give one number for "
            raise _conflict(problem, Option("max_detections"), ".")

    @property
    def rules(self) -> Protocol:
        """The protocol, with the changes that the other options make to it."""
        record = self._record
        if self.geometry == "keypoints":
            record = replace(record, iou_phrase="OKS {}")
        if self.max_distance:
            words = f"a distance of {self.max_distance:g} px"
            record = replace(
                record, ious=(), iou_phrase=words, max_detections=(), numbers=(Number("mAP"),), has_coco_numbers=False
            )
        if max_detections := self.max_detections:
            lower = [
                limit for limit in record.max_detections[:-1] if limit < max_detections[0] and len(max_detections) == 1
            ]
            record = replace(record, max_detections=(*lower, *max_detections))
        return replace(record, ious=self.ap_ious or record.ious or (self.iou,))

    @property
    def _record(self) -> Protocol:
        record = PROTOCOLS[self.protocol] if self.protocol else LVIS if self.fixed_ap else COCO
        if record is COCO and self.geometry == "keypoints":
            return COCO_KEYPOINTS
        return LVIS_FIXED if record is LVIS and self.fixed_ap else record

    @property
    def class_blind(self) -> bool:
        return self.matching == "class-blind"

    @property
    def inclusive_ends(self) -> bool:
        return self.pixel_ends == "inclusive" if self.pixel_ends else self._record.inclusive_ends

    @property
    def needs_segments(self) -> bool:
        return self.geometry in ("rotated", "polygon", "mask")


class MatchingKeywords(TypedDict, total=False):
    iou: float
    matching: Literal["class-aware", "class-blind"]
    geometry: Literal["box", "rotated", "polygon", "mask", "keypoints", "centre"] | None
    keypoint_sigmas: float | str | Iterable[float] | None
    max_distance: float | None
    protocol: (
        Literal["coco", "voc", "voc07", "dota", "lvis", "open-images", "crowdhuman", "ultralytics", "ultralytics-8.3"]
        | None
    )
    pixel_ends: Literal["inclusive", "exclusive"] | None
    ap_ious: float | str | Iterable[float] | None
    max_detections: int | str | Iterable[int] | None
    fixed_ap: bool
