"""Are floors granted, and do they hold, on the output of real detectors?

    DETECT_EVAL_REAL_DATA=FOLDER python -m benchmarks.threshold_real [STUDY ...] [--trials N]

Each data set stands for a population. A trial draws images or whole videos from it, chooses a threshold on those, and
looks up what that threshold gives on the whole set. The manual's development page says where the data come from.
"""

from collections.abc import Iterator
from contextlib import chdir
from dataclasses import replace
from functools import cache, partial

import numpy as np

import detect_eval as de
from benchmarks.threshold_population import of_units
from benchmarks.threshold_simulation import (
    MOST_BROKEN,
    SEED,
    Row,
    choice_under,
    forecast_outcome,
    forecast_row,
    run_studies,
    unmet_floors,
)
from detect_eval.arrays import natural_order
from detect_eval.evaluation import evaluate_dataset
from detect_eval.thresholds.floors import MAX_GROWTH
from tests.real_data import REAL

IMAGES, CLIPS = 300, 15
# The floors lie this far under the precision and the recall at the best F1.
MARGIN = 0.1
LEAST_MET = 0.9


def ultralytics(folder: str, labels: str, predictions: str, classes: str = "data.yaml") -> tuple[str, str, dict]:
    options = {"classes": f"{folder}/{classes}", "image_sizes": f"{folder}/image_sizes.csv"}
    return f"{folder}/{labels}", f"{folder}/{predictions}", options


KAIST = {"ignore_regions": True, "groups": "folder"}
PAIRS = {
    "yolov3-mask": ultralytics(
        "yolov3-mask", "VOCdevkit/labels/val", "runs/val/exp/best_predictions.json", "data/mask.yaml"
    ),
    "ultra-surveillance": ultralytics("ultra-surveillance", "test/labels", "runs/detect/val/predictions.json"),
    "ultra-deeplabscan": ultralytics("ultra-deeplabscan", "valid/labels", "runs/detect/val4/predictions.json"),
    "d2-medwaste": (
        "d2-medwaste/data/test/_annotations.coco.json",
        "d2-medwaste/output/coco_instances_results.json",
        {},
    ),
    "d2-braintumor-segm": (
        "d2-braintumor-segm/valid/_annotations.coco.json",
        "d2-braintumor-segm/coco_eval/coco_instances_results.json",
        {},
    ),
    "cocoapi-fake100": (
        "cocoapi-fake100/instances_val2014_100.json",
        "cocoapi-fake100/instances_val2014_fakebbox100_results.json",
        {},
    ),
    "padilla-voc100": ("padilla-voc100/gts/pascalvoc_format", "padilla-voc100/dets/coco_format/coco_dets.json", {}),
    "kitti-kittibox": ("kitti-kittibox/val_gt", "kitti-kittibox/val_pred", {}),
    "dota-task1": ("dota-task1/row_DOTA_labels", "dota-task1/result_classname", {}),
    "kaist-video, MBNet": ("kaist-video/truth.json", "kaist-video/mbnet.json", KAIST),
    "kaist-video, MSDS": ("kaist-video/truth.json", "kaist-video/msds.json", KAIST),
}


@cache
def whole(name: str) -> de.Result:
    truth, predictions, options = PAIRS[name]
    with chdir(REAL):
        return de.evaluate(truth, predictions, **options)


def units_of(result: de.Result) -> list[np.ndarray]:
    """Return the images of each video, or each image alone, in the order of their names."""
    order = natural_order(result.details.dataset.images.names)
    if result.options.groups != "folder":
        return list(order[:, None])
    video = result.deployment.groups.of_image[order]
    return [order[video == number] for number in np.unique(video)]


def drawn(units: list[np.ndarray], count: int, trial: int) -> list[np.ndarray]:
    """Draw with replacement, so that the whole set is exactly the population."""
    return [units[index] for index in np.random.default_rng([SEED, trial]).integers(len(units), size=count)]


