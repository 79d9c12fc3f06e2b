"""Defines a lens as the rest of the program sees it, and chooses the layers to read it at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from sublens.common.errors import SublensError
from sublens.protocol.events import LensInfo
from sublens.protocol.places import layers_in
from sublens.protocol.wording import describe_layers

DEPTHS = (0.12, 0.25, 0.35, 0.45, 0.55, 0.65, 0.75, 0.85, 0.93)
_BAND = (0.38, 0.92)  # The depths of the workspace, after Gurnee et al.


@dataclass(frozen=True)
class Lens:
    info: LensInfo
    layers: list[int]
    """The blocks it is meant to read, in order. The last block is left out: every lens reads it, directly."""
    matrices: Mapping[int, torch.Tensor]

    def matrix(self, layer: int) -> torch.Tensor | None:
        """Returns the stored CPU matrix, applied as `residual @ matrix.T`, or None if the layer is read directly."""
        matrix = self.matrices.get(layer)
        return None if matrix is None else matrix.contiguous()


def logit_lens(n_blocks: int) -> Lens:
    method = "The logit lens: each block's output goes straight to the model's head, with nothing fitted."
    return Lens(LensInfo(source="logit", kind="logit", approximate=False, method=method), list(range(n_blocks - 1)), {})


def choose_layers(spec: str | None, lens: Lens, n_blocks: int) -> list[int]:
    """Returns the layers that `--layers` names, in order, or by default the lens's nearest to the nine depths."""
    last = n_blocks - 1
    if spec is None:
        return nearest_to_depths(lens.layers or [last], n_blocks)
    layers = parse_layers(spec, lens.layers or [last], n_blocks)
    for layer in layers:
        if layer > last:
            raise SublensError(f"--layers names {layer}, but the model's blocks are 0 to {last}.")
        if layer != last and layer not in lens.layers:
            raise SublensError(f"--layers names {layer}, but this lens has only {describe_layers(lens.layers)}.")
    return layers


def nearest_to_depths(available: Sequence[int], n_blocks: int) -> list[int]:
    wanted = [round(depth * (n_blocks - 1)) for depth in DEPTHS]
    return sorted({min((abs(layer - goal), layer) for layer in available)[1] for goal in wanted})


def parse_layers(spec: str, everything: Sequence[int], n_blocks: int) -> list[int]:
    """Reads `--layers`, where all and band choose among `everything`."""
    if spec.strip().lower() == "all":
        return list(everything)
    return layers_in(spec) or band_among(everything, n_blocks)


def band_among(layers: Sequence[int], n_blocks: int) -> list[int]:
    """Returns those of the layers that lie in the workspace band, or else the one nearest to its middle."""
    last = max(n_blocks - 1, 1)
    nearest = min(layers, key=lambda layer: abs(layer / last - sum(_BAND) / 2))
    return [layer for layer in layers if _BAND[0] <= layer / last <= _BAND[1]] or [nearest]
