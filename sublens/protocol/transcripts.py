"""Reads a conversation from a JSON value in OpenAI's, Anthropic's or ShareGPT's format.

The formats are not told apart first, since real logs mix them. Each message and each part is read by its own fields.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeGuard

from pydantic import BaseModel

from sublens.common.errors import SublensError
from sublens.protocol.checks import check_characters, checked
from sublens.protocol.events import Message, Role, Tool, ToolCall
from sublens.protocol.requests import Chat

Fields = dict[str, Any]

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "model", "ai", "bot"), "assistant"),
    **dict.fromkeys(("function_call", "tool_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython", "function_response", "tool_response"), "tool"),
}
_MESSAGE_LISTS = ("messages", "conversations", "conversation", "chat", "transcript", "input", "prompt")
_REQUESTS = ("request", "body", "params")
_RESPONSES = ("response", "completion", "output", "choices")
_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use", "function_call", "custom_tool_call", "tool_call")
_RESULTS = ("tool_result", "mcp_tool_result", "function_call_output", "custom_tool_call_output")
_TEXTS = ("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal")
_UNREADABLE = {
    **dict.fromkeys(("image", "image_url", "input_image"), "an image"),
    **dict.fromkeys(("audio", "audio_url", "input_audio"), "audio"),
    **dict.fromkeys(("video", "video_url"), "a video"),
    **dict.fromkeys(("file", "input_file", "document"), "a file"),
    "redacted_thinking": "encrypted reasoning",
}
_NAMED_MESSAGES = 8


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]
    tools: list[Tool] | None = None
    metadata: Fields = field(default_factory=dict)
    """The value's other fields, as they were."""

    @property
    def notes(self) -> list[str]:
        """Names the parts that could not be read."""
        return unread_notes(self.messages)

    def request(self, **settings: Any) -> Chat:
        """Returns the request that reads it whole, unless the settings say otherwise."""
        return checked(Chat, **{"written": "read", **settings}, messages=self.messages, tools=self.tools)


def conversation_of(value: object) -> Conversation:
    """Reads a list of messages, an object that holds one, or a logged request with its response."""
    try:
        conversation = _conversation(value)
        check_characters([[message.model_dump() for message in conversation.messages], conversation.tools])
    except RecursionError:
        raise SublensError("It is nested too deeply.") from None
    return conversation


def tools_of(value: object) -> list[Tool] | None:
    """Reads a list of tools' definitions in any of the formats."""
    tools = _parsed(value) or []
    if not _is_list(tools) or not all(isinstance(tool, Mapping) for tool in tools):
        raise SublensError('Its "tools" are not a list of objects.')
    return list(map(_tool, tools)) or None


def is_message(value: object) -> bool:
    """Says whether the value is one message, as opposed to a whole conversation."""
    fields = _fields(value)
    kind = _name(fields.get("type"))
    has_role = bool(fields.keys() & {"role", "from"}) or (kind in _ROLES and "content" in fields)
    return (has_role or kind in (*_CALLS, *_RESULTS, "reasoning")) and _list_name(fields) is None


def unread_notes(messages: Iterable[Message]) -> list[str]:
    """Returns a note for each kind of part that the messages had and that is no text."""
    indexes: dict[str, list[int]] = defaultdict(list)
    for index, message in enumerate(messages):
        for part in message.unread or []:
            indexes[part].append(index)
    return [f"Not read: {part} in {name_messages(found)}." for part, found in indexes.items()]


def name_messages(indexes: Iterable[int]) -> str:
    """Names messages by their indexes, as in "messages 1, 3 and 5"."""
    names = list(map(str, dict.fromkeys(indexes)))
    if len(names) > _NAMED_MESSAGES:
        names[_NAMED_MESSAGES - 1 :] = [f"{len(names) - _NAMED_MESSAGES + 1} more"]
    return f"messages {', '.join(names[:-1])} and {names[-1]}" if names[1:] else f"message {names[0]}"


def _conversation(value: object) -> Conversation:
    outer = _fields({"messages": value} if _is_list(value) else value)
    wrapper = next((name for name in _REQUESTS if _fields(outer.get(name))), None)
    fields = outer | _fields(outer[wrapper]) if wrapper and not _list_name(outer) else outer
    name = _list_name(fields)
    if name is None:
        raise SublensError('It is no conversation: it has no list of messages, such as "messages" or "conversations".')
    items = _parsed(fields[name])
    items = items if _is_list(items) else [{"role": "user", "content": fields[name]}]
    items = [item.model_dump() if isinstance(item, BaseModel) else item for item in items]  # As clients return them.
    system = next((name for name in ("system", "system_prompt", "instructions") if fields.get(name)), None)
    opening = [{"role": "system", "content": fields[system]}] if system else []
    last = _fields(items[-1]) if items else {}
    # Beside a conversation that already has its reply, a text named "response" is a label or a copy.
    is_answered = _ROLES.get(_name(last.get("role") or last.get("from"))) == "assistant"
    logged = (name for name in _RESPONSES if not (is_answered and isinstance(fields.get(name), str)))
    response = next((name for name in logged if _replies(name, fields.get(name))), None)
    closing = _replies(response, fields[response]) if response else []

    messages: list[Message] = []
    for index, item in enumerate([*opening, *items, *closing], -len(opening)):
        try:
            _add(messages, item)
        except SublensError as error:
            raise SublensError(f"{'The system prompt' if index < 0 else f'Message {index}'} {error}") from None
    if not messages:
        raise SublensError("It has no messages.")
    if items and not any(map(is_message, items)):
        raise SublensError('It is no conversation: none of its items has a "role".')
    tools = tools_of(fields.get("tools") or fields.get("functions"))
    used = {name, system, response, "tools", "functions", wrapper if fields is not outer else None}
    given = value.items() if isinstance(value, Mapping) else ()
    metadata = {str(name): item for name, item in given if _name(name) not in used}
    return Conversation(_with_tool_names(messages), tools, metadata)


