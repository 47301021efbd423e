"""The terminal summary: the threshold first, then the classes, the confusions, AP and the notes."""

import textwrap

import numpy as np

from detect_eval.arrays import defined_mean
from detect_eval.messages import counted
from detect_eval.result import Result
from detect_eval.text.explanation import explanation_lines
from detect_eval.text.methods import ap_words, rules
from detect_eval.text.tables import class_table
from detect_eval.text.words import decimal, printable
from detect_eval.thresholds.objectives import FBeta
from detect_eval.thresholds.per_class import PerClassVerdict
from detect_eval.thresholds.uncertainty import Interval

_MOST_CLASSES = 30
_WORST_CLASSES = 20
_MOST_CONFUSIONS = 5
_WIDTH = 100


def summary(result: Result) -> str:
    sections = [
        [*_headline(result), *deployment_lines(result)],
        _class_table(result),
        _confusions(result),
        _average_precision(result),
        explanation_lines(result) if result.options.wants_explanation else [],
        note_lines(result.notes),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def note_lines(notes: tuple[str, ...]) -> list[str]:
    wrapper = textwrap.TextWrapper(_WIDTH, initial_indent="Note: ", subsequent_indent="      ", break_on_hyphens=False)
    return [wrapper.fill(printable(note)) for note in notes]


def _headline(result: Result) -> list[str]:
    mean = result.mean
    point = f"Threshold {'none' if result.threshold is None else result.threshold}"
    if (own := result._choice.per_class) is not None and (own != result.threshold).any():
        point = f"Thresholds {own.min()} to {own.max()}"
    return [
        f"{point} ({result._choice.reason})",
        f"  mean F1 {decimal(mean.f1)}, precision {decimal(mean.precision)}, recall {decimal(mean.recall)}",
        f"  {counted(result._matching.image_count, 'image')}, {counted(int(result._ranking.objects.sum()), 'object')}, "
        f"{counted(len(result._ranking), 'prediction')}; {rules(result)}",
    ]


def _class_table(result: Result) -> list[str]:
    counts = result.per_class
    shown = np.flatnonzero(counts.objects + counts.fp > 0)
    empty, footer = len(result.classes) - len(shown), []
    if len(shown) > _MOST_CLASSES:
        shown = np.lexsort((-counts.fn - counts.fp, np.nan_to_num(counts.f1), counts.objects == 0))[:_WORST_CLASSES]
        footer = [f"The {len(shown)} classes with the lowest F1, of {len(result.classes):,}. -o and --json list all."]
    elif empty:
        footer = [f"Not shown: {counted(empty, 'class')} with no objects and no kept predictions."]
    return class_table(result, shown.tolist()).lines() + footer


def _confusions(result: Result) -> list[str]:
    objects = dict(zip(result.classes, result.per_class.objects.tolist(), strict=True))
    lines = []
    for predicted, truth, boxes in result.confusion_matrix().largest_confusions(_MOST_CONFUSIONS):
        share = f"{boxes / objects[str(truth)]:.1%} of its objects"
        lines.append(printable(f"  {truth} was called {predicted} {counted(boxes, 'time')} ({share})"))
    return ["Largest confusions", *lines] if lines else []


def _average_precision(result: Result) -> list[str]:
    headline = f"mAP {decimal(result.map)}: {ap_words(result)}"
    if result.options.protocol != "coco":
        return [headline]
    uncapped = "" if result.ap.uncapped is None else f"; {decimal(result.ap.uncapped)} without its cap of 100"
    cells = [f"{key:<5} {decimal(value):>5}" for key, value in result.coco.items()]
    return [headline + uncapped, *("  " + "   ".join(half) for half in (cells[:6], cells[6:]))]


def deployment_lines(result: Result) -> list[str]:
    """Indented lines that follow the threshold's headline."""
    parts = (
        _operating_point_lines,
        _objective_lines,
        _uncertainty_lines,
        _per_class_lines,
        _image_lines,
        _requirement_lines,
    )
    return [f"  {printable(line)}" for part in parts for line in part(result)]


def _operating_point_lines(result: Result) -> list[str]:
    """The headline has the per-class thresholds, and the advice below also speaks of the single one."""
    own = result._choice.per_class
    if own is None or (own == result.threshold).all():
        return []
    return [f"all scores are at the per-class thresholds, and not at the single one, {result.threshold}"]


def _objective_lines(result: Result) -> list[str]:
    """The numbers that an objective speaks of, where the headline does not show them."""
    options, counts, images = result.options, result.per_class, max(result._matching.image_count, 1)
    lines = []
    if options.beta != 1:
        goal = FBeta(options.beta, options.average)
        lines.append(f"{goal.name} {decimal(goal.of(counts))}")
    if options.floors or options.prices or options.average == "micro":
        micro = result.micro
        lines.append(
            f"micro F1 {decimal(micro.f1)}, precision {decimal(micro.precision)}, recall {decimal(micro.recall)}; "
            f"{counts.fp.sum() / images:.3g} false alarms per image"
        )
    if (cost := result.deployment.cost) is not None:
        lines.append(f"cost {cost:,.10g} in all, {cost / images:,.4g} per image")
    return lines


def _uncertainty_lines(result: Result) -> list[str]:
    found, choice = result.deployment.uncertainty, result._choice
    if found is None:
        return []
    goal = FBeta(result.options.beta, found.average).name
    subject = (
        "best threshold here" if not choice.tuned else "threshold" if choice.per_class is None else "single threshold"
    )
    lines = [
        f"95% intervals: {found.average} F1 {_span(found.f1)}, precision {_span(found.precision)}, "
        f"recall {_span(found.recall)}",
        f"{subject} {found.threshold.low} to {found.threshold.high} (95%); "
        f"{goal} within 1% of its best from {found.near_best.low} to {found.near_best.high}",
    ]
    if choice.tuned and choice.per_class is None:
        lines.append(f"expect {found.average} F1 {decimal(found.cross_validated_f1)} on new images (cross-validated)")
    return lines


def _per_class_lines(result: Result) -> list[str]:
    verdict = result.deployment.per_class_verdict
    if verdict is None:
        return []
    return [
        f"expect {result.options.average} F1 {decimal(verdict.per_class_f1)} on new images with per-class thresholds, "
        f"{decimal(verdict.single_f1)} with one (cross-validated)",
        f"deploy {what_to_deploy(result, verdict)}",
    ]


def what_to_deploy(result: Result, verdict: PerClassVerdict) -> str:
    """Follows the word "deploy"."""
    options = result.options
    if options.floors:
        return "the per-class thresholds: the floors depend on them"
    # The figures beside this advice are F1, which need not be what decided it.
    goal = "cost" if options.prices else f"F{options.beta:g}"
    judged = "" if goal == "F1" else f" (judged by {goal})"
    if verdict.deploy == "per-class":
        return f"the per-class thresholds{judged}"
    return f"the single threshold, {result.threshold}{judged}: run again without --per-class"


def _image_lines(result: Result) -> list[str]:
    by_image, error = result.deployment.image_level, result.deployment.calibration.error
    facts = []
    if not np.isnan(error):
        facts.append(f"calibration error {decimal(error)}")
    if not np.isnan(auc := defined_mean(by_image.auc)):
        facts.append(f"per-image ROC AUC {decimal(auc)}")
    if by_image.empty_images:
        facts.append(f"{by_image.left_empty:,} of {counted(by_image.empty_images, 'empty image')} left empty")
    return ["; ".join(facts)] if facts else []


def _requirement_lines(result: Result) -> list[str]:
    checks = result.deployment.checks
    lines = ["a floor is NOT MET: this is the best that the data can show"] if result._choice.shortfalls else []
    return lines + [f"{'met' if check.met else 'NOT MET'}: {check.outcome}" for check in checks]


def _span(interval: Interval) -> str:
    return decimal(None) if np.isnan(interval.low) else f"{decimal(interval.low)} to {decimal(interval.high)}"
