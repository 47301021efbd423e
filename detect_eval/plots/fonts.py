"""matplotlib's settings while we draw, the fonts that cover the user's text, and how a PDF embeds them."""

import hashlib
import string
import threading
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import matplotlib
from fontTools import subset
from matplotlib import rcParams
from matplotlib.figure import Figure
from matplotlib.font_manager import FontEntry, FontProperties, findfont, findSystemFonts, fontManager, get_font
from matplotlib.text import Text

from detect_eval.messages import InputError, Note, counted, did_you_mean, mention, warning
from detect_eval.options.output import FigureOptions
from detect_eval.text.words import printable

# It ships with matplotlib, so by default figures look the same on every machine.
DEFAULT_FAMILY = "DejaVu Sans"
_SETTINGS = {
    **{key: value for key, value in matplotlib.rcParamsDefault.items() if not key.startswith("backend")},
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
    "svg.hashsalt": "detect-eval",
    "text.parse_math": False,
    # Unhinted text has the same width at every resolution, so one measurement serves all formats.
    "text.hinting": "no_hinting",
}
# matplotlib's settings and its list of fonts belong to the process, so threads take turns to change and restore them.
_LOCK = threading.RLock()
_NEW_FONTS: list[FontEntry] = []

_CJK_SCRIPTS = {"CJK", "HIRAGANA", "KATAKANA", "HANGUL", "BOPOMOFO", "IDEOGRAPHIC", "FULLWIDTH", "HALFWIDTH"}
_BASIC_TABLES = {"head", "hhea", "hmtx", "maxp", "name", "post", "cmap", "OS/2", "kern"}
_OUTLINE_TABLES = {"glyf", "loca", "CFF ", "CFF2"}
_SHAPING_TABLES = {"GDEF", "GPOS", "GSUB"}
# Every subset holds these, so that most figures can share one.
_USUAL_CHARACTERS = frozenset(string.printable + "–−…→±Δ")
_FAMILY_NAME_IDS = (1, 16, 21)


@contextmanager
def package_settings() -> Iterator[None]:
    """Use matplotlib's defaults and our settings inside this block, whatever the user has set."""
    with _LOCK, matplotlib.rc_context({key: value for key, value in _SETTINGS.items() if rcParams[key] != value}):
        known = len(fontManager.ttflist)
        fontManager.ttflist += _NEW_FONTS
        try:
            yield
        finally:
            del fontManager.ttflist[known:]


@dataclass(frozen=True)
class Fonts:
    families: tuple[str, ...]
    """Each character is drawn in the first of these that has it."""
    missing: str
    """The characters that no installed font has."""


@lru_cache(maxsize=32)
@package_settings()
def fonts_for(characters: frozenset[str], family: str | None) -> Fonts:
    """Return the chosen family, followed by as few others as will cover the characters."""
    families = list(dict.fromkeys([_installed(family or DEFAULT_FAMILY), DEFAULT_FAMILY]))
    missing = set(characters)
    for name in families:
        missing -= _covered(name, missing)
    if missing:
        _register_new_fonts()
        coverage = {name: _covered(name, missing) for name in _fallbacks(missing)}
        while any(covered & missing for covered in coverage.values()):
            families.append(max(coverage, key=lambda name: len(coverage[name] & missing)))
            missing -= coverage[families[-1]]
    return Fonts(tuple(families), "".join(sorted(missing)))


def regular(families: Sequence[str], size: float) -> FontProperties:
    """Return the upright, regular face, whatever matplotlib's settings are."""
    return FontProperties(
        family=list(families), style="normal", variant="normal", weight="normal", stretch="normal", size=size
    )


def _installed(family: str) -> str:
    if family not in fontManager.get_font_names():
        _register_new_fonts()
    names = {name.casefold(): name for name in sorted(fontManager.get_font_names())}
    if family.casefold() in names:
        return names[family.casefold()]
    hint = did_you_mean(family, names.values()) or f"Try {DEFAULT_FAMILY}."
    raise InputError(mention("font"), f": no font named {family!r} is installed. {hint}", code="unknown-font")


def _register_new_fonts() -> None:
    """Add the fonts that were installed after matplotlib cached its list, such as one that our warning advised."""
    known = len(fontManager.ttflist)
    for path in sorted(set(findSystemFonts()) - {entry.fname for entry in fontManager.ttflist}):
        with suppress(OSError, RuntimeError):  # Broken and bitmap fonts.
            fontManager.addfont(path)
    _NEW_FONTS.extend(fontManager.ttflist[known:])


def _fallbacks(characters: set[str]) -> list[str]:
    """Return the families that have a regular face, the most suitable first."""
    scripts = {unicodedata.name(character, "").partition(" ")[0] for character in characters}
    # Chinese, Japanese and Korean share characters but shape them differently.
    region = " JP" if scripts & {"HIRAGANA", "KATAKANA"} else " KR" if "HANGUL" in scripts else " SC"
    names = {
        entry.name
        for entry in fontManager.ttflist
        if (entry.style, entry.weight) == ("normal", 400)
        and "lastresort" not in entry.name.replace(" ", "").lower()  # It has an empty box for every character.
        and Path(entry.fname).is_file()
    }
    return sorted(names, key=lambda name: ("Sans" not in name, "Mono" in name, not name.endswith(region), name))


