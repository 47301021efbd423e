"""Compare models on one ground truth, and say whether a gain is more than noise."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, Unpack

import numpy as np

from detect_eval.comparison.models import check_comparable, common_image_places, named_sources, with_common_classes
from detect_eval.comparison.result import Comparison, Difference, resampled_scores
from detect_eval.data.dataset import Dataset
from detect_eval.evaluation import evaluate_dataset, joined
from detect_eval.formats import load_ground_truth, load_predictions
from detect_eval.messages import InputError
from detect_eval.options.compare import ComparisonKeywords, ComparisonOptions
from detect_eval.options.declare import takes_options
from detect_eval.options.matching import MatchingOptions
from detect_eval.options.reading import ReadingOptions
from detect_eval.options.run import Options
from detect_eval.statistics.resampling import Gain, Resampler

__all__ = ["Comparison", "Difference", "Gain", "compare"]


@takes_options(ComparisonOptions)
def compare(
    truth: Any, predictions: Sequence[Any] | Mapping[str, Any], **options: Unpack[ComparisonKeywords]
) -> Comparison:
    """Evaluate two or more models against one ground truth, each at its own best threshold. The first is the baseline.

    `predictions` is a list, or a dict by model name, of anything that `evaluate` takes. The options are those of
    `detect-eval compare`, with underscores. Raises `InputError` for input that cannot be used.
    """
    checked = ComparisonOptions.of(options)
    return compare_datasets(read_datasets(truth, predictions, checked), checked)


def read_datasets(
    truth: Any, predictions: Any, options: ComparisonOptions, step: Callable[[str], None] = lambda step: None
) -> dict[str, Dataset]:
    """Each model's predictions joined with the ground truth, which is read once. `step` is told what is under way."""
    sources, datasets = named_sources(predictions, options.model_names), {}
    step("Reading the ground truth")
    objects = load_ground_truth(truth, options)
    for number, (name, source) in enumerate(sources.items(), 1):
        step(f"Reading model {number} of {len(sources)}")
        try:
            detections = load_predictions(source, options)
            datasets[name] = joined(objects, detections, options)
        except InputError as error:
            if isinstance(source, str | os.PathLike) and os.fspath(source) in str(error):
                raise
            raise InputError(f"Model {name!r}: {error.with_flags}") from None
    return datasets


def compare_datasets(datasets: Mapping[str, Dataset], options: ComparisonOptions) -> Comparison:
    shared = {f.name: getattr(options, f.name) for group in (MatchingOptions, ReadingOptions) for f in fields(group)}
    # The comparison resamples all models together, so none needs intervals of its own.
    each = Options(**shared, resamples=0)
    aligned = with_common_classes(list(datasets.values()))
    results = {name: evaluate_dataset(dataset, each) for name, dataset in zip(datasets, aligned, strict=True)}
    check_comparable(results)
    places = common_image_places(aligned)
    image_count = 1 + max(int(own.max(initial=-1)) for own in places)
    resampler = Resampler.of(np.arange(image_count), options.seed)
    weights = resampler.bootstrap(options.resamples) if image_count else np.zeros((0, 0), np.int64)
    resampled = {
        name: resampled_scores(result, resampler.for_images(own), weights)
        for (name, result), own in zip(results.items(), places, strict=True)
    }
    return Comparison(options=options, results=results, image_count=image_count, resampled=resampled)
