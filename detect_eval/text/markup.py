"""A table for people, and the same as LaTeX, Markdown and HTML. Users' text stays text."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from html import escape
from itertools import accumulate
from typing import Self

from rich.cells import cell_len

from detect_eval.text.words import DASH, padded, printable


class Best(str):
    """A cell that holds its column's best value, and is set in bold."""


class Second(str):
    """A cell that holds its column's second-best value, and is underlined."""


def ranked(values: Sequence[float], texts: Sequence[str]) -> list[str]:
    """A column's cells, with the highest marked, and of three or more the next. Round `values` as they are printed.

    >>> [type(cell).__name__ for cell in ranked([0.5, 0.7, 0.1, 0.7], ["0.5", "0.7", "0.1", "0.7"])]
    ['Second', 'Best', 'str', 'Best']
    """
    top = sorted({value for value in values if not math.isnan(value)}, reverse=True)
    kind = dict(zip(top, [Best, Second][: 1 + (len(values) > 2)], strict=False))
    return [kind.get(value, str)(text) for value, text in zip(values, texts, strict=True)]


@dataclass(frozen=True, kw_only=True)
class Table:
    """Cells are plain text: each writer escapes all of them for its own markup."""

    caption: str
    label: str = ""
    """For cross-references in LaTeX."""
    groups: Sequence[tuple[str, int]] = ()
    """Headings above the header, each with the number of columns that it spans. They cover all columns."""
    header: Sequence[str]
    body: Sequence[Sequence[str]]
    footer: Sequence[Sequence[str]] = ()
    left: int = 1
    """How many columns hold names and are set flush left. The rest are flush right."""

    def printable(self) -> Self:
        """With control characters spelled out, so that no name can end a row."""
        groups = [(printable(heading), span) for heading, span in self.groups]
        header, *body = (list(map(printable, row)) for row in (self.header, *self.body))
        return replace(self, groups=groups, header=header, body=body)

    @property
    def flat_header(self) -> list[str]:
        """With each group's heading before those of its columns, for markup in which no cell can span."""
        above = [heading for heading, span in self.groups for _ in range(span)] or [""] * len(self.header)
        return [f"{group} {cell}" if group else cell for group, cell in zip(above, self.header, strict=True)]

    def lines(self) -> list[str]:
        """As aligned plain text, without the caption. An asterisk stands in for bold."""
        starred = {column for row in self.body for column, cell in enumerate(row) if isinstance(cell, Best)}
        rows = [
            [printable(cell) + " *"[isinstance(cell, Best)] * (n in starred) for n, cell in enumerate(row)]
            for row in (self.flat_header, *self.body, *self.footer)
        ]
        header, *lines = map("  ".join, padded(rows, self.left))
        rule, body, footer = "-" * cell_len(header), lines[: len(self.body)], lines[len(self.body) :]
        return [line.rstrip() for line in (header, rule, *body, *([rule, *footer] if footer else []))]


_MOST_ROWS_ON_A_PAGE = 40
# From the most generous setting to the tightest: the font size, the gap between columns, and the text block of
# `article`, the narrowest in common use. Lengths are in em.
_SETTINGS = ((r"\small", 1.3, 37.2), (r"\small", 1.0, 37.2), (r"\small", 0.7, 37.2), (r"\footnotesize", 0.7, 40.5))
# A narrower table stays in one of two columns.
_COLUMN_EM = 24.0
_LEAST_NAME_EM, _AMPLE_NAME_EM = 4.0, 9.0

_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    # After the end of a row these would be read as its arguments.
    | {character: "{" + character + "}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\texttt{\char18}",
        '"': r"\texttt{\char34}",
        "Δ": r"$\Delta$",
        "†": r"$^\dagger$",
        "→": r"$\rightarrow$",
        "−": "$-$",
        "±": r"$\pm$",
    }
)
_LIGATURE = re.compile(r"([-',])(?=\1)")
_SIGN = re.compile(r"(?<![^ \[])[-+](?=\d)")
# Letters that pdfLaTeX sets with no package: Latin ones with the accents of its default encoding.
_NEEDS_UNICODE = re.compile(r"[^ -~ßæÆœŒøØłŁı°±×–—‘’“”Δ†\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")


