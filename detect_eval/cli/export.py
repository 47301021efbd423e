"""`detect-eval export`: print stored thresholds as another system's configuration."""

from pathlib import Path

import click

from detect_eval.cli.flags import ANY_PATH
from detect_eval.cli.terminal import show, warn
from detect_eval.text.words import printable


@click.command(short_help="Print stored thresholds for DeepStream, Frigate or Python.")
@click.argument("thresholds", type=ANY_PATH, metavar="THRESHOLDS.json")
@click.option(
    "--to",
    "system",
    type=click.Choice(["deepstream", "frigate", "python"], case_sensitive=False),
    required=True,
    help="The system that will apply them. `python` is a function with no imports.",
)
@click.option(
    "--classes",
    type=ANY_PATH,
    metavar="FILE",
    help="The model's class list: a data.yaml, a config.json or one name per line. Needed for per-class thresholds "
    "that were not chosen on the model's own class numbers.",
)
def export(thresholds: Path, system: str, classes: Path | None) -> None:
    """Print the thresholds as the configuration of the system that runs the model. Warnings go to standard error."""
    from detect_eval.formats.class_names import class_names
    from detect_eval.text.export import export as exported
    from detect_eval.thresholds.stored import read_thresholds

    configuration = exported(read_thresholds(thresholds), system, None if classes is None else class_names(classes))
    show(configuration.text)
    for note in configuration.notes:
        warn(f"Warning: {printable(note.with_flags)}")
