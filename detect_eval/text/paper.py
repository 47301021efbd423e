"""Tables and text to paste into a paper, and the HTML that a notebook shows for a result."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from detect_eval.comparison import Comparison
from detect_eval.messages import InputError, counted, mention, separated, with_keywords
from detect_eval.metrics.matrix import ConfusionMatrix
from detect_eval.options.compare import ColumnKeywords, ColumnOptions
from detect_eval.options.declare import takes_options
from detect_eval.result import Result
from detect_eval.text.comparison import comparison_methods, verdicts
from detect_eval.text.comparison_tables import data_set_table, difference_table, model_table
from detect_eval.text.deployment import gate_lines, requested_lines, verbose_lines
from detect_eval.text.markup import Table, escaped, html, html_caption, html_cell, latex, markdown
from detect_eval.text.methods import result_methods
from detect_eval.text.tables import class_table
from detect_eval.text.words import decimal, printable

_MAX_NOTEBOOK_ROWS = 30
_MAX_CLASSES_IN_GRID = 25


@takes_options(ColumnOptions)
def latex_table(evaluated: Result | Comparison | Mapping[str, Any], **options: Unpack[ColumnKeywords]) -> str:
    """Return a LaTeX table (booktabs) with its caption and label.

    Parameters
    ----------
    evaluated : Result, Comparison or dict
        A result gives a row for each class. A comparison gives a row for each model, with the best values in bold.
        A dict from data set titles to comparisons, or to the folders they were saved in, puts those side by side.

    Returns
    -------
    str
    """
    return latex(_table(evaluated, options))


@takes_options(ColumnOptions)
def markdown_table(evaluated: Result | Comparison | Mapping[str, Any], **options: Unpack[ColumnKeywords]) -> str:
    """Return the same table as `latex_table`, in Markdown.

    Parameters
    ----------
    evaluated : Result, Comparison or dict
        As for `latex_table`.

    Returns
    -------
    str
    """
    return markdown(_table(evaluated, options))


def methods_sentence(evaluated: Result | Comparison) -> str:
    """Describe how the numbers were made, for a paper's methods section.

    Parameters
    ----------
    evaluated : Result or Comparison

    Returns
    -------
    str
        Plain text that states the version, the matching rule, the IoU, the threshold and the kind of AP.
    """
    return comparison_methods(evaluated) if isinstance(evaluated, Comparison) else result_methods(_result(evaluated))


def _table(evaluated: object, options: ColumnKeywords) -> Table:
    if isinstance(evaluated, Comparison):
        return model_table(evaluated, replace(evaluated.options, **ColumnOptions.converted(options, Path())))
    if isinstance(evaluated, Mapping) and evaluated:
        return data_set_table(evaluated, ColumnOptions.of(options))
    if options:
        given = separated(map(mention, options), " and ")
        raise InputError("Only the table of a comparison takes ", given, ".", code="option-without-effect")
    return class_table(_result(evaluated))


def _result(evaluated: object) -> Result:
    if not isinstance(evaluated, Result):
        raise InputError(
            f"Pass what `evaluate` or `compare` returned, not a {type(evaluated).__name__}.", code="wrong-type"
        )
    return evaluated


def result_html(result: Result) -> str:
    """Return the operating point, the class table and the notes. Of many classes it shows those with the lowest F1."""
    counts, mean = result.per_class, result.mean
    labels, left_out = None, []
    if len(result.classes) > _MAX_NOTEBOOK_ROWS:
        labels = np.lexsort((np.nan_to_num(counts.f1), counts.objects == 0))[:_MAX_NOTEBOOK_ROWS].tolist()
        left_out = [f"The {len(labels)} classes with the lowest F1, of {len(result.classes):,}. to_pandas() has all."]
    threshold = "none" if result.threshold is None else result.threshold
    headline = (
        f"<p><strong>Threshold {threshold}</strong> ({escaped(result.details.threshold_reason)}): "
        f"mean F1 {decimal(mean.f1)}, mean precision {decimal(mean.precision)}, "
        f"mean recall {decimal(mean.recall)}; mAP {decimal(result.map)}</p>"
    )
    lines = (*gate_lines(result), *requested_lines(result), *verbose_lines(result))
    details = "<br>".join(escaped(printable(with_keywords(line))) for line in lines)
    table = html(class_table(result, labels))
    return _block([headline, f"<p>{details}</p>" if details else "", table], left_out, result.notes)


def comparison_html(comparison: Comparison) -> str:
    """Return the models' scores, their gains over the baseline, the verdicts and the notes."""
    tables = model_table(comparison), difference_table(comparison)
    return _block(map(html, tables), map(with_keywords, verdicts(comparison)), comparison.notes)


def matrix_html(matrix: ConfusionMatrix) -> str:
    """Return the counts, shaded by their share of the column. Of many classes it lists the largest confusions."""
    point = "" if matrix.iou is None else f" at IoU {matrix.iou:g}"
    if matrix.threshold is not None:
        per_class = np.ndim(matrix.threshold) > 0
        point += f" and {'a threshold for each class' if per_class else f'threshold {matrix.threshold}'}"
    if len(matrix.classes) <= _MAX_CLASSES_IN_GRID:
        return _block([_grid(matrix, f"Counts{point}, shaded by their share of the column.")])
    table = Table(
        caption=f"The largest confusions among {counted(len(matrix.classes), 'class')}{point}. "
        "counts and cells() have the whole matrix.",
        header=["Ground truth", "Predicted", "Count"],
        body=[[str(c.truth), str(c.predicted), f"{c.boxes:,}"] for c in matrix.largest_confusions(_MAX_NOTEBOOK_ROWS)],
        left=2,
    )
    return _block([html(table)])


def _grid(matrix: ConfusionMatrix, caption: str) -> str:
    names, share = matrix.names, np.nan_to_num(matrix.normalised())

    def heading(index: int, align: str) -> str:
        return html_cell("th", names[index], align, "font-style:italic" if index == len(matrix.classes) else "")

    def count(row: int, column: int) -> str:
        text = "" if row == column == len(matrix.classes) else f"{matrix.counts[row, column]:,}"
        # A translucent shade suits light and dark themes.
        return html_cell("td", text, "center", f"background:rgba(0,114,178,{0.6 * share[row, column]:.2f})")

    indices = range(matrix.size)
    body = "".join(f"<tr>{heading(row, 'left')}{''.join(count(row, n) for n in indices)}</tr>" for row in indices)
    return (
        f"<table>{html_caption(caption)}<thead>"
        f'<tr><th></th><th colspan="{max(matrix.size, 1)}" style="text-align:center">Ground truth</th></tr>'
        f"<tr>{html_cell('th', 'Predicted', 'left')}{''.join(heading(n, 'center') for n in indices)}</tr>"
        f"</thead><tbody>{body}</tbody></table>"
    )


def _block(parts: Iterable[str], sentences: Iterable[str] = (), notes: Iterable[str] = ()) -> str:
    paragraphs = (f"<p>{escaped(text)}</p>" for text in (*sentences, *(f"Note: {note}" for note in notes)))
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join([*parts, *paragraphs])}</div>'
