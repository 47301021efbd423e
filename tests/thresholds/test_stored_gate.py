"""A run with `thresholds`: which options it inherits, and when it passes and fails."""

import json
from pathlib import Path

import pytest
from scipy.stats import binomtest

import detect_eval as de
from tests.command import SAMPLE_PAIR, codes, refused, run
from tests.formats.scenes import save
from tests.thresholds.samples import scene

TRUTH = SAMPLE_PAIR[0]
PREDICTIONS = json.loads(SAMPLE_PAIR[1].read_text())
HIGHEST_28 = sorted(PREDICTIONS, key=lambda record: -record["score"])[:28]
# Earlier releases wrote these for the sample. Never write them again.
EARLIER = Path(__file__).with_name("earlier")
REGION = [[0, 0], [400, 0], [400, 900], [0, 900]]


def stored(tmp_path, changes=None, without=(), **options):
    content = json.loads(de.evaluate(*SAMPLE_PAIR, **options).deployment.thresholds.to_json()) | (changes or {})
    return save(tmp_path / "thresholds.json", {key: value for key, value in content.items() if key not in without})


def scaled(scale):
    """The sample's predictions with lower scores, as after a careless quantisation."""
    return [record | {"score": record["score"] * scale} for record in PREDICTIONS]


def shifted(share):
    """The sample's predictions with boxes that still match at IoU 0.5, but not at 0.75."""
    return [
        record | {"bbox": [record["bbox"][0] + share * record["bbox"][2], *record["bbox"][1:]]}
        for record in PREDICTIONS
    ]


@pytest.mark.parametrize("without", [(), ("floors", "unmet_floors", "conditions", "scores")], ids=["new", "0.1"])
@pytest.mark.parametrize("per_class", [False, True])
def test_a_stored_floor_is_tested_on_the_new_data(per_class, without, tmp_path):
    path = stored(tmp_path, without=without, min_recall=0.6, per_class=per_class)
    same = de.evaluate(*SAMPLE_PAIR, thresholds=path)
    assert str(same).startswith("PASS") and [check.met for check in same.deployment.floors] == [True] * (
        1 + 3 * per_class
    )
    worse = de.evaluate(TRUTH, scaled(0.8), thresholds=path, resamples=0)
    assert str(worse).startswith("FAIL") and not all(check.met for check in worse.deployment.floors)
    assert "recall >= 0.6" in same.details.threshold_reason and "recall" not in worse.details.threshold_reason


def test_a_stored_floor_fails_only_beyond_noise_unless_there_is_no_interval(tmp_path):
    path = stored(tmp_path, {"expected": {}}, min_recall=0.6)

    def result(found, images):
        return scene([[("cat", 0.99 if n < found else None)] for n in range(images)], thresholds=path)

    assert binomtest(52, 100).proportion_ci().high > 0.6 > binomtest(48, 100).proportion_ci().high
    assert not result(52, 100).deployment.failures and result(48, 100).deployment.failures
    assert "noise" in str(result(52, 100)) and "noise" not in str(result(62, 100))
    assert not result(4, 6).deployment.failures and result(3, 6).deployment.failures


@pytest.mark.parametrize("per_class", [False, True])
def test_a_model_that_keeps_nothing_does_not_hold_a_stored_precision(per_class, tmp_path):
    path = stored(tmp_path, min_precision=0.7, per_class=per_class)
    assert not any(check.met for check in de.evaluate(TRUTH, [], thresholds=path).deployment.floors)


def test_loose_boxes_fail_a_gate_that_was_chosen_at_a_strict_iou(tmp_path):
    path, loose = stored(tmp_path, iou=0.75, min_precision=0.7), save(tmp_path / "loose.json", shifted(0.2))
    inherited = run("run", TRUTH, loose, "--thresholds", path, "--json")
    assert (inherited.status, json.loads(inherited.out)["iou"]) == (1, 0.75)
    assert run("run", *SAMPLE_PAIR, "--thresholds", path).status == 0

    overridden = de.evaluate(*SAMPLE_PAIR, thresholds=path, iou=0.5)
    assert overridden.iou == 0.5 and overridden.deployment.floors[0].met and "iou" in overridden.deployment.failures[0]
    assert not de.evaluate(*SAMPLE_PAIR, thresholds=path, iou=0.75).deployment.failures


@pytest.mark.parametrize(
    "options",
    [
        {"protocol": "voc", "pixel_ends": "exclusive"},
        {"matching": "class-blind", "geometry": "polygon"},
        {"geometry": "centre", "max_distance": 5},
        {"empty_share": 0.3, "min_size": 20, "ignore_regions": True},
        {"only_classes": ["dime", "penny"]},
        {"class_agnostic": True},
        {"region": REGION},
    ],
    ids=lambda options: ",".join(options),
)
def test_the_stored_options_are_inherited(options, tmp_path):
    chosen = de.evaluate(*SAMPLE_PAIR, min_recall=0.3, resamples=0, **options)
    (path := tmp_path / "t.json").write_bytes(chosen.deployment.thresholds.to_json())
    for again in ({}, options):
        result = de.evaluate(*SAMPLE_PAIR, thresholds=path, resamples=0, **again)
        assert (result.deployment.scene.micro, result.deployment.failures) == (chosen.deployment.scene.micro, ())
        assert "stored-options-overridden" not in codes(result)


