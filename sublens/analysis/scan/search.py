"""Says what a scan looks for, and surveys its conversations before any model is loaded."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, get_args

from sublens.common.errors import SublensError
from sublens.protocol.checks import checked_words
from sublens.protocol.concepts import name_of
from sublens.protocol.events import Role
from sublens.protocol.transcript_files import Entry, read_conversations

Source = Callable[[], Iterator[Entry]]
"""Gives the conversations from the start each time that it is called, so that none has to be kept."""

MAX_WORDS = 64
MAX_GROUPS = 50
_WORDS, _WORDS_TO_COMPARE = 5, 20
_LISTED_FIELDS = 12
_PLACE = ("context", "token", "pos", "layer", "role", "message")


@dataclass
class Search:
    """Holds the settings of a scan, and refuses those that make no sense."""

    watch: Sequence[str] = ()
    roles: Sequence[str] = ()
    """The roles whose text is searched. With none, all but the system prompt is, as many conversations share one."""
    at: str | None = None
    """A place, as `protocol.places` reads it, which narrows the search further."""
    by: str | None = None
    """The field of each conversation that names its group."""
    words: int | None = None
    """How many words are listed for each conversation when nothing is watched."""
    layers: list[int] | None = None

    def __post_init__(self) -> None:
        self.watch = checked_words("watch", self.watch)
        self.roles = sorted({str(role).strip().lower() for role in self.roles})
        if wrong := [role for role in self.roles if role not in get_args(Role)]:
            raise SublensError(f'There is no role "{wrong[0][:40]}". Choose from {", ".join(get_args(Role))}.')
        if twice := [name for name, count in Counter(map(name_of, self.watch)).items() if count > 1]:
            raise SublensError(f'Two concepts are named "{twice[0]}". Give the set another name.')
        if self.words is None:
            self.words = _WORDS if self.by is None else _WORDS_TO_COMPARE
        elif self.watch:
            raise SublensError("A number of words is for a scan that watches nothing. Leave out one of the two.")
        if not isinstance(self.words, int) or not 0 < self.words <= MAX_WORDS:
            raise SublensError(f"The number of words must be from 1 to {MAX_WORDS}.")

    @property
    def columns(self) -> list[str]:
        found = ("chance", "said", "said_anywhere", *_PLACE, "member") if self.watch else ("weight", *_PLACE)
        group = () if self.by is None else ("group",)
        return ["line", "concept", "score", *found, "tokens", "id", *group, "notes", "error"]

    def input_cells(self, entry: Entry) -> dict[str, Any]:
        """Returns the cells that say which conversation a row is about."""
        fields = entry.conversation.metadata if entry.conversation else {}
        group = {} if self.by is None else {"group": _field(fields, self.by)}
        return {"line": entry.line, "id": _field(fields, "id"), **group}


@dataclass(frozen=True)
class Survey:
    count: int
    last_line: int
    digest: str
    """It stands for everything in the conversations that the results depend on."""


def file_source(path: Path) -> Source:
    if os.path.exists(path) and not (path.is_file() or path.is_dir()):  # noqa: PTH110 - any length
        raise SublensError(f"{path} is a pipe or a device, and a scan reads its input more than once. Save it first.")
    return partial(read_conversations, path)


def survey(source: Source, search: Search, name: str) -> Survey:
    """Goes through the conversations once. It raises if there is nothing to scan, or no groups to compare."""
    digest, count, last_line, first_error = hashlib.sha256(), 0, 0, None
    groups: set[str] = set()
    fields: dict[str, None] = {}
    is_readable = False
    for entry in source():
        cells, conversation = search.input_cells(entry), entry.conversation
        digest.update(
            ascii([cells, entry.error, conversation and (conversation.messages, conversation.tools)]).encode()
        )
        count, last_line = count + 1, entry.line
        if conversation is None:
            first_error = first_error or f"Line {entry.line}: {entry.error}"
            continue
        is_readable = True
        if len(fields) < _LISTED_FIELDS:
            fields |= dict.fromkeys(conversation.metadata)
        if group := cells.get("group"):
            groups.add(group.casefold())
        if len(groups) > MAX_GROUPS:
            raise SublensError(f'"{search.by}" has over {MAX_GROUPS} values. Choose a field that names a few groups.')
    if not is_readable:
        raise SublensError(f"There is no conversation in {name}. {first_error or 'It is empty.'}")
    if search.by is not None and not groups:
        others = f"The fields beside the messages are {', '.join(list(fields)[:_LISTED_FIELDS])}."
        raise SublensError(
            f'No conversation has a value for "{search.by}". {others if fields else "They have only messages."}'
        )
    if len(groups) == 1:
        raise SublensError(f'"{search.by}" has only one value, so there are no groups to compare.')
    return Survey(count, last_line, digest.hexdigest())


def _field(fields: object, name: str) -> str | None:
    """Returns a field as text. Letter case is ignored, `a.b` looks inside `a`, and "metadata" is searched too."""
    if not isinstance(fields, Mapping):
        return None
    folded = {str(key).strip().casefold(): value for key, value in fields.items()}
    value = fields.get(name, folded.get(name.strip().casefold()))
    if value is None:
        outer, dot, inner = name.partition(".")
        return (_field(folded.get(outer.casefold()), inner) if dot else None) or _field(folded.get("metadata"), name)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return text.encode(errors="replace").decode().strip() or None
