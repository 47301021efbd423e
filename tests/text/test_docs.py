import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

import detect_eval as de
from detect_eval.cli import main
from detect_eval.evaluation import evaluate_dataset
from detect_eval.options.run import Options
from tests.comparison.test_output import comparison_of
from tests.plots.results import names
from tests.real_data import ROOT
from tests.text.markup import dataset_with, needs_latex, typeset


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("detect-eval")]


@pytest.fixture(autouse=True)
def beside_the_sample(tmp_path, monkeypatch):
    (tmp_path / "sample_data").symlink_to(ROOT / "sample_data")
    monkeypatch.chdir(tmp_path)


def test_the_example_on_tables_runs(capsys):
    exec(blocks("tables.md", "python")[0], {})
    assert r"\begin{tabular}" in capsys.readouterr().out


@pytest.mark.slow
def test_the_page_on_figures_runs(tmp_path):
    for command in commands("figures.md"):
        with pytest.raises(SystemExit, match=r"^0$"):
            main([*command, "--figure-formats", "pdf"])
    scope = {}
    for block in blocks("figures.md", "python"):
        exec(block, scope)
    assert {"examples.pdf", "both.pdf"} <= {path.name for path in (*tmp_path.iterdir(), *tmp_path.glob("results/*"))}


def test_the_comparison_prints_what_the_page_shows(capsys):
    with pytest.raises(SystemExit):
        main(shlex.split(blocks("compare.md", "sh")[0].replace("\\\n", ""))[1:])
    assert blocks("compare.md", "text")[0].strip() in capsys.readouterr().out


def test_the_comparison_example_runs(tmp_path):
    exec(blocks("compare.md", "python")[0], {})
    assert (tmp_path / "gains.pdf").read_bytes().startswith(b"%PDF")


@needs_latex
def test_the_guide_makes_a_two_column_paper_with_the_command_alone(tmp_path):
    assert not blocks("paper.md", "python")
    for command in commands("paper.md"):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(command)
    (source,) = blocks("paper.md", "latex")
    text = typeset(tmp_path, source)
    assert "twocolumn" in source
    assert "??" not in text and "multiply" not in (tmp_path / "paper.log").read_text("latin-1")
    assert len(re.findall(r"Figure \d+:", text)) == 5
    assert len(re.findall(r"Table \d+:", text)) == 6

    truth = "sample_data/ground_truth.json"
    ap = [de.evaluate(truth, f"sample_data/runs/ours/seed{n}/predictions.json").map for n in range(3)]
    assert f"ours{np.mean(ap):.3f}±{np.std(ap, ddof=1):.3f}" in text.replace(" ", "")
    assert "Type 3" not in subprocess.check_output(["pdffonts", "paper.pdf"], text=True)


# Typesets each caption in a column, and prints how many lines it takes. Directly inside \typeout, \prevgraf is 0.
COUNT_LINES = r"""\makeatletter\let\plaincaption\@makecaption
\def\@makecaption#1#2{\setbox0\vbox{\hsize=3.28in\sloppy\noindent#1: #2\par
\edef\lines{\the\prevgraf}\typeout{LINES \lines}}%
\plaincaption{#1}{#2}}
\makeatother"""


@needs_latex
@pytest.mark.parametrize("class_count", [1, 4, 38, 80])
def test_the_template_holds_any_number_of_classes_and_short_captions(class_count, tmp_path):
    classes, options = names("plain", class_count), {"figure_formats": "pdf", "conditions": False}
    result = evaluate_dataset(dataset_with(classes, images=400), Options(resamples=20))
    # Captions are longest where classes are merged, so the largest case draws every figure.
    one, two = ("default", "default") if class_count == 80 else ("confusion_matrix,f1_curve", "matrix_difference")
    result.save("results/one", all_outputs=True, figures=one, **options)
    comparison_of(["base", "ours"], classes, images=400).save("results/two", figures=two, **options)
    tables = [path for path in Path("results").glob("*/*.tex") if path.stem != "methods" and "caption" not in path.stem]
    body = [rf"\resulttable{{{path.parent.name}}}{{{path.stem}}}" for path in tables]
    body += [rf"\resultfigure{{{path.parent.name}}}{{{path.stem}}}" for path in Path("results").glob("*/*.pdf")]
    preamble = blocks("paper.md", "latex")[0].partition(r"\begin{document}")[0]
    text = typeset(tmp_path, "\n".join([preamble, COUNT_LINES, r"\begin{document}", *body, r"\end{document}"]))
    assert classes[-1] in text
    lines = [int(count) for count in re.findall(r"^LINES (\d+)", (tmp_path / "paper.log").read_text("latin-1"), re.M)]
    assert len(lines) == len(body) == (19 if class_count == 80 else 8)
    assert [item for item, count in zip(body, lines, strict=True) if not 1 <= count <= 3] == []
