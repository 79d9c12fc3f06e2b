"""Reads the tool calls in a model's reply.

Each family of models writes calls in its own markup. The markup is described here in the form that transformers'
`parse_response` takes, and a tokenizer that brings its own description is read by that.
"""

import json
import secrets
from typing import TYPE_CHECKING, Any

import regex

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Json = dict[str, Any]

_NAME = r"(?P<name>[\w.-]+)"


def _markup(opening: str, closing: str, name: str = "{name}", arguments: str = "{content}", **options: Any) -> Json:
    transform = {"function": {"name": name, "arguments": arguments}}
    field = {"open_pattern": opening, "close_pattern": closing, "content": "json", "repeats": True}
    return field | {"transform": transform} | options


def _tags(pattern: str) -> Json:
    return {"content": "xml-inline", "content_args": {"tag_pattern": pattern}}


# A chat template that contains the key writes calls in that markup. The first row that fits is used.
_MARKUPS = {
    # Qwen3.5, Qwen3-Coder and Nemotron.
    "<parameter=": _markup(
        rf"<tool_call>\s*<function={_NAME}>",
        r"</function>\s*</tool_call>",
        **_tags(r"<parameter=(?P<key>[^>\n]+)>\n?(?P<value>.*?)\n?</parameter>"),
    ),
    # GLM.
    "<arg_key>": _markup(
        rf"<tool_call>\s*{_NAME}",
        "</tool_call>",
        **_tags(r"<arg_key>(?P<key>.*?)</arg_key>\s*<arg_value>(?P<value>.*?)</arg_value>"),
    ),
    # Qwen2.5, Qwen3, SmolLM3 and Hermes.
    "<tool_call>": _markup("<tool_call>", "</tool_call>", "{content.name}", "{content.arguments}"),
    # Gemma 4.
    "<|tool_call>": _markup(
        rf"<\|tool_call>call:{_NAME}",
        r"<tool_call\|>",
        content_args={"unquoted_keys": True, "string_delims": [['<|"|>', '<|"|>']]},
    ),
    # LFM2.
    "<|tool_call_start|>": _markup(
        r"<\|tool_call_start\|>",
        r"<\|tool_call_end\|>",
        arguments="{arguments}",
        content="python-call-list",
        transform_each=True,
    ),
    # DeepSeek V3 and R1.
    "<｜tool▁sep｜>": _markup(
        rf"(?:<｜tool▁calls▁begin｜>)?<｜tool▁call▁begin｜>function<｜tool▁sep｜>{_NAME}\s*```json",
        r"```\s*<｜tool▁call▁end｜>(?:\s*<｜tool▁calls▁end｜>)?",
    ),
    # gpt-oss names the function before or after the channel.
    "<|call|>": _markup(
        rf"(?:<\|start\|>assistant)?(?:<\|channel\|>\w+)? ?to=functions\.{_NAME}.*?<\|message\|>", r"<\|call\|>"
    ),
    # Llama 3 writes a call as the whole reply.
    "ipython<|end_header_id|>": _markup(
        r'\A\s*(?:<\|python_tag\|>)?(?=\{\s*"(?:name|type)")', r"<\|eom_id\|>", "{content.name}", "{content.parameters}"
    ),
}


def markup_of(tokenizer: "PreTrainedTokenizerBase") -> Json | None:
    """Returns the description of the model's tool calls, or None if it has none that can be read."""
    own = (getattr(tokenizer, "response_template", None) or {}).get("fields", {}).get("tool_calls", {})
    if "open" in own or "open_pattern" in own:
        return own
    template = str(tokenizer.chat_template or "")
    return next((markup for sign, markup in _MARKUPS.items() if sign in template), None)


class CallReader:
    """Finds and parses the calls that a model makes to one request's tools."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", markup: Json, tools: list[Any]) -> None:
        self._tokenizer = tokenizer
        self._tools = tools
        between = {"content": "text", "repeats": True, "join": ""}
        self._template = {"start_anchor_pattern": r"\A", "fields": {"tool_calls": markup, "content": between}}
        literals = [markup["open"]] if isinstance(markup.get("open"), str) else markup.get("open", [])
        pattern = markup.get("open_pattern") or "|".join(map(regex.escape, literals))
        self.opening = regex.compile(pattern, regex.DOTALL)
        """Matches the start of a call."""

    def parse(self, text: str) -> tuple[list[Json], str]:
        """Returns the calls, in OpenAI's form, and the text around them. If any call is malformed, there are none."""
        try:
            message: Any = self._tokenizer.parse_response(text, self._template, prefix="", tools=self._tools)
            calls = [call for found in _as_list(message["tool_calls"]) for call in _as_list(found)]
            return [_in_openai_form(call["function"]) for call in calls], message.get("content", "")
        except (ValueError, KeyError, TypeError, RecursionError):
            return [], text


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _in_openai_form(function: Json) -> Json:
    name, arguments = function["name"], function["arguments"]
    if isinstance(arguments, str):  # Some models quote the whole object.
        arguments = json.loads(arguments)
    if not isinstance(name, str) or not isinstance(arguments, dict):
        raise TypeError("a call needs a name and an object of arguments")
    function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False, allow_nan=False)}
    return {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}
