"""How well predictions fit the labels under one interpretation, and what counts as fitting better."""

from collections.abc import Iterable
from math import hypot, sqrt

import numpy as np
from msgspec import Struct

from detect_eval.arrays import Ints
from detect_eval.messages import InputError, Note, Option, Text, separated, warning

MIN_BOXES = 10
"""A fit on fewer boxes never stops a run."""
GOOD_SCORE = 0.85
"""A mean IoU or class accuracy this high is good, whatever chance would give."""
FAR_BETTER_RATIO = 2
"""A fit is far better than another if its kappa or its score is at least this multiple of the other's."""
MIN_GAIN = 0.05
"""Scores that differ by less are treated as equal."""

# Each pair is a minimum kappa, or difference in kappa, and a minimum number of standard errors. Both must be reached.
_ABOVE_CHANCE = (0.05, 3)
_FAR_ABOVE_CHANCE = (0.2, 4)
_CLEAR_DIFFERENCE = (0.1, 2)
# Keeps kappa finite where chance alone is nearly perfect.
_MIN_ROOM_ABOVE_CHANCE = 0.02
# Added to the variance, for coincidences that are too rare to show up in the sample.
_VARIANCE_FLOOR = 0.25


class Fit(Struct, frozen=True):
    """The agreement of a sample of predictions with the objects, and what it would be by chance."""

    measure: str
    """"mean IoU" or "class accuracy"."""
    count: int
    """The number of sampled predictions."""
    score: float
    """The measure's value, from 0 to 1."""
    chance: float
    variance: float
    """The variance, by chance, of `score * count`."""

    @property
    def kappa(self) -> float:
        """The score corrected for chance, as in Cohen's kappa: 0 at chance and 1 for a perfect fit."""
        return (self.score - self.chance) / self._room

    @property
    def standard_error(self) -> float:
        """The standard error of `kappa` by chance."""
        return sqrt(self.variance / self._room**2 + _VARIANCE_FLOOR) / max(self.count, 1)

    @property
    def _room(self) -> float:
        return max(1 - self.chance, _MIN_ROOM_ABOVE_CHANCE)

    @property
    def is_good(self) -> bool:
        return self.score >= GOOD_SCORE

    @property
    def is_convincing(self) -> bool:
        """Whether the fit is above chance, or is good and so needs no comparison with chance."""
        return self.is_good or _exceeds(self.kappa, self.standard_error, _ABOVE_CHANCE)

    def is_better_than(self, other: "Fit") -> bool:
        """Return whether this fit is convincing, and better than the other by more than sampling noise."""
        if self.score <= other.score or not self.is_convincing:
            return False
        # Kappa says little where chance is high, as with a dominant class, so good scores are also compared directly.
        if self.is_good and self.score - other.score > max(_CLEAR_DIFFERENCE[0], 1 / sqrt(self.count)):
            return True
        error = hypot(self.standard_error, other.standard_error)
        return _exceeds(self.kappa - other.kappa, error, _CLEAR_DIFFERENCE) and _exceeds(
            self.kappa, self.standard_error, _ABOVE_CHANCE
        )

    def is_far_better_than(self, other: "Fit", *, must_double_score: bool = False) -> bool:
        """Return whether this fit is better, and has at least twice the other's kappa or, if good, its score.

        Layouts need `must_double_score`: on large objects, boxes that are merely too tight are at chance too.
        """
        doubles_score = self.score >= FAR_BETTER_RATIO * other.score
        if not self.is_better_than(other) or (must_double_score and not doubles_score):
            return False
        is_far_above_chance = _exceeds(self.kappa, self.standard_error, _FAR_ABOVE_CHANCE)
        return (self.is_good and doubles_score) or (
            is_far_above_chance and self.kappa >= FAR_BETTER_RATIO * other.kappa
        )

    def against(self, other: "Fit") -> str:
        """Return a phrase such as "mean IoU 0.93 against 0.02"."""
        return f"{self.measure} {self.score:.2f} against {other.score:.2f}"


def class_fit(predicted: Ints, true: Ints) -> Fit:
    """Return the share of predicted classes that are right. A negative one is never right.

    Chance is the accuracy that the classes' frequencies alone give, so a model that always says one class is at chance.
    """
    count = max(len(true), 1)
    frequency = np.bincount(true, minlength=predicted.max(initial=0) + 1) / count
    chance = np.where(predicted >= 0, frequency[predicted.clip(0)], 0.0)
    accuracy = np.count_nonzero(predicted == true) / count
    return Fit("class accuracy", len(true), float(accuracy), float(chance.sum()) / count, float(chance @ (1 - chance)))


def _exceeds(value: float, standard_error: float, limits: tuple[float, int]) -> bool:
    minimum, standard_errors = limits
    return value >= max(minimum, standard_errors * standard_error)


class Interpretation(Struct, frozen=True):
    """One way to read the inputs, and how well the predictions then fit."""

    assumption: str
    """A clause that says what is assumed, such as "the predictions are for the split 'test'"."""
    fit: Fit
    options: tuple[Option, ...] = ()
    """The options that select it."""

    @property
    def options_text(self) -> Text:
        return separated(self.options, " ")


class Alternative(Struct, frozen=True):
    """An interpretation other than the one in use, which a format's rule prescribes."""

    code: str
    interpretation: Interpretation
    confirmed_by: Option | None = None
    """The option that confirms the interpretation in use. Without one, the alternative never stops a run."""
    must_double_score: bool = False


class Suggestion(Struct, frozen=True):
    """Something that looks wrong with the inputs. Its note names the options that would put it right."""

    note: Note
    stops_at: str | None = None
    """If the run should stop, the file or record to name in the error."""

    def as_error(self) -> InputError:
        first, *rest = self.note.parts
        assert isinstance(first, str)
        return InputError(f"{self.stops_at}: {first[0].lower()}{first[1:]}", rest, code=self.note.code)


def suggest_alternative(current: Fit, alternatives: Iterable[Alternative], source: str) -> Suggestion | None:
    """Suggest the alternative that fits best, if it fits better. If it fits far better, the run should stop.

    Of alternatives that fit equally well, the first is suggested.
    """
    better = [each for each in alternatives if each.interpretation.fit.is_better_than(current)]
    if not better:
        return None
    top_score = max(each.interpretation.fit.score for each in better)
    best = next(each for each in better if each.interpretation.fit.score > top_score - MIN_GAIN)
    interpretation, fit = best.interpretation, best.interpretation.fit
    evidence = f"It seems that {interpretation.assumption} ({fit.against(current)})."
    if not interpretation.options:
        return Suggestion(warning(best.code, evidence, " If so, correct the predictions."))
    advice = (" If so, pass ", interpretation.options_text)
    is_far_better = fit.is_far_better_than(current, must_double_score=best.must_double_score)
    if best.confirmed_by and fit.count >= MIN_BOXES and is_far_better:
        return Suggestion(warning(best.code, evidence, advice, "; if not, ", best.confirmed_by, "."), source)
    return Suggestion(warning(best.code, evidence, advice, "."))
