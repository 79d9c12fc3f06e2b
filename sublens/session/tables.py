"""A session as a long table: one row for each recorded word, layer and token."""

import csv
import io
from collections.abc import Iterable, Iterator

from sublens.session.events import Frame, User
from sublens.session.record import Record

COLUMNS = ("turn", "frame", "phase", "pos", "token", "template", "word", "layer", "p")

Cell = str | int | float | None


def readout_rows(events: Iterable[Record]) -> Iterator[tuple[Cell, ...]]:
    """Turns count from 1 and frames from 0, as in the page. A frame with no words keeps one row."""
    turn, index = 0, 0
    for event in events:
        if isinstance(event, User):
            turn += 1
        elif isinstance(event, Frame):
            token = event.tok if event.phase == "reading" else event.out
            # The original's recordings have no positions, and do not say which tokens are the template's.
            template = None if event.pos is None else int(bool(event.template))
            readings: list[tuple[Cell, ...]] = [(word.w, *reading) for word in event.thoughts for reading in word.prof]
            for reading in readings or [(None, None, None)]:
                yield (turn, index, event.phase, event.pos, token, template, *reading)
            index += 1


def session_csv(events: Iterable[Record]) -> str:
    table = io.StringIO()
    table.write("\ufeff")  # Without the mark, Excel reads UTF-8 in the local code page.
    writer = csv.writer(table)
    writer.writerow(COLUMNS)
    writer.writerows(map(as_text, row) for row in readout_rows(events))
    return table.getvalue()


def as_text(cell: Cell) -> Cell:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and (cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))):
        return f"'{cell}"
    return cell
