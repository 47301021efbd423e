"""Run independent work side by side: NumPy's on threads, since it releases the GIL, and Python's in processes."""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# More threads than this mostly wait for the GIL and for memory.
THREADS = min(_CORES, 8)
# Passing the GIL back and forth costs more than it gains on columns shorter than this.
_FEW_ROWS = 150_000
_OWNS_PROCESS = ContextVar("owns_process", default=False)
_JOB: ContextVar[Callable[[int], Any]] = ContextVar("job")


def thread_map(function: Callable[[Item], Value], items: Iterable[Item], rows: int | None = None) -> list[Value]:
    """`[function(item) for item in items]`, on several threads unless the job has few `rows`."""
    work = list(items)
    if min(len(work), THREADS) < 2 or (rows is not None and rows < _FEW_ROWS):
        return [function(item) for item in work]
    pool = ThreadPoolExecutor(THREADS)
    try:
        return list(pool.map(function, work))
    finally:
        pool.shutdown(cancel_futures=True)


def together(first: Callable[[], Item], second: Callable[[], Value], rows: int) -> tuple[Item, Value]:
    """The results of two calls, made side by side."""
    calls: list[Callable[[], Any]] = [first, second]
    one, other = thread_map(lambda call: call(), calls, rows)
    return one, other


@contextmanager
def owning_process() -> Iterator[None]:
    """Allows forking. Only the command does, since a program that calls the library may not survive it."""
    token = _OWNS_PROCESS.set(True)
    try:
        yield
    finally:
        _OWNS_PROCESS.reset(token)


def may_fork() -> bool:
    """Forking is only safe on Linux, and with no other threads."""
    return _OWNS_PROCESS.get() and _CORES > 1 and sys.platform == "linux" and threading.active_count() == 1


@contextmanager
def in_background(call: Callable[[], Value]) -> Iterator[Callable[[], Value | None]]:
    """Make the call in a forked process. Yields a function that waits for its result.

    That gives None if forking is not allowed, or the call failed: making it here then raises whatever stopped it.
    """
    if not may_fork():
        yield lambda: None
        return
    receiving, sending = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.setpgid(0, 0)
            os.close(receiving)
            with os.fdopen(sending, "wb") as outlet:
                pickle.dump(call(), outlet, protocol=5)
        finally:
            os._exit(0)
    os.close(sending)
    os.setpgid(child, child)  # So that its own workers end with it.

    def result() -> Any:
        with suppress(EOFError, pickle.UnpicklingError):
            return pickle.load(pipe)

    try:
        with os.fdopen(receiving, "rb") as pipe:
            yield result
    finally:
        os.killpg(child, signal.SIGKILL)
        os.waitpid(child, 0)


def process_map(function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """`map(function, items)`, in forked processes where that is allowed. Only the results are pickled."""
    work = list(items)
    if len(work) < 2 or not may_fork():
        yield from map(function, work)
        return
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(min(_CORES, len(work)), get_context("fork"), _take_up, (lambda n: function(work[n]),))
    try:
        yield from pool.map(_do, range(len(work)))
    except BrokenProcessPool:
        raise MemoryError from None  # That is what the system kills a process for.
    finally:
        pool.shutdown(cancel_futures=True)


def _take_up(job: Callable[[int], Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.
    _OWNS_PROCESS.set(False)
    _JOB.set(job)


def _do(number: int) -> Any:
    return _JOB.get()(number)
