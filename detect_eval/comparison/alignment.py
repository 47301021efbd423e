"""Put several models' data on one footing: the same classes, the same objects, and one numbering of the images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data.dataset import ANY_CLASS, Dataset
from detect_eval.errors import InputError
from detect_eval.joining.images import spelt_loosely
from detect_eval.result import Result


def with_common_classes(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Each with the classes of all, matched by name: a model may predict classes that the others and the truth lack."""
    classes = tuple(dict.fromkeys(name for dataset in datasets for name in dataset.classes))
    place = {name: number for number, name in enumerate(classes)}

    def relabelled(dataset: Dataset) -> Dataset:
        # The extra entry is the one that the label ANY_CLASS indexes.
        label = np.array([*(place[name] for name in dataset.classes), ANY_CLASS], np.int32)
        objects, predictions = dataset.objects, dataset.predictions
        if (model := dataset.model_classes) is not None:
            model = replace(
                model, places=np.where(model.places < 0, model.places, label.take(model.places, mode="clip"))
            )
        return replace(
            dataset,
            model_classes=model,
            classes=classes,
            objects=replace(objects, label=label.take(objects.label)),
            predictions=replace(predictions, label=label.take(predictions.label)),
        )

    return [dataset if dataset.classes == classes else relabelled(dataset) for dataset in datasets]


def common_image_places(datasets: Sequence[Dataset]) -> list[Ints]:
    """Per model, the place of each of its images among those of all.

    They differ where the ground truth does not list its empty images, and only some models predict on them.
    """
    ids = [list(dataset.images.ids) for dataset in datasets]
    if all(own == ids[0] for own in ids):
        return [np.arange(len(ids[0]))] * len(ids)
    spelt = [list(map(spelt_loosely, own)) for own in ids]
    place = {name: number for number, name in enumerate(sorted(set().union(*spelt)))}
    return [np.array([place[name] for name in own], np.int64) for own in spelt]


def check_comparable(results: Mapping[str, Result]) -> None:
    """Refuse models that were not held to the same ground truth in the same way."""
    (first_name, first), *others = results.items()
    for name, result in others:
        if result.geometry != first.geometry:
            raise InputError(
                f"{first_name!r} would be compared by {first.geometry} IoU and {name!r} by {result.geometry} IoU. "
                "Choose one for both with --geometry."
            )
        for label in np.flatnonzero(result.ranking.objects != first.ranking.objects):
            raise InputError(
                f"The class {first.classes[label]!r} has {first.ranking.objects[label]:,} objects when the ground "
                f"truth is joined with {first_name!r}, and {result.ranking.objects[label]:,} with {name!r}. Name the "
                "classes with --classes, and give any --class-map or --image-list to the comparison, not to one model."
            )
