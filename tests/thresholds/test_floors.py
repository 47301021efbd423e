"""Floors: granted when they hold, refused when they do not, and what a refusal says."""

import re
from dataclasses import replace

import numpy as np
import pytest

import detect_eval as de
from benchmarks.threshold_population import Population, Video, of_units
from benchmarks.threshold_real import subset, units_of, whole
from detect_eval.evaluation import evaluate_dataset
from detect_eval.options.run import Options
from detect_eval.options.threshold import FLOORS
from detect_eval.text.methods import figure_point
from detect_eval.thresholds.choice import choose
from tests.command import SAMPLE_PAIR, codes, run
from tests.real_data import needs_real_data
from tests.scenes import box, evaluate
from tests.thresholds.samples import ALIKE, CLUSTERED, DIFFERENT, evaluated, scene, truth_of


def flawless(images, per_image):
    positions = [(image, 12 * n) for image in range(images) for n in range(per_image)]
    objects = [box("cat", x, 0, x + 9, 9, image=image) for image, x in positions]
    return objects, [box("cat", x, 0, x + 9, 9, 0.9 - n / 1000, image=image) for n, (image, x) in enumerate(positions)]


@pytest.mark.parametrize("floor", [{"min_precision": 0.9}, {"min_recall": 0.9}])
def test_many_boxes_in_few_images_show_less_than_in_many(floor):
    assert not evaluate(*flawless(120, 1), **floor).deployment.failures
    assert evaluate(*flawless(12, 10), **floor).deployment.failures


@pytest.mark.parametrize(("floor", "enough"), [(0.8, 17), (0.9, 36), (0.99, 368)])
def test_a_flawless_sample_needs_what_the_exact_binomial_interval_does(floor, enough):
    assert floor**enough < 0.025 < floor ** (enough - 1)
    assert evaluate(*flawless(enough - 1, 1), min_precision=floor).deployment.failures
    assert not evaluate(*flawless(enough, 1), min_precision=floor).deployment.failures


def test_no_false_alarms_in_100_images_show_what_poisson_allows():
    # The exact upper bound for a count of 0 is -log(0.025) = 3.7.
    assert not evaluate(*flawless(100, 1), max_false_alarms_per_image=0.04).deployment.failures
    assert evaluate(*flawless(100, 1), max_false_alarms_per_image=0.03).deployment.failures


def test_keeping_nothing_does_not_meet_a_limit_on_false_alarms():
    assert scene([[("cat", 0.5), ("cat", -0.9)]] * 100, max_false_alarms_per_image=0.5).deployment.failures


@pytest.mark.parametrize("errors", [0, 6])
def test_more_objects_in_the_second_half_of_the_photos_are_no_sign_of_video(errors):
    images = [[("cat", 0.9)] * (1 if n < 1000 else 6) for n in range(2000)]
    for image in np.random.default_rng(0).choice(2000, errors):
        images[image].append(("cat", -0.95))
    result = scene(images, groups="auto", min_precision=0.99, resamples=0)
    assert (result.deployment.groups.by, result.deployment.failures) == ("none", ())


def test_a_flawless_model_shows_099_on_1000_images():
    data = ALIKE.draw(1000, 0).flawless().dataset(5)
    assert not evaluate_dataset(data, Options(min_precision=0.99, min_recall=0.99)).deployment.failures


@pytest.mark.parametrize("floor", [{"min_precision": 0.7}, {"min_recall": 0.7}, {"max_false_alarms_per_image": 0.6}])
@pytest.mark.parametrize("video", [False, True])
def test_the_threshold_is_the_best_of_those_whose_printed_interval_clears_the_floor(floor, video):
    [(option, limit)] = floor.items()
    data = Video().dataset(np.full(12, 3), 1) if video else ALIKE.dataset(30, 1)
    result = evaluate_dataset(data, Options(**floor))
    sample, kind, merits = result.details.choice.sample, FLOORS[option], []
    for threshold in sample.ranking.score[sample.ranking.is_tp]:
        counts = sample.class_counts(threshold).micro()
        if kind.clears(sample.measured(kind.metric, [""], counts).ends[0, kind.worse_end], limit):
            merits.append(counts.totals().precision[0] if option == "min_recall" else counts.totals().recall[0])
    assert [check.met for check in result.deployment.floors] == [True]
    assert max(merits) == (result.micro.precision if option == "min_recall" else result.micro.recall)


