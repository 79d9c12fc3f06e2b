"""Describes a fit by either method: its model, passages, source layers and target."""

from dataclasses import dataclass
from typing import Any, Self

from sublens import __version__
from sublens.common.errors import SublensError
from sublens.lens.fingerprint import fingerprint
from sublens.lens.lens import parse_layers
from sublens.lens.passages import FIRST_POSITION, Passages
from sublens.model.adapter import Model


@dataclass(frozen=True)
class Plan:
    model: Model
    passages: Passages
    layers: list[int]
    """The source layers, in order."""
    target: int

    @classmethod
    def of(cls, model: Model, passages: Passages, layers: str | None = None, target: int = -1) -> Self:
        """Makes a checked plan. `layers` is the text of `--layers`, and a negative target counts from the end."""
        block = target + model.n_blocks if target < 0 else target
        if not 0 < block < model.n_blocks:
            raise SublensError(
                f"Block {target} cannot be the target: {model.name} has blocks 0 to {model.n_blocks - 1}, "
                "and a lens needs one below its target."
            )
        sources = parse_layers(layers or "all", range(block), model.n_blocks)
        if sources[-1] >= block:
            raise SublensError(f"--layers names {sources[-1]}, but source layers must be below the target, {block}.")
        return cls(model, passages, sources, block)

    def provenance(self) -> dict[str, Any]:
        return {
            "version": __version__,
            "model": self.model.name,
            "model_revision": self.model.revision,
            "fingerprint": fingerprint(self.model),
            "capture_point": "block_output",
            "n_blocks": self.model.n_blocks,
            "target_layer": self.target,
            "skip_first": FIRST_POSITION,
            "max_seq_len": max(map(len, self.passages.ids)),
            "corpus": self.passages.source,
            "passage_digests": self.passages.digests(self.model.tokenizer),
            "dtype": str(self.model.dtype).removeprefix("torch."),
        }
