"""How the numbers were made, in words for a caption or a paper's methods section."""

from detect_eval.result import Result
from detect_eval.version import __version__
from detect_eval.wording import counted

_SHAPES = {"box": "box", "rotated": "rotated-box", "polygon": "polygon", "mask": "mask"}
_PROTOCOLS = {"coco": "COCO", "voc": "VOC", "voc07": "VOC 2007", "dota": "DOTA"}
_INTERPOLATION = {
    "voc": "the PASCAL VOC all-point",
    "voc07": "the PASCAL VOC 2007 11-point",
    "dota": "the DOTA 11-point",
}


def result_methods(result: Result) -> str:
    """One sentence with the version, the matching rule, the IoU, the threshold and the kind of AP."""
    if result.choice.applied is None:
        threshold = "with no confidence threshold"
    else:
        reason = result.choice.reason.removesuffix(", with a threshold for each class")
        threshold = f"at {_threshold_words(result)} ({reason})"
    return (
        f"{matching_words(result, result.matching.image_count)}; precision, recall and F1 are reported {threshold}, "
        f"and AP is {ap_words(result)}."
    )


def matching_words(result: Result, images: int) -> str:
    options = result.options
    objects = "of any class" if options.class_blind else "of the same class"
    reach = "above" if options.protocol == "dota" else "of at least"
    ends = ", with inclusive pixel ends" if options.inclusive_ends and result.geometry == "box" else ""
    return (
        f"Detections on {counted(images, 'image')} were evaluated with detect-eval {__version__} under the "
        f"{_PROTOCOLS[options.protocol]} protocol, matching predictions in order of falling confidence, one to one, "
        f"to objects {objects} at a {_SHAPES[result.geometry]} IoU {reach} {result.iou:g}{ends}"
    )


def ap_words(result: Result) -> str:
    """Follows "AP is"."""
    matching = ", under class-aware matching" if result.options.class_blind else ""
    if result.options.protocol != "coco":
        return f"{_INTERPOLATION[result.options.protocol]} average precision at IoU {result.iou:g}{matching}"
    return f"COCO's 101-point average precision over IoU 0.5 to 0.95{matching}"


def operating_point(result: Result) -> str:
    """Follows "at": "confidence threshold 0.46 (box IoU 0.5, COCO protocol)"."""
    return f"{_threshold_words(result)} ({rules(result)})"


def rules(result: Result) -> str:
    """ "box IoU 0.5, COCO protocol", and the matching rule if it is not the usual one."""
    blind = ", class-blind matching" if result.options.class_blind else ""
    return f"{_SHAPES[result.geometry]} IoU {result.iou:g}, {_PROTOCOLS[result.options.protocol]} protocol{blind}"


def _threshold_words(result: Result) -> str:
    if result.choice.per_class is not None:
        return "a confidence threshold for each class"
    return "no confidence threshold" if result.threshold is None else f"confidence threshold {result.threshold}"
