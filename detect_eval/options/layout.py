"""How the numbers of a box are written."""

import re
from dataclasses import dataclass
from typing import Self

ORDERS = ("xyxy", "xywh", "cxcywh", "yxyx")
_WORDS = {
    **{order: ("order", order) for order in ORDERS},
    **{units: ("units", units) for units in ("pixels", "normalised")},
    "normalized": ("units", "normalised"),
    **{place: ("score", place) for place in ("score-second", "score-last")},
}


@dataclass(frozen=True)
class Layout:
    """A part that is None is not stated."""

    order: str | None = None
    """xyxy: two corners. xywh: left, top and size. cxcywh: centre and size. yxyx: two corners, y first."""
    units: str | None = None
    """pixels, or normalised: shares of the image's width and height."""
    score: str | None = None
    """In rows of text, score-second (after the class) or score-last."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """From words such as "xyxy,normalised"; ValueError for an unknown word or two that disagree."""
        words = set(re.split(r"[,\s]+", text.strip().lower()))
        if not words <= _WORDS.keys() or len(parts := dict(_WORDS[word] for word in words)) < len(words):
            raise ValueError(text)
        return cls(**parts)

    def over(self, other: "Layout") -> "Layout":
        """This layout, with what it leaves open taken from the other."""
        return Layout(self.order or other.order, self.units or other.units, self.score or other.score)

    @property
    def normalised(self) -> bool:
        return self.units == "normalised"

    def __str__(self) -> str:
        return ",".join(part for part in (self.order, self.units, self.score) if part)


PIXEL_XYWH = Layout("xywh", "pixels")
PIXEL_XYXY = Layout("xyxy", "pixels")
