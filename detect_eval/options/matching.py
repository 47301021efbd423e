"""Options that decide which prediction matches which object."""

from dataclasses import dataclass
from typing import Literal, TypedDict

from detect_eval.options.declare import OptionGroup, choice, number, option
from detect_eval.protocols import PROTOCOLS, Protocol


@dataclass(frozen=True, kw_only=True)
class MatchingOptions(OptionGroup):
    """Matching"""

    iou: float = option(0.5, number(0, 1, above_low=True), "Least IoU at which a prediction matches an object.")
    matching: str = option(
        "class-aware",
        choice("class-aware", "class-blind"),
        "class-aware is COCO's rule. With class-blind, a confident wrong label takes the object.",
    )
    geometry: str | None = option(
        None,
        choice("box", "rotated", "polygon", "mask"),
        "The shapes to compare. Default: rotated where both sides are, else box.",
    )
    protocol: str = option("coco", choice(*PROTOCOLS), "Whose rules of matching and AP to follow.")
    pixel_ends: str | None = option(
        None,
        choice("inclusive", "exclusive"),
        "inclusive: a box from 1 to 10 is 10 pixels wide. Default: inclusive under voc and voc07 only.",
    )

    @property
    def rules(self) -> Protocol:
        """The protocol's record, as the other options set it."""
        return PROTOCOLS[self.protocol].at(self.iou)

    @property
    def class_blind(self) -> bool:
        return self.matching == "class-blind"

    @property
    def inclusive_ends(self) -> bool:
        return self.pixel_ends == "inclusive" if self.pixel_ends else self.rules.inclusive_ends

    @property
    def needs_segments(self) -> bool:
        return self.geometry not in (None, "box")


class MatchingKeywords(TypedDict, total=False):
    iou: float
    matching: Literal["class-aware", "class-blind"]
    geometry: Literal["box", "rotated", "polygon", "mask"] | None
    protocol: Literal["coco", "voc", "voc07", "dota"]
    pixel_ends: Literal["inclusive", "exclusive"] | None
