"""Run independent work side by side: NumPy's on threads, since it releases the GIL, and Python's in processes."""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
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
_MOST_TICKETS = 256


def thread_map(function: Callable[[Item], Value], items: Iterable[Item], rows: int | None = None) -> list[Value]:
    """`[function(item) for item in items]`, on several threads unless the job has few `rows`."""
    work = list(items)
    if min(len(work), THREADS) < 2 or (rows is not None and rows < _FEW_ROWS):
        return [function(item) for item in work]
    from concurrent.futures import ThreadPoolExecutor  # It loads logging, which a small run can do without.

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
def owning_process(owns: bool = True) -> Iterator[None]:
    """Allows forking. Only the command does, since a program that calls the library may not survive it."""
    token = _OWNS_PROCESS.set(owns)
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
            os.close(receiving)
            with os.fdopen(sending, "wb") as outlet:
                pickle.dump(call(), outlet, protocol=5)
        finally:
            os._exit(0)
    os.close(sending)

    def result() -> Any:
        with suppress(EOFError, pickle.UnpicklingError):
            return pickle.load(pipe)

    try:
        with os.fdopen(receiving, "rb") as pipe:
            yield result
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def process_map(function: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """`[function(item) for item in items]`, shared with forked processes where that is allowed."""
    work = list(items)
    done = _shared_out(lambda number: function(work[number]), len(work)) if len(work) > 1 and may_fork() else {}
    # What failed is done again here, in order, so that the error is the same on any number of cores.
    return [done[number] if number in done else function(item) for number, item in enumerate(work)]


def _shared_out(job: Callable[[int], Value], count: int) -> dict[int, Value]:
    """Each process draws the next ticket from a pipe, until none is left or a job fails."""
    runs = min(count, _MOST_TICKETS)
    tickets, issuing = os.pipe()
    os.write(issuing, bytes(range(runs)))
    os.close(issuing)

    def share() -> dict[int, Value]:
        done: dict[int, Value] = {}
        with owning_process(False), suppress(Exception):
            while ticket := os.read(tickets, 1):
                done |= {number: job(number) for number in range(ticket[0], count, runs)}
        os.read(tickets, runs)
        return done

    with ExitStack() as stack:
        stack.callback(os.close, tickets)
        others = [stack.enter_context(in_background(share)) for _ in range(min(_CORES, count) - 1)]
        return {number: value for result in (share, *others) for number, value in (result() or {}).items()}
