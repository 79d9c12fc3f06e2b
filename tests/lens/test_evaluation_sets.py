"""Where `sublens eval` reads a prompt, and which tokens count for a word."""

import json

import pytest
import torch

import sublens as api
from sublens.model.loading import load_model
from tests.support.lenses import random_matrices, save_reference_form
from tests.support.tiny import save_tiny_model, sentencepiece_tokenizer

VERSE = "Rivers run down,\nto the sea,\nwhere boats wait for "
SPELLINGS = ["▁UK", "Uk", "uk", "▁US", "▁us", "QT", "▁qt", "▁iPhone", "▁ÉTÉ", "▁five", "*"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny_model(
        tmp_path_factory.mktemp("eval") / "model", tokenizer=sentencepiece_tokenizer(extra=SPELLINGS)
    )


@pytest.fixture(scope="module")
def rank(folder):
    """The rank at layer 2 of the best of some tokens, after the last token of a text."""
    model = load_model(str(folder), device="cpu")

    def rank(text, tokens):
        residual = model.residuals(torch.tensor([model.tokenizer.encode(text)]), [2])[0, -1, 0]
        logits = model.logits(random_matrices()[2].float() @ residual)
        return int((logits >= logits[model.tokenizer.convert_tokens_to_ids(tokens)].max()).sum())

    return rank


@pytest.fixture
def score(sublens, folder, tmp_path):
    def score(content, *flags, name="set.json"):
        (tmp_path / name).write_text(json.dumps(content))
        lens = save_reference_form(tmp_path / "a.pt")
        shared = ["--model", folder, "--device", "cpu", "--lens", lens, "--layers", "2", "--json"]
        (scored,) = json.loads(sublens("eval", *shared, "--no-phrases", "--prompts", tmp_path / name, *flags).out)[
            "sets"
        ]
        return scored["scores"]["a.pt"]["any_layer"]["value"]

    return score


def one(prompt, words, **fields):
    return [{"prompt": prompt, "intermediates": words, **fields}]


@pytest.mark.parametrize(
    ("content", "flags", "text", "tokens"),
    [
        (one(VERSE, ["Paris"]), [], VERSE.rstrip(), ["▁Paris"]),
        (one(VERSE, ["Paris"], name="couplet-1"), [], "Rivers run down,\nto the sea,\n", ["▁Paris"]),
        (one(VERSE, ["Paris"], name="couplet-1"), ["--position", "last"], VERSE.rstrip(), ["▁Paris"]),
        ({"position": "Newline", "items": one("Rivers\n", ["Paris"])}, [], "Rivers\n", ["▁Paris"]),
        ({"position": "newline", "items": one(VERSE, ["Paris"], position=1)}, [], "Rivers run", ["▁Paris"]),
        (one("Rivers run down", ["Paris"]), ["--position", "-3"], "Rivers", ["▁Paris"]),
        (one("Rivers run ", ["Paris"], target="down"), [], "Rivers run", ["▁Paris"]),
        (one("Rivers run ", ["Paris"], target=4), [], "Rivers run ", ["▁Paris"]),
        (one("Rivers", ["uk"]), [], "Rivers", ["▁UK", "Uk", "uk"]),
        (one("Rivers", [["unspellable", "Rome", "Paris"]]), [], "Rivers", ["▁Rome", "▁Paris"]),
        ({"synonyms": {"City": "Rome"}, "items": one("Rivers", ["city"])}, [], "Rivers", ["▁Rome"]),
        (one("2 * 3 = ", ["multiplication"], target="6"), [], "2 * 3 = ", ["*"]),
    ],
)
def test_the_rank_is_that_of_the_right_tokens_at_the_right_position(score, rank, content, flags, text, tokens):
    k = rank(text, tokens)
    assert (score(content, *flags, "--k", k - 1), score(content, *flags, "--k", k)) == (0, 1)


def test_the_two_published_sets_are_also_known_by_their_file_names(score, rank):
    for name, content, k in (
        ("lens-eval-poetry.json", one("Rivers\nrun", ["Paris"]), rank("Rivers\n", ["▁Paris"])),
        ("lens-eval-order-ops.json", one("Rivers", [8]), rank("Rivers", ["▁eight"])),
    ):
        assert [score(content, "--k", limit, name=name) for limit in (k - 1, k)] == [0, 1]


@pytest.mark.parametrize(
    ("content", "flags", "reason"),
    [
        (one("Rivers", ["Paris"]), ["--position", "middle"], "--position gives the position 'middle'"),
        (one("Rivers", ["Paris"]), ["--position", "newline"], "Item 1 .* newline, but it has none"),
        (one("Rivers", ["Paris"], position="target"), [], '"target", but it has none'),
        (one("Rivers", ["Paris"], position=-2), [], "has 1 tokens"),
        (one("Rivers", ["Paris"], synonyms=["Rome"]), [], '"synonyms"'),
        (one("Rivers", [[]]), [], '"intermediates"'),
    ],
)
def test_a_set_that_cannot_be_read_as_it_asks_says_why(score, content, flags, reason):
    with pytest.raises(SystemExit, match=reason):
        score(content, *flags)


def test_watching_takes_every_letter_case_and_an_edit_takes_the_sensible_one(folder):
    model = api.load(str(folder), lens="logit", device="cpu", compile=False)
    expected = {"uk": {"␣UK", "Uk", "uk"}, "Us": {"␣US", "␣us"}, "IPHONE": {"␣iPhone"}, "été": {"␣ÉTÉ"}}
    spellings = model.read("Rivers run", watch=list(expected)).recorded.spellings()
    assert {word: set(spellings[word].tracked) for word in expected} == expected
    for word, token in {"uk": "␣UK", "us": "␣us", "US": "␣US", "QT": "QT"}.items():
        turn = model.read("Rivers run", edits=[api.steer(word)])
        assert turn.recorded.user.settings.interventions[0].tokens == [token]
