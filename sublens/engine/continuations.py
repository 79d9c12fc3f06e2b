"""Tries many continuations of one sequence, as controls, sweeps and batches do, in as few passes as memory allows."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from sublens.engine.runner import Layers, Row, Runner
from sublens.engine.scheduler import Task
from sublens.engine.sequence import Edit, Sequence
from sublens.engine.sources import forward, prefill

_COPIED_BYTES = 2**28  # What the rows of one pass may copy of the cache that they share.


class Continuation(NamedTuple):
    """Tokens to try. The other fields mean what they do in a `Row`."""

    ids: list[int]
    edit: Edit | None = None
    clean: torch.Tensor | None = None
    entry: tuple[int, torch.Tensor] | None = None


def try_continuations(
    runner: Runner,
    start: Sequence,
    tries: list[Continuation],
    layers: Layers,
    wanted: Callable[[int, torch.Tensor], torch.Tensor] = lambda index, residuals: residuals,
    progress: Callable[[float], float | None] = lambda share: None,
) -> Task[list[torch.Tensor]]:
    """Returns what is `wanted` of each continuation's residuals [tokens, layers, d_model]. `start` stays as it is.

    Short ones share a pass, padded at the end, where none of their own tokens attends. A long one gets a cache of its
    own, for only as long as it runs.
    """
    held = [buffer[:, :, : len(start.ids)].nbytes for pair in start.cache.buffers.values() for buffer in pair]
    copied = 2 * max(held, default=0) + sum(state.nbytes for state in start.cache.state()) + 1
    left = sorted(range(len(tries)), key=lambda i: (-len(tries[i].ids), (tries[i].entry or [-1])[0]))
    results: dict[int, torch.Tensor] = {}
    while left:
        first = tries[left[0]]
        count = max(min(runner.pass_tokens // len(first.ids), _COPIED_BYTES // copied), 1)
        group, left = left[:count], left[count:]
        if len(first.ids) > runner.pass_tokens:
            found = [
                (yield from forward(runner, start.fork(len(start.ids), first.edit or start.edit), first.ids, layers))
            ]
        else:
            # A pass needs a row that starts at the first block, so the first never joins later.
            rows = [
                Row(start, ids + ids[-1:] * (len(first.ids) - len(ids)), layers, edit, clean, keep=False)
                for ids, edit, clean, _ in (tries[index] for index in group)
            ]
            for row, index in zip(rows[1:], group[1:], strict=True):
                row.entry = tries[index].entry if tries[index].entry and runner.can_join else None
            yield rows
            found = [row.residuals for row in rows]
        for index, residuals in zip(group, found, strict=True):
            results[index] = wanted(index, residuals[: len(tries[index].ids)]).clone()
        yield progress(len(results) / len(tries))
    return [results[index] for index in range(len(tries))]


def after_prefix(
    runner: Runner,
    prefix: list[int],
    texts: list[list[int]],
    layers: Layers,
    wanted: Callable[[int, torch.Tensor], torch.Tensor],
) -> Task[list[torch.Tensor]]:
    """Does the same for short texts that each follow a prefix, with no edit and no cache of any conversation."""
    start, found = Sequence(runner.model), []
    if runner.pass_tokens > 1:
        yield from prefill(runner, start, prefix)
        return (yield from try_continuations(runner, start, [*map(Continuation, texts)], layers, wanted, float))
    for index, ids in enumerate(texts):  # Such a model takes many tokens at once only when it starts from nothing.
        yield [row := Row(start, prefix + ids, layers, keep=False)]
        found.append(wanted(index, row.residuals[len(prefix) :]).clone())
        yield len(found) / len(texts)
    return found
