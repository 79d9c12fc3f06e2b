"""Measures what a turn's edits did to one prediction, beside random edits of the same norm, and gives a verdict."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from cachetools import LRUCache

from sublens.analysis.answers import ExpectedAnswer, leads_of, log_probabilities_of, whole_word
from sublens.analysis.verdict import LEAST_CHANGE, judge, log_odds_change
from sublens.common.errors import SublensError
from sublens.engine.activations import PastTurn
from sublens.engine.continuations import Continuation, try_continuations
from sublens.engine.engine import Engine
from sublens.engine.interventions import InterventionStack
from sublens.engine.runner import Row
from sublens.engine.scheduler import Task
from sublens.engine.sequence import LayerEdit, Sequence
from sublens.engine.sources import prefill
from sublens.engine.topk import to_host
from sublens.protocol.answers import AnswerEffect, Effect, LossIncrease
from sublens.protocol.questions import AskEffect
from sublens.protocol.record import Spelling, rounded

# In the search for a position, each of these counts for more than any change of a probability.
_LIKELIEST_CHANGES = 2.0
_ANSWER_MOVES = 3.0


@dataclass(frozen=True, eq=False)
class _Measured:
    """Applies a stack beside a clean run, and notes in `norms` [blocks, positions] the length of what it adds."""

    stack: InterventionStack
    layers: Collection[int]
    norms: torch.Tensor
    key = "measured"
    needs_clean_run = True

    @property
    def needs_clean_output(self) -> bool:
        return self.stack.needs_clean_output

    def at(self, positions: torch.Tensor, clean_run: torch.Tensor | None = None) -> LayerEdit:
        edit = self.stack.at(positions, clean_run)

        def measuring(layer: int, before: torch.Tensor, clean: torch.Tensor | None) -> torch.Tensor:
            after = edit(layer, before, clean)
            self.norms[layer].index_copy_(0, positions, (after - before).float().norm(dim=-1).to(self.norms.device))
            return after

        return measuring


@dataclass(frozen=True, eq=False)
class _Control:
    """Adds a random direction [blocks, d_model], as long at each layer and position as what the real edits added."""

    direction: torch.Tensor
    layers: Collection[int]
    norms: torch.Tensor
    key = "control"
    needs_clean_run = needs_clean_output = False

    def at(self, positions: torch.Tensor, clean_run: torch.Tensor | None = None) -> LayerEdit:
        norms, direction = self.norms.index_select(1, positions), self.direction.to(self.norms.device)
        return lambda layer, h, _: (h + (norms[layer, :, None] * direction[layer]).to(h.device)).to(h.dtype)


class _Moves(NamedTuple):
    """Probabilities [positions, clean run and other run, tokens]."""

    likeliest: torch.Tensor
    """Of the clean run's likeliest token, and of the other run's."""
    answers: torch.Tensor

    def interest(self) -> torch.Tensor:
        """Returns for each position the largest move, or the value of one of the two events that count for more."""
        sizes = torch.cat(self, dim=2).diff(dim=1)[:, 0].abs()
        changed = self.likeliest[:, 1, 1] > self.likeliest[:, 1, 0]
        # A likeliest token that changes by less than a verdict counts is only a tie that fell the other way.
        flips = changed & (sizes[:, :2] >= LEAST_CHANGE).any(dim=1)
        interest = sizes.amax(dim=1).masked_fill(flips, _LIKELIEST_CHANGES)
        return interest.masked_fill((sizes[:, 2:] >= LEAST_CHANGE).any(dim=1), _ANSWER_MOVES)

    def strongest(self) -> float:
        """Returns the largest `log_odds_change` of a named answer, or of a likeliest token if none is named."""
        pairs = (self.answers if self.answers.numel() else self.likeliest).mT.flatten(0, 1).tolist()
        return max((log_odds_change(*pair) for pair in pairs if abs(pair[1] - pair[0]) >= LEAST_CHANGE), default=0)


class _Search(NamedTuple):
    """The position at which the effect is measured, and the clean run as far as the search for it went."""

    pos: int
    searched: range
    """The positions that the choice of `pos` depended on."""
    edited: torch.Tensor
    """The last block's output at `pos`, [d_model]."""
    clean: torch.Tensor
    """The outputs of the first edited block and of the last one, [positions that were run, 2, d_model]."""


