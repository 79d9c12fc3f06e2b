"""A why is compared with autograd, finite differences and plain hooks on the uncached transformers model."""

import csv
from contextlib import ExitStack
from functools import cache, partial

import pytest
import torch
import transformers
from torch.nn.functional import normalize

import sublens
from sublens.analysis import attribution
from sublens.analysis.causes import RecordedWord, with_rivals_bounded
from sublens.analysis.gradients import log_odds
from sublens.cli.why import report_why
from sublens.common.errors import SublensError
from sublens.protocol.exporting import export_session
from sublens.protocol.mentions import Mentions, stem_of
from sublens.protocol.questions import AskWhy
from sublens.protocol.requests import Chat
from tests.model.test_adapters import save_adapter
from tests.model.test_quantized import folders  # noqa: F401
from tests.support.accelerator import accelerator
from tests.support.engines import tiny_engine, tiny_options
from tests.support.turns import ask, assert_same_frames, chat, frames, on_the_wire, run, source_of

HISTORY = ("The capital of France", "Paris", "And of Italy?")
EDITS = [
    {"op": "swap", "word": "France", "to": "Italy", "both_ways": True, "layers": [1]},
    {"op": "ablate", "word": "spider", "layers": [0, 2], "strength": 0.5},
]
FAMILIES = ["gpt2", "gemma2", "gemma4_text", "qwen3_5_text", "lfm2", "falcon_h1", "nemotron_h", "mamba", "qwen3_moe"]


class Plain:
    """One uncached pass over a turn's tokens up to `pos`, in which hooks make its edits and any other change."""

    def __init__(self, engine, network, events, pos):
        source = source_of(events)
        self.engine, self.network, self.is_edited = engine, network, bool(source["interventions"])
        self.ids, self.token = source["ids"][: pos + 1], source["ids"][pos + 1]
        self.clean = {}
        self._run(self.clean.setdefault)

    def direction(self, token, layer):
        return self.engine.editor.directions.of_token(self.engine.variants.one_token(token))[layer].clone()

    def log_odds(self, change=lambda layer, h: h):
        p = self._run(lambda layer, h: change(layer, self._edited(layer, h))).double().softmax(dim=-1)[self.token]
        return (p / (1 - p)).log()

    def estimates(self, causes):
        """Gives each cause's cells, with the word's part of the stream at each, and the estimate of its cost."""
        outputs = {}
        odds = self.log_odds(lambda layer, h: outputs.setdefault(layer, h.requires_grad_()))
        gradients = torch.autograd.grad(odds, list(outputs.values()))
        for cause in causes:
            cells = []
            for pos, layer, _ in cause["cells"]:
                unit = normalize(self.direction(cause["token"], layer), dim=0)
                amount = outputs[layer][pos].detach() @ unit
                cells.append((pos, layer, amount * unit, float(amount * gradients[layer][pos] @ unit)))
            yield cells

    def removal(self, cause, seed=None):
        """Gives the cost of removing the word, or with a seed that of removing as much of a random direction."""
        amounts = {}

        def remove(layer, h, random=None):
            at = [pos for pos, own, _ in cause["cells"] if own == layer]
            unit = normalize(self.direction(cause["token"], layer), dim=0) if random is None else random[layer]
            return h.index_add(0, torch.tensor(at).long(), -amounts.setdefault(layer, h[at] @ unit)[:, None] * unit)

        without = self.log_odds(remove)
        if seed is not None:
            without = self.log_odds(partial(remove, random=self.engine.editor.directions.random(seed)))
        return float(self.log_odds() - without)

    def _edited(self, layer, h):
        added = torch.zeros_like(h)
        if self.is_edited and layer == 1:
            basis = torch.stack([self.direction(word, layer) for word in ("France", "Italy")])
            added = ((self.clean[layer] @ basis.pinverse()).flip(-1) - h @ basis.pinverse()) @ basis
        elif self.is_edited and layer in (0, 2):
            unit = normalize(self.direction("spider", layer), dim=0)
            added = -0.5 * (h @ unit)[:, None] * unit
        return torch.cat([h[:1], (h + added)[1:]])

    def _run(self, change):
        decoder = self.network.get_decoder()
        with ExitStack() as hooks:
            for layer, block in enumerate(getattr(decoder, "layers", None) or decoder.h):

                def hook(block, inputs, output, layer=layer):
                    changed = change(layer, (output[0] if isinstance(output, tuple) else output)[0])[None]
                    return (changed, *output[1:]) if isinstance(output, tuple) else changed

                hooks.enter_context(block.register_forward_hook(hook))
            return self.network(torch.tensor([self.ids]), use_cache=False).logits[0, -1]


