"""report.html, for a run and for a comparison: one file that opens offline and fetches nothing."""

import base64
import hashlib
import math
import re
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import msgspec
import numpy as np

from detect_eval.arrays import Floats, Ints, concatenated_ranges, stable_order, take_or_fill
from detect_eval.comparison import Comparison
from detect_eval.comparison.models import common_image_indices
from detect_eval.data.dataset import Images
from detect_eval.explain.boxes import CORRECT, IGNORED, BoxTable, Changes
from detect_eval.explain.error_types import ERROR_TYPES
from detect_eval.explain.slices import OBJECT_SIZE
from detect_eval.messages import counted, warnings_first
from detect_eval.plain import utf8
from detect_eval.report.columns import RunColumns, packed
from detect_eval.report.pictures import PriorityBoxes, collect_pictures
from detect_eval.report.slider import Slider
from detect_eval.result import Result
from detect_eval.text import explanation as tables
from detect_eval.text.comparison import verdicts
from detect_eval.text.comparison_tables import difference_table, model_table
from detect_eval.text.deployment import detail_lines, opening, span
from detect_eval.text.markup import Best, Second
from detect_eval.text.methods import rules
from detect_eval.text.tables import background_name
from detect_eval.text.words import decimal, printable
from detect_eval.version import __version__

_MOST_SLICES = 31
_MOST_THRESHOLDS = 16
_WORST_IMAGES_AT_FIRST = 8
_RANKS: dict[type, str] = {Best: "best", Second: "second"}
_STYLES = ("page.css", "pictures.css", "narrow.css")
_IMPORT = re.compile(r'^import [^;]+ from "\./(.+)";\n', re.MULTILINE)
# The folders of an absolute path, in a note or a slice. Open Images calls its classes "/m/...".
_FOLDERS = re.compile(r"""(?<![^\s'"(=])(?!/m/)(?:[A-Za-z]:|\\)?[/\\](?:[^\s/\\'"][^/\\'",;]*(?<!\s)[/\\])+""")


def report_html(result: Result, folder: Path | None = None, embed_pictures: float | None = None) -> str:
    return report_files(result, folder or Path(), embed_pictures or 0)["report.html"].decode()


def changes_html(comparison: Comparison, folder: Path, embed_pictures: float | None = None) -> str:
    return comparison_report_files(comparison, folder, embed_pictures or 0)["report.html"].decode()


def report_files(result: Result, folder: Path, embed_pictures: float | None) -> dict[str, bytes]:
    """Return report.html and its pictures, by their paths in `folder`."""
    explanation, slider, per_class = result.explanation, Slider.of(result), result.details.class_thresholds
    images, columns = explanation._dataset.images, RunColumns.of(result, slider.thresholds)
    every_image, point = np.arange(len(images)), _point(result)
    data = {
        **_shared_data(result, every_image, len(images)),
        **slider.data(),
        "ownPoint": point,
        "runs": [columns.data(every_image)],
        "labelMistakes": packed(columns.indices(explanation.label_mistakes.prediction)),
    }
    by_class = [] if per_class is None else list(zip(result.classes, per_class.tolist(), strict=True))
    words = {
        "title": "Per-class thresholds" if by_class else point.partition(",")[0].capitalize(),
        "point": point,
        "reason": result.details.threshold_reason,
        "class_thresholds": by_class,
        "most_thresholds": _MOST_THRESHOLDS,
        "sentences": opening(result),
        "details": detail_lines(result),
        "figures": _figures(result),
        "lowest_score": slider.lowest_score,
        "conditions": f"At {point}; {rules(result)}.",
        "explanation": explanation,
        "error_types": tables.error_type_table(result),
        "largest_gain": max((kind.ap_gain for kind in explanation.error_types.values() if kind.ap_gain > 0), default=1),
        "slices": [tables.slice_table(division, _MOST_SLICES) for division in explanation.slices.values()],
        "no_rules": tables.NO_RULES,
        "notes": (*result.diagnostics, *explanation.diagnostics),
    }
    return _rendered("report", words, data, _wanted_errors(result), folder, embed_pictures)


