"""Loads a model with its lens, or wraps one that is already in memory, and runs turns and batches on it."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack, cast

from sublens.analysis.batch.files import read_prompts
from sublens.analysis.batch.job import Job
from sublens.analysis.batch.prompts import Prompt, prompt_of, words_in
from sublens.analysis.batch.summary import SUMMARY, summary_rows
from sublens.analysis.scan.search import Search
from sublens.api.scanning import Conversations, scan_table
from sublens.api.session import Readable, Session, Turn
from sublens.api.settings import Concepts, Place, TurnSettings, word_list
from sublens.api.tables import data_frame, records_of
from sublens.api.tensors import ModelTensors
from sublens.common.errors import SublensError
from sublens.common.options import Options
from sublens.common.progress import Progress, ProgressBar, ignore_progress
from sublens.protocol.answers import Answered
from sublens.protocol.events import Hello, Status
from sublens.protocol.places import layers_in, written_place
from sublens.protocol.questions import Ask
from sublens.protocol.record import Record
from sublens.protocol.requests import Chat

if TYPE_CHECKING:
    from pandas import DataFrame

    from sublens.api.hooked import HookedEngine
    from sublens.engine.engine import Engine

Name = str | PathLike[str]


Prompts: TypeAlias = "str | PathLike[str] | DataFrame | Iterable[str | Mapping[str, Any]]"

_POLL_SECONDS = 0.25
_SECONDS_BEFORE_BAR = 2


class LensedModel(ModelTensors):
    """Holds a model with its lens, as `load` and `wrap` return it. Use it from one thread at a time."""

    def __init__(
        self,
        engine: "Engine",
        *,
        quiet: bool = False,
        check: Callable[[], None] = lambda: None,
        hooked: "HookedEngine | None" = None,
    ):
        self._engine = engine
        self._hooked = hooked
        self._quiet = quiet
        self._check = check

    @property
    def hello(self) -> Hello:
        """Returns the model's name and revision, its lenses, and the layers that are read and edited."""
        return self._engine.hello

    @property
    def engine(self) -> "Engine":
        """Returns the engine under this interface, and raises if a wrapped model has changed since."""
        self._check()
        return cast("Engine", self._hooked or self._engine)

    def session(self) -> Session:
        """Starts an empty session."""
        return Session([self.hello], self)

    def chat(self, message: str, **settings: Unpack[TurnSettings]) -> Turn:
        """Sends a message as the first turn of a new session."""
        return self.session().chat(message, **settings)

    def read(self, text: Readable, *, line: int | None = None, **settings: Unpack[TurnSettings]) -> Turn:
        """Reads raw text or a written conversation as the first turn of a new session, as `Session.read` does."""
        return self.session().read(text, line=line, **settings)

    def batch(
        self,
        prompts: Prompts,
        *,
        raw: bool = False,
        system: str | None = None,
        last: bool = False,
        skip_opening: bool = False,
        at: Place | None = None,
        watch: Concepts = (),
        words: int = 5,
        controls: int = 5,
    ) -> "DataFrame":
        """Runs `sublens batch` on texts, mappings, a DataFrame or a file. A bad row says why in `error`."""
        from sublens.analysis.batch.running import run_job

        everywhere = words_in(watch) if isinstance(watch, str) else word_list(watch)
        place = None if at is None else written_place(at)
        job = Job(_prompts_in(prompts), raw, system, last, everywhere, words, controls, skip_opening, place)
        with _progress(self._quiet) as progress:
            groups = run_job(job, self._engine_for_many(), progress=progress)
            return data_frame((row for group in groups for row in group), job.columns)

    def scan(
        self,
        conversations: Conversations,
        watch: str | Iterable[Any] = (),
        *,
        role: str | Iterable[str] | None = None,
        at: Place | None = None,
        by: str | None = None,
        words: int | None = None,
        layers: int | str | Iterable[int] | None = None,
    ) -> "DataFrame":
        """Runs `sublens scan` on a file, a list or a DataFrame of conversations. A bad row says why in `error`."""
        chosen = None if layers is None else layers_in(_layers_flag(layers)) or self._engine.editor.band
        concepts = words_in(watch) if isinstance(watch, str) else word_list(watch)
        search = Search(concepts, word_list(role), None if at is None else written_place(at), by, words, chosen)
        with _progress(self._quiet) as progress:
            return scan_table(self._engine_for_many(), conversations, search, progress)

    def _engine_for_many(self) -> "Engine":
        """Returns the engine for a batch or a scan, which ends before a wrapped model's owner can change it."""
        self._check()
        return self._hooked.with_empty_caches() if self._hooked else self._engine

    def events(self, request: Chat | Ask) -> Iterator[Record]:
        """Yields the events of a request that a session keeps. Work that takes long gets a progress bar."""
        started, shown = time.monotonic(), None
        with _progress(self._quiet) as progress:
            for event in _until_answered(self.engine, request):
                if not isinstance(event, Status):
                    yield event
                elif time.monotonic() - started > _SECONDS_BEFORE_BAR:
                    shown = event.message
                    progress(shown, event.progress)
            if shown:
                progress(shown, 1)

    def __repr__(self) -> str:
        hello = self.hello
        return f"<{hello.model} on {hello.device}, {hello.lens and hello.lens.source} lens, layers {hello.layers}>"


