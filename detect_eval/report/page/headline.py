"""What the page opens on: the threshold, and what to expect there."""

import math
from dataclasses import dataclass

from detect_eval.deploy.objectives import FBeta
from detect_eval.deploy.uncertainty import Interval
from detect_eval.report.deployment import what_to_deploy
from detect_eval.report.methods import rules
from detect_eval.report.text import decimal
from detect_eval.result import Result
from detect_eval.wording import counted


@dataclass(frozen=True)
class Figure:
    name: str
    value: str
    detail: str


@dataclass(frozen=True)
class Headline:
    title: str
    point: str
    """Ends the words "at ..."."""
    reason: str
    expectations: list[str]
    failures: tuple[str, ...]
    figures: list[Figure]
    conditions: str


def headline(result: Result) -> Headline:
    if result.choice.per_class is not None:
        title, point = "Per-class thresholds", "the per-class thresholds"
    elif result.threshold is None:
        title, point = "No threshold", "no threshold, with every prediction kept"
    else:
        title, point = f"Threshold {result.threshold}", f"threshold {result.threshold}"
    return Headline(
        title=title,
        point=point,
        reason=result.choice.reason,
        expectations=_expectations(result),
        failures=result.deployment.failures,
        figures=_figures(result),
        conditions=f"{counted(result.matching.image_count, 'image')}, "
        f"{counted(int(result.ranking.objects.sum()), 'object')}, {counted(len(result.ranking), 'prediction')}; "
        f"{rules(result)}.",
    )


def _figures(result: Result) -> list[Figure]:
    uncertainty = result.deployment.uncertainty
    average = "mean" if uncertainty is None else uncertainty.average
    scores = result.mean if average == "mean" else result.micro
    figures = [
        Figure(f"{average.capitalize()} {name}", decimal(getattr(scores, key)), _range(getattr(uncertainty, key, None)))
        for key, name in (("f1", "F1"), ("precision", "precision"), ("recall", "recall"))
    ]
    ious = "IoU 0.5 to 0.95" if result.options.protocol == "coco" else f"IoU {result.iou:g}"
    return [*figures, Figure("mAP", decimal(result.map), ious)]


def _range(interval: Interval | None) -> str:
    if interval is None or math.isnan(interval.low):
        return ""
    return f"95%: {decimal(interval.low)} to {decimal(interval.high)}"


def _expectations(result: Result) -> list[str]:
    pooled, uncertainty = result.per_class.pooled, result.deployment.uncertainty
    sentences = [
        f"It finds {int(pooled.tp):,} of {counted(int(pooled.objects), 'object')}, and "
        f"{int(pooled.fp):,} of its {counted(int(pooled.tp + pooled.fp), 'prediction')} "
        f"{'is' if pooled.fp == 1 else 'are'} wrong."
    ]
    if verdict := result.deployment.per_class_verdict:
        sentences.append(f"Deploy {what_to_deploy(result, verdict)}.")
    if uncertainty is None:
        return sentences
    if result.choice.tuned and not math.isnan(expected := uncertainty.cross_validated_f1):
        sentences.append(f"On new images of this kind, expect {uncertainty.average} F1 near {decimal(expected)}.")
    if not math.isnan((flat := uncertainty.near_best).low):
        goal = FBeta(result.options.beta, uncertainty.average).name
        sentences.append(f"A single threshold from {flat.low} to {flat.high} is within 1% of the best {goal}.")
    return sentences
