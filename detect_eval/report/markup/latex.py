"""Tables in LaTeX, with booktabs."""

import re
import unicodedata
from collections.abc import Sequence

from rich.cells import cell_len

from detect_eval.report.markup.table import Best, Table
from detect_eval.report.text import DASH

_MOST_ROWS_ON_A_PAGE = 40
# From the most generous setting to the tightest: the font size, the gap between columns, and the text block of
# `article`, the narrowest in common use. Lengths are in em.
_SETTINGS = ((r"\small", 1.3, 37.2), (r"\small", 1.0, 37.2), (r"\small", 0.7, 37.2), (r"\footnotesize", 0.7, 40.5))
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
    }
)
_LIGATURE = re.compile(r"([-',])(?=\1)")
_SIGN = re.compile(r"(?<![^ \[])[-+](?=\d)")
# Letters that pdfLaTeX sets with no package: Latin ones with the accents of its default encoding.
_NEEDS_UNICODE = re.compile(r"[^ -~ßæÆœŒøØłŁı°±×–—‘’“”Δ\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")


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

    caption = rf"\caption{{{_escaped(table.caption)}}}\label{{tab:{table.label}}}"
    head = [r"\toprule", *rows([table.header]), r"\midrule"]
    body = [*rows(table.body), *([r"\midrule", *rows(table.footer)] if table.footer else [])]
    if len(table.body) <= _MOST_ROWS_ON_A_PAGE:
        packages = "booktabs"
        tabular = [rf"\begin{{tabular}}{{{columns}}}", *head, *body, r"\bottomrule", r"\end{tabular}"]
        lines = [r"\begin{table*}", r"\centering", caption, r"\smallskip" + style, *tabular, r"\end{table*}"]
    else:
        packages = "booktabs,longtable"
        repeated = [caption + r" \\", *head, r"\endfirsthead", *head, r"\endhead", r"\bottomrule", r"\endfoot"]
        longtable = [rf"\begin{{longtable}}{{{columns}}}", *repeated, *body, r"\end{longtable}"]
        lines = [r"\begingroup" + style, *longtable, r"\endgroup"]
    return "\n".join([rf"% Needs \usepackage{{{packages}}}.", *_script_advice(table), *lines, ""])


def _script_advice(table: Table) -> list[str]:
    names = "".join(cell for row in table.body for cell in row[: table.left])
    if not _NEEDS_UNICODE.search(unicodedata.normalize("NFD", names)):
        return []
    return [r"% Some names need XeLaTeX or LuaLaTeX, with \usepackage{fontspec} and a \setmainfont that has them."]


def _fit(table: Table) -> tuple[str, str, float]:
    """The commands for size and spacing, a name column's specification, and its width in em on a narrow page."""
    widths = [max(map(_em, {*column})) for column in zip(table.header, *table.body, *table.footer, strict=True)]
    names = max(widths[: table.left])
    for size, gap, line in _SETTINGS:
        style = rf"{size}\setlength{{\tabcolsep}}{{{gap / 2}em}}"
        numbers = sum(widths[table.left :]) + gap * (len(widths) - 1)
        room = (line - numbers) / table.left
        if room >= min(names, _AMPLE_NAME_EM):
            break
    if names <= max(room, _LEAST_NAME_EM):
        return style, "l", names
    if room < _LEAST_NAME_EM:
        return style, f"p{{{_LEAST_NAME_EM}em}}", _LEAST_NAME_EM
    return style, rf"p{{\dimexpr(\linewidth-{numbers:.1f}em)/{table.left}\relax}}", room


def _em(text: str) -> float:
    """A little over the text's width in Computer Modern."""
    width = sum(0.3 if c in " .,'[]ijl" else 0.85 if c.isupper() or c in "mw+-%&#@<>" else 0.52 for c in text)
    return (width + 0.5 * (cell_len(text) - len(text))) * (1.15 if isinstance(text, Best) else 1)


def _name(name: str, room: float) -> str:
    """A name that is wider than its room wraps: between words if it can, and else anywhere."""
    name = unicodedata.normalize("NFC", name)
    if _em(name) <= room:
        return _escaped(name)
    pieces: list[str] = []
    for word in re.split(r"(?<=[ _/])", name):
        step = len(word) if _em(word) <= room else int(room)
        pieces += [word[start : start + step] for start in range(0, len(word), step or 1)]
    text = "".join(_escaped(piece) + ("" if piece.endswith(" ") else r"\allowbreak{}") for piece in pieces[:-1])
    return rf"\raggedright {text}{_escaped(pieces[-1])}"


def _number(cell: str) -> str:
    text = "--" if cell == DASH else _escaped(cell)
    text = _SIGN.sub(r"$\g<0>$", text.replace("{[}", "[").replace("{]}", "]"))
    return rf"\textbf{{{text}}}" if isinstance(cell, Best) else text


def _escaped(text: str) -> str:
    return _LIGATURE.sub(r"\1{}", text.translate(_ESCAPES))
