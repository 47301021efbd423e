"""Sentences about the operating point, for the terminal, the notebook and the report."""

import numpy as np

from detect_eval.arrays import defined_mean
from detect_eval.messages import Text, counted
from detect_eval.result import Result
from detect_eval.statistics.intervals import Interval
from detect_eval.text.words import decimal
from detect_eval.thresholds.objectives import FBeta
from detect_eval.thresholds.requirements import Check

# Longer lists of failures, floors or classes are left to metrics.json.
_MAX_FAILURES, _MAX_FLOORS, _MAX_CLASSES = 8, 5, 5


def gate_lines(result: Result) -> list[Text]:
    """Return PASS or FAIL with the reason, and the floors. Empty if the run has no floor and no requirement."""
    deployment = result.deployment
    floors, failures = deployment.floors, deployment.failures
    if not (failures or floors or deployment.checks):
        return []
    stored = _stored_against_measured(result) if floors else []
    if failures:
        verdicts = _first([f"FAIL: {failure}" for failure in failures], _MAX_FAILURES, "more failure")
        return [*verdicts, *_met_floors(result), *stored]
    if len(floors) + len(deployment.checks) == 1:
        (only,) = *floors, *deployment.checks
        return [f"PASS: {_outcome(only, result)}", *stored]
    counts = {"floor": len(floors), "requirement": len(deployment.checks)}
    passed = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
    return [f"PASS: {passed} hold.", *_met_floors(result), *stored]


def requested_lines(result: Result) -> list[Text]:
    """Return what an option asked for, such as requirements, costs and the advice on per-class thresholds."""
    deployment = result.deployment
    # `gate_lines` has the failures, and a sole requirement.
    met = [check for check in deployment.checks if check.met] if len(deployment.floors + deployment.checks) > 1 else []
    return [
        *(f"Met: {check.outcome}" for check in met),
        *([] if deployment.floors else _stored_against_measured(result)),
        *_reweighted_scores(result),
        *_per_class_verdict(result),
        *_objective(result),
    ]


def verbose_lines(result: Result) -> list[Text]:
    """Return the rest of what is known about the operating point."""
    return [*_uncertainty(result), *_per_image(result), *_other_metrics(result)]


def span(low: float, high: float) -> str:
    """Return an interval as text, such as "0.833-0.891", or a dash if it is undefined."""
    return decimal(None) if np.isnan(low) else f"{decimal(low)}-{decimal(high)}"


def _with_interval(value: float, interval: Interval) -> str:
    return (
        decimal(value) if np.isnan(interval.low) else f"{decimal(value)} (95% CI {span(interval.low, interval.high)})"
    )


def _first(lines: list[str], count: int, noun: str) -> list[str]:
    if len(lines) <= count:
        return lines
    return [*lines[:count], f"See metrics.json for {counted(len(lines) - count, noun)}."]


def _met_floors(result: Result) -> list[str]:
    """Return a line for each floor that holds, the narrowest first."""
    met = [check for check in result.deployment.floors if check.met and not np.isnan(check.value)]
    met.sort(key=lambda check: check.margin)
    return _first([f"Met: {_outcome(check, result)}" for check in met], _MAX_FLOORS, "more floor")


def _outcome(check: Check, result: Result) -> str:
    if check.margin < 0 and check in result.deployment.floors:
        return f"{check.outcome} That misses the stored floor, but only within noise."
    return check.outcome


def _stored_against_measured(result: Result) -> list[str]:
    scores = result.deployment.stored_scores
    parts = [f"micro {score.metric} {decimal(score.stored)} stored, {decimal(score.value)} now" for score in scores]
    return [f"Against the thresholds file: {'; '.join(parts)}."] if parts else []


def _reweighted_scores(result: Result) -> list[str]:
    if (share := result.options.empty_share) is None:
        return []
    scene, average = result.deployment.scene, result.options.average
    scores = getattr(scene, average)
    f1, precision = _with_interval(scores.f1, scene.f1), _with_interval(scores.precision, scene.precision)
    return [
        f"Where {100 * share:g}% of images are empty: {average} F1 {f1}, precision {precision}, "
        f"{scene.false_alarms_per_image:.3g} false alarms per image."
    ]


