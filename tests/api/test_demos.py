"""What must hold for the demos and the suggested prompts, whatever the model says in them."""

import runpy
import shutil
import sys

import pytest

import sublens
from benchmarks.examples import EXAMPLES
from sublens.model.device import MEDIUM_MODEL
from sublens.protocol.highlights import unspoken_in
from sublens.protocol.page import DEMOS
from tests.page.driving import ROOT
from tests.page.story import HELLO, first_turn
from tests.protocol.cases import encoded


def demo(name):
    return sublens.load_session(DEMOS / f"{name}.json")


@pytest.mark.parametrize("name", sorted(path.stem for path in DEMOS.glob("*.json")))
def test_a_demo_is_a_small_session_of_the_default_model_with_scores(name):
    session = demo(name)
    assert session.hello.model == MEDIUM_MODEL
    assert (DEMOS / f"{name}.json").stat().st_size < 1_000_000
    thoughts = [thought for turn in session.turns for frame in turn.recorded.frames for thought in frame.thoughts]
    assert thoughts and all(thought.score is not None for thought in thoughts)


def test_the_first_demo_shows_its_best_unspoken_word_within_four_tokens():
    turn = demo("unsaid").turns[0].recorded
    opening = [frame for frame in turn.frames if not frame.template][:4]
    assert unspoken_in(turn)[0].word in {thought.w for frame in opening for thought in frame.thoughts[:3]}


def test_the_why_demo_has_an_unsaid_cause_whose_removal_beats_random_ones():
    cause = demo("why").turns[0].why().query("not said").iloc[0]
    assert cause.measured > max(1, 2 * cause.random_max)


def test_the_benchmark_counts_the_prompts_that_the_page_suggests():
    source = (ROOT / "web" / "state" / "examples.js").read_text(encoding="utf-8")
    assert [prompt for prompt in EXAMPLES if f'"{prompt}"' not in source] == []


def test_recording_a_demo_replaces_the_one_that_is_there(model, tmp_path, monkeypatch):
    script = shutil.copy(DEMOS / "record.py", tmp_path)
    (tmp_path / "why.json").write_bytes(encoded([HELLO, *first_turn()]))
    monkeypatch.setattr("sublens.api.load", lambda *_, **__: model)
    monkeypatch.setattr(sys, "argv", [script, "why"])
    runpy.run_path(script, run_name="__main__")
    assert "Kremlin" in sublens.load_session(tmp_path / "why.json").turns[0].text
