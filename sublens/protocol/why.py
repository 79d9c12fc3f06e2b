"""The event that says which words of the readout helped or hindered one token, and its rows in a table."""

from collections.abc import Iterator
from typing import Literal

from sublens.protocol.record import Record

WHY = ("word", "estimate", "measured", "pos", "layer", "said", "random_min", "random_max", "token")


class Cause(Record):
    """One word's part in a token. Amounts are nats of the token's log-odds, and are positive if the word helped."""

    word: str
    token: str
    """The token whose direction stands for the word, written as an edit takes it."""
    said: bool
    """Whether the word is in the text up to here, or is or starts with the token that is explained."""
    estimate: float
    """What the gradient says that removing the word from `cells` would cost."""
    pos: int
    layer: int
    """With `pos`, the cell that has the largest part of the estimate."""
    cells: list[tuple[int, int, float]]
    """The position, layer and estimate of each place where the word was recorded."""
    measured: float | None = None
    """What removing it from those cells did cost. Absent if that was not tried, or has not been yet."""
    random: list[float] | None = None
    """The same for random directions, each removed by as much and at the same cells."""


class Why(Record):
    """The words behind the token that follows `pos`, most helpful first."""

    type: Literal["why"] = "why"
    turn: str
    pos: int
    token: str
    """The token that is explained, with its white space made visible."""
    p: float
    """Its probability, which is not rounded, so that its log-odds follow from it."""
    causes: list[Cause]
    notes: list[str] | None = None
    """What the estimate leaves out, in plain words."""


def cause_rows(why: Why) -> Iterator[dict[str, str | int | float | None]]:
    """Yields a row of the columns `WHY` for each word."""
    for cause in why.causes:
        spread = {"random_min": min(cause.random), "random_max": max(cause.random)} if cause.random else {}
        yield cause.model_dump(include=set(WHY)) | spread
