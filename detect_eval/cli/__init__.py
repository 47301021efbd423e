"""The `detect-eval` command."""

import io
import sys
from typing import Annotated

import typer

from detect_eval.cli.apply import apply
from detect_eval.cli.compare import compare
from detect_eval.cli.flags import GroupedHelp
from detect_eval.cli.run import run
from detect_eval.errors import InputError
from detect_eval.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for command in (run, compare, apply):
    app.command(cls=GroupedHelp, short_help=command.__doc__)(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"detect-eval {__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Evaluate object detectors: confusion matrix, F1 curves, mAP and the threshold to deploy."""


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 when done, 1 when a requirement is not met, and 2 on bad input or usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="detect-eval")
    except InputError as error:
        from detect_eval.report.text import printable

        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
