"""What is kept of finished turns for later questions: their token ids, and a bounded cache of their residuals."""

import hashlib
from array import array
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from cachetools import LRUCache

from sublens.common.errors import SublensError
from sublens.engine.interventions import InterventionStack
from sublens.engine.runner import Layers, Runner
from sublens.engine.scheduler import Task
from sublens.engine.sequence import key_of
from sublens.engine.sources import forward, prefill
from sublens.protocol.questions import Source

SECTION = 240
"""A turn's positions are kept, dropped and computed again this many at a time."""
_KEPT_BYTES = 96 * 2**20
_REMEMBERED_TOKENS = 2**19
_TOKENS_PER_ENTRY = 200  # What remembering a turn costs, besides its ids.


@dataclass(frozen=True)
class PastTurn:
    """The turn that a question is about."""

    name: str
    source: Source
    stack: InterventionStack

    def key(self, part: range) -> tuple[bytes, int]:
        """Names the model's states at these positions, whichever turn they are part of."""
        ids = array("q", self.source.ids[: part.stop]).tobytes()
        return hashlib.sha256(ids + key_of(self.stack.edit).encode()).digest(), part.start

    def position(self, pos: int) -> int:
        """Returns a position after checking that it lies in the turn."""
        if not self.source.start <= pos < len(self.source.ids):
            raise self._outside(f"Position {pos} is")
        return pos

    def span(self, first: int | None = None, last: int | None = None) -> range:
        """Returns the turn's own positions from `first` to `last`."""
        stop = len(self.source.ids)
        span = range(max(first or 0, self.source.start), stop if last is None else min(last + 1, stop))
        if not span:
            raise self._outside('"from_pos" to "to_pos" is')
        return span

    def sections(self, span: range) -> Iterator[range]:
        """Splits a span where the turn's sections end."""
        for first in range(span.start - (span.start - self.source.start) % SECTION, span.stop, SECTION):
            yield range(max(first, span.start), min(first + SECTION, span.stop))

    def _outside(self, what: str) -> SublensError:
        return SublensError(
            f"{what} outside this turn, which runs from {self.source.start} to {len(self.source.ids) - 1}."
        )


class ActivationCache:
    """Keeps the residuals that turns have computed. Those that were dropped or never kept are computed again."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        model = runner.model
        self.sources: LRUCache[str, Source] = LRUCache(
            max(_REMEMBERED_TOKENS, 2 * model.context), lambda source: len(source.ids) + _TOKENS_PER_ENTRY
        )
        """The tokens of recent turns by name, for clients that name a turn and send no more."""
        # Each entry is some layers and their outputs [positions, layers, d_model].
        self._kept: LRUCache[tuple[bytes | str, int], tuple[list[int], torch.Tensor]] = LRUCache(
            max(_KEPT_BYTES, SECTION * (model.n_blocks + 1) * model.d_model * 4), lambda entry: entry[1].nbytes
        )

    def record(self, name: str, offset: int, layers: list[int], residuals: torch.Tensor) -> None:
        """Notes a running turn's residuals [positions, layers, d_model], from this many tokens into the turn."""
        for step, rows in enumerate(residuals, offset):
            key = name, step // SECTION
            if step % SECTION == 0:  # One block, as many small ones that outlive a step would fragment the heap.
                self._kept[key] = layers, rows.new_empty(SECTION, *rows.shape)
            if key in self._kept:
                self._kept[key][1][step % SECTION] = rows

    def file(self, turn: PastTurn) -> None:
        """Remembers a turn that has ended. Its residuals are now found by their tokens, as a question sends those."""
        self.sources[turn.name] = turn.source
        for index, section in enumerate(turn.sections(turn.span())):
            if entry := self._kept.pop((turn.name, index), None):
                self._kept[turn.key(section)] = entry[0], entry[1][: len(section)].clone()

    def residuals(self, turn: PastTurn, part: range, layers: Layers) -> Task[torch.Tensor]:
        """Returns [positions, layers, d_model], for positions that lie in one section."""
        (section,) = (section for section in turn.sections(turn.span()) if part.start in section)
        for held in (section, part):
            kept, residuals = self._kept.get(turn.key(held), ([], None))
            if residuals is not None and set(layers) <= set(kept):
                return residuals[part.start - held.start : part.stop - held.start, [kept.index(i) for i in layers]]
        wanted, ids = sorted({*layers, *kept}), turn.source.ids
        with self._runner.pool.borrow_copy(ids[: part.start], turn.stack.edit) as sequence:
            yield from prefill(self._runner, sequence, ids[: part.start])
            residuals = yield from forward(self._runner, sequence, ids[part.start : part.stop], wanted)
        self._kept[turn.key(part)] = wanted, residuals
        return residuals[:, [wanted.index(layer) for layer in layers]]
