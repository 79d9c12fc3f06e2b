"""Runs one turn: it catches up on the history, reads the new messages and replies, with a frame for each new token."""

import secrets
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch

from sublens.backends.cuda_graph import Graphed
from sublens.engine.activations import PastTurn
from sublens.engine.runner import Row
from sublens.engine.scheduler import Cancelled, Job, Task
from sublens.engine.sequence import Sequence
from sublens.engine.sources import Sampled, forced, prefill
from sublens.engine.topk import to_host
from sublens.model.replies import Reply
from sublens.protocol.events import Done, Error, Frame, Settings, Status, StopReason, Timings, User
from sublens.protocol.questions import Source
from sublens.protocol.record import rounded
from sublens.protocol.requests import Chat
from sublens.protocol.transcript_files import with_file_opened

if TYPE_CHECKING:
    from sublens.engine.engine import Engine

LogitsObserver = Callable[[torch.Tensor], object]
"""Is given the logits behind each batch of frames, [positions, rows, vocabulary], as the audit needs them."""

_LEAST_LOGPROB = -1e4  # JSON has no infinity.


class RunningTurn:
    """Serves one request for a turn. Making it raises if the request cannot be served."""

    def __init__(self, engine: "Engine", request: Chat, job: Job, observe: LogitsObserver | None = None) -> None:
        self._engine = engine
        self._request = request = with_file_opened(request)
        self._job = job
        self._observe = observe
        self._name = secrets.token_hex(6)
        self._prompt = prompt = engine.format.encode(request)
        self._stack = engine.editor.resolve(request.interventions, prompt)
        room = engine.model.context - len(prompt.ids)
        self._settings = settings = Settings(
            max_tokens=0 if request.written == "read" else min(request.max_tokens, room),
            reasoning_tokens=None if prompt.raw else request.reasoning_tokens(room),
            temperature=request.temperature,
            top_p=request.top_p,
            seed=secrets.randbelow(2**31) if request.seed is None else request.seed,
            thinking=request.thinks and engine.format.has_thinking and not prompt.raw,
            raw=prompt.raw,
            system=request.system,
            vocabulary=request.vocabulary,
            interventions=self._stack.interventions or None,
            written=request.written,
            prefill=request.prefill or None,
            stop=request.stop or None,
            readout=None if request.readout else False,
        )
        self._reply = reply = Reply(engine.vocabulary, prompt, request.stop or ())
        self._sampled = Sampled(
            settings.temperature,
            settings.top_p,
            settings.seed,
            engine.format.stop_ids,
            lambda: reply.has_room(settings),
        )
        if prompt.holds_back_space:
            self._sampled.first_among = engine.vocabulary.spaced
        self._topk = engine.top_k(engine.readout, request.vocabulary, request.grid, request.watch or [])
        shown = engine.readout.layers if request.readout else []
        self._layers = [*shown, engine.model.last_block]  # The last gives the next token.
        self._logprobs: dict[int, float] = {}  # By position, for the tokens whose frames are still to come.
        self._ids = prompt.ids[: prompt.turn_start]
        self._timings = Timings(reused_tokens=0, read_tokens=0, read_s=0, reply_tokens=0, reply_s=0)

    def run(self) -> Task[None]:
        """Yields `user`, the frames, and `done`, whatever happens on the way."""
        engine, prompt, reply = self._engine, self._prompt, self._reply
        yield self._opening()
        reason: StopReason
        try:
            yield None
            with engine.runner.pool.borrow(self._ids, len(prompt.ids), self._stack.edit) as sequence:
                self._timings.reused_tokens = len(sequence.ids)
                yield from prefill(engine.runner, sequence, self._ids, _history_progress)
                # The next turn's template may rewrite what follows the message, so a chunk and a snapshot end with it.
                cuts = [prompt.message.stop] if sequence.cache.stateful else []
                chunks = engine.runner.chunks(prompt.turn_start, len(prompt.ids), eager=True, cuts=cuts)
                read_out: Callable[..., list[torch.Tensor]]
                read_out = self.read_out if self._request.readout else self._choose_only
                yield from self._take_tokens(sequence, forced(prompt.ids, chunks), read_out)
                read_out = Graphed(read_out) if engine.runner.uses_graphs else read_out
                yield from self._take_tokens(sequence, self._sampled, read_out)
            reason = "stop" if self._sampled.stopped or reply.stop or self._request.written == "read" else "length"
        except Cancelled:
            reason = "cancelled"
        except Exception as error:
            reason = "error"
            yield Error(message=str(engine.explain(error)))
        finally:
            self._file()
        engine.format.history.note(self._request.text, reply.text, reply.answer)
        yield Done(
            text=reply.text,
            answer=reply.answer,
            reasoning=reply.reasoning or None,
            reason=reason,
            stop=reply.stop,
            timings=self._timings,
            path=engine.runner.compiler.path,
        )

    def read_out(self, residuals: torch.Tensor, *draw: torch.Tensor) -> list[torch.Tensor]:
        """Does all the device's work for frames at [positions, rows, d_model]. With a draw, it samples a token too."""
        transported = self._engine.readout.transport(residuals)
        logits = self._engine.model.logits(transported)
        observed = [logits.clone()] if self._observe else []
        log_probabilities = torch.log_softmax(logits, dim=-1, out=logits)
        chosen = [self._choose(log_probabilities[-1, -1], *draw)] if draw else []
        return [*self._topk.select(log_probabilities, transported), *chosen, *observed]

    def _choose_only(self, residuals: torch.Tensor, draw: torch.Tensor) -> list[torch.Tensor]:
        """Stands in for `read_out` when the readout is off, and takes only the last position through the head."""
        return [self._choose(self._engine.model.logits(residuals[-1]).log_softmax(dim=-1)[-1], draw)]

    def _choose(self, log_probabilities: torch.Tensor, draw: torch.Tensor) -> torch.Tensor:
        """Samples a token, and returns its id and its log probability."""
        chosen = self._sampled.choose(log_probabilities, draw)
        return torch.cat([chosen, log_probabilities.gather(0, chosen.nan_to_num().long())])

    def _rate_given_tokens(self, outputs: torch.Tensor) -> None:
        """Notes how likely the model found the assistant's tokens that follow the last block's coming outputs."""
        engine, prompt, first = self._engine, self._prompt, len(self._ids)
        following = range(first + 1, min(first + 1 + len(outputs), len(prompt.ids)))
        said = [pos for pos in following if prompt.labels[pos].is_said]
        for batch in engine.runner.head_batches(range(len(said)), 1):
            positions = said[batch.start : batch.stop]
            log_probabilities = engine.model.logits(outputs[[pos - 1 - first for pos in positions]]).log_softmax(dim=-1)
            (found,) = to_host([log_probabilities[range(len(positions)), [prompt.ids[pos] for pos in positions]]])
            self._logprobs.update(zip(positions, found.tolist(), strict=True))

    def _take_tokens(
        self, sequence: Sequence, source: Iterable[list[int]], read_out: Callable[..., list[torch.Tensor]]
    ) -> Task[None]:
        """Runs each step's tokens through the model, and yields a frame for each."""
        runner = self._engine.runner
        for ids in source:
            yield [row := Row(sequence, ids, self._layers)]
            if len(sequence.ids) == self._prompt.message.stop:
                sequence.snapshot()
            if self._request.readout:
                self._rate_given_tokens(row.residuals[:, -1])
            for batch in runner.head_batches(range(len(ids)), max(len(self._layers) - 1, 1)):
                if batch.start:
                    yield None
                yield from self._frames(
                    ids[batch.start : batch.stop], row.residuals[batch.start : batch.stop], read_out
                )

    def _frames(
        self, ids: list[int], residuals: torch.Tensor, read_out: Callable[..., list[torch.Tensor]]
    ) -> list[Frame]:
        engine, prompt, timings = self._engine, self._prompt, self._timings
        positions = range(len(self._ids), len(self._ids) + len(ids))
        samples = positions.stop >= len(prompt.ids) and self._request.written != "read"
        draw = [self._sampled.draw().to(residuals.device)] if samples else []
        found = []
        if samples or self._request.readout:
            found = to_host(read_out(residuals if samples or self._topk.grid else residuals[:, :-1], *draw))
        if self._observe:
            self._observe(found.pop())
        if samples:
            next_id, self._logprobs[positions.stop] = found.pop().tolist()
            self._sampled.next_id = int(next_id)
        readings = self._topk.fields(found) if self._request.readout else [{"thoughts": []} for _ in ids]
        frames = [self._frame(*token) for token in zip(positions, ids, readings, strict=True)]
        self._ids += ids
        engine.activations.record(self._name, positions.start - prompt.turn_start, self._layers, residuals)

        if positions.start < len(prompt.ids):
            timings.read_tokens, timings.read_s = timings.read_tokens + len(ids), self._job.seconds()
            timings.first_frame_s = timings.first_frame_s or timings.read_s
        else:
            timings.reply_tokens, timings.reply_s = timings.reply_tokens + 1, self._job.seconds() - timings.read_s
        return frames

    def _frame(self, pos: int, id_: int, reading: dict[str, Any]) -> Frame:
        prompt, request = self._prompt, self._request
        has_roles = bool(request.written) or not prompt.raw
        logprob = self._logprobs.pop(pos, None)
        fields: dict[str, Any] = reading | {
            "pos": pos,
            "id": id_,
            "logprob": logprob and rounded(max(logprob, _LEAST_LOGPROB)),
        }
        if pos >= prompt.reply_start:
            fields |= self._reply.add(id_, prompt.pieces[pos] if pos < len(prompt.ids) else None)
            fields |= {"role": "assistant", "message": len(request.messages or [])} if has_roles else {}
            return Frame(phase="thinking", **fields)
        role, message, kind = prompt.labels[pos]
        return Frame(
            phase="reading",
            tok=prompt.pieces[pos],
            bytes=self._engine.vocabulary.partial_bytes(id_),
            template=kind == "template" or pos not in prompt.message or None,
            role=role if has_roles else None,
            message=message if has_roles else None,
            reasoning=kind == "reasoning" or None,
            **fields,
        )

    def _reply_start(self) -> int | None:
        """Returns the position that questions take as the reply's first, if it is not the first frame of a reply."""
        if self._request.written == "read":
            return self._prompt.last_reply
        return len(self._prompt.ids) if self._request.prefill else None

    def _opening(self) -> User:
        request, longest = self._request, len(self._prompt.ids) + self._settings.max_tokens
        return User(
            text=request.text,
            messages=request.messages if request.written else None,
            tools=request.tools or None,
            reply_start=self._reply_start(),
            turn=self._name,
            parent=request.parent,
            history=(request.history if request.parent is None and not request.written else None) or None,
            settings=self._settings,
            before=self._ids or None,
            spellings=self._topk.watchlist.spellings or None,
            baseline=request.baseline,
            notes=[*self._prompt.notes, *self._engine.editor.notes(self._stack.interventions, longest)] or None,
        )

    def _file(self) -> None:
        """Leaves the turn, as far as it came, where questions can find it."""
        prompt = self._prompt
        if len(self._ids) > prompt.turn_start:
            own = (pos for pos in prompt.message if prompt.labels[pos].kind != "template")
            source = Source(
                ids=self._ids,
                start=prompt.turn_start,
                reply=min(self._reply_start() or len(prompt.ids), len(self._ids)),
                message=next((pos for pos in own if prompt.labels[pos].role != "system"), prompt.message.start),
                interventions=self._stack.interventions,
            )
            self._engine.activations.file(PastTurn(self._name, source, self._stack))


def _history_progress(share: float) -> Status:
    return Status(stage="working", message="Reading earlier turns", progress=round(share, 3))
