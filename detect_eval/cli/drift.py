"""`detect-eval drift`: check unlabelled predictions against the validation scores."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from detect_eval.cli.apply import reading_flags, refuse_overwriting
from detect_eval.cli.flags import ANY_PATH
from detect_eval.cli.terminal import console, show, verdict
from detect_eval.messages import counted
from detect_eval.options.reading import ReadingOptions
from detect_eval.text.console import paragraphs
from detect_eval.text.words import decimal, padded, printable

if TYPE_CHECKING:
    from detect_eval.thresholds.drift import ClassDrift, Drift

_MAX_REASONS = 5
_LEGEND = "Shift is the Kolmogorov-Smirnov distance from the validation scores. Over the limit it is drift."
_BLIND_SPOT = "Objects that the model misses without any prediction cannot be seen here. Only new labels show those."


@click.command(short_help="Check without labels whether the scores have moved.")
@click.argument("thresholds", type=ANY_PATH, metavar="THRESHOLDS.json")
@click.argument("predictions", type=ANY_PATH)
@click.option("-o", "--output", type=ANY_PATH, help="Draw both score distributions in this .png, .pdf or .svg file.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option(
    "--image-count",
    type=click.IntRange(1, 10**8),
    metavar="N",
    help="The number of images, if some have no prediction.",
)
@reading_flags
def drift(
    thresholds: Path,
    predictions: Path,
    output: Path | None,
    as_json: bool,
    image_count: int | None,
    **reading: str | None,
) -> int:
    """Check whether unlabelled predictions still score like those that the thresholds were chosen on.

    The status is 1 if the scores have moved by much, and by more than noise. Give the predictions as they are before
    the threshold is applied.
    """
    from detect_eval.filtering import scores_to_check
    from detect_eval.formats import load_predictions
    from detect_eval.thresholds.drift import compare_scores, of_evaluated_classes, reference_of
    from detect_eval.thresholds.stored import read_thresholds

    stored = read_thresholds(thresholds)
    reference = reference_of(stored, str(thresholds))
    new, notes = scores_to_check(load_predictions(predictions, ReadingOptions.of(reading)), stored, image_count)
    found = compare_scores(stored, new, notes)
    if output:
        from detect_eval.plots.drift import score_distributions
        from detect_eval.plots.saving import save

        refuse_overwriting(output, [thresholds, predictions])
        save(score_distributions(found, reference, of_evaluated_classes(new, stored).score), output)
    show(found.to_dict() if as_json else _summary(found, output))
    return verdict(found.reasons)


def _summary(found: "Drift", output: Path | None) -> str:
    terminal = console()
    data = f"{counted(found.predictions, 'prediction')} in {counted(found.images, 'image')}"
    if found.drifted:
        lines = [f"FAIL: the scores have moved ({data}). Choose the threshold again.", *found.reasons[:_MAX_REASONS]]
    elif found.overall.shift is None:
        lines = [f"No verdict: {data} are too few to compare."]
    else:
        lines = [f"PASS: the scores are like the validation set's ({data})."]
    header = ["Class", "Threshold", "Kept per image", "In validation", "Shift", "Limit", ""]
    rows = [header, *(_row(name, own) for name, own in (*found.classes.items(), ("all classes", found.overall)))]
    return paragraphs(
        [
            terminal.verdict(lines, passed=not found.drifted),
            ["  ".join(row).rstrip() for row in padded(rows, left=1)],
            [*terminal.warnings(found.diagnostics), *terminal.infos(found.diagnostics)],
            [_LEGEND] if found.drifted else [_LEGEND, _BLIND_SPOT],
            [terminal.text(f"Wrote {output}")] if output else [],
        ]
    )


def _row(name: str, own: "ClassDrift") -> list[str]:
    shift = own.shift
    return [
        printable(name),
        f"{own.threshold:g}",
        decimal(own.kept_per_image, 2),
        decimal(own.stored_kept_per_image, 2),
        decimal(shift.distance if shift else None, 2),
        decimal(shift.limit if shift else None, 2),
        shift.direction if shift and shift.drifted else "",
    ]
