"""Defines `sublens scan`, which searches many conversations for concepts."""

import json
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import fields, replace
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sublens.cli.batch import report_errors
from sublens.cli.options import PLACES, loaded_files, with_shared_flags
from sublens.cli.terminal import show
from sublens.common.errors import SublensError
from sublens.common.options import Options
from sublens.common.progress import ProgressBar, ignore_progress

if TYPE_CHECKING:
    from sublens.analysis.scan.outputs import Outputs
    from sublens.analysis.scan.reading import Scanner
    from sublens.analysis.scan.search import Source, Survey
    from sublens.engine.engine import Engine
    from sublens.lens.exact.fit import ProcessGroup
    from sublens.protocol.transcript_files import Entry


@with_shared_flags
def scan(
    options: Options,
    file: Annotated[Path, Argument(help="JSON or JSON Lines of conversations: OpenAI's, Anthropic's or ShareGPT's.")],
    out: Annotated[Path, Option(help="Write the hits to FILE.csv. The report goes to FILE.report.html.")],
    watch: Annotated[
        list[str] | None,
        Option(metavar="CONCEPT", help="A word, a phrase or name={a set}. Repeat it. Default: whatever stands out."),
    ] = None,
    role: Annotated[
        list[str] | None,
        Option(help="Search system, user, assistant or tool messages. Repeat it. Default: all but system."),
    ] = None,
    at: Annotated[str | None, Option(help=f"Search only this place in each conversation: {PLACES}")] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Compare the groups that this field names, in FILE.groups.csv.")
    ] = None,
    words: Annotated[
        int | None, Option(help="With no --watch, the words listed for each conversation. Default: 5, or 20 with --by.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace whatever --out holds, unless it is this very scan, unfinished.")
    ] = False,
) -> None:
    """Search conversations for concepts. Run it again to resume, or under torchrun to share the work."""
    from sublens.analysis.batch.prompts import words_in
    from sublens.analysis.scan.outputs import Outputs
    from sublens.analysis.scan.search import Search, file_source, survey

    if options.second_lens:
        raise SublensError("A scan reads through one lens. For another, run it again with that --lens.")
    concepts = [concept for given in watch or [] for concept in words_in(given)]
    if watch and not concepts:
        raise SublensError("--watch names no concept. Leave it out to see what stands out.")
    search = Search(concepts, [name for given in role or [] for name in given.split(",")], at, by, words)
    whole_file, outputs = file_source(file), Outputs(out, search, overwrite=overwrite)
    with ExitStack() as held:
        # The first process claims the files before torch is imported, so that a refusal comes at once.
        if os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1":
            held.enter_context(outputs.claimed([("the file of conversations", file), *loaded_files(options)]))
        found = survey(whole_file, search, str(file))

        def source() -> "Iterator[Entry]":
            return islice(whole_file(), found.count)  # A log may grow while it is searched.

        from sublens.analysis.scan.reading import Scanner
        from sublens.lens.exact.fit import joined_process_group

        with joined_process_group() as processes:
            engine = _start(options, processes)
            search.layers = None if options.layers is None else engine.readout.layers
            scanner = Scanner(engine, search)
            _search(scanner, source, found, outputs, processes)
        if processes.rank == 0:
            options = replace(options, model=options.model or engine.hello.model)
            _report(scanner, source, found, outputs, file, options)


def _start(options: Options, processes: "ProcessGroup") -> "Engine":
    """Loads the model. One process on each machine goes first, and the others find its lens and background cached."""
    from sublens.api.model import start_model

    if processes.local_rank:
        processes.wait()
    own = replace(options, device=processes.device(options.device), compile=False)
    engine = start_model(own, build=False, quiet=processes.rank > 0).engine
    if not processes.local_rank:
        processes.wait()
    return engine


def _search(
    scanner: "Scanner", source: "Source", found: "Survey", outputs: "Outputs", processes: "ProcessGroup"
) -> None:
    """Adds the rows that the results still lack. Only the first process reads or writes that file."""
    from sublens.analysis.batch.running import fingerprint
    from sublens.analysis.scan.running import agree_on_scan, from_every_process, run_scan

    is_first, path = processes.rank == 0, outputs.results.path
    agree_on_scan(scanner, found, processes)
    run = fingerprint((scanner.search, scanner.readout.layers, found), scanner.engine)
    reached = from_every_process(processes, outputs.start(run, found.last_line) if is_first else 0)[0]
    done = sum(entry.line <= reached for entry in source()) if reached else 0
    if done and is_first:
        show(f"{path} already holds {done} of {found.count} conversations.", sys.stderr)
    try:
        with ProgressBar() as bar:
            progress = bar if is_first else ignore_progress
            for rows in run_scan(scanner, source, found.count - done, reached, progress, processes):
                if is_first:
                    outputs.results.append(rows)
    except KeyboardInterrupt:
        if is_first:
            show(f"Stopped. {path} is unfinished, and the same command resumes it.", sys.stderr)
        raise


def _report(
    scanner: "Scanner", source: "Source", found: "Survey", outputs: "Outputs", file: Path, options: Options
) -> None:
    from sublens.analysis.scan.comparing import compare_groups
    from sublens.analysis.scan.hits import best_hits, tint
    from sublens.analysis.scan.report import Report

    search, rows = scanner.search, outputs.results.rows
    findings = best_hits(rows(), search)
    with ProgressBar() as progress:
        tint(findings, scanner, source, progress)
    report = Report(
        name=file.name,
        count=found.count,
        failed=sum(bool(row["error"]) for row in rows()),
        search=search,
        hello=scanner.engine.hello,
        layers=scanner.readout.layers,
        findings=findings,
        comparison=[] if search.by is None else compare_groups(rows()),
        command=lambda hit: _opening_command(file, hit.row["line"], hit.concept, options),
    )
    show(report.text())  # It comes first, so that it is seen even if a file is refused.
    show(f"\nWrote {', '.join(map(str, outputs.finish(report)))}")
    if noted := sum(1 for _ in groupby(row["line"] for row in rows() if row["notes"])):
        show(f"{noted} of {found.count} conversations were not read as written. See the notes column.", sys.stderr)
    report_errors(rows(), found.count, "conversations")


def _opening_command(file: Path, line: str, concept: str, options: Options) -> str:
    """Returns the shell command that opens a hit in the instrument, with the model's flags that the scan was given."""
    from sublens.analysis.batch.prompts import words_in

    watched = concept if words_in(concept) == [concept] else json.dumps([concept], ensure_ascii=False)
    name = f"./{file}" if str(file).startswith("-") else str(file)
    command = ["sublens", "run", name, "--line", line, "--watch", watched, "--out", "hit.html"]
    for field in fields(Options):
        if (value := getattr(options, field.name)) != field.default:
            flag = f"--{'no-' * (value is False)}{field.name.replace('_', '-')}"
            command += [flag] if isinstance(value, bool) else [flag, value]
    return shlex.join(command)
