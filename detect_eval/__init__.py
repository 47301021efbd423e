"""Evaluate object detectors: one matching behind the matrix, the curves, the threshold and AP.

import detect_eval as de

result = de.evaluate("instances_val.json", "results.json")
result.threshold, result.confusion_matrix().counts, result.coco["AP"]
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from detect_eval.messages import InputError as InputError
from detect_eval.messages import Note as Note
from detect_eval.messages import Option as Option
from detect_eval.version import __version__ as __version__

# Names load on first use, so that `import detect_eval` and `--help` cost next to nothing.
_NAMES = {
    "accumulator": "Accumulator",
    "comparison": "compare",
    "comparison.result": "Comparison Difference",
    "data.inputs": "GroundTruth Predictions",
    "evaluation": "evaluate",
    "explain.boxes": "BoxTable WorstImages",
    "explain.error_types": "ErrorType",
    "explain.explanation": "Explanation",
    "explain.rules": "Condition Rule",
    "explain.slices": "Slices",
    "formats": "read_ground_truth read_predictions",
    "integrations": "Metric TrainerMetrics UltralyticsCallback",
    "metrics.average_precision": "AveragePrecision",
    "metrics.benchmarks": "MissRate OptimalLRP",
    "metrics.counts": "ClassCounts Counts Scores",
    "metrics.curves": "Calibration ClassCurves Curve Curves",
    "metrics.image_level": "Counting ImageLevel",
    "metrics.matrix": "ConfusionMatrix",
    "result": "Result",
    "statistics.groups": "Groups",
    "statistics.intervals": "Interval Intervals ScoreIntervals",
    "statistics.resampling": "Gain",
    "text.paper": "latex_table markdown_table methods_sentence",
    "thresholds.deployment": "Deployment Scene",
    "thresholds.drift": "ClassDrift Drift ScoreShift check_drift",
    "thresholds.drift_reference": "ScoreHistogram ScoreReference",
    "thresholds.floors": "Shortfall",
    "thresholds.gate": "StoredScore",
    "thresholds.objectives": "ClassOptima",
    "thresholds.per_class": "PerClassVerdict",
    "thresholds.requirements": "Check",
    "thresholds.stored": "ModelLabels Thresholds read_thresholds",
    "thresholds.uncertainty": "Band Uncertainty",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = ["InputError", "Note", "Option", "plots", *_HOMES]

if TYPE_CHECKING:
    from detect_eval import plots as plots
    from detect_eval.accumulator import Accumulator as Accumulator
    from detect_eval.comparison import compare as compare
    from detect_eval.comparison.result import Comparison as Comparison
    from detect_eval.comparison.result import Difference as Difference
    from detect_eval.data.inputs import GroundTruth as GroundTruth
    from detect_eval.data.inputs import Predictions as Predictions
    from detect_eval.evaluation import evaluate as evaluate
    from detect_eval.explain.boxes import BoxTable as BoxTable
    from detect_eval.explain.boxes import WorstImages as WorstImages
    from detect_eval.explain.error_types import ErrorType as ErrorType
    from detect_eval.explain.explanation import Explanation as Explanation
    from detect_eval.explain.rules import Condition as Condition
    from detect_eval.explain.rules import Rule as Rule
    from detect_eval.explain.slices import Slices as Slices
    from detect_eval.formats import read_ground_truth as read_ground_truth
    from detect_eval.formats import read_predictions as read_predictions
    from detect_eval.integrations import Metric as Metric
    from detect_eval.integrations import TrainerMetrics as TrainerMetrics
    from detect_eval.integrations import UltralyticsCallback as UltralyticsCallback
    from detect_eval.metrics.average_precision import AveragePrecision as AveragePrecision
    from detect_eval.metrics.benchmarks import MissRate as MissRate
    from detect_eval.metrics.benchmarks import OptimalLRP as OptimalLRP
    from detect_eval.metrics.counts import ClassCounts as ClassCounts
    from detect_eval.metrics.counts import Counts as Counts
    from detect_eval.metrics.counts import Scores as Scores
    from detect_eval.metrics.curves import Calibration as Calibration
    from detect_eval.metrics.curves import ClassCurves as ClassCurves
    from detect_eval.metrics.curves import Curve as Curve
    from detect_eval.metrics.curves import Curves as Curves
    from detect_eval.metrics.image_level import Counting as Counting
    from detect_eval.metrics.image_level import ImageLevel as ImageLevel
    from detect_eval.metrics.matrix import ConfusionMatrix as ConfusionMatrix
    from detect_eval.result import Result as Result
    from detect_eval.statistics.groups import Groups as Groups
    from detect_eval.statistics.intervals import Interval as Interval
    from detect_eval.statistics.intervals import Intervals as Intervals
    from detect_eval.statistics.intervals import ScoreIntervals as ScoreIntervals
    from detect_eval.statistics.resampling import Gain as Gain
    from detect_eval.text.paper import latex_table as latex_table
    from detect_eval.text.paper import markdown_table as markdown_table
    from detect_eval.text.paper import methods_sentence as methods_sentence
    from detect_eval.thresholds.deployment import Deployment as Deployment
    from detect_eval.thresholds.deployment import Scene as Scene
    from detect_eval.thresholds.drift import ClassDrift as ClassDrift
    from detect_eval.thresholds.drift import Drift as Drift
    from detect_eval.thresholds.drift import ScoreShift as ScoreShift
    from detect_eval.thresholds.drift import check_drift as check_drift
    from detect_eval.thresholds.drift_reference import ScoreHistogram as ScoreHistogram
    from detect_eval.thresholds.drift_reference import ScoreReference as ScoreReference
    from detect_eval.thresholds.floors import Shortfall as Shortfall
    from detect_eval.thresholds.gate import StoredScore as StoredScore
    from detect_eval.thresholds.objectives import ClassOptima as ClassOptima
    from detect_eval.thresholds.per_class import PerClassVerdict as PerClassVerdict
    from detect_eval.thresholds.requirements import Check as Check
    from detect_eval.thresholds.stored import ModelLabels as ModelLabels
    from detect_eval.thresholds.stored import Thresholds as Thresholds
    from detect_eval.thresholds.stored import read_thresholds as read_thresholds
    from detect_eval.thresholds.uncertainty import Band as Band
    from detect_eval.thresholds.uncertainty import Uncertainty as Uncertainty


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("detect_eval.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'detect_eval' has no attribute {name!r}")
    return getattr(import_module(f"detect_eval.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
