"""A comparison in words: its verdicts, its methods sentence and the terminal summary."""

import numpy as np

from detect_eval.comparison import Comparison, Difference
from detect_eval.messages import Option, Text, counted
from detect_eval.text.comparison_tables import (
    difference_table,
    interval_words,
    model_class_table,
    model_table,
    point_words,
    seed_words,
    signed,
    unit_words,
)
from detect_eval.text.console import Console, paragraphs
from detect_eval.text.methods import ap_words, ignored_sentence, matching_words, rules
from detect_eval.text.words import printable

_CHANGES_SHOWN = 3
_SMALLEST_CHANGE = 0.0005  # Less would be printed as 0.


def comparison_summary(comparison: Comparison, console: Console) -> str:
    """Return the text that `detect-eval compare` prints."""
    options, notes = comparison.options, comparison.diagnostics
    objects = counted(int(comparison.baseline.details.object_counts.sum()), "object")
    title = f"{len(comparison.names)} models, each at {point_words(comparison)} (means over classes; * marks the best)"
    heading = [
        console.bold(title),
        f"  {counted(comparison.image_count, 'image')}, {objects}, {rules(comparison.baseline)}",
    ]
    if comparison.has_seeds:
        heading.append(f"  {_seed_counts(comparison)}")
    gain_title = f"Gain over {comparison.names[0]}"
    if comparison.is_tested:
        gain_title += f", from {interval_words(comparison)} (* more than noise)"
    sections = [
        console.verdict(comparison_gate_lines(comparison), passed=not comparison.failures),
        heading,
        console.warnings(notes),
        model_table(comparison).lines(),
        model_class_table(comparison).lines() if options.class_score else [],
        [printable(gain_title), *difference_table(comparison).lines()],
        console.wrapped(verdicts(comparison)),
        [printable(line) for pair in comparison.against_baseline for line in _class_changes(pair, options.percent)],
        console.infos(notes) if options.verbose else console.verbose_hint(notes),
    ]
    return paragraphs(sections)


def comparison_gate_lines(comparison: Comparison) -> list[Text]:
    """Return PASS or FAIL with the reason, then any further details. Empty if nothing was required."""
    options = comparison.options
    if comparison.failures:
        return [f"FAIL: {failure}" for failure in comparison.failures]
    conditions = list(map(str, options.require))
    if options.max_loss is not None:
        conditions.insert(0, f"a loss of at most {options.max_loss:g}")
    if comparison.baseline.deployment.floors:
        conditions.append("the stored floors")
    if not conditions:
        return []
    lines: list[Text] = [f"PASS: {'; '.join(conditions)} (checked for {', '.join(comparison.names[1:])})."]
    if not options.thresholds:
        lines.append(("Each model is at its own threshold. To test the deployed one, pass ", Option("thresholds"), "."))
    return lines


def verdicts(comparison: Comparison) -> list[str]:
    """Say whether each gain over the baseline is more than noise, and likewise the best model's over the second."""
    pairs = [("", difference) for difference in comparison.against_baseline]
    best, second, *_ = sorted(comparison.names, key=lambda name: -comparison.scores(name)["f1"].mean())
    if comparison.names[0] not in (best, second):
        pairs.append(("Of the two with the highest F1, ", comparison.difference(best, second)))
    return [start + _verdict(pair) for start, pair in pairs if "not tested" not in (pair.f1.verdict, pair.map.verdict)]


def comparison_methods(comparison: Comparison) -> str:
    """Return the sentences for a paper's methods section."""
    operating_point = point_words(comparison, "confidence threshold")
    results = comparison.results
    if not comparison.has_seeds and all(result.details.class_thresholds is None for result in results.values()):
        thresholds = {
            name: "none" if result.threshold is None else result.threshold for name, result in results.items()
        }
        operating_point += f" ({', '.join(f'{printable(name)} {value}' for name, value in thresholds.items())})"
    sentences = [
        f"{matching_words(comparison.baseline, comparison.image_count)}; precision, recall and F1 are reported for "
        f"each {'run' if comparison.has_seeds else 'model'} at {operating_point}, "
        f"and AP is {ap_words(comparison.baseline)}.{ignored_sentence(comparison.baseline)}"
    ]
    if comparison.has_seeds:
        sentences.append(f"{_seed_counts(comparison)}.".replace("±", "and"))
    if comparison.is_tested:
        # A per cent sign would start a comment where this is pasted into LaTeX.
        method = (
            "The 95 per cent intervals of differences are Student's t intervals with the standard error from a paired "
            f"bootstrap over {unit_words(comparison)} ({comparison.options.resamples:,} resamples, thresholds held "
            "fixed), widened for any classes that occur in few images and not adjusted for multiple comparisons"
        )
        if comparison.has_seeds:
            method += "; the variance between seeds is added, with Welch and Satterthwaite's degrees of freedom"
        sentences.append(f"{method}.")
    return " ".join(sentences)


def _seed_counts(comparison: Comparison) -> str:
    return seed_words(map(len, comparison.runs.values()))


def _verdict(difference: Difference) -> str:
    model, baseline = difference.model, difference.baseline
    by_metric = {"F1": difference.f1.verdict, "mAP": difference.map.verdict}
    if set(by_metric.values()) == {"no difference"}:
        return f"{model} and {baseline} show no difference in F1 or mAP."
    significant = {name: verdict for name, verdict in by_metric.items() if verdict in ("better", "worse")}
    confounded = [name for name, verdict in by_metric.items() if verdict == "score cut"]
    if len(significant) == 2:
        metrics = "F1 and mAP" if by_metric["F1"] == by_metric["mAP"] else f"F1 and {by_metric['mAP']} in mAP"
        sentence = f"{model} is {by_metric['F1']} than {baseline} in {metrics}, by more than noise."
    elif significant:
        ((name, verdict),) = significant.items()
        other = "mAP" if name == "F1" else "F1"
        remark = "" if confounded else f"; in {other} they are within noise"
        sentence = f"{model} is {verdict} than {baseline} in {name}, by more than noise{remark}."
    elif confounded:
        sentence = f"{model} and {baseline} cannot be told apart."
    else:
        sentence = f"{model} and {baseline} cannot be told apart: the differences in F1 and mAP are within noise."
    if confounded:
        sentence += (
            f" The gap in {' and '.join(confounded)} comes from the files' minimum scores: one has no scores under "
            f"{difference.common_cut:g}, and the gap disappears when both start there. Save both with the same low "
            "minimum score, such as 0.001."
        )
    return sentence


def _class_changes(difference: Difference, percent: bool) -> list[str]:
    """List the classes whose F1 rose and fell the most."""
    change, names, lines = np.nan_to_num(difference.class_f1), difference.matrix.classes, []
    for direction, size in (("up", change), ("down", -change)):
        if count := int(np.count_nonzero(size >= _SMALLEST_CHANGE)):
            largest = np.argsort(-size, kind="stable")[: min(count, _CHANGES_SHOWN)]
            listed = [f"{names[label]} {signed(change[label], percent)}" for label in largest]
            if count > len(listed):
                listed.append("...")
            lines.append(f"  {direction} in {counted(count, 'class')}: {', '.join(listed)}")
    return [f"F1 by class, {difference.model} against {difference.baseline}", *lines] if lines else []
