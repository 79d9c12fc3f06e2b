"""Tensors in and out, places, and concepts, through the public interface."""

import pytest
import torch

import sublens
from sublens.protocol.places import PlacedToken, positions_at
from tests.support.definition import Definition
from tests.support.engines import tiny_options

TEXT = "The capital of France is Paris, while the capital of Italy is Rome"
CHAT = [
    {"role": "system", "content": "Rivers run"},
    {"role": "user", "content": "The capital of France"},
    {"role": "assistant", "content": "Paris is"},
    {"role": "user", "content": "The capital of Italy"},
    {"role": "assistant", "content": "Rome is"},
]


@pytest.fixture(scope="module")
def definition(tiny_folder):
    return Definition(tiny_options(tiny_folder()))


def ids_of(turn):
    return [frame.id for frame in turn.frames]


def test_residuals_and_lens_logits_are_those_of_stock_transformers(model, definition):
    turn = model.read(TEXT)
    outputs, _ = definition.run(ids_of(turn))
    residuals = turn.residuals([2, 0])
    torch.testing.assert_close(residuals, torch.stack([outputs[2], outputs[0]], dim=1), atol=1e-4, rtol=1e-4)
    found = model.lens_logits(outputs[1].numpy(), 1)
    torch.testing.assert_close(found.softmax(-1), definition.probabilities(outputs, 1), atol=1e-5, rtol=1e-3)
    torch.testing.assert_close(turn.lens_logits([1])[:, 0], found, atol=1e-3, rtol=1e-3)
    for tensor in (residuals, found, model.direction("Rome", 1)):
        tensor.mul_(0).requires_grad_()
    assert turn.residuals([0]).any() and model.direction("Rome", 1).norm() == pytest.approx(1)


@pytest.mark.parametrize("concept", ["Rome", "New York", {"some": ["Rome", "New York"]}])
def test_steering_with_a_concepts_direction_is_steering_with_the_concept(concept, model, tmp_path):
    turn, scope = model.read(TEXT), {"layers": [1, 2], "strength": 0.5}
    by_vector = turn.steer(7 * torch.stack([model.direction(concept, layer) for layer in (1, 2)]), **scope)
    torch.testing.assert_close(by_vector.residuals([3]), turn.steer(concept, **scope).residuals([3]), atol=1e-4, rtol=0)
    assert not torch.allclose(by_vector.residuals([3]), turn.residuals([3]), atol=1e-2)
    turn.session.save(tmp_path / "session.json")
    loaded = sublens.load_session(tmp_path / "session.json", model).turns[1]
    assert loaded.rerun().effect("Rome").edited[0] == pytest.approx(by_vector.effect("Rome").edited[0], rel=1e-3)


def test_any_tensor_can_be_removed_or_swapped(model):
    turn, (first, second) = model.read(TEXT), torch.eye(32)[:2]
    clean = turn.residuals([1])[1:, 0]
    assert turn.ablate(first, layers=1).residuals([1])[1:, 0, 0].abs().max() < 1e-6
    swapped = turn.swap(first, 3 * second.numpy(), both_ways=True, layers="1").residuals([1])[1:, 0]
    torch.testing.assert_close(swapped, clean[:, [1, 0, *range(2, 32)]])


