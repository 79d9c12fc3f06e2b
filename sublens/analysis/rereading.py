"""Reads a finished turn again: through any lens and vocabulary for the grid, or for the ranks of watched words."""

from typing import NamedTuple

import psutil
import torch
from cachetools import LRUCache

from sublens.backends import kernel
from sublens.backends.upcasting import UpcastingLinear
from sublens.engine.activations import PastTurn
from sublens.engine.concepts import Watchlist
from sublens.engine.engine import Engine
from sublens.engine.scheduler import Task
from sublens.engine.topk import to_host
from sublens.model.adapter import Model
from sublens.protocol.answers import Reading, ReadRow, Watched, WatchRow
from sublens.protocol.questions import AskRead, AskWatch

_KEPT_BYTES = min(2**30, psutil.virtual_memory().total // 8)
_STEPS_PER_NAT = 1024
_TOP_STEP = 2**15 - 2


class BinnedDistributions(NamedTuple):
    """Distributions over the vocabulary in 16 bits a token, from which a word's exact rank takes no head product.

    Each log probability is kept only as its bin. That orders all tokens but the few in the word's own bin, and the
    logits of those are computed again.
    """

    bins: torch.Tensor
    """[cells, vocabulary]."""
    transported: torch.Tensor
    """[cells, d_model]."""
    log_totals: torch.Tensor
    """[cells], which turn logits into log probabilities."""

    @classmethod
    def of(cls, model: Model, transported: torch.Tensor) -> "BinnedDistributions":
        logits = model.logits(transported)
        firsts = logits[:, 0].clone()
        log_probabilities = torch.log_softmax(logits, dim=-1, out=logits)
        (log_totals,) = to_host([firsts - log_probabilities[:, 0]])
        return cls(_binned(log_probabilities), transported, log_totals)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self)

    def measure(self, model: Model, watchlist: Watchlist, projected: torch.Tensor) -> torch.Tensor:
        """Gives what `Watchlist.measure` gives, from what `Watchlist.project` gave for the same cells."""
        cells, ids, (_, phrases) = torch.arange(len(self.bins)), watchlist.ids, watchlist.logits(projected)
        own = self._logits(model, cells.repeat_interleave(ids.numel()), ids.flatten().repeat(len(cells)))
        best, members = watchlist.best(own.view(len(cells), *ids.shape).amax(dim=-1), phrases)
        bins, _ = watchlist.best(self.bins[:, ids].amax(dim=-1), _binned(phrases - self.log_totals[:, None]))
        at_least, above = kernel.count_at_least(self.bins, torch.cat([bins, bins + 1], dim=1)).chunk(2, dim=1)
        rivals = kernel.columns_equal(self.bins, bins, at_least - above)
        whose = torch.arange(best.numel()).repeat_interleave((at_least - above).flatten())
        wins = self._logits(model, whose // len(watchlist), rivals) >= best.flatten()[whose]
        ranks = above + whose[wins].bincount(minlength=best.numel()).view_as(best)
        return watchlist.readings(best - self.log_totals[:, None], ranks, members, projected)

    def _logits(self, model: Model, cells: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        def head(normed: torch.Tensor) -> torch.Tensor:
            products = kernel.paired_products(normed, model.head.stored, cells, ids)
            return products if model.head.bias is None else products + model.head.bias[ids]

        return model.logits(self.transported, head)


def _binned(log_probabilities: torch.Tensor) -> torch.Tensor:
    return log_probabilities.mul_(_STEPS_PER_NAT).add_(_TOP_STEP).clamp_(-_TOP_STEP, _TOP_STEP).to(torch.int16)


class Rereader:
    """Answers `read` and `watch` questions."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # A rank takes the whole vocabulary, so a CPU keeps that for the next word. An accelerator just computes it.
        can_keep = isinstance(engine.model.head, UpcastingLinear) and engine.model.dtype == torch.float32
        self._kept: LRUCache[tuple[str, object, object, int], BinnedDistributions] = LRUCache(
            _KEPT_BYTES * can_keep, lambda kept: kept.nbytes
        )

    def read(self, ask: AskRead, turn: PastTurn) -> Task[None]:
        engine, span = self._engine, turn.span(ask.from_pos, ask.to_pos)
        readout = engine.readout_at(ask.lens, ask.layers)
        yield from engine.background.learn(readout)
        topk = engine.top_k(readout, ask.vocabulary, grid=True)
        layers = sorted({*readout.layers, engine.model.last_block})
        for part in turn.sections(span):
            residuals = yield from engine.activations.residuals(turn, part, layers)
            for batch in engine.runner.head_batches(part, len(layers)):
                found = topk.of(readout.transport(residuals[batch.start - part.start : batch.stop - part.start]))
                rows = [ReadRow(pos=pos, **fields) for pos, fields in zip(batch, found, strict=True)]
                yield Reading(
                    turn=turn.name, lens=ask.lens, vocabulary=ask.vocabulary, layers=readout.layers, rows=rows
                )
                yield (batch.stop - span.start) / len(span)

    def watch(self, ask: AskWatch, turn: PastTurn) -> Task[None]:
        engine, model, span = self._engine, self._engine.model, turn.span(ask.from_pos, ask.to_pos)
        readout = engine.readout_at(ask.lens, ask.layers)
        yield from engine.concepts.learn(ask.words)
        watchlist, view = Watchlist(engine.concepts, ask.words, readout), (ask.lens, *readout.layers)
        # Keeping more would only push out the turn's own start, or what its other lens has left for the next word.
        size = len(readout.layers) * (2 * model.vocab_size + 4 * model.d_model + 4)
        taken = sum(nbytes for name, other, _, nbytes in self._kept if name == turn.name and other != view)
        keeping = span[: int(self._kept.maxsize - taken) // size]
        for part in turn.sections(span if watchlist else keeping):
            residuals, rows = None, []
            for batch in engine.runner.head_batches(part, len(readout.layers)):
                key = turn.name, view, turn.key(batch), size * len(batch)
                if (binned := self._kept.get(key)) is None:
                    if residuals is None:
                        residuals = yield from engine.activations.residuals(turn, part, readout.layers)
                    cells = readout.transport(residuals[batch.start - part.start : batch.stop - part.start]).flatten(
                        0, 1
                    )
                    if batch[-1] in keeping:
                        binned = self._kept[key] = BinnedDistributions.of(model, cells)
                if watchlist:
                    cells = cells if binned is None else binned.transported
                    projected = watchlist.project(cells.unflatten(0, (len(batch), -1))).flatten(0, 1)
                    found = (
                        watchlist.measure(model.logits(cells).log_softmax(dim=-1), projected)
                        if binned is None
                        else binned.measure(model, watchlist, projected)
                    )
                    tracks = watchlist.tracks(*to_host([found.unflatten(0, (len(batch), -1))]))
                    rows += [WatchRow(pos=pos, watch=watch) for pos, watch in zip(batch, tracks, strict=True)]
                yield (batch.stop - span.start) / len(span)
            if rows:
                yield Watched(
                    turn=turn.name, lens=ask.lens, layers=readout.layers, spellings=watchlist.spellings, rows=rows
                )
