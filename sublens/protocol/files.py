"""Reads and writes session files, which are JSON arrays of events, ours or the original Subtext's.

Reading and writing go one event at a time, since a session takes twenty times its file's size once all its events are
objects. An export of Neuronpedia's is converted as it is read.
"""

import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TextIO, get_args

from pydantic import ValidationError

from sublens.common.errors import SublensError
from sublens.protocol.answers import Answer, Effect, Reading, ReadRow, Sweep, Watched, WatchRow
from sublens.protocol.checks import describe_problems
from sublens.protocol.events import FORMAT, PASSING, Done, Event, Frame, Hello, User
from sublens.protocol.neuronpedia import events_of_export, is_export
from sublens.protocol.record import Record
from sublens.protocol.why import Why

MAX_SESSION_BYTES = 256 * 2**20

_KINDS: dict[str, type[Record]] = {kind.model_fields["type"].default: kind for kind in get_args(get_args(Event)[0])}
_PASSING_NAMES = [name for name, kind in _KINDS.items() if kind in PASSING]
_CHARACTERS_AT_ONCE = 2**20
_OPENING_BYTES = 2**12
_DECODER = json.JSONDecoder()
_BEFORE_FIRST_ITEM = re.compile(r"[ \t\r\n]*\[[ \t\r\n]*")
_BEFORE_NEXT_ITEM = re.compile(r",[ \t\r\n]*")
_AFTER_ITEM = re.compile(r"[ \t\r\n]*(?=[,\]])")


def read_session(path: Path) -> list[Record]:
    """Returns the file's events, starting with `Hello`. An event of an unknown type is kept as a bare `Record`."""
    return list(stream_session(path))


def stream_session(path: Path) -> Iterator[Record]:
    """Yields the same events as `read_session`, and raises when it comes to a fault in the file."""
    try:
        if path.stat().st_size > MAX_SESSION_BYTES:
            raise SublensError(f"{path} is over the limit of {MAX_SESSION_BYTES // 2**20} MB for a session.")
        with path.open("rb") as file:
            yield from _events_in(file if file.seekable() else io.BytesIO(file.read()), str(path))
    except OSError as error:
        raise SublensError(f"{path} cannot be read: {error.strerror}.") from None


class CountedEvents:
    """Passes a stream of events on, and counts those of each class as they go by."""

    def __init__(self, events: Iterable[Record]) -> None:
        self._events = events
        self.counts: Counter[type[Record]] = Counter()

    def __iter__(self) -> Iterator[Record]:
        for event in self._events:
            self.counts[type(event)] += 1
            yield event


def parse_session(content: bytes, name: str) -> list[Record]:
    """Returns the events in a file's bytes. `name` is what an error calls the file."""
    return list(_events_in(io.BytesIO(content), name))


def json_parts(events: Iterable[Record]) -> Iterator[str]:
    """Yields the text of a session file. It has one event a line, so that it can be compared and searched as text."""
    yield "[\n"
    for index, event in enumerate(event for event in events if not isinstance(event, PASSING)):
        yield ",\n" * (index > 0) + event.to_json()
    yield "\n]\n"


def session_json(events: Iterable[Record]) -> str:
    return "".join(json_parts(events))


def list_items(text: TextIO, start: str = "", *, alone: bool = True) -> Iterator[tuple[Any, str]]:
    """Yields each item of the JSON list that `start` and then `text` hold, as a value and as it is written.

    Raises `ValueError` if the list is not sound or is empty. With `alone`, nothing may follow the list either.
    """
    buffer, at, before = start, 0, _BEFORE_FIRST_ITEM
    while not (at and buffer.startswith("]", at)):
        try:
            item, written, at = _next_item(buffer, at, before)
        except ValueError:  # The item may only be incomplete.
            if not (more := text.read(max(_CHARACTERS_AT_ONCE, len(buffer) - at))):
                raise
            buffer, at = buffer[at:] + more, 0
        else:
            before = _BEFORE_NEXT_ITEM
            yield item, written
    if alone and (buffer[at + 1 :] + text.read()).strip(" \t\r\n"):
        raise ValueError("text follows the list")


def _next_item(buffer: str, at: int, before: re.Pattern[str]) -> tuple[Any, str, int]:
    if opening := before.match(buffer, at):
        item, end = _DECODER.raw_decode(buffer, opening.end())
        if closing := _AFTER_ITEM.match(buffer, end):
            return item, buffer[opening.end() : end], closing.end()
    raise ValueError("an item of the list is missing")


def is_neuronpedia_export(path: Path) -> bool:
    """Says whether the file is one of Neuronpedia's exports, and not a session in our own form."""
    with path.open("rb") as file:
        return _export_in(file, str(path)) is not None


def _export_in(file: BinaryIO, name: str) -> dict[str, object] | None:
    """Returns the Neuronpedia export that the file holds. If it holds none, the file is left at its start."""
    start = file.read(_OPENING_BYTES)
    opening = start.decode(json.detect_encoding(start), errors="ignore")
    try:
        whole = json.loads(start + file.read()) if opening.lstrip().startswith("{") else None
    except (ValueError, RecursionError):
        if '"modelId"' in opening:
            raise SublensError(f"{name} is a Neuronpedia export that is cut short or is not sound JSON.") from None
        whole = None
    file.seek(0)
    return whole if is_export(whole) else None


