"""Weights on the one matching, against data sets whose images are really copied and matched again."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.paired_bootstrap import compared, copied, variant
from benchmarks.synthetic import Workload, generate
from detect_eval.comparison.gains import resampled_scores
from detect_eval.evaluation import evaluate_dataset
from detect_eval.options.run import Options
from detect_eval.statistics.resampling import Resampler, SampleSize
from tests.scenes import box, evaluate, random_scene


def independent(images):
    return SampleSize(images, images, images - 1, 1 - 1 / images)


def scores_by_copying(result, times):
    again = evaluate_dataset(copied(result.details.dataset, times), replace(result.options, threshold=result.threshold))
    return again.mean.f1, again.map


def without_ties_in_an_image(predictions):
    """Copies of tied boxes would alternate, where weights keep them together. Ties between images stay."""
    taken, untied = set(), []
    for item in predictions:
        score = item.score
        while (item.image, score) in taken:
            score += 0.0001
        taken.add((item.image, score))
        untied.append(type(item)(item.image, item.label, item.xywh, score, item.crowd, item.ignored))
    return untied


@pytest.mark.parametrize("protocol", ["coco", "voc", "voc07", "dota"])
@pytest.mark.parametrize("seed", range(25))
def test_weights_equal_copies_in_awkward_scenes(seed, protocol):
    objects, predictions = random_scene(seed, most_predictions=330 if seed % 8 == 0 else 14)
    rng = random.Random(seed)
    options = {"iou": rng.choice([0.3, 0.5]), "matching": rng.choice(["class-aware", "class-blind"])}
    result = evaluate(objects, without_ties_in_an_image(predictions), protocol=protocol, resamples=0, **options)
    images = result.details.image_count
    resampler = Resampler.of(np.arange(images), seed)
    weights = resampler.bootstrap(4)
    found = resampled_scores(result, resampler, weights)
    np.testing.assert_allclose(
        found, [scores_by_copying(result, times) for times in weights[:, resampler.bundle]], atol=1e-12
    )


@pytest.mark.parametrize("images", [40, 600])
def test_every_model_is_scored_on_the_same_resamples(images):
    dataset = generate(Workload(images, 30, 5, 12, crowd_share=0.1))
    models = {"a": variant(dataset, 1), "b": variant(dataset, 2)}
    comparison = compared(models, resamples=25, seed=3, groups="none")
    groups = Resampler.of(np.arange(images), 3)
    for resample in (0, 24):
        times = groups.bootstrap(25)[resample, groups.bundle]
        for name, result in comparison.results.items():
            np.testing.assert_allclose(comparison._resampled[name][0, resample], scores_by_copying(result, times))


@pytest.mark.parametrize(("images", "t"), [(10, 2.262), (31, 2.042), (5_000, 1.962)])
def test_the_margin_is_students_t_times_the_standard_error(images, t):
    differences = np.tile([-0.01, 0.01], 500)
    assert independent(images).gain(0, differences).high == pytest.approx(
        t * 0.01 * math.sqrt(images / (images - 1)), rel=0.003
    )


@pytest.mark.parametrize(
    ("value", "verdict"), [(0.03, "better"), (-0.03, "worse"), (0.01, "within noise"), (0, "within noise")]
)
def test_the_verdict_follows_the_interval(value, verdict):
    assert independent(100).gain(value, value + np.tile([-0.01, 0.01, np.nan], 50)).verdict == verdict


@pytest.mark.slow
def test_equally_good_models_are_seldom_told_apart_and_a_better_one_is():
    def verdicts(seed):
        dataset = generate(Workload(40, 3, 6, 15), seed)
        models = {"a": variant(dataset, 2 * seed, 0.3), "equal": variant(dataset, 2 * seed + 1, 0.3), "better": dataset}
        pairs = compared(models, resamples=50, protocol="voc").against_baseline
        return [gain.verdict for pair in pairs for gain in (pair.f1, pair.map)]

    found = np.array([verdicts(seed) for seed in range(60)])
    assert (found[:, :2] != "within noise").mean() < 0.12
    assert (found[:, 2:] == "better").mean() > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("images_of_class", [1, 2, 3, 8])
def test_the_allowance_for_rare_classes_is_what_resampling_misses(images_of_class):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3_000, images_of_class))
    weights = rng.poisson(size=(400, *values.shape))
    drawn = weights.sum(axis=2)
    resampled = ((weights * values).sum(axis=2) / np.maximum(drawn, 1)).sum(axis=1) / (drawn > 0).sum(axis=1)
    matching = evaluate([box("cat", 0, 0, 9, 9, image=n) for n in range(images_of_class)] * 2, []).details.matching
    assert SampleSize.of(matching).class_variance_share == pytest.approx(resampled.var() * values.size, rel=0.15)


def test_the_seed_fixes_the_intervals():
    dataset = generate(Workload(20, 3, 6, 15))
    models = {"a": dataset, "b": variant(dataset, 1)}
    first, again, other = (compared(models, seed=n).difference().map for n in (1, 1, 2))
    assert first == again != other
    assert (
        first.value
        == other.value
        == evaluate_dataset(models["b"], Options()).map - evaluate_dataset(dataset, Options()).map
    )
