"""The operating point in plain sentences, for the terminal, the notebook and the report alike."""

import numpy as np

from detect_eval.arrays import defined_mean
from detect_eval.messages import Text, counted
from detect_eval.metrics.counts import Scores
from detect_eval.result import Result
from detect_eval.statistics.intervals import Interval
from detect_eval.text.methods import rules
from detect_eval.text.words import decimal
from detect_eval.thresholds.floors import FLOORS
from detect_eval.thresholds.objectives import FBeta
from detect_eval.thresholds.requirements import Check

_AVERAGES = {"mean": "mean", "micro": "pooled"}
_CLASSES_NAMED = 5


def gate_lines(result: Result) -> list[Text]:
    """Return PASS or FAIL with the reason, then each floor. Empty if the run has no floor and no requirement."""
    deployment = result.deployment
    if deployment.failures:
        return [f"FAIL: {deployment.failures[0]}", *_floors(result)]
    if deployment.floors or deployment.checks:
        return ["PASS: every floor and requirement is met.", *_floors(result)]
    return []


def requested_lines(result: Result) -> list[Text]:
    """Return what an option asked for, such as requirements, costs and the advice on per-class thresholds."""
    checks = [f"{'Met' if check.met else 'NOT MET'}: {check.outcome}" for check in result.deployment.checks]
    scene = _expectation(result) if result.options.empty_share is not None else []
    return [*checks, *scene, *_per_class_verdict(result), *_objective(result)]


def verbose_lines(result: Result) -> list[Text]:
    """Return the rest of what is known about the operating point."""
    forecast = _expectation(result) if result.options.empty_share is None else []
    return [*forecast, *_scores(result), *_threshold_range(result), *_per_image(result), *_data(result)]


def opening(result: Result) -> list[str]:
    """What the detector does, what to expect of it, and how the floors and requirements came out."""
    pooled, deployment = result.per_class.pooled, result.deployment
    found = (
        f"It finds {int(pooled.tp):,} of {counted(int(pooled.objects), 'object')}; {int(pooled.fp):,} of its "
        f"{counted(int(pooled.tp + pooled.fp), 'prediction')} {'is' if pooled.fp == 1 else 'are'} wrong."
    )
    checks = [f"{'Met' if check.met else 'NOT MET'}: {check.outcome}" for check in deployment.checks]
    return [found, *_expectation(result), *_per_class_verdict(result), *_floors(result), *checks]


def detail_lines(result: Result) -> list[str]:
    """The numbers behind the opening."""
    return [*_scores(result), *_threshold_range(result), *_objective(result), *_per_image(result), *_data(result)]


def span(low: float, high: float) -> str:
    return decimal(None) if np.isnan(low) else f"{decimal(low)} to {decimal(high)}"


def _with_interval(value: float, interval: Interval) -> str:
    return decimal(value) + ("" if np.isnan(interval.low) else f" (95%: {span(interval.low, interval.high)})")


def _expectation(result: Result) -> list[str]:
    found, scene, average = result.deployment.uncertainty, result.deployment.scene, result.options.average
    if found is None and result.options.empty_share is None:
        return []
    word, scores = _AVERAGES[average], getattr(scene, average)
    f1 = f"{word} F1 {_with_interval(found.cross_validated_f1 if found else scores.f1, scene.f1)}"
    if result.options.empty_share is None:
        return [f"On new images of this kind, expect {f1}."]
    precision = f"{word} precision {_with_interval(scores.precision, scene.precision)}"
    return [f"Where {100 * scene.empty_share:g}% of images are empty, expect {f1} and {precision}."]


def _per_class_verdict(result: Result) -> list[str]:
    verdict, options = result.deployment.per_class_verdict, result.options
    if verdict is None:
        return []
    held_out = (
        f"held-out images give {_AVERAGES[options.average]} F1 {decimal(verdict.per_class_f1)} with them, and "
        f"{decimal(verdict.single_f1)} with one threshold, {result.threshold}"
    )
    if options.floors:
        return [f"The floors need per-class thresholds; {held_out}."]
    # The figures are F1, which need not be what decided.
    goal = "cost" if options.prices else "counting error" if options.counting else f"F{options.beta:g}"
    if verdict.deploy == "per-class":
        return [f"Per-class thresholds do better on {goal}, and are used: {held_out}."]
    return [f"Per-class thresholds gain too little on {goal}, and are not used: {held_out}."]


def _floors(result: Result) -> list[str]:
    """Each floored number with its bound, and then what fell short."""
    deployment, lines = result.deployment, []
    for floor in FLOORS.values():
        checks = [check for check in deployment.floors if check.requirement.startswith(floor.metric)]
        checks.sort(key=lambda check: (check.met, np.nan_to_num(check.value) * (1 if floor.sign == ">=" else -1)))
        lines += [_floor_sentence(check, result) for check in checks[:_CLASSES_NAMED]]
        lines += [f"{len(checks) - _CLASSES_NAMED:,} more floors are in metrics.json."] * (len(checks) > _CLASSES_NAMED)
    return lines + [f"NOT MET: {sentence}" for sentence in deployment._unmet_floors]


