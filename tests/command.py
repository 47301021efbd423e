"""Run the command in this process, and keep what it printed."""

import contextlib
import io
import json
import re
from dataclasses import dataclass

import pytest

from detect_eval.cli import main
from detect_eval.messages import InputError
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


@contextlib.contextmanager
def refused(pattern):
    """The block raises an InputError whose message, as the command prints it, matches."""
    with pytest.raises(InputError) as raised:
        yield raised
    assert re.search(pattern, raised.value.with_flags), raised.value.with_flags
