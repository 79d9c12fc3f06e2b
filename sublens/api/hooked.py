"""Keeps the answers true for a wrapped model that runs its owner's code, such as a hook.

Such code can change what it does at any time, and at any one position, with nothing to show for it. So nothing that
the model computed is kept between calls, and a turn is asked about only while its own tokens give what they gave.
"""

from collections.abc import Iterator
from typing import Any

import torch

from sublens.common.errors import SublensError
from sublens.engine.activations import PastTurn
from sublens.engine.engine import Engine
from sublens.engine.runner import Row
from sublens.engine.sequence import Sequence
from sublens.protocol.events import Done, Error, Frame, User
from sublens.protocol.questions import Ask, AskTerrain, Source
from sublens.protocol.record import Record
from sublens.protocol.requests import Chat

_PROBE = "The old bridge over the river was closed last spring, and people took the ferry."
_SKETCH_WIDTH = 8
_SAME_RUN = 1e-5
_SAME_IN_PARTS = {4: 1e-2, 2: 0.25}  # By the bytes of the arithmetic: a pass in parts rounds in another way.
_NOISE_MARGIN = 4

_DEPENDS_ON_PASSES = (
    "The model's hooks give other results when the same tokens come in several passes, so its readings would be "
    "wrong. A hook sees only one pass's tokens: it must not be random, nor pick a position by an index such as [:, -1]."
)


class HookedEngine:
    """Stands in for an `Engine`, and checks the model around each of its turns and questions."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._probe: list[int] = engine.model.tokenizer.encode(_PROBE)
        self._sketches: dict[str, tuple[list[int], torch.Tensor]] = {}
        """For each turn, its ids and a short summary of what the model then made of them."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def with_empty_caches(self) -> Engine:
        """Returns the engine with its caches empty, for work that ends before the owner's code runs again."""
        if not self._is_same_in_parts(self._probe):
            raise SublensError(_DEPENDS_ON_PASSES)
        self._engine.clear_caches()
        return self._engine

    def stream(self, request: Chat | Ask) -> Iterator[Record]:
        return self._turn(request) if isinstance(request, Chat) else self._answer(request)

    def past_turn(self, name: str, source: Source) -> PastTurn:
        self._check_reproduces(name)
        self._engine.clear_caches()
        return self._engine.past_turn(name, source)

    def _turn(self, request: Chat) -> Iterator[Record]:
        if request.baseline:
            self._check_reproduces(request.baseline)
        events, probed = self.with_empty_caches().stream(request), self._sketch(self._probe)
        name, ids, is_sound = None, [], True
        try:
            for event in events:
                if isinstance(event, User):
                    name, ids = event.turn, list(event.before or [])
                elif isinstance(event, Frame):
                    ids.append(event.id or 0)
                elif isinstance(event, Done) and event.reason != "error" and not self._is_same_in_parts(ids):
                    is_sound = False
                    yield Error(message=_DEPENDS_ON_PASSES)
                    event = event.model_copy(update={"reason": "error"})
                yield event
        finally:
            # A caller can change a hook between two frames. No single state of the model then gives that turn.
            if name and ids and is_sound and _agree(self._sketch(self._probe), probed):
                self._sketches[name] = ids, self._sketch(ids)

    def _answer(self, ask: Ask) -> Iterator[Record]:
        if not isinstance(ask, AskTerrain):  # The terrain is made from the embedding alone.
            self._check_reproduces(ask.turn)
            self._engine.clear_caches()
        return self._engine.stream(ask)

    def _check_reproduces(self, turn: str) -> None:
        if turn not in self._sketches:
            raise SublensError(
                "The model has hooks, and Sublens cannot tell that they still do what they did in this turn. "
                "Read or chat the same text again, and ask about the new turn."
            )
        ids, sketch = self._sketches[turn]
        if not _agree(self._sketch(ids), sketch):
            raise SublensError(
                "What the model's hooks do has changed since this turn, so it no longer gives the same readings. "
                "Put them back as they were, or read or chat the same text again."
            )

    @torch.inference_mode()
    def _sketch(self, ids: list[int]) -> torch.Tensor:
        """Projects the last block's output at each token, and the last token's logits, on a few fixed directions."""
        model = self._engine.model
        residuals = self._run([ids])
        parts = [part.float().cpu() for part in (residuals, model.logits(residuals[-1:]))]
        generator = torch.Generator().manual_seed(0)
        return torch.cat([part @ torch.randn(part.shape[1], _SKETCH_WIDTH, generator=generator) for part in parts])

    def _is_same_in_parts(self, ids: list[int]) -> bool:
        """Compares one pass over the ids with a third of them, the rest but one, and the last, over a cache."""
        if len(ids) < 3:
            return True
        whole, third = self._run([ids]), len(ids) // 3
        try:
            in_parts = self._run([ids[:third], ids[third:-1], ids[-1:]])
        except IndexError:  # A hook asked a short pass for a position that only a long one has.
            return False
        gaps, tolerance = _gaps(in_parts, whole), _SAME_IN_PARTS[whole.element_size()]
        if gaps.max() <= tolerance:
            return True
        # At some tokens a model magnifies any rounding, with no hook to blame.
        model = self._engine.model
        noise = _gaps(model.residuals(torch.tensor([ids]), [model.last_block], _round_at_random)[0, :, 0], whole)
        return bool((gaps <= (_NOISE_MARGIN * noise).clamp(min=tolerance)).all())

    def _run(self, passes: list[list[int]]) -> torch.Tensor:
        model = self._engine.model
        sequence = Sequence(model)
        rows = [Row(sequence, ids, [model.last_block]) for ids in passes]
        for row in rows:
            self._engine.runner.step([row])
        return torch.cat([row.residuals[:, 0] for row in rows])


def _agree(found: torch.Tensor, expected: torch.Tensor) -> bool:
    return bool(_gaps(found, expected).max() <= _SAME_RUN)


def _gaps(found: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """Returns the distance between each pair of rows, as a share of the expected row's length."""
    return (found.float() - expected.float()).norm(dim=-1) / expected.float().norm(dim=-1).clamp(min=1e-30)


def _round_at_random(layer: int, residuals: torch.Tensor) -> torch.Tensor:
    noise = torch.randn(residuals.shape, generator=torch.Generator().manual_seed(layer))
    return residuals + residuals * (torch.finfo(residuals.dtype).eps * noise).to(residuals)
