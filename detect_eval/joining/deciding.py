"""Decide how two inputs are joined: their box layouts, then their images, then their classes.

A format's rule or an option always decides if there is one, and diagnosis can then only add a warning or stop the run.
Where there is none, the inputs' structure gives the candidates, and the fit chooses among them.
"""

import dataclasses
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from detect_eval.data.inputs import GroundTruth, Predictions
from detect_eval.joining.alignment import Alignment
from detect_eval.joining.classes import ClassJoiner, JoinedClasses
from detect_eval.joining.diagnosis.boxes import (
    check_sizes,
    check_structure,
    diagnose_boxes,
    diagnose_poor_fit,
    explain_unknown_images,
)
from detect_eval.joining.diagnosis.choice import Answer, Question, Selector, answer
from detect_eval.joining.diagnosis.classes import (
    ClassAgreement,
    diagnose_classes,
    diagnose_unknown_numbers,
)
from detect_eval.joining.diagnosis.fit import MIN_BOXES, Interpretation, Suggestion
from detect_eval.joining.diagnosis.image_orders import diagnose_image_ids, measure_for_pairings
from detect_eval.joining.diagnosis.sample import Sample
from detect_eval.joining.layout import PossibleLayouts, check_units, layout_option, refuse_corners_or_centres
from detect_eval.joining.numbering import Numbering, PossibleNumberings
from detect_eval.joining.pairing import Pairing, possible_pairings
from detect_eval.messages import InputError, Note, info, mention
from detect_eval.options.reading import ReadingOptions

_READING_OPTIONS = {entry.name for entry in dataclasses.fields(ReadingOptions)}


class Decision(Struct, frozen=True):
    """How two inputs are joined, and what looks wrong with them."""

    alignment: Alignment
    classes: JoinedClasses
    answers: tuple[Answer, ...]
    """The choices that were made where the predictions' format has no rule."""
    suggestions: tuple[Suggestion, ...]
    notes: tuple[Note, ...]

    def raise_if_stopped(self) -> None:
        for suggestion in self.suggestions:
            if suggestion.stops_at:
                raise suggestion.as_error()


def decide(
    truth: GroundTruth,
    predictions: Predictions,
    options: ReadingOptions,
    max_distance: float | None = None,
    settled_by_others: Collection[Selector] = (),
) -> Decision:
    """Decide the join. Raises InputError if the inputs cannot be joined at all, but never because they fit badly.

    `settled_by_others` holds the answers that other models' files of the same format have settled.
    """
    options = _with_reading_options(options, truth, predictions)
    notes = check_units(truth, predictions, options)
    decider = _Decider(predictions.origin.name, settled_by_others)

    pairing, *other_pairings = possible_pairings(truth, predictions, options)
    try:
        alignment = Alignment.of(truth, predictions, options, pairing, max_distance)
    except InputError as error:
        if error.code == "unknown-images" and (
            cause := explain_unknown_images(truth, predictions, options, max_distance)
        ):
            raise cause.as_error() from None
        raise
    decider.add(check_sizes(alignment))
    alignment = decider.choose_layout(alignment)
    alignment, sample = decider.choose_pairing(alignment, other_pairings)
    boxes_explained = decider.add(diagnose_image_ids(alignment, sample) or diagnose_boxes(alignment, sample))

    joiner = ClassJoiner(alignment)
    agreement = ClassAgreement(alignment, sample, joiner)
    numbering = decider.choose_numbering(joiner.numberings, agreement) if joiner.numberings else None
    classes = joiner.joined(numbering)
    notes += joiner.notes(numbering)
    if not decider.classes_explained and not options.class_agnostic:
        decider.add(diagnose_classes(agreement, classes, numbering))
    if not boxes_explained and (poor_fit := diagnose_poor_fit(alignment, sample, joiner, classes)):
        decider.suggestions.insert(0, poor_fit)
    return Decision(alignment, classes, tuple(decider.answers), tuple(decider.suggestions), tuple(notes))


def _with_reading_options(options: ReadingOptions, truth: GroundTruth, predictions: Predictions) -> ReadingOptions:
    """Add the options that were given when the inputs were read, unless they are given again."""
    values = {
        name: value
        for group in (predictions.options, truth.options, options)
        for name, value in vars(group).items()
        if value is not None and name in _READING_OPTIONS
    }
    if predictions.options.classes not in (None, values.get("classes")):
        values.setdefault("predictions_classes", predictions.options.classes)
    return ReadingOptions(**values)


