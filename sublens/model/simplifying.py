"""Rewrites a written conversation for a chat template that refuses it as it is, changing as little as it can."""

import json
from collections.abc import Callable, Iterator
from itertools import combinations, groupby
from typing import NamedTuple

from sublens.protocol.events import Message, ToolCall


class Step(NamedTuple):
    apply: Callable[[list[Message]], list[Message]]
    note: str


def simplifications(messages: list[Message]) -> Iterator[tuple[Step, ...]]:
    """Yields the sets of steps to try, the smallest first. Each step of a set changes something."""
    for size in range(len(_STEPS) + 1):
        for steps in combinations(_STEPS, size):
            stages = [messages]
            for step in steps:
                stages.append(step.apply(stages[-1]))
                if stages[-1] == stages[-2]:
                    break
            else:
                yield steps


def simplified(messages: list[Message], steps: tuple[Step, ...]) -> list[Message]:
    for step in steps:
        messages = step.apply(messages)
    return messages


def call_as_text(call: ToolCall) -> str:
    return f'{{"name": {json.dumps(call.name, ensure_ascii=False)}, "arguments": {call.arguments}}}'


def _without_reasoning(messages: list[Message]) -> list[Message]:
    return [message.model_copy(update={"reasoning": None}) for message in messages]


def _tools_as_text(messages: list[Message]) -> list[Message]:
    def as_text(message: Message) -> Message:
        if message.role == "tool":
            return Message(role="user", content=message.content)
        content = "\n".join(filter(None, [message.content, *map(call_as_text, message.tool_calls or [])]))
        return message.model_copy(update={"content": content, "tool_calls": None})

    return list(map(as_text, messages))


def _later_system_as_user(messages: list[Message]) -> list[Message]:
    return messages[:1] + _system_as_user(messages[1:])


def _system_as_user(messages: list[Message]) -> list[Message]:
    return [Message(role="user", content=m.content) if m.role == "system" else m for m in messages]


def _alternating(messages: list[Message]) -> list[Message]:
    """Joins neighbours of one role, and puts an empty message from the user before an assistant who speaks first."""
    joined = []
    for role, group in groupby(messages, lambda message: message.role):
        run = list(group)
        if role == "tool" or any(message.tool_calls for message in run):
            joined += run
        else:
            joined.append(run[-1].model_copy(update={"content": "\n\n".join(message.content for message in run)}))
    first = int(joined[0].role == "system")
    if all(message.role != "user" for message in joined[first : first + 1]):
        joined.insert(first, Message(role="user", content=""))
    return joined


_REFUSES = "The chat template refuses"
_STEPS = (
    Step(_without_reasoning, f"{_REFUSES} the reasoning where it stands."),
    Step(_tools_as_text, f"{_REFUSES} these tool calls, so they were read as text, and their results as the user's."),
    Step(_later_system_as_user, f"{_REFUSES} a late system message, so it was read as the user's."),
    Step(_system_as_user, f"{_REFUSES} the system role, so those messages were read as the user's."),
    Step(_alternating, f"{_REFUSES} this order of roles, so messages were joined to alternate, the user's first."),
)
