"""Stored floors, requirements with intervals and slices, and floors and costs by class."""

import json

import numpy as np
import pytest
from scipy.stats import binomtest, chi2

import detect_eval as de
from tests.command import SAMPLE, SAMPLE_PAIR, refused, run
from tests.formats.scenes import save
from tests.thresholds.samples import ALIKE, DIFFERENT, evaluated, scene, truth_of

METADATA = SAMPLE / "image_metadata.csv"


def stored(tmp_path, *, as_released=False, **options):
    content = json.loads(de.evaluate(*SAMPLE_PAIR, **options).deployment.thresholds.to_json())
    if as_released:
        del content["floors"], content["conditions"]
        content["objective"] = content["objective"].replace("pooled over", "over")
    return save(tmp_path / "thresholds.json", content)


def exported(tmp_path, scale):
    """The sample's predictions with lower scores, as after a careless quantisation."""
    return save(
        tmp_path / "p.json", [p | {"score": p["score"] * scale} for p in json.loads(SAMPLE_PAIR[1].read_text())]
    )


@pytest.mark.parametrize("as_released", [False, True])
@pytest.mark.parametrize("per_class", [False, True])
def test_a_stored_floor_is_tested_on_the_new_data(per_class, as_released, tmp_path):
    path = stored(tmp_path, min_recall=0.6, per_class=per_class, as_released=as_released)
    same = run("run", *SAMPLE_PAIR, "--thresholds", path)
    assert same.status == 0 and same.out.count("Not contradicted: the stored floor recall >= 0.6") == 1 + 3 * per_class
    worse = run("run", SAMPLE_PAIR[0], exported(tmp_path, 0.8), "--thresholds", path, "--resamples", 0)
    assert worse.status == 1 and "Not met: the stored floor recall >= 0.6" in worse.err
    assert "whose floor does not hold here" in worse.out.splitlines()[0] and "with recall >=" not in worse.out


def test_a_stored_floor_fails_only_beyond_noise_unless_there_is_no_interval(tmp_path):
    path = stored(tmp_path, min_recall=0.6)

    def failures(found, images):
        return scene(
            [[("cat", 0.99 if n < found else None)] for n in range(images)], thresholds=path
        ).deployment.failures

    assert binomtest(52, 100).proportion_ci().high > 0.6 > binomtest(48, 100).proportion_ci().high
    assert not failures(52, 100) and failures(48, 100)
    assert not failures(4, 6) and failures(3, 6)


@pytest.mark.parametrize("per_class", [False, True])
def test_a_model_that_keeps_nothing_does_not_hold_a_stored_precision(per_class, tmp_path):
    path = stored(tmp_path, min_precision=0.7, per_class=per_class)
    assert "is undefined" in de.evaluate(SAMPLE_PAIR[0], [], thresholds=path).deployment.failures[0]


def test_options_that_could_not_take_effect_are_pointed_out():
    with refused("does not tell that of a slice"):
        de.evaluate(*SAMPLE_PAIR, empty_share=0.9, require="precision[size=*]>=0.7")
    with refused("there is none"):
        de.evaluate(*SAMPLE_PAIR, require_by="bound")
    assert any("--floor-by has no effect" in note for note in de.evaluate(*SAMPLE_PAIR, floor_by="estimate").notes)


def test_the_summary_prints_the_floored_number_with_its_bound_and_no_range_that_breaks_it():
    result = de.evaluate(*SAMPLE_PAIR, min_recall=0.7, require="recall>=0.5")
    assert f"Pooled recall is {result.micro.recall:.3g}, and on new images at least 0.7 by its bound" in str(result)
    assert f"Met: recall>=0.5: mean recall is {result.mean.recall:.6g} (95%: " in str(result)
    assert result.to_dict()["uncertainty"]["near_best"] == {"low": None, "high": None} and "within 1%" not in str(
        result
    )


@pytest.mark.parametrize(
    "metric", ["f1", "micro_recall", "precision[dime]", "recall[*]", "ap", "ap50[penny]", "recall[lighting=dim]"]
)
def test_a_requirement_shows_its_interval_and_can_be_held_to_it(metric):
    def check(limit, **options):
        return de.evaluate(
            *SAMPLE_PAIR, require=f"{metric}>={limit}", image_metadata=METADATA, **options
        ).deployment.checks[0]

    found = check(0)
    assert found.value - 0.15 < found.low < found.value < found.high < found.value + 0.15
    between = (found.low + found.value) / 2
    assert check(between).met and not check(between, require_by="bound").met
    assert check(found.low - 1e-6, require_by="bound").met


def test_a_bound_is_refused_where_there_is_none():
    for options in ({"require": "tp>=3"}, {"require": "f1>=0.5", "resamples": 0}):
        with refused("needs an interval"):
            de.evaluate("absent.json", "absent.json", require_by="bound", **options)
    assert scene([[("cat", 0.9)]] * 3, require="f1>=0.1", require_by="bound").deployment.failures


