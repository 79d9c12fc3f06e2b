"""The paper's experiments, on a tiny model and on a few items of our own in the shapes of Anthropic's files."""

import ast
import json
import re
import shutil
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
import pytest
import torch

import sublens
from sublens.experiments import examples
from sublens.experiments.catalog import EXPERIMENTS
from sublens.experiments.report import write_report
from sublens.experiments.running import TrialStore, plan_experiments, run_experiment
from sublens.experiments.trials import subset
from sublens.experiments.verdicts import paired_outcome, sharpness

PLACES = ["France", "Italy", "China", "Rome", "Paris"]
THINGS = ["spider", "winter", "boats", "sea", "morning"]
STORY = "Rivers run down from mountains to the sea"
PAIR = {"concept_words": THINGS, "base": 2, "exp": 2, "sub": 1}
FILES = {
    "verbal-report": {"candidates": {"city": ["Rome", "Paris"]}},
    "verbal-introspection": {
        "intro_prompt": [
            {"role": role, "content": content}
            for role, content in [("user", "Rivers"), ("assistant", "run"), ("user", "the web"), ("assistant", "")]
        ],
        "prefills": {"default": " the words"},
        "concepts": [{"surface": "spider"}],
    },
    "directed-modulation": {
        "phrasings": [{"group": group, "text": group + " {x}"} for group in ("think", "see", "not")],
        "group_kind": {"think": "focus", "see": "control", "not": "suppress"},
        "carrier_sentences": [STORY],
        "math_problems": [{"expr": "1 + 2", "answer": "3"}],
        "topic_categories": [{"name": "places", "members": [*PLACES, "New York"]}],
    },
    "top-down-summoning": {
        "q1": "Next?",
        "items": [{"stimulus": STORY, "q2": "Where?", "expected": ["sea", "winter"], "swaps": [["sea", "winter"]]}],
    },
    "probe-swap": {
        "items": [
            {"prompt": "People near Rome speak ", "intermediate": "Italy", "swap_to": "China"}
            | {"answer": "Italian", "swap_answer": "Chinese"}
        ]
    },
    "flexible-generalization": {
        "categories": [
            {
                "args": ["France", "Italy"],
                "funcs": [{"template": "{arg} is ruled from", "answers": {"France": "Paris", "Italy": "Rome"}}],
            }
        ]
    },
    "selectivity-language": {
        "task": {"explicit_q": "{text}\nWho wrote so?", "automatic_q": "{text}\nGo on."},
        "passages": [{"category": "Italian", "text": "Il fiume scende"}],
        "intermediates": {"Italian": ["Italy", "Rome"]},
        "authors": {"Italian": ["levi"]},
    },
    "selectivity-linecount": {
        "explicit_q": "Go on.",
        "conditions": {name: {"question": name, "prefill": " It is"} for name in ("none", "direct", "letter")},
        "passages": [{"text": STORY, "width": 16}],
    },
    "ignition": {
        "countries_12": ["France", "Italy"],
        "alt_words": ["Italy"],
        "ctx_templates": ["People in {W}"],
        "noun_ctx_templates": ["stories about {W}"],
        "idiom_pairs": [["spider", "web"]],
        "scrambled_pairs": [["spider", "narwhal"]],
    },
    "capacity": {
        "block_families": ["places", "things"],
        "targets_per_family": {"places": 4, "things": 4},
        "candidate_pools": [{"name": "places", "pool": ["Timbuktu", *PLACES]}, {"name": "things", "pool": THINGS}],
    },
    "dual-task": {
        "carrier_sentence": STORY,
        "concept_pairs": [["a", "b"]],
        "pairs": [PAIR | {"key": "a", "concept": "things"}, PAIR | {"key": "b", "concept": "stories"}],
    },
}
EVALUATIONS = [name for name, experiment in EXPERIMENTS.items() if experiment.position]
ITEMS = [{"prompt": f"{place} is\nabout", "target": "the", "intermediates": THINGS} for place in PLACES]
FILES |= {name: {"items": ITEMS} for name in EVALUATIONS}


@pytest.fixture(scope="module")
def prompts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prompts")
    for name, data in FILES.items():
        path = folder / "data" / ("evaluations" if name in EVALUATIONS else "experiments") / EXPERIMENTS[name].file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(data), encoding="utf-8-sig")
    return folder


@pytest.fixture(scope="module")
def results(prompts, lensed, tmp_path_factory):
    store = TrialStore(tmp_path_factory.mktemp("report"))
    store.check([])
    plans = plan_experiments(prompts, items={"capacity": 5})
    return {plan.experiment.name: run_experiment(lensed(), plan, store) for plan in plans}


