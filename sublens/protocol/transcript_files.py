"""Reads the conversations in a JSON or JSON Lines file one at a time, so that its size does not matter."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from sublens.common.errors import SublensError
from sublens.protocol.requests import Chat
from sublens.protocol.transcripts import Conversation, conversation_of, is_message

SUFFIXES = (".json", ".jsonl", ".ndjson")
MAX_ROW_CHARACTERS = 64 * 2**20

_BLOCK = 2**16
_FIRST_LINES = 20
_DECODER = json.JSONDecoder(strict=False)  # A tab or a line break inside a text is no reason to lose it.
# A list of conversations or an indented object, as opposed to a row that lists its messages.
_ONE_DOCUMENT = re.compile(r'\s*(?:\{\s*\n|\[\s*(?:\[|\{\s*"(?!role"|from"|content"|value")\w+"))', re.IGNORECASE)
_TOO_LONG = f"It is over the limit of {MAX_ROW_CHARACTERS // 2**20} MB for one conversation."

Rows = Iterator[tuple[int, Any]]
"""Each JSON value with its line. In place of one that cannot be parsed stands the error."""


class Entry(NamedTuple):
    """Holds one conversation of a file, or the reason why that row is none."""

    line: int
    """The line that it starts on, from 1. In a JSON list of conversations, its place in that list."""
    conversation: Conversation | None
    error: str | None = None


def read_conversations(path: Path) -> Iterator[Entry]:
    """Yields every row, a bad one with its `error`. It raises only if the file cannot be read at all."""
    return (entry_of(*row) for row in _rows_of_file(path))


def read_conversation(path: Path, line: int | None = None) -> Conversation:
    """Returns the file's only conversation, or the one at this line."""
    return _choose(_rows_of_file(path), line, str(path))


def conversation_in(text: str, line: int | None = None, name: str = "The file") -> Conversation:
    """Does the same for a file's text. `name` is what an error calls it."""
    return _choose(_rows(io.StringIO(text.removeprefix("\ufeff"), newline=None), name), line, name)


def with_file_opened(request: Chat) -> Chat:
    """Returns the request with the conversation of its `file`, if it has one, in place of that."""
    if request.file is None:
        return request
    given = {name: getattr(request, name) for name in request.model_fields_set - {"file", "line", "messages", "tools"}}
    return conversation_in(request.file, request.line).request(**given | {"written": request.written or "read"})


def _choose(rows: Rows, line: int | None, name: str) -> Conversation:
    first = last = chosen = None
    for row in rows:
        first, last = first or row, row
        if row[0] == line:
            chosen = row
            break
    if first is None or last is None:
        raise SublensError(f"{name} is empty.")
    if line is None and first is not last and any(_is_conversation(row[1]) for row in (first, last)):
        raise SublensError(f"{name} holds several conversations. Choose a line from {first[0]} to {last[0]}.")
    if line is not None and chosen is None:
        raise SublensError(f"{name} has no conversation at line {line}. Its last is at line {last[0]}.")
    entry = entry_of(*chosen or first)
    if entry.conversation is None:
        raise SublensError(f"{name} cannot be read at line {entry.line}. {entry.error}")
    return entry.conversation


def entry_of(line: int, value: object) -> Entry:
    try:
        return Entry(line, None, str(value)) if isinstance(value, SublensError) else Entry(line, conversation_of(value))
    except SublensError as error:
        return Entry(line, None, str(error))


def _rows_of_file(path: Path) -> Rows:
    try:
        # A byte that is not UTF-8 then spoils only its own conversation.
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            yield from _rows(file, str(path))
    except OSError as error:
        raise SublensError(f"{path} cannot be read: {error.strerror}.") from None


