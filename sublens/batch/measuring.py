"""From a prompt's residuals to its rows of results."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import torch

from sublens.batch.echoes import is_in, without_echoes
from sublens.batch.job import LOGIT_FIELDS, Job
from sublens.batch.passes import Tokens
from sublens.batch.prompts import Prompt
from sublens.batch.searching import PeakSearch
from sublens.editing.editor import Resolved
from sublens.errors import SublensError
from sublens.instrument import Instrument
from sublens.reading.findings import Findings
from sublens.reading.watching import Watchlist
from sublens.session.answers import Effect
from sublens.session.checking import checked
from sublens.session.record import Thought
from sublens.session.requests import AskEffect, Chat, Source
from sublens.session.tables import Row
from sublens.session.wording import describe_edits, describe_split, describe_tracked

_BACKGROUND_POSITIONS = 2
_UNSEEN = re.compile("[\u00a0\u200b\u202f\ufeff]")


@dataclass(frozen=True)
class Trial:
    """A prompt that is ready to run."""

    prompt: Prompt
    tokens: Tokens
    pieces: list[str]
    resolved: Resolved
    own: int
    """The first position after the opening that it shares with prompts that watch other words."""


class Measurer:
    def __init__(self, job: Job, instrument: Instrument) -> None:
        self.bench = bench = instrument.bench
        self._job = job
        self._instrument = instrument
        self._readouts = [instrument.readout, bench.lenses.readout("logit")]
        self._search = PeakSearch(bench)
        self.layers = [*instrument.hello.layers, bench.last_block]
        """Those whose residuals `rows` takes."""

    def prepare(self, prompt: Prompt) -> Trial:
        if prompt.error:
            raise SublensError(prompt.error)
        job = self._job
        system = [] if job.system is None else [{"role": "system", "content": job.system}]
        text = {"prompt": prompt.text} if job.raw else {"messages": [*system, {"role": "user", "content": prompt.text}]}
        encoded = self._instrument.format.encode(checked(Chat, **text))
        lengths = accumulate(len(encoded.pieces[pos]) for pos in encoded.message)
        opening, last = job.shared_openings[prompt.text], len(encoded.ids) - 1
        own = encoded.message.start + (sum(length <= opening for length in lengths) if opening else 0)
        tokens = Tokens(
            encoded.ids, last if job.last else min(own, last) if job.skip_opening else encoded.message.start
        )
        return Trial(prompt, tokens, encoded.pieces, self.bench.editor.resolve(prompt.edits), own)

    def rows(self, trials: Sequence[Trial], residuals: Sequence[torch.Tensor]) -> list[list[Row]]:
        """`residuals` is [positions, layers, d_model] for each trial."""
        following = self.bench.model.logits(torch.stack([own[-1, -1] for own in residuals])).log_softmax(dim=-1)
        return [self._rows(*each) for each in zip(trials, residuals, following, strict=True)]

    def _rows(self, trial: Trial, residuals: torch.Tensor, following: torch.Tensor) -> list[Row]:
        prompt, shown = trial.prompt, residuals[:, :-1]
        watched = self._job.words_of(prompt)
        words = watched or self._strongest_words(trial, shown)
        shared = self._next_token(trial, following) | self._edits(trial)
        notes = self._notes(trial)
        if not words:
            return [shared | {"note": " ".join(notes) or None}]
        layers, start = self.layers[:-1], trial.tokens.start
        watchlist = Watchlist(self.bench.speller, words)
        ours, logit = (self._search.peaks(watchlist, lens.transported(shown), start, layers) for lens in self._readouts)
        return [
            {
                "word": spelling.word,
                **peak._asdict(),
                "best_token": trial.pieces[peak.best_pos],
                **{f"logit_{name}": getattr(beside, name) for name in LOGIT_FIELDS},
                "watched": int(bool(watched)),
                "in_prompt": int(is_in(spelling.word, prompt.text)),
                "in_opening": int(peak.ignition_pos is not None and peak.ignition_pos < trial.own),
                "tracked": describe_tracked(spelling),
                "note": " ".join(filter(None, [describe_split(spelling), *notes])) or None,
                **shared,
            }
            for spelling, peak, beside in zip(watchlist.spellings, ours, logit, strict=True)
        ]

    def _next_token(self, trial: Trial, log_probabilities: torch.Tensor) -> Row:
        token, p = self.bench.lexicons.top_tokens(log_probabilities[None])[0][0]
        row: Row = {"next": token, "next_p": p}
        if answer := trial.prompt.answer:
            track = Watchlist(self.bench.speller, [answer]).tracks(log_probabilities[None, None])[0][answer]
            row |= {"answer_rank": track.rank[0], "answer_p": track.p[0]}
        return row

    def _edits(self, trial: Trial) -> Row:
        """The effect is on the row's answer, or else on the token that the edited run gives."""
        edits, ids, answer = trial.resolved.interventions, trial.tokens.ids, trial.prompt.answer
        row: Row = {"edits": describe_edits(edits)} if edits else {}
        if edits and self._job.controls:
            source = Source(ids=ids, start=0, reply=len(ids), interventions=edits)
            question = AskEffect(
                turn="", source=source, answers=[answer] if answer else None, controls=self._job.controls
            )
            (effect,) = (event for event in self._instrument.answer(question) if isinstance(event, Effect))
            found = effect.answers[0] if answer else max(effect.answers, key=lambda each: each.edited)
            row |= {"clean_next": effect.clean[0][0], "clean_p": found.clean, "verdict": effect.verdict}
            row |= {"control_p_min": min(found.controls), "control_p_max": max(found.controls)}
        return row

    def _notes(self, trial: Trial) -> list[str]:
        notes = self.bench.editor.notes(trial.resolved.interventions, len(trial.tokens.ids))
        if trial.pieces[-1].endswith(" "):
            notes.append("The prompt ends in a space, which is read as a token and changes what follows.")
        if _UNSEEN.search(trial.prompt.text):
            notes.append("The prompt holds a no-break or zero-width space, which the model reads as another token.")
        if trial.prompt.answer and (split := describe_split(self.bench.speller.spell(trial.prompt.answer)[0])):
            notes.append(split)
        return notes

    def _strongest_words(self, trial: Trial, residuals: torch.Tensor) -> list[str]:
        """Those that are neither in the prompt nor common in the readout of any text."""
        totals: Counter[str] = Counter()
        for thought in self._thoughts(residuals):
            totals[thought.w] += sum(p for _, p in thought.prof)  # type: ignore[assignment]
        telling = (word for word, _ in totals.most_common() if word not in self._background)
        return without_echoes(telling, trial.prompt.text, trial.pieces[trial.tokens.start :])[: self._job.words]

    @cached_property
    def _background(self) -> set[str]:
        passage = self.bench.editor.yardstick.residuals[0][:, self.layers[:-1]]
        counts = Counter(thought.w for thought in self._thoughts(passage))
        return {word for word, count in counts.items() if count >= _BACKGROUND_POSITIONS}

    def _thoughts(self, residuals: torch.Tensor) -> list[Thought]:
        bench, readout = self.bench, self._instrument.readout
        findings = Findings(bench.lexicons, readout.layers, bench.model.n_blocks)
        return [
            thought
            for batch in bench.pacing.batches(range(len(residuals)), len(readout.layers))
            for found in findings.of(readout.logits(residuals[batch.start : batch.stop]))
            for thought in found["thoughts"]
        ]
