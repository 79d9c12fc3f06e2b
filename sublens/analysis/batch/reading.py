"""Reads the prompts that share one pass, and turns them into rows of results."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, chain

import torch

from sublens.analysis.batch.answers import Tokens, judge_answers, residuals_of
from sublens.analysis.batch.effects import EditEffects
from sublens.analysis.batch.job import LOGIT_FIELDS, Job
from sublens.analysis.batch.prompts import Prompt
from sublens.analysis.batch.searching import PeakSearch
from sublens.common.errors import SublensError
from sublens.engine.concepts import Watchlist
from sublens.engine.engine import Engine
from sublens.engine.interventions import InterventionStack
from sublens.engine.topk import NOT_FINITE
from sublens.protocol.checks import MAX_WATCHED_WORDS
from sublens.protocol.concepts import members_of, name_of
from sublens.protocol.highlights import unspoken
from sublens.protocol.mentions import Mentions, Token, first_of_each_stem
from sublens.protocol.places import positions_at
from sublens.protocol.tables import Row
from sublens.protocol.wording import describe_edits, describe_tracked

_UNSEEN = re.compile("[\u00a0\u200b\u202f\ufeff]")


@dataclass(frozen=True)
class EncodedPrompt:
    """Holds a prompt that is ready to run, as tokens and with its edits resolved."""

    prompt: Prompt
    tokens: Tokens
    pieces: list[str]
    stack: InterventionStack
    own: int
    """The first position after the opening that it shares with prompts that watch other words."""
    positions: list[int]
    """Those that are read."""

    @cached_property
    def mentions(self) -> Mentions:
        """Gathers the words of all that the model reads, with the system prompt and the history."""
        return Mentions([Token(piece) for piece in self.pieces], message=self.prompt.text)


class BatchReader:
    """Reads a job's prompts through the lens and through the logit lens."""

    def __init__(self, job: Job, engine: Engine) -> None:
        self.engine = engine
        self._job = job
        self._readouts = [engine.readout, engine.readout_at("logit")]
        self._search = PeakSearch(engine)
        self._effects = EditEffects(engine, job.controls)
        self._layers = engine.hello.layers

    def prepare(self, prompt: Prompt) -> EncodedPrompt:
        """Tokenizes a row and resolves its edits. It raises if the row cannot be run."""
        if prompt.error:
            raise SublensError(prompt.error)
        if prompt.answer and prompt.thinking and self.engine.hello.thinking:
            raise SublensError(
                'With "thinking", reasoning comes next, so there is no "answer" to judge. Leave one out.'
            )
        job = self._job
        formatted = self.engine.format.encode(job.request(prompt))
        lengths = accumulate(len(formatted.pieces[pos]) for pos in formatted.message)
        opening, last = job.shared_openings[prompt.line], len(formatted.ids) - 1
        own = formatted.message.start + (sum(length <= opening for length in lengths) if opening else 0)
        from_pos, to_pos = job.read_limits(prompt)
        at = prompt.at or job.at
        start = (0 if at else formatted.message.start) if from_pos is None else from_pos
        start = max(start, last if job.last else min(own, last) if job.skip_opening else 0)
        stop = 1 + (last if to_pos is None else min(to_pos, last))
        place = positions_at(at, formatted.placed()) if at else range(stop)
        if not (positions := [pos for pos in place if start <= pos < stop]):
            raise SublensError(f"from_pos and to_pos leave nothing to read. The prompt ends at position {last}.")
        stack = self.engine.editor.resolve(prompt.edits, formatted)
        return EncodedPrompt(prompt, Tokens(formatted.ids, positions[0]), formatted.pieces, stack, own, positions)

    def rows(self, batch: Sequence[EncodedPrompt]) -> list[list[Row]]:
        """Returns the rows of each prompt. The prompts must have the same edits, and fit in one pass."""
        tokens, edits = [item.tokens for item in batch], batch[0].stack.edit
        residuals = residuals_of(self.engine, tokens, edits, [*self._layers, self.engine.model.last_block])
        following = self.engine.model.logits(torch.stack([own[-1, -1] for own in residuals])).log_softmax(dim=-1)
        if following.isnan().any():
            raise SublensError(NOT_FINITE)
        asked = [(item.tokens.ids, item.prompt.answer) for item in batch]
        judgements, rows = judge_answers(self.engine, asked, following, edits), []
        for index, (item, own) in enumerate(zip(batch, residuals, strict=True)):
            token, p = self.engine.filters.top_tokens(following[index, None])[0][0]
            shared: Row = {"next": token, "next_p": p}
            if judged := judgements.get(index):
                shared |= {"answer_rank": judged.rank, "answer_p": judged.p, "answer_said": judged.said}
            if item.stack.interventions:
                shared["edits"] = describe_edits(item.stack.interventions)
                if self._job.controls:
                    answer = (item.prompt.answer or "", judged) if judged else None
                    shared |= self._effects.cells(item.stack, item.tokens.ids, following[index], answer)
            shown = own[[pos - item.tokens.start for pos in item.positions], :-1]
            rows.append(self._word_rows(item, shown, shared, self._notes(item)))
        return rows

    def _word_rows(self, item: EncodedPrompt, residuals: torch.Tensor, shared: Row, notes: list[str]) -> list[Row]:
        """Returns a row for each word, from the residuals [positions that are read, layers, d_model]."""
        watched = self._job.words_of(item.prompt)
        words = watched or self._strongest_words(item, residuals, notes)
        if not words:
            return [shared | {"note": " ".join(notes) or None}]
        # The last block gives the model's own output, so it stands for a lens only if no other layer is read.
        layers = [layer for layer in self._layers if layer != self.engine.model.last_block] or self._layers
        readouts = [readout.only(layers) for readout in self._readouts]
        transported = [readout.transport(residuals[:, : len(layers)]) for readout in readouts]
        rows = []
        for first in range(0, len(words), MAX_WATCHED_WORDS):
            some = words[first : first + MAX_WATCHED_WORDS]
            self.engine.complete(self.engine.concepts.learn(some))
            watchlists = [Watchlist(self.engine.concepts, some, readout) for readout in readouts]
            ours, logit = map(
                partial(self._search.peaks, positions=item.positions, layers=layers), watchlists, transported
            )
            rows += [
                {
                    "word": name_of(spelling.word),
                    **peak._asdict(),
                    "best_token": item.pieces[peak.best_pos],
                    **{f"logit_{name}": getattr(beside, name) for name in LOGIT_FIELDS},
                    "watched": int(bool(watched)),
                    "in_prompt": int(any(map(item.mentions.holds, members_of(spelling.word)))),
                    "in_opening": int(peak.ignition_pos is not None and peak.ignition_pos < item.own),
                    "tracked": describe_tracked(spelling),
                    "note": " ".join(notes) or None,
                    **shared,
                }
                for spelling, peak, beside in zip(watchlists[0].spellings, ours, logit, strict=True)
            ]
        return rows

    def _notes(self, item: EncodedPrompt) -> list[str]:
        notes = self.engine.editor.notes(item.stack.interventions, len(item.tokens.ids))
        if item.pieces[-1].endswith(" "):
            notes.append("The prompt ends in a space, which is read as a token and changes what follows.")
        if _UNSEEN.search(item.prompt.text):
            notes.append("The prompt holds a no-break or zero-width space, which the model reads as another token.")
        if not unicodedata.is_normalized("NFC", item.prompt.text):
            notes.append("The prompt has an accent apart from its letter, which the model may read as other tokens.")
        if item.prompt.thinking and not self.engine.hello.thinking:
            notes.append("This model has no thinking mode.")
        if self._job.has_edits and not item.prompt.edits and item.prompt.scope.keys() & {"from_pos", "to_pos"}:
            notes.append("In a table with edits, from_pos and to_pos limit those, and this row has none.")
        return notes

    def _strongest_words(self, item: EncodedPrompt, residuals: torch.Tensor, notes: list[str]) -> list[str]:
        """Returns the words that stand out most from the background and are not in the prompt."""
        engine, readout = self.engine, self.engine.readout
        topk = engine.top_k(readout)
        thoughts = [
            found["thoughts"]
            for batch in engine.runner.head_batches(range(len(residuals)), len(readout.layers))
            for found in topk.of(readout.transport(residuals[batch.start : batch.stop]))
        ]
        if telling := unspoken(enumerate(thoughts), item.mentions):
            return [found.word for found in telling[: self._job.words]]
        notes.append("No word stands out from the background, so these are only the highest-scoring.")
        by_score = sorted(chain.from_iterable(thoughts), key=lambda thought: -(thought.score or 0))
        return first_of_each_stem(one.w for one in by_score if not item.mentions.holds(one.w))[: self._job.words]
