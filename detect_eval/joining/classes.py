"""Decide the evaluated classes, and which of them each side's classes are."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from unicodedata import normalize

import numpy as np

from detect_eval.arrays import Bools, Ints
from detect_eval.data.inputs import ClassTable, GroundTruth, Predictions, find_keys, named_classes
from detect_eval.formats.class_names import class_map, class_names
from detect_eval.joining.numbering import (
    Candidate,
    Numbering,
    check_fixed,
    numberings_to_try,
    settle_open,
    unknown_class,
)
from detect_eval.joining.sample import FEW_BOXES, Sample
from detect_eval.messages import InputError, examples
from detect_eval.options.reading import ReadingOptions

DROPPED = -2
ABSENT = -3


def _loosely(name: str) -> str:
    """Without case, spaces, hyphens, underscores or a full stop. Short names such as "a", "A" and "A-" stay apart."""
    if len(name) <= 2:
        return name
    return re.sub(
        r"(?<=[^\W\d])[\s_-]+(?=\w)|(?<=\d)[\s_-]+(?=[^\W\d])|\.$", "", normalize("NFKC", name).strip()
    ).casefold()


class TrueClasses:
    def __init__(self, table: ClassTable, rules: Mapping[str, str | None], labels: Ints) -> None:
        """`labels` is the class of each object."""
        self.table, self.rules = table, rules
        self.slips = {} if table.declared or table.ids is not None else _slips(table.labels, labels, rules)
        self.places: dict[str, int] = {}
        renamed = [rules.get(usual := self.slips.get(name, name), usual) for name in table.labels]
        self.lookup = np.array(
            [DROPPED if name is None else self.places.setdefault(name, len(self.places)) for name in renamed], np.int64
        )

    @property
    def notes(self) -> list[str]:
        if not self.slips:
            return []
        merged = ", ".join(f"{slip!r} as {usual!r}" for slip, usual in list(self.slips.items())[:3])
        return [
            f"The ground truth spells some classes in several ways, and each counts once ({merged}). "
            "A --class-map rule for a spelling keeps it apart."
        ]

    @cached_property
    def _by_loose_name(self) -> dict[str, str | None]:
        """The class that each name of the ground truth has become, where no other name is like it."""
        outcomes: dict[str, set[str | None]] = {}
        for name in (*self.table.labels, *self.places):
            usual = self.slips.get(name, name)
            outcomes.setdefault(_loosely(name), set()).add(self.rules.get(usual, usual))
        return {name: found.pop() for name, found in outcomes.items() if len(found) == 1}

    def respelt(self, name: str) -> str | None:
        """A predicted name after the class map, in the ground truth's spelling; None if it is dropped."""
        new = self.rules.get(name, self.table.aliases.get(name, name))
        if new is None or new in self.places:
            return new
        return self._by_loose_name.get(_loosely(new), new if name in self.rules else self.rules.get("*", new))

    def codes(self, numbering: Numbering) -> Ints:
        """The place of the class behind each number; negative if the ground truth lacks it."""
        lookup = self.lookup
        if numbering.table is not self.table:
            lookup = np.array([self.places.get(self.respelt(name) or "", ABSENT) for name in numbering.table.labels])
        return np.append(lookup, ABSENT)[numbering.place]


def _slips(names: Sequence[str], labels: Ints, rules: Mapping[str, str | None]) -> dict[str, str]:
    """Where names are typed for each box, the rarer spellings of a class and its usual one."""
    loose = list(map(_loosely, names))
    if len(set(loose)) == len(names):
        return {}
    usual: dict[str, str] = {}
    for row in np.argsort(-np.bincount(labels[labels >= 0], minlength=len(names)), kind="stable").tolist():
        usual.setdefault(loose[row], names[row])
    return {
        name: usual[key] for name, key in zip(names, loose, strict=True) if name != usual[key] and name not in rules
    }


def check_rules(rules: Mapping[str, str | None], known: set[str]) -> list[str]:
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


@dataclass(frozen=True, eq=False)
class Naming:
    predictions: Predictions
    true_classes: TrueClasses
    model: ClassTable | None
    predicted: Ints
    """With `true`, the classes of the sample's overlapping pairs."""
    true: Ints

    def usual_numberings(self, by_image_id: bool) -> list[str]:
        """What the formats allow, likeliest first."""
        theirs, names = self.predictions, self.true_classes.table.names
        usual = self._by_number(by_image_id)
        if (
            names
            and self.true_classes.table.ids
            and theirs.labels_may_be_names
            and set(theirs.classes.labels) <= set(names)
        ):
            return ["name", *usual]
        return usual

    def _by_number(self, by_image_id: bool) -> list[str]:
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
        self._refuse_one_sided_rule(chosen, mapped)
        return [
            str(n) if by_rule else name for n, by_rule, name in zip(theirs.keys, mapped, chosen.names(), strict=True)
        ]

    def _refuse_one_sided_rule(self, numbering: Numbering, mapped: Bools) -> None:
        """A rule for a number reaches only the predictions, and would leave the objects of its class unfound."""
        true_classes, numbers = self.true_classes, self.predictions.classes.labels
        codes, names = true_classes.codes(numbering), numbering.names()
        targets = {true_classes.places.get(true_classes.respelt(number) or "") for number in compress(numbers, mapped)}
        for row in np.flatnonzero(mapped & (codes >= 0)).tolist():
            if codes[row] not in targets:
                rule = f"{names[row]}={true_classes.rules.get(numbers[row]) or ''}"
                raise InputError(
                    f"--class-map names the number {numbers[row]}, which the ground truth calls {names[row]!r}, so "
                    f"the rule would reach only the predictions. Use the name, as in --class-map {rule!r}; or give "
                    "the model's own names with --predictions-classes."
                )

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
