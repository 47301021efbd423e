"""Figures at their printed size. Each function draws on `ax`, or on a new figure, and returns the Axes.

from detect_eval import plots

plots.save(plots.f1_curve(result, figure_width="column"), "f1.pdf")
"""

from detect_eval.plots.calibration import reliability
from detect_eval.plots.classes import per_class
from detect_eval.plots.comparison import class_gains, gains, matrix_difference
from detect_eval.plots.curves import f1_curve, precision_curve, precision_recall_curve, recall_curve
from detect_eval.plots.example_images import examples
from detect_eval.plots.matrix import benchmark_matrix, confusion_matrix, top_confusions
from detect_eval.plots.models import ap_curve, error_types, f1_curves, froc, miss_rate, precision_recall_curves
from detect_eval.plots.saving import save
from detect_eval.plots.sheet import caption

__all__ = [
    "ap_curve",
    "benchmark_matrix",
    "caption",
    "class_gains",
    "confusion_matrix",
    "error_types",
    "examples",
    "f1_curve",
    "f1_curves",
    "froc",
    "gains",
    "matrix_difference",
    "miss_rate",
    "per_class",
    "precision_curve",
    "precision_recall_curve",
    "precision_recall_curves",
    "recall_curve",
    "reliability",
    "save",
    "top_confusions",
]
