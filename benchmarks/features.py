"""Times the questions about a written conversation in Python, at the socket and in the shell, on two sizes.

python -m benchmarks.features [the flags of `sublens serve`]
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import typer

import sublens
from benchmarks.client import Served, flags_of, served
from benchmarks.workload import message_of, show
from sublens.api.model import LensedModel, start_model
from sublens.cli.options import with_shared_flags
from sublens.common.options import Options

_SIZES = {12: ("Lake Baikal", "fishing boat"), 300: ("salt mine", "Cape Horn")}
"""For each number of tokens in the message, two phrases that are new to the model's cache."""
_REPLY = "That sounds like a long journey."

Messages = list[dict[str, str]]
Times = Iterator[tuple[str, float]]


@with_shared_flags
def benchmark(options: Options) -> None:
    options = replace(options, compile=False)
    model = start_model(options, build=False, quiet=True)
    texts = {size: message_of(size, model.engine.model.tokenizer, seed=size) for size in _SIZES}
    chats = {
        size: [{"role": "user", "content": text}, {"role": "assistant", "content": _REPLY}]
        for size, text in texts.items()
    }
    layer = model.hello.layers[-3]
    with served(options) as server, tempfile.TemporaryDirectory() as folder:
        columns = {}
        for size, chat in chats.items():
            columns[f"Python, {size}"] = dict(_in_python(model, chat, _SIZES[size], layer, Path(folder)))
            columns[f"socket, {size}"] = dict(_at_socket(server, chat, _SIZES[size], layer))
            columns[f"shell, {size}"] = dict(_in_shell(options, chat, _SIZES[size][0], Path(folder)))
    names = dict.fromkeys(name for column in columns.values() for name in column)
    show([(f"{model.hello.model}, seconds", *columns)])
    show((name, *(f"{own[name]:.2f}" if name in own else "" for own in columns.values())) for name in names)


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _in_python(model: LensedModel, chat: Messages, phrases: tuple[str, str], layer: int, folder: Path) -> Times:
    session = model.session()
    model.read("Ready").tokens()  # The first table imports pandas.
    yield "read", _seconds(lambda: session.read(chat))
    turn = session.turns[0]
    yield "unspoken", _seconds(turn.unspoken)
    yield "why, estimates", _seconds(lambda: turn.why(removals=0))
    yield "why, with removals", _seconds(turn.why)
    yield "the first phrase", _seconds(lambda: turn.watch(phrases[0]))
    yield "another phrase", _seconds(lambda: turn.watch(phrases[1]))
    yield "decompose", _seconds(lambda: turn.decompose(-4, layer))
    yield "complete", _seconds(lambda: turn.complete("new", -4, layer))
    yield "swap of phrases", _seconds(lambda: turn.swap(*phrases))
    yield "diff", _seconds(lambda: sublens.diff(*session.turns))
    yield "figure", _seconds(lambda: session.save(folder / "figure.pdf"))


def _at_socket(server: Served, chat: Messages, phrases: tuple[str, str], layer: int) -> Times:
    def read(**fields: Any) -> Any:
        return server.turn(messages=chat, written="read", max_tokens=0, **fields)

    started = time.perf_counter()
    turn = read()
    yield "read", time.perf_counter() - started
    ask = partial(server.seconds_to_answer, turn=turn)
    cell: dict[str, Any] = {"pos": len(turn.frames) - 4, "layer": layer}
    yield "why, estimates", ask("why", removals=0)
    yield "why, with removals", ask("why")
    yield "the first phrase", ask("watch", words=[phrases[0]])
    yield "another phrase", ask("watch", words=[phrases[1]])
    yield "decompose", ask("decompose", **cell)
    yield "complete", ask("complete", word="new", **cell)
    yield (
        "swap of phrases",
        _seconds(lambda: read(interventions=[{"op": "swap", "word": phrases[0], "to": phrases[1]}])),
    )


def _in_shell(options: Options, chat: Messages, phrase: str, folder: Path) -> Times:
    """Times whole commands, which start Python and load the model."""

    def command(*arguments: object) -> float:
        line = [sys.executable, "-m", "sublens", *map(str, arguments)]
        return _seconds(lambda: subprocess.run(line, check=True, capture_output=True))

    (file := folder / "chat.json").write_text(json.dumps(chat))
    yield "read", command("run", file, "--out", folder / "session.json", *flags_of(options))
    yield "the first phrase", command("run", file, "--watch", phrase, *flags_of(options))
    yield "figure", command("export", folder / "session.json", "--out", folder / "figure.pdf")


if __name__ == "__main__":
    typer.run(benchmark)