def load(
    model: Name | None = None,
    *,
    lens: Name = "auto",
    second_lens: Name | None = None,
    layers: Iterable[int] | Literal["all"] | None = None,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    quantize: Literal["4bit", "8bit"] | None = None,
    force_lens: bool = False,
    trust_remote_code: bool = False,
    compile: bool | Literal["cached"] = "cached",
    cuda_graph: bool = False,
    quiet: bool = False,
) -> LensedModel:
    """Loads a model or an adapter with its lens. The arguments are the commands' flags.

    `compile="cached"` uses a compiled step if there is one, and builds none.
    """
    options = Options(
        model=_text(model),
        revision=revision,
        lens=fspath(lens),
        second_lens=_text(second_lens),
        force_lens=force_lens,
        layers=_layers_flag(layers),
        device=str(device),
        dtype=str(dtype).removeprefix("torch."),
        quantize=quantize,
        trust_remote_code=trust_remote_code,
        compile=bool(compile),
        cuda_graph=cuda_graph,
    )
    return start_model(options, build=compile != "cached", quiet=quiet)


def wrap(
    model: Any,
    tokenizer: Any,
    *,
    lens: Name = "auto",
    second_lens: Name | None = None,
    layers: Iterable[int] | Literal["all"] | None = None,
    force_lens: bool = False,
    quiet: bool = False,
) -> LensedModel:
    """Reads a transformers model that is already loaded. Its weights are shared, and neither argument is changed."""
    from sublens.api.hooked import HookedEngine
    from sublens.api.startup import equip
    from sublens.model.wrapping import change_check, runs_owners_code, wrap_model

    options = Options(
        lens=fspath(lens),
        second_lens=_text(second_lens),
        force_lens=force_lens,
        layers=_layers_flag(layers),
        compile=False,  # The step is built from a checkpoint's files, which may not be this model.
    )
    with _progress(quiet) as progress:
        engine = equip(wrap_model(model, tokenizer), options, progress)
    hooked = HookedEngine(engine) if runs_owners_code(model) else None
    return LensedModel(engine, quiet=quiet, check=change_check(model), hooked=hooked)


def summarise(results: "DataFrame") -> "DataFrame":
    """Gives the hit rate and ignition layer under each lens, for a batch's results or any selection of their rows."""
    try:
        return data_frame(summary_rows(records_of(results)), SUMMARY)
    except KeyError as missing:
        raise SublensError(f"The table has no column {missing}. Pass a batch's results with all of theirs.") from None


def start_model(options: Options, *, build: bool, quiet: bool = False) -> LensedModel:
    """Loads a model. Without `build` it begins no compile, which a process that ends soon would never finish."""
    from sublens.api.startup import start

    with _progress(quiet) as progress:
        engine = start(replace(options, compile=False), progress)
    if options.compile:
        engine.runner.compiler.start(build=build)
    return LensedModel(engine, quiet=quiet)


def _until_answered(engine: "Engine", request: Chat | Ask) -> Iterator[Record]:
    """Serves a request, and repeats a question for as long as its work goes on in the background."""
    is_pending = True
    while is_pending:
        is_pending = False
        for event in engine.stream(request):
            if not isinstance(event, Answered):
                yield event
            elif is_pending := event.reason == "pending":
                time.sleep(_POLL_SECONDS)


def _progress(quiet: bool) -> AbstractContextManager[Progress]:
    return nullcontext(ignore_progress) if quiet else ProgressBar()


def _text(name: Name | None) -> str | None:
    return None if name is None else fspath(name)


def _layers_flag(layers: Iterable[int] | int | str | None) -> str | None:
    return None if layers is None else ",".join(map(str, word_list(layers)))


def _prompts_in(given: Prompts) -> list[Prompt]:
    """Reads a batch's rows from a file, a DataFrame or a list. Outside a file, `line` counts the rows from 1."""
    from pandas import DataFrame

    if isinstance(given, str | PathLike):
        if isinstance(given, str) and not os.path.exists(Path(given).expanduser()):  # noqa: PTH110 - any length
            raise SublensError(f"There is no file {given[:200]!r}. To read that as a prompt, put it in a list.")
        return read_prompts(Path(given).expanduser())
    if isinstance(given, Mapping):
        raise SublensError("A mapping is one row. Pass a list of them, or a DataFrame.")
    rows = records_of(given) if isinstance(given, DataFrame) else given
    return [prompt_of(line, row if isinstance(row, Mapping) else {"prompt": row}) for line, row in enumerate(rows, 1)]
