"""Records the demos again with the default CPU model: `python demo/record.py`.

Decoding is greedy and nothing is edited afterwards. web/sources/demos.js lists the files for the page.
"""

import time
from pathlib import Path

from sublens.instrument import Instrument
from sublens.options import Options
from sublens.session.events import Done, Message, User
from sublens.session.files import write_session
from sublens.session.record import Record
from sublens.session.requests import Chat
from sublens.startup import start

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

DEMOS = {
    "unsaid": ["What language is spoken where the Eiffel Tower stands?", "Is the animal that spins webs an insect?"],
    "rome": ["What currency do people use in the city with the Colosseum?"],
    "hamlet": ["Who wrote the play about the Prince of Denmark?"],
}


def record(instrument: Instrument, questions: list[str]) -> list[Record]:
    events: list[Record] = [instrument.hello]
    messages: list[Message] = []
    parent = None
    for question in questions:
        messages.append(Message(role="user", content=question))
        for event in instrument.stream(Chat(messages=list(messages), temperature=0, seed=0, parent=parent)):
            events.append(event)
            if isinstance(event, User):
                parent = event.turn
            elif isinstance(event, Done):
                messages.append(Message(role="assistant", content=event.text))
                print(f"{question} -> {event.text}")
    return events


if __name__ == "__main__":
    instrument = start(Options(model=MODEL))
    while instrument.readiness().tuning:  # The recordings should carry the speeds of a warm server.
        time.sleep(1)
    for name, questions in DEMOS.items():
        write_session(record(instrument, questions), Path(__file__).with_name(f"{name}.json"))