def _covered(family: str, characters: set[str]) -> set[str]:
    font = get_font(findfont(regular([family], 10)))
    return {character for character in characters if font.get_char_index(ord(character))}


def font_notes(names: tuple[str, ...], options: FigureOptions) -> tuple[Note, ...]:
    """Return a warning if no installed font can draw some of the names."""
    if not options.figure_formats or options.figures == ("none",):
        return ()
    names = (*names, options.figure_title or "")
    missing = fonts_for(frozenset(printable("".join(names))), options.font).missing
    if not missing:
        return ()
    affected = [name for name in names if not set(name).isdisjoint(missing)]
    advice = " and ".join(sorted({_font_to_install(character) for character in missing})[:3])
    return (
        warning(
            "missing-font",
            f"No installed font can draw {counted(len(affected), 'name')}, such as '{printable(affected[0])}', so "
            f"the figures show code points like [{ord(missing[0]):04X}]. Install {advice}, and run again.",
        ),
    )


def _font_to_install(character: str) -> str:
    script = unicodedata.name(character, "").replace("-", " ").partition(" ")[0]
    if script in _CJK_SCRIPTS:
        return "Noto Sans CJK (on Debian and Ubuntu, fonts-noto-cjk)"
    if unicodedata.category(character) == "So":
        return "Symbola (on Debian and Ubuntu, fonts-symbola)"
    return "the Noto Sans fonts (on Debian and Ubuntu, fonts-noto-core)"


@contextmanager
def _subset_fonts(fonts: Iterable[FontProperties], text: str) -> Iterator[dict[FontProperties, FontProperties]]:
    """Use our settings, and map each font to a small TrueType subset that can set this text in a PDF.

    matplotlib embeds every font as if it were TrueType, which makes a faulty PDF from one with PostScript outlines,
    such as Noto Sans CJK or Latin Modern. A shared subset also saves 0.16 s a PDF, a quarter of a small `run -o`.
    """
    with package_settings(), TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        replacements = {font: font.copy() for font in fonts}
        files = {font: [_file(font, family) for family in font.get_family()] for font in replacements}
        for font, replacement in replacements.items():
            subsets = dict(_subset(file, _USUAL_CHARACTERS.union(text)) for file in files[font])
            replacement.set_family(list(subsets))
            for family, content in subsets.items():
                if not (path := Path(folder, f"{family}.ttf")).exists():
                    path.write_bytes(content)
                # Registering a font clears matplotlib's search cache, but it only falls back on registered fonts.
                if len(subsets) == 1:
                    replacement.set_file(path)
                else:
                    fontManager.addfont(path)
        yield replacements


@contextmanager
def true_type_fonts(figure: Figure) -> Iterator[None]:
    """Use our settings inside this block, and set the figure's plain text in TrueType subsets of its fonts."""
    texts = [text for text in figure.findobj(Text) if text.get_text() and not text.get_parse_math()]
    fonts = [text.get_fontproperties() for text in texts]
    with _subset_fonts(fonts, "".join(text.get_text() for text in texts)) as replacements:
        try:
            for text, font in zip(texts, fonts, strict=True):
                text.set_fontproperties(replacements[font])
            yield
        finally:
            for text, font in zip(texts, fonts, strict=True):
                text.set_fontproperties(font)


def _file(font: FontProperties, family: str) -> str:
    single = font.copy()
    single.set_family([family])
    return findfont(single)


@lru_cache(maxsize=16)
def _subset(file: str, characters: frozenset[str]) -> tuple[str, bytes]:
    """Return the family name and the content of a TrueType font that has only these characters of the file."""
    # Before 3.11, matplotlib uses only the first face of a collection.
    options = subset.Options(font_number=getattr(file, "face_index", 0), hinting=False, notdef_outline=True)
    # Without ligatures, a search in the PDF finds "Confidence" in every viewer.
    options.layout_features = [feature for feature in options.layout_features if feature != "liga"]
    text, content = "".join(sorted(characters)), BytesIO()
    with subset.load_font(file, options) as font:
        # Plain letters need only kerning, and the tables that shape other scripts take most of the time.
        shaped = "kern" not in font or not characters <= _USUAL_CHARACTERS
        needed = _BASIC_TABLES | _OUTLINE_TABLES | (_SHAPING_TABLES if shaped else set())
        options.drop_tables = [table for table in font.reader.tables if table not in needed]
        options.legacy_kern = not shaped
        subsetter = subset.Subsetter(options)
        subsetter.populate(text=text)
        subsetter.subset(font)
        if "glyf" not in font:
            _to_true_type(font)
        family = hashlib.sha256(f"{file!r}{text}".encode()).hexdigest()[:16]
        for record in font["name"].names:
            if record.nameID in _FAMILY_NAME_IDS:
                record.string = family
        font.save(content)
    return family, content.getvalue()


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