def test_a_requirement_may_name_a_slice():
    tests = ["recall[lighting=dim]>=0.9", "recall[Lighting = DIM]>=0", "f1[lighting=*]>=0", "fn[size=small]<=1e3"]
    tests += ["false_alarms_per_image[lighting=dim]<=9", "ap[lighting=dim]>=0"]
    result = de.evaluate(*SAMPLE_PAIR, image_metadata=METADATA, require=tests)
    rows, small = result.explanation.slices["lighting"].records(), result.explanation.slices["object size"].records()[0]
    [dim] = [row for row in rows if row["value"] == "dim"]
    expected = [
        dim["recall"],
        dim["recall"],
        min(row["f1"] for row in rows),
        small["fn"],
        dim["fp"] / dim["images"],
        dim["ap"],
    ]
    assert [check.value for check in result.deployment.checks] == pytest.approx(expected)
    assert (result.deployment.checks[0].low, result.deployment.checks[0].high) == (
        dim["recall_low"],
        dim["recall_high"],
    )
    assert [failure.partition(" is 0.")[0] for failure in result.deployment.failures] == [
        "recall[lighting=dim]>=0.9: pooled recall where lighting is dim"
    ]


@pytest.mark.parametrize(("found", "images"), [(170, 200), (19, 20), (30, 30), (0, 40), (250, 1000)])
def test_with_one_box_an_image_a_class_gets_the_exact_binomial_interval(found, images):
    result = scene([[("cat", 0.9 if n < found else None)] for n in range(images)], threshold=0.5)
    low, high = binomtest(found, images).proportion_ci()
    assert result.deployment.class_intervals.recall[0] == pytest.approx([low, high], abs=0.04 * (high - low))
    assert result.to_dict()["per_class"][0]["recall_low"] == result.deployment.class_intervals.recall[0, 0]


@pytest.mark.parametrize("alarms", [0, 3, 40])
def test_single_false_alarms_get_about_the_poisson_interval(alarms):
    images = [[("cat", 0.9), *[("cat", -0.9)] * (n < alarms)] for n in range(400)]
    [check] = scene(images, require="false_alarms_per_image<=1", threshold=0.5).deployment.checks
    low, high = np.nan_to_num(chi2.ppf([0.025, 0.975], [2 * alarms, 2 * alarms + 2])) / 2 / 400
    assert (check.low, check.high) == pytest.approx((low, high), abs=0.1 * (high - low))


@pytest.mark.parametrize(
    "floors", ["class 0=0.85, class 1=0.6", ["class 0=.85", "class 1=.6"], {"class 0": 0.85, "class 1": 0.6}]
)
def test_floors_can_differ_by_class(floors):
    result = evaluated(DIFFERENT, 1500, min_precision=floors)
    own = result.details.class_thresholds
    for label, floor in enumerate((0.85, 0.6)):
        assert (
            own[label]
            == evaluated(DIFFERENT, 1500, min_precision=floor, per_class=True).details.class_thresholds[label]
        )
        assert floor <= truth_of(DIFFERENT).at(own).precision[label] < floor + 0.06
    assert (own[2:] == evaluated(DIFFERENT, 1500).threshold).all() and not result.deployment.failures
    assert result.deployment.thresholds.floors == {"min_precision": {"class 0": 0.85, "class 1": 0.6}}


def test_a_floor_on_a_class_without_objects_is_not_met():
    [failure] = scene([[("cat", 0.9)]] * 50, min_recall="fox=0.5,cat=0.5").deployment.failures
    assert "for 1 class" in failure


def test_floors_by_class_come_from_flags_and_from_a_config_file(tmp_path):
    (tmp_path / "gate.toml").write_text('[min-recall]\npenny = 0.7\n"*" = 0.5\n')
    ways = (
        ["--config", tmp_path / "gate.toml"],
        ["--min-recall", "penny=0.7,0.5"],
        ["--min-recall", 0.5, "--min-recall", "penny=0.7"],
    )
    for way in ways:
        floors = run("run", *SAMPLE_PAIR, *way, "--json").json()["floors"]
        assert [check["requirement"] for check in floors] == ["recall >= 0.7", *["recall >= 0.5"] * 3]
    for value, message in (
        ("Penny=0.7", "Did you mean 'penny'"),
        ("penny=7", "at most 1"),
        ("penny=", "by class as in"),
    ):
        with refused(message):
            de.evaluate(*SAMPLE_PAIR, min_recall=value)


def test_costs_can_differ_by_class():
    result = evaluated(ALIKE, 150, miss_cost={"class 4": 30}, false_alarm_cost="class 0=2,0.5")
    counts = result.details.ranking.counts_at(np.unique(result.details.ranking.score)[:, None])
    costs = counts.fn @ [1, 1, 1, 1, 30] + counts.fp @ [2, 0.5, 0.5, 0.5, 0.5]
    assert result.deployment.cost == pytest.approx(costs.min())
    own = evaluated(ALIKE, 1000, miss_cost={"class 4": 30}, per_class=True).details.class_thresholds
    assert own[4] < 0.5 * own[:4].min()


def test_a_run_under_other_conditions_is_told_so(tmp_path):
    notes = de.evaluate(*SAMPLE_PAIR, thresholds=stored(tmp_path, empty_share=0.5), min_size=20).notes
    assert any("chosen with --empty-share 0.5, and this run is without --empty-share" in note for note in notes)
    assert any("chosen without --min-size, and this run is with --min-size 20" in note for note in notes)
