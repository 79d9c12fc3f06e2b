"""Defines every event that the server sends. A session file is an array of them, so this is also its format.

Recordings of ninjahawk/Subtext have fewer fields; whatever they lack is optional here.
"""

from typing import Annotated, Any, Literal

from pydantic import Field

from sublens.protocol.answers import Answer, Answered
from sublens.protocol.record import Intervention, LensName, Record, Spelling, Thought, Top, Track, VocabularyName
from sublens.protocol.terrain import Terrain

FORMAT = 1

StepPath = Literal["plain", "compiled"]
StopReason = Literal["stop", "length", "cancelled", "error"]
Role = Literal["system", "user", "assistant", "tool"]
Written = Literal["read", "reply"]
Tool = dict[str, Any]
"""A function's definition in OpenAI's form, which is the one that chat templates take."""


class ToolCall(Record):
    name: str
    arguments: str = "{}"
    """The arguments as JSON text."""
    id: str | None = None


class Message(Record):
    """Only a written conversation may have the role `tool`, or any field but `role` and `content`."""

    role: Role
    content: str
    reasoning: str | None = None
    """What the assistant wrote before its answer."""
    tool_calls: list[ToolCall] | None = Field(default=None, fail_fast=True)
    tool_call_id: str | None = None
    """For a tool's result: the call that it answers."""
    tool_name: str | None = None
    """For a tool's result: the tool that gave it."""
    unread: list[str] | None = Field(default=None, fail_fast=True)
    """The parts of the original message that are no text, such as "an image". The turn's notes name them."""

    def texts(self) -> list[str]:
        """Returns its reasoning, its content, and the name and arguments of each call."""
        calls = (text for call in self.tool_calls or [] for text in (call.name, call.arguments))
        return [*filter(None, [self.reasoning]), self.content, *calls]


class LensInfo(Record):
    source: str
    """Where the lens came from: `quick`, `logit`, a file name or an `hf://` address."""
    kind: str
    """`jlens`, `jpp`, `rlens`, `quick` or `logit`."""
    approximate: bool
    method: str
    """One sentence on how the lens was made."""
    sha256: str | None = None
    revision: str | None = None
    """The hub commit that the file was taken from."""
    recipe: int | None = None
    """For `--lens quick`: the version of the rules that made it. Absent there means 1."""
    n_prompts: int | None = None
    positions: tuple[int, int] | None = None
    """First and last position that the lens was fitted on. Readings outside are extrapolations."""


class LensChoice(Record):
    """A lens that finished turns can be read through."""

    name: LensName
    info: LensInfo
    shown: list[int]
    """Its layers nearest to `hello.layers`."""
    layers: list[int]
    """Every layer that it reads, ending with the last block."""


class Hello(Record):
    type: Literal["hello"] = "hello"
    format: int = FORMAT
    model: str
    n_layers: int
    layers: list[int]
    revision: str | None = None
    lens: LensInfo | None = None
    device: str | None = None
    dtype: str | None = None
    """The type that arithmetic is done in."""
    quantization: str | None = None
    """How the weights are quantised, such as `nf4`, `int8`, `fp8` or `mxfp4`. Absent for ordinary weights."""
    version: str | None = None
    context: int | None = None
    """The most tokens that a prompt and its reply may hold together."""
    chat: bool | None = None
    """Whether the model has a chat template. Without one, messages are joined and read as raw text."""
    thinking: bool | None = None
    """Whether the chat template has a thinking mode."""
    lenses: list[LensChoice] | None = None
    """`main` is `lens`, which frames and edits always use."""
    band: list[int] | None = None
    """The layers that an edit covers by default."""
    strengths: dict[str, float] | None = None
    """The default strength of each kind of edit."""
    chosen: str | None = None
    """If no model was named, a sentence on why this one is the default."""


class Status(Record):
    """Progress. Never saved in a session."""

    type: Literal["status"] = "status"
    stage: Literal["loading", "queued", "ready", "working"]
    message: str
    progress: float | None = None
    """From 0 to 1, when it is known."""
    path: StepPath | None = None
    """With `ready`: the path that replies now run on."""
    tuning: bool | None = None
    """With `ready`: whether a faster path is still being prepared."""
    ask: str | None = None
    """With `working`: the question that is being answered."""


