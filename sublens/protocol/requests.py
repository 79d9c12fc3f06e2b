"""Defines the request for a turn, and reads any request from a socket's message."""

import json
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError, model_validator

from sublens.common.errors import SublensError
from sublens.protocol.checks import (
    EDITS_ADVICE,
    Interventions,
    Name,
    Strict,
    Words,
    describe_problems,
    refuse_unknown_fields,
)
from sublens.protocol.events import Message, Tool, Written
from sublens.protocol.questions import Ask
from sublens.protocol.record import VocabularyName

MAX_REQUEST_BYTES = 4 * 2**20
MAX_CONVERSATION_CHARACTERS = 1_000_000  # Counting tokens takes time, and every socket waits for it.
MAX_SEED = 2**53 - 1  # The largest integer that survives JavaScript.
MAX_STOP_STRINGS = 16
REASONING_TOKENS = 8192

_ONLY_THE_ANSWER = 'Send back only the answer, as "content"'
_MESSAGE_ADVICE = dict.fromkeys(("reasoning_content", "thinking"), _ONLY_THE_ANSWER)
_WRITTEN_FIELDS = [name for name in Message.model_fields if name not in ("role", "content")]

StopString = Annotated[str, Field(min_length=1, max_length=1000)]


def _check_message(message: Message) -> Message:
    refuse_unknown_fields(message, "a message", _MESSAGE_ADVICE)
    for call in message.tool_calls or []:
        refuse_unknown_fields(call, "a tool call", {})
    if message.role != "assistant" and (message.reasoning or message.tool_calls):
        raise ValueError('only an assistant\'s message takes "reasoning" and "tool_calls"')
    return message


def _check_typed_chat(messages: list[Message]) -> None:
    """Refuses what only a written conversation may hold."""
    for index, message in enumerate(messages):
        if name := next((name for name in _WRITTEN_FIELDS if getattr(message, name) is not None), None):
            raise ValueError(f'messages.{index}: "{name}" needs "written". {_ONLY_THE_ANSWER}')
        if message.role == "tool":
            raise ValueError(f'messages.{index}: the role "tool" needs "written"')
    if not messages or messages[-1].role != "user":
        raise ValueError('"messages" must end with a message from the user')
    if any(message.role == "system" for message in messages[1:]):
        raise ValueError("a system message must come first")


