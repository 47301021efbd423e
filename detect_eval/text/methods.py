"""How the numbers were made, in words for a caption or a paper's methods section."""

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.messages import counted
from detect_eval.metrics.matrix import ConfusionMatrix
from detect_eval.result import Result
from detect_eval.text.words import printable
from detect_eval.version import __version__


def result_methods(result: Result) -> str:
    """The version, the matching rule, the IoU, the threshold, the kind of AP, and what was resampled."""
    if result.details.operating_point is None:
        threshold = "with no confidence threshold"
    else:
        reason = result.details.threshold_reason.removesuffix(", with a threshold for each class")
        threshold = f"at {_threshold_words(result)} ({reason})"
    # A per cent sign would start a comment where this is pasted into LaTeX.
    intervals = (
        f" The 95 per cent intervals come from {resampling_words(result)}." if result.deployment.uncertainty else ""
    )
    return (
        f"{matching_words(result, result.details.image_count)}; precision, recall and F1 are reported {threshold}, "
        f"as means over the classes and pooled, and AP is {ap_words(result)}.{intervals}"
    )


def matching_words(result: Result, images: int) -> str:
    options = result.options
    objects = "of any class" if options.class_blind else "of the same class"
    bar = result.details.measure.reaching(result.iou, strictly=options.rules.strictly_above)
    ends = ", with inclusive pixel ends" if options.inclusive_ends and result.geometry == "box" else ""
    scope = f" ({', '.join(_scope(result))})" * bool(_scope(result))
    return (
        f"Detections on {counted(images, 'image')} were evaluated with detect-eval {__version__} under the "
        f"{options.rules.title} protocol, matching predictions in order of falling confidence, one to one, "
        f"to objects {objects} at {bar}{ends}{scope}"
    )


def ap_words(result: Result) -> str:
    """Follows "AP is"."""
    matching = ", under class-aware matching" if result.options.class_blind else ""
    return result.options.rules.ap_words + matching


def operating_point(result: Result) -> str:
    """Follows "at": "confidence threshold 0.46 (box IoU 0.5, COCO protocol)"."""
    return f"{_threshold_words(result)} ({rules(result)})"


def rules(result: Result, iou: float | None = None) -> str:
    """ "box IoU 0.5, COCO protocol", and whatever else decides what counts. With `iou`, those of AP there."""
    options = result.options
    blind = ["class-blind matching"] * (options.class_blind and iou is None)
    bar = result.details.measure.at(iou or result.iou)
    return ", ".join([bar, f"{options.rules.title} protocol", *blind, *_scope(result)])


def _scope(result: Result) -> list[str]:
    options = result.options
    limits = {
        f"only {counted(len(options.only_classes or ()), 'chosen class')}": options.only_classes,
        "all classes taken as one": options.class_agnostic,
        "ignored regions forgiving every class": options.ignore_regions,
        f"nothing under {options.min_size or 0:g} px": options.min_size,
        "nothing outside a given region": options.region,
    }
    return [words for words, given in limits.items() if given]


def _threshold_words(result: Result) -> str:
    if result.details.class_thresholds is not None:
        return "a confidence threshold for each class"
    return "no confidence threshold" if result.threshold is None else f"confidence threshold {result.threshold}"


def users_text(source: Result | ConfusionMatrix) -> tuple[str, ...]:
    """All that a figure may show of the user's own words. The reason for a threshold can name a file."""
    return (*source.classes, source.details.threshold_reason) if isinstance(source, Result) else source.classes


def conditions(result: Result, iou: float | None = None) -> str:
    """ "IoU 0.5, COCO protocol". Room is short, so the usual geometry goes without saying."""
    return rules(result, iou).removeprefix("box ")


def figure_point(result: Result) -> str:
    """ "Threshold 0.462 (best mean F1), IoU 0.5, COCO protocol." """
    return (
        f"{short_threshold(result.details.operating_point)} ({result.details.threshold_reason}), {conditions(result)}."
    )


def matrix_point(matrix: ConfusionMatrix, result: Result | None) -> str:
    """What a matrix was counted at, as far as that is known. A classifier's has nothing to say."""
    if result is not None and matrix is result.confusion_matrix():
        return figure_point(result)
    if result is not None:
        return f"{short_threshold(matrix.threshold)}, {conditions(result)}."
    return "" if matrix.iou is None else f"{short_threshold(matrix.threshold)}, IoU {matrix.iou:g}."


def short_threshold(applied: float | Floats | None) -> str:
    if applied is None:
        return "No threshold"
    if np.ndim(applied) == 0:
        return f"Threshold {applied}"
    low, high = np.min(applied), np.max(applied)
    return f"Thresholds all {low}" if low == high else f"Thresholds {low} to {high}"


def resampling_words(result: Result) -> str:
    """Follows "from": "200 resamples of 60 groups by video_id"."""
    return f"{result.options.resamples:,} resamples of {printable(str(result.deployment.groups))}"
