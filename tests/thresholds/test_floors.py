import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import detect_eval as de
from detect_eval.options.run import Options
from detect_eval.statistics.bounds import Moments, share_z
from detect_eval.text.methods import figure_point
from detect_eval.thresholds.choice import choose
from tests.command import SAMPLE_PAIR, run
from tests.scenes import box, evaluate, random_scene
from tests.thresholds.samples import ALIKE, CLUSTERED, DIFFERENT, evaluated, truth_of, weighted_counts


@pytest.mark.parametrize("per_class", [False, True])
def test_the_sums_over_groups_equal_a_count_group_by_group(per_class):
    for seed in range(40):
        ranking = evaluate(*random_scene(seed)).details.ranking
        images = np.arange(ranking.matching.image_count)
        group, weight = images // (1 + seed % 2), (images != seed % 4) * np.where(images == 1, 2.5, 1)
        ranking = replace(ranking if per_class else ranking.pooled(), fp_weight=weight)
        moments = Moments.of(ranking.of_images(weight > 0), group, weight)
        _, lowest_kept = moments.cuts.scores_around(np.arange(len(moments.cuts.end)))
        for cut, label in enumerate(moments.cuts.label):
            kept, size = ranking.score >= lowest_kept[cut], np.bincount(group, weight)
            counts = [weighted_counts(ranking, kept, (group == n) & (weight > 0))[label] for n in range(len(size))]
            tp, objects = np.array([(own.tp, own.objects) for own in counts]).T
            fp = np.array([weighted_counts(ranking, kept, (group == n) * weight).fp[label] for n in range(len(size))])
            assert (moments.counts.tp[cut], moments.counts.fp[cut]) == (tp.sum(), fp.sum())
            products = {"tp_tp": tp * tp, "tp_fp": tp * fp, "fp_fp": fp * fp, "fp_images": fp * size}
            for name, values in (products | {"tp_objects": tp * objects, "objects_objects": objects**2}).items():
                assert getattr(moments, name)[cut] == values.sum(), (seed, name)


@pytest.mark.parametrize(
    ("good", "trials", "floor"), [(45, 50, 0.75), (170, 200, 0.8), (950, 1000, 0.93), (12, 20, 0.35)]
)
def test_with_one_box_an_image_the_test_follows_the_exact_binomial(good, trials, floor):
    exact = sum(math.comb(trials, k) * floor**k * (1 - floor) ** (trials - k) for k in range(good, trials + 1))
    z = share_z(*np.array([[good], [trials], [good], [good], [trials]]), np.array([floor]))[0]
    assert math.erfc(z / math.sqrt(2)) / 2 == pytest.approx(exact, rel=0.15)


def flawless(images, per_image):
    places = [(image, 12 * n) for image in range(images) for n in range(per_image)]
    objects = [box("cat", x, 0, x + 9, 9, image=image) for image, x in places]
    return objects, [box("cat", x, 0, x + 9, 9, 0.9 - n / 1000, image=image) for n, (image, x) in enumerate(places)]


@pytest.mark.parametrize("floor", [{"min_precision": 0.9}, {"min_recall": 0.9}])
def test_many_boxes_in_few_images_show_less_than_in_many(floor):
    assert not evaluate(*flawless(120, 1), **floor).deployment.failures
    assert evaluate(*flawless(4, 30), **floor).deployment.failures


