import json

import pytest

import detect_eval as de
from detect_eval.options.threshold import CLASS_METRICS, METRICS
from tests.command import SAMPLE_PAIR, refused, run
from tests.scenes import box, evaluate


def test_a_failed_requirement_gives_status_1_and_is_named():
    outcome = run("run", *SAMPLE_PAIR, "--require", "f1>=0.8", "--require", "recall[penny]>=0.9", "--json")
    metrics = json.loads(outcome.out)
    [failure] = metrics["failures"]
    assert (outcome.status, outcome.err) == (1, f"FAIL: {failure}\n")
    assert failure.startswith("recall[penny]>=0.9: recall of 'penny' is 0.8 (95% CI 0.7")
    assert [check["met"] for check in metrics["requirements"]] == [True, False]


def test_each_metric_is_the_number_in_metrics_json():
    tests = [f"{name}>=0" for name in (*METRICS, "ap75", "aps", "ar10")] + [
        f"{name}[dime]>=0" for name in (*CLASS_METRICS, "ap75")
    ]
    result = de.evaluate(*SAMPLE_PAIR, require=tests, resamples=20)
    metrics = result.to_dict()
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
        "kept_calibration_error": metrics["kept_calibration"]["error"],
        "counting_error": sum(row["counting_error"] for row in metrics["image_level"]["per_class"]),
        "counting_error[dime]": metrics["image_level"]["per_class"][2]["counting_error"],
        "ap75[dime]": rows[2]["benchmark"]["AP75"],
        "log_average_miss_rate": result.miss_rate.log_average,
        "optimal_lrp": result.lrp.mean["error"],
    }
    assert found == pytest.approx({name: expected[name] for name in found})


@pytest.mark.parametrize(
    ("requirement", "failure"),
    [
        ("recall[cat] >= 100%", None),
        ("Mean.F1>=.5", None),
        ("f1>0.5", "f1>0.5: mean F1 is 0.5."),
        ("mAP50<=0.5", None),
        ("recall[*]>=0.1", "recall[*]>=0.1: recall of 'dog' is 0."),
        ("precision[*]>=0", "precision[*]>=0: precision of 'dog' is undefined."),
        ("recall[fox]<=1", "recall[fox]<=1: recall of 'fox' is undefined."),
        ("fp[*]<1", "fp[*]<1: FP of 'fox' is 1."),
    ],
)
def test_comparisons_and_undefined_values(requirement, failure):
    objects = [box("cat", 0, 0, 9, 9), box("dog", 20, 0, 29, 9)]
    result = evaluate(objects, [box("cat", 0, 0, 9, 9, 0.8), box("fox", 50, 50, 59, 59, 0.9)], require=requirement)
    assert result.deployment.failures == ((failure,) if failure else ())


@pytest.mark.parametrize(
    ("requirement", "code", "named"),
    [
        ("f1", "invalid-requirement", "f1"),
        ("f1=0.8", "invalid-requirement", "f1=0.8"),
        ("f1>=high", "invalid-option", "f1>=high"),
        ("f1>=80", "invalid-requirement", "80"),
        ("f1>=nan", "invalid-requirement", "nan"),
        ("accuracy>=0.8", "invalid-requirement", "'accuracy'"),
        ("micro_f1[penny]>=0.8", "invalid-requirement", "'micro_f1'"),
        ("apr>=0.8", "invalid-requirement", "apr"),
        ("recall[weather=rain]>=0.8", None, "'weather'"),
        ("recall[size=tiny]>=0.8", "invalid-requirement", "'tiny'"),
        ("recall[Penny]>=0.8", "unknown-class", "'penny'"),
    ],
)
def test_a_requirement_that_makes_no_sense_is_bad_input(requirement, code, named):
    with refused(named, code=code):
        de.evaluate(*SAMPLE_PAIR, require=requirement)


def test_a_bad_requirement_stops_the_command_before_anything_is_written(tmp_path):
    assert run("run", *SAMPLE_PAIR, "--require", "recall[size=tiny]>=0.8", "-o", tmp_path / "out").status == 2
    assert not (tmp_path / "out").exists()
