"""Put several models on one footing: distinct names, the same classes and objects, one numbering of images."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data.dataset import ANY_CLASS, Dataset
from detect_eval.data.inputs import Predictions
from detect_eval.joining.images import spelt_loosely
from detect_eval.messages import InputError
from detect_eval.plain import plain
from detect_eval.result import Result

# What detectors call their output whatever the model, so that the folder above says more, unless models share it.
_STOCK_NAMES = {
    *("predictions", "best_predictions", "last_predictions", "detections", "results", "results.bbox"),
    *("coco_instances_results", "bbox", "segm", "labels", "inference"),
}


def named_sources(predictions: Any, names: Sequence[str]) -> dict[str, Any]:
    """Each model's predictions under its name: the given one, its key in a dict, or one made from its path."""
    is_dict = isinstance(predictions, Mapping)
    sources = list(predictions.values() if is_dict else predictions if isinstance(predictions, list | tuple) else ())
    if len(sources) < 2 or any(isinstance(source, Mapping) and "bbox" in source for source in sources):
        raise InputError(
            "A comparison needs the predictions of two or more models: a file or folder for each, or in Python a list "
            "or a dict by name. For one model, use `detect-eval run` or `evaluate`."
        )
    names = names or (list(map(str, predictions)) if is_dict else model_names(sources))
    if len(names) != len(sources):
        raise InputError(
            f"There are {len(sources)} models, and --model-names gives {len(names)}. Give one name for each, in order."
        )
    if len(set(names)) < len(names) or not all(name.strip() for name in names):
        raise InputError(f"The models' names must differ and not be empty, and these are {list(names)}. Rename them.")
    return dict(zip(names, sources, strict=True))


def model_names(sources: Sequence[Any]) -> list[str]:
    """
    >>> model_names(["runs/val3/predictions.json", "runs/val4/predictions.json", "yolo.json", []])
    ['val3', 'val4', 'yolo', 'model 4']
    """
    paths = [_path(source) for source in sources]
    distinct = list(dict.fromkeys(filter(None, paths)))
    short = dict(zip(distinct, _short_names(distinct), strict=True))
    names: list[str] = []
    for number, path in enumerate(paths, 1):
        name = plain(short[path]) if path else f"model {number}"
        while name in names:
            name += f" ({number})"
        names.append(name)
    return names


def _path(source: Any) -> Path | None:
    if isinstance(source, Predictions) and source.format != "memory":
        source = source.origin.name
    # Not `resolve`: a link's own name is the one that the user chose.
    return Path(os.path.abspath(source)) if isinstance(source, str | os.PathLike) else None  # noqa: PTH100


def _short_names(paths: list[Path]) -> list[str]:
    """The last telling part of each path; where two of those are alike, the parts in which those paths differ."""
    parts = [(*path.parent.parts, path.name if os.path.isdir(path) else path.stem) for path in paths]  # noqa: PTH112
    names = [next(part for part in reversed(path) if part.lower() not in _STOCK_NAMES) for path in parts]
    folders = [path.parent for path in paths]
    names = [own[-1] if folders.count(at) > 1 else name for own, at, name in zip(parts, folders, names, strict=True)]
    for name in dict.fromkeys(names):
        alike = [place for place, other in enumerate(names) if other == name]
        if len(alike) > 1:
            has_twins = len({parts[place] for place in alike}) < len(alike)
            differing = _differing([paths[place].parts if has_twins else parts[place] for place in alike])
            for place, words in zip(alike, differing, strict=True):
                names[place] = words or name
    return names


def _differing(paths: list[tuple[str, ...]]) -> list[str]:
    """Each path without the start and the end that all share."""
    start = len(os.path.commonprefix(paths))  # noqa: RUF071 - by parts, not by letters
    end = len(os.path.commonprefix([path[start:][::-1] for path in paths]))  # noqa: RUF071
    return ["/".join(path[start : len(path) - end]) for path in paths]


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
        for label in np.flatnonzero(result._ranking.objects != first._ranking.objects):
            raise InputError(
                f"The class {first.classes[label]!r} has {first._ranking.objects[label]:,} objects when the ground "
                f"truth is joined with {first_name!r}, and {result._ranking.objects[label]:,} with {name!r}. Name the "
                "classes with --classes, and give any --class-map or --image-list to the comparison, not to one model."
            )
