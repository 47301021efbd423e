"""Read ground truth and predictions from files, folders and Python values."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from detect_eval.data.contents import SWAPPED, Contents, as_ground_truth, as_predictions
from detect_eval.data.inputs import GroundTruth, Predictions
from detect_eval.formats.registry import format_named, located
from detect_eval.formats.source import JSON_SUFFIXES, Source, pays_to_share
from detect_eval.messages import InputError
from detect_eval.options.declare import expanded, takes_options
from detect_eval.options.reading import ReadingKeywords, ReadingOptions
from detect_eval.parallel import may_fork, process_map

__all__ = ["load_ground_truth", "load_predictions", "read_ahead", "read_ground_truth", "read_predictions"]

# Not Parquet, which is faster to read than to pass between processes, nor YOLO's rows, which need the ground truth.
_READ_IN_BACKGROUND = (*JSON_SUFFIXES, ".csv", ".tsv", ".xml")


@takes_options(ReadingOptions)
def read_ground_truth(source: Any, **options: Unpack[ReadingKeywords]) -> GroundTruth:
    """Read the ground truth once, to evaluate against it many times.

    Parameters
    ----------
    source : path, dict, data frame or list
        A file or folder in any supported format; COCO data, as a dict or a pycocotools `COCO`; a data frame with a row
        for each box; or a list with an entry for each image. An entry is an array of shape (objects, 5) with x1, y1,
        x2, y2 and the class, a dict with "boxes" and "labels", or supervision's `Detections`.
    **options
        Options for reading, such as `split` or `classes`. They also apply when the result is evaluated.

    Returns
    -------
    GroundTruth
        The objects, which `evaluate`, `compare` and `Accumulator` accept in place of a path.

    Examples
    --------
    >>> read_ground_truth([{"boxes": [[10, 10, 50, 50]], "labels": ["cat"]}]).classes.names
    ['cat']
    """
    return load_ground_truth(source, ReadingOptions.of(options))


@takes_options(ReadingOptions)
def read_predictions(source: Any, **options: Unpack[ReadingKeywords]) -> Predictions:
    """Read a detector's predictions once, to evaluate them many times.

    Parameters
    ----------
    source : path, list, array or data frame
        A file or folder in any supported format; COCO results, as a list, an array of shape (predictions, 7) or a
        pycocotools `COCO`; a data frame with a row for each box; or a list with an entry for each image. An entry is an
        array of shape (predictions, 6) with x1, y1, x2, y2, the score and the class, a dict with "boxes", "scores" and
        "labels", supervision's `Detections`, or Ultralytics' `Results`.
    **options
        Options for reading, such as `predictions_layout`. They also apply when the result is evaluated.

    Returns
    -------
    Predictions
        The predictions, which `evaluate` and `compare` accept in place of a path.

    Examples
    --------
    >>> len(read_predictions([{"boxes": [[12, 10, 50, 52]], "scores": [0.9], "labels": ["cat"]}]))
    1
    """
    return load_predictions(source, ReadingOptions.of(options))


def load_ground_truth(source: Any, options: ReadingOptions) -> GroundTruth:
    """Read the ground truth with options that have been checked."""
    if isinstance(source, GroundTruth):
        return source
    if isinstance(source, Predictions):
        raise InputError(f"Predictions were given in place of the ground truth. {SWAPPED}", code="swapped-inputs")
    return as_ground_truth(*_read(source, options, is_truth=True), options)


def load_predictions(source: Any, options: ReadingOptions, truth: GroundTruth | None = None) -> Predictions:
    """Read the predictions with options that have been checked.

    Of `truth`, only the number of keypoints is used, since YOLO's rows do not say whether they are poses or polygons.
    """
    if isinstance(source, Predictions):
        return source
    if isinstance(source, GroundTruth):
        raise InputError(f"Ground truth was given in place of the predictions. {SWAPPED}", code="swapped-inputs")
    keypoints = None if truth is None or truth.rows.keypoints is None else truth.rows.keypoints.shape[1]
    return as_predictions(*_read(source, options, is_truth=False, keypoints=keypoints), options)


def read_ahead(path: Path, options: ReadingOptions) -> Callable[[], Predictions] | None:
    """Start reading a large file of predictions in other processes. Return a function that finishes the reading.

    Return None if the file is small or cannot be opened, or if forking is not allowed. The caller then uses
    `load_predictions`, which reports any error.
    """
    with suppress(InputError, OSError, ValueError), np.errstate(all="ignore"):
        if not (may_fork() and path.suffix.lower() in _READ_IN_BACKGROUND and pays_to_share(path.stat().st_size)):
            return None
        source, name = located(Source(path, False, options))
        reader = format_named(name)
        finish = reader.start(source) if reader.start else partial(next, process_map(reader.read, [source]))
        finish_without_warnings = np.errstate(all="ignore")(finish)
        return lambda: as_predictions(finish_without_warnings(), name, options)
    return None


def _read(
    source: Any, options: ReadingOptions, *, is_truth: bool, keypoints: int | None = None
) -> tuple[Contents, str]:
    # Readers let NaN and infinity through without NumPy's warnings. The checks afterwards name their record.
    # The two imports below load the table readers, which a pair of COCO files does not need.
    with np.errstate(all="ignore"):
        if isinstance(source, str | os.PathLike):
            source, name = located(Source(expanded(source), is_truth, options, keypoints))
            contents = format_named(name).read(source)
        else:
            from detect_eval.formats.memory import read_memory

            contents, name = read_memory(source, is_truth, options), "memory"
    if is_truth and (options.image_labels or options.class_hierarchy):
        from detect_eval.formats.open_images import with_labels_and_hierarchy

        contents = with_labels_and_hierarchy(contents, options)
    return contents, name
