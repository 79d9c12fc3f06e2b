"""Tries many continuations of one sequence, as controls, sweeps and batches do, in as few passes as memory allows."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from sublens.common.prefixes import shared_length
from sublens.engine.runner import Layers, Row, Runner
from sublens.engine.scheduler import Task
from sublens.engine.sequence import Edit, Sequence
from sublens.engine.sources import forward, prefill

_COPIED_BYTES = 2**28  # What the rows of one pass may copy of the cache that they share.
_LEAST_FILLED = 0.75  # A row that would be more padding than this allows waits for a pass of shorter rows.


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
    left = sorted(range(len(tries)), key=lambda i: (-len(tries[i].ids), (tries[i].entry or [-1])[0]))
    results: dict[int, torch.Tensor] = {}
    while left:
        first = tries[left[0]]
        count = _rows_in_pass(runner, start, len(first.ids))
        group, left = left[:count], left[count:]
        if len(first.ids) > runner.pass_tokens:
            found = [
                (yield from forward(runner, start.fork(len(start.ids), first.edit or start.edit), first.ids, layers))
            ]
        else:
            # A pass needs a row that starts at the first block, so the first never joins later.
            rows = [
                Row(start, _padded(ids, len(first.ids)), layers, edit, clean, keep=False)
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


def read_texts(
    runner: Runner, texts: list[list[int]], layers: Layers, take: Callable[[int, int, torch.Tensor], None]
) -> Task[None]:
    """Reads texts of any length with as little work as it can, and keeps nothing of them.

    The start that all of them share is run once, texts of similar length fill a pass together, and no block past the
    deepest layer is run. `take` is given each text's residuals [tokens, layers, d_model] in order, a stretch at a
    time, after the text's index and the position of the stretch's first token.
    """
    start, left = Sequence(runner.model), sorted(range(len(texts)), key=lambda index: -len(texts[index]))

    def extend(sequence: Sequence, ids: list[int], indexes: list[int]) -> Task[None]:
        while chunk := ids[(first := len(sequence.ids)) : first + runner.pass_tokens]:
            yield [row := Row(sequence, chunk, layers, shallow=True)]
            for index in indexes:
                take(index, first, row.residuals)

    if runner.pass_tokens == 1:  # Such a model takes many tokens at once only when it starts from nothing.
        for index, ids in enumerate(texts):
            yield [row := Row(start, ids, layers, keep=False)]
            take(index, 0, row.residuals)
        return
    shared = min(min(shared_length(texts[0], ids), len(ids) - 1) for ids in texts) if texts[1:] else 0
    yield from extend(start, texts[0][:shared], left)
    while left:
        longest = len(texts[left[0]]) - shared
        count = _rows_in_pass(runner, start, longest)
        group = [index for index in left[:count] if len(texts[index]) - shared >= _LEAST_FILLED * longest]
        left = left[len(group) :]
        if longest > runner.pass_tokens:
            yield from extend(start.fork(shared, None), texts[group[0]], group)
        else:
            yield (rows := [Row(start, _padded(texts[i][shared:], longest), layers, keep=False) for i in group])
            for index, row in zip(group, rows, strict=True):
                take(index, shared, row.residuals[: len(texts[index]) - shared])


def _rows_in_pass(runner: Runner, start: Sequence, tokens: int) -> int:
    """Returns how many rows of this length can follow a sequence in one pass, which is at least one."""
    held = [buffer[:, :, : len(start.ids)].nbytes for pair in start.cache.buffers.values() for buffer in pair]
    copied = 2 * max(held, default=0) + sum(state.nbytes for state in start.cache.state()) + 1
    return max(min(runner.pass_tokens // tokens, _COPIED_BYTES // copied), 1)


def _padded(ids: list[int], length: int) -> list[int]:
    return ids + ids[-1:] * (length - len(ids))
