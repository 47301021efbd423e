"""Join the classes of two inputs: by name, or by number under a given numbering."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

import numpy as np
from msgspec import Struct

from detect_eval.arrays import Ints
from detect_eval.data.inputs import ClassTable, GroundTruth, Input, find_keys, named_classes
from detect_eval.formats.class_names import class_map, class_names
from detect_eval.joining.alignment import Alignment
from detect_eval.joining.class_names import DROPPED, TrueClasses, check_rules, loosely
from detect_eval.joining.numbering import Numbering, PossibleNumberings
from detect_eval.messages import InputError, Note, Option, Text, examples, info, mention, warning


class JoinedClasses(Struct, frozen=True):
    """The evaluated classes: those of the ground truth, and then those that are only predicted."""

    names: tuple[str, ...]
    of_truth: Ints
    """For each of the ground truth's classes, its index in `names`, or `DROPPED`."""
    of_predictions: Ints
    """The same for each of the predictions' classes."""


def classes_in_use(source: Input) -> Ints:
    """Return the indices of the classes in an input's class table that have boxes."""
    if source.classes.has_boxes is not None:
        return np.flatnonzero(source.classes.has_boxes)
    if not isinstance(source, GroundTruth):
        return np.arange(len(source.classes))  # Predictions without names list only the numbers that they use.
    return np.flatnonzero(np.bincount(source.rows.label + 1, minlength=1)[1:])  # ANY_CLASS is -1.


def lacks_class_column(source: Input) -> bool:
    return "no_class_column" in source.facts