class Chat(Strict):
    _advice = EDITS_ADVICE | {
        "system": 'A system prompt goes first in "messages", as {"role": "system", "content": ...}',
        "history": 'Earlier turns go in "messages"',
        "raw": 'Raw text goes in "prompt", in place of "messages"',
    }

    type: Literal["chat"] = "chat"
    messages: list[Annotated[Message, AfterValidator(_check_message)]] | None = Field(default=None, fail_fast=True)
    """The whole conversation, ending with the user's newest message. A system prompt goes first."""
    prompt: str | None = None
    """Raw text in place of `messages`."""
    file: str | None = None
    """The text of a file of conversations, in place of `messages`. By default its conversation is read whole."""
    line: int | None = Field(default=None, ge=1)
    """Which conversation of `file` is meant, if it holds several."""
    written: Written | None = None
    """Lets `messages` hold any roles in any order. `read` gives a frame for every token, and no reply."""
    tools: list[Tool] | None = Field(default=None, fail_fast=True)
    """The functions that a written conversation offers the model."""
    prefill: str | None = None
    """The start of the answer. If it starts with `<think>`, it is the start of the reasoning."""
    stop: list[StopString] | None = Field(default=None, max_length=MAX_STOP_STRINGS, fail_fast=True)
    """The reply ends once its answer holds any of these."""
    readout: bool = True
    """If false, the lens does no work and frames have no words. The turn can still be asked about."""
    max_tokens: int = Field(default=220, ge=0)
    """The most tokens in the reply. If it is left out, the answer gets 220, and reasoning has room of its own."""
    temperature: float = Field(default=0.8, ge=0)
    top_p: float = Field(default=0.95, gt=0, le=1)
    seed: int | None = Field(default=None, ge=0, le=MAX_SEED)
    thinking: bool = False
    parent: Name | None = None
    """The turn that this one follows. If absent, the server looks among the turns of this socket."""
    watch: Words | None = None
    vocabulary: VocabularyName = "english"
    grid: bool = False
    """Whether frames carry `cells` and `next`."""
    interventions: Interventions | None = None
    """They apply in order, to the whole conversation. Send them again to keep them in force."""
    baseline: Name | None = None
    """The turn that this one reruns with other edits. It is only recorded."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if [self.messages, self.prompt, self.file].count(None) != 2:
            raise ValueError('send either "messages" or "prompt"' + ' or "file"' * (self.file is not None))
        if self.line is not None and self.file is None:
            raise ValueError('"line" chooses a conversation of "file"')
        if self.prompt is not None and (self.written or self.prefill):
            raise ValueError('raw text takes neither "written" nor "prefill". Write all of it into the text')
        if self.messages is not None and not self.written:
            _check_typed_chat(self.messages)
        if self.messages == []:
            raise ValueError('"messages" is empty')
        if self.tools and not (self.written and self.messages):
            raise ValueError('"tools" needs "messages" and "written"')
        if self.written == "read" and self.prefill:
            raise ValueError('a conversation that is only read has no reply for "prefill" to start')
        if not self.readout and (self.watch or self.grid):
            raise ValueError('"watch" and "grid" need the readout')
        texts = [self.prompt, self.prefill, json.dumps(self.tools, default=str) if self.tools else ""]
        texts += [text for message in self.messages or [] for text in message.texts()]
        length = sum(map(len, filter(None, texts)))
        if length > MAX_CONVERSATION_CHARACTERS:
            raise ValueError(
                f"the conversation has {length:,} characters, and the limit is {MAX_CONVERSATION_CHARACTERS:,}. "
                "Shorten the message or start a new chat"
            )
        return self

    def reasoning_tokens(self, room: int) -> int | None:
        """Returns how many tokens reasoning may take beyond `max_tokens`, if the context has this much room left."""
        if self.messages is None or self.written == "read" or "max_tokens" in self.model_fields_set:
            return None
        return max(0, min(REASONING_TOKENS, room - self.max_tokens))

    @property
    def first_own(self) -> int:
        """Returns the index of the first message that belongs to this turn and not to its history."""
        messages = self.messages or []
        if not self.written:
            return max(len(messages) - 1, 0)
        replies = [index + 1 for index, message in enumerate(messages) if message.role == "assistant"]
        return replies[-1] if replies and self.written == "reply" else 0

    @property
    def text(self) -> str:
        """Returns what the user has just written, or else the turn's last message."""
        own = (self.messages or [])[self.first_own :]
        otherwise = own[-1].content if own else self.prompt or ""
        return next((message.content for message in own if message.role == "user"), otherwise)

    @property
    def system(self) -> str | None:
        return self.messages[0].content if self.messages and self.messages[0].role == "system" else None

    @property
    def history(self) -> list[Message]:
        """Returns the earlier turns, without the system prompt."""
        return (self.messages or [])[self.system is not None : self.first_own]

    @property
    def thinks(self) -> bool:
        """Says whether the template's thinking mode is wanted, as it is for reading messages that have reasoning."""
        return self.thinking or (self.written == "read" and any(message.reasoning for message in self.messages or []))


class Cancel(Strict):
    type: Literal["cancel"] = "cancel"


Request = Annotated[Chat | Cancel | Ask, Field(discriminator="type")]
_REQUEST: TypeAdapter[Request] = TypeAdapter(Request)


def parse_request(payload: str | bytes) -> Request:
    """Reads a request from a socket's message, and raises if it is refused."""
    if isinstance(payload, str):
        payload = payload.encode(errors="surrogatepass")
    if len(payload) > MAX_REQUEST_BYTES:
        raise SublensError(f"The request is over the limit of {MAX_REQUEST_BYTES // 2**20} MB. Send less text.")
    try:
        return _REQUEST.validate_json(payload)
    except ValidationError as error:
        raise SublensError(f"The request was refused: {describe_problems(error, skip=1)}.") from None
