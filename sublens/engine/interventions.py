"""Interventions as tensors: what a swap, a steer, an ablation or a mix adds to the residual stream at a layer."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch

from sublens.common.errors import SublensError
from sublens.engine.sequence import EMBEDDING, LayerEdit
from sublens.engine.topk import TOP_WORDS
from sublens.lens.readout import Directions, Readout
from sublens.model.adapter import Model
from sublens.protocol.record import Intervention


@dataclass(frozen=True, eq=False)
class InterventionTensors:
    """One intervention, ready to apply at some layers and positions."""

    asked: Intervention
    """With every default filled in."""
    layers: list[int]
    positions: range

    def shift(self, clean_run: torch.Tensor | None) -> LayerEdit:
        """Returns the function that gives what to add to float32 residuals [tokens, d_model] in one pass."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class AlongDirections(InterventionTensors):
    """Sets the stream's coordinates along some directions. A swap has those of `word` first, and then those of `to`."""

    directions: list[torch.Tensor]
    """For each block, [k, d_model]. For steering, this is the whole vector that is added."""
    reads: list[torch.Tensor]
    """For each block, [d_model, k], which gives a residual's coordinates along the directions."""

    def shift(self, clean_run: torch.Tensor | None) -> LayerEdit:
        return lambda layer, h, clean: self._change(layer, h, clean) @ self.directions[layer].to(h.device)

    def _change(self, layer: int, residuals: torch.Tensor, clean: torch.Tensor | None) -> torch.Tensor:
        strength, reads = self.asked.strength or 0, self.reads[layer].to(residuals.device)
        if self.asked.op == "steer":
            return residuals.new_ones(len(residuals), 1)
        if self.asked.op == "ablate":
            return -strength * (residuals @ reads)
        assert clean is not None
        # Clamped to the clean run's values, since exchanging the live ones would undo itself at the next layer.
        before = (clean.to(residuals) @ reads).unflatten(1, (2, -1))
        # One way, `to` gets the larger coordinate, so the model's own mention of it is not turned back into `word`.
        after = before.flip(1) if self.asked.both_ways else before.sort(dim=1).values
        return before.lerp(after, strength).flatten(1) - residuals @ reads


@dataclass(frozen=True, eq=False)
class StrongestAblation(InterventionTensors):
    """Removes the directions of the tokens that the lens ranks highest, whichever those are at each cell.

    As in Gurnee et al., the clean run's ten likeliest next tokens are spared, so that this removes what the model holds
    and not what it is about to say.
    """

    model: Model
    readout: Readout
    directions: Directions

    def shift(self, clean_run: torch.Tensor | None) -> LayerEdit:
        assert clean_run is not None
        spared = self.model.logits(clean_run[:, -1].to(self.model.device)).topk(TOP_WORDS).indices

        def removal(layer: int, residuals: torch.Tensor, clean: torch.Tensor | None) -> torch.Tensor:
            logits = self.model.logits(self.readout.transport_at(layer, residuals.detach().to(self.model.device)))
            ids = logits.scatter(1, spared, -torch.inf).topk(self.asked.top or 0).indices
            directions = self.directions.at(layer, ids).nan_to_num().double()
            coordinates = residuals[:, None] @ torch.linalg.pinv(directions, rtol=1e-5).float().to(residuals.device)
            return -(self.asked.strength or 0) * (coordinates @ directions.float().to(residuals.device))[:, 0]

        return removal


@dataclass(frozen=True, eq=False)
class EmbeddingMix(InterventionTensors):
    """Puts one vector [d_model] in the place of the tokens' embeddings."""

    embedding: torch.Tensor

    def shift(self, clean_run: torch.Tensor | None) -> LayerEdit:
        return lambda layer, embeddings, clean: self.embedding.to(embeddings.device) - embeddings


@dataclass(frozen=True, eq=False)
class InterventionStack:
    """A request's interventions, which apply in order. It is an `Edit` of a sequence."""

    interventions: list[Intervention]
    """With every default filled in."""
    tensors: list[InterventionTensors]
    """Of those that change anything."""

    @property
    def edit(self) -> "InterventionStack | None":
        """The stack itself, or None if it changes nothing."""
        return self if self.tensors else None

    @cached_property
    def key(self) -> str:
        return repr([(one.asked.model_dump(exclude={"word", "to"}), one.layers, one.positions) for one in self.tensors])

    @cached_property
    def layers(self) -> set[int]:
        return {layer for one in self.tensors for layer in one.layers}

    @property
    def needs_clean_run(self) -> bool:
        return self.needs_clean_output or any(one.asked.op == "swap" for one in self.tensors)

    @property
    def needs_clean_output(self) -> bool:
        return any(isinstance(one, StrongestAblation) for one in self.tensors)

    def refuse_mix(self) -> None:
        """Raises for the questions that start their runs above the embeddings."""
        if EMBEDDING in self.layers:
            raise SublensError("A mix changes what the model reads, so it has no controls and no sweep.")

    def at(self, positions: torch.Tensor, clean_run: torch.Tensor | None = None) -> LayerEdit:
        inside = [
            (positions[:, None] >= one.positions.start) & (positions[:, None] < one.positions.stop)
            for one in self.tensors
        ]
        shifts = [one.shift(clean_run) for one in self.tensors]

        def edit(layer: int, residuals: torch.Tensor, clean: torch.Tensor | None) -> torch.Tensor:
            edited = residuals.float()
            for one, shift, mask in zip(self.tensors, shifts, inside, strict=True):
                if layer in one.layers:
                    edited = torch.addcmul(edited, shift(layer, edited, clean), mask.to(edited.device))
            return edited.to(residuals.dtype)

        return edit

    def confined(self, positions: list[range], layers: list[int] | None = None) -> "InterventionStack":
        """Returns the same interventions, each at its new positions, and all at other layers if those are given."""
        pairs = zip(self.tensors, positions, strict=True)
        moved = [replace(one, positions=span, layers=layers or one.layers) for one, span in pairs]
        return InterventionStack(self.interventions, moved)
