"""`detect-eval run` as users call it: output, configuration, the folder, and bad input."""

import json
import os
import pty
import re
import signal
import subprocess
import sys

import pytest

import detect_eval as de
from tests.command import SAMPLE, SAMPLE_PAIR, codes, run
from tests.real_data import ROOT
from tests.scenes import box, coco_pair

TRUTH, PREDICTIONS = SAMPLE_PAIR
QUICK = ["--resamples", "0", "--figure-formats", "png"]
FIGURES = "confusion_matrix confusion_matrix_normalised f1_curve precision_curve recall_curve precision_recall_curve"


def written(folder, truth, results):
    paths = folder / "truth.json", folder / "results.json"
    for path, data in zip(paths, (truth, results), strict=True):
        path.write_text(data if isinstance(data, str) else json.dumps(data))
    return paths


def test_without_an_output_folder_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = run("run", *SAMPLE_PAIR)
    assert (outcome.status, outcome.err, list(tmp_path.iterdir())) == (0, "", [])


def test_help_opens_with_examples_and_ten_options():
    before, _, after = run("run", "--help").out.partition("Common options:\n")
    common = re.findall(r"^  (?:-o, )?(--[a-z-]+)", after.split("\n\n")[0], re.MULTILINE)
    assert before.count("    detect-eval run ") == 2 and len(common) == 10 and common[0] == "--output"


@pytest.mark.slow
def test_json_is_the_metrics_file_and_the_python_result(tmp_path):
    outcome = run("run", *SAMPLE_PAIR, "--json", "-o", tmp_path)
    assert outcome.out == (tmp_path / "metrics.json").read_text()
    assert outcome.json() == de.evaluate(*SAMPLE_PAIR).to_dict()
    for name in FIGURES.split():
        assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize("has_objects", [True, False])
@pytest.mark.parametrize("has_predictions", [True, False])
def test_every_output_is_written_for_empty_input(has_objects, has_predictions, tmp_path):
    scene = [box("cat", 0, 0, 9, 9)] * has_objects, [box("cat", 0, 0, 9, 9, 0.9)] * has_predictions
    outcome = run("run", *written(tmp_path, *coco_pair(*scene)), "-o", tmp_path / "out", "--figure-formats", "png")
    assert outcome.status == 0, outcome.err
    expected = {"metrics.json", "per_class.csv", "report.html", *(f"{name}.png" for name in FIGURES.split())}
    assert expected <= {path.name for path in (tmp_path / "out").iterdir()}


@pytest.mark.slow
@pytest.mark.parametrize("config", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.name)
def test_the_example_configs_run(config, tmp_path):
    outcome = run("run", *SAMPLE_PAIR, "--config", config, "-o", tmp_path)
    assert outcome.status == 0, outcome.err
    assert json.loads((tmp_path / "metrics.json").read_text())["mean"]["f1"] > 0.7


def test_flags_win_over_the_config_whose_paths_are_its_own(tmp_path):
    config = tmp_path / "run.toml"
    config.write_text('\ufeffiou = 0.75\nthreshold = 0.3\nfigure-formats = "png"\noutput = "out"\njson = true\n')
    assert run("run", *SAMPLE_PAIR, "--config", config, "--iou", "0.6", "--no-json").out.startswith("Threshold 0.3")
    assert json.loads((tmp_path / "out" / "metrics.json").read_text())["iou"] == 0.6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("treshold = 0.5", "Did you mean 'threshold'"),
        ("iou = 50", "--iou takes"),
        ("iou = true", "--iou takes"),
        ("iou: 1", "not valid TOML"),
    ],
)
def test_a_bad_config_names_itself(text, message, tmp_path):
    (tmp_path / "run.toml").write_text(text)
    outcome = run("run", *SAMPLE_PAIR, "--config", tmp_path / "run.toml")
    assert outcome.status == 2 and "run.toml" in outcome.err and message in outcome.err


def test_a_flag_displaces_the_rule_that_the_config_has_for_the_threshold(tmp_path):
    (tmp_path / "run.toml").write_text("min_precision = 0.9\niou = 0.6")
    outcome = run("run", *SAMPLE_PAIR, "--config", tmp_path / "run.toml", "--threshold", "0.5", "--json")
    assert (outcome.json()["threshold"], outcome.json()["iou"]) == (0.5, 0.6)
    assert outcome.err.startswith("Warning:") and "min_precision" in outcome.err


def test_a_tilde_is_the_home_folder_or_else_a_plain_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert run("run", *SAMPLE_PAIR, "-o", "~nobody9", "--figure-formats", "none").status == 0
    de.evaluate(*SAMPLE_PAIR).save("~/out", figure_formats="none")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["home", "~nobody9"]


@pytest.mark.slow
def test_status_1_is_only_for_unmet_requirements(monkeypatch):
    closed, pipe = os.pipe()
    os.close(closed)
    done = subprocess.run(
        [sys.executable, "-m", "detect_eval", "run", *SAMPLE_PAIR], stdout=pipe, stderr=subprocess.PIPE
    )
    os.close(pipe)
    assert (done.returncode, done.stderr) == (0, b"")
    assert run("run", TRUTH).status == 2
    monkeypatch.setattr("detect_eval.evaluation.evaluate_sources", lambda *_: signal.raise_signal(signal.SIGINT))
    assert run("run", *SAMPLE_PAIR).status == 130


