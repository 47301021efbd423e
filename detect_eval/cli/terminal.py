"""Progress, results and warnings on the terminal."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

import click

from detect_eval.messages import InputError

_CLEAR_LINE = "\r\x1b[K"


def verdict(failures: Sequence[str]) -> int:
    """Name each requirement that is not met, and give the exit status."""
    for failure in failures:
        warn(f"Not met: {failure}")
    return int(bool(failures))


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yields a function that names the current step. It shows on standard error, and only if that is a terminal."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda step: None
        return
    # No spinner: its thread would rule out forking.
    try:
        yield lambda step: click.echo(f"{_CLEAR_LINE}{step}...", nl=False, err=True)
    finally:
        click.echo(_CLEAR_LINE, nl=False, err=True)


def show(outcome: str | dict[str, Any]) -> None:
    """Print a summary, or else JSON alone."""
    from detect_eval.plain import json_bytes

    if sys.stdout is None:
        return
    try:
        if isinstance(outcome, str):
            print(outcome)
        else:
            # As UTF-8 whatever the locale, so that the bytes are those of the file.
            sys.stdout.buffer.write(json_bytes(outcome))
        sys.stdout.flush()
    except OSError as error:
        _abandon(sys.stdout)
        # A reader such as `head` has all it wants, and the exit status should still be the evaluation's.
        if not isinstance(error, BrokenPipeError):
            raise InputError(f"Cannot print the result: {error.strerror}. Check where the output goes.") from None


def warn(text: str) -> None:
    """Print on standard error. If that fails, the exit status still tells."""
    try:
        click.echo(text, err=True)
    except OSError:
        _abandon(sys.stderr)


def _abandon(stream: TextIO) -> None:
    """Or Python would fail again, flushing it at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