@pytest.mark.slow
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


@needs_real_data
@pytest.mark.slow
@pytest.mark.parametrize("images", [100, 600])
def test_a_good_real_model_is_granted_an_easy_floor_on_its_subsets(images):
    result = whole("yolov3-mask")
    draws = (of_units(result.details.dataset, subset(units_of(result), images, trial)) for trial in range(20))
    assert sum(not evaluate_dataset(data, Options(min_precision=0.8)).deployment.failures for data in draws) >= 18


@needs_real_data
@pytest.mark.slow
def test_on_real_video_a_floor_just_under_the_printed_interval_is_granted():
    result = whole("kaist-video, MBNet")
    floored = evaluate_dataset(
        result.details.dataset, replace(result.options, min_precision=result.deployment.intervals.precision.low - 1e-9)
    )
    assert not floored.deployment.failures and floored.micro.recall >= result.micro.recall


@pytest.mark.parametrize(
    ("option", "limit", "step"),
    [("min_precision", 0.99, 1e-9), ("min_recall", 0.99, 1e-9), ("max_false_alarms_per_image", 0.001, -1e-9)],
)
def test_the_best_limit_that_a_shortfall_names_is_met_and_a_stricter_one_is_not(option, limit, step):
    deployment = evaluated(CLUSTERED, 300, **{option: limit}).deployment
    [shortfall], printed = deployment.unmet_floors, re.search(r"best bound: ([\d.]+)", deployment.failures[0])[1]
    assert not evaluated(CLUSTERED, 300, **{option: float(printed)}).deployment.failures
    assert not evaluated(CLUSTERED, 300, **{option: shortfall.best - step}).deployment.failures
    assert evaluated(CLUSTERED, 300, **{option: shortfall.best + step}).deployment.failures


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize(
    "floor", [{"min_precision": 0.999}, {"min_recall": 0.99}, {"max_false_alarms_per_image": 1e-3}]
)
def test_a_floor_that_is_not_met_leaves_the_threshold_at_the_best_f1(floor, per_class):
    for images in (8, 200):
        result = evaluated(DIFFERENT, images, **floor, per_class=per_class, resamples=0)
        assert result.deployment.failures
        thresholds = result.details.choice.by_class[result.per_class.objects > 0]
        assert (thresholds == evaluated(DIFFERENT, images).threshold).all()


def test_a_floor_that_is_met_is_not_given_up_for_one_that_is_not():
    result = evaluated(ALIKE, 200, min_precision=0.999, min_recall=0.8)
    assert [shortfall.option for shortfall in result.deployment.unmet_floors] == ["min_precision"]
    assert [check.met for check in result.deployment.floors] == [False, True]
    assert result.threshold < evaluated(ALIKE, 200).threshold


def test_a_shortfall_says_whether_more_labels_would_help_and_how_many():
    def shortfall(found, images, limit):
        result = scene([[("cat", 0.9 if n < found else None)] for n in range(images)], min_recall=limit)
        return result.to_dict()["unmet_floors"][0] if result.deployment.failures else None

    assert (shortfall(90, 100, 0.95)["reachable"], shortfall(90, 100, 0.95)["estimate"]) == (False, 0.9)
    assert (shortfall(90, 100, 0.89)["reachable"], shortfall(90, 100, 0.89)["more_images"]) == (True, None)
    total = 100 + shortfall(90, 100, 0.85)["more_images"]
    # New images are expected to do a quarter of a standard error worse, and the error is 0.03.
    enough, fewer = (shortfall(90 + round(0.8925 * (n - 100)), n, 0.85) for n in (total, total - 20))
    assert enough is None and fewer is not None


def test_a_flawless_model_is_told_how_many_images_the_exact_interval_needs():
    result = evaluate(*flawless(100, 1), min_precision=0.99)
    [shortfall] = result.deployment.unmet_floors
    assert 268 <= shortfall.more_images <= 280 and shortfall.more_groups is None
    assert f"{shortfall.more_images} more" in str(result)


