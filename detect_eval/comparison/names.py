"""Short, distinct names for the models, from where their predictions are."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from detect_eval.data.inputs import Predictions
from detect_eval.errors import InputError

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
        name = short[path] if path else f"model {number}"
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
