"""Evaluate one model: read both inputs, join them, match them, and build the result."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from detect_eval.data.dataset import Dataset
from detect_eval.data.inputs import GroundTruth, Predictions
from detect_eval.formats import load_ground_truth, load_predictions
from detect_eval.geometry import shape_notes
from detect_eval.joining import JoinPlan, plan_join
from detect_eval.matching.preparation import match_under_protocol
from detect_eval.metrics.benchmarks import ultralytics_note
from detect_eval.options.declare import takes_options
from detect_eval.options.run import Keywords, Options
from detect_eval.result import Result, build_result, with_notes
from detect_eval.thresholds.conditions import with_stored_options

if TYPE_CHECKING:
    from detect_eval.options.compare import ComparisonOptions


@takes_options(Options)
def evaluate(truth: Any, predictions: Any, **options: Unpack[Keywords]) -> Result:
    """Evaluate a detector's predictions against the ground truth.

    Parameters
    ----------
    truth : path, GroundTruth or in-memory data
        The labelled objects: anything that `read_ground_truth` accepts or returns.
    predictions : path, Predictions or in-memory data
        The detector's output: anything that `read_predictions` accepts or returns.
    **options
        The options of `detect-eval run`, with underscores, such as `iou=0.75` or `min_precision=0.9`.

    Returns
    -------
    Result
        The threshold, the confusion matrix, the metrics of each class, AP and the curves.

    Raises
    ------
    InputError
        If an input or an option cannot be used.

    Examples
    --------
    >>> truth = [{"boxes": [[0, 0, 10, 10], [20, 0, 30, 10]], "labels": ["cat", "cat"]}]
    >>> predictions = [{"boxes": [[0, 0, 10, 10]], "labels": ["cat"], "scores": [0.9]}]
    >>> result = evaluate(truth, predictions, threshold=0.5)
    >>> result.mean.precision, result.mean.recall
    (1.0, 0.5)
    """
    return evaluate_sources(truth, predictions, Options.of(with_stored_options(options)))


def evaluate_sources(
    truth: Any,
    predictions: Any,
    options: Options,
    announce: Callable[[str], None] = lambda step: None,
    read_ahead: Callable[[], Predictions] | None = None,
    *,
    never_stop: bool = False,
) -> Result:
    """Evaluate as `evaluate` does, with options that are already checked.

    Parameters
    ----------
    announce : callable
        Called with a description of each step as it starts.
    read_ahead : callable, optional
        Returns the predictions, if other processes have already begun to read them.
    never_stop : bool
        Give a warning where a bad fit would otherwise raise an InputError, as is needed during training.
    """
    if options.scheduler is not None:
        from detect_eval.cluster import evaluate_on_cluster

        if result := evaluate_on_cluster(truth, predictions, options, announce):
            return result
    announce("Reading the ground truth")
    truth = load_ground_truth(truth, options)
    announce("Reading the predictions")
    predictions = read_ahead() if read_ahead else load_predictions(predictions, options, truth)
    announce("Matching")
    dataset = joined(truth, predictions, options, never_stop=never_stop)
    del truth, predictions  # Frees their rows, if joining has copied them.
    return evaluate_dataset(dataset, options)


def joined(truth: GroundTruth, predictions: Predictions, options: Options, *, never_stop: bool = False) -> Dataset:
    """Join two inputs into the data set that is evaluated."""
    distance, metadata = options.max_distance, options.image_metadata
    plan = plan_join(truth, predictions, options, never_stop=never_stop, max_distance=distance, metadata=metadata)
    return apply_plan(plan, truth, predictions, options)


def apply_plan(
    plan: JoinPlan, truth: GroundTruth, predictions: Predictions, options: "Options | ComparisonOptions"
) -> Dataset:
    """Join two inputs as planned, keeping the shapes that the geometry needs."""
    dataset = plan.apply(truth, predictions, keep_segments=options.needs_segments)
    notes = (*dataset.notes, *shape_notes(truth, predictions, options))
    return replace(dataset, notes=notes, facts={**dataset.facts, "formats": (truth.format, predictions.format)})


def evaluate_dataset(dataset: Dataset, options: Options) -> Result:
    """Match a joined data set, and build its result."""
    counted, matching = match_under_protocol(dataset, options)
    result = build_result(matching, options, counted)
    result = with_notes(result, ultralytics_note(dataset, options, result.ap))
    # Both are computed lazily, so faulty options would otherwise be reported only when they are first used.
    if options.wants_explanation:
        result.explanation.check_inputs()
    if options.require:
        _ = result.deployment.checks
    return result
