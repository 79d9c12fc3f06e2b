"""Recognises which earlier turn a request continues or branches from, for clients that only send their messages."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Generic, TypeVar

from cachetools import LRUCache

from sublens.protocol.events import Message

T = TypeVar("T")

MAX_KEYS = 15_000  # Most turns take three.
_TELLING_CHARACTERS = 40  # Unrelated conversations share shorter replies, such as "Yes."


class Continuations(Generic[T]):
    """Remembers recent turns by digests of their messages, and keeps none of the text."""

    def __init__(self) -> None:
        self._turns: LRUCache[bytes, T] = LRUCache(MAX_KEYS)

    def remember_request(self, messages: list[Message], turn: T) -> None:
        """Notes a turn that has begun. A client that stops its reply or edits it still repeats these messages."""
        *_, whole = _prefix_digests(messages)
        self._turns[b"request" + whole] = turn

    def remember_reply(self, messages: list[Message], reply: Message, turn: T) -> None:
        """Notes a finished turn, under one of the forms in which a client may send its reply back."""
        *_, whole = _prefix_digests([*messages, reply])
        self._turns[b"reply" + whole] = turn
        if len("".join(reply.texts())) >= _TELLING_CHARACTERS:
            self._turns[b"exchange" + _exchange_digest(messages[-1], reply)] = turn

    def find(self, messages: list[Message]) -> tuple[T | None, bool]:
        """Returns the latest known turn among these messages, and whether they follow it directly and unchanged."""
        digests = list(_prefix_digests(messages))
        replies = [index for index, message in enumerate(messages) if index and message.role == "assistant"]
        for index in reversed(replies):
            if turn := self._turns.get(b"reply" + digests[index]):
                return turn, index == replies[-1]
            # Clients drop old messages to fit the context, and put the time of day in the system prompt.
            exchange = _exchange_digest(messages[index - 1], messages[index])
            if turn := self._turns.get(b"exchange" + exchange) or self._turns.get(b"request" + digests[index - 1]):
                return turn, False
        return None, False


def _prefix_digests(messages: list[Message]) -> Iterator[bytes]:
    """Yields, for each message, a digest of all up to it. What clients drop or write anew is left out."""
    running = hashlib.blake2b(digest_size=16)
    for message in messages:
        calls = [(call.name, _normalised(call.arguments)) for call in message.tool_calls or []]
        running.update(json.dumps([message.role, message.content.strip(), calls]).encode())
        yield running.digest()


def _exchange_digest(message: Message, reply: Message) -> bytes:
    return list(_prefix_digests([message, reply]))[-1]


def _normalised(arguments: str) -> str:
    with suppress(ValueError, RecursionError):
        return json.dumps(json.loads(arguments), sort_keys=True)
    return arguments
