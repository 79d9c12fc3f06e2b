"""Scores, phrases, sets, whole answers and decompositions, against plain computations."""

import math

import pytest
import torch

from sublens.analysis import effects
from sublens.common.errors import SublensError
from sublens.engine.background import TEXTS
from sublens.engine.runner import Row
from sublens.engine.sequence import Sequence
from sublens.protocol.requests import Chat
from tests.support.engines import tiny_engine
from tests.support.tiny import TEXT
from tests.support.turns import ask, chat, frames, run, source_of

PROMPT = {"prompt": "The capital of France is Paris, while", "max_tokens": 0}


def centred_logits(definition, residuals, layer):
    logits = definition.probabilities({layer: residuals}, layer).log()
    return logits - logits.mean(dim=-1, keepdim=True)


def edited_run(engine, edits, ids):
    stack = engine.editor.resolve(Chat(**PROMPT, interventions=edits).interventions)
    engine.runner.step([row := Row(Sequence(engine.model, stack.edit), ids, engine.runner.blocks)])
    return row.residuals


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3_5_text"])
def test_a_score_is_a_centred_logit_in_standard_deviations_of_unrelated_text(family, rig):
    engine, definition = rig(family)
    events = run(engine, PROMPT | {"watch": ["Rome"], "vocabulary": "tokens"})
    outputs, _ = definition.run(source_of(events)["ids"])
    unrelated = torch.cat(engine.background.texts_at(engine.hello.layers)).float()
    for index, layer in enumerate(engine.hello.layers):
        usual = centred_logits(definition, unrelated[:, index], layer)
        scores = (centred_logits(definition, outputs[layer], layer) - usual.mean(dim=0)) / usual.std(dim=0)
        for frame in frames(events):
            expected = scores[frame["pos"], definition.token("Rome")]
            assert frame["watch"]["Rome"]["score"][index] == pytest.approx(float(expected), abs=0.01)
            first = frame["thoughts"][0]
            if max(first["prof"], key=lambda reading: reading[1])[0] == layer:
                (id_,) = engine.variants.of(f"⟨{first['w']}⟩")
                assert first["score"] == pytest.approx(float(scores[frame["pos"], id_]), abs=0.01)


def test_the_background_is_the_models_own_run_and_counts_the_texts_that_show_a_word(rig):
    engine, definition = rig()
    texts = engine.background.texts_at(engine.hello.layers)
    outputs, _ = definition.run(definition.tokenizer.encode(TEXTS["passages"][-1])[: len(texts[-1]) + 1])
    torch.testing.assert_close(texts[-1][:, 1].float(), outputs[engine.hello.layers[1]][1:], rtol=0.01, atol=0.01)
    words = [
        {t.w for frame in engine.top_k(engine.readout).of(engine.readout.transport(h)) for t in frame["thoughts"]}
        for h in texts
    ]
    shares = engine.background.of_words(engine.readout, "english").shares
    assert all(shares[word] >= sum(word in held for held in words) / len(texts) - 0.005 for word in set().union(*words))
    assert 0 < min(shares.values()) <= max(shares.values()) <= 1


