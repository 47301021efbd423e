"""Text to paste into a paper, for one detector or for a comparison."""

from detect_eval.comparison import Comparison
from detect_eval.errors import InputError
from detect_eval.report.class_table import class_table
from detect_eval.report.comparison import comparison_methods, model_table
from detect_eval.report.markup.latex import latex
from detect_eval.report.markup.markdown import markdown
from detect_eval.report.markup.table import Table
from detect_eval.report.methods import result_methods
from detect_eval.result import Result


def latex_table(evaluated: Result | Comparison) -> str:
    """A booktabs table with its caption: a result's classes, or a comparison's models with the best values in bold."""
    return latex(_table(evaluated))


def markdown_table(evaluated: Result | Comparison) -> str:
    """The same table as `latex_table`, in Markdown."""
    return markdown(_table(evaluated))


def methods_sentence(evaluated: Result | Comparison) -> str:
    """How the numbers were made: the version, the matching rule, the IoU, the threshold and the kind of AP."""
    return comparison_methods(evaluated) if isinstance(evaluated, Comparison) else result_methods(_result(evaluated))


def _table(evaluated: Result | Comparison) -> Table:
    return model_table(evaluated) if isinstance(evaluated, Comparison) else class_table(_result(evaluated))


def _result(evaluated: object) -> Result:
    if not isinstance(evaluated, Result):
        raise InputError(f"Pass what `evaluate` or `compare` returned, not a {type(evaluated).__name__}.")
    return evaluated
