"""Work out what the predictions' class numbers mean."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Literal

import numpy as np

from detect_eval.arrays import Bools, Ints
from detect_eval.data.inputs import ClassTable, Predictions, find_integers, find_keys
from detect_eval.joining.chance import FEW_BOXES, Fit, Judge, Reading
from detect_eval.joining.trial import Trial
from detect_eval.messages import examples

UNKNOWN = -1
_RENAME = "--predictions-classes with the model's classes in its own order, or --class-map"
# COCO's 80 classes keep the ids that they had among the 91 first planned.
COCO_IDS = np.delete(np.arange(91), [0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83])
MEANINGS = {
    "id": "the ground truth's own class ids",
    "index": "places in the list of classes, counted from 0",
    "index+1": "places in the list of classes, counted from 1",
    "coco91": "COCO's ids from 1 to 90, for its 80 classes",
    "coco80": "places among COCO's 80 classes, counted from 0",
    "id+1": "the ground truth's class ids plus 1",
    "id-1": "the ground truth's class ids minus 1",
    "name": "the classes' names",
}


@dataclass(frozen=True, eq=False)
class Numbering:
    """One meaning of the numbers: each is an id in a table of classes."""

    name: str
    table: ClassTable
    ids: Ints
    place: Ints
    """Each id's place in the table; `UNKNOWN` where it is absent."""
    valid: Bools
    """The id is in the table, or may stand for a class without objects."""

    @classmethod
    def of(cls, name: str, numbers: Ints, truth: ClassTable, model: ClassTable | None) -> "Numbering":
        """`model` is the list of names that the user gave for the predictions."""
        by_truth_id = name in ("id", "id+1", "id-1", "coco80", "name") and truth.ids is not None
        table = truth if model is None or (by_truth_id and model.counts_from_zero) else model
        known = np.arange(len(table)) if table.ids is None else np.array(table.ids, np.int64)
        if name in ("id", "id+1", "id-1"):
            ids = numbers - int(name[2:] or 0)
        elif name == "name":
            ids = _pick(known, find_keys(list(map(str, numbers.tolist())), table.labels))
        elif name == "coco80":
            ids = _pick(COCO_IDS, numbers)
        else:
            index = find_integers(numbers, COCO_IDS) if name == "coco91" else numbers - (name == "index+1")
            ids = _pick(known, index) if table.declared else index
        place = find_integers(ids, known)
        unlisted = np.isin(ids, list(table.parents)) if table.declared else (ids >= 0) | (ids == numbers)
        return cls(name, table, ids, place, (place >= 0) | unlisted)

    @property
    def flags(self) -> str:
        return f"--class-numbering {self.name}"

    def names(self) -> list[str]:
        labels, parents = self.table.labels, self.table.parents
        return [
            labels[place] if place >= 0 else f"{parents[id_]} ({id_})" if id_ in parents else str(id_)
            for place, id_ in zip(self.place.tolist(), self.ids.tolist(), strict=True)
        ]


def _pick(values: Ints, index: Ints) -> Ints:
    """`values[index]`, and a value that is no id where the index is out of range."""
    return np.append(values, -(2**62))[np.where((index >= 0) & (index < len(values)), index, -1)]


