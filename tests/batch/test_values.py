import pandas
import pytest
import torch

import sublens
from sublens.analysis.batch import searching
from sublens.protocol.peaks import Peak
from tests.support.tiny import TEXT

SENTENCES = [sentence.strip() for sentence in TEXT.split(".")[:7]]
PLACES = [name for name in Peak._fields if name not in ("best_p", "score")]


def assert_same(rows, turn, **view):
    for lens, prefix in (("main", ""), ("logit", "logit_")):
        alone = turn.peaks(rows["word"], lens=lens, **view)
        assert rows[f"{prefix}best_p"].tolist() == pytest.approx(alone["best_p"].tolist(), rel=1e-3, nan_ok=True)
        assert prefix or rows["score"].tolist() == pytest.approx(alone["score"].tolist(), abs=2e-3)
        for name in (name for name in PLACES if prefix + name in rows):
            assert rows[prefix + name].astype("Int64").tolist() == alone[name].astype("Int64").tolist(), name


def alone(model, text, raw, **settings):
    return model.read(text, **settings) if raw else model.chat(text, max_tokens=0, **settings)


@pytest.mark.parametrize("family", ["llama", "qwen3_5_text", "gemma2", "gpt2", "phi"])
@pytest.mark.parametrize(("raw", "last"), [(False, False), (True, False), (True, True)])
def test_a_batch_gives_what_each_prompt_gives_alone(lensed, family, raw, last):
    model, system = lensed(family), {} if raw else {"system": "The system stays quiet."}
    texts = [f"Water and {sentence}" for sentence in SENTENCES[:4]]
    results = model.batch(texts, raw=raw, last=last, watch=["Paris", "water", "Parisian"], **system)
    assert results["error"].isna().all() and results["prompt"].unique().tolist() == texts
    for text, rows in results.groupby("prompt"):
        turn = alone(model, text, raw, **system)
        assert_same(rows, turn, **({"from_pos": turn.prompt_end} if last else {}))
        assert rows["next"].iloc[0] == turn.grid(from_pos=turn.prompt_end).query("kind == 'next'")["word"].iloc[0]


def test_ruling_cells_out_changes_no_value(model, monkeypatch):
    """Words that are strong somewhere, so that every rule has something to get wrong."""
    read = []
    real = searching._Cells.read
    monkeypatch.setattr(searching._Cells, "read", lambda cells, which: read.append(len(which)) or real(cells, which))
    thoughts = {text: model.read(text).thoughts()["word"].unique()[::5] for text in SENTENCES}
    rows = [{"prompt": text, "watch": word} for text, words in thoughts.items() for word in words]
    quick, few = model.batch(rows, raw=True), sum(read)
    monkeypatch.setattr(searching, "_SHARES", ())
    read.clear()
    pandas.testing.assert_frame_equal(quick, model.batch(rows, raw=True), rtol=1e-4)
    assert quick["ignition_layer"].notna().sum() > 20 and few < sum(read) / 2


def test_a_prompt_too_long_for_one_pass(model, monkeypatch):
    monkeypatch.setattr(model.engine.runner, "pass_tokens", 320)
    texts = [SENTENCES[0], TEXT * 4]
    results = model.batch(texts, raw=True, watch="Rome")
    assert len(model.read(texts[1]).frames) > model.engine.runner.pass_tokens
    for line, text in enumerate(texts, 1):
        assert_same(results[results["line"] == line], model.read(text))


def test_each_row_is_read_under_its_own_edits(model):
    table = pandas.DataFrame(
        {"Prompt": SENTENCES[:4], "swap": ["France:China", None, "France:China", None], "steer": [*[None] * 3, "Rome"]}
    )
    results = model.batch(table.assign(answer="Paris"), watch="China", controls=2)
    swap = sublens.swap("France", "China")
    for index, edits in enumerate([swap, [], swap, sublens.steer("Rome")]):
        turn, row = alone(model, SENTENCES[index], False, edits=edits), results.iloc[index]
        assert_same(results.iloc[[index]], turn)
        if edits:
            effect = turn.effect("Paris", controls=2).iloc[0]
            ours = [row["clean_p"], row["answer_p"], row["control_p_max"]]
            assert ours == pytest.approx([effect["clean"], effect["edited"], effect["control_max"]], rel=1e-3)
    assert sublens.summarise(results)[["run", "words"]].values.tolist() == [["clean", 1]] * 2 + [["edited", 3]] * 2


