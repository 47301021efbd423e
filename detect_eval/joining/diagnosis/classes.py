"""Diagnose predictions that overlap objects of another class: another numbering, order or name, or a bad model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from detect_eval.arrays import Ints
from detect_eval.joining.alignment import Alignment
from detect_eval.joining.classes import ClassJoiner, JoinedClasses, classes_in_use
from detect_eval.joining.diagnosis.fit import (
    MIN_BOXES,
    Alternative,
    Fit,
    Interpretation,
    Suggestion,
    class_fit,
    suggest_alternative,
)
from detect_eval.joining.diagnosis.sample import Sample, confident_predictions
from detect_eval.joining.numbering import MEANINGS, Numbering, PossibleNumberings
from detect_eval.messages import Option, Text, examples, separated, warning

# The size of the sample that is drawn when classes are in doubt: large enough to include most classes.
_LARGE_SAMPLE_SIZE = 1500
# It is drawn from the highest-scoring predictions, this many for each object.
_LARGE_SAMPLE_PER_OBJECT = 2
# A predicted class is confused with a true class if it overlaps at least `_MIN_CONFUSIONS` objects of the true class,
# and these are more than `_MIN_CONFUSED_SHARE` of all the objects that it overlaps.
_MIN_CONFUSIONS = 3
_MIN_CONFUSED_SHARE = 0.7
# The same two limits for taking two classes as synonyms. They are lower because there is other evidence: the predicted
# class is never labelled, and the true class is never predicted.
_MIN_SYNONYM_OVERLAPS = 2
_MIN_SYNONYM_SHARE = 0.5
_MAJORITY = 0.5
# Below this kappa, the predicted classes are no better than chance.
_CHANCE_KAPPA = 0.1
# The warning about that needs at least this many sampled boxes.
_MIN_BOXES_FOR_CHANCE = 30
# If chance alone gives this accuracy, one class dominates. Kappa then means little, and there is no such warning.
_DOMINANT_CHANCE = 0.8
_MAX_SUGGESTED_NUMBER_RULES = 5


class ClassAgreement:
    """How often a prediction has the class of the object that it overlaps.

    A `lookup` is one interpretation of the predicted classes. It is an array, indexed by a class of the predictions
    file, that gives the index of the evaluated class, or a negative number if there is none.
    """

    def __init__(self, alignment: Alignment, sample: Sample, joiner: ClassJoiner) -> None:
        self.alignment, self.sample, self.joiner = alignment, sample, joiner
        self._few_pairs = self._pairs_of(sample)

    def _pairs_of(self, sample: Sample) -> tuple[Ints, Ints]:
        predicted, true_in_file = sample.class_pairs()
        true = self.joiner.of_truth[true_in_file]
        return predicted[true >= 0], true[true >= 0]

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        """For each sampled overlap: the prediction's class as in its file, and the object's evaluated class."""
        rows = confident_predictions(self.alignment, _LARGE_SAMPLE_SIZE, _LARGE_SAMPLE_PER_OBJECT)
        return self._pairs_of(Sample.in_images(self.alignment, rows, self.alignment.pairing.of_predictions[rows.image]))

    @property
    def is_collapsed(self) -> bool:
        """Whether the model predicts a single class although the labels use several."""
        return len(self.joiner.labelled) > 1 and len(classes_in_use(self.alignment.predictions)) == 1

    def fits(self, lookups: Sequence[Ints]) -> list[Fit]:
        """Return the fit of each lookup. The large sample is drawn only if the first is not plainly right."""
        fits = [self._fit(lookup, *self._few_pairs) for lookup in lookups]
        return fits if fits[0].is_good else [self._fit(lookup, *self.pairs) for lookup in lookups]

    def _fit(self, lookup: Ints, predicted: Ints, true: Ints) -> Fit:
        fit = class_fit(lookup[predicted], true)
        if len(self.joiner.labelled) == 1:
            # The class's frequency would explain any accuracy, and there is no other labelled class to mistake it for.
            return replace(fit, chance=0.0, variance=fit.count / 4)
        return fit

    def interpretations(self, numberings: Sequence[Numbering]) -> list[Interpretation]:
        fits = self.fits(list(map(self.joiner.true_classes.of_numbers, numberings))) if numberings else []
        return [
            Interpretation(each.assumption, fit, (each.option,)) for each, fit in zip(numberings, fits, strict=True)
        ]

    def usual_true_classes(self, min_count: int, min_share: float) -> dict[int, int]:
        """Map each class of the predictions file to the true class that it mostly overlaps, the most frequent first."""
        predicted, true = (column.tolist() for column in self.pairs)
        totals, counts = Counter(predicted), Counter(zip(predicted, true, strict=True)).most_common()
        return {
            label: other for (label, other), count in counts if count >= min_count and count > min_share * totals[label]
        }


def diagnose_unknown_numbers(
    numberings: PossibleNumberings, numbering: Numbering, agreement: ClassAgreement
) -> Suggestion:
    """Explain numbers that name no class under `numbering`: it may be wrong, or the model may have more classes."""
    predictions, unknown = agreement.alignment.predictions, ~numbering.valid
    rows = unknown[predictions.rows.label]
    where = predictions.origin.locate(int(rows.argmax())) if rows.any() else predictions.origin.name
    numbers = [predictions.classes.keys[index] for index in np.flatnonzero(unknown).tolist()]
    known = f"The known class ids are {examples(numbering.table.keys)}" if len(numbering.table) else "No class is known"
    problem = f"No class has the number {examples(numbers)} (read as {MEANINGS[numbering.name]}). {known}. "
    others = agreement.interpretations(numberings.all_valid())
    best = max(others, key=lambda other: other.fit.score, default=None)
    fix: Text
    if best and best.fit.score:
        fix = f"If the numbers are {MEANINGS[str(best.options[0].value)]}, pass ", best.options_text, "."
    elif rules := _rules_for_numbers(agreement):
        advice = "To name the numbers whose boxes mostly overlap a labelled class, and drop the other numbers, pass "
        fix = advice, Option("class_map", f"{rules},*="), "."
    else:
        # Dropping the unknown numbers is safe only if the known ones mean what they are taken for.
        [current] = agreement.interpretations([numbering])
        may_drop = not current.fit.count or current.fit.score > _MAJORITY
        drop: Text = (", or drop the unknown numbers with ", Option("class_map", "*=")) if may_drop else ""
        renumber: Text = (", or pass ", Option("class_numbering")) if others else ""
        fix = "Give the model's own class names with ", Option("predictions_classes"), renumber, drop, "."
    return Suggestion(warning("unknown-class-number", problem, fix), where)


def _rules_for_numbers(agreement: ClassAgreement) -> str:
    """Return class map rules such as "3=car", if each of a few labelled classes is mostly predicted as one number."""
    joiner, (predicted, true) = agreement.joiner, agreement.pairs
    if not 0 < len(joiner.labelled) <= _MAX_SUGGESTED_NUMBER_RULES or joiner.true_classes.table.names is None:
        return ""
    names, rules = list(joiner.true_classes.index_of), {}
    for label in joiner.labelled:
        counts = np.bincount(predicted[true == label], minlength=1)
        if counts.max() < _MIN_CONFUSIONS or counts.max() <= _MAJORITY * counts.sum():
            return ""
        rules[joiner.predictions.classes.keys[int(counts.argmax())]] = names[label]
    return ",".join(f"{number}={name}" for number, name in rules.items()) if len(rules) == len(joiner.labelled) else ""


def _synonyms(agreement: ClassAgreement, classes: JoinedClasses, numbering: Numbering | None) -> Suggestion | None:
    """Look for predicted classes that the labels lack and that overlap labelled classes that are never predicted."""
    joiner, lookup = agreement.joiner, classes.of_predictions
    predicted = set(lookup[classes_in_use(joiner.predictions)].tolist())
    never_predicted, first_unlabelled = set(joiner.labelled) - predicted, len(joiner.true_classes.index_of)
    if not never_predicted or lookup.max(initial=-1) < first_unlabelled or joiner.true_classes.table.names is None:
        return None
    names, synonym_of = joiner.predicted_names(numbering), {}
    for label, true in agreement.usual_true_classes(_MIN_SYNONYM_OVERLAPS, _MIN_SYNONYM_SHARE).items():
        if lookup[label] >= first_unlabelled and true in never_predicted and true not in synonym_of:
            synonym_of[true] = names[label]
    if not synonym_of:
        return None
    rules = [f"{synonym_of[true]}={classes.names[true]}" for true in sorted(synonym_of)]
    # Commas separate the rules of one option, so a name with a comma needs an option of its own.
    values = rules if "," in "".join(rules) else [",".join(rules)]
    options = separated([Option("class_map", value) for value in values], " ")
    shares_no_class = predicted.isdisjoint(joiner.labelled)
    problem = (
        "The predictions and the ground truth share no class name"
        if shares_no_class
        else "The predictions and the ground truth seem to name some classes differently"
    )
    note = warning("class-names-differ", problem, ". To pair the classes whose boxes overlap, pass ", options, ".")
    stops = shares_no_class and len(agreement.pairs[0]) >= MIN_BOXES and agreement.sample.overlaps_objects
    return Suggestion(note, joiner.predictions.origin.name if stops and not joiner.rules else None)


def diagnose_classes(
    agreement: ClassAgreement, classes: JoinedClasses, numbering: Numbering | None
) -> Suggestion | None:
    """If predicted classes are wrong, look for a numbering, names or an order that would explain it."""
    joiner, lookup = agreement.joiner, classes.of_predictions
    [fit] = agreement.fits([lookup])
    # The classes of boxes that lie at random say nothing about the files.
    if fit.is_good or not fit.count or not agreement.sample.overlaps_objects:
        return _synonyms(agreement, classes, numbering)
    source = joiner.predictions.origin.name
    is_stated = joiner.numberings is not None and joiner.numberings.by_convention()[1] == "stated"
    confirmation = numbering.option if numbering and not is_stated else None
    alternatives = []
    # A collapsed model fits best under whichever numbering flatters it most.
    if joiner.numberings and not (is_stated or agreement.is_collapsed):
        others = agreement.interpretations(joiner.numberings.all_valid())
        alternatives = [Alternative("class-numbering", other, confirmation) for other in others]
    suggestion = suggest_alternative(fit, alternatives, source) or _synonyms(agreement, classes, numbering)
    if suggestion or (joiner.rules and not numbering):
        return suggestion
    # A list of names can be in the wrong order. With the ground truth's own ids, a swap may be the model's fault.
    uses_true_ids = numbering is not None and numbering.name == "id" == joiner.predictions.classes.numbering
    reordered = _reordered(agreement, classes, fit, None if uses_true_ids else confirmation)
    return suggest_alternative(fit, reordered, source) or _warn_if_at_chance(agreement, lookup, fit)


def _reordered(
    agreement: ClassAgreement, classes: JoinedClasses, fit: Fit, confirmation: Option | None
) -> Iterator[Alternative]:
    """Yield the alternative that the model lists its classes in another order, if the overlaps suggest it."""
    lookup = classes.of_predictions
    usual = agreement.usual_true_classes(_MIN_CONFUSIONS, _MIN_CONFUSED_SHARE)
    confused = {label: true for label, true in usual.items() if 0 <= lookup[label] != true}
    if not confused or agreement.is_collapsed:
        return
    reordered = lookup.copy()
    reordered[list(confused)] = list(confused.values())
    label, true = next(iter(confused.items()))
    example = f"it predicts {classes.names[lookup[label]]!r} where the label is {classes.names[true]!r}"
    assumption = f"the model's classes have another order or other names: {example}"
    interpretation = Interpretation(
        assumption, agreement.fits([lookup, reordered])[1], (Option("predictions_classes"),)
    )
    is_systematic = len(confused) > 1 and len(agreement.joiner.labelled) > 1
    if is_systematic or fit.kappa < _CHANCE_KAPPA:
        yield Alternative("class-order", interpretation, confirmation if is_systematic else None)


def _warn_if_at_chance(agreement: ClassAgreement, lookup: Ints, fit: Fit) -> Suggestion | None:
    predicts_several = len(set(lookup[agreement.pairs[0]].tolist())) > 1
    is_at_chance = fit.count >= _MIN_BOXES_FOR_CHANCE and fit.kappa < _CHANCE_KAPPA and fit.chance < _DOMINANT_CHANCE
    is_never_right = fit.count >= _MIN_CONFUSIONS and not fit.score and lookup.max() >= 0
    if not (is_at_chance and predicts_several) and not is_never_right:
        return None
    note = warning(
        "classes-at-chance",
        f"Only {fit.score:.0%} of {fit.count:,} sampled boxes on objects have the right class, no more than by chance. "
        "If classes are mixed up, pass ",
        separated([Option("class_numbering"), Option("predictions_classes")]),
        " or ",
        Option("class_map"),
        ".",
    )
    return Suggestion(note)
