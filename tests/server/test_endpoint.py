"""The endpoint as OpenAI's own client sees it."""

import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from starlette.testclient import TestClient

from sublens.lens.readout import Readout
from sublens.protocol.requests import MAX_REQUEST_BYTES
from sublens.server import endpoint
from sublens.server import worker as limits
from sublens.server.app import create_app
from sublens.server.worker import Worker
from tests.server.serving import CONTEXT, WEATHER, joined, serving, usual_engine, wait_until
from tests.support.turns import assert_same_frames, chat, connected, conversation, frames, turn

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.fixture(scope="module")
def served():
    with serving(usual_engine()) as served:
        yield served


@pytest.fixture
def endless(served, monkeypatch):
    """The model never ends a reply. This lists the number of rows in each of its steps."""
    steps, step = [], served.engine.runner.step
    monkeypatch.setattr(served.engine.format, "stop_ids", set())
    monkeypatch.setattr(served.engine.runner, "step", lambda rows: (steps.append(len(rows)), step(rows)))
    return steps


def test_the_model_is_listed(served):
    assert [model.id for model in served.client.models.list()] == [served.model]
    assert served.client.models.retrieve(served.model).id == served.model
    with pytest.raises(openai.NotFoundError, match="not served here"):
        served.client.models.retrieve("some/other")


def test_a_reply_streamed_or_whole_is_the_sockets_at_openais_defaults(served, endless):
    with connected(served) as socket:
        events = turn(socket, chat("Rivers?", max_tokens=30, seed=7, temperature=1, top_p=1))
    whole = served.create(max_tokens=30, seed=7)
    *chunks, last = served.create(max_completion_tokens=30, seed=7, stream=True, stream_options={"include_usage": True})
    assert whole.choices[0].message.content == joined(chunks) == events[-1]["answer"]
    assert [chunk.choices[0].finish_reason for chunk in chunks[-2:]] == [None, "length"]
    assert (whole.choices[0].finish_reason, chunks[0].choices[0].delta.role) == ("length", "assistant")
    read = len(frames(events, "reading"))
    for usage in (whole.usage, last.usage):
        assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (read, 30, read + 30)
    assert last.choices == [] and len(chunks) > 10 and not whole.model_extra


def test_with_no_limit_a_reply_may_fill_the_context(served, endless):
    start = served.create("~" * (CONTEXT - 270))
    assert start.usage.total_tokens == CONTEXT and start.usage.completion_tokens > 220


def test_a_seed_repeats_a_reply_even_if_negative(served, endless):
    replies = [served.create(max_tokens=8, seed=seed).choices[0].message.content for seed in (-1, -1, 1, 2**63 - 1025)]
    assert replies[0] == replies[1] and len(set(replies)) == 3
    greedy = {
        served.create(max_tokens=8, **how).choices[0].message.content for how in ({"top_p": 0}, {"temperature": 0})
    }
    assert len(greedy) == 1


@pytest.mark.parametrize(
    ("stop", "content"),
    [("run d", "Rivers "), (["sea", "n do"], "Rivers ru"), ("the sea!", "Rivers run down to the sea")],
)
def test_a_stop_string_ends_the_reply_and_is_never_sent(served, monkeypatch, stop, content):
    served.will_write(monkeypatch, "Rivers run down to the sea")
    (choice,) = served.create(stop=stop).choices
    served.will_write(monkeypatch, "Rivers run down to the sea")
    chunks = list(served.create(stop=stop, stream=True))
    assert (choice.message.content, choice.finish_reason) == (content, "stop")
    assert (joined(chunks), chunks[-1].choices[0].finish_reason) == (content, "stop")


