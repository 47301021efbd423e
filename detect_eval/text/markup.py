"""A table of text, and its LaTeX, Markdown and HTML forms. The user's text is escaped in each."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from html import escape
from itertools import accumulate
from typing import NamedTuple, Self

from rich.cells import cell_len

from detect_eval.text.words import DASH, padded, printable


class Best(str):
    """A cell that holds its column's best value, and is set in bold."""


class Second(str):
    """A cell that holds its column's second-best value, and is underlined."""


def ranked(values: Sequence[float], texts: Sequence[str]) -> list[str]:
    """Return a column's cells with the highest marked as `Best` and, of three or more, the next as `Second`.

    Pass `values` rounded as in `texts`, so that numbers that look the same get the same mark.

    >>> [type(cell).__name__ for cell in ranked([0.5, 0.7, 0.1, 0.7], ["0.5", "0.7", "0.1", "0.7"])]
    ['Second', 'Best', 'str', 'Best']
    """
    descending = sorted({value for value in values if not math.isnan(value)}, reverse=True)
    mark = dict(zip(descending, [Best, Second] if len(values) > 2 else [Best], strict=False))
    return [mark.get(value, str)(text) for value, text in zip(values, texts, strict=True)]


@dataclass(frozen=True, kw_only=True)
class Table:
    """A table whose cells are plain text. Each writer escapes them for its own markup."""

    caption: str
    label: str = ""
    """For cross-references in LaTeX."""
    groups: Sequence[tuple[str, int]] = ()
    """Headings above the header, each with the number of columns that it spans. They cover all columns."""
    header: Sequence[str]
    body: Sequence[Sequence[str]]
    footer: Sequence[Sequence[str]] = ()
    left: int = 1
    """How many leading columns hold names and are left-aligned. The rest are right-aligned."""

    def printable(self) -> Self:
        """Return the table with control characters escaped, so that no name can end a row."""
        groups = [(printable(heading), span) for heading, span in self.groups]
        header, *body = (list(map(printable, row)) for row in (self.header, *self.body))
        return replace(self, groups=groups, header=header, body=body)

    @property
    def flat_header(self) -> list[str]:
        """The header as one row, for markup whose cells cannot span columns. Each cell starts with its group's name."""
        above = [heading for heading, span in self.groups for _ in range(span)] or [""] * len(self.header)
        return [f"{group} {cell}" if group else cell for group, cell in zip(above, self.header, strict=True)]

    def lines(self) -> list[str]:
        """Return the table as aligned plain text, without the caption. An asterisk stands in for bold."""
        starred = {column for row in self.body for column, cell in enumerate(row) if isinstance(cell, Best)}

        def text(column: int, cell: str) -> str:
            if column not in starred:
                return printable(cell)
            return printable(cell) + ("*" if isinstance(cell, Best) else " ")

        rows = [[text(*cell) for cell in enumerate(row)] for row in (self.flat_header, *self.body, *self.footer)]
        header, *lines = map("  ".join, padded(rows, self.left))
        rule, body, footer = "-" * cell_len(header), lines[: len(self.body)], lines[len(self.body) :]
        return [line.rstrip() for line in (header, rule, *body, *([rule, *footer] if footer else []))]


class _Setting(NamedTuple):
    """A way to set a LaTeX table. Lengths are in em of its font."""

    font_size: str
    column_gap: float
    line_width: float
    """The text width of LaTeX's `article` class, which is the narrowest in common use."""


