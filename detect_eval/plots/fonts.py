"""Find installed fonts that can draw the users' names."""

import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path

from matplotlib.font_manager import FontProperties, findfont, findSystemFonts, fontManager, get_font

from detect_eval.errors import InputError

# It ships with matplotlib, so by default figures look the same on every machine.
DEFAULT_FAMILY = "DejaVu Sans"


@dataclass(frozen=True)
class Fonts:
    families: tuple[str, ...]
    """Each character is drawn in the first of these that has it."""
    missing: str
    """The characters that no installed font has."""


@lru_cache(maxsize=32)
def fonts_for(characters: frozenset[str], family: str | None) -> Fonts:
    """The chosen family, then as few others as will cover the characters."""
    families = list(dict.fromkeys([_installed(family or DEFAULT_FAMILY), DEFAULT_FAMILY]))
    missing = set(characters)
    for name in families:
        missing -= _covered(name, missing)
    if missing:
        _learn_of_new_fonts()
        coverage = {name: _covered(name, missing) for name in _fallbacks(missing)}
        while any(found & missing for found in coverage.values()):
            families.append(max(coverage, key=lambda name: len(coverage[name] & missing)))
            missing -= coverage[families[-1]]
    return Fonts(tuple(families), "".join(sorted(missing)))


def regular(families: Sequence[str], size: float) -> FontProperties:
    """The upright, regular face, whatever matplotlib's settings are."""
    return FontProperties(
        family=list(families), style="normal", variant="normal", weight="normal", stretch="normal", size=size
    )


def _installed(family: str) -> str:
    if family not in fontManager.get_font_names():
        _learn_of_new_fonts()
    names = {name.casefold(): name for name in sorted(fontManager.get_font_names())}
    if family.casefold() in names:
        return names[family.casefold()]
    close = [names[name] for name in get_close_matches(family.casefold(), names, cutoff=0.5)]
    raise InputError(f"--font: no font named {family!r} is installed. Try {', '.join(close or [DEFAULT_FAMILY])}.")


def _learn_of_new_fonts() -> None:
    """matplotlib lists the fonts once and for all, so it would never see one that was installed on our advice."""
    for path in sorted(set(findSystemFonts()) - {entry.fname for entry in fontManager.ttflist}):
        with suppress(OSError, RuntimeError):  # Broken and bitmap fonts.
            fontManager.addfont(path)


def _fallbacks(characters: set[str]) -> list[str]:
    """The families with a regular face, the most fitting first."""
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
