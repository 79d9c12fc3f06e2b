"""Watching and reading again, against the uncached definition."""

import pytest
import torch

from sublens.analysis.rereading import BinnedDistributions
from sublens.common.errors import SublensError
from sublens.engine import activations
from sublens.engine.concepts import Watchlist
from sublens.lens.concepts import best_and_rank
from sublens.protocol.questions import AskRead, AskWatch
from sublens.protocol.requests import Chat
from tests.support.definition import Definition
from tests.support.engines import save_random_lens, tiny_engine, tiny_options
from tests.support.tiny import save_tiny_model, sentencepiece_tokenizer
from tests.support.turns import ask, chat, frames, run, source_of

SECOND_TURN = chat("The capital of France is", "Paris", "The capital of Italy", max_tokens=8)
FAMILIES = ["llama", "qwen3_5_text", "gpt2"]


def rows(results):
    return [row for result in results for row in result["rows"]]


def assert_tracks(found, layers, definition, events, lens="main"):
    outputs, _ = definition.run(source_of(events)["ids"])
    assert [row["pos"] for row in found] == [frame["pos"] for frame in frames(events)]
    forms = [definition.tokenizer.encode(form) for form in (" water", " Water", "water", "Water")]
    spellings = [ids[0] for ids in forms if len(ids) == 1]
    for index, layer in enumerate(layers):
        probabilities = definition.probabilities(outputs, layer, lens)
        for row in found:
            here, track = probabilities[row["pos"]], row["watch"]["water"]
            best = here[spellings].max()
            assert track["p"][index] == pytest.approx(float(best), rel=1e-3)
            assert (here > best * 1.0001).sum() < track["rank"][index] <= (here > best * 0.9999).sum()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_word_has_its_defined_probability_and_rank_live_and_afterwards(family, rig):
    engine, definition = rig(family)
    events = run(engine, SECOND_TURN | {"watch": ["water", "Rome"]})
    assert_tracks(frames(events), engine.hello.layers, definition, events)
    for lens, layers in [("main", "shown"), ("logit", "shown"), ("main", "all"), ("main", "shown")]:
        results = ask(engine, "watch", events, words=["Rome", "water"], lens=lens, layers=layers)
        assert results[0]["layers"] == ([0, 1, 2, 3] if layers == "all" else engine.hello.layers)
        assert_tracks(rows(results), results[0]["layers"], definition, events, lens)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_turn_that_is_gone_is_computed_again_from_its_ids(family, rig, tiny_folder, monkeypatch):
    monkeypatch.setattr(activations, "SECTION", 7)
    engine, definition = rig(family)
    events = run(engine, SECOND_TURN)
    restarted = tiny_engine(tiny_folder(family))
    with pytest.raises(SublensError, match='Send its "source"'):
        ask(restarted, "watch", events, words=["water"])
    for asked in (engine, restarted):
        results = ask(asked, "watch", events, words=["water"], source=source_of(events))
        assert len(results) > 1
        assert_tracks(rows(results), engine.hello.layers, definition, events)


@pytest.mark.parametrize("family", ["llama", "gemma2", "phi"])  # With a cap on the logits, and with a bias.
@pytest.mark.parametrize("spread", [1e-3, 1, 100])
def test_binned_distributions_give_the_ranks_of_whole_ones(family, spread, tiny_folder):
    """A small spread crowds the vocabulary into a few bins, and a large one pushes most of it past the last."""
    engine = tiny_engine(tiny_folder(family))
    model, tokens = engine.model, [f"⟨{engine.vocabulary.visible(id_)}⟩" for id_ in range(256, 500)]
    watchlist = Watchlist(
        engine.concepts, [*tokens, "water", "New York", "some={Rome, a cat}"], engine.readout.only([1])
    )
    model.norm.weight *= spread
    cells = torch.randn(30, 32, generator=torch.Generator().manual_seed(0))
    projected, logits = watchlist.project(cells[:, None])[:, 0], model.logits(cells)
    found = BinnedDistributions.of(model, cells).measure(model, watchlist, projected)
    assert torch.equal(found[:, :-2, 1].long(), best_and_rank(logits, watchlist.ids[:-1])[1])
    whole = watchlist.measure(logits.log_softmax(dim=-1), projected)
    torch.testing.assert_close(found[..., 0], whole[..., 0], atol=1e-4, rtol=1e-5)
    phrase = watchlist.logits(projected)[1][:, :1]
    assert ((logits > phrase + 1e-4).sum(dim=-1) < found[:, -2, 1]).all()
    assert (found[:, -2, 1] <= 1 + (logits > phrase - 1e-4).sum(dim=-1)).all()