@pytest.mark.parametrize(
    ("vector", "cause"),
    [
        (torch.ones(31), r"\[32\]"),
        (torch.zeros(32), "zeros"),
        (torch.full((32,), torch.nan), "finite"),
        (torch.ones(5, 32), "each of"),
    ],
)
def test_a_tensor_that_is_no_direction_is_refused(vector, cause, model):
    with pytest.raises(sublens.SublensError, match=cause):
        model.read(TEXT, edits=sublens.steer(vector))


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2"])
def test_a_mix_goes_from_one_tokens_embedding_to_the_others(family, lensed):
    model = lensed(family)
    france, italy = (model.read(f"The capital of {name} is") for name in ("France", "Italy"))
    mixed = [france.rerun(edits=sublens.mix("France", "Italy", share, at="France")) for share in (0, 0.5, 1)]
    torch.testing.assert_close(mixed[0].residuals([3]), france.residuals([3]))
    torch.testing.assert_close(mixed[2].residuals([3]), italy.residuals([3]))
    assert not any(torch.allclose(mixed[1].residuals([3]), end.residuals([3]), atol=1e-3) for end in (france, italy))
    with pytest.raises(sublens.SublensError, match="no controls"):
        mixed[1].effect()


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_decomposition_recovers_planted_words(family, lensed):
    model, planted = lensed(family), {"spider": 3.0, "Rome": 2.0, "winter": 1.0}
    found = model.decompose(sum(size * model.direction(word, 1) for word, size in planted.items()), 1, k=5)
    assert dict(zip(found.word, found.coefficient, strict=True)) == pytest.approx(planted, rel=1e-3)
    assert found.explained[0] == 1 > found.random[0]


def test_a_cells_decomposition_explains_the_share_that_it_says(model, tmp_path):
    turn = model.read(TEXT)
    found, state = turn.decompose(-1, 2, k=4), turn.residuals([2])[-1, 0]
    rebuilt = sum(
        size * model.direction(f"⟨{token}⟩", 2) for token, size in zip(found.token, found.coefficient, strict=True)
    )
    assert len(found) == 4 and found.coefficient.is_monotonic_decreasing and found.coefficient.min() > 0
    assert found.explained[0] == pytest.approx(1 - float((state - rebuilt).norm() / state.norm()) ** 2, rel=1e-3)
    turn.session.save(tmp_path / "session.json")
    assert sublens.load_session(tmp_path / "session.json").turns[0].decompose(-1, 2, k=4).equals(found)


def test_tables_name_a_set_and_give_a_phrase_no_probability(model):
    turn, concepts = model.read(TEXT), ["New York", {"some, or all": ["Rome", "1,000"]}, *(f"w{n}" for n in range(70))]
    watched, peaks = turn.watch(concepts), turn.peaks(concepts).set_index("word")
    assert list(watched.word.unique()) == list(peaks.index) == ["New York", "some, or all", *concepts[2:]]
    assert watched.score.notna().all() and watched[watched.word == "New York"].p.isna().all()
    assert set(watched.member.dropna()) == {"Rome", "1,000"}
    assert peaks.score.to_dict() == watched.groupby("word").score.max().to_dict()
    row = model.batch([TEXT], raw=True, watch=concepts[:2]).set_index("word")
    for column in ("score", "best_rank", "best_pos", "peak_pos"):
        assert list(row[column]) == pytest.approx(list(peaks[column][:2]), abs=2e-3)


def test_the_unspoken_words_are_those_of_the_shell_and_of_a_batch(model, command):
    turn = model.read("Rivers run down from mountains to the sea, where boats wait", vocabulary="tokens")
    found = turn.unspoken()
    assert len(found) and found.weight.is_monotonic_decreasing
    cell = turn.watch(f"⟨{found.word[0]}⟩", at=found.pos[0], layers=found.layer[0])
    assert cell.score[0] == pytest.approx(found.score[0], abs=2e-3)
    printed = command("run", turn.text, "--raw", "--max-tokens", 0, "--vocabulary", "tokens", "--why").out
    assert f"Unspoken: {found.word[0]} (score" in printed and "measured" in printed


@pytest.mark.parametrize(
    ("at", "text"),
    [
        ("user", "The capital of FranceThe capital of Italy"),
        ("System", "Rivers run"),
        ("message:2", "Paris is"),
        ("message:-2", "The capital of Italy"),
        ("reply", "Rome is"),
        ("capital", " capital capital"),
        (["user", "of Italy", -1], " Italy"),
        ("assistant > -1", " is"),
        ("message:1 > 1:2", " capital of"),
    ],
)
def test_a_place_means_the_same_in_a_question_and_in_an_edit(at, text, model):
    turn = model.read(CHAT)
    found = turn.watch("Rome", at=at, layers=1)
    assert "".join(found.token) == text
    changed = (turn.steer("Rome", at=at, layers=1).residuals([1]) - turn.residuals([1])).abs().amax(dim=(1, 2)) > 1e-5
    assert changed.nonzero()[:, 0].tolist() == list(found.pos)


