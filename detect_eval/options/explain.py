"""Options for explaining the errors."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from detect_eval.options.declare import FLAG, PATH, Kind, OptionGroup, number, option


def _rising_sides(value: Any, folder: Path) -> tuple[float, ...]:
    given = value.split(",") if isinstance(value, str) else value if hasattr(value, "__iter__") else [value]
    sides = tuple(number(0, above_low=True).convert(side, folder) for side in given)
    if not sides or any(low >= high for low, high in pairwise(sides)):
        raise ValueError(value)
    return sides


_SIDES = Kind("PX,PX,...", "rising sizes in pixels, such as 16,32,96", _rising_sides)


@dataclass(frozen=True, kw_only=True)
class ExplainOptions(OptionGroup):
    """Explaining errors"""

    explain: bool = option(
        False, FLAG, "Also print error types, slices, failure rules and the worst images. -o always writes them."
    )
    image_metadata: Path | None = option(
        None, PATH, "A CSV file with a row per image (file_name, camera, weather, ...), to slice the results by."
    )
    size_ranges: tuple[float, ...] | None = option(
        None, _SIDES, "Where the size slices divide, as the square root of the area. Default: COCO's 32,96."
    )

    @property
    def wants_explanation(self) -> bool:
        """The user asked for the explanation in the summary and in metrics.json."""
        return self.explain or self.image_metadata is not None or self.size_ranges is not None
