import json
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sublens.common.errors import SublensError
from sublens.protocol.events import Error
from sublens.protocol.requests import MAX_REQUEST_BYTES, Request, parse_request
from tests.server.sound_requests import EDITS, REQUESTS
from tests.support.awkward import spoiled
from tests.support.turns import chat


def test_the_sound_requests_cover_every_type_and_field():
    sent = {(type(parse_request(json.dumps(request))), field) for request in REQUESTS.values() for field in request}
    assert sent == {(kind, field) for kind in get_args(get_args(Request)[0]) for field in kind.model_fields}


def assert_parsed_or_refused(payload):
    try:
        request = parse_request(payload)
    except SublensError as refusal:
        assert str(refusal).startswith("The request was refused: ")
        assert len(Error(message=str(refusal)).to_json()) < 2000
    else:
        understood = request.model_dump_json(exclude_unset=True)
        assert parse_request(understood) == request
        sent = json.loads(payload)
        assert "novel" not in request.model_dump_json(exclude={"tools"})  # A tool's schema may have any field.
        assert all(sent[field] == pytest.approx(value) for field, value in request if is_scalar(sent.get(field)))


def is_scalar(value):
    return isinstance(value, str | int | float)


@pytest.mark.parametrize("name", REQUESTS)
@settings(max_examples=150)
@given(data=st.data())
def test_a_spoiled_request_is_taken_as_sent_or_refused_in_words(name, data):
    assert_parsed_or_refused(data.draw(spoiled(REQUESTS[name])))


@given(st.binary(max_size=30) | st.text(st.characters(codec=None), max_size=30))
def test_so_is_what_is_no_json(payload):
    assert_parsed_or_refused(payload)


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        (chat("a", watch=["a"] * 65), "at most 64"),
        (chat("a", watch=["a" * 101]), "1 to 100 characters"),
        (chat("a", interventions=EDITS * 9), "at most 16"),
        (chat("a", interventions=[EDITS[0] | {"strength": 101}]), "between -100 and 100"),
        (REQUESTS["effect"] | {"controls": 65}, "64"),
        (chat("x" * MAX_REQUEST_BYTES), "limit of 4 MB"),
    ],
    ids=range(6),
)
def test_a_request_past_a_limit_is_told_the_limit(request_, words):
    with pytest.raises(SublensError, match=words):
        parse_request(json.dumps(request_))


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        (chat("a", edits=EDITS), 'no field "edits". Edits go in "interventions"'),
        (chat("a", system="Be brief."), 'no field "system". A system prompt goes first in "messages"'),
        (chat("a", history=[]), 'Earlier turns go in "messages"'),
        (chat("a", raw=True), 'Raw text goes in "prompt"'),
        (chat("a", from_pos=3), 'inside each of the "interventions"'),
        (chat("a", maxTokens=3), 'The nearest is "max_tokens"'),
        (chat("a", stream=True), 'no field "stream". It has type, messages, .* baseline'),
        ({"type": "chat", "message": "a"}, 'The nearest is "messages"'),
        (chat(messages=[{"role": "user", "content": "a", "name": "x"}]), "messages.0: .* It has role, content"),
        (chat(messages=[{"role": "assistant", "content": "a", "reasoning": "x"}]), "only the answer"),
        (chat("a", interventions=[EDITS[1] | {"layer": 1}]), 'interventions.0: .* The nearest is "layers"'),
        (chat("a", interventions=[EDITS[1] | {"both_ways": False}]), 'only a swap takes "both_ways"'),
        (REQUESTS["effect"] | {"interventions": EDITS}, "A turn keeps its own edits"),
        (REQUESTS["effect"] | {"answer": "Rome"}, 'The nearest is "answers"'),
        (REQUESTS["sweep"] | {"edits": EDITS}, 'Edits go in "interventions"'),
        (REQUESTS["read"] | {"source": {"ids": [1], "start": 0, "reply": 1, "edits": []}}, "source: .* Edits go in"),
        ({"type": "cancel", "ask": "q1"}, '"cancel" has no field "ask"'),
        (chat("a") | {str(number): 0 for number in range(9)}, 'no field "0"[^;]*$'),
    ],
    ids=range(18),
)
def test_a_field_that_is_unknown_or_misplaced_is_refused_with_the_way_out(request_, words):
    with pytest.raises(SublensError, match=words):
        parse_request(json.dumps(request_))


def test_the_limit_counts_bytes():
    with pytest.raises(SublensError, match="limit of 4 MB"):
        parse_request(json.dumps(chat("猫" * (MAX_REQUEST_BYTES // 3)), ensure_ascii=False))


@pytest.mark.parametrize(
    "request_",
    [
        chat(messages=[1] * 9),
        chat("a", interventions=[EDITS[0] | {"layers": ["x"] * 9}]),
        REQUESTS["read"] | {"source": {"ids": [-1] * 9, "start": 0, "reply": 1}},
    ],
)
def test_a_list_is_refused_at_its_first_fault(request_):
    """Listing a million faults would hold up every socket for seconds."""
    with pytest.raises(SublensError, match=r"\.0: [^;]*$"):
        parse_request(json.dumps(request_))


def test_defaults_are_the_contracts():
    request = parse_request('{"type": "chat", "messages": [{"role": "user", "content": "a"}]}')
    assert (request.max_tokens, request.temperature, request.top_p, request.thinking) == (220, 0.8, 0.95, False)
