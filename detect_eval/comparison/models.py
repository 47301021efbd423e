"""Make several runs comparable: give them the same rules, classes and objects, and one numbering of images."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.data.dataset import ANY_CLASS, Dataset
from detect_eval.evaluation import evaluate_dataset
from detect_eval.joining.images import spelt_loosely
from detect_eval.messages import InputError, Option, mention
from detect_eval.options.compare import ComparisonOptions
from detect_eval.options.matching import MatchingOptions
from detect_eval.options.run import Options
from detect_eval.options.threshold import ResamplingOptions, ThresholdOptions
from detect_eval.result import Result, build_result
from detect_eval.statistics.groups import Groups, find_groups, image_errors
from detect_eval.statistics.sample import Sample

_WHAT_COUNTS = {"only_classes", "class_agnostic", "ignore_regions", "min_size", "region"}
_RULES = {entry.name for entry in fields(MatchingOptions)} | _WHAT_COUNTS
_GROUPING = {"groups", "image_metadata"}
# For these, None is a default that follows from the data, or a file that only some runs needed.
_NONE_AGREES_WITH_ANY = {"geometry", "protocol", "image_metadata"}


def with_rules_of(results: Sequence[Result], options: ComparisonOptions) -> ComparisonOptions:
    """Return the options with the counting rules and the groups of existing results, which must all agree."""
    if not results:
        return options
    rules: dict[str, Any] = {}
    for entry in fields(options):
        given = getattr(options, entry.name)
        is_given = given != entry.default
        # Groups change no result's scores, so the comparison may name others.
        if entry.name not in _RULES and (entry.name not in _GROUPING or is_given):
            continue
        used = [getattr(result.options, entry.name) for result in results]
        if is_given:
            used.append(given)
        if entry.name in _NONE_AGREES_WITH_ANY:
            used = [value for value in used if value is not None]
        if differing := [value for value in used if value != used[0]]:
            raise InputError(
                "The results cannot be compared with ",
                mention(entry.name),
                f" {used[0]} for one and {differing[0]} for another. Evaluate all with the same, or compare their "
                "predictions.",
                code="not-comparable",
            )
        rules[entry.name] = used[0] if used else None
    return replace(options, **rules)


def evaluated(runs: Sequence[Dataset | Result], options: ComparisonOptions) -> list[Result]:
    """Return a result for each run, with the classes of all runs, since one may predict classes that others lack."""
    classes = tuple(dict.fromkeys(name for run in runs for name in run.classes))
    shared = {entry.name for entry in fields(options)} & {entry.name for entry in fields(Options)}
    run_options = Options(**{name: getattr(options, name) for name in shared})
    if not (options.thresholds or options.require):
        # The comparison resamples all runs together, so a run needs its own intervals only to check requirements.
        run_options = replace(run_options, resamples=0)
    return [_result_of(run, classes, run_options) for run in runs]


def _result_of(run: Dataset | Result, classes: tuple[str, ...], options: Options) -> Result:
    if isinstance(run, Dataset):
        return evaluate_dataset(_with_classes(run, classes), options)
    details, options = run.details, _with_requirements(run.options, options)
    if run.classes == classes:
        if options is run.options:
            return run
        return build_result(details.matching, options, details.dataset, details.choice.sample.images)
    if details.dataset is None:
        problem = "These results have different classes. Evaluate them all with the same "
        raise InputError(problem, Option("classes"), ".", code="not-comparable")
    return evaluate_dataset(_with_classes(details.dataset, classes), options)


def _with_requirements(own: Options, comparison: Options) -> Options:
    """Return a result's options with the comparison's requirements, and with its stored thresholds if it has any."""
    if not (comparison.thresholds or comparison.require):
        return own
    names = [entry.name for entry in fields(ThresholdOptions if comparison.thresholds else ResamplingOptions)]
    names += ["require", "require_by", "image_metadata"]
    if comparison.empty_share is not None:
        names.append("empty_share")
    return replace(own, **{name: getattr(comparison, name) for name in names})


def _with_classes(dataset: Dataset, classes: tuple[str, ...]) -> Dataset:
    if dataset.classes == classes:
        return dataset
    index_of = {name: index for index, name in enumerate(classes)}
    # The extra entry is the one that the label ANY_CLASS selects.
    label = np.array([*(index_of[name] for name in dataset.classes), ANY_CLASS], np.int32)
    objects, predictions = dataset.objects, dataset.predictions
    if (model := dataset.model_classes) is not None:
        model = replace(
            model, indices=np.where(model.indices < 0, model.indices, label.take(model.indices, mode="clip"))
        )
    return replace(
        dataset,
        model_classes=model,
        classes=classes,
        objects=replace(objects, label=label.take(objects.label)),
        predictions=replace(predictions, label=label.take(predictions.label)),
    )


def image_indices_of(results: Sequence[Result]) -> list[Ints]:
    """Return `common_image_indices` for results. Those that kept no boxes are taken to have the same images."""
    datasets = [result.details.dataset for result in results if result.details.dataset is not None]
    if len(datasets) < len(results):
        return [np.arange(result.details.image_count) for result in results]
    return common_image_indices(datasets)


def common_image_indices(datasets: Sequence[Dataset]) -> list[Ints]:
    """Return, for each run, the index of each of its images among the images of all runs.

    Runs have different images if the ground truth does not list its empty ones, and only some models predict on them.
    """
    ids = [list(dataset.images.ids) for dataset in datasets]
    if all(own == ids[0] for own in ids):
        return [np.arange(len(own)) for own in ids]
    names = [list(map(spelt_loosely, own)) for own in ids]
    index_of = {name: index for index, name in enumerate(sorted(set().union(*names)))}
    return [np.array([index_of[name] for name in own], np.int64) for own in names]


def common_groups(models: Sequence[Sequence[tuple[Result, Ints]]], options: ComparisonOptions, images: int) -> Groups:
    """Return the groups of all images, given each model's runs with their `common_image_indices`.

    An image that the baseline lacks is a group of its own.
    """
    first, indices = models[0][0]
    sample = Sample(
        first.details.ranking,
        replace(first.options, image_metadata=options.image_metadata),
        first.details.choice.sample.images,
    )
    if sample.images is None:
        return Groups.single_images(images)

    def errors_of(run: Result, own: Ints) -> Floats:
        return np.array([np.bincount(own, row, images) for row in image_errors(run.details.ranking)], np.float64)

    def errors() -> Floats:
        """Neighbouring images may be correlated in the models' mean errors, or only in their differences."""
        means = np.array([np.mean([errors_of(run, own) for run, own in runs], axis=0) for runs in models])
        return np.vstack([means.mean(axis=0), *(means[1:, 1:] - means[0, 1:])]).take(indices, axis=1)

    groups = find_groups(options.groups, sample.images, sample.metadata.columns, errors)
    return groups.extended(indices, images)


