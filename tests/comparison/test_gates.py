"""What must not pass for a verdict or for a release: video, cut files, and scores that have moved."""

import json
from dataclasses import replace

import numpy as np
import pytest

import detect_eval as de
from benchmarks.paired_bootstrap import compared, copied, on_images, on_video
from tests.command import codes, refused
from tests.comparison.test_compare import NEW, OLD, TRUTH
from tests.comparison.test_output import command


def cut(path, score):
    return [record for record in json.loads(path.read_text()) if record["score"] >= score]


@pytest.mark.parametrize(("groups", "options", "limits"), [
    ("declared", {}, (0, 0.13)), ("measured", {}, (0, 0.18)), ("declared", {"groups": "none"}, (0.2, 1)),
])  # fmt: skip
def test_equal_models_on_video_are_told_apart_only_if_frames_pass_for_images(groups, options, limits):
    def differs(seed):
        models = on_video(30, "equal", "still", groups, seed)
        pair = compared(models, resamples=30, protocol="voc", **options).difference()
        return [gain.verdict != "within noise" for gain in (pair.f1, pair.map)]

    assert limits[0] <= np.mean([differs(seed) for seed in range(30)]) <= limits[1]


def test_copies_in_their_groups_give_the_intervals_of_the_originals():
    def copies(dataset):
        many = copied(dataset, np.full(40, 5))
        return replace(many, images=replace(many.images, fields={"video_id": [n // 5 for n in range(200)]}))

    models = on_images(40, 3, 0)
    once = compared(models, groups="none", resamples=50)
    fivefold = compared({name: copies(dataset) for name, dataset in models.items()}, resamples=50)
    copy, original = fivefold.difference().f1, once.difference().f1
    assert copy.high - copy.low == pytest.approx(original.high - original.low, rel=0.03)
    assert fivefold.to_dict()["groups"] == {"by": "video_id", "count": 40}
    assert "resamples of 40 groups by video_id" in str(fivefold)


def test_too_few_groups_give_no_verdict():
    comparison = compared(on_video(4, "equal", "still", "declared", 0))
    assert comparison.difference().f1.verdict == "not tested"
    assert "too-few-images-to-compare" in codes(comparison, "warning") and comparison.groups.by == "video_id"


def test_groups_may_come_from_the_metadata():
    comparison = de.compare(TRUTH, [OLD, NEW], groups="lighting", image_metadata=TRUTH.parent / "image_metadata.csv")
    assert comparison.groups.by == "lighting" and not comparison.is_tested
    results = [de.evaluate(TRUTH, OLD), comparison.results["predictions"]]
    again = de.compare(results, groups="lighting")
    assert again.groups.by == "lighting" and "too-few-images-to-compare" in codes(again, "warning")


@pytest.mark.parametrize(("score", "verdicts"), [(0.4, ["no difference", "score cut"]), (0.8, ["score cut"] * 2)])
def test_a_model_does_not_beat_its_own_cut_file(score, verdicts):
    comparison = de.compare(TRUTH, {"cut": cut(NEW, score), "whole": NEW})
    pair = comparison.difference()
    assert [pair.f1.verdict, pair.map.verdict] == verdicts
    assert pair.map.low > 0 and pair.map_at_common_cut == pytest.approx(0, abs=1e-12) and pair.common_cut == score
    assert f"no scores under {score}" in " ".join(str(comparison).split()) and "is better" not in str(comparison)


def test_a_gap_that_stands_at_the_common_cut_is_a_verdict():
    pair = de.compare(TRUTH, [cut(OLD, 0.4), NEW]).difference()
    assert pair.map.verdict == "better"
    by_cutting = de.evaluate(TRUTH, cut(NEW, min(record["score"] for record in cut(OLD, 0.4)))).map
    assert pair.map_at_common_cut == pytest.approx(by_cutting - de.evaluate(TRUTH, cut(OLD, 0.4)).map)


@pytest.fixture
def export(tmp_path):
    """The deployed thresholds, and the same model with all its scores lower."""
    de.evaluate(TRUTH, NEW).save(tmp_path / "deployed", figure_formats="none")
    lower = [record | {"score": record["score"] * 0.6} for record in cut(NEW, 0)]
    (tmp_path / "export.json").write_text(json.dumps(lower))
    return tmp_path / "deployed/thresholds.json", tmp_path / "export.json"


def test_the_deployed_threshold_shows_what_retuning_hides(export, capsys):
    thresholds, lower = export
    code, out, _ = command(capsys, TRUTH, NEW, lower, "--max-loss", "0")
    assert code == 0 and "pass --thresholds" in " ".join(out.split())
    code, out, error = command(capsys, TRUTH, NEW, lower, "--max-loss", "0.01", "--thresholds", thresholds)
    loss = de.evaluate(TRUTH, NEW).mean.f1 - de.evaluate(TRUTH, lower, thresholds=thresholds).mean.f1
    assert code == 1 and error.count("FAIL") == 1 and f"export: mean F1 is {loss:.4g} under" in error
    assert "each at the deployed threshold" in out and "export is worse than" in out
    results = [de.evaluate(TRUTH, path, min_recall=0.5) for path in (NEW, lower)]
    assert de.compare(results, thresholds=thresholds).difference().f1.value == pytest.approx(-loss)


def test_a_loss_in_map_fails_unless_it_comes_from_the_cut():
    assert [failure.split()[1] for failure in de.compare(TRUTH, [NEW, OLD], max_loss=0.1).failures] == ["mAP"]
    assert de.compare(TRUTH, [NEW, cut(NEW, 0.4)], max_loss=0).failures == ()
    assert len(de.compare(TRUTH, [NEW, []], max_loss=0.5).failures) == 2
    assert len(de.compare(TRUTH, [NEW, cut(NEW, 0.95)], max_loss=0.1).failures) == 2
    unranked = [record | {"score": 1} for record in cut(NEW, 0.45)]
    assert [failure.split()[2] for failure in de.compare(TRUTH, [NEW, unranked], max_loss=0.01).failures] == ["mAP"]


def test_requirements_hold_for_the_models_after_the_baseline(capsys):
    code, out, _ = command(capsys, TRUTH, OLD, NEW, "--require", "f1>=0.85")
    assert code == 0 and out.startswith("PASS: f1>=0.85")
    assert command(capsys, TRUTH, OLD, NEW, "--require", "f1>=0.85", "--require-by", "bound")[0] == 1
    code, out, error = command(capsys, TRUTH, NEW, f"old={OLD}", "--require", "f1>=0.85", "--json")
    assert code == 1 and error.startswith("FAIL: old: f1>=0.85") and len(json.loads(out)["failures"]) == 1
    assert len(de.compare([de.evaluate(TRUTH, path) for path in (NEW, OLD)], require="f1>=0.85").failures) == 1


@pytest.mark.parametrize(("options", "message"), [
    ({"max_loss": 1}, "0.01 for one point"), ({"require": "f1[euro]>0.5"}, "no class 'euro'"),
    ({"require_by": "bound"}, "Add --require"),
])  # fmt: skip
def test_a_gate_that_could_not_fail_is_refused(options, message):
    with refused(message):
        de.compare(TRUTH, [OLD, NEW], **options)
