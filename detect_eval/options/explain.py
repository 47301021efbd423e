"""Options for explaining the errors."""

from dataclasses import dataclass

from detect_eval.options.declare import OptionGroup


@dataclass(frozen=True, kw_only=True)
class ExplainOptions(OptionGroup):
    """Explaining errors"""

    @property
    def wants_explanation(self) -> bool:
        """The user asked for the explanation in the summary and in metrics.json."""
        return False
