"""The ways in which the predictions' class numbers may refer to a list of classes."""

from collections.abc import Callable, Sequence
from typing import Literal, Self, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from detect_eval.arrays import Bools, Ints
from detect_eval.data.inputs import ClassTable, find_integers, find_keys
from detect_eval.joining.alignment import Alignment
from detect_eval.messages import Option

COCO_IDS = np.delete(np.arange(91), [0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83])
"""The ids of COCO's 80 classes, which are those that they had among the 91 first planned."""
_LAST_CONSECUTIVE_COCO_ID = 11
_NO_ID = -(2**62)
MEANINGS = {
    "id": "the ground truth's class ids",
    "index": "class indices from 0",
    "index+1": "class indices from 1",
    "coco91": "COCO's ids from 1 to 90",
    "coco80": "indices of COCO's 80 classes",
    "id+1": "the ground truth's class ids plus 1",
    "id-1": "the ground truth's class ids minus 1",
    "name": "the classes' names",
}
_ID_OFFSETS = {"id": 0, "id+1": 1, "id-1": -1}

Basis: TypeAlias = Literal["stated", "rule", "default", "none"]
"""What speaks for the first of some numberings: the user, a format's rule, a documented default, or nothing."""


class Numbering(Struct, frozen=True):
    """One meaning of the predictions' class numbers. The arrays have an entry for each distinct number."""

    name: str
    table: ClassTable
    """The classes that the numbers refer to."""
    ids: Ints
    """The id in `table` that each number stands for."""
    indices: Ints
    """Each id's index in `table`; -1 where it is absent."""
    valid: Bools
    """Whether the id is in the table, or may stand for a class that the table need not list."""

    @classmethod
    def of(cls, name: str, numbers: Ints, truth: ClassTable, model: ClassTable | None) -> Self:
        """Interpret the numbers in the way that `name` says. `model` holds the user's names for the model's classes."""
        refers_to_truth = name in (*_ID_OFFSETS, "coco80", "name") and truth.ids is not None
        table = truth if model is None or (refers_to_truth and model.counts_from_zero) else model
        known = np.arange(len(table)) if table.ids is None else np.array(table.ids, np.int64)
        if name in _ID_OFFSETS:
            ids = numbers - _ID_OFFSETS[name]
        elif name == "name":
            ids = _ids_at(known, find_keys(list(map(str, numbers.tolist())), table.labels))
        elif name == "coco80":
            ids = _ids_at(COCO_IDS, numbers)
        else:
            index = find_integers(numbers, COCO_IDS) if name == "coco91" else numbers - int(name == "index+1")
            ids = _ids_at(known, index) if table.declared else index
        indices = find_integers(ids, known)
        unlisted = np.isin(ids, list(table.parents)) if table.declared else (ids >= 0) | (ids == numbers)
        return cls(name, table, ids, indices, (indices >= 0) | unlisted)

    @property
    def option(self) -> Option:
        return Option("class_numbering", self.name)

    @property
    def assumption(self) -> str:
        return f"the predictions' class numbers are {MEANINGS[self.name]}"

    def names(self) -> list[str]:
        """Return the name of the class behind each number, or its id if it has none."""
        labels, parents = self.table.labels, self.table.parents
        return [
            labels[index] if index >= 0 else f"{parents[id_]} ({id_})" if id_ in parents else str(id_)
            for index, id_ in zip(self.indices.tolist(), self.ids.tolist(), strict=True)
        ]


def _ids_at(ids: Ints, index: Ints) -> Ints:
    """Return `ids[index]`, with `_NO_ID` where the index is out of range."""
    return np.append(ids, _NO_ID)[np.where((index >= 0) & (index < len(ids)), index, -1)]


