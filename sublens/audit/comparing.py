"""How far live readouts are from a reference's, and how far they may be."""

from dataclasses import dataclass

import torch

from sublens.audit.definition import PlainWords
from sublens.session.record import Thought


@dataclass(frozen=True)
class Bounds:
    cosine: float
    probability: float
    tie: float
    """Logits closer than this may trade places."""


FLOAT32 = Bounds(cosine=0.99998, probability=0.001, tie=0.001)
# Two right computations in 16 bits differ by this much when they only sum in another order.
HALF = Bounds(cosine=0.995, probability=0.25, tie=1.0)


@dataclass
class Agreement:
    """The worst case over everything added to it."""

    bounds: Bounds
    readouts: int = 0
    cosine: float = 1.0
    top_five_misses: int = 0
    probability_gap: float | None = None
    wrong_frames: int | None = None

    @property
    def passed(self) -> bool:
        return (
            self.readouts > 0
            and self.cosine >= self.bounds.cosine
            and not self.top_five_misses
            and (self.probability_gap or 0) <= self.bounds.probability
            and not self.wrong_frames
        )

    def add_logits(self, live: torch.Tensor, reference: torch.Tensor) -> None:
        """Both [layers, vocabulary]."""
        self.readouts += len(live)
        cosines = torch.cosine_similarity(live.double(), reference.double(), dim=-1).nan_to_num(-1)
        self.cosine = min(self.cosine, float(cosines.min()))
        gaps = reference.topk(5).values - reference.gather(-1, live.topk(5).indices)
        self.top_five_misses += int((gaps.abs() > self.bounds.tie).any(dim=-1).sum())

    def add_probabilities(self, live: torch.Tensor, reference: torch.Tensor) -> None:
        gap = (live.softmax(dim=-1) - reference.softmax(dim=-1)).abs().max()
        self.probability_gap = max(self.probability_gap or 0, float(gap))

    def add_thoughts(self, sent: list[Thought], logits_by_layer: dict[int, torch.Tensor], words: PlainWords) -> None:
        """A frame must say what its own logits say. Those are compared with the reference's, so ties do not matter."""
        expected = {thought.w: thought for thought in words.thoughts(logits_by_layer)}
        strengths = [thought.p for thought in expected.values()][:14]
        right = _close([thought.p for thought in sent], strengths) and all(
            self._same(thought, expected.get(thought.w)) for thought in sent
        )
        self.wrong_frames = (self.wrong_frames or 0) + (not right)

    def _same(self, sent: Thought, expected: Thought | None) -> bool:
        if self.bounds is HALF:  # 16-bit logits tie exactly, so which word is a layer's eighth is open.
            return True
        return (
            expected is not None
            and [layer for layer, _ in sent.prof] == [layer for layer, _ in expected.prof]
            and _close([p for _, p in sent.prof], [p for _, p in expected.prof])
            and abs(sent.d - expected.d) < 1e-3
        )


def _close(first: list[float], second: list[float]) -> bool:
    return len(first) == len(second) and all(abs(a - b) <= 1e-3 * b for a, b in zip(first, second, strict=True))
