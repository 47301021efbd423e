"""Write options.md and api.md from the options' declarations and the docstrings: `python -m docs.make_reference`."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import click

import detect_eval as de
from detect_eval.cli import app

GENERATED = "<!-- Written by docs/make_reference.py. Change the source, and run that. -->\n"
DEFINITION_SECTIONS = ("Parameters", "Attributes", "Returns", "Yields", "Raises")


def options_page() -> Iterator[str]:
    yield "# Options\n"
    yield "Each flag of `run` and `compare` is also a key of the [configuration file](command.md#a-configuration-file),"
    yield "and a keyword in Python: `--min-precision 0.9` is `min_precision=0.9`.\n"
    described = set()
    context = click.Context(app)
    for name in app.list_commands(context):
        command = app.get_command(context, name)
        yield f"## detect-eval {name}\n\n{inspect.cleandoc(command.help)}\n"
        sections, shared = {}, []
        for flag in (flag for flag in command.params if isinstance(flag, click.Option)):
            words = " ".join([", ".join(flag.opts), flag.metavar or ""]).strip()
            if (words, flag.help) in described:
                shared.append(f"`{flag.opts[0]}`")
            else:
                heading = getattr(command, "headings", {}).get(flag.name, "Options")
                sections.setdefault(heading, []).append(row(f"`{words}`", flag.help))
                described.add((words, flag.help))
        for heading, rows in sections.items():
            yield "\n".join([f"| {heading} | |", "|---|---|", *rows, ""])
        if shared:
            yield textwrap.fill(f"As above: {', '.join(shared)}.", 120, break_on_hyphens=False) + "\n"


def api_page() -> Iterator[str]:
    yield "# Python reference\n"
    yield "Everything here is in `detect_eval`, which the manual imports as `de`."
    yield "`**options` stands for the [options](options.md) as keywords; `help()` lists those that a function takes,"
    yield "and the parameters of each method.\n"
    named = {name: getattr(de, name) for name in sorted(de.__all__)}
    for heading, chosen in {
        "Functions": {name: item for name, item in named.items() if inspect.isfunction(item)},
        "Figures": {f"plots.{name}": getattr(de.plots, name) for name in de.plots.__all__},
        "Classes": {name: item for name, item in named.items() if inspect.isclass(item)},
    }.items():
        yield f"## {heading}\n"
        for name, item in chosen.items():
            yield f"### {name}\n"
            if inspect.isfunction(item):
                yield f"`{name}{parameters(item)}`\n"
            yield prose(item.__doc__) + "\n"
            if inspect.isclass(item) and (rows := [row(*member) for member in members(item).items()]):
                yield "\n".join(["| | |", "|---|---|", *rows, ""])


def row(name: str, text: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "&#124;") for cell in (code(name), text)) + " |"


def code(name: str) -> str:
    """A bar would end the cell, and Markdown's flavours escape it differently between backticks."""
    return name.replace("|", "`, `")


def parameters(function) -> str:
    written = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0].args
    for argument in ast.walk(written):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return f"({re.sub('^(self|cls)(, )?', '', ast.unparse(written))})"


def prose(docstring: str | None) -> str:
    """Return a numpydoc docstring as Markdown, without the options that `takes_options` appends."""
    text = inspect.cleandoc(docstring or "").partition("\n\nOther Parameters\n---")[0]
    introduction, *sections = re.split(r"\n\n(\w[\w ]*)\n-{3,}\n", text)
    parts = [introduction]
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        parts += [f"**{heading}**", definitions(body) if heading in DEFINITION_SECTIONS else body]
    text = "\n\n".join(parts)
    return re.sub(r"^>>> .*?(?=\n\n|\Z)", lambda found: f"```pycon\n{found[0]}\n```", text, flags=re.M | re.S)


def definitions(body: str) -> str:
    """Return entries of the form "name : type", each above its indented description, as a list."""
    items = []
    for entry in re.split(r"\n+(?=\S)", body):
        term, _, description = entry.partition("\n")
        name, _, kind = term.partition(" : ")
        label = f"`{name}` ({kind})" if kind else f"`{name}`"
        items.append(f"- {label}: {' '.join(description.split())}".removesuffix(": "))
    return "\n".join(items)


def members(kind: type) -> dict[str, str]:
    """Fields, properties and methods, each with its description."""
    found = {}
    for base in (base for base in reversed(kind.__mro__) if base.__module__.startswith("detect_eval")):
        for field, after in pairwise([*ast.parse(inspect.getsource(base)).body[0].body, None]):
            if isinstance(field, ast.AnnAssign) and "ClassVar" not in ast.unparse(field.annotation):
                found[field.target.id] = after.value.value if isinstance(after, ast.Expr) else ""
        for name, member in vars(base).items():
            if isinstance(member, property | cached_property):
                found[name] = member.__doc__
            elif inspect.isfunction(function := getattr(member, "__func__", member)) and name[0] != "_":
                found[name + parameters(function)] = function.__doc__
    summaries = {name: prose(text).partition("\n\n")[0] for name, text in found.items() if name[0] != "_"}
    return {f"`{name}`": text for name, text in summaries.items() if text and not text.startswith("Internal")}


def pages() -> dict[str, str]:
    made = {"options.md": options_page(), "api.md": api_page()}
    return {name: "\n".join([GENERATED, *lines]) for name, lines in made.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parent / name).write_text(text, "utf-8")
