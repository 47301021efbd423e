"""Find installed fonts that can draw the users' names."""

from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache

from matplotlib.font_manager import FontProperties, findfont, fontManager
from matplotlib.ft2font import FT2Font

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
        coverage = {name: _covered(name, missing) for name in _fallbacks()}
        while missing and any(found & missing for found in coverage.values()):
            families.append(max(coverage, key=lambda name: len(coverage[name] & missing)))
            missing -= coverage[families[-1]]
    return Fonts(tuple(families), "".join(sorted(missing)))


def _installed(family: str) -> str:
    names = {name.casefold(): name for name in sorted(fontManager.get_font_names())}
    if family.casefold() in names:
        return names[family.casefold()]
    close = [names[name] for name in get_close_matches(family.casefold(), names, cutoff=0.5)]
    raise InputError(f"--font: no font named {family!r} is installed. Try {', '.join(close or [DEFAULT_FAMILY])}.")


def _fallbacks() -> list[str]:
    names = {entry.name for entry in fontManager.ttflist if "Last Resort" not in entry.name}
    return sorted(names, key=lambda name: ("Sans" not in name, "Mono" in name, name))


def _covered(family: str, characters: set[str]) -> set[str]:
    font = FT2Font(findfont(FontProperties(family=[family])))
    return {character for character in characters if font.get_char_index(ord(character))}