def test_reasoning_is_kept_apart_and_no_stop_string_counts_in_it(served, monkeypatch):
    served.will_write(monkeypatch, "water. 猫\n</think>\n\nThe sea. More")
    whole = served.create(reasoning_effort="high", stop=".")
    served.will_write(monkeypatch, "water. 猫\n</think>\n\nThe sea. More")
    chunks = list(served.create(stream=True, stop=".", extra_body={"chat_template_kwargs": {"enable_thinking": True}}))
    message = whole.choices[0].message
    assert (message.reasoning_content, message.content) == ("water. 猫", "The sea")
    assert (joined(chunks, "reasoning_content"), joined(chunks)) == ("water. 猫", "The sea")
    assert 0 < whole.usage.completion_tokens_details.reasoning_tokens < whole.usage.completion_tokens


def test_content_parts_and_the_developer_role_are_read_as_text(served):
    parts = [{"type": "text", "text": "Rivers?"}]
    plain = [{"role": "system", "content": "Rivers?"}, {"role": "user", "content": "Rivers?"}]
    parted = [{"role": "developer", "content": parts}, {"role": "user", "content": parts}]
    first, second = (served.create(messages, max_tokens=8, seed=1) for messages in (plain, parted))
    assert (first.choices, first.usage.prompt_tokens) == (second.choices, second.usage.prompt_tokens)


def test_neutral_values_change_nothing(served):
    neutral = {"n": 1, "frequency_penalty": 0.0, "presence_penalty": 0, "logprobs": False, "logit_bias": {}, "stop": []}
    neutral |= {"user": "a", "tools": [], "tool_choice": "auto", "response_format": {"type": "text"}, "top_p": None}
    neutral |= {"extra_body": {"unheard_of": None, "top_k": -1}, "stream": False, "stream_options": None}
    assert served.create(max_tokens=8, seed=1, **neutral).choices == served.create(max_tokens=8, seed=1).choices


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "status", "param", "words"),
    [
        ({"n": 2}, 400, "n", "cannot honour"),
        ({"logprobs": True}, 400, "logprobs", "cannot honour"),
        ({"presence_penalty": 0.5}, 400, "presence_penalty", "cannot honour"),
        ({"response_format": {"type": "json_object"}}, 400, "response_format", "cannot honour"),
        ({"tools": [WEATHER], "tool_choice": "required"}, 400, "tool_choice", "auto"),
        (
            {"tools": [{"type": "function", "function": {"name": "f", "strict": True}}]},
            400,
            "tools.0.function",
            "strict",
        ),
        ({"temperatur": 1}, 400, "temperatur", 'nearest is "temperature"'),
        ({"temperature": "hot"}, 400, "temperature", "number"),
        ({"max_tokens": 0}, 400, "max_tokens", "1"),
        ({"watch": ["a"] * 65}, 400, "watch", "64"),
        ({"interventions": [{"op": "steer", "word": "sea", "layers": [99]}]}, 400, None, "99"),
        ({"messages": []}, 400, "messages", "at least 1"),
        ({"messages": [{"role": "wizard", "content": "a"}]}, 400, "messages", "wizard"),
        ({"messages": [{"role": "user", "content": [IMAGE]}]}, 400, "messages", "an image in message 0"),
        ({"messages": conversation("~" * CONTEXT)}, 400, "messages", "context_length_exceeded"),
        ({"messages": conversation("~" * 2**20)}, 400, "messages", "context_length_exceeded"),
        ({"model": "gpt-4o"}, 404, "model", "model_not_found"),
    ],
)
def test_a_refusal_has_openais_form_and_its_status(served, stream, fields, status, param, words):
    with pytest.raises(openai.APIStatusError) as refusal:
        served.create(stream=stream, extra_body=fields)
    error = refusal.value
    assert (error.status_code, error.param, error.type) == (status, param, "invalid_request_error")
    assert words in f"{error.body['message']} {error.code}"


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("POST", "chat/completions", b'{"model": ', 400),
        ("POST", "chat/completions", b"[]", 400),
        ("POST", "chat/completions", b'{"model": "\\ud800\xff"}', 400),
        ("POST", "chat/completions", b"[" * 10_000, 400),
        ("POST", "chat/completions", iter([b" " * MAX_REQUEST_BYTES, b" "]), 413),
        ("GET", "chat/completions", None, 405),
        ("POST", "embeddings", b"{}", 404),
        ("GET", "models", None, 503),
        ("POST", "chat/completions", json.dumps({"model": "m", "messages": conversation("a")}), 503),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_server_that_is_still_loading_refuses_in_openais_form(method, path, body, status):
    web = TestClient(create_app(Worker(print), "127.0.0.1"), base_url="http://localhost")
    response = web.request(method, f"/v1/{path}", content=body)
    assert (response.status_code, list(response.json()["error"])) == (status, ["message", "type", "param", "code"])
    assert ("retry-after" in response.headers) == (status == 503)


