"""Which models there are, what to call them, and the runs of each."""

import glob
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from detect_eval.arrays import common_prefix_length, natural_order
from detect_eval.data.inputs import Predictions
from detect_eval.messages import InputError, mention
from detect_eval.options.declare import expanded
from detect_eval.plain import plain
from detect_eval.result import Result

# Names that detectors give their output for every model. A model is then named after a parent folder.
_GENERIC_NAMES = {
    *("predictions", "best_predictions", "last_predictions", "detections", "results", "results.bbox"),
    *("coco_instances_results", "bbox", "segm", "labels", "inference"),
}
_WILDCARD = re.compile(r"[*?[]")


def named_runs(predictions: Any, names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return each run's predictions or result, keyed by model name and then by run name."""
    if isinstance(predictions, Mapping):
        given, sources = list(map(str, predictions)), list(predictions.values())
    else:
        given, sources = _named(predictions if isinstance(predictions, list | tuple) else ())
    if len(sources) < 2 or any(isinstance(source, Mapping) and "bbox" in source for source in sources):
        raise InputError(
            "A comparison needs the predictions of two or more models: a file or folder for each, or in Python a list "
            "or a dict by name. For one model, use `detect-eval run` or `evaluate`.",
            code="too-few-models",
        )
    names = names or given
    if len(names) != len(sources):
        raise InputError(
            f"There are {len(sources)} models, and ",
            mention("model_names"),
            f" gives {len(names)}. Give one name for each, in order.",
            code="invalid-model-names",
        )
    if len(set(names)) < len(names) or not all(name.strip() for name in names):
        raise InputError(
            f"The models' names must differ and not be empty, and these are {list(names)}. Rename them. For the seeds "
            "of one model, give one pattern in quotes, such as 'ours=runs/seed*/predictions.json'.",
            code="invalid-model-names",
        )
    runs = list(map(_runs, sources))
    return {name: dict(zip(model_names(own, "run"), own, strict=True)) for name, own in zip(names, runs, strict=True)}


def named_folders(entries: Sequence[str]) -> dict[str, Any]:
    """Return the folders keyed by title. Each entry is FOLDER or TITLE=FOLDER."""
    titles, folders = _named(entries)
    if len(set(titles)) < len(titles):
        raise InputError(
            f"The data sets' titles must differ, and these are {titles}. Rename them.", code="duplicate-titles"
        )
    return dict(zip(titles, folders, strict=True))


def _named(entries: Sequence[Any]) -> tuple[list[str], list[Any]]:
    split = list(map(_split, entries))
    made = iter(model_names([source for name, source in split if name is None]))
    return [next(made) if name is None else name for name, _ in split], [source for _, source in split]


def _is_absent_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and not os.path.lexists(expanded(source))


def _split(entry: Any) -> tuple[str | None, Any]:
    """Split NAME=PATH, unless the whole entry is a path or a pattern, such as runs/lr=0.1/predictions.json."""
    if not _is_absent_path(entry) or "=" not in os.fspath(entry) or _matches(entry):
        return None, entry
    name, path = os.fspath(entry).split("=", 1)
    return plain(name), path


def _matches(pattern: Any) -> list[str]:
    found = glob.glob(str(expanded(pattern)), recursive=True)  # noqa: PTH207 - Path.glob takes no absolute pattern
    return [found[index] for index in natural_order(found)]


def _runs(source: Any) -> list[Any]:
    """Return a model's runs: the matches of a pattern, the items of a list of runs, or the source alone."""
    if _is_absent_path(source) and _WILDCARD.search(os.fspath(source)):
        if not (found := _matches(source)):
            raise InputError(
                f"{source}: no file or folder matches this pattern. Check it with `ls`.", code="no-such-file"
            )
        return found
    kinds = (str, os.PathLike, Predictions, Result)
    is_several = isinstance(source, list | tuple) and source and all(isinstance(run, kinds) for run in source)
    return list(source) if is_several else [source]


def model_names(sources: Sequence[Any], noun: str = "model") -> list[str]:
    """Return a short, distinct name for each source, taken from its path where it has one.

    >>> model_names(["runs/val3/predictions.json", "runs/val4/predictions.json", "yolo.json", []])
    ['val3', 'val4', 'yolo', 'model 4']
    >>> model_names(["runs/base/seed0/out.json", "runs/base/seed1/out.json", "runs/ours/seed0/out.json"])
    ['base/seed0', 'base/seed1', 'ours/seed0']
    """
    paths = [_path(source) for source in sources]
    distinct = list(dict.fromkeys(filter(None, paths)))
    short = dict(zip(distinct, _short_names(distinct), strict=True))
    names: list[str] = []
    for number, path in enumerate(paths, 1):
        name = plain(short[path]) if path else f"{noun} {number}"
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
    """Name paths of equal depth and file name by the parts that differ, and others by their last specific part."""
    parts = [(*path.parent.parts, path.name if os.path.isdir(path) else path.stem) for path in paths]  # noqa: PTH112
    folders = Counter(path.parent for path in paths)
    names = [
        own[-1] if folders[path.parent] > 1 else next(p for p in reversed(own) if p.lower() not in _GENERIC_NAMES)
        for path, own in zip(paths, parts, strict=True)
    ]

    def rename(indices: list[int], all_parts: Sequence[tuple[str, ...]]) -> None:
        for index, words in zip(indices, _differing([all_parts[index] for index in indices]), strict=True):
            names[index] = words or names[index]

    forms = [(len(path.parts), path.name) for path in paths]
    for form in dict.fromkeys(forms):
        rename([index for index, other in enumerate(forms) if other == form], parts)
    for all_parts in (parts, [path.parts for path in paths]):
        rename([index for index, name in enumerate(names) if names.count(name) > 1], all_parts)
    return names


def _differing(paths: list[tuple[str, ...]]) -> list[str]:
    """Return each path without the parts that all share at the same index, counted from the start or the end."""
    start = common_prefix_length(paths)
    ends = [path[start:][::-1] for path in paths]
    shared = [len(set(column)) == 1 for column in zip(*ends, strict=False)]
    return ["/".join([p for n, p in enumerate(end) if n >= len(shared) or not shared[n]][::-1]) for end in ends]
