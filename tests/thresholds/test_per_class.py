from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.threshold_population import Population
from detect_eval.evaluation import evaluate_dataset
from detect_eval.options.run import Options
from detect_eval.report.document import report_files
from tests.thresholds.samples import ALIKE, DIFFERENT, evaluated, truth_of


def true_gain(population, result, measure=lambda counts: counts.mean.f1):
    return measure(truth_of(population).at(result.details.operating_point)) - measure(
        truth_of(population).at(result.threshold)
    )


def test_many_alike_classes_lose_nothing_where_their_own_peaks_overfit():
    population = Population(classes=80, objects_per_image=7)
    results = [evaluated(population, 300, sample, per_class=True) for sample in range(8)]
    assert np.mean([true_gain(population, result) for result in results]) > -0.005
    truth, result = truth_of(population), results[0]
    peaks = np.nan_to_num(result.class_optima.threshold, nan=result.threshold)
    assert truth.at(peaks).mean.f1 < truth.at(result.threshold).mean.f1 - 0.01


@pytest.mark.parametrize(
    ("options", "measure"),
    [
        ({}, lambda counts: counts.mean.f1),
        ({"average": "micro", "beta": 2}, lambda counts: counts.pooled.fbeta(2)),
        ({"miss_cost": 2}, lambda counts: -(2 * counts.fn.sum() + counts.fp.sum()) / counts.objects.sum()),
    ],
)
def test_classes_that_differ_gain_and_are_advised(options, measure):
    result = evaluated(DIFFERENT, 400, per_class=True, **options)
    assert true_gain(DIFFERENT, result, measure) > 0.01
    assert result.deployment.per_class_verdict.deploy == "per-class"
    assert "Per-class thresholds do better" in str(result)


def test_the_verdict_foretells_fresh_images():
    result = evaluated(DIFFERENT, 3000, per_class=True)
    verdict, truth = result.deployment.per_class_verdict, truth_of(DIFFERENT)
    assert verdict.single_f1 == pytest.approx(truth.at(result.threshold).mean.f1, abs=0.012)
    assert verdict.per_class_f1 == pytest.approx(truth.at(result.details.operating_point).mean.f1, abs=0.012)
    assert "Per-class thresholds gain too little" in str(evaluated(ALIKE, 3000, per_class=True))


def test_one_odd_class_moves_while_the_rest_stay():
    data = Population(classes=20).dataset(600, 0)
    rows = data.predictions
    data = replace(data, predictions=replace(rows, score=np.where(rows.label == 3, rows.score / 10, rows.score)))
    result = evaluate_dataset(data, Options(per_class=True))
    assert 0.03 < result.details.class_thresholds[3] < 0.06
    assert np.abs(np.delete(result.details.class_thresholds, 3) - result.threshold).max() < 0.12


def test_a_class_without_objects_takes_the_single_threshold():
    result = evaluated(Population(classes=200, class_spread=1.0), 100, per_class=True)
    absent = result.per_class.objects == 0
    assert absent.any() and (result.details.class_thresholds[absent] == result.threshold).all()


@pytest.mark.parametrize("options", [{}, {"min_precision": 0.7}])
def test_the_table_is_at_the_printed_thresholds_under_either_comparison(options):
    data = DIFFERENT.dataset(300, 0)
    data = replace(data, predictions=replace(data.predictions, score=data.predictions.score.round(2)))
    result = evaluate_dataset(data, Options(per_class=True, **options))
    threshold, rows = np.array([row["threshold"] for row in result.to_dict()["per_class"]]), data.predictions
    assert len(set(threshold)) > 1
    for compare in (np.greater, np.greater_equal):
        kept = compare(rows.score.astype(np.float32), threshold.astype(np.float32)[rows.label])
        assert np.bincount(rows.label[kept]).tolist() == (result.per_class.tp + result.per_class.fp).tolist()


def test_the_summary_says_which_thresholds_its_scores_belong_to():
    result = evaluated(DIFFERENT, 300, per_class=True, resamples=0)
    own = result.details.class_thresholds
    assert str(result).startswith(f"Thresholds {own.min()} to {own.max()} (")
    assert "do better on F1" in str(result)
    assert "do better on cost" in str(evaluated(DIFFERENT, 300, per_class=True, miss_cost=5, resamples=0))


def test_what_is_advised_is_what_is_used_and_written():
    advised = set()
    for sample in range(12):
        result = evaluated(Population(class_spread=0.3), 100, sample, per_class=True, resamples=0)
        stored, deploy = result.deployment.thresholds, result.deployment.per_class_verdict.deploy
        assert stored.per_class == (set(stored.thresholds.values()) != {result.threshold}) == (deploy == "per-class")
        assert [row["threshold"] for row in result.to_dict()["per_class"]] == list(stored.thresholds.values())
        advised.add(deploy)
    assert advised == {"single", "per-class"}


def test_the_report_page_gives_the_same_advice_as_the_summary():
    result = evaluated(replace(ALIKE, classes=1), 300, per_class=True, resamples=0)
    advice = "Per-class thresholds gain too little on F1, and are not used"
    assert advice in str(result) and advice in report_files(result, Path(), 0)["report.html"].decode()
