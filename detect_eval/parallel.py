"""Run independent NumPy work on threads; NumPy releases the GIL."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# More threads than this mostly wait for the GIL and for memory.
THREADS = min(_CORES, 8)
# Passing the GIL back and forth costs more than it gains on columns shorter than this.
_FEW_ROWS = 150_000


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
