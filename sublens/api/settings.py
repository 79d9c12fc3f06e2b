"""Defines the settings and edits that a turn takes in Python, and makes a request of them and the earlier turns."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, Unpack, cast

from sublens.common.errors import SublensError
from sublens.protocol.checks import checked, checked_words
from sublens.protocol.concepts import is_set, name_of, written_set
from sublens.protocol.events import Message, Written
from sublens.protocol.places import layers_in, written_place
from sublens.protocol.questions import Source
from sublens.protocol.reasoning import THINK
from sublens.protocol.record import Intervention, VocabularyName
from sublens.protocol.requests import Chat
from sublens.protocol.transcripts import Conversation, tools_of
from sublens.protocol.turns import RecordedTurn, token_of

if TYPE_CHECKING:
    from torch import Tensor

Concept: TypeAlias = str | Mapping[str, Iterable[str]]
Concepts: TypeAlias = Concept | Iterable[Concept]
Place: TypeAlias = int | str | Sequence[int | str]
Direction: TypeAlias = "Concept | Tensor"


class Scope(TypedDict, total=False):
    """Says how strong an edit is, and where it applies."""

    strength: float | None
    layers: Literal["band"] | int | Iterable[int] | None
    """The blocks whose output is edited. By default the workspace band."""
    at: Place | None
    """A position, "prompt", "reply", a role, "message:N" or a piece of text. In a list, each narrows the one before."""
    from_pos: int | None
    """The first position that is edited, by default 1. Negative ones count from the end of the prompt."""
    to_pos: int | None
    """The last one. By default the edit never ends."""


def swap(word: Direction, to: Direction, *, both_ways: bool | None = None, **scope: Unpack[Scope]) -> Intervention:
    """Puts `to` in the place of `word` wherever the stream holds more of `word`, or exchanges the two `both_ways`.

    Each is a word, a phrase, a set such as `{"pets": ["dog", "cat"]}`, or a tensor: [d_model], or [layers, d_model].
    """
    sides = _side(word, "word", "vector") | _side(to, "to", "to_vector")
    return checked(Intervention, op="swap", **sides, both_ways=both_ways, **_scope(scope))


def steer(word: Direction, **scope: Unpack[Scope]) -> Intervention:
    """Adds the unit direction of a concept or a tensor, times `strength` and the layer's usual norm."""
    return checked(Intervention, op="steer", **_side(word, "word", "vector"), **_scope(scope))


def ablate(word: "Direction | None" = None, *, top: int | None = None, **scope: Unpack[Scope]) -> Intervention:
    """Takes out the direction of a concept or a tensor, or else the `top` strongest lens directions at each cell."""
    if (word is None) == (top is None):
        raise SublensError("An ablation takes either what to remove, or top=k for the k strongest directions.")
    side = {"word": f"the {top} strongest", "top": top} if word is None else _side(word, "word", "vector")
    return checked(Intervention, op="ablate", **side, **_scope(scope))


def mix(word: str, to: str, share: float = 0.5, *, at: Place) -> Intervention:
    """Replaces the embedding at a place with a mix of two tokens' embeddings, of which `to` has this share."""
    return checked(Intervention, op="mix", word=word, to=to, strength=share, at=written_place(at))


def layer_list(layers: Any) -> list[Any] | None:
    """Returns the layers that are given by number or as text such as "12-28", or None for the workspace band."""
    if isinstance(layers, str):
        return layers_in(layers)
    return None if layers is None else list(layers) if isinstance(layers, Iterable) else [layers]


def _scope(scope: Scope) -> dict[str, Any]:
    at = scope.get("at")
    return {**scope, "layers": layer_list(scope.get("layers")), "at": None if at is None else written_place(at)}


def _side(given: Direction, word: str, vector: str) -> dict[str, Any]:
    """Returns an edit's fields for a concept, or for a tensor or an array, which is labelled by its digest."""
    if not getattr(given, "ndim", 0):
        return {word: one_concept(given)}
    values = cast("Tensor", given).tolist()
    return {
        word: f"vector {zlib.crc32(repr(values).encode()):08x}",
        vector: values if values and isinstance(values[0], list) else [values],
    }


