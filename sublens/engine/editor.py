"""Turns a request's interventions into tensors, by filling in their defaults and finding their directions."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch.nn.functional import normalize

from sublens.common.errors import SublensError
from sublens.engine.concepts import Concepts
from sublens.engine.interventions import (
    AlongDirections,
    EmbeddingMix,
    InterventionStack,
    InterventionTensors,
    StrongestAblation,
)
from sublens.engine.runner import Row, Runner
from sublens.engine.sequence import EMBEDDING, Sequence
from sublens.lens.lens import Lens, band_among
from sublens.lens.passages import read_passages
from sublens.lens.readout import Directions, Readout
from sublens.model.chat import Prompt
from sublens.protocol.concepts import members_of, name_of
from sublens.protocol.places import PlacedToken, located
from sublens.protocol.record import Intervention
from sublens.protocol.wording import describe_layers

STRENGTHS = {"swap": 1.0, "steer": 0.01, "ablate": 1.0, "mix": 0.5}
_CALIBRATION_TOKENS = 48


class CalibrationText(NamedTuple):
    """A fixed passage, and the clean model's run on it. It sets the scale of steering, and shows an edit's harm."""

    ids: list[int]
    residuals: torch.Tensor
    """[tokens, blocks, d_model]."""


class _Side(NamedTuple):
    """What stands for an edit's `word` or `to`."""

    name: str
    """Its tokens, written out."""
    directions: torch.Tensor
    """[blocks, members, d_model]."""
    is_token: bool


