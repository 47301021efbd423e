"""Run independent work side by side: NumPy's on threads, since it releases the GIL, and Python's in processes."""

import mmap
import os
import pickle
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, BinaryIO, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# More threads than this mostly wait for the GIL and for memory.
THREADS = min(_CORES, 8)
# Passing the GIL back and forth costs more than it gains on columns shorter than this.
_FEW_ROWS = 150_000
# Each process takes a few milliseconds to start.
_MOST_PROCESSES, _OWN = 16, 255
_HELPERS: ContextVar[ExitStack | None] = ContextVar("helpers", default=None)
"""What ends the forked processes; None where there may be none."""


def thread_map(function: Callable[[Item], Value], items: Iterable[Item], rows: int | None = None) -> list[Value]:
    """`[function(item) for item in items]`, on several threads unless the job has few `rows`."""
    work = list(items)
    if min(len(work), THREADS) < 2 or (rows is not None and rows < _FEW_ROWS):
        return [function(item) for item in work]
    # This thread works too: its memory is in use already, and a pool's module takes longer to load than many jobs.
    waiting = deque(enumerate(work))
    done: dict[int, Value] = {}
    errors: dict[int, BaseException] = {}

    def share() -> None:
        while not errors:
            try:
                number, item = waiting.popleft()
            except IndexError:
                return
            try:
                done[number] = function(item)
            except BaseException as error:
                errors[number] = error

    others = [threading.Thread(target=share) for _ in range(min(len(work), THREADS) - 1)]
    for thread in others:
        thread.start()
    share()
    for thread in others:
        thread.join()
    if errors:
        raise errors[min(errors)]
    return [done[number] for number in range(len(work))]


def together(first: Callable[[], Item], second: Callable[[], Value], rows: int) -> tuple[Item, Value]:
    """The results of two calls, made side by side."""
    calls: list[Callable[[], Any]] = [first, second]
    one, other = thread_map(lambda call: call(), calls, rows)
    return one, other


@contextmanager
def owning_process() -> Iterator[None]:
    """Allows forking. Only the command does, since a program that calls the library may not survive it."""
    with ExitStack() as helpers, _owned_by(helpers):
        yield


@contextmanager
def _owned_by(helpers: ExitStack | None) -> Iterator[None]:
    token = _HELPERS.set(helpers)
    try:
        yield
    finally:
        _HELPERS.reset(token)


def may_fork() -> bool:
    """Forking is only safe on Linux, and with no other threads."""
    return _HELPERS.get() is not None and _CORES > 1 and sys.platform == "linux" and threading.active_count() == 1


def process_map(function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """`map(function, items)`, with the help of forked processes where that is allowed.

    They start at once, on the last items. This process does the first ones as they are asked for, until the two meet.
    """
    work = list(items)
    if not (work and may_fork()):
        return map(function, work)
    # Who has taken each item. It needs no lock: at worst, an item is done twice.
    taken = mmap.mmap(-1, len(work))

    def share(helper: int) -> Iterator[tuple[int, Value]]:
        done = []
        with suppress(Exception):
            while (number := taken.rfind(b"\0")) >= 0:
                taken[number] = helper
                done.append((number, function(work[number])))
        return reversed(done)

    def in_order() -> Iterator[Value]:
        for number, item in enumerate(work):
            taken[number] = taken[number] or _OWN
            found = next((entry for entry in shares.get(taken[number], ()) if entry[0] == number), None)
            # What a helper failed at is done again here, so that the error is the same on any number of cores.
            with _owned_by(None):
                found = found or (number, function(item))
            yield found[1]

    helpers = range(1, min(_CORES, _MOST_PROCESSES, len(work) + 1))
    shares = {helper: _forked(partial(share, helper)) for helper in helpers if taken.find(b"\0", 0) >= 0}
    return in_order()


def _forked(make: Callable[[], Iterable[Value]]) -> Iterator[Value]:
    """The values, made in another process. They end early if it fails, or cannot be started."""
    receiving, sending = os.pipe()
    child = None
    with suppress(OSError):
        child = os.fork()
    if child == 0:
        try:
            os.close(receiving)
            with _owned_by(None), os.fdopen(sending, "wb") as outlet:
                for value in make():
                    pickle.dump(value, outlet, protocol=5)
        finally:
            os._exit(0)
    os.close(sending)
    if child and (helpers := _HELPERS.get()) is not None:
        helpers.callback(os.waitpid, child, 0)
        helpers.callback(os.kill, child, signal.SIGKILL)
    return _unpickled(os.fdopen(receiving, "rb"))


def _unpickled(pipe: BinaryIO) -> Iterator[Any]:
    with pipe, suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)
