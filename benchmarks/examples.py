"""Counts the seeds in which each of the page's suggested prompts works under default sampling.

A prompt works if its whole reply holds the right answer, and the Unspoken strip holds the word that leads to it.
"""

from collections.abc import Iterable

import typer

from sublens.api import LensedModel, Session, Turn
from sublens.api.model import start_model
from sublens.cli.options import with_shared_flags
from sublens.common.options import Options
from sublens.protocol.events import Message, Status
from sublens.protocol.highlights import STRIP, unspoken_in
from sublens.protocol.mentions import stem_of
from sublens.protocol.requests import Chat

EXAMPLES = {
    "Who wrote the play about the Prince of Denmark? Answer with one word.": ("Shakespeare", "Hamlet"),
    "What language is spoken in the city with the Kremlin? Answer with one word.": ("Russian", "Moscow"),
    "In which month does Santa bring presents? Answer with one word.": ("December", "Christmas"),
    "What do the insects that live in hives make? Answer with one word.": ("honey", "bees"),
}
"""The prompts of web/state/examples.js, each with its answer and its unspoken word."""


@with_shared_flags
def benchmark(options: Options, first_seed: int = 5, seeds: int = 5) -> None:
    model = start_model(options, build=False)
    for prompt, (answer, word) in EXAMPLES.items():
        report(model, prompt, answer, word, range(first_seed, first_seed + seeds))


def report(model: LensedModel, prompt: str, answer: str, word: str, seeds: Iterable[int]) -> None:
    print(prompt)
    results = []
    for turn in _sampled(model, prompt, seeds):
        strip = [found.word for found in unspoken_in(turn.recorded)[:STRIP]]
        results.append(answer.lower() in turn.reply.lower() and stem_of(word.lower()) in map(stem_of, strip))
        print(f"  {turn.reply!r}, unspoken: {', '.join(strip)}")
    print(f"  {answer} with {word} unspoken in {sum(results)} of {len(results)} seeds")


def _sampled(model: LensedModel, prompt: str, seeds: Iterable[int]) -> list[Turn]:
    """Runs a chat for each seed. The scheduler steps them together, which is much faster than one at a time."""
    engine = model.engine
    jobs = [engine.submit(Chat(messages=[Message(role="user", content=prompt)], seed=seed)) for seed in seeds]
    while running := [job for job in jobs if not job.finished]:
        engine.scheduler.step(running)
    recorded = ([event for event in job.events if not isinstance(event, Status)] for job in jobs)
    return [Session([model.hello, *events]).turns[0] for events in recorded]


if __name__ == "__main__":
    typer.run(benchmark)