@pytest.mark.parametrize(("floor", "too_few", "enough"), [(0.8, 13, 20), (0.9, 28, 40), (0.99, 298, 400)])
def test_a_flawless_sample_needs_little_more_than_the_exact_binomial_bound_does(floor, too_few, enough):
    assert floor**too_few > 0.05
    assert evaluate(*flawless(too_few, 1), min_precision=floor).deployment.failures
    for images in range(enough, 3 * enough, enough // 5):
        assert not evaluate(*flawless(images, 1), min_precision=floor).deployment.failures


def test_no_false_alarms_in_100_images_show_what_poisson_allows():
    # The exact upper bound for a count of 0 is -log(0.025) = 3.7.
    assert not evaluate(*flawless(100, 1), max_false_alarms_per_image=0.04).deployment.failures
    assert evaluate(*flawless(100, 1), max_false_alarms_per_image=0.03).deployment.failures


@pytest.mark.parametrize("population", [ALIKE, CLUSTERED])
def test_floors_hold_on_fresh_images_where_the_estimate_does_not(population):
    truth, broken = truth_of(population), {"bound": [], "estimate": []}
    for sample in range(100):
        ranking = evaluated(population, 200, sample).details.ranking
        for by, outcomes in broken.items():
            floors = {"min_precision": 0.8}, {"min_recall": 0.7}, {"max_false_alarms_per_image": 0.75}
            choices = [choose(ranking, Options(**floor, floor_by=by)) for floor in floors]
            first, second, third = (truth.at(choice.threshold).pooled for choice in choices)
            under = first.precision < 0.8, second.recall < 0.7, third.fp / truth.images > 0.75
            outcomes.append([wrong and not choice.shortfalls for wrong, choice in zip(under, choices, strict=True)])
    assert np.mean(broken["bound"]) <= 0.05
    assert np.mean(broken["estimate"], axis=0).min() > 0.3


@pytest.mark.parametrize(
    ("option", "limit", "step"),
    [("min_precision", 0.99, 0.001), ("min_recall", 0.99, 0.001), ("max_false_alarms_per_image", 0.001, -0.001)],
)
def test_the_best_floor_on_offer_is_met_at_the_same_threshold_and_the_next_is_not(option, limit, step):
    result = evaluated(CLUSTERED, 300, **{option: limit})
    [shortfall] = result.details.choice.shortfalls
    again = evaluated(CLUSTERED, 300, **{option: shortfall.best})
    assert (again.deployment.failures, again.threshold) == ((), result.threshold)
    assert evaluated(CLUSTERED, 300, **{option: shortfall.best + step}).deployment.failures


def floored(result, option, per_class):
    """What a floor speaks of, in deployment, signed so that more is better."""
    counts = result.details.choice.sample.deployed.counts_at(result.details.operating_point)
    counts = counts if per_class else counts.pooled
    return np.nan_to_num({"min_precision": counts.precision, "min_recall": counts.recall}.get(option, -counts.fp))


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("floor", [{"min_precision": 0.99}, {"min_recall": 0.99}, {"max_false_alarms_per_image": 1e-3}])
def test_a_missed_floor_is_no_further_off_than_at_the_best_f1(floor, per_class):
    [option] = floor
    for population, images, share in product((ALIKE, CLUSTERED, DIFFERENT), (8, 40, 200), (None, 0.5, 0.99)):
        scene = {"resamples": 0, "empty_share": share if images > 8 else None}
        result = evaluated(population, images, **scene, **floor, per_class=per_class)
        plain = evaluated(population, images, **scene)
        assert result.deployment.failures
        assert (floored(result, option, per_class) >= floored(plain, option, per_class)).all(), (images, share)


def test_a_looser_limit_that_only_a_poor_threshold_shows_is_named_and_not_stored():
    result, plain = (evaluated(ALIKE, 200, empty_share=0.99, min_precision=floor) for floor in (0.9, None))
    assert result.threshold == plain.threshold == 0.773
    assert "shown is 0.008, but the best-F1 threshold measures better, and is used" in result.deployment.failures[0]
    assert result.deployment.thresholds.floors == {}


@pytest.mark.parametrize(("recall", "goes_back"), [(0.05, True), (0.6, False)])
def test_a_floor_that_is_met_is_not_given_up_for_one_that_is_missed(recall, goes_back):
    result = evaluated(ALIKE, 200, empty_share=0.99, min_precision=0.9, min_recall=recall)
    assert [shortfall.option for shortfall in result.details.choice.shortfalls] == ["min_precision"]
    assert result.deployment.thresholds.floors["min_recall"] == {"": recall}
    assert (result.threshold == 0.773) == goes_back and result.micro.recall > recall


def test_floors_apply_to_each_class_with_per_class():
    pooled, own = (evaluated(DIFFERENT, 2000, min_precision=0.8, per_class=flag) for flag in (False, True))
    assert not own.deployment.failures
    assert truth_of(DIFFERENT).at(own.details.operating_point).precision.min() >= 0.8 > pooled.per_class.precision.min()
    assert own.deployment.per_class_verdict.deploy == "per-class"


def test_a_class_with_too_little_evidence_is_named_and_one_without_objects_keeps_nothing():
    objects, predictions = flawless(100, 1)
    objects.append(box("dog", 50, 50, 59, 59))
    predictions += [box("dog", 50, 50, 59, 59, 0.9), box("fox", 80, 80, 89, 89, 0.95)]
    result = evaluate(objects, predictions, min_precision=0.8, per_class=True)
    assert [shortfall.class_name for shortfall in result.details.choice.shortfalls] == ["dog"]
    assert (result.per_class.tp.tolist(), result.per_class.fp.sum()) == ([100, 1, 0], 0)
    assert any("'fox'" in note for note in result.notes)


def test_a_floor_that_cannot_be_shown_gives_status_1_and_the_best_that_can():
    outcome = run("run", *SAMPLE_PAIR, "--min-precision", 0.99)
    assert outcome.status == 1
    assert "precision >= 0.99 cannot be shown on 120 images. The best that can be shown is 0.9" in outcome.err
    assert run("run", *SAMPLE_PAIR, "--min-precision", 0.85, "--json").json()["unmet_floors"] == []


@pytest.mark.parametrize("per_class", [False, True])
def test_no_output_claims_a_floor_that_was_missed(per_class):
    for floor, met in ((0.7, True), (0.99, False)):
        result = de.evaluate(*SAMPLE_PAIR, min_precision=floor, per_class=per_class, resamples=0)
        for text in (de.methods_sentence(result), result.deployment.thresholds.objective, figure_point(result)):
            assert (f"with precision >= {floor}" in text, "not met" in text) == (met, not met)
