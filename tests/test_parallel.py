"""A process pool that fails gives the same results as one that works, and leaves no process behind."""

import subprocess
import sys

import pytest

from detect_eval.parallel import THREADS
from tests.real_data import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(THREADS < 2 or sys.platform != "linux", reason="needs to fork")]

PROGRAM = """
import multiprocessing, os, resource, signal, tempfile, threading
from detect_eval.parallel import allow_forking, may_fork, process_map

parent = os.getpid()

def failing_after(calls, function, error):
    allowed = iter(range(calls))
    def wrapper(*arguments):
        if next(allowed, None) is None:
            raise error
        return function(*arguments)
    return wrapper

def job(number):
    if number == fatal and os.getpid() != parent:
        os.kill(os.getpid(), signal.SIGKILL)
    return number, bytes(5000), os.getpid() != parent

fatal = None
{fault}
with allow_forking():
    numbers, _, in_worker = zip(*process_map(job, range(200)))
    print(numbers == tuple(range(200)), all(in_worker), may_fork(), multiprocessing.active_children())
"""
FAULTS = {
    "none": "",
    "a worker is killed": "fatal = 70",
    "no process starts": "os.fork = failing_after(0, os.fork, BlockingIOError())",
    "only one process starts": "os.fork = failing_after(1, os.fork, BlockingIOError())",
    "no thread starts": "threading.Thread.start = failing_after(0, threading.Thread.start, RuntimeError())",
    "only one thread starts": "threading.Thread.start = failing_after(1, threading.Thread.start, RuntimeError())",
    "few open files": "resource.setrlimit(resource.RLIMIT_NOFILE, (20, 20))",
    "no temporary folder": "tempfile.tempdir = os.devnull",
    "small files": "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_caller_does_what_the_workers_could_not(fault):
    command = [sys.executable, "-c", PROGRAM.format(fault=FAULTS[fault])]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=ROOT, check=True)
    assert done.stdout == f"True {fault == 'none'} True []\n", done.stderr
