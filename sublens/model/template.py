"""Runs a model's chat template on a conversation, and finds out where each message went and what was left out."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from sublens.common.errors import SublensError
from sublens.common.prefixes import shared_length
from sublens.model.layout import EDGE, Label, Layout, Span, find_marked, marked
from sublens.model.simplifying import call_as_text, simplifications, simplified
from sublens.model.vocabulary import Vocabulary
from sublens.protocol.events import Message, Role, Tool, ToolCall
from sublens.protocol.requests import Chat
from sublens.protocol.transcripts import name_messages

BREAK = "\ufdd2\ufdd3\ufdd2"
"""Noncharacters that go inside a typed marker. The tokenizer splits there and drops them."""

# No probe finds these alike in all templates, since some write a tool's result inside the assistant's turn.
_RESULT_OPENING = r"<\|observation\|>|<\|?tool_response>|<｜tool▁outputs?▁begin｜>|\[TOOL_RESULTS\]"
_SOME_TOOL = {"type": "function", "function": {"name": "f", "description": "d", "parameters": {"properties": {}}}}
_KIND_NAMES = {"text": "text", "reasoning": "reasoning", "call": "tool calls"}


class ChatTemplate:
    """Knows a tokenizer's chat template by what it writes for a few small conversations."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, vocabulary: Vocabulary) -> None:
        self._tokenizer = tokenizer
        self._marker_texts = markers = list(vocabulary.markers.values())
        self._markers = any_of(markers)
        # The model wrote markers such as <tool_call> as single tokens, and should read them back so.
        self._markers_in_replies = any_of(vocabulary.markers[id_] for id_ in vocabulary.special)
        self.after_reply, self._user_header = self._probe(["user", "assistant"], "user")

    @cached_property
    def has_tools(self) -> bool:
        question = [Message(role="user", content="a")]
        with suppress(SublensError):
            return self._render(question, [_SOME_TOOL]) != self._render(question)
        return False

    def lay_out(self, request: Chat, messages: list[Message]) -> Layout:
        """Renders the request with these messages. A written one that the template refuses is simplified first."""
        if not request.written:
            messages = [m.model_copy(update={"reasoning": None}) if m.reasoning else m for m in messages]
        plain = [self._as_plain_text(message) for message in messages]
        tools = _each_text(request.tools, lambda text: as_plain_text(self._markers, text))
        options: dict[str, Any] = {"tools": tools, "thinking": request.thinks, "to_reply": request.written != "read"}
        labels, with_marks = _with_marks(plain)
        refusal = None
        for steps in simplifications(plain) if request.written else [()]:
            try:
                text = self._render(simplified(plain, steps), **options)
                marked_text = self._render(simplified(with_marks, steps), **options)
                break
            except SublensError as error:
                refusal = refusal or error
        else:
            raise refusal or AssertionError

        found: dict[int, range] = {}
        for number, characters in find_marked(text, marked_text):
            found.setdefault(number, characters)  # A tool's name comes again with its result.
        parts = [self._part(text, found[number], labels[number], plain) for number in found]
        if not request.written and not any(part.label.message == len(messages) - 1 for part in parts):
            raise SublensError("The model's chat template leaves the message out. Send it as raw text instead.")
        sections = self._sections(text, parts, len(messages) if options["to_reply"] else None)
        missing = [label for number, label in enumerate(labels) if number not in found]
        notes = [step.note for step in steps]
        notes += _left_out("The chat template", missing, messages, bool(tools) and not self.has_tools)
        return Layout(text, self._with_whole_calls(text, parts, sections), sections, notes)

    def _as_plain_text(self, message: Message) -> Message:
        """Keeps any marker that was typed inside the message from being read as one."""
        markers = self._markers_in_replies if message.role == "assistant" else self._markers
        if not any(map(markers.search, [*message.texts(), message.tool_name or "", message.tool_call_id or ""])):
            return message
        fields = _each_text(message.model_dump(exclude={"role"}), lambda text: as_plain_text(markers, text))
        return Message(role=message.role, **fields)

    def _part(self, text: str, core: range, label: Label, messages: list[Message]) -> Span:
        """Widens a message's text to its outer white space, if the template keeps that."""
        content = messages[label.message or 0].content
        if label.kind != "text" or content == content.strip() or not self._keeps_outer_space:
            return Span(core, label)
        lead = content[: len(content) - len(content.lstrip())]
        trail = content[len(content.rstrip()) :] if content.strip() else ""
        start = core.start - len(lead) * text.endswith(lead, 0, core.start)
        return Span(range(start, core.stop + len(trail) * text.startswith(trail, core.stop)), label)

    def _sections(self, text: str, parts: list[Span], reply: int | None) -> list[Span]:
        """Divides the template's own text among the messages, at the marker that opens each."""
        coming = [] if reply is None else [Span(range(len(text), len(text)), Label("assistant", reply, "template"))]
        starts: list[tuple[int, Label]] = []
        previous = 0
        for characters, label in [*parts, *coming]:
            if not starts or label.message != starts[-1][1].message:
                start = self._opening(text, range(previous, characters.start), label.role)
                if not starts and start and label.role != "system" and self._opening(text, range(start), None) < start:
                    starts.append((0, Label("system", None, "template")))  # The template's own system prompt.
                starts.append((start if starts else 0, label._replace(kind="template")))
            previous = characters.stop
        bounds = pairwise([*(start for start, _ in starts), len(text)])
        sections = [Span(range(*bound), label) for bound, (_, label) in zip(bounds, starts, strict=True)]
        return sections or [Span(range(len(text)), Label("system", None, "template"))]

    def _opening(self, text: str, gap: range, role: Role | None) -> int:
        """Returns where a message of this role is opened in the gap before it, or else the gap's end."""
        for pattern in [self._openings, *[re.compile(_RESULT_OPENING)] * (role == "tool")]:
            if matches := list(pattern.finditer(text, gap.start, gap.stop)):
                return matches[-1 if pattern is self._openings else 0].start()
        return gap.stop

    def _with_whole_calls(self, text: str, parts: list[Span], sections: list[Span]) -> list[Span]:
        """Extends each tool call from its name over its arguments, which cannot be marked since they are no text."""
        if all(part.label.kind != "call" for part in parts):
            return parts
        stops, whole = iter(section.characters.stop for section in sections), []
        stop = 0
        for (characters, label), following in zip(parts, [*parts[1:], None], strict=True):
            while stop < characters.stop:
                stop = next(stops)
            if label.kind == "call":
                call = text[characters.start : min(stop, following.characters.start if following else stop)].rstrip()
                while marker := next(filter(call.endswith, self._marker_texts), None):
                    call = call.removesuffix(marker).rstrip()
                characters = range(characters.start, characters.start + len(call))
            whole.append(Span(characters, label))
        return whole

    def _render(
        self, messages: list[Message], tools: list[Tool] | None = None, thinking: bool = False, to_reply: bool = True
    ) -> str:
        takes_objects = any(message.tool_calls for message in messages) and self._takes_argument_objects
        return self._apply([_for_template(message, takes_objects) for message in messages], tools, thinking, to_reply)

    def _apply(self, conversation: list[Any], tools: Any, thinking: bool, to_reply: bool) -> str:
        try:
            text = self._tokenizer.apply_chat_template(
                conversation, tools or None, tokenize=False, add_generation_prompt=to_reply, enable_thinking=thinking
            )
        except Exception as error:  # A template is code, and fails in any way on fields that it did not expect.
            cause = error if isinstance(error, TemplateError) else f"{type(error).__name__}: {error}"
            raise SublensError(f"The model's chat template refused this conversation: {cause}") from None
        for run in (EDGE, BREAK):  # A template that writes JSON may have escaped them.
            text = str(text).replace(json.dumps(run)[1:-1], run)
        return str(text)

    def _probe(self, roles: list[Role], coming: Role) -> tuple[str, str]:
        """Returns what the template writes after the last of these roles, and what it then writes to open the next."""
        start = [*(Message(role=role, content="a") for role in roles[:-1]), Message(role=roles[-1], content=EDGE)]
        at_end = self._render(start, to_reply=False).partition(EDGE)[2]
        ending = [Message(role="user", content="a")] * (coming != "user")
        between = self._render([*start, Message(role=coming, content=EDGE), *ending]).partition(EDGE)[2]
        between = between.partition(EDGE)[0] if EDGE in between else ""
        # The two may part inside a marker, as <|endoftext|> and <|user|> do.
        closing = re.sub(r"[<\[][^>\]]*$", "", between[: shared_length(at_end, between)])
        if at_end and not closing:  # gpt-oss ends its last reply with one marker, and earlier ones with another.
            closing = max(filter(between.startswith, self._marker_texts), key=len, default="")
        # GLM writes nothing after a reply, and ends one by opening the user's turn.
        return at_end or between, between.removeprefix(closing)

    @cached_property
    def _openings(self) -> re.Pattern[str]:
        """Matches what opens a message of any role: a marker, or in a template that has none the whole header."""
        headers = [self._user_header]
        with suppress(SublensError):
            headers.append(self._probe(["user"], "assistant")[1])
            headers.append(self._probe(["user", "assistant"], "system")[1])
        stripped = filter(None, map(str.strip, headers))
        openings = {max(filter(h.startswith, self._marker_texts), key=len, default=h) for h in stripped}
        return re.compile("|".join(map(re.escape, sorted(openings))) or "(?!)")

    @cached_property
    def _keeps_outer_space(self) -> bool:
        return f"\t{EDGE}\t" in self._render([Message(role="user", content=f"\t{EDGE}\t")])

    @cached_property
    def _takes_argument_objects(self) -> bool:
        """Says whether a call's arguments go in as an object, as most templates want, or as JSON text."""
        call = Message(role="assistant", content="", tool_calls=[ToolCall(name="f", id="a" * 9)])
        with suppress(SublensError):
            self._apply([{"role": "user", "content": "a"}, _for_template(call, True)], None, False, False)
            return True
        return False


