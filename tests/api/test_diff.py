"""`sublens.diff` finds a planted difference, and `sublens.align` pairs tokens and layers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sublens
from sublens.protocol.events import Done, Frame, Hello, User
from sublens.protocol.record import Thought
from tests.fixtures.samples import SWAP

TEXT = "The cat sat on the mat"


def written(prompt, reply=(), *, n_layers=5, layers=(2, 3), scores=None):
    """A turn with no model. `scores` maps a position to its words, each with its score at the first layer."""
    tokens = [{"phase": "reading", "tok": token, "template": token.startswith("<") or None} for token in prompt]
    frames = [
        Frame(
            pos=pos,
            thoughts=[
                Thought(w=word, p=0.5, d=0, prof=[(layers[0], 0.5)], score=score)
                for word, score in (scores or {}).get(pos, {}).items()
            ],
            **fields,
        )
        for pos, fields in enumerate([*tokens, *({"phase": "thinking", "out": token} for token in reply)])
    ]
    hello = Hello(model="written", n_layers=n_layers, layers=list(layers))
    return sublens.Session([hello, User(text="".join(prompt)), *frames, Done(text="".join(reply))]).turns[0]


def pairs(a, b):
    return [tuple(row) for row in sublens.align(a, b).tokens[["token_a", "token_b", "same"]].to_numpy()]


@pytest.fixture
def planted(model):
    """A clean turn, one that is steered towards a word at one position, and that word."""
    clean = model.read(TEXT)
    word = max(set(model.engine.filters.english.values()) - set(TEXT.lower().split()), key=lambda w: (len(w), w))
    return clean, clean.steer(word, strength=8, from_pos=3, to_pos=3), word


def test_a_steered_word_comes_first_with_exact_scores(planted):
    clean, steered, word = planted
    table = sublens.diff(clean, steered)
    first = table.iloc[0]
    assert (first.word, first.higher, first.pos_a, first.pos_b) == (word, "b", 3, 3)
    for turn, score in ((clean, first.score_a), (steered, first.score_b)):
        assert turn.watch(word).set_index(["pos", "layer"]).score[3, first.layer_a] == score
    assert table.notna().all(axis=None)
    assert table.difference.abs().is_monotonic_decreasing
    assert sublens.diff(steered, clean).difference[0] == -first.difference < 0
    assert (sublens.diff(clean, clean).difference == 0).all()


def test_a_saved_session_keeps_the_exact_diff(planted, tmp_path):
    clean, steered, _ = planted
    table = sublens.diff(clean, steered)
    clean.session.save(tmp_path / "both.json")
    assert sublens.diff(*sublens.load_session(tmp_path / "both.json").turns).equals(table)


def test_named_concepts_may_be_phrases_and_sets_and_models_may_differ(lensed):
    a, b = lensed("llama").read(TEXT), lensed("gpt2").read(TEXT)
    table = sublens.diff(a, b, "old river bridge", {"pets": ["cat", "dog"]})
    assert set(table.word) == {"old river bridge", "pets"}
    assert (table.difference == table.score_b - table.score_a).all()


def test_a_word_that_one_side_lacks_is_unknown_and_not_zero():
    a = written(["a", " b", " c"], scores={1: {"silk": 4, "fly": 12}, 2: {"moth": 9}})
    b = written(["a", " b", " c"], scores={1: {"silk": 6, "spider": 11, "moth": 8}})
    table = sublens.diff(a, b).set_index("word")
    # The other turn has "moth" nearly as strongly at another token, so it comes last.
    assert table.index.tolist() == ["fly", "spider", "silk", "moth"]
    assert table.higher.tolist() == ["a", "b", "b", "a"]
    assert table.difference.dropna().to_dict() == {"silk": 2}
    assert table.loc["spider", ["score_a", "p_a"]].isna().all()
    with pytest.raises(sublens.SublensError, match="Neither turn recorded 'wasp'"):
        sublens.diff(a, b, "wasp")


def test_sessions_without_scores_are_ordered_by_probability():
    turns = sublens.load_session(SWAP).turns
    for thought in (thought for turn in turns for frame in turn.frames for thought in frame.thoughts):
        thought.score = None
    table = sublens.diff(*turns)
    assert table.set_index("word").higher[["paris", "italy"]].tolist() == ["a", "b"]
    assert table.word[0] in {"paris", "france", "italy", "rome"}
    assert table[["difference", "score_a", "score_b"]].isna().all(axis=None)


def test_tokens_pair_where_they_end_alike_whatever_the_tokenizer_and_template():
    a = written(["<s>", "un", "believ", "able", " 蜘", "蛛", "<go>"], [" Yes", " it", " is"])
    b = written(["<a>", "<b>", " unbeliev", "ab", "le", " ", "蜘蛛", "<c>"], ["Y", "es", " he", " is"])
    assert pairs(a, b) == [
        ("believ", " unbeliev", True),
        ("able", "le", True),
        ("蛛", "蜘蛛", True),
        ("<go>", "<c>", False),
        (" Yes", "es", True),
    ]


def test_words_that_take_each_others_place_pair_at_their_ends():
    a, b = written(["Now", " in", " Lou", "vre", " we"]), written(["in", " New", " York", " we"])
    assert pairs(a, b) == [(" in", "in", True), ("vre", " York", False), (" we", " we", True)]


@given(*[st.lists(st.text("ab .\n蜘", max_size=3), min_size=1, max_size=8)] * 2)
def test_an_alignment_never_goes_back_or_uses_a_token_twice(one, other):
    tokens = sublens.align(written(one), written(other)).tokens
    assert all(column.is_monotonic_increasing and column.is_unique for column in (tokens.pos_a, tokens.pos_b))


def test_layers_pair_by_relative_depth():
    a, b = written(["a"], n_layers=11, layers=[1, 5, 6, 9]), written(["a"], n_layers=41, layers=[12, 21, 36])
    assert sublens.align(a, b).layers.to_numpy().tolist() == [[5, 21, 0.5, 0.525], [9, 36, 0.9, 0.9]]
    assert [sublens.align(a, a, **how).layers.layer_a[0] for how in ({}, {"from_depth": 0})] == [5, 1]
    with pytest.raises(sublens.SublensError, match="no similar depth"):
        sublens.diff(a, written(["a"], n_layers=41, layers=[12]))
    with pytest.raises(sublens.SublensError, match="not a Session"):
        sublens.diff(a.session, b)
