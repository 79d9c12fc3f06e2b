"""Ranks phrases for the scoring of lenses, by the same definition as a watched phrase."""

from collections.abc import Callable
from functools import cache

import torch

from sublens.common.progress import Progress
from sublens.engine.concepts import Watchlist
from sublens.engine.engine import Engine
from sublens.lens.readout import Readout


class PhraseRanks:
    """Gives each phrase the rank that a typical word has at the same score. It asks for its engine on first use."""

    def __init__(self, engine: Callable[[], Engine], progress: Progress) -> None:
        self._engine = cache(engine)
        self._progress = progress

    def learn(self, phrases: list[str]) -> None:
        """Runs all the phrases through the model together, which is far faster than one at a time."""
        engine = self._engine()
        self._progress(f"Learning {len(set(phrases))} phrases", None)
        engine.complete(engine.concepts.learn(phrases))

    @torch.inference_mode()
    def ranks(self, phrases: list[str], readout: Readout, residual: torch.Tensor, logits: torch.Tensor) -> list[int]:
        """Returns each phrase's rank for a residual [1, d_model] and the logits [1, vocabulary] that it reads as."""
        watchlist = Watchlist(self._engine().concepts, phrases, readout)
        projected = watchlist.project(readout.transport(residual[None]))
        (tracks,) = watchlist.tracks(watchlist.measure(logits[None].log_softmax(dim=-1), projected).cpu())
        return [tracks[phrase].rank[0] for phrase in phrases]
