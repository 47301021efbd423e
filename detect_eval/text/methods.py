"""Phrases that state how the numbers were made, for captions and for a paper's methods section."""

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.messages import counted
from detect_eval.metrics.matrix import ConfusionMatrix
from detect_eval.result import Result
from detect_eval.text.words import printable
from detect_eval.version import __version__


def result_methods(result: Result) -> str:
    """Return the methods paragraph: the version, matching rule, IoU, threshold, kind of AP and source of intervals."""
    if result.details.operating_point is None:
        threshold = "with no confidence threshold"
    else:
        reason = result.details.threshold_reason.removesuffix(", with a threshold for each class")
        threshold = f"at {threshold_words(result)} ({reason})"
    text = (
        f"{matching_words(result, result.details.image_count)}; precision, recall and F1 are reported {threshold}, "
        f"as means over the classes and as micro averages, and AP is {ap_words(result)}."
    )
    text += ignored_sentence(result)
    if result.deployment.uncertainty:
        # A per cent sign would start a comment where this is pasted into LaTeX.
        text += f" The 95 per cent intervals come from {resampling_words(result)}."
    return text


def matching_words(result: Result, images: int) -> str:
    """Return the first clause of the methods paragraph, which says how predictions were matched to objects."""
    options = result.options
    objects = "of any class" if options.class_blind else "of the same class"
    criterion = result.details.measure.reaching(result.iou, strictly=options.rules.strictly_above)
    if options.inclusive_ends and result.geometry == "box":
        criterion += ", with inclusive pixel ends"
    if scope := _scope(result):
        criterion += f" ({', '.join(scope)})"
    return (
        f"Detections on {counted(images, 'image')} were evaluated with detect-eval {__version__} under the "
        f"{options.rules.title} protocol, matching predictions in order of descending confidence, one to one, "
        f"to objects {objects} at {criterion}"
    )


def ignored_sentence(result: Result) -> str:
    """Return a space and a sentence on the labels that were ignored, or nothing if none were."""
    if not (count := result.details.ignored_objects):
        return ""
    return f" Of the labels, {count:,} {'was' if count == 1 else 'were'} ignored, such as crowds or difficult objects."


def ap_words(result: Result) -> str:
    """Return what follows "AP is", such as "COCO's 101-point average precision over IoU 0.5 to 0.95"."""
    matching = ", under class-aware matching" if result.options.class_blind else ""
    return result.options.rules.ap_words + matching


def ap_iou_words(result: Result) -> str:
    """Return the IoUs of the protocol's AP, such as "over IoU 0.5 to 0.95" or "at IoU 0.5"."""
    protocol = result.options.rules
    return f"{'over' if protocol.averages_ious else 'at'} {protocol.iou_words}"


def match_words(result: Result) -> str:
    """Return what makes a match for TP, FP, FN and F1, such as "box IoU 0.5". AP can have other IoUs."""
    criterion = result.details.measure.at(result.iou)
    return f"{criterion}, class-blind" if result.options.class_blind else criterion


def protocol_words(result: Result) -> str:
    """Return the rules that hold for every metric, such as "COCO protocol, nothing under 20 px"."""
    return ", ".join([f"{result.options.rules.title} protocol", *_scope(result)])


def rule_records(result: Result) -> dict[str, str]:
    """Return the keys of a comparison's metrics.json from which `detect-eval table` words its caption."""
    return {"rules": rules(result), "ap_rules": ap_rules(result)}


def operating_point(result: Result) -> str:
    """Return what follows "at", such as "confidence threshold 0.46 (box IoU 0.5, COCO protocol)"."""
    return f"{threshold_words(result)} ({rules(result)})"


def rules(result: Result, iou: float | None = None) -> str:
    """Return the rules behind the counts, such as "box IoU 0.5, COCO protocol". With `iou`, those of AP at that IoU."""
    parts = [result.details.measure.at(iou or result.iou), f"{result.options.rules.title} protocol"]
    if result.options.class_blind and iou is None:
        parts.append("class-blind matching")
    return ", ".join([*parts, *_scope(result)])


def ap_rules(result: Result) -> str:
    """Return the rules behind the protocol's AP, such as "box IoU 0.5 to 0.95, COCO protocol"."""
    ious = result.options.rules.iou_words.replace("IoU", result.details.measure.words)
    return f"{ious}, {protocol_words(result)}"


def _scope(result: Result) -> list[str]:
    """Return a phrase for each option that changes which boxes count."""
    options = result.options
    phrases = {
        f"only {counted(len(options.only_classes or ()), 'chosen class')}": options.only_classes,
        "all classes taken as one": options.class_agnostic,
        "no false positives in ignored regions": options.ignore_regions,
        f"nothing under {options.min_size or 0:g} px": options.min_size,
        "nothing outside a given region": options.region,
    }
    return [phrase for phrase, given in phrases.items() if given]


def threshold_words(result: Result) -> str:
    """Return what follows "at", such as "confidence threshold 0.46"."""
    if result.details.class_thresholds is not None:
        return "a confidence threshold for each class"
    return "no confidence threshold" if result.threshold is None else f"confidence threshold {result.threshold}"


def users_text(source: Result | ConfusionMatrix) -> tuple[str, ...]:
    """Return the user's text that a figure may show, so that fonts can be found. The reason can name a file."""
    return (*source.classes, source.details.threshold_reason) if isinstance(source, Result) else source.classes


def conditions(result: Result, iou: float | None = None) -> str:
    """Return `rules` for a figure, where room is short and boxes go without saying: "IoU 0.5, COCO protocol"."""
    return rules(result, iou).removeprefix("box ")


def figure_point(result: Result) -> str:
    """Return a figure's operating point: "Threshold 0.462 (best mean F1), IoU 0.5, COCO protocol."."""
    threshold = short_threshold(result.details.operating_point)
    return f"{threshold} ({result.details.threshold_reason}), {conditions(result)}."


def matrix_point(matrix: ConfusionMatrix, result: Result | None) -> str:
    """Return as much of a matrix's operating point as is known. A classifier's matrix has none."""
    if result is not None and matrix is result.confusion_matrix():
        return figure_point(result)
    if result is not None:
        return f"{short_threshold(matrix.threshold)}, {conditions(result)}."
    return "" if matrix.iou is None else f"{short_threshold(matrix.threshold)}, IoU {matrix.iou:g}."


def short_threshold(threshold: float | Floats | None) -> str:
    """Return "Threshold 0.46", or the range of per-class thresholds."""
    if threshold is None:
        return "No threshold"
    if np.ndim(threshold) == 0:
        return f"Threshold {threshold}"
    low, high = np.min(threshold), np.max(threshold)
    return f"Thresholds all {low}" if low == high else f"Thresholds {low} to {high}"


def resampling_words(result: Result) -> str:
    """Return what follows "from", such as "200 resamples of 60 groups by video_id"."""
    return f"{result.options.resamples:,} resamples of {printable(str(result.deployment.groups))}"