def check_comparable(titles: list[str], results: list[Result], indices: Sequence[Ints], *, one_truth: bool) -> None:
    """Refuse runs that differ in their objects or geometry. `one_truth` means that the ground truth was read once."""
    first_title, first = titles[0], results[0]
    for title, result, image_indices in zip(titles, results, indices, strict=True):
        if result.details.measure != first.details.measure:
            raise InputError(
                f"{first_title!r} would be compared by {first.details.measure.words} and {title!r} by "
                f"{result.details.measure.words}. Choose one for both with ",
                Option("geometry"),
                ".",
                code="not-comparable",
            )
        if not one_truth and not _same_objects((first, indices[0]), (result, image_indices)):
            raise InputError(
                f"{first_title!r} and {title!r} were evaluated on different ground truths: their objects differ. "
                "Evaluate both on the same, or compare their predictions.",
                code="not-comparable",
            )
        first_counts, counts = first.details.object_counts, result.details.object_counts
        if not np.array_equal(first_counts, counts):
            label = int(np.argmax(first_counts != counts))
            raise InputError(
                f"The class {first.classes[label]!r} has {first_counts[label]:,} objects when the ground truth is "
                f"joined with {first_title!r}, and {counts[label]:,} with {title!r}. Name the classes with ",
                Option("classes"),
                (", and give any ", mention("class_map"), " or ", mention("image_list")),
                " to the comparison, not to one model.",
                code="not-comparable",
            )


def _same_objects(*pair: tuple[Result, Ints]) -> bool:
    """Return whether two runs' objects have the same images, classes, flags and, if both kept them, shapes."""
    datasets, tables = [result.details.dataset for result, _ in pair], []
    for (result, image_indices), dataset in zip(pair, datasets, strict=True):
        matching = result.details.matching
        columns: list[Any] = [image_indices.take(matching.object_image), matching.object_label, matching.object_counts]
        if dataset is not None and None not in datasets:
            objects = dataset.objects
            points = {"corners": objects.corners, "keypoints": objects.keypoints}.get(matching.measure.draws)
            columns += [objects.crowd, objects.box, *([] if points is None else [points.sum(axis=1)])]
        table = np.column_stack(columns)
        tables.append(table[np.lexsort(table.T[::-1])])
    one, other = tables
    return one.shape == other.shape and np.allclose(one, other, rtol=1e-6, atol=0, equal_nan=True)