def _list_name(fields: Fields) -> str | None:
    """Returns the field that holds the messages. In a Responses request that may be one text."""
    listed = (name for name in _MESSAGE_LISTS if _is_list(_parsed(fields.get(name))))
    return next(listed, "input" if isinstance(fields.get("input"), str) and "model" in fields else None)


def _replies(name: str, response: object) -> list[Any]:
    """Returns the messages in a logged response."""
    if name == "choices" and _is_list(response):
        first, *others = [_fields(_fields(choice).get("message")) for choice in response] or [{}]
        return [{"role": "assistant", **first, "unread": ["the other choices"] * bool(others)}] if first else []
    if isinstance(response, str):
        return [{"role": "assistant", "content": response}] if response else []
    if _is_list(response):
        return list(response) if any(map(is_message, response)) else []
    fields = _fields(response)
    inner = (_replies(name, fields[name]) for name in ("body", "choices", "output", "message") if name in fields)
    return [response] if is_message(response) else next(filter(None, inner), [])


def _add(messages: list[Message], item: object) -> None:
    """Adds one item's messages. Responses gives reasoning and calls as items of their own, which join one reply."""
    fields = _fields(item)
    if not fields:
        raise SublensError('is not an object with a "role" and a "content".')
    given = fields.get("role") or fields.get("from")
    kind = _name(fields.get("type", ""))
    is_part = kind == "reasoning" or bool(kind and given is None and "content" not in fields)
    role = "assistant" if is_part else _ROLES.get(_name(given or kind))
    if role is None:
        named = "no role" if given is None else f"the role {str(given)[:40]!r}"
        raise SublensError(f"has {named}. The roles are system, user, assistant and tool.")
    content = next((fields[n] for n in ("content", "value", "text", "parts") if fields.get(n) is not None), None)
    if _name(given) in ("function_call", "tool_call"):
        calls = _parsed(content)
        fields, content = {"tool_calls": calls if _is_list(calls) else [calls]}, None
    elif not is_part and not fields.keys() & {"content", "value", "text", "parts", "tool_calls", "function_call"}:
        raise SublensError('has no "content".')

    draft = _Draft(role)
    draft.add_content([fields] if is_part else content)
    if not is_part:
        draft.add_fields(fields)
    last = messages[-1] if messages else None
    is_unfinished = last and last.reasoning and not last.content and not last.tool_calls
    if last and last.role == role == "assistant" and not draft.results and (is_unfinished or (is_part and draft.calls)):
        draft.follow(messages.pop())
    messages += draft.messages()


