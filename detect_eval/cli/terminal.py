"""Progress, results and warnings on the terminal."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

import click

from detect_eval.messages import InputError
from detect_eval.text.console import Console
from detect_eval.text.words import printable

_CLEAR_LINE = "\r\x1b[K"


def console() -> Console:
    """Return how to print a summary: with flags, and with colour on a terminal unless NO_COLOR is set."""
    is_terminal = sys.stdout is not None and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    return Console(is_command=True, has_colour=is_terminal and not os.environ.get("NO_COLOR"))


def verdict(failures: Sequence[str]) -> int:
    """Return the exit status. Failures also go to standard error, where the summary may not be seen."""
    if sys.stdout is None or not sys.stdout.isatty():
        for failure in failures:
            warn(f"FAIL: {printable(failure)}")
    return int(bool(failures))


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that names the current step. It shows on standard error, and only if that is a terminal."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda step: None
        return
    # No spinner: its thread would rule out forking.
    try:
        yield lambda step: click.echo(f"{_CLEAR_LINE}{step}...", nl=False, err=True)
    finally:
        click.echo(_CLEAR_LINE, nl=False, err=True)


def show(outcome: str | dict[str, Any]) -> None:
    """Print a summary, or a dict as JSON."""
    from detect_eval.plain import json_bytes

    if sys.stdout is None:
        return
    try:
        if isinstance(outcome, str):
            click.echo(outcome)
        else:
            # As UTF-8 whatever the locale, so that the bytes are those of the file.
            sys.stdout.buffer.write(json_bytes(outcome))
        sys.stdout.flush()
    except OSError as error:
        _abandon(sys.stdout)
        # A closed pipe, as after `| head`, is not an error: the exit status stays that of the evaluation.
        if not isinstance(error, BrokenPipeError):
            raise InputError(
                f"Cannot print the result: {error.strerror}. Check where the output goes.", code="cannot-write"
            ) from None


def warn(text: str) -> None:
    """Print on standard error. A failure to do so is ignored, so that the exit status stays right."""
    try:
        click.echo(text, err=True)
    except OSError:
        _abandon(sys.stderr)


def _abandon(stream: TextIO) -> None:
    """Point a broken stream at the null device. Otherwise Python would fail again when it flushes it at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
