"""Records the demos again with the default CPU model: `python demo/record.py [NAME ...]`.

Decoding is greedy and no file is changed afterwards. web/sources/demos.js lists them for the page.
"""

import sys
from collections.abc import Callable
from pathlib import Path

from sublens.api import Session, load
from sublens.model.device import MEDIUM_MODEL
from sublens.protocol.record import LensName

LENSES: tuple[LensName, ...] = ("main", "logit")


def first_look(session: Session) -> None:
    """Records the demo that a visitor sees first. Its first word already brings up one that is never said."""
    watch = ["Christmas", "Hamlet", "Paris"]
    for question in (
        "Santa brings presents in which month?",
        "Who wrote the play about the Prince of Denmark?",
        "What language is spoken where the Eiffel Tower stands?",
    ):
        turn = session.chat(f"{question} Answer with one word.", temperature=0, seed=0, grid=True, watch=watch)
        turn.why()


def explaining(session: Session) -> None:
    """Records why the model gave an answer that it reaches by way of a city that the prompt never names."""
    question = "What language is spoken in the city with the Kremlin? Answer with one word."
    session.chat(question, temperature=0, seed=0, grid=True, watch=["Moscow"]).why()


def swapping(session: Session) -> None:
    """Records a swap of a country that the prompt never names."""
    prompt = "Fact: The capital of the country where the Louvre stands is the city of"
    clean = session.read(prompt, max_tokens=2, temperature=0, seed=0, grid=True, watch=["France", "Italy"])
    edited = clean.swap("France", "Italy")
    edited.effect("Rome", "Paris")
    edited.sweep("Rome")


def asking(session: Session) -> None:
    """Records a phrase and its foil, with what the grid, the paths and the terrain show of them under two lenses."""
    prompt = "Fact: The kiwi bird lives in a country whose capital is"
    turn = session.read(prompt, max_tokens=2, temperature=0, seed=0, grid=True, watch=["New Zealand", "South Africa"])
    for lens in LENSES:
        turn.watch(lens=lens)
        turn.watch(lens=lens, layers="all")
        turn.grid(lens=lens)
        turn.grid(lens=lens, layers="all")
    session.add_terrain()


DEMOS: dict[str, Callable[[Session], None]] = {"unsaid": first_look, "why": explaining, "swap": swapping, "ask": asking}

if __name__ == "__main__":
    model = load(MEDIUM_MODEL, compile=False)
    for name in sys.argv[1:] or DEMOS:
        session = model.session()
        DEMOS[name](session)
        session.save(Path(__file__).with_name(f"{name}.json"), overwrite=True)
        print(*session.turns, sep="\n")