def _floor_sentence(check: Check, result: Result) -> str:
    if not result.details.choice.tuned:
        return f"{'Not contradicted' if check.met else 'NOT MET'}: the stored floor {check.outcome}"
    if result.options.floor_by == "estimate":
        return f"By the estimate alone, {check.outcome}"
    *_, sign, bound = check.requirement.split()
    subject, side = check.subject[0].upper() + check.subject[1:], "least" if sign == ">=" else "most"
    return f"{subject} is {check.value:.3g}, and on new images at {side} {bound} by its bound."


def _ratios(word: str, scores: Scores) -> str:
    return f"{word} F1 {decimal(scores.f1)}, precision {decimal(scores.precision)}, recall {decimal(scores.recall)}"


def _scores(result: Result) -> list[str]:
    lines, found = [f"{_ratios('mean', result.mean)}; {_ratios('pooled', result.micro)}"], result.deployment.uncertainty
    if found is not None:
        f1, precision, recall = (span(ends.low, ends.high) for ends in (found.f1, found.precision, found.recall))
        lines.append(f"95% intervals: {_AVERAGES[found.average]} F1 {f1}, precision {precision}, recall {recall}")
    return lines


def _threshold_range(result: Result) -> list[str]:
    found, choice, options = result.deployment.uncertainty, result.details.choice, result.options
    if found is None:
        return []
    subject = "threshold" if choice.per_class is None else "single threshold"
    line = f"{subject if choice.tuned else 'best threshold here'} {found.threshold.low} to {found.threshold.high} (95%)"
    if np.isnan(found.near_best.low) or options.prices or options.counting:
        return [line]
    goal = f"{_AVERAGES[found.average]} F{options.beta:g}"
    return [f"{line}; {goal} within 1% of its best from {found.near_best.low} to {found.near_best.high}"]


def _objective(result: Result) -> list[str]:
    """The numbers that an objective speaks of, where no other line shows them."""
    options, deployment, lines = result.options, result.deployment, []
    if options.beta != 1:
        value = FBeta(options.beta, options.average).of(result.per_class)
        lines.append(f"{_AVERAGES[options.average]} F{options.beta:g} {decimal(value)}")
    if (cost := deployment.cost) is not None:
        per_image = f", {cost / max(result.details.image_count, 1):,.4g} per image"
        lines.append(f"cost {cost:,.10g} in all" + per_image * (deployment.image_level.empty_images is not None))
    if options.counting and not np.isnan(error := deployment.counting.error).any():
        worst = np.argsort(-error, kind="stable")[:_CLASSES_NAMED].tolist()
        classes = ", ".join(
            f"{result.classes[n]} {error[n]:.3g} (bias {deployment.counting.bias[n]:+.2g})" for n in worst
        )
        lines.append(f"counting error {error.sum():.3g} per image: {classes}" + ", ..." * (len(error) > len(worst)))
    return lines


def _per_image(result: Result) -> list[str]:
    deployment, lines = result.deployment, []
    by_image, images = deployment.image_level, result.details.image_count
    if by_image.empty_images is not None and images:
        rate, scene = result.per_class.fp.sum() / images, deployment.scene
        line = f"precision assumes that {by_image.empty_images / images:.0%} of images are empty, as here; "
        line += f"{rate:.3g} false alarms per image"
        if result.options.empty_share is not None:
            line += f", and {scene.false_alarms_per_image:.3g} with {100 * scene.empty_share:g}% empty"
        lines.append(line)
    facts = []
    if by_image.empty_images:
        facts.append(f"{by_image.left_empty:,} of {counted(by_image.empty_images, 'empty image')} left empty")
    if not np.isnan(auc := defined_mean(by_image.auc)):
        facts.append(f"mean per-image ROC AUC {decimal(auc)}")
    lines += ["; ".join(facts)] * bool(facts)
    if not np.isnan(kept := deployment.kept_calibration.error):
        lines.append(
            f"calibration error {decimal(kept)} of the kept predictions, {decimal(deployment.calibration.error)} of all"
        )
    return lines


def _data(result: Result) -> list[str]:
    ranking, groups = result.details.ranking, result.deployment.groups
    lowest = f" down to a score of {ranking.score[-1]:.3g}" if len(ranking) else ""
    taken = "taken as independent" if groups.by == "none" else f"in {groups}"
    boxes = f"{counted(int(ranking.objects.sum()), 'object')}, {counted(len(ranking), 'prediction')}{lowest}"
    return [f"{counted(ranking.matching.image_count, 'image')}, {taken}", f"{boxes}; {rules(result)}"]