@pytest.mark.parametrize(
    ("chosen", "given"),
    [
        ({}, {"min_size": 20}),
        ({"ignore_regions": True}, {"ignore_regions": False}),
        ({"geometry": "centre", "max_distance": 5}, {"geometry": "box"}),
        ({"iou": 0.6}, {"geometry": "centre", "max_distance": 5}),
        ({"region": REGION}, {"region": [[0, 0], [900, 0], [0, 900]]}),
    ],
    ids=str,
)
def test_overriding_a_stored_option_warns_and_fails_any_floor(chosen, given, tmp_path):
    for floor in (None, 0.3):
        result = de.evaluate(*SAMPLE_PAIR, thresholds=stored(tmp_path, min_recall=floor, **chosen), **given)
        assert "stored-options-overridden" in codes(result, "warning")
        assert any(next(iter(given)) in failure for failure in result.deployment.failures) == bool(floor)


def test_a_region_that_an_earlier_release_did_not_store_must_be_given_again(tmp_path):
    path = stored(tmp_path, {"conditions": {"region": True}}, min_recall=0.3, region=REGION)
    assert de.evaluate(*SAMPLE_PAIR, thresholds=path).deployment.failures
    assert not de.evaluate(*SAMPLE_PAIR, thresholds=path, region=REGION).deployment.failures


@pytest.mark.parametrize("changes", [{"iou": 50}, {"protocol": "kitti"}, {"conditions": {"region": [1]}}])
def test_invalid_stored_options_name_the_file(changes, tmp_path):
    with refused("thresholds.json", code="invalid-option"):
        de.evaluate(*SAMPLE_PAIR, thresholds=stored(tmp_path, changes))


def test_a_model_that_finds_almost_nothing_fails_a_precision_floor(tmp_path):
    deployment = de.evaluate(TRUTH, HIGHEST_28, thresholds=stored(tmp_path, min_precision=0.8)).deployment
    assert deployment.floors[0].met and [score.fell for score in deployment.stored_scores] == [False, True]
    assert len(deployment.failures) == 1


def test_without_a_floor_a_fall_is_shown_and_does_not_fail(tmp_path):
    result = de.evaluate(TRUTH, scaled(0.5), thresholds=stored(tmp_path))
    recall = result.to_dict()["stored_scores"][1]
    assert recall["fell"] and not result.deployment.failures and "fell-without-floor" in codes(result)
    assert "fell-without-floor" not in codes(de.evaluate(TRUTH, PREDICTIONS, thresholds=stored(tmp_path)))
    assert f"{recall['stored']:.3f} stored, {recall['value']:.3f} now" in " ".join(str(result).split())


@pytest.mark.parametrize(
    ("found", "images", "fell"), [(1560, 2000, False), (1400, 2000, True), (14, 20, False), (2, 20, True), (0, 8, True)]
)
def test_a_fall_must_be_both_large_and_beyond_noise(found, images, fell, tmp_path):
    path = stored(tmp_path, min_precision=0.8)  # Recall is 0.85.
    result = scene([[("cat", 0.99 if n < found else None)] for n in range(images)], thresholds=path, resamples=0)
    assert result.deployment.stored_scores[1].fell == fell


@pytest.mark.parametrize("release", ["0.1.0", "0.2.1"])
def test_a_file_of_an_earlier_release_passes_on_its_iou_and_floor(release):
    path = EARLIER / f"{release}-met.json"  # Precision 0.8 at IoU 0.75.
    same, loose = (de.evaluate(TRUTH, found, thresholds=path) for found in (PREDICTIONS, shifted(0.2)))
    assert (same.iou, same.deployment.failures) == (0.75, ())
    assert [check.met for check in (*same.deployment.floors, *loose.deployment.floors)] == [True, False]
    assert de.evaluate(TRUTH, HIGHEST_28, thresholds=path).deployment.failures


@pytest.mark.parametrize("release", ["new", "0.1.0", "0.2.1"])
def test_a_floor_that_was_missed_is_stored_as_asked_and_fails_until_data_show_it(release, tmp_path):
    path = stored(tmp_path, min_precision=0.99) if release == "new" else EARLIER / f"{release}-missed.json"
    thresholds = de.read_thresholds(path)
    assert thresholds.floors == thresholds.unmet_floors == {"min_precision": {"": 0.99}}
    for images, shown in ((100, False), (400, True)):
        result = scene([[("cat", 0.9)]] * images, thresholds=path)
        assert (not result.deployment.failures) == shown


def test_floors_by_class_are_recovered_from_a_file_of_release_02():
    thresholds = de.read_thresholds(EARLIER / "0.2.1-by-class.json")  # It holds 0.899 for quarter.
    assert thresholds.floors == {"min_recall": {"penny": 0.6, "nickel": 0.6, "dime": 0.6, "quarter": 0.97}}
    assert thresholds.unmet_floors == {"min_recall": {"quarter": 0.97}}
    assert thresholds.floors_for(["Quarter", "peso"]) == {"min_recall": {"Quarter": 0.97}}


@pytest.mark.parametrize(("floor", "fails"), [(0.6, False), (0.99, True)])
def test_a_floor_on_a_class_that_the_run_lacks_is_pointed_out(floor, fails, tmp_path):
    path = stored(tmp_path, min_recall={"penny": 0.6, "dime": floor})
    truth = json.loads(TRUTH.read_text())
    truth["categories"][2]["name"] = "ten cents"
    result = de.evaluate(truth, SAMPLE_PAIR[1], thresholds=path)
    assert "floor-not-tested" in codes(result, "warning") and bool(result.deployment.failures) == fails
