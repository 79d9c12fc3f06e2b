"""Measures phrases and decompositions through the Python interface: how right they are, and how long they take."""

import json
import random
import time
from pathlib import Path
from statistics import mean, median

import pandas
import typer

import sublens
from sublens.api.model import LensedModel, start_model
from sublens.cli.options import with_shared_flags
from sublens.common.options import Options

_CASES = json.loads(Path(__file__).with_name("data").joinpath("phrases.json").read_bytes())
_PLANTED = [
    "spider",
    "music",
    "winter",
    "copper",
    "doctor",
    "ocean",
    "bread",
    "anger",
    "castle",
    "engine",
    "tiger",
    "poem",
    "money",
    "garden",
    "virus",
]

app = typer.Typer()


@app.command()
@with_shared_flags
def watching(options: Options) -> None:
    """Asks whether the right phrase has the highest score, as a mean over the shown layers of the band."""
    model = start_model(options, build=False)
    layers = sorted(set(model.hello.layers) & set(model.hello.band or []))
    turn, seconds = model.read("The weather is fine."), []
    for phrase in ("wind turbine", "Lake Victoria", "double bass", "Ada Lovelace", "tidal wave"):
        started = time.perf_counter()
        turn.watch(phrase)
        seconds.append(time.perf_counter() - started)
    print(f"A new phrase takes {median(seconds):.2f} s, and the first took {seconds[0]:.2f} s.")
    for kind in ("english", "numbers", "other scripts"):
        phrases = [phrase for phrase, _, _ in _CASES[kind]]
        starts = {phrase: phrase.split()[0] if " " in phrase else phrase[0] for phrase in phrases}
        grouped = [phrase for phrase in phrases if [*starts.values()].count(starts[phrase]) > 1]
        for place in ("implied", "about to be said"):
            scores = {
                phrase: _scores(model, clue if place == "implied" else clue + lead, phrases, layers)
                for phrase, clue, lead in _CASES[kind]
            }
            in_group = sum(
                scores[phrase][[other for other in phrases if starts[other] == starts[phrase]]].idxmax() == phrase
                for phrase in grouped
            )
            in_all = sum(scores[phrase].idxmax() == phrase for phrase in phrases)
            print(f"{kind}, {place}: first of those that start alike {in_group}/{len(grouped)}, ", end="")
            print(f"first of all {in_all}/{len(phrases)}")


def _scores(model: LensedModel, text: str, phrases: list[str], layers: list[int]) -> "pandas.Series[float]":
    return model.read(text, readout=False).watch(phrases, at=-1, layers=layers).groupby("word").score.mean()


@app.command()
@with_shared_flags
def swapping(options: Options, controls: int = 3) -> None:
    """Swaps each place for the next two, where the model gives its answer unedited."""
    model, swapped, by_chance = start_model(options, build=False), [], []
    for question, answers in _CASES["swaps"]:
        places = list(answers)
        for index, place in enumerate(places):
            text = question.format(place)
            if not _says(model.read(text, max_tokens=5, temperature=0, readout=False).reply, answers[place]):
                continue
            for other in (places * 2)[index + 1 : index + 3]:
                edited = model.read(text, max_tokens=5, temperature=0, readout=False, edits=sublens.swap(place, other))
                swapped.append(_says(edited.reply, answers[other]))
                # A control counts as giving the answer if its likeliest token so much as starts it.
                tops = edited.questions.effect([], edited.prompt_end, controls).controls
                by_chance += [f"␣{answers[other]}".startswith(top[0][0]) for top in tops]
    print(f"The swap gives the other's whole answer in {sum(swapped)} of {len(swapped)} trials, ", end="")
    print(f"and a random edit of equal norm starts it in {sum(by_chance)} of {len(by_chance)}.")


def _says(reply: str, answer: str) -> bool:
    return reply.strip().lower().startswith(answer.lower())


@app.command()
@with_shared_flags
def decomposing(options: Options) -> None:
    """Decomposes sums of five planted words, and the states of a sentence."""
    model, chance = start_model(options, build=False), random.Random(0)
    turn = model.read("The committee met on Tuesday to discuss the harbour, and agreed to raise its fees.")
    layers, recovered, seconds, shares = sorted(set(model.hello.layers) & set(model.hello.band or [])), [], [], []
    for layer in layers:
        for pos in (4, 8, -1):
            started = time.perf_counter()
            shares.append(turn.decompose(pos, layer)[["explained", "random"]].to_numpy()[0])
            seconds.append(time.perf_counter() - started)
            words = chance.sample(_PLANTED, 5)
            planted = sum(chance.uniform(1, 3) * model.direction(word, layer) for word in words)
            found = model.decompose(planted, layer, k=5).word.str.lower()  # type: ignore[arg-type]
            recovered += [word in set(found) for word in words]
    explained, by_chance = map(mean, zip(*shares, strict=True))
    print(f"{sum(recovered)} of {len(recovered)} planted words are recovered.")
    print(f"Ten words explain {explained:.1%} of a state, and ten of a random dictionary {by_chance:.1%}.")
    print(f"A cell takes {median(seconds):.2f} s, and at most {max(seconds):.2f} s.")


if __name__ == "__main__":
    app()
