"""Saves a session as JSON, as a page or as a table, and decides when an output may replace an existing file."""

import math
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from sublens.common.errors import SublensError
from sublens.common.files import check_writable, replacing
from sublens.protocol import files
from sublens.protocol.events import Done, User
from sublens.protocol.page import SESSION_TAG, html_parts
from sublens.protocol.record import Record
from sublens.protocol.tables import TABLES, TableName, csv_header, csv_parts

Input = tuple[str, Path | IO[str]]
"""Pairs a description of something that a command reads with its path or its open file."""

FIGURE_FORMS = (".pdf", ".svg", ".png")
FIGURE_MARK = "Sublens, with Matplotlib"
"""The name of the program that made a figure, as its file's metadata has it."""

_MARK_OF_FORM = {
    ".pdf": f"/Creator ({FIGURE_MARK})",
    ".svg": f"<dc:title>{FIGURE_MARK}</dc:title>",
    ".png": f"Software\0{FIGURE_MARK}",
}
# An editor may keep the metadata, and then adds its own name or another revision of the document.
_SIGNS_OF_EDITING = re.compile(rb"xmlns:(?:inkscape|sodipodi)|Adobe Illustrator|%%EOF\s*\S")
_LARGEST_FIGURE_BYTES = 2**26
_TAG_WITHIN_CHARACTERS = 2**22
_TURNS_OF_A_RUN = 2  # The clean turn and the edited one.


def check_destination(
    path: Path, forms: Sequence[str] = (".json", ".html", ".csv"), inputs: Iterable[Input] = ()
) -> None:
    """Refuses a path of the wrong form, one that cannot be written, and one that leads to an input of the command.

    Call this before the work whose result is to go there.
    """
    if path.suffix.lower() not in forms:
        choices = " or ".join(filter(None, [", ".join(forms[:-1]), forms[-1]]))
        raise SublensError(f"The file's name must end in {choices}, and {path} does not.")
    for description, source in inputs:
        with suppress(OSError):  # Two files cannot be the same one unless both exist.
            if os.path.samestat(path.stat(), source.stat() if isinstance(source, Path) else os.fstat(source.fileno())):
                raise SublensError(f"{path} is {description} itself. Choose another --out.")
    check_writable(path)


def export_session(events: Iterable[Record], path: Path, table: TableName = "readings") -> None:
    """Writes the session over whatever is at `path`. If that fails, the path is left as it was."""
    _write(events, path, table, limit=files.MAX_SESSION_BYTES if path.suffix.lower() == ".json" else math.inf)


def export_elsewhere(events: Sequence[Record], refused: Path) -> Path:
    """Saves a result that cannot go where it should, under a new name in that folder or else in the temporary one."""
    try:
        return _export_under_new_name(events, refused)
    except SublensError:
        return _export_under_new_name(events, Path(tempfile.gettempdir(), refused.name))


def _export_under_new_name(events: Sequence[Record], near: Path) -> Path:
    try:
        descriptor, name = tempfile.mkstemp(near.suffix, f"{near.stem[:40]}-", near.parent)
    except OSError as error:
        raise SublensError(f"Nothing can be written in {near.parent}: {error.strerror}.") from None
    os.close(descriptor)
    try:
        _write(events, Path(name), "readings", limit=math.inf)
    except SublensError:
        Path(name).unlink()
        raise
    return Path(name)


def _write(events: Iterable[Record], path: Path, table: TableName, limit: float) -> None:
    match path.suffix.lower():
        case ".json":
            parts = files.json_parts(events)
        case ".html":
            parts = html_parts(events)
        case _:
            parts = csv_parts(events, table)
    with replacing(path) as stream:
        stream.writelines(part.encode() for part in parts)
        if stream.tell() > limit:
            raise SublensError(
                f"{path} would be over the limit of {limit // 2**20} MB for a session, and not open again."
            )


class _Turn(NamedTuple):
    id: str | None
    message: str
    reply: str | None
    is_scripted: bool


