"""A comparison for people: its tables, its verdict, its methods sentence and the terminal summary."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np

from detect_eval.comparison import Comparison, Difference, Gain
from detect_eval.messages import counted
from detect_eval.result import Result
from detect_eval.text.markup import Best, Table
from detect_eval.text.methods import ap_words, matching_words, rules
from detect_eval.text.summary import note_lines
from detect_eval.text.tables import threshold_column
from detect_eval.text.words import DASH, decimal, printable

_MOST_CHANGES = 3
_WIDTH = 100


def comparison_summary(comparison: Comparison) -> str:
    objects = counted(int(comparison.baseline._ranking.objects.sum()), "object")
    heading = (
        f"{len(comparison.names)} models, each at its own best threshold (* marks the best score)\n"
        f"  {counted(comparison.image_count, 'image')}, {objects}; {rules(comparison.baseline)}"
    )
    starred = " (* more than noise)" * comparison.is_tested
    sections = [
        [heading],
        model_table(comparison).lines(),
        [
            printable(f"Gain over {comparison.names[0]}{_interval_words(comparison)}{starred}"),
            *difference_table(comparison).lines(),
        ],
        [textwrap.fill(printable(verdict), _WIDTH, break_on_hyphens=False) for verdict in verdicts(comparison)],
        [line for difference in comparison.against_baseline for line in _class_changes(difference)],
        note_lines(comparison.notes),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def model_scores(result: Result) -> dict[str, float]:
    """What models are ranked by, under its heading."""
    coco = {key: result.coco[key] for key in ("AP50", "AP75") if result.options.rules.has_coco_numbers}
    mean = result.mean
    return {"Precision": mean.precision, "Recall": mean.recall, "F1": mean.f1, "mAP": result.map, **coco}


def model_table(comparison: Comparison) -> Table:
    results, baseline = comparison.results.values(), comparison.baseline
    columns = zip(*(model_scores(result).values() for result in results), strict=True)
    thresholds = threshold_column([result.threshold for result in results])
    return Table(
        caption=f"Each model at the confidence threshold of its best mean F1 ({rules(baseline)}). Scores are means "
        f"over the classes that have objects, with the best in bold. AP is {ap_words(baseline)}.",
        label="models",
        header=["Model", "Threshold", *model_scores(baseline)],
        body=list(zip(comparison.names, thresholds, *map(_with_best, columns), strict=True)),
    )


def difference_table(comparison: Comparison) -> Table:
    def cells(gain: Gain) -> list[str]:
        value = signed(gain.value)
        interval = DASH if math.isnan(gain.low) else f"[{signed(gain.low)}, {signed(gain.high)}]"
        return [Best(value) if gain.verdict in ("better", "worse") else value, *[interval] * comparison.is_tested]

    interval = ["95% interval"] * comparison.is_tested
    bold = " Bold marks those whose interval excludes zero." * comparison.is_tested
    return Table(
        caption=f"Gain over {printable(comparison.names[0])} in mean F1, each model at its own best threshold, and in "
        f"mAP ({rules(comparison.baseline)}){_interval_words(comparison)}.{bold}",
        label="gains",
        header=["Model", "ΔF1", *interval, "ΔmAP", *interval],
        body=[[gains.model, *cells(gains.f1), *cells(gains.map)] for gains in comparison.against_baseline],
    )


def verdicts(comparison: Comparison) -> list[str]:
    """Whether each gain over the baseline is more than noise; and of several models, that of the best over the next."""
    pairs = [("", difference) for difference in comparison.against_baseline]
    best, second, *_ = sorted(comparison.names, key=lambda name: -comparison.results[name].mean.f1)
    if comparison.names[0] not in (best, second):
        pairs.append(("Of the two with the highest F1, ", comparison.difference(best, second)))
    return [start + _verdict(pair) for start, pair in pairs if "not tested" not in (pair.f1.verdict, pair.map.verdict)]


def comparison_methods(comparison: Comparison) -> str:
    thresholds = (
        f"{printable(name)} {'none' if result.threshold is None else result.threshold}"
        for name, result in comparison.results.items()
    )
    intervals = (
        # A per cent sign would start a comment where this is pasted into LaTeX.
        " The 95 per cent intervals of differences are Student's t intervals with the standard error from a paired "
        f"bootstrap over images ({comparison.options.resamples:,} resamples, thresholds held fixed), widened for "
        "classes that occur in few images and not adjusted for multiple comparisons."
    )
    return (
        f"{matching_words(comparison.baseline, comparison.image_count)}; precision, recall and F1 are reported at the "
        f"confidence threshold of each model's best mean F1 ({', '.join(thresholds)}), and AP is "
        f"{ap_words(comparison.baseline)}.{intervals * comparison.is_tested}"
    )


def signed(value: float) -> str:
    """A gain for a table. Only an exact zero has no sign."""
    return decimal(value) if value == 0 or math.isnan(value) else f"{value:+.3f}"


def _with_best(values: Sequence[float]) -> list[str]:
    """All that print as the highest are best: bold must not part numbers that look the same."""
    best = decimal(max((value for value in values if not math.isnan(value)), default=None))
    return [Best(text) if text == best != DASH else text for text in map(decimal, values)]


def _interval_words(comparison: Comparison) -> str:
    return f", from {comparison.options.resamples:,} paired resamples of the images" * comparison.is_tested


def _verdict(difference: Difference) -> str:
    model, baseline, f1, ap = difference.model, difference.baseline, difference.f1.verdict, difference.map.verdict
    if f1 == ap == "no difference":
        return f"{model} and {baseline} show no difference in F1 or mAP."
    clear = {name: verdict for name, verdict in (("F1", f1), ("mAP", ap)) if verdict in ("better", "worse")}
    if not clear:
        return f"{model} and {baseline} cannot be told apart: the differences in F1 and mAP are within noise."
    if len(clear) == 2:
        scores = "F1 and mAP" if f1 == ap else f"F1 and {ap} in mAP"
        return f"{model} is {f1} than {baseline} in {scores}, by more than noise."
    ((name, verdict),) = clear.items()
    other = "mAP" if name == "F1" else "F1"
    return f"{model} is {verdict} than {baseline} in {name}, by more than noise; in {other} they are within noise."


def _class_changes(difference: Difference) -> list[str]:
    change = np.nan_to_num(difference.class_f1)
    lines = []
    for word, gain in (("up", change), ("down", -change)):
        count = int(np.count_nonzero(gain > 0))
        largest = np.argsort(-gain, kind="stable")[: min(count, _MOST_CHANGES)]
        listed = ", ".join(f"{difference.matrix.classes[label]} {signed(change[label])}" for label in largest)
        lines += [f"  {word} in {counted(count, 'class')}: {listed}{', ...' * (count > len(largest))}"] * bool(count)
    return (
        list(map(printable, [f"F1 by class, {difference.model} against {difference.baseline}", *lines]))
        if lines
        else []
    )
