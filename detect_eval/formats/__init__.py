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

# Parquet is read faster than it is handed over, and YOLO's rows wait for the ground truth.
_PARSED = (*JSON_SUFFIXES, ".csv", ".tsv", ".xml")


@takes_options(ReadingOptions)
def read_ground_truth(source: Any, **options: Unpack[ReadingKeywords]) -> GroundTruth:
    """Read labelled objects once, to evaluate against them many times.

    `source` is a file or folder in any supported format, COCO data (a dict or a pycocotools `COCO`), a data frame,
    or a list with an entry for each image: an array of x1, y1, x2, y2, class, a dict with "boxes" and "labels",
    or supervision's `Detections`. Options given here also hold when the result is evaluated.
    """
    return load_ground_truth(source, ReadingOptions.of(options))


@takes_options(ReadingOptions)
def read_predictions(source: Any, **options: Unpack[ReadingKeywords]) -> Predictions:
    """Read a detector's output.

    `source` is a file or folder in any supported format, COCO results (a list, an (N, 7) array or a pycocotools
    `COCO`), a data frame, or a list with an entry for each image: an array of x1, y1, x2, y2, score, class, a dict
    with "boxes", "scores" and "labels", supervision's `Detections` or Ultralytics' `Results`.
    """
    return load_predictions(source, ReadingOptions.of(options))


def load_ground_truth(source: Any, options: ReadingOptions) -> GroundTruth:
    if isinstance(source, GroundTruth):
        return source
    if isinstance(source, Predictions):
        raise InputError(f"Predictions were given in place of the ground truth. {SWAPPED}")
    return as_ground_truth(*_read(source, options, is_truth=True), options)


def load_predictions(source: Any, options: ReadingOptions, truth: GroundTruth | None = None) -> Predictions:
    """Only the truth's number of keypoints is used: YOLO's rows do not say whether they are poses or polygons."""
    if isinstance(source, Predictions):
        return source
    if isinstance(source, GroundTruth):
        raise InputError(f"Ground truth was given in place of the predictions. {SWAPPED}")
    keypoints = None if truth is None or truth.rows.keypoints is None else truth.rows.keypoints.shape[1]
    return as_predictions(*_read(source, options, is_truth=False, keypoints=keypoints), options)


def read_ahead(path: Path, options: ReadingOptions) -> Callable[[], Predictions] | None:
    """Start other processes on a large file of predictions. Gives a function that joins in, and finishes the reading.

    None if that would not pay, or is not allowed. A fault is left for `load_predictions` to name, in its turn.
    """
    with suppress(InputError, OSError, ValueError), np.errstate(all="ignore"):
        if not (may_fork() and path.suffix.lower() in _PARSED and pays_to_share(path.stat().st_size)):
            return None
        source, name = located(Source(path, False, options))
        form = format_named(name)
        finish = form.start(source) if form.start else partial(next, process_map(form.read, [source]))
        quietly = np.errstate(all="ignore")(finish)
        return lambda: as_predictions(quietly(), name, options)
    return None


def _read(
    source: Any, options: ReadingOptions, *, is_truth: bool, keypoints: int | None = None
) -> tuple[Contents, str]:
    # Numbers that are not finite pass through a reader quietly, and are then refused with their record.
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
