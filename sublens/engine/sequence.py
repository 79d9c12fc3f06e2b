"""A sequence of tokens with what the model has computed for it, and the pool that keeps sequences for reuse."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Protocol

import torch

from sublens.common.prefixes import shared_length
from sublens.model.adapter import Model
from sublens.model.cache import KVCache

_KEPT_CONVERSATIONS = 4  # Or as many as have run at once.
_KEPT_TOKENS = 8192  # Over all idle conversations, less the length of the one that is starting.

EMBEDDING = -1
"""Stands among an edit's layers for the tokens' embeddings, which come before the first block."""

LayerEdit = Callable[[int, torch.Tensor, torch.Tensor | None], torch.Tensor]
"""Takes a layer, its output [tokens, d_model] and the clean run's, and returns the output as edited."""


class Edit(Protocol):
    """A change to the residual stream, such as a turn's interventions or one of their random controls."""

    @property
    def key(self) -> str:
        """Tells apart the edits that give different states for the same tokens."""

    @property
    def layers(self) -> Collection[int]: ...

    @property
    def needs_clean_run(self) -> bool: ...

    @property
    def needs_clean_output(self) -> bool:
        """Whether the clean run must go through all the blocks first, and not beside the edited one."""

    def at(self, positions: torch.Tensor, clean_run: torch.Tensor | None = None) -> LayerEdit:
        """Prepares one pass over positions [tokens]. `clean_run` is [tokens, blocks, d_model], if it has ended."""


class Sequence:
    """Token ids, the cache after them, and the edit that they run under.

    If the edit reads a clean run, `clean` is that run. The runner gives it the same tokens, in the same pass.
    """

    def __init__(self, model: Model, edit: Edit | None = None) -> None:
        self._model = model
        self.edit = edit
        self.holder: object | None = None
        """Stands for the job that has run the sequence since the pool last had it."""
        self.clear()

    def clear(self) -> None:
        """Forgets every token, and frees the cache."""
        self.ids: list[int] = []
        self.cache = KVCache(self._model)
        self.clean = Sequence(self._model) if self.edit and self.edit.needs_clean_run else None

    @property
    def size(self) -> int:
        """The number of tokens that are cached, counting the clean run's."""
        return len(self.ids) * (2 if self.clean else 1)

    def reusable(self, ids: list[int]) -> int:
        """Returns how many of these tokens would not have to be computed again."""
        return self.cache.nearest(shared_length(self.ids, ids))

    def snapshot(self) -> None:
        """Makes the present length one that a later turn can go back to, even if the model is recurrent."""
        for run in filter(None, (self, self.clean)):
            run.cache.snapshot()

    def rewind(self, length: int) -> None:
        """Goes back to a length that `reusable` gave."""
        for run in filter(None, (self, self.clean)):
            run.cache.rewind(length)
            del run.ids[length:]

    def fork(self, length: int, edit: Edit | None) -> "Sequence":
        """Returns a copy of the first tokens that goes on under `edit`, which must not have changed them otherwise."""
        twin = Sequence(self._model, edit)
        for run, source in ((twin, self), (twin.clean, self.clean or self)):
            if run and length:
                run.ids, run.cache = source.ids[:length], source.cache.copy(length)
        return twin


class SequencePool:
    """Keeps the most recent conversations, so that a later turn computes only the tokens that are new."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._idle: list[Sequence] = []
        self._scratch: Sequence | None = None
        self._lent = 0
        self._most_kept = _KEPT_CONVERSATIONS

    @contextmanager
    def borrow(self, prefix: list[int], length: int, edit: Edit | None = None) -> Iterator[Sequence]:
        """Lends the sequence that holds the most of `prefix` and nothing else, for a turn of about `length` tokens."""
        reused, sequence = _best(self._idle, prefix, edit)
        # Taking over a sequence ends its own conversation's reuse, which a shared system prompt is not worth.
        if sequence and (reused > len(prefix) // 2 or reused == len(sequence.ids)):
            self._idle.remove(sequence)
            sequence.rewind(reused)
        else:
            sequence = Sequence(self._model, edit)
        self._scratch = None
        self._lent += 1
        self._most_kept = max(self._most_kept, self._lent)
        self._make_room(_KEPT_TOKENS - length)
        try:
            yield sequence
        finally:
            sequence.holder = None
            self._lent -= 1
            self._make_room(_KEPT_TOKENS)
            if sequence.ids:
                self._idle.append(sequence)

    @contextmanager
    def borrow_copy(self, prefix: list[int], edit: Edit | None = None) -> Iterator[Sequence]:
        """Lends a copy instead, so that a look back at an earlier turn costs no conversation its cache."""
        scratch, self._scratch = self._scratch, None
        reused, sequence = _best([scratch, *self._idle] if scratch else self._idle, prefix, edit)
        if sequence is None:
            sequence = Sequence(self._model, edit)
        elif sequence is scratch:
            sequence.rewind(reused)
        else:
            sequence = sequence.fork(reused, edit)
        del scratch
        try:
            yield sequence
        finally:
            sequence.holder = None
            self._scratch = sequence

    def _make_room(self, tokens: int) -> None:
        while self._idle and (len(self._idle) >= self._most_kept or sum(idle.size for idle in self._idle) > tokens):
            del self._idle[0]


def key_of(edit: Edit | None) -> str:
    return edit.key if edit else ""


def _best(sequences: list[Sequence], prefix: list[int], edit: Edit | None) -> tuple[int, Sequence | None]:
    offers = [(sequence.reusable(prefix), sequence) for sequence in sequences if key_of(sequence.edit) == key_of(edit)]
    return max((offer for offer in offers if offer[0]), key=lambda offer: offer[0], default=(0, None))
