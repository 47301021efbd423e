"""The decision tree, and the rules that are read from it."""

from dataclasses import replace

import numpy as np
import pytest

import detect_eval as de
from benchmarks.threshold_population import Population, Video
from benchmarks.threshold_simulation import has_weather_rule
from detect_eval.evaluation import evaluate_dataset
from detect_eval.explain.tree import Feature, Limits, best_split, entropy, grow
from detect_eval.options.run import Options
from tests.explain.worlds import World
from tests.real_data import ROOT

PLAY_TENNIS = """
    sunny  hot  high   false no
    sunny  hot  high   true  no
    cloudy hot  high   false yes
    rainy  mild high   false yes
    rainy  cool normal false yes
    rainy  cool normal true  yes
    cloudy cool normal true  yes
    sunny  mild high   false no
    sunny  cool normal false yes
    rainy  mild normal false yes
    sunny  mild normal true  yes
    cloudy mild high   true  yes
    cloudy hot  normal false yes
    rainy  mild high   true  no
"""


def categories(name, column):
    values, code = np.unique(column, return_inverse=True)
    return Feature(name, code, values.tolist())


def children(node):
    return {branch.feature.values[branch.first]: child for branch, child in node.children}


def test_the_worked_example():
    *columns, play = zip(*map(str.split, PLAY_TENNIS.strip().splitlines()), strict=True)
    features = list(map(categories, ("outlook", "temperature", "humidity", "windy"), columns))
    target, rows = np.array(play) == "yes", np.arange(len(play))
    assert entropy(target.sum(), len(target)) == pytest.approx(0.86312, abs=5e-6)
    gains = [best_split(feature, rows, target, Limits()).gain for feature in features]
    assert gains == pytest.approx([0.25852, 0.18385, 0.37051, 0.00598], abs=5e-6)

    root = grow(features, target, rows, Limits())
    high = children(root)["high"]
    assert (root.feature.name, children(root)["normal"].feature) == ("humidity", None)
    assert (high.feature.name, high.gain) == ("outlook", pytest.approx(0.69951, abs=5e-6))
    assert list(children(high)) == ["cloudy", "rainy", "sunny"]
    assert children(high)["rainy"].feature.name == "windy"


def test_a_number_splits_at_a_round_number_and_unknown_values_go_down_no_branch():
    feature = Feature.of_numbers("size", np.array([3.1, 8.2, 18.4, 22.7, 40.5, np.nan]))
    root = grow([feature], np.array([1, 1, 1, 0, 0, 1], bool), np.arange(6), Limits())
    (under, small), (_, large) = root.children
    assert feature.split_points[under.last] == 20
    assert [(node.rows, node.positives) for node in (small, large)] == [(3, 3), (2, 0)]


@pytest.mark.parametrize("seed", range(4))
def test_a_planted_rule_is_found_though_the_serial_number_predicts_it_too(seed, tmp_path):
    world = World.of(seed)
    missed = world.by_chance(np.where((world.side < 24) & world.night[world.image], 0.71, 0.12))
    (rule,) = world.evaluate(tmp_path, missed).explanation.rules
    size, time = rule.conditions
    assert (size.feature, size.under) == ("size", pytest.approx(24, abs=2))
    assert (time.feature, time.value) == ("time", "night")
    inside = (world.side < size.under) & world.night[world.image]
    assert str(rule) == (
        f"objects under {size.under:g} px, where time is night: {missed[inside].mean():.0%} missed, "
        f"{inside.sum()} objects; {missed[~inside].mean():.0%} elsewhere"
    )


def test_separate_causes_give_separate_rules_for_misses_and_false_alarms(tmp_path):
    world = World.of(0, images=1000)
    missed = world.by_chance(np.where((world.label == 2) | (world.altitude[world.image] > 100), 0.6, 0.05))
    stray = world.by_chance(np.where(world.camera[world.image] == 3, 0.7, 0.05))
    rules = world.evaluate(tmp_path, missed, stray).explanation.rules
    found = {(rule.failure, *(c.value or round(c.at_least or 0, -1) for c in rule.conditions)) for rule in rules}
    assert {("missed", "c"), ("missed", 100), ("false alarms", "cam3")} <= found


@pytest.mark.slow
@pytest.mark.parametrize("whole_images_fail", [False, True])
def test_random_errors_yield_no_rule(whole_images_fail, tmp_path):
    for seed in range(25):
        world = World.of(seed, images=200)
        chance = (world.rng.random(200) < 0.25)[world.image] if whole_images_fail else 0.25
        assert world.evaluate(tmp_path, world.by_chance(chance), world.by_chance(0.2)).explanation.rules == ()


def test_the_samples_planted_rule():
    sample = ROOT / "sample_data"
    result = de.evaluate(
        sample / "ground_truth.json", sample / "predictions.json", image_metadata=sample / "image_metadata.csv"
    )
    size, lighting = result.explanation.rules[0].conditions
    assert (size.feature, size.at_least, lighting.value) == ("size", None, "dim")


@pytest.mark.slow
@pytest.mark.parametrize("declared", [True, False])
def test_weather_that_clips_get_at_random_yields_no_rule(declared):
    def runs_with_a_rule(kind):
        return sum(has_weather_rule(Video(hardness=1.2), np.full(30, 20), [seed], kind) for seed in range(10))

    assert runs_with_a_rule("declared" if declared else "measured") == 0
    assert runs_with_a_rule("by image") >= 3


def test_a_planted_rule_is_still_found_in_video():
    data = Video(Population(objects_per_image=8), frames_per_scene=5).dataset(np.full(40, 15), 0)
    result = evaluate_dataset(replace(data, predictions=data.predictions.take(data.predictions.label != 1)), Options())
    assert [condition.value for condition in result.explanation.rules[0].conditions] == ["class 1"]
