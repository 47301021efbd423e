"""A template with its styles, script, data and pictures as one file, which opens offline and fetches nothing."""

import base64
import hashlib
import re
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import msgspec

from detect_eval.messages import Aside
from detect_eval.report.pictures import Wanted, picture_data
from detect_eval.text.markup import Best
from detect_eval.text.words import printable
from detect_eval.version import __version__

_STYLES = ("page.css", "pictures.css", "narrow.css")
_IMPORT = re.compile(r'^import [^;]+ from "\./(.+)";\n', re.MULTILINE)
# The folders of an absolute path, in a note that names a file.
_FOLDERS = re.compile(r"""(?<![^\s'"(=])(?:[A-Za-z]:|\\)?[/\\](?:[^\s/\\'"][^/\\'",;]*(?<!\s)[/\\])+""")


def rendered(
    page: str, words: dict[str, Any], data: dict[str, Any], wanted: Wanted, folder: Path | None, megabytes: float | None
) -> str:
    """`page` names a template and its script. `words` are for the one, and `data` for the other."""
    style, script = "".join(map(_asset, _STYLES)), _bundled(f"{page}.js", set())
    boxes = msgspec.json.encode(data)
    images, notes = picture_data(wanted, folder, megabytes, len(boxes))
    # The id tells a reviewer's marks on this run from those on another.
    more = msgspec.json.encode({"images": images, "id": hashlib.sha256(boxes).hexdigest()[:16]})
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["said"] = lambda text: printable(_FOLDERS.sub("", text))
    environment.tests |= {"aside": lambda note: isinstance(note, Aside), "best": lambda cell: isinstance(cell, Best)}
    return environment.get_template(f"{page}.html").render(
        words | {"notes": [*words["notes"], *notes]},
        # Only this script and these styles may run, and only pictures beside the page may load.
        policy=f"default-src 'none'; img-src data: file: 'self'; style-src {_hashed(style)}; "
        f"script-src {_hashed(script)}; base-uri 'none'; form-action 'none'",
        style=style,
        script=script,
        # With no "<", no name can end the element that holds it.
        data=(boxes[:-1] + b"," + more[1:]).replace(b"<", b"\\u003c").decode(),
        version=__version__,
    )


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