class ClassJoiner:
    """All that follows from two inputs' classes and the options, short of choosing a numbering.

    If `numberings` is not None, the predictions' classes are numbers, and `joined` needs one of those numberings.
    """

    def __init__(self, alignment: Alignment) -> None:
        self.truth, self.predictions, self.options = alignment.truth, alignment.predictions, alignment.options
        options = self.options
        self._notes: list[Note] = []
        self.rules = {} if options.class_map is None else class_map(options.class_map)
        if options.class_agnostic and not self.rules and not options.only_classes:
            self.rules = {"*": "object"}

        listed = None if options.classes is None else named_classes(class_names(options.classes))
        table, index_in_table = _named_by_list(self.truth, listed)
        self.model = listed if table is self.truth.classes else None
        """The user's names for the model's classes."""
        if options.predictions_classes is not None:
            self.model = named_classes(class_names(options.predictions_classes))
        if lacks_class_column(self.truth) and (name := self._name_for_the_only_class()):
            table = ClassTable(names=[name])
        self.true_classes = TrueClasses(table, self.rules, self.truth.rows.label)
        self.of_truth = self.true_classes.of_table[index_in_table]
        self.labelled = sorted(set(self.of_truth[classes_in_use(self.truth)].tolist()) - {DROPPED})
        """The evaluated classes that have objects."""

        self._is_stated = bool(options.class_numbering or options.predictions_classes)
        self._predicted = self.predictions.classes if self._is_stated else self._with_category_names()
        self._written = list(map(str, self._predicted.keys))
        # Names that are all digits, such as "50" for a coin, were read as numbers in the ground truth.
        names_are_digits = self.truth.labels_may_be_names and all(map(str.isdecimal, self._predicted.names or ["-"]))
        self._truth_has_names = table.names is not None or names_are_digits
        self._mapped = np.array([key in self.rules and key not in table.labels for key in self._written], np.bool_)

        self._names = self._names_without_numbering()
        self.numberings = None
        if self._names is None:
            self.numberings = PossibleNumberings(
                alignment=alignment,
                truth=table,
                model=self.model,
                true_classes=self.true_classes.of_numbers,
                mapped=self._mapped,
                has_wildcard="*" in self.rules,
            )

    def _name_for_the_only_class(self) -> str | None:
        """For ground truth without a class column, return the name of the predictions' only class, if it has one."""
        classes, used = self.predictions.classes, classes_in_use(self.predictions)
        if self.rules or lacks_class_column(self.predictions) or not len(used):
            return self.model.labels[0] if self.model and len(self.model) == 1 and not self.rules else None
        names = [classes.labels[index] for index in used.tolist()]
        if len(set(map(loosely, names))) > 1:
            raise _no_class_column_error(self.truth, names)
        if self.model is None or classes.ids is None:
            return None if classes.names is None else classes.names[used[0]]
        by_number = dict(zip(self.model.keys, self.model.labels, strict=True))
        return by_number.get(classes.ids[used[0]], self.model.labels[-1])

    def _with_category_names(self) -> ClassTable:
        """Return the predictions' classes, named by their records' `category_name` if the ground truth knows those."""
        classes, true_classes = self.predictions.classes, self.true_classes
        recorded = self.predictions.facts.get("category_names", {})
        names = {number: str(name) for number, name in recorded.items() if not str(name).isdecimal()}
        by_name = {number: index for number in names if (index := true_classes.index_of_predicted(names[number])) >= 0}
        if classes.ids is None or true_classes.table.names is None or not by_name:
            return classes
        by_id = dict(zip(true_classes.table.keys, true_classes.of_table.tolist(), strict=True))
        if differing := [names[number] for number, index in by_name.items() if index != by_id.get(number)]:
            text = (
                "The predictions' classes were taken from their category_name, since the ground truth has other ids "
                f"for {examples(differing)}. To use category_id, pass "
            )
            self._notes.append(info("category-names", text, mention("class_numbering", "id"), "."))
        return replace(classes, names=[str(recorded.get(number, number)) for number in classes.ids])

    def _names_without_numbering(self) -> list[str] | None:
        """Return a name for each of the predictions' classes, or None if that depends on the numbering."""
        table, predicted, written = self.true_classes.table, self._predicted, self._written
        if self.rules.keys() == {"*"} and self.rules["*"]:
            return list(predicted.labels)  # All classes are merged into one.
        if lacks_class_column(self.predictions):
            return self._take_the_labelled_class()
        if predicted.ids is None or (predicted.names is not None and self._truth_has_names and not self._is_stated):
            if not self._truth_has_names and len(table) and len(self.predictions):
                raise InputError(
                    f"{self.truth.origin.name}: the classes are bare numbers, and those of the predictions are names "
                    f"({examples(predicted.labels)}). Name the numbers with ",
                    Option("classes"),
                    ", such as a data.yaml.",
                    code="no-class-names",
                )
            return list(predicted.labels)
        if self._mapped.all() or (self._mapped.any() and "*" in self.rules):
            return written
        if self.model is not None:
            return None
        if len(table) == 1 and table.names and not table.declared:
            if "0" in written and predicted.numbering == "index":
                return [table.labels[0] if number == "0" else number for number in written]
            if table.ids is None and (
                written in (["0"], ["1"]) or (len(written) == 1 and lacks_class_column(self.truth))
            ):
                return list(table.labels)
        if table.ids is not None:
            return None
        if not len(table) or set(self.predictions.classes.labels) <= {*table.labels, *table.aliases}:
            return list(self.predictions.classes.labels)
        raise InputError(
            f"{self.predictions.origin.name}: the classes are bare numbers, and those of the ground truth are names "
            f"({examples(table.labels)}). Give the model's names in order with ",
            Option("classes"),
            ", such as a data.yaml.",
            code="no-class-names",
        )

    def _take_the_labelled_class(self) -> list[str]:
        """Return the name for the single class of predictions that have no class column."""
        names = list(self.true_classes.index_of)
        labelled = [names[index] for index in self.labelled] or names[:1]
        if not labelled or self._predicted.labels[0] in self.rules:
            return list(self._predicted.labels)
        if len(labelled) > 1:
            raise _no_class_column_error(self.predictions, labelled)
        return labelled

    def _names_under(self, numbering: Numbering) -> list[str]:
        names, labelled = numbering.names(), self.true_classes.of_numbers(numbering)
        # A rule for a number applies only to the predictions, so the objects of that class would all be missed.
        targets = set(map(self.true_classes.index_of_predicted, compress(self._written, self._mapped)))
        for index in np.flatnonzero(self._mapped & (labelled >= 0)).tolist():
            if labelled[index] not in targets:
                number = self._written[index]
                raise InputError(
                    f"The class map names the number {number}, which the ground truth calls {names[index]!r}, so the "
                    "rule would apply only to the predictions. Use the name, as in ",
                    Option("class_map", f"{names[index]}={self.rules[number] or ''}"),
                    ", or give the model's own names with ",
                    Option("predictions_classes"),
                    ".",
                    code="class-map-number",
                )
        return [
            number if mapped else name for number, mapped, name in zip(self._written, self._mapped, names, strict=True)
        ]

    def predicted_names(self, numbering: Numbering | None) -> list[str]:
        """Return the name of each of the predictions' classes, before the class map."""
        return self._names_under(numbering) if numbering else list(self._names or ())

    def joined(self, numbering: Numbering | None) -> JoinedClasses:
        """Return the evaluated classes."""
        index_of, used = dict(self.true_classes.index_of), self._predicted.has_boxes
        spelling_of: dict[str, str] = {}
        of_predictions = np.full(len(self._predicted), DROPPED)
        for input_class, name in enumerate(map(self.true_classes.evaluated_name, self.predicted_names(numbering))):
            if name in index_of:
                of_predictions[input_class] = index_of[name]
            elif name is not None and (used is None or used[input_class]):
                of_predictions[input_class] = index_of.setdefault(
                    spelling_of.setdefault(loosely(name), name), len(index_of)
                )
        names = tuple(index_of)
        if not self._truth_has_names and self._predicted.names and self._predicted.ids:
            # Only the predictions name the numbers, so both inputs take those names.
            name_of = dict(zip(of_predictions.tolist(), self._predicted.labels, strict=True))
            renamed = tuple(name_of.get(index, name) if name.isdecimal() else name for index, name in enumerate(names))
            names = renamed if len(set(renamed)) == len(names) else names
        return JoinedClasses(names, self.of_truth, of_predictions)

    def notes(self, numbering: Numbering | None) -> Iterator[Note]:
        """Yield the notes on how the classes were joined, and refuse options that would mislead."""
        yield from self.true_classes.notes()
        yield from self._notes
        known = {*self.true_classes.table.labels, *self.predicted_names(numbering)}
        yield from check_rules(self.rules, known.union(self.model.labels if self.model else ()))
        lacking = [source for source in (self.truth, self.predictions) if lacks_class_column(source)]
        spare = [column for source in lacking for column in source.facts["no_class_column"]]
        if len(lacking) == 2 and spare and not self.options.class_agnostic:
            text = f"Neither input has a class column, so all boxes are of one class. If {spare[0]!r} is one, pass "
            yield warning("no-class-column", text, Option("fields", f"class={spare[0]}"), ".")
        elif lacking:
            yield info("no-class-column", f"There is no class column in the {lacking[0].role}: all are one class.")
        if len(self.predictions) and not lacking:
            yield from self._check_unused_options(numbering)

    def _check_unused_options(self, numbering: Numbering | None) -> Iterator[Note]:
        """A list of names that names nothing is a mistake, unless it merely repeats the ground truth's names."""
        if self.options.class_numbering and numbering is None:
            reason = " has no effect, since the classes join by name."
            yield warning("option-without-effect", mention("class_numbering"), reason)
        if self.model is None or (numbering and numbering.table is self.model):
            return
        option = mention("classes" if self.options.predictions_classes is None else "predictions_classes")
        table, listed = self.true_classes.table, set(map(self.true_classes.evaluated_name, self.model.labels))
        if table.names is not None and not listed >= self.true_classes.index_of.keys():
            raise InputError(
                option,
                f" gives names to class numbers, and these classes have names already ({examples(table.labels)}). To "
                "evaluate some of them, pass ",
                Option("only_classes"),
                "; to rename them, ",
                Option("class_map"),
                "; and if the predictions' numbers are indices into the list, ",
                Option("class_numbering", "index"),
                ".",
                code="option-without-effect",
            )
        yield info("option-without-effect", option, " has no effect, since the classes have their names already.")


