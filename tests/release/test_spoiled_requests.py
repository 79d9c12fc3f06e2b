"""Requests that are well formed but odd, put to a real engine."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sublens.common.errors import SublensError
from sublens.protocol.requests import parse_request
from tests.server.sound_requests import REQUESTS
from tests.support.awkward import spoiled
from tests.support.engines import tiny_engine

NAMES = ["chat", "read", "watch", "effect", "sweep", "why", "decompose", "complete"]
ENDS = {"error", "done", "answered"}


@pytest.fixture(scope="module")
def engine(tiny_folder):
    return tiny_engine(tiny_folder())


def closing_words(engine, payload):
    request = parse_request(payload)
    events = engine.stream(request)
    lines = [event.to_json() for event in events]
    numbers = (re.sub(r'"p":\[null(,null)*\],"rank"', "", line) for line in lines)  # A phrase has no probability.
    assert not any(re.search(r"[:\[,]null", line) for line in numbers), "A number that is not finite was sent"
    return [event.get("message") or event["reason"] for event in map(json.loads, lines) if event["type"] in ENDS]


@pytest.mark.parametrize("name", NAMES)
def test_a_sound_one_is_served(engine, name):
    assert closing_words(engine, json.dumps(REQUESTS[name])) in (["length"], ["stop"], ["complete"])


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=60)
@given(data=st.data())
def test_a_spoiled_one_is_served_or_refused_but_never_crashes(engine, name, data):
    try:
        words = closing_words(engine, data.draw(spoiled(REQUESTS[name])))
    except SublensError as refusal:
        words = [str(refusal)]
    assert words and "terminal has the details" not in words[0]
