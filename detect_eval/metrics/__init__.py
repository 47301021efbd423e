"""Metrics computed from a matching: counts, the confusion matrix, curves and average precision."""