def network_in(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)


@pytest.fixture(scope="module")
def pair(tiny_folder):
    return cache(lambda family="llama": (tiny_engine(tiny_folder(family)), network_in(tiny_folder(family))))


def near(expected):
    return pytest.approx(expected, rel=2e-3, abs=2e-4)


@pytest.fixture(autouse=True)
def first_order(monkeypatch):
    """Leaves every estimate as the gradient gives it, which is what autograd can check."""
    monkeypatch.setattr("sublens.analysis.causes._LEAST_RIVAL", 2)


def assert_as_plain(engine, network, events, **fields):
    *_, why = ask(engine, "why", events, **{"removals": 2} | fields)
    plain = Plain(engine, network, events, why["pos"])
    assert why["p"] == near(float(plain.log_odds().sigmoid()))
    for cause, cells in zip(why["causes"], plain.estimates(why["causes"]), strict=True):
        assert [part for *_, part in cause["cells"]] == near([part for *_, part in cells])
        assert cause["estimate"] == near(sum(part for *_, part in cells))
    removed = [cause for cause in why["causes"] if "measured" in cause]
    assert removed[0] == why["causes"][0]
    assert len(removed) == 2
    for cause in removed:
        assert [cause["measured"], cause["random"][1]] == near([plain.removal(cause), plain.removal(cause, seed=1)])
    return why


@pytest.mark.parametrize("family", ["llama", *FAMILIES])
def test_estimates_and_removals_after_earlier_turns_and_under_edits_are_those_of_a_plain_pass(family, pair):
    engine, network = pair(family)
    events = run(engine, chat(*HISTORY, interventions=EDITS, max_tokens=3))
    assert_as_plain(engine, network, events, pos=frames(events)[-2]["pos"])


@pytest.mark.parametrize("family", ["llama", "qwen3_5_text"])
def test_any_position_can_be_asked_about(family, pair):
    engine, network = pair(family)
    for events in (run(engine, chat(*HISTORY)), run(engine, chat("Rivers"))):
        for frame in frames(events)[:2]:
            assert assert_as_plain(engine, network, events, pos=frame["pos"])["pos"] == frame["pos"]
    assert assert_as_plain(engine, network, events)["pos"] == frames(events, "reading")[-1]["pos"]
    with pytest.raises(SublensError, match="Position 400 is outside this turn"):
        ask(engine, "why", events, pos=400)


def test_an_estimate_is_the_slope_of_a_small_removal(pair):
    engine, network = pair()
    events = run(engine, chat(*HISTORY, interventions=EDITS))
    (why,) = ask(engine, "why", events, removals=0)
    plain, causes = Plain(engine, network, events, why["pos"]), [why["causes"][0], why["causes"][-1]]
    for cause, cells in zip(causes, plain.estimates(causes), strict=True):
        change = torch.zeros(4, len(plain.ids), 32)
        for pos, layer, vector, _ in cells:
            change[layer, pos] = 0.01 * vector
        more, less = (plain.log_odds(lambda layer, h, by=by: h + by[layer]) for by in (change, -change))
        assert cause["estimate"] == pytest.approx(float(more - less) / 0.02, rel=0.01)


def test_a_turn_with_a_whole_mix_is_explained_as_the_text_with_the_other_word(pair):
    engine, _ = pair()
    mix = {"op": "mix", "word": "France", "to": "Italy", "strength": 1, "from_pos": 3}
    turns = [("The capital of France is", [mix]), ("The capital of Italy is", None)]
    found, expected = (
        ask(engine, "why", run(engine, {"prompt": text, "max_tokens": 0, "interventions": edits}), removals=16)[-1]
        for text, edits in turns
    )
    for ours, theirs in zip(found["causes"][:3], expected["causes"], strict=False):
        assert [ours["estimate"], ours["measured"], *ours["random"]] == near(
            [theirs["estimate"], theirs["measured"], *theirs["random"]]
        )


def test_an_ablation_of_the_strongest_words_stays_in_force(pair):
    engine, _ = pair()
    edits = [{"op": "ablate", "word": "strongest", "top": 2, "layers": [0]}]
    events = run(engine, chat(*HISTORY, interventions=edits, grid=True, max_tokens=0))
    *_, why = ask(engine, "why", events)
    assert [why["token"], near(why["p"])] == frames(events)[-1]["next"][0]
    last = dict(zip(engine.readout.layers, frames(events)[-1]["cells"], strict=True))
    cells = [(cause["word"], layer) for cause in why["causes"] for pos, layer, _ in cause["cells"] if pos == why["pos"]]
    assert cells
    assert all(stem_of(word) in [stem_of(shown) for shown, _ in last[layer]] for word, layer in cells)


