"""The top of a comparison's report: each model's verdict with its size, and F1 by class."""

from dataclasses import dataclass

import numpy as np

from detect_eval.comparison import Comparison, Difference
from detect_eval.comparison.result import run_title
from detect_eval.text.comparison_tables import mean_and_deviation, signed
from detect_eval.text.markup import Table


@dataclass(frozen=True)
class Headline:
    text: str
    """Such as "Better: F1 +0.086, mAP +0.120"."""
    tone: str
    """The CSS class: "good", "bad" or "neutral"."""


def headline(difference: Difference, percent: bool) -> Headline:
    """Return the verdict on one model, with the gains that are more than noise. If there are none, it gives both."""
    gains = {"F1": difference.f1, "mAP": difference.map}
    significant = {name: gain for name, gain in gains.items() if gain.verdict in ("better", "worse")}
    verdicts = {gain.verdict for gain in (significant or gains).values()}
    if verdicts == {"better"}:
        verdict, tone = "Better", "good"
    elif verdicts == {"worse"}:
        verdict, tone = "Worse", "bad"
    elif significant:
        verdict, tone = "Mixed", "neutral"
    elif verdicts == {"no difference"}:
        verdict, tone = "No difference", "neutral"
    elif "not tested" in verdicts:
        verdict, tone = "Not tested for noise", "neutral"
    else:
        verdict, tone = "No clear difference", "neutral"
    sizes = ", ".join(f"{name} {signed(gain.value, percent)}" for name, gain in (significant or gains).items())
    return Headline(f"{verdict}: {sizes}", tone)


def class_f1_table(comparison: Comparison, difference: Difference) -> Table:
    """Return the F1 of each class that has objects, for one model and the baseline. The largest change comes first."""
    percent, objects = comparison.options.percent, comparison.baseline.details.object_counts
    models = [difference.baseline, difference.model]
    f1_by_run = [np.array([run.per_class.f1 for run in comparison.runs[name]]) for name in models]
    labels = np.flatnonzero(objects)
    rows = [
        [
            comparison.classes[label],
            f"{objects[label]:,}",
            *(mean_and_deviation(f1[:, label], percent=percent) for f1 in f1_by_run),
            signed(difference.class_f1[label], percent),
        ]
        for label in labels[np.argsort(-np.abs(difference.class_f1[labels]), kind="stable")].tolist()
    ]
    caption = "The largest change comes first. Changes in single classes are not tested for noise."
    return Table(caption=caption, header=["Class", "Objects", *models, "Change"], body=rows)


def shown_run_names(comparison: Comparison) -> list[str]:
    """Return each model's name. If it has seeds, the name includes the run whose boxes are shown: "ours (seed1)"."""
    return [
        run_title(comparison.runs, name, comparison.run_names[name][comparison.runs[name].index(result)])
        for name, result in comparison.results.items()
    ]