class _Decider:
    """Makes the choices for one pair of inputs, and collects the answers and suggestions."""

    def __init__(self, source: str, settled_by_others: Collection[Selector]) -> None:
        self.source, self.settled_by_others = source, settled_by_others
        self.answers: list[Answer] = []
        self.suggestions: list[Suggestion] = []

    @property
    def classes_explained(self) -> bool:
        """Whether there is a warning about the class numbers already."""
        notes = (suggestion.note for suggestion in self.suggestions)
        return any(
            note.level == "warning" and note.code in ("class-numbering", "unknown-class-number") for note in notes
        )

    def add(self, suggestion: Suggestion | None) -> bool:
        """Record the suggestion, and return whether there was one."""
        if suggestion is not None:
            self.suggestions.append(suggestion)
        return suggestion is not None

    def _choose(self, question: Question) -> int:
        self.answers.append(chosen := answer(question, self.source, self.settled_by_others))
        self.add(chosen.suggestion)
        return chosen.index

    def choose_layout(self, alignment: Alignment) -> Alignment:
        """The ground truth keeps the layout that it was read with. Only predictions in plain text get a choice."""
        truth, predictions = (PossibleLayouts(source, alignment) for source in (alignment.truth, alignment.predictions))
        self.add(check_structure(truth, alignment))
        refuse_corners_or_centres(truth, predictions)
        if truth.is_open:
            option = mention("truth_layout", str(truth.current))
            self.add(Suggestion(info("box-layout", f"Assumed that {truth.describe(truth.current)}: ", option, ".")))
        if not predictions.is_open:
            self.add(check_structure(predictions, alignment))
            return alignment

        source, layouts = predictions.source, predictions.candidates()
        alignments = [alignment.with_layout(source, layout) for layout in layouts]
        candidates = [
            Interpretation(predictions.describe(layout), Sample.of(each).fit, (layout_option(source, layout),))
            for layout, each in zip(layouts, alignments, strict=True)
        ]
        return alignments[
            self._choose(Question("box-layout", candidates, gain_may_flatter=True, must_double_score=True))
        ]

    def choose_pairing(self, first: Alignment, others: Sequence[Pairing]) -> tuple[Alignment, Sample]:
        first_sample = Sample.of(first)
        measure = measure_for_pairings(first_sample)
        by_options = {first.pairing.options: (first, first_sample)}
        for pairing in others:
            with suppress(InputError):
                alignment = first.with_pairing(pairing)
                sample, earlier = Sample.of(alignment), by_options.get(pairing.options)
                # No option tells the two orders of file names apart, so the fit has to.
                if earlier is None or measure(sample).is_better_than(measure(earlier[1])):
                    by_options[pairing.options] = alignment, sample
        choices = list(by_options.values())
        candidates = [
            Interpretation(each.pairing.assumption, measure(sample), each.pairing.options) for each, sample in choices
        ]
        return choices[self._choose(Question("image-order", candidates, gain_may_flatter=True))]

    def choose_numbering(self, numberings: PossibleNumberings, agreement: ClassAgreement) -> Numbering:
        candidates, basis = numberings.candidates()
        predictions = agreement.alignment.predictions
        usual = numberings.named(numberings.by_convention()[0][0])
        if not candidates:
            self.add(diagnose_unknown_numbers(numberings, usual, agreement))
            # If the run goes on, as in training, each unknown number becomes a class of its own.
            return replace(usual, ids=np.where(usual.valid, usual.ids, predictions.classes.keys))
        if basis in ("stated", "rule"):
            return candidates[0]
        interpretations = agreement.interpretations(candidates)
        if [candidate.name for candidate in candidates] == [usual.name]:
            interpretations = [replace(interpretations[0], assumption="")]  # Nothing worth a note was assumed.
        is_tiny = len(predictions) < MIN_BOXES
        question = Question(
            "class-numbering",
            interpretations,
            has_default=basis == "default" or is_tiny,
            is_collapsed=agreement.is_collapsed and not is_tiny,
        )
        return candidates[self._choose(question)]
