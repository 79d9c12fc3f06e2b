"""Defines the messages of the socket `/recordings`, on which a page lists and follows the endpoint's conversations.

Besides these, that socket carries the ordinary session events of the conversation that is being followed.
"""

from typing import Literal

from sublens.protocol.checks import Name, Strict
from sublens.protocol.record import Record


class ConversationInfo(Record):
    """Describes one recorded conversation."""

    id: str
    title: str
    """The start of the user's first message."""
    started: float
    """In seconds since 1970, as is `updated`."""
    updated: float
    """When a turn last began or ended."""
    turns: int
    running: bool
    """Whether a reply is being written now."""
    file: str | None = None
    """The name of its session file in the folder, once that exists."""
    problem: str | None = None
    """Why its latest turns are not yet saved."""


class Conversations(Record):
    """Is sent first with the recent conversations, and again whenever some begin or change, with only those."""

    type: Literal["conversations"] = "conversations"
    recording: bool
    """Whether the server runs with `--record`. If it does not, it closes the socket after this message."""
    conversations: list[ConversationInfo]
    """The most recently updated comes first."""


class Follow(Strict):
    """Asks for one conversation's events, in place of those that were being followed."""

    type: Literal["follow"] = "follow"
    conversation: Name | None = None
    """Its `id`. With none, the socket follows no conversation."""


class Following(Record):
    """Answers `follow`. Every later session event belongs to this conversation: `hello`, then each turn in order."""

    type: Literal["following"] = "following"
    conversation: str | None = None
