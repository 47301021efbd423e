"""Compare models on one ground truth, and say whether a gain is more than noise."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, Unpack

import numpy as np

from detect_eval.comparison.gains import resampled_scores
from detect_eval.comparison.models import check_comparable, common_groups, evaluated, image_places, with_rules_of
from detect_eval.comparison.names import named_runs
from detect_eval.comparison.result import Comparison, Difference, run_title, score_named
from detect_eval.data.dataset import Dataset
from detect_eval.evaluation import joined
from detect_eval.formats import load_ground_truth, load_predictions
from detect_eval.joining import read_alike
from detect_eval.messages import InputError
from detect_eval.options.compare import ComparisonKeywords, ComparisonOptions
from detect_eval.options.declare import flag_name, takes_options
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
    """Evaluate two or more models against one ground truth, and test their differences. The first is the baseline.

    `predictions` is a list, or a dict by model name. A model is anything that `evaluate` takes, or a `Result`. For its
    seeds, give a pattern such as "runs/seed*/predictions.json", or a list of paths, `Predictions` or results. If all
    are results, leave out the ground truth: `compare({"base": base, "ours": ours})`.

    The options are those of `detect-eval compare`, with underscores. Raises `InputError` for input that cannot be used.
    """
    if predictions is None:
        truth, predictions = None, truth
    # Results keep the rules that they were evaluated by.
    given = options if truth is None else with_stored_options(options)
    return compare_sources(truth, predictions, ComparisonOptions.of(given))


def compare_sources(
    truth: Any, predictions: Any, options: ComparisonOptions, announce: Callable[[str], None] = lambda step: None
) -> Comparison:
    """`announce` is told of each step as it starts."""
    models = named_runs(predictions, options.model_names)
    sources = {(name, run): source for name, runs in models.items() for run, source in runs.items()}
    unread = {key: source for key, source in sources.items() if not isinstance(source, Result)}
    for entry in () if unread else fields(ReadingOptions):
        if getattr(options, entry.name) is not None:
            raise InputError(
                f"These results have been read already. Give {flag_name(entry.name)} when evaluating them."
            )
    options = with_rules_of([source for key, source in sources.items() if key not in unread], options)
    if unread:
        titled = [(run_title(models, *key), source) for key, source in unread.items()]
        for (name, run), dataset in zip(unread, _read(truth, titled, options, announce), strict=True):
            models[name][run] = dataset
    announce("Matching and resampling")
    return compare_runs(models, options)


def _read(
    truth: Any, sources: Sequence[tuple[str, Any]], options: ComparisonOptions, announce: Callable[[str], None]
) -> list[Dataset]:
    """Each run's predictions joined with the ground truth, which is read once."""
    if truth is None:
        raise InputError("Only results can be compared without the ground truth. Pass that first, then the models.")
    announce("Reading the ground truth")
    truth, read = load_ground_truth(truth, options), []
    for number, (title, source) in enumerate(sources, 1):
        announce(f"Reading predictions {number} of {len(sources)}")
        with _naming(title, source):
            read.append(load_predictions(source, options, truth))
    read, datasets = read_alike(truth, read, options, options.max_distance), []
    for title, source in sources:
        with _naming(title, source):
            datasets.append(joined(truth, read.pop(0), options))  # Joining may copy them, so each is let go.
    return datasets


@contextmanager
def _naming(title: str, source: Any) -> Iterator[None]:
    """Put the model's name into an error that does not say whose it is."""
    try:
        yield
    except InputError as error:
        if isinstance(source, str | os.PathLike) and os.fspath(source) in str(error):
            raise
        raise error.prefixed(f"Model {title!r}: ") from None


def compare_runs(models: Models, options: ComparisonOptions) -> Comparison:
    sources = [source for runs in models.values() for source in runs.values()]
    titles = [run_title(models, name, run) for name, runs in models.items() for run in runs]
    results = evaluated(sources, options)
    indices = image_places(results)
    check_comparable(titles, results, indices, one_truth=not any(isinstance(source, Result) for source in sources))
    image_count = 1 + max(int(own.max(initial=-1)) for own in indices)

    in_order = zip(results, indices, strict=True)
    placed = {name: [next(in_order) for _ in runs] for name, runs in models.items()}
    groups = common_groups(list(placed.values()), options, image_count)
    size = SampleSize.of(results[0].details.matching, groups.of_image.take(indices[0]))
    resampler = Resampler.of(groups.of_image, options.seed)
    weights = resampler.bootstrap(options.resamples) if image_count else np.zeros((0, 0), np.int64)
    comparison = Comparison(
        options=options,
        runs={name: tuple(run for run, _ in runs) for name, runs in placed.items()},
        run_names={name: tuple(runs) for name, runs in models.items()},
        image_count=image_count,
        groups=groups,
        _resampled={
            name: np.array([resampled_scores(run, resampler.for_images(at), weights) for run, at in runs])
            for name, runs in placed.items()
        },
        _sample_size=size,
    )
    for column in options.columns:
        score_named(column, comparison.scores(comparison.names[0]))
    return comparison
