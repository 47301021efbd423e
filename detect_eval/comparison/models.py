"""Put several runs on one footing: the same rules, classes and objects, and one numbering of images."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.data.dataset import ANY_CLASS, Dataset
from detect_eval.evaluation import evaluate_dataset
from detect_eval.joining.images import spelt_loosely
from detect_eval.messages import InputError
from detect_eval.options.compare import ComparisonOptions
from detect_eval.options.declare import flag_name
from detect_eval.options.matching import MatchingOptions
from detect_eval.options.run import Options
from detect_eval.options.threshold import ResamplingOptions, ThresholdOptions
from detect_eval.result import Result
from detect_eval.statistics.groups import Groups, find_groups, image_errors
from detect_eval.statistics.sample import Sample

_WHAT_COUNTS = {"only_classes", "class_agnostic", "ignore_regions", "min_size", "region"}
_RULES = {entry.name for entry in fields(MatchingOptions)} | _WHAT_COUNTS
_GROUPING = {"groups", "image_metadata"}


def with_rules_of(results: Sequence[Result], options: ComparisonOptions) -> ComparisonOptions:
    """The options, with the rules and the groups that existing results were evaluated by. Those must agree."""
    rules: dict[str, Any] = {}
    for entry in fields(options):
        given = getattr(options, entry.name)
        # Groups bear on no result's scores, so the comparison may name others.
        if results and (entry.name in _RULES or (entry.name in _GROUPING and given == entry.default)):
            used = [getattr(result.options, entry.name) for result in results] + [given] * (given != entry.default)
            # Of these, None is a default that the data settle, or a file that only some needed.
            used = [v for v in used if v is not None or entry.name not in ("geometry", "protocol", "image_metadata")]
            for other in (value for value in used if value != used[0]):
                raise InputError(
                    f"The results cannot be compared with {flag_name(entry.name)} {used[0]} for one and {other} for "
                    "another. Evaluate all with the same, or compare their predictions."
                )
            rules[entry.name] = next(iter(used), None)
    return replace(options, **rules)


def evaluated(runs: Sequence[Dataset | Result], options: ComparisonOptions) -> list[Result]:
    """A result for each run, with the classes of all: one may predict classes that the others and the truth lack."""
    classes = tuple(dict.fromkeys(name for run in runs for name in run.classes))
    names = {entry.name for entry in fields(options)} & {entry.name for entry in fields(Options)}
    each = Options(**{name: getattr(options, name) for name in names})
    # The comparison resamples all runs together, so none needs intervals of its own unless it is put to a test.
    each = each if options.thresholds or options.require else replace(each, resamples=0)

    def result_of(run: Dataset | Result) -> Result:
        if isinstance(run, Dataset):
            return evaluate_dataset(_with_classes(run, classes), each)
        own = _put_to_the_test(run.options, each)
        if run.classes == classes:
            return (
                run
                if own is run.options
                else Result._of(run.details.matching, own, run.details.dataset, run.details.choice.sample.images)
            )
        if run.details.dataset is None:
            raise InputError("These results have different classes. Evaluate them all with the same --classes.")
        return evaluate_dataset(_with_classes(run.details.dataset, classes), own)

    return list(map(result_of, runs))


def _put_to_the_test(own: Options, wanted: Options) -> Options:
    """An existing result keeps its own threshold, unless the comparison names one."""
    if not (wanted.thresholds or wanted.require):
        return own
    names = [entry.name for entry in fields(ThresholdOptions if wanted.thresholds else ResamplingOptions)]
    names += ["require", "require_by", "image_metadata", *["empty_share"] * (wanted.empty_share is not None)]
    return replace(own, **{name: getattr(wanted, name) for name in names})


def _with_classes(dataset: Dataset, classes: tuple[str, ...]) -> Dataset:
    if dataset.classes == classes:
        return dataset
    place = {name: number for number, name in enumerate(classes)}
    # The extra entry is the one that the label ANY_CLASS indexes.
    label = np.array([*(place[name] for name in dataset.classes), ANY_CLASS], np.int32)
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


def image_places(results: Sequence[Result]) -> list[Ints]:
    """As `common_image_indices`. Results that kept no boxes must have the same images."""
    datasets = [result.details.dataset for result in results if result.details.dataset is not None]
    if len(datasets) < len(results):
        return [np.arange(result.details.image_count) for result in results]
    return common_image_indices(datasets)


def common_image_indices(datasets: Sequence[Dataset]) -> list[Ints]:
    """Per run, the place of each of its images among those of all.

    They differ where the ground truth does not list its empty images, and only some models predict on them.
    """
    ids = [list(dataset.images.ids) for dataset in datasets]
    if all(own == ids[0] for own in ids):
        return [np.arange(len(ids[0]))] * len(ids)
    spelt = [list(map(spelt_loosely, own)) for own in ids]
    place = {name: number for number, name in enumerate(sorted(set().union(*spelt)))}
    return [np.array([place[name] for name in own], np.int64) for own in spelt]


def common_groups(models: Sequence[Sequence[tuple[Result, Ints]]], options: ComparisonOptions, images: int) -> Groups:
    """Of all images, given each model's runs with their images' places. One that the baseline lacks stands alone."""
    first, indices = models[0][0]
    sample = Sample(
        first.details.ranking,
        replace(first.options, image_metadata=options.image_metadata),
        first.details.choice.sample.images,
    )
    if sample.images is None:
        return Groups.single_images(images)

    def placed(run: Result, own: Ints) -> Floats:
        return np.array([np.bincount(own, row, images) for row in image_errors(run.details.ranking)], np.float64)

    def errors() -> Floats:
        """Neighbours may be alike in how all models fare, or only in which of them fares better."""
        means = np.array([np.mean([placed(run, own) for run, own in runs], axis=0) for runs in models])
        return np.vstack([means.mean(axis=0), *(means[1:, 1:] - means[0, 1:])]).take(indices, axis=1)

    groups = find_groups(options.groups, sample.images, sample.metadata.columns, errors)
    return groups.extended(indices, images)


def check_comparable(titles: list[str], results: list[Result], indices: Sequence[Ints], *, one_truth: bool) -> None:
    """Refuse runs that were not held to the same ground truth in the same way. With `one_truth` it was read once."""
    first_name, first = titles[0], results[0]
    for name, result, place in zip(titles, results, indices, strict=True):
        if result.details.measure != first.details.measure:
            raise InputError(
                f"{first_name!r} would be compared by {first.details.measure.words} and {name!r} by "
                f"{result.details.measure.words}. Choose one for both with --geometry."
            )
        if not one_truth and not _same_objects((first, indices[0]), (result, place)):
            raise InputError(
                f"{first_name!r} and {name!r} were evaluated on different ground truths: their objects differ. "
                "Evaluate both on the same, or compare their predictions."
            )
        for label in np.flatnonzero(result.details.object_counts != first.details.object_counts):
            raise InputError(
                f"The class {first.classes[label]!r} has {first.details.object_counts[label]:,} objects when the ground "
                f"truth is joined with {first_name!r}, and {result.details.object_counts[label]:,} with {name!r}. Name the "
                "classes with --classes, and give any --class-map or --image-list to the comparison, not to one model."
            )


def _same_objects(*pair: tuple[Result, Ints]) -> bool:
    """In the same images, with the same classes and flags and, where both results kept them, the same shapes."""
    datasets, tables = [result.details.dataset for result, _ in pair], []
    for (result, place), dataset in zip(pair, datasets, strict=True):
        matching = result.details.matching
        columns: list[Any] = [place.take(matching.object_image), matching.object_label, matching.object_counts]
        if dataset is not None and None not in datasets:
            objects = dataset.objects
            points = {"corners": objects.corners, "keypoints": objects.keypoints}.get(matching.measure.draws)
            columns += [objects.crowd, objects.box, *([] if points is None else [points.sum(axis=1)])]
        table = np.column_stack(columns)
        tables.append(table[np.lexsort(table.T[::-1])])
    one, other = tables
    return one.shape == other.shape and np.allclose(one, other, rtol=1e-6, atol=0, equal_nan=True)
