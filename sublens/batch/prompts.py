"""What one row of a table of prompts asks for. Knows nothing of files."""

import ast
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from sublens.errors import SublensError
from sublens.session.checking import check_characters, checked
from sublens.session.record import Intervention
from sublens.session.requests import Interventions, Words
from sublens.session.spreadsheet import Cell

COLUMNS = ("prompt", "watch", "answer", "swap", "steer", "ablate", "strength", "interventions")
"""Any other column is copied to the results."""

_SEPARATOR = re.compile(r"[,;|\r\n，；、]")
_ARROW = re.compile(r"\s*(?:->|=>|→|>|:|=)\s*")


@dataclass(frozen=True)
class Prompt:
    line: int
    """Where the row starts in its file, counting from 1."""
    text: str
    watch: list[str] = field(default_factory=list)
    answer: str | None = None
    edits: list[Intervention] = field(default_factory=list)
    extra: dict[str, Cell] = field(default_factory=dict)
    error: str | None = None
    """Why the row cannot be run."""


class _Asked(BaseModel):
    watch: Words = []
    answer: Words = []
    interventions: Interventions = []


def column_name(heading: object) -> str:
    """One of `COLUMNS` if the heading means it, else the heading itself."""
    plain = str(heading).strip()
    return next((name for name in COLUMNS if plain.casefold() in (name, f"{name}s", name.removesuffix("s"))), plain)


def prompt_of(line: int, cells: Mapping[str, Any]) -> Prompt:
    """A row that is wrong is returned with its `error`."""
    try:
        check_characters(dict(cells))
    except SublensError as error:  # Nothing of such a row could be written to the results.
        return Prompt(line, "", error=str(error))
    named = {column_name(heading): _plain(value) for heading, value in cells.items()}
    extra = {name: _copied(value) for name, value in named.items() if name not in COLUMNS}
    text = named.get("prompt")
    if isinstance(text, int | float) and not isinstance(text, bool):
        text = str(text)
    try:
        if len(named) < len(cells):
            raise SublensError("Two of its fields have the same name.")
        if not isinstance(text, str) or not text.strip():
            raise SublensError('It has no "prompt".' if _is_blank(text) else 'Its "prompt" is not text.')
        answer = [] if _is_blank(named.get("answer")) else [str(named["answer"]).strip()]
        asked = checked(_Asked, watch=words_in(named.get("watch")), answer=answer)
        edits = edits_in(named, {"strength": _number(named.get("strength"))})
    except SublensError as error:
        return Prompt(line, text if isinstance(text, str) else "", extra=extra, error=str(error))
    return Prompt(line, text, asked.watch, next(iter(asked.answer), None), edits, extra)


def words_in(cell: object) -> list[str]:
    """From a list, a list written out as JSON or Python writes it, or words between commas, semicolons or bars."""
    if isinstance(cell, str) and re.fullmatch(r"\s*\[.*\]\s*", cell, re.DOTALL):
        cell = _written_list(cell)
    if _is_blank(cell):
        return []
    items = _SEPARATOR.split(cell) if isinstance(cell, str) else cell if isinstance(cell, list | tuple) else [cell]
    if wrong := [item for item in items if isinstance(item, bool) or not isinstance(item, str | int | float)]:
        raise SublensError(f"{str(wrong[0])[:40]} is not a word.")
    words = [word for item in items if (word := str(item).strip())]
    if not words and isinstance(cell, str):  # A lone comma is a token too.
        return [cell.strip()]
    return list(dict.fromkeys(words))


def edits_in(cells: Mapping[str, Any], scope: Mapping[str, Any]) -> list[Intervention]:
    """Those of `swap`, `steer` and `ablate`, in that order and with this scope, then those of `interventions`."""
    swaps = map(_swapped_pair, words_in(cells.get("swap")))
    edits: list[Any] = [{"op": "swap", "word": word, "to": to, **scope} for word, to in swaps]
    edits += [{"op": op, "word": word, **scope} for op in ("steer", "ablate") for word in words_in(cells.get(op))]
    if not _is_blank(written := cells.get("interventions")):
        listed = _written_list(written) if isinstance(written, str) else written
        edits += listed if isinstance(listed, list) else [listed]
    return checked(_Asked, interventions=edits).interventions


def _swapped_pair(text: str) -> tuple[str, str]:
    pair = _ARROW.split(text)
    if len(pair) != 2 or not all(pair):
        raise SublensError(f'A swap names two words, as in France:China, and "{text}" does not.')
    return pair[0], pair[1]


def _written_list(text: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    raise SublensError(f"{text.strip()[:40]} is not a list as JSON writes one, with its text in quotes.")


def _number(cell: object) -> float | None:
    if _is_blank(cell):
        return None
    # No strength reaches a thousand, so a comma can only be a decimal one.
    text = str(cell).strip().replace(",", ".").replace("−", "-")
    try:
        return float(text)
    except ValueError:
        raise SublensError(f'The strength "{cell}" is not a number.') from None


def _plain(value: object) -> Any:
    """pandas fills a gap with NaN, and makes floats of the whole numbers around it."""
    if isinstance(value, float):
        return None if math.isnan(value) else int(value) if value.is_integer() else value
    return value


def _is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _copied(value: object) -> Cell:
    if value is None or (isinstance(value, str | int | float) and not isinstance(value, bool)):
        return value
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else str(value)