def subset(units: list[np.ndarray], count: int, trial: int) -> list[np.ndarray]:
    """Draw without replacement and keep the order, with whatever dependence between neighbours the set has."""
    return [units[index] for index in np.sort(np.random.default_rng([SEED, trial]).permutation(len(units))[:count])]


def floors(trials: int) -> Iterator[Row]:
    for name in PAIRS:
        result, units = whole(name), units_of(whole(name))
        if result.options.groups == "folder":
            designs = {
                f"{CLIPS} videos, declared": (partial(drawn, units, CLIPS), True),
                f"{CLIPS} videos, undeclared": (partial(drawn, units, CLIPS), False),
                f"half: {len(units) // 2} videos": (partial(subset, units, len(units) // 2), True),
            }
        else:
            designs = {
                f"{IMAGES} images": (partial(drawn, units, IMAGES), True),
                f"half: {len(units) // 2} images": (partial(subset, units, len(units) // 2), True),
            }
        limits = [round(value - MARGIN, 3) for value in (result.micro.precision, result.micro.recall)]
        for design, (draw, declared) in designs.items():
            outcomes = [floor_trial(result, draw(trial), declared, *limits) for trial in range(trials)]
            met, broken, recall_met, recall_broken, missed = np.mean([each[:5] for each in outcomes], axis=0)
            cost = [each[5] for each in outcomes if each[0]]
            row = {
                "Data": name,
                "Sample": design,
                "Precision floor": limits[0],
                "Met": f"{met:.0%}",
                "Broken": f"{broken:.1%}",
                "Recall against the estimate": f"{np.mean(cost):+.3f}" if cost else "-",
                "Recall floor": limits[1],
                "Met ": f"{recall_met:.0%}",
                "Broken ": f"{recall_broken:.1%}",
                "F1 interval misses": f"{missed:.1%}",
            }
            is_safe = max(broken, recall_broken) <= MOST_BROKEN["declared" if declared else "undeclared"]
            yield row, is_safe and (met >= LEAST_MET or design.startswith("half"))


def floor_trial(
    population: de.Result, units: list[np.ndarray], declared: bool, precision: float, recall: float
) -> list:
    """Return whether each floor is met and broken, whether micro F1 is outside its interval, and the cost in recall."""
    options = replace(population.options, groups="auto", average="micro")
    result = evaluate_dataset(of_units(population.details.dataset, units, declared=declared), options)

    def truth(threshold: float | None):
        return population.details.ranking.counts_at(threshold or 0).micro

    by_precision, by_recall = choice_under(result, min_precision=precision), choice_under(result, min_recall=recall)
    by_estimate = choice_under(result, min_precision=precision, floor_by="estimate")
    interval, f1 = result.deployment.intervals.f1, truth(result.threshold).f1
    return [
        not by_precision.shortfalls,
        not by_precision.shortfalls and truth(by_precision.threshold).precision < precision,
        not by_recall.shortfalls,
        not by_recall.shortfalls and truth(by_recall.threshold).recall < recall,
        f1 < interval.low or f1 > interval.high,
        truth(by_precision.threshold).recall - truth(by_estimate.threshold).recall,
    ]


def more_labels(trials: int) -> Iterator[Row]:
    """The floor is just under the precision at the best F1, which 50 images or 8 videos often fail to show."""
    for name in PAIRS:
        result, units = whole(name), units_of(whole(name))
        count, noun = (8, "videos") if result.options.groups == "folder" else (50, "images")
        limit = round(result.micro.precision - 0.02, 2)
        options, outcomes = replace(result.options, groups="auto", min_precision=limit), []
        for trial in range(trials):
            pool = drawn(units, (MAX_GROWTH + 2) * count, trial)
            outcomes += forecast_outcome(partial(unmet_floors, result.details.dataset, pool, options), count)
        yield forecast_row({"Data": f"{name}, {count} {noun}", "Floor": limit}, outcomes, trials)


if __name__ == "__main__":
    run_studies((floors, more_labels), __doc__)
