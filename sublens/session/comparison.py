"""Two runs of one turn with different edits: where they part, and the words that each has more of."""

from collections import defaultdict
from itertools import zip_longest
from typing import NamedTuple

from sublens.session.turns import RecordedTurn


class WordShift(NamedTuple):
    """A word's probabilities in each run, summed over the tokens that the two share."""

    word: str
    baseline: float
    edited: float
    change: float


def parting(baseline: RecordedTurn, edited: RecordedTurn) -> int | None:
    """The first position at which they have different tokens, or at which only one has ended of its own accord."""
    for one, other in zip_longest(baseline.frames, edited.frames):
        if one is None or other is None:
            shorter, frame = (baseline, other) if one is None else (edited, one)
            return frame.pos if shorter.done and shorter.done.reason == "stop" else None
        if one.id != other.id:
            return one.pos
    return None


def word_shifts(baseline: RecordedTurn, edited: RecordedTurn) -> list[WordShift]:
    """From the greatest gain to the greatest loss. Past the parting the text differs, so that is left out."""
    totals: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for frames in list(zip(baseline.frames, edited.frames, strict=False))[baseline.message_start :]:
        if frames[0].id != frames[1].id:
            break
        for run, frame in enumerate(frames):
            for thought in frame.thoughts:
                totals[thought.w][run] += thought.p
    shifts = (WordShift(word, before, after, after - before) for word, (before, after) in totals.items())
    return sorted(shifts, key=lambda shift: -shift.change)
