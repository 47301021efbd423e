"""Sentences for the floors that are not met. They are stored in thresholds.json and metrics.json."""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from detect_eval.messages import counted
from detect_eval.options.threshold import FLOORS
from detect_eval.statistics.sample import Sample
from detect_eval.thresholds.floors import MAX_GROWTH, Shortfall
from detect_eval.thresholds.requirements import metric_words, rounded_against

_CLASSES_NAMED = 5


def shortfall_sentences(shortfalls: Sequence[Shortfall], sample: Sample) -> list[str]:
    """Return what is not met and what would help, for each floor and for its first few classes."""
    sentences = []
    for option in dict.fromkeys(shortfall.option for shortfall in shortfalls):
        of_floor = [shortfall for shortfall in shortfalls if shortfall.option == option]
        sentences += [_sentence(shortfall, sample) for shortfall in of_floor[:_CLASSES_NAMED]]
        if (more := len(of_floor) - _CLASSES_NAMED) > 0:
            classes = counted(more, "more class")
            sentences.append(
                f'the {FLOORS[option].name} floor is not met for {classes}: see "unmet_floors" in metrics.json.'
            )
    return sentences


def _sentence(shortfall: Shortfall, sample: Sample) -> str:
    options, floor = sample.options, FLOORS[shortfall.option].words(shortfall.limit)
    if shortfall.class_name is not None:
        floor += f" for {shortfall.class_name!r}"
    # Floors are applied in turn, so a later one is sought only among the thresholds that the earlier ones allow.
    if shortfall.option != next(iter(options.floors)):
        floor += ", together with the other floors,"
    if math.isnan(shortfall.estimate):
        return f"{floor} is not reached: there are no objects, or no correct predictions."
    if options.floor_by == "estimate":
        return f"{floor} is not reached at any threshold (best: {_rounded(shortfall.estimate, shortfall)})."
    if not sample.size.is_enough:
        return f"{floor} cannot be shown with 95% confidence: there are too few images or groups for an interval."
    start = f"{floor} is not reached with 95% confidence (best bound: {_attainable(shortfall)})."
    if not shortfall.reachable:
        best, metric = _rounded(shortfall.estimate, shortfall), FLOORS[shortfall.option].metric
        measure = metric_words(metric if shortfall.class_name is not None else f"micro_{metric}", sample)
        return f"{start} The model probably does not reach it at any threshold: its best {measure} is about {best}."
    if shortfall.more_images is None:
        return f"{start} Showing it would take more than {MAX_GROWTH} times as much data."
    more = counted(shortfall.more_images, "more labelled image")
    if shortfall.more_groups is not None:
        groups = counted(shortfall.more_groups, f"more {sample.groups.noun}")
        more = f"{groups} ({counted(shortfall.more_images, 'image')})"
    return f"{start} The model probably reaches it: about {more} would show that."


def _rounded(value: float, shortfall: Shortfall) -> str:
    """Return a value that misses the limit with three significant digits, or more if it would then seem to meet it."""
    return rounded_against(value, shortfall.limit, 3)


def _attainable(shortfall: Shortfall) -> str:
    """Return the best bound with three significant digits, rounded so that asking for that floor would succeed."""
    rounding = ROUND_FLOOR if FLOORS[shortfall.option].sign == ">=" else ROUND_CEILING
    return f"{float(Context(3, rounding).create_decimal(repr(shortfall.best))):g}"
