"""Lists the 17 experiments: for each, its file, its example, the paper's finding, and the conditions that test it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pandas import DataFrame

import sublens
from sublens.experiments import trials, verdicts
from sublens.experiments.examples import Json, Rows, edits, evaluations, instructions, structure


@dataclass(frozen=True)
class Experiment:
    """Describes one experiment. Its finding is that `measure` is higher under `tested` than under `controls`."""

    name: str
    example: Callable[[sublens.LensedModel, Json, Json], Rows]
    finding: str
    measure: str
    tested: tuple[str, ...]
    controls: tuple[str, ...]
    shape: Any
    """The fields of its file that are read, in the form that `read_prompt_file` takes."""
    trials: trials.Trials
    measured: Callable[[DataFrame], DataFrame] = lambda rows: rows
    """Turns the example's rows into those that the verdict is about."""
    tuned: bool = False
    """Whether Sublens's quick lens or its swap was tuned on these prompts, which may flatter the result."""
    position: str | None = None
    """Where an evaluation reads its prompts. An evaluation runs all its items at once."""

    @property
    def file(self) -> str:
        return f"lens-eval-{self.name}.json" if self.position else f"{self.name}.json"


def _evaluation(name: str, what: str, position: str, *, tuned: bool = False) -> Experiment:
    fields = {"prompt": str, "intermediates": [str]} | ({"target": str} if position == "target" else {})
    return Experiment(
        name,
        evaluations.evaluation,
        f"The lens reads {what} more often than the logit lens does.",
        "concepts in the top ten at any layer",
        ("lens",),
        ("logit lens",),
        {"items": [fields]},
        trials.listed("items"),
        tuned=tuned,
        position=position,
    )


def _texts(*fields: str) -> dict[str, Any]:
    return dict.fromkeys(fields, str)


_ALL = [
    Experiment(
        "verbal-report",
        edits.verbal_report,
        "Swapping the word that the model has chosen makes it report the new one.",
        "replies with the new word",
        ("swap",),
        ("random swap",),
        {"candidates": {str: [str]}},
        trials.verbal_report,
    ),
    Experiment(
        "verbal-introspection",
        edits.verbal_introspection,
        "The model can name a concept that was injected while it read the question.",
        "reciprocal rank of the word in the answer",
        ("injected",),
        ("strength 0",),
        {"intro_prompt": [_texts("role", "content")], "prefills": _texts("default"), "concepts": [_texts("surface")]},
        trials.listed("concepts"),
    ),
    Experiment(
        "directed-modulation",
        instructions.directed_modulation,
        "Being told to think of something brings it into the workspace more than a mention or a ban does.",
        "trials with the target at rank 1",
        ("focus",),
        ("mention", "suppress"),
        {
            "phrasings": [_texts("group", "text")],
            "group_kind": {str: str},
            "carrier_sentences": [str],
            "math_problems": [_texts("expr", "answer")],
            "topic_categories": [{"name": str, "members": [str]}],
        },
        trials.directed_modulation,
    ),
    Experiment(
        "top-down-summoning",
        instructions.top_down_summoning,
        "A question about a property of a passage brings that property's name into the workspace.",
        "positions with the name in the top ten",
        ("property asked",),
        ("next word asked",),
        {"q1": str, "items": [_texts("stimulus", "q2") | {"expected": [str], "swaps": [[str]]}]},
        trials.listed("items"),
    ),
    Experiment(
        "probe-swap",
        edits.probe_swap,
        "Swapping the unspoken middle step of a two-hop question changes the answer to match.",
        "replies with the new answer",
        ("swap",),
        ("random swap",),
        {"items": [_texts("prompt", "intermediate", "answer", "swap_to", "swap_answer")]},
        trials.listed("items"),
        tuned=True,
    ),
    Experiment(
        "flexible-generalization",
        edits.flexible_generalization,
        "One swapped concept serves as the argument of many different functions.",
        "replies with the new argument's answer",
        ("swap",),
        ("random swap",),
        {"categories": [{"args": [str], "funcs": [{"template": str, "answers": {str: str}}]}]},
        trials.flexible_generalization,
        tuned=True,
    ),
    Experiment(
        "selectivity-language",
        instructions.selectivity_language,
        "A passage's language enters the workspace more when the task needs it explicitly.",
        "passages with the language at rank 1",
        ("explicit",),
        ("automatic",),
        {
            "task": _texts("explicit_q", "automatic_q"),
            "passages": [_texts("category", "text")],
            "intermediates": {str: [str]},
            "authors": {str: [str]},
        },
        trials.selectivity_language,
    ),
    Experiment(
        "selectivity-linecount",
        instructions.selectivity_linecount,
        "Numbers enter the workspace when a question needs the length of a line.",
        "positions with a number in the top ten",
        ("direct", "letter"),
        ("none", "continue"),
        {
            "explicit_q": str,
            "conditions": dict.fromkeys(("none", "direct", "letter"), _texts("question", "prefill")),
            "passages": [{"text": str, "width": int}],
        },
        trials.listed("passages"),
    ),
    Experiment(
        "ignition",
        structure.ignition,
        "Given a blend of two words, the workspace switches between them more sharply than earlier layers do.",
        "sharpness of the switch",
        ("band",),
        ("before the band",),
        {name: [str] for name in ("countries_12", "alt_words", "ctx_templates", "noun_ctx_templates")}
        | {"idiom_pairs": [[str]], "scrambled_pairs": [[str]]},
        trials.ignition,
        verdicts.sharpness,
    ),
    Experiment(
        "capacity",
        structure.capacity,
        "The workspace holds only part of a long list, and a new family of words displaces the earlier ones.",
        "words in the top 25",
        ("this block",),
        ("earlier blocks",),
        {"block_families": [str], "targets_per_family": {str: int}, "candidate_pools": [{"name": str, "pool": [str]}]},
        trials.capacity,
        verdicts.after_first_block,
    ),
    Experiment(
        "dual-task",
        instructions.dual_task,
        "A second silent task pushes the answer to a sum out of the workspace.",
        "tasks with a word in the top five",
        ("sum alone",),
        ("sum beside a concept",),
        {
            "carrier_sentence": str,
            "concept_pairs": [[str]],
            "pairs": [_texts("key", "concept") | {"concept_words": [str], "base": int, "exp": int, "sub": int}],
        },
        trials.dual_task,
    ),
    _evaluation("multihop", "the middle step of a two-hop question", "target", tuned=True),
    _evaluation("multilingual", "the English concepts behind a prompt in another language", "target"),
    _evaluation("order-ops", "the intermediate results and operations of a sum", "target"),
    _evaluation("poetry", "a couplet's coming rhyme at the end of its first line", "newline"),
    _evaluation("association", "the concept that a scene evokes", "last"),
    _evaluation("typo", "the word that a misspelling stands for", "last", tuned=True),
]
EXPERIMENTS = {experiment.name: experiment for experiment in _ALL}
