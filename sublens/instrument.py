"""The one generation loop. Every interface consumes its events; no tensor leaves it."""

import logging
import secrets
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from sublens import __version__
from sublens.asking.desk import Desk
from sublens.asking.tape import Tape
from sublens.editing.editor import STRENGTHS
from sublens.editing.edits import Edits
from sublens.errors import SublensError
from sublens.lens.lens import Lens
from sublens.model.anatomy import Model
from sublens.model.cache import Context
from sublens.model.chat import ChatFormat, Prompt
from sublens.model.compiled.tuner import Tuner
from sublens.model.device import is_out_of_memory
from sublens.model.sampling import Sampler
from sublens.model.vocabulary import ReplyText
from sublens.reading.findings import Findings
from sublens.reading.watching import Watchlist
from sublens.session.events import Done, Error, Frame, Hello, Message, Settings, Status, StopReason, Timings, User
from sublens.session.record import Record
from sublens.session.requests import Ask, Chat
from sublens.workbench import Workbench

logger = logging.getLogger(__name__)

TurnEvent = User | Status | Frame | Error | Done
Steps = Generator[Sequence[Frame] | Status, None, None]
"""A phase of a turn: what each short step gave, after which the turn may be paused or dropped."""


@dataclass
class _Turn:
    opening: User
    prompt: Prompt
    settings: Settings
    edits: Edits | None
    findings: Findings
    tape: Tape
    reply: ReplyText
    timings: Timings = field(
        default_factory=lambda: Timings(reused_tokens=0, read_tokens=0, read_s=0, reply_tokens=0, reply_s=0)
    )
    reason: StopReason = "length"
    next_logits: torch.Tensor | None = None
    """Set once the whole prompt has been read."""


