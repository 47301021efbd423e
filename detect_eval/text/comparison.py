"""A comparison in words: its verdicts, its methods sentence and the terminal summary."""

import numpy as np

from detect_eval.comparison import Comparison, Difference
from detect_eval.messages import counted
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
from detect_eval.text.methods import ap_words, matching_words, rules
from detect_eval.text.summary import note_lines, wrapped_lines
from detect_eval.text.words import printable

_MOST_CHANGES = 3


def comparison_summary(comparison: Comparison) -> str:
    options, objects = comparison.options, counted(int(comparison.baseline.details.object_counts.sum()), "object")
    heading = [
        f"{len(comparison.names)} models, each at {point_words(comparison)} (means over classes; * marks the best)",
        f"  {counted(comparison.image_count, 'image')}, {objects}; {rules(comparison.baseline)}",
        *[f"  {seed_words(map(len, comparison.runs.values()))}"] * comparison.has_seeds,
    ]
    tested = f", from {interval_words(comparison)} (* more than noise)" * comparison.is_tested
    sections = [
        heading,
        model_table(comparison).lines(),
        model_class_table(comparison).lines() if options.class_score else [],
        [printable(f"Gain over {comparison.names[0]}{tested}"), *difference_table(comparison).lines()],
        wrapped_lines(verdicts(comparison), "", ""),
        [printable(line) for pair in comparison.against_baseline for line in _class_changes(pair, options.percent)],
        wrapped_lines(_gate_lines(comparison), "", "  "),
        note_lines(note.with_flags for note in comparison.diagnostics),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def verdicts(comparison: Comparison) -> list[str]:
    """Whether each gain over the baseline is more than noise; and of several models, that of the best over the next."""
    pairs = [("", difference) for difference in comparison.against_baseline]
    best, second, *_ = sorted(comparison.names, key=lambda name: -comparison.scores(name)["f1"].mean())
    if comparison.names[0] not in (best, second):
        pairs.append(("Of the two with the highest F1, ", comparison.difference(best, second)))
    return [start + _verdict(pair) for start, pair in pairs if "not tested" not in (pair.f1.verdict, pair.map.verdict)]


def comparison_methods(comparison: Comparison) -> str:
    thresholds = ", ".join(
        f"{printable(name)} {'none' if result.threshold is None else result.threshold}"
        for name, result in comparison.results.items()
    )
    is_listed = not comparison.has_seeds and all(
        r.details.class_thresholds is None for r in comparison.results.values()
    )
    sentences = [
        f"{matching_words(comparison.baseline, comparison.image_count)}; precision, recall and F1 are reported for "
        f"each {'run' if comparison.has_seeds else 'model'} at {point_words(comparison, 'confidence threshold')}"
        f"{f' ({thresholds})' * is_listed}, and AP is {ap_words(comparison.baseline)}.",
        *[f"{seed_words(map(len, comparison.runs.values()))}.".replace("±", "and")] * comparison.has_seeds,
    ]
    if comparison.is_tested:
        seeds = "; the variance between seeds is added, with Welch and Satterthwaite's degrees of freedom"
        # A per cent sign would start a comment where this is pasted into LaTeX.
        sentences.append(
            "The 95 per cent intervals of differences are Student's t intervals with the standard error from a paired "
            f"bootstrap over {unit_words(comparison)} ({comparison.options.resamples:,} resamples, thresholds held "
            "fixed), widened for classes that occur in few images and not adjusted for multiple comparisons"
            f"{seeds * comparison.has_seeds}."
        )
    return " ".join(sentences)


def _verdict(difference: Difference) -> str:
    model, baseline = difference.model, difference.baseline
    found = {"F1": difference.f1.verdict, "mAP": difference.map.verdict}
    if set(found.values()) == {"no difference"}:
        return f"{model} and {baseline} show no difference in F1 or mAP."
    clear = {name: verdict for name, verdict in found.items() if verdict in ("better", "worse")}
    cut = " and ".join(name for name, verdict in found.items() if verdict == "score cut")
    noisy = [name for name, verdict in found.items() if name not in clear and verdict != "score cut"]
    if len(clear) == 2:
        scores = "F1 and mAP" if found["F1"] == found["mAP"] else f"F1 and {found['mAP']} in mAP"
        sentence = f"{model} is {found['F1']} than {baseline} in {scores}, by more than noise."
    elif clear:
        ((name, verdict),) = clear.items()
        others = "".join(f"; in {other} they are within noise" for other in noisy)
        sentence = f"{model} is {verdict} than {baseline} in {name}, by more than noise{others}."
    else:
        within = ": the differences in F1 and mAP are within noise" * (not cut)
        sentence = f"{model} and {baseline} cannot be told apart{within}."
    return sentence + bool(cut) * (
        f" The gap in {cut} is no verdict: one has no scores under {difference.common_cut:g}, and with both cut there "
        "the gap does not stand. Save both with the same low cut, such as 0.001."
    )


def _class_changes(difference: Difference, percent: bool) -> list[str]:
    change, names, lines = np.nan_to_num(difference.class_f1), difference.matrix.classes, []
    for word, gain in (("up", change), ("down", -change)):
        count = int(np.count_nonzero(gain > 0))
        largest = np.argsort(-gain, kind="stable")[: min(count, _MOST_CHANGES)]
        listed = ", ".join(f"{names[label]} {signed(change[label], percent)}" for label in largest)
        lines += [f"  {word} in {counted(count, 'class')}: {listed}{', ...' * (count > len(largest))}"] * bool(count)
    return [f"F1 by class, {difference.model} against {difference.baseline}", *lines] if lines else []


def _gate_lines(comparison: Comparison) -> list[str]:
    options = comparison.options
    tests = [f"a loss of at most {options.max_loss:g}"] if options.max_loss is not None else []
    tests += map(str, options.require)
    if comparison.failures or not tests:
        return [f"Not met: {failure}" for failure in comparison.failures]
    retuned = " That is with each at its own threshold. To test at the deployed one, pass --thresholds."
    return [f"Met by {', '.join(comparison.names[1:])}: {'; '.join(tests)}.{retuned * (not options.thresholds)}"]
