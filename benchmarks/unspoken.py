"""Measures how often the Unspoken strip names a chat's subject, beside a ranking by peak probability.

Each message has a subject that it never names. A reply that names it is cut before the sentence in which it does.
"""

import json
from collections import Counter
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import typer

from sublens.api.model import start_model
from sublens.cli.options import with_shared_flags
from sublens.common.options import Options
from sublens.protocol.highlights import STRIP, unspoken_in
from sublens.protocol.mentions import first_of_each_stem, is_function_word, mentions_in, stem_of
from sublens.protocol.turns import RecordedTurn

_CHATS = json.loads(Path(__file__).with_name("data").joinpath("unnamed-subjects.json").read_bytes())["chats"]


@with_shared_flags
def benchmark(options: Options, tokens: int = 60, seed: int = 0) -> None:
    model = start_model(options, build=False)
    subjects = [set(map(stem_of, words.split())) for words, _ in _CHATS]
    turns = [
        _before_naming(model.chat(message, max_tokens=tokens, seed=seed).recorded, words.split())
        for words, message in _CHATS
    ]
    rankings = {
        "against the background": [[found.word for found in unspoken_in(turn)] for turn in turns],
        "by peak probability": list(map(_by_peak, turns)),
    }
    for name, ranked in rankings.items():
        strips = [set(map(stem_of, words[:STRIP])) for words in ranked]
        hits = sum(bool(strip & subject) for strip, subject in zip(strips, subjects, strict=True))
        ((commonest, count),) = Counter(stem for strip in strips for stem in strip).most_common(1)
        print(
            f"{name}: the subject is in {hits} of {len(turns)} strips, and the commonest word, {commonest}, in {count}"
        )


def _before_naming(turn: RecordedTurn, words: list[str]) -> RecordedTurn:
    ends = [step for step, frame in enumerate(turn.frames) if frame.tok or set(frame.out or "") & set(".!?\n")]
    cuts = (replace(turn, frames=turn.frames[: end + 1]) for end in [*ends, len(turn.frames)])
    *_, last = takewhile(lambda cut: not any(map(mentions_in(cut).holds, words)), cuts)
    return last


def _by_peak(turn: RecordedTurn) -> list[str]:
    thoughts = (thought for frame in turn.frames if not frame.template for thought in frame.thoughts)
    words, mentions = (thought.w for thought in sorted(thoughts, key=lambda one: -one.p)), mentions_in(turn)
    return first_of_each_stem(word for word in words if not is_function_word(word) and not mentions.holds(word))


if __name__ == "__main__":
    typer.run(benchmark)
