"""What all events share, and the parts that both a live frame and a later answer are made of."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

LensName = Literal["main", "logit", "second"]
VocabularyName = Literal["english", "words", "tokens"]
Top = list[tuple[str, float]]
"""The ten likeliest entries and their probabilities, strongest first."""


def rounded(probability: float) -> float:
    """Rounds to significant digits and not to decimals, so that a faint word does not read as zero."""
    return float(f"{probability:.5g}")


class Record(BaseModel):
    # Unknown fields are kept, so a file from a later release loses nothing on its way through this one.
    model_config = ConfigDict(extra="allow", allow_inf_nan=False, use_attribute_docstrings=True)

    def to_json(self) -> str:
        return self.model_dump_json(exclude_none=True)


class Thought(Record):
    w: str
    p: float
    """The word's highest probability over layers."""
    d: float
    """Probability-weighted mean of layer / (blocks - 1)."""
    prof: list[tuple[int, float]]
    """Layer and probability, only where the word was among that layer's top eight."""
    score: float | None = None
    """At its likeliest layer: standard deviations above what unrelated text gives. Older files lack it."""
    background: float | None = None
    """The share of unrelated texts in which this lens shows the word too. Absent if it shows it in none."""

    @property
    def layer(self) -> int:
        """Returns the layer at which the word is likeliest."""
        return max(self.prof, key=lambda reading: reading[1])[0]


class Track(Record):
    """A watched concept at one position, with an entry for each layer."""

    p: list[float | None]
    """A phrase has no probability, so its entries are null."""
    rank: list[int]
    """In the whole vocabulary, where 1 is the top. A phrase has the rank that a typical word has at the same score."""
    score: list[float] | None = None
    """Standard deviations above what unrelated text gives. Older files lack it."""
    member: list[int] | None = None
    """For a set: the index in `Spelling.members` of the one with that rank and `p`. `score` is the highest of any."""


class Member(Record):
    """A word or phrase of a set. Its fields mean what they do in a `Spelling`."""

    word: str
    tracked: list[str]
    phrase: list[str] | None = None


class Spelling(Record):
    """Which tokens stand for a concept. White space and bytes in them are made visible."""

    word: str
    """The concept as it was typed. A set is written `name={member, member}`."""
    tracked: list[str]
    """Each reading is that of the likeliest of these. A phrase and a set have none."""
    phrase: list[str] | None = None
    """The tokens of a concept that no single token spells. It is read as a whole."""
    members: list[Member] | None = None
    """For a set: each of its words and phrases."""
    split: list[str] | None = None
    """Only in older files: the tokens of a word of which just the start was tracked."""

    def member(self, index: int) -> str | None:
        """Names the member of a set that a track points to."""
        return self.members[index].word if self.members and 0 <= index < len(self.members) else None


class Intervention(Record):
    """An edit of the residual stream. In a `user` event, every default has been filled in."""

    op: Literal["swap", "steer", "ablate", "mix"]
    word: str
    """A concept: a word, a phrase or a set. With `top` or `vector`, it is only a label."""
    to: str | None = None
    """For a swap: the concept that takes its place. For a mix: the token whose share of the embedding is `strength`."""
    top: int | None = None
    """For an ablation: remove this many of the strongest lens directions at each position and layer."""
    vector: list[list[float]] | None = Field(default=None, fail_fast=True)
    """A direction in place of the word's: one row for all layers, or one for each of `layers`."""
    to_vector: list[list[float]] | None = Field(default=None, fail_fast=True)
    """The same for `to`."""
    both_ways: bool | None = None
    """For a swap: whether `to` also turns into `word`. A recorded swap that lacks this field ran both ways."""
    strength: float | None = None
    layers: list[int] | None = Field(default=None, fail_fast=True)
    """The blocks whose output is edited. By default, `hello.band`."""
    at: str | None = None
    """In a request: the place to edit, such as `reply`, `user` or a piece of text. It is recorded as positions."""
    from_pos: int | None = None
    """The first position that is edited, by default 1. Negative ones count from the end of the prompt."""
    to_pos: int | None = None
    """The last one. By default the edit never ends."""
    tokens: list[str] | None = Field(default=None, fail_fast=True)
    """Set by the server: the tokens, phrases or sets whose directions stand for `word` and `to`."""

    def as_recorded(self) -> "Intervention":
        """Reads this as the record of a turn that has run, in which a swap that does not say ran both ways."""
        return self.model_copy(update={"both_ways": True}) if self.op == "swap" and self.both_ways is None else self
