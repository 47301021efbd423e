"""Time calls and whole processes, and format the results as Markdown tables."""

import contextlib
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "detect_eval"]
REPEATS = 3
# Anything slower than this is run once, and anything slower than the limit is stopped.
SLOW_SECONDS, LIMIT_SECONDS = 3, 60

# A child's peak memory starts from its parent's, so a small process stands between the benchmark and what it times.
_LAUNCHER = """
import os, subprocess, sys, threading, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[3:])
timer = threading.Timer(float(sys.argv[2]), child.kill)
timer.start()
_, status, usage = os.wait4(child.pid, 0)
timer.cancel()
print(time.perf_counter() - start, usage.ru_maxrss, os.waitstatus_to_exitcode(status), file=open(sys.argv[1], "w"))
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    output: str


def run_once(command: list, limit: float = LIMIT_SECONDS) -> Run | None:
    """Run a command. Return None if it had to be stopped."""
    with tempfile.NamedTemporaryFile("r") as record:
        launched = [sys.executable, "-c", _LAUNCHER, record.name, str(limit), *map(str, command)]
        done = subprocess.run(launched, capture_output=True, text=True, cwd=ROOT, check=True)
        seconds, peak, status = map(float, record.read().split())
    if status < 0 and seconds >= limit:
        return None
    if status:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return Run(seconds, int(peak) * (1 if sys.platform == "darwin" else 1024), done.stdout)


def run_process(command: list, limit: float = LIMIT_SECONDS) -> Run | None:
    """Run a command several times unless it is slow, and return the run of median length."""
    first = run_once(command, limit)
    if first is None or first.seconds > SLOW_SECONDS:
        return first
    return sorted([first, *(run_once(command) for _ in range(REPEATS - 1))], key=lambda run: run.seconds)[REPEATS // 2]


def peak_with_children(command: list) -> int:
    """Run a command, and return the peak memory of all its processes added together. Shared pages count twice."""
    peak = 0
    with psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, cwd=ROOT) as parent:
        while parent.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(process.memory_info().rss for process in [parent, *parent.children()]))
            time.sleep(0.002)
    return peak


def seconds_of(call: Callable[[], object], repeats: int = REPEATS) -> float:
    """Return the median time of a call."""
    times = []
    while len(times) < repeats and sum(times) < SLOW_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def shown(seconds: float | None) -> str:
    return f"> {LIMIT_SECONDS}" if seconds is None else f"{seconds:.3f}" if seconds < 1 else f"{seconds:.3g}"


@dataclass(frozen=True)
class Table:
    name: str
    """Names the marks in docs/performance.md between which it belongs."""
    header: list[str]
    rows: list[list[str]]

    def markdown(self) -> str:
        lines = [self.header, ["---", *["---:"] * (len(self.header) - 1)], *self.rows]
        return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    print(f"\n### {title}\n\n{Table(title, header, rows).markdown()}", flush=True)


def machine() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    hardware = f"{named[1] if named else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB"
    return f"{hardware}, {platform.system()}, Python {platform.python_version()}"