def _point(result: Result) -> str:
    """Follows the word "at"."""
    if result.details.class_thresholds is not None:
        return "the per-class thresholds"
    return "no threshold, with every prediction kept" if result.threshold is None else f"threshold {result.threshold}"


def _figures(result: Result) -> list[tuple[str, str, str]]:
    """The headline numbers: name, value and small print."""
    uncertainty = result.deployment.uncertainty
    average = "mean" if uncertainty is None else uncertainty.average
    word, scores = ("Mean", result.mean) if average == "mean" else ("Pooled", result.micro)
    figures = []
    for key, name in (("f1", "F1"), ("precision", "precision"), ("recall", "recall")):
        interval = getattr(uncertainty, key, None)
        detail = "" if interval is None or math.isnan(interval.low) else f"95%: {span(interval.low, interval.high)}"
        figures.append((f"{word} {name}", decimal(getattr(scores, key)), detail))
    return [*figures, ("mAP", decimal(result.map), result.options.rules.iou_words)]


def _shared_data(result: Result, image_places: Ints, image_count: int) -> dict[str, Any]:
    measure, divisions = result.details.measure, dict(result.explanation.slices)
    sizes, slices = divisions.pop(OBJECT_SIZE, None), []
    for by, division in divisions.items():
        of_image = np.full(image_count, -1)
        of_image[image_places] = division.details.of_image
        values = [tables.NOT_GIVEN if value is None else _said(value) for value in division.values]
        slices.append({"by": printable(by), "values": values, "ofImage": packed(of_image)})
    return {
        "classes": list(map(printable, result.classes)),
        "background": background_name(result.classes),
        "errorTypes": ERROR_TYPES,
        "inPixels": result.explanation._dataset.in_pixels,
        "overlapName": measure.short,
        "skeleton": measure.skeleton,
        "radius": measure.radius,
        "sizes": sizes.values if sizes else (),
        "slices": slices,
    }


def _wanted_errors(result: Result) -> PriorityBoxes:
    """Cards at the top of their list come first, and a long list has more of them."""
    explanation = result.explanation
    boxes, dataset = explanation.boxes, explanation._dataset
    errors = boxes.take(~np.isin(boxes.outcome, (CORRECT, IGNORED))).by_score()
    cell = (errors.predicted.astype(np.int64) + 1) * (len(dataset.classes) + 1) + errors.truth + 1
    sizes = np.unique(cell, return_counts=True)[1]
    wait = np.empty(len(errors))
    wait[stable_order(cell)] = concatenated_ranges(np.ones_like(sizes), sizes) / np.sqrt(np.repeat(sizes, sizes))
    doubted = np.isin(errors.prediction, explanation.label_mistakes.prediction)
    wait[doubted] = np.minimum(wait[doubted], np.arange(1, doubted.sum() + 1) / 10)
    wait[np.isin(errors.image, explanation.worst_images.image[:_WORST_IMAGES_AT_FIRST])] = 0
    errors = errors.take(np.argsort(wait, kind="stable"))
    return PriorityBoxes(dataset.images, dataset.in_pixels, errors.image, _envelopes(errors))


def _envelopes(boxes: BoxTable) -> Floats:
    predicted = take_or_fill(boxes._dataset.predictions.box, boxes.prediction, np.nan)
    return np.where(np.isnan(predicted), take_or_fill(boxes._dataset.objects.box, boxes.object, np.nan), predicted)


