"""Figures as files: embedded TrueType fonts, and the same bytes for the same input."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from io import BytesIO
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager
from matplotlib.text import Text

from detect_eval.messages import InputError
from detect_eval.options.declare import expanded
from detect_eval.plots.style import own_settings
from detect_eval.writing import write_file

DOTS_PER_INCH = 300
# A date would change the bytes. Harder compression of a PNG gains little and takes longer than drawing it.
_KEYWORDS: dict[str, dict[str, Any]] = {
    "pdf": {"metadata": {"CreationDate": None}},
    "svg": {"metadata": {"Date": None}},
    "png": {"pil_kwargs": {"compress_level": 3}},
}


def rendered(drawn: Mapping[str, Axes | Figure], file_types: Sequence[str]) -> dict[str, bytes]:
    """Each whole figure as each of "pdf", "svg" and "png" that is asked for, by file name."""
    figures: dict[str, Any] = {name: each.figure.figure for name, each in drawn.items()}
    files = {}
    for file_type in file_types:
        with own_settings(), true_type_fonts(figures.values()) if file_type == "pdf" else nullcontext():
            for name, figure in figures.items():
                buffer = BytesIO()
                Figure.savefig(figure, buffer, format=file_type, dpi=DOTS_PER_INCH, **_KEYWORDS[file_type])
                files[f"{name}.{file_type}"] = buffer.getvalue()
    return files


def figure_bytes(drawn: Axes | Figure, file_type: str) -> bytes:
    (content,) = rendered({"": drawn}, [file_type]).values()
    return content


def save(drawn: Axes | Figure, path: str | PathLike[str]) -> Path:
    """Write a figure, or the figure of an Axes, as PDF, SVG or PNG at its true size."""
    target = expanded(path)
    file_type = target.suffix.lower().removeprefix(".")
    if file_type not in _KEYWORDS:
        raise InputError(f"Cannot tell the file type of {target}. End its name in .pdf, .svg or .png.")
    write_file(target, figure_bytes(drawn, file_type))
    return target


# Give PDFs small, real TrueType fonts.
# matplotlib embeds every font as if it were TrueType. For one with PostScript outlines, such as Noto Sans CJK or Latin
# Modern, that makes a faulty PDF. It also cuts the glyphs out of the whole font again for each file, which takes longer
# than drawing. So each font is cut down once, and converted if need be, to stand in while the files are written.

_NEEDED_TABLES = {
    *("head", "hhea", "hmtx", "maxp", "name", "post", "cmap", "OS/2"),
    *("glyf", "loca", "CFF ", "CFF2", "GDEF", "GPOS", "GSUB", "kern"),
}
_FAMILY_NAME_IDS = (1, 16, 21)


@contextmanager
def true_type_fonts(figures: Iterable[Figure]) -> Iterator[None]:
    """Within this, the figures' plain text is set in the stand-ins."""
    texts = [
        text for figure in figures for text in figure.findobj(Text) if text.get_text() and not text.get_parse_math()
    ]
    fonts, known = [text.get_fontproperties() for text in texts], len(fontManager.ttflist)
    characters = "".join(sorted({character for text in texts for character in text.get_text()}))
    files = {font: [_file(font, family) for family in font.get_family()] for font in set(fonts)}
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            used = {file for listed in files.values() for file in listed}
            stand_in = {file: _add_stand_in(file, characters, Path(folder)) for file in used}
            for text, font in zip(texts, fonts, strict=True):
                text.set_fontproperties(font)  # This copies, and so keeps the original as it is.
                text.set_fontfamily([stand_in[file] for file in files[font]])
            yield
        finally:
            del fontManager.ttflist[known:]
            for text, font in zip(texts, fonts, strict=True):
                text.set_fontproperties(font)


def _file(font: FontProperties, family: str) -> str:
    single = font.copy()
    single.set_family([family])
    return findfont(single)


def _add_stand_in(file: str, characters: str, folder: Path) -> str:
    """Make known a TrueType font with only these characters of the file's, and return its family name."""
    from fontTools import subset

    # Before 3.11, matplotlib uses only the first face of a collection.
    options = subset.Options(font_number=getattr(file, "face_index", 0), hinting=False, notdef_outline=True)
    # Without ligatures, a search in the PDF finds "Confidence" in every viewer.
    options.layout_features = [feature for feature in options.layout_features if feature != "liga"]
    with subset.load_font(file, options) as font:
        options.drop_tables = [table for table in font.reader.tables if table not in _NEEDED_TABLES]
        cutter = subset.Subsetter(options)
        cutter.populate(text=characters)
        cutter.subset(font)
        if "glyf" not in font:
            _to_true_type(font)
        family = hashlib.sha256(f"{file!r}{characters}".encode()).hexdigest()[:16]
        for record in font["name"].names:
            if record.nameID in _FAMILY_NAME_IDS:
                record.string = family
        font.save(folder / f"{family}.ttf")
    fontManager.addfont(folder / f"{family}.ttf")
    return family


def _to_true_type(font: Any) -> None:
    """Replace the font's cubic outlines with quadratic ones."""
    from fontTools.fontBuilder import FontBuilder
    from fontTools.pens.cu2quPen import Cu2QuPen
    from fontTools.pens.ttGlyphPen import TTGlyphPen

    glyphs = {}
    for name, outline in font.getGlyphSet().items():
        pen = TTGlyphPen()
        outline.draw(Cu2QuPen(pen, max_err=font["head"].unitsPerEm / 1000, reverse_direction=True))
        glyphs[name] = pen.glyph()
    del font["CFF " if "CFF " in font else "CFF2"]
    font.sfntVersion, font.recalcBBoxes = "\0\1\0\0", True
    builder = FontBuilder(font=font)
    builder.isTTF = True
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics({name: (font["hmtx"][name][0], glyph.xMin) for name, glyph in glyphs.items()})
    builder.setupMaxp()
