"""report.html: one file that opens offline. Python computes every number; the script only shows them."""

import base64
import hashlib
import math
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import jinja2
import msgspec

from detect_eval.messages import counted
from detect_eval.report.gallery import Gallery
from detect_eval.report.slider import Stops, slider_data
from detect_eval.result import Result
from detect_eval.text import explanation as tables
from detect_eval.text.methods import rules
from detect_eval.text.summary import what_to_deploy
from detect_eval.text.words import decimal, printable
from detect_eval.thresholds.objectives import FBeta
from detect_eval.thresholds.uncertainty import Interval
from detect_eval.version import __version__

_SCRIPTS = ("common.js", "cards.js", "matrix.js", "curve.js", "classes.js", "main.js")
_MOST_SLICES = 31
_MOST_DATA_BYTES = 9_300_000


def report_html(result: Result) -> str:
    explanation = result.explanation
    stops = Stops.of(result._matching, result.threshold, result._choice.per_class)
    opening = headline(result)
    numbers = slider_data(result, stops) | {"ownPoint": opening.point}
    gallery = Gallery.of(explanation, stops, _MOST_DATA_BYTES - len(msgspec.json.encode(numbers)))
    style, script = _asset("report.css"), "\n".join(['"use strict";', *map(_asset, _SCRIPTS)])
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["printable"] = printable
    return environment.from_string(_asset("report.html")).render(
        # Only this script and these styles may run, and nothing may be fetched.
        policy=f"default-src 'none'; img-src data:; style-src {_hashed(style)}; script-src {_hashed(script)}; "
        "base-uri 'none'; form-action 'none'",
        style=style,
        script=script,
        data=_json_for_script(numbers | gallery.data),
        headline=opening,
        explanation=explanation,
        error_types=tables.error_type_table(result),
        largest_gain=max((kind.ap_gain for kind in explanation.error_types.values() if kind.ap_gain > 0), default=1),
        slices=[tables.slice_table(division, _MOST_SLICES) for division in explanation.slices.values()],
        no_rules=tables.NO_RULES,
        notes=(*result.notes, *explanation.notes, *gallery.notes),
        version=__version__,
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath("page", name).read_text("utf-8")


def _hashed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _json_for_script(data: dict[str, Any]) -> str:
    """With no "<", no name can end the element that holds it."""
    return msgspec.json.encode(data).replace(b"<", b"\\u003c").decode()


@dataclass(frozen=True)
class Figure:
    name: str
    value: str
    detail: str


@dataclass(frozen=True)
class Headline:
    title: str
    point: str
    """Ends the words "at ..."."""
    reason: str
    expectations: list[str]
    failures: tuple[str, ...]
    figures: list[Figure]
    conditions: str


def headline(result: Result) -> Headline:
    if result._choice.per_class is not None:
        title, point = "Per-class thresholds", "the per-class thresholds"
    elif result.threshold is None:
        title, point = "No threshold", "no threshold, with every prediction kept"
    else:
        title, point = f"Threshold {result.threshold}", f"threshold {result.threshold}"
    return Headline(
        title=title,
        point=point,
        reason=result._choice.reason,
        expectations=_expectations(result),
        failures=result.deployment.failures,
        figures=_figures(result),
        conditions=f"{counted(result._matching.image_count, 'image')}, "
        f"{counted(int(result._ranking.objects.sum()), 'object')}, {counted(len(result._ranking), 'prediction')}; "
        f"{rules(result)}.",
    )


def _figures(result: Result) -> list[Figure]:
    uncertainty = result.deployment.uncertainty
    average = "mean" if uncertainty is None else uncertainty.average
    scores = result.mean if average == "mean" else result.micro
    figures = [
        Figure(f"{average.capitalize()} {name}", decimal(getattr(scores, key)), _range(getattr(uncertainty, key, None)))
        for key, name in (("f1", "F1"), ("precision", "precision"), ("recall", "recall"))
    ]
    return [*figures, Figure("mAP", decimal(result.map), result.options.rules.iou_words)]


def _range(interval: Interval | None) -> str:
    if interval is None or math.isnan(interval.low):
        return ""
    return f"95%: {decimal(interval.low)} to {decimal(interval.high)}"


def _expectations(result: Result) -> list[str]:
    pooled, uncertainty = result.per_class.pooled, result.deployment.uncertainty
    sentences = [
        f"It finds {int(pooled.tp):,} of {counted(int(pooled.objects), 'object')}, and "
        f"{int(pooled.fp):,} of its {counted(int(pooled.tp + pooled.fp), 'prediction')} "
        f"{'is' if pooled.fp == 1 else 'are'} wrong."
    ]
    if verdict := result.deployment.per_class_verdict:
        sentences.append(f"Deploy {what_to_deploy(result, verdict)}.")
    if uncertainty is None:
        return sentences
    if result._choice.tuned and not math.isnan(expected := uncertainty.cross_validated_f1):
        sentences.append(f"On new images of this kind, expect {uncertainty.average} F1 near {decimal(expected)}.")
    if not math.isnan((flat := uncertainty.near_best).low):
        goal = FBeta(result.options.beta, uncertainty.average).name
        sentences.append(f"A single threshold from {flat.low} to {flat.high} is within 1% of the best {goal}.")
    return sentences