def latex(table: Table) -> str:
    r"""A float to `\input`; or a longtable, if the rows need several pages."""
    table = table.printable()
    style, name_column, room = _fit(table)
    columns = "@{}" + name_column * table.left + "r" * (len(table.header) - table.left) + "@{}"

    def rows(cells: Sequence[Sequence[str]]) -> list[str]:
        return [
            " & ".join([*(_name(cell, room) for cell in row[: table.left]), *map(_number, row[table.left :])]) + r" \\"
            for row in cells
        ]

    caption = latex_caption(table.caption, f"tab:{table.label}")
    head = [r"\toprule", *_group_lines(table), *rows([table.header]), r"\midrule"]
    body = [*rows(table.body), *([r"\midrule", *rows(table.footer)] if table.footer else [])]
    if len(table.body) <= _MOST_ROWS_ON_A_PAGE:
        packages = "booktabs"
        tabular = [rf"\begin{{tabular}}{{{columns}}}", *head, *body, r"\bottomrule", r"\end{tabular}"]
        kind = "table" if sum(_widths(table)) + _SETTINGS[0][1] * (len(table.header) - 1) <= _COLUMN_EM else "table*"
        lines = [rf"\begin{{{kind}}}", r"\centering", caption, r"\smallskip" + style, *tabular, rf"\end{{{kind}}}"]
    else:
        packages = "booktabs,longtable"
        repeated = [caption + r" \\", *head, r"\endfirsthead", *head, r"\endhead", r"\bottomrule", r"\endfoot"]
        longtable = [rf"\begin{{longtable}}{{{columns}}}", *repeated, *body, r"\end{longtable}"]
        lines = [r"\begingroup" + style, *longtable, r"\endgroup"]
    return "\n".join([rf"% Needs \usepackage{{{packages}}}.", *_script_advice(table), *lines, ""])


def latex_caption(text: str, label: str) -> str:
    return rf"\caption{{{latex_text(text)}}}\label{{{label}}}"


def _group_lines(table: Table) -> list[str]:
    cells, rules, start = [], [], 1
    for heading, span in table.groups:
        cells.append(rf"\multicolumn{{{span}}}{{c}}{{{latex_text(heading)}}}")
        rules += [rf"\cmidrule(lr){{{start}-{start + span - 1}}}"] * bool(heading)
        start += span
    return [" & ".join(cells) + r" \\", "".join(rules)] if cells else []


def _script_advice(table: Table) -> list[str]:
    names = "".join([*table.flat_header, *(cell for row in table.body for cell in row[: table.left])])
    if not _NEEDS_UNICODE.search(unicodedata.normalize("NFD", names)):
        return []
    return [r"% Some names need XeLaTeX or LuaLaTeX, with \usepackage{fontspec} and a \setmainfont that has them."]


def _fit(table: Table) -> tuple[str, str, float]:
    """The commands for size and spacing, a name column's specification, and its width in em on a narrow page."""
    widths = _widths(table)
    names = max(widths[: table.left], default=0)
    for size, gap, line in _SETTINGS:
        style = rf"{size}\setlength{{\tabcolsep}}{{{gap / 2}em}}"
        numbers = sum(widths[table.left :]) + gap * (len(widths) - 1)
        room = (line - numbers) / max(table.left, 1)
        if room >= min(names, _AMPLE_NAME_EM):
            break
    if names <= max(room, _LEAST_NAME_EM):
        return style, "l", names
    if room < _LEAST_NAME_EM:
        return style, f"p{{{_LEAST_NAME_EM}em}}", _LEAST_NAME_EM
    return style, rf"p{{\dimexpr(\linewidth-{numbers:.1f}em)/{table.left}\relax}}", room


def _widths(table: Table) -> list[float]:
    """Of each column, in em. The last of a group makes room for the group's heading."""
    widths = [max(map(_em, {*column})) for column in zip(table.header, *table.body, *table.footer, strict=True)]
    for (heading, span), end in zip(table.groups, accumulate(span for _, span in table.groups), strict=True):
        widths[end - 1] += max(_em(heading) - sum(widths[end - span : end]), 0)
    return widths


