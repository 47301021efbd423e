"""What goes into report.html, for one run and for a comparison."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Ints, concatenated_ranges, stable_order, take_or_fill
from detect_eval.comparison import Comparison
from detect_eval.comparison.models import common_image_indices
from detect_eval.data.dataset import Images
from detect_eval.explain.boxes import CORRECT, IGNORED, Changes
from detect_eval.explain.error_types import ERROR_TYPES, MISSED
from detect_eval.explain.slices import OBJECT_SIZE
from detect_eval.messages import Note, counted, warnings_first
from detect_eval.metrics.matrix import background_name
from detect_eval.report.columns import RunColumns, dataset_of, packed
from detect_eval.report.comparison_summary import class_f1_table, headline, shown_run_names
from detect_eval.report.pictures import Pictures, PriorityBoxes, collect_pictures
from detect_eval.report.rendering import render_page, shareable
from detect_eval.report.slider import Slider
from detect_eval.result import Result
from detect_eval.text.comparison import comparison_gate_lines, verdicts
from detect_eval.text.comparison_tables import difference_table, model_table
from detect_eval.text.deployment import gate_lines, requested_lines, span, verbose_lines
from detect_eval.text.explanation import NO_RULES, NOT_GIVEN, error_type_table, slice_table
from detect_eval.text.methods import rules
from detect_eval.text.words import decimal, printable

# The page holds this many predictions by descending score, and any others that are kept or match an object.
MAX_PREDICTIONS = 600_000
# A comparison has no slider, so there the predictions under the threshold are only an optional layer of the viewer.
MAX_PREDICTIONS_PER_COMPARED_MODEL = 50_000

_MAX_SLICES = 31
_WORST_IMAGES_AT_FIRST = 8
# The images of this many label mistakes are copied for each step down the lists of the matrix's cells.
_LABEL_MISTAKES_PER_STEP = 10


def report_files(result: Result, folder: Path, embed_pictures: float | None) -> dict[str, bytes]:
    """Return a run's report.html and its copies of images, by their paths in `folder`.

    With `embed_pictures`, up to that many megabytes of copies go into the page instead.
    """
    dataset, slider = dataset_of(result), Slider.of(result)
    every_image = np.arange(len(dataset.images))
    columns = RunColumns.of(result, slider.thresholds, MAX_PREDICTIONS)
    data = {
        **_shared_data(result, every_image, len(every_image)),
        **slider.data(),
        "ownPoint": _operating_point(result),
        "runs": [columns.data(every_image, len(every_image))],
        "labelMistakes": packed(columns.indices(result.explanation.label_mistakes.prediction)),
    }
    pictures = collect_pictures(_errors_by_priority(result), folder, embed_pictures)
    notes = (*result.diagnostics, *result.explanation.diagnostics)
    return _files("report", _run_context(result, slider), data, notes, pictures)


def _run_context(result: Result, slider: Slider) -> dict[str, Any]:
    """Return the variables of the template report.html."""
    explanation, point, thresholds = result.explanation, _operating_point(result), result.details.class_thresholds
    boxes, intervals = explanation.boxes, result.deployment.intervals
    tiles = []
    for key, name in (("f1", "F1"), ("precision", "precision"), ("recall", "recall")):
        interval = getattr(intervals, key)
        value = getattr(getattr(result, result.options.average), key)
        detail = "" if math.isnan(interval.low) else f"95% CI {span(interval.low, interval.high)}"
        tiles.append((key, f"{result.options.average.capitalize()} {name}", decimal(value), detail))
    return {
        "title": point.partition(",")[0].capitalize() if thresholds is None else "Per-class thresholds",
        "point": point,
        "reason": result.details.threshold_reason,
        "class_thresholds": [] if thresholds is None else list(zip(result.classes, thresholds.tolist(), strict=True)),
        "gate": gate_lines(result),
        "passed": not result.deployment.failures,
        "requested": requested_lines(result),
        "details": verbose_lines(result),
        "average": result.options.average,
        "tiles": [*tiles, ("map", "mAP", decimal(result.map), result.options.rules.iou_words)],
        "lowest_score": slider.lowest_score,
        "conditions": f"{counted(result.details.image_count, 'image')}; {rules(result)}.",
        "explanation": explanation,
        "error_types": error_type_table(result),
        "found_at_lower_threshold": np.count_nonzero((boxes.error == MISSED) & ~np.isnan(boxes.found_at)),
        "largest_gain": max((kind.ap_gain for kind in explanation.error_types.values() if kind.ap_gain > 0), default=1),
        "slices": [slice_table(slices, _MAX_SLICES) for slices in explanation.slices.values()],
        "no_rules": NO_RULES,
    }


def _operating_point(result: Result) -> str:
    """Return the operating point in words that can follow "at"."""
    if result.details.class_thresholds is not None:
        return "the per-class thresholds"
    return "no threshold, with every prediction kept" if result.threshold is None else f"threshold {result.threshold}"


def _errors_by_priority(result: Result) -> PriorityBoxes:
    """Order a run's errors by how soon a reader is likely to see them."""
    explanation, dataset = result.explanation, dataset_of(result)
    errors = explanation.boxes.take(~np.isin(explanation.boxes.outcome, (CORRECT, IGNORED))).by_score()
    # An error's step is its position in its cell's list. Large cells are opened more often, so their steps are smaller.
    cell = (errors.predicted.astype(np.int64) + 1) * (len(dataset.classes) + 1) + errors.truth + 1
    cell_sizes = np.unique(cell, return_counts=True)[1]
    position = concatenated_ranges(np.ones_like(cell_sizes), cell_sizes)
    step = np.empty(len(errors))
    step[stable_order(cell)] = position / np.sqrt(np.repeat(cell_sizes, cell_sizes))
    is_mistake = np.isin(errors.prediction, explanation.label_mistakes.prediction)
    step[is_mistake] = np.minimum(step[is_mistake], np.arange(1, is_mistake.sum() + 1) / _LABEL_MISTAKES_PER_STEP)
    step[np.isin(errors.image, explanation.worst_images.image[:_WORST_IMAGES_AT_FIRST])] = 0

    errors = errors.take(np.argsort(step, kind="stable"))
    predicted = take_or_fill(dataset.predictions.box, errors.prediction, np.nan)
    box = np.where(np.isnan(predicted), take_or_fill(dataset.objects.box, errors.object, np.nan), predicted)
    return PriorityBoxes(dataset.images, dataset.in_pixels, errors.image, box)