def test_a_huge_body_is_refused_before_it_is_sent(served):
    with served.send_raw(length=10**10) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    with pytest.raises(openai.APIStatusError, match="over the limit of 4 MB"):
        served.create("a" * 2 * MAX_REQUEST_BYTES)


@pytest.mark.parametrize("stream", [False, True])
def test_a_failure_in_the_model_is_a_server_error(served, monkeypatch, stream):
    monkeypatch.setattr(served.engine.runner, "step", lambda rows: 1 / 0)
    with pytest.raises(openai.APIError, match="ZeroDivisionError") as failure:
        list(served.create(stream=stream))
    assert failure.value.type == "server_error"


def test_readings_are_the_sockets_frames(served, endless):
    extra = {"watch": ["sea"], "interventions": [{"op": "swap", "word": "France", "to": "China"}]}
    with connected(served) as socket:
        events = turn(socket, chat("France?", temperature=1, top_p=1, **extra))
    readings = served.create("France?", max_tokens=6, seed=1, extra_body=extra).readings
    chunks = list(served.create("France?", max_tokens=6, seed=1, extra_body=extra, stream=True))
    assert_same_frames(readings["frames"], events)
    assert_same_frames([f for chunk in chunks for f in getattr(chunk, "readings", {"frames": []})["frames"]], events)
    for told in (readings, chunks[0].readings):
        assert (told["layers"], told["spellings"]) == (served.engine.hello.layers, events[0]["spellings"])
        assert told["settings"]["interventions"] == events[0]["settings"]["interventions"]


def test_unless_asked_the_lens_does_no_work_and_nobody_hears_of_the_conversation(served, monkeypatch):
    with connected(served) as socket:
        with monkeypatch.context() as patch:
            patch.setattr(Readout, "transport", lambda *_: pytest.fail("the lens was used"))
            served.create("A secret", max_tokens=3)
        assert turn(socket, chat("Mine"))[0]["text"] == "Mine"


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_its_job(served, endless, stream):
    with served.send_raw(stream=stream):
        wait_until(lambda: len(endless) > 5)
    wait_until(lambda: not served.pending())
    assert len(endless) < CONTEXT / 2


def test_a_client_that_stalls_pauses_only_itself_counts_as_open_and_loses_nothing(served, endless, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNSENT_EVENTS", 16)
    with served.send_raw(stream=True, max_tokens=200, watch=["sea"], stream_options={"include_usage": True}) as stalled:
        wait_until(lambda: served.pending() and not served.pending()[0].can_advance and len(endless) > 30)
        assert served.create(max_tokens=5).usage.completion_tokens == 5
        monkeypatch.setattr(endpoint, "MAX_OPEN_REQUESTS", 1)
        with pytest.raises(openai.RateLimitError, match="open requests"):
            served.create()
        assert served.pending()
        text = stalled.makefile("rb").read()
    assert text.count(b'"phase":"thinking"') == 200 and b"data: [DONE]" in text


def test_eight_clients_share_passes_and_reuse_their_caches(served, endless):
    def talk(number):
        question = f"Pupil {number} asks where rivers run. " * 10
        first = served.create(question, max_tokens=60, seed=number)
        return first, served.create(conversation(question, first.choices[0].message.content, "And?"), max_tokens=2)

    with ThreadPoolExecutor(8) as pool:
        talks = list(pool.map(talk, range(8)))
    assert max(endless) == 8
    assert all(second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens for first, second in talks)
