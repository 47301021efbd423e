"""The `detect-eval` command."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from typing import Any

import click

from detect_eval.cli.apply import apply
from detect_eval.cli.commands import compare, run, table
from detect_eval.cli.terminal import warn
from detect_eval.messages import InputError
from detect_eval.parallel import allow_forking
from detect_eval.version import __version__

_REFUSED, _CRASHED, _INTERRUPTED = 2, 3, 130


@click.group(
    commands=[run, compare, table, apply],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def app() -> None:
    """Evaluate object detectors: confusion matrix, F1 curves, mAP and the threshold to deploy."""


def main(arguments: list[str] | None = None) -> None:
    """Exits with 1 only when a requirement is not met."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # A launcher may pass on that this signal is ignored, and then no child process can be waited for.
    if hasattr(signal, "SIGCHLD") and signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    warnings.filterwarnings("ignore", module="PIL")  # Of odd EXIF data, which changes no number.
    # The work has threads of its own. Those of OpenBLAS would spin, idle or waiting, on the cores that it needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and readers make many objects and few cycles, so at its usual pace the collector only costs time.
    gc.set_threshold(2_000_000)
    with allow_forking():
        status = _status(arguments)
    sys.exit(status)


def _status(arguments: list[str] | None) -> int:
    try:
        return int(app(arguments, prog_name="detect-eval", standalone_mode=False) or 0)
    except SystemExit:
        return 0  # click's way out of shell completion, and of a --help that nobody reads.
    except click.Abort:
        return _INTERRUPTED
    except click.ClickException as error:
        error.show(usage := io.StringIO())
        warn(usage.getvalue().rstrip())
    except InputError as error:
        from detect_eval.text.words import printable

        warn(f"Error: {printable(error.with_flags)}")
    except MemoryError:
        warn("Error: The memory ran out. Free some, or evaluate fewer predictions: cut them at a higher score.")
    except Exception:
        import traceback

        warn(f"{traceback.format_exc()}\ndetect-eval crashed, and there is no result. Please report the lines above.")
        return _CRASHED
    return _REFUSED
