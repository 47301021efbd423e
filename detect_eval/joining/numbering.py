"""Work out what the predictions' class numbers mean."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Bools, Ints
from detect_eval.data.inputs import ClassTable, Predictions, find_integers, find_keys
from detect_eval.joining.sample import FEW_BOXES, Contest
from detect_eval.messages import InputError, examples

UNKNOWN = -1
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

    def names(self) -> list[str]:
        labels, parents = self.table.labels, self.table.parents
        return [
            labels[place] if place >= 0 else f"{parents[id_]} ({id_})" if id_ in parents else str(id_)
            for place, id_ in zip(self.place.tolist(), self.ids.tolist(), strict=True)
        ]


def _pick(values: Ints, index: Ints) -> Ints:
    """`values[index]`, and a value that is no id where the index is out of range."""
    return np.append(values, -(2**62))[np.where((index >= 0) & (index < len(values)), index, -1)]


@dataclass(frozen=True, eq=False)
class Candidate:
    numbering: Numbering
    possible: bool
    agrees: Bools
    """For each overlapping pair of the sample, whether its two classes are then the same."""

    @property
    def name(self) -> str:
        return self.numbering.name

    @property
    def agreement(self) -> int:
        return int(np.count_nonzero(self.agrees))

    def against(self, other: "Candidate") -> Contest:
        return Contest.of(self.agrees, other.agrees)


def numberings_to_try(usual: Sequence[str], numbers: Ints, truth: ClassTable, model: ClassTable | None) -> list[str]:
    """The usual ones first, then those that could explain a mismatch."""
    listed = truth if model is None else model
    names = [*usual, "index", "index+1"]
    if truth.ids is not None:
        names += ["id", "id+1", "id-1"]
        if max(truth.ids, default=0) > 11 and set(truth.ids) <= set(COCO_IDS.tolist()):
            names.append("coco80")
    if (len(listed) == 80 or not listed.declared) and numbers.max(initial=0) > 11:
        names.append("coco91")
    return list(dict.fromkeys(names))


def check_fixed(candidates: Sequence[Candidate], true_classes: Ints, predictions: Predictions) -> None:
    """Refuse the first numbering, which the format prescribes, if it is impossible or plainly shifted."""
    usual = candidates[0]
    best = max(candidates, key=lambda candidate: (candidate.possible, candidate.agreement))
    if not usual.possible:
        raise unknown_class(usual.numbering, predictions, best if best.possible and best.agreement else None)
    # A detector may call every cat a dog, but a shift moves every class.
    moved = set(true_classes[best.agrees & ~usual.agrees].tolist())
    plain = len(moved) > 1 or (len(usual.numbering.table) == 1 and best.agreement >= FEW_BOXES)
    if plain and best.against(usual).is_won(5) and best.agreement >= 0.5 * len(best.agrees):
        raise InputError(
            f"{predictions.origin.name}: the class numbers are shifted. Of {len(usual.agrees):,} sampled boxes that "
            f"overlap an object, {usual.agreement:,} have its class as written, and {best.agreement:,} if the numbers "
            f"are {MEANINGS[best.name]}. Pass --class-numbering {best.name} to read them so, or --class-numbering "
            f"{usual.name} to keep them."
        )


def settle_open(
    candidates: Sequence[Candidate], usual: Sequence[str], predictions: Predictions, scene_size: int
) -> tuple[Numbering, str | None]:
    """The numbering that the evidence favours where the format allows several, and a note unless it is as written."""
    possible = [candidate for candidate in candidates if candidate.possible]
    if not possible:
        raise unknown_class(candidates[0].numbering, predictions, None)
    best = max(possible, key=lambda candidate: candidate.agreement)
    rivals = [candidate for candidate in possible if candidate.name in usual and candidate is not best]
    if best.name not in usual and not all(best.against(rival).is_won(5) for rival in rivals):
        best = max(rivals, key=lambda candidate: candidate.agreement)
        rivals.remove(best)
    # A lone usual numbering needs no evidence, since the others are impossible.
    if all(best.against(rival).is_won(3) for rival in rivals) and (best.name in usual or best.agreement >= 3):
        why = f"{best.agreement:,} of {len(best.agrees):,} sampled boxes that overlap an object then have its class"
        if len(possible) == 1 and best is candidates[0]:
            return best.numbering, None
        return best.numbering, _note(best, why if best.agreement else "no other reading fits the list of classes")
    first = candidates[0]
    if scene_size < FEW_BOXES and first.possible and not best.against(first).is_won(2):
        return first.numbering, _note(first, "there are too few boxes to check that")
    choices = [f"{rival.name} ({MEANINGS[rival.name]}; {rival.agreement:,} agree)" for rival in (best, *rivals)]
    raise InputError(
        f"{predictions.origin.name}: the format leaves open what the class numbers mean, and the "
        f"{len(best.agrees):,} sampled boxes that overlap an object do not settle it. Pass --class-numbering "
        f"{' or '.join(choices)}."
    )


def _note(chosen: Candidate, why: str) -> str:
    meaning = MEANINGS[chosen.name]
    return f"The predictions' class numbers were read as {meaning}: {why}. --class-numbering overrules that."


def unknown_class(numbering: Numbering, predictions: Predictions, better: Candidate | None) -> InputError:
    unknown = ~numbering.valid
    rows = unknown[predictions.rows.label]
    place = predictions.origin.locate(int(rows.argmax())) if rows.any() else predictions.origin.name
    numbers = [predictions.classes.keys[row] for row in np.flatnonzero(unknown).tolist()]
    fix = (
        f"The numbers seem to be {MEANINGS[better.name]}: if so, pass --class-numbering {better.name}."
        if better
        else "If the model has other classes, name them with --predictions-classes; if it counts them differently, "
        f"pass --class-numbering; or drop a class with --class-map {numbers[0]}=."
    )
    return InputError(
        f"{place}: there is no class with the number {examples(numbers)}, read as {MEANINGS[numbering.name]}; "
        f"the classes are {examples(numbering.table.keys, 5) or 'none'}. {fix}"
    )
