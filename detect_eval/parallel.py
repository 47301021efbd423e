"""Run independent work in parallel: NumPy code on threads, since it releases the GIL, and Python code in processes.

Processes are forked, so that they inherit their input and only results are pickled. Forking is unsafe in an unknown
host program, so only the command allows it, and only on Linux. Elsewhere the same calls run in the calling process.
"""

import concurrent.futures
import math
import os
import pickle
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from operator import call
from typing import Any, BinaryIO, Generic, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# More threads than this mostly wait for the GIL and for memory.
THREADS = min(_CORES, 8)
# On columns shorter than this, passing the GIL between threads costs more than they gain.
_MIN_ROWS_FOR_THREADS = 150_000
_MAX_PROCESSES = 16
# Enough for the workers to finish at about the same time, even if the items' costs differ.
_MAX_BATCHES = 64
_PR_SET_PDEATHSIG = 1  # From <linux/prctl.h>.

_open_pools: ContextVar[ExitStack | None] = ContextVar("open_pools", default=None)
"""Shuts down the process pools when the command ends. None where forking is not allowed."""
_inherited_pool: ContextVar["_Pool[Any, Any]"] = ContextVar("inherited_pool")
"""In a worker process, the pool that it belongs to."""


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
    is_safe = sys.platform == "linux" and hasattr(os, "fork") and threading.active_count() == 1
    return is_safe and _open_pools.get() is not None and _CORES > 1


def process_map(function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """Return `map(function, items)`, computed in forked processes where that is allowed. They start at once.

    If the processes cannot be started, or one of them dies, the calling process does what is left.
    """
    work = list(items)
    pools = _open_pools.get()
    if pools is None or not work or not may_fork():
        return map(function, work)
    pool = _Pool(function, work)
    pools.callback(pool.stop)
    try:
        pool.start()
    except (OSError, RuntimeError):
        # A limit on processes, threads or open files; no temporary folder; or a Python built without semaphores.
        pool.stop()
        return map(function, work)
    return pool.results()


def fork_or_thread_map(function: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """Return `[function(item) for item in items]`: in processes where forking is allowed, and otherwise on threads.

    This is for long NumPy jobs with small results that hold the GIL much of the time, as `cumsum` and `reduceat` do.
    """
    work = list(items)
    return list(process_map(function, work)) if len(work) > 1 and may_fork() else thread_map(function, work)


def in_background(function: Callable[[], Value]) -> Callable[[], Value]:
    """Start `function` in a forked process, where it may fork again. Return a function that waits for its result."""
    if not may_fork():
        return function
    return partial(next, process_map(call, [allow_forking()(function)]))


class _Pool(Generic[Item, Value]):
    """The worker processes of one `process_map`.

    Each batch's results come back in a temporary file. Sent through the executor's pipe, they would stall the workers
    while the caller is busy, and a worker that was killed in the middle of a message would hang the executor.
    """

    def __init__(self, function: Callable[[Item], Value], items: list[Item]) -> None:
        size = math.ceil(len(items) / _MAX_BATCHES)
        self._function = function
        self._batches = [items[start : start + size] for start in range(0, len(items), size)]
        self._files: list[BinaryIO] = []
        self._futures: list[concurrent.futures.Future[bool]] = []
        self._clean_up = ExitStack()

    def start(self) -> None:
        import multiprocessing  # Only large jobs need it.

        for _ in self._batches:
            self._files.append(self._clean_up.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
        workers, others = min(_CORES, _MAX_PROCESSES, len(self._batches)), set(multiprocessing.active_children())
        executor = concurrent.futures.ProcessPoolExecutor(
            workers, multiprocessing.get_context("fork"), initializer=_start_worker, initargs=(self,)
        )

        @self._clean_up.callback
        def end_workers() -> None:
            processes = set(multiprocessing.active_children()) - others
            for process in processes:
                process.kill()
            with suppress(RuntimeError):  # Raised if the executor's thread never started.
                executor.shutdown()
            for process in processes:
                process.join()

        self._futures = [executor.submit(_run_batch, index) for index in range(len(self._batches))]

    def stop(self) -> None:
        """End the workers at once, and the executor's threads, which would rule out the next fork."""
        self._clean_up.close()

    def results(self) -> Iterator[Value]:
        try:
            finished = [self._collect(index) for index in range(len(self._batches))]
        finally:
            self.stop()
        for batch, results in zip(self._batches, finished, strict=True):
            yield from map(self._function, batch) if results is None else results

    def run_batch(self, index: int) -> bool:
        """In a worker, compute a batch. Return whether its results could be written."""
        results = list(map(self._function, self._batches[index]))
        with suppress(OSError), self._files[index] as file:
            pickle.dump(results, file, pickle.HIGHEST_PROTOCOL)
            file.flush()
            return True
        return False

    def _collect(self, index: int) -> list[Value] | None:
        """Wait for a batch, and return its results. None if the workers did not deliver them."""
        future = self._futures[index]
        # The executor's thread dies, and leaves its futures pending, if it cannot start a second thread.
        while not future.done() and len(threading.enumerate()) > 1:
            concurrent.futures.wait([future], timeout=1)
        if not future.done() or isinstance(future.exception(), concurrent.futures.BrokenExecutor):
            return None
        if not future.result():
            return None
        with self._files[index] as file:
            file.seek(0)
            results: list[Value] = pickle.load(file)
        return results


def _start_worker(pool: _Pool[Any, Any]) -> None:
    import ctypes

    _inherited_pool.set(pool)
    _open_pools.set(None)
    # The parent handles Ctrl-C, and ends the workers. If it is killed instead, the kernel ends them.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _run_batch(index: int) -> bool:
    return _inherited_pool.get().run_batch(index)
