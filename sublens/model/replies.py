"""Separates a reply's reasoning from its answer, both as it is written and when it comes back as history."""

import codecs
import hashlib
import json
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from sublens.model.vocabulary import Vocabulary
from sublens.protocol.events import Message, Settings
from sublens.protocol.reasoning import Kind, parts_of, split_reasoning, text_of

if TYPE_CHECKING:
    from sublens.model.chat import Prompt

_REMEMBERED_REPLIES = 10_000


class Reply:
    """Gathers a reply's text token by token, and knows when it must end."""

    def __init__(self, vocabulary: Vocabulary, prompt: "Prompt", stop: Sequence[str] = ()) -> None:
        self._vocabulary = vocabulary
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._raw = prompt.raw
        self._lead_in = "".join(prompt.pieces[max(prompt.message.stop, prompt.turn_start) : prompt.reply_start])
        self._stop_strings = stop
        self._given = 0  # The characters of the answer that were prefilled, in which no stop string counts.
        self._opens_text = not prompt.raw and not prompt.holds_back_space
        self.stop: str | None = None
        """The stop string that the answer has reached."""
        self._n_tokens = self._n_answer_tokens = 0
        self.text = ""

    def add(self, id_: int, given: str | None = None) -> dict[str, Any]:
        """Takes the next token and returns the fields that describe it in its frame.

        A character belongs to the token that finishes it. A prefill's token comes with its text, and uses up no room.
        """
        vocabulary, start = self._vocabulary, len(self.text)
        piece = given
        if piece is None:
            spelled = vocabulary.opening_bytes_of if self._opens_text else vocabulary.bytes_of
            piece = self._utf8.decode(spelled(id_))
        self.text += piece
        self._opens_text = False
        kind = "answer" if self._raw else self._kind_from(start)
        if given is None:
            self._n_tokens += 1
            self._n_answer_tokens += kind == "answer"
        if self._stop_strings:
            self._look_for_stop(is_given=given is not None)
        return {
            "out": piece,
            "bytes": vocabulary.partial_bytes(id_),
            "template": id_ in vocabulary.markers or kind is None or None,
            "reasoning": kind == "reasoning" or None,
            "prefilled": given is not None or None,
        }

    def has_room(self, settings: Settings) -> bool:
        """Returns whether the settings allow another token."""
        most = settings.max_tokens + (settings.reasoning_tokens or 0)
        return not self.stop and self._n_answer_tokens < settings.max_tokens and self._n_tokens < most

    @property
    def answer(self) -> str:
        whole = self.text if self._raw else text_of("answer", self.text, self._lead_in)
        return whole[: whole.index(self.stop, self._given)] if self.stop else whole

    @property
    def reasoning(self) -> str:
        return "" if self._raw else text_of("reasoning", self.text, self._lead_in)

    def _look_for_stop(self, *, is_given: bool) -> None:
        answer = self.answer
        if is_given:
            self._given = len(answer)
        found = {string: start for string in self._stop_strings if (start := answer.find(string, self._given)) >= 0}
        self.stop = min(found, key=found.__getitem__, default=None)

    def _kind_from(self, start: int) -> Kind | None:
        """Says what the text from this character on belongs to. None means markup."""
        for part in reversed(parts_of(self.text, self._lead_in)):
            # A token that adds no character yet belongs to the part that is still open.
            if max(part.start, start) < part.end or start == part.end == len(self.text):
                return part.kind
        return None


class History:
    """Tells the reasoning from the answer in the replies that clients send back."""

    def __init__(self, template: str) -> None:
        self._template = template
        self._unanswered: dict[bytes, None] = {}

    def note(self, message: str, reply: str, answer: str) -> None:
        """Remembers a reply that has no answer, although its text alone looks like one.

        That happens when the template opened the reasoning and the reply ended before closing it.
        """
        key = _digest(message, reply)
        self._unanswered.pop(key, None)
        if not answer and text_of("answer", reply, lead_in=""):
            self._unanswered[key] = None
            if len(self._unanswered) > _REMEMBERED_REPLIES:
                del self._unanswered[next(iter(self._unanswered))]

    def separated(self, messages: list[Message]) -> list[Message]:
        """Returns the messages with the content of every reply reduced to its answer, and the rest as `reasoning`."""
        return [self._separated(*pair) for pair in pairwise([Message(role="user", content=""), *messages])]

    def _separated(self, previous: Message, message: Message) -> Message:
        if message.role != "assistant":
            return message
        reasoning, answer = split_reasoning(message.content, self._template)
        if self._unanswered and _digest(previous.content, message.content) in self._unanswered:
            reasoning, answer = message.content, ""
        if answer == message.content:
            return message
        return message.model_copy(update={"content": answer, "reasoning": message.reasoning or reasoning or None})


def _digest(message: str, reply: str) -> bytes:
    return hashlib.sha256(json.dumps([message, reply.strip()]).encode()).digest()
