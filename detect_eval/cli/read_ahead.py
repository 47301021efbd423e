"""Read the predictions in a second process while this one loads its code and the ground truth.

Parsers hold the GIL, so a thread would not do.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from detect_eval.options.reading import ReadingOptions
from detect_eval.parallel import in_background

# A smaller file is read in about the time that handing it over takes. Parquet is read faster than that at any size.
_LEAST_BYTES = 4_000_000
_TEXT_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".xml")


@contextmanager
def read_ahead(path: Path, options: ReadingOptions) -> Iterator[Callable[[], Any]]:
    """Yields a function that waits for the predictions. It gives None if they are still to be read."""

    def predictions() -> Any:
        from detect_eval.formats import load_predictions

        return load_predictions(path, options)

    with in_background(predictions) if _is_worth_a_process(path) else nullcontext(lambda: None) as ready:
        yield ready


def _is_worth_a_process(path: Path) -> bool:
    is_text = path.suffix.lower() in _TEXT_SUFFIXES and os.access(path, os.R_OK)
    return is_text and path.stat().st_size >= _LEAST_BYTES
