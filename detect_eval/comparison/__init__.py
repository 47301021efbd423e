"""Compare models on one ground truth, and say whether a gain is more than noise."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, Unpack

import numpy as np

from detect_eval.comparison.gains import resampled_scores
from detect_eval.comparison.models import (
    check_comparable,
    common_groups,
    evaluated,
    image_indices_of,
    with_rules_of,
)
from detect_eval.comparison.names import named_runs
from detect_eval.comparison.reading import read_runs
from detect_eval.comparison.result import Comparison, Difference, run_title, score_named
from detect_eval.data.dataset import Dataset
from detect_eval.messages import InputError, mention
from detect_eval.options.compare import ComparisonKeywords, ComparisonOptions
from detect_eval.options.declare import takes_options
from detect_eval.options.reading import ReadingOptions
from detect_eval.result import Result
from detect_eval.statistics.resampling import Gain, Resampler, SampleSize
from detect_eval.thresholds.conditions import with_stored_options

__all__ = ["Comparison", "Difference", "Gain", "compare"]

Models = Mapping[str, Mapping[str, Dataset | Result]]
"""By the model's name, and then by the run's."""


@takes_options(ComparisonOptions)
def compare(
    truth: Any, predictions: Sequence[Any] | Mapping[str, Any] | None = None, **options: Unpack[ComparisonKeywords]
) -> Comparison:
    """Evaluate two or more models against one ground truth, and test their differences.

    Parameters
    ----------
    truth : path, GroundTruth or in-memory data
        The labelled objects, as for `evaluate`. Leave it out if all the models are results:
        `compare({"base": base, "ours": ours})`.
    predictions : list, or dict by model name
        The models; the first is the baseline. Each is a `Result`, or anything that `evaluate` takes as predictions.
        For several seeds of a model, give a pattern such as "runs/seed*/predictions.json", or a list of paths,
        `Predictions` or results.
    **options
        The options of `detect-eval compare`, with underscores.

    Returns
    -------
    Comparison
        Each model's scores, and its difference from the baseline with a paired bootstrap interval.

    Raises
    ------
    InputError
        If an input or an option cannot be used, or the results were not evaluated in the same way.
    """
    if predictions is None:
        truth, predictions = None, truth
    # Results keep the rules that they were evaluated by.
    given = options if truth is None else with_stored_options(options)
    return compare_sources(truth, predictions, ComparisonOptions.of(given))


def compare_sources(
    truth: Any, predictions: Any, options: ComparisonOptions, announce: Callable[[str], None] = lambda step: None
) -> Comparison:
    """Compare as `compare` does, with options that are already checked. `announce` is called as each step starts."""
    models = named_runs(predictions, options.model_names)
    sources = {(name, run): source for name, runs in models.items() for run, source in runs.items()}
    unread = {key: source for key, source in sources.items() if not isinstance(source, Result)}
    given = [entry.name for entry in fields(ReadingOptions) if getattr(options, entry.name) is not None]
    if given and not unread:
        fix = "Give ", mention(given[0]), " when evaluating them."
        raise InputError("These results have been read already. ", fix, code="option-without-effect")
    options = with_rules_of([source for key, source in sources.items() if key not in unread], options)
    if unread:
        titled = [(run_title(models, *key), source) for key, source in unread.items()]
        for (name, run), dataset in zip(unread, read_runs(truth, titled, options, announce), strict=True):
            models[name][run] = dataset
    announce("Matching and resampling")
    return compare_runs(models, options)


def compare_runs(models: Models, options: ComparisonOptions) -> Comparison:
    """Compare runs that are joined or evaluated already, resampling the same images for all."""
    sources = [source for runs in models.values() for source in runs.values()]
    titles = [run_title(models, name, run) for name, runs in models.items() for run in runs]
    results = evaluated(sources, options)
    indices = image_indices_of(results)
    check_comparable(titles, results, indices, one_truth=not any(isinstance(source, Result) for source in sources))
    image_count = 1 + max(int(own.max(initial=-1)) for own in indices)

    in_order = zip(results, indices, strict=True)
    indexed = {name: [next(in_order) for _ in runs] for name, runs in models.items()}
    groups = common_groups(list(indexed.values()), options, image_count)
    size = SampleSize.of(results[0].details.matching, groups.of_image.take(indices[0]), groups.variance_inflation)
    resampler = Resampler.of(groups.of_image, options.seed)
    weights = resampler.bootstrap(options.resamples) if image_count else np.zeros((0, 0), np.int64)
    comparison = Comparison(
        options=options,
        runs={name: tuple(run for run, _ in runs) for name, runs in indexed.items()},
        run_names={name: tuple(runs) for name, runs in models.items()},
        image_count=image_count,
        groups=groups,
        _resampled={
            name: np.array([resampled_scores(run, resampler.for_images(images), weights) for run, images in runs])
            for name, runs in indexed.items()
        },
        _sample_size=size,
    )
    for column in options.columns:
        score_named(column, comparison.scores(comparison.names[0]))
    return comparison
