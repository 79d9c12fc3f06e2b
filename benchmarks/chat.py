"""Prints Sublens's speed beside its baselines, as ratios from one run.

python -m benchmarks.chat [the flags of `sublens serve`] [--short]
"""

import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from timeit import timeit
from typing import Annotated, Any

import torch
import transformers
import typer

from benchmarks.baselines import measure_baseline
from benchmarks.client import Served, served
from benchmarks.workload import ROUNDS, STORY, Row, Speeds, message_of, show
from sublens.cli.options import with_shared_flags
from sublens.common.options import Options
from sublens.model.device import choose_defaults, choose_device, choose_dtype
from sublens.model.loading import load_model


@with_shared_flags
def benchmark(
    options: Options,
    short: Annotated[bool, typer.Option(help="Only reply, reading and memory, for large models.")] = False,
    read_tokens: Annotated[int, typer.Option(min=1, help="Length of the message that is read.")] = 500,
    reply_tokens: Annotated[int, typer.Option(min=1, help="Length of each of our replies.")] = 120,
) -> None:
    device = choose_device(options.device)
    arithmetic = choose_dtype(options.dtype, device)
    options = replace(options, model=options.model or choose_defaults(options.device, options.dtype).model)
    dtype = str(arithmetic).removeprefix("torch.")
    with served(options) as first:  # Downloads, fits and compiles, if that has not been done.
        print(f"First start: chat after {first.start_s:.0f} s, tuned after {first.ready_s:.0f} s\n")
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model, revision=options.revision)

    print(f"| {options.model} on {device.type} | measured | ratio |\n|---|---|---|")
    plain = _apart(options, dtype, read_tokens)
    half = plain if dtype == "bfloat16" else _apart(options, "bfloat16", 0)
    with served(options) as server:
        ours = _speeds(server, tokenizer, read_tokens, reply_tokens)
        show(_headline_rows(ours, plain, half, dtype))
        if device.type == "cpu":
            show([_bandwidth_row(server, options, reply_tokens)])
        if not short:
            show(_conversation_rows(server, tokenizer, reply_tokens))
            show(_starting_rows(server))
        show(_sharing_rows(server, reply_tokens))  # Last, so that the memory above is that of a lone user.
    if options.compile and device.type == "cpu":
        with served(replace(options, compile=False)) as server:
            speed = _reply_speed(server, reply_tokens)
            show([("reply with no C++ compiler", f"{speed:.1f} tokens/s", f"{speed / plain.reply:.1f}x")])


def _apart(options: Options, dtype: str, read_tokens: int) -> Speeds:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure_baseline, options, dtype, read_tokens).result()


def _reply_speed(server: Served, reply_tokens: int, *history: str) -> float:
    turns = [server.turn(*history, STORY, max_tokens=reply_tokens, seed=seed) for seed in range(ROUNDS)]
    return statistics.median(turn.reply for turn in turns)


def _speeds(server: Served, tokenizer: Any, read_tokens: int, reply_tokens: int) -> Speeds:
    reply = _reply_speed(server, reply_tokens)
    reading = server.turn(message_of(read_tokens, tokenizer), max_tokens=0).reading
    return Speeds(reply, reading, server.memory.peak)


def _headline_rows(ours: Speeds, plain: Speeds, half: Speeds, dtype: str) -> Iterator[Row]:
    assert ours.reading and plain.reading and half.generate
    replies = {f"plain loop in {dtype}": plain.reply, "plain loop in bfloat16": half.reply}
    yield "reply", f"{ours.reply:.1f} tokens/s", ""
    for name, speed in (replies | {"`generate()` in bfloat16, no lens": half.generate}).items():
        yield f"... against {name}", f"{speed:.2f} tokens/s", f"{ours.reply / speed:.1f}x"
    yield "reading", f"{ours.reading:.1f} tokens/s", ""
    yield f"... against plain loop in {dtype}", f"{plain.reading:.2f} tokens/s", f"{ours.reading / plain.reading:.1f}x"
    memory = f"{ours.peak_bytes / 1e9:.2f} GB against {plain.peak_bytes / 1e9:.2f}"
    yield "peak memory of the process", memory, f"{ours.peak_bytes / plain.peak_bytes:.0%}"


