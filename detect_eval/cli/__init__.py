"""The `detect-eval` command."""

import gc
import io
import os
import signal
import sys
import traceback
import warnings
from importlib import import_module
from types import FrameType

import click

from detect_eval.cli.terminal import warn
from detect_eval.messages import InputError
from detect_eval.parallel import allow_forking
from detect_eval.text.words import printable
from detect_eval.version import __version__

_MODULE_OF_COMMAND = {
    "run": "run",
    "compare": "compare",
    "table": "compare",
    "export": "export",
    "apply": "apply",
    "drift": "drift",
}
_BAD_INPUT, _CRASHED = 2, 3
# Shells report a process that a signal ended as this plus the signal's number.
_SIGNAL_BASE = 128


class _Terminated(KeyboardInterrupt):
    """Raised on SIGTERM, so that the command cleans up as it does after Ctrl-C."""


class _Commands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULE_OF_COMMAND)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For an unknown name all are loaded, so that click can suggest the nearest.
        for name in [cmd_name] if cmd_name in _MODULE_OF_COMMAND else _MODULE_OF_COMMAND:
            self.add_command(getattr(import_module(f"detect_eval.cli.{_MODULE_OF_COMMAND[name]}"), name))
        return super().get_command(ctx, cmd_name)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def app() -> None:
    """Evaluate object detectors: confusion matrix, F1 curves, mAP and the threshold to deploy."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command and exit. Status 1 always means that a gate failed, and never an error."""
    _configure_process()
    with allow_forking():
        status = _exit_status(arguments)
    sys.exit(status)


def _configure_process() -> None:
    """Change the settings that the command may change, since the process is its own. The library changes none."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, _terminate)
    # If the launcher ignores SIGCHLD we inherit that, and then could not wait for worker processes.
    if hasattr(signal, "SIGCHLD") and signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    warnings.filterwarnings("ignore", module="PIL")  # Pillow warns of odd EXIF data, which changes no result.
    # The evaluation has its own threads, and OpenBLAS's idle ones would spin on the same cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Readers create millions of objects without cycles, which the default threshold would scan again and again.
    # This saves a quarter of a run on 500,000 boxes in VOC XML.
    gc.set_threshold(2_000_000)


def _terminate(number: int, frame: FrameType | None) -> None:
    raise _Terminated


def _exit_status(arguments: list[str] | None) -> int:
    try:
        return int(app(arguments, prog_name="detect-eval", standalone_mode=False) or 0)
    except SystemExit:
        return 0  # click exits by itself after shell completion, and after --help into a closed pipe.
    except click.Abort as abort:
        return _SIGNAL_BASE + (signal.SIGTERM if isinstance(abort.__cause__, _Terminated) else signal.SIGINT)
    except click.ClickException as error:
        error.show(usage := io.StringIO())
        warn(usage.getvalue().rstrip())
    except InputError as error:
        warn(f"Error: {printable(error.with_flags)}")
    except MemoryError:
        warn("Error: The memory ran out. Free some, or save the predictions with a higher minimum score.")
    except Exception:
        warn(f"{traceback.format_exc()}\ndetect-eval crashed, and there is no result. Please report the lines above.")
        return _CRASHED
    return _BAD_INPUT
