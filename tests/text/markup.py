"""Read tables back from the markup that they were written in."""

import csv
import io
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from benchmarks.synthetic import Workload, generate
from detect_eval.evaluation import evaluate_dataset
from detect_eval.options.run import Options

AWKWARD = (
    *("$5 & $6", "a_b_c", "100%", "=1+1", "#1 {x}", "[box]", "*star*", "a|b", "<b>x</b>", "~^", r"\input{x}"),
    *("a--b", "`tick`", "&amp;", "www.a.org", "café"),
)


def needs_latex(test):
    has_tex = shutil.which("pdflatex") and shutil.which("pdftotext")
    return pytest.mark.slow(pytest.mark.skipif(not has_tex, reason="needs TeX")(test))


def dataset_with(classes, *, images=30, seed=0):
    dataset = generate(Workload(images, len(classes), 6, 20), seed)
    return replace(dataset, classes=tuple(classes))


def result_with(classes, **options):
    return evaluate_dataset(dataset_with(classes), Options.of(options))


def csv_rows(content):
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def csv_records(content):
    header, *rows = csv_rows(content)
    return [dict(zip(header, row, strict=True)) for row in rows]


class Page(HTMLParser):
    """`rows` holds the text of every cell, `bold` that of the bold ones, and `tags` every kind of element."""

    def __init__(self, html):
        super().__init__()
        self.rows, self.bold, self.tags, self.text, self._open = [], [], set(), "", []
        self.feed(html)

    @classmethod
    def of_markdown(cls, text):
        return cls(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag != "br":
            self._open.append(tag)
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        self.text += data
        if {"td", "th"} & set(self._open):
            self.rows[-1][-1] += data
            if "strong" in self._open:
                self.bold.append(data)


def compiled(folder, *tables):
    """The text of the PDF. The tables must need only what they say, and stay within the margins."""
    packages = {table.partition("\n")[0].removeprefix("% Needs ").removesuffix(".") for table in tables}
    document = [r"\documentclass{article}", *packages, r"\begin{document}", *tables, r"\end{document}"]
    return typeset(folder, "\n".join(document))


def typeset(folder, source):
    """The text of a whole document's PDF."""
    (folder / "paper.tex").write_text(source, "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    for _ in range(2):  # References resolve in the second pass.
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=60)
    assert run.returncode == 0, run.stdout
    assert "Overfull" not in run.stdout and "too large" not in run.stdout, run.stdout
    return subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=folder, encoding="utf-8")
