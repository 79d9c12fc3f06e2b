"""Tool calls in each family's markup, and what a stream may send before a reply is complete."""

import json

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.lib.streaming.chat import ChatCompletionStreamState

from sublens.protocol.files import read_session
from sublens.protocol.turns import Recording
from sublens.server.reply_parts import ReplyDivider
from sublens.server.tool_calls import CallReader, markup_of
from tests.model.templates import REAL, STAND_INS, tokenizer_for
from tests.server.serving import TEMPLATE, WEATHER, engine_with, joined, serving, usual_engine
from tests.support.turns import conversation

ARGUMENTS = {"city": "75001", "days": 3}
HERMES = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "75001", "days": 3}}\n</tool_call>'
TAGS = (
    "<tool_call>\n<function=get_weather>\n<parameter=city>\n75001\n</parameter>\n<parameter=days>\n3\n</parameter>\n"
    "</function>\n</tool_call>"
)
ANALYSIS = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant"
CALLS = [
    ("qwen3", f"<think>\nHm\n</think>\n\n{HERMES}"),
    ("qwen3.5-4B", f"Hm\n</think>\n\n{TAGS}"),
    ("nemotron_3_nano", f"Hm\n</think>\n{TAGS}\n"),
    (
        "glm4moe",
        "\n<think>Hm</think>\n<tool_call>get_weather\n<arg_key>city</arg_key>\n<arg_value>75001</arg_value>\n"
        "<arg_key>days</arg_key>\n<arg_value>3</arg_value>\n</tool_call>",
    ),
    (
        "gemma4-31B-it",
        '<|channel>thought\nHm\n<channel|><|tool_call>call:get_weather{city:<|"|>75001<|"|>,days:3}<tool_call|>',
    ),
    ("gptoss", f"{ANALYSIS} to=functions.get_weather<|channel|>commentary json<|message|>{json.dumps(ARGUMENTS)}"),
    (
        "gptoss",
        f"{ANALYSIS}<|channel|>commentary to=functions.get_weather <|constrain|>json<|message|>{json.dumps(ARGUMENTS)}",
    ),
    ("lfm2_2_5", "<think>Hm</think><|tool_call_start|>[get_weather(city='75001', days=3)]<|tool_call_end|>"),
    ("llama3_2", json.dumps({"name": "get_weather", "parameters": ARGUMENTS})),
]


def real_template(shared, name):
    return (shared / f"data/chat-templates/{name}.jinja").read_text("utf-8")


def functions(calls):
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls or []]


def divider_for(tokenizer, stops=()):
    return ReplyDivider(list(stops), CallReader(tokenizer, markup_of(tokenizer), [WEATHER]), raw=False)


@pytest.mark.parametrize(("name", "written"), CALLS, ids=[name for name, _ in CALLS])
def test_an_agents_round_trip_with_each_real_template(shared, monkeypatch, tmp_path, name, written):
    with serving(engine_with(REAL[name], real_template(shared, name)), tmp_path) as served:
        options = {"tools": [WEATHER], "reasoning_effort": "high" if served.engine.hello.thinking else None}
        served.will_write(monkeypatch, written)
        state = ChatCompletionStreamState()
        for chunk in served.create("Rain?", stream=True, **options):
            state.handle_chunk(chunk)
        (choice,) = state.get_final_completion().choices
        message = choice.message
        assert (choice.finish_reason, functions(message.tool_calls)) == ("tool_calls", [("get_weather", ARGUMENTS)])
        assert (message.content, getattr(message, "reasoning_content", "")) == ("", "Hm" * ("Hm" in written))

        result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Drizzle"}
        served.create([*conversation("Rain?"), message.model_dump(), result], max_tokens=1, **options)
    (file,) = tmp_path.iterdir()
    first, second = Recording(read_session(file)).turns
    assert second.parent is first and "Drizzle" in "".join(second.tokens().values())


def test_deepseeks_calls_are_read_although_its_template_offers_no_tools(shared):
    divider = divider_for(tokenizer_for(REAL["deepseekv3"], real_template(shared, "deepseekv3")))
    call = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>get_weather\n"
    call += f"```json\n{json.dumps(ARGUMENTS)}\n```<｜tool▁call▁end｜>"
    divider.text = f"<｜tool▁calls▁begin｜>{call}\n{call}<｜tool▁calls▁end｜>"
    parts = divider.final(is_complete=True)
    assert ([json.loads(call["function"]["arguments"]) for call in parts.calls], parts.content) == ([ARGUMENTS] * 2, "")