def test_on_video_the_forecast_counts_clips():
    result = evaluate_dataset(Video().dataset(np.full(10, 10), 0), Options(min_recall=0.8))
    [shortfall] = result.deployment.unmet_floors
    assert shortfall.more_images / 10 == pytest.approx(shortfall.more_groups, abs=1)
    assert f"{shortfall.more_groups} more videos" in result.deployment.failures[0]


@pytest.mark.slow
def test_with_the_advised_number_of_images_the_floor_is_usually_met():
    met, options = [], Options(min_precision=0.88)
    for seed in range(40):
        pool = Population().dataset(700, seed)

        def shortfalls(images, pool=pool):
            return evaluate_dataset(of_units(pool, np.arange(images)[:, None]), options).deployment.unmet_floors

        met += [not shortfalls(60 + each.more_images) for each in shortfalls(60) if each.more_images]
    assert len(met) >= 15 and np.mean(met) >= 0.5


def test_floors_apply_to_each_class_with_per_class():
    micro, own = (evaluated(DIFFERENT, 2000, min_precision=0.8, per_class=flag) for flag in (False, True))
    assert not own.deployment.failures
    assert truth_of(DIFFERENT).at(own.details.operating_point).precision.min() >= 0.8 > micro.per_class.precision.min()
    assert own.deployment.per_class_verdict.deploy == "per-class"


def test_a_class_with_too_little_evidence_is_named_and_one_without_objects_keeps_nothing():
    objects, predictions = flawless(100, 1)
    objects.append(box("dog", 50, 50, 59, 59))
    predictions += [box("dog", 50, 50, 59, 59, 0.9), box("fox", 80, 80, 89, 89, 0.95)]
    result = evaluate(objects, predictions, min_precision=0.8, per_class=True)
    assert [shortfall.class_name for shortfall in result.deployment.unmet_floors] == ["dog"]
    assert (result.per_class.tp.tolist(), result.per_class.fp.sum()) == ([100, 1, 0], 0)
    assert "floor-without-objects" in codes(result) and "'dog'" in result.deployment.failures[0]


def test_a_run_with_a_floor_starts_with_pass_or_fail():
    for floor, status, verdict in ((0.85, 0, "PASS"), (0.99, 1, "FAIL")):
        outcome = run("run", *SAMPLE_PAIR, "--min-precision", floor)
        assert outcome.status == status and outcome.out.startswith(f"{verdict}: precision >= {floor}")
    assert run("run", *SAMPLE_PAIR).out.startswith("Threshold")


@pytest.mark.parametrize("per_class", [False, True])
def test_no_output_claims_a_floor_that_was_missed(per_class):
    for floor, met in ((0.7, True), (0.99, False)):
        result = de.evaluate(*SAMPLE_PAIR, min_precision=floor, per_class=per_class, resamples=0)
        for text in (de.methods_sentence(result), result.deployment.thresholds.objective, figure_point(result)):
            assert (f"precision >= {floor}" in text, "not met" in text) == (met, not met)


def test_a_floor_that_the_highest_scores_reach_in_too_few_videos_is_called_reachable():
    # Two of the eight clips hold 400 flawless predictions. The others have lower scores, and one FP in ten.
    clip = np.repeat(np.arange(8), 200)
    found = [[0, 0, 10, 10] if video < 2 or frame % 10 else [50, 50, 10, 10] for frame, video in enumerate(clip)]
    record = {"category_id": 1, "bbox": [0, 0, 10, 10]}
    truth = {
        "images": [{"id": frame, "video_id": int(video)} for frame, video in enumerate(clip)],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [record | {"id": frame + 1, "image_id": frame} for frame in range(len(clip))],
    }
    predictions = [
        record | {"image_id": frame, "bbox": bbox, "score": 0.9 if clip[frame] < 2 else 0.5}
        for frame, bbox in enumerate(found)
    ]
    [shortfall] = de.evaluate(truth, predictions, min_precision=0.98).deployment.unmet_floors
    assert shortfall.reachable and shortfall.estimate == 1 and shortfall.best < 0.9