def without_template(request: Chat, markers: re.Pattern[str]) -> Layout:
    """Writes a conversation as a base model's text. A reply runs on from the user's message, and ends the line."""
    messages = request.messages or []
    texts: list[str] = []
    parts, sections, length = [], [], 0
    for index, (message, following) in enumerate(zip(messages, [*messages[1:], None], strict=True)):
        own = [(message.reasoning, "reasoning"), (message.content, "text")]
        own += [(call_as_text(call), "call") for call in message.tool_calls or []]
        start = length
        for text, kind in ((as_plain_text(markers, text), kind) for text, kind in own if text):
            texts += ["\n" * (length > start), text]
            length += len(texts[-2]) + len(text)
            parts.append(Span(range(length - len(text), length), Label(message.role, index, kind)))  # type: ignore[arg-type]
        # Nothing says that a written reply continues the user's sentence, unless it starts with white space.
        runs_on = message.role == "user" and not (
            request.written and following and "".join(following.texts())[:1].strip()
        )
        texts.append("" if runs_on else "\n")
        length += len(texts[-1])
        sections.append(Span(range(start, length), Label(message.role, index, "template")))
    notes = ["The model has no chat template, so it reads the messages as plain text, with no roles."]
    notes += _left_out("Plain text", [], messages, bool(request.tools))
    return Layout("".join(texts), parts, sections, notes if request.written else [])


