"""Check what a figure is asked to draw."""

from collections.abc import Mapping

from detect_eval.messages import InputError
from detect_eval.metrics.matrix import ConfusionMatrix
from detect_eval.result import Result
from detect_eval.text.methods import matrix_point


def checked(result: object) -> Result:
    if not isinstance(result, Result):
        raise InputError(f"This figure takes the Result of `evaluate`, not {type(result).__name__}.")
    return result


def matrix_of(source: object, threshold: float | Mapping[str, float] | None) -> tuple[ConfusionMatrix, str]:
    """The matrix to draw, and the sentence on its operating point."""
    if isinstance(source, Result):
        matrix = source.confusion_matrix(threshold)
        return matrix, matrix_point(matrix, source)
    if not isinstance(source, ConfusionMatrix):
        raise InputError(
            f"This figure takes a Result or a ConfusionMatrix, not {type(source).__name__}. "
            "ConfusionMatrix.from_counts makes one from a table."
        )
    if threshold is not None:
        raise InputError("A ConfusionMatrix is already counted. For another threshold, pass the Result.")
    return source, matrix_point(source, None)
