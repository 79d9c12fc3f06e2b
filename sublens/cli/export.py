"""`sublens export`: a session file as a page or a table."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from sublens.errors import SublensError

Table = Literal["readings", "effects", "sweeps", "turns"]


def export(
    session: Annotated[Path, typer.Argument(help="A session file (.json).")],
    out: Annotated[Path, typer.Option(help="FILE.html plays from disk; FILE.csv has a row per word, layer and token.")],
    table: Annotated[Table, typer.Option(help="Which table FILE.csv holds.")] = "readings",
) -> None:
    """Convert a session to a self-contained page or a table."""
    from sublens.session.exporting import check_destination, export_session
    from sublens.session.files import read_session
    from sublens.session.turns import Recording

    check_destination(out, (".html", ".csv"))
    events = read_session(session)
    if out.exists() and out.samefile(session):
        raise SublensError(f"{out} is the session itself. Choose another --out.")
    export_session(events, out, table)
    typer.echo(f"Wrote {out}")
    if out.suffix.lower() == ".csv":
        turns = Recording(events).turns
        held = {"effects": any(t.effects() for t in turns), "sweeps": any(t.sweeps() for t in turns)}
        for other in (name for name, is_held in held.items() if is_held and name != table):
            typer.echo(f"The session also holds {other}, which --table {other} writes.")
