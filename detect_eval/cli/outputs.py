"""What `run` and `compare` say about their output options and the files that they wrote."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from detect_eval.cli.terminal import warn
from detect_eval.options.declare import flag_name
from detect_eval.options.output import FigureOptions
from detect_eval.options.run import RunOptions
from detect_eval.text.words import printable
from detect_eval.writing import PICTURES

if TYPE_CHECKING:
    from detect_eval.options.compare import CompareOptions


def check_output_options(options: "RunOptions | CompareOptions", usual_figures: Mapping[str, Sequence[str]]) -> None:
    """Check the output options before the work starts.

    Those without effect only get a warning, since one configuration file may serve runs with and without -o.
    """
    options.figure_names(usual_figures)
    if options.json and options.verbose:
        warn(f"Warning: {flag_name('json')} always prints everything, so {flag_name('verbose')} has no effect.")
    defaults = vars(FigureOptions())
    changed = [name for name, default in defaults.items() if getattr(options, name) != default]
    if changed and not options.output:
        flags = ", ".join(flag_name(name) for name in changed if name != "figure_formats" or not options.all_outputs)
        warn(f"Warning: Without -o nothing is written, so these have no effect: {flags}.")


def with_next_step(summary: str, written: Sequence[Path]) -> str:
    """Return the summary with a last line that says what was written, or how to get files."""
    if not written:
        return f"{summary}\nFor the figures, and a report that shows every error, add -o FOLDER."
    folder = written[0].parent
    line = f"Wrote {folder}{os.sep}"
    if any(path.parent == folder / PICTURES for path in written):
        line += f", with copies of your images in {folder / PICTURES}{os.sep}"
    line += f". Open {folder / 'report.html'}" if folder / "report.html" in written else "."
    return f"{summary}\n{printable(line)}"
