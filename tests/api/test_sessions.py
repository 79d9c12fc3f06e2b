import json
import subprocess
import sys
from itertools import combinations

import grimp
import pytest

import sublens
from sublens.protocol.files import parse_session, session_json
from tests.fixtures.samples import ROME
from tests.page.story import story
from tests.protocol.cases import encoded
from tests.support.engines import tiny_options

QUESTIONS = {
    "thoughts": lambda turn: turn.thoughts(lens="logit", vocabulary="tokens"),
    "grid": lambda turn: turn.grid(layers="all", from_pos=3, to_pos=4),
    "watch": lambda turn: turn.watch("Paris", "Parisian", lens="logit"),
    "effect": lambda turn: turn.effect("Paris", controls=2),
    "sweep": lambda turn: turn.sweep("Paris", width=2),
}


@pytest.fixture
def edited(model):
    return model.chat("The capital of France", max_tokens=3, seed=1).swap("France", "China")


@pytest.mark.parametrize("question", QUESTIONS.values(), ids=QUESTIONS)
def test_what_was_asked_is_there_with_no_model(edited, tmp_path, question):
    edited.session.save(tmp_path / "before.json")
    answer = question(edited)
    edited.session.save(tmp_path / "after.json")
    assert question(sublens.load_session(tmp_path / "after.json").turns[1]).equals(answer)
    with pytest.raises(sublens.SublensError, match="was not recorded"):
        question(sublens.load_session(tmp_path / "before.json").turns[1])


def test_a_saved_session_is_carried_on_by_a_model_that_never_ran_it(edited, tiny_folder, tmp_path):
    following = edited.chat("And Italy")
    edited.session.save(tmp_path / "s.json")
    options = tiny_options(tiny_folder("llama"))
    fresh = sublens.load(options.model, lens=options.lens, device="cpu", compile=False)
    session = sublens.load_session(tmp_path / "s.json", fresh)
    assert session.events == edited.session.events
    here, there = (turn.watch("Rome", layers="all")["p"].tolist() for turn in (session.turns[2], following))
    assert here == pytest.approx(there, rel=1e-3)
    assert session.chat("more").reply == following.chat("more").reply


@pytest.mark.parametrize(("other", "named"), [({"lens": "logit"}, "lens"), ({"layers": [1]}, "layers")])
def test_another_instrument_is_refused(edited, tiny_folder, tmp_path, other, named):
    edited.session.save(tmp_path / "s.json")
    options = tiny_options(tiny_folder("llama"))
    model = sublens.load(options.model, **{"lens": options.lens, "device": "cpu", "compile": False} | other)
    with pytest.raises(sublens.SublensError, match=f"recorded with {named}"):
        sublens.load_session(tmp_path / "s.json", model)


def test_the_terrain_is_added_once(edited):
    edited.session.add_terrain()
    edited.session.add_terrain()
    assert [event.type for event in edited.session.events].count("terrain") == 1