def check_replaceable(
    path: Path, events: Iterable[Record] = (), *, source: Path | None = None, option: str = "--overwrite"
) -> None:
    """Raises if writing these events to `path` would lose something. `source` is the file that they come from.

    A file may be replaced only if it is an earlier output of the same form, and is cheap to make again:

    - a table or a figure of a session;
    - turns that the new session holds too;
    - turns that a program ran, if the new session sends the same messages or the old one is a single `sublens run`;
    - a page whose session file is still at hand.

    A conversation that somebody typed into the page is never cheap, since nothing can repeat it.
    """
    try:
        loss = _loss(path, events, source) if path.exists() and path.stat().st_size else None
    except OSError as error:
        loss = f"cannot be read ({error.strerror})"
    if loss:
        raise SublensError(f"{path} exists, and {loss}. Choose another name, or pass {option} to replace it.")


def _loss(path: Path, events: Iterable[Record], source: Path | None) -> str | None:
    """Says what replacing the file would lose, or returns None if that is nothing."""
    if path.suffix.lower() == ".csv":
        return None if _is_table(path) else "is not a table of a session as Sublens writes it"
    if path.suffix.lower() in FIGURE_FORMS:
        return None if _is_figure(path) else "is not a figure as Sublens writes it"
    is_page = path.suffix.lower() == ".html"
    try:
        if not is_page and files.is_neuronpedia_export(path):
            return "is an export from Neuronpedia, which Sublens cannot write again"
        old = list(_turns(_page_events(path) if is_page else files.stream_session(path)))
    except (SublensError, ValueError, RecursionError):
        return f"is not {'a page with ' * is_page}a session that Sublens can read"
    new = set(_turns(events))
    lost = set(old) - new
    is_one_run = len(old) <= _TURNS_OF_A_RUN and len({turn.message for turn in old}) == 1
    is_repeated = Counter(turn.message for turn in old) <= Counter(turn.message for turn in new)
    if not lost or (all(turn.is_scripted for turn in lost) and (is_one_run or is_repeated)):
        return None
    if is_page and any(_holds(file, old) for file in _session_files_near(path, source)):
        return None
    return f"may be the only copy of a conversation that starts {old[0].message[:40]!r}"


def _is_table(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(2**12) in (csv_header(table.columns).encode() for table in TABLES.values())


def _is_figure(path: Path) -> bool:
    with path.open("rb") as file:
        content = file.read(_LARGEST_FIGURE_BYTES)
    return _MARK_OF_FORM[path.suffix.lower()].encode() in content and not _SIGNS_OF_EDITING.search(content)


def _turns(events: Iterable[Record]) -> Iterator[_Turn]:
    """Yields what tells each turn from any other. One that was broken off has no reply."""
    turn = None
    for event in events:
        if isinstance(event, User):
            if turn:
                yield turn
            turn = _Turn(event.turn, event.text, None, bool(event.scripted))
        elif isinstance(event, Done) and turn:
            yield turn._replace(reply=event.text)
            turn = None
    if turn:
        yield turn


def _page_events(path: Path) -> Iterator[Record]:
    """Yields the events that open and close turns. It raises `ValueError` if the page carries no session."""
    kinds: dict[str, type[Record]] = {"user": User, "done": Done}
    with path.open(encoding="utf-8") as page:
        _, tag, start = page.read(_TAG_WITHIN_CHARACTERS).partition(SESSION_TAG)
        if not tag:
            raise ValueError("It is not a page of ours.")
        for item, _ in files.list_items(page, start, alone=False):
            if isinstance(item, dict) and (kind := kinds.get(str(item.get("type")))):
                yield kind.model_validate(item)


def _session_files_near(page: Path, source: Path | None) -> Iterator[Path]:
    for folder in dict.fromkeys(path.parent.resolve() for path in (page, source) if path):
        yield from (file for file in folder.glob("*.json") if file.is_file())


def _holds(file: Path, turns: list[_Turn]) -> bool:
    """Says whether the file is a session with all these turns. One that starts with another is not read further."""
    with suppress(SublensError):
        held = _turns(files.stream_session(file))
        return next(held, None) == turns[0] and set(turns[1:]) <= set(held)
    return False
