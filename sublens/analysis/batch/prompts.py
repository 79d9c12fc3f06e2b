"""Reads what one row of a table of prompts asks for. This module knows nothing of files."""

import ast
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from pydantic import BaseModel

from sublens.common.errors import SublensError
from sublens.common.options import Options
from sublens.protocol.checks import Interventions, Position, Word, check_characters, checked
from sublens.protocol.concepts import split_concepts
from sublens.protocol.events import Message
from sublens.protocol.places import layers_in
from sublens.protocol.record import Intervention
from sublens.protocol.requests import Chat
from sublens.protocol.tables import Cell

_QUESTIONS = ("prompt", "watch", "answer", "swap", "steer", "ablate", "strength", "interventions")
_SETTINGS = ("system", "history", "raw", "thinking", "edit_layers", "from_pos", "to_pos", "both_ways", "at", "edit_at")
COLUMNS = (*_QUESTIONS, *_SETTINGS)
"""The columns that a batch acts on. Settings are also copied to the results, as are all unknown columns."""

_ALSO_DATA = ("type", "parent", "baseline", "file", "line", "stop", "tools", "written", "readout")
_WHOLE_BATCH = (*(flag.name for flag in fields(Options)), "last", "skip_opening", "words", "controls")
REFUSED_COLUMNS = {
    **dict.fromkeys(
        [*sorted(Chat.model_fields.keys() - {*COLUMNS, *_ALSO_DATA}), "sweep"],
        "A batch has no such setting",
    ),
    **{name: f"It is set for the whole batch, with --{name.replace('_', '-')}" for name in _WHOLE_BATCH},
    "layers": 'The layers to read are set with --layers, and those to edit in the column "edit_layers"',
    "messages": 'Put the last message under "prompt", and the earlier ones under "history"',
    "edits": 'Edits go under "swap", "steer", "ablate" or "interventions"',
}
"""The names of settings that a row cannot have, each with what to do instead. Copying them would look like obeying."""

_SEPARATOR = re.compile(r"[,;|\r\n，；、]")
_ARROW = re.compile(r"\s*(?:->|=>|→|>|:|=)\s*")
_OTHER_NAMES = {"system_prompt": "system"}


@dataclass(frozen=True)
class Prompt:
    line: int
    """Where the row starts in its file, counting from 1."""
    text: str
    watch: list[str] = field(default_factory=list)
    answer: str | None = None
    edits: list[Intervention] = field(default_factory=list)
    extra: dict[str, Cell] = field(default_factory=dict)
    """The cells that are copied to the results."""
    error: str | None = None
    """Why the row cannot be run."""
    system: str | None = None
    history: list[Message] = field(default_factory=list)
    raw: bool | None = None
    thinking: bool = False
    at: str | None = None
    """The place that is read."""
    scope: dict[str, Any] = field(default_factory=dict)
    """The cells that limit the row's edits, by column, without the blank ones."""

    @property
    def context(self) -> str:
        """Returns a key that is equal for rows whose text follows the same tokens."""
        return repr((self.system, self.history, self.raw, self.thinking))


class _Cells(BaseModel):
    watch: list[Word] = []
    answer: Word | None = None
    interventions: Interventions = []
    system: str | None = None
    history: list[Message] = []
    raw: bool | None = None
    thinking: bool = False
    from_pos: Position | None = None
    to_pos: Position | None = None
    both_ways: bool | None = None


def column_name(heading: object) -> str:
    """Returns the one of `COLUMNS` that the heading means, or else the heading itself."""
    plain = setting_name(str(heading))
    meant = (name for name in _QUESTIONS if plain in (name, f"{name}s", name.removesuffix("s")))
    return plain if plain in _SETTINGS else next(meant, str(heading).strip())


def setting_name(heading: str) -> str:
    """Spells a heading as settings are spelled, so that "From pos" and "--from-pos" are both `from_pos`."""
    name = re.sub(r"[\s_-]+", "_", heading.strip().removeprefix("--").casefold())
    return _OTHER_NAMES.get(name, name)