@pytest.mark.parametrize("vocabulary", ["english", "words", "tokens"])
def test_the_words_are_those_that_the_turn_recorded(vocabulary, pair):
    engine, network = pair()
    events = run(engine, chat("The spider", vocabulary=vocabulary, grid=True))
    why = assert_as_plain(engine, network, events, vocabulary=vocabulary)
    grid = {frame["pos"]: dict(zip(engine.readout.layers, frame["cells"], strict=True)) for frame in frames(events)}
    for cause in why["causes"]:
        assert any(cause["word"] in dict(grid[pos][layer]) for pos, layer, _ in cause["cells"])
        assert [cause["pos"], cause["layer"]] in [cell[:2] for cell in cause["cells"]]
    estimates = [cause["estimate"] for cause in why["causes"]]
    assert estimates == sorted(estimates, reverse=True)


def test_said_marks_the_text_so_far_and_the_token_but_not_what_comes_later(pair):
    engine, _ = pair()
    text = " The spider sits in the capital of France while Rome"
    events = run(engine, {"prompt": text, "max_tokens": 0})
    pos = next(frame["pos"] for frame in frames(events) if frame["tok"] == " capital") - 1
    (why,) = ask(engine, "why", events, pos=pos, removals=0)
    known = text.lower().split()[:6]
    assert why["token"] == "␣capital"
    assert {cause["said"] for cause in why["causes"]} == {True, False}
    for cause in why["causes"]:
        assert cause["said"] == (cause["word"] in known)


@pytest.mark.parametrize("family", ["llama", "qwen3_5_text"])
def test_a_long_turn_is_weighed_in_a_window_and_says_so(family, pair, monkeypatch):
    monkeypatch.setattr(attribution, "WINDOW", 5)
    engine, network = pair(family)
    why = assert_as_plain(engine, network, run(engine, chat("Rivers run down from mountains to the sea")))
    assert min(pos for cause in why["causes"] for pos, *_ in cause["cells"]) == why["pos"] - 4
    assert any(f"before position {why['pos'] - 4}" in note for note in why["notes"])


def test_the_estimates_come_first_and_a_chat_between_its_steps_is_unharmed(pair):
    engine, _ = pair("qwen3_5_text")
    events = run(engine, chat(*HISTORY))
    stages = ask(engine, "why", events)
    counts = [[sum(key in cause for cause in why["causes"]) for key in ("measured", "random")] for why in stages]
    assert counts == [[0, 0], [5, 0], [5, 5]]
    why, other = engine.submit(AskWhy(turn=events[0]["turn"])), engine.submit(Chat(**chat(*HISTORY)))
    while running := [job for job in (why, other) if not job.finished]:
        for job in running:
            engine.scheduler.step([job])
            assert not any(block._forward_hooks or "forward" in vars(block) for block in engine.model.blocks)
    assert_same_frames(on_the_wire(other.events), events)
    assert [c["estimate"] for c in on_the_wire(why.events)[0]["causes"]] == near(
        [c["estimate"] for c in stages[0]["causes"]]
    )


@pytest.mark.parametrize("steps", [2, 5, 9, 11])
def test_it_stops_at_the_next_step(steps, pair):
    engine, _ = pair()
    turn, taken = run(engine, chat(*HISTORY))[0]["turn"], []
    job = engine.submit(AskWhy(turn=turn), lambda: len(taken) >= steps)
    while not job.finished:
        taken.append(engine.scheduler.step([job]))
    assert (len(taken), job.events[-1].reason) == (steps + 1, "cancelled")


def test_a_wrapped_lora_model_keeps_its_gradients_empty(tiny_folder, tmp_path):
    adapted = save_adapter(tiny_folder(), tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_folder())
    engine = sublens.wrap(adapted, tokenizer, lens=tiny_options(tiny_folder()).lens, quiet=True).engine
    events = run(engine, chat(*HISTORY))
    ask(engine, "why", events)
    assert any(weight.requires_grad for weight in adapted.parameters())
    assert all(weight.grad is None for weight in adapted.parameters())
    assert_as_plain(engine, adapted.get_base_model().requires_grad_(False), events)


