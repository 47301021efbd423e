import shlex

from tests.command import run
from tests.real_data import ROOT
from tests.text.test_docs import blocks


def test_the_examples_run_and_print_what_the_page_shows(tmp_path, monkeypatch):
    (tmp_path / "sample_data").symlink_to(ROOT / "sample_data")
    monkeypatch.chdir(tmp_path)
    commands = "".join(blocks("thresholds.md", "sh")).replace("\\\n", "").splitlines()
    outcomes = [run(*shlex.split(command)[1:]) for command in commands]
    assert [outcome.status for outcome in outcomes] == [0] * len(commands)
    assert outcomes[0].out.startswith(blocks("thresholds.md", "text")[0])

    [example], scope = blocks("thresholds.md", "python"), {}
    exec(example, scope)
    shown = [line.split("  # array") for line in example.splitlines() if "# array" in line]
    assert [eval(call, scope).tolist() for call, _ in shown] == [eval(value) for _, value in shown]