@dataclass
class _Draft:
    """Gathers the parts of one message. Anthropic's format keeps tools' results among the user's parts."""

    role: Role
    texts: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    results: list[Message] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    call_id: str | None = None
    tool_name: str | None = None

    def add_content(self, content: Any) -> None:
        parts = content if _is_list(content) else [content]
        if self.role == "tool" and content is not None and parts and not any(map(_is_content_part, parts)):
            parts = [_json(content)]  # A tool may return any JSON value.
        for part in parts:
            if isinstance(part, Mapping):
                self._add_part(_fields(part))
            elif part is not None:
                self.texts.append(_json(part))

    def add_fields(self, fields: Fields) -> None:
        thoughts = (fields.get(name) for name in ("reasoning_content", "reasoning", "thinking"))
        if thought := next(filter(None, thoughts), None):
            self.reasoning.append(_text_in(thought))
        self.texts += filter(None, [_text_in(fields.get("refusal"))])
        for calls in (_parsed(fields.get("tool_calls")), _parsed(fields.get("function_call"))):
            self.calls += map(_call, calls if _is_list(calls) else filter(None, [calls]))
        attached = {"images": "an image", "audio": "audio", "files": "a file", "attachments": "a file"}
        self.unread += [what for name, what in attached.items() if fields.get(name)]
        self.unread += map(str, fields["unread"]) if _is_list(fields.get("unread")) else []
        if self.role == "tool":
            self.call_id = _optional(fields.get("tool_call_id"))
            self.tool_name = _optional(fields.get("name") or fields.get("tool_name"))

    def follow(self, earlier: Message) -> None:
        """Takes in the start of the same reply."""
        self.texts[:0], self.reasoning[:0] = [earlier.content], [earlier.reasoning or ""]
        self.calls[:0], self.unread[:0] = earlier.tool_calls or [], earlier.unread or []

    def messages(self) -> list[Message]:
        is_reply, reasoning = self.role == "assistant", "\n\n".join(filter(None, self.reasoning))
        misplaced = [] if is_reply else ["reasoning"] * bool(reasoning) + ["a tool call"] * bool(self.calls)
        own = Message(
            role=self.role,
            content="\n".join(filter(None, self.texts)),
            reasoning=reasoning or None if is_reply else None,
            tool_calls=self.calls or None if is_reply else None,
            tool_call_id=self.call_id,
            tool_name=self.tool_name,
            unread=list(dict.fromkeys(self.unread + misplaced)) or None,
        )
        if self.results and not (any(own.texts()) or own.unread):
            return self.results
        return [own, *self.results] if is_reply else [*self.results, own]

    def _add_part(self, part: Fields) -> None:
        kind = _name(part.get("type") or ("text" if "text" in part else next(iter(part), "")))
        if kind in _TEXTS:
            self.texts.append(_text_in(part))
        elif kind in ("thinking", "reasoning"):
            self.reasoning.append(text := _text_in(part))
            self.unread += ["encrypted reasoning"] * bool(part.get("encrypted_content") and not text)
        elif kind in _CALLS:
            self.calls.append(_call(part))
        elif kind in _RESULTS:
            result = _Draft("tool", call_id=_optional(part.get("tool_use_id") or part.get("call_id")))
            result.add_content(part.get("content", part.get("output")))
            self.results += result.messages()
        elif kind == "document" and _fields(part.get("source")).get("type") == "text":
            self.texts.append(_text_in(_fields(part["source"]).get("data")))
        else:
            self.unread.append(_UNREADABLE.get(kind) or f"a part of type {kind[:40]!r}")


def _is_content_part(value: object) -> bool:
    """Tells a part of a tool's message from the tool's own data, which may also have a field named "type"."""
    fields = _fields(value)
    kind = _name(fields.get("type"))
    payloads = {"text"} if kind in _TEXTS else {kind, "source", "image_url", "data"} if kind in _UNREADABLE else set()
    return bool(fields.keys() & payloads)


def _text_in(value: Any) -> str:
    """Returns the text of a part, however deep its format keeps it."""
    if _is_list(value):
        return "\n\n".join(filter(None, map(_text_in, value)))
    if isinstance(value, Mapping):
        names = ("text", "thinking", "reasoning", "refusal", "value", "content", "summary")
        return next(filter(None, map(_text_in, map(_fields(value).get, names))), "")
    return "" if value is None else _json(value)


def _call(value: object) -> ToolCall:
    outer = _fields(value)
    inner = _fields(outer.get("function") or outer.get("custom")) or outer
    name = inner.get("name") or outer.get("function")
    if not isinstance(name, str):
        raise SublensError('has a tool call with no "name".')
    arguments: Any = next((inner[key] for key in ("arguments", "input", "args", "parameters") if inner.get(key)), {})
    return ToolCall(name=name, arguments=_json(arguments), id=_optional(outer.get("call_id") or outer.get("id")))


def _tool(tool: Mapping[str, Any]) -> Tool:
    """Returns a tool's definition in the form that OpenAI's chat API has."""
    if isinstance(tool.get("function"), Mapping):
        return dict(tool) if "type" in tool else {"type": "function", **tool}
    function = {"name": tool.get("name") or tool.get("type"), "description": tool.get("description", "")}
    parameters = tool.get("parameters") or tool.get("input_schema") or {"type": "object", "properties": {}}
    return {"type": "function", "function": function | {"parameters": parameters}}


def _with_tool_names(messages: list[Message]) -> list[Message]:
    """Names the tool of each result that only has its call's id, since some templates write that name."""
    names: dict[str, str] = {}
    for message in messages:
        names |= {call.id: call.name for call in message.tool_calls or [] if call.id}
        if message.tool_call_id and not message.tool_name:
            message.tool_name = names.get(message.tool_call_id)
    return messages


def _fields(value: object) -> Fields:
    """Returns an object's fields with their names in lower case, and no fields for any other value."""
    return {_name(name): item for name, item in value.items()} if isinstance(value, Mapping) else {}


def _name(value: object) -> str:
    return str(value).strip().lower()


def _is_list(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, list | tuple)


def _parsed(value: Any) -> Any:
    """Parses a list or an object that was saved as JSON text, as tables and ShareGPT's tools are."""
    try:
        return json.loads(value) if isinstance(value, str) and value.lstrip().startswith(("[", "{")) else value
    except ValueError:
        return value


def _json(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _optional(value: object) -> str | None:
    return None if value is None else str(value)
