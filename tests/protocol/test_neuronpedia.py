"""Python's side of the cases that tests/page/neuronpedia.test.js puts to the page."""

import json
from copy import deepcopy
from functools import reduce
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sublens
from sublens.common.errors import SublensError
from sublens.protocol.files import parse_session, session_json
from sublens.protocol.turns import Recording

CASES = json.loads((Path(__file__).parents[1] / "fixtures" / "neuronpedia.json").read_text(encoding="utf-8"))


def events_of(export, encoding="utf-8"):
    return parse_session(json.dumps(export).encode(encoding), "export.json")


def spoiled(path, value):
    export = deepcopy(CASES["sound"])
    *parents, last = [int(key) if key.isdecimal() else key for key in path.split(".")]
    reduce(lambda part, key: part[key], parents, export)[last] = value
    return export


def role_of(frame):
    if frame.phase == "reading":
        return "." if frame.template else "u"
    return "-" if frame.template else "r" if frame.reasoning else "a"


def message_of(frame):
    if frame.message is None:
        return {"system": "s", None: "-"}[frame.role]
    assert frame.role == ["user", "assistant"][frame.message % 2]
    return str(frame.message)


@pytest.mark.parametrize("case", CASES["conversations"], ids=lambda case: case["name"])
def test_turns_and_roles(case):
    tokens = [token if isinstance(token, dict) else {"token": token} for token in case["tokens"]]
    tokens = [{"position": position, "results": [], **token} for position, token in enumerate(tokens)]
    turns = Recording(events_of({"meta": CASES["sound"]["meta"], "tokens": tokens, **case["export"]})).turns
    assert [
        {
            "text": turn.user.text,
            "roles": "".join(map(role_of, turn.frames)),
            "messages": "".join(map(message_of, turn.frames)),
            "answer": turn.reply,
            "reasoning": turn.reasoning or None,
            "reason": turn.done.reason,
        }
        for turn in turns
    ] == case["turns"]
    assert [turn.parent for turn in turns] == [None, *turns[:-1]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_events_hold_what_the_export_does_and_nothing_else(encoding):
    assert json.loads(session_json(events_of(CASES["sound"], encoding))) == CASES["events"]


@pytest.mark.parametrize(("path", "value", "message"), CASES["faults"])
def test_a_fault_is_named(path, value, message):
    with pytest.raises(SublensError, match="Neuronpedia export") as refusal:
        events_of(spoiled(path, value))
    assert message in str(refusal.value)


def test_an_export_that_is_cut_short_says_so():
    with pytest.raises(SublensError, match="Neuronpedia export that is cut short"):
        parse_session(json.dumps(CASES["sound"]).encode()[:-9], "export.json")


@given(
    st.sampled_from([path for path, *_ in CASES["faults"]]),
    st.recursive(st.none() | st.integers() | st.floats() | st.sampled_from(["", " ", "A", "\ud800"]), st.lists),
)
def test_any_spoiled_export_is_refused_or_makes_a_session_that_opens_again(path, value):
    try:
        events = events_of(spoiled(path, value))
    except SublensError:
        return
    assert parse_session(session_json(events).encode(), "saved.json") == events


def test_saving_never_replaces_the_export(tmp_path):
    (path := tmp_path / "export.json").write_text(json.dumps(CASES["sound"]))
    with pytest.raises(SublensError, match="export from Neuronpedia"):
        sublens.load_session(path).save(path)
    assert json.loads(path.read_text()) == CASES["sound"]


def test_a_real_export_keeps_every_token_and_probability(shared):
    path = shared / "data" / "neuronpedia-export.json"
    export, (turn,) = json.loads(path.read_bytes()), sublens.load_session(path).turns
    assert [turn.text, turn.reply] == [message["content"] for message in export["messages"]]
    assert turn.reasoning.startswith("We must pick a country.")
    assert turn.tokens().token.tolist() == [token["token"] for token in export["tokens"]]
    for at, lens in enumerate(["main", "logit"]):
        firsts = turn.grid(lens=lens, vocabulary="tokens").query("kind == 'top' and order == 1")
        assert firsts.p.tolist() == [top[0] for token in export["tokens"] for top in token["results"][at]["top_probs"]]
