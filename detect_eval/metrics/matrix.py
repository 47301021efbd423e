"""The confusion matrix: rows are predictions, columns are ground truth, background is last."""

import reprlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Floats, Ints, ratio
from detect_eval.frozen import Frozen, read_only
from detect_eval.matching.lanes import Matching
from detect_eval.matching.second_pass import Assignment
from detect_eval.messages import InputError
from detect_eval.metrics.counts import ClassCounts
from detect_eval.plain import data_frame

if TYPE_CHECKING:
    import pandas as pd

_MAX_ROWS_IN_REPR = 30


class Cell(NamedTuple):
    """A cell of the matrix, by class names. None is the background, since a class may be named "background"."""

    predicted: str | None
    """The row's class."""
    truth: str | None
    """The column's class."""
    boxes: int
    """The number of boxes in the cell."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ConfusionMatrix(Frozen):
    """Counts of predicted class (rows) against true class (columns). Only the non-zero cells are stored.

    Get one from `Result.confusion_matrix`, `from_counts` or `from_labels`.

    Examples
    --------
    >>> matrix = ConfusionMatrix.from_labels(truth=["cat", "cat", "dog"], predicted=["cat", "dog", "dog"])
    >>> matrix.counts.tolist()
    [[1, 0], [1, 1]]
    >>> matrix.per_class.recall.tolist()
    [0.5, 1.0]
    """

    classes: tuple[str, ...]
    """The names of the rows and columns, without the background."""
    has_background: bool
    """If true, the last column holds false alarms, the last row holds missed objects, and the corner is 0."""
    rows: Ints
    """The row of each non-zero cell."""
    columns: Ints
    """The column of each non-zero cell."""
    values: Ints
    """The count in each non-zero cell."""
    threshold: float | Floats | None = None
    """The confidence threshold, or one per class. None if none was applied."""
    iou: float | None = None
    """The IoU threshold for a match. None for a classifier's matrix."""

    @classmethod
    def from_counts(
        cls, counts: ArrayLike, classes: Sequence[str] | None = None, *, has_background: bool = False
    ) -> "ConfusionMatrix":
        """Make a matrix from a square table of counts.

        Parameters
        ----------
        counts : array-like of shape (size, size)
            Rows are predictions and columns are ground truth. scikit-learn's matrix is the transpose.
        classes : sequence of str, optional
            The class names, without the background. By default "0", "1" and so on.
        has_background : bool, default False
            Whether the last row and column are the background.

        Returns
        -------
        ConfusionMatrix
        """
        try:
            table = np.asarray(counts, np.float64)
        except (TypeError, ValueError):
            raise _invalid_counts("The counts must be a square table of numbers, with rows of equal length.") from None
        if table.ndim != 2 or table.shape[0] != table.shape[1] or len(table) < has_background:
            raise _invalid_counts(f"The counts must be a square table, not one of shape {table.shape}.")
        if not np.all(np.isfinite(table) & (table >= 0) & (table == np.floor(table))):
            raise _invalid_counts("The counts must be non-negative whole numbers. Pass counts, not proportions.")
        if has_background and table[-1, -1]:
            raise _invalid_counts("The background corner must be 0: true negatives are not counted in detection.")
        class_count = len(table) - has_background
        names = _distinct_names(range(class_count) if classes is None else classes)
        if len(names) != class_count:
            raise InputError(
                f"The table has {class_count} classes but `classes` has {len(names)} names. Give one for each class.",
                code="invalid-class-names",
            )
        rows, columns = np.nonzero(table)
        values = table[rows, columns].astype(np.int64)
        return cls(classes=names, has_background=has_background, rows=rows, columns=columns, values=values)

    @classmethod
    def from_labels(
        cls, truth: ArrayLike, predicted: ArrayLike, classes: Sequence[Any] | None = None
    ) -> "ConfusionMatrix":
        """Make a matrix from a classifier's true and predicted labels.

        Parameters
        ----------
        truth, predicted : array-like of shape (samples,)
            The labels, all text or all numbers.
        classes : sequence, optional
            The labels in the order of the rows and columns. By default they are sorted.

        Returns
        -------
        ConfusionMatrix
            It has no background.
        """
        # As objects, so that NumPy turns no number or missing label into text.
        truth, predicted = np.asarray(truth, object), np.asarray(predicted, object)
        if truth.ndim != 1 or truth.shape != predicted.shape:
            shapes = f"{truth.shape} and {predicted.shape}"
            raise _invalid_labels(f"The labels must be two lists of the same length, not of shapes {shapes}.")
        labels = truth.tolist() + predicted.tolist()
        try:
            order = sorted(set(labels)) if classes is None else list(classes)
            index_of = {label: index for index, label in enumerate(order)}
            indices = np.array([index_of[label] for label in labels], np.int64)
        except TypeError:
            raise _invalid_labels("The labels must be all text or all numbers, with none missing.") from None
        except KeyError as error:
            raise InputError(
                f"The label {error} is not in `classes`. Add it, or leave `classes` out.", code="unknown-class"
            ) from None
        if any(label != label for label in order):
            raise _invalid_labels("A label is NaN. Remove the rows with no label.")
        columns, rows = np.split(indices, 2)
        return cls.tally(rows, columns, classes=_distinct_names(order), has_background=False)

    @classmethod
    def tally(cls, rows: Ints, columns: Ints, *, classes: tuple[str, ...], **rest: Any) -> "ConfusionMatrix":
        """Make a matrix from the row and column index of each box. Other keywords set the remaining fields."""
        side = len(classes) + 1
        cell, values = np.unique(rows.astype(np.int64) * side + columns, return_counts=True)
        return cls(classes=classes, rows=cell // side, columns=cell % side, values=values, **rest)

    @property
    def size(self) -> int:
        """The number of rows, and of columns."""
        return len(self.classes) + self.has_background

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each row and column: the classes, then the background if there is one."""
        return (*self.classes, background_name(self.classes)) if self.has_background else self.classes

    @property
    def total(self) -> int:
        """The sum of all cells."""
        return int(self.values.sum())

    @cached_property
    def counts(self) -> Ints:
        """The dense table, of shape (size, size)."""
        table = np.zeros((self.size, self.size), np.int64)
        table[self.rows, self.columns] = self.values
        return read_only(table)

    def normalised(self, by: Literal["column", "row"] = "column") -> Floats:
        """Return the table as proportions.

        Parameters
        ----------
        by : {"column", "row"}, default "column"
            What sums to 1. By column the diagonal is recall, and by row it is precision.

        Returns
        -------
        ndarray of shape (size, size)
            An empty column (or row) is NaN throughout.
        """
        if by not in ("column", "row"):
            raise InputError(f"A matrix is normalised by 'column' or by 'row', not by {by!r}.", code="invalid-option")
        return ratio(self.counts, self.counts.sum(axis=0 if by == "column" else 1, keepdims=True))

    def to_pandas(self) -> "pd.DataFrame":
        """Return the counts as a data frame. This needs pandas.

        Returns
        -------
        pandas.DataFrame of shape (size, size)
            The index ("predicted") and the columns ("truth") hold `names`, so `frame.loc["dog", "cat"]` is the number
            of cats that were predicted as dogs.
        """
        frame = data_frame(self.counts, self.names, "predicted")
        frame.columns = frame.index.rename("truth")
        return frame

    def cells(self) -> list[Cell]:
        """Return the non-zero cells, row by row."""
        names = (*self.classes, None)
        numbers = zip(self.rows.tolist(), self.columns.tolist(), self.values.tolist(), strict=True)
        return [Cell(names[row], names[column], value) for row, column, value in numbers]

    def largest_confusions(self, most: int | None = None) -> list[Cell]:
        """Return the cells where one class was predicted as another, largest first; at most `most` of them."""
        confused = np.flatnonzero(
            (self.rows != self.columns) & (np.maximum(self.rows, self.columns) < len(self.classes))
        )
        largest = confused[np.argsort(-self.values[confused], kind="stable")][:most]
        return [Cell(self.classes[self.rows[i]], self.classes[self.columns[i]], int(self.values[i])) for i in largest]

    @cached_property
    def per_class(self) -> ClassCounts:
        """Each class against the rest: TP is its diagonal cell, FP the rest of its row, FN the rest of its column."""

        def sums(index: Ints, values: Ints) -> Ints:
            return np.bincount(index, values, minlength=self.size)[: len(self.classes)].astype(np.int64)

        tp = sums(self.rows, self.values * (self.rows == self.columns))
        return ClassCounts(tp, sums(self.rows, self.values) - tp, sums(self.columns, self.values) - tp)

    @property
    def true_negatives(self) -> Ints:
        """Per class, the sum of the cells in neither its row nor its column.

        With a background these are the other classes' TPs, confusions, false alarms and missed objects. Empty parts
        of an image are not counted, so specificity and accuracy only say how well classes are told apart.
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
        """Per class, (TP + TN) / total."""
        return ratio(self.per_class.tp + self.true_negatives, self.total)

    def two_by_two(self, name: str) -> Ints:
        """Return the named class against the rest, with predictions in rows: `[[TP, FP], [FN, TN]]`."""
        if name not in self.classes:
            raise InputError(
                f"There is no class {name!r}. The matrix's `classes` lists the names.", code="unknown-class"
            )
        index, counts = self.classes.index(name), self.per_class
        return np.array([[counts.tp[index], counts.fp[index]], [counts.fn[index], self.true_negatives[index]]])

    def __repr__(self) -> str:
        names = [*self.classes, "(background)"][: self.size]
        head = f"<ConfusionMatrix: predictions in rows, ground truth in columns, of {reprlib.repr(names)}>"
        return f"{head}\n{self.counts}" if self.size <= _MAX_ROWS_IN_REPR else head

    def _repr_html_(self) -> str:
        # Presentation sits above this module and loads only when a notebook asks for it.
        from detect_eval.text.paper import matrix_html

        return matrix_html(self)


def detection_matrix(matching: Matching, assignment: Assignment, threshold: float | Floats | None) -> ConfusionMatrix:
    """Return the matrix, with background, that counts the outcome of each box."""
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


def background_name(classes: Collection[str]) -> str:
    """Return "background", in as many brackets as it takes to differ from every class name."""
    taken, name = {name.strip().casefold() for name in classes}, "background"
    while name in taken:
        name = f"({name})"
    return name


def _distinct_names(labels: Sequence[Any]) -> tuple[str, ...]:
    names = tuple(str(label) for label in labels)
    if len(set(names)) < len(names):
        raise InputError("Two classes have the same name. Give each its own.", code="invalid-class-names")
    return names


def _invalid_counts(text: str) -> InputError:
    return InputError(text, code="invalid-counts")


def _invalid_labels(text: str) -> InputError:
    return InputError(text, code="invalid-labels")