def test_an_edit_can_cover_the_reply_to_come_or_count_from_the_prompts_end(model):
    turn = model.chat(
        "Rivers", max_tokens=3, edits=[sublens.steer("Rome", at="reply"), sublens.steer("Rome", from_pos=-2)]
    )
    assert [(edit.from_pos, edit.to_pos) for edit in turn.edits] == [
        (turn.prompt_end + 1, None),
        (turn.prompt_end - 1, None),
    ]
    assert list(turn.thoughts(at="prompt > -1", layers="band").layer.unique()) == model.hello.band
    assert turn.watch("Rome", from_pos=-1).pos.unique().tolist() == [turn.frames[-1].pos]


def test_a_batch_reads_and_edits_at_a_place(model):
    rows = [
        {"prompt": TEXT, "watch": "Rome"},
        {"prompt": TEXT, "watch": "Rome", "at": "Italy", "steer": "Rome", "edit_at": "France", "file": "a"},
    ]
    found, turn = model.batch(rows, raw=True, at="capital"), model.read(TEXT)
    assert found.best_rank[0] == turn.peaks("Rome", at="capital").best_rank[0]
    assert found.best_token[1] == " Italy" and "positions 3 to 3" in found.edits[1] and found.file[1] == "a"


@pytest.mark.parametrize("at", ["tool", "message:9", "Madrid", "99", "-99", "user > 99", "3:1"])
def test_a_place_that_holds_nothing_is_named(at):
    with pytest.raises(sublens.SublensError, match=at.split(" > ")[-1]):
        positions_at(at, [PlacedToken(pos, "a", "user", 0) for pos in range(5)])


def test_sets_with_more_members_than_one_question_holds_are_split(model):
    letters = [chr(code) for code in range(ord("a"), ord("z"))]
    sets, turn = {f"set {n}": [*letters, "Rome"][n % 2 :] for n in range(12)}, model.read(TEXT)
    found = turn.peaks(sets)
    assert list(found.word) == list(sets) and found.best_rank[10] == turn.peaks(letters, "Rome").best_rank.min()


def test_the_output_layer_is_the_models_own_next_token(model):
    turn = model.read(TEXT, grid=True)
    following = turn.grid(at=-1).query("kind == 'next'").iloc[2]
    found = turn.watch(f"⟨{following.word}⟩", at=-1, layers="output")
    assert (found["rank"][0], found.p[0]) == (3, pytest.approx(following.p, rel=1e-3))


def test_single_tokens_are_told_from_phrases(model):
    words = ["Rome", "ROME", "New York", "Timbuktu", "Rome", "z"]
    assert model.single_tokens(words) == ["Rome", "ROME", "z"] and model.single_tokens(words, exact=True) == ["Rome"]


@pytest.mark.parametrize(
    ("reply", "prefill", "answer", "is_said"),
    [
        (' "new york", he said', None, "New York", True),
        ("**12**", None, 12, True),
        (" 12", None, "1", False),
        ("-1", None, "1", False),
        ("Not Rome", None, "Rome", False),
        ("Rome or Paris", "Rome or", "Rome", False),
        ("Rome or Paris", "Rome or ", ["Milan", "Paris"], True),
        ("Rome", None, "", False),
    ],
)
def test_a_turn_says_the_words_that_open_its_own_reply(reply, prefill, answer, is_said, model):
    turn = model.chat("Rivers", prefill=reply, max_tokens=0)
    turn.recorded.user.settings.prefill = prefill  # As if the model had written the rest.
    assert turn.says(answer) == is_said
