"""Fits and scores lenses from Python, as `sublens fit` and `sublens eval` do."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal

from sublens.api.model import LensedModel, Name
from sublens.api.settings import word_list
from sublens.api.tables import data_frame
from sublens.common.errors import SublensError
from sublens.common.options import Options
from sublens.common.progress import Progress, ProgressBar, ignore_progress
from sublens.lens.fitting import FitJob
from sublens.protocol.places import written_place

if TYPE_CHECKING:
    from pandas import DataFrame

    from sublens.analysis.phrase_ranks import PhraseRanks
    from sublens.model.adapter import Model

Layers = Iterable[int] | Literal["all"] | None

_ESTIMATES = ("pass_at_k", "low", "high", "over_logit", "over_logit_low", "over_logit_high")


def fit(
    model: LensedModel | Name,
    out: Name,
    *,
    method: Literal["quick", "exact"] = "quick",
    corpus: Name | Iterable[Any] | None = None,
    passages: int | None = None,
    layers: Layers = "all",
    target: int = -1,
    bos: bool = True,
    overwrite: bool = False,
    quiet: bool = False,
) -> Path:
    """Fits a lens, writes it to `out`, and returns that path, which `load` and `wrap` take as `lens=`.

    `model` is a model's name or what `load` or `wrap` returned. Give those `lens="logit"` to spare a first fit.
    `corpus` is a file, or a list of texts or conversations. The other arguments are the flags of `sublens fit`, and an
    exact fit that was stopped resumes in the same way.
    """
    destination = Path(out).expanduser()
    with _corpus_file(corpus) as path:
        job = FitJob(destination, method, path, passages, _as_flag(layers), target, bos, overwrite, dashes="")
        job.check()
        with _working_on(model, "this fit", quiet, upcasting=method == "quick") as (loaded, progress):
            job.run(loaded, progress, quiet=quiet)
    return destination


def evaluate(
    model: LensedModel | Name,
    *lenses: Name,
    prompts: Name | Iterable[Name] | Iterable[Mapping[str, Any]] | None = None,
    position: str | int | None = None,
    at: str | int | Iterable[str | int] | None = None,
    k: int = 10,
    layers: Layers = None,
    phrases: bool = True,
    force_lens: bool = False,
    quiet: bool = False,
) -> "DataFrame":
    """Scores lenses beside the logit lens, by how often a prompt's intermediate concepts rank in the top `k`.

    With no `lenses` it scores the model's own. `prompts` is a file, several files, or a list of items with `prompt`
    and `intermediates`, and by default the built-in sets. The table has a row for each set, lens and layer, with a 95%
    interval. The row whose layer is "any" counts the best rank over layers, and also has the gain over the logit lens.
    `attrs["cosines"]` compares the matrices of each pair of lenses. `phrases=False` counts single tokens only. `at` is
    a place in each prompt, such as a piece of its text, whose last token is read.
    """
    from sublens.lens.evaluation_sets import evaluation_set_of, read_evaluation_sets
    from sublens.lens.scoring import evaluate_lenses, named_lenses

    if k < 1:
        raise SublensError(f"k must be 1 or more, not {k}.")
    place = None if at is None else written_place(at)
    given: list[Any] = [prompts] if isinstance(prompts, str | PathLike | Mapping) else list(prompts or [])
    if prompts is None or (given and all(isinstance(one, str | PathLike) for one in given)):
        sets = read_evaluation_sets((Path(one).expanduser() for one in given), position, place)
    else:
        sets = {"prompts": evaluation_set_of(given, "prompts", position, place)}
    with _working_on(model, "scoring these lenses", quiet) as (loaded, progress):
        if isinstance(model, LensedModel) and not lenses:
            own = (model.engine.readout_at(choice.name, "shown").lens for choice in model.hello.lenses or [])
            found = {lens.info.source: lens for lens in own}
        else:
            specs = [fspath(lens) for lens in word_list(lenses)] or ["auto"]
            found = named_lenses(specs, loaded, force=force_lens, progress=progress)
        ranker = phrase_ranker(model if isinstance(model, LensedModel) else loaded, progress) if phrases else None
        report = evaluate_lenses(loaded, found, sets, _as_flag(layers), k, progress, ranker)
    table = data_frame(_score_rows(report), ["set", "lens", "layer", *_ESTIMATES, "k", "n_items", "n_scored"])
    table.attrs["cosines"] = report["cosines"]
    return table


def phrase_ranker(model: "LensedModel | Model", progress: Progress) -> "PhraseRanks":
    """Returns what ranks phrases in an evaluation. A bare model gets an engine only if a phrase comes up."""
    from sublens.analysis.phrase_ranks import PhraseRanks
    from sublens.api.startup import equip

    if isinstance(model, LensedModel):
        return PhraseRanks(lambda: model.engine, progress)
    return PhraseRanks(lambda: equip(model, Options(lens="logit", compile=False), progress), progress)


def _score_rows(report: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for scored in report["sets"]:
        shared = {"set": scored["name"], "k": report["k"], "n_items": scored["n_items"], "n_scored": scored["n_scored"]}
        for lens, scores in scored["scores"].items():
            for layer, rate in {**scores["by_layer"], "any": scores["any_layer"]}.items():
                values = [*rate.values(), *(scores["over_logit"].values() if layer == "any" else ())]
                yield shared | {"lens": lens, "layer": layer} | dict(zip(_ESTIMATES, values, strict=False))


@contextmanager
def _working_on(
    model: LensedModel | Name, work: str, quiet: bool, *, upcasting: bool = True
) -> Iterator[tuple["Model", Progress]]:
    """Gives the model without its lens, and loads it first if only its name was given."""
    from sublens.api.startup import load
    from sublens.model.device import memory_errors

    if not isinstance(model, LensedModel | str | PathLike):
        raise SublensError(
            f'A {type(model).__name__} must be wrapped first: sublens.wrap(model, tokenizer, lens="logit").'
        )
    with ProgressBar() as bar, memory_errors(work):
        progress = ignore_progress if quiet else bar
        if isinstance(model, LensedModel):
            yield model.engine.model, progress
        else:
            yield load(Options(model=fspath(model)), progress, upcasting=upcasting), progress


@contextmanager
def _corpus_file(corpus: Name | Iterable[Any] | None) -> Iterator[Path | None]:
    """Gives the corpus as a file. Records from Python go through one too, so that the same rules read them."""
    if corpus is None or isinstance(corpus, str | PathLike):
        yield None if corpus is None else Path(corpus).expanduser()
        return
    with TemporaryDirectory() as folder:
        path = Path(folder, "corpus.jsonl")
        with path.open("w", encoding="utf-8") as file:
            try:
                file.writelines(f"{json.dumps(record)}\n" for record in corpus)
            except TypeError as error:
                raise SublensError(f"The corpus must hold texts or conversations. {error}.") from None
        yield path


def _as_flag(layers: Layers) -> str | None:
    return None if layers is None else ",".join(word_list(layers))
