"""The interval of a proportion against SciPy, and against Korn and Graubard's formula written out."""

from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import astuple
from scipy import stats

from benchmarks.threshold_population import Population, Video
from detect_eval.evaluation import evaluate_dataset
from detect_eval.metrics.counts import OperatingPoints
from detect_eval.options.run import Options
from detect_eval.options.threshold import RATE, SCORES
from detect_eval.statistics.binomial import clopper_pearson, poisson_interval, students_t
from detect_eval.statistics.by_threshold import sums_at
from detect_eval.statistics.intervals import GroupCounts
from tests.scenes import evaluate, random_scene
from tests.thresholds.samples import CLUSTERED, evaluated, scene


def exact(proportion, trials):
    good, bad = proportion * trials, (1 - proportion) * trials
    low, high = stats.beta.ppf(0.025, good, bad + 1), stats.beta.ppf(0.975, good + 1, bad)
    return np.column_stack([np.nan_to_num(low, nan=0), np.nan_to_num(high, nan=1)])


def test_the_closed_form_is_within_one_percent_of_the_width_of_the_exact_interval():
    proportion, trials = (
        grid.ravel() for grid in np.meshgrid([0, 1e-4, 0.01, 0.3, 0.5, 0.9, 0.999, 1], np.geomspace(3, 1e7, 60))
    )
    expected = exact(proportion, trials)
    assert (np.abs(clopper_pearson(proportion, trials) - expected) <= 0.01 * np.diff(expected)).all()


def test_the_poisson_interval_is_within_one_percent_of_the_width_of_the_exact_one():
    count = np.append(0, np.geomspace(0.1, 1e6, 60))
    expected = np.nan_to_num(np.column_stack([stats.gamma.ppf(0.025, count), stats.gamma.ppf(0.975, count + 1)]))
    assert (np.abs(poisson_interval(count) - expected) <= 0.01 * np.diff(expected)).all()


def test_students_t_is_right_between_whole_degrees_of_freedom_too():
    freedom = np.geomspace(1, 1000, 50)
    assert students_t(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=0.012)


@pytest.mark.parametrize(("found", "images"), [(170, 200), (19, 20), (30, 30), (0, 40), (250, 1000)])
def test_with_one_box_an_image_a_class_gets_the_exact_binomial_interval(found, images):
    result = scene([[("cat", 0.9 if n < found else None)] for n in range(images)], threshold=0.5)
    low, high = stats.binomtest(found, images).proportion_ci()
    assert result.deployment.class_intervals.recall[0] == pytest.approx([low, high], abs=0.01 * (high - low))
    assert result.to_dict()["per_class"][0]["recall_low"] == result.deployment.class_intervals.recall[0, 0]


@pytest.mark.parametrize("fp", [0, 3, 40])
def test_single_false_alarms_get_about_the_poisson_interval(fp):
    images = [[("cat", 0.9), ("cat", -0.9)] if n < fp else [("cat", 0.9)] for n in range(400)]
    [check] = scene(images, require="false_alarms_per_image<=1", threshold=0.5).deployment.checks
    low, high = np.nan_to_num(stats.chi2.ppf([0.025, 0.975], [2 * fp, 2 * fp + 2])) / 2 / 400
    assert (check.low, check.high) == pytest.approx((low, high), abs=0.02 * (high - low))


def test_with_many_errors_the_interval_is_korn_and_graubards():
    found = np.random.default_rng(0).integers(10, 41, 25)
    result = scene([[("cat", 0.9 if n < count else None) for n in range(40)] for count in found], threshold=0.5)
    recall, variance = found.mean() / 40, (found / 40).var(ddof=1) / 25
    trials = recall * (1 - recall) / variance * (stats.norm.ppf(0.975) / stats.t.ppf(0.975, 24)) ** 2
    assert result.deployment.class_intervals.recall[:1] == pytest.approx(exact(recall, trials), abs=0.003)


@pytest.mark.parametrize("metric", [*SCORES, RATE])
def test_the_sums_at_every_threshold_equal_those_of_counting_at_each(metric):
    for seed in range(12):
        ranking = evaluate(*random_scene(seed)).details.ranking
        images = np.arange(ranking.matching.image_count)
        group, weight = images // (1 + seed % 2), (images != seed % 4) * 1.0
        weight[np.bincount(ranking.object_image, minlength=len(images)) == 0] *= 2.5
        ranking = replace(ranking, fp_weight=weight).of_images(weight > 0)
        points = OperatingPoints.candidates(ranking)
        found = np.array(astuple(sums_at(points, metric, group, weight)))
        _, lowest_kept = points.scores_around(np.arange(len(points.end)))
        for index, (label, threshold) in enumerate(zip(points.label, np.nan_to_num(lowest_kept, nan=9), strict=True)):
            counts = GroupCounts.of_classes(ranking, threshold, group)
            sums = counts.rate_sums(group, weight, None) if metric == RATE else counts.score_sums(metric)
            assert found[:, index] == pytest.approx(np.array(astuple(sums))[:, label]), seed


@pytest.mark.parametrize("video", [False, True])
def test_with_one_class_the_headline_the_class_row_and_a_requirement_have_one_interval(video):
    one_class = Population(classes=1, clustered=True)
    data = Video(one_class).dataset(np.full(16, 20), 0) if video else one_class.dataset(150, 0)
    tests = ["f1>=0", "micro_f1>=0", "f1[class 0]>=0", "ap50>=0", "ap50[class 0]>=0"]
    deployment = evaluate_dataset(data, Options.of({"require": tests, "resamples": 20})).deployment
    *f1_checks, mean_ap, class_ap = deployment.checks
    found = {(each.low, each.high) for each in (deployment.intervals.f1, deployment.uncertainty.f1, *f1_checks)}
    assert found == {tuple(deployment.class_intervals.f1[0])}
    assert (mean_ap.low, mean_ap.high) == (class_ap.low, class_ap.high)


def test_micro_precision_has_one_interval_in_the_headline_a_floor_and_a_requirement():
    deployment = evaluated(CLUSTERED, 200, average="micro", min_precision=0.7, require="micro_precision>=0").deployment
    assert (
        len(
            {(each.low, each.high) for each in (deployment.intervals.precision, *deployment.floors, *deployment.checks)}
        )
        == 1
    )


def test_the_band_of_one_class_does_not_rise_where_almost_nothing_is_kept():
    data = Video(Population(classes=1, objects_per_image=8)).dataset(np.full(8, 40), 0)
    score = data.predictions.score / 2
    score[score.argmax()] = 1
    band = evaluate_dataset(
        replace(data, predictions=replace(data.predictions, score=score)), Options()
    ).deployment.f1_band
    assert band.threshold[0] == 1 and band.high[0] <= band.high[1] and (band.low <= band.high).all()
