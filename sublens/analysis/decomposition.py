"""Finds the few words whose directions add up to a state, which is how Gurnee et al. define the workspace's contents.

The dictionary holds every word's unit direction. It is never built: a product with it is the lens and then the head.
"""

from typing import NamedTuple

import torch
from scipy.optimize import nnls  # type: ignore[import-untyped]
from torch.nn.functional import normalize

from sublens.backends.upcasting import linear
from sublens.common.errors import SublensError
from sublens.engine.activations import PastTurn
from sublens.engine.background import Tensors
from sublens.engine.engine import Engine
from sublens.engine.scheduler import Task
from sublens.engine.topk import NOT_FINITE
from sublens.lens.readout import Directions, Readout
from sublens.protocol.answers import Decomposition, Part
from sublens.protocol.questions import AskDecompose
from sublens.protocol.record import rounded

_CANDIDATES = 16  # For each step, the tokens whose directions are computed exactly.
_PROBES = 256
_EXTRA_STEPS = 4  # A word that was only a first guess drops out once the right ones have joined it.
_LEAST_COEFFICIENT = 1e-3  # Of a unit state. Less is rounding.


class Parts(NamedTuple):
    """Has the fields of a `Decomposition` that do not say where the state came from."""

    parts: list[Part]
    explained: float
    random: float


def decompose_cell(engine: Engine, ask: AskDecompose, turn: PastTurn) -> Task[None]:
    """Yields one `decomposition` event."""
    pos, readout = turn.position(ask.pos), engine.readout_at(ask.lens, [ask.layer])
    residuals = yield from engine.activations.residuals(turn, range(pos, pos + 1), readout.layers)
    found = yield from decompose(engine, residuals[0, 0], readout, ask.k)
    yield Decomposition(turn=turn.name, lens=ask.lens, pos=pos, layer=ask.layer, k=ask.k, **found._asdict())


def decompose(engine: Engine, state: torch.Tensor, readout: Readout, k: int) -> Task[Parts]:
    """Decomposes a state [d_model] at the readout's one layer, by non-negative orthogonal matching pursuit."""
    state = state.detach().cpu().double()
    if not state.isfinite().all():
        raise SublensError(NOT_FINITE)
    if not (length := float(state.norm())):
        raise SublensError("The vector is all zeros, so there is nothing to decompose.")
    found, explained = yield from _pursue(engine, state / length, readout, k)
    # To turn the dictionary at random, which keeps its size and its angles, is to make the state a random direction.
    turned = normalize(torch.randn(state.shape, generator=torch.Generator().manual_seed(0)).double(), dim=0)
    _, random = yield from _pursue(engine, turned, readout, len(found))
    tokens = {engine.vocabulary.visible(id_): size * length for id_, size in found.items()}
    parts = [
        Part(word=token.removeprefix("␣") or token, token=token, coefficient=rounded(tokens[token]))
        for token in sorted(tokens, key=lambda token: -tokens[token])
    ]
    return Parts(parts, rounded(explained), rounded(random))


def _pursue(engine: Engine, state: torch.Tensor, readout: Readout, k: int) -> Task[tuple[dict[int, float], float]]:
    """Returns the coefficient of each chosen token for a unit state, and the share that they explain."""
    (layer,), directions = readout.layers, Directions(engine.unembedding, readout.lens)
    name = f"word lengths {readout.name_of(layer)}"
    scales, rest = (
        (yield from engine.background.cached(name, lambda: _inverse_lengths(engine, readout)))["scales"],
        state,
    )
    ids, atoms, sizes = torch.zeros(0, dtype=torch.long), state.new_zeros(0, len(state)), state.new_zeros(0)
    for _ in range(k and k + _EXTRA_STEPS):
        matches = _products(engine, readout, rest[None])[0] * scales
        candidates = matches.topk(min(_CANDIDATES, len(matches))).indices
        theirs = normalize(directions.at(layer, candidates).double(), dim=-1)
        exact = (theirs @ rest) * (scales[candidates] > 0)
        if exact.max() < _LEAST_COEFFICIENT:
            break
        ids, atoms = (
            torch.cat([ids, candidates[exact.argmax(), None]]),
            torch.cat([atoms, theirs[exact.argmax(), None]]),
        )
        sizes = _fit(atoms, state)
        rest = state - sizes @ atoms
        yield None
    while len(ids) > k or (len(ids) and sizes.min() < _LEAST_COEFFICIENT):
        kept = torch.arange(len(ids)) != sizes.argmin()
        ids, atoms = ids[kept], atoms[kept]
        sizes = _fit(atoms, state) if len(ids) else sizes[kept]
    rest = state - sizes @ atoms
    return dict(zip(ids.tolist(), sizes.tolist(), strict=True)), max(1 - float(rest.norm()) ** 2, 0)


def _products(engine: Engine, readout: Readout, vectors: torch.Tensor) -> torch.Tensor:
    """Multiplies vectors [count, d_model] with every token's direction, and returns [count, vocabulary]."""
    model, unembedding = engine.model, engine.unembedding
    transported = readout.transport_at(readout.layers[0], vectors.to(model.device, torch.float32))
    return linear(unembedding.scaled(transported.float()).to(model.dtype), unembedding.matrix).float().cpu()


def _inverse_lengths(engine: Engine, readout: Readout) -> Task[Tensors]:
    """Estimates one over each direction's length from random probes, which is enough to find candidates.

    It is 0 for the tokens that are no words.
    """
    width, squares = engine.model.d_model, torch.zeros(engine.model.vocab_size)
    random = torch.randn(width, min(_PROBES, width), generator=torch.Generator().manual_seed(0))
    probes = torch.linalg.qr(random).Q.T.contiguous()
    for batch in engine.runner.head_batches(range(len(probes)), 1):
        squares += _products(engine, readout, probes[batch.start : batch.stop]).square_().sum(dim=0)
        yield None
    return {"scales": squares.clamp(min=1e-20).rsqrt() * engine.filters["words"].allowed.cpu()}


def _fit(atoms: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(nnls(atoms.T.numpy(), state.numpy())[0])
