"""Assemble report.html from the templates, styles and scripts in page/. It opens offline and fetches nothing."""

import base64
import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import msgspec

from detect_eval.messages import Text, with_flags
from detect_eval.plain import utf8
from detect_eval.text.markup import Best, Second
from detect_eval.text.words import printable
from detect_eval.version import __version__

_STYLES = ("page.css", "pictures.css", "narrow.css", "print.css")
_CELL_CLASSES: dict[type, str] = {Best: "best", Second: "second"}
_IMPORT = re.compile(r'^import [^;]+ from "\./(.+)";\n', re.MULTILINE)
# The folders of an absolute path. Names that start with "/m/" are Open Images' classes, not paths.
_FOLDERS = re.compile(r"""(?<![^\s'"(=])(?!/m/)(?:[A-Za-z]:|\\)?[/\\](?:[^\s/\\'"][^/\\'",;]*(?<!\s)[/\\])+""")


def render_page(name: str, context: dict[str, Any], data: dict[str, Any]) -> bytes:
    """Fill the template `name`.html with `context`, and embed the script `name`.js with the `data` that it reads."""
    style, script = "".join(map(_asset, _STYLES)), _bundle(f"{name}.js", set())
    html = (
        _environment()
        .get_template(f"{name}.html")
        .render(
            context,
            # Only this script and these styles may run, and only local pictures may load.
            policy=f"default-src 'none'; img-src data: file: 'self'; style-src {_policy_hash(style)}; "
            f"script-src {_policy_hash(script)}; base-uri 'none'; form-action 'none'",
            style=style,
            script=script,
            # Without any "<", a name in the data cannot close the element that holds it.
            data=msgspec.json.encode(data).replace(b"<", b"\\u003c").decode(),
            version=__version__,
        )
    )
    return utf8(html)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["shareable"] = shareable
    environment.filters["cell_class"] = lambda cell: _CELL_CLASSES.get(type(cell), "")
    return environment


def shareable(text: Text) -> str:
    """Return text for the page: without control characters, and with absolute paths shortened to the file name."""
    return printable(_FOLDERS.sub("", with_flags(text)))


def _asset(name: str) -> str:
    return files(__package__).joinpath("page", name).read_text("utf-8")


def _bundle(module: str, included: set[str]) -> str:
    """Join a module and all that it imports into one script. No two modules may therefore declare the same name."""
    if module in included:
        return ""
    included.add(module)
    source = _asset(module)
    imported = [_bundle(name, included) for name in _IMPORT.findall(source)]
    return "".join(imported) + re.sub(r"^export ", "", _IMPORT.sub("", source), flags=re.MULTILINE)


def _policy_hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
