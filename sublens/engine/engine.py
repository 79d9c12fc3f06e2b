"""Takes requests and gives events. Every interface goes through the engine, which holds the parts that they share."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Literal, Protocol

from sublens import __version__
from sublens.common.errors import SublensError
from sublens.common.progress import Progress, ignore_progress
from sublens.engine.activations import ActivationCache, PastTurn
from sublens.engine.background import Background
from sublens.engine.concepts import Concepts, Watchlist
from sublens.engine.editor import STRENGTHS, Editor, concepts_of
from sublens.engine.runner import Runner
from sublens.engine.scheduler import Cancelled, Job, Scheduler, T, Task, share_of, with_progress
from sublens.engine.sequence import SequencePool
from sublens.engine.sources import prefill
from sublens.engine.topk import TopK, WordFilters
from sublens.engine.turn import LogitsObserver, RunningTurn
from sublens.lens.concepts import TokenVariants
from sublens.lens.lens import Lens, logit_lens
from sublens.lens.readout import Readout, Unembedding
from sublens.model.adapter import Model
from sublens.model.chat import ChatFormat
from sublens.model.device import is_out_of_memory
from sublens.model.vocabulary import Vocabulary
from sublens.protocol.events import Hello, LensChoice, Message, Status
from sublens.protocol.questions import Ask, Source
from sublens.protocol.record import LensName, Record, VocabularyName
from sublens.protocol.requests import Chat
from sublens.protocol.wording import describe_layers

logger = logging.getLogger(__name__)


class Analysis(Protocol):
    """Answers questions about finished turns. The package `analysis` builds it on the engine."""

    def answer(self, ask: Ask) -> Task[None]: ...


class Engine:
    """A model with its lenses. Use it from one thread."""

    def __init__(
        self,
        runner: Runner,
        lens: Lens,
        layers: list[int],
        second_lens: Lens | None,
        analysis: Callable[["Engine"], Analysis],
        progress: Progress = ignore_progress,
    ) -> None:
        self.runner = runner
        self.model = model = runner.model
        self.scheduler = Scheduler(runner)
        self.vocabulary = Vocabulary(model.tokenizer)
        self.format = ChatFormat(model, self.vocabulary)
        self.filters = WordFilters(model, self.vocabulary)
        self.variants = TokenVariants(model, self.vocabulary)
        self.readout = Readout(model, lens, layers)
        self.unembedding = Unembedding(model)
        self.background = Background(self.scheduler, self.format, self.filters, self.unembedding)
        self.concepts = Concepts(self.scheduler, self.variants, self.background, self.unembedding)
        self.editor = Editor(runner, lens, self.concepts)
        self.activations = ActivationCache(runner)
        self._make_analysis = analysis
        self._analysis = analysis(self)
        others = {"logit": logit_lens(model.n_blocks) if lens.info.kind != "logit" else None, "second": second_lens}
        self._lenses = {"main": lens} | {name: other for name, other in others.items() if other}
        self.hello = Hello(
            model=model.name,
            n_layers=model.n_blocks,
            layers=layers,
            revision=model.revision,
            lens=lens.info,
            device=model.device.type,
            dtype=str(model.dtype).removeprefix("torch."),
            quantization=model.quantization,
            version=__version__,
            context=model.context,
            chat=self.format.has_template,
            thinking=self.format.has_thinking,
            lenses=[_describe_lens(name, each, layers, model) for name, each in self._lenses.items()],
            band=self.editor.band,
            strengths=STRENGTHS,
        )
        self.complete(with_progress(self._warm_up(), partial(progress, "Learning the lens's background")))

    def submit(
        self, request: Chat | Ask, cancelled: Callable[[], bool] = lambda: False, observe: LogitsObserver | None = None
    ) -> Job:
        """Returns the job that serves a request, for `scheduler.step`. One that is refused ends with an `error`."""

        def serve(job: Job) -> Task[None]:
            self.runner.compiler.poll()
            try:
                if isinstance(request, Chat):
                    yield from self._learn_phrases(request)
                    yield from RunningTurn(self, request, job, observe).run()
                else:
                    yield from self._analysis.answer(request)
            except SublensError:
                raise
            except Exception as error:  # A model's template is code too, and can fail in any way.
                raise self.explain(error) from error

        return Job(serve, cancelled)

    def stream(
        self, request: Chat | Ask, cancelled: Callable[[], bool] = lambda: False, observe: LogitsObserver | None = None
    ) -> Iterator[Record]:
        """Serves one request by itself, and raises if it is refused.

        A chat gives `user`, frames and `done`. A question gives its results and `answered`.
        """
        return self.scheduler.run(self.submit(request, cancelled, observe))

    def complete(self, task: Task[T]) -> T:
        """Runs a task that makes no events to its end, and returns its result."""
        return self.scheduler.complete(task)

    def anticipate(self, request: Chat, reply: str) -> Job:
        """Returns a job for idle time, which computes a finished turn as the next one's history will hold it.

        That can differ from what was sampled, since templates rewrite replies and text has several tokenizations.
        """

        def prepare(job: Job) -> Task[None]:
            if request.messages is not None:
                coming = [Message(role="assistant", content=reply), Message(role="user", content="a")]
                prompt = self.format.encode(request.model_copy(update={"messages": request.messages + coming}))
                # The edits' places are those of the turn that has ended.
                edits = request.interventions and self.editor.resolve(
                    request.interventions, self.format.encode(request)
                )
                history, edit = prompt.ids[: prompt.turn_start], edits.edit if edits else None
                with self.runner.pool.borrow(history, len(history), edit) as sequence:
                    yield from prefill(self.runner, sequence, history)
            yield from self.background.learn(self.readout_at("logit"))  # So that its first use need not wait.

        return Job(prepare, lambda: False)

    def past_turn(self, name: str, given: Source | None) -> PastTurn:
        """Returns the turn that a question names, from the source that came with it or from memory."""
        model, source = self.model, given or self.activations.sources.get(name)
        if source is None:
            raise SublensError(f'This server has no finished turn "{name}". Send its "source" with the question.')
        if len(source.ids) > model.context:
            raise SublensError(f"The turn has {len(source.ids):,} tokens; the model's context holds {model.context:,}.")
        if max(source.ids) >= model.vocab_size:
            raise SublensError(f"The turn has a token, {max(source.ids)}, that this model does not. Is it another's?")
        return PastTurn(name, source, self.editor.resolve([edit.as_recorded() for edit in source.interventions or []]))

    def readiness(self) -> Status:
        """Says which path serves, having moved to the faster one if it has just become ready."""
        compiler = self.runner.compiler
        compiler.poll()
        return Status(stage="ready", message=compiler.note, path=compiler.path, tuning=compiler.is_building)

    def readout_at(self, name: LensName, chosen: Literal["shown", "all"] | list[int] = "shown") -> Readout:
        """Returns the readout of a lens by the name that requests use, at any of its layers."""
        choice = self._choice(name)
        layers = choice.shown if chosen == "shown" else choice.layers if chosen == "all" else sorted(set(chosen))
        if missing := [layer for layer in layers if layer not in choice.layers]:
            raise SublensError(f"This lens cannot read layer {missing[0]}. It has {describe_layers(choice.layers)}.")
        if choice.name == "main" and set(layers) <= set(self.readout.layers):
            return self.readout.only(layers)
        return Readout(self.model, self._lenses[choice.name], layers)

    def top_k(
        self, readout: Readout, vocabulary: VocabularyName = "english", grid: bool = False, watch: Iterable[str] = ()
    ) -> TopK:
        """Returns what turns a readout's states into the fields of frames."""
        background, watchlist = self.background.of_words(readout, vocabulary), Watchlist(self.concepts, watch, readout)
        return TopK(self.filters, readout.layers, background, vocabulary, grid, watchlist)

    def clear_caches(self) -> None:
        """Forgets all that the model has computed, so that every later request runs it afresh."""
        self.runner.pool = SequencePool(self.model)
        self.activations = ActivationCache(self.runner)
        self.concepts.phrases.forget()
        vars(self.editor).pop("calibration", None)
        self._analysis = self._make_analysis(self)

    def _choice(self, name: LensName) -> LensChoice:
        choices = {choice.name: choice for choice in self.hello.lenses or []}
        if name == "second" and name not in choices:
            raise SublensError("No second lens is loaded. Start Sublens with --second-lens.")
        return choices.get(name, choices["main"])  # The main lens may itself be the logit lens.

    def _warm_up(self) -> Task[None]:
        """Does all that should not wait for a turn. Kernels, too, are compiled or loaded on first use."""
        yield from share_of(self.concepts.phrases.learn(), 0, 0.1)
        yield from share_of(self.background.learn(self.readout), 0.1, 1)
        self.top_k(self.readout).of(self.readout.transport(self.unembedding.matrix[: len(self.readout.layers)][None]))

    def _learn_phrases(self, request: Chat) -> Task[None]:
        try:
            yield from self.concepts.learn([*(request.watch or []), *concepts_of(request.interventions)])
        except Cancelled:
            raise SublensError("The turn was stopped before it began.") from None

    @staticmethod
    def explain(error: Exception) -> SublensError:
        """Words any failure for the user, and logs one that is not theirs to put right."""
        if isinstance(error, SublensError):
            return error
        if is_out_of_memory(error):
            return SublensError(
                "The model ran out of memory. Start a new chat, shorten the message, or choose a smaller --model."
            )
        logger.error("A request failed", exc_info=error)
        return SublensError(
            f"The request failed ({type(error).__name__}: {error}). The server's terminal has the details."
        )


def _describe_lens(name: str, lens: Lens, shown: list[int], model: Model) -> LensChoice:
    layers = sorted({*lens.layers, model.last_block})
    # The last block reads alike through every lens, so it stands in for no other layer.
    nearest = {
        goal if goal in layers else min(lens.layers or layers, key=lambda layer: abs(layer - goal)) for goal in shown
    }
    return LensChoice.model_validate({"name": name, "info": lens.info, "shown": sorted(nearest), "layers": layers})
