"""Reads residuals through the lens: logits for many positions and layers in one head product, then thoughts."""

import math
from collections import defaultdict

import torch

from sublens.errors import SublensError
from sublens.lens.lens import Lens
from sublens.model.anatomy import Model
from sublens.model.narrow import linear
from sublens.session.record import Thought

TOKENS_PER_LAYER = 8
THOUGHTS_PER_FRAME = 14
_GROUP = 64


class Readout:
    def __init__(self, model: Model, lens: Lens, layers: list[int], words: dict[int, str]) -> None:
        self.layers = layers
        self._model = model
        self._words = words
        self._matrices = [self._place(lens.matrix(layer)) for layer in layers]
        self._depths = {layer: layer / max(model.n_blocks - 1, 1) for layer in layers}
        self._word_mask = torch.full((model.vocab_size,), -math.inf, device=model.device)
        self._word_mask[[id_ for id_ in words if id_ < model.vocab_size]] = 0

    @torch.inference_mode()
    def warm_up(self) -> None:
        """Kernels are compiled or loaded on first use, which should not be in the user's first turn."""
        for positions in (1, 2):
            self.thoughts(
                self.logits(torch.ones(positions, len(self.layers), self._model.d_model, device=self._model.device))
            )

    def logits(self, residuals: torch.Tensor) -> torch.Tensor:
        """[positions, rows, d_model] to [positions, rows, vocabulary].

        The first rows are the lens's layers. A row after them is the last block's, and gives the next token.
        """
        rows = list(residuals.float().unbind(dim=1))
        for index, matrix in enumerate(self._matrices):
            if matrix is not None:
                rows[index] = linear(rows[index], matrix)
        return self._model.logits(torch.stack(rows, dim=1).to(self._model.dtype))

    def thoughts(self, logits: torch.Tensor) -> list[list[Thought]]:
        """Each position's strongest words, from what `logits` returned."""
        log_probabilities = torch.log_softmax(logits[:, : len(self.layers)], dim=-1)
        top, ids = _top_tokens(log_probabilities.add_(self._word_mask))
        # Float32 holds any id exactly, so both leave the device in one copy.
        found = torch.stack([top, ids.float()], dim=-1).cpu()
        if found.isnan().any():
            raise SublensError("The model's residual stream is not finite. Try --dtype float32.")
        return [self._merge(position) for position in found.tolist()]

    def _merge(self, layers: list[list[list[float]]]) -> list[Thought]:
        profiles: dict[str, dict[int, float]] = defaultdict(dict)
        for layer, tokens in zip(self.layers, layers, strict=True):
            for log_probability, id_ in tokens:  # Strongest first, so a word keeps its best spelling.
                if (probability := math.exp(log_probability)) > 0:
                    profiles[self._words[int(id_)]].setdefault(layer, probability)
        strongest = sorted(profiles.items(), key=lambda item: -max(item[1].values()))[:THOUGHTS_PER_FRAME]
        return [self._thought(word, profile) for word, profile in strongest]

    def _thought(self, word: str, profile: dict[int, float]) -> Thought:
        depth = sum(p * self._depths[layer] for layer, p in profile.items()) / sum(profile.values())
        # Significant digits, not decimals: a faint word must not read as zero.
        rounded = [(layer, float(f"{p:.5g}")) for layer, p in profile.items()]
        return Thought(w=word, p=max(p for _, p in rounded), d=round(depth, 4), prof=rounded)

    def _place(self, matrix: torch.Tensor | None) -> torch.Tensor | None:
        if matrix is None:
            return None
        # The CPU's product widens a narrow matrix as it goes; elsewhere it is widened once.
        return matrix.clone() if self._model.device.type == "cpu" else matrix.to(self._model.device, torch.float32)


def _top_tokens(scores: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """`scores.topk(8)`, several times as fast on a CPU: the best eight lie in the eight groups with the best maxima."""
    if scores.shape[-1] % _GROUP or scores.shape[-1] < _GROUP * TOKENS_PER_LAYER:
        return scores.topk(TOKENS_PER_LAYER)
    groups = scores.unflatten(-1, (-1, _GROUP)).amax(dim=-1).topk(TOKENS_PER_LAYER).indices
    candidates = (groups[..., None] * _GROUP + torch.arange(_GROUP, device=scores.device)).flatten(-2)
    top, among = scores.gather(-1, candidates).topk(TOKENS_PER_LAYER)
    return top, candidates.gather(-1, among)
