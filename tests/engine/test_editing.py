"""Edits, their controls and their sweeps, against the uncached definition."""

import pytest
import torch

from sublens.analysis.verdict import judge
from sublens.common.errors import SublensError
from sublens.engine.runner import Row
from sublens.engine.sequence import Sequence
from sublens.lens.passages import read_passages
from sublens.protocol.answers import AnswerEffect, LossIncrease
from sublens.protocol.record import Spelling
from sublens.protocol.requests import Chat
from tests.support.engines import save_random_lens, tiny_engine
from tests.support.tiny import FAMILIES, save_tiny_model
from tests.support.turns import ask, assert_same_frames, chat, frames, run, source_of

SWAP = {"op": "swap", "word": "France", "to": "China", "layers": [0, 1, 2]}
STEER = {"op": "steer", "word": "spider", "strength": 0.4, "layers": [1, 2], "from_pos": 3, "to_pos": 30}
ABLATE = {"op": "ablate", "word": "Paris", "layers": [0, 2]}
BOTH_WAYS = SWAP | {"both_ways": True}
STACKS = [[SWAP], [BOTH_WAYS], [STEER], [ABLATE], [SWAP | {"strength": 0.5}, ABLATE | {"strength": 0.7}, STEER]]
TEXTS = ["The capital of France is", "Paris", "The capital of Italy"]
PROMPT = {"prompt": "The capital of France is Paris, while", "max_tokens": 4, "temperature": 0}
DEFINED = ["llama", "qwen3_5_text", "gpt2"]


def assert_edited(events, interventions, engine, definition):
    outputs, following = definition.edited(source_of(events)["ids"], interventions)
    for frame in frames(events):
        expected = [definition.probabilities(outputs, layer)[frame["pos"]].max() for layer in engine.hello.layers]
        found = [cell[0][1] for cell in [*frame["cells"], frame["next"]]]
        assert found == pytest.approx(torch.stack([*expected, following[frame["pos"]].max()]).tolist(), rel=2e-3)


@pytest.mark.parametrize("family", DEFINED)
@pytest.mark.parametrize("interventions", STACKS, ids=["swap", "both ways", "steer", "ablate", "stack"])
def test_readouts_show_the_edited_stream_in_this_turn_and_later_ones(family, interventions, rig):
    engine, definition = rig(family)
    for texts in (TEXTS[:1], TEXTS, [*TEXTS[:2], "Rivers"]):
        events = run(engine, chat(*texts, interventions=interventions, grid=True, vocabulary="tokens"))
        assert_edited(events, interventions, engine, definition)
    assert events[-1]["timings"]["reused_tokens"] > 0


def test_a_strength_of_zero_is_the_clean_run(rig):
    engine, _ = rig()
    clean = run(engine, chat(*TEXTS))
    assert frames(run(engine, chat(*TEXTS, interventions=[SWAP]))) != frames(clean)
    for strength in (0, 1e-7):
        for edit in (SWAP, STEER, ABLATE):
            assert_same_frames(run(engine, chat(*TEXTS, interventions=[edit | {"strength": strength}])), clean)


@pytest.mark.parametrize("both_ways", [False, True])
@pytest.mark.parametrize("n_layers", [1, 2, 3, 4])
def test_a_swap_moves_the_two_words_on_any_number_of_layers(n_layers, both_ways, tmp_path):
    engine = tiny_engine(save_tiny_model(tmp_path / "model", num_hidden_layers=5), lens="logit")
    swap = SWAP | {"layers": list(range(n_layers)), "both_ways": both_ways}
    stack = engine.editor.resolve(Chat(**PROMPT, interventions=[swap]).interventions)
    engine.runner.step([row := Row(Sequence(engine.model, stack), list(range(300, 330)), [n_layers - 1])])
    words = [engine.editor.directions.of_token(engine.variants.one_token(word))[0] for word in ("France", "China")]
    clean, swapped = (
        run[1:] @ torch.stack(words).pinverse() for run in (row.clean[:, n_layers - 1], row.residuals[:, 0])
    )
    holds_france = clean[:, 0] > clean[:, 1]
    assert 0 < holds_france.sum() < len(clean)
    assert torch.allclose(swapped[holds_france], clean[holds_france].flip(-1), atol=1e-4)
    assert torch.allclose(swapped[~holds_france], (clean.flip(-1) if both_ways else clean)[~holds_france], atol=1e-4)


