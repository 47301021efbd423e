"""Tables in HTML that a notebook shows without a style sheet."""

from collections.abc import Sequence
from html import escape

from detect_eval.report.markup.table import Best, Table

_CAPTION = "caption-side:bottom;text-align:left;font-size:smaller;color:inherit;opacity:.75"


def html(table: Table) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "".join(html_cell(tag, cell, "left" if n < table.left else "right") for n, cell in enumerate(cells))

    def rows(lines: Sequence[Sequence[str]], tag: str) -> str:
        return "".join(f"<tr>{row(cells, tag)}</tr>" for cells in lines)

    table = table.printable()
    return (
        f"<table>{html_caption(table.caption)}"
        f"<thead>{rows([table.header], 'th')}</thead><tbody>{rows(table.body, 'td')}</tbody>"
        f'<tfoot style="border-top:1px solid">{rows(table.footer, "td")}</tfoot></table>'
    )


def html_caption(text: str) -> str:
    return f'<caption style="{_CAPTION}">{escaped(text)}</caption>'


def html_cell(tag: str, cell: str, align: str, style: str = "") -> str:
    text = f"<strong>{escaped(cell)}</strong>" if isinstance(cell, Best) else escaped(cell)
    return f'<{tag} style="text-align:{align};{style}">{text}</{tag}>'


def escaped(text: str) -> str:
    # MathJax pairs dollar signs only within one element, so this holds where the classes above are stripped too.
    return escape(text).replace("$", "<span>$</span>")
