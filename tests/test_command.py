"""`detect-eval run` as users call it: output, configuration, the folder, and bad input."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

import detect_eval as de
from detect_eval.writing import write_folder
from tests.command import SAMPLE, SAMPLE_PAIR, refused, run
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


def test_the_summary_leads_with_the_threshold_and_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome, result = run("run", *SAMPLE_PAIR), de.evaluate(*SAMPLE_PAIR)
    assert (outcome.status, outcome.err, list(tmp_path.iterdir())) == (0, "", [])
    assert outcome.out.startswith(f"Threshold {result.threshold} (")
    penny = next(line.split() for line in outcome.out.splitlines() if line.startswith("penny"))
    counts = result.per_class
    assert penny[1:5] == [str(column[0]) for column in (counts.objects, counts.tp, counts.fp, counts.fn)]
    predicted, truth, boxes = result.confusion_matrix().largest_confusions()[0]
    assert f"{truth} was called {predicted} {boxes} times" in outcome.out


def test_json_is_the_metrics_file_and_the_python_result(tmp_path):
    outcome = run("run", *SAMPLE_PAIR, "--json", "-o", tmp_path)
    assert outcome.out == (tmp_path / "metrics.json").read_text()
    assert outcome.json() == de.evaluate(*SAMPLE_PAIR).to_dict()
    for name in FIGURES.split():
        assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("has_objects", [True, False])
@pytest.mark.parametrize("has_predictions", [True, False])
def test_every_output_is_written_for_empty_input(has_objects, has_predictions, tmp_path):
    scene = [box("cat", 0, 0, 9, 9)] * has_objects, [box("cat", 0, 0, 9, 9, 0.9)] * has_predictions
    outcome = run("run", *written(tmp_path, *coco_pair(*scene)), "-o", tmp_path / "out", "--figure-formats", "png")
    assert outcome.status == 0, outcome.err
    expected = {"metrics.json", "per_class.csv", "report.html", *(f"{name}.png" for name in FIGURES.split())}
    assert expected <= {path.name for path in (tmp_path / "out").iterdir()}


def test_a_rerun_removes_its_stale_files_and_no_others(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write_folder(tmp_path, {"a.csv": b"1", "b.csv": b"1"})
    write_folder(tmp_path, {"b.csv": b"2", "c.csv": b"2"})
    contents = {path.name: path.read_text() for path in tmp_path.iterdir() if path.name != ".detect-eval"}
    assert contents == {"notes.txt": "mine", "b.csv": "2", "c.csv": "2"}


def test_another_programs_file_is_not_overwritten(tmp_path):
    (tmp_path / "metrics.json").write_text("Detectron2's")
    outcome = run("run", *SAMPLE_PAIR, "-o", tmp_path, *QUICK)
    assert outcome.status == 2 and "metrics.json exists" in outcome.err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"metrics.json": "Detectron2's"}


def test_a_file_that_the_user_copied_in_stays_theirs(tmp_path):
    (tmp_path / "thresholds.json").write_bytes(b"1")
    write_folder(tmp_path, {"thresholds.json": b"1"})
    write_folder(tmp_path, {"a.csv": b"2"})
    assert (tmp_path / "thresholds.json").read_bytes() == b"1"


def test_a_comparison_does_not_replace_a_runs_results(tmp_path):
    run("run", *SAMPLE_PAIR, "-o", tmp_path, "--figure-formats", "none")
    outcome = run("compare", *SAMPLE_PAIR, PREDICTIONS, "-o", tmp_path, "--figure-formats", "none")
    assert outcome.status == 2 and "another detect-eval command" in outcome.err
    assert (tmp_path / "thresholds.json").exists()


def test_the_list_of_our_files_cannot_reach_outside_the_folder(tmp_path):
    (tmp_path / "precious").write_text("mine")
    write_folder(tmp_path / "out", {"a.csv": b"1"})
    with (tmp_path / "out" / ".detect-eval").open("a") as manifest:
        manifest.write(f"../precious\n{tmp_path / 'precious'}\n")
    write_folder(tmp_path / "out", {"b.csv": b"1"})
    assert (tmp_path / "precious").read_text() == "mine"


def test_a_write_that_fails_leaves_the_earlier_results_whole(tmp_path):
    write_folder(tmp_path, {"a.csv": b"1"})
    with refused("Cannot write"):
        write_folder(tmp_path, {"a.csv": b"2", "b" * 300: b"2"})
    assert sorted(path.name for path in tmp_path.iterdir()) == [".detect-eval", "a.csv"]
    assert (tmp_path / "a.csv").read_bytes() == b"1"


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
    assert "min_precision" in outcome.err


def test_a_tilde_is_the_home_folder_or_else_a_plain_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert run("run", *SAMPLE_PAIR, "-o", "~nobody9", "--figure-formats", "none").status == 0
    de.evaluate(*SAMPLE_PAIR).save("~/out", figure_formats="none")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["home", "~nobody9"]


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
        (changed(bbox=[0, 0, -5, 5]), ["record 5", "negative"]),
    ],
    ids=["broken JSON", "unknown image", "unknown class", "NaN", "infinite", "negative width"],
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
    rows = [line for line in out.splitlines() if line.startswith(("Class", "猫", "\\x1b[31m[bold]dog"))]
    assert "\x1b" not in out and len(rows) == 3 and len(set(map(cell_len, rows))) == 1


def test_progress_shows_on_a_terminal():
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "detect_eval", "run", *SAMPLE_PAIR, "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    assert b"Reading the ground truth..." in os.read(screen, 1 << 16)
    assert json.loads(done.stdout)["format_version"] == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reads ahead")
@pytest.mark.parametrize(
    ("results", "status"), [(PREDICTIONS.read_text(), 0), (changed(bbox=[0, 0, -5, 5]), 2)], ids=["good", "bad"]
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


def test_heavy_libraries_load_only_when_needed():
    assert "numpy" not in modules_after("import detect_eval, detect_eval.cli")
    evaluated = modules_after(f"import detect_eval; str(detect_eval.evaluate(*{list(map(str, SAMPLE_PAIR))}))")
    assert "numpy" in evaluated
    assert not evaluated & {"matplotlib", "shapely", "pycocotools", "jinja2", "PIL", "yaml", "pyarrow", "dask"}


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
    assert any("Every prediction has the score 1," in note for note in de.evaluate(TRUTH, results).notes)
    assert not any("Every prediction has" in note for note in de.evaluate(*SAMPLE_PAIR).notes)
