"""A test that a result must pass, such as `recall[person]>=0.9`."""

import math
import operator
import re
from dataclasses import dataclass
from typing import Self

from detect_eval.errors import InputError

EXAMPLES = "'f1>=0.8' or 'recall[person]>=0.9'"
SCORES = ("precision", "recall", "f1")
TALLIES = ("tp", "fp", "fn", "false_alarms_per_image")
COCO_NUMBERS = ("ap75", "aps", "apm", "apl", "ar1", "ar10", "ar100", "ars", "arm", "arl")
CLASS_METRICS = (*SCORES, "ap", "ap50", *TALLIES)
METRICS = (*CLASS_METRICS, *(f"micro_{name}" for name in SCORES), *COCO_NUMBERS, "calibration_error")
EVERY_CLASS = "*"

_ALIASES = {"map": "ap", "map50": "ap50", "map75": "ap75", **{f"mean_{name}": name for name in SCORES}}
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FORM = re.compile(r"\s*([\w.-]+)\s*(?:\[(.+)\])?\s*([<>]=?)\s*([^\s%]+)\s*(%?)\s*", re.DOTALL)
# Wider than the rounding error of a mean, so that a mean of exactly 0.8 passes ">=0.8".
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Requirement:
    metric: str
    class_name: str | None
    comparison: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError or TypeError for text of another form."""
        found = _FORM.fullmatch(text.replace("≥", ">=").replace("≤", "<="))
        if not found:
            raise InputError(
                f"--require takes a test such as {EXAMPLES}, not {text!r:.80}. In a shell, put it in quotes, or the "
                "shell takes the > for a redirection."
            )
        written, class_name, comparison, number, percent = found.groups()
        metric = re.sub("[.-]", "_", written.lower())
        metric = _ALIASES.get(metric, metric)
        known = METRICS if class_name is None else CLASS_METRICS
        if metric not in known:
            scope = "" if class_name is None else " for one class"
            raise InputError(f"--require {text!r}: there is no metric {written!r}{scope}. Use {', '.join(known)}.")
        limit = float(f"{number}e-2" if percent else number)
        if not 0 <= limit < math.inf or (limit > 1 and metric not in TALLIES):
            span = "0 or more" if metric in TALLIES else "from 0 to 1"
            raise InputError(f"--require {text!r}: {metric} is {span}, so {number} is no limit for it. Correct that.")
        return cls(metric, class_name, comparison, limit)

    def holds(self, value: float) -> bool:
        """An undefined value fails."""
        return bool(
            _COMPARISONS[self.comparison](self.limit if abs(value - self.limit) < _ROUNDING else value, self.limit)
        )

    def __str__(self) -> str:
        scope = "" if self.class_name is None else f"[{self.class_name}]"
        return f"{self.metric}{scope}{self.comparison}{self.limit:.15g}"
