"""Progress and output on the terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yields a function that names the current step. It shows on standard error, and only if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda step: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task("Starting", total=None)
        yield lambda step: display.update(task, description=step)


def print_json(data: Any) -> None:
    """As UTF-8 whatever the locale, so that the bytes are those of the file."""
    from detect_eval.plain import json_bytes

    sys.stdout.flush()
    sys.stdout.buffer.write(json_bytes(data))
    sys.stdout.buffer.flush()
