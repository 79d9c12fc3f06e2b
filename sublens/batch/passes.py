"""Runs prompts through the model's blocks: what they share once, and the rest in padded batches."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from sublens.editing.edits import Edits
from sublens.model.prefix import shared_length
from sublens.workbench import Workbench


class Tokens(NamedTuple):
    ids: list[int]
    start: int
    """The first position that is read."""


def padded_batches(bench: Workbench, prompts: Sequence[Tokens]) -> Iterator[list[int]]:
    """Indices of prompts of about the same length, as many as suit one pass."""
    shared = len(shared_prefix(prompts))
    batch: list[int] = []
    for index in sorted(range(len(prompts)), key=lambda index: len(prompts[index].ids)):
        if batch and (len(batch) + 1) * (len(prompts[index].ids) - shared) > bench.pacing.batch_tokens:
            yield batch
            batch = []
        batch.append(index)
    yield batch


def shared_prefix(prompts: Sequence[Tokens]) -> list[int]:
    first = prompts[0].ids
    return first[: min(min(shared_length(first, ids), start) for ids, start in prompts)]


def residuals_of(
    bench: Workbench, prompts: Sequence[Tokens], edits: Edits | None, layers: Sequence[int]
) -> list[torch.Tensor]:
    """For each prompt of a batch, [positions that are read, layers, d_model]."""
    prefix = shared_prefix(prompts)
    longest = max(len(ids) for ids, _ in prompts)
    with bench.contexts.borrow(prefix, len(prefix), edits) as context:
        for _ in bench.catch_up(context, prefix):
            pass
        if longest - len(prefix) > bench.pacing.batch_tokens:
            return [
                torch.cat(list(bench.feed(context.copy(len(prefix)), ids, layers)))[start - len(prefix) :]
                for ids, start in prompts
            ]
        # Padding follows a prompt's own tokens, so none of them attends to it.
        padded = [ids[len(prefix) :] + ids[-1:] * (longest - len(ids)) for ids, _ in prompts]
        residuals = context.continuations(torch.tensor(padded), layers)
    return [
        row[start - len(prefix) : len(ids) - len(prefix)] for row, (ids, start) in zip(residuals, prompts, strict=True)
    ]