# From the most generous to the tightest.
_SETTINGS = (
    _Setting(r"\small", 1.3, 37.2),
    _Setting(r"\small", 1.0, 37.2),
    _Setting(r"\small", 0.7, 37.2),
    _Setting(r"\footnotesize", 0.7, 40.5),
)
# A table up to this wide fits one column of a two-column paper.
_PAPER_COLUMN_EM = 24.0
# A column of names is never wrapped to less than this width.
_MIN_NAME_EM = 4.0
# Once the names have this much room, long ones wrap and the table is set no tighter.
_AMPLE_NAME_EM = 9.0
_MAX_ROWS_PER_FLOAT = 40
# Older versions of LaTeX fail with more than 18 floats waiting to be placed.
_MAX_WAITING_FLOATS = 10
# A paper that includes the files of several result folders defines \labelprefix, to keep their labels apart.
_DEFAULT_LABEL_PREFIX = r"\providecommand{\labelprefix}{}"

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
# Finds a character in escaped text that pdfLaTeX cannot set without a package. It can set Latin letters, the accents
# of its default encoding, and a few symbols.
_NEEDS_UNICODE = re.compile(r"[^ -~ßæÆœŒøØłŁı°×–—‘’“”\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")


def latex(table: Table) -> str:
    r"""Return a float to `\input`, or several if the rows need several pages.

    A longtable would be simpler, but LaTeX refuses it in a two-column paper.
    """
    table = table.printable()
    style, name_column, name_width = _fit(table)
    columns = "@{}" + name_column * table.left + "r" * (len(table.header) - table.left) + "@{}"
    width = sum(_widths(table)) + _SETTINGS[0].column_gap * (len(table.header) - 1)
    environment = "table" if width <= _PAPER_COLUMN_EM else "table*"

    def rows(cells: Sequence[Sequence[str]]) -> list[str]:
        return [
            " & ".join([*(_name(cell, name_width) for cell in row[: table.left]), *map(_number, row[table.left :])])
            + r" \\"
            for row in cells
        ]

    lines = [r"% Needs \usepackage{booktabs}.", *_engine_advice(table)]
    floats = max(math.ceil(len(table.body) / _MAX_ROWS_PER_FLOAT), 1)
    step = math.ceil(len(table.body) / floats)
    for index in range(floats):
        if index > 0 and index % _MAX_WAITING_FLOATS == 0:
            lines.append(r"\clearpage")
        heading = (
            latex_caption(table.caption, "tab", table.label) if index == 0 else r"\tablename~\thetable, continued."
        )
        lines += [rf"\begin{{{environment}}}", r"\centering", heading, r"\par\smallskip" + style]
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", *_group_lines(table), *rows([table.header])]
        lines += [r"\midrule", *rows(table.body[index * step : (index + 1) * step])]
        if table.footer and index == floats - 1:
            lines += [r"\midrule", *rows(table.footer)]
        lines += [r"\bottomrule", r"\end{tabular}", rf"\end{{{environment}}}"]
    return "\n".join([*lines, ""])


def latex_caption(text: str, kind: str, label: str) -> str:
    """Return a caption with a label such as "fig:f1-curve", where `kind` is "fig" or "tab"."""
    return rf"{_DEFAULT_LABEL_PREFIX}\caption{{{latex_text(text)}}}\label{{{kind}:\labelprefix {label}}}"


def _group_lines(table: Table) -> list[str]:
    cells, rules, start = [], [], 1
    for heading, span in table.groups:
        cells.append(rf"\multicolumn{{{span}}}{{c}}{{{latex_text(heading)}}}")
        if heading:
            rules.append(rf"\cmidrule(lr){{{start}-{start + span - 1}}}")
        start += span
    return [" & ".join(cells) + r" \\", "".join(rules)] if cells else []


def _engine_advice(table: Table) -> list[str]:
    """Return a comment if some names have letters that pdfLaTeX cannot set."""
    names = "".join([*table.flat_header, *(cell for row in table.body for cell in row[: table.left])])
    if not _NEEDS_UNICODE.search(unicodedata.normalize("NFD", latex_text(names))):
        return []
    return [r"% Some names need XeLaTeX or LuaLaTeX, with \usepackage{fontspec} and a \setmainfont that has them."]


