"""Run independent work in parallel: NumPy code on threads, since it releases the GIL, and Python code in processes.

Processes are forked, so that they inherit their input and only results are pickled. Forking is unsafe in an unknown
host program, so only the command allows it, and only on Linux. Elsewhere the same calls run in the calling process.
"""

import concurrent.futures
import ctypes
import math
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from operator import call
from typing import Any, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# More threads than this mostly wait for the GIL and for memory.
THREADS = min(_CORES, 8)
# On columns shorter than this, passing the GIL between threads costs more than they gain.
_MIN_ROWS_FOR_THREADS = 150_000
_MAX_PROCESSES = 16
_PR_SET_PDEATHSIG = 1  # From <linux/prctl.h>.

_open_pools: ContextVar[ExitStack | None] = ContextVar("open_pools", default=None)
"""Shuts down the process pools when the command ends. None where forking is not allowed."""
_worker_tasks: ContextVar[list[Callable[[], Any]]] = ContextVar("worker_tasks")
"""In a worker process, the tasks that it inherited."""


def thread_map(function: Callable[[Item], Value], items: Iterable[Item], rows: int | None = None) -> list[Value]:
    """Return `[function(item) for item in items]`, computed on several threads unless the job has few `rows`."""
    work = list(items)
    threads = min(len(work), THREADS)
    if threads < 2 or (rows is not None and rows < _MIN_ROWS_FOR_THREADS):
        return [function(item) for item in work]
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, work))


def together(first: Callable[[], Item], second: Callable[[], Value], rows: int) -> tuple[Item, Value]:
    """Call two functions on a thread each, unless the job has few `rows`, and return both results."""
    functions: list[Callable[[], Any]] = [first, second]
    first_result, second_result = thread_map(call, functions, rows)
    return first_result, second_result


@contextmanager
def allow_forking() -> Iterator[None]:
    """Let `process_map` and `in_background` fork inside this block. All workers have ended when it is left."""
    with ExitStack() as pools:
        pools.callback(_open_pools.reset, _open_pools.set(pools))
        yield


def may_fork() -> bool:
    """Return whether forking is allowed, useful and safe: it is only safe on Linux, and with no other threads."""
    return _open_pools.get() is not None and _CORES > 1 and sys.platform == "linux" and threading.active_count() == 1


def process_map(function: Callable[[Item], Value], items: Iterable[Item], *, uneven: bool = False) -> Iterator[Value]:
    """Return `map(function, items)`, computed in forked processes where that is allowed. They start at once.

    Each process takes an equal share of the items. If their cost is `uneven`, it takes one at a time instead.
    """
    work = list(items)
    pools = _open_pools.get()
    if pools is None or not work or not may_fork():
        return map(function, work)
    workers = min(_CORES, _MAX_PROCESSES, len(work))
    tasks: list[Callable[[], Any]] = [partial(function, item) for item in work]
    pool = concurrent.futures.ProcessPoolExecutor(
        workers, multiprocessing.get_context("fork"), initializer=_start_worker, initargs=(tasks,)
    )
    shut_down = partial(pool.shutdown, cancel_futures=True)
    pools.callback(shut_down)
    results = pool.map(_run_task, range(len(work)), chunksize=1 if uneven else math.ceil(len(work) / workers))

    def collect() -> Iterator[Value]:
        try:
            finished = list(results)
        finally:
            shut_down()  # Ends the pool's threads, which would rule out the next fork.
        yield from finished

    return collect()


def in_background(function: Callable[[], Value]) -> Callable[[], Value]:
    """Start `function` in a forked process, where it may fork again. Return a function that waits for its result."""
    if not may_fork():
        return function
    return partial(next, process_map(call, [allow_forking()(function)]))


def _start_worker(tasks: list[Callable[[], Any]]) -> None:
    _worker_tasks.set(tasks)
    _open_pools.set(None)
    # The parent handles Ctrl-C, and shuts the pool down. If it is killed instead, the kernel ends the worker.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _run_task(index: int) -> Any:
    return _worker_tasks.get()[index]()
