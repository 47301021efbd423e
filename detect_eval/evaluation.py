"""From two inputs to a result."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Unpack

from detect_eval.data.dataset import Dataset
from detect_eval.data.inputs import GroundTruth, Predictions
from detect_eval.formats import load_ground_truth, load_predictions
from detect_eval.geometry import shape_notes
from detect_eval.joining import plan_join
from detect_eval.matching.preparation import match_under_protocol
from detect_eval.metrics.benchmarks import ultralytics_note
from detect_eval.options.compare import ComparisonOptions
from detect_eval.options.declare import takes_options
from detect_eval.options.run import Keywords, Options
from detect_eval.result import Result
from detect_eval.thresholds.conditions import with_stored_options


@takes_options(Options)
def evaluate(truth: Any, predictions: Any, **options: Unpack[Keywords]) -> Result:
    """Evaluate a detector's predictions against the ground truth.

    Each input is a path, what `read_ground_truth` or `read_predictions` returned, or anything else that those accept.
    The options are those of `detect-eval run`, with underscores: `iou=0.75`, `min_precision=0.9`.
    Raises `InputError` for input that cannot be used.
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
    """`announce` is told of each step as it starts. `read_ahead` finishes reading predictions that were begun.

    With `never_stop`, whatever the boxes' overlaps suggest is only a note.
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
    del truth, predictions  # Joining may have copied them.
    return evaluate_dataset(dataset, options)


def joined(
    truth: GroundTruth, predictions: Predictions, options: Options | ComparisonOptions, *, never_stop: bool = False
) -> Dataset:
    distance, metadata = options.max_distance, options.image_metadata
    plan = plan_join(truth, predictions, options, never_stop=never_stop, max_distance=distance, metadata=metadata)
    dataset = plan.apply(truth, predictions, keep_segments=options.needs_segments)
    notes = (*dataset.notes, *shape_notes(truth, predictions, options))
    return replace(dataset, notes=notes, facts={**dataset.facts, "formats": (truth.format, predictions.format)})


def evaluate_dataset(dataset: Dataset, options: Options) -> Result:
    counted, matching = match_under_protocol(dataset, options)
    result = Result._of(matching, options, counted)
    result = result._with_notes(ultralytics_note(dataset, options, result.ap))
    if options.wants_explanation:
        result.explanation.check_inputs()
    if options.require:
        _ = result.deployment.checks  # A requirement may name a slice that there is not.
    return result
