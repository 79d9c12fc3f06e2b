"""Runs a scan a group of conversations at a time, in one process or shared among those that torchrun starts."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, dropwhile, groupby, islice
from typing import TypeVar

from torch import distributed

from sublens.analysis.batch.running import groups_of, run_together
from sublens.analysis.scan.reading import Scanner
from sublens.analysis.scan.search import Source, Survey
from sublens.analysis.scan.transcript import Transcript
from sublens.common.errors import SublensError
from sublens.common.progress import Progress, ignore_progress
from sublens.lens.exact.fit import ProcessGroup
from sublens.lens.fingerprint import fingerprint
from sublens.protocol.tables import Row
from sublens.protocol.transcript_files import Entry

# A group is what a kill can lose. It holds enough for a dozen passes, so that each can be of similar lengths.
_GROUP_ROWS = 64
_GROUP_CHARACTERS = 24_000
_PASS_TOKENS = 480  # Groups grow on a device whose passes are larger than this.
_ADVICE = "Shorten the message or start a new chat.", "Split it, or choose a model with a longer context."

Shared = TypeVar("Shared")


def run_scan(
    scanner: Scanner,
    source: Source,
    count: int,
    reached: int = 0,
    progress: Progress = ignore_progress,
    processes: ProcessGroup | None = None,
) -> Iterator[list[Row]]:
    """Yields the rows of each group of the `count` conversations that follow the line `reached`, in their order.

    The groups depend on neither `reached` nor the number of processes, and so the rows do not. Every process gets all.
    """
    processes, finished = processes or ProcessGroup(), 0
    message = f"Searching {count:,} conversation{'s' * (count != 1)}"
    groups = dropwhile(lambda group: group[-1].line <= reached, _groups(scanner, source))
    while in_turn := list(islice(groups, processes.size)):
        before, finished = finished, finished + sum(map(len, in_turn))

        def report(share: float, before: int = before, finished: int = finished) -> None:
            progress(message, min((before + share * (finished - before)) / count, 1))

        report(0)
        own = _run_group(scanner, in_turn[processes.rank], report) if processes.rank < len(in_turn) else []
        yield from filter(None, from_every_process(processes, own))
        report(1)


def agree_on_scan(scanner: Scanner, found: Survey, processes: ProcessGroup) -> None:
    """Raises unless every process has the same work. The weights stand in for a revision, which a copy changes."""
    if processes.size > 1:
        engine, layers = scanner.engine, [scanner.readout.name_of(layer) for layer in scanner.readout.layers]
        model = fingerprint(engine.model)["values"], engine.model.tokenizer.chat_template, engine.hello.dtype
        processes.agree_on([scanner.search, found, layers, model, engine.runner.pass_tokens])


def from_every_process(processes: ProcessGroup, own: Shared) -> list[Shared]:
    """Returns what each of the processes passes, in the order of their ranks."""
    everyone = [own] * processes.size
    if processes.size > 1:
        distributed.all_gather_object(everyone, own)
    return everyone


def _groups(scanner: Scanner, source: Source) -> Iterator[list[Entry]]:
    """Conversations that start on one line stay in one group, since a scan resumes after a line."""

    def size_of(entries: list[Entry]) -> tuple[int, int]:
        messages = (message for entry in entries if entry.conversation for message in entry.conversation.messages)
        return len(entries), sum(len(message.content) + len(message.reasoning or "") for message in messages)

    scale = max(scanner.engine.runner.pass_tokens // _PASS_TOKENS, 1)
    lines = (list(entries) for _, entries in groupby(source(), lambda entry: entry.line))
    return (list(chain(*group)) for group in groups_of(lines, size_of, scale * _GROUP_ROWS, scale * _GROUP_CHARACTERS))


def _run_group(scanner: Scanner, entries: list[Entry], report: Callable[[float], None]) -> list[Row]:
    results: list[list[Row]] = [[{"error": entry.error}] for entry in entries]
    indexes: dict[Transcript, int] = {}
    for index, entry in enumerate(entries):
        try:
            if entry.conversation:
                indexes[Transcript.of(entry.conversation, scanner.search, scanner.engine.format)] = index
        except SublensError as error:
            results[index] = [{"error": str(error).replace(*_ADVICE)}]
        except Exception as error:  # A model's template is code too, and can fail in any way.
            results[index] = [{"error": f"It cannot be encoded ({type(error).__name__}: {error})."}]
    for transcript, rows in run_together(partial(scanner.rows, report=report), list(indexes), "this conversation"):
        about: Row = {"tokens": len(transcript.searched), "notes": " ".join(transcript.prompt.notes) or None}
        results[indexes[transcript]] = [row if "error" in row else row | about for row in rows]
    cells = map(scanner.search.input_cells, entries)
    return [own | row for own, rows in zip(cells, results, strict=True) for row in rows]
