"""Fitting and scoring from Python give what the commands give."""

import json

import pytest
import torch
import transformers

import sublens
from sublens.cli.main import main
from sublens.lens.files import read_lens_file
from sublens.lens.passages import encode

TEXTS = ["The old bridge over the river was closed last spring, and people took the ferry to work and back again. " * 2]
ITEMS = [
    {"prompt": "The cat sat on", "intermediates": ["the", "a"]},
    {"prompt": "One and one make", "intermediates": ["and"]},
]


def shell(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main([*map(str, arguments), "--device", "cpu"])
    assert not stopped.value.code


@pytest.mark.parametrize("method", ["quick", "exact"])
def test_a_wrapped_model_gets_the_lens_that_the_command_fits_and_can_use_it(method, tiny_folder, tmp_path):
    (corpus := tmp_path / "texts.json").write_text(json.dumps(TEXTS))
    shell("fit", "--model", tiny_folder(), "--method", method, "--corpus", corpus, "--out", tmp_path / "shell.pt")
    network = transformers.AutoModelForCausalLM.from_pretrained(tiny_folder())
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_folder())
    bare = sublens.wrap(network, tokenizer, lens="logit", quiet=True)
    before = bare.read("The cat").thoughts()

    path = sublens.fit(bare, tmp_path / "python.pt", method=method, corpus=TEXTS, quiet=True)

    ours, theirs = (read_lens_file(file).matrices for file in (path, tmp_path / "shell.pt"))
    torch.testing.assert_close(dict(ours), dict(theirs), atol=5e-3, rtol=5e-3)
    assert bare.read("The cat").thoughts().equals(before)
    kind = {"quick": "quick", "exact": "jlens"}[method]
    assert sublens.wrap(network, tokenizer, lens=path, quiet=True).hello.lens.kind == kind
    assert sublens.load(tiny_folder(), lens=path, device="cpu", compile=False, quiet=True).hello.lens.kind == kind


def test_a_fit_keeps_a_file_that_is_not_a_quick_lens(tiny_folder, tmp_path):
    (path := tmp_path / "mine.pt").write_text("weights")
    with pytest.raises(sublens.SublensError, match="overwrite=True"):
        sublens.fit(tiny_folder(), path)
    assert path.read_text() == "weights"
    sublens.fit(tiny_folder(), path, layers=[0, 1], passages=1, overwrite=True, quiet=True)
    assert sorted(read_lens_file(path).matrices) == [0, 1]


def test_the_table_holds_the_commands_scores(model, tiny_folder, tmp_path, capsys):
    (prompts := tmp_path / "prompts.json").write_text(json.dumps(ITEMS))
    lens = sublens.fit(model, tmp_path / "lens.pt", passages=1, quiet=True)
    shell("eval", "--model", tiny_folder(), "--lens", lens, "--prompts", prompts, "--k", 150, "--json")
    expected = json.loads(capsys.readouterr().out)["sets"][0]["scores"]["lens.pt"]

    table = sublens.evaluate(model, lens, prompts=ITEMS, k=150, quiet=True)

    rows = table[table.lens == "lens.pt"].set_index("layer")
    assert rows.pass_at_k.tolist() == [
        rate["value"] for rate in [*expected["by_layer"].values(), expected["any_layer"]]
    ]
    assert rows.over_logit["any"] == expected["over_logit"]["value"]
    assert rows.pass_at_k["any"] > 0
    assert table.equals(sublens.evaluate(tiny_folder(), lens, prompts=prompts, k=150, quiet=True))
    assert set(sublens.evaluate(model, prompts=ITEMS, quiet=True).lens) == {"logit", model.hello.lens.source}


def test_a_place_is_read_at_its_last_token(model):
    def scores(prompt, **where):
        items = [{"prompt": prompt, "intermediates": list("abcdefghij")}]
        return sublens.evaluate(model, prompts=items, k=150, quiet=True, **where).pass_at_k.tolist()

    assert scores("The cat sat on it", at="cat sat") == scores("The cat sat") != scores("The cat sat on it")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, out: sublens.fit(model, out, method="best"), '"quick" or "exact"'),
        (lambda model, out: sublens.fit(model, out, passages=0), "at least one passage"),
        (lambda model, out: sublens.fit(model, out, corpus=[object()]), "texts or conversations"),
        (lambda model, out: sublens.fit(torch.nn.Linear(1, 1), out), "wrapped first"),
        (lambda model, out: sublens.evaluate(model, prompts=[]), "no items"),
        (lambda model, out: sublens.evaluate(model, prompts=ITEMS, at="cat"), "Item 2 of prompts cannot be read"),
        (lambda model, out: sublens.evaluate(model, at=1, position=1), "Give one of them"),
        (lambda model, out: sublens.evaluate(model, prompts=[{"prompt": "a"}]), "Item 1 of prompts needs"),
    ],
)
def test_bad_arguments_are_named(call, message, model, tmp_path):
    with pytest.raises(sublens.SublensError, match=message):
        call(model, tmp_path / "lens.pt")


def test_a_phrase_or_a_set_passes_by_the_rank_that_watching_it_gives(model):
    text, phrase = "The cat sat on", "old river bridge"
    tokenizer = model.engine.model.tokenizer
    turn = model.read(text)
    assert [frame.id for frame in turn.frames] == encode(tokenizer, text)

    def passes(concept, k, **how):
        items = [{"prompt": text, "intermediates": concept}]
        table = sublens.evaluate(model, prompts=items, k=int(k), layers=model.hello.layers, quiet=True, **how)
        return table.query("lens != 'logit' and layer == 'any'").pass_at_k.item()

    for concept in (phrase, {"either": [phrase, "the"]}, f"either={{{phrase}, a cat}}"):
        best = turn.watch(concept, from_pos=turn.prompt_end)["rank"].min()
        assert passes(concept, best) == 1
        assert best == 1 or passes(concept, best - 1) == 0
    with pytest.raises(sublens.SublensError, match="nothing to score"):
        passes(phrase, 10, phrases=False)
