"""Defines the commands that list, fit, merge and score lenses."""

import json
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from sublens.cli.options import MODEL_FLAGS, with_flags
from sublens.common.errors import SublensError
from sublens.common.options import Options
from sublens.lens.fitting import FitJob, check_lens_destination, check_lens_replaceable

Out = Annotated[Path, typer.Option(help="The lens file to write: FILE.pt.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace --out even if it is hard to make again.")]


def lenses(
    model: Annotated[str, typer.Option(help="Only models whose name contains this.", show_default=False)] = "",
) -> None:
    """List the published lenses, and the quick lenses that are cached here. This needs no network."""
    from sublens.lens.catalog import published_table, quick_table

    typer.echo(f"{published_table(model)}\n\n{quick_table(model)}")


class Method(StrEnum):
    quick = "quick"
    exact = "exact"


@with_flags(*MODEL_FLAGS)
def fit(
    options: Options,
    out: Out,
    method: Annotated[
        Method,
        typer.Option(case_sensitive=False, help="quick is an approximation in seconds; exact is the mean Jacobian."),
    ] = Method.quick,
    corpus: Annotated[
        Path | None, typer.Option(help="Text, or .jsonl or .json of texts or conversations. Default: built-in text.")
    ] = None,
    passages: Annotated[
        int | None, typer.Option(min=1, help="The most passages to use. Default: 16 for quick, 100 for exact.")
    ] = None,
    layers: Annotated[str, typer.Option(help="Source layers: a list such as 8,16,24, or all.")] = "all",
    target: Annotated[int, typer.Option(help="The block to map into; -1 is the last.")] = -1,
    bos: Annotated[bool, typer.Option(help="Start each text with the model's beginning-of-sequence token.")] = True,
    overwrite: Overwrite = False,
) -> None:
    """Fit a lens. An exact fit resumes if it is stopped, and shares its passages under torchrun."""
    job = FitJob(out, method.value, corpus, passages, layers, target, bos, overwrite)
    job.check()

    from sublens.api.startup import load
    from sublens.common.progress import ProgressBar, ignore_progress
    from sublens.lens.exact.fit import joined_process_group
    from sublens.model.device import memory_errors

    is_quick = method is Method.quick
    with joined_process_group() as group, ProgressBar() as bar, memory_errors("this fit"):
        if is_quick and group.size > 1:
            raise SublensError("Only --method exact is shared among processes. Run a quick fit without torchrun.")
        progress = bar if group.rank == 0 else ignore_progress
        loaded = load(replace(options, device=group.device(options.device)), progress, upcasting=is_quick)
        job.run(loaded, progress, integers=options.dtype == "auto", group=group)
    if group.rank == 0:
        typer.echo(f"Wrote {out}: {'an approximate' if is_quick else 'an exact'} lens for {loaded.name}")


def merge(
    lenses: Annotated[list[str], typer.Argument(help="Two or more lens files or hf:// addresses.")],
    out: Out,
    overwrite: Overwrite = False,
    force_lens: Annotated[
        bool, typer.Option("--force-lens", help="Merge lenses that seem to differ in model or to share passages.")
    ] = False,
) -> None:
    """Average lenses of one model that were fitted on different passages."""
    inputs = [Path(lens).expanduser() for lens in lenses]
    check_lens_destination(out, inputs)

    from sublens.common.progress import ProgressBar
    from sublens.lens.files import sha256_of, write_lens_file
    from sublens.lens.merging import merge_lenses

    if not overwrite:
        # An earlier merge is cheap to make again only while the lenses that went into it are at hand.
        at_hand = {sha256_of(path) for path in inputs if path.is_file()} if out.exists() else set()
        check_lens_replaceable(
            out,
            "a merge of files that are all among these",
            lambda old: old.texts("method") == ["merge"] and set(old.texts("merged_sha256")) <= at_hand,
        )
    with ProgressBar() as progress:
        merged = merge_lenses(lenses, progress, force=force_lens)
    write_lens_file(merged, out)
    typer.echo(f"Wrote {out}: the mean over {merged.n_prompts} passages")


@with_flags(*MODEL_FLAGS, "force_lens", "layers")
def evaluate(
    options: Options,
    lens: Annotated[
        list[str] | None,
        typer.Option(help="auto (the default), quick, jpp, rlens, a file or an hf:// address. Repeat to compare."),
    ] = None,
    prompts: Annotated[
        list[Path] | None,
        typer.Option(help='JSON: {"items": [{"prompt", "intermediates"}]}. May repeat. Default: the built-in sets.'),
    ] = None,
    position: Annotated[
        str | None,
        typer.Option(
            help="Where to read each prompt: last, newline, target or a token's index. Default: as its set says."
        ),
    ] = None,
    at: Annotated[
        str | None, typer.Option(help="Read at the last token of this place instead, such as a piece of the text.")
    ] = None,
    k: Annotated[int, typer.Option("--k", "-k", min=1, help="A concept passes if it ranks this high or higher.")] = 10,
    phrases: Annotated[
        bool, typer.Option(help="Rank concepts that take several tokens too. Anthropic's metric leaves them out.")
    ] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
) -> None:
    """Score lenses beside the logit lens, and compare their matrices."""
    from sublens.api.lenses import phrase_ranker
    from sublens.api.startup import load
    from sublens.common.progress import ProgressBar
    from sublens.lens.evaluation_sets import read_evaluation_sets
    from sublens.lens.scoring import evaluate_lenses, named_lenses, report_text
    from sublens.model.device import memory_errors

    sets = read_evaluation_sets(prompts or [], position, at)
    with ProgressBar() as progress, memory_errors("scoring these lenses"):
        loaded = load(options, progress)
        lenses = named_lenses(lens or ["auto"], loaded, force=options.force_lens, progress=progress)
        ranker = phrase_ranker(loaded, progress) if phrases else None
        report = evaluate_lenses(loaded, lenses, sets, options.layers, k, progress, ranker)
    typer.echo(json.dumps(report, indent=2) if as_json else report_text(report))