def comparison_report_files(comparison: Comparison, folder: Path, embed_pictures: float | None) -> dict[str, bytes]:
    """Return the same files as `report_files` for a comparison: what each model fixed and broke, against the first."""
    results = list(comparison.results.values())
    datasets = list(map(dataset_of, results))
    image_indices = common_image_indices(datasets)
    images = _all_images([dataset.images for dataset in datasets], image_indices)
    columns = [
        RunColumns.of(run, np.atleast_2d(run.details.choice.effective_threshold), MAX_PREDICTIONS_PER_COMPARED_MODEL)
        for run in results
    ]
    runs = [
        {
            "name": printable(name),
            "point": _operating_point(run_columns.result),
            **run_columns.data(indices, len(images)),
        }
        for name, run_columns, indices in zip(shown_run_names(comparison), columns, image_indices, strict=True)
    ]
    changed_boxes = []
    for model in range(1, len(results)):
        old, new, dataset = results[0].explanation.boxes, results[model].explanation.boxes, datasets[model]
        changes = Changes.of(old, new, image_indices[0], image_indices[model])
        runs[model]["changes"] = {
            "found": {"before": packed(changes.found[0]), "after": packed(changes.found[1])},
            "lost": {"before": packed(changes.lost[0]), "after": packed(changes.lost[1])},
            "removed": packed(columns[0].indices(changes.removed)),
            "added": packed(columns[model].indices(changes.added)),
        }
        for indices, rows in (
            (image_indices[model], dataset.objects.take(changes.lost[1])),
            (image_indices[model], dataset.predictions.take(changes.added)),
            (image_indices[model], dataset.objects.take(changes.found[1])),
            (image_indices[0], datasets[0].predictions.take(changes.removed)),
        ):
            changed_boxes.append((np.arange(len(rows)), indices.take(rows.image), rows.box))

    # The top of every list is copied first.
    position, image, box = map(np.concatenate, zip(*changed_boxes, strict=True))
    order = stable_order(position)
    priority = PriorityBoxes(images, datasets[0].in_pixels, image[order], box[order])
    data = _shared_data(comparison.baseline, image_indices[0], len(images)) | {"runs": runs}
    pictures = collect_pictures(priority, folder, embed_pictures)
    return _files("comparison", _comparison_context(comparison), data, comparison.diagnostics, pictures)


