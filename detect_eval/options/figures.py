"""Options for the figures."""

from dataclasses import dataclass

from detect_eval.options.declare import OptionGroup


@dataclass(frozen=True, kw_only=True)
class FigureOptions(OptionGroup):
    """Figures"""
