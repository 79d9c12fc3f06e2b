"""Reads evaluation sets: prompts, where to read each one, and the words that a good lens shows there."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sublens.common.errors import SublensError
from sublens.lens.passages import fields_of, read_records
from sublens.protocol.concepts import members_of
from sublens.protocol.places import written_place

BUILT_IN_SETS = sorted((Path(__file__).parent / "data" / "eval").glob("*.json"))

_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety hundred"
_NUMBERS = {str(n): [word] for n, word in enumerate([*_UNITS.split(), "seventeen", "eighteen", "nineteen"])}
_NUMBERS |= {str(10 * n): [word] for n, word in enumerate(_TENS.split(), 2)}
_OPERATIONS = {
    "addition": ["+", "plus", "add"],
    "subtraction": ["-", "−", "minus", "subtract"],
    "multiplication": ["*", "×", "times", "multiply"],
    "division": ["/", "÷", "divide", "divided"],
    "mod": ["%", "modulo", "remainder"],
    "squared": ["^", "**", "²", "square"],
}


@dataclass(frozen=True)
class Item:
    """Holds one prompt of an evaluation set, with what a lens should show in it."""

    prompt: str
    intermediates: list[list[str]]
    """The concepts to look for. Each is a list of words and phrases, and any one of them counts."""
    position: str | int = "last"
    """Where to read: `last`, `newline`, `target`, or the index of a token of the prompt."""
    target: str = ""
    """The text that would follow the prompt. It can place the reading, and is never scored."""
    at: str | None = None
    """A place in the prompt, as `protocol.places` reads it. If given, its last token is read instead."""


def read_evaluation_set(path: Path, position: str | int | None = None, at: str | None = None) -> list[Item]:
    """Reads `{"items": [...]}`, a bare list of items, or JSON Lines of them. `position` or `at` overrides its own."""
    return evaluation_set_of((value for _, value in read_records(path)), path.name, position, at)


def read_evaluation_sets(
    paths: Iterable[Path], position: str | int | None = None, at: str | None = None
) -> dict[str, list[Item]]:
    """Reads several sets, and names each by its file. With no paths, it reads the built-in sets."""
    sets = {}
    for path in list(paths) or BUILT_IN_SETS:
        sets[str(path) if path.stem in sets else path.stem] = read_evaluation_set(path, position, at)
    return sets


def evaluation_set_of(
    values: Iterable[Any], name: str, position: str | int | None = None, at: str | None = None
) -> list[Item]:
    """Makes a set of the values that such a file would hold. `name` is what an error calls them."""
    if position is not None and at is not None:
        raise SublensError("--position and --at both say where to read. Give one of them.")
    override: dict[str, Any] = {} if at is None else {"position": "last", "at": at}
    if position is not None:
        override = {"position": _position(position, "--position"), "at": None}
    items: list[dict[str, Any]] = []
    for value in values:
        whole = fields_of(value)
        found = whole.get("items", value)
        shared = {key: whole[key] for key in ("position", "at", "synonyms") if key in whole}
        items += [shared | fields_of(item) for item in (found if isinstance(found, list) else [found])]
    if not items:
        raise SublensError(f"{name} has no items.")
    defaults = _published_conventions(Path(name), items)
    return [_item(defaults | item | override, f"Item {n} of {name}") for n, item in enumerate(items, 1)]


def _published_conventions(path: Path, items: list[dict[str, Any]]) -> dict[str, Any]:
    """Recognises the two of Anthropic's sets whose rules are given only in the README that comes with them."""
    name = path.stem.lower()
    if name.startswith("lens-eval-poetry") or all(str(item.get("name")).startswith("couplet-") for item in items):
        return {"position": "newline"}
    words = {str(word) for item in items for word in _listed(item.get("intermediates"))}
    operations = {word for word in words if not word.isdecimal()}
    if name.startswith("lens-eval-order-ops") or (operations and operations <= _OPERATIONS.keys()):
        return {"synonyms": _NUMBERS | _OPERATIONS}
    return {}


def _item(fields: dict[str, Any], where: str) -> Item:
    prompt, synonyms = fields.get("prompt"), fields.get("synonyms", {})
    if not isinstance(prompt, str) or not prompt.strip():
        raise SublensError(f'{where} needs a "prompt" with some text in it.')
    if not isinstance(synonyms, dict) or not all(_are_words(_listed(words)) for words in synonyms.values()):
        raise SublensError(f'{where} has "synonyms" that are not of the form {{"word": ["other", "words"]}}.')
    concepts = list(_concepts(fields.get("intermediates", fields.get("intermediate"))))
    if not concepts or not all(map(_are_words, concepts)):
        raise SublensError(f'{where} needs "intermediates": a list of the words to look for.')
    others = fields_of(synonyms)
    intermediates = [
        [str(form).strip() for word in words for form in [word, *_listed(others.get(str(word).strip().lower(), []))]]
        for words in concepts
    ]
    target = str(fields["target"]).strip() if _are_words([fields.get("target")]) else ""
    position = _position(fields.get("position", "target" if target else "last"), where)
    if position == "target" and not target:
        raise SublensError(f'{where} is to be read before its "target", but it has none.')
    if position == "newline" and "\n" not in prompt:
        raise SublensError(f"{where} is to be read at its last newline, but it has none. Pass --position last.")
    at = fields.get("at")
    return Item(prompt, intermediates, position, target, None if at is None else written_place(at))


def _concepts(given: Any) -> Iterator[list[Any]]:
    """Yields the members of each concept. A set is a list, a mapping from its name, or a string `name={a, b}`."""
    for concept in _listed(given):
        if isinstance(concept, dict):
            yield from map(_listed, concept.values())
        else:
            yield members_of(concept) if isinstance(concept, str) else _listed(concept)


def _position(value: Any, where: str) -> str | int:
    text = str(value).strip().lower()
    if re.fullmatch(r"-?[0-9]{1,9}", text):
        return int(text)
    if text not in ("last", "newline", "target"):
        raise SublensError(f"{where} gives the position {value!r}. It takes last, newline, target or a token's index.")
    return text


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _are_words(values: list[Any]) -> bool:
    return bool(values) and all(type(value) in (str, int) and str(value).strip() for value in values)
