"""Gives tensors out and takes them in: residuals, a concept's direction, and the lens applied to any tensor."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from sublens.api.settings import Concept, one_concept, word_list
from sublens.api.tables import parts_table
from sublens.common.errors import SublensError
from sublens.protocol.checks import checked, checked_words
from sublens.protocol.questions import AskDecompose, Source
from sublens.protocol.record import LensName

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor

    from sublens.engine.engine import Engine


class ModelTensors:
    """Is the part of `LensedModel` that works on tensors. What it returns is float32, on the CPU, and the caller's own.

    A layer is a block's output, counted from 0. That is `blocks.N.hook_resid_post` in TransformerLens, and
    `hidden_states[N + 1]` in transformers, except that the last of those has been through the final norm.
    """

    @property
    def engine(self) -> "Engine":
        raise NotImplementedError

    @property
    def band(self) -> list[int]:
        """Returns the layers of the workspace band, which edits use by default."""
        return list(self.engine.editor.band)

    def single_tokens(self, words: Iterable[str], *, exact: bool = False) -> list[str]:
        """Returns the words that one token spells, each once. Sublens reads any other as a phrase.

        That token may have another letter case, or no leading space. With `exact`, the word must be one token as it is
        written, in the middle of a sentence.
        """
        variants = self.engine.variants
        spelled = (word for word in dict.fromkeys(word_list(words)) if variants.of(word))
        return [word for word in spelled if not exact or len(variants.split(word)) == 1]

    def direction(self, concept: Concept, layer: int) -> "Tensor":
        """Returns the unit tensor [d_model] that edits use for a word, a phrase or a set at one layer."""
        (checked_concept,) = checked_words("watch", [one_concept(concept)])
        return self.engine.editor.direction(checked_concept, layer).clone()

    def transport(self, residuals: "Tensor", layer: int, *, lens: LensName = "main") -> "Tensor":
        """Carries one layer's residuals [..., d_model] through the lens, into the last block's basis."""
        states = self._states(residuals).to(self.engine.model.device)
        return self.engine.readout_at(lens, [layer]).transport_at(layer, states).float().cpu().clone()

    def lens_logits(self, residuals: "Tensor", layer: int, *, lens: LensName = "main") -> "Tensor":
        """Reads one layer's residuals [..., d_model] through the lens, as logits [..., vocabulary]."""
        model = self.engine.model
        return model.logits(self.transport(residuals, layer, lens=lens).to(model.device, model.dtype)).detach().cpu()

    def decompose(self, vector: "Tensor", layer: int, k: int = 10, *, lens: LensName = "main") -> "DataFrame":
        """Does what `Turn.decompose` does, for any tensor [d_model] in one layer's residual stream."""
        from sublens.analysis.decomposition import decompose

        engine, state = self.engine, self._states(vector).squeeze()
        if state.ndim != 1:
            raise SublensError(f"This decomposes one vector [{engine.model.d_model}], not {list(state.shape)}.")
        ask = checked(AskDecompose, turn="", pos=0, layer=layer, k=k, lens=lens)
        return parts_table(*engine.complete(decompose(engine, state, engine.readout_at(ask.lens, [ask.layer]), ask.k)))

    def residuals(self, name: str, source: Source, layers: list[int]) -> "Tensor":
        """Serves `Turn.residuals`, which is the way to call it."""
        import torch

        engine = self.engine
        if outside := [layer for layer in layers if layer not in engine.runner.blocks]:
            raise SublensError(
                f"There is no layer {outside[0]}. The model's blocks are 0 to {engine.model.last_block}."
            )
        turn = engine.past_turn(name, source)
        parts = (
            engine.complete(engine.activations.residuals(turn, part, layers)) for part in turn.sections(turn.span())
        )
        return torch.cat([part.float().cpu() for part in parts])

    def _states(self, given: Any) -> "Tensor":
        import torch

        states, width = torch.as_tensor(given).detach().float(), self.engine.model.d_model
        if states.shape[-1:] != (width,):
            raise SublensError(f"This model's residuals are [..., {width}], and that tensor is {list(states.shape)}.")
        return states
