"""Options for choosing the threshold."""

from dataclasses import dataclass

from detect_eval.options.declare import OptionGroup, number, option


@dataclass(frozen=True, kw_only=True)
class ThresholdOptions(OptionGroup):
    """Threshold"""

    threshold: float | None = option(None, number(), "Report at this confidence threshold, not at the best one.")
