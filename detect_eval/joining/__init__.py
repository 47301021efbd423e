"""Join ground truth and predictions, whatever their formats: the same images, classes and coordinates."""

from detect_eval.data.dataset import Dataset
from detect_eval.data.inputs import GroundTruth, Predictions
from detect_eval.joining.decide import plan_join
from detect_eval.joining.plan import JoinPlan
from detect_eval.options.reading import ReadingOptions

__all__ = ["JoinPlan", "join", "plan_join"]


def join(
    truth: GroundTruth, predictions: Predictions, options: ReadingOptions, *, keep_segments: bool = False
) -> Dataset:
    """Polygons and masks are left out unless `keep_segments` is set."""
    return plan_join(truth, predictions, options).apply(truth, predictions, keep_segments=keep_segments)
