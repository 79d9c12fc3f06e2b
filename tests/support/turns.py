"""Making requests, and comparing the frames that answer them."""

import json
from contextlib import contextmanager

import pytest
from websockets.sync.client import connect

from sublens.protocol.requests import Chat, parse_request


def conversation(*texts):
    """User and assistant take turns."""
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]


def chat(*texts, **settings):
    return {"type": "chat", "messages": conversation(*texts), "max_tokens": 6, "seed": 1} | settings


def run(engine, request):
    """A turn's events as they go on the wire."""
    return on_the_wire(engine.stream(Chat(**request)))


def run_together(engine, requests):
    """Each turn's events, when the scheduler has them all at once."""
    jobs = [engine.submit(Chat(**request)) for request in requests]
    while running := [job for job in jobs if not job.finished]:
        engine.scheduler.step(running)
    return [on_the_wire(job.events) for job in jobs]


def ask(engine, kind, about, **fields):
    """The results of a question about the turn whose events are `about`."""
    question = parse_request(json.dumps({"type": kind, "turn": about[0]["turn"]} | fields))
    *results, closing = on_the_wire(engine.stream(question))
    assert closing == {"type": "answered", "reason": "complete"}
    return results


def on_the_wire(events):
    return [json.loads(event.to_json()) for event in events if event.type != "status"]


def source_of(events):
    opening, ids = events[0], [frame["id"] for frame in frames(events)]
    before = opening.get("before", [])
    reply = len(before) + len(frames(events, "reading"))
    return {
        "ids": before + ids,
        "start": len(before),
        "reply": reply,
        "interventions": opening["settings"].get("interventions"),
    }


def frames(events, phase=None):
    return [event for event in events if event["type"] == "frame" and phase in (None, event["phase"])]


def assert_same_frames(found, expected):
    assert frames(expected)
    for ours, theirs in zip(frames(found), frames(expected), strict=True):
        approximate = dict.fromkeys(["thoughts", "tokens", "watch", "logprob"])
        assert ours | approximate == theirs | approximate
        assert ours.get("logprob", 0) == pytest.approx(theirs.get("logprob", 0), rel=1e-3)
        assert ours.get("watch", {}).keys() == theirs.get("watch", {}).keys()
        for word, track in theirs.get("watch", {}).items():
            close = {
                "p": [p and pytest.approx(p, rel=1e-4) for p in track["p"]],
                "score": pytest.approx(track["score"], abs=2e-3),
            }
            assert ours["watch"][word] == track | close
        # The weakest few may trade places with words just outside the frame.
        strengths = {thought["w"]: thought["p"] for thought in ours["thoughts"]}
        for thought in theirs["thoughts"][:5]:
            assert strengths[thought["w"]] == pytest.approx(thought["p"], rel=2e-3)


@contextmanager
def connected(server, **options):
    """A socket whose greeting has been read."""
    with connect(server.socket_url, **options) as socket:
        receive_until(socket, lambda event: event.get("stage") == "ready")
        yield socket


def receive(socket):
    return json.loads(socket.recv(timeout=120), parse_constant=pytest.fail)


def receive_until(socket, is_last):
    events = [receive(socket)]
    while not is_last(events[-1]):
        events.append(receive(socket))
    return events


def rest_of_turn(socket):
    return receive_until(socket, lambda event: event["type"] == "done")


def turn(socket, request):
    socket.send(json.dumps(request))
    return rest_of_turn(socket)
