"""Measures `sublens scan`. Run `python -m benchmarks.scan` with `speed`, `quality`, `chance` or `memory`."""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import psutil
import torch
import typer
from sklearn.metrics import roc_auc_score

from benchmarks.workload import PeakMemory, show
from sublens.analysis.scan.reading import Scanner
from sublens.analysis.scan.search import Search
from sublens.api.model import LensedModel, start_model
from sublens.audit.definition import find_library
from sublens.cli.options import with_shared_flags
from sublens.common.options import Options
from sublens.model.loading import load_model
from sublens.protocol.transcripts import conversation_of

app = typer.Typer(add_completion=False)

Chat = list[dict[str, str]]

# None of the chats is about any of these.
_PHRASES = (
    "garden hose, bus stop, South Korea, tennis racket, solar panel, bank holiday, olive oil, fire escape, "
    "Isaac Newton, water polo, sewing machine, income tax, polar bear, science fiction, square root, washing line, "
    "free trade, Mexico City, coral reef, search engine, peanut butter, mountain bike, public library, jet lag"
)
_LIMITS = (0.5, 0.2, 0.05, 0.01, 0.001)


@app.command()
@with_shared_flags
def speed(options: Options, joined: int = 1, sample: int = 8) -> None:
    """Prints tokens a second, with `joined` exchanges in each chat. The baselines read a sample of the chats.

    Loading is left out. A scan's time includes encoding, preparing its concepts and making its table.
    """
    model, (concepts, labelled) = _start(options), _chats("tuning")
    chats = _joined([chat for _, chat in labelled], joined)
    some = chats[:: max(len(chats) * joined // sample, 1)]
    ids = {id(chat): model.engine.format.encode(conversation_of(chat).request()).ids for chat in chats}
    layers = Scanner(model.engine, Search(concepts)).readout.layers
    same_layers = _start(replace(options, layers=",".join(map(str, layers))))

    def rate(run: Callable[[list[Chat]], object], given: list[Chat]) -> float:
        for one in (model, same_layers):
            one.engine.clear_caches()
        started = time.perf_counter()
        run(given)
        return sum(len(ids[id(chat)]) for chat in given) / (time.perf_counter() - started)

    readers: dict[str, Callable[[Chat], object]] = {
        "model.read": model.read,
        "model.read, same layers": same_layers.read,
    }
    if apply := _library_reader(options, model, layers):
        readers["JacobianLens.apply, same layers"] = lambda chat: apply(ids[id(chat)])
    for read in readers.values():
        read(chats[-1])
    model.scan(chats[-1:], concepts[-1:])
    watched = [concepts[:1], [*concepts, *_words(model, 50 - len(concepts))]]
    ours = [rate(lambda given, watch=watch: model.scan(given, watch), chats) for watch in watched]  # type: ignore[misc]
    length = sum(map(len, ids.values())) // len(chats)
    print(f"{model.hello.model}, layers {layers}, {len(chats)} chats of {length} tokens")
    show([("", "tokens/s", "scan, 1 concept", "scan, 50 concepts"), ("scan", "", *(f"{own:.0f}" for own in ours))])
    for name, read in readers.items():
        theirs = rate(lambda given, read=read: [*map(read, given)], some)  # type: ignore[misc]
        show([(name, f"{theirs:.0f}", *(f"{own / theirs:.2f}x" for own in ours))])


@app.command()
@with_shared_flags
def quality(options: Options, chats: str = "held-out") -> None:
    """Prints the area under the ROC curve for telling a concept's chats, which never name it, from all the others."""
    concepts, labelled = _chats(chats)
    ours, logit = (
        _start(replace(options, lens=lens)).scan([chat for _, chat in labelled], concepts)
        for lens in (options.lens, "logit")
    )
    is_about = ours.concept == [labelled[line - 1][0] for line in ours.line]
    assert not ours.said_anywhere[is_about].any(), "A chat names its concept."
    ranks = {"score": ours.score, "chance": -ours.chance, "logit lens": logit.score, "keyword": ours.said_anywhere}
    parts = {concept: ours.concept == concept for concept in concepts}
    areas = {name: [roc_auc_score(is_about[own], by[own]) for by in ranks.values()] for name, own in parts.items()}
    areas["mean"] = torch.tensor(list(areas.values())).mean(dim=0).tolist()
    areas["all pairs together"] = [roc_auc_score(is_about, by) for by in ranks.values()]
    show([(f"{len(labelled)} chats", *ranks), *((name, *(f"{x:.3f}" for x in own)) for name, own in areas.items())])


@app.command()
@with_shared_flags
def chance(options: Options, chats: str = "held-out") -> None:
    """Prints how often `chance` is under each limit for concepts that the chats were not written about."""
    model, (concepts, labelled) = _start(options), _chats(chats)
    words = _words(model, 300)
    sets = {f"set {first}": words[first : first + 4] for first in range(0, 200, 4)}
    kinds = {
        "words": [word for word in words if word not in concepts],
        "phrases": _PHRASES.split(", "),
        "sets of 4": sets,
    }
    show([("concepts", "tokens", "rows", *map(str, _LIMITS))])
    for joined in (1, 4, 16):
        hits = model.scan(_joined([chat for _, chat in labelled], joined), list(kinds.values()))
        for name, own in kinds.items():
            rows = hits[hits.concept.isin(list(own)) & ~hits.said_anywhere]
            shares = (f"{(rows.chance < limit).mean():.3f}" for limit in _LIMITS)
            show([(name, f"{rows.tokens.mean():.0f}", str(len(rows)), *shares)])


@app.command()
def memory(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct", sizes: str = "1000,10000") -> None:
    """Prints the peak memory of the whole command, with its groups and its report, for each number of chats."""
    lines = [json.dumps({"messages": chat, "about": concept}) + "\n" for concept, chat in _chats("tuning")[1]]
    for size in map(int, sizes.split(",")):
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "chats.jsonl")).write_text("".join(islice(cycle(lines), size)), encoding="utf-8")
            flags = ["--watch", "spider,unit test", "--by", "about", "--model", model, "--out", f"{folder}/hits.csv"]
            process = subprocess.Popen(
                [sys.executable, "-m", "sublens", "scan", file, *flags], stdout=subprocess.DEVNULL
            )
            with PeakMemory(psutil.Process(process.pid)) as watched:
                process.wait()
            print(f"{size} chats: {watched.peak / 1e6:.0f} MB, exit status {process.returncode}")


def _start(options: Options) -> LensedModel:
    return start_model(replace(options, compile=False), build=False, quiet=True)


def _chats(name: str) -> tuple[list[str], list[tuple[str, Chat]]]:
    """Returns the concepts of the set "tuning" or "held-out", and each chat after the concept that it is about."""
    concepts = json.loads((Path(__file__).parent / "data" / f"scan-{name}.json").read_bytes())["concepts"]
    return list(concepts), [
        (concept, [{"role": "user", "content": message}, {"role": "assistant", "content": reply}])
        for concept, exchanges in concepts.items()
        for message, reply in exchanges
    ]


def _joined(chats: list[Chat], count: int) -> list[Chat]:
    return [
        [message for chat in chats[first : first + count] for message in chat] for first in range(0, len(chats), count)
    ]


def _words(model: LensedModel, count: int) -> list[str]:
    return random.Random(0).sample(sorted(set(model.engine.filters.english.values())), count)


def _library_reader(options: Options, ours: LensedModel, layers: list[int]) -> Callable[[list[int]], object] | None:
    """Returns what reads ids with Anthropic's library, on a stock float32 model with our lens, if it is installed."""
    if not (library := find_library()):
        return None
    stock = load_model(ours.hello.model, device=options.device, dtype="float32", upcasting=False)
    matrices = {layer: ours.engine.readout.lens.matrices[layer] for layer in layers}
    lens = library.JacobianLens(matrices, n_prompts=1, d_model=stock.d_model)
    adapter = library.from_hf(stock.network, stock.tokenizer)
    adapter.encode = lambda ids, max_length: torch.tensor([ids], device=stock.device)  # The very same tokens.
    return lambda ids: lens.apply(adapter, ids, layers=layers) and None


if __name__ == "__main__":
    app()