def _bandwidth_row(server: Served, options: Options, reply_tokens: int) -> Row:
    """A token reads every weight once, and nine lens matrices. The two speeds are taken in turn, since both drift."""
    model = load_model(options.model, revision=options.revision, device="cpu")
    stored = {weight.data_ptr(): weight.nbytes for weight in model.network.parameters()}
    per_token, memory = sum(stored.values()) + 9 * 2 * model.d_model**2, torch.ones(2**28)
    rounds = [
        (
            per_token * server.turn(STORY, max_tokens=reply_tokens, seed=seed).reply,
            memory.nbytes / timeit(memory.sum, number=20) * 20,
        )
        for seed in range(ROUNDS)
    ]
    used, available = (statistics.median(column) for column in zip(*rounds, strict=True))
    return (
        "reply against memory bandwidth",
        f"{used / 1e9:.0f} of {available / 1e9:.0f} GB/s",
        f"{used / available:.0%}",
    )


def _sharing_rows(server: Served, reply_tokens: int) -> Iterator[Row]:
    """Counts reply tokens from Send to the last `done`, for eight chats at once and for the same one after another."""
    messages = [{"role": "user", "content": STORY}]
    requests: list[dict[str, Any]] = [{"messages": messages, "max_tokens": reply_tokens, "seed": n} for n in range(8)]
    started = time.perf_counter()
    alone = [server.turn(**request) for request in requests]
    alone_s, started = time.perf_counter() - started, time.perf_counter()
    together = server.turns_at_once(requests)
    together_s, tokens = time.perf_counter() - started, sum(turn.done["timings"]["reply_tokens"] for turn in together)
    speeds = f"{tokens / together_s:.0f} tokens/s against {tokens / alone_s:.0f}"
    yield "eight chats at once, against one after another", speeds, f"{alone_s / together_s:.1f}x"
    same = sum(ours.frames == lone.frames for ours, lone in zip(together, alone, strict=True))
    yield "... with every frame the same as alone", f"{same} of 8", ""


def _conversation_rows(server: Served, tokenizer: Any, reply_tokens: int) -> Iterator[Row]:
    texts: list[str] = []
    turns = []
    for seed in range(10):
        texts.append(message_of(20, tokenizer, seed))
        turns.append(server.turn(*texts, max_tokens=30, seed=seed))
        texts.append(turns[-1].done["text"])
    timings, history = turns[-1].done["timings"], turns[-1].frames[0]["pos"]
    yield "tenth turn: history computed again", f"{history - timings['reused_tokens']} of {history} tokens", ""
    yield "first frame, slowest of those ten turns", f"{max(turn.first_frame_s for turn in turns):.2f} s", ""

    long = message_of(2000, tokenizer)
    server.turn(long, max_tokens=0)
    yield "first frame after 2,000 tokens", f"{server.turn(long, 'Yes.', STORY, max_tokens=0).first_frame_s:.2f} s", ""
    far, near = _reply_speed(server, reply_tokens, long, "Yes."), _reply_speed(server, reply_tokens)
    yield "reply after 2,000 tokens", f"{far:.1f} tokens/s against {near:.1f}", f"{far / near:.0%}"

    longest = server.turn(message_of(4000, tokenizer, seed=1), max_tokens=0)
    yield "4,000-token message: first frame", f"{longest.first_frame_s:.2f} s", ""
    yield "... reading", f"{longest.reading:.1f} tokens/s", ""
    yield "... peak memory, with the earlier caches", f"{server.memory.peak / 1e9:.2f} GB", ""


def _starting_rows(server: Served) -> Iterator[Row]:
    yield "warm start to first chat", f"{server.start_s:.1f} s", ""
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "sublens", "--help"], check=True, capture_output=True)
    yield "`sublens --help`", f"{time.perf_counter() - started:.2f} s", ""


if __name__ == "__main__":
    typer.run(benchmark)
