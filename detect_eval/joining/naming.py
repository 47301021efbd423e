"""Find the name behind each of the predictions' class numbers."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from detect_eval.arrays import Bools, Ints
from detect_eval.data.inputs import ClassTable, Predictions
from detect_eval.errors import InputError
from detect_eval.joining.numbering import (
    Candidate,
    Numbering,
    check_fixed,
    numberings_to_try,
    settle_open,
    unknown_class,
)
from detect_eval.joining.true_classes import TrueClasses
from detect_eval.wording import examples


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
