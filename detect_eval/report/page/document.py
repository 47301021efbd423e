"""Put the template, the styles, the scripts and the data together."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

import jinja2
import msgspec

from detect_eval.explain.stops import Stops
from detect_eval.report import explanation_tables as tables
from detect_eval.report.page.gallery import Gallery
from detect_eval.report.page.headline import headline
from detect_eval.report.page.slider import slider_data
from detect_eval.report.text import printable
from detect_eval.result import Result
from detect_eval.version import __version__

_SCRIPTS = ("common.js", "cards.js", "matrix.js", "curve.js", "classes.js", "main.js")
_MOST_SLICES = 31
_MOST_DATA_BYTES = 9_300_000


def report_html(result: Result) -> str:
    explanation = result.explanation
    stops = Stops.of(result.matching, result.threshold, result.choice.per_class)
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
    return files(__package__).joinpath(name).read_text("utf-8")


def _hashed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _json_for_script(data: dict[str, Any]) -> str:
    """With no "<", no name can end the element that holds it."""
    return msgspec.json.encode(data).replace(b"<", b"\\u003c").decode()
