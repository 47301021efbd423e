"""Decide the evaluated classes, and which of them each side's classes are."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from detect_eval.arrays import Bools, Ints
from detect_eval.data.inputs import ClassTable, GroundTruth, Predictions
from detect_eval.data.keys import find_keys, named_classes
from detect_eval.errors import InputError
from detect_eval.formats.class_names import class_map, class_names
from detect_eval.joining.evidence import FEW_BOXES, Sample
from detect_eval.joining.numbering import (
    Candidate,
    Numbering,
    check_fixed,
    numberings_to_try,
    settle_open,
    unknown_class,
)
from detect_eval.joining.wording import examples
from detect_eval.options.reading import ReadingOptions

DROPPED = -2
_NEW = -3


@dataclass(frozen=True, eq=False)
class JoinedClasses:
    names: tuple[str, ...]
    of_truth: Ints
    """For each of the ground truth's classes, its place in `names`, or `DROPPED`."""
    of_predictions: Ints
    notes: tuple[str, ...]


class _TrueClasses:
    """The ground truth's classes after the class map, and the way to them from any name."""

    def __init__(self, table: ClassTable, rules: Mapping[str, str | None]) -> None:
        self.table, self.rules = table, rules
        self.places: dict[str, int] = {}
        renamed = [rules.get(name, name) for name in table.labels]
        self.lookup = np.array(
            [DROPPED if name is None else self.places.setdefault(name, len(self.places)) for name in renamed], np.int64
        )

    @cached_property
    def _by_plain_name(self) -> dict[str, str]:
        counts = Counter(map(_loosely, self.places))
        return {_loosely(name): name for name in self.places if counts[_loosely(name)] == 1}

    def respelt(self, names: Sequence[str]) -> list[str | None]:
        """Predicted names after the class map, in the ground truth's spelling; None for one that is dropped."""
        written = set(names)
        return [self._respelt(name, written) for name in names]

    def _respelt(self, name: str, written: set[str]) -> str | None:
        new = self.rules.get(name, self.table.aliases.get(name, name))
        if new is None or new in self.places:
            return new
        similar = self._by_plain_name.get(_loosely(new))
        if similar is not None and similar not in written:
            return similar
        return new if name in self.rules else self.rules.get("*", new)

    def codes(self, numbering: Numbering) -> Ints:
        """The place of the class behind each number; negative if the ground truth lacks it."""
        lookup = self.lookup
        if numbering.table is not self.table:
            lookup = np.array([self.places.get(name or "", _NEW) for name in self.respelt(numbering.table.labels)])
        return np.append(lookup, _NEW)[numbering.place]


def _loosely(name: str) -> str:
    """Without case, spaces, hyphens and underscores; signs such as the + of "A+" tell classes apart."""
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", "", name.strip()).casefold()


def join_classes(
    truth: GroundTruth, predictions: Predictions, options: ReadingOptions, sample: Sample, by_image_id: bool
) -> JoinedClasses:
    given = None if options.classes is None else named_classes(class_names(options.classes))
    table, of_table = _with_given_names(truth, given)
    model = given if table is truth.classes else None
    if options.predictions_classes is not None:
        model = named_classes(class_names(options.predictions_classes))
    rules = {} if options.class_map is None else class_map(options.class_map)
    true_classes = _TrueClasses(table, rules)
    of_truth = true_classes.lookup[of_table]

    predicted, true = sample.class_pairs()
    true = of_truth[true]
    predicted, true = predicted[true >= 0], true[true >= 0]
    theirs = predictions.classes
    notes: list[str] = []
    by_name = theirs.ids is None or (theirs.names is not None and table.names is not None)
    if by_name and (theirs.ids is None or not (options.class_numbering or options.predictions_classes)):
        _require_true_names(truth, table, predictions)
        names, through_a_list = list(theirs.labels), False
    else:
        naming = _Naming(predictions, true_classes, model, predicted, true)
        usual = naming.usual_numberings(by_image_id)
        names = naming.names(usual, options.class_numbering, sample.size, notes)
        through_a_list = usual != ["id"] and not options.class_numbering
    joined = _assembled(true_classes, of_truth, names, predictions)
    notes += _check_rules(rules, {*table.labels, *names, *(model.labels if model else ())})
    if not rules or not by_name:
        notes += _check_agreement(joined, joined.of_predictions[predicted], true, predictions, through_a_list)
    if table.names is None and theirs.names is not None and theirs.ids is not None:
        joined = _with_model_names(joined, theirs)
    return replace(joined, notes=(*notes, *joined.notes))


