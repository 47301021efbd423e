"""Decide the evaluated classes, and which of them each side's classes are."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data.inputs import ClassTable, GroundTruth, Predictions
from detect_eval.data.keys import find_keys, named_classes
from detect_eval.errors import InputError
from detect_eval.formats.class_names import class_map, class_names
from detect_eval.joining.evidence import FEW_BOXES, Sample
from detect_eval.joining.naming import Naming
from detect_eval.joining.true_classes import ABSENT, DROPPED, TrueClasses, check_rules
from detect_eval.options.reading import ReadingOptions
from detect_eval.wording import examples


@dataclass(frozen=True, eq=False)
class JoinedClasses:
    names: tuple[str, ...]
    of_truth: Ints
    """For each of the ground truth's classes, its place in `names`, or `DROPPED`."""
    of_predictions: Ints
    notes: tuple[str, ...]


def join_classes(
    truth: GroundTruth, predictions: Predictions, options: ReadingOptions, sample: Sample, by_image_id: bool
) -> JoinedClasses:
    given = None if options.classes is None else named_classes(class_names(options.classes))
    table, of_table = _with_given_names(truth, given)
    model = given if table is truth.classes else None
    if options.predictions_classes is not None:
        model = named_classes(class_names(options.predictions_classes))
    rules = {} if options.class_map is None else class_map(options.class_map)
    true_classes = TrueClasses(table, rules, truth.rows.label)
    of_truth = true_classes.lookup[of_table]

    predicted, true = sample.class_pairs()
    true = of_truth[true]
    predicted, true = predicted[true >= 0], true[true >= 0]
    theirs = predictions.classes
    notes = true_classes.notes
    if table.names is None and theirs.names and truth.labels_may_be_names and all(map(str.isdecimal, theirs.names)):
        table = replace(table, names=table.labels)
    by_name = theirs.ids is None or (theirs.names is not None and table.names is not None)
    if by_name and (theirs.ids is None or not (options.class_numbering or options.predictions_classes)):
        _require_true_names(truth, table, predictions)
        names, through_a_list = list(theirs.labels), False
    else:
        naming = Naming(predictions, true_classes, model, predicted, true)
        usual = naming.usual_numberings(by_image_id)
        names = naming.names(usual, options.class_numbering, sample.size, notes)
        through_a_list = usual != ["id"] and not options.class_numbering
    joined = _assembled(true_classes, of_truth, names, predictions)
    notes += check_rules(rules, {*table.labels, *names, *(model.labels if model else ())})
    if not (options.class_numbering or (rules and by_name)):
        notes += _check_agreement(joined, joined.of_predictions[predicted], true, predictions, through_a_list)
    if table.names is None and theirs.names is not None and theirs.ids is not None:
        joined = _with_model_names(joined, theirs)
    return replace(joined, notes=(*notes, *joined.notes))


def _with_given_names(truth: GroundTruth, given: ClassTable | None) -> tuple[ClassTable, Ints]:
    """The ground truth's classes, named by --classes if they are bare numbers; and the place of each among those."""
    own = truth.classes
    if given is None or own.ids is None or (own.names is not None and not own.guessed_names):
        return own, np.arange(len(own))
    if truth.labels_may_be_names and own.numbering == "id" and set(own.labels) <= set(given.labels):
        return given, find_keys(own.labels, given.labels)
    place = find_keys(own.ids, given.keys)
    if own.guessed_names:
        # The list that was found nearby may be longer than the one given.
        unused = np.bincount(truth.rows.label[truth.rows.label >= 0], minlength=len(own)) == 0
        place[unused & (place < 0)] = 0
    if (place < 0).any():
        faulty = np.append(place < 0, False)[truth.rows.label]
        number = own.ids[truth.rows.label[faulty.argmax()] if faulty.any() else int(np.argmin(place))]
        raise InputError(
            f"{truth.origin.locate(int(faulty.argmax())) if faulty.any() else truth.origin.name}: class {number} has "
            f"no name: --classes numbers its {len(given):,} names from {given.keys[0]} to {given.keys[-1]}. Give the "
            "full list, or one that states each number, such as `names: {1: cat, 2: dog}`."
        )
    return replace(given, numbering=own.numbering), place