class TurnSettings(TypedDict, total=False):
    """Lists the keyword arguments of `chat`, `read`, `stream` and `rerun`."""

    max_tokens: int | None
    """The most tokens in the reply, where 0 only reads. By default the answer gets 220, apart from any reasoning."""
    temperature: float
    """0 is greedy."""
    top_p: float
    seed: int | None
    thinking: bool
    system: str | None
    history: Sequence[Mapping[str, str]]
    """Earlier messages, each with `role` and `content`, for a turn that follows no other."""
    prefill: str | None
    """The start of the answer, or after `<think>` of the reasoning. A rerun keeps it, and the next turn does not."""
    stop: str | Sequence[str] | None
    """The reply ends once its answer holds any of these."""
    tools: Sequence[Mapping[str, Any]] | None
    """The functions that the model is offered, in OpenAI's or Anthropic's form."""
    readout: bool
    """If false, the lens does no work until the turn is asked about."""
    watch: Concepts
    vocabulary: VocabularyName
    grid: bool
    """Whether frames carry each layer's top ten, and the model's next token."""
    edits: Intervention | Sequence[Intervention]


def settings_of(turn: RecordedTurn) -> TurnSettings:
    """Returns the settings that run the turn again as it was."""
    settings = turn.user.settings
    if settings is None:
        raise SublensError(f"Turn {turn.number} was recorded without its settings, so it cannot be taken up again.")
    first = turn
    while first.parent and not first.written:
        first = first.parent
    if first.user.parent and first.user.before and not first.written:
        raise SublensError(f"Turn {first.number} follows one that this session lacks, so its history is unknown.")
    return {
        "max_tokens": settings.max_tokens if settings.reasoning_tokens is None and turn.written != "read" else None,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "seed": settings.seed,
        "thinking": settings.thinking,
        "system": settings.system,
        "prefill": settings.prefill,
        "stop": settings.stop,
        "tools": turn.user.tools,
        "readout": settings.readout is not False,
        "watch": [spelling.word for spelling in turn.user.spellings or []],
        "vocabulary": turn.vocabulary,
        "grid": any(frame.cells for frame in turn.frames),
        "edits": turn.edits,
    }


def following_settings(turn: RecordedTurn) -> TurnSettings:
    """Returns the settings that a later turn takes over from this one."""
    kept = settings_of(turn)
    del kept["prefill"]
    if not kept.get("max_tokens"):  # A turn that only read says nothing of how long a reply may be.
        del kept["max_tokens"]
    return kept


def request_to_read(conversation: Conversation, settings: TurnSettings) -> Chat:
    """Returns the request that reads a conversation. Its own system prompt and tools are the defaults."""
    first = conversation.messages[0]
    own: TurnSettings = {"system": first.content if first.role == "system" else None, "tools": conversation.tools}
    return request_for(conversation.messages, own | settings, raw=False, parent=None, written="read")


def request_for(
    text: str | list[Message],
    settings: TurnSettings,
    *,
    raw: bool,
    parent: RecordedTurn | None,
    baseline: str | None = None,
    written: Written | None = None,
) -> Chat:
    """Returns the request for a turn that follows `parent`, and raises if a setting is wrong.

    With `written`, `text` is the whole conversation. Asking for a length or a prefill turns reading it into replying.
    """
    if unknown := settings.keys() - TurnSettings.__annotations__.keys():
        raise SublensError(f"A turn has no setting {min(unknown)}. It has {', '.join(TurnSettings.__annotations__)}.")
    fields: dict[str, Any] = dict(settings)
    system, history = fields.pop("system", None), fields.pop("history", [])
    watch, edits = fields.pop("watch", []), fields.pop("edits", [])
    if fields.get("max_tokens") is None:
        fields.pop("max_tokens", None)
    fields |= {"stop": word_list(fields.get("stop")) or None, "tools": tools_of(fields.get("tools"))}
    if raw:
        if system is not None or history:
            raise SublensError("Raw text has no system prompt and no history. Write them into the text, or chat.")
        fields["prompt"] = text
    elif written and isinstance(text, list):
        if history:
            raise SublensError("A written conversation takes no history. Put those messages at its start.")
        replies = fields.get("max_tokens") or fields.get("prefill")
        fields |= {"messages": _with_system(text, system), "written": "reply" if replies else written}
    else:
        if history and parent:
            raise SublensError("history starts a conversation, so it cannot follow a turn. Pass after=None.")
        earlier = _with_system(messages_of(parent) if parent else [], system)
        opening = len(earlier) and earlier[0].role == "system"
        fields["messages"] = [*earlier[:opening], *history, *earlier[opening:], {"role": "user", "content": text}]
        fields["written"] = "reply" if fields["tools"] or (parent and parent.written) else None
    request = checked(
        Chat,
        **fields,
        interventions=edit_list(edits),
        parent=parent.user.turn if parent else None,
        baseline=baseline,
    )
    return request.model_copy(update={"watch": checked_words("watch", word_list(watch)) or None})


