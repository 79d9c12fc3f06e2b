"""Whether a word that the lens shows is only the prompt's own."""

import re
from collections.abc import Iterable

_ENDING = re.compile(r"(?<=\w{3})(?:ies|ied|ing|es|ed|(?<!s)s|e|y)$")
_DOUBLED = re.compile(r"(\w)\1$")


def is_in(word: str, text: str) -> bool:
    """As a word of its own, in the scripts that set words apart."""
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(word.casefold())}(?![a-z0-9])", text.casefold()))


def without_echoes(words: Iterable[str], text: str, pieces: Iterable[str]) -> list[str]:
    """Leaves out the text's words and tokens in any English inflection, and all but the first form of the others."""
    stems = {_stem(part) for part in [*re.findall(r"\w+", text), *pieces]}
    fresh = []
    for word in words:
        if _stem(word) not in stems and not is_in(word, text):
            stems.add(_stem(word))
            fresh.append(word)
    return fresh


def _stem(word: str) -> str:
    return _DOUBLED.sub(r"\1", _ENDING.sub("", word.strip().casefold()))
