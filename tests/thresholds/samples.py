"""Synthetic samples for the tests of thresholds, and slow ways to count on them."""

from functools import cache

import numpy as np

import detect_eval as de
from benchmarks.threshold_population import Population, Truth
from detect_eval.evaluation import evaluate_dataset
from detect_eval.metrics.counts import ClassCounts
from detect_eval.options.run import Options
from tests import reference
from tests.scenes import box, coco_pair

ALIKE = Population()
CLUSTERED = Population(clustered=True)
DIFFERENT = Population(class_spread=1.0)


def evaluated(population, images, sample=0, **options):
    return evaluate_dataset(population.dataset(images, sample), Options.of(options))


@cache
def truth_of(population):
    return Truth(population, 60_000)


def reference_counts(objects, predictions, threshold, **rule):
    """TP, FP and FN of the three classes, from the loops that specify the engine."""
    cells = reference.matrix(objects, predictions, threshold, **rule)
    tp = np.array([cells[label, label] for label in range(3)])
    kept, true = ([sum(n for cell, n in cells.items() if cell[axis] == label) for label in range(3)] for axis in (0, 1))
    return ClassCounts(tp, kept - tp, true - tp)


def weighted_counts(ranking, kept, weight):
    """The counts of the kept predictions if each image occurred `weight` times."""
    classes = len(ranking.objects)
    tp, counted = (
        np.bincount(ranking.label, weight[ranking.image] * (kept & flags), classes)
        for flags in (ranking.is_tp, ranking.counted)
    )
    return ClassCounts(tp, counted - tp, np.bincount(ranking.object_label, weight[ranking.object_image], classes) - tp)


def scene(images, **options):
    """Evaluate a list of images, each a list of (class, score) for an object and its TP; a score of None is a miss,
    and a negative one a false alarm."""
    objects, predictions = [], []
    for image, entries in enumerate(images):
        for index, (name, score) in enumerate(entries):
            corners = 12 * index, 0, 12 * index + 9, 9
            if score is None or score > 0:
                objects.append(box(name, *corners, image=image))
            if score is not None:
                predictions.append(box(name, *corners, abs(score), image=image))
    return de.evaluate(*coco_pair(objects, predictions, len(images)), **{"groups": "none"} | options)
