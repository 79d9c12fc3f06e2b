"""Finds each word's peak among a prompt's positions and layers, without reading all of them in full.

A word's rank within part of the vocabulary can only grow as more is added, and its probability only shrink. So once
one cell (a position at a layer) has been read in full, a part is enough to show that most others cannot beat it.
Every value that is reported comes from a full reading.
"""

import math
from itertools import pairwise

import torch
from torch import nn

from sublens.backends.kernel import count_at_least
from sublens.backends.upcasting import UpcastingLinear
from sublens.common.errors import SublensError
from sublens.engine.concepts import Watchlist, probabilities_of
from sublens.engine.engine import Engine
from sublens.engine.topk import NOT_FINITE
from sublens.model.adapter import Model
from sublens.protocol.peaks import IGNITION_RANK, CellReading, Peak, peak_of

# Of the vocabulary, which starts with its commonest tokens.
_SHARES = (0, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2)
_MARGIN = 1e-3  # In nats: more than two products of the same numbers can differ by.
_CELLS_AT_ONCE = 160
_UNREAD = 2**40


class PeakSearch:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        model = engine.model
        # Only a plain matrix can be cut, and only float32 keeps within the margin. An accelerator has no need.
        can_cut = isinstance(model.head, UpcastingLinear) and model.dtype == torch.float32
        edges = sorted({round(share * model.vocab_size) for share in _SHARES}) if can_cut else []
        self.parts = [_head_rows(model, slice(*edge)) for edge in pairwise(edges)]

    def peaks(
        self, watchlist: Watchlist, transported: torch.Tensor, positions: list[int], layers: list[int]
    ) -> list[Peak]:
        """Returns each word's peak in [positions, layers, d_model], given in the last block's basis."""
        if not transported.isfinite().all():
            raise SublensError(NOT_FINITE)
        cells = _Cells(self._engine, watchlist, transported)
        left = torch.arange(len(cells.vectors))
        if self.parts:
            left = self._rule_out(cells, watchlist, left)
        cells.read(left)
        return cells.peaks(positions, layers)

    def _rule_out(self, cells: "_Cells", watchlist: Watchlist, left: torch.Tensor) -> torch.Tensor:
        """Returns those cells that may yet matter to one of the words."""
        model = self._engine.model
        own = watchlist.best(*watchlist.logits(cells.projected))[0] + _MARGIN
        least_rank = torch.ones_like(own, dtype=torch.long)
        least_total = torch.full((len(own), 1), -math.inf)
        for part in self.parts:
            for among in left.split(_CELLS_AT_ONCE) if len(left) else ():
                logits = model.logits(cells.vectors[among], part)
                least_rank[among] += count_at_least(logits, own[among])
                least_total[among] = least_total[among].logaddexp(logits.logsumexp(dim=1, keepdim=True))
            most_log_p = own - least_total
            if part is self.parts[0]:
                likely = [most_log_p.argmax(dim=0), least_rank.argmin(dim=0), cells.scores.argmax(dim=0)]
                cells.read(torch.cat(likely).unique())
            left = left[cells.could_matter(least_rank, most_log_p)[left]]
        return left


class _Cells:
    """Keeps the cells that were read in full. Tensors are [cells, words], with a position's layers side by side."""

    def __init__(self, engine: Engine, watchlist: Watchlist, transported: torch.Tensor) -> None:
        self._engine = engine
        self._watchlist = watchlist
        self.vectors = transported.flatten(0, 1)
        self.projected = watchlist.project(transported).flatten(0, 1)
        self.scores = watchlist.member_scores(self.projected).amax(dim=-1).cpu()
        index = torch.arange(len(self.vectors))[:, None]
        self._places = index // transported.shape[1], index % transported.shape[1]
        self._rank = torch.full((len(self.vectors), len(watchlist)), _UNREAD)
        self._log_p = torch.full(self._rank.shape, -math.inf)

    def read(self, cells: torch.Tensor) -> None:
        for batch in self._engine.runner.head_batches(range(len(cells)), 1):
            among = cells[batch.start : batch.stop]
            log_probabilities = self._engine.model.logits(self.vectors[among]).log_softmax(dim=-1)
            found = self._watchlist.measure(log_probabilities, self.projected[among]).cpu()
            self._log_p[among], self._rank[among] = found[..., 0], found[..., 1].long()

    def could_matter(self, least_rank: torch.Tensor, most_log_p: torch.Tensor) -> torch.Tensor:
        """Says for each unread cell whether, within these bounds, it could have the best rank, peak or ignite first."""
        matters = (least_rank <= self._rank.amin(dim=0)) | (most_log_p >= self._log_p.amax(dim=0))
        for place in self._places:
            first_lit = place.where(self._rank <= IGNITION_RANK, _UNREAD).amin(dim=0)
            matters |= (least_rank <= IGNITION_RANK) & (place < first_lit)
        return matters.any(dim=1) & (self._rank[:, 0] == _UNREAD)

    def peaks(self, positions: list[int], layers: list[int]) -> list[Peak]:
        known = self._rank[:, 0] != _UNREAD
        places = [(positions[step], layers[row]) for step, row in torch.cat(self._places, dim=1)[known].tolist()]
        columns = self._rank[known].T.tolist(), self.scores[known].T.double().round(decimals=3).tolist()
        return [
            peak_of(map(CellReading, *zip(*places, strict=True), *word), self._engine.model.last_block)
            for word in zip(probabilities_of(self._log_p[known].T), *columns, strict=True)
        ]


def _head_rows(model: Model, rows: slice) -> UpcastingLinear:
    """Returns the part of the model's head that gives the logits of these tokens."""
    stored, bias = (
        None if whole is None else nn.Parameter(whole[rows], False) for whole in (model.head.stored, model.head.bias)
    )
    assert stored is not None
    return UpcastingLinear(stored, bias, model.dtype)
