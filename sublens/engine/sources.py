"""Supplies a sequence's tokens, which are forced, as a prompt's are, or sampled from the model's own logits."""

import math
import random
from collections.abc import Callable, Iterable, Iterator

import torch

from sublens.engine.runner import Layers, Row, Runner
from sublens.engine.scheduler import Task
from sublens.engine.sequence import Sequence
from sublens.engine.topk import top_tokens
from sublens.protocol.record import Record

_FIRST_CANDIDATES = 64


def forced(ids: list[int], chunks: Iterable[range]) -> Iterator[list[int]]:
    """Yields given tokens, a chunk for each step."""
    return (ids[chunk.start : chunk.stop] for chunk in chunks)


def forward(runner: Runner, sequence: Sequence, ids: list[int], layers: Layers) -> Task[torch.Tensor]:
    """Appends forced tokens to a sequence, and returns the residuals at them, [tokens, layers, d_model]."""
    found = []
    for chunk in forced(ids, runner.chunks(0, len(ids))):
        yield [row := Row(sequence, chunk, layers)]
        found.append(row.residuals)
    return torch.cat(found)


def prefill(
    runner: Runner, sequence: Sequence, ids: list[int], report: Callable[[float], Record] | None = None
) -> Task[None]:
    """Computes those of the ids that a sequence lacks. `report` makes an event of the share that is done."""
    first = len(sequence.ids)
    for chunk in forced(ids, runner.chunks(first, len(ids))):
        yield [Row(sequence, chunk, [runner.model.last_block])]
        if report and len(sequence.ids) < len(ids):
            yield report((len(sequence.ids) - first) / (len(ids) - first))
    sequence.snapshot()


class Sampled:
    """Yields the model's own tokens one at a time, until it stops or `has_room` says no.

    Each token is chosen on the device, as part of the readout of the position before it, which sets `next_id`.
    """

    def __init__(
        self, temperature: float, top_p: float, seed: int, stop_ids: set[int], has_room: Callable[[], bool]
    ) -> None:
        # Float32 holds no temperature outside this range, and none there would choose differently.
        self._temperature = temperature and min(max(temperature, 1e-30), 1e30)
        self._top_p = top_p
        self._random = random.Random(seed)
        self._stop_ids = stop_ids
        self._has_room = has_room
        self.first_among: list[int] | None = None
        """The only ids that the first token may have."""
        self.next_id = 0
        self.stopped = False

    def __iter__(self) -> Iterator[list[int]]:
        while self._has_room() and not self.stopped:
            self.stopped = self.next_id in self._stop_ids
            if not self.stopped:
                yield [self.next_id]

    def draw(self) -> torch.Tensor:
        """Returns a token's random number. It comes from Python, so that a seed means the same on every device."""
        return torch.tensor([self._random.random()])

    def choose(self, log_probabilities: torch.Tensor, draw: torch.Tensor) -> torch.Tensor:
        """Returns the id [1] that a draw picks from [vocabulary], or NaN if that is no distribution."""
        if self.first_among is not None:
            allowed, self.first_among = torch.tensor(self.first_among).to(log_probabilities.device), None
            barred = torch.full_like(log_probabilities, -math.inf)
            log_probabilities = log_probabilities + barred.index_fill(0, allowed, 0)
        highest, chosen = log_probabilities.max(dim=0, keepdim=True)
        if self._temperature:
            probabilities = torch.softmax((log_probabilities - highest) / self._temperature, dim=0)
            ids = None
            if self._top_p < 1:
                probabilities, ids = self._nucleus(log_probabilities, probabilities)
            running = probabilities.cumsum(dim=0)
            # The draw stays under the total, so that it never lands on a token of probability 0.
            bound = draw.clamp(max=1 - 2**-23) * running[-1:]
            chosen = torch.searchsorted(running, bound, right=True).clamp(max=len(running) - 1)
            chosen = chosen if ids is None else ids.gather(0, chosen)
        return torch.where(highest.isfinite(), chosen, math.nan)

    def _nucleus(self, scores: torch.Tensor, probabilities: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the likeliest tokens' probabilities and ids, with 0 for all past the fewest that reach `top_p`.

        Those are usually few, so the CPU seldom sorts the vocabulary. An accelerator sorts it rather than ask the host.
        """
        count = _FIRST_CANDIDATES if scores.is_cpu else len(scores)
        while True:
            _, ids = top_tokens(scores, count)
            top = probabilities.gather(0, ids)
            running = top.cumsum(dim=0)
            if len(ids) == len(scores) or running[-1] >= self._top_p:
                return top * (running - top < self._top_p), ids
            count *= 16
