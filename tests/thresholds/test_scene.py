"""Numbers that could mislead: classes that keep nothing, minimum scores, unlisted and empty images, counting."""

import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import precision_score

import detect_eval as de
from benchmarks.threshold_population import Population
from detect_eval.evaluation import evaluate_dataset
from detect_eval.options.run import Options
from tests.command import SAMPLE_PAIR, codes, refused
from tests.thresholds.samples import ALIKE, DIFFERENT, evaluated, scene


def flat(result):
    return " ".join(str(replace(result, options=replace(result.options, verbose=True))).split())


def test_a_class_that_keeps_nothing_counts_as_0_in_mean_precision():
    result = scene([[("cat", 0.9), ("dog", None), ("fox", None)]] * 20)
    expected = precision_score([0, 1, 2], [0, 3, 3], labels=[0, 1, 2], average="macro", zero_division=0)
    assert (result.mean.precision, result.curves.mean.precision[-1], expected) == pytest.approx([1 / 3] * 3)
    assert result.micro.precision == 1 and np.isnan(result.per_class.precision[1:]).all()


@pytest.mark.parametrize("average", ["mean", "micro"])
def test_two_right_boxes_among_many_images_show_little_about_precision(average):
    result = scene([[("cat", 0.9 if n < 2 else None)] for n in range(86)], average=average)
    exact = 0.025**0.5
    assert result.deployment.class_intervals.precision[0] == pytest.approx([exact, 1])
    assert exact / 2 < result.deployment.uncertainty.precision.low <= exact + 1e-12


def test_calibration_leads_with_the_kept_predictions():
    result = scene([[("cat", 0.7), *[("cat", -0.001)] * 29]] * 10)
    assert result.deployment.kept_calibration.error == pytest.approx(0.3)
    assert "0.300 for the kept predictions, 0.011 for all" in flat(result)


def saved_above(minimum, **options):
    predictions = [record for record in json.loads(SAMPLE_PAIR[1].read_text()) if record["score"] >= minimum]
    return de.evaluate(SAMPLE_PAIR[0], predictions, **options)


@pytest.mark.parametrize(
    ("options", "bounded", "free"),
    [({}, 0.5, 0.25), ({"resamples": 0}, 0.41, 0.3), ({"miss_cost": 5}, 0.5, 0.1), ({"min_precision": 0.7}, 0.5, 0.05)],
)
def test_the_minimum_score_is_named_when_it_bounds_the_best_threshold(options, bounded, free):
    result = saved_above(bounded, **options)
    assert "best-threshold-at-lowest-score" in codes(result, "warning")
    assert result.to_dict()["lowest_score"] == result.curves.mean.threshold[-1] >= bounded
    assert "best-threshold-at-lowest-score" not in codes(saved_above(free, **options))


def test_a_recall_floor_that_the_minimum_score_defeats_is_not_blamed_on_the_images():
    result = saved_above(0.7, min_recall=0.8)
    [shortfall] = result.deployment.unmet_floors
    assert not shortfall.reachable and shortfall.estimate == saved_above(0.7, threshold=0).micro.recall
    assert "best-threshold-at-lowest-score" in codes(result, "warning")
    assert "best-threshold-at-lowest-score" not in codes(saved_above(0, min_recall=0.95))


def test_a_given_threshold_under_the_minimum_score_is_pointed_out(tmp_path):
    (path := tmp_path / "t.json").write_bytes(saved_above(0).deployment.thresholds.to_json())
    for minimum, noted in ((0.6, True), (0.25, False)):
        assert ("threshold-below-lowest-score" in codes(saved_above(minimum, thresholds=path))) == noted
    assert "threshold-below-lowest-score" not in codes(saved_above(0.5, threshold=0.5))


def test_where_nothing_lists_the_images_rates_per_image_are_not_given(tmp_path):
    header = "filename,class,xmin,ymin,xmax,ymax"
    (truth := tmp_path / "t.csv").write_text("\n".join([header, *(f"{n}.jpg,cat,0,0,50,50" for n in range(40))]))
    (found := tmp_path / "p.csv").write_text(
        "\n".join([f"{header},score", *(f"{n}.jpg,cat,0,0,50,50,0.9" for n in range(45))])
    )
    result = de.evaluate(truth, found)
    metrics = result.to_dict()
    assert metrics["image_level"]["empty_images"] is metrics["scene"]["false_alarms_per_image"] is None
    assert metrics["image_level"]["per_class"][0]["specificity"] is metrics["scene"]["empty_share"] is None
    assert "left empty" not in flat(result) and "false alarms per image" not in flat(result)
    assert "images-not-listed" in codes(result)
    with refused(code="images-not-listed"):
        de.evaluate(truth, found, empty_share=0.5)

    (listed := tmp_path / "all.txt").write_text("\n".join(f"{n}.jpg" for n in range(100)))
    assert "55 of 60 empty images left empty" in flat(de.evaluate(truth, found, image_list=listed))


# 90 images with an object, all found; 10 empty ones, each with a false alarm.
TENTH_EMPTY = [[("cat", 0.9)]] * 90 + [[("cat", -0.95)]] * 10


