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
def refused(pattern="", *, code=None):
    """The block raises an InputError with this code, whose message names the file or record in `pattern`."""
    with pytest.raises(InputError) as raised:
        yield raised
    assert code in (None, raised.value.code), (raised.value.code, raised.value.with_flags)
    assert re.search(pattern, raised.value.with_flags), raised.value.with_flags


def codes(evaluated, level=None):
    """The codes of the notes of a result, of an input or of metrics.json, optionally at one level."""
    notes = (
        evaluated["diagnostics"] if isinstance(evaluated, dict) else [note.to_dict() for note in evaluated.diagnostics]
    )
    return [note["code"] for note in notes if level in (None, note["level"])]
