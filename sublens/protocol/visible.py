"""Writes out the white space, control characters and stray bytes of a token, as events and figures show them."""

import unicodedata

_WHITE_SPACE_MARKS = {" ": "␣", "\n": "↵", "\t": "⇥"}


def made_visible(text: str) -> str:
    """Returns the text with a mark or a code in the place of each character that cannot be seen."""
    return "".join(map(_visible, text))


def _visible(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Cs":  # How `surrogateescape` holds a byte.
        return f"<0x{ord(character) - 0xDC00:02X}>"
    return _WHITE_SPACE_MARKS.get(character) or (f"<U+{ord(character):04X}>" if category[0] in "CZ" else character)
