"""Runs the same tokens under several edits at once. Below its first layer a trial shares the clean run."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from sublens.asking.work import Work
from sublens.editing.edits import checked
from sublens.model.cache import Context
from sublens.model.shift import BlockEdit
from sublens.workbench import Workbench


class Trial(NamedTuple):
    first_layer: int
    edit: BlockEdit
    reach: int
    """How many tokens, from the first, `edit` is given."""


def run_trials(bench: Workbench, context: Context, ids: list[int], trials: Sequence[Trial]) -> Work[torch.Tensor]:
    """Each trial's last output if these ids followed the context, [trials, d_model]."""
    order = sorted(range(len(trials)), key=lambda index: trials[index].first_layer)
    at_once = max(bench.pacing.batch_tokens // len(ids), 1)
    outputs: dict[int, torch.Tensor] = {}
    for first in range(0, len(order), at_once):
        group = order[first : first + at_once]
        found = _branching_pass(bench, context, ids, [trials[index] for index in group])
        outputs |= dict(zip(group, checked(found), strict=True))
        yield None
    return torch.stack([outputs[index] for index in range(len(trials))])


def _branching_pass(bench: Workbench, context: Context, ids: list[int], trials: Sequence[Trial]) -> torch.Tensor:
    """Trials come by their first layer. Those that have not yet begun share one row, the last."""
    # A block that borrows an earlier one's keys needs as many rows of them as it has itself.
    can_grow = not getattr(bench.model.config, "num_kv_shared_layers", 0)
    rows = [
        min(1 + sum(trial.first_layer < block for trial in trials), len(trials)) if can_grow else len(trials)
        for block in range(bench.model.n_blocks)
    ]
    rows_after = [*rows[1:], len(trials)]

    def branch(layer: int, residuals: torch.Tensor) -> torch.Tensor:
        residuals = torch.cat([residuals, residuals[-1:].expand(rows_after[layer] - len(residuals), -1, -1)])
        for row, (first_layer, edit, reach) in enumerate(trials):
            if first_layer <= layer:
                residuals[row : row + 1, :reach] = edit(layer, residuals[row : row + 1, :reach])
        return residuals

    return context.continuations(torch.tensor([ids] * rows[0]), [bench.last_block], branch, rows)[:, -1, 0]