def test_a_recorded_swap_that_does_not_say_ran_both_ways(rig, tiny_folder):
    events = run(rig()[0], PROMPT | {"interventions": [BOTH_WAYS]})
    source = source_of(events) | {"interventions": [SWAP]}
    (reading,) = ask(tiny_engine(tiny_folder()), "read", events, source=source)
    found = [row["thoughts"][0]["p"] for row in reading["rows"]]
    assert found == pytest.approx([frame["thoughts"][0]["p"] for frame in frames(events)], rel=1e-3)


@pytest.mark.parametrize("family", ["llama", "qwen3_5_text"])
def test_edited_states_reach_no_other_turn(family, tiny_folder):
    used = tiny_engine(tiny_folder(family))
    for interventions in ([SWAP], None, [SWAP | {"to": "Italy"}], [STEER], None, [SWAP]):
        request = chat(*TEXTS, interventions=interventions)
        events = run(used, request)
        list(used.scheduler.run(used.anticipate(Chat(**request), events[-1]["text"])))
        fresh = tiny_engine(tiny_folder(family))
        assert_same_frames(events, run(fresh, request))
        for asked in (used, fresh):
            results = ask(asked, "read", events, layers="all", source=source_of(events))
            strongest = [max(cell[0][1] for cell in row["cells"][:3]) for result in results for row in result["rows"]]
            assert strongest == pytest.approx([frame["thoughts"][0]["p"] for frame in frames(events)], rel=2e-3)


def test_defaults_are_filled_in_and_recorded(rig):
    engine, _ = rig()
    opening = run(engine, chat("a", interventions=[{"op": "swap", "word": "france", "to": "Water"}], baseline="b"))[0]
    expected = {
        "both_ways": False,
        "strength": 1,
        "layers": engine.hello.band,
        "from_pos": 1,
        "tokens": ["␣France", "␣Water"],
    }
    assert opening["settings"]["interventions"] == [{"op": "swap", "word": "france", "to": "Water"} | expected]
    assert (opening["baseline"], "notes" in opening) == ("b", False)


def test_a_lens_with_few_layers_says_what_that_limits(tmp_path):
    folder = save_tiny_model(tmp_path / "model", num_hidden_layers=8)
    engine = tiny_engine(folder, lens=str(save_random_lens(tmp_path / "sparse.pt", layers=(1, 4))))
    (note,) = run(engine, chat("a", interventions=[{"op": "ablate", "word": "Paris"}]))[0]["notes"]
    assert "1 of the 4 layers" in note
    with pytest.raises(SublensError, match=r"Layer 2 cannot be edited.* 1, 4, 7"):
        run(engine, chat("a", interventions=[ABLATE | {"layers": [2]}]))


def test_an_edit_that_overflows_ends_in_an_error_and_spoils_nothing(tiny_folder):
    engine = tiny_engine(tiny_folder())
    expected = run(engine, chat(*TEXTS))
    engine.editor.calibration = engine.editor.calibration._replace(residuals=torch.full((2, 4, 32), 3e18))
    *_, error, done = run(engine, chat(*TEXTS, interventions=[STEER | {"strength": 100}]))
    assert ("non-finite" in error["message"], done["reason"]) == (True, "error")
    assert_same_frames(run(engine, chat(*TEXTS)), expected)