def changed(**fields):
    records = json.loads(PREDICTIONS.read_text())
    records[4] |= fields
    return json.dumps(records)


@pytest.mark.parametrize(
    ("results", "words"),
    [
        (PREDICTIONS.read_text()[:-40], ["JSON"]),
        (changed(image_id=9999), ["9999"]),
        (changed(category_id=77), ["77"]),
        (changed(score=float("nan")), ["NaN"]),
        (changed(bbox=[0, 0, float("inf"), 5]), ["finite"]),
        (changed(bbox=[0, 0, 5]), ["record 5"]),
    ],
    ids=["broken JSON", "unknown image", "unknown class", "NaN", "infinite", "three numbers"],
)
def test_bad_predictions_give_one_paragraph_and_status_2(results, words, tmp_path):
    outcome = run("run", *written(tmp_path, TRUTH.read_text(), results), "-o", tmp_path / "out")
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert all(word in outcome.err for word in ["results.json", *words]), outcome.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((PREDICTIONS, TRUTH), "swapped"),
        ((TRUTH, SAMPLE / "absent.json"), "absent.json"),
        ((*SAMPLE_PAIR, "--iou", "0"), "above 0 and at most 1"),
        ((*SAMPLE_PAIR, "--threshold", "nan"), "--threshold takes a number"),
        ((*SAMPLE_PAIR, "--matching", "hungarian"), "class-aware, class-blind"),
        ((*SAMPLE_PAIR, "--config", "absent.toml"), "absent.toml"),
        ((*SAMPLE_PAIR, "-o", TRUTH, *QUICK), "is a file"),
    ],
)
def test_bad_usage_gives_one_paragraph_and_status_2(arguments, message):
    outcome = run("run", *arguments)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert message in outcome.err


def test_names_cannot_steer_the_terminal_and_wide_ones_stay_aligned(tmp_path):
    from rich.cells import cell_len

    truth, results = coco_pair([box("cat", 0, 0, 9, 9), box("dog", 20, 20, 29, 29)], [box("dog", 0, 0, 9, 9, 0.9)])
    truth["categories"][0]["name"], truth["categories"][1]["name"] = "猫猫猫猫", "\x1b[31m[bold]dog"
    out = run("run", *written(tmp_path, truth, results)).out
    table = next(part for part in out.split("\n\n") if part.startswith("Class")).splitlines()
    assert table[1].startswith("猫猫猫猫") and table[2].startswith("\\x1b[31m[bold]dog")
    assert "\x1b" not in out and len(set(map(cell_len, table))) == 1


@pytest.mark.slow
def test_progress_shows_on_a_terminal():
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "detect_eval", "run", *SAMPLE_PAIR, "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    assert b"Reading the ground truth..." in os.read(screen, 1 << 16)
    assert json.loads(done.stdout)["format_version"] == 1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reads ahead")
@pytest.mark.parametrize(
    ("results", "status"), [(PREDICTIONS.read_text(), 0), (changed(bbox=[0, 0, 5]), 2)], ids=["good", "bad"]
)
def test_reading_ahead_in_another_process_changes_nothing(results, status, tmp_path):
    arguments = ["run", *written(tmp_path, TRUTH.read_text(), results), "--json"]
    usual = run(*arguments)
    arguments[2].write_text(results + " " * 4_000_000)
    ahead = subprocess.run([sys.executable, "-m", "detect_eval", *arguments], capture_output=True, text=True)
    assert (ahead.returncode, ahead.stdout, ahead.stderr) == (status, usual.out, usual.err)


def modules_after(code):
    done = subprocess.run(
        [sys.executable, "-c", f"import sys\n{code}\nprint(*sys.modules)"], capture_output=True, text=True, check=True
    )
    return set(done.stdout.split())


@pytest.mark.slow
def test_heavy_libraries_load_only_when_needed():
    assert "numpy" not in modules_after("import detect_eval, detect_eval.cli")
    evaluated = modules_after(f"import detect_eval; str(detect_eval.evaluate(*{list(map(str, SAMPLE_PAIR))}))")
    assert "numpy" in evaluated
    assert not evaluated & {"matplotlib", "shapely", "pycocotools", "jinja2", "PIL", "yaml", "pyarrow", "dask"}


@pytest.mark.slow
def test_the_sample_is_what_its_script_makes(tmp_path):
    subprocess.run([sys.executable, SAMPLE / "make_sample.py", tmp_path], check=True)
    made = [path.name for path in tmp_path.glob("*.*")]
    assert len(made) == 4 and all((tmp_path / name).read_text() == (SAMPLE / name).read_text() for name in made)


def test_the_summary_ends_with_the_next_step_and_idle_options_are_named(tmp_path):
    outcome = run("run", *SAMPLE_PAIR, "--font-size", "9")
    assert outcome.out.endswith("add -o FOLDER.\n") and outcome.err.endswith("no effect: --font-size.\n")
    outcome = run("run", *SAMPLE_PAIR, "-o", tmp_path, "--figure-formats", "none")
    assert (outcome.out.endswith(f"Open {tmp_path / 'report.html'}\n"), outcome.err) == (True, "")


def test_scores_that_are_all_equal_draw_a_note():
    results = [record | {"score": 1} for record in json.loads(PREDICTIONS.read_text())]
    assert "equal-scores" in codes(de.evaluate(TRUTH, results), "warning")
    assert "equal-scores" not in codes(de.evaluate(*SAMPLE_PAIR))