def _em(text: str) -> float:
    """A little over the text's width in Computer Modern."""
    tight = text.replace(" ± ", "±")
    width = sum(0.3 if c in " .,'[]ijl" else 0.85 if c.isupper() or c in "mw+-±%&#@<>" else 0.52 for c in tight)
    return (width + 0.5 * (cell_len(text) - len(text))) * (1.15 if isinstance(text, Best) else 1)


def _name(name: str, room: float) -> str:
    """A name that is wider than its room wraps: between words if it can, and else anywhere."""
    name = unicodedata.normalize("NFC", name)
    if _em(name) <= room:
        return latex_text(name)
    pieces: list[str] = []
    for word in re.split(r"(?<=[ _/])", name):
        step = len(word) if _em(word) <= room else int(room)
        pieces += [word[start : start + step] for start in range(0, len(word), step or 1)]
    text = "".join(latex_text(piece) + ("" if piece.endswith(" ") else r"\allowbreak{}") for piece in pieces[:-1])
    return rf"\raggedright {text}{latex_text(pieces[-1])}"


def _number(cell: str) -> str:
    text = "--" if cell == DASH else latex_text(cell.replace(" ± ", "±"))
    text = _SIGN.sub(r"$\g<0>$", text.replace("{[}", "[").replace("{]}", "]"))
    return {Best: rf"\textbf{{{text}}}", Second: rf"\underline{{{text}}}"}.get(type(cell), text)


def latex_text(text: str) -> str:
    """Plain text that prints as it is."""
    return _LIGATURE.sub(r"\1{}", text.translate(_ESCAPES))


# The colon, the at sign and the dot after "www" would start an emoji or a link.
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$@]|:(?=\S)|(?<=www)\.", re.IGNORECASE)


def markdown(table: Table) -> str:
    """The caption, and the table with its columns aligned in the source too."""
    table = table.printable()
    rows = [[_cell(cell) for cell in row] for row in (table.flat_header, *table.body, *table.footer)]
    header, *body = padded(rows, table.left, least=3)
    dashes = ["-" * (cell_len(cell) - 1) for cell in header]
    rule = [f":{line}" if column < table.left else f"{line}:" for column, line in enumerate(dashes)]
    lines = (f"| {' | '.join(row)} |" for row in (header, rule, *body))
    return "\n".join([_markdown_text(table.caption), "", *lines, ""])


def _cell(cell: str) -> str:
    text = _markdown_text(cell)
    # Markdown has no underline, and GitHub strips <u>.
    return {Best: f"**{text}**", Second: f"<ins>{text}</ins>"}.get(type(cell), text)


def _markdown_text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)


_CAPTION = "caption-side:bottom;text-align:left;font-size:smaller;color:inherit;opacity:.75"


def html(table: Table) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "".join(html_cell(tag, cell, "left" if n < table.left else "right") for n, cell in enumerate(cells))

    def rows(lines: Sequence[Sequence[str]], tag: str) -> str:
        return "".join(f"<tr>{row(cells, tag)}</tr>" for cells in lines)

    table = table.printable()
    return (
        f"<table>{html_caption(table.caption)}"
        f"<thead>{rows([table.flat_header], 'th')}</thead><tbody>{rows(table.body, 'td')}</tbody>"
        f'<tfoot style="border-top:1px solid">{rows(table.footer, "td")}</tfoot></table>'
    )


def html_caption(text: str) -> str:
    return f'<caption style="{_CAPTION}">{escaped(text)}</caption>'


def html_cell(tag: str, cell: str, align: str, style: str = "") -> str:
    text = escaped(cell)
    text = {Best: f"<strong>{text}</strong>", Second: f"<ins>{text}</ins>"}.get(type(cell), text)
    return f'<{tag} style="text-align:{align};{style}">{text}</{tag}>'


def escaped(text: str) -> str:
    # MathJax pairs dollar signs only within one element, so none of these starts mathematics.
    return escape(text).replace("$", "<span>$</span>")