@pytest.mark.parametrize("family", DEFINED)
@pytest.mark.parametrize("interventions", [[SWAP], STACKS[-1], [STEER]], ids=["swap", "stack", "late"])
def test_an_effect_and_its_controls_are_as_defined(family, interventions, rig):
    engine, definition = rig(family)
    events = run(engine, PROMPT | {"interventions": interventions})
    ids, rome = source_of(events)["ids"], definition.token("Rome")
    (_, clean), (outputs, edited) = definition.run(ids), definition.edited(ids, interventions)
    pos = len(ids) - 2
    (effect,) = ask(engine, "effect", events, answers=["Rome"], controls=2, pos=pos)
    answer = effect["answers"][0]
    assert effect["pos"] == pos
    assert [answer["clean"], answer["edited"]] == pytest.approx(
        [float(run[pos, rome]) for run in (clean, edited)], rel=2e-3
    )

    norms = []
    definition.run(
        ids, lambda layer, h: norms.append((outputs[layer] - h).norm(dim=-1, keepdim=True)) or outputs[layer]
    )
    for seed, found in enumerate(answer["controls"]):
        unit = engine.editor.directions.random(seed)
        assert torch.allclose(unit.norm(dim=-1), torch.ones(4))
        _, control = definition.run(ids, lambda layer, h, unit=unit: h + norms[layer] * unit[layer])
        assert found == pytest.approx(float(control[pos, rome]), rel=2e-3)


@pytest.mark.parametrize("family", ["llama", "qwen3_5_text", "gemma4_text"])
def test_controls_are_the_same_in_one_pass_in_several_and_in_chunks(family, tiny_folder):
    engine = tiny_engine(tiny_folder(family))
    events = run(engine, PROMPT | {"interventions": [STEER], "max_tokens": 0})
    found = []
    for batch_tokens in (320, 2 * len(frames(events)), 2):
        engine.runner.pass_tokens = batch_tokens
        found.append(ask(engine, "effect", events)[0]["answers"][0]["controls"])
    assert len(set(found[0])) == 5 and found[1:] == [pytest.approx(found[0], rel=1e-3)] * 2


@pytest.mark.parametrize("least", [0.002, 0.02, 0.9])
@pytest.mark.parametrize("answers", [[], ["Rome"]])
def test_an_effect_is_measured_where_the_edit_first_matters(answers, least, rig, monkeypatch):
    for module in ("effects", "verdict"):
        monkeypatch.setattr(f"sublens.analysis.{module}.LEAST_CHANGE", least)
    engine, definition = rig()
    edit = {"op": "steer", "word": "Rome", "strength": 0.15, "layers": [1, 2]}
    events = run(engine, PROMPT | {"interventions": [edit], "max_tokens": 30, "temperature": 1, "seed": 1})
    ids, named = source_of(events)["ids"], list(map(definition.token, answers))
    (_, clean), (_, edited) = definition.run(ids), definition.edited(ids, [edit])
    reply, moves = range(source_of(events)["reply"] - 1, len(ids)), (edited - clean).abs()
    tops = {pos: list({int(clean[pos].argmax()), int(edited[pos].argmax())}) for pos in reply}
    expected = [
        *(pos for pos in reply if (moves[pos, named] >= least).any()),
        *(pos for pos in reply if len(tops[pos]) == 2 and moves[pos, tops[pos]].max() >= least),
        max(reply, key=lambda pos: moves[pos, tops[pos] + named].max()),
    ]
    (effect,) = ask(engine, "effect", events, answers=answers, controls=1)
    assert effect["pos"] == expected[0]
    has_moved = (moves[reply][:, named] >= least).any() if named else least < 0.9
    assert ("anywhere in the reply" in effect["message"]) == (not has_moved)


def test_an_edit_that_reaches_no_token_does_no_damage(rig):
    engine, _ = rig()
    steer = {"op": "steer", "word": "Rome", "strength": 50}
    (effect,) = ask(
        engine, "effect", [{"turn": "t"}], source={"ids": [5], "start": 0, "reply": 1, "interventions": [steer]}
    )
    assert effect["verdict"] == "none"
    longer = {"ids": [5, 6], "start": 0, "reply": 2, "interventions": [steer]}
    assert ask(engine, "effect", [{"turn": "t"}], source=longer)[0]["damage"] != effect["damage"]
    loop = {"ids": [5] * 12, "start": 0, "reply": 2, "interventions": [steer | {"strength": 0}]}
    assert ask(engine, "effect", [{"turn": "t"}], source=loop)[0]["verdict"] == "none"