def _with_given_names(truth: GroundTruth, given: ClassTable | None) -> tuple[ClassTable, Ints]:
    """The ground truth's classes, named by --classes if they are bare numbers; and the place of each among those."""
    own = truth.classes
    if given is None or own.ids is None or (own.names is not None and not own.guessed_names):
        return own, np.arange(len(own))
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


@dataclass(frozen=True, eq=False)
class _Naming:
    """Finds the name behind each of the predictions' class numbers."""

    predictions: Predictions
    true_classes: _TrueClasses
    model: ClassTable | None
    predicted: Ints
    """With `true`, the classes of the sample's overlapping pairs."""
    true: Ints

    def usual_numberings(self, by_image_id: bool) -> list[str]:
        """What the formats allow, likeliest first."""
        table, kind = self.true_classes.table, self.predictions.classes.numbering
        has_ids = table.ids is not None and table.numbering == "id"
        listed = table if self.model is None else self.model
        if listed.declared and not listed.counts_from_zero and not (has_ids and self.model is None):
            # The user's list states a number for each name.
            return ["id", "index"]
        if kind == "index":
            return ["index", "id"] if has_ids and self.model is None else ["index"]
        if self.predictions.format == "memory" and self.model is None and table.ids is not None:
            return ["id"]
        if has_ids and by_image_id and kind == "id":
            return ["id"] if self.model is None else ["index", "id", "index+1"]
        places = ["index+1", "index"] if kind == "ultralytics" else ["index", "index+1"]
        return places if not has_ids else [*places, "id"] if kind == "ultralytics" or self.model else ["id", *places]

    def names(self, usual: list[str], stated: str | None, scene_size: int, notes: list[str]) -> list[str]:
        theirs, table = self.predictions.classes, self.true_classes.table
        numbers = np.array(theirs.ids, np.int64)
        # The class map may speak of the numbers themselves, where they have no names yet.
        rules = self.true_classes.rules
        mapped = np.isin(numbers, [int(key) for key in rules if key.isdecimal() and key not in table.labels])
        if mapped.all() or (mapped.any() and "*" in rules):
            return list(map(str, numbers.tolist()))
        if table.ids is None and self.model is None:
            return self._without_a_list()
        if stated:
            chosen = self._numbering(stated, numbers, mapped)
            if not chosen.valid.all():
                raise unknown_class(chosen, self.predictions, None)
        else:
            candidates = self._candidates(numberings_to_try(usual, numbers, table, self.model), numbers, mapped)
            if len(usual) == 1:
                check_fixed(candidates, self.true, self.predictions)
                chosen = candidates[0].numbering
            else:
                chosen, note = settle_open(candidates, usual, self.predictions, scene_size)
                notes += filter(None, [note])
        return [str(n) if by_rule else name for n, by_rule, name in zip(theirs.keys, mapped, chosen.names())]  # noqa: B905

    def _without_a_list(self) -> list[str]:
        table, numbers = self.true_classes.table, self.predictions.classes.labels
        if len(table) == len(numbers) == 1 and numbers[0] in ("0", "1"):
            return list(table.labels)
        if not len(table) or set(numbers) <= {*table.labels, *table.aliases}:
            return list(numbers)
        raise InputError(
            f"{self.predictions.origin.name}: the classes are bare numbers, and those of the ground truth are names "
            f"({examples(table.labels)}). Give the model's names in order with --classes, such as a data.yaml."
        )

    def _numbering(self, name: str, numbers: Ints, mapped: Bools) -> Numbering:
        numbering = Numbering.of(name, numbers, self.true_classes.table, self.model)
        valid = numbering.valid | mapped
        return replace(numbering, valid=valid | ("*" in self.true_classes.rules and name == "id"))

    def _candidates(self, names: list[str], numbers: Ints, mapped: Bools) -> list[Candidate]:
        """One for each distinct outcome."""
        candidates: dict[bytes, Candidate] = {}
        for name in names:
            numbering = self._numbering(name, numbers, mapped)
            codes = self.true_classes.codes(numbering)
            candidate = Candidate(numbering, bool(numbering.valid.all()), codes[self.predicted] == self.true)
            candidates.setdefault(codes.tobytes() + numbering.valid.tobytes(), candidate)
        return list(candidates.values())


