"""Defines `sublens paper`, which runs the experiments of the Jacobian lens paper on a model and writes a report."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sublens.cli.options import MODEL_FLAGS, with_flags
from sublens.cli.terminal import show
from sublens.common.errors import SublensError
from sublens.common.options import Options


@with_flags(*MODEL_FLAGS, "lens", "force_lens", "compile")
def paper(
    options: Options,
    folder: Annotated[Path, Argument(help="A copy of Anthropic's jacobian-lens repository, or its data folder.")],
    out: Annotated[Path, Option(help="The folder for report.html, summary.csv, rows.csv and the finished trials.")],
    only: Annotated[
        list[str] | None, Option(metavar="NAME", help="Run and report only this experiment. Repeat, or use commas.")
    ] = None,
    items: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]N",
            help="Draw at most N trials of each experiment, or of the named one. Repeat, or use commas. Default: all.",
        ),
    ] = None,
    seed: Annotated[int, Option(help="Chooses the subset and the random controls.")] = 0,
) -> None:
    """Test which findings of the Jacobian lens paper hold on a model. Run it again to resume."""
    counts = dict(map(_count, _parts(items)))

    from sublens.analysis.batch.running import fingerprint
    from sublens.api.model import LensedModel, start_model
    from sublens.common.progress import ProgressBar
    from sublens.experiments.report import OUTPUTS, instrument_of, summary_text, write_report
    from sublens.experiments.running import TrialStore, plan_experiments, run_experiment

    plans, store = plan_experiments(folder.expanduser(), _parts(only), counts, seed), TrialStore(out.expanduser())
    store.check(OUTPUTS)
    model = LensedModel(start_model(options, build=False).engine, quiet=True)  # Each experiment has one bar.
    store.claim(fingerprint("paper", model.engine), instrument_of(model.hello))
    try:
        with ProgressBar() as progress:
            results = [run_experiment(model, plan, store, progress) for plan in plans]
    except KeyboardInterrupt:
        show(f"Stopped. {out} holds the finished trials, and the same command resumes.", sys.stderr)
        raise
    show(summary_text(results))
    show(f"\nWrote {write_report(results, model.hello, out.expanduser())}")
    if failures := [f"{result.plan.experiment.name} failed: {result.error}" for result in results if result.error]:
        raise SublensError("\n".join(failures))


def _parts(given: list[str] | None) -> list[str]:
    return [part.strip().lower() for text in given or [] for part in text.split(",")]


def _count(text: str) -> tuple[str | None, int]:
    name, _, number = (part.strip() for part in text.rpartition("="))
    if not (number.isdecimal() and len(number) < 10 and int(number)):
        raise SublensError(f'--items takes a number from 1 up, such as 12 or probe-swap=30, not "{text[:60]}".')
    return name or None, int(number)
