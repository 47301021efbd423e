import json

import pytest

import detect_eval as de
from detect_eval.options.threshold import CLASS_METRICS, METRICS
from tests.command import SAMPLE_PAIR, run
from tests.scenes import box, evaluate


def test_a_failed_requirement_gives_status_1_and_is_named():
    outcome = run("run", *SAMPLE_PAIR, "--require", "f1>=0.8", "--require", "recall[penny]>=0.9", "--json")
    metrics = json.loads(outcome.out)
    assert (outcome.status, outcome.err) == (1, "Not met: recall[penny]>=0.9: it is 0.8.\n")
    assert [check["met"] for check in metrics["requirements"]] == [True, False]
    assert metrics["failures"] == ["recall[penny]>=0.9: it is 0.8."]


def test_each_metric_is_the_number_in_metrics_json():
    tests = [f"{name}>=0" for name in METRICS] + [f"{name}[dime]>=0" for name in CLASS_METRICS]
    metrics = de.evaluate(*SAMPLE_PAIR, require=tests).to_dict()
    rows, found = metrics["per_class"], {c["requirement"][:-3]: c["value"] for c in metrics["requirements"]}
    expected = {
        **metrics["mean"],
        **{f"micro_{name}": value for name, value in metrics["micro"].items()},
        **{name.lower(): value for name, value in metrics["coco"].items()},
        **{name: sum(row[name] for row in rows) for name in ("tp", "fp", "fn")},
        **{f"{name}[dime]": value for name, value in rows[2].items()},
        "false_alarms_per_image": sum(row["fp"] for row in rows) / 120,
        "false_alarms_per_image[dime]": rows[2]["fp"] / 120,
        "calibration_error": metrics["calibration"]["error"],
    }
    assert found == pytest.approx({name: expected[name] for name in found})


@pytest.mark.parametrize(
    ("requirement", "failure"),
    [
        ("recall[cat] >= 100%", None),
        ("Mean.F1>=.5", None),
        ("f1>0.5", "f1>0.5: it is 0.5."),
        ("mAP50<=0.5", None),
        ("recall[*]>=0.1", "recall[*]>=0.1: 'dog' is 0."),
        ("precision[*]>=0", "precision[*]>=0: 'dog' is undefined."),
        ("recall[fox]<=1", "recall[fox]<=1: it is undefined."),
        ("fp[*]<1", "fp[*]<1: 'fox' is 1."),
    ],
)
def test_comparisons_and_undefined_values(requirement, failure):
    objects = [box("cat", 0, 0, 9, 9), box("dog", 20, 0, 29, 9)]
    result = evaluate(objects, [box("cat", 0, 0, 9, 9, 0.8), box("fox", 50, 50, 59, 59, 0.9)], require=requirement)
    assert result.deployment.failures == ((failure,) if failure else ())


@pytest.mark.parametrize(
    ("requirement", "message"),
    [
        ("f1", "put it in quotes"),
        ("f1=0.8", "takes a test"),
        ("f1>=high", "takes a test"),
        ("f1>=80", "from 0 to 1"),
        ("f1>=nan", "from 0 to 1"),
        ("accuracy>=0.8", "no metric 'accuracy'"),
        ("ar100[penny]>=0.8", "for one class"),
        ("recall[Penny]>=0.8", "Did you mean 'penny'"),
    ],
)
def test_a_requirement_that_makes_no_sense_is_bad_input(requirement, message, tmp_path):
    outcome = run("run", *SAMPLE_PAIR, "--require", requirement, "-o", tmp_path / "out")
    assert outcome.status == 2 and message in outcome.err
    assert not (tmp_path / "out").exists()