class Editor:
    """Resolves interventions for one model and its main lens."""

    def __init__(self, runner: Runner, lens: Lens, concepts: Concepts) -> None:
        self._runner = runner
        self._model = runner.model
        self._lens = lens
        self._concepts = concepts
        self.directions = Directions(concepts.unembedding, lens)
        self._whole_band = band_among(runner.blocks, len(runner.blocks))
        self.band = band_among(self.directions.layers, len(runner.blocks))

    @cached_property
    def calibration(self) -> CalibrationText:
        model = self._model
        ids = read_passages(None, model.tokenizer, 1).ids[0][: min(_CALIBRATION_TOKENS, model.context)]
        self._runner.step([row := Row(Sequence(model), ids, self._runner.blocks, keep=False)])
        return CalibrationText(ids, row.residuals)

    @torch.inference_mode()
    def resolve(self, interventions: list[Intervention] | None, prompt: Prompt | None = None) -> InterventionStack:
        """Finds the interventions' places in the prompt. With no prompt, they must have their positions already."""
        if interventions and prompt:
            interventions = located(
                interventions, [*prompt.placed(), PlacedToken(len(prompt.ids), "", "assistant", is_reply=True)]
            )
        tensors = list(map(self._tensors, interventions or []))
        return InterventionStack(
            [one.asked for one in tensors], [one for one in tensors if one.asked.strength or one.asked.op == "mix"]
        )

    @torch.inference_mode()
    def direction(self, concept: str, layer: int) -> torch.Tensor:
        """Returns the unit direction [d_model] that steering adds for a concept. A set has the mean of its members'."""
        self.check_layers([layer])
        return _mean(self._side(concept, None, [layer]).directions)[layer, 0]

    def check_layers(self, layers: list[int]) -> None:
        if missing := [layer for layer in layers if layer not in self.directions.layers]:
            raise SublensError(
                f"Layer {missing[0]} cannot be edited: this lens gives directions only at layers "
                f"{describe_layers(self.directions.layers)}."
            )

    def notes(self, interventions: list[Intervention], length: int) -> list[str]:
        """Says what limits these interventions in a turn that can reach this many tokens."""
        notes = []
        if interventions and len(self.band) < len(self._whole_band):
            held = len(set(self.band) & set(self._whole_band))
            notes.append(
                f"This lens has {held} of the {len(self._whole_band)} layers of the workspace band, and only its own "
                "layers can be edited. The blocks between them can undo an edit, so a weak effect shows little. "
                "--lens quick has every layer."
            )
        if interventions and self._lens.info.kind == "logit":
            notes.append("With the logit lens, a word's direction is the same at every layer, and edits are weaker.")
        return notes + [
            f'The edit of "{name_of(edit.word)}" starts at position {edit.from_pos}, after this turn ends.'
            for edit in interventions
            if (edit.from_pos or 0) >= length
        ]

    def _tensors(self, asked: Intervention) -> InterventionTensors:
        model, edit = self._model, self._filled(asked)
        assert edit.from_pos is not None
        stop = model.context if edit.to_pos is None else min(edit.to_pos + 1, model.context)
        layers, positions = edit.layers or [EMBEDDING], range(min(edit.from_pos, stop), stop)
        if edit.op == "mix":
            return self._mix(edit, positions)
        if edit.top:
            return StrongestAblation(
                edit, layers, positions, model, Readout(model, self._lens, layers), self.directions
            )
        sides = [self._side(edit.word, edit.vector, layers)]
        if edit.to is not None:
            sides.append(self._side(edit.to, edit.to_vector, layers))
            if torch.equal(*(side.directions for side in sides)):
                raise SublensError(f'"{edit.word}" and "{edit.to}" are the same token, so there is nothing to swap.')
        edit.tokens = [side.name for side in sides]
        directions = self._directions(edit, sides)
        reads = torch.linalg.pinv(directions.double(), rtol=1e-5).float().contiguous()
        with torch.inference_mode(False):  # So that a gradient can pass through the edit.
            placed = [list(tensor.to(model.device, copy=True)) for tensor in (directions, reads)]
        return AlongDirections(edit, layers, positions, *placed)

    def _filled(self, edit: Intervention) -> Intervention:
        first = 1 if edit.from_pos is None else edit.from_pos
        if edit.at is not None or min(first, edit.to_pos or 0) < 0:
            raise SublensError('Only a turn\'s own edits can have "at" or a negative position.')
        defaults: dict[str, object] = {
            "both_ways": bool(edit.both_ways) if edit.op == "swap" else None,
            "strength": STRENGTHS[edit.op] if edit.strength is None else edit.strength,
            "from_pos": first,
        }
        if edit.op == "mix":
            return edit.model_copy(update=defaults | {"to_pos": first if edit.to_pos is None else edit.to_pos})
        layers = sorted(set(edit.layers or self.band))
        # A vector needs no lens, so it can go in at any block.
        if not (edit.vector and (edit.to is None or edit.to_vector) and set(layers) <= set(self._runner.blocks)):
            self.check_layers(layers)
        return edit.model_copy(update=defaults | {"layers": layers})

    def _directions(self, edit: Intervention, sides: list[_Side]) -> torch.Tensor:
        """Returns [blocks, k, d_model]. Sets of one size are swapped member by member, and others by their means."""
        if edit.op == "steer":
            # Without position 0, whose norm is many times the others'.
            norms = self.calibration.residuals[1:].float().norm(dim=-1).mean(dim=0).cpu()
            return _mean(sides[0].directions) * (edit.strength or 0) * norms[:, None, None]
        if len({side.directions.shape for side in sides}) > 1:
            return torch.cat([_mean(side.directions) for side in sides], dim=1)
        directions = torch.cat([side.directions for side in sides], dim=1)
        # Tokens keep the lengths that the head gives them, which no other direction has.
        return directions if all(side.is_token for side in sides) else normalize(directions, dim=-1)

    def _side(self, concept: str, vector: list[list[float]] | None, layers: list[int]) -> _Side:
        model, variants = self._model, self._concepts.variants
        if vector:
            if len(vector[0]) != model.d_model or len(vector) not in (1, len(layers)):
                raise SublensError(
                    f'"{concept}" has the shape [{len(vector)}, {len(vector[0])}]. A vector for this model is '
                    f"[{model.d_model}], or [{len(layers)}, {model.d_model}] with a row for each of the edit's layers."
                )
            rows = normalize(torch.tensor(vector, dtype=torch.float64), dim=-1, eps=1e-300).float()
            directions = (rows if len(rows) == 1 else rows.new_zeros(1, model.d_model)).repeat(model.n_blocks, 1)
            directions[layers] = rows
            return _Side("vector", directions[:, None], False)
        ids = {member: variants.one_token(member) for member in members_of(concept)}
        names = ["".join(variants.visible(variants.split(one) if id_ is None else [id_])) for one, id_ in ids.items()]
        phrases = self._concepts.phrases.directions([one for one, id_ in ids.items() if id_ is None])
        members = [phrases[one] if id_ is None else self.directions.of_token(id_) for one, id_ in ids.items()]
        return _Side(" ".join(names), torch.stack(members, dim=1), not phrases)

    def _mix(self, edit: Intervention, positions: range) -> EmbeddingMix:
        variants, ids = self._concepts.variants, []
        for word in (edit.word, edit.to or ""):
            if (id_ := variants.one_token(word)) is None:
                raise SublensError(f'A mix takes the embeddings of two tokens, and "{word}" is not one token.')
            ids.append(id_)
        edit.tokens = variants.visible(ids)
        embed = self._model.decoder.get_input_embeddings()
        first, second = embed(torch.tensor([ids]).to(self._model.device))[0].float()
        return EmbeddingMix(edit, [EMBEDDING], positions, first.lerp(second, edit.strength or 0))


def concepts_of(interventions: list[Intervention] | None) -> list[str]:
    """Lists the concepts whose directions these interventions need."""
    sides = (
        side
        for edit in interventions or []
        if edit.op != "mix" and not edit.top
        for side in ((edit.word, edit.vector), (edit.to, edit.to_vector))
    )
    return [concept for concept, vector in sides if concept and not vector]


def _mean(directions: torch.Tensor) -> torch.Tensor:
    """Turns [blocks, members, d_model] into one unit direction at each block, [blocks, 1, d_model]."""
    return normalize(normalize(directions, dim=-1).mean(dim=1, keepdim=True), dim=-1)
