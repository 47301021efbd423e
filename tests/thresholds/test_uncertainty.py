import pickle

import numpy as np
import pytest

from benchmarks.threshold_population import Population
from detect_eval.statistics.intervals import Interval
from detect_eval.statistics.resampling import FOLDS, Resampler
from detect_eval.thresholds.uncertainty import Search, cross_validated_f1
from tests.scenes import box, evaluate, random_scene
from tests.thresholds.samples import ALIKE, CLUSTERED, DIFFERENT, evaluated, truth_of, weighted_counts


def test_a_result_still_pickles_after_it_was_printed_and_saved(tmp_path):
    result = evaluated(ALIKE, 40, require="f1>0.1")
    text = str(result)
    result.save(tmp_path, figures="none")
    twin = pickle.loads(pickle.dumps(result))
    assert (str(twin), twin.to_dict()) == (text, result.to_dict())


def search_of(result):
    return Search.of(result.details.choice.sample, result.details.ranking.number_kept(result.threshold))


@pytest.mark.parametrize(
    ("options", "merit"),
    [
        ({}, lambda counts: counts.mean.f1),
        ({"beta": 2, "average": "micro"}, lambda counts: counts.pooled.fbeta(2)),
        ({"miss_cost": 3}, lambda counts: -3 * counts.fn.sum() - counts.fp.sum()),
    ],
)
@pytest.mark.parametrize("images", [12, 700])
def test_a_resample_chooses_as_a_weighted_count_would(options, merit, images):
    result = evaluated(Population(classes=12), images, **options)
    resampler = result.details.choice.sample.resampler
    search, weights, index = search_of(result), resampler.bootstrap(6), np.arange(len(result.details.ranking))
    for weight, chosen in zip(weights, search.choices(weights), strict=True):
        merits = [
            merit(weighted_counts(result.details.ranking, index < number, weight[resampler.bundle]))
            for number in search.candidates
        ]
        assert chosen == np.argmax(np.array(merits) > max(merits) - 1e-12)


@pytest.mark.slow
def test_cross_validation_counts_each_image_at_a_threshold_chosen_without_it():
    result, resampler = evaluated(ALIKE, 20), Resampler.of(np.arange(20), 0)
    ranking, index, rounds = result.details.ranking, np.arange(len(result.details.ranking)), []
    for repeat in range(4):
        fold, kept = resampler.folds(repeat).argmax(axis=0)[resampler.bundle], np.zeros(len(index), bool)
        for left_out in range(FOLDS):
            scores = [
                weighted_counts(ranking, index < number, fold != left_out).mean.f1 for number in ranking.numbers_kept
            ]
            kept |= (index < ranking.numbers_kept[np.argmax(scores)]) & (fold[ranking.image] == left_out)
        rounds.append(weighted_counts(ranking, kept, np.ones(20)).mean.f1)
    assert cross_validated_f1(result.details.choice.sample, search_of(result)) == pytest.approx(np.mean(rounds))
    assert result.deployment.uncertainty.cross_validated_f1 < result.mean.f1


@pytest.mark.slow
@pytest.mark.parametrize(("images", "average"), [(200, "mean"), (3000, "micro")])
def test_intervals_agree_with_a_plain_bootstrap_of_the_images(images, average):
    result = evaluated(CLUSTERED, images, threshold=0.5, average=average, resamples=1000, groups="none")
    rng, kept = np.random.default_rng(5), result.details.ranking.score >= 0.5
    weights = rng.multinomial(images, np.full(images, 1 / images), 600)
    draws = [getattr(weighted_counts(result.details.ranking, kept, weight), average) for weight in weights]
    for name in ("f1", "precision", "recall"):
        low, high = np.quantile([getattr(draw, name) for draw in draws], [0.025, 0.975])
        found = getattr(result.deployment.uncertainty, name)
        assert (found.low, found.high) == pytest.approx((low, high), abs=0.12 * (high - low))


@pytest.mark.slow
def test_intervals_cover_the_truth():
    results = [evaluated(CLUSTERED, 150, sample) for sample in range(60)]
    spans = [(r.deployment.uncertainty.f1, truth_of(CLUSTERED).at(r.threshold).mean.f1) for r in results]
    assert np.mean([span.low <= true <= span.high for span, true in spans]) >= 0.88


@pytest.mark.parametrize("options", [{}, {"per_class": True}, {"min_precision": 0.8}, {"min_recall": 0.7}])
def test_intervals_hold_the_reported_values_and_narrow_with_more_images(options):
    widths = []
    for images in (200, 5000):
        result = evaluated(DIFFERENT, images, **options)
        found = result.deployment.uncertainty
        for name, value in {"threshold": result.threshold, **vars(result.mean)}.items():
            assert getattr(found, name).low <= value <= getattr(found, name).high
        widths.append(np.array([span.high - span.low for span in (found.f1, found.threshold)]))
    assert (widths[1] > 0).all() and (widths[1] < 0.7 * widths[0]).all()


@pytest.mark.parametrize("average", ["mean", "micro"])
def test_the_near_best_range_is_the_unbroken_run_within_one_percent(average):
    results = [evaluate(*random_scene(seed), average=average) for seed in range(60)]
    for result in [evaluated(ALIKE, 300, average=average), *(r for r in results if r.deployment.uncertainty)]:
        span, curve = result.deployment.uncertainty.near_best, getattr(result.curves, average)
        first, last = (np.flatnonzero(curve.threshold >= end)[-1] for end in (span.high, span.low))
        near = np.append(curve.f1 >= 0.99 * curve.f1.max() - 1e-12, False)
        assert near[first : last + 1].all() and not near[first - 1] and not near[last + 1]
        assert span.low <= result.threshold <= span.high


def test_a_flawless_sample_does_not_prove_a_flawless_detector():
    objects = [box("cat", 0, 0, 9, 9, image=image) for image in range(50)]
    result = evaluate(objects, [box("cat", 0, 0, 9, 9, 0.9, image=image) for image in range(50)])
    # The exact binomial interval for 50 out of 50.
    assert result.deployment.uncertainty.recall == Interval(pytest.approx(0.9289, abs=1e-4), 1)


def test_the_seed_decides_the_intervals_and_not_the_threshold():
    first, again, other = (evaluated(ALIKE, 100, seed=seed) for seed in (0, 0, 1))
    assert first.deployment.uncertainty == again.deployment.uncertainty != other.deployment.uncertainty
    assert first.threshold == other.threshold


def test_no_resamples_give_no_intervals():
    result = evaluated(ALIKE, 50, resamples=0)
    assert result.to_dict()["uncertainty"] is None
    assert "95%" not in str(result) and "95%" in str(evaluated(ALIKE, 50))
