import pytest

from tests.command import run
from tests.real_data import ROOT
from tests.text.test_docs import blocks, commands


@pytest.mark.slow
@pytest.mark.parametrize("page", ["thresholds.md", "new-images.md"])
def test_the_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch):
    (tmp_path / "sample_data").symlink_to(ROOT / "sample_data")
    monkeypatch.chdir(tmp_path)
    outcomes = [run(*command) for command in commands(page)]
    assert [outcome.status for outcome in outcomes] == [0] * len(outcomes)
    for text in blocks(page, "text"):
        assert any(text in outcome.out for outcome in outcomes), text
