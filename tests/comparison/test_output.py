import json
import os
import subprocess
import sys

import pytest

import detect_eval as de
from benchmarks.paired_bootstrap import compared, variant
from detect_eval.cli import main
from detect_eval.comparison import compare
from detect_eval.text.paper import latex_table, markdown_table, methods_sentence
from tests.command import SAMPLE_PAIR
from tests.comparison.test_compare import NEW, OLD, TRUTH
from tests.real_data import ROOT
from tests.scenes import box, coco_pair
from tests.text.markup import AWKWARD, Page, compiled, csv_records, dataset_with, needs_latex


def comparison_of(names, classes="abc", images=30):
    """Each model is a little better than the one before."""
    dataset = dataset_with(classes, images=images)
    models = {name: variant(dataset, number, 0.5 / (number + 1)) for number, name in enumerate(names)}
    return compared(models, resamples=20)


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["compare", *map(str, arguments)])
    return stop.value.code, *capsys.readouterr()


def test_the_best_scores_are_bold_and_ties_share_it():
    comparison = compare(TRUTH, {"old": OLD, "new": NEW, "copy": NEW, "none": []})
    page = Page.of_markdown(markdown_table(comparison))
    assert page.rows[4] == ["none", "-", *["0.000"] * 6]
    assert page.bold == page.rows[2][2:] * 2
    assert latex_table(comparison).count(r"\textbf") == 12
    assert rf"\textbf{{{comparison.results['new'].mean.f1:.3f}}}" in latex_table(comparison)
    assert [float(row[1]) for row in page.rows[1:3]] == [comparison.results[name].threshold for name in ("old", "new")]


def test_the_summary_says_what_is_more_than_noise():
    text = " ".join(str(compare(TRUTH, {"old": OLD, "new": NEW, "copy": NEW})).split())
    assert "new is better than old in F1 and mAP, by more than noise." in text
    assert "Of the two with the highest F1, new and copy show no difference" in text
    assert "up in 4 classes" in text and "down in" not in text


def test_notes_of_one_kind_are_given_once():
    notes = compare(TRUTH, {"old": OLD, "new": NEW}).diagnostics
    (note,) = [note.message for note in notes if note.code == "images-without-predictions"]
    assert note.startswith("old: ") and note.endswith(" Likewise new.")


def test_the_methods_name_every_threshold_and_the_test():
    comparison = compare(TRUTH, {"old": OLD, "new": NEW}, resamples=50)
    thresholds = ", ".join(f"{name} {result.threshold}" for name, result in comparison.results.items())
    assert thresholds in methods_sentence(comparison)
    assert "paired bootstrap over the images (50 resamples" in methods_sentence(comparison)
    assert "bootstrap" not in methods_sentence(compare(TRUTH, [OLD, NEW], resamples=0))


def test_names_stay_text_in_a_notebook_and_a_terminal():
    comparison = comparison_of(["<b>x</b>", "\x1b[2J", "a"], ["<i>", "\x1b[1m"])
    page = Page(comparison._repr_html_())
    assert [row[0] for row in page.rows[1:4]] == ["<b>x</b>", r"\x1b[2J", "a"]
    assert not page.tags & {"b", "i"}
    assert "\x1b" not in str(comparison)


@needs_latex
def test_the_tables_compile(tmp_path):
    comparison = comparison_of([*AWKWARD[:7], "yolo11x_imgsz1280_mosaic_copy_paste_finetuned_on_everything"])
    comparison.save(tmp_path, figure_formats="none")
    text = compiled(tmp_path, *((tmp_path / name).read_text("utf-8") for name in ("models.tex", "differences.tex")))
    assert "Gain over $5 & $6" in text
    assert f"{comparison.difference().f1.value:+.3f}" in text


def test_the_csv_files_hold_the_comparison(tmp_path):
    comparison = comparison_of(["a", "=b", "c"], ["cat", "background"])
    comparison.save(tmp_path, figure_formats="none")
    tables = {path.stem: csv_records(path.read_bytes()) for path in tmp_path.glob("*.csv")}
    result, pair = comparison.results["c"], comparison.difference("c")

    def of_c(table, *keys):
        return [tuple(float(row[key]) for key in keys) for row in tables[table] if row["model"] == "c"]

    assert [row["model"] for row in tables["models"]] == ["a", "'=b", "c"]
    assert of_c("models", "threshold", "f1", "map") == [(result.threshold, result.mean.f1, result.map)]
    assert of_c("differences", "value", "low", "high")[:2] == [(g.value, g.low, g.high) for g in (pair.f1, pair.map)]
    assert of_c("per_class", "f1", "f1_gain") == list(zip(result.per_class.f1, pair.class_f1, strict=True))
    assert of_c("curves", "mean_f1") == [(f1,) for f1 in result.curves.mean.f1]
    assert [
        (row["predicted"], row["truth"], int(row["difference"]))
        for row in tables["matrix_difference"]
        if row["model"] == "c"
    ] == [(row or "(background)", column or "(background)", count) for row, column, count in pair.matrix.cells()]


@pytest.mark.parametrize("objects", [[], [box("cat", 0, 0, 9, 9)]])
def test_empty_models_are_written_and_shown(tmp_path, objects):
    comparison = compare(coco_pair(objects, [])[0], [[], []])
    assert tmp_path / "gains.svg" in comparison.save(tmp_path, figure_formats="svg")
    assert "nan" not in (str(comparison) + comparison._repr_html_() + methods_sentence(comparison)).lower()


def test_the_command_prints_and_writes_the_same_json(tmp_path, capsys):
    (tmp_path / "compare.toml").write_text('model_names = ["old", "new"]\nfigure_formats = "pdf"\niou = 0.6\n')
    code, out, _ = command(
        capsys, TRUTH, OLD, NEW, "--config", tmp_path / "compare.toml", "--json", "-o", tmp_path / "out"
    )
    assert code == 0
    assert out == (tmp_path / "out" / "metrics.json").read_text("utf-8")
    assert json.loads(out) == compare(TRUTH, {"old": OLD, "new": NEW}, iou=0.6).to_dict()
    assert len(list((tmp_path / "out").glob("*.pdf"))) == 5


def test_the_command_needs_two_models(capsys):
    code, out, error = command(capsys, TRUTH, NEW)
    assert (code, out) == (2, "") and "two or more models" in error


def test_without_an_output_folder_nothing_is_drawn_or_written(tmp_path):
    script = """
import atexit, sys, detect_eval.cli
atexit.register(lambda: print("matplotlib" in sys.modules))
detect_eval.cli.main()
"""
    command, environment = [sys.executable, "-c", script, "compare", TRUTH, OLD, NEW], {"PYTHONPATH": str(ROOT)}
    out = subprocess.check_output(command, cwd=tmp_path, env=os.environ | environment, text=True)
    assert "by more than noise" in out and out.endswith("False\n")
    assert list(tmp_path.iterdir()) == []


def test_saving_understands_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    truth, predictions = SAMPLE_PAIR
    comparison = de.compare(truth, [predictions, predictions], resamples=0)
    comparison.save("~/models", figure_formats="none")
    de.plots.save(de.plots.gains(comparison), "~/gains.svg")
    assert (tmp_path / "models" / "metrics.json").is_file() and (tmp_path / "gains.svg").is_file()
