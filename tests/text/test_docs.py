import re
import shlex
import subprocess

import numpy as np
import pytest

import detect_eval as de
from detect_eval.cli import main
from tests.real_data import ROOT
from tests.text.markup import needs_latex, typeset


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("detect-eval")]


@pytest.fixture(autouse=True)
def beside_the_sample(tmp_path, monkeypatch):
    (tmp_path / "sample_data").symlink_to(ROOT / "sample_data")
    monkeypatch.chdir(tmp_path)


def test_the_quoted_methods_sentence_is_what_the_example_prints(capsys):
    exec(blocks("tables.md", "python")[0], {})
    quoted = re.findall(r"^> (.*)", (ROOT / "docs" / "tables.md").read_text("utf-8"), re.MULTILINE)
    assert capsys.readouterr().out.splitlines()[-1].partition(" under ")[2] == " ".join(quoted).partition(" under ")[2]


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
    assert capsys.readouterr().out.startswith(blocks("compare.md", "text")[0])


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
    assert "??" not in text
    assert len(re.findall(r"Figure \d+:", text)) == source.count(r"\begin{figure") == 7
    assert len(re.findall(r"Table \d+:", text)) == 4

    truth = "sample_data/ground_truth.json"
    ap = [100 * de.evaluate(truth, f"sample_data/runs/ours/seed{n}/predictions.json").map for n in range(3)]
    assert f"ours{np.mean(ap):.1f}±{np.std(ap, ddof=1):.1f}" in text.replace(" ", "")
    assert "Type 3" not in subprocess.check_output(["pdffonts", "paper.pdf"], text=True)
