"""Overlap between the two sides, measured against chance, and what follows from it for a reading of the files."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import hypot, sqrt

from detect_eval.messages import Aside, InputError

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
class Reading:
    """One way to read the files."""

    claim: str
    """A clause that says what this reading takes to be so."""
    fit: Fit
    flags: str = ""
    """The options that state it."""
    otherwise: str = ""
    """The options that state the reading in use. Without them, this one never stops a run."""
    doubts_a_guess: bool = False
    """The reading in use is no format's rule, so it is enough that this one clearly fits better."""


@dataclass(frozen=True)
class Question:
    """What a format left open: the flags of the readings that remained, and of the one that the evidence chose."""

    choices: tuple[str, ...]
    answer: str | None


class Judge:
    """Weighs the readings of one pair of files. A weak model is at chance under all of them, and is left alone."""

    def __init__(self, source: str, *, never_stop: bool) -> None:
        self.source, self.never_stop = source, never_stop
        self.warnings: list[str] = []
        """Notes that put the numbers in doubt."""
        self.notes: list[str] = []
        self.questions: list[Question] = []

    def stop(self, problem: str, source: str | None = None) -> None:
        if not self.never_stop:
            raise InputError(f"{source or self.source}: {problem}")
        self.warn(problem)

    def warn(self, problem: str) -> None:
        self.warnings.append(problem[0].upper() + problem[1:])

    def uphold(self, rule: Fit, rivals: Iterable[Reading]) -> bool:
        """A format's rule stands, unless it is at chance and a rival far above. True if a rival is named."""
        better = [rival for rival in rivals if rival.fit.clearly_beats(rule)]
        if not better:
            return False
        most = max(rival.fit.found for rival in better)
        best = next(rival for rival in better if rival.fit.found > most - 0.05)
        advice = f" If so, pass {best.flags}." * bool(best.flags) + f" If not, pass {best.otherwise}." * bool(
            best.otherwise
        )
        stops = best.doubts_a_guess or (best.otherwise and best.fit.dwarfs(rule))
        (self.stop if stops else self.warn)(f"it seems that {best.claim}: {_evidence(best.fit, rule)}.{advice}")
        return True

    def choose(self, readings: Sequence[Reading], *, has_default: bool = True, say: bool = True) -> int:
        """Where a format has no rule: the place of one of the readings that the structure leaves, the default first."""
        first, best = readings[0], max(readings, key=lambda reading: reading.fit.lift)
        others = [reading for reading in readings if reading is not best]
        settled = all(best.fit.dwarfs(other.fit) and best.fit.doubles(other.fit) for other in others)
        self.questions.append(Question(tuple(reading.flags for reading in readings), best.flags if settled else None))
        fit_better = [
            other for other in readings if other.fit.above_chance and other.fit.found > first.fit.found + 0.05
        ]
        if not settled and (rivals := fit_better if has_default else readings[1:]):
            self.stop(_open_question([first, *rivals]))
        chosen = best if settled else first
        if chosen.claim and (say or others):
            by_evidence = settled and others and (best is not first or not has_default)
            why = f": {_evidence(best.fit, others[0].fit)}" if by_evidence else ""
            overrule = f" {chosen.flags.split()[0]} overrules that." if chosen.flags else ""
            note = f"It was taken that {chosen.claim}{why}.{overrule}"
            self.notes.append(note if others and not chosen.fit.above_chance else Aside(note))
        return readings.index(chosen)


def _open_question(readings: Sequence[Reading]) -> str:
    claims = [re.split(r"(?<= are) |(?<= is) |(?<= of) ", reading.claim, maxsplit=1) for reading in readings]
    flags = [reading.flags for reading in readings]
    choices = [f"{claim[-1]} [{reading.fit.found:.2f}]" for claim, reading in zip(claims, readings, strict=True)]
    fix = f"Pass {' or '.join(flags)}" if len(set(flags)) == len(flags) else "Give each predicted image its id or name"
    fit = readings[0].fit
    why = "is too little to" if fit.count < FEW_BOXES else "does not"
    return (
        f"the format leaves open whether {claims[0][0]} {' or '.join(choices)}, and the "
        f"{fit.measure} of {fit.count:,} sampled boxes [in brackets] {why} settle it. {fix}."
    )


def _evidence(fit: Fit, other: Fit) -> str:
    return (
        f"the {fit.measure} of {fit.count:,} sampled boxes is then {fit.found:.2f}, against {other.found:.2f} "
        f"otherwise and {fit.chance:.2f} by chance"
    )
