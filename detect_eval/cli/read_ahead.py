"""Read the predictions in a second process while this one loads its code and the ground truth.

Parsers hold the GIL, so a thread would not do.
"""

import os
import pickle
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from detect_eval.options.reading import ReadingOptions
from detect_eval.parallel import may_fork

# A smaller file is read in about the time that handing it over takes. Parquet is read faster than that at any size.
_LEAST_BYTES = 4_000_000
_TEXT_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".xml")


@contextmanager
def read_ahead(path: Path, options: ReadingOptions) -> Iterator[Callable[[], Any]]:
    """Yields a function that waits for the predictions. It gives None if they are still to be read."""
    if not _is_worth_a_process(path):
        yield lambda: None
        return
    receiving, sending = os.pipe()
    if (child := os.fork()) == 0:
        os.close(receiving)
        _send_predictions(path, options, sending)
    os.close(sending)

    def predictions() -> Any:
        try:
            return pickle.load(pipe)
        except (EOFError, pickle.UnpicklingError):
            return None  # Reading them again here raises whatever stopped the child.

    try:
        with os.fdopen(receiving, "rb") as pipe:
            yield predictions
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def _is_worth_a_process(path: Path) -> bool:
    is_text = path.suffix.lower() in _TEXT_SUFFIXES and os.access(path, os.R_OK)
    return may_fork() and is_text and path.stat().st_size >= _LEAST_BYTES


def _send_predictions(path: Path, options: ReadingOptions, sending: int) -> NoReturn:
    try:
        from detect_eval.formats import load_predictions

        with os.fdopen(sending, "wb") as pipe:
            pickle.dump(load_predictions(path, options), pipe, protocol=5)
    finally:
        os._exit(0)