def test_the_background_is_learned_once_and_again_if_its_file_is_damaged(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("sublens.engine.background.cached_assets_path", lambda *_: tmp_path)
    first = frames(run(tiny_engine(tiny_folder()), PROMPT))
    with monkeypatch.context() as patches:
        patches.setattr("sublens.engine.background.after_prefix", None)
        assert frames(run(tiny_engine(tiny_folder()), PROMPT)) == first
    for file in list(tmp_path.iterdir()):
        file.unlink()
        file.write_bytes(b"damaged")
    assert frames(run(tiny_engine(tiny_folder()), PROMPT)) == first


@pytest.mark.parametrize("family", ["llama", "qwen3_5_text", "mamba"])
def test_a_phrase_has_its_own_score_and_rank_and_no_probability(family, tiny_folder):
    engine, phrases = tiny_engine(tiny_folder(family)), ["The capital of Italy", "The capital of France", "39", "31"]
    events = run(engine, PROMPT | {"watch": phrases})
    (watched,) = ask(engine, "watch", events, words=phrases)
    for frame, row in zip(frames(events), watched["rows"], strict=True):
        assert len({tuple(track["score"]) for track in frame["watch"].values()}) == len(phrases)
        for phrase, track in frame["watch"].items():
            assert set(track["p"]) == {None}
            assert row["watch"][phrase]["score"] == pytest.approx(track["score"], abs=2e-3)
            assert row["watch"][phrase]["rank"] == pytest.approx(track["rank"], abs=1)


def test_a_phrase_scores_about_zero_with_a_spread_of_one_in_unrelated_text(rig):
    engine, _ = rig()
    watchlist = engine.top_k(engine.readout, watch=["New Zealand"]).watchlist
    held_out = torch.cat(engine.background.texts_at(engine.hello.layers)[1::2])
    scores = watchlist.member_scores(watchlist.project(engine.readout.transport(held_out)))[..., 0, 0]
    assert scores.mean(dim=0).abs().max() < 0.2
    torch.testing.assert_close(scores.square().mean(dim=0), torch.ones(len(engine.hello.layers)), atol=0.01, rtol=0)


def test_a_set_has_the_best_of_its_members_and_names_it(rig):
    members, named = ["Rome", "water", "New York"], set()
    events = run(rig()[0], PROMPT | {"watch": [concept := "some={Rome, water, New York}", *members]})
    assert [member["word"] for member in events[0]["spellings"][0]["members"]] == members
    for frame in frames(events):
        whole, parts = frame["watch"][concept], [frame["watch"][member] for member in members]
        for row, member in enumerate(whole["member"]):
            assert whole["rank"][row] == parts[member]["rank"][row] == min(part["rank"][row] for part in parts)
            assert whole["p"][row] == parts[member]["p"][row]
            assert whole["score"][row] == max(part["score"][row] for part in parts)
            named.add(member)
    assert len(named) == 3


def test_edits_of_phrases_and_sets_act_along_their_directions(rig):
    engine, ids = rig()[0], list(range(300, 320))
    clean, direction = edited_run(engine, [], ids)[1:, 1], lambda concept: engine.editor.direction(concept, 1)

    def after(**edit):
        return edited_run(engine, [{"layers": [1], **edit}], ids)[1:, 1]

    basis = torch.stack([direction("New York"), direction("Rome")])
    assert (
        (after(op="ablate", word="both={New York, Rome}") @ basis.T).abs().max() < 1e-5 < (clean @ basis.T).abs().min()
    )
    added = after(op="steer", word="both={New York, Rome}") - clean
    assert torch.cosine_similarity(added, basis.sum(dim=0)[None]).min() > 0.999
    swapped = after(op="swap", word="New York", to="Rome", both_ways=True)
    torch.testing.assert_close(swapped @ basis.pinverse(), (clean @ basis.pinverse()).flip(-1), atol=1e-4, rtol=0)
    basis = torch.stack([direction(concept) for concept in ("New York", "Paris", "Rome", "a cat")])
    swapped = after(op="swap", word="a={New York, Paris}", to="b={Rome, a cat}", both_ways=True)
    torch.testing.assert_close(swapped @ basis.pinverse(), (clean @ basis.pinverse()).roll(2, -1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_the_strongest_directions_are_removed_but_not_those_of_the_likely_next_tokens(family, rig):
    engine, definition = rig(family)
    events = run(
        engine, PROMPT | {"max_tokens": 3, "interventions": [{"op": "ablate", "word": "k", "top": 3, "layers": [1]}]}
    )
    ids = source_of(events)["ids"]
    outputs, following = definition.run(ids)
    top = definition.probabilities(outputs, 1).scatter(1, following.topk(10).indices, 0).topk(3).indices
    directions = engine.editor.directions.at(1, top)
    expected = outputs[1] - (outputs[1][:, None] @ directions.pinverse() @ directions)[:, 0]
    turn = engine.past_turn(events[0]["turn"], None)
    torch.testing.assert_close(
        engine.complete(engine.activations.residuals(turn, turn.span(1), [1]))[:, 0], expected[1:], atol=1e-4, rtol=1e-3
    )
    (effect,) = ask(engine, "effect", events, controls=2)
    assert len(set(effect["answers"][0]["controls"])) == 2
    assert ask(engine, "why", events)[-1]["causes"]


@pytest.mark.parametrize("family", ["llama", "qwen3_5_text"])
def test_an_answer_of_several_tokens_is_scored_whole(family, rig):
    engine, definition = rig(family)
    edit = {"op": "steer", "word": "Rome", "strength": 0.3, "layers": [1, 2], "from_pos": 2, "to_pos": 2}
    events = run(engine, PROMPT | {"interventions": [edit]})
    ids = source_of(events)["ids"]

    def whole(edits):
        """Each way to write the answer has its own probability, and one of them must have been scored."""
        forms = (definition.tokenizer.encode(form) for form in (" Beijing", "Beijing", " beijing", "beijing"))
        runs = ((form, definition.edited(ids + form, edits)[1][len(ids) - 1 :]) for form in forms)
        return [math.prod(float(following[step, id_]) for step, id_ in enumerate(form)) for form, following in runs]

    (effect,) = ask(engine, "effect", events, answers=["Beijing"], pos=len(ids) - 1, controls=2)
    sweep = ask(engine, "sweep", events, answer="Beijing", from_pos=2)[-1]
    answer = effect["answers"][0]
    for found in ((answer["clean"], answer["edited"]), (sweep["clean"], sweep["whole"][0])):
        assert any(found == pytest.approx(pair, rel=2e-3, abs=0) for pair in zip(whole([]), whole([edit]), strict=True))
    assert len({answer["clean"], answer["edited"], *answer["controls"]}) == 4


def test_the_likeliest_answer_is_followed_to_the_end_of_its_word(rig, monkeypatch):
    monkeypatch.setattr("sublens.analysis.answers._SURE", 0)  # A random model is sure of nothing.
    engine, found = rig()[0], []
    for prompt in (
        "The capital of",
        "Rivers run",
        "Numbers like",
        "A user asks",
        "She doesn't",
        "Water is",
        *TEXT.split()[:30],
    ):
        clean = run(engine, {"prompt": prompt, "max_tokens": 8, "temperature": 0})
        source = source_of(clean) | {"interventions": [{"op": "steer", "word": "Rome"}]}
        (effect,) = ask(engine, "effect", clean, source=source, pos=source["reply"] - 1, controls=1)
        if tokens := effect["answers"][0]["spelling"].get("phrase"):
            said = frames(clean, "thinking")[: len(tokens)]
            assert tokens == engine.variants.visible([frame["id"] for frame in said])
            assert effect["answers"][0]["clean"] == pytest.approx(math.exp(sum(f["logprob"] for f in said)), rel=2e-3)
            assert effect["answers"][0]["spelling"]["word"] == "".join(tokens).lstrip("␣")
            found.append(tokens)
    assert any(tokens[0].startswith("␣") for tokens in found)


def test_completions_start_with_the_fragment_and_have_the_scores_that_watching_gives(rig):
    engine, _ = rig()
    events = run(engine, PROMPT)
    (found,) = ask(engine, "complete", events, pos=3, layer=1, word="spider")
    texts = [candidate["text"] for candidate in found["candidates"]]
    assert texts and all(text.lower().startswith("spider") and text != "spider" for text in texts)
    (watched,) = ask(engine, "watch", events, words=texts, layers=[1], from_pos=3, to_pos=3)
    scores = [watched["rows"][0]["watch"][text]["score"][0] for text in texts]
    assert [one["score"] for one in found["candidates"]] == pytest.approx(sorted(scores, reverse=True), abs=2e-3)


def test_a_turn_that_is_stopped_while_its_phrases_are_learned_says_so(rig):
    engine, calls = rig()[0], []
    with pytest.raises(SublensError, match="stopped before it began"):
        list(engine.stream(Chat(**chat("a", watch=["quite new"])), lambda: bool(calls.append(1)) or len(calls) > 4))


def test_a_long_answer_on_the_controls_own_pass_gives_what_a_second_pass_gives(rig, monkeypatch):
    engine, edit = rig()[0], {"op": "steer", "word": "Rome", "strength": 0.15, "layers": [1, 2]}
    monkeypatch.setattr(effects, "LEAST_CHANGE", 0.001)
    real, compared = effects.leads_of, 0
    for prompt in ("Rivers run", "A user asks", "She doesn't", "Water is", "Numbers like", "The spider"):
        events = run(engine, {"prompt": prompt, "interventions": [edit], "max_tokens": 20, "temperature": 1, "seed": 1})
        (together,) = ask(engine, "effect", events, answers=["Romeis"], controls=2)
        calls = iter([lambda _: [[]], real])  # The first call is the one that offers the controls a lead.
        with monkeypatch.context() as patches:
            patches.setattr(effects, "leads_of", lambda spellings, calls=calls: next(calls)(spellings))
            (apart,) = ask(engine, "effect", events, answers=["Romeis"], controls=2)
        assert together["answers"][0]["controls"] == pytest.approx(apart["answers"][0]["controls"], rel=1e-3, abs=0)
        assert together.get("controls_elsewhere", 0) == pytest.approx(apart.get("controls_elsewhere", 0), rel=1e-3)
        compared += any(together.get("controls_elsewhere", []))
    assert compared
