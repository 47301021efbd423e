"""The deployment's part of the summary and of the output folder."""

import numpy as np

from detect_eval.arrays import defined_mean
from detect_eval.deploy.objectives import FBeta
from detect_eval.deploy.uncertainty import Interval
from detect_eval.deploy.validation import PerClassVerdict
from detect_eval.report.markup.spreadsheet import Column
from detect_eval.report.tables import class_thresholds, stated_csv
from detect_eval.report.text import decimal, printable
from detect_eval.result import Result
from detect_eval.wording import counted


def summary_lines(result: Result) -> list[str]:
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


def deployment_files(result: Result) -> dict[str, bytes]:
    deployment, source = result.deployment, result.choice.source
    by_image: dict[str, Column] = {"class": result.classes, "threshold": class_thresholds(result)}
    return {
        "thresholds.json": source.content if source else deployment.thresholds.to_json(),
        "image_level.csv": stated_csv(by_image | deployment.image_level_columns(), result),
    }


def _operating_point_lines(result: Result) -> list[str]:
    """The headline has the per-class thresholds, and the advice below also speaks of the single one."""
    own = result.choice.per_class
    if own is None or (own == result.threshold).all():
        return []
    return [f"all scores are at the per-class thresholds, and not at the single one, {result.threshold}"]


def _objective_lines(result: Result) -> list[str]:
    """The numbers that an objective speaks of, where the headline does not show them."""
    options, counts, images = result.options, result.per_class, max(result.matching.image_count, 1)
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
    found, choice = result.deployment.uncertainty, result.choice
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
    lines = ["a floor is NOT MET: this is the best that the data can show"] if result.choice.shortfalls else []
    return lines + [f"{'met' if check.met else 'NOT MET'}: {check.outcome}" for check in checks]


def _span(interval: Interval) -> str:
    return decimal(None) if np.isnan(interval.low) else f"{decimal(interval.low)} to {decimal(interval.high)}"