def word_list(given: Any) -> list[Any]:
    """Flattens any nesting of concepts. Anything else is left for the request's own check to name."""
    if isinstance(given, Mapping):
        return [_written(str(name), members) for name, members in given.items()]
    if isinstance(given, Iterable) and not isinstance(given, str | bytes):
        return [word for part in given for word in word_list(part)]
    return [] if given is None else [str(given) if isinstance(given, Integral) else given]


def one_concept(given: Any) -> Any:
    concepts = word_list(given)
    if len(concepts) != 1:
        raise SublensError(f'This takes one concept, not {len(concepts)}. Write a set as {{"pets": ["dog", "cat"]}}.')
    return concepts[0]


def _written(name: str, given: Any) -> str:
    members = word_list(given)
    if wrong := [member for member in members if not isinstance(member, str) or not member or is_set(member)]:
        raise SublensError(f'The set "{name}" holds {wrong[0]!r:.40}, which is no word or phrase.')
    if name_of(written := written_set(name, members)) != name:
        raise SublensError(f"{name!r:.40} cannot name a set. A name has no =, {{ or }}, and no space at its ends.")
    return written


def edit_list(given: Any) -> list[Any] | None:
    """Returns one edit or several as a list, or None if there are none."""
    is_several = isinstance(given, Iterable) and not isinstance(given, Intervention | Mapping | str)
    return None if given is None else (list(given) if is_several else [given]) or None


def was_raw(turn: RecordedTurn) -> bool:
    """Says whether the turn's text went in alone. A model with no chat template reads even a conversation raw."""
    settings = turn.user.settings
    if settings is None or settings.written or settings.prefill:
        return False
    return settings.raw and not turn.user.before and settings.system is None


def source_of(turn: RecordedTurn) -> Source:
    """Returns all that a model needs to compute the turn again, if it has forgotten it or never ran it."""
    ids = [frame.id for frame in turn.frames]
    before = turn.user.before or []
    if not ids or None in ids or turn.frames[0].pos != len(before):
        raise SublensError(f"Turn {turn.number} was recorded without its tokens, so it cannot be asked about.")
    reply = len(before) + sum(frame.phase == "reading" for frame in turn.frames)
    reply = min(turn.user.reply_start or reply, len(before) + len(ids))
    message = len(before) + turn.message_start
    return checked(
        Source, ids=[*before, *ids], start=len(before), reply=reply, message=message, interventions=turn.edits or None
    )


def history_of(turn: RecordedTurn) -> list[dict[str, str]]:
    """Returns the messages that came with the turn, without any other field that its client had put in them."""
    return [{"role": message.role, "content": message.content} for message in turn.user.history or []]


def messages_of(turn: RecordedTurn) -> list[Message]:
    """Returns the conversation up to the end of this turn. As in the page, raw text has no part in a chat's history."""
    system = turn.user.settings.system if turn.user.settings else None
    messages: list[Message] = []
    current: RecordedTurn | None = turn
    while current:
        reply = [] if current.written == "read" else [Message(role="assistant", content=current.reply)]
        if current.user.messages:
            return _with_system([*current.user.messages, *reply, *messages], system)
        if not (was_raw(current) and current.hello.chat):
            messages[:0] = [Message(role="user", content=current.user.text), *reply]
        messages[:0] = map(Message.model_validate, history_of(current))
        current = current.parent
    return _with_system(messages, system)


def prefill_through(turn: RecordedTurn, pos: int) -> tuple[int, str]:
    """Returns the index of the assistant's message at this position, and its text up to there as a prefill."""
    step = turn.steps().get(pos)
    index = None if step is None or turn.frames[step].role != "assistant" else turn.frames[step].message
    if step is None or index is None:
        raise SublensError(f"Position {pos} is not in an assistant's message of this turn. Name a message instead.")
    said = [frame for frame in turn.frames[: step + 1] if frame.message == index and not frame.template]
    reasoning, answer = ("".join(token_of(f) for f in said if bool(f.reasoning) == kind) for kind in (True, False))
    message = messages_of(turn)[index]
    if message.tool_calls and answer.strip() not in message.content:
        raise SublensError(f"Position {pos} is inside a tool call. Go on from before the call, or from its result.")
    if not reasoning:
        return index, answer
    opening, closing = THINK
    return index, f"{opening}\n{reasoning.rstrip()}\n{closing}\n\n{answer}" if answer else f"{opening}\n{reasoning}"


def _with_system(messages: list[Message], system: str | None) -> list[Message]:
    """Returns the messages with this system prompt, or with none, in place of the one that they start with."""
    has_one = bool(messages) and messages[0].role == "system"
    if has_one and messages[0].content == system:
        return messages
    return ([] if system is None else [checked(Message, role="system", content=system)]) + messages[has_one:]
