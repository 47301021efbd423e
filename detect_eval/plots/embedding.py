"""Give a PDF real TrueType fonts.

matplotlib embeds every font as if it were TrueType. For an OpenType font with PostScript outlines, such as Noto Sans
CJK or Latin Modern, that makes a faulty PDF, and slowly. So the characters in use go into a small TrueType font, which
stands in for the other while the file is written.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, fontManager, get_font
from matplotlib.path import Path as Outline
from matplotlib.text import Text

_UNITS = 1000
"""To the em."""
_SOME_DAY = 3_000_000_000
"""In seconds since 1904. Fixed, so that the bytes do not depend on the clock."""


@contextmanager
def true_type_fonts(figure: Figure) -> Iterator[None]:
    """Within this, the figure's text is in TrueType fonts only."""
    texts = [text for text in figure.findobj(Text) if text.get_text()]
    fonts = {text.get_fontproperties() for text in texts}
    files = {(font, family): _file(font, family) for font in fonts for family in font.get_family()}
    unfit = sorted({file for file in files.values() if _has_postscript_outlines(file)})
    if not unfit:
        yield
        return
    characters = "".join(sorted({character for text in texts for character in text.get_text()}))
    originals, known = [text.get_fontproperties() for text in texts], len(fontManager.ttflist)
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            stand_in = {file: _add_stand_in(file, characters, Path(folder)) for file in unfit}
            for text, font in zip(texts, originals, strict=True):
                text.set_fontproperties(font)  # A copy: the original is a key of `files`.
                text.set_fontfamily([stand_in.get(files[font, family], family) for family in font.get_family()])
            yield
        finally:
            del fontManager.ttflist[known:]
            for text, font in zip(texts, originals, strict=True):
                text.set_fontproperties(font)


def _file(font: Any, family: str) -> str:
    single = font.copy()
    single.set_family([family])
    return findfont(single)


def _has_postscript_outlines(file: str) -> bool:
    # Only a font with TrueType outlines has the full "maxp" table, of version 1.
    table = get_font(file).get_sfnt_table("maxp")
    return table is not None and table["version"][0] == 0


def _add_stand_in(file: str, characters: str, folder: Path) -> str:
    """Write a TrueType font with those of the characters that the font has, and return its family name."""
    from fontTools.fontBuilder import FontBuilder

    source = get_font(file)
    names = {
        ord(character): f"u{ord(character):04X}" for character in characters if source.get_char_index(ord(character))
    }
    drawn = {".notdef": _glyph(file, ord(" "))} | {name: _glyph(file, code) for code, name in names.items()}
    digest = hashlib.sha256(characters.encode()).hexdigest()[:8]
    family = f"{source.postscript_name}-{digest}"
    header: Any = source.get_sfnt_table("hhea")
    metrics: Any = source.get_sfnt_table("OS/2") or {}
    ascent, descent, gap = (
        round(metrics.get(typographic, header[plain]) * _UNITS / source.units_per_EM)
        for typographic, plain in (
            ("sTypoAscender", "ascent"),
            ("sTypoDescender", "descent"),
            ("sTypoLineGap", "lineGap"),
        )
    )

    builder = FontBuilder(_UNITS)
    builder.updateHead(created=_SOME_DAY, modified=_SOME_DAY)
    builder.setupGlyphOrder(list(drawn))
    builder.setupCharacterMap(names)
    builder.setupGlyf({name: glyph for name, (glyph, _) in drawn.items()})
    builder.setupHorizontalMetrics({name: (advance, glyph.xMin) for name, (glyph, advance) in drawn.items()})
    builder.setupHorizontalHeader(ascent=ascent, descent=descent, lineGap=gap)
    builder.setupNameTable({"familyName": family, "styleName": "Regular", "psName": family})
    builder.setupOS2(sTypoAscender=ascent, sTypoDescender=descent, sTypoLineGap=gap, fsType=0)
    builder.setupPost(keepGlyphNames=False)
    path = folder / f"{len(fontManager.ttflist)}.ttf"
    builder.save(path)
    fontManager.addfont(path)
    return family


@lru_cache(maxsize=4096)
def _glyph(file: str, code: int) -> tuple[Any, int]:
    """A character's outline in quadratic curves, and its advance."""
    from fontTools.pens.cu2quPen import Cu2QuPen
    from fontTools.pens.ttGlyphPen import TTGlyphPen
    from matplotlib.backends.backend_agg import get_hinting_flag

    font = get_font(file)
    font.set_size(_UNITS, 72)
    advance = font.load_char(code, flags=get_hinting_flag()).linearHoriAdvance / 65536
    glyph = TTGlyphPen()
    pen = Cu2QuPen(glyph, max_err=1, reverse_direction=True)
    steps = {Outline.MOVETO: pen.moveTo, Outline.LINETO: pen.lineTo, Outline.CURVE4: pen.curveTo}
    for points, step in Outline(*font.get_path()).iter_segments(simplify=False):
        if step == Outline.CLOSEPOLY:
            pen.closePath()
        else:
            steps[step](*map(tuple, points.reshape(-1, 2).tolist()))
    return glyph.glyph(), round(advance)