class Agreement:
    """How often a prediction has the class of the object that it overlaps.

    `codes` is a reading of the classes: the joined class of each of the predictions' own, or a negative number.
    """

    def __init__(self, trial: Trial, of_truth: Ints) -> None:
        self.trial, self.of_truth = trial, of_truth
        self._few_pairs = trial.sample.class_pairs(of_truth)

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        """From a sample large enough to meet most classes."""
        return replace(self.trial, sample_size=1500, kept_for_each=2).sample.class_pairs(self.of_truth)

    def fits(self, readings: list[Ints]) -> list[Fit]:
        """On the small sample if one of them is plainly right there."""
        fits = [_fit(codes, *self._few_pairs) for codes in readings]
        if any(fit.lift >= max(0.5, 5 * fit.error) for fit in fits):
            return fits
        return [_fit(codes, *self.pairs) for codes in readings]

    def check(self, codes: Ints, names: Sequence[str], rivals: Iterable[Reading], otherwise: str, judge: Judge) -> None:
        """Where the classes agree poorly: is it the model, or would another numbering or order fit?"""
        if _fit(codes, *self._few_pairs).found >= 0.95:
            return
        [fit] = self.fits([codes])
        if fit.lift >= 0.5 or judge.uphold(fit, chain(rivals, self._swapped(codes, names, otherwise))):
            return
        several = len(set(codes[self.pairs[0]].tolist())) > 1
        at_chance = fit.count >= 3 * FEW_BOXES and fit.lift < 0.1 and fit.chance < 0.8 and several
        if self.trial.fit.above_chance and (at_chance or (fit.count >= 3 and not fit.found and codes.max() >= 0)):
            judge.warn(
                f"the predicted classes are right no more often than by chance: for {fit.found:.0%} of {fit.count:,} "
                f"sampled boxes that overlap an object, against {fit.chance:.0%}. If that is a mix-up, pass {_RENAME}."
            )

    def habits(self, codes: Ints) -> dict[int, int]:
        """The predictions' own classes that nearly always lie on one other true class, the commonest first."""
        predicted, true = (column.tolist() for column in self.pairs)
        totals, counts = Counter(predicted), Counter(zip(predicted, true, strict=True)).most_common()
        return {own: other for (own, other), n in counts if 0 <= codes[own] != other and n >= max(3, 0.7 * totals[own])}

    def _swapped(self, codes: Ints, names: Sequence[str], otherwise: str) -> Iterator[Reading]:
        if habits := self.habits(codes):
            swapped, (own, other) = codes.copy(), next(iter(habits.items()))
            swapped[list(habits)] = list(habits.values())
            example = f"{names[codes[own]]!r} for {names[other]!r}"
            claim = f"the sides name their classes in another order, or differently, as {example}"
            yield Reading(claim, _fit(swapped, *self.pairs), _RENAME, otherwise if len(habits) > 1 else "")


def _fit(codes: Ints, predicted: Ints, true: Ints) -> Fit:
    """Chance is what the frequencies of the classes alone give, so a model stuck on one class is always at chance."""
    named, count = codes[predicted], max(len(true), 1)
    frequency = np.bincount(true, minlength=codes.max(initial=0) + 1) / count
    chance = frequency[named.clip(0)] * (named >= 0)
    found = np.count_nonzero(named == true) / count
    return Fit("class agreement", len(true), found, float(chance.sum()) / count, float(chance @ (1 - chance)))


