"""Thin wrappers around `Accumulator` for training frameworks. None imports its framework before it is used."""

from detect_eval.integrations.metric import Metric
from detect_eval.integrations.transformers import TrainerMetrics
from detect_eval.integrations.ultralytics import UltralyticsCallback

__all__ = ["Metric", "TrainerMetrics", "UltralyticsCallback"]