def _no_class_column_error(source: Input, other_classes: list[str]) -> InputError:
    spare = source.facts["no_class_column"]
    column: Text = (
        (" If the class is in a column, name it: ", Option("fields", f"class={spare[0]}"), ".") if spare else ""
    )
    rule = f"{other_classes[0]}=object,*=" if isinstance(source, GroundTruth) else f"object={other_classes[0]}"
    return InputError(
        f"{source.origin.name}: there is no class column, and the other input has several classes "
        f"({examples(other_classes)}). Pass ",
        Option("class_agnostic", True),
        " to take all as one, or say which class these boxes have, as in ",
        Option("class_map", rule),
        ".",
        column,
        code="no-class-column",
    )


def _named_by_list(truth: GroundTruth, listed: ClassTable | None) -> tuple[ClassTable, Ints]:
    """Return the ground truth's classes, named by the user's list if they are bare numbers; and the index of each."""
    file_classes = truth.classes
    if (
        listed is None
        or file_classes.ids is None
        or (file_classes.names is not None and not file_classes.guessed_names)
    ):
        return file_classes, np.arange(len(file_classes))
    if truth.labels_may_be_names and file_classes.numbering == "id" and set(file_classes.labels) <= set(listed.labels):
        return listed, find_keys(file_classes.labels, listed.labels)
    indices = find_keys(file_classes.ids, listed.keys)
    if file_classes.guessed_names:
        # The list that the reader found nearby may be longer than the user's list.
        unused = ~np.isin(np.arange(len(file_classes)), classes_in_use(truth))
        indices[unused & (indices < 0)] = 0
    if (indices < 0).any():
        faulty = np.flatnonzero(np.append(indices < 0, False)[truth.rows.label])
        number = file_classes.ids[truth.rows.label[faulty[0]] if len(faulty) else int(np.argmin(indices))]
        where = truth.origin.locate(int(faulty[0])) if len(faulty) else truth.origin.name
        raise InputError(
            f"{where}: class {number} has no name: ",
            Option("classes"),
            f" numbers its {len(listed):,} names from {listed.keys[0]} to {listed.keys[-1]}. Give the full list, or "
            "one that states each number, such as `names: {1: cat, 2: dog}`.",
            code="no-class-names",
        )
    return replace(listed, numbering=file_classes.numbering), indices