def _assembled(true_classes: _TrueClasses, of_truth: Ints, names: list[str], predictions: Predictions) -> JoinedClasses:
    """The ground truth's classes, and after them those that are only predicted."""
    places = dict(true_classes.places)
    respelt = true_classes.respelt(names)
    lookup = np.array([DROPPED if name is None else places.get(name, _NEW) for name in respelt], np.int64)
    if (lookup == _NEW).any():
        used = predictions.classes.has_boxes
        for row in np.flatnonzero(lookup == _NEW).tolist():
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


def _check_rules(rules: Mapping[str, str | None], known: set[str]) -> list[str]:
    """A rule for an absent class is harmless, since one map serves many runs, unless it is a slip of the pen."""
    unused = [name for name in rules if name != "*" and name not in known]
    if not unused:
        return []
    from difflib import get_close_matches

    unmapped = {name.casefold(): name for name in known - rules.keys() - set(rules.values())}
    for name in [name for name in unused if not re.search(r"\d", name)][:20]:
        if close := [unmapped[match] for match in get_close_matches(name.casefold(), unmapped, n=1, cutoff=0.8)]:
            raise InputError(
                f"--class-map names the class {name!r}, which neither side has. Did you mean {close[0]!r}?"
            )
    return [f"--class-map names {examples(unused)}, which neither side has."]


def _check_agreement(
    joined: JoinedClasses, predicted: Ints, true: Ints, predictions: Predictions, through_a_list: bool
) -> list[str]:
    """Classes that nearly always fall on one other class have the wrong name, or come in another order."""
    pairs = Counter(zip(predicted.tolist(), true.tolist(), strict=True))
    totals = Counter(predicted.tolist())
    astray = {
        pair: n for pair, n in pairs.most_common() if 0 <= pair[0] != pair[1] and n >= max(3, 0.8 * totals[pair[0]])
    }
    if sum(astray.values()) < max(FEW_BOXES, 0.25 * len(true)):
        return []
    first, second = (joined.names[place] for place in next(iter(astray)))
    finding = f"{sum(astray.values()):,} of {len(true):,} sampled boxes that overlap an object follow such a pattern"
    pattern = f"predictions of {first!r} nearly always lie on {second!r}, and {finding}"
    if not np.isin(joined.of_predictions, joined.of_truth[joined.of_truth >= 0]).any():
        raise InputError(
            f"{predictions.origin.name}: no predicted class is in the ground truth, yet {pattern}. Say which classes "
            f"are the same, as in --class-map {f'{first}={second}'!r}."
        )
    fix = "name the model's classes in its own order with --predictions-classes, or rename them with --class-map"
    if through_a_list and len(astray) > 1:
        raise InputError(
            f"{predictions.origin.name}: the classes seem to be in another order: {pattern}. If so, {fix}; if not, "
            "state the numbering with --class-numbering."
        )
    return [f"The two sides may name or order their classes differently: {pattern}. If so, {fix}."]
