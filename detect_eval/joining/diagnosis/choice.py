"""Choose among the interpretations that remain where a format has no rule."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TypeAlias

from msgspec import Struct

from detect_eval.joining.diagnosis.fit import MIN_GAIN, Interpretation, Suggestion
from detect_eval.messages import Option, Text, info, separated, warning

Selector: TypeAlias = tuple[Option, ...]
"""The options that select one interpretation."""


class Question(Struct, frozen=True):
    """Something that a format leaves open, such as its box layout."""

    code: str
    candidates: Sequence[Interpretation]
    has_default: bool = True
    """Whether the first candidate is a documented default, and not merely the first."""
    gain_may_flatter: bool = False
    """Whether a bad model can fit a wrong candidate better, as a lagging one fits the previous frame."""
    must_double_score: bool = False
    is_collapsed: bool = False
    """Whether the model predicts a single class of several. Its fit is then no evidence for any numbering."""


class Answer(Struct, frozen=True):
    """The candidate to use for a question."""

    question: Question
    index: int
    is_settled: bool
    """Whether the model's own numbers or fit show that this candidate is right."""
    suggestion: Suggestion | None
    """What to tell the user."""

    @property
    def selector(self) -> Selector:
        return self.question.candidates[self.index].options

    @property
    def possible_selectors(self) -> list[Selector]:
        return [candidate.options for candidate in self.question.candidates]


def answer(question: Question, source: str, settled_by_others: Collection[Selector] = ()) -> Answer:
    """Take the candidate that clearly fits best; else the one that other models' files settle; else the first.

    The run should stop only if taking a better-fitting candidate could flatter the model.
    """
    candidates = question.candidates
    first, best = candidates[0], max(candidates, key=lambda candidate: candidate.fit.score)
    if len(candidates) == 1 or _is_clearly_best(best, question):
        evidence = "" if best is first else f" ({best.fit.against(first.fit)})"
        return Answer(question, candidates.index(best), True, _assumed(question, best, evidence))

    shared = [index for index, candidate in enumerate(candidates) if candidate.options in settled_by_others]
    if len(shared) == 1:
        reason = ", as in another model's file of this format"
        return Answer(question, shared[0], False, _assumed(question, candidates[shared[0]], reason))

    contenders = [
        candidate
        for candidate in candidates[1:]
        if candidate.fit.score > first.fit.score + MIN_GAIN and (candidate.fit.is_convincing or question.is_collapsed)
    ]
    if not contenders and question.has_default:
        return Answer(question, 0, False, _assumed(question, first))
    contenders = sorted(contenders or candidates[1:], key=lambda candidate: -candidate.fit.score)
    if question.gain_may_flatter or question.is_collapsed:
        return Answer(question, 0, False, Suggestion(warning(question.code, _ask(question, contenders)), source))
    advice = " The overlaps do not confirm it. If that is wrong, pass ", contenders[0].options_text, "."
    return Answer(question, 0, False, Suggestion(warning(question.code, f"Assumed that {first.assumption}.", advice)))


def _is_clearly_best(best: Interpretation, question: Question) -> bool:
    if question.is_collapsed:
        return False
    first, others = question.candidates[0], [each for each in question.candidates if each is not best]
    if question.gain_may_flatter or best is first:
        doubling = question.must_double_score
        return all(best.fit.is_far_better_than(other.fit, must_double_score=doubling) for other in others)
    # Numberings may agree on most classes, so the best need only beat the default.
    return best.fit.is_far_better_than(first.fit) or (best.fit.is_good and best.fit.is_better_than(first.fit))


def _assumed(question: Question, chosen: Interpretation, reason: str = "") -> Suggestion | None:
    if not chosen.assumption:
        return None
    options = separated((replace(option, suggested=False) for option in chosen.options), " ")
    return Suggestion(info(question.code, f"Assumed that {chosen.assumption}{reason}: ", options, "."))


def _ask(question: Question, contenders: list[Interpretation]) -> Text:
    """Return a message that lists the choices, the best-fitting first."""
    first = question.candidates[0]
    choices = sorted([first, *contenders], key=lambda candidate: -candidate.fit.score)
    reason = "a model that predicts only one class" if question.is_collapsed else f"the {first.fit.measure}"
    listed = [(each.options_text, f" if {each.assumption} ({each.fit.score:.2f})") for each in choices]
    return (
        f"The format allows several interpretations, and {reason} cannot settle which. Pass ",
        separated(listed, ", or "),
        ".",
    )
