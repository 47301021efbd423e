"""The command as a process: whatever goes wrong around it, status 1 means only that a requirement is not met."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from detect_eval.parallel import THREADS
from tests.command import SAMPLE_PAIR, run
from tests.real_data import ROOT

TRUTH, PREDICTIONS = SAMPLE_PAIR
THRESHOLDS = ROOT / "tests" / "thresholds" / "thresholds_v1.json"
QUICK = ["--resamples", "0", "--figure-formats", "none"]
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals, devices and file names"),
]


def process(*arguments, **settings):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.run([sys.executable, "-m", "detect_eval", *arguments], **streams | settings)


@pytest.fixture
def closed_pipe():
    closed, pipe = os.pipe()
    os.close(closed)
    yield pipe
    os.close(pipe)


@pytest.mark.parametrize(("error", "status", "words"), [(MemoryError, 2, "memory ran out"), (KeyError, 3, "KeyError")])
def test_a_crash_is_no_unmet_requirement(error, status, words, monkeypatch):
    def crash(*_):
        raise error

    monkeypatch.setattr("detect_eval.evaluation.evaluate_sources", crash)
    outcome = run("run", *SAMPLE_PAIR)
    assert outcome.status == status and words in outcome.err


def test_a_closed_pipe_leaves_the_status_as_it_is(closed_pipe, tmp_path):
    done = process("apply", THRESHOLDS, PREDICTIONS, "-o", tmp_path / "kept.json", stdout=closed_pipe)
    assert (done.returncode, done.stderr) == (0, b"")
    assert process("--help", stdout=closed_pipe).returncode == 0
    assert process("run", TRUTH, "absent.json", stderr=closed_pipe).returncode == 2


def test_a_full_disk_is_named(tmp_path):
    import resource

    arguments = ["apply", THRESHOLDS, PREDICTIONS, "-o", tmp_path / "kept.json"]
    done = process(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)))
    assert done.returncode == 2 and b"Cannot write" in done.stderr
    assert list(tmp_path.iterdir()) == []
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = process(*arguments, stdout=full)
    assert done.returncode == 2 and b"No space left" in done.stderr and b"Traceback" not in done.stderr


def test_a_launcher_may_ignore_its_children(tmp_path):
    (large := tmp_path / "large.json").write_text(PREDICTIONS.read_text() + " " * 4_000_000)
    done = process("run", TRUTH, large, "--json", preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
    assert (done.returncode, json.loads(done.stdout)["threshold"]) == (0, 0.45)


def test_the_libraries_clean_up_before_the_process_ends(tmp_path):
    # Without a folder for its settings, matplotlib makes one and removes it at exit.
    (scratch := tmp_path / "scratch").mkdir()
    env = os.environ | {"MPLCONFIGDIR": str(TRUTH / "no folder"), "TMPDIR": str(scratch)}
    done = process("run", TRUTH, PREDICTIONS, "-o", tmp_path / "out", "--figures", "f1_curve", env=env)
    assert done.returncode == 0 and str(scratch).encode() in done.stderr and not list(scratch.iterdir())


def test_paths_that_are_not_utf8_are_read_and_written(tmp_path):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    odd = [shutil.copy(PREDICTIONS, folder / os.fsdecode(name)) for name in (b"\xe9.json", b"\xe8.json")]
    stored = shutil.copy(THRESHOLDS, folder / os.fsdecode(b"t\xe9.json"))
    for arguments in (
        ["run", TRUTH, odd[0], "--thresholds", stored, "-o", folder / "run", *QUICK],
        ["compare", TRUTH, *odd, "-o", folder / "compare", "--resamples", "0", "--figure-formats", "svg"],
        ["apply", stored, odd[0], "-o", folder / "kept.json"],
    ):
        outcome = run(*arguments)
        assert outcome.status == 0, outcome.err


needs_fork = pytest.mark.skipif(THREADS < 2 or not hasattr(os, "fork"), reason="needs fork and two cores")

FORKED = """
import multiprocessing, os
from detect_eval.messages import InputError
from detect_eval.parallel import allow_forking, process_map

def job(number):
    if number >= 9:
        raise InputError(f"--iou {number} is wrong")
    return number

def meeting(number):
    barrier.wait(60)  # Only two processes at once get past this.
    return os.getpid()

barrier = multiprocessing.get_context("fork").Barrier(2)
print(list(process_map(lambda _: os.getpid(), range(2))) == [os.getpid()] * 2)
with allow_forking():
    print(len(set(process_map(meeting, range(2)))), list(process_map(abs, range(999))) == list(range(999)))
    try:
        list(process_map(job, range(12)))
    except InputError as error:
        print(error.with_flags)
"""


@needs_fork
def test_only_the_command_forks_and_errors_come_back_as_they_were():
    printed = subprocess.run([sys.executable, "-c", FORKED], capture_output=True, text=True, check=True).stdout
    assert printed == "True\n2 True\n--iou 9 is wrong\n"


BUSY_WORKERS = """
import os, sys, time
from detect_eval import cli, evaluation, parallel

def wait(_):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(0.5)

evaluation.evaluate_sources = lambda *_: list(parallel.process_map(wait, range(1000)))
cli.main()
"""


@needs_fork
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_no_worker_outlives_the_command(number, status):
    command = subprocess.Popen([sys.executable, "-c", BUSY_WORKERS, "run", *SAMPLE_PAIR], stdout=subprocess.PIPE)
    assert command.pid not in {int(command.stdout.readline()) for _ in range(2)}
    command.send_signal(number)
    command.communicate(timeout=60)  # The pipe closes only when every worker has ended.
    assert command.returncode == status
