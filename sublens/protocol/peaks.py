"""Finds where a watched word is at its strongest under a lens, and where it ignites."""

from collections.abc import Iterable
from typing import NamedTuple

IGNITION_RANK = 10


class CellReading(NamedTuple):
    """Holds a concept's reading at one position and layer. A phrase has no probability, and older files no score."""

    pos: int
    layer: int
    p: float | None
    rank: int
    score: float | None = None


class Peak(NamedTuple):
    """Says where a word is strongest, and where it first ranks among the top ten."""

    best_rank: int
    best_p: float | None
    """The highest probability, which is at `peak_layer` and `peak_pos`. A phrase has none, and peaks by its score."""
    best_layer: int
    """Where the rank is best. Of equal ranks, the one with the higher probability, or else score."""
    best_pos: int
    peak_layer: int
    peak_pos: int
    ignition_layer: int | None
    """The first layer at which the rank is 10 or better at any position."""
    ignition_pos: int | None
    """The first position at which it is so at any layer."""
    score: float | None = None
    """The highest score."""


def peak_of(readings: Iterable[CellReading], output_layer: int | None = None) -> Peak:
    """Sums up a word's readings.

    `output_layer` is the model's last block, which gives the model's own output and no reading of the lens. A word
    never ignites there, and is at its best there only if no other layer was read.
    """
    every = sorted(readings, key=lambda cell: (cell.pos, cell.layer))
    through_lens = [cell for cell in every if cell.layer != output_layer]
    ordered = through_lens or every
    by_score = any(cell.p is None for cell in ordered)

    def height(cell: CellReading) -> float:
        return (cell.score if by_score else cell.p) or 0

    best = min(ordered, key=lambda cell: (cell.rank, -height(cell)))
    peak = max(ordered, key=height)
    ignited = [cell for cell in through_lens if cell.rank <= IGNITION_RANK]
    return Peak(
        best_rank=best.rank,
        best_p=peak.p,
        best_layer=best.layer,
        best_pos=best.pos,
        peak_layer=peak.layer,
        peak_pos=peak.pos,
        ignition_layer=min((cell.layer for cell in ignited), default=None),
        ignition_pos=min((cell.pos for cell in ignited), default=None),
        score=max((cell.score for cell in ordered if cell.score is not None), default=None),
    )