class PossibleNumberings(Struct, frozen=True, kw_only=True):
    """The numberings that the formats, the options and the numbers themselves allow."""

    alignment: Alignment
    truth: ClassTable
    model: ClassTable | None
    """The user's names for the model's classes."""
    true_classes: Callable[[Numbering], Ints]
    """Gives the evaluated class behind each number; negative if the ground truth lacks it."""
    mapped: Bools
    """For each number, whether the class map has a rule for the number itself."""
    has_wildcard: bool
    """Whether the class map has a rule for `*`, which covers numbers that are no class of the ground truth."""

    @property
    def _numbers(self) -> Ints:
        return np.array(self.alignment.predictions.classes.ids, np.int64)

    def named(self, name: str) -> Numbering:
        """Return the numbering with this name, whether or not it is valid for every number."""
        numbering = Numbering.of(name, self._numbers, self.truth, self.model)
        return replace(numbering, valid=numbering.valid | self.mapped)

    def by_convention(self) -> tuple[list[str], Basis]:
        """Return the names of the numberings that such files have, the likeliest first, and the basis of the first."""
        predictions, options = self.alignment.predictions, self.alignment.options
        truth, model, written_as = self.truth, self.model, predictions.classes.numbering
        if options.class_numbering:
            return [options.class_numbering], "stated"
        # Ultralytics' predictions.json does not use the numbers of its own `model.names`.
        if model is not None and isinstance(options.predictions_classes, dict) and written_as != "ultralytics":
            return ["index" if model.counts_from_zero else "id"], "stated"

        has_ids = truth.ids is not None and truth.numbering == "id"
        as_ids = ["id"] if has_ids else []
        as_ids_without_list = as_ids if model is None else []
        if truth.ids and predictions.labels_may_be_names and set(predictions.classes.labels) <= set(truth.names or ()):
            return ["name", *as_ids, "index"], "default"
        listed = model or truth
        if listed.declared and not listed.counts_from_zero and not as_ids_without_list:
            return ["id", "index"], "default"  # The user's file gives each name a number.
        if written_as == "index":
            return ["index", *as_ids_without_list], "rule" if predictions.format == "yolo" else "default"

        by_image_id = self.alignment.pairing.by in ("id", "position")
        in_memory = predictions.format == "memory"
        if model is None and truth.ids is not None and written_as == "id":
            is_coco_pair = has_ids and by_image_id
            if is_coco_pair or (in_memory and (by_image_id or predictions.images.complete)):
                return ["id"], "rule"
        as_indices = ["index", "index+1", *self._coco_numberings()]
        if written_as == "ultralytics":
            return ["index+1", *as_indices, *as_ids], "default"  # It has counted from 1 since it writes file names.
        if options.predictions_classes is None and ((has_ids and by_image_id) or (in_memory and model is None)):
            return ["id", *as_indices], "default"
        return [*as_ids_without_list, *as_indices], "none"

    def _coco_numberings(self) -> list[str]:
        """Return those of COCO's two numberings that the list of classes allows."""
        listed, ids = self.model or self.truth, self.truth.ids or ()
        names = []
        if len(listed) == len(COCO_IDS) if listed.declared else max(ids, default=0) < len(COCO_IDS):
            names.append("coco91")
        if max(ids, default=0) > _LAST_CONSECUTIVE_COCO_ID and set(ids) <= set(COCO_IDS.tolist()):
            names.append("coco80")
        return names

    def _valid(self, names: Sequence[str]) -> list[Numbering]:
        """Return the numberings under which every number is a class. Of those with equal results, keep the first."""
        numberings = list(map(self.named, dict.fromkeys(names)))
        any_is_valid = any(numbering.valid.all() for numbering in numberings)
        by_result: dict[bytes, Numbering] = {}
        for numbering in numberings:
            if numbering.valid.all() or (self.has_wildcard and (numbering.name == "id" or not any_is_valid)):
                by_result.setdefault(self.true_classes(numbering).tobytes(), numbering)
        return list(by_result.values())

    def candidates(self) -> tuple[list[Numbering], Basis]:
        """Return the valid numberings to choose from, and the basis of the first. A rule holds while it is valid."""
        names, basis = self.by_convention()
        valid = self._valid(names)
        if not valid or valid[0].name != names[0]:
            basis = "none"
        return valid[:1] if basis in ("stated", "rule") else valid, basis

    def all_valid(self) -> list[Numbering]:
        """Return every valid numbering, whether or not such files usually have it."""
        names = ["index", "index+1", *(_ID_OFFSETS if self.truth.ids is not None else ())]
        is_beyond_80 = self._numbers.max(initial=0) > len(COCO_IDS)
        return self._valid([*self._coco_numberings(), *names] if is_beyond_80 else [*names, *self._coco_numberings()])
