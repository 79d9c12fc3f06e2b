"""Scores concepts token by token with no product over the vocabulary, and says how often unrelated text scores as high.

The best score of a text follows a Gumbel distribution closely. The unrelated texts are too few to show its tail for
one concept, but scores are standardised, so it is fitted to many words together, and to many phrases.
"""

import math
from collections.abc import Sequence

import torch

from sublens.engine.background import TEXTS, Tensors
from sublens.engine.concepts import Watchlist
from sublens.engine.engine import Engine
from sublens.engine.scheduler import Task
from sublens.engine.topk import to_host
from sublens.lens.readout import Readout
from sublens.protocol.concepts import members_of

_RECIPE = 2  # This is part of the cache's key. Raise it with any change to the fit.
_POOLED_WORDS = 256
_QUANTILES = torch.tensor([0.5, 0.99])
# A phrase also lights up for neighbouring subjects, which its few unrelated texts seldom show.
_WIDENING = {"words": 1.0, "phrases": 1.25}
_RELATED_TEXTS = 2
_HIGH = 0.95  # Members of a set count as one as far as they pass this quantile at the same tokens.


class Scorer:
    """Gives the scores that `turn.watch` gives, for some concepts at the layers of one readout."""

    def __init__(self, engine: Engine, readout: Readout, concepts: Sequence[str]) -> None:
        engine.complete(engine.concepts.learn(concepts))
        self._readout, self._device = readout, engine.model.device
        self._watchlist = Watchlist(engine.concepts, concepts, readout)

    def of_members(self, residuals: torch.Tensor) -> torch.Tensor:
        """Turns [tokens, layers, d_model] into [tokens, layers, concepts, members], on the CPU."""
        projected = self._watchlist.project(self._readout.transport(residuals.to(self._device)))
        return to_host([self._watchlist.member_scores(projected)])[0]

    def of_texts(self, texts: list[torch.Tensor]) -> list[torch.Tensor]:
        """Returns for each text's residuals the best layer's scores, [tokens, concepts, members]."""
        return [self.of_members(residuals).amax(dim=1) for residuals in texts]


class Chance:
    """Says for each concept how often unrelated text of some length has a score as high as a given one."""

    def __init__(self, engine: Engine, readout: Readout, concepts: Sequence[str], scorer: Scorer) -> None:
        texts = engine.background.texts_at(readout.layers)
        self._tokens = sum(map(len, texts))
        self._usual_length = max(self._tokens / len(texts), 2)
        name = f"chance {_RECIPE} {[readout.name_of(layer) for layer in readout.layers]}"
        members = [members_of(concept) for concept in concepts]
        phrases = torch.tensor([sum(not engine.variants.of(member) for member in own) for own in members])
        sizes = torch.tensor(list(map(len, members)))
        scores = scorer.of_texts(texts)
        self._own_bests = torch.stack([text.amax(dim=(0, 2)) for text in scores])
        by_token = torch.cat(scores)
        is_high = by_token >= by_token.quantile(_HIGH, dim=0, interpolation="higher")
        tries = is_high.any(dim=-1).sum(dim=0) / is_high.sum(dim=0).amax(dim=-1)
        self._kinds: list[tuple[torch.Tensor, torch.Tensor]] = []
        """For words and for phrases, how many independent ones each concept amounts to, and their fit."""
        for kind, counts in (("words", sizes - phrases), ("phrases", phrases)):
            if counts.any():
                task = engine.background.cached(f"{name} {kind}", lambda: _fit(engine, readout, kind))  # noqa: B023
                self._kinds.append((tries * counts / sizes, engine.complete(task)["fit"].double()))

    def of(self, scores: torch.Tensor, length: int) -> list[float]:
        """Takes each concept's best score over this many tokens, and returns each one's probability."""
        # Neighbouring tokens score alike, so a short text is fewer tries than it has tokens.
        share = min(math.log(length) / math.log(self._usual_length), 1)
        texts = max(length / self._usual_length, 1)
        expected = torch.zeros(len(scores), dtype=torch.float64)
        for tries, (of_token, of_text) in self._kinds:
            location, scale = of_token.lerp(of_text, share)
            expected += tries * texts * torch.exp((location - scores.double()) / scale).clamp(max=1e9)
        # Some concepts light up in any text. But a few texts that reach the score may really be about the concept.
        own = ((self._own_bests >= scores).sum(dim=0) - _RELATED_TEXTS) * length / self._tokens
        return (-torch.expm1(-expected.maximum(own))).tolist()


def _fit(engine: Engine, readout: Readout, kind: str) -> Task[Tensors]:
    """Returns the location and scale of the best score of one token, and of one unrelated text, as [2, 2]."""
    texts = engine.background.texts_at(readout.layers)
    if kind == "words":
        words = [word for id_, word in sorted(engine.filters.english.items()) if id_ < engine.model.vocab_size]
        pool = words[:: len(words) // _POOLED_WORDS + 1] or ["a"]
    else:
        pool, texts = TEXTS["phrases"], texts[1::2]  # A phrase's direction was fitted to the other texts.
    yield from engine.concepts.learn(pool)
    scores = Scorer(engine, readout, pool).of_texts(texts)
    samples = torch.cat(scores), torch.stack([text.amax(dim=0) for text in scores])
    low, high = torch.stack([sample.quantile(_QUANTILES) for sample in samples]).T
    standard = -(-_QUANTILES.log()).log()
    scale = ((high - low) / (standard[1] - standard[0])).clamp(min=1e-6) * _WIDENING[kind]
    return {"fit": torch.stack([low - scale * standard[0], scale], dim=1)}
