"""Python's side of the cases that tests/page/measures.test.js puts to the page."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sublens.protocol.comparison import baseline_for_rerun, gained_and_lost, instrument_difference, pair_of, parting
from sublens.protocol.concepts import members_of, name_of, split_concepts, written_set
from sublens.protocol.events import Hello
from sublens.protocol.files import parse_session
from sublens.protocol.highlights import unspoken_in
from sublens.protocol.mentions import first_of_each_stem, is_function_word, mentions_in, stem_of
from sublens.protocol.turns import Recording
from tests.protocol.cases import encoded

CASES = json.loads((Path(__file__).parents[1] / "fixtures" / "measures.json").read_bytes())


def thought(word, reading):
    fields = dict(zip(("p", "score", "background"), reading if isinstance(reading, list) else [reading], strict=False))
    return {"w": word, "d": 0, "prof": [[0, fields["p"]]], **fields}


def events_of(prompt, reply=(), settings=None, reason="stop", **user):
    yield {"type": "user", "text": "", "settings": CASES["settings"] | (settings or {}), **user}
    for pos, token in enumerate([*prompt, *reply]):
        fields = {"text": token} if isinstance(token, str) else dict(token)
        text = fields.pop("text")
        thoughts = [thought(*item) for item in fields.pop("thoughts", {}).items()]
        phase = {"phase": "reading", "tok": text} if pos < len(prompt) else {"phase": "thinking", "out": text}
        yield {"type": "frame", "pos": pos, "id": ord(text[-1:] or "\0"), "thoughts": thoughts, **phase, **fields}
    yield {"type": "done", "text": "", "reason": reason}


def last_turn(case):
    events = [CASES["hello"], *(event for turn in case["turns"] for event in events_of(**turn))]
    return Recording(parse_session(encoded(events), "case")).turns[-1]


def test_stems():
    assert {word: stem_of(word) for word in CASES["stems"]} == CASES["stems"]
    assert first_of_each_stem(["spiders", "web", "Spider"]) == ["spiders", "web"]


def test_function_words():
    assert [*filter(is_function_word, CASES["function_words"] + CASES["content_words"])] == CASES["function_words"]


@pytest.mark.parametrize("case", CASES["mentions"], ids=lambda case: case["name"])
def test_what_is_never_said(case):
    mentions, vocabulary = mentions_in(last_turn(case)), case.get("vocabulary", "english")
    assert [word for word in case["said"] + case["never"] if not mentions.holds(word, vocabulary)] == case["never"]


@pytest.mark.parametrize("case", CASES["comparisons"], ids=lambda case: case["name"])
def test_two_runs_compared(case):
    pair = pair_of(turn := last_turn(case))
    gained, lost = gained_and_lost(*pair)
    found = {"baseline": pair[0].user.turn, "parting": parting(*pair), "gained": gained, "lost": lost}
    assert found | {"baseline_of_another_edit": baseline_for_rerun(turn)} == case["expected"]


@pytest.mark.parametrize("case", CASES["instruments"], ids=lambda case: "-".join(case["change"]))
def test_what_makes_another_instrument(case):
    one, other = Hello(**CASES["hello"]), Hello(**CASES["hello"] | case["change"])
    assert [lens for lens in ("main", "second") if not instrument_difference(one, other, lens)] == case["same_through"]


@pytest.mark.parametrize("case", CASES["quick_lenses"], ids=lambda case: str(case["difference"]))
def test_a_quick_lens_is_known_by_its_recipe(case):
    quick = {"source": "quick", "kind": "quick", "approximate": True, "method": ""}
    found = instrument_difference(*(Hello(**CASES["hello"] | {"lens": quick | one}) for one in case["lenses"]), "main")
    assert (found and list(found)) == case["difference"]


@pytest.mark.parametrize("case", CASES["unspoken"], ids=lambda case: case["name"])
def test_the_unspoken_words(case):
    assert [[found.word, found.pos] for found in unspoken_in(last_turn(case))] == case["expected"]


@pytest.mark.parametrize("case", CASES["concepts"], ids=lambda case: case["text"])
def test_a_concept_is_read(case):
    assert (name_of(case["text"]), members_of(case["text"])) == (case["name"], case["members"])


@given(st.lists(st.text('a ,"{}=\n;', min_size=1), min_size=1, unique=True))
def test_a_written_set_is_read_back_and_never_split(members):
    written = written_set("some", members)
    assert members_of(written) == members
    assert split_concepts(f"a;{written},b", re.compile("[,;]")) == ["a", written, "b"]
