"""A readout says which token stands behind a word, wherever an edit of the word would choose another."""

import pytest
import torch

from tests.support.engines import tiny_engine
from tests.support.tiny import save_tiny_model, sentencepiece_tokenizer
from tests.support.turns import ask, chat, run

SPELLINGS = ["▁Apple", "▁apple", "▁APPLE", "▁UKE", "▁uke", "▁Паук", "▁паук"]


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spellings") / "model"
    return tiny_engine(save_tiny_model(folder, tokenizer=sentencepiece_tokenizer(extra=SPELLINGS)))


@pytest.mark.parametrize("grid", [False, True])
def test_an_edit_of_what_a_frame_names_acts_on_the_token_that_was_read(engine, grid):
    ids = engine.model.tokenizer.convert_tokens_to_ids(SPELLINGS)
    logits = torch.zeros(len(ids), 2 + grid, engine.model.vocab_size)
    logits[:, 0, ids] = 3  # Every spelling is faintly there at the first layer.
    logits[range(len(ids)), 1, ids] = 9
    named, topk = [], engine.top_k(engine.readout.only([0, 1]), "words", grid)
    selected = topk.select(logits.log_softmax(dim=-1), torch.ones(len(ids), 2, engine.model.d_model))
    for id_, fields in zip(ids, topk.fields(selected), strict=True):
        word = fields["thoughts"][0].w
        named.append((fields["tokens"] or {}).get(word, word))
        assert engine.variants.one_token(named[-1]) == id_
    assert named == ["apple", "␣apple", "␣APPLE", "␣UKE", "uke", "паук", "␣паук"]


def test_a_token_in_brackets_is_watched_and_edited_as_it_is(engine):
    events = run(engine, chat("a", max_tokens=2, watch=["⟨a⟩"], interventions=[{"op": "ablate", "word": "⟨a⟩"}]))
    assert events[0]["spellings"][0]["tracked"] == events[0]["settings"]["interventions"][0]["tokens"] == ["a"]
    effects = [ask(engine, "effect", events, controls=1, **fields)[0] for fields in ({}, {"answers": ["7"], "pos": 2})]
    assert [(effect["named"], effect["searched"]) for effect in effects] == [(0, True), (1, False)]
