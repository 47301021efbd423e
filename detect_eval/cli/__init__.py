"""The `detect-eval` command."""

import gc
import io
import os
import sys

import click

from detect_eval.cli.commands import apply, compare, run
from detect_eval.messages import InputError
from detect_eval.version import __version__

_INTERRUPTED = 130


@click.group(
    commands=[run, compare, apply], context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120}
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def app() -> None:
    """Evaluate object detectors: confusion matrix, F1 curves, mAP and the threshold to deploy."""


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 when done, 1 only when a requirement is not met, and 2 on bad input or usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Or OpenBLAS's idle threads spin, from NumPy's import on, on the cores that reading and matching need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    # Imports and readers make many objects and few cycles, so at its usual pace the collector only costs time.
    gc.set_threshold(200_000)
    try:
        sys.exit(app(arguments, prog_name="detect-eval", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except click.Abort:
        sys.exit(_INTERRUPTED)
    except InputError as error:
        from detect_eval.text.words import printable

        print(f"Error: {printable(error.with_flags)}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # Nor need it sweep a process that is about to end.
