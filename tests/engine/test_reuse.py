"""Whatever was computed before, a turn reads as it would on an engine that has just started."""

import pytest
import torch

from sublens.model import cache
from sublens.protocol.requests import Chat
from tests.support.engines import tiny_engine
from tests.support.tiny import FAMILIES
from tests.support.turns import assert_same_frames, chat, frames, run

FIRST = "The number of legs on the animal that spins webs is eight, and the spider sits in the middle of its web"
SECOND = "Rivers run down from mountains"
BOTH_CACHES = ["llama", "qwen3_5_text"]


def reused(events):
    return events[-1]["timings"]["reused_tokens"]


@pytest.mark.parametrize("family", FAMILIES)
def test_later_turns_edits_and_regenerations_equal_a_fresh_run(family, tiny_folder):
    used = tiny_engine(tiny_folder(family))
    reply = run(used, chat(FIRST))[-1]["text"]
    requests = [
        chat(FIRST, reply, SECOND),
        chat(FIRST, reply, SECOND, seed=2),
        chat(FIRST, reply, "People in China"),
        chat(FIRST, "An edited reply", SECOND),
    ]
    for request in requests:
        events = run(used, request)
        assert reused(events) > 0
        assert_same_frames(events, run(tiny_engine(tiny_folder(family)), request))


@pytest.mark.parametrize("family", BOTH_CACHES)
def test_the_tenth_turn_costs_only_its_new_tokens(family, tiny_folder):
    engine = tiny_engine(tiny_folder(family))
    texts = []
    for _ in range(10):
        request = chat(*texts, "Rivers run")
        events = run(engine, request)
        texts += ["Rivers run", events[-1]["text"]]
        list(engine.scheduler.run(engine.anticipate(Chat(**request), texts[-1])))
    assert reused(events) == frames(events)[0]["pos"] > 150


@pytest.mark.parametrize("family", BOTH_CACHES)
def test_turns_that_interleave_read_as_they_do_alone(family, tiny_folder):
    engine = tiny_engine(tiny_folder(family))
    requests = [chat(FIRST, "Eight", SECOND), chat(FIRST, "Eight", SECOND.upper())]
    alone = [run(engine, request) for request in requests]
    streams = [engine.stream(Chat(**request)) for request in requests]
    together = [[], []]
    for _ in range(200):
        for stream, events in zip(streams, together, strict=True):
            if event := next(stream, None):
                events.append(event.model_dump(mode="json", exclude_none=True))
    for found, expected in zip(together, alone, strict=True):
        assert_same_frames(found, expected)


@pytest.mark.parametrize("family", BOTH_CACHES)
def test_a_pass_that_fails_half_way_spoils_no_later_turn(family, tiny_folder):
    engine = tiny_engine(tiny_folder(family))
    request = chat(FIRST, "Eight", SECOND)
    expected = run(engine, request)

    def fail(*_):
        raise torch.OutOfMemoryError

    with engine.model.blocks[2].register_forward_hook(fail):
        *_, error, done = run(engine, request)
    assert ("out of memory" in error["message"], done["reason"]) == (True, "error")
    assert_same_frames(run(engine, request), expected)


def test_a_reply_that_outgrows_its_buffers_equals_reading_it(tiny_folder, monkeypatch):
    monkeypatch.setattr(cache, "_SPARE_ON_CPU", 20)
    engine = tiny_engine(tiny_folder())
    engine.format.stop_ids = set()
    events = run(engine, {"prompt": "The", "max_tokens": 300, "seed": 1})
    with torch.no_grad():
        ids = torch.tensor([[frame["id"] for frame in frames(events)]])
        states = engine.readout.transport(engine.model.residuals(ids, engine.hello.layers)[0, -1:])
    expected = engine.top_k(engine.readout).of(states)[0]["thoughts"][0]
    assert (events[-2]["pos"], events[-2]["thoughts"][0]["w"]) == (300, expected.w)
    assert events[-2]["thoughts"][0]["p"] == pytest.approx(expected.p, rel=1e-3)


def test_conversations_that_only_open_alike_each_keep_their_cache(tiny_folder):
    engine = tiny_engine(tiny_folder())
    requests = [chat(opening, "Yes", "Why") for opening in (FIRST, SECOND)]
    for request in requests:
        run(engine, request)
    for request in requests:
        events = run(engine, request)
        assert reused(events) == frames(events)[0]["pos"]
