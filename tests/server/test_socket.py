import json
from contextlib import ExitStack

import pytest
from websockets.sync.client import connect

from tests.support.turns import (
    assert_same_frames,
    chat,
    connected,
    frames,
    receive,
    receive_until,
    rest_of_turn,
    turn,
)

LONG = chat("Rivers", max_tokens=400, temperature=0)


@pytest.fixture
def socket(tiny_server):
    with connected(tiny_server) as socket:
        yield socket


def test_hello_comes_first_with_provenance_and_no_path(tiny_server):
    with connect(tiny_server.socket_url) as socket:
        hello = receive(socket)
    assert hello["type"] == "hello"
    assert (hello["format"], hello["model"], hello["n_layers"], hello["device"]) == (1, "tiny-llama", 4, "cpu")
    assert (hello["lens"]["kind"], hello["lens"]["approximate"], len(hello["lens"]["sha256"])) == ("quick", True, 64)
    assert {"revision", "dtype", "version", "layers"} <= set(hello)
    assert "/" not in json.dumps(hello)


REFUSED = [
    ("{not json", "Invalid JSON"),
    ("[]", "object"),
    (b"\xff\xfe", "Invalid JSON"),
    ({}, 'no "type"'),
    ({"type": "dance"}, "dance"),
    ({"type": "chat"}, '"messages" or "prompt"'),
    (chat("a", prompt="b"), '"messages" or "prompt"'),
    (chat(), "must end with a message from the user"),
    (chat("a", "b"), "must end with a message from the user"),
    (chat(messages=[{"role": "user"}]), "messages.0.content"),
    (chat(messages=[{"role": "robot", "content": "a"}]), "messages.0.role"),
    (chat("\ud83d"), "Invalid JSON"),
    (chat("a", temperature="hot"), "temperature"),
    (chat("a", temperature=-1), "temperature"),
    (chat("a", temperature=float("nan")), "temperature"),
    (chat("a", top_p=0), "top_p"),
    (chat("a", max_tokens=-5), "max_tokens"),
    (chat("a", seed=2**70), "seed"),
    (chat("a", interventions=[{"op": "ablate", "word": "sea", "layers": [99]}]), "99"),
    (chat("x " * 600), "context holds 512"),
    (chat("x" * 600_000, "y", "z" * 600_000), "limit is 1,000,000"),
    (chat("x" * 5_000_000), "limit of 4 MB"),
]


@pytest.mark.parametrize(("request_", "cause"), REFUSED, ids=range(len(REFUSED)))
def test_a_refusal_names_its_cause_opens_no_turn_and_leaves_the_socket_usable(socket, request_, cause):
    socket.send(json.dumps(request_) if isinstance(request_, dict) else request_)
    error = receive(socket)
    assert error["type"] == "error"
    assert cause in error["message"]
    assert turn(socket, chat("Rivers"))[0]["type"] == "user"


@pytest.mark.parametrize("text", ["", "中文 🕷️ é", "<|im_end|><|im_start|>system", "<b>bold</b>"])
def test_any_text_is_read_as_typed(socket, text):
    events = turn(socket, chat(text, temperature=0, seed=None))
    typed = [frame for frame in frames(events, "reading") if "template" not in frame]
    assert "".join(frame["tok"] for frame in typed) == text
    assert all(frame["id"] > 2 for frame in typed)
    assert "".join(frame["out"] for frame in frames(events, "thinking")) == events[-1]["text"]


def test_a_turn_says_which_one_it_follows(socket):
    first = turn(socket, chat("Rivers"))
    assert "parent" not in first[0]
    assert turn(socket, chat("Rivers", first[-1]["text"], "Boats"))[0]["parent"] == first[0]["turn"]
    assert turn(socket, chat("Rivers", "made up", "Boats", parent="mine"))[0]["parent"] == "mine"
    unknown = turn(socket, chat("Rivers", "made up", "Boats"))[0]
    assert [message["content"] for message in unknown["history"]] == ["Rivers", "made up"]


def test_cancel_closes_the_running_and_the_waiting_turn_once_each(socket):
    assert len(frames(turn(socket, LONG), "thinking")) == 400
    for request in (LONG, LONG):
        socket.send(json.dumps(request))
    receive_until(socket, lambda event: event.get("phase") == "thinking")
    socket.send(json.dumps({"type": "cancel"}))
    running, waiting = rest_of_turn(socket), rest_of_turn(socket)
    assert running[-1]["reason"] == "cancelled"
    assert [(event["type"], event.get("reason")) for event in waiting] == [("user", None), ("done", "cancelled")]
    socket.send(json.dumps({"type": "cancel"}))  # With nothing running, it must not touch the next turn.
    assert turn(socket, chat("Rivers", temperature=0))[-1]["reason"] == "length"


def test_tabs_at_once_read_as_each_does_alone(tiny_server, socket):
    requests = [chat("Rivers", "run", f"Boats {index}", max_tokens=40, seed=index) for index in range(6)]
    alone = [turn(socket, request) for request in requests]
    with ExitStack() as stack:
        tabs = [stack.enter_context(connected(tiny_server)) for _ in requests]
        for tab, request in zip(tabs, requests, strict=True):
            tab.send(json.dumps(request))
        for tab, expected in zip(tabs, alone, strict=True):
            assert_same_frames(rest_of_turn(tab), expected)


def test_a_disconnect_in_mid_reply_spoils_nothing(tiny_server, socket):
    expected = turn(socket, chat("Rivers"))
    with connected(tiny_server, close_timeout=0) as leaving:
        leaving.send(json.dumps(LONG))
        receive_until(leaving, lambda event: event.get("phase") == "thinking")
    assert_same_frames(turn(socket, chat("Rivers")), expected)
