import json
from itertools import product

import pytest
import torch

from sublens.common.errors import SublensError
from sublens.lens.concepts import TokenVariants
from sublens.lens.evaluation_sets import BUILT_IN_SETS, Item, read_evaluation_set
from sublens.lens.files import read_lens_file
from sublens.lens.lens import logit_lens
from sublens.lens.resolve import resolve_lens
from sublens.lens.scoring import gain, pass_rate, run_evaluation_set
from sublens.model.loading import load_model
from sublens.model.vocabulary import Vocabulary
from tests.support.lenses import random_matrices, relative_error, save_reference_form
from tests.support.tiny import TEXT

ITEMS = [
    {"prompt": "The capital of France is ", "intermediates": ["Paris", "the"]},
    {"prompt": "The capital of Italy is", "intermediates": ["capital", "unspellable"]},
    {"prompt": "Rivers run", "intermediates": ["water"]},
    {"prompt": "Nothing to find", "intermediates": ["unspellable"]},
]


@pytest.fixture
def on_tiny(sublens, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda command, *flags: sublens(command, "--model", tiny_folder(), "--device", "cpu", *flags)


def test_a_quick_fit_writes_the_reference_form_and_is_the_lens_of_a_first_launch(on_tiny, tiny_model):
    assert "approximate" in on_tiny("fit", "--method", "quick", "--out", "lens.pt").out
    saved = torch.load("lens.pt", weights_only=True)
    assert saved.keys() == {"J", "source_layers", "n_prompts", "d_model", "provenance"}
    assert (saved["provenance"]["model"], saved["provenance"]["format"]) == ("tiny-llama", 1)
    from_file, cached = (resolve_lens(spec, tiny_model()) for spec in ("lens.pt", "quick"))
    assert from_file.info.approximate
    assert torch.equal(from_file.matrix(0), cached.matrix(0))


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--out", "lens.npz"], r"ends in \.pt"),
        (["--out", "nowhere/lens.pt"], "no folder"),
        (["--out", "a.pt", "--corpus", "missing.txt"], "not a file"),
        (["--out", "a.pt", "--target", "4"], "cannot be the target"),
        (["--out", "a.pt", "--target", "2", "--layers", "1,2"], "below the target"),
    ],
)
def test_a_fit_that_cannot_work_is_refused_and_writes_nothing(on_tiny, flags, reason, tmp_path):
    with pytest.raises(SystemExit, match=reason):
        on_tiny("fit", "--method", "exact", *flags)
    assert not list(tmp_path.iterdir())


def test_merged_fits_equal_one_fit_on_all_their_passages(on_tiny, sublens, tmp_path, tiny_model):
    texts = [TEXT[start : start + 110] for start in (0, 110, 220)]
    for name, part in {"first": texts[:1], "rest": texts[1:], "whole": texts}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(part))
        on_tiny("fit", "--method", "exact", "--corpus", f"{name}.json", "--target", "2", "--out", f"{name}.pt")
    sublens("merge", "first.pt", "rest.pt", "--out", "merged.pt")
    merged, whole = (resolve_lens(name, tiny_model()) for name in ("merged.pt", "whole.pt"))
    assert relative_error(merged.matrix(0), whole.matrix(0)) < 1e-3
    assert (merged.info.method, merged.info.positions) == (whole.info.method, whole.info.positions)
    assert read_lens_file(tmp_path / "merged.pt").model == "tiny-llama"


def test_passages_that_two_lenses_share_are_not_counted_twice(on_tiny, sublens, tmp_path):
    texts = [TEXT[start : start + 110] for start in (0, 110, 220)]
    for name, part in {"a": texts[:2], "b": texts[1:], "c": texts[2:]}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(part))
        on_tiny("fit", "--corpus", f"{name}.json", "--out", f"{name}.pt")
    sublens("merge", "a.pt", "c.pt", "--out", "ac.pt")
    ours = {"writer": "sublens", "corpus": "the built-in text"}
    for seed in (0, 1):
        save_reference_form(tmp_path / f"undigested-{seed}.pt", random_matrices(seed=seed), provenance=ours)
    torch.save({"jacobian_sum": random_matrices(), "n_done": 1}, "checkpoint.pt")
    for pair, reason in {
        ("a.pt", "b.pt"): "1 of its 2 passages are in both",
        ("ac.pt", "b.pt"): "2 of its 2 passages are in both",
        ("ac.pt", "c.pt"): "the same lens is in both",
        ("undigested-0.pt", "undigested-1.pt"): "first passages of the built-in text",
        ("undigested-0.pt", "checkpoint.pt"): "same matrices",
    }.items():
        with pytest.raises(SystemExit, match=reason):
            sublens("merge", *pair, "--out", "merged.pt")
    assert "4 passages" in sublens("merge", "a.pt", "b.pt", "--out", "merged.pt", "--force-lens").out


