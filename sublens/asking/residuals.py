"""The residuals of recent turns. Those that have been dropped, or were never kept, are computed again from the ids."""

from collections.abc import Iterator, Sequence

import torch
from cachetools import LRUCache

from sublens.asking.turns import PastTurn
from sublens.asking.work import Work, silently
from sublens.workbench import Workbench

SECTION = 240
"""A turn's positions are kept, dropped and computed this many at a time."""
_KEPT_BYTES = 96 * 2**20

ByLayer = dict[int, torch.Tensor]


class Residuals:
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._kept: LRUCache[tuple[bytes, int], ByLayer] = LRUCache(
            max(_KEPT_BYTES, SECTION * bench.model.n_blocks * bench.model.d_model * 4),
            lambda by_layer: sum(rows.nbytes for rows in by_layer.values()),
        )

    def keep(self, turn: PastTurn, part: range, layers: Sequence[int], residuals: torch.Tensor) -> None:
        """`residuals` is [positions, layers, d_model]."""
        key = turn.key(part.stop), part.start
        by_layer = {layer: residuals[:, row].clone() for row, layer in enumerate(layers)}
        self._kept[key] = self._kept.get(key, {}) | by_layer

    def at(self, turn: PastTurn, part: range, layers: Sequence[int]) -> Work[torch.Tensor]:
        """[positions, layers, d_model], for positions that lie in one section."""
        (section,) = (section for section in sections(turn) if part.start in section)
        for held in (section, part):
            by_layer = self._kept.get((turn.key(held.stop), held.start), {})
            if all(layer in by_layer for layer in layers):
                rows = slice(part.start - held.start, part.stop - held.start)
                return torch.stack([by_layer[layer][rows] for layer in layers], dim=1)
        residuals = yield from self._compute(turn, part, layers)
        self.keep(turn, part, layers, residuals)
        return residuals

    def _compute(self, turn: PastTurn, part: range, layers: Sequence[int]) -> Work[torch.Tensor]:
        ids, found = turn.source.ids, []
        with self._bench.contexts.borrow_copy(ids[: part.start], turn.resolved.edits) as context:
            yield from silently(self._bench.catch_up(context, ids[: part.start]))
            for residuals in self._bench.feed(context, ids[: part.stop], layers):
                found.append(residuals)
                yield None
        return torch.cat(found)


def sections(turn: PastTurn) -> Iterator[range]:
    start, stop = turn.source.start, len(turn.source.ids)
    return (range(first, min(first + SECTION, stop)) for first in range(start, stop, SECTION))


def in_sections(turn: PastTurn, span: range) -> Iterator[range]:
    parts = (range(max(section.start, span.start), min(section.stop, span.stop)) for section in sections(turn))
    return filter(None, parts)
