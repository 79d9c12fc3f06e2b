"""Reads and writes session files: JSON arrays of events, ours or the original Subtext's."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from sublens.errors import SublensError
from sublens.replacing import replacing
from sublens.session.consistency import Consistency
from sublens.session.events import FORMAT, PASSING, Event
from sublens.session.record import Record
from sublens.session.requests import describe_problems

MAX_SESSION_BYTES = 256 * 2**20

_KINDS: dict[str, type[Record]] = {kind.model_fields["type"].default: kind for kind in get_args(get_args(Event)[0])}
_PASSING_NAMES = [name for name, kind in _KINDS.items() if kind in PASSING]


def read_session(path: Path) -> list[Record]:
    """The file's events, starting with `Hello`. An event of an unknown type is kept as a bare `Record`."""
    try:
        if path.stat().st_size > MAX_SESSION_BYTES:
            raise SublensError(f"{path} is over the limit of {MAX_SESSION_BYTES // 2**20} MB for a session.")
        content = path.read_bytes()
    except OSError as error:
        raise SublensError(f"{path} cannot be read: {error.strerror}.") from None
    return parse_session(content, str(path))


def parse_session(content: bytes, name: str) -> list[Record]:
    items = _parse_json(content, name)
    if not isinstance(items, list):
        raise SublensError(f"{name} is not a session: it holds JSON, but not a list of events.")
    items = [item for item in items if _type_of(item) not in _PASSING_NAMES]
    if not items or _type_of(items[0]) != "hello":
        raise SublensError(f'{name} is not a session: it does not start with a "hello" event.')
    version = items[0].get("format")
    if isinstance(version, int) and version > FORMAT:
        raise SublensError(f"{name} is in format {version}, and this Sublens reads up to {FORMAT}. Update Sublens.")

    events: list[Record] = []
    consistency = Consistency()
    for number, item in enumerate(items, 1):
        try:
            event = _parse_event(item)
            events.append(event)
            consistency.check(event)
        except ValueError as error:
            problem = describe_problems(error) if isinstance(error, ValidationError) else error
            raise SublensError(f"{name} is damaged at event {number}: {problem}.") from None
    return events


def session_json(events: Iterable[Record]) -> str:
    """One event a line, so that sessions can be compared and searched as text."""
    return "[\n" + ",\n".join(event.to_json() for event in events if not isinstance(event, PASSING)) + "\n]\n"


def write_session(events: Iterable[Record], path: Path) -> None:
    text = session_json(events)
    if len(text.encode()) > MAX_SESSION_BYTES:
        raise SublensError(
            f"The session is over the limit of {MAX_SESSION_BYTES // 2**20} MB, and would not open again."
        )
    write_text(text, path)


def write_text(text: str, path: Path) -> None:
    with replacing(path) as stream:
        stream.write(text.encode())


def _parse_json(content: bytes, name: str) -> Any:
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        text = error.doc.strip()
        if not text:
            raise SublensError(f"{name} is empty.") from None
        if text.startswith("<"):
            raise SublensError(f"{name} is a web page, not a session. An exported page opens in a browser.") from None
        if not text.startswith("["):
            raise SublensError(f"{name} is not a session: it is not a JSON list.") from None
        if not text.endswith("]") or error.pos >= len(error.doc.rstrip()):
            raise SublensError(f"{name} is cut short: it ends before its list of events does.") from None
        raise SublensError(f"{name} is damaged at line {error.lineno}, column {error.colno}: {error.msg}.") from None
    except UnicodeDecodeError as error:
        raise SublensError(f"{name} is not a session, or is cut short: byte {error.start} is not UTF-8.") from None
    except (RecursionError, ValueError) as error:
        raise SublensError(f"{name} is not a session: {error}.") from None


def _type_of(item: Any) -> Any:
    return item.get("type") if isinstance(item, dict) else None


def _parse_event(item: Any) -> Record:
    kind = _type_of(item)
    if not isinstance(kind, str):
        raise ValueError('it has no "type"')
    # Strict JSON rules, as in the page: "0.5" is not a number.
    return _KINDS.get(kind, Record).model_validate_json(json.dumps(item), strict=True)