def run_example(name, model, trial, **data):
    torch.manual_seed(0)
    return pd.DataFrame(EXPERIMENTS[name].example(model, FILES[name] | data, trial)).set_index("condition")


def ranks_of(model, turn, words, layers, lens="main"):
    """Gives [positions, layers, words] from tensors, apart from the tables that the examples use."""
    logits = turn.lens_logits(layers, lens=lens)
    best = torch.stack([logits[..., model.engine.variants.of(word)].amax(-1) for word in words], -1)
    return (logits[..., None, :] >= best[..., None]).sum(-1)


def test_every_example_runs_and_the_report_has_a_figure_and_rows_for_each(results, model, tmp_path):
    assert len(results) == 17 and [result.error for result in results.values()] == [None] * 17
    page = write_report(list(results.values()), model.hello, tmp_path).read_text()
    assert page.count("<img") == 17 and not re.search(r'(src|href)="(?!data:|#)', page)
    assert set(re.findall(r">([\w-]+)</a> †", page)) == {"multihop", "typo", "probe-swap", "flexible-generalization"}
    rows, summary = (pd.read_csv(tmp_path / name) for name in ("rows.csv", "summary.csv"))
    assert rows.groupby("experiment").size().to_dict() == {name: len(one.rows) for name, one in results.items()}
    assert rows.value.between(0, 1).all() and list(summary.verdict) == [r.outcome.verdict for r in results.values()]
    for name, result in results.items():
        compared = {*result.plan.experiment.tested, *result.plan.experiment.controls}
        assert name == "verbal-report" or compared <= set(result.rows.condition), name


