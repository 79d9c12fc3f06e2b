"""Prepares any text for matplotlib, so that it is shown as it was written and fits the room that it has."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from sublens.protocol.visible import made_visible

if TYPE_CHECKING:
    from matplotlib.ft2font import FT2Font

SIZE = 8.0
"""The size of most lettering, in points."""

_BUNDLED = "DejaVu Sans"
_NARROWER = ("Arial", "Liberation Sans")
_MEASURING_SIZE = 100


class Lettering:
    """Chooses the fonts of one figure. A character that no installed font has is written as its code."""

    def __init__(self) -> None:
        from matplotlib.font_manager import FontProperties, findfont, get_font

        chosen = get_font(findfont(FontProperties())).family_name
        # A font that the user has set comes first. matplotlib's default is too wide for a grid of words.
        first = [family for family in _NARROWER if _font(family)][:1] if chosen == _BUNDLED else [chosen]
        self._families = [*first, _BUNDLED]
        self._advances: dict[str, float | None] = {}

    def style(self, size: float = SIZE, **others: Any) -> dict[str, Any]:
        """Returns the properties for any text that has been through `clipped` or `wrapped` before this call."""
        return {"fontfamily": list(self._families), "fontsize": size, "parse_math": False, "usetex": False, **others}

    def clipped(self, text: str, room: float, size: float = SIZE) -> str:
        """Returns the text on one line, shortened with an ellipsis if it is wider than `room` points."""
        pieces = self._pieces(text[: max(int(room), 2)])
        if self.width("".join(pieces), size) <= room:
            return "".join(pieces)
        while len(pieces) > 1 and self.width("".join(pieces) + "…", size) > room:
            pieces.pop()
        return "".join(pieces) + "…"

    def wrapped(self, text: str, room: float, size: float = SIZE) -> str:
        """Breaks the text into lines of at most `room` points."""
        lines = [""]
        for word in re.split(r"(?<= )", text):
            pieces = self._pieces(word)
            for part in pieces if self.width("".join(pieces), size) > room / 2 else ["".join(pieces)]:
                if lines[-1] and self.width((lines[-1] + part).rstrip(), size) > room:
                    lines.append("")
                lines[-1] += part
        return "\n".join(map(str.rstrip, lines))

    def width(self, shown: str, size: float = SIZE) -> float:
        """Returns the width in points of a line that is ready to be shown."""
        return size * sum(self._advance(character) or 0 for character in shown)

    def _pieces(self, text: str) -> list[str]:
        """Returns what stands for each character."""
        marks = (character if character == " " else made_visible(character) for character in text)
        return [mark if len(mark) > 1 or self._advance(mark) is not None else f"<U+{ord(mark):04X}>" for mark in marks]

    def _advance(self, character: str) -> float | None:
        """Returns a character's width as a share of the font's size, and takes on another font if it needs one."""
        if character not in self._advances:
            self._advances[character] = None
            for family in self._candidates():
                if (font := _font(family)) and font.get_char_index(ord(character)):
                    self._families += [family] * (family not in self._families)
                    advance = font.load_char(ord(character)).linearHoriAdvance / 2**16
                    self._advances[character] = advance / _MEASURING_SIZE
                    break
        return self._advances[character]

    def _candidates(self) -> Iterator[str]:
        from matplotlib.font_manager import fontManager

        yield from self._families
        # matplotlib's own mathematical fonts put other glyphs at some codes, and it cannot draw coloured ones.
        names = {entry.name for entry in fontManager.ttflist}
        usable = (name for name in names if not re.search(r"^cm|^STIX|Last ?Resort|Colou?r", name))
        yield from sorted(usable, key=lambda name: ("Sans" not in name, name))


@cache
def _font(family: str) -> "FT2Font | None":
    """Opens the regular font of an installed family."""
    from matplotlib.font_manager import fontManager
    from matplotlib.ft2font import FT2Font

    if entries := [entry for entry in fontManager.ttflist if entry.name == family]:
        regular = min(entries, key=lambda entry: (entry.style != "normal", entry.weight not in (400, "normal")))
        with suppress(ValueError, RuntimeError, OSError):
            font = FT2Font(regular.fname)
            font.set_size(_MEASURING_SIZE, 72)
            return font
    return None
