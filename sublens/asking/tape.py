"""Notes down a running turn, so that it can be asked about afterwards."""

import torch

from sublens.asking.desk import Desk
from sublens.asking.residuals import SECTION
from sublens.asking.turns import PastTurn
from sublens.editing.editor import Resolved
from sublens.model.chat import Prompt
from sublens.session.events import Frame
from sublens.session.requests import Source


class Tape:
    def __init__(self, desk: Desk, name: str, prompt: Prompt, resolved: Resolved, layers: list[int]) -> None:
        self._desk = desk
        self._name = name
        self._prompt = prompt
        self._resolved = resolved
        self._layers = layers
        self._ids = prompt.ids[: prompt.turn_start]
        self._pending: list[torch.Tensor] = []

    def add(self, frames: list[Frame], residuals: torch.Tensor) -> None:
        """`residuals` is [frames, layers, d_model]."""
        for frame, rows in zip(frames, residuals, strict=True):
            assert frame.id is not None
            self._ids.append(frame.id)
            self._pending.append(rows)
            if len(self._pending) == SECTION:
                self._file()

    def close(self) -> None:
        if self._pending:
            self._file()

    def _file(self) -> None:
        prompt, length = self._prompt, len(self._ids)
        source = Source(
            ids=self._ids,
            start=prompt.turn_start,
            reply=min(len(prompt.ids), length),
            message=prompt.message.start,
            interventions=self._resolved.interventions,
        )
        turn = PastTurn(self._name, source, self._resolved)
        self._desk.turns.remember(turn)
        self._desk.residuals.keep(
            turn, range(length - len(self._pending), length), self._layers, torch.stack(self._pending)
        )
        self._pending = []