def test_precision_states_its_share_of_empty_images_and_is_reweighted_for_another():
    assert scene(TENTH_EMPTY).deployment.scene.empty_share == 0.1 and "0.1 false alarms per" in flat(scene(TENTH_EMPTY))
    result = scene(TENTH_EMPTY, empty_share=0.99, require="precision>=0.5")
    expected = result.deployment.scene
    assert (expected.micro.precision, expected.false_alarms_per_image) == pytest.approx((0.01, 0.99))
    assert result.mean.precision == 0.9 and expected.precision.low < 0.01 < expected.precision.high
    assert "Where 99% of images are empty" in flat(result) and "mean precision is 0.01" in result.deployment.failures[0]
    with refused(code="cannot-reweight"):
        scene(TENTH_EMPTY[:90], empty_share=0.5)


@pytest.mark.parametrize(
    "options", [{}, {"miss_cost": 2}, {"counting": True}, {"min_precision": 0.7, "floor_by": "estimate"}]
)
def test_reweighting_equals_having_more_empty_images(options):
    data = Population(objects_per_image=1).dataset(200, 0)
    empty, rows = np.flatnonzero(np.bincount(data.objects.image, minlength=200) == 0), data.predictions
    extra = np.flatnonzero(np.isin(rows.image, empty))
    more = rows.take(np.concatenate([np.arange(len(rows)), *[extra] * 4]))
    more = replace(
        more,
        image=np.concatenate(
            [rows.image, *(200 + copy * len(empty) + np.searchsorted(empty, rows.image[extra]) for copy in range(4))]
        ).astype(np.int32),
    )
    count = 200 + 4 * len(empty)
    images = replace(
        data.images, ids=range(count), names=list(map(str, range(count))), sizes=np.full((count, 2), np.nan)
    )
    copied = evaluate_dataset(replace(data, images=images, predictions=more), Options(**options))
    weighted = evaluate_dataset(data, Options(empty_share=5 * len(empty) / count, **options))
    assert weighted.threshold == copied.threshold != evaluate_dataset(data, Options(**options)).threshold
    assert vars(weighted.deployment.scene.mean) == pytest.approx(vars(copied.mean))
    assert weighted.deployment.scene.false_alarms_per_image == pytest.approx(copied.per_class.fp.sum() / count)
    assert weighted.deployment.counting.error == pytest.approx(copied.deployment.counting.error)


def test_a_few_quiet_empty_images_cannot_show_precision_among_many():
    images = [[("cat", 0.9)]] * 300 + [[]] * 30
    assert not scene(images, min_precision=0.9).deployment.failures
    result = scene(images, min_precision=0.9, empty_share=0.99)
    # No FP in 30 images still allows one in nine, and so eleven for each object.
    assert result.deployment.failures and result.details.choice.shortfalls[0].best < 0.1
    assert scene(images, empty_share=0.99).deployment.scene.precision.low < 0.1


def counting_errors(data, applied):
    difference, rows = np.zeros((len(data.images), len(data.classes))), data.predictions
    kept = rows.score >= np.broadcast_to(applied, len(data.classes))[rows.label]
    np.add.at(difference, (rows.image[kept], rows.label[kept]), 1)
    np.add.at(difference, (data.objects.image, data.objects.label), -1)
    return np.abs(difference).mean(axis=0), difference.mean(axis=0)


@pytest.mark.parametrize("seed", range(3))
def test_the_counting_objective_finds_the_least_counting_error(seed):
    result = evaluated(ALIKE, 40, seed, counting=True)
    error, bias = counting_errors(result.details.dataset, result.threshold)
    assert result.deployment.counting.error == pytest.approx(
        error
    ) and result.deployment.counting.bias == pytest.approx(bias)
    assert error.sum() == pytest.approx(
        min(counting_errors(result.details.dataset, t)[0].sum() for t in result.details.ranking.score)
    )
    assert f"Counting error {error.sum():.3g} per image" in flat(result)


def test_counting_gains_from_a_threshold_for_each_class():
    single, own = (evaluated(DIFFERENT, 500, counting=True, per_class=flag) for flag in (False, True))
    fresh = DIFFERENT.dataset(5000, 1)
    assert (
        counting_errors(fresh, own.details.operating_point)[0].sum()
        < 0.95 * counting_errors(fresh, single.threshold)[0].sum()
    )
    assert own.deployment.uncertainty.cross_validated_f1 == pytest.approx(own.mean.f1, abs=0.01)


def test_the_band_follows_the_curve_and_is_as_wide_as_the_interval():
    result = evaluated(ALIKE, 300, threshold=0.5)
    band, curve, span = result.deployment.f1_band, result.curves.mean, result.deployment.uncertainty.f1
    f1 = curve.f1[np.isin(curve.threshold, band.threshold)]
    assert (band.low <= f1).all() and (f1 <= band.high).all()
    assert (band.high - band.low)[np.abs(band.threshold - 0.5).argmin()] == pytest.approx(span.high - span.low, rel=0.3)
