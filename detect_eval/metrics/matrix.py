"""The confusion matrix: rows are predictions, columns are ground truth, background is last."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Floats, Ints, ratio
from detect_eval.frozen import Frozen, read_only
from detect_eval.matching.lanes import Matching
from detect_eval.matching.second_pass import Assignment
from detect_eval.messages import InputError
from detect_eval.metrics.counts import ClassCounts

_MOST_CLASSES_SHOWN = 30


class Cell(NamedTuple):
    """A cell of the matrix by class names. None is the background, since a class may be named "background"."""

    predicted: str | None
    """The row's class."""
    truth: str | None
    """The column's class."""
    boxes: int
    """How many it counts."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ConfusionMatrix(Frozen):
    """Counts of predicted class against true class. Only the non-zero cells are stored.

    >>> matrix = ConfusionMatrix.from_labels(truth=["cat", "cat", "dog"], predicted=["cat", "dog", "dog"])
    >>> matrix.counts.tolist()
    [[1, 0], [1, 1]]
    >>> matrix.per_class.recall.tolist()
    [0.5, 1.0]
    """

    classes: tuple[str, ...]
    """The names of the rows and columns, without the background."""
    has_background: bool
    """If so, the last column holds false alarms, the last row holds misses, and the corner is 0."""
    rows: Ints
    """Per non-zero cell, its row."""
    columns: Ints
    """Its column."""
    values: Ints
    """Its count."""
    threshold: float | Floats | None = None
    """The confidence threshold, or one per class. None where none was applied."""
    iou: float | None = None
    """The least IoU of a match. None for a classifier's matrix."""

    @classmethod
    def from_counts(
        cls, counts: ArrayLike, classes: Sequence[str] | None = None, *, has_background: bool = False
    ) -> "ConfusionMatrix":
        """From a square table whose rows are predictions (scikit-learn's is the transpose)."""
        try:
            table = np.asarray(counts, np.float64)
        except (TypeError, ValueError):
            raise InputError("The counts must be a square table of numbers, with rows of equal length.") from None
        if table.ndim != 2 or table.shape[0] != table.shape[1] or len(table) < has_background:
            raise InputError(f"The counts must be a square table, not one of shape {table.shape}.")
        if not np.all(np.isfinite(table) & (table >= 0) & (table == np.floor(table))):
            raise InputError("The counts must be whole numbers, none negative. Pass counts, not shares.")
        if has_background and table[-1, -1]:
            raise InputError("The background corner must be 0: background that nobody predicted is not counted.")
        size = len(table) - has_background
        names = _names(range(size) if classes is None else classes)
        if len(names) != size:
            raise InputError(f"The table has {size} classes but there are {len(names)} names. Give one name a class.")
        rows, columns = np.nonzero(table)
        values = table[rows, columns].astype(np.int64)
        return cls(classes=names, has_background=has_background, rows=rows, columns=columns, values=values)

    @classmethod
    def from_labels(
        cls, truth: ArrayLike, predicted: ArrayLike, classes: Sequence[Any] | None = None
    ) -> "ConfusionMatrix":
        """From a classifier's two label lists. `classes` gives the labels' order; by default they are sorted."""
        # As objects, so that NumPy turns no number or missing label into text.
        true, guessed = np.asarray(truth, object), np.asarray(predicted, object)
        if true.ndim != 1 or true.shape != guessed.shape:
            raise InputError(
                f"The labels must be two lists of one length, not of shapes {true.shape}, {guessed.shape}."
            )
        labels = true.tolist() + guessed.tolist()
        try:
            order = sorted(set(labels)) if classes is None else list(classes)
            number = {label: index for index, label in enumerate(order)}
            index = np.array([number[label] for label in labels], np.int64)
        except TypeError:
            raise InputError("The labels must be all text or all numbers, with none missing.") from None
        except KeyError as error:
            raise InputError(f"The label {error} is not in `classes`. Add it, or leave `classes` out.") from None
        if any(label != label for label in order):
            raise InputError("A label is NaN. Remove the rows with no label.")
        return cls.tally(index[len(true) :], index[: len(true)], classes=_names(order), has_background=False)

    @classmethod
    def tally(cls, rows: Ints, columns: Ints, *, classes: tuple[str, ...], **rest: Any) -> "ConfusionMatrix":
        """From the row and the column of each counted box."""
        side = len(classes) + 1
        cell, values = np.unique(rows.astype(np.int64) * side + columns, return_counts=True)
        return cls(classes=classes, rows=cell // side, columns=cell % side, values=values, **rest)

    @property
    def size(self) -> int:
        """The number of rows, and of columns."""
        return len(self.classes) + self.has_background

    @property
    def total(self) -> int:
        """The sum of all cells."""
        return int(self.values.sum())

    @cached_property
    def counts(self) -> Ints:
        """The whole table: (K + 1, K + 1) with a background, else (K, K)."""
        table = np.zeros((self.size, self.size), np.int64)
        table[self.rows, self.columns] = self.values
        return read_only(table)

    def normalised(self, by: Literal["column", "row"] = "column") -> Floats:
        """The table with each column (or row) summing to 1; NaN throughout an empty one."""
        if by not in ("column", "row"):
            raise InputError(f"A matrix is normalised by 'column' or by 'row', not by {by!r}.")
        return ratio(self.counts, self.counts.sum(axis=0 if by == "column" else 1, keepdims=True))

    def cells(self) -> list[Cell]:
        """The non-zero cells, row by row."""
        names = (*self.classes, None)
        numbers = zip(self.rows.tolist(), self.columns.tolist(), self.values.tolist(), strict=True)
        return [Cell(names[row], names[column], value) for row, column, value in numbers]

    def largest_confusions(self, most: int | None = None) -> list[Cell]:
        """Cells where one class was taken for another, largest first."""
        confused = np.flatnonzero(
            (self.rows != self.columns) & (np.maximum(self.rows, self.columns) < len(self.classes))
        )
        largest = confused[np.argsort(-self.values[confused], kind="stable")][:most]
        return [Cell(self.classes[self.rows[i]], self.classes[self.columns[i]], int(self.values[i])) for i in largest]

    @cached_property
    def per_class(self) -> ClassCounts:
        """One class against the rest: TP is its diagonal cell, FP the rest of its row, FN the rest of its column."""

        def sums(index: Ints, values: Ints) -> Ints:
            return np.bincount(index, values, minlength=self.size)[: len(self.classes)].astype(np.int64)

        tp = sums(self.rows, self.values * (self.rows == self.columns))
        return ClassCounts(tp, sums(self.rows, self.values) - tp, sums(self.columns, self.values) - tp)

    @property
    def true_negatives(self) -> Ints:
        """Per class, all that is in neither its row nor its column.

        With a background these are the other classes' hits, confusions, false alarms and misses. Empty parts of an
        image are not counted, so specificity and accuracy say how well classes are told apart, and no more.
        """
        return self.total - self.per_class.objects - self.per_class.fp

    @property
    def specificity(self) -> Floats:
        """Per class, TN / (TN + FP)."""
        return ratio(self.true_negatives, self.true_negatives + self.per_class.fp)

    @property
    def accuracy(self) -> float:
        """The diagonal's share of the whole matrix."""
        return float(ratio(self.per_class.tp.sum(), self.total))

    @property
    def class_accuracy(self) -> Floats:
        """Per class, (TP + TN) / everything."""
        return ratio(self.per_class.tp + self.true_negatives, self.total)

    def two_by_two(self, name: str) -> Ints:
        """One class against the rest, predictions in rows: `[[TP, FP], [FN, TN]]`."""
        if name not in self.classes:
            raise InputError(f"There is no class {name!r}. The matrix's `classes` lists the names.")
        index, counts = self.classes.index(name), self.per_class
        return np.array([[counts.tp[index], counts.fp[index]], [counts.fn[index], self.true_negatives[index]]])

    def __repr__(self) -> str:
        names = [*self.classes, "(background)"][: self.size]
        head = f"<ConfusionMatrix: predictions in rows, ground truth in columns, of {reprlib.repr(names)}>"
        return f"{head}\n{self.counts}" if self.size <= _MOST_CLASSES_SHOWN else head

    def _repr_html_(self) -> str:
        # Presentation sits above this module and loads only when a notebook asks for it.
        from detect_eval.text.paper import matrix_html

        return matrix_html(self)


def detection_matrix(matching: Matching, assignment: Assignment, threshold: float | Floats | None) -> ConfusionMatrix:
    """The matrix, with background, of what became of each box."""
    background = len(matching.classes)
    paired = (assignment.true_positives, assignment.confusions)
    predicted = matching.label.take(np.concatenate([*(p.prediction for p in paired), assignment.false_alarms]))
    true = matching.object_label.take(np.concatenate([p.object for p in paired]))
    missed = matching.object_label.take(assignment.missed)
    return ConfusionMatrix.tally(
        np.concatenate([predicted, np.full(len(missed), background)]),
        np.concatenate([true, np.full(len(assignment.false_alarms), background), missed]),
        classes=matching.classes,
        has_background=True,
        threshold=threshold,
        iou=matching.options.iou,
    )


def _names(labels: Sequence[Any]) -> tuple[str, ...]:
    names = tuple(str(label) for label in labels)
    if len(set(names)) < len(names):
        raise InputError("Two classes have the same name. Give each its own.")
    return names
