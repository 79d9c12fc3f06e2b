"""Removes words from the cells where they were recorded, and random directions by as much, to measure the cost."""

from dataclasses import dataclass, replace

import torch

from sublens.analysis.causes import RecordedWord
from sublens.analysis.gradients import Window, log_odds
from sublens.engine.continuations import Continuation, try_continuations
from sublens.engine.engine import Engine
from sublens.engine.interventions import InterventionStack
from sublens.engine.scheduler import Task
from sublens.engine.sequence import LayerEdit, Sequence
from sublens.engine.topk import to_host

CONTROLS = 3


@dataclass(frozen=True, eq=False)
class _Removal:
    """Applies a turn's edits, and then takes a direction out of some cells. It is an `Edit` of a sequence."""

    stack: InterventionStack
    directions: dict[int, torch.Tensor]
    """A unit vector for each layer that has any of the cells."""
    cells: torch.Tensor
    """[blocks, positions], which is 1 at the cells and 0 elsewhere."""
    amounts: torch.Tensor
    """[blocks, positions]. A word's removal notes here how much it took, and a control then takes as much."""
    is_control: bool = False
    key = "removal"

    @property
    def layers(self) -> set[int]:
        return self.stack.layers | set(self.directions)

    @property
    def needs_clean_run(self) -> bool:
        return self.stack.needs_clean_run

    @property
    def needs_clean_output(self) -> bool:
        return self.stack.needs_clean_output

    def at(self, positions: torch.Tensor, clean_run: torch.Tensor | None = None) -> LayerEdit:
        edit = self.stack.at(positions, clean_run)

        def remove(layer: int, residuals: torch.Tensor, clean: torch.Tensor | None) -> torch.Tensor:
            residuals = edit(layer, residuals, clean)
            if layer not in self.directions:
                return residuals
            direction = self.directions[layer]
            if not self.is_control:
                found = (residuals.to(direction) @ direction) * self.cells[layer].index_select(0, positions)
                self.amounts[layer].index_copy_(0, positions, found)
            change = torch.outer(self.amounts[layer].index_select(0, positions), direction)
            return (residuals - change.to(residuals.device)).to(residuals.dtype)

        return remove


class Removals:
    """Measures how far a token's log-odds fall without each of some words. Call `of_words`, and then `of_controls`."""

    def __init__(self, engine: Engine, start: Sequence, window: Window, token: int, words: list[RecordedWord]) -> None:
        """Takes in `start` the sequence that the window's tokens follow."""
        self._engine, self._start, self._window, self._token = engine, start, window, token
        self._removals = [self._removal_of(word) for word in words]
        self._entries: dict[int, torch.Tensor] = {}
        self._intact = 0.0

    def of_words(self) -> Task[list[float]]:
        """Returns each word's cost. The run without a removal shares their pass, so that it is rounded as they are."""
        engine, window = self._engine, self._window
        # The controls skip the blocks below their cells, but a row can join a pass only below all of its edits.
        joinable = [layer for layer in engine.readout.layers if all(layer < edited for edited in window.stack.layers)]

        def last_output(index: int, residuals: torch.Tensor) -> torch.Tensor:
            if index == 0:
                self._entries = {layer: residuals[:, i].clone() for i, layer in enumerate(joinable)}
            return residuals[-1, -1]

        tries = [Continuation(window.ids, edit, window.clean) for edit in (None, *self._removals)]
        outputs = yield from try_continuations(
            engine.runner, self._start, tries, [*joinable, engine.model.last_block], last_output, lambda done: done
        )
        self._intact, *removed = self._log_odds(outputs)
        return [self._intact - each for each in removed]

    def of_controls(self) -> Task[list[list[float]]]:
        """Returns for each word the costs of random directions, each taken from the same cells by the same amounts."""
        engine, tries = self._engine, []
        for removal in self._removals:
            below = [entry for entry in self._entries.items() if entry[0] <= min(removal.directions)]
            for seed in range(CONTROLS):
                random = engine.editor.directions.random(seed).to(engine.model.device)
                control = replace(removal, directions={i: random[i] for i in removal.directions}, is_control=True)
                tries.append(Continuation(self._window.ids, control, self._window.clean, below[-1] if below else None))
        outputs = yield from try_continuations(
            engine.runner, self._start, tries, [engine.model.last_block], lambda _, h: h[-1, 0], lambda done: done
        )
        costs = [self._intact - each for each in self._log_odds(outputs)]
        return [costs[first : first + CONTROLS] for first in range(0, len(costs), CONTROLS)]

    def _removal_of(self, word: RecordedWord) -> _Removal:
        model, window = self._engine.model, self._window
        cells = torch.zeros(model.n_blocks, window.start + len(window.ids))
        for pos, layer in word.cells:
            cells[layer, pos] = 1
        cells = cells.to(model.device)
        directions = {layer: direction.to(model.device) for layer, direction in word.directions.items()}
        return _Removal(window.stack, directions, cells, torch.zeros_like(cells))

    def _log_odds(self, outputs: list[torch.Tensor]) -> list[float]:
        return to_host([log_odds(self._engine.model.logits(torch.stack(outputs)), self._token)])[0].tolist()