class Effects:
    """Answers `effect` questions."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._losses: LRUCache[str, float] = LRUCache(256)  # A batch often tries one edit on many prompts.

    def measure(self, ask: AskEffect, turn: PastTurn) -> Task[None]:
        if not turn.stack.interventions:
            raise SublensError("This turn has no interventions, so there is no effect to measure.")
        engine, stack, source = self._engine, turn.stack, turn.source
        named = [ExpectedAnswer(engine, word) for word in dict.fromkeys(ask.answers or [])]
        named_ids = [answer.first_ids for answer in named]
        candidates = range(source.reply - 1, len(source.ids))
        if ask.pos is not None:
            candidates = range(turn.position(ask.pos), ask.pos + 1)
        shared, edit = self._prepare(stack, source.ids, candidates.start)

        with engine.runner.pool.borrow_copy(shared) as start:
            yield from prefill(engine.runner, start, shared)
            search = yield from self._search(start.fork(len(shared), edit), source.ids, candidates, named_ids)
            ids, both = (
                source.ids[: search.pos + 1],
                torch.stack([search.clean[search.pos - len(shared), -1], search.edited]),
            )
            spelled = yield from self._spelled(named, stack, ids, engine.model.logits(both).log_softmax(dim=-1))
            every = [tokens for _, spellings in spelled for tokens in spellings]
            # The longest answer's tokens ride on the controls' pass, unless that has to go on through the reply.
            lead = leads_of(every)[0][: engine.model.context - len(ids)] if search.searched.stop == len(ids) else []
            if lead:
                outputs, elsewhere = yield from self._run_with_lead(stack, ids + lead, search, named_ids, ask.controls)
            else:
                controls, elsewhere = yield from self._run_controls(
                    start, source.ids, edit, search, named_ids, ask.controls
                )
                outputs = torch.stack([*both, *controls])[:, None]

        log_probabilities = engine.model.logits(outputs[:, 0]).log_softmax(dim=-1)
        totals = yield from self.scored(stack, ids, every, ask.controls, {tuple(lead): outputs})
        parts = totals.split([len(spellings) for _, spellings in spelled], dim=1)
        answers = [_answer_effect(spelling, own) for (spelling, _), own in zip(spelled, parts, strict=True)]
        tops = engine.filters.top_tokens(log_probabilities)
        damage = yield from self.damage(stack, search.pos)
        reply = source.ids[source.reply :] if stack.edit else []
        verdict, message = judge(
            answers, damage, reply, named=len(named), searched=len(candidates) > 1, elsewhere=elsewhere
        )
        yield Effect(
            turn=turn.name,
            pos=search.pos,
            answers=answers,
            named=len(named),
            searched=ask.pos is None,
            clean=tops[0],
            edited=tops[1],
            controls=tops[2:],
            controls_elsewhere=elsewhere,
            damage=damage,
            verdict=verdict,
            message=" ".join([message, *self._swapped_back(turn)]),
        )

    def scored(
        self,
        stack: InterventionStack,
        ids: list[int],
        spellings: list[list[int]],
        count: int,
        known: dict[tuple[int, ...], torch.Tensor] | None = None,
    ) -> Task[torch.Tensor]:
        """Returns the log probability of all the tokens of each spelling after `ids`, [runs, spellings].

        The runs are the clean one, the edited one, and `count` controls. `known` has their outputs for some leads.
        """
        leads, outputs = leads_of(spellings), []
        if len(ids) + len(leads[0]) > self._engine.model.context:
            raise SublensError("There is no room left for the answer in the model's context.")
        for lead in leads:
            found = (known or {}).get(tuple(lead))
            outputs.append((yield from self._runs(stack, ids + lead, len(ids) - 1, count)) if found is None else found)
        return log_probabilities_of(self._engine, spellings, leads, outputs)

    def _runs(self, stack: InterventionStack, ids: list[int], start: int, count: int) -> Task[torch.Tensor]:
        """Returns the last block's output in each of those runs, [runs, positions from `start`, d_model]."""
        runner, layers = self._engine.runner, [self._engine.model.last_block]
        shared, edit = self._prepare(stack, ids, start)
        with runner.pool.borrow_copy(shared) as before:
            yield from prefill(runner, before, shared)
            edited, parts = before.fork(len(shared), edit), []
            for chunk in runner.chunks(len(shared), len(ids)):  # The edited run gives the controls their norms.
                yield [row := Row(edited, ids[chunk.start : chunk.stop], layers)]
                assert row.clean is not None
                parts.append(torch.stack([row.clean[:, min(edit.layers)], row.clean[:, -1], row.residuals[:, 0]]))
            entering, *both = torch.cat(parts, dim=1)
            entry = min(edit.layers), entering
            tries = [Continuation(ids[len(shared) :], control, entry=entry) for control in self._controls(edit, count)]
            outputs = yield from try_continuations(runner, before, tries, layers, lambda _, h: h[start - len(ids) :, 0])
        return torch.stack([*(run[start - len(ids) :] for run in both), *outputs])

    def _prepare(self, stack: InterventionStack, ids: list[int], start: int) -> tuple[list[int], _Measured]:
        """Returns the ids that come before both `start` and every edit, and the stack ready to note its norms."""
        model = self._engine.model
        stack.refuse_mix()
        shared = ids[: min([start, *(one.positions.start for one in stack.tensors)])]
        norms = torch.zeros(model.n_blocks, len(ids), device=model.device)
        return shared, _Measured(stack, stack.layers or [model.last_block], norms)

    def _controls(self, edit: _Measured, count: int) -> list[_Control]:
        directions = self._engine.editor.directions
        return [_Control(directions.random(seed), edit.layers, edit.norms) for seed in range(count)]

    def _search(self, edited: Sequence, ids: list[int], candidates: range, named: list[list[int]]) -> Task[_Search]:
        """Takes the first of the candidates that is of most interest, and stops once no later one could beat it."""
        assert edited.edit is not None
        runner, last = self._engine.runner, self._engine.model.last_block
        enough = _ANSWER_MOVES if named else _LIKELIEST_CHANGES
        clean, chosen, most = [], None, -1.0
        # The reply starts in short chunks, since the runs usually part early in it.
        prompt = runner.chunks(len(edited.ids), candidates.start + 1)
        for chunk in [*prompt, *runner.chunks(candidates.start + 1, candidates.stop, eager=True)]:
            yield [row := Row(edited, ids[chunk.start : chunk.stop], [last])]
            assert row.clean is not None
            clean.append(row.clean[:, [min(edited.edit.layers), last]])
            if (first := max(candidates.start - chunk.start, 0)) < len(chunk):
                interest = self._moves(row.clean[first:, last], row.residuals[first:, 0], named).interest()
                if interest.max() > most:
                    most, step = float(interest.max()), first + int(interest.argmax())
                    chosen = chunk[step], row.residuals[step, 0]
                if most == enough:
                    break
        assert chosen is not None
        # The largest of all moves was chosen from the whole reply. With no move, there is nothing to give a verdict on.
        is_largest = not named and LEAST_CHANGE <= most < enough
        searched = candidates if is_largest else range(candidates.start if most == enough else chosen[0], chosen[0] + 1)
        return _Search(chosen[0], searched, chosen[1], torch.cat(clean))

    def _run_controls(
        self, start: Sequence, ids: list[int], edit: _Measured, search: _Search, named: list[list[int]], count: int
    ) -> Task[tuple[list[torch.Tensor], list[float] | None]]:
        """Returns each control's last output at the position, and its strongest move at other searched ones."""
        engine, offset = self._engine, len(start.ids)
        tokens = ids[offset : search.searched.stop]
        others = [pos - offset for pos in search.searched if pos != search.pos]
        entry = min(edit.layers), search.clean[: len(tokens), 0]
        elsewhere = [0.0] * count

        def wanted(index: int, residuals: torch.Tensor) -> torch.Tensor:
            if others:
                elsewhere[index] = rounded(
                    self._moves(search.clean[others, -1], residuals[others, 0], named).strongest()
                )
            return residuals[search.pos - offset, 0]

        tries = [Continuation(tokens, control, entry=entry) for control in self._controls(edit, count)]
        outputs = yield from try_continuations(
            engine.runner,
            start,
            tries,
            [engine.model.last_block],
            wanted,
            lambda done: (2 + done * count) / (2 + count),
        )
        return outputs, elsewhere if others else None

    def _run_with_lead(
        self, stack: InterventionStack, ids: list[int], search: _Search, named: list[list[int]], count: int
    ) -> Task[tuple[torch.Tensor, list[float] | None]]:
        """Returns every run's last outputs from the position on, and each control's strongest move before it."""
        runs, before = (yield from self._runs(stack, ids, search.searched.start, count)), len(search.searched) - 1
        moves = [self._moves(runs[0, :before], run[:before], named).strongest() for run in runs[2:] if before]
        return runs[:, before:], [*map(rounded, moves)] or None

    def _moves(self, clean: torch.Tensor, other: torch.Tensor, named: list[list[int]]) -> _Moves:
        """Compares the last outputs [positions, d_model] of two runs."""
        found, outputs = [], torch.stack([clean, other], dim=1)
        for batch in self._engine.runner.head_batches(range(len(clean)), 2):
            probabilities = self._engine.model.logits(outputs[batch.start : batch.stop]).softmax(dim=-1)
            tops = probabilities.argmax(dim=-1, keepdim=True).mT
            answers = [probabilities[..., ids].amax(dim=-1, keepdim=True) for ids in named]
            found.append(torch.cat([probabilities.gather(2, tops.expand(-1, 2, -1)), *answers], dim=2))
        (pairs,) = to_host([torch.cat(found)])
        return _Moves(pairs[..., :2], pairs[..., 2:])

    def _spelled(
        self, named: list[ExpectedAnswer], stack: InterventionStack, ids: list[int], following: torch.Tensor
    ) -> Task[list[tuple[Spelling, list[list[int]]]]]:
        """Lists the answers that were asked for, and then the likeliest word of the clean and of the edited run."""
        engine, answers = self._engine, [(answer.spelling, answer.spellings(following)) for answer in named]
        for first, edit in zip(following.argmax(dim=-1).tolist(), (None, stack.edit), strict=True):
            word = yield from whole_word(engine, ids, edit, first)
            if not any(known[: len(word)] == word for _, spellings in answers for known in spellings):
                tokens = engine.variants.visible(word)
                # A sweep is asked by this name, and marks such as ␣ stand for white space only in a single token.
                text = b"".join(map(engine.vocabulary.bytes_of, word)).decode(errors="ignore").strip()
                name, tracked, phrase = (tokens[0], tokens, None) if len(word) == 1 else (text, [], tokens)
                answers.append((Spelling(word=name, tracked=tracked, phrase=phrase), [word]))
        return answers

    def damage(self, stack: InterventionStack, pos: int) -> Task[LossIncrease]:
        """Measures the loss on the calibration text. Each edit covers as much of it as it did of the turn."""
        model, (ids, clean) = self._engine.model, self._engine.editor.calibration

        def within_text(positions: range) -> range:
            covered = len(range(positions.start, min(positions.stop, pos + 1)))
            return range(min(positions.start, 1), 1 + (len(ids) if covered >= max(pos, 1) else covered))

        losses = []
        for edit in (InterventionStack([], []), stack.confined([within_text(one.positions) for one in stack.tensors])):
            if edit.key not in self._losses:
                outputs = clean[:, -1]
                if edit.tensors:
                    yield [row := Row(Sequence(model), ids, [model.last_block], edit, clean, keep=False)]
                    outputs = row.residuals[:, 0]
                following = torch.tensor(ids[1:]).to(model.device)
                loss = torch.nn.functional.cross_entropy(model.logits(outputs[:-1]), following)
                self._losses[edit.key] = round(float(to_host([loss])[0]), 4)
            losses.append(self._losses[edit.key])
        return LossIncrease(clean=losses[0], edited=losses[1])

    def _swapped_back(self, turn: PastTurn) -> Iterator[str]:
        """Explains a reply such as "The capital of China is Paris"."""
        reply = range(turn.source.reply, len(turn.source.ids))
        for one in turn.stack.tensors:
            swap = one.asked
            said = [turn.source.ids[pos] for pos in reply if pos in one.positions]
            if swap.both_ways and swap.to and self._engine.variants.one_token(swap.to) in said:
                yield (
                    f'This swap runs both ways: once the reply has said "{swap.to}", the model reads that word as '
                    f'"{swap.word}". Swap one way to test what follows from it.'
                )


def _answer_effect(spelling: Spelling, log_probabilities: torch.Tensor) -> AnswerEffect:
    """Takes [runs, spellings], and gives each run the probability of its likeliest spelling."""
    clean, edited, *controls = map(rounded, to_host([log_probabilities.amax(dim=1)])[0].double().exp().tolist())
    return AnswerEffect(spelling=spelling, clean=clean, edited=edited, controls=controls)
