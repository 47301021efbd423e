"""Synthetic samples for the tests of thresholds, and slow ways to count on them."""

from functools import cache

import numpy as np

from benchmarks.threshold_population import Population, Truth
from detect_eval.evaluation import evaluate_dataset
from detect_eval.metrics.counts import ClassCounts
from detect_eval.options.run import Options
from tests import reference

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
    kept, true = ([sum(n for cell, n in cells.items() if cell[side] == label) for label in range(3)] for side in (0, 1))
    return ClassCounts(tp, kept - tp, true - tp)


def weighted_counts(ranking, kept, weight):
    """The counts of the kept places if each image occurred `weight` times."""
    matching, classes = ranking.matching, len(ranking.classes)
    tp, counted = (
        np.bincount(ranking.label, weight[ranking.image] * (kept & flags), classes)
        for flags in (ranking.hit, ranking.counted)
    )
    counts = matching.object_counts
    objects = np.bincount(matching.object_label[counts], weight[matching.object_image[counts]], classes)
    return ClassCounts(tp, counted - tp, objects - tp)
