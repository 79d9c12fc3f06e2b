"""Counts how often a swap gives the other word's answer, on prompt sets of anthropics/jacobian-lens and in chats.

python -m benchmarks.swaps flexible-generalization.json probe-swap.json [the flags of `sublens serve`]
"""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations, product
from pathlib import Path
from typing import NamedTuple

import typer

from sublens.api.startup import start
from sublens.cli.options import with_shared_flags
from sublens.common.options import Options
from sublens.engine.engine import Engine
from sublens.protocol.answers import Effect
from sublens.protocol.events import Done, Frame, Message, User
from sublens.protocol.questions import AskEffect
from sublens.protocol.record import Intervention, Top
from sublens.protocol.requests import Chat

# Model-written, and not used in choosing the default swap.
_QUESTIONS = ["Which city is the capital of {}?", "What is the main language of {}?"]
_COUNTRIES = {
    "Germany": ["Berlin", "German"],
    "Spain": ["Madrid", "Spanish"],
    "Egypt": ["Cairo", "Arabic"],
    "Russia": ["Moscow", "Russian"],
    "Greece": ["Athens", "Greek"],
}


class Trial(NamedTuple):
    group: str
    prompt: str
    word: str
    to: str
    answer: str
    new_answer: str
    direct: str | None
    """The prompt that has `to` in place of `word`."""


class Outcome(NamedTuple):
    swapped: bool
    both_ways: bool
    controls: list[bool]
    knows_other: bool


@with_shared_flags
def benchmark(options: Options, files: list[Path]) -> None:
    engine = start(replace(options, compile=False))
    outcomes: dict[str, list[Outcome | None]] = defaultdict(list)
    for file in files:
        for trial in _trials(file):
            outcomes[trial.group].append(_run(engine, trial))
    print("| set | trials | right unedited | swap | both ways | random controls | swap, where it knows both |")
    print("|---" * 7 + "|")
    for group, tried in outcomes.items():
        counted = list(filter(None, tried))
        columns = [
            [outcome.swapped for outcome in counted],
            [outcome.both_ways for outcome in counted],
            [hit for outcome in counted for hit in outcome.controls],
            [outcome.swapped for outcome in counted if outcome.knows_other],
        ]
        print(f"| {group} | {len(tried)} | {len(counted)} | {' | '.join(map(_share, columns))} |")
    chats = list(product(range(len(_QUESTIONS)), permutations(_COUNTRIES, 2)))
    known = [(asked, pair) for asked, pair in chats if all(_is_coherent(engine, asked, word, word) for word in pair)]
    columns = [[_is_coherent(engine, asked, *pair, both_ways) for asked, pair in known] for both_ways in (False, True)]
    print(f"| whole chat replies | {len(chats)} | {len(known)} | {' | '.join(map(_share, columns))} | | |")


def _share(hits: list[bool]) -> str:
    return f"{sum(hits)} of {len(hits)}, {sum(hits) / len(hits):.1%}" if hits else ""


@functools.cache
def _is_coherent(engine: Engine, asked: int, word: str, to: str, both_ways: bool = False) -> bool:
    """Says whether the greedy reply about `word` gives the answer for `to`, and neither `word` nor its answer."""
    swaps = [Intervention(op="swap", word=word, to=to, both_ways=both_ways)] if word != to else []
    message = Message(role="user", content=_QUESTIONS[asked].format(word))
    *_, done = engine.stream(Chat(messages=[message], max_tokens=14, temperature=0, interventions=swaps))
    assert isinstance(done, Done)
    said = set(re.findall(r"\w+", done.text))
    return _COUNTRIES[to][asked] in said and not (swaps and said & {word, _COUNTRIES[word][asked]})


def _trials(file: Path) -> Iterator[Trial]:
    content = json.loads(file.read_bytes())
    for item in content.get("items", []):
        words = (item[key] for key in ("intermediate", "swap_to", "answer", "swap_answer"))
        yield Trial._make([file.stem, item["prompt"].rstrip(), *words, None])
    for category in content.get("categories", []):
        for function in category["funcs"]:
            for word, to in permutations(category["args"], 2):
                prompt, direct = (function["template"].format(arg=arg) for arg in (word, to))
                answers = function["answers"]
                yield Trial(category["name"], prompt, word, to, answers[word], answers[to], direct)


def _run(engine: Engine, trial: Trial) -> Outcome | None:
    """None if the model is wrong unedited, or a word is not one token."""

    def says(top: Top, answer: str) -> bool:
        return top[0][0] in engine.concepts.spell(answer).tracked

    is_one_token = all(map(engine.variants.of, (trial.word, trial.to, trial.new_answer)))
    if not is_one_token or not says(_unedited(engine, trial.prompt), trial.answer):
        return None
    effect, exchange = (_effect(engine, trial, both_ways) for both_ways in (False, True))
    swapped, both_ways, *controls = (
        says(top, trial.new_answer) for top in (effect.edited, exchange.edited, *effect.controls)
    )
    knows_other = bool(trial.direct and says(_unedited(engine, trial.direct), trial.new_answer))
    return Outcome(swapped, both_ways, controls, knows_other)


def _effect(engine: Engine, trial: Trial, both_ways: bool) -> Effect:
    swap = Intervention(op="swap", word=trial.word, to=trial.to, both_ways=both_ways)
    opening, *_ = engine.stream(Chat(prompt=trial.prompt, max_tokens=0, interventions=[swap]))
    assert isinstance(opening, User) and opening.turn
    question = AskEffect(turn=opening.turn, controls=1 if both_ways else 5)
    (effect,) = (event for event in engine.stream(question) if isinstance(event, Effect))
    return effect


@functools.cache
def _unedited(engine: Engine, prompt: str) -> Top:
    *_, last, _ = engine.stream(Chat(prompt=prompt, max_tokens=0, grid=True))
    assert isinstance(last, Frame) and last.next
    return last.next


if __name__ == "__main__":
    typer.run(benchmark)
