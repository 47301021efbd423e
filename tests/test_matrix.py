"""Metrics from a matrix, with and without a background."""

import numpy as np
import pytest
from sklearn import metrics

from detect_eval import ConfusionMatrix
from tests.command import refused


def test_four_classes_without_background():
    matrix = ConfusionMatrix.from_counts([[2, 3, 1, 0], [0, 5, 0, 0], [1, 1, 5, 0], [0, 0, 0, 6]], "ABCD")
    counts = matrix.per_class
    assert (counts.fp.tolist(), counts.fn.tolist(), matrix.accuracy) == ([4, 0, 2, 0], [1, 4, 1, 0], 0.75)
    assert (round(counts.mean.precision, 4), round(counts.mean.recall, 4)) == (0.7619, 0.7639)
    assert (matrix.specificity[0], matrix.class_accuracy[0]) == (17 / 21, 19 / 24)
    assert matrix.two_by_two("A").tolist() == [[2, 4], [1, 17]]
    assert "[1 1 5 0]" in str(matrix)
    assert matrix.largest_confusions(1) == [("A", "B", 3)]


def test_true_negatives_with_a_background_are_the_other_classes_boxes():
    matrix = ConfusionMatrix.from_counts([[5, 1, 2], [0, 7, 3], [4, 6, 0]], ["a", "background"], has_background=True)
    assert matrix.two_by_two("a").tolist() == [[5, 3], [4, 16]]
    assert {("background", None, 3), (None, "background", 6)} <= set(matrix.cells())


def test_labels_give_what_scikit_learn_gives():
    truth, predicted = np.random.default_rng(0).integers(5, size=(2, 300))
    matrix = ConfusionMatrix.from_labels(truth, predicted)
    assert np.array_equal(matrix.counts.T, metrics.confusion_matrix(truth, predicted))
    np.testing.assert_allclose(matrix.normalised().T, metrics.confusion_matrix(truth, predicted, normalize="true"))
    np.testing.assert_allclose(matrix.normalised("row").T, metrics.confusion_matrix(truth, predicted, normalize="pred"))
    np.testing.assert_allclose(matrix.per_class.fbeta(2), metrics.fbeta_score(truth, predicted, beta=2, average=None))
    assert matrix.per_class.mean.f1 == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    assert matrix.accuracy == metrics.accuracy_score(truth, predicted)


def test_an_empty_column_is_undefined():
    matrix = ConfusionMatrix.from_labels(["a"], ["b"], classes=["b", "a"])
    np.testing.assert_equal(matrix.normalised(), [[np.nan, 1], [np.nan, 0]])


def test_to_pandas_has_predictions_in_rows_and_a_background_that_no_class_is_named():
    matrix = ConfusionMatrix.from_counts([[5, 1, 2], [0, 7, 3], [4, 6, 0]], ["a", "background"], has_background=True)
    frame = matrix.to_pandas()
    assert (frame.index.name, frame.columns.name) == ("predicted", "truth")
    assert list(frame.index) == list(frame.columns) == ["a", "background", "(background)"]
    assert frame.loc["a", "background"] == 1
    frame.loc["a", "a"] = 0
    assert matrix.counts[0, 0] == 5
    assert ConfusionMatrix.from_labels(["a", "b"], ["a", "a"]).to_pandas().to_numpy().tolist() == [[1, 1], [0, 0]]


@pytest.mark.parametrize(
    ("make", "code"),
    [
        (lambda: ConfusionMatrix.from_counts([[1, 2, 3], [4, 5, 6]]), "invalid-counts"),
        (lambda: ConfusionMatrix.from_counts([[1, 2], [4]]), "invalid-counts"),
        (lambda: ConfusionMatrix.from_counts([[0.5, 0.5], [0.5, 0.5]]), "invalid-counts"),
        (lambda: ConfusionMatrix.from_counts([[1, 2], [3, 4]], has_background=True), "invalid-counts"),
        (lambda: ConfusionMatrix.from_counts([[1, 2], [3, 4]], ["a"]), "invalid-class-names"),
        (lambda: ConfusionMatrix.from_counts([[1, 2], [3, 4]], ["a", "a"]), "invalid-class-names"),
        (lambda: ConfusionMatrix.from_labels([1, 2], [1]), "invalid-labels"),
        (lambda: ConfusionMatrix.from_labels([1, 2], ["1", "2"]), "invalid-labels"),
        (lambda: ConfusionMatrix.from_labels(["a", np.nan], ["a", "a"]), "invalid-labels"),
        (lambda: ConfusionMatrix.from_labels([[1], [1, 2]], [1, 2]), "invalid-labels"),
        (lambda: ConfusionMatrix.from_labels([1, np.nan], [1, 1]), "invalid-labels"),
        (lambda: ConfusionMatrix.from_labels(["a"], ["b"], ["a"]), "unknown-class"),
    ],
)
def test_bad_input_is_refused(make, code):
    with refused(code=code):
        make()
