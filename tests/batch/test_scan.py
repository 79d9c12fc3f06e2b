"""A scan's rows, beside what the instrument shows when the same conversation is opened."""

import random

import pandas
import pytest
import torch

from sublens import SublensError, compare_groups
from sublens.analysis.scan import running
from sublens.analysis.scan.reading import Scanner
from sublens.analysis.scan.scores import Chance, Scorer
from sublens.engine.background import TEXTS
from sublens.engine.continuations import read_texts
from sublens.engine.runner import Runner
from sublens.engine.scheduler import Scheduler
from tests.support.tiny import FAMILIES

WORDS = "the spider sits in Paris while boats wait for morning and stories about winter gardens are true".split()  # noqa: SIM905
SYSTEM = {"role": "system", "content": "Rivers run down from mountains to the sea, and the system stays quiet."}


def chat(user, reply, *opening):
    return [*opening, {"role": "user", "content": user}, {"role": "assistant", "content": reply}]


def text(seed, length):
    return " ".join(random.Random(seed).choices(WORDS, k=length))


def own_cells(turn, concept, layers, roles):
    tokens = turn.tokens()
    own = tokens[~tokens.template & tokens.role.isin(roles) & (tokens.pos > 0)]
    cells = turn.watch(concept, layers=layers)
    return cells[cells.pos.isin(own.pos)]


@pytest.mark.parametrize("roles", [[], ["assistant"], ["system", "user"]])
def test_a_hit_is_the_best_cell_of_the_opened_conversation(model, roles):
    chats = [chat(text(n, 3 + n), text(-n, 9 - n), *[SYSTEM] * (n % 4 > 0)) for n in range(8)]
    concepts = ["Rome", "well-known stories", "places={China, winter gardens, Italy}"]
    hits = model.scan(chats, concepts, role=roles, layers=[0, 2])
    assert list(zip(hits.line, hits.concept, strict=True)) == [
        (line, name) for line in range(1, 9) for name in ("Rome", "well-known stories", "places")
    ]
    for hit, concept in zip(hits[:15].itertuples(), concepts * 5, strict=True):
        turn = model.read(chats[hit.line - 1])
        cells = own_cells(turn, concept, [0, 2], roles or ["user", "assistant"])
        best = cells.loc[cells.score.idxmax()]
        assert (hit.pos, hit.layer, hit.tokens) == (best.pos, best.layer, cells.pos.nunique())
        assert hit.score == pytest.approx(best.score, abs=2e-3)
        assert hit.context in chats[hit.line - 1][hit.message]["content"] and hit.token.strip() in hit.context
        assert hit.role == chats[hit.line - 1][hit.message]["role"]
        if hit.concept == "places":
            alone = turn.watch(hit.member, layers=[0, 2]).set_index(["pos", "layer"])
            assert alone.score[hit.pos, hit.layer] == pytest.approx(hit.score, abs=2e-3)


@pytest.mark.parametrize("family", [*FAMILIES, "mamba2"])
@torch.inference_mode()
def test_shared_packed_and_shortened_passes_give_what_a_plain_pass_gives(tiny_model, family):
    runner = Runner(model := tiny_model(family))
    runner.pass_tokens = min(runner.pass_tokens, 16)
    ids = random.Random(0).choices(range(3, 300), k=99)
    texts = [ids[:17] + ids[start : start + length] for start, length in [(20, 33), (30, 6), (40, 5), (50, 1), (0, 0)]]
    parts = [[] for _ in texts]

    def take(index, first, residuals):
        assert first == sum(map(len, parts[index]))
        parts[index].append(residuals)

    Scheduler(runner).complete(read_texts(runner, texts, [0, 1], take))
    for own, found in zip(texts, parts, strict=True):
        expected = model.residuals(torch.tensor([own]), [0, 1])[0]
        torch.testing.assert_close(torch.cat(found), expected, atol=1e-3 * expected.abs().max(), rtol=0)


def test_no_head_no_deeper_block_and_one_system_prompt_are_run(model, monkeypatch):
    chats, network, seen = [chat("Paris", text(n, 4), SYSTEM) for n in range(9)], model.engine.model, []
    chats.append(chat("Paris", text(0, 40), SYSTEM))
    model.scan(chats[:1], "Rome", layers=[1])
    monkeypatch.setattr(model.engine.runner, "pass_tokens", 32)
    parts = {"first": network.blocks[0], "deeper": network.blocks[2].mlp, "head": network.head}
    hooks = [
        part.register_forward_pre_hook(lambda _, inputs, name=name: seen.append((name, inputs[0].shape[:-1].numel())))
        for name, part in parts.items()
    ]
    try:
        hits = model.scan(chats, "Rome", layers=[1], role=["system", "user", "assistant"])
    finally:
        for hook in hooks:
            hook.remove()
    assert {name for name, _ in seen} == {"first"}
    assert sum(tokens for _, tokens in seen) < 0.6 * hits.tokens.sum()


