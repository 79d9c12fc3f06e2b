"""Tells a reply's reasoning from its answer, by the markers that models put around them.

This needs only text, so it also serves stored sessions. web/state/reasoning.js does the same for the page.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

Kind = Literal["reasoning", "answer"]

THINK = ("<think>", "</think>")
_BRACKETS = (
    THINK,  # Qwen, DeepSeek, GLM, Nemotron, LFM2 and most others.
    ("<|channel>thought", "<channel|>"),  # Gemma 4.
    ("[THINK]", "[/THINK]"),  # Mistral.
    ("<seed:think>", "</seed:think>"),
)
_TELLING_LENGTH = 3  # Fewer characters, such as "[", may as well start an answer.
# A gpt-oss reply is a series of messages. Each names its channel, and the one named "final" is the answer.
_CHANNEL, _BODY = "<|channel|>", "<|message|>"
_END_OF_BODY = re.compile(r"<\|(?:end|start|call|return)\|>")


class Part(NamedTuple):
    """A stretch of a reply, counted in characters. Whatever lies outside every part is markup."""

    kind: Kind
    start: int
    end: int


def parts_of(reply: str, lead_in: str) -> list[Part]:
    """Divides a chat reply, which may be unfinished.

    `lead_in` is the template's text before the reply, since some templates open the reasoning themselves.
    """
    first = _skip_space(reply, 0)
    if reply.startswith(_CHANNEL, first):
        return list(_channel_parts(reply, first))
    for opening, closing in _BRACKETS:
        if len(reply) - first >= _TELLING_LENGTH and opening.startswith(reply[first:]):
            return []  # An opening can take several tokens to write.
        is_written = reply.startswith(opening, first)
        if is_written or lead_in.rstrip().endswith(opening):
            start = _skip_space(reply, first + len(opening) * is_written)
            reasoning, closed, _ = reply[start:].partition(closing)
            if not closed:
                return [Part("reasoning", start, len(reply))]
            answer = _skip_space(reply, start + len(reasoning) + len(closing))
            return [Part("reasoning", start, start + len(reasoning)), Part("answer", answer, len(reply))]
    return [Part("answer", 0, len(reply))]


def text_of(kind: Kind, reply: str, lead_in: str) -> str:
    """Returns the reply's reasoning or its answer. A reply that ended while reasoning has an empty answer."""
    text = "\n\n".join(reply[part.start : part.end] for part in parts_of(reply, lead_in) if part.kind == kind)
    return text.rstrip() if kind == "reasoning" else text


def split_reasoning(content: str, template: str) -> tuple[str, str]:
    """Returns the reasoning and the answer in an earlier reply that a client sent back whole.

    Only markers that the chat template knows count, so for any other model the text stays as it is.
    """
    if _CHANNEL in template and content.lstrip().startswith(_CHANNEL):
        return text_of("reasoning", content, ""), text_of("answer", content, "")
    for opening, closing in _BRACKETS:
        if closing in template and (closing in content or content.lstrip().startswith(opening)):
            reasoning, _, answer = content.rpartition(closing) if closing in content else (content, "", "")
            return reasoning.lstrip().removeprefix(opening).strip(), answer.lstrip()
    return "", content


def join_prefill(lead_in: str, prefill: str, template: str) -> tuple[str, str]:
    """Returns the template's text before a reply and the prefill, changed so that the one leads to the other.

    A prefill starts the answer, so reasoning that the template opened is closed. One that starts with `<think>` starts
    the reasoning instead, and gets the model's own markers.
    """
    reasons = prefill.startswith(THINK[0])
    reasoning, closed, answer = prefill.removeprefix(THINK[0]).partition(THINK[1])
    if _CHANNEL in template:
        final = f"{_CHANNEL}final{_BODY}"
        ending = f"<|end|><|start|>assistant{final}{answer.lstrip()}" if closed else ""
        return (
            (lead_in, f"{_CHANNEL}analysis{_BODY}{reasoning.lstrip()}{ending}")
            if reasons
            else (lead_in + final, prefill)
        )
    for opening, closing in _BRACKETS:
        if closing in template or opening in lead_in:
            if reasons:
                start = opening if opening == THINK[0] or reasoning.startswith("\n") else opening + "\n"
                return lead_in.partition(opening)[0], start + reasoning + closing * bool(closed) + answer
            if lead_in.rstrip().endswith(opening):
                return lead_in + (f"\n{closing}\n\n" if opening == THINK[0] else closing), prefill
    return lead_in, prefill


def _channel_parts(reply: str, start: int) -> Iterator[Part]:
    for message in reply[start:].split(_CHANNEL)[1:]:
        start += len(_CHANNEL) + len(message)
        header, has_body, body = message.partition(_BODY)
        if has_body:
            length = len(_END_OF_BODY.split(body, maxsplit=1)[0])
            yield Part(
                "answer" if header.startswith("final") else "reasoning", start - len(body), start - len(body) + length
            )


def _skip_space(text: str, start: int) -> int:
    return len(text) - len(text[start:].lstrip())
