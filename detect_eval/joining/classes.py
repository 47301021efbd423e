"""Decide the evaluated classes, and which of them each side's classes are."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from unicodedata import normalize

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data.inputs import ClassTable, GroundTruth, Predictions, find_keys, named_classes
from detect_eval.formats.class_names import class_map, class_names
from detect_eval.joining.chance import FEW_BOXES, Judge
from detect_eval.joining.numbering import Agreement, Numbering, Numbers
from detect_eval.joining.trial import Trial
from detect_eval.messages import Aside, InputError, examples
from detect_eval.options.reading import ReadingOptions

DROPPED = -2
ABSENT = -3


@dataclass(frozen=True, eq=False)
class JoinedClasses:
    names: tuple[str, ...]
    of_truth: Ints
    """For each of the ground truth's classes, its place in `names`, or `DROPPED`."""
    of_predictions: Ints


def join_classes(trial: Trial, judge: Judge) -> JoinedClasses:
    truth, predictions, options = trial.truth, trial.predictions, trial.options
    given = None if options.classes is None else named_classes(class_names(options.classes))
    table, of_table = _with_given_names(truth, given)
    model = given if table is truth.classes else None
    if options.predictions_classes is not None:
        model = named_classes(class_names(options.predictions_classes))
    rules = {} if options.class_map is None else class_map(options.class_map)
    if options.class_agnostic and not rules and not options.only_classes:
        rules = {"*": "object"}
    true_classes = TrueClasses(table, rules, truth.rows.label)
    judge.notes += true_classes.notes
    of_truth = true_classes.lookup[of_table]
    agreement = Agreement(trial, of_truth)

    stated = options.class_numbering or options.predictions_classes
    theirs = predictions.classes if stated else _with_record_names(predictions, true_classes, judge)
    if table.names is None and theirs.names and truth.labels_may_be_names and all(map(str.isdecimal, theirs.names)):
        table = replace(table, names=table.labels)
    # The class map may speak of the numbers themselves, where they have no names yet.
    mapped = np.array([str(key) in rules and str(key) not in table.labels for key in theirs.keys], np.bool_)
    numbers = Numbers(agreement, true_classes.table, model, true_classes.codes, mapped, "*" in rules)
    chosen, names = None, list(theirs.labels)
    if rules.keys() != {"*"} or not rules["*"]:
        if theirs.ids is None or (theirs.names is not None and table.names is not None and not stated):
            _require_true_names(truth, table, predictions)
        else:
            chosen, names = _named(numbers, true_classes, judge)
    joined = _assembled(true_classes, of_truth, names, theirs, judge)

    judge.notes += _check_rules(rules, {*table.labels, *names, *(model.labels if model else ())})
    if len(predictions):
        _check_effect(options, model, chosen, true_classes, judge)
    if chosen and not (options.class_numbering or options.class_agnostic):
        # Only a list that named the numbers can be in the wrong order. Any other swap may be the model's own.
        otherwise = "" if chosen.name == "id" == theirs.numbering else chosen.flags
        agreement.check(joined.of_predictions, joined.names, numbers.rivals(chosen.flags), otherwise, judge)
    elif not (chosen or rules):
        _refuse_other_names(joined, agreement, judge)
        agreement.check(joined.of_predictions, joined.names, [], "", judge)
    return _with_model_names(joined, theirs) if table.names is None and theirs.names and theirs.ids else joined