def _fit(table: Table) -> tuple[str, str, float]:
    """Return the commands for font size and spacing, the specification of a name column, and its width in em."""
    widths = _widths(table)
    longest_name = max(widths[: table.left], default=0)
    for setting in _SETTINGS:
        style = rf"{setting.font_size}\setlength{{\tabcolsep}}{{{setting.column_gap / 2}em}}"
        numbers_width = sum(widths[table.left :]) + setting.column_gap * (len(widths) - 1)
        available = (setting.line_width - numbers_width) / max(table.left, 1)
        if available >= min(longest_name, _AMPLE_NAME_EM):
            break
    if longest_name <= max(available, _MIN_NAME_EM):
        return style, "l", longest_name
    if available < _MIN_NAME_EM:
        return style, f"p{{{_MIN_NAME_EM}em}}", _MIN_NAME_EM
    return style, rf"p{{\dimexpr(\linewidth-{numbers_width:.1f}em)/{table.left}\relax}}", available


def _widths(table: Table) -> list[float]:
    """Return each column's width in em. The last column of a group widens to make room for the group's heading."""
    widths = [max(map(_em, {*column})) for column in zip(table.header, *table.body, *table.footer, strict=True)]
    for (heading, span), end in zip(table.groups, accumulate(span for _, span in table.groups), strict=True):
        widths[end - 1] += max(_em(heading) - sum(widths[end - span : end]), 0)
    return widths


def _em(text: str) -> float:
    """Estimate the text's width in Computer Modern, erring on the wide side."""
    tight = text.replace(" ± ", "±")
    width = sum(0.3 if c in " .,'[]ijl" else 0.85 if c.isupper() or c in "mw+-±%&#@<>" else 0.52 for c in tight)
    double_width_characters = cell_len(text) - len(text)
    return (width + 0.5 * double_width_characters) * (1.15 if isinstance(text, Best) else 1)


def _name(name: str, width: float) -> str:
    """Return a name as LaTeX. If it is wider than `width` it wraps: between words if it can, and else anywhere."""
    name = unicodedata.normalize("NFC", name)
    if _em(name) <= width:
        return latex_text(name)
    pieces: list[str] = []
    for word in re.split(r"(?<=[ _/])", name):
        step = len(word) if _em(word) <= width else int(width)
        pieces += [word[start : start + step] for start in range(0, len(word), step or 1)]
    text = "".join(latex_text(piece) + ("" if piece.endswith(" ") else r"\allowbreak{}") for piece in pieces[:-1])
    return rf"\raggedright {text}{latex_text(pieces[-1])}"


def _number(cell: str) -> str:
    text = "--" if cell == DASH else latex_text(cell.replace(" ± ", "±"))
    text = _SIGN.sub(r"$\g<0>$", text.replace("{[}", "[").replace("{]}", "]"))
    return {Best: rf"\textbf{{{text}}}", Second: rf"\underline{{{text}}}"}.get(type(cell), text)


def latex_text(text: str) -> str:
    """Escape text so that LaTeX prints it as it is."""
    return _LIGATURE.sub(r"\1{}", text.translate(_ESCAPES))


# The colon, the at sign and the dot after "www" would start an emoji or a link.
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$@]|:(?=\S)|(?<=www)\.", re.IGNORECASE)


def markdown(table: Table) -> str:
    """Return the caption and the table as Markdown, with the columns aligned in the source too."""
    table = table.printable()
    rows = [[_cell(cell) for cell in row] for row in (table.flat_header, *table.body, *table.footer)]
    header, *body = padded(rows, table.left, min_width=3)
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


_CAPTION_STYLE = "caption-side:bottom;text-align:left;font-size:smaller;color:inherit;opacity:.75"


def html(table: Table) -> str:
    """Return the table as HTML for a notebook."""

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
    return f'<caption style="{_CAPTION_STYLE}">{escaped(text)}</caption>'


def html_cell(tag: str, cell: str, align: str, style: str = "") -> str:
    text = escaped(cell)
    text = {Best: f"<strong>{text}</strong>", Second: f"<ins>{text}</ins>"}.get(type(cell), text)
    return f'<{tag} style="text-align:{align};{style}">{text}</{tag}>'


def escaped(text: str) -> str:
    # MathJax pairs dollar signs only within one element, so none of these starts mathematics.
    return escape(text).replace("$", "<span>$</span>")
