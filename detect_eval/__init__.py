"""Evaluate object detectors: one matching behind the matrix, the curves, the threshold and AP.

import detect_eval as de

result = de.evaluate("instances_val.json", "results.json")
result.threshold, result.confusion_matrix().counts, result.coco["AP"]
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from detect_eval.messages import InputError as InputError
from detect_eval.version import __version__ as __version__

# Names load on first use, so that `import detect_eval` and `--help` cost next to nothing.
_HOMES = {
    "Accumulator": "accumulator",
    "Comparison": "comparison",
    "ConfusionMatrix": "metrics.matrix",
    "GroundTruth": "data.inputs",
    "Predictions": "data.inputs",
    "Result": "result",
    "Thresholds": "thresholds.stored",
    "compare": "comparison",
    "evaluate": "evaluation",
    "latex_table": "text.paper",
    "markdown_table": "text.paper",
    "methods_sentence": "text.paper",
    "read_ground_truth": "formats",
    "read_predictions": "formats",
    "read_thresholds": "thresholds.stored",
}
__all__ = ["InputError", "plots", *_HOMES]

if TYPE_CHECKING:
    from detect_eval import plots as plots
    from detect_eval.accumulator import Accumulator as Accumulator
    from detect_eval.comparison import Comparison as Comparison
    from detect_eval.comparison import compare as compare
    from detect_eval.data.inputs import GroundTruth as GroundTruth
    from detect_eval.data.inputs import Predictions as Predictions
    from detect_eval.evaluation import evaluate as evaluate
    from detect_eval.formats import read_ground_truth as read_ground_truth
    from detect_eval.formats import read_predictions as read_predictions
    from detect_eval.metrics.matrix import ConfusionMatrix as ConfusionMatrix
    from detect_eval.result import Result as Result
    from detect_eval.text.paper import latex_table as latex_table
    from detect_eval.text.paper import markdown_table as markdown_table
    from detect_eval.text.paper import methods_sentence as methods_sentence
    from detect_eval.thresholds.stored import Thresholds as Thresholds
    from detect_eval.thresholds.stored import read_thresholds as read_thresholds


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("detect_eval.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'detect_eval' has no attribute {name!r}")
    return getattr(import_module(f"detect_eval.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
