"""The events that answer a question about a finished turn. Sessions keep them, so that they replay with no model."""

from typing import Literal

from sublens.protocol.record import Intervention, LensName, Record, Spelling, Thought, Top, Track, VocabularyName
from sublens.protocol.why import Why

Verdict = Literal["specific", "unspecific", "damaged", "none"]


class ReadRow(Record):
    pos: int
    thoughts: list[Thought]
    tokens: dict[str, str] | None = None
    """The likeliest token of a word in `thoughts` or `cells`, where an edit of the bare word would choose another."""
    cells: list[Top]
    """For each layer."""
    next: Top
    """The model's own next token."""


class Reading(Record):
    """Some of a turn's positions, read again. A long turn comes as several of these."""

    type: Literal["reading"] = "reading"
    turn: str
    lens: LensName
    vocabulary: VocabularyName
    layers: list[int]
    rows: list[ReadRow]


class WatchRow(Record):
    pos: int
    watch: dict[str, Track]


class Watched(Record):
    """Words at some of a turn's positions. A long turn comes as several of these."""

    type: Literal["watched"] = "watched"
    turn: str
    lens: LensName
    layers: list[int]
    spellings: list[Spelling]
    rows: list[WatchRow]


class AnswerEffect(Record):
    """One answer's probability as the next token."""

    spelling: Spelling
    clean: float
    edited: float
    controls: list[float]
    """Under each random edit of equal norm."""


class LossIncrease(Record):
    """The model's loss on an unrelated passage, in nats a token."""

    clean: float
    edited: float


class Effect(Record):
    """What a turn's edits did to the token that follows `pos`."""

    type: Literal["effect"] = "effect"
    turn: str
    pos: int
    answers: list[AnswerEffect]
    named: int | None = None
    """How many of the answers, from the first, were asked for. If any were, the verdict is about those alone."""
    searched: bool | None = None
    """Whether `pos` was found by searching the reply, and not given in the question."""
    clean: Top
    edited: Top
    controls: list[Top]
    controls_elsewhere: list[float] | None = None
    """If `pos` was searched for among several: each control's largest move at the others, in nats of log-odds."""
    damage: LossIncrease
    verdict: Verdict
    message: str
    """The verdict in a sentence, with its numbers."""


class Sweep(Record):
    """An answer's probability after `pos`, with the edits confined to one band of layers at one position."""

    type: Literal["sweep"] = "sweep"
    turn: str
    pos: int
    interventions: list[Intervention]
    answer: Spelling
    clean: float
    """With no edit."""
    bands: list[list[int]]
    positions: list[int]
    """Those that were finished, if the sweep was cancelled."""
    p: list[list[float]]
    """For each position, for each band."""
    whole: list[float]
    """For each position, with the edits on all their own layers."""


class Part(Record):
    """One of the words whose directions add up to a state."""

    word: str
    token: str
    """With its white space made visible."""
    coefficient: float
    """The length that the state has along this word's unit direction, in the sum."""


class Decomposition(Record):
    """The few words whose directions come nearest to adding up to the state at one cell, largest first."""

    type: Literal["decomposition"] = "decomposition"
    turn: str
    lens: LensName
    pos: int
    layer: int
    k: int
    """The most words that were allowed."""
    parts: list[Part]
    explained: float
    """The share of the state's squared length that they explain."""
    random: float
    """The same for as many directions of a random dictionary of the same size."""


class Completion(Record):
    """A whole word or phrase, with its own score and rank at the cell."""

    text: str
    score: float
    rank: int


class Completions(Record):
    """The words and phrases that a fragment or first word in one cell may stand for, highest score first."""

    type: Literal["completions"] = "completions"
    turn: str
    lens: LensName
    pos: int
    layer: int
    word: str
    candidates: list[Completion]


Answer = Reading | Watched | Effect | Sweep | Why | Decomposition | Completions
"""Any result of a question about a turn."""


class Answered(Record):
    """Closes a question. Never saved in a session."""

    type: Literal["answered"] = "answered"
    ask: str | None = None
    reason: Literal["complete", "cancelled", "pending"]
    """`pending`: the work goes on in the background, so ask again."""
