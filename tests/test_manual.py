"""The manual is true of the code."""

import re
import shlex
from dataclasses import fields

import pytest

from detect_eval.options.declare import flag_name
from detect_eval.options.run import RunOptions
from docs.make_reference import pages
from tests.command import SAMPLE_PAIR, run
from tests.real_data import ROOT
from tests.text.test_docs import beside_the_sample, blocks  # noqa: F401 - a fixture

OPTIONS = (ROOT / "docs" / "options.md").read_text("utf-8")
ABOUT = ("development", "performance", "validation")
FLAGS = r"(?<![\w-])--[a-z][a-z-]+"


@pytest.mark.parametrize(("name", "text"), pages().items(), ids=pages())
def test_the_reference_is_what_its_script_writes(name, text):
    assert (ROOT / "docs" / name).read_text("utf-8") == text, "run: python -m docs.make_reference"


def test_every_option_is_in_the_manual():
    assert {flag_name(entry.name) for entry in fields(RunOptions)} <= set(re.findall(FLAGS, OPTIONS))


def test_every_flag_in_the_guides_exists():
    guides = [path for path in (ROOT / "docs").glob("*.md") if path.stem not in ABOUT]
    named = {flag for path in [*guides, ROOT / "README.md"] for flag in re.findall(FLAGS, path.read_text("utf-8"))}
    known = {*re.findall(FLAGS, OPTIONS), "--help", "--version"}
    assert {flag for flag in named if flag.replace("--no-", "--") not in known} == set()


def test_the_tutorial_runs_and_prints_what_it_shows(tmp_path):
    outcomes = [run(*shlex.split(command.replace("\\\n", ""))[1:]) for command in blocks("tutorial.md", "sh")]
    assert [outcome.status for outcome in outcomes] == [0] * 5
    for shown in blocks("tutorial.md", "text"):
        assert any(shown.strip() in outcome.out for outcome in outcomes), shown
    exec(blocks("tutorial.md", "python")[0], {})
    assert (tmp_path / "f1.pdf").exists() and (tmp_path / "kept.json").exists()


def test_the_readme_shows_what_the_sample_prints():
    [shown], printed = blocks("../README.md", "text"), run("run", *SAMPLE_PAIR).out
    assert [part for part in shown.split("...\n") if part not in printed] == []
