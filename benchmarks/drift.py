"""Measure the drift check's false alarms and its power, on random halves of real detectors' output.

    DETECT_EVAL_REAL_DATA=FOLDER python -m benchmarks.drift [--trials N]

One half is the validation set, whose own best mean F1 sets the threshold. The other half is the new data, as it is or
changed. Videos stay whole, and the check is not told the new half's groups.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import detect_eval as de
from benchmarks.threshold_real import PAIRS, whole
from benchmarks.threshold_simulation import SEED, Row, run_studies
from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.thresholds.drift import check_drift
from detect_eval.thresholds.drift_reference import summarise_scores

SMALL_SAMPLE = 100
MOST_FALSE_ALARMS = {"stills": 0.05, "video": 0.10}
MUST_CATCH, LEAST_CAUGHT = ("x 0.75", "squared", "x 100"), 0.9


def best_threshold(score: Floats, label: Ints, is_tp: Bools, is_fp: Bools, objects: Ints) -> float:
    """Return the score with the best mean F1, among 200 quantiles of the true positives' scores."""
    candidates = np.quantile(score[is_tp], np.linspace(0, 1, 200), method="lower")
    f1 = np.zeros(len(candidates))
    for index in np.flatnonzero(objects):
        tp, fp = ((score[rows & (label == index), None] >= candidates).sum(axis=0) for rows in (is_tp, is_fp))
        f1 += 2 * tp / (objects[index] + tp + fp)
    return float(candidates[f1.argmax()])


def one_split(result: de.Result, group: Ints, rng: np.random.Generator) -> Iterator[tuple[str, bool]]:
    """Yield each change to the new half, and whether drift was reported. `group` is per image."""
    ranking, classes = result.details.ranking, result.details.ranking.classes
    score, label, image, is_tp = ranking.score, ranking.label, ranking.image, ranking.is_tp
    is_validation = rng.permutation(group.max() + 1)[group] <= (group.max() - 1) // 2
    rows = is_validation[image]
    objects = np.bincount(ranking.object_label[is_validation[ranking.object_image]], minlength=len(classes))
    threshold = best_threshold(score[rows], label[rows], is_tp[rows], (ranking.counted & ~is_tp)[rows], objects)

    def stored(rows: Bools) -> de.Thresholds:
        reference = summarise_scores(
            score[rows],
            label[rows],
            (np.cumsum(is_validation) - 1)[image[rows]],
            is_tp[rows],
            group_of_image=group[is_validation],
            classes=classes,
            threshold=threshold,
            class_thresholds=None,
        )
        by_class = dict.fromkeys(classes, threshold)
        return replace(result.deployment.thresholds, threshold=threshold, thresholds=by_class, scores=reference)

    usual, saved_at_threshold = stored(rows), stored(rows & (score >= threshold))
    half = np.flatnonzero(~is_validation)
    few, everything = rng.permutation(half)[:SMALL_SAMPLE], np.ones(len(score), np.bool_)
    changes = {
        "unchanged": (half, everything, score),
        "unchanged, 100": (few, everything, score),
        "1/4 of objects": (half, ~is_tp | (rng.random(len(score)) < 0.25), score),
        "higher minimum": (half, score >= threshold, score),
        "lower minimum": (half, everything, score),
        "3 decimals": (half, everything, score.round(3)),
        "x 0.75": (few, everything, score * 0.75),
        "squared": (few, everything, score**2),
        "x 100": (few, everything, score * 100),
        "squared, all": (half, everything, score**2),
    }
    for name, (images, stays, changed) in changes.items():
        used = stays & np.isin(image, images)
        thresholds = saved_at_threshold if name == "lower minimum" else usual
        found = check_drift(thresholds, changed[used], image[used], label[used], names=classes, image_count=len(images))
        yield name, found.drifted


def drift_rates(name: str, splits: int) -> dict[str, float]:
    """Return the share of a real pair's splits in which each change was reported as drift."""
    result, rng = whole(name), np.random.default_rng(SEED)
    group = result.deployment.groups.of_image if is_video(name) else np.arange(result.details.image_count)
    reported: Counter[str] = Counter()
    for _ in range(splits):
        reported.update(dict(one_split(result, group, rng)))
    return {change: count / splits for change, count in reported.items()}


def is_video(name: str) -> bool:
    return whole(name).options.groups == "folder"


def halves(trials: int) -> Iterator[Row]:
    for name in PAIRS:
        rates, images = drift_rates(name, trials), whole(name).details.image_count // 2
        false_alarms = max(rates["unchanged"], rates["unchanged, 100"])
        is_safe = false_alarms <= MOST_FALSE_ALARMS["video" if is_video(name) else "stills"]
        is_useful = images < SMALL_SAMPLE or min(rates[change] for change in MUST_CATCH) >= LEAST_CAUGHT
        row = {"Data": name, "Images in a half": images} | {change: f"{rate:.1%}" for change, rate in rates.items()}
        yield row, is_safe and is_useful


if __name__ == "__main__":
    run_studies([halves], __doc__)