class Instrument:
    def __init__(self, model: Model, lens: Lens, layers: list[int], second_lens: Lens | None = None) -> None:
        self.model = model
        self.bench = Workbench(model, lens, layers, second_lens)
        self.format = ChatFormat(model, self.bench.vocabulary)
        self.readout = self.bench.lenses.readout("main")
        self.tuner = Tuner(model)
        self._desk = Desk(self.bench)
        self._rows = [*layers, model.n_blocks - 1]  # The last block's output gives the next token.
        self.readout.warm_up()
        self.hello = Hello(
            model=model.name,
            n_layers=model.n_blocks,
            layers=layers,
            revision=model.revision,
            lens=lens.info,
            device=model.device.type,
            dtype=str(model.dtype).removeprefix("torch."),
            version=__version__,
            context=model.context,
            chat=self.format.has_template,
            thinking=self.format.has_thinking,
            lenses=self.bench.lenses.choices,
            band=self.bench.editor.band,
            strengths=STRENGTHS,
        )

    def readiness(self) -> Status:
        """Which path serves, having moved to the faster one if it has just become ready."""
        self.tuner.poll()
        return Status(stage="ready", message=self.tuner.note, path=self.tuner.path, tuning=self.tuner.is_building)

    def stream(self, request: Chat, cancelled: Callable[[], bool] = lambda: False) -> Iterator[TurnEvent]:
        """One turn: `user`, frames, `done`. A request that cannot be served raises before the first event."""
        started = time.perf_counter()
        self.tuner.poll()
        with _as_refusal():
            turn = self._open(request)
        turn.timings.read_s = time.perf_counter() - started
        yield turn.opening
        try:
            yield from self._run(turn, cancelled)
        except Exception as error:
            turn.reason = "error"
            yield Error(message=_explain(error))
        turn.tape.flush()
        yield Done(text=turn.reply.text, reason=turn.reason, timings=turn.timings, path=self.tuner.path)

    def answer(self, ask: Ask, cancelled: Callable[[], bool] = lambda: False) -> Iterator[Record]:
        """A question about a finished turn: progress and results, then `answered`. One that fails raises."""
        with _as_refusal():
            yield from self._desk.answer(ask, cancelled)

    def anticipate(self, request: Chat, reply: str) -> Generator[None, None, None]:
        """Idle work, in steps that may be dropped: computes a finished turn as the next one's history will hold it.

        That can differ from what was sampled, since templates rewrite replies and text has several tokenizations.
        """
        if request.messages is None:
            return
        messages = [*request.messages, Message(role="assistant", content=reply), Message(role="user", content="a")]
        try:
            prompt = self.format.encode(request.model_copy(update={"messages": messages}))
            history, edits = prompt.ids[: prompt.turn_start], self.bench.editor.resolve(request.interventions).edits
            with self.bench.contexts.borrow(history, len(history), edits) as context:
                for _ in self.bench.catch_up(context, history):
                    yield
        except Exception:  # Nobody asked for this. If the next turn meets the same trouble, it will say so.
            logger.debug("Could not prepare the next turn", exc_info=True)

    def _open(self, request: Chat) -> _Turn:
        prompt = self.format.encode(request)
        resolved = self.bench.editor.resolve(request.interventions)
        watchlist = Watchlist(self.bench.speller, request.watch or [])
        settings = Settings(
            max_tokens=min(request.max_tokens, self.model.context - len(prompt.ids)),
            temperature=request.temperature,
            top_p=request.top_p,
            seed=secrets.randbelow(2**31) if request.seed is None else request.seed,
            thinking=request.thinking and self.format.has_thinking and not prompt.raw,
            raw=prompt.raw,
            system=request.system,
            vocabulary=request.vocabulary,
            interventions=resolved.interventions or None,
        )
        name = secrets.token_hex(6)
        opening = User(
            text=request.text,
            turn=name,
            parent=request.parent,
            history=(request.history if request.parent is None else None) or None,
            settings=settings,
            before=prompt.ids[: prompt.turn_start] or None,
            spellings=watchlist.spellings or None,
            baseline=request.baseline,
            notes=self.bench.editor.notes(resolved.interventions, len(prompt.ids) + settings.max_tokens) or None,
        )
        return _Turn(
            opening,
            prompt,
            settings,
            resolved.edits,
            Findings(
                self.bench.lexicons, self.hello.layers, self.model.n_blocks, request.vocabulary, request.grid, watchlist
            ),
            Tape(self._desk, name, prompt, resolved, self._rows),
            ReplyText(self.bench.vocabulary, continues_prompt=prompt.raw),
        )

    def _run(self, turn: _Turn, cancelled: Callable[[], bool]) -> Iterator[Frame | Status]:
        """Takes the turn's steps, times them, and stops between two of them when asked."""
        prompt, timings = turn.prompt, turn.timings
        with self.bench.contexts.borrow(prompt.ids[: prompt.turn_start], len(prompt.ids), turn.edits) as context:
            timings.reused_tokens = len(context.ids)
            steps = self._steps(turn, context)
            while not cancelled():
                replying = turn.next_logits is not None
                started = time.perf_counter()
                with torch.inference_mode():
                    step = next(steps, None)
                if step is None:
                    return
                frames = [] if isinstance(step, Status) else step
                if replying:
                    timings.reply_s += time.perf_counter() - started
                    timings.reply_tokens += len(frames)
                else:
                    timings.read_s += time.perf_counter() - started
                    timings.read_tokens += len(frames)
                if frames and timings.first_frame_s is None:
                    timings.first_frame_s = timings.read_s
                yield from [step] if isinstance(step, Status) else step
            turn.reason = "cancelled"

    def _steps(self, turn: _Turn, context: Context) -> Steps:
        # History has been seen before, so it makes no frames.
        for share in self.bench.catch_up(context, turn.prompt.ids[: turn.prompt.turn_start]):
            yield (
                Status(stage="working", message="Reading earlier turns", progress=round(share, 3)) if share < 1 else []
            )
        yield from self._read(turn, context)
        yield from self._reply(turn, context)

    def _read(self, turn: _Turn, context: Context) -> Steps:
        prompt, pacing = turn.prompt, self.bench.pacing
        # The next turn's template may rewrite what follows the message, so a chunk and a snapshot end with it.
        cuts = [prompt.message.stop] if context.needs_snapshots else []
        for chunk in pacing.chunks(prompt.turn_start, len(prompt.ids), eager=True, cuts=cuts):
            residuals = context.feed(prompt.ids[chunk.start : chunk.stop], self._rows)
            if chunk.stop in cuts:
                context.snapshot()
            for batch in pacing.batches(chunk, len(self.hello.layers)):
                ends_prompt = batch.stop == len(prompt.ids)
                rows = residuals[batch.start - chunk.start : batch.stop - chunk.start]
                logits = self.readout.logits(rows if ends_prompt or turn.findings.grid else rows[:, :-1])
                frames = [
                    Frame(
                        phase="reading",
                        pos=pos,
                        id=prompt.ids[pos],
                        tok=prompt.pieces[pos],
                        bytes=self.bench.vocabulary.partial_bytes(prompt.ids[pos]),
                        template=pos not in prompt.message or None,
                        **found,
                    )
                    for pos, found in zip(batch, turn.findings.of(logits), strict=True)
                ]
                if ends_prompt:
                    turn.next_logits = logits[-1, -1].clone()
                turn.tape.add(frames, rows)
                yield frames

    def _reply(self, turn: _Turn, context: Context) -> Steps:
        settings, vocabulary = turn.settings, self.bench.vocabulary
        sampler = Sampler(settings.temperature, settings.top_p, settings.seed)
        for _ in range(settings.max_tokens):
            assert turn.next_logits is not None
            id_ = sampler.choose(turn.next_logits)
            if id_ in self.format.stop_ids:
                turn.reason = "stop"
                return
            rows = self._feed_one(context, id_)
            logits = self.readout.logits(rows)
            turn.next_logits = logits[0, -1]
            (found,) = turn.findings.of(logits)
            frame = Frame(
                phase="thinking",
                pos=len(context.ids) - 1,
                id=id_,
                out=turn.reply.add(id_),
                bytes=vocabulary.partial_bytes(id_),
                template=id_ in vocabulary.markers or None,
                **found,
            )
            turn.tape.add([frame], rows)
            yield [frame]

    def _feed_one(self, context: Context, id_: int) -> torch.Tensor:
        if self.tuner.step is None:
            return context.feed([id_], self._rows)
        return context.feed_compiled(id_, self.tuner.step)[None, self._rows]


@contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except SublensError:
        raise
    except Exception as error:  # A model's template is code too, and can fail in any way.
        raise SublensError(_explain(error)) from error


def _explain(error: Exception) -> str:
    if isinstance(error, SublensError):
        return str(error)
    if is_out_of_memory(error):
        return "The model ran out of memory. Start a new chat, shorten the message, or choose a smaller --model."
    logger.error("A request failed", exc_info=error)
    return f"The request failed ({type(error).__name__}: {error}). The server's terminal has the details."