def test_a_fit_replaces_only_a_quick_lens_unless_told_to(on_tiny, sublens, tmp_path):
    for method in ("quick", "quick", "exact"):
        on_tiny("fit", "--method", method, "--passages", "1", "--out", "exact.pt")
    save_reference_form(tmp_path / "theirs.pt")
    (tmp_path / "notes.pt").write_text("These are no lens.")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path, method in product(before, ("quick", "exact")):
        with pytest.raises(SystemExit, match=r"not a quick lens.*--overwrite"):
            sublens("fit", "--model", "./not-even-looked-for", "--method", method, "--out", path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    on_tiny("fit", "--passages", "1", "--out", "exact.pt", "--overwrite")
    assert read_lens_file(tmp_path / "exact.pt").provenance["method"] == "quick"


def test_a_merge_replaces_only_a_merge_of_the_same_files_unless_told_to(sublens, tmp_path):
    a, b, c = (save_reference_form(tmp_path / f"{seed}.pt", random_matrices(seed=seed)) for seed in range(3))
    for inputs in ([a, b], [a, b, c]):
        sublens("merge", *inputs, "--out", tmp_path / "merged.pt")
    for out in (c, tmp_path / "merged.pt"):
        before = out.read_bytes()
        with pytest.raises(SystemExit, match="--overwrite"):
            sublens("merge", a, b, "--out", out)
        assert out.read_bytes() == before
    assert "6 passages" in sublens("merge", a, b, "--out", c, "--overwrite").out


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        ({"matrices": random_matrices(width=16)}, "width is 16, not 32"),
        ({"matrices": random_matrices([0, 2])}, "layers is 0, 2, not 0 to 2"),
        ({"provenance": {"model": "b"}}, "model is b, not a"),
        ({"provenance": {"target_layer": 4}}, "target_layer is 4, not 3"),
        ({"provenance": {"kind": "quick"}}, "kind is quick, not jlens"),
        ({"n_prompts": None}, "how many passages"),
        (None, "would count twice"),
    ],
)
def test_lenses_that_do_not_belong_together_are_not_merged(sublens, tmp_path, second, reason):
    first = save_reference_form(tmp_path / "a.pt", provenance={"model": "a", "target_layer": 3})
    other = save_reference_form(tmp_path / "b.pt", **second) if second else first
    with pytest.raises(SystemExit, match=reason):
        sublens("merge", first, other, "--out", tmp_path / "merged.pt")
    with pytest.raises(SystemExit, match="also an input"):
        sublens("merge", first, other, "--out", first)


