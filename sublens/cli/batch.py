"""Defines `sublens batch`, which reads many prompts into a table."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sublens.cli.options import PLACES, Controls, Raw, System, Watch, loaded_files, with_shared_flags
from sublens.cli.terminal import show
from sublens.common.errors import SublensError
from sublens.common.options import Options

_LISTED_ERRORS = 10


@with_shared_flags
def batch(
    options: Options,
    table: Annotated[Path, Argument(help="CSV or JSON Lines with prompt and optional watch, or one prompt a line.")],
    out: Annotated[Path, Option(help="Write the results to FILE.csv. The summary goes to FILE.summary.csv.")],
    raw: Raw = False,
    system: System = None,
    last: Annotated[bool, Option("--last", help="Read only each prompt's last token.")] = False,
    skip_opening: Annotated[
        bool, Option("--skip-opening", help="Read from where a prompt differs from those that watch other words.")
    ] = False,
    at: Annotated[str | None, Option(help=f"Read only this place in each prompt: {PLACES}")] = None,
    watch: Watch = None,
    words: Annotated[int, Option(min=1, max=64, help="Strongest words listed for a prompt with none to watch.")] = 5,
    controls: Controls = 5,
    encoding: Annotated[str, Option(help="The character encoding of the table.")] = "utf-8",
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace whatever --out holds, unless it is this very batch, unfinished.")
    ] = False,
) -> None:
    """Read many prompts into a table. Run it again to resume."""
    from sublens.analysis.batch.files import read_prompts
    from sublens.analysis.batch.job import Job
    from sublens.analysis.batch.prompts import words_in
    from sublens.analysis.batch.results import ResultsFile
    from sublens.analysis.batch.summary import check_summary, report_summary, write_summary
    from sublens.api.model import start_model
    from sublens.common.progress import ProgressBar
    from sublens.protocol.exporting import check_destination

    if options.second_lens:
        raise SublensError("A batch sets one lens beside the logit lens. For another, run it again with that --lens.")
    prompts = read_prompts(table, encoding, lambda message: show(message, sys.stderr))
    everywhere = [word for given in watch or [] for word in words_in(given)]
    job = Job(prompts, raw, system, last, everywhere, words, controls, skip_opening, at)
    inputs = [("the table of prompts", table), *loaded_files(options)]
    check_destination(out, [".csv"], inputs)
    summary = out.with_suffix(".summary.csv")
    check_destination(summary, [".csv"], [*inputs, ("the file of results", out)])
    results = ResultsFile(out, job.columns)
    with results.locked():
        if not overwrite:
            results.check_header()
            check_summary(summary)
        model = start_model(replace(options, compile=False), build=False)
        from sublens.analysis.batch.running import fingerprint, run_job

        reached = results.start(fingerprint(job, model.engine), prompts[-1].line, overwrite=overwrite)
        if summary.exists():  # Its rows stand only beside finished results. Removing the file would lose its mode.
            write_summary([], summary, overwrite=overwrite)
        done = sum(prompt.line <= reached for prompt in prompts)
        if done:
            show(f"{out} already holds {done} of {len(prompts)} prompts.", sys.stderr)
        try:
            with ProgressBar() as progress:
                for rows in run_job(job, model.engine, done, progress):
                    results.append(rows)
        except KeyboardInterrupt:
            show(f"Stopped. {out} is unfinished, and the same command resumes it.", sys.stderr)
            raise
        text, summed = report_summary(job, results, model.hello)
        show(text)  # It comes first, so that it is seen even if its file is refused.
        write_summary(summed, summary, overwrite=overwrite)
        show(f"\nWrote {out} and {summary}")
        report_errors(results.rows(), len(prompts), "prompts")


def report_errors(rows: Iterable[Mapping[str, str]], total: int, inputs: str) -> None:
    """Prints the first few errors among the results and their number. It raises if every input had one."""
    failed = 0
    for failed, row in enumerate((row for row in rows if row["error"]), 1):
        if failed <= _LISTED_ERRORS:
            show(f"Line {row['line']}: {row['error']}", sys.stderr)
    if failed:
        count = f"{failed} of {total} {inputs} could not be run. The error column says why for each."
        if failed == total:
            raise SublensError(count)
        show(count, sys.stderr)