def prompt_of(line: int, cells: Mapping[str, Any]) -> Prompt:
    """Reads a row from its cells, by heading. A row that is wrong is returned with its `error`."""
    try:
        check_characters(dict(cells))
    except SublensError as error:  # Nothing of such a row could be written to the results.
        return Prompt(line, "", error=str(error))
    named = {column_name(heading): _plain(value) for heading, value in cells.items()}
    extra = {name: _copied(value) for name, value in named.items() if name not in _QUESTIONS}
    filled = {name: value for name, value in named.items() if not is_blank(value)}
    for name in ("prompt", "system"):
        if isinstance(filled.get(name), int | float) and not isinstance(filled[name], bool):
            filled[name] = str(filled[name])
    try:
        if len(named) < len(cells):
            raise SublensError("Two of its fields have the same name.")
        if not isinstance(filled.get("prompt"), str):
            raise SublensError('Its "prompt" is not text.' if "prompt" in filled else 'It has no "prompt".')
        return _checked_prompt(line, filled, extra)
    except SublensError as error:
        text = filled.get("prompt")
        return Prompt(line, text if isinstance(text, str) else "", extra=extra, error=str(error))


def _checked_prompt(line: int, filled: dict[str, Any], extra: dict[str, Cell]) -> Prompt:
    trimmed = ("answer", "raw", "thinking", "from_pos", "to_pos", "both_ways")
    history = filled.get("history", [])
    cells = checked(
        _Cells,
        **{name: str(filled[name]).strip() for name in trimmed if name in filled},
        watch=words_in(filled.get("watch")),
        system=filled.get("system"),
        history=_written_list(history) if isinstance(history, str) else history,
    )
    scope = {
        "strength": _number(filled.get("strength")),
        "layers": layers_in(filled.get("edit_layers")),
        "at": _text(filled.get("edit_at")),
        **cells.model_dump(include={"from_pos", "to_pos", "both_ways"}),
    }
    given = {
        f"edit_{name}" if name in ("layers", "at") else name: value
        for name, value in scope.items()
        if value is not None
    }
    if given and "interventions" in filled and not filled.keys() & {"swap", "steer", "ablate"}:
        raise SublensError(f'"{min(given)}" limits a swap, steer or ablate. Write it into each of the interventions.')
    return Prompt(
        line,
        filled["prompt"],
        cells.watch,
        cells.answer,
        edits_in(filled, scope),
        extra,
        system=cells.system,
        history=cells.history,
        raw=cells.raw,
        thinking=cells.thinking,
        at=_text(filled.get("at")),
        scope=given,
    )


def words_in(cell: object) -> list[str]:
    """Reads words from a list, from one written as JSON or Python, or from between commas, semicolons or bars."""
    if isinstance(cell, str) and re.fullmatch(r"\s*\[.*\]\s*", cell, re.DOTALL):
        cell = _written_list(cell)
    if is_blank(cell):
        return []
    items = (
        split_concepts(cell, _SEPARATOR)
        if isinstance(cell, str)
        else cell
        if isinstance(cell, list | tuple)
        else [cell]
    )
    if wrong := [item for item in items if isinstance(item, bool) or not isinstance(item, str | int | float)]:
        raise SublensError(f"{str(wrong[0])[:40]} is not a word.")
    words = [word for item in items if (word := str(item).strip())]
    if not words and isinstance(cell, str):  # A lone comma is a token too.
        return [cell.strip()]
    return list(dict.fromkeys(words))


def edits_in(cells: Mapping[str, Any], scope: Mapping[str, Any]) -> list[Intervention]:
    """Returns the edits of `swap`, `steer` and `ablate`, with this scope, and then those of `interventions`."""
    swaps = map(_swapped_pair, words_in(cells.get("swap")))
    edits: list[Any] = [{"op": "swap", "word": word, "to": to, **scope} for word, to in swaps]
    scope = {**scope, "both_ways": None}
    edits += [{"op": op, "word": word, **scope} for op in ("steer", "ablate") for word in words_in(cells.get(op))]
    if not is_blank(written := cells.get("interventions")):
        listed = _written_list(written) if isinstance(written, str) else written
        edits += listed if isinstance(listed, list) else [listed]
    return checked(_Cells, interventions=edits).interventions


def _swapped_pair(text: str) -> tuple[str, str]:
    pair = split_concepts(text, _ARROW)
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


def _text(cell: object) -> str | None:
    return None if cell is None else str(cell).strip()


def _number(cell: object) -> float | None:
    if is_blank(cell):
        return None
    # No strength reaches a thousand, so a comma can only be a decimal one.
    text = str(cell).strip().replace(",", ".").replace("−", "-")
    try:
        return float(text)
    except ValueError:
        raise SublensError(f'The strength "{cell}" is not a number.') from None


def _plain(value: object) -> Any:
    """Undoes what pandas does to a column with gaps, where it writes NaN and makes floats of whole numbers."""
    if isinstance(value, float):
        return None if math.isnan(value) else int(value) if value.is_integer() else value
    return value


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _copied(value: object) -> Cell:
    if value is None or (isinstance(value, str | int | float) and not isinstance(value, bool)):
        return value
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else str(value)