def test_another_word_needs_no_product_with_the_head(rig):
    engine, _ = rig()
    events, products = run(engine, SECOND_TURN), []
    ask(engine, "watch", events, words=[])
    with engine.model.head.register_forward_hook(lambda *_: products.append(1)):
        assert rows(ask(engine, "watch", events, words=["Rome"]))
    assert not products


def test_asking_runs_no_block_again_and_costs_no_conversation_its_cache(tiny_folder):
    engine = tiny_engine(tiny_folder(), layers="1")
    first = run(engine, chat("The capital of France is"))
    run(engine, SECOND_TURN)
    passes = []
    with engine.model.blocks[0].register_forward_hook(lambda *_: passes.append(1)):
        ask(engine, "watch", first, words=["Paris"])
        ask(engine, "read", first, lens="logit", vocabulary="tokens")
        assert not passes
        ask(engine, "read", first, layers="all")
        assert passes
    again = run(engine, SECOND_TURN)
    assert again[-1]["timings"]["reused_tokens"] == frames(again)[0]["pos"]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_grid_holds_the_defined_top_tens_live_and_afterwards(family, rig):
    engine, definition = rig(family)
    events = run(engine, SECOND_TURN | {"grid": True, "vocabulary": "tokens"})
    outputs, following = definition.run(source_of(events)["ids"])
    for found in (frames(events), rows(ask(engine, "read", events, vocabulary="tokens"))):
        for row in found:
            expected = [definition.probabilities(outputs, layer)[row["pos"]] for layer in engine.hello.layers]
            for cell, here in zip([*row["cells"], row["next"]], [*expected, following[row["pos"]]], strict=True):
                assert [p for _, p in cell] == pytest.approx(here.topk(10).values.tolist(), rel=1e-3)
                assert cell[0][0] == engine.vocabulary.visible(int(here.argmax()))


def test_a_filter_changes_neither_the_next_token_nor_a_watched_one(rig):
    engine, _ = rig()
    english, raw = (run(engine, SECOND_TURN | {"watch": [","], "vocabulary": name}) for name in ("english", "tokens"))
    assert [frame["watch"] for frame in frames(english)] == [frame["watch"] for frame in frames(raw)]
    english, raw = (ask(engine, "read", raw, layers="all", vocabulary=name) for name in ("english", "tokens"))
    assert [row["next"] for row in rows(english)] == [row["next"] for row in rows(raw)]


def test_reading_again_gives_the_frames_thoughts_and_any_span(rig):
    engine, _ = rig()
    events = run(engine, SECOND_TURN)
    assert not {"watch", "cells", "next"} & frames(events)[0].keys()
    for row, frame in zip(rows(ask(engine, "read", events)), frames(events), strict=True):
        assert [thought["w"] for thought in row["thoughts"][:5]] == [thought["w"] for thought in frame["thoughts"][:5]]
    pos = frames(events)[3]["pos"]
    (row,) = rows(ask(engine, "read", events, layers="all", from_pos=pos, to_pos=pos))
    assert (row["pos"], len(row["cells"])) == (pos, 4)


