"""Times replies through the OpenAI endpoint, with and without `--record`, beside the same replies on the socket.

python -m benchmarks.endpoint [the flags of `sublens serve`]

Two servers run, of which one records, and the contenders take turns. Each figure is the median over the rounds of the
tokens in all replies over the time from the first Send to the last reply's end, so it includes reading the prompt.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

import openai
import typer
from websockets.sync.client import connect

from benchmarks.client import Served, flags_of, served
from benchmarks.workload import ROUNDS, STORY, show
from sublens.cli.options import with_shared_flags
from sublens.common.options import Options

CLIENTS = 8


def _message(number: int) -> str:
    return f"{STORY} Make it story number {number}."


def on_socket(server: Served, tokens: int, clients: int) -> int:
    messages = ([{"role": "user", "content": _message(number)}] for number in range(clients))
    turns = server.turns_at_once([{"messages": each, "max_tokens": tokens, "temperature": 0} for each in messages])
    return sum(turn.done["timings"]["reply_tokens"] for turn in turns)


def on_endpoint(client: openai.OpenAI, model: str, tokens: int, clients: int) -> int:
    def reply(number: int) -> int:
        *_, last = client.chat.completions.create(
            model=model,
            messages=[{"role": "user", "content": _message(number)}],
            max_tokens=tokens,
            temperature=0,
            stream=True,
            stream_options={"include_usage": True},
        )
        assert last.usage is not None
        return last.usage.completion_tokens

    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(reply, range(clients)))


def _client_of(socket_address: str) -> openai.OpenAI:
    return openai.OpenAI(base_url=socket_address.replace("ws:", "http:").replace("/ws", "/v1"), api_key="any")


@contextmanager
def _recording(options: Options) -> Iterator[str]:
    """Starts a server that records, and gives its socket's address once it has finished tuning."""
    command = [sys.executable, "-m", "sublens", "serve", "--port", "0", *flags_of(options), "--record"]
    with TemporaryDirectory() as folder, subprocess.Popen([*command, folder], stdout=subprocess.PIPE) as server:
        assert server.stdout is not None
        try:
            address = server.stdout.readline().decode().split()[3].replace("http", "ws") + "/ws"
            with connect(address, ping_timeout=None) as socket:
                while json.loads(socket.recv()).get("tuning") is not False:
                    pass
            yield address
        finally:
            server.terminate()


@with_shared_flags
def benchmark(options: Options, tokens: int = 64, rounds: int = ROUNDS) -> None:
    with served(options) as plain, _recording(options) as recording:
        contenders: dict[str, Callable[[int, int], int]] = {
            "Socket": partial(on_socket, plain),
            "Endpoint": partial(on_endpoint, _client_of(plain.address), plain.model),
            "Endpoint with --record": partial(on_endpoint, _client_of(recording), plain.model),
        }
        for run in contenders.values():
            run(2, 2)
        speeds: dict[tuple[str, int], list[float]] = {}
        for _ in range(rounds):
            for clients in (1, CLIENTS):
                for name, run in contenders.items():
                    started = time.perf_counter()
                    speeds.setdefault((name, clients), []).append(
                        run(tokens, clients) / (time.perf_counter() - started)
                    )

    show([("", "tokens/s", "against the socket", f"tokens/s, {CLIENTS} clients", "against one client")])
    for name in contenders:
        one, many, socket = (median(speeds[key]) for key in ((name, 1), (name, CLIENTS), ("Socket", 1)))
        show([(name, f"{one:.1f}", f"{one / socket:.2f}x", f"{many:.1f}", f"{many / one:.2f}x")])


if __name__ == "__main__":
    typer.run(benchmark)
