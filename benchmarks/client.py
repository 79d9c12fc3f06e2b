"""Starts a real server, and times its turns where a user's program would: at the WebSocket."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import psutil
from websockets.sync.client import ClientConnection, connect

from benchmarks.workload import PeakMemory
from sublens.common.options import Options


@dataclass(frozen=True)
class Turn:
    first_frame_s: float
    reading: float
    """Tokens a second, from Send to the last reading frame."""
    reply: float
    """Tokens a second, from there to the last frame."""
    name: str
    done: dict[str, Any]
    frames: list[dict[str, Any]]


@dataclass(frozen=True)
class Served:
    socket: ClientConnection
    address: str
    model: str
    memory: PeakMemory
    start_s: float
    """From the command to `hello`."""
    ready_s: float
    """From the command to the end of any tuning."""

    def turn(self, *texts: str, max_tokens: int, seed: int = 0, **fields: Any) -> Turn:
        messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]
        request = {"type": "chat", "messages": messages or None, "max_tokens": max_tokens, "seed": seed} | fields
        sent = time.perf_counter()
        self.socket.send(json.dumps(request))
        stamps: dict[str, list[float]] = {"reading": [], "thinking": []}
        frames = []
        while (event := _receive(self.socket))["type"] != "done":
            if event["type"] == "user":
                name = event["turn"]
            elif event["type"] == "frame":
                stamps[event["phase"]].append(time.perf_counter() - sent)
                frames.append(event)
        read, said = stamps.values()
        return Turn(
            read[0], len(read) / read[-1], len(said) / (said[-1] - read[-1]) if said else 0, name, event, frames
        )

    def turns_at_once(self, requests: list[dict[str, Any]]) -> list[Turn]:
        """Sends each request on a socket of its own, all at the same moment."""

        def chat(fields: dict[str, Any]) -> Turn:
            with connect(self.address, ping_timeout=None) as socket:
                return replace(self, socket=socket).turn(**fields)

        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(chat, requests))

    def seconds_to_answer(self, kind: str, turn: Turn, **fields: Any) -> float:
        sent = time.perf_counter()
        self.socket.send(json.dumps({"type": kind, "turn": turn.name} | fields))
        while _receive(self.socket)["type"] != "answered":
            pass
        return time.perf_counter() - sent


@contextmanager
def served(options: Options, checkout: Path = Path(__file__).parents[1]) -> Iterator[Served]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "sublens", "serve", "--port", "0", *flags_of(options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=checkout) as server:
        assert server.stdout is not None
        try:
            address = server.stdout.readline().split()[3].replace("http", "ws")
            with (
                PeakMemory(psutil.Process(server.pid)) as memory,
                connect(f"{address}/ws", ping_timeout=None) as socket,
            ):
                while (hello := _receive(socket))["type"] != "hello":
                    pass
                start_s = time.perf_counter() - started
                while _receive(socket)["tuning"]:
                    pass
                yield Served(socket, f"{address}/ws", hello["model"], memory, start_s, time.perf_counter() - started)
        finally:
            server.terminate()


def _receive(socket: ClientConnection) -> dict[str, Any]:
    event = json.loads(socket.recv())
    if event["type"] == "error":
        raise RuntimeError(event["message"])
    return event


def flags_of(options: Options) -> Iterator[str]:
    for name, value in asdict(options).items():
        if value != getattr(Options, name):
            flag = name.replace("_", "-")
            yield f"--{flag}" if value is True else f"--no-{flag}" if value is False else f"--{flag}={value}"