@pytest.mark.parametrize("form", ["nf4", "int8", "fp8", "mxfp4"])
def test_a_quantised_model_is_explained_as_the_weights_that_its_codes_stand_for(form, folders):  # noqa: F811
    quantized, plain = (tiny_engine(folder, lens="logit", dtype="float32") for folder in folders(form))
    found, expected = (ask(e, "why", run(e, chat("Rivers", max_tokens=0)))[-1]["causes"][0] for e in (quantized, plain))
    for name in ("estimate", "measured"):
        assert found[name] == pytest.approx(expected[name], rel=0.02)


def test_a_model_with_no_backward_pass_is_refused(tiny_folder):
    network, tokenizer = network_in(tiny_folder()), transformers.AutoTokenizer.from_pretrained(tiny_folder())
    network.model.layers[2].mlp.register_forward_hook(lambda module, inputs, output: torch.from_numpy(output.numpy()))
    turn = sublens.wrap(network, tokenizer, lens="logit", quiet=True).read("Rivers run")
    with pytest.raises(SublensError, match="needs a backward pass"):
        turn.why()


@pytest.mark.parametrize(("kind", "family"), [("cuda", "qwen3_5_text"), ("mps", "llama")])
def test_an_accelerator_gives_what_the_cpu_gives(kind, family, pair, tiny_folder):
    def strongest(engine):
        events = run(engine, chat(*HISTORY, interventions=EDITS, max_tokens=0))
        cause = ask(engine, "why", events, removals=16)[-1]["causes"][0]
        return [cause["estimate"], cause["measured"], *cause["random"]]

    expected = strongest(pair(family)[0])
    with accelerator(kind):
        assert strongest(tiny_engine(tiny_folder(family), device=kind, dtype="float32")) == near(expected)


def test_the_table_is_printed_saved_and_exported(tiny_folder, tmp_path, capsys):
    model = sublens.load(tiny_folder(), lens=tiny_options(tiny_folder()).lens, device="cpu", compile=False, quiet=True)
    turn = model.chat("The spider", max_tokens=3, seed=1)
    table, later = turn.why(), turn.why(turn.prompt_end + 1, removals=0)
    assert list(table)[:6] == ["word", "estimate", "measured", "pos", "layer", "said"]
    assert (table["measured"].count(), later["measured"].count(), table["said"].dtype) == (5, 0, bool)
    report_why(turn, None)
    assert f"{table['estimate'][0]:+.2f}" in capsys.readouterr().out

    turn.session.save(tmp_path / "session.json")
    (stored,) = sublens.load_session(tmp_path / "session.json").turns
    assert stored.why().equals(table)
    assert stored.why(turn.prompt_end + 1).equals(later)
    with pytest.raises(SublensError, match="model"):
        stored.why(2)
    export_session(stored.session.events, tmp_path / "whys.csv", "whys")
    rows = list(csv.DictReader((tmp_path / "whys.csv").read_text("utf-8-sig").splitlines()))
    assert [row["word"] for row in rows] == [*table["word"], *later["word"]]
    assert len(stored.session.table("whys")) == len(rows)


def test_a_longer_form_of_the_token_is_no_unsaid_cause(rig):
    engine, _ = rig()
    token, nothing = engine.variants.one_token("spin") or engine.variants.one_token("sp"), Mentions([])
    words = [RecordedWord(word, engine.variants.one_token(word), {}, {}) for word in ("spins", "Rome")]
    assert [attribution._is_said(engine, word, token, nothing, "english") for word in words] == [True, False]


def test_a_rival_hinders_by_no_more_than_its_removal_could_give(rig, monkeypatch):
    monkeypatch.undo()
    engine, _ = rig()
    token, rival, other = map(engine.variants.one_token, ("Paris", "Rome", "spider"))
    logits = torch.full((engine.model.vocab_size,), -30.0).index_put(
        (torch.tensor([token, rival, 0]),), torch.tensor([5.0, 1, 1])
    )
    words = [RecordedWord("", id_, {(1, 1): 2.0, (2, 2): -3.0}, {}) for id_ in (other, rival)]
    # The rival has half of the rest, so a linear gain of 3 stands for its logit falling by 6.
    gain = log_odds(logits.index_add(0, torch.tensor([rival]), torch.tensor([-6.0])), token) - log_odds(logits, token)
    found = with_rivals_bounded(engine, words, logits, token)
    assert [(word.id, word.estimate) for word in found] == [
        (rival, pytest.approx(2 - float(gain), abs=1e-4)),
        (other, -1),
    ]
