"""Check the user's requirements against a result."""

from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np

from detect_eval.arrays import Floats, defined_mean, ratio
from detect_eval.messages import InputError
from detect_eval.metrics.average_precision import AveragePrecision
from detect_eval.metrics.counts import ClassCounts
from detect_eval.options.threshold import EVERY_CLASS, SCORES, Requirement


@dataclass(frozen=True, kw_only=True)
class Check:
    requirement: str
    class_name: str | None
    """The class whose value this is. Under `[*]`, the one that does worst."""
    value: float
    met: bool

    @property
    def outcome(self) -> str:
        subject = (
            "it" if self.class_name is None or f"[{self.class_name}]" in self.requirement else repr(self.class_name)
        )
        return f"{self.requirement}: {subject} is {'undefined' if np.isnan(self.value) else f'{self.value:.6g}'}."


def check_class_names(requirements: tuple[Requirement, ...], classes: tuple[str, ...]) -> None:
    for requirement in requirements:
        if (name := requirement.class_name) not in (None, EVERY_CLASS, *classes):
            close = get_close_matches(str(name), classes, n=1, cutoff=0.5)
            close = [other for other in classes if other.casefold() == str(name).strip().casefold()] or close
            hint = f"Did you mean {close[0]!r}?" if close else f"The first classes are {', '.join(classes[:10])}."
            raise InputError(f"--require {str(requirement)!r}: there is no class {name!r}. {hint}")


@dataclass(frozen=True, eq=False)
class Measures:
    """What requirements can speak of."""

    classes: tuple[str, ...]
    counts: ClassCounts
    ap: AveragePrecision
    images: int
    calibration_error: float

    def check(self, requirement: Requirement) -> Check:
        name = requirement.class_name
        if name is None:
            value = self._overall(requirement.metric)
        elif name in self.classes:
            value = float(self._per_class(requirement.metric)[self.classes.index(name)])
        else:
            name, value = self._worst(requirement)
        return Check(requirement=str(requirement), class_name=name, value=value, met=requirement.holds(value))

    def _worst(self, requirement: Requirement) -> tuple[str | None, float]:
        """Among the classes that have a value, or should have one because they have objects."""
        values = self._per_class(requirement.metric)
        judged = np.flatnonzero((self.counts.objects > 0) | (requirement.metric in ("fp", "false_alarms_per_image")))
        if len(judged) == 0:
            return None, np.nan
        # argmin and argmax both take NaN first.
        worst = judged[(np.argmin if ">" in requirement.comparison else np.argmax)(values[judged])]
        return self.classes[worst], float(values[worst])

    def _per_class(self, metric: str) -> Floats:
        if metric in ("ap", "ap50"):
            return self.ap.per_class if metric == "ap" else self.ap.per_class_50
        if metric == "false_alarms_per_image":
            return ratio(self.counts.fp, self.images)
        return np.asarray(getattr(self.counts, metric), np.float64)

    def _overall(self, metric: str) -> float:
        counts = self.counts
        values = {
            **{name.lower(): value for name, value in self.ap.coco.items()},
            **{name: getattr(counts.mean, name) for name in SCORES},
            **{f"micro_{name}": getattr(counts.micro, name) for name in SCORES},
            **{name: getattr(counts, name).sum() for name in ("tp", "fp", "fn")},
            "ap": self.ap.mean,
            "ap50": defined_mean(self.ap.per_class_50),
            "false_alarms_per_image": ratio(counts.fp.sum(), self.images),
            "calibration_error": self.calibration_error,
        }
        return float(values[metric])
