"""Finds where a phrase lies in the residual stream, from the model's own states while it reads the phrase.

Nothing is trained. The phrase goes into two short carrier sentences, and what other phrases give there is taken away.
"""

from collections.abc import Iterable

import torch
from cachetools import LRUCache

from sublens.common.errors import SublensError
from sublens.engine.background import TEXTS, Background, Tensors
from sublens.engine.continuations import after_prefix
from sublens.engine.scheduler import Scheduler, Task, share_of
from sublens.lens.concepts import TokenVariants
from sublens.protocol.checks import MAX_MEMBERS

# The text before and after a phrase. The first holds it as a subject, and the second is about to say it.
_CARRIERS = (("Everything here has to do with", ", which"), ("Remember this:", ". Now say it again:"))
_KEPT_BYTES = 2**26
_AT_ONCE = 64


class Phrases:
    """Keeps the states of the phrases that were asked for. They are on the CPU."""

    def __init__(self, scheduler: Scheduler, variants: TokenVariants, background: Background) -> None:
        self._scheduler = scheduler
        self._variants = variants
        self._background = background
        model = scheduler.runner.model
        self._usual: torch.Tensor | None = None
        size = max(_KEPT_BYTES // (4 * model.n_blocks * model.d_model), MAX_MEMBERS)
        self._states: LRUCache[str, torch.Tensor] = LRUCache(size)
        self._directions: LRUCache[str, torch.Tensor] = LRUCache(size)

    def learn(self, phrases: Iterable[str] = ()) -> Task[None]:
        """Runs those of the phrases that are not yet known, many in a pass."""
        if self._usual is None:
            self._usual = (yield from self._background.cached("unrelated phrases", self._run_unrelated))["mean"]
        new = [phrase for phrase in dict.fromkeys(phrases) if phrase not in self._states]
        for first in range(0, len(new), _AT_ONCE):
            some = new[first : first + _AT_ONCE]
            states = yield from share_of(self._run(some), first / len(new), (first + len(some)) / len(new))
            self._states.update(zip(some, (state - self._usual for state in states), strict=True))

    def state(self, phrase: str) -> torch.Tensor:
        """Returns what the phrase adds to each block's output, [blocks, d_model]."""
        if phrase not in self._states:
            self._scheduler.complete(self.learn([phrase]))
        return self._states[phrase]

    def directions(self, phrases: list[str]) -> dict[str, torch.Tensor]:
        """Returns the directions [blocks, d_model] that edits use for each phrase."""
        known = {phrase: self._directions[phrase] for phrase in phrases if phrase in self._directions}
        if new := [phrase for phrase in phrases if phrase not in known]:
            self._scheduler.complete(self.learn(new))
            by_layer = torch.stack(list(map(self.state, new)), dim=1)
            found = [self._background.set_apart(states, layer) for layer, states in enumerate(by_layer)]
            known |= dict(zip(new, map(torch.clone, torch.stack(found, dim=1)), strict=True))
            self._directions.update(known)
        return known

    def forget(self) -> None:
        self._states.clear()
        self._directions.clear()

    def _run_unrelated(self) -> Task[Tensors]:
        return {"mean": (yield from self._run(TEXTS["phrases"])).mean(dim=0)}

    def _run(self, phrases: list[str]) -> Task[torch.Tensor]:
        runner, found = self._scheduler.runner, []
        tokenizer, spelled = runner.model.tokenizer, list(map(self._variants.split, phrases))
        for done, (before, after) in enumerate(_CARRIERS):
            prefix, ending = tokenizer.encode(before), tokenizer.encode(after, add_special_tokens=False)
            if len(prefix) + max(map(len, spelled)) + len(ending) > runner.model.context:
                raise SublensError(f'"{max(phrases, key=len)}" is too long a phrase for the context of this model.')

            def at_and_after(index: int, residuals: torch.Tensor) -> torch.Tensor:
                states = residuals[len(spelled[index]) - 1 :].float().cpu()
                return (states[0] + states[1:].mean(dim=0)) / 2

            task = after_prefix(runner, prefix, [ids + ending for ids in spelled], runner.blocks, at_and_after)
            found.append(torch.stack((yield from share_of(task, done / len(_CARRIERS), (done + 1) / len(_CARRIERS)))))
        return torch.stack(found).mean(dim=0)