def test_an_effect_of_nothing_and_of_damage_are_told_apart(rig):
    engine, definition = rig()
    events = run(engine, PROMPT | {"interventions": [SWAP | {"strength": 0}]})
    (effect,) = ask(engine, "effect", events)
    assert (effect["verdict"], effect["damage"]["edited"]) == ("none", effect["damage"]["clean"])
    events = run(engine, PROMPT | {"interventions": [{"op": "steer", "word": "Rome", "strength": 50}]})
    (effect,) = ask(engine, "effect", events)
    passage = read_passages(None, definition.tokenizer, 1).ids[0][:48]
    runs = definition.run(passage), definition.edited(passage, events[0]["settings"]["interventions"])
    losses = [float(-following[range(47), passage[1:]].log().mean()) for _, following in runs]
    assert list(effect["damage"].values()) == pytest.approx(losses, abs=1e-3)
    with pytest.raises(SublensError, match="no interventions"):
        ask(engine, "effect", run(engine, PROMPT))


def test_an_effect_says_when_the_reply_was_swapped_back(rig):
    engine, definition = rig()
    ids = [definition.token(word) for word in ("capital", "France", "China", "Paris")]
    for swap, reply, expected in ((BOTH_WAYS, 2, True), (BOTH_WAYS, 3, False), (SWAP | {"both_ways": False}, 2, False)):
        source = {"ids": ids, "start": 0, "reply": reply, "interventions": [swap]}
        (effect,) = ask(engine, "effect", [{"turn": "t"}], source=source)
        assert ("both ways" in effect["message"]) == expected


@pytest.mark.parametrize("answers", [[], ["water"]])
def test_each_control_is_searched_over_the_positions_that_the_edit_was(answers, rig, monkeypatch):
    engine, definition = rig()
    edit = {"op": "steer", "word": "Rome", "strength": 0.15, "layers": [1, 2], "from_pos": 20}
    events = run(engine, PROMPT | {"interventions": [edit], "max_tokens": 30, "temperature": 1, "seed": 1})
    least = 0.001 if answers else 0.004
    for module in ("effects", "verdict"):
        monkeypatch.setattr(f"sublens.analysis.{module}.LEAST_CHANGE", least)
    (effect,) = ask(engine, "effect", events, answers=answers, controls=3)
    source = source_of(events)
    ids, others = source["ids"], range(source["reply"] - 1, effect["pos"])
    assert effect["pos"] > 20 and max(effect["controls_elsewhere"]) > 0
    (_, clean), norm = definition.run(ids), 0.15 * engine.editor.calibration.residuals[1:].norm(dim=-1).mean(dim=0)
    for seed, found in enumerate(effect["controls_elsewhere"]):
        push = norm[:, None] * engine.editor.directions.random(seed) * torch.tensor([[0], [1], [1], [0]])
        _, control = definition.run(ids, lambda layer, h, push=push: torch.cat([h[:20], h[20:] + push[layer]]))
        tokens = [list(map(definition.token, answers)) or [clean[p].argmax(), control[p].argmax()] for p in others]
        pairs = [
            (clean[pos, id_], control[pos, id_]) for pos, among in zip(others, tokens, strict=True) for id_ in among
        ]
        expected = max((abs(b.logit() - a.logit()) for a, b in pairs if abs(b - a) >= least), default=0)
        assert found == pytest.approx(float(expected), rel=5e-3)
    assert "controls_elsewhere" not in ask(engine, "effect", events, answers=answers, pos=effect["pos"])[0]