def comparison_report_files(comparison: Comparison, folder: Path, embed_pictures: float | None) -> dict[str, bytes]:
    """What each model fixed and broke, against the first. Every result must have its boxes."""
    results, baseline = comparison.results, comparison.baseline
    datasets = [result.explanation._dataset for result in results.values()]
    indices = common_image_indices(datasets)
    images = _all_images([dataset.images for dataset in datasets], indices)
    runs, wanted = [], []
    for (name, result), dataset, own_places in zip(results.items(), datasets, indices, strict=True):
        columns = RunColumns.of(result, np.atleast_2d(result.details.choice.effective_threshold), kept_only=True)
        runs.append({"name": printable(name), "point": _point(result), **columns.data(own_places)})
        if len(runs) == 1:
            first = columns
            continue
        changes = Changes.of(baseline.explanation.boxes, result.explanation.boxes, indices[0], own_places)
        runs[-1]["changes"] = {
            "found": dict(zip(("before", "after"), map(packed, changes.found), strict=True)),
            "lost": dict(zip(("before", "after"), map(packed, changes.lost), strict=True)),
            "removed": packed(first.indices(changes.removed)),
            "added": packed(columns.indices(changes.added)),
        }
        lists = [
            (own_places, dataset.objects.take(changes.lost[1])),
            (own_places, dataset.predictions.take(changes.added)),
            (own_places, dataset.objects.take(changes.found[1])),
            (indices[0], datasets[0].predictions.take(changes.removed)),
        ]
        wanted += [(np.arange(len(rows)), numbers.take(rows.image), rows.box) for numbers, rows in lists]
    rank, image, box = map(np.concatenate, zip(*wanted, strict=True))
    order, names = stable_order(rank), comparison.names
    words = {
        "title": f"{names[1] if len(names) == 2 else counted(len(names) - 1, 'model')} against {names[0]}",
        "models": names,
        "has_seeds": comparison.has_seeds,
        "verdicts": verdicts(comparison),
        "tables": [model_table(comparison), difference_table(comparison)],
        "conditions": f"{counted(len(images), 'image')}, {counted(int(baseline.details.object_counts.sum()), 'object')}; "
        f"{rules(baseline)}.",
        "notes": comparison.diagnostics,
    }
    data = _shared_data(baseline, indices[0], len(images)) | {"runs": runs}
    wanted_changes = PriorityBoxes(images, datasets[0].in_pixels, image[order], box[order])
    return _rendered("comparison", words, data, wanted_changes, folder, embed_pictures)


def _all_images(parts: list[Images], indices: list[Ints]) -> Images:
    """Models can differ in their images, where the ground truth does not list those without objects."""
    _, first = np.unique(np.concatenate(indices), return_index=True)
    names = np.array([name for part in parts for name in part.names], object).take(first).tolist()
    sizes = np.concatenate([part.sizes for part in parts])[first]
    return replace(parts[0], ids=names, names=names, sizes=sizes, fields={})


def _rendered(
    page: str, words: dict[str, Any], data: dict[str, Any], wanted: PriorityBoxes, folder: Path, megabytes: float | None
) -> dict[str, bytes]:
    """`page` names a template and its script. `words` are for the one, and `data` for the other."""
    style, script = "".join(map(_asset, _STYLES)), _bundled(f"{page}.js", set())
    boxes = msgspec.json.encode(data)
    pictures = collect_pictures(wanted, folder, megabytes)
    # The id tells a reviewer's marks on this run from those on another.
    more = msgspec.json.encode({"images": pictures.data, "id": hashlib.sha256(boxes).hexdigest()[:16]})
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["said"] = _said
    environment.filters["rank"] = lambda cell: _RANKS.get(type(cell), "")
    environment.tests["aside"] = lambda note: note.level == "info"
    html = environment.get_template(f"{page}.html").render(
        words | {"notes": warnings_first([*words["notes"], *pictures.notes])},
        # Only this script and these styles may run, and only pictures beside the page may load.
        policy=f"default-src 'none'; img-src data: file: 'self'; style-src {_hashed(style)}; "
        f"script-src {_hashed(script)}; base-uri 'none'; form-action 'none'",
        style=style,
        script=script,
        # With no "<", no name can end the element that holds it.
        data=(boxes[:-1] + b"," + more[1:]).replace(b"<", b"\\u003c").decode(),
        version=__version__,
    )
    return {"report.html": utf8(html), **pictures.files}


def _said(text: str) -> str:
    return printable(_FOLDERS.sub("", text))


def _asset(name: str) -> str:
    return files(__package__).joinpath("page", name).read_text("utf-8")


def _bundled(module: str, included: set[str]) -> str:
    """A module after all that it imports, as one script. So no two modules may declare the same name."""
    if module in included:
        return ""
    included.add(module)
    source = _asset(module)
    imported = [_bundled(name, included) for name in _IMPORT.findall(source)]
    return "".join(imported) + re.sub(r"^export ", "", _IMPORT.sub("", source), flags=re.MULTILINE)


def _hashed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