def test_a_row_that_fails_in_the_model_costs_no_other(model):
    spider = model.engine.model.tokenizer.encode(" spider")[0]

    def spoil(module, inputs, output):
        return output.masked_fill((inputs[0] == spider)[..., None], torch.nan)

    rows = ["Rome is", "The spider", {"prompt": "Rome", "ablate": "Paris", "edit_layers": 9}, "é" * 600, "Paris is"]
    with model.engine.model.network.get_input_embeddings().register_forward_hook(spoil):
        results = model.batch(rows, raw=True, watch="Italy")
    causes = ["not finite", "cannot be edited", "context holds"]
    assert all(cause in error for cause, error in zip(causes, results["error"][1:4], strict=True))
    assert_same(results.iloc[[0]], model.read("Rome is"))
    assert_same(results.iloc[[4]], model.read("Paris is"))


def test_a_prompt_with_nothing_to_watch_gets_words_that_it_does_not_hold(model):
    results = model.batch([SENTENCES[1]], words=2)
    assert results[["watched", "in_prompt"]].values.tolist() == [[0, 0]] * 2
    assert set(results["word"]) <= set(alone(model, SENTENCES[1], False).thoughts()["word"])
    assert sublens.summarise(results).empty


def test_a_word_is_in_the_prompt_in_any_form_and_in_its_history(model):
    history = [{"role": "user", "content": "Rivers"}, {"role": "assistant", "content": "8"}]
    rows = [{"prompt": "The animal spins", "history": history}]
    results = model.batch(rows, watch=["animals", "spinning", "river", "eight", "spider", "an"])
    assert results["in_prompt"].tolist() == [1, 1, 1, 1, 0, 0]


@pytest.mark.parametrize("layers", ["all", [3]])
def test_the_output_block_is_no_reading_of_the_lens(tiny_folder, layers):
    model = sublens.load(tiny_folder(), lens="logit", layers=layers, device="cpu", compile=False, quiet=True)
    turn = model.read(SENTENCES[1])
    results = model.batch([SENTENCES[1]], raw=True, watch=turn.grid().query("kind == 'next'")["word"].unique()[:20])
    assert_same(results, turn)
    assert not (results["ignition_layer"] == 3).any()


def test_the_summary_counts_hits_and_ignitions():
    columns = ["line", "watched", "in_prompt", "best_rank", "ignition_layer", "logit_best_rank", "logit_ignition_layer"]
    rows = [[1, 1, 0, 1, 0, 4, 20], [1, 1, 1, 10, 8, 11, None], [2, 1, 0, 90, None, 50, None], [3, 0, 0, 1, 2, 1, 2]]
    summary = sublens.summarise(
        pandas.DataFrame(rows, columns=columns).assign(answer_rank=[1, 1, 2, None], in_opening=0)
    )
    assert summary.values.tolist() == [
        ["clean", "main", 3, 0.6667, 0.3333, 10, 4, 1, 0, 1, 0, 2, 1],
        ["clean", "logit", 3, 0.3333, 0, 11, 20, 1, 20, 1, 0, 2, 1],
    ]


def test_an_opening_that_prompts_about_other_words_share_is_marked_or_skipped(model):
    texts = ["The capital of France is", "The capital of Italy is", "The capital of Italy was", "Rivers run"]
    early = model.read(texts[0]).grid(to_pos=1).query("kind == 'top'").sort_values("p")["word"].iloc[-1]
    rows = [{"prompt": text, "watch": word} for text, word in zip(texts, [early, "Rome", "Rome", early], strict=True)]
    marked = model.batch(rows, raw=True)
    assert (marked["in_opening"][0], marked["in_opening"][3]) == (1, 0)
    assert sublens.summarise(marked)["in_opening"][0] == marked["in_opening"].sum()
    skipped = model.batch(rows, raw=True, skip_opening=True)
    assert not skipped["in_opening"].any()
    for line, first in enumerate([3, 3, 3, 0]):
        assert_same(skipped[line : line + 1], model.read(texts[line]), from_pos=first)