def _events_in(file: BinaryIO, name: str) -> Iterator[Record]:
    if export := _export_in(file, name):
        yield from events_of_export(export, name)
        return
    consistency, number = _ConsistencyCheck(), 0
    for item, written in _items_in(file, name):
        kind = item.get("type") if isinstance(item, dict) else None
        if kind in _PASSING_NAMES:
            continue
        if not number:
            if kind != "hello":
                break
            _check_format(item.get("format"), name)
        number += 1
        try:
            if not isinstance(kind, str):
                raise ValueError('it has no "type"')
            # Strict JSON rules, as in the page: "0.5" is not a number.
            event = _KINDS.get(kind, Record).model_validate_json(written, strict=True)
            consistency.check(event)
        except ValueError as error:
            problem = describe_problems(error) if isinstance(error, ValidationError) else error
            raise SublensError(f"{name} is damaged at event {number}: {problem}.") from None
        yield event
    if not number:
        raise SublensError(f'{name} is not a session: it does not start with a "hello" event.')


def _check_format(version: object, name: str) -> None:
    if isinstance(version, int) and version > FORMAT:
        raise SublensError(f"{name} is in format {version}, and this Sublens reads up to {FORMAT}. Update Sublens.")


def _items_in(file: BinaryIO, name: str) -> Iterator[tuple[Any, str]]:
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    with io.TextIOWrapper(file, encoding, newline="") as text:
        try:
            yield from list_items(text)
        except (ValueError, RecursionError) as error:
            file.seek(0)
            raise SublensError(f"{name} {_fault_of(file.read()) or f'is damaged: {error}'}.") from None


def _fault_of(content: bytes) -> str | None:
    """Says what keeps this from being a list of events. Only the whole text tells a cut file from a garbled one."""
    try:
        whole = json.loads(content, object_pairs_hook=lambda _: None)
    except json.JSONDecodeError as error:
        text = error.doc.strip()
        if not text:
            return "is empty"
        if text.startswith("<"):
            return "is a web page, not a session. An exported page opens in a browser"
        if not text.startswith("["):
            return "is not a session: it is not a JSON list"
        if not text.endswith("]") or error.pos >= len(error.doc.rstrip()):
            return "is cut short: it ends before its list of events does"
        return f"is damaged at line {error.lineno}, column {error.colno}: {error.msg}"
    except UnicodeDecodeError as error:
        return f"is not a session, or is cut short: byte {error.start} is not UTF-8"
    except (RecursionError, ValueError) as error:
        return f"is not a session: {error}"
    if not isinstance(whole, list):
        return "is not a session: it holds JSON, but not a list of events"
    return None if whole else 'is not a session: it does not start with a "hello" event'


class _ConsistencyCheck:
    """Checks that each event, which is sound in itself, also fits its session. The page has the same rules."""

    def __init__(self) -> None:
        self._hello: Hello | None = None
        self._turns: set[str | None] = set()
        self._in_turn = False

    def check(self, event: Record) -> None:
        """Takes a session's events in order, and raises `ValueError` at one that does not fit."""
        if isinstance(event, Hello):
            self._hello = self._hello or event
            _check_hello(event, self._hello)
        elif isinstance(event, User):
            self._turns.add(event.turn)
            self._in_turn = True
        elif isinstance(event, Frame | Done):
            _require(self._in_turn, "it belongs to no turn")
            self._in_turn = isinstance(event, Frame)
            if self._hello and isinstance(event, Frame):
                _check_row(event, self._hello.layers)
        elif isinstance(event, Answer):
            _require(event.turn in self._turns, "it is about a turn that is not before it")
            _check_answer(event)


def _check_hello(hello: Hello, first: Hello) -> None:
    _require(hello.layers, "it lists no layers")
    _require((hello.model, hello.layers) == (first.model, first.layers), "it changes the model or its layers")
    for lens in hello.lenses or []:
        fits = (
            lens.shown and set(lens.shown) <= set(lens.layers) and (lens.name != "main" or lens.shown == hello.layers)
        )
        _require(fits, "a lens shows layers that it does not read")


def _check_answer(answer: Answer) -> None:
    if isinstance(answer, Effect):
        _check_range(p for one in answer.answers for p in (one.clean, one.edited, *one.controls))
    elif isinstance(answer, Sweep):
        filled = len(answer.p) == len(answer.whole) == len(answer.positions)
        filled &= all(len(column) == len(answer.bands) for column in answer.p)
        _require(filled and all(answer.bands), "its map is not one value for each position and band")
        _check_range(p for column in ([answer.clean], answer.whole, *answer.p) for p in column)
    elif isinstance(answer, Why):
        _check_range([answer.p])
    elif isinstance(answer, Reading | Watched):
        for row in answer.rows:
            _check_row(row, answer.layers)


def _check_row(row: Frame | ReadRow | WatchRow, layers: list[int]) -> None:
    if not isinstance(row, ReadRow):
        for word, track in (row.watch or {}).items():
            columns = [column for column in (track.p, track.rank, track.score, track.member) if column is not None]
            _require({*map(len, columns)} == {len(layers)}, f'"{word}" is not watched once at each layer')
            possible = _in_range(p for p in track.p if p is not None) and all(rank >= 1 for rank in track.rank)
            _require(possible, f'"{word}" has an impossible probability or rank')
    if isinstance(row, WatchRow):
        return
    _require(row.cells is None or len(row.cells) == len(layers), "its cells are not one for each layer")
    _check_range(p for top in (*(row.cells or []), row.next or []) for _, p in top)
    for thought in row.thoughts:
        profile = dict(thought.prof)
        _require(profile and profile.keys() <= set(layers), f'"{thought.w}" is not on the layers of this session')
        _require(_in_range([thought.p, *profile.values()]), f'"{thought.w}" has a probability outside 0 to 1')


def _check_range(probabilities: Iterable[float]) -> None:
    _require(_in_range(probabilities), "it has a probability outside 0 to 1")


def _in_range(probabilities: Iterable[float]) -> bool:
    return all(0 <= p <= 1 for p in probabilities)


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)
