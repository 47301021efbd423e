"""Run the command in this process, and keep what it printed."""

import contextlib
import io
import json
from dataclasses import dataclass

import pytest

from detect_eval.cli import main
from tests.real_data import ROOT

SAMPLE = ROOT / "sample_data"
SAMPLE_PAIR = SAMPLE / "ground_truth.json", SAMPLE / "predictions.json"


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


def run(*arguments):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    out.seek(0)
    return Outcome(stop.value.code, out.read(), err.getvalue())
