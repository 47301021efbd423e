"""Requirements with intervals and slices, and floors and costs by class."""

import numpy as np
import pytest

import detect_eval as de
from tests.command import SAMPLE, SAMPLE_PAIR, codes, refused, run
from tests.thresholds.samples import ALIKE, DIFFERENT, evaluated, scene, truth_of

METADATA = SAMPLE / "image_metadata.csv"


def test_options_that_could_not_take_effect_are_pointed_out():
    with refused(code="conflicting-options"):
        de.evaluate(*SAMPLE_PAIR, empty_share=0.9, require="precision[size=*]>=0.7")
    with refused(code="option-without-effect"):
        de.evaluate(*SAMPLE_PAIR, require_by="bound")
    assert "option-without-effect" in codes(de.evaluate(*SAMPLE_PAIR, floor_by="estimate"))


def test_the_summary_prints_the_floored_number_with_its_bound_and_no_range_that_breaks_it():
    result = de.evaluate(*SAMPLE_PAIR, min_recall=0.7, require="recall>=0.5", verbose=True)
    assert str(result).startswith("PASS")
    for check in (*result.deployment.floors, *result.deployment.checks):
        assert f"{check.value:.4g} (95% CI {check.low:.3f}-{check.high:.3f})" in str(result)
    assert result.to_dict()["uncertainty"]["near_best"] == {"low": None, "high": None}
    assert "within 1%" not in str(result)


@pytest.mark.parametrize(
    "metric", ["f1", "micro_recall", "precision[dime]", "recall[*]", "ap", "ap50[penny]", "recall[lighting=dim]"]
)
def test_a_requirement_shows_its_interval_and_can_be_held_to_it(metric):
    def check(limit, **options):
        return de.evaluate(
            *SAMPLE_PAIR, require=f"{metric}>={limit}", resamples=30, image_metadata=METADATA, **options
        ).deployment.checks[0]

    found = check(0)
    assert found.value - 0.15 < found.low < found.value < found.high < found.value + 0.15
    between = (found.low + found.value) / 2
    assert check(between).met and not check(between, require_by="bound").met
    assert check(found.low - 1e-6, require_by="bound").met


def test_a_bound_is_refused_where_there_is_none():
    for options in ({"require": "tp>=3"}, {"require": "f1>=0.5", "resamples": 0}):
        with refused(code="conflicting-options"):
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
        "recall[lighting=dim]>=0.9: micro recall where lighting is dim"
    ]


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
    [shortfall] = scene([[("cat", 0.9)]] * 50, min_recall="fox=0.5,cat=0.5").deployment.unmet_floors
    assert (shortfall.class_name, shortfall.reachable) == ("fox", False)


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
    for value, code in (("Penny=0.7", "unknown-class"), ("penny=7", "invalid-option"), ("penny=", "invalid-option")):
        with refused("penny", code=code):
            de.evaluate(*SAMPLE_PAIR, min_recall=value)


def test_costs_can_differ_by_class():
    result = evaluated(ALIKE, 150, miss_cost={"class 4": 30}, false_alarm_cost="class 0=2,0.5")
    counts = result.details.ranking.counts_at(np.unique(result.details.ranking.score)[:, None])
    costs = counts.fn @ [1, 1, 1, 1, 30] + counts.fp @ [2, 0.5, 0.5, 0.5, 0.5]
    assert result.deployment.cost == pytest.approx(costs.min())
    own = evaluated(ALIKE, 1000, miss_cost={"class 4": 30}, per_class=True).details.class_thresholds
    assert own[4] < 0.5 * own[:4].min()