def _per_class_verdict(result: Result) -> list[str]:
    verdict, options = result.deployment.per_class_verdict, result.options
    if verdict is None:
        return []
    scores = (
        f"cross-validated {options.average} F1 is {decimal(verdict.per_class_f1)} with them, and "
        f"{decimal(verdict.single_f1)} with one threshold, {result.threshold}"
    )
    if options.floors:
        return [f"The floors need per-class thresholds: {scores}."]
    # The figures are F1, which need not be what decided.
    goal = "cost" if options.prices else "counting error" if options.counting else f"F{options.beta:g}"
    if verdict.deploy == "per-class":
        return [f"Per-class thresholds do better on {goal}, and are used: {scores}."]
    return [f"Per-class thresholds gain too little on {goal}, and are not used: {scores}."]


def _objective(result: Result) -> list[str]:
    """Return the value of the objective, unless it is F1."""
    options, deployment = result.options, result.deployment
    if options.beta != 1:
        value = FBeta(options.beta, options.average).of(result.per_class)
        return [f"{options.average.capitalize()} F{options.beta:g} {decimal(value)}"]
    if (cost := deployment.cost) is not None:
        if np.isnan(deployment.scene.empty_share):  # Not all images are known.
            return [f"Cost {cost:,.10g} in all"]
        return [f"Cost {cost:,.10g} in all, {cost / result.details.image_count:,.4g} per image"]
    if options.counting and not np.isnan(error := deployment.counting.error).any():
        bias, worst = deployment.counting.bias, np.argsort(-error, kind="stable")[:_MAX_CLASSES].tolist()
        classes = [f"{result.classes[label]} {error[label]:.3g} (bias {bias[label]:+.2g})" for label in worst]
        if len(error) > len(worst):
            classes.append("...")
        return [f"Counting error {error.sum():.3g} per image: {', '.join(classes)}"]
    return []


def _uncertainty(result: Result) -> list[str]:
    uncertainty, choice, options = result.deployment.uncertainty, result.details.choice, result.options
    if uncertainty is None:
        return []
    scores, groups = getattr(result, uncertainty.average), result.deployment.groups
    precision, recall = (
        _with_interval(scores.precision, uncertainty.precision),
        _with_interval(scores.recall, uncertainty.recall),
    )
    lines = [f"{uncertainty.average.capitalize()} precision {precision}, recall {recall}"]
    if choice.tuned:
        f1 = decimal(uncertainty.cross_validated_f1)
        lines.append(f"Cross-validated {uncertainty.average} F1 {f1}: expect this on new images")
    subject = (
        "Best threshold here" if not choice.tuned else "Threshold" if choice.per_class is None else "Single threshold"
    )
    line = f"{subject}: 95% CI {uncertainty.threshold.low} to {uncertainty.threshold.high}"
    near_best = uncertainty.near_best
    if not (np.isnan(near_best.low) or options.prices or options.counting):
        line += f"; F{options.beta:g} is within 1% of its best from {near_best.low} to {near_best.high}"
    return [*lines, line, f"The intervals are based on {groups}"]


def _per_image(result: Result) -> list[str]:
    by_image, images, facts = result.deployment.image_level, result.details.image_count, []
    if by_image.empty_images is not None and images:
        facts.append(f"{result.per_class.fp.sum() / images:.3g} false alarms per image")
    if by_image.empty_images:
        facts.append(f"{by_image.left_empty:,} of {counted(by_image.empty_images, 'empty image')} left empty")
    if not np.isnan(auc := defined_mean(by_image.auc)):
        facts.append(f"mean image-level ROC AUC {decimal(auc)}")
    return ["; ".join(facts)] if facts else []


def _other_metrics(result: Result) -> list[str]:
    deployment, lines = result.deployment, []
    if not np.isnan(kept := deployment.kept_calibration.error):
        overall = deployment.calibration.error
        lines.append(f"Calibration error {decimal(kept)} for the kept predictions, {decimal(overall)} for all")
    metrics = {"Log-average miss rate": result.miss_rate.log_average, "Optimal LRP": result.lrp.mean["error"]}
    return lines + [f"{name} {decimal(value)}" for name, value in metrics.items() if not np.isnan(value)]