def any_of(markers: Iterable[str]) -> re.Pattern[str]:
    """Matches the first character of each marker, so that markers which overlap are all found."""
    return re.compile("(?=" + ("|".join(map(re.escape, markers)) or "(?!)") + ").", re.DOTALL)


def as_plain_text(markers: re.Pattern[str], text: str) -> str:
    return markers.sub(lambda first: first[0] + BREAK, text)


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    """Changes every string inside a JSON value."""
    if isinstance(value, dict):
        return {_each_text(name, change): _each_text(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _with_marks(messages: list[Message]) -> tuple[list[Label], list[Message]]:
    """Returns the label of each part of each message, and the messages with those parts marked by their numbers."""
    labels: list[Label] = []

    def mark(text: str, label: Label) -> str:
        labels.append(label)
        return marked(text, len(labels) - 1)

    def of_message(index: int, message: Message) -> Message:
        label, changes = Label(message.role, index, "text"), dict[str, Any]()
        if message.reasoning:
            changes["reasoning"] = mark(message.reasoning, label._replace(kind="reasoning"))
        # Templates test for empty content, so that is marked only if nothing else would show where the message is.
        if message.content.strip() or not (message.tool_calls or message.role == "system"):
            changes["content"] = mark(message.content, label)
        if message.tool_calls:
            changes["tool_calls"] = [
                call.model_copy(update={"name": mark(call.name, label._replace(kind="call"))})
                for call in message.tool_calls
            ]
        return message.model_copy(update=changes)

    return labels, [of_message(*pair) for pair in enumerate(messages)]


def _for_template(message: Message, takes_objects: bool) -> dict[str, Any]:
    """Returns the message with only the fields that it has, since templates test whether a field is there."""
    fields: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.reasoning:
        fields |= dict.fromkeys(("reasoning_content", "reasoning", "thinking"), message.reasoning)
    if message.tool_calls:
        fields["tool_calls"] = [
            {"type": "function", "function": {"name": call.name, "arguments": _arguments(call, takes_objects)}}
            | ({"id": call.id} if call.id else {})
            for call in message.tool_calls
        ]
    named = {"tool_call_id": message.tool_call_id, "name": message.tool_name}
    return fields | {name: value for name, value in named.items() if value}


def _arguments(call: ToolCall, takes_objects: bool) -> Any:
    if takes_objects:
        with suppress(ValueError, RecursionError):  # A model can write a call that is not JSON.
            return json.loads(call.arguments)
    return call.arguments


def _left_out(by: str, missing: list[Label], messages: list[Message], lacks_tools: bool) -> list[str]:
    """Returns a note for each kind of part that the model never gets to read."""
    indexes: dict[str, list[int]] = defaultdict(list)
    for role, index, kind in missing:
        if index is not None and (kind != "text" or messages[index].content.strip()):
            what = {"system": "system prompt", "tool": "tool result"}.get(role or "") or _KIND_NAMES[kind]
            indexes[what].append(index)
    notes = [f"{by} leaves out the {what} of {name_messages(found)}." for what, found in indexes.items()]
    return notes + [f"{by} leaves out the definitions of the tools."] * lacks_tools