def test_scores_are_those_of_the_definition(on_tiny, tiny_model, tmp_path):
    model, matrices, k = tiny_model(), random_matrices(), 150
    save_reference_form(tmp_path / "a.pt", matrices)
    save_reference_form(tmp_path / "b.pt", {0: -2 * matrices[0], 2: matrices[2] + torch.eye(32)})
    (tmp_path / "set.json").write_text(json.dumps({"items": ITEMS}))
    flags = ["--lens", "a.pt", "--lens", "b.pt", "--prompts", "set.json", "--k", k, "--no-phrases"]
    report = json.loads(on_tiny("eval", *flags, "--json").out)

    def passes(item, word, layer):
        residual = model.residuals(torch.tensor([model.tokenizer.encode(item["prompt"].strip())]), [layer])[0, -1, 0]
        top = model.logits(matrices[layer].float() @ residual).topk(k).indices
        return word.lower() in {model.tokenizer.decode(token).strip().lower() for token in top}

    def expected(layers):
        words = [
            [word for word in item["intermediates"] if TokenVariants(model, Vocabulary(model.tokenizer)).of(word)]
            for item in ITEMS
        ]
        found = [
            [any(passes(item, word, n) for n in layers) for word in own] for item, own in zip(ITEMS, words, strict=True)
        ]
        return sum(sum(each) / len(each) for each in found[:3]) / 3

    (scored,) = report["sets"]
    scores = scored["scores"]["a.pt"]
    assert (report["layers"], scored["n_scored"], list(scored["scores"])) == ([0, 2], 3, ["logit", "a.pt", "b.pt"])
    assert [scores["by_layer"][n]["value"] for n in "02"] == pytest.approx([expected([0]), expected([2])])
    assert 0 < scores["any_layer"]["value"] == pytest.approx(expected([0, 2]))
    assert report["cosines"][0]["by_layer"]["0"] == pytest.approx(-1)
    assert f"{scores['any_layer']['value']:.3f} [" in on_tiny("eval", *flags).out


def test_intervals():
    assert pass_rate(torch.tensor([1.0] * 20 + [0.0] * 80)) == pytest.approx((0.2, 0.1334, 0.2888), abs=1e-4)
    assert pass_rate(torch.zeros(30)).high == pytest.approx(0.1135, abs=1e-4)
    baseline = torch.tensor([1.0, 0.0] * 50)
    assert gain(torch.ones(100), baseline) == pytest.approx((0.5, 0.402, 0.598), abs=0.015)
    assert gain(baseline, baseline) == (0, 0, 0)


def test_a_lens_that_reads_nothing_passes_nothing(tiny_model, tmp_path):
    blind = resolve_lens(str(save_reference_form(tmp_path / "a.pt", {2: torch.zeros(32, 32)})), tiny_model())
    evaluated = run_evaluation_set(tiny_model(), [Item("Rivers run", [["the"]])], [2], "set")
    assert evaluated.ranks(blind, 2) == [[512]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", "\ufeff" + json.dumps({"Items": [{"Prompt": "Hi", "Intermediates": [" a", 8]}]}, indent=1)),
        ("a.json", json.dumps([{"prompt": "Hi", "intermediates": ["a", "8"]}])),
        ("a.jsonl", "\r\n" + json.dumps({"prompt": "Hi", "intermediates": ["a", "8"]}) + "\r\n\r\n"),
    ],
)
def test_questions_however_they_are_saved(name, content, tmp_path):
    (tmp_path / name).write_bytes(content.encode())
    assert read_evaluation_set(tmp_path / name) == [Item("Hi", [["a"], ["8"]])]


@pytest.mark.parametrize(
    ("content", "reason"),
    [("", "no items"), ("{", "not JSON"), ("[{}]", 'Item 1 .* "prompt"'), ('[{"prompt": "Hi"}]', '"intermediates"')],
)
def test_questions_that_cannot_be_used_say_why(content, reason, tmp_path):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(SublensError, match=reason):
        read_evaluation_set(tmp_path / "a.json")


def test_the_built_in_prompts_do_not_hold_their_own_words():
    questions = [question for path in BUILT_IN_SETS for question in read_evaluation_set(path)]
    assert len(questions) > 80
    assert not [each for each in questions if each.intermediates[0][0].lower() in each.prompt.lower()]


def test_the_quick_lens_of_a_real_model_reads_far_better_than_the_logit_lens(shared):
    model = load_model("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu")
    lenses, layers = (logit_lens(30), resolve_lens("quick", model)), [3, 7, 10, 13, 16, 19, 22, 25, 27]
    for name, logit, at_least in (("multihop", 0.125, 0.3), ("typo", 0.021, 0.5)):
        evaluated = run_evaluation_set(model, read_evaluation_set(shared / f"data/lens-eval-{name}.json"), layers, name)
        scores = [float(evaluated.shares(lens, layers, 10)[1].mean()) for lens in lenses]
        assert scores[0] == pytest.approx(logit, abs=1e-3)
        assert scores[1] >= at_least