def test_a_tokenizers_own_description_is_used():
    tokenizer = tokenizer_for(TEMPLATE, TEMPLATE.text)
    own = {"open": "[CALL]", "close": "[/CALL]", "content": "json", "transform": {"function": "{content}"}}
    tokenizer.response_template = {"fields": {"tool_calls": own}}
    divider = divider_for(tokenizer)
    divider.text = '[CALL]{"name": "f", "arguments": {}}[/CALL]'
    assert [call["function"] for call in divider.final(is_complete=True).calls] == [{"name": "f", "arguments": "{}"}]


@pytest.fixture(scope="module")
def served():
    with serving(usual_engine()) as served:
        yield served


@pytest.mark.parametrize(
    ("written", "options", "content", "calls", "reason"),
    [
        (f"One moment.\n{HERMES}\n{HERMES}", {}, "One moment.", 2, "tool_calls"),
        (f"{HERMES}\n{HERMES}", {"parallel_tool_calls": False}, None, 1, "tool_calls"),
        (f"{HERMES}</think>No need.", {"reasoning_effort": "low"}, "No need.", 0, "stop"),
        ('<tool_call>{"name": </tool_call>', {}, '<tool_call>{"name": </tool_call>', 0, "stop"),
        (HERMES, {"tool_choice": "none"}, HERMES, 0, "stop"),
        (HERMES, {"max_tokens": 1}, "<", 0, "length"),
    ],
)
def test_only_whole_calls_in_the_answer_count(served, monkeypatch, written, options, content, calls, reason):
    served.will_write(monkeypatch, written)
    (choice,) = served.create(tools=[WEATHER], **options).choices
    served.will_write(monkeypatch, written)
    chunks = list(served.create(tools=[WEATHER], stream=True, **options))
    streamed = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or []]
    assert (choice.message.content, joined(chunks)) == (content, content or "")
    assert functions(choice.message.tool_calls) == functions(streamed) == [("get_weather", ARGUMENTS)] * calls
    assert choice.finish_reason == chunks[-1].choices[0].finish_reason == reason
    assert [call.index for call in streamed] == list(range(len({call.id for call in streamed})))


def test_tools_are_refused_where_the_template_has_none():
    with serving(engine_with(STAND_INS["channels"])) as served, pytest.raises(openai.BadRequestError) as refusal:
        served.create(tools=[WEATHER])
    assert refusal.value.param == "tools" and "has no tools" in refusal.value.message


PIECES = ["<think>", "</think>", "\n", " ", "a", "ab", "b.", "<", ">", "[", '{"name"', HERMES, "<tool_call>"]
PIECES += [ANALYSIS, "<|channel|>final<|message|>", " to=functions.f<|message|>{}", "<|end|>"]


@given(
    pieces=st.lists(st.sampled_from(PIECES), max_size=7),
    stops=st.lists(st.sampled_from(["ab", "aab.", "\n ", "b", "><", " <"]), max_size=2),
    lead_in=st.sampled_from(["", "<think>\n"]),
    sign=st.sampled_from(["<tool_call>", "<|call|>", "ipython<|end_header_id|>"]),
    is_complete=st.booleans(),
)
def test_a_stream_never_sends_what_the_whole_reply_lacks(pieces, stops, lead_in, sign, is_complete):
    tokenizer = usual_engine().model.tokenizer
    markup = markup_of(type("Tokenizer", (), {"chat_template": sign}))
    divider, sent = ReplyDivider(stops, CallReader(tokenizer, markup, [WEATHER]), raw=False), []
    divider.lead_in = lead_in
    for character in "".join(pieces):
        divider.text += character
        sent.append(divider.settled())
        if divider._stop_start() < len(divider.text):
            break
    final = divider.final(is_complete=is_complete)
    assert all(final.content.startswith(part.content) and final.reasoning.startswith(part.reasoning) for part in sent)
    assert final.calls or not any(stop in final.content for stop in stops)
