"""Estimates from one gradient what a token would lose if each word of the readout were removed from the stream.

Removing a word from a cell takes `(h . v) v` from the block's output h, where v is the word's unit direction. To first
order that costs `(h . v)(g . v)`, where g is the gradient there. A word's estimate is the sum over its cells.
"""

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
    """Returns every word that is recorded at these positions, most helpful first. `found` covers the shown layers."""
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
    return sorted(words, key=lambda word: -word.estimate)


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
