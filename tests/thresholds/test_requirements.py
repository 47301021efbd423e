import json
from math import nan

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
        ("apr>=0.8", "invalid-requirement", "apr>=0.8"),
        ("apr[penny]>=0.8", "invalid-requirement", r"apr\[penny\]>=0.8"),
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


def test_only_a_size_slice_goes_by_its_first_word(tmp_path):
    (tmp_path / "facts.csv").write_text('image,city\n1.jpg,"Paris, France"\n2.jpg,"Paris, Texas"\n')
    objects = [box("cat", 0, 0, 9, 9, image=image) for image in (0, 1)]

    def checks(*tests):
        options = {"image_metadata": tmp_path / "facts.csv", "require": tests}
        return evaluate(objects, [box("cat", 0, 0, 9, 9, 0.9)], **options).deployment.checks

    tests = "recall[city=paris, france]>=0", "recall[city=Paris, Texas]>=0", "recall[size=Small]>=0"
    assert [check.value for check in checks(*tests)] == [1, 0, 0.5]
    with refused("'Paris'", code="invalid-requirement"):
        checks("recall[city=Paris]>=0")


@pytest.mark.parametrize(
    ("requirement", "numbers", "shown"),
    [
        ("recall>=0.9", (0.89996, 0.85, 0.95), "0.89996 (95% CI 0.850-0.950)"),
        ("recall>0.9", (0.9000001, nan, nan), "0.9000001"),
        ("precision >= 0.9", (0.93, 0.89996, 0.95), "0.93 (95% CI 0.89996-0.950)"),
        ("false alarms per image <= 0.005", (0.004, 0.003, 0.00501), "0.004 (95% CI 0.003-0.00501)"),
        ("f1[a<b]>=0.3", (0.1 + 0.2, nan, nan), "0.3"),
        ("fp<1000", (1234567, nan, nan), "1,234,567"),
    ],
)
def test_rounding_never_hides_which_side_of_the_limit_a_number_is_on(requirement, numbers, shown):
    value, low, high = numbers
    check = de.Check(
        requirement=requirement, class_name=None, subject="it", value=value, low=low, high=high, margin=0, met=False
    )
    assert check.outcome.endswith(f" {shown}.")


def test_a_long_abbreviation_is_in_capitals_too():
    result = de.evaluate(*SAMPLE_PAIR, max_detections=[1, 10, 1000], require=["ar1000>=0", "recall>=0"], resamples=0)
    assert [check.subject for check in result.deployment.checks] == ["AR1000", "mean recall"]
