"""Searches conversations from Python, as `sublens scan` does, and gives the rows as a DataFrame."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from sublens.analysis.scan.search import Search, Source, file_source, survey
from sublens.api.tables import data_frame, records_of
from sublens.common.errors import SublensError
from sublens.common.progress import Progress
from sublens.protocol.transcript_files import entry_of
from sublens.protocol.transcripts import is_message

if TYPE_CHECKING:
    from pandas import DataFrame

    from sublens.engine.engine import Engine

Conversations: TypeAlias = "str | PathLike[str] | DataFrame | Iterable[Any]"


def scan_table(engine: "Engine", conversations: Conversations, search: Search, progress: Progress) -> "DataFrame":
    """Runs a scan in this process, and returns all its rows."""
    from sublens.analysis.scan.reading import Scanner
    from sublens.analysis.scan.running import run_scan

    source, name = _source_of(conversations)
    count = survey(source, search, name).count
    groups = run_scan(Scanner(engine, search), source, count, progress=progress)
    hits = data_frame((row for group in groups for row in group), search.columns)
    kinds = {"said": "boolean", "said_anywhere": "boolean", "chance": "float", "weight": "float"}
    return hits.astype({column: kind for column, kind in kinds.items() if column in hits})


def compare_groups(hits: "DataFrame") -> "DataFrame":
    """Gives the concepts that most separate the groups in a scan's results, the clearest difference first.

    The groups are in the column `group`, which `by` fills and which may also be added afterwards.
    """
    from sublens.analysis.scan import comparing

    try:
        return data_frame(comparing.compare_groups(records_of(hits.sort_values("line"))), comparing.COMPARISON)
    except KeyError as missing:
        raise SublensError(f"The table has no column {missing}. Pass the whole result of a scan with `by`.") from None


def _source_of(given: Conversations) -> tuple[Source, str]:
    """Returns the conversations, and what messages call them. Outside a file, `line` counts them from 1."""
    from pandas import DataFrame

    if isinstance(given, str | PathLike):
        return file_source(path := Path(given).expanduser()), str(path)
    values = records_of(given) if isinstance(given, DataFrame) else [given] if isinstance(given, Mapping) else [*given]
    values = [values] if values and is_message(values[0]) else values
    return lambda: map(entry_of, range(1, len(values) + 1), values), "the list"