def _rows(file: TextIO, name: str) -> Rows:
    """Yields the value of each conversation. A file that has one message in each row is a single conversation."""
    text = _Text(file)
    if "\0" in text.rest:
        raise SublensError(f"{name} is not UTF-8 text. Save it as JSON or JSON Lines in UTF-8.")
    rows = text.lines() if text.is_json_lines() else text.values()
    first = next(rows, None)
    if first and is_message(first[1]):
        messages = []
        for line, value in chain([first], rows):
            if isinstance(value, SublensError):
                yield first[0], SublensError(f"Its message at line {line} is broken. {value}")
                return
            messages.append(value)
        yield 1, messages
    elif first:
        yield from chain([first], rows)


class _Text:
    """Holds the part of a file that has been read and not yet parsed."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._line = 1
        self.rest = file.read(_BLOCK)

    def is_json_lines(self) -> bool:
        """Looks for a line that is a whole conversation, since the first may be a title or cut short."""
        while not _ONE_DOCUMENT.match(self.rest) and self.rest.count("\n") < _FIRST_LINES and self._read_more():
            pass
        if _ONE_DOCUMENT.match(self.rest):
            return False
        lines = list(islice(filter(str.strip, self.rest.split("\n")), _FIRST_LINES))
        return any(_is_conversation(_parse(line)) for line in lines if line == lines[0] or not line[0].isspace())

    def lines(self) -> Rows:
        start = io.StringIO(self.rest + self._file.readline(MAX_ROW_CHARACTERS))
        lines = chain(start, iter(lambda: self._file.readline(MAX_ROW_CHARACTERS), ""))
        for number, line in enumerate(lines, 1):
            if len(line) >= MAX_ROW_CHARACTERS:
                while line and not line.endswith("\n"):
                    line = next(lines, "")
                yield number, SublensError(_TOO_LONG)
            elif line.strip():
                yield number, _parse(line)

    def values(self) -> Rows:
        """Yields the file's values, and of a list of conversations its items. Nothing follows one that is broken."""
        count = 0
        try:
            while start := self._peek():
                line = self._line
                if start != "[":
                    yield line, self._take_value()
                    continue
                items = self._items()
                first = list(islice(items, 1))
                if not first or is_message(first[0]):
                    yield line, [*first, *items]
                    continue
                for item in chain(first, items):
                    count += 1
                    yield count, item
        except SublensError as error:
            yield (count + 1, SublensError(f"{error} The rest of the list was not read.")) if count else (line, error)

    def _items(self) -> Iterable[Any]:
        self._skip(1)
        while self._peek() != "]":
            yield self._take_value()
            self._skip(self._peek() == ",")
        self._skip(1)

    def _take_value(self) -> Any:
        while True:
            try:
                value, length = _DECODER.raw_decode(self.rest)
            except (ValueError, RecursionError) as error:
                if not self._read_more():
                    is_too_long = len(self.rest) >= MAX_ROW_CHARACTERS
                    raise SublensError(_TOO_LONG) if is_too_long else _not_json(error, self._line) from None
            else:
                self._skip(length)
                return value

    def _peek(self) -> str:
        """Skips white space, and returns the next character."""
        while True:
            self._skip(len(self.rest) - len(self.rest.lstrip()))
            if self.rest or not self._read_more():
                return self.rest[:1]

    def _skip(self, length: int) -> None:
        self._line += self.rest.count("\n", 0, length)
        self.rest = self.rest[length:]

    def _read_more(self) -> bool:
        more = self._file.read(max(_BLOCK, len(self.rest))) if len(self.rest) < MAX_ROW_CHARACTERS else ""
        self.rest += more
        return bool(more)


def _parse(line: str) -> Any:
    try:
        return _DECODER.decode(line.strip().strip("\ufeff,"))  # Files that were joined keep their marks.
    except (ValueError, RecursionError) as error:
        return _not_json(error)


def _is_conversation(value: object) -> bool:
    return entry_of(1, value).conversation is not None


def _not_json(error: Exception, first_line: int | None = None) -> SublensError:
    if not isinstance(error, json.JSONDecodeError):
        return SublensError("It is nested too deeply, or holds too long a number.")
    place = f"column {error.colno}" if first_line is None else f"line {first_line + error.lineno - 1}"
    return SublensError(f"It is not JSON: {error.msg.removesuffix(' at')} at {place}.")
