"""Defines the questions that a client may ask about a finished turn."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sublens.protocol.checks import EDITS_ADVICE, Interventions, Name, Position, Strict, Word, Words
from sublens.protocol.record import LensName, VocabularyName

MAX_CONTROLS = 64
MAX_REMOVALS = 16
MAX_PARTS = 25


class Source(Strict):
    """All that it takes to compute a turn again."""

    _advice = EDITS_ADVICE

    ids: list[Position] = Field(min_length=1, fail_fast=True)
    """`user.before`, then each frame's `id`."""
    start: Position
    """The position of the first frame."""
    reply: Position
    """The position of the reply's first token, or the number of ids if there is none."""
    message: Position | None = None
    """The position of the first token that is not the template's."""
    interventions: Interventions | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.start < self.reply <= len(self.ids):
            raise ValueError('"start" must be less than "reply", and that at most the number of ids')
        return self


class _Question(Strict):
    ask: Name | None = None
    """Any name. It comes back on this question's `status`, `answered` and `error` events."""


class _AboutTurn(_Question):
    _advice = dict.fromkeys(("edits", "interventions"), 'A turn keeps its own edits. Send others in a "chat" request')

    turn: Name
    source: Source | None = None
    """Needed for a turn that this server did not run, or has forgotten."""


class _ThroughLens(_AboutTurn):
    lens: LensName = "main"
    layers: (
        Literal["shown", "all"] | Annotated[list[Position], Field(min_length=1, max_length=1000, fail_fast=True)]
    ) = "shown"
    from_pos: Position | None = None
    to_pos: Position | None = None


class AskRead(_ThroughLens):
    """Answered by `reading` events."""

    type: Literal["read"] = "read"
    vocabulary: VocabularyName = "english"


class AskWatch(_ThroughLens):
    """Answered by `watched` events."""

    type: Literal["watch"] = "watch"
    words: Words
    """With none, the turn is only made ready, so that the first word is answered at once."""


class AskEffect(_AboutTurn):
    """Answered by an `effect` event. The turn must have interventions."""

    type: Literal["effect"] = "effect"
    pos: Position | None = None
    """By default, the first from the prompt's end at which the edits move an answer or change the likeliest token."""
    answers: Words | None = None
    """Measured beside the likeliest token of each run."""
    controls: int = Field(default=5, ge=1, le=MAX_CONTROLS)


class AskSweep(_AboutTurn):
    """Answered by `sweep` events, each of which holds all that the one before did."""

    _advice = EDITS_ADVICE

    type: Literal["sweep"] = "sweep"
    answer: Word
    interventions: Interventions | None = None
    """By default the turn's own."""
    pos: Position | None = None
    """The position whose next token is measured. By default the prompt's last."""
    from_pos: Position | None = None
    """The first position to edit. By default the message's first, but at most 63 before `pos`."""
    width: int | None = Field(default=None, ge=1)
    """Layers in a band."""


class AskWhy(_AboutTurn):
    """Answered by `why` events. The first has the estimates, and each later one adds measured removals."""

    type: Literal["why"] = "why"
    pos: Position | None = None
    """The position whose next token is explained. By default the prompt's last, which gives the reply's first token."""
    removals: int = Field(default=5, ge=0, le=MAX_REMOVALS)
    """How many of the strongest words are really removed."""
    vocabulary: VocabularyName = "english"


class _AboutCell(_AboutTurn):
    pos: Position
    layer: Position
    lens: LensName = "main"


class AskDecompose(_AboutCell):
    """Answered by a `decomposition` event."""

    type: Literal["decompose"] = "decompose"
    k: int = Field(default=10, ge=1, le=MAX_PARTS)
    """The most words."""


class AskComplete(_AboutCell):
    """Answered by a `completions` event."""

    type: Literal["complete"] = "complete"
    word: Word
    """A fragment or a first word from this cell's readout."""


class AskTerrain(_Question):
    """Answered by a `terrain` event, once the map is built."""

    type: Literal["terrain"] = "terrain"


AskAboutTurn = AskRead | AskWatch | AskEffect | AskSweep | AskWhy | AskDecompose | AskComplete
Ask = AskAboutTurn | AskTerrain