def test_a_second_lens_reads_at_its_own_layers(tiny_folder, tmp_path):
    sparse = save_random_lens(tmp_path / "sparse.pt", layers=(1,))
    engine = tiny_engine(tiny_folder(), second_lens=str(sparse))
    assert [(lens.name, lens.shown) for lens in engine.hello.lenses][1:] == [("logit", [0, 1, 2]), ("second", [1])]
    events = run(engine, SECOND_TURN)
    found = rows(ask(engine, "watch", events, words=["water"], lens="second"))
    assert_tracks(found, [1], Definition(tiny_options(tiny_folder(), lens=str(sparse))), events)


def test_a_concept_says_which_tokens_stand_for_it(rig):
    engine, _ = rig()
    found = run(engine, chat("a", watch=["paris", "␣Paris", "\n", "Parisian", "12345", "蜘蛛"]))[0]["spellings"]
    assert found[0] == {"word": "paris", "tracked": ["␣Paris"]}
    assert [spelling["tracked"] for spelling in found[1:]] == [["␣Paris"], ["↵"], [], [], []]
    assert ["".join(spelling["phrase"])[:12] for spelling in found[3:]] == ["␣Parisian", "␣12345", "<0xE8><0x9C>"]


def test_other_vocabularies_show_numbers_and_other_scripts(tmp_path):
    tokenizer = sentencepiece_tokenizer(extra=["蜘蛛", "▁паук", "▁é", "7", "。", "▁of"])
    engine = tiny_engine(save_tiny_model(tmp_path / "model", tokenizer=tokenizer))
    everything = torch.zeros(1, 1, engine.model.vocab_size)

    def shown(name):
        selected = engine.filters[name].select(everything.clone(), 512)[0, 0]
        return {word for word, _ in engine.filters[name].named(selected.tolist())}

    assert {"蜘蛛", "паук", "7", "345", "spider"} <= shown("words")
    assert not {"。", "of", "ing", "é"} & shown("words")
    assert not {"蜘蛛", "паук", "7"} & shown("english")
    assert {"。", "␣of", "ing", "↵", "<0xE8>", "<U+0007>", "<s>", "<id 511>"} <= shown("tokens")
    words = ["蜘蛛", "7", "\n", "<unk>"]
    edits = [{"op": "ablate", "word": word} for word in words]
    opening = run(engine, chat("a", watch=[*words, "\n\n"], interventions=edits))[0]
    assert [spelling["tracked"] for spelling in opening["spellings"]] == [["蜘蛛"], ["7"], ["↵"], ["<unk>"], []]
    assert [edit["tokens"] for edit in opening["settings"]["interventions"]] == [["蜘蛛"], ["7"], ["↵"], ["<unk>"]]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"lens": "second"}, "--second-lens"),
        ({"from_pos": 900}, "outside this turn"),
        ({"source": {"ids": [9999], "start": 0, "reply": 1}}, "9999"),
        ({"source": {"ids": [1] * 513, "start": 0, "reply": 1}}, "context holds 512"),
    ],
)
def test_a_question_that_cannot_be_answered_names_the_cause(fields, cause, rig):
    engine, _ = rig()
    with pytest.raises(SublensError, match=cause):
        ask(engine, "read", run(engine, chat("a")), **fields)


def test_a_cancelled_turn_can_be_asked_about_and_a_question_cancelled(rig):
    engine, _ = rig()
    seen = []
    for event in engine.stream(Chat(**chat("The capital of France is Paris")), lambda: len(seen) > 2):
        seen.append(event)
    (watched, _) = (e for e in engine.stream(AskWatch(turn=seen[0].turn, words=["Rome"])) if e.type != "status")
    assert [row.pos for row in watched.rows] == [frame.pos for frame in seen[1:-1]]
    (closing,) = engine.stream(AskRead(turn=seen[0].turn, ask="q"), lambda: True)
    assert (closing.ask, closing.reason) == ("q", "cancelled")
