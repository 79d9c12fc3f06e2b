"""Reads the body of an OpenAI chat request, refuses what Sublens cannot honour, and makes a `Chat` of the rest."""

import codecs
import json
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import from_json

from sublens.common.errors import SublensError
from sublens.protocol.checks import Interventions, Strict, Words, describe_problems
from sublens.protocol.events import Hello
from sublens.protocol.requests import MAX_SEED, MAX_STOP_STRINGS, Chat, StopString
from sublens.protocol.transcripts import conversation_of
from sublens.server.api_errors import ApiError, bad_request
from sublens.server.tool_calls import Json

MAX_MESSAGES = 10_000

# These say who is asking or how to bill, and do not change a reply.
_IGNORED = {"user", "metadata", "safety_identifier", "prompt_cache_key", "prompt_cache_retention", "service_tier"}
# Sublens lacks these features, so each is accepted only at the values that leave it off. The last five are vLLM's.
_NEUTRAL: dict[str, list[Any]] = {
    "n": [1],
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "logit_bias": [{}],
    "logprobs": [False],
    "top_logprobs": [0],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
    "verbosity": ["medium"],
    "store": [False],
    "functions": [[]],
    "function_call": ["none", "auto"],
    "repetition_penalty": [1],
    "top_k": [0, -1],
    "min_p": [0],
    "best_of": [1],
    "echo": [False],
}


def _stop_strings(given: object) -> object:
    strings = [given] if isinstance(given, str) else given
    return [string for string in strings if string != ""] if isinstance(strings, list) else strings


class _StreamOptions(Strict):
    include_usage: bool | None = None
    include_obfuscation: Literal[False] | None = None


class _TemplateOptions(Strict):
    enable_thinking: bool | None = None


class _Function(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow")

    name: str
    description: str | None = ""  # Several templates need both, which OpenAI lets a client leave out.
    parameters: Json | None = {"type": "object", "properties": {}}
    strict: bool | None = Field(default=None, exclude=True)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.strict:
            raise ValueError('Sublens cannot hold a model to a schema, so "strict" must be false')
        return self


class _Tool(BaseModel):
    type: Literal["function"]
    function: _Function


class CompletionRequest(Strict):
    """Holds the parameters that Sublens honours, with OpenAI's defaults."""

    _advice = {"edits": 'Edits go in "interventions"', "thinking": 'Thinking is switched by "reasoning_effort"'}  # noqa: RUF012

    model: str
    messages: list[Json] = Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    temperature: float = Field(default=1, ge=0, le=2)
    top_p: float = Field(default=1, ge=0, le=1)
    seed: int | None = None
    stop: Annotated[list[StopString], Field(max_length=MAX_STOP_STRINGS), BeforeValidator(_stop_strings)] = []  # noqa: RUF012
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    tools: list[_Tool] = Field(default=[], fail_fast=True)
    tool_choice: Literal["auto", "none"] = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh"] | None = None
    chat_template_kwargs: _TemplateOptions = _TemplateOptions()
    watch: Words | None = None
    interventions: Interventions | None = None

    @property
    def wants_readings(self) -> bool:
        return self.watch is not None or self.interventions is not None

    @property
    def offered_tools(self) -> list[Json]:
        return [tool.model_dump(exclude_none=True) for tool in self.tools if self.tool_choice != "none"]

    def as_chat(self, hello: Hello, *, is_recorded: bool) -> Chat:
        """Returns the engine's request. The lens reads only if somebody will see its readings."""
        thinking = self._thinking(hello)
        try:
            conversation = conversation_of({"messages": self.messages, "tools": self.offered_tools})
            if conversation.notes:
                raise SublensError(f"Sublens reads only text. {' '.join(conversation.notes)}")
            return conversation.request(
                written="reply",
                max_tokens=min(filter(None, (self.max_tokens, self.max_completion_tokens, hello.context))),
                temperature=self.temperature if self.top_p else 0,  # The smallest nucleus is the likeliest token.
                top_p=self.top_p or 1,
                seed=None if self.seed is None else self.seed % (MAX_SEED + 1),
                stop=self.stop or None,
                thinking=thinking,
                readout=is_recorded or self.wants_readings,
                watch=self.watch,
                interventions=self.interventions,
            )
        except SublensError as error:
            raise bad_request(error, "messages") from None

    def _thinking(self, hello: Hello) -> bool:
        switch, name = self.chat_template_kwargs.enable_thinking, "chat_template_kwargs"
        if switch is None:
            switch, name = self.reasoning_effort not in (None, "none", "minimal"), "reasoning_effort"
        if switch and not hello.thinking:
            message = f'The chat template of {hello.model} has no switch for thinking. Leave "{name}" out.'
            raise ApiError(400, message, code="unsupported_parameter", param=name)
        return switch


def parse_completion_request(body: bytes) -> CompletionRequest:
    """Reads a request's body, and raises if it is refused. A null is the same as a parameter left out."""
    try:
        fields = from_json(body.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False)
    except ValueError as error:
        raise ApiError(400, f"The body is not valid JSON: {error}.", code="invalid_json") from None
    if not isinstance(fields, dict):
        raise ApiError(400, 'The body must be a JSON object with "model" and "messages".')
    given = {name: value for name, value in fields.items() if value is not None and name not in _IGNORED}
    for name, neutral in _NEUTRAL.items():
        if given.pop(name, neutral[0]) not in neutral:
            message = f'Sublens cannot honour "{name}". Leave it out, or send {json.dumps(neutral[0])}.'
            raise ApiError(400, message, code="unsupported_parameter", param=name)
    try:
        return CompletionRequest.model_validate(given)
    except ValidationError as error:
        unknown = (name[:40] for name in given if name not in CompletionRequest.model_fields)
        param = ".".join(map(str, error.errors()[0]["loc"])) or next(unknown, None)
        raise ApiError(400, f"The request was refused: {describe_problems(error)}.", param=param) from None
