"""Defines the request for a turn, and reads any request from a socket's message."""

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
from sublens.protocol.events import Message
from sublens.protocol.questions import Ask
from sublens.protocol.record import VocabularyName

MAX_REQUEST_BYTES = 4 * 2**20
MAX_CONVERSATION_CHARACTERS = 1_000_000  # Counting tokens takes time, and every socket waits for it.
MAX_SEED = 2**53 - 1  # The largest integer that survives JavaScript.
REASONING_TOKENS = 8192

_MESSAGE_ADVICE = dict.fromkeys(
    ("reasoning", "reasoning_content", "thinking"), 'Send back only the answer, as "content"'
)


def _check_message(message: Message) -> Message:
    refuse_unknown_fields(message, "a message", _MESSAGE_ADVICE)
    return message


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
        if (self.messages is None) == (self.prompt is None):
            raise ValueError('send either "messages" or "prompt"')
        if self.messages is not None:
            if not self.messages or self.messages[-1].role != "user":
                raise ValueError('"messages" must end with a message from the user')
            if any(message.role == "system" for message in self.messages[1:]):
                raise ValueError("a system message must come first")
        length = len(self.prompt or "") + sum(len(message.content) for message in self.messages or [])
        if length > MAX_CONVERSATION_CHARACTERS:
            raise ValueError(
                f"the conversation has {length:,} characters, and the limit is {MAX_CONVERSATION_CHARACTERS:,}. "
                "Shorten the message or start a new chat"
            )
        return self

    def reasoning_tokens(self, room: int) -> int | None:
        """Returns how many tokens reasoning may take beyond `max_tokens`, if the context has this much room left."""
        if self.messages is None or "max_tokens" in self.model_fields_set:
            return None
        return max(0, min(REASONING_TOKENS, room - self.max_tokens))

    @property
    def text(self) -> str:
        """Returns what the user has just written."""
        return self.messages[-1].content if self.messages else self.prompt or ""

    @property
    def system(self) -> str | None:
        return next((message.content for message in self.messages or [] if message.role == "system"), None)

    @property
    def history(self) -> list[Message]:
        """Returns the earlier turns, without the system prompt."""
        return [message for message in (self.messages or [])[:-1] if message.role != "system"]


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