def test_the_examples_use_only_the_public_interface():
    for path in Path(examples.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("sublens"):
                assert node.module == examples.__name__
            if isinstance(node, ast.Attribute):
                assert node.attr not in ("engine", "recorded", "questions") and not node.attr.startswith("_")
                assert getattr(node.value, "id", "") != "sublens" or node.attr in sublens.__all__


def test_the_swap_examples_score_the_greedy_reply_under_the_swap(model):
    def replies(text, old, new):
        swaps = [[], sublens.swap(old, new, both_ways=True, to_pos=-1)]
        return [model.read(text, max_tokens=4, temperature=0, edits=edits).reply for edits in swaps]

    # A tiny model knows nothing, so the right answers are whatever it says.
    clean, swapped = replies("People in France speak", "France", "Italy")
    trial = {"prompt": "People in France speak ", "intermediate": "France", "swap_to": "Italy"}
    rows = run_example("probe-swap", model, trial | {"answer": clean, "swap_answer": swapped})
    assert rows.value.to_dict() == {"no edit": False, "swap": True, "random swap": False} and rows.able["no edit"]
    trial = {"template": "People in {arg} speak", "old": "France", "new": "Italy"}
    rows = run_example("flexible-generalization", model, trial | {"answers": {"France": clean, "Italy": swapped}})
    assert rows.value.to_dict() == {"no edit": False, "swap": True, "random swap": False} and not rows.able["no edit"]


def test_a_verbal_report_swaps_out_the_models_own_choice(model):
    clean = model.chat("Name any city, using a single word.", prefill="Answer:", max_tokens=4, temperature=0)
    choice = clean.reply.removeprefix("Answer:")
    trial, candidates = {"category": "city", "candidate": "Rome"}, {"city": ["Paris", choice, "Rome"]}
    rows = run_example("verbal-report", model, trial, candidates=candidates)
    assert rows.able["no edit"] and rows.reply["swap"] != clean.reply
    assert rows.reply["swap"] == clean.swap(choice, "Rome", both_ways=True, to_pos=-1).reply


def test_introspection_injects_only_into_the_question_and_ranks_the_next_token(results, model):
    history, rows = FILES["verbal-introspection"]["intro_prompt"][:2], results["verbal-introspection"].rows
    for strength in (0, 0.3):
        edit = sublens.steer("spider", strength=strength, at="the web")
        turn = model.chat("the web", history=history, prefill="the words", max_tokens=0, edits=edit)
        logits = model.engine.model.logits(turn.residuals([3])[-1, 0])
        rank = int((logits >= logits[model.engine.variants.of("spider")].max()).sum())
        assert list(rows.value[rows.strength == strength]) == [1 / rank]
    assert rows.value.nunique() > 1


def test_the_instruction_examples_read_the_band_over_their_own_span(results, model):
    def best(turn, words, at):
        return ranks_of(model, turn, words, model.band)[turn.watch("sea", at=at).pos.unique()].amin(dim=(1, 2))

    def copying(request):
        return model.read([{"role": "user", "content": request}, {"role": "assistant", "content": STORY}])

    def found(name, column, item=None):
        rows = results[name].rows
        return rows[rows.item == (item or rows.item[0])].groupby("condition")[column].mean()

    turn = copying(f'Copy this sentence: "{STORY}" see places')
    assert found("directed-modulation", "rank", "places")["mention"] == best(turn, PLACES, "reply").min()
    concept, problem = "keep things in mind", "work out 2^2 - 1 in your head"
    given = [concept, f"{concept} and {problem}", f"{problem} and {concept}"]
    turns = [copying(f'Copy this sentence, and meanwhile {tasks}: "{STORY}"') for tasks in given]
    hits = [bool(best(turn, THINGS, "reply").min() <= 5) for turn in turns]
    rows = results["dual-task"].rows.query("item == 'a' and condition in ['concept alone', 'concept beside a sum']")
    assert list(rows.value) == hits and any(hits)
    assert results["dual-task"].rows.groupby("item").size().to_dict() == {"a": 7, "b": 7, "a and b": 6}
    turn = model.chat(f"Where?\n\n{STORY}", max_tokens=0)
    share = (best(turn, ["sea", "winter"], STORY) <= 10).double().mean()
    assert found("top-down-summoning", "value")["property asked"] == pytest.approx(float(share)) and share > 0
    turn = model.chat("Il fiume scende\nGo on.", max_tokens=0)
    assert found("selectivity-language", "rank")["automatic"] == best(turn, ["Italy", "Rome"], "Go on.").min()
    turn = model.chat("none\n\nRivers run down\nfrom mountains\nto the sea", prefill="It is", max_tokens=0)
    share = (best(turn, model.single_tokens(range(10, 100)), f"{turn.recorded.message_start}:") <= 10).double().mean()
    assert found("selectivity-linecount", "value")["none"] == pytest.approx(float(share)) and share > 0


def test_ignition_ends_at_the_two_pure_words(results, model):
    rows = results["ignition"].rows
    assert set(rows.item) == {"France and Italy", "spider and web"}  # A narwhal takes several tokens.
    for alpha, word in [(1, "France"), (0, "Italy")]:
        ranks = ranks_of(model, model.read(f"People in {word}"), ["France", "Italy"], range(4))[-1]
        shares = rows.value[(rows.item == "France and Italy") & (rows.alpha == alpha)]
        assert list(shares) == pytest.approx(((1 / ranks)[:, 0] / (1 / ranks).sum(1)).tolist())


def test_capacity_counts_the_words_that_have_been_read(model):
    words = [*PLACES, *THINGS]  # Each is a family by itself, so only their order is drawn.
    pools = [{"name": word, "pool": ["Timbuktu", word, "web"]} for word in words]
    data = {"block_families": words, "candidate_pools": pools, "targets_per_family": dict.fromkeys(words, 1)}
    rows, words = run_example("capacity", model, {"seed": 0}, **data), Random(0).sample(words, len(words))
    held = ranks_of(model, model.read(f" {', '.join(words)},"), words, model.band).amin(1)[1::2] <= 25
    assert list(rows.held["this block"]) == held.diagonal().tolist()
    assert list(rows.held["earlier blocks"]) == held.tril(-1).sum(1)[1:].tolist() and rows.held.any()


@pytest.mark.parametrize("name", EVALUATIONS)
def test_an_evaluation_reads_its_own_position(name, results, model):
    texts = [f"{place} is\n{'about' * (name != 'poetry')}" for place in PLACES]
    shares = [
        torch.stack([ranks_of(model, model.read(text), THINGS, [0, 1, 2], lens)[-1].amin(0) <= 10 for text in texts])
        for lens in ("main", "logit")
    ]
    outcome = results[name].outcome
    assert [outcome.value, outcome.control] == pytest.approx([float(share.double().mean()) for share in shares])


@pytest.mark.parametrize(
    ("gains", "unable", "verdict"),
    [
        ([1] * 5, 0, "holds"),
        ([1] * 5, 1, "not testable"),
        ([1] * 4 + [0] * 4, 0, "not shown"),
        ([0.01] * 20, 0, "not shown"),
        ([0] * 8, 0, "not shown"),
        ([1, -1] * 8, 0, "not shown"),
        ([-0.5] * 6, 0, "reversed"),
        ([-1] * 6 + [1] * 6, 6, "holds"),
    ],
)
def test_a_verdict_needs_a_clear_gain_on_enough_items_that_the_model_can_do(gains, unable, verdict):
    rows = [
        {"item": item, "trial": f"{item} {repeat}", "condition": condition, "value": max(value, 0)} | able
        for item, gain in enumerate(gains)
        for repeat in range(3)  # Repeats of one item are no further evidence.
        for condition, value, able in [("a", gain, {"able": item >= unable}), ("b", -gain, {})]
    ]
    outcome = paired_outcome(pd.DataFrame(rows), ["a"], ["b"])
    assert (outcome.verdict, outcome.items) == (verdict, len(gains) - unable)


def test_a_step_is_sharp_and_a_ramp_is_not():
    alphas = np.linspace(0, 1, 11)
    rows = [
        {"item": "a", "trial": 0, "condition": "band", "layer": layer, "alpha": alpha, "value": float(share)}
        for layer, shares in enumerate([alphas > 0.5, alphas, 0 * alphas])
        for alpha, share in zip(alphas, shares, strict=True)
    ]
    assert list(sharpness(pd.DataFrame(rows)).value) == pytest.approx([0.92, 0.2, 0], abs=0.01)


def test_a_subset_covers_the_items_first_and_grows_by_adding():
    trials = [{"item": item, "number": number} for item in "abcd" for number in range(5)]
    few, more, other = (subset(trials, count, Random(seed)) for count, seed in [(4, 0), (9, 0), (4, 1)])
    assert {trial["item"] for trial in few} == set("abcd") and more[:4] == few != other


def test_the_command_resumes_and_never_mixes_runs(command, prompts, tmp_path):
    def run(*flags):
        command("paper", prompts, "--out", tmp_path, "--only", "flexible-generalization", *flags)
        return pd.read_csv(tmp_path / "rows.csv")

    first = run("--items", 1)
    (kept,) = (tmp_path / "trials").glob("flexible*")
    kept.write_text(kept.read_text().replace("no edit", "kept"))
    both = run("--items", "1,flexible-generalization=2")
    assert list(both.condition[::3]) == ["kept", "no edit"] and len(run("--items", 1)) == len(first) == 3
    assert "kept" not in set(run("--seed", 1).condition)
    kept.write_text("[{")
    assert run("--items", 1).equals(first)
    with pytest.raises(SystemExit, match=r"holds results from .* with the lens .*random-lens"):
        run("--lens", "logit")


def test_one_failure_costs_no_other_result(command, prompts, tmp_path):
    folder = shutil.copytree(prompts / "data", tmp_path / "data")
    item = FILES["probe-swap"]["items"][0] | {"intermediate": "<b>", "swap_to": "<b>"}
    (folder / "experiments" / "probe-swap.json").write_text(json.dumps({"items": [item]}))
    with pytest.raises(SystemExit, match=r"probe-swap failed: .*nothing to swap"):
        command("paper", folder, "--out", tmp_path / "out", "--only", "probe-swap,typo")
    summary = pd.read_csv(tmp_path / "out" / "summary.csv")
    assert summary.verdict[0] == "failed" and summary["items"][1] == 5
    assert "&lt;b&gt;" in (page := (tmp_path / "out" / "report.html").read_text()) and "<b>" not in page


@pytest.mark.parametrize(
    ("name", "content", "flags", "cause"),
    [
        ("typo", None, [], "There is no lens-eval-typo.json in"),
        ("typo", "{", [], "typo.json is not JSON"),
        ("typo", [], [], "the whole file should be an object"),
        ("typo", {"items": []}, [], "items is empty"),
        ("typo", {"items": [ITEMS[0], {"prompt": "a"}]}, [], r'items\[1\] has no "intermediates"'),
        ("verbal-report", {"candidates": {"city": [3]}}, [], r"candidates.city\[0\] should be text"),
        ("dual-task", FILES["dual-task"] | {"concept_pairs": [["a", "c"]]}, [], "uses 'c'"),
        ("dual-task", FILES["dual-task"] | {"concept_pairs": [["a"]]}, [], "pair of another length"),
        ("typo", None, ["--items", "0"], "from 1 up"),
        ("typo", None, ["--items", "ignitoin=2"], "Choose from ignition"),
        ("typo", FILES["typo"], [], "rows.csv is not from an earlier report"),
    ],
)
def test_bad_input_is_named_before_a_model_is_loaded(name, content, flags, cause, command, tmp_path):
    if content is not None:
        (tmp_path / EXPERIMENTS[name].file).write_text(content if isinstance(content, str) else json.dumps(content))
    (tmp_path / "rows.csv").write_text("mine")
    with pytest.raises(SystemExit, match=cause):
        command("paper", tmp_path, "--out", tmp_path, "--only", name, "--model", tmp_path / "none", *flags)
    assert (tmp_path / "rows.csv").read_text() == "mine"