def _require_true_names(truth: GroundTruth, table: ClassTable, predictions: Predictions) -> None:
    if table.names is None and len(table) and len(predictions):
        raise InputError(
            f"{truth.origin.name}: the classes are bare numbers, and those of the predictions are names "
            f"({examples(predictions.classes.labels)}). Name the numbers with --classes, such as a data.yaml."
        )


def _assembled(true_classes: TrueClasses, of_truth: Ints, names: list[str], predictions: Predictions) -> JoinedClasses:
    """The ground truth's classes, and after them those that are only predicted."""
    places = dict(true_classes.places)
    respelt = list(map(true_classes.respelt, names))
    lookup = np.array([DROPPED if name is None else places.get(name, ABSENT) for name in respelt], np.int64)
    if (lookup == ABSENT).any():
        used = predictions.classes.has_boxes
        for row in np.flatnonzero(lookup == ABSENT).tolist():
            lookup[row] = places.setdefault(str(respelt[row]), len(places)) if used is None or used[row] else DROPPED
    extra = list(places)[len(true_classes.places) :]
    notes = []
    if extra and true_classes.places and true_classes.table.names is not None:
        notes.append(
            f"The ground truth has no class {examples(extra, 5)}, so those predictions are false alarms. "
            "--class-map renames or drops classes."
        )
    return JoinedClasses(tuple(places), of_truth, lookup, tuple(notes))


def _with_model_names(joined: JoinedClasses, model: ClassTable) -> JoinedClasses:
    """Where only the predictions name the numbers, both sides take those names."""
    named = dict(zip(joined.of_predictions.tolist(), model.labels, strict=True))
    names = tuple(named.get(place, name) if name.isdecimal() else name for place, name in enumerate(joined.names))
    return replace(joined, names=names) if len(set(names)) == len(names) else joined


def _check_agreement(
    joined: JoinedClasses, predicted: Ints, true: Ints, predictions: Predictions, through_a_list: bool
) -> list[str]:
    """Classes that nearly always fall on one other class have the wrong name, or come in another order."""
    pairs = Counter(zip(predicted.tolist(), true.tolist(), strict=True))
    totals = Counter(predicted.tolist())
    astray = {
        pair: n for pair, n in pairs.most_common() if 0 <= pair[0] != pair[1] and n >= max(3, 0.8 * totals[pair[0]])
    }
    fix = "name the model's classes in its own order with --predictions-classes, or rename them with --class-map"
    if sum(astray.values()) < max(FEW_BOXES, 0.25 * len(true)):
        if (count := np.count_nonzero(predicted >= 0)) < 3 or (predicted == true).any():
            return []
        return [f"None of {count:,} sampled boxes that overlap an object has its class. If that is a mix-up, {fix}."]
    first, second = (joined.names[place] for place in next(iter(astray)))
    finding = f"{sum(astray.values()):,} of {len(true):,} sampled boxes that overlap an object follow such a pattern"
    pattern = f"predictions of {first!r} nearly always lie on {second!r}, and {finding}"
    if not np.isin(joined.of_predictions, joined.of_truth[joined.of_truth >= 0]).any():
        raise InputError(
            f"{predictions.origin.name}: no predicted class is in the ground truth, yet {pattern}. Say which classes "
            f"are the same, as in --class-map {f'{first}={second}'!r}."
        )
    if through_a_list and len(astray) > 1:
        raise InputError(
            f"{predictions.origin.name}: the classes seem to be in another order: {pattern}. If so, {fix}; if not, "
            "state the numbering with --class-numbering."
        )
    return [f"The two sides may name or order their classes differently: {pattern}. If so, {fix}."]
