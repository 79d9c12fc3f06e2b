"""Writes a session in the form that a file's name asks for."""

from collections.abc import Sequence
from pathlib import Path

from sublens.errors import SublensError
from sublens.session.files import write_session, write_text
from sublens.session.page import session_html
from sublens.session.record import Record
from sublens.session.tables import TableName, session_csv


def check_destination(path: Path, forms: Sequence[str] = (".json", ".html", ".csv")) -> None:
    """For before the work, so that none is lost."""
    if path.suffix.lower() not in forms:
        choices = " or ".join(filter(None, [", ".join(forms[:-1]), forms[-1]]))
        raise SublensError(f"The file's name must end in {choices}, and {path} does not.")
    if path.is_dir() or not path.parent.is_dir():
        cause = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise SublensError(f"{path} cannot be written: {cause}.")


def export_session(events: Sequence[Record], path: Path, table: TableName = "readings") -> None:
    check_destination(path)
    match path.suffix.lower():
        case ".json":
            write_session(events, path)
        case ".html":
            write_text(session_html(events), path)
        case _:
            write_text(session_csv(events, table), path)