def loosely(name: str) -> str:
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
        self.indices: dict[str, int] = {}
        renamed = [self._renamed(self.slips.get(name, name)) for name in table.labels]
        self.lookup = np.array(
            [DROPPED if name is None else self.indices.setdefault(name, len(self.indices)) for name in renamed],
            np.int64,
        )

    def _renamed(self, name: str) -> str | None:
        """`*=new` merges every class that no other rule names. `*=` drops none of the ground truth's."""
        if name in self.rules:
            return self.rules[name]
        return name if name in self.rules.values() else self.rules.get("*") or name

    @property
    def notes(self) -> list[str]:
        if not self.slips:
            return []
        merged = ", ".join(f"{slip!r} as {usual!r}" for slip, usual in list(self.slips.items())[:3])
        return [
            Aside(
                f"The ground truth spells some classes in several ways, and each counts once ({merged}). "
                "A --class-map rule for a spelling keeps it apart."
            )
        ]

    @cached_property
    def _by_loose_name(self) -> dict[str, str | None]:
        """The class that each name of the ground truth has become, where no other name is like it."""
        outcomes: dict[str, set[str | None]] = {}
        for name in (*self.table.labels, *self.indices):
            usual = self.slips.get(name, name)
            outcomes.setdefault(loosely(name), set()).add(self._renamed(usual))
        return {name: found.pop() for name, found in outcomes.items() if len(found) == 1}

    def respelt(self, name: str) -> str | None:
        """A predicted name after the class map, in the ground truth's spelling; None if it is dropped."""
        new = self.rules.get(name, self.table.aliases.get(name, name))
        if new is None or new in self.indices:
            return new
        return self._by_loose_name.get(loosely(new), new if name in self.rules else self.rules.get("*", new))

    def codes(self, numbering: Numbering) -> Ints:
        """The place of the class behind each number; negative if the ground truth lacks it."""
        lookup = self.lookup
        if numbering.table is not self.table:
            lookup = np.array([self.indices.get(self.respelt(name) or "", ABSENT) for name in numbering.table.labels])
        return np.append(lookup, ABSENT)[numbering.place]


def _slips(names: Sequence[str], labels: Ints, rules: Mapping[str, str | None]) -> dict[str, str]:
    """Where names are typed for each box, the rarer spellings of a class and its usual one."""
    loose = list(map(loosely, names))
    if len(set(loose)) == len(names):
        return {}
    usual: dict[str, str] = {}
    for row in np.argsort(-np.bincount(labels[labels >= 0], minlength=len(names)), kind="stable").tolist():
        usual.setdefault(loose[row], names[row])
    return {
        name: usual[key] for name, key in zip(names, loose, strict=True) if name != usual[key] and name not in rules
    }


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


def _with_record_names(predictions: Predictions, true_classes: TrueClasses, judge: Judge) -> ClassTable:
    """The predictions' classes, with the `category_name` of their records if the ground truth knows such names."""
    theirs, table, recorded = predictions.classes, true_classes.table, predictions.facts.get("category_names", {})
    names = {number: str(name) for number, name in recorded.items() if not str(name).isdecimal()}
    indices = {number: true_classes.indices.get(true_classes.respelt(name) or "") for number, name in names.items()}
    if theirs.ids is None or table.names is None or set(indices.values()) <= {None}:
        return theirs
    by_id = dict(zip(table.keys, true_classes.lookup.tolist(), strict=True))
    if other := [names[number] for number, place in indices.items() if place not in (None, by_id.get(number))]:
        judge.notes.append(
            f"The predictions' classes were taken from their category_name, since the ground truth has other ids for "
            f"{examples(other)}. --class-numbering id goes by category_id instead."
        )
    return replace(theirs, names=[str(recorded.get(number, number)) for number in theirs.ids])


