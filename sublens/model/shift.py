"""The one form that every edit of the residual stream takes. Knows nothing of words or lenses."""

from collections.abc import Callable
from typing import NamedTuple

import torch

BlockEdit = Callable[[int, torch.Tensor], torch.Tensor]
"""Takes a block's number and its output [batch, tokens, d_model], and returns what goes on in its place."""


class Shift(NamedTuple):
    """Adds `(targets - h @ reads.T) @ writes` to each block's output `h`. Where `writes` is 0, nothing changes."""

    reads: torch.Tensor  # [blocks, k, d_model]
    writes: torch.Tensor  # [blocks, k, d_model]
    targets: torch.Tensor  # [blocks, ..., k]

    @classmethod
    def nothing(cls, n_blocks: int, d_model: int) -> "Shift":
        directions = torch.zeros(n_blocks, 2, d_model)  # The compiler would take a size of 1 for a constant.
        return cls(directions, directions.clone(), torch.zeros(n_blocks, 2))

    def apply(self, layer: int, residuals: torch.Tensor) -> torch.Tensor:
        reads, writes, targets = (part[layer].to(residuals.device) for part in self)
        # Sums rather than products of matrices, so that the compiler fuses them with their neighbours.
        gaps = targets - (residuals[..., None, :] * reads).sum(dim=-1)
        return (residuals + (gaps[..., None] * writes).sum(dim=-2)).to(residuals.dtype)

    def then(self, later: "Shift") -> "Shift":
        """Both in order, as one. Their targets must be [blocks, k]."""
        overlap = later.reads @ self.writes.mT
        return Shift(
            torch.cat([self.reads, later.reads - overlap @ self.reads], dim=1),
            torch.cat([self.writes, later.writes], dim=1),
            torch.cat([self.targets, later.targets - (overlap * self.targets[:, None]).sum(dim=-1)], dim=1),
        )
