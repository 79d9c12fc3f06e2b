"""Measures how often a why names a two-hop prompt's middle term, how true its estimates are, and what they cost.

python -m benchmarks.why lens-eval-multihop.json probe-swap.json [the flags of `sublens serve`]
python -m benchmarks.why benchmarks/data/two-hop.json
python -m benchmarks.why --time

The files of one run count as one set, in which a prompt that comes twice counts once.
"""

import json
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Annotated, NamedTuple

import pandas
import typer

from sublens.api.startup import start
from sublens.cli.options import with_shared_flags
from sublens.common.options import Options
from sublens.engine.engine import Engine
from sublens.protocol.events import Done, Frame, Message, User
from sublens.protocol.mentions import stem_of
from sublens.protocol.questions import AskWhy
from sublens.protocol.requests import Chat
from sublens.protocol.why import Why

_SHORT = "What is the capital of the country where Lyon is?"
_STORY = "We left the harbor at dawn, followed the coast past two villages, and stopped for lunch on a small island. "
_TIMED = {"short": _SHORT, "middle": 4 * _STORY + _SHORT, "long": 20 * _STORY + _SHORT}
_REPEATS = 3


class Trial(NamedTuple):
    prompt: str
    answer: str
    middle_terms: list[str]


@with_shared_flags
def benchmark(
    options: Options,
    files: Annotated[list[Path] | None, typer.Argument()] = None,
    removals: Annotated[int, typer.Option(help="Words to remove for each prompt. 0 skips the agreement.")] = 5,
    timed: Annotated[bool, typer.Option("--time", help="Time the estimate against reading the turn.")] = False,
) -> None:
    engine = start(replace(options, compile=False))
    if trials := {trial.prompt: trial for file in files or [] for trial in _trials(file)}:
        answered = [(trial, why) for trial in trials.values() if (why := _why(engine, trial, removals))]
        print(f"{len(answered)} of {len(trials)} prompts are answered.")
        _report_middle_terms(answered)
        if removals:
            _report_agreement([why for _, why in answered])
    if timed:
        _report_times(engine)


def _trials(file: Path) -> Iterator[Trial]:
    for item in json.loads(file.read_bytes())["items"]:
        middle_terms = item.get("intermediates") or [item["intermediate"]]
        yield Trial(item["prompt"].rstrip(), item.get("target") or item["answer"], middle_terms)


def _why(engine: Engine, trial: Trial, removals: int) -> Why | None:
    """Returns None unless the likeliest next token is the answer, or starts it. It does not wait for the controls."""
    opening, *_, last, _ = engine.stream(Chat(prompt=trial.prompt, max_tokens=0, grid=True))
    assert isinstance(opening, User) and opening.turn and isinstance(last, Frame) and last.next
    pieces = [id_ for id_ in engine.variants.split(trial.answer) if engine.vocabulary.bytes_of(id_).strip()]
    if last.next[0][0] not in engine.variants.visible(engine.variants.of(trial.answer) or pieces[:1]):
        return None
    whys = (event for event in engine.stream(AskWhy(turn=opening.turn, removals=removals)) if isinstance(event, Why))
    return next(why for why in whys if not removals or any(cause.measured is not None for cause in why.causes))


def _report_middle_terms(answered: list[tuple[Trial, Why]]) -> None:
    """A word is the middle term if their stems are equal, so "Brazilian" does not count for "Brazil"."""
    hits = [
        [stem_of(cause.word) in map(stem_of, trial.middle_terms) for cause in why.causes if not cause.said]
        for trial, why in answered
    ]
    for label, count in (("the first unsaid word", 1), ("among the first four", 4)):
        found = sum(any(each[:count]) for each in hits)
        print(f"The middle term is {label} in {found}, {found / len(hits):.0%}.")


def _report_agreement(whys: list[Why]) -> None:
    table = pandas.DataFrame(
        [(number, cause.estimate, cause.measured) for number, why in enumerate(whys) for cause in why.causes],
        columns=["why", "estimate", "measured"],
    ).dropna()

    def rank_correlation(rows: pandas.DataFrame) -> float:
        return float(rows["estimate"].rank().corr(rows["measured"].rank()))

    within = median(rank_correlation(rows) for _, rows in table.groupby("why"))
    ratios = table["measured"] / table["estimate"]
    print(
        f"Over {len(table)} removals, the rank correlation of estimate and measurement is "
        f"{rank_correlation(table):.2f} (within a prompt, a median of {within:.2f}). "
        f"The sign agrees in {(ratios > 0).mean():.0%}. "
        f"The measurement is a median of {ratios.median():.2f} times the estimate."
    )


def _report_times(engine: Engine) -> None:
    """Gives medians. The turn follows an earlier one, so that neither side pays for the system prompt."""
    print("| turn | tokens | reading, s | estimate, s | ratio |\n" + "|---" * 5 + "|")
    history = [Message(role="user", content="Hello"), Message(role="assistant", content="Hello!")]
    for name, text in _TIMED.items():
        reading, estimating, tokens = [], [], 0
        for _ in range(_REPEATS):
            request = Chat(messages=[*history, Message(role="user", content=text)], max_tokens=0)
            engine.clear_caches()
            list(engine.stream(request.model_copy(update={"messages": [*history, history[0]]})))
            started = time.perf_counter()
            opening, *_, done = engine.stream(request)
            assert isinstance(opening, User) and opening.turn and isinstance(done, Done) and done.timings
            read, tokens = time.perf_counter(), done.timings.read_tokens
            list(engine.stream(AskWhy(turn=opening.turn, removals=0)))
            reading.append(read - started)
            estimating.append(time.perf_counter() - read)
        cost, baseline = median(estimating), median(reading)
        print(f"| {name} | {tokens} | {baseline:.2f} | {cost:.2f} | {cost / baseline:.1f} |")


if __name__ == "__main__":
    typer.run(benchmark)