def test_a_move_that_controls_match_at_another_searched_position_is_unspecific():
    rome = AnswerEffect(spelling=Spelling(word="Rome", tracked=[]), clean=0.1, edited=0.3, controls=[0.1, 0.11])
    verdicts = [judge([rome], LossIncrease(clean=3, edited=3), [], elsewhere=[0, most])[0] for most in (0.67, 0.68)]
    assert verdicts == ["specific", "unspecific"]


def test_the_verdict_is_about_the_answers_that_were_asked_for():
    banana = AnswerEffect(spelling=Spelling(word="banana", tracked=[]), clean=1e-6, edited=2e-6, controls=[1e-6])
    beijing = AnswerEffect(spelling=Spelling(word="␣Beijing", tracked=[]), clean=0.01, edited=0.8, controls=[0.01])
    verdict, message = judge([banana, beijing], LossIncrease(clean=3, edited=3), [], named=1)
    assert (verdict, '"Beijing" goes from 1.0% to 80.0%' in message) == ("none", True)
    assert judge([banana, beijing], LossIncrease(clean=3, edited=3), [])[0] == "specific"


@pytest.mark.parametrize(
    ("edited", "controls", "loss", "verdict"),
    [
        (0.8, [0.1, 0.2], 3.1, "specific"),
        (0.8, [0.1, 0.6], 3.1, "unspecific"),
        (0.01, [0.02, 0.1], 3.1, "unspecific"),
        (0.12, [0.1, 0.9], 3.1, "none"),
        (0.8, [0.1, 0.2], 4.0, "damaged"),
    ],
)
def test_the_verdict(edited, controls, loss, verdict):
    answer = AnswerEffect(spelling=Spelling(word="Rome", tracked=[]), clean=0.1, edited=edited, controls=controls)
    assert judge([answer], LossIncrease(clean=3, edited=loss), [1, 2, 3] * 5)[0] == verdict
    assert judge([answer], LossIncrease(clean=3, edited=3), [9, *[1, 2] * 4])[0] == "damaged"


@pytest.mark.parametrize("family", FAMILIES)
def test_each_cell_of_a_sweep_equals_that_edit_run_alone(family, tiny_folder):
    engine = tiny_engine(tiny_folder(family))
    engine.runner.pass_tokens = min(
        engine.runner.pass_tokens, 9
    )  # So that early positions take several passes, and late ones one.
    stack = [SWAP | {"layers": [1, 2]}, STEER | {"layers": [2]}]
    request = {"prompt": "The number of legs on the animal that spins webs is eight, and the spider", "max_tokens": 0}
    events = run(engine, request)
    last = frames(events)[-1]["pos"]
    sweep = ask(engine, "sweep", events, answer="Rome", interventions=stack, from_pos=last - 3)[-1]
    assert (sweep["positions"], sweep["bands"]) == (list(range(last - 3, last + 1)), [[0], [1], [2]])

    def alone(interventions):
        events = run(engine, request | {"interventions": interventions})
        return ask(engine, "watch", events, words=["Rome"], layers="all")[0]["rows"][-1]["watch"]["Rome"]["p"][-1]

    assert sweep["clean"] == pytest.approx(alone(None), rel=1e-3)
    for pos, column, whole in zip(sweep["positions"], sweep["p"], sweep["whole"], strict=True):
        here = [edit | {"from_pos": pos, "to_pos": pos} for edit in stack]
        expected = [alone([edit | {"layers": band} for edit in here]) for band in sweep["bands"]]
        assert [*column, whole] == pytest.approx([*expected, alone(here)], rel=1e-3)


def test_a_sweep_starts_at_the_message_and_refuses_too_many_positions(rig):
    engine, _ = rig()
    events = run(engine, chat(*TEXTS, interventions=[SWAP]))
    message = next(frame["pos"] for frame in frames(events) if not frame.get("template"))
    assert ask(engine, "sweep", events, answer="Rome")[-1]["positions"][0] == message
    long = run(engine, {"prompt": "a b " * 100, "max_tokens": 0, "interventions": [SWAP]})
    with pytest.raises(SublensError, match="1 to 128 positions"):
        ask(engine, "sweep", long, answer="Rome", from_pos=0)
