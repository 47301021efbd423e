"""Figures at their printed size. Each function draws on `ax`, or on a new figure, and returns the Axes.

from detect_eval import plots

plots.save(plots.f1_curve(result, figure_width="column"), "f1.pdf")
"""

from detect_eval.plots.classes import per_class
from detect_eval.plots.comparison import class_gains, gains, matrix_difference
from detect_eval.plots.curves import f1_curve, precision_curve, precision_recall_curve, recall_curve, reliability
from detect_eval.plots.example_images import examples
from detect_eval.plots.matrix import confusion_matrix, top_confusions
from detect_eval.plots.models import error_types, f1_curves, precision_recall_curves
from detect_eval.plots.saving import save
from detect_eval.plots.sheet import caption

__all__ = [
    "caption",
    "class_gains",
    "confusion_matrix",
    "error_types",
    "examples",
    "f1_curve",
    "f1_curves",
    "gains",
    "matrix_difference",
    "per_class",
    "precision_curve",
    "precision_recall_curve",
    "precision_recall_curves",
    "recall_curve",
    "reliability",
    "save",
    "top_confusions",
]
