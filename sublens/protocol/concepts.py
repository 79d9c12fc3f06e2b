"""Reads and writes a concept, which is a word, a phrase, or a named set of those such as `pets={dog, guinea pig}`.

A concept is one string everywhere. The page has the same rules, and both pass tests/fixtures/measures.json.
"""

import re
from collections.abc import Iterable

_SET = re.compile(r"\s*+([^={}]+)=\s*\{(.*)\}\s*", re.DOTALL)
_MEMBER = re.compile(r'\s*"((?:[^"]|"")*)"\s*(?=,|\Z)|([^,]+)')
_BRACES = re.compile(r'=\s*\{(?:"[^"]*"|[^{}"])*\}')


def is_set(concept: str) -> bool:
    return bool(_SET.fullmatch(concept))


def name_of(concept: str) -> str:
    """Returns a set's name, or any other concept as it is."""
    return match[1].rstrip() if (match := _SET.fullmatch(concept)) else concept


def members_of(concept: str) -> list[str]:
    """Returns a set's words and phrases, each once. Any other concept is its own only member."""
    if not (match := _SET.fullmatch(concept)):
        return [concept]
    members = (quoted.replace('""', '"') or bare.strip() for quoted, bare in _MEMBER.findall(match[2]))
    return list(dict.fromkeys(filter(None, members)))


def written_set(name: str, members: Iterable[str]) -> str:
    """Writes a set as one string. As in CSV, a member that holds a comma, a brace or a quote goes in quotes."""
    quoted = ('"' + one.replace('"', '""') + '"' if re.search(r'[,{}"]|^\s|\s$', one) else one for one in members)
    return f"{name}={{{', '.join(quoted)}}}"


def split_concepts(text: str, separator: re.Pattern[str]) -> list[str]:
    """Splits a list of concepts at a separator, except inside a set."""
    masked = _BRACES.sub(lambda braces: "_" * len(braces[0]), text)
    edges = [0, *(edge for cut in separator.finditer(masked) for edge in cut.span()), len(text)]
    return [text[start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True)]