def test_said_here_said_elsewhere_and_never_said(model):
    far = "Spiders wait. " + "It is true. " * 8 + "Rome"
    chats = [chat("a", "two spiders in Rome"), chat("a", far), chat("the spider", "Rome"), chat("a", "Rome")]
    hits = model.scan(chats, ["spider", "pets={dog, Spider}"], role="assistant", at="Rome")
    for _, own in hits.groupby("concept"):
        assert (list(own.said), list(own.said_anywhere)) == ([True, False, False, False], [True, True, True, False])


def test_a_model_with_no_template_never_hits_at_position_0(lensed):
    hits = lensed("gpt2").scan([chat(text(n, 2), text(-n, 2)) for n in range(9)], ["Rome", "spider", "China"])
    assert hits.pos.min() > 0 and set(hits.role) == {"user", "assistant"}


def test_bad_rows_cost_no_others(model, monkeypatch):
    image = [{"type": "image_url", "image_url": {"url": "x"}}, {"type": "text", "text": "Paris"}]
    chats = [chat("a", "Rome"), {"text": "a"}, chat("a", text(0, 900)), chat("a", "b")[:1], chat("a", "unlucky")]
    chats.append({"messages": chat(image, "Rome"), "id": "x\udc80"})
    rows = Scanner.rows

    def fail_on_one(self, transcripts, report):
        if any("unlucky" in "".join(one.prompt.pieces) for one in transcripts):
            raise MemoryError
        return rows(self, transcripts, report)

    monkeypatch.setattr(Scanner, "rows", fail_on_one)
    hits = model.scan(chats, "spider", role="Assistant")
    causes = ["", "no conversation", "context holds 512 tokens. Split it", "no assistant text", "Not enough memory", ""]
    assert all(cause in error for cause, error in zip(causes, hits.error.fillna(""), strict=True))
    assert list(hits.score.notna()) == [not cause for cause in causes]
    assert (hits.notes[5], hits.id[5]) == ("Not read: an image in message 0.", "x?")


def test_with_nothing_watched_the_rows_are_the_unspoken_words(model, monkeypatch):
    monkeypatch.setattr("sublens.protocol.highlights._SCORE_PER_SHARE", 0)
    monkeypatch.setattr("sublens.protocol.highlights._LEAST_SCORE", 1)
    chats = [chat(text(n, 5), text(n + 9, 6)) for n in range(3)]
    hits = model.scan(chats, words=3)
    assert list(hits.line) == [1, 1, 1, 2, 2, 2, 3, 3, 3]
    for hit in hits.itertuples():
        turn = model.read(chats[hit.line - 1])
        assert hit.concept in set(turn.unspoken().word)
        cells = turn.watch(hit.concept).set_index(["pos", "layer"])
        assert hit.score == pytest.approx(cells.score[hit.pos, hit.layer], abs=2e-3)


def test_a_longer_text_needs_a_higher_score_and_so_does_a_set(model):
    engine, concepts = model.engine, ["Rome", "many={Rome, spider, boats, winter, China}", "same={Rome, rome}"]
    with torch.inference_mode():
        chance = Chance(engine, engine.readout, concepts, Scorer(engine, engine.readout, concepts))
    by_length = [chance.of(torch.full([3], 4.5), length) for length in (1, 5, 50, 500, 5000)]
    of_word = [word for word, _, _ in by_length]
    assert of_word == sorted(set(of_word)) and 0 < of_word[0] < of_word[-1] <= 1
    word, several, same = by_length[2]
    assert several > 2 * word and same == pytest.approx(word)


def test_unrelated_conversations_are_rare_about_as_often_as_their_chance_says(model):
    words = sorted(set(model.engine.filters.english.values()))[:30]
    hits = model.scan([chat(user[::-1][:40], reply[::-1][:40]) for user, reply in TEXTS["chats"]], words)
    assert 0.3 < (hits.chance < 0.5).mean() < 0.7 and (hits.chance < 0.05).mean() < 0.12


def test_a_table_a_list_and_one_conversation_are_taken_alike(model, monkeypatch):
    monkeypatch.setattr(running, "_GROUP_ROWS", 1)
    chats = [{"messages": chat("a", text(n, 4)), "Metadata": {"Label": n % 2}} for n in range(3)]
    listed, table = (model.scan(given, {"cities": ["Rome"]}, by="label") for given in (chats, pandas.DataFrame(chats)))
    assert listed.equals(table) and list(listed.group) == ["0", "1", "0"]
    assert list(compare_groups(listed.sort_values("score"))[["concept", "conversations", "others"]].sum()) in (
        ["cities", 1, 2],
        ["cities", 2, 1],
    )
    assert model.scan(chats[0]["messages"], "Rome").score[0] == listed.score[0]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"role": "robot"}, "no role"),
        ({"by": "kind"}, "beside the messages are label, same"),
        ({"by": "same"}, "only one value"),
        ({"by": "label"}, "over 50 values"),
        ({"watch": ["a", "a={b, c}"]}, "Two concepts"),
        ({"watch": "a", "words": 3}, "watches nothing"),
        ({"layers": [9]}, "layer 9"),
    ],
)
def test_settings_that_make_no_sense_are_refused(model, settings, cause):
    with pytest.raises(SublensError, match=cause):
        model.scan([{"messages": chat("a", "b"), "label": n, "same": "x"} for n in range(60)], **settings)
