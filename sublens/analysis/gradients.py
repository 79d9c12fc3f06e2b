"""Finds the gradient of one token's log-odds with respect to the blocks' outputs, for tokens that follow a cache.

The forward pass keeps only each block's input. The backward pass computes a block again when it reaches it, so it holds
one block's activations at a time, and other work can run between two blocks.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from sublens.common.errors import SublensError
from sublens.engine.interventions import InterventionStack
from sublens.engine.runner import Layers
from sublens.engine.scheduler import Task
from sublens.engine.sequence import EMBEDDING
from sublens.model.adapter import Model
from sublens.model.cache import KVCache, PassCache, Segment
from sublens.model.device import is_out_of_memory


class Window(NamedTuple):
    """The tokens that a gradient is taken through. The last of them is the one whose prediction is explained."""

    ids: list[int]
    start: int
    """The position of the first in its turn, which decides where the edits apply."""
    cache: KVCache
    """What the model has read before them."""
    stack: InterventionStack
    clean: torch.Tensor | None
    """Every block's output without the edits, [tokens, blocks, d_model], if they need it. It counts as a constant."""


class Gradients(NamedTuple):
    """Both are [tokens, layers, d_model], and are about the blocks' outputs after the turn's edits."""

    residuals: torch.Tensor
    gradients: torch.Tensor


def log_odds(logits: torch.Tensor, token: int) -> torch.Tensor:
    """Returns log(p / (1 - p)) of one token from logits [..., vocabulary]. Unlike log p, it stays sensitive near 1."""
    others = torch.cat([logits[..., :token], logits[..., token + 1 :]], dim=-1)
    return logits[..., token] - others.logsumexp(dim=-1)


def log_odds_gradients(model: Model, window: Window, token: int, layers: Layers) -> Task[Gradients]:
    """Differentiates the log-odds of `token` after the window, and pauses after each block of the backward pass."""
    with _differentiating(model):
        outputs, leaves = _forward(model, window, min(layers))
        last = leaves[model.last_block]
        (gradient,) = torch.autograd.grad(log_odds(model.logits(last[0, -1].to(model.device)), token), last)
    totals = {model.last_block: gradient}
    for block in range(model.last_block, min(layers), -1):
        yield (model.n_blocks - block) / (model.n_blocks - min(layers))
        # A block may also use the keys and values of an earlier one, so its gradient can reach any leaf below.
        below = range(min(layers), block)
        with _differentiating(model):
            found = torch.autograd.grad(
                outputs[block], [leaves[i] for i in below], totals[block], retain_graph=True, allow_unused=True
            )
        totals |= {i: totals.get(i, 0) + part for i, part in zip(below, found, strict=True) if part is not None}
    stacked = ([by_block[layer][0].detach().to(model.device) for layer in layers] for by_block in (leaves, totals))
    return Gradients(*(torch.stack(parts, dim=1) for parts in stacked))


@contextmanager
def _differentiating(model: Model) -> Iterator[None]:
    """Leaves the scheduler's inference mode, and words the failure of a model that has no backward pass."""
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        cause = str(error).strip().partition("\n")[0]
        raise SublensError(f"This question needs a backward pass, which {model.name} cannot run: {cause}") from error


def _forward(model: Model, window: Window, lowest: int) -> tuple[dict[int, torch.Tensor], dict[int, torch.Tensor]]:
    """Returns each block's output from `lowest` up, and the leaf of equal value that the next block was given."""
    outputs, leaves = {}, {}
    positions = torch.arange(window.start, window.start + len(window.ids)).to(model.device)
    clean = None if window.clean is None else window.clean.clone()  # Autograd cannot keep an inference tensor.
    edit = window.stack.at(positions, clean)

    def cut(layer: int, residuals: torch.Tensor) -> torch.Tensor:
        if layer in window.stack.layers:
            residuals = edit(layer, residuals[0], None if clean is None else clean[:, layer])[None]
        if layer < lowest:
            return residuals
        outputs[layer], leaves[layer] = residuals, residuals.detach().requires_grad_()
        return leaves[layer].clone()  # Some blocks add to their input in place.

    cache, position_ids = _ReplayableCache(model, window.cache), positions - window.start + window.cache.length
    with ExitStack() as patches:
        embedding = model.decoder.get_input_embeddings()
        patches.enter_context(embedding.register_forward_hook(lambda _, __, output: cut(EMBEDDING, output)))
        for block in range(lowest + 1, model.n_blocks):
            patches.enter_context(_recomputed(model.blocks[block], partial(cache.restore, block)))
        model.residuals(
            torch.tensor([window.ids]), [model.last_block], cut, cache=cache, position_ids=position_ids[None]
        )
    return outputs, leaves


@contextmanager
def _recomputed(block: nn.Module, prepare: Callable[[], None]) -> Iterator[None]:
    """Makes a block keep no activations, and run again in the backward pass. `prepare` comes before both runs."""
    forward, was_replaced = block.forward, "forward" in vars(block)

    def checkpointed(*inputs: Any, **options: Any) -> Any:
        def run() -> Any:
            prepare()
            return forward(*inputs, **options)

        return checkpoint(run, use_reentrant=False, preserve_rng_state=False, determinism_check="none")

    block.forward = checkpointed
    try:
        yield
    finally:
        del block.forward
        if was_replaced:
            block.forward = forward


class _ReplayableCache(PassCache):
    """Lets a block run twice from the same state, and leaves the sequence's own cache as it is."""

    def __init__(self, model: Model, cache: KVCache) -> None:
        super().__init__([Segment(cache, cache.length, False, [1] * model.n_blocks)])
        self._before = {block: self.layers[block] for block in cache.stateful}

    def restore(self, block: int) -> None:
        """Gives a block a fresh copy of the state that it had before the pass."""
        if block in self._before:
            self.layers[block] = copy.deepcopy(self._before[block])

    def update_recurrent_state(self, recurrent_states: Any, *args: Any, **kwargs: Any) -> Any:
        """Stores nothing, since that would overwrite the earlier state, which the backward pass still needs."""
        return recurrent_states