@dataclass(frozen=True, eq=False)
class Numbers:
    """The predictions' class numbers, and the lists of classes that they may refer to."""

    agreement: Agreement
    truth: ClassTable
    model: ClassTable | None
    codes: Callable[[Numbering], Ints]
    """The joined class behind each number; negative if the ground truth lacks it."""
    mapped: Bools
    """The class map speaks of this number itself."""
    has_wildcard: bool

    @property
    def predictions(self) -> Predictions:
        return self.agreement.trial.predictions

    def numbering(self, name: str) -> Numbering:
        numbering = Numbering.of(name, np.array(self.predictions.classes.ids, np.int64), self.truth, self.model)
        return replace(numbering, valid=numbering.valid | self.mapped | (self.has_wildcard and name == "id"))

    def _usual(self) -> tuple[list[str], Literal["rule", "default", "open"]]:
        """What the formats allow, and the standing of the first. A rule gives way only where the numbers break it."""
        theirs, truth, model = self.predictions, self.truth, self.model
        kind, listed = theirs.classes.numbering, model or truth
        by_image_id = self.agreement.trial.pairing.by in ("id", "position")
        has_ids = truth.ids is not None and truth.numbering == "id"
        if truth.names and truth.ids and theirs.labels_may_be_names and set(theirs.classes.labels) <= set(truth.names):
            return ["name", *(["id"] if has_ids else []), "index"], "default"
        if listed.declared and not listed.counts_from_zero and not (has_ids and model is None):
            # The user's list states a number for each name.
            return ["id", "index"], "default"
        if kind == "index":
            return ["index", *["id"] * (has_ids and model is None)], "rule" if theirs.format == "yolo" else "default"
        in_memory = theirs.format == "memory" and kind == "id" and (by_image_id or theirs.images.complete)
        if model is None and truth.ids is not None and (in_memory or (has_ids and by_image_id and kind == "id")):
            return ["id"], "rule"
        indices = ["index", "index+1", *self._of_coco()]
        if kind == "ultralytics":
            # It has counted from 1 since before it wrote file names.
            return ["index+1", *indices, *["id"] * has_ids], "default"
        is_stated = self.agreement.trial.options.predictions_classes is not None
        if not is_stated and ((has_ids and by_image_id) or (theirs.format == "memory" and model is None)):
            return ["id", *indices], "default"
        return [*["id"] * (has_ids and not model), *indices], "open"

    def _of_coco(self) -> list[str]:
        listed, ids = self.model or self.truth, self.truth.ids or ()
        has_80 = len(listed) == 80 or (not listed.declared and max(ids, default=0) > 70)
        return ["coco91"] * has_80 + ["coco80"] * (max(ids, default=0) > 11 and set(ids) <= set(COCO_IDS.tolist()))

    def _possible(self, names: list[str]) -> list[Numbering]:
        """Those under which every number is a class, one for each distinct outcome."""
        outcomes: dict[bytes, Numbering] = {}
        for numbering in map(self.numbering, dict.fromkeys(names)):
            if numbering.valid.all():
                outcomes.setdefault(self.codes(numbering).tobytes(), numbering)
        return list(outcomes.values())

    def _readings(self, numberings: list[Numbering], otherwise: str = "") -> list[Reading]:
        fits = self.agreement.fits(list(map(self.codes, numberings)))
        return [
            Reading(f"the predictions' class numbers are {MEANINGS[each.name]}", fit, each.flags, otherwise)
            for each, fit in zip(numberings, fits, strict=True)
        ]

    def rivals(self, otherwise: str = "") -> Iterator[Reading]:
        """Every numbering that is possible, usual or not."""
        shifts = ["id", "id+1", "id-1"] if self.truth.ids is not None else []
        yield from self._readings(self._possible(["index", "index+1", *shifts, *self._of_coco()]), otherwise)

    def settle(self, judge: Judge) -> Numbering:
        if stated := self.agreement.trial.options.class_numbering:
            return next(iter(self._possible([stated])), None) or self._broken(stated, [], judge)
        usual, standing = self._usual()
        if standing == "rule" and (by_rule := self._possible(usual[:1])):
            return by_rule[0]
        if not (possible := self._possible(usual)):
            return self._broken(usual[0], list(self.rivals()), judge)
        has_default = standing != "open" and possible[0].name == usual[0]
        # Where no list says which numbers are classes, the labelled ones are the likeliest.
        labelled = [numbering for numbering in possible if (self.codes(numbering) >= 0).all()]
        if not has_default and len(labelled) == 1 and not (self.model or self.truth).declared:
            possible, has_default = list(dict.fromkeys([*labelled, *possible])), True
        readings = self._readings(possible)
        is_tiny = len(self.predictions) < FEW_BOXES and readings[0].fit.count < 3
        return possible[judge.choose(readings, has_default=has_default or is_tiny, say=possible[0].name != usual[0])]

    def _broken(self, name: str, rivals: list[Reading], judge: Judge) -> Numbering:
        """Stop at a number that is no class. Where nothing may stop, as for an untrained model's 0, it becomes one."""
        numbering, likely = self.numbering(name), max(rivals, key=lambda rival: rival.fit.found, default=None)
        predictions, unknown = self.predictions, ~numbering.valid
        rows = unknown[predictions.rows.label]
        place = predictions.origin.locate(int(rows.argmax())) if rows.any() else predictions.origin.name
        numbers = [predictions.classes.keys[row] for row in np.flatnonzero(unknown).tolist()]
        fix = (
            f"It seems that {likely.claim}. If so, pass {likely.flags}."
            if likely and likely.fit.found
            else "If the model has other classes, name them with --predictions-classes; if it counts them differently, "
            f"pass --class-numbering; or drop a class with --class-map {numbers[0]}=."
        )
        judge.stop(
            f"there is no class with the number {examples(numbers)}, read as {MEANINGS[numbering.name]}; "
            f"the classes are {examples(numbering.table.keys, 5) or 'none'}. {fix}",
            place,
        )
        return replace(numbering, ids=np.where(unknown, predictions.classes.keys, numbering.ids))