def _named(numbers: Numbers, true_classes: TrueClasses, judge: Judge) -> tuple[Numbering | None, list[str]]:
    """A name for each number, and the numbering that gave them if one did."""
    predictions, table, mapped = numbers.predictions, numbers.truth, numbers.mapped
    written = list(map(str, predictions.classes.keys))
    if mapped.all() or (mapped.any() and numbers.has_wildcard):
        return None, written
    is_lone = len(table) == 1 and table.names and not (table.declared or numbers.model)
    if is_lone and "0" in written and predictions.classes.numbering == "index":
        return None, [table.labels[0] if number == "0" else number for number in written]
    if table.ids is None and numbers.model is None:
        if len(table) == len(written) == 1 and written[0] in ("0", "1"):
            return None, list(table.labels)
        if not len(table) or set(predictions.classes.labels) <= {*table.labels, *table.aliases}:
            return None, list(predictions.classes.labels)
        raise InputError(
            f"{predictions.origin.name}: the classes are bare numbers, and those of the ground truth are names "
            f"({examples(table.labels)}). Give the model's names in order with --classes, such as a data.yaml."
        )
    chosen = numbers.settle(judge)
    codes, names = true_classes.codes(chosen), chosen.names()
    # A rule for a number reaches only the predictions, and would leave the objects of its class unfound.
    targets = {true_classes.indices.get(true_classes.respelt(number) or "") for number in compress(written, mapped)}
    for row in np.flatnonzero(mapped & (codes >= 0)).tolist():
        if codes[row] not in targets:
            rule = f"{names[row]}={true_classes.rules.get(written[row]) or ''}"
            raise InputError(
                f"--class-map names the number {written[row]}, which the ground truth calls {names[row]!r}, so "
                f"the rule would reach only the predictions. Use the name, as in --class-map {rule!r}; or give "
                "the model's own names with --predictions-classes."
            )
    return chosen, [number if by_rule else name for number, by_rule, name in zip(written, mapped, names, strict=True)]


def _assembled(
    true_classes: TrueClasses, of_truth: Ints, names: list[str], theirs: ClassTable, judge: Judge
) -> JoinedClasses:
    """The ground truth's classes, and after them those that are only predicted."""
    indices = dict(true_classes.indices)
    respelt = list(map(true_classes.respelt, names))
    lookup = np.array([DROPPED if name is None else indices.get(name, ABSENT) for name in respelt], np.int64)
    if (lookup == ABSENT).any():
        used = theirs.has_boxes
        for row in np.flatnonzero(lookup == ABSENT).tolist():
            lookup[row] = indices.setdefault(str(respelt[row]), len(indices)) if used is None or used[row] else DROPPED
    extra = list(indices)[len(true_classes.indices) :]
    if extra and true_classes.indices and true_classes.table.names is not None:
        judge.notes.append(
            f"The ground truth has no class {examples(extra, 5)}, so those predictions are false alarms. "
            "--class-map renames or drops classes."
        )
    return JoinedClasses(tuple(indices), of_truth, lookup)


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


def _check_effect(
    options: ReadingOptions, model: ClassTable | None, chosen: Numbering | None, true_classes: TrueClasses, judge: Judge
) -> None:
    """A list of names that names nothing is a slip, unless it merely repeats the ground truth's."""
    if options.class_numbering and chosen is None:
        judge.notes.append("--class-numbering changes nothing here, since the predictions' classes join by name.")
    if model is None or (chosen and chosen.table is model):
        return
    option = "--classes" if options.predictions_classes is None else "--predictions-classes"
    known = {true_classes.respelt(name) for name in model.labels}
    if true_classes.table.names is not None and not known >= true_classes.indices.keys():
        raise InputError(
            f"{option} gives names to class numbers, and these classes have names already "
            f"({examples(true_classes.table.labels)}), so it would change nothing. To evaluate some of them, pass "
            "--only-classes; to rename them, --class-map; and if the predictions' numbers are places in the list, "
            "--class-numbering index."
        )
    judge.notes.append(Aside(f"{option} changes nothing here, since the classes have their names already."))


def _refuse_other_names(joined: JoinedClasses, agreement: Agreement, judge: Judge) -> None:
    """Two sides with no name in common, as "pedestrian" and "person", are no weak model."""
    if (
        set(joined.of_truth.tolist()).isdisjoint(joined.of_predictions.tolist())
        and len(agreement.pairs[0]) >= FEW_BOXES
    ):
        for own, other in list(agreement.habits(joined.of_predictions).items())[:1]:
            rule = f"{joined.names[joined.of_predictions[own]]}={joined.names[other]}"
            judge.stop(
                f"no predicted class is in the ground truth. Say which are the same, as in --class-map {rule!r}."
            )
