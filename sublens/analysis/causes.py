"""Estimates from one gradient what a token would lose if each word of the readout were removed from the stream.

Removing a word from a cell takes `(h . v) v` from the block's output h, where v is the word's unit direction. To first
order that costs `(h . v)(g . v)`, where g is the gradient there. A word's estimate is the sum over its cells.
That is corrected only for a word that competes with the token, by `with_rivals_bounded`.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

import torch
from torch.nn.functional import normalize

from sublens.analysis.gradients import Gradients
from sublens.engine.engine import Engine
from sublens.engine.scheduler import Task
from sublens.engine.topk import TOKENS_PER_LAYER, to_host
from sublens.protocol.mentions import stem_of
from sublens.protocol.record import VocabularyName

_LEAST_RIVAL = 0.05

Cell = tuple[int, int]
"""A position and a layer."""


@dataclass(eq=False)
class RecordedWord:
    """A word in all its spellings, and the cells whose readout has one of them among its top tokens."""

    name: str
    id: int
    """The token whose direction stands for the word, which is its likeliest spelling."""
    cells: dict[Cell, float]
    """Each cell's part of the estimate."""
    directions: dict[int, torch.Tensor]
    """The word's unit direction at each layer that has any of the cells, on the CPU."""

    @property
    def estimate(self) -> float:
        return sum(self.cells.values())


def estimate_words(
    engine: Engine, found: Gradients, positions: range, vocabulary: VocabularyName
) -> Task[list[RecordedWord]]:
    """Returns every word that is recorded at these positions. `found` covers the shown layers."""
    words = yield from _recorded_words(engine, found.residuals, positions, vocabulary)
    residuals, gradients = to_host(list(found))
    ids = torch.tensor([word.id for word in words], dtype=torch.long)
    for index, layer in enumerate(engine.readout.layers):
        yield None
        places = {i: at for i, word in enumerate(words) if (at := [pos for pos, own in word.cells if own == layer])}
        directions = normalize(engine.editor.directions.at(layer, ids[list(places)]), dim=-1)
        costs = (directions @ residuals[:, index].T) * (directions @ gradients[:, index].T)
        for (i, at), direction, by_position in zip(places.items(), directions, costs.tolist(), strict=True):
            words[i].directions[layer] = direction
            words[i].cells |= {(pos, layer): by_position[pos - positions.start] for pos in at}
    return words


def with_rivals_bounded(
    engine: Engine, words: list[RecordedWord], logits: torch.Tensor, token: int
) -> list[RecordedWord]:
    """Limits how far a word hinders if it is itself a likely next token, and sorts the words again.

    The gradient of the log-odds has every nat that such a rival loses go to the token. In truth the other rivals take
    over, so the token gains at most the rival's share of them. `logits` [vocabulary] are those of the next token.
    """
    top = logits.index_fill(0, torch.tensor([token]), -math.inf).softmax(dim=0).topk(round(1 / _LEAST_RIVAL))
    shares: dict[str, float] = defaultdict(float)
    for share, id_ in zip(top.values.tolist(), top.indices.tolist(), strict=True):
        shares[_stem_of_token(engine, id_)] += share
    for word in words:
        share = min(shares[_stem_of_token(engine, word.id)], 1 - 1e-6)
        if share >= _LEAST_RIVAL and (linear := -sum(part for part in word.cells.values() if part < 0)):
            bounded = -math.log1p(share * math.expm1(-linear / share))
            word.cells = {cell: part * bounded / linear if part < 0 else part for cell, part in word.cells.items()}
    return sorted(words, key=lambda word: -word.estimate)


def _stem_of_token(engine: Engine, id_: int) -> str:
    return stem_of(engine.vocabulary.bytes_of(id_).decode(errors="ignore").strip())


def _recorded_words(
    engine: Engine, residuals: torch.Tensor, positions: range, vocabulary: VocabularyName
) -> Task[list[RecordedWord]]:
    """Reads the cells as the turn did. Spellings with one stem are one word, unless the vocabulary is of tokens."""
    words, layers = engine.filters[vocabulary], engine.readout.layers
    cells: dict[str, dict[Cell, float]] = defaultdict(dict)
    spellings: dict[str, dict[tuple[str, int], float]] = defaultdict(lambda: defaultdict(float))
    for batch in engine.runner.head_batches(range(len(positions)), len(layers)):
        yield None
        logits = engine.readout.logits(residuals[batch.start : batch.stop])
        (selected,) = to_host([words.select(torch.log_softmax(logits, dim=-1, out=logits), TOKENS_PER_LAYER)])
        for step, by_layer in zip(batch, selected.tolist(), strict=True):
            for layer, top in zip(layers, by_layer, strict=True):
                for (name, p), (_, id_) in zip(words.named(top), top, strict=False):
                    key = name if vocabulary == "tokens" else stem_of(name)
                    cells[key][positions[step], layer] = 0
                    spellings[key][name, int(id_)] += p
    return [RecordedWord(*max(own, key=own.__getitem__), cells[key], {}) for key, own in spellings.items()]
