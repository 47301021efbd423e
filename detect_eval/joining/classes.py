"""Decide the evaluated classes, and which of them each side's classes are."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from unicodedata import normalize

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data.inputs import ClassTable, GroundTruth, Predictions, find_keys, named_classes
from detect_eval.formats.class_names import class_map, class_names
from detect_eval.joining.chance import FEW_BOXES, Doubt, Judge
from detect_eval.joining.numbering import Agreement, Numbering, Numbers
from detect_eval.joining.sample import Trial
from detect_eval.messages import Aside, InputError, examples
from detect_eval.options.reading import ReadingOptions

DROPPED = -2
ABSENT = -3
_RENAME = "name the model's classes in its own order with --predictions-classes, or rename them with --class-map"


@dataclass(frozen=True, eq=False)
class JoinedClasses:
    names: tuple[str, ...]
    of_truth: Ints
    """For each of the ground truth's classes, its place in `names`, or `DROPPED`."""
    of_predictions: Ints


def join_classes(trial: Trial, options: ReadingOptions, judge: Judge) -> JoinedClasses:
    truth, predictions = trial.truth, trial.predictions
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

    theirs = _with_record_names(predictions, true_classes, options, judge)
    if table.names is None and theirs.names and truth.labels_may_be_names and all(map(str.isdecimal, theirs.names)):
        table = replace(table, names=table.labels)
    stated = options.class_numbering or options.predictions_classes
    numbers, chosen, names = None, None, list(theirs.labels)
    if rules.keys() == {"*"} and rules["*"]:
        pass
    elif theirs.ids is None or (theirs.names is not None and table.names is not None and not stated):
        _require_true_names(truth, table, predictions)
    else:
        # The class map may speak of the numbers themselves, where they have no names yet.
        mapped = np.isin(theirs.ids, [int(key) for key in rules if key.isdecimal() and key not in table.labels])
        numbers = Numbers(predictions, true_classes.table, model, true_classes.codes, mapped, "*" in rules)
        chosen, names = _named(numbers, true_classes, agreement, options, judge)
    joined = _assembled(true_classes, of_truth, names, theirs, judge)

    judge.notes += _check_rules(rules, {*table.labels, *names, *(model.labels if model else ())})
    if len(predictions):
        _check_effect(options, model, chosen, true_classes, judge)
    if not (options.class_numbering or options.class_agnostic or agreement.is_good(joined.of_predictions)):
        _check_agreement(joined, agreement, numbers if chosen else None, chosen, bool(rules), judge)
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
        self.places: dict[str, int] = {}
        renamed = [self._renamed(self.slips.get(name, name)) for name in table.labels]
        self.lookup = np.array(
            [DROPPED if name is None else self.places.setdefault(name, len(self.places)) for name in renamed], np.int64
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
        for name in (*self.table.labels, *self.places):
            usual = self.slips.get(name, name)
            outcomes.setdefault(loosely(name), set()).add(self._renamed(usual))
        return {name: found.pop() for name, found in outcomes.items() if len(found) == 1}

    def respelt(self, name: str) -> str | None:
        """A predicted name after the class map, in the ground truth's spelling; None if it is dropped."""
        new = self.rules.get(name, self.table.aliases.get(name, name))
        if new is None or new in self.places:
            return new
        return self._by_loose_name.get(loosely(new), new if name in self.rules else self.rules.get("*", new))

    def codes(self, numbering: Numbering) -> Ints:
        """The place of the class behind each number; negative if the ground truth lacks it."""
        lookup = self.lookup
        if numbering.table is not self.table:
            lookup = np.array([self.places.get(self.respelt(name) or "", ABSENT) for name in numbering.table.labels])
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


def _with_record_names(
    predictions: Predictions, true_classes: TrueClasses, options: ReadingOptions, judge: Judge
) -> ClassTable:
    """The predictions' classes, with the `category_name` of their records if the ground truth knows such names."""
    theirs, table, recorded = predictions.classes, true_classes.table, predictions.facts.get("category_names")
    if (
        not recorded
        or theirs.ids is None
        or table.names is None
        or options.class_numbering
        or options.predictions_classes
    ):
        return theirs
    names = [str(recorded.get(number, number)) for number in theirs.ids]
    if not any(true_classes.respelt(name) in true_classes.places for name in names if not name.isdecimal()):
        return theirs
    by_id = dict(zip(table.keys, true_classes.lookup.tolist(), strict=True))
    codes = [true_classes.places.get(true_classes.respelt(name) or "", DROPPED) for name in names]
    if other := [
        name for name, number, code in zip(names, theirs.ids, codes, strict=True) if by_id.get(number) != code
    ]:
        judge.notes.append(
            f"The predictions' classes were taken from their category_name, since the ground truth has other ids for "
            f"{examples(other)}. --class-numbering id goes by category_id instead."
        )
    return replace(theirs, names=names)


def _named(
    numbers: Numbers, true_classes: TrueClasses, agreement: Agreement, options: ReadingOptions, judge: Judge
) -> tuple[Numbering | None, list[str]]:
    """A name for each number, and the numbering that gave them if one did."""
    predictions, table, mapped = numbers.predictions, numbers.truth, numbers.mapped
    written = list(map(str, predictions.classes.keys))
    if mapped.all() or (mapped.any() and numbers.has_wildcard):
        return None, written
    is_lone = len(table) == 1 and table.names and not (table.declared or numbers.model or options.class_numbering)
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
    if options.class_numbering:
        if not (chosen := numbers.numbering(options.class_numbering)).valid.all():
            raise numbers.unknown_class(chosen)
    else:
        by_image_id, is_stated = agreement.trial.pairing.by in ("id", "position"), bool(options.predictions_classes)
        chosen = numbers.settle(agreement, judge, by_image_id=by_image_id, model_is_stated=is_stated)
    codes, names = true_classes.codes(chosen), chosen.names()
    # A rule for a number reaches only the predictions, and would leave the objects of its class unfound.
    targets = {true_classes.places.get(true_classes.respelt(number) or "") for number in compress(written, mapped)}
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
    places = dict(true_classes.places)
    respelt = list(map(true_classes.respelt, names))
    lookup = np.array([DROPPED if name is None else places.get(name, ABSENT) for name in respelt], np.int64)
    if (lookup == ABSENT).any():
        used = theirs.has_boxes
        for row in np.flatnonzero(lookup == ABSENT).tolist():
            lookup[row] = places.setdefault(str(respelt[row]), len(places)) if used is None or used[row] else DROPPED
    extra = list(places)[len(true_classes.places) :]
    if extra and true_classes.places and true_classes.table.names is not None:
        judge.notes.append(
            f"The ground truth has no class {examples(extra, 5)}, so those predictions are false alarms. "
            "--class-map renames or drops classes."
        )
    return JoinedClasses(tuple(places), of_truth, lookup)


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
    if true_classes.table.names is not None and not known >= true_classes.places.keys():
        raise InputError(
            f"{option} gives names to class numbers, and these classes have names already "
            f"({examples(true_classes.table.labels)}), so it would change nothing. To evaluate some of them, pass "
            "--only-classes; to rename them, --class-map; and if the predictions' numbers are places in the list, "
            "--class-numbering index."
        )
    judge.notes.append(Aside(f"{option} changes nothing here, since the classes have their names already."))


def _check_agreement(
    joined: JoinedClasses,
    agreement: Agreement,
    numbers: Numbers | None,
    chosen: Numbering | None,
    is_mapped: bool,
    judge: Judge,
) -> None:
    """Where the classes agree poorly: is it the model, or would another numbering or order fit?"""
    (predicted, true), codes = agreement.pairs, joined.of_predictions
    fit, labelled = agreement.fit(codes), set(joined.of_truth.tolist())
    if not is_mapped and not chosen and fit.count >= FEW_BOXES and labelled.isdisjoint(codes.tolist()):
        (own, other), count = Counter(zip(predicted.tolist(), true.tolist(), strict=True)).most_common(1)[0]
        if count >= 0.8 * np.count_nonzero(predicted == own) and codes[own] >= 0:
            rule = f"{joined.names[codes[own]]}={joined.names[other]}"
            judge.stop(
                f"no predicted class is in the ground truth. Say which are the same, as in --class-map {rule!r}."
            )
            return
    doubts = [*(numbers.doubts(chosen, agreement) if numbers and chosen else ())]
    # Only a list that named the numbers can be in the wrong order. Any other swap may be the model's own.
    through_a_list = chosen is not None and (
        chosen.name != "id" or agreement.trial.predictions.classes.numbering != "id"
    )
    if chosen or not is_mapped:
        doubts += _swaps(joined, agreement, may_stop=through_a_list)
    if judge.uphold(fit, doubts) or not agreement.trial.fit.above_chance:
        return
    if fit.count >= 3 and fit.found == 0 and (codes[predicted] >= 0).any():
        judge.warn(
            f"none of {fit.count:,} sampled boxes that overlap an object has its class. If that is a mix-up, {_RENAME}."
        )
    elif fit.count >= 3 * FEW_BOXES and fit.lift < 0.1 and fit.chance < 0.8 and len(set(codes[predicted].tolist())) > 1:
        judge.warn(
            f"the predicted classes are right about as often as by chance ({fit.found:.0%} of {fit.count:,} sampled "
            f"boxes that overlap an object, against {fit.chance:.0%}). If the model is better than that, {_RENAME}."
        )


def _swaps(joined: JoinedClasses, agreement: Agreement, *, may_stop: bool) -> Iterator[Doubt]:
    """The reading under which each predicted class that nearly always lies on one true class is that class."""
    predicted, true = (column.tolist() for column in agreement.pairs)
    totals, codes = Counter(predicted), joined.of_predictions.copy()
    moved = [
        (own, other)
        for (own, other), count in Counter(zip(predicted, true, strict=True)).most_common()
        if 0 <= codes[own] != other and count >= max(3, 0.7 * totals[own])
    ]
    if moved:
        first, second = joined.names[codes[moved[0][0]]], joined.names[moved[0][1]]
        codes[[own for own, _ in moved]] = [other for _, other in moved]
        claim = f"the two sides name their classes differently or in another order, as {first!r} for {second!r}"
        advice = f"If so, {_RENAME}{'; if not, state the numbering with --class-numbering' * may_stop}."
        yield Doubt(claim, agreement.fit(codes), advice, "at chance" if may_stop and len(moved) > 1 else "never")
