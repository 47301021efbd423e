"""Overlap between the two sides, measured against chance, and what follows from it for a reading of the files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import hypot, sqrt
from os.path import commonprefix
from typing import Any, Generic, Literal, TypeVar

from detect_eval.messages import Aside, InputError
from detect_eval.options.declare import flag_name

Value = TypeVar("Value")

# With fewer boxes than this, a scene is too small to doubt.
FEW_BOXES = 10


@dataclass(frozen=True)
class Fit:
    """How well some predictions agree with the objects, from 0 to 1, and how well they would by chance."""

    measure: str
    count: int
    found: float
    chance: float
    variance: float
    """Of the sum over the predictions, by chance."""

    @property
    def lift(self) -> float:
        """0 at chance and 1 for a perfect fit, like Cohen's kappa."""
        return (self.found - self.chance) / self._room

    @property
    def error(self) -> float:
        """The standard error of `lift` by chance, with a floor for accidents too rare to have been seen."""
        return sqrt(self.variance / self._room**2 + 0.25) / max(self.count, 1)

    @property
    def _room(self) -> float:
        return max(1 - self.chance, 0.02)

    @property
    def above_chance(self) -> bool:
        return self.lift >= max(0.05, 3 * self.error)

    def clearly_beats(self, other: "Fit") -> bool:
        margin = max(0.1, 2 * hypot(self.error, other.error))
        return self.above_chance and self.found > other.found and self.lift - other.lift >= margin

    def doubles(self, other: "Fit") -> bool:
        """Large boxes that are merely too tight fit any large object alike, so being at chance is not enough there."""
        return self.found >= 2 * other.found

    def dwarfs(self, other: "Fit") -> bool:
        """This is far above chance, and the other is at chance, or next to it in comparison."""
        far = self.count >= FEW_BOXES and self.lift >= max(0.2, 4 * self.error)
        return far and self.clearly_beats(other) and (not other.above_chance or 8 * other.lift < self.lift)


@dataclass(frozen=True, eq=False)
class Reading(Generic[Value]):
    """One way to read the files."""

    value: Value
    fit: Fit
    claim: str
    """A clause that says what this reading takes to be so."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The options that state it."""


def either_way(then: Mapping[str, Any], otherwise: Mapping[str, Any]) -> str:
    return f"If so, pass {flags_of(then)}. If not, pass {flags_of(otherwise)}."


def flags_of(options: Mapping[str, Any]) -> str:
    return " ".join(f"{flag_name(name)} {value}" for name, value in options.items())


@dataclass(frozen=True, eq=False)
class Doubt:
    """Another reading than the one in use."""

    claim: str
    fit: Fit
    advice: str
    stops: Literal["never", "at chance", "always"] = "at chance"
    """Once it clearly fits better. Never, where no option could state it; always, where what it doubts is a guess."""
    source: str | None = None
    """The file in doubt, if that is not the predictions'."""


class Judge:
    """Weighs the readings of one pair of files. A weak model is at chance under all of them, and is left alone."""

    def __init__(self, source: str, *, never_stop: bool) -> None:
        self.source, self.never_stop = source, never_stop
        self.warnings: list[str] = []
        """Notes that put the numbers in doubt."""
        self.notes: list[str] = []
        self.questions: list[tuple[list[Mapping[str, Any]], Mapping[str, Any]]] = []
        """For each open question, the options of the readings that remained, and of any that the evidence chose."""

    def stop(self, problem: str, source: str | None = None) -> None:
        if not self.never_stop:
            raise InputError(f"{source or self.source}: {problem}")
        self.warn(problem)

    def warn(self, problem: str) -> None:
        self.warnings.append(problem[0].upper() + problem[1:])

    def uphold(self, rule: Fit, doubts: Iterable[Doubt]) -> bool:
        """A format's rule stands, unless it is at chance and another reading far above. True if one is named:
        the first of those that fit about best."""
        better = [doubt for doubt in doubts if doubt.fit.clearly_beats(rule)]
        if not better:
            return False
        most = max(doubt.fit.found for doubt in better)
        best = next(doubt for doubt in better if doubt.fit.found > most - 0.05)
        finding = f"it seems that {best.claim}: {_evidence(best.fit, rule)}. {best.advice}"
        if best.stops == "always" or (best.stops == "at chance" and best.fit.dwarfs(rule)):
            self.stop(finding, best.source)
        else:
            self.warn(finding)
        return True

    def choose(self, readings: Sequence[Reading[Value]], *, has_default: bool, fix: str = "") -> Value:
        """Where a format has no rule, one of the readings that the structure leaves. The default comes first."""
        first, best = readings[0], max(readings, key=lambda reading: reading.fit.lift)
        settled = all(
            best.fit.dwarfs(other.fit) and best.fit.doubles(other.fit) for other in readings if other is not best
        )
        self.questions.append(([reading.options for reading in readings], best.options if settled else {}))
        if settled:
            if best is not first or (len(readings) > 1 and not has_default):
                other = readings[best is first]
                overrule = f" {flag_name(next(iter(best.options)))} overrules that." if best.options else ""
                self.notes.append(Aside(f"It was taken that {best.claim}: {_evidence(best.fit, other.fit)}.{overrule}"))
            return best.value
        fit_better = [r for r in readings if r.fit.above_chance and r.fit.found > first.fit.found + 0.02]
        if rivals := fit_better if has_default else readings[1:]:
            self._ask([first, *rivals], fix)
        return first.value

    def _ask(self, readings: Sequence[Reading[Any]], fix: str) -> None:
        claims = [reading.claim.split() for reading in readings]
        same = len(commonprefix(claims))  # noqa: RUF071 - by words, not by letters
        choices = [f"{' '.join(words[same:])} [{r.fit.found:.2f}]" for words, r in zip(claims, readings, strict=True)]
        self.stop(
            f"the format leaves open whether {' '.join(claims[0][:same])} {' or '.join(choices)}, and the "
            f"{readings[0].fit.measure} of {readings[0].fit.count:,} sampled boxes [in brackets] does not settle it. "
            + (fix or f"Pass {' or '.join(flags_of(reading.options) for reading in readings)}.")
        )


def _evidence(fit: Fit, other: Fit) -> str:
    return (
        f"the {fit.measure} of {fit.count:,} sampled boxes is then {fit.found:.2f}, against {other.found:.2f} "
        f"otherwise and {fit.chance:.2f} by chance"
    )