def _comparison_context(comparison: Comparison) -> dict[str, Any]:
    """Return the variables of the template comparison.html."""
    names, baseline = comparison.names, comparison.baseline
    objects = counted(int(baseline.details.object_counts.sum()), "object")
    return {
        "title": f"{names[1] if len(names) == 2 else counted(len(names) - 1, 'model')} against {names[0]}",
        "models": names,
        "shown_runs": shown_run_names(comparison),
        "has_seeds": comparison.has_seeds,
        "gate": comparison_gate_lines(comparison),
        "passed": not comparison.failures,
        "headlines": [headline(pair, comparison.options.percent) for pair in comparison.against_baseline],
        "verdicts": verdicts(comparison),
        "tables": [model_table(comparison), difference_table(comparison)],
        "class_tables": [class_f1_table(comparison, pair) for pair in comparison.against_baseline],
        "conditions": f"{counted(comparison.image_count, 'image')}, {objects}; {rules(baseline)}.",
    }


def _all_images(parts: list[Images], indices: list[Ints]) -> Images:
    """Merge the models' images. They can differ if the ground truth does not list the images without objects."""
    _, first = np.unique(np.concatenate(indices), return_index=True)
    names = np.array([name for part in parts for name in part.names], object).take(first).tolist()
    sizes = np.concatenate([part.sizes for part in parts])[first]
    return replace(parts[0], ids=names, names=names, sizes=sizes, fields={})


def _shared_data(result: Result, image_indices: Ints, image_count: int) -> dict[str, Any]:
    """Return what the scripts of both pages read. `image_indices` maps the result's images to page indices."""
    measure, by_image = result.details.measure, dict(result.explanation.slices)
    by_size, image_slices = by_image.pop(OBJECT_SIZE, None), []
    for by, slices in by_image.items():
        of_image = np.full(image_count, -1)
        of_image[image_indices] = slices.details.of_image
        values = [NOT_GIVEN if value is None else shareable(value) for value in slices.values]
        image_slices.append({"by": printable(by), "values": values, "ofImage": packed(of_image)})
    return {
        "classes": list(map(printable, result.classes)),
        "background": background_name(result.classes),
        "errorTypes": ERROR_TYPES,
        "inPixels": dataset_of(result).in_pixels,
        "overlapName": measure.short,
        "skeleton": measure.skeleton,
        "radius": measure.radius,
        "sizes": by_size.values if by_size else (),
        "slices": image_slices,
    }


def _files(
    page: str, context: dict[str, Any], data: dict[str, Any], notes: Iterable[Note], pictures: Pictures
) -> dict[str, bytes]:
    # The browser stores a reviewer's marks under this id. It depends only on the image names, so that the marks
    # outlast a new run with other options, another model or corrected labels.
    data_set_id = hashlib.sha256(msgspec.json.encode(sorted(pictures.data["names"]))).hexdigest()[:16]
    context = context | {"notes": warnings_first([*notes, *pictures.notes])}
    html = render_page(page, context, data | {"images": pictures.data, "dataSetId": data_set_id})
    return {"report.html": html, **pictures.files}