def test_a_saved_session_needs_neither_torch_nor_pandas():
    program = (
        "import sys, sublens; assert 'pydantic' not in sys.modules\n"
        "session = sublens.load_session(sys.argv[1]); assert session.turns[0].reply and session._repr_html_()\n"
        "assert not {'torch', 'pandas'} & sys.modules.keys()\n"
        "assert len(session.turns[0].thoughts()) and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, ROME], check=True)


def test_a_turn_whose_history_is_missing_is_not_rerun_without_it(edited):
    hello, *events = edited.chat("And Italy").session.events
    last_turn = events[max(index for index, event in enumerate(events) if event.type == "user") :]
    with pytest.raises(sublens.SublensError, match="history is unknown"):
        sublens.Session([hello, *last_turn], edited.session.model).turns[0].rerun()


def test_only_the_last_state_of_a_sweep_is_kept(edited):
    tables = [edited.sweep("Paris", width=width) for width in (1, 1, 3)]
    kept = [event for event in edited.session.events if event.type == "sweep"]
    assert [len(sweep.positions) for sweep in kept] == [tables[0]["pos"].nunique()] * 3 and len(kept[0].positions) > 1


def test_a_later_question_does_not_hide_the_answer_to_another(edited, tmp_path):
    other = sublens.steer("Rome", strength=0.3)
    questions = [
        *(lambda turn, word=word: turn.effect(word, pos=turn.prompt_end) for word in ("Paris", "Rome")),
        *(lambda turn, width=width: turn.sweep("Paris", width=width) for width in (1, 2)),
        lambda turn: turn.sweep("Paris", width=1, edits=other),
    ]
    answers = [question(edited) for question in questions]
    edited.session.save(tmp_path / "s.json")
    session = sublens.load_session(tmp_path / "s.json")
    assert all(question(session.turns[1]).equals(answer) for question, answer in zip(questions, answers, strict=True))
    clean = session.table("effects").query("run == 'clean'")
    assert {"Paris", "Rome"} <= set(clean["word"]) and not clean.duplicated(["kind", "word"]).any()


def test_the_package_offers_the_names_of_its_api():
    names = {}
    exec("from sublens import *", names)
    assert names.keys() - {"__builtins__"} == set(sublens.api.__all__) <= set(dir(sublens))


@pytest.mark.parametrize("name", ["s.json", "s.html"])
def test_saving_replaces_only_what_is_held_or_was_run_again(model, tmp_path, name):
    def conversation(*messages):
        session = model.session()
        for message in messages:
            session.chat(message, max_tokens=1)
        return session

    path, growing = tmp_path / name, conversation("Rome", "Paris")
    growing.save(path)
    growing.chat("Italy")
    growing.save(path)
    conversation("Rome", "Paris", "Italy").save(path)
    before = path.read_bytes()
    with pytest.raises(sublens.SublensError, match=r"only copy.*overwrite=True"):
        conversation("Rome").save(path)
    assert path.read_bytes() == before
    conversation("Rome").save(path, overwrite=True)
    assert path.read_bytes() != before


def test_a_session_from_the_page_can_be_saved_over_itself(tmp_path):
    (path := tmp_path / "s.json").write_bytes(encoded(story()))
    sublens.load_session(path).save(path)
    assert json.loads(path.read_bytes()) == story() and path.read_bytes() != encoded(story())


def test_stacked_edits_are_compared_with_the_clean_run(edited):
    stacked = edited.steer("Rome", strength=2).ablate("Paris", strength=0)
    assert stacked.recorded.baseline is edited.session.turns[0].recorded
    assert stacked.compare().query("listed")["word"].iloc[0] == "rome"


def test_a_turn_that_python_ran_says_so_in_a_declared_field(model):
    user = model.read("Rome is").recorded.user
    assert user.scripted is True and not user.model_extra


def test_the_modules_of_the_api_import_each_other_in_no_circle():
    graph = grimp.build_graph("sublens", cache_dir=None)  # It counts imports that are only for type checking too.
    modules = graph.find_children("sublens.api")
    assert len(modules) > 3
    assert not [
        pair for pair in combinations(modules, 2) if graph.chain_exists(*pair) and graph.chain_exists(*pair[::-1])
    ]


def test_a_sweep_of_a_swap_that_does_not_say_its_direction_is_still_found(model):
    """The first release recorded no `both_ways`, and all its swaps ran both ways."""
    edited = model.read("The capital of France is").swap("France", "China", both_ways=True)
    expected = edited.sweep("Paris", from_pos=4)
    stored = session_json(edited.session.events).replace('"both_ways":true,', "")
    session = sublens.Session(parse_session(stored.encode(), "stored"))
    assert "both_ways" not in stored and session.turns[1].sweep("Paris").equals(expected)
    assert session.table("sweeps")["edits"].str.contains("both ways").all()


def test_with_no_model_an_effect_is_the_one_that_asked_about_those_answers(model, tmp_path):
    turn = model.read("The capital of France is").swap("France", "China")
    alone, _ = turn.effect("Rome"), turn.effect("Paris", "Rome", controls=2)
    turn.session.save(tmp_path / "both.json")
    assert sublens.load_session(tmp_path / "both.json").turns[-1].effect("Rome").equals(alone)