class Settings(Record):
    max_tokens: int
    temperature: float
    top_p: float
    seed: int
    thinking: bool
    reasoning_tokens: int | None = None
    """How many tokens reasoning may take beyond `max_tokens`. Present when the request set no `max_tokens`."""
    raw: bool
    """The text went in as it is, with no chat template."""
    system: str | None = None
    vocabulary: VocabularyName | None = None
    """Of the frames' `thoughts` and `cells`. Absent means `english`."""
    interventions: list[Intervention] | None = None
    written: Written | None = None
    """Whether a written conversation was read whole, or replied to."""
    prefill: str | None = None
    stop: list[str] | None = None
    readout: bool | None = None
    """False if the frames were left without words. Absent means true."""


class User(Record):
    """Opens a turn."""

    type: Literal["user"] = "user"
    text: str
    """What the user wrote. If the turn has several messages, this is the first of them that is the user's."""
    messages: list[Message] | None = None
    """All of a written conversation, which the frames' `message` indexes. Such a turn has no `history`."""
    tools: list[Tool] | None = None
    reply_start: int | None = None
    """What questions take as the reply's first token: that of the last written reply, or the one after a prefill."""
    turn: str | None = None
    """This turn's id. Turns without one follow each other in file order."""
    parent: str | None = None
    """The turn that this one follows. Absent at the start of a conversation."""
    history: list[Message] | None = None
    """The messages before this one, when there are some and no known turn holds them."""
    settings: Settings | None = None
    before: list[int] | None = None
    """The ids of the tokens before the first frame. With the frames' own, they let the turn be computed again."""
    spellings: list[Spelling] | None = None
    """Of the watched words."""
    baseline: str | None = None
    """The turn that this one reruns with other edits."""
    notes: list[str] | None = None
    """What could not be read, what the template left out, and what limits the edits, in plain words."""
    scripted: bool | None = None
    """True if Python or the shell ran the turn. A program can run it again, so a later save may replace it."""


class Frame(Record):
    """The residual stream at one position, after its token went in."""

    type: Literal["frame"] = "frame"
    phase: Literal["reading", "thinking"]
    pos: int | None = None
    id: int | None = None
    tok: str | None = None
    """When reading: the text that this token completes. Empty while a character is unfinished."""
    out: str | None = None
    """When thinking: the same for the reply."""
    bytes: str | None = None
    """The token's bytes in hex, when they are not whole characters."""
    template: bool | None = None
    """True for a token that no message of the turn holds: role markers, and the system prompt of a typed chat."""
    role: Role | None = None
    """The role of the token's message. Raw text has none."""
    message: int | None = None
    """The index of that message in the whole conversation. Markers count with the message that they open or close."""
    logprob: float | None = None
    """For an assistant's token: the natural logarithm of the probability that the model gave it, at temperature 1."""
    prefilled: bool | None = None
    """True for a token of the reply that was given as `prefill`."""
    reasoning: bool | None = None
    """True for an assistant's token that is part of its reasoning, not of its answer."""
    thoughts: list[Thought]
    tokens: dict[str, str] | None = None
    """The likeliest token of a word in `thoughts` or `cells`, where an edit of the bare word would choose another."""
    watch: dict[str, Track] | None = None
    cells: list[Top] | None = None
    """With `grid`: for each layer."""
    next: Top | None = None
    """With `grid`: the model's own next token."""


class Timings(Record):
    """Seconds are the model's own: time spent waiting for the client is left out."""

    reused_tokens: int
    read_tokens: int
    read_s: float
    reply_tokens: int
    reply_s: float
    first_frame_s: float | None = None


class Done(Record):
    """Closes a turn."""

    type: Literal["done"] = "done"
    text: str
    """Everything that the model wrote, with any reasoning and its markers."""
    answer: str | None = None
    """The answer alone, which is what history holds. It is empty if the reply ended while reasoning."""
    reasoning: str | None = None
    """The reasoning alone, if there was any."""
    reason: StopReason | None = None
    stop: str | None = None
    """The stop string that ended the reply. `text` holds it, and `answer` ends before it."""
    timings: Timings | None = None
    path: StepPath | None = None


class Error(Record):
    """Outside a turn, a refused request. Inside one, the reason why its `done` says `error`."""

    type: Literal["error"] = "error"
    message: str
    ask: str | None = None
    """The question that this closes."""


Event = Annotated[
    Hello | Status | User | Frame | Done | Error | Answer | Terrain | Answered, Field(discriminator="type")
]
PASSING = (Status, Answered)
"""The events that no session keeps."""
