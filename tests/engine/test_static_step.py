"""The step and its readout as a CUDA graph needs them, on fake CUDA tensors and on a stand-in for capture."""

import ctypes
import gc
import multiprocessing
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sublens.api.startup import equip, load
from sublens.common.errors import SublensError
from sublens.common.progress import ignore_progress
from sublens.engine.runner import Row
from sublens.engine.sequence import Sequence
from sublens.engine.topk import WordFilters
from sublens.engine.turn import RunningTurn
from sublens.lens.readout import Readout
from sublens.lens.resolve import resolve_lens
from sublens.model import cache
from sublens.protocol.requests import Chat
from tests.support.accelerator import accelerator
from tests.support.engines import tiny_engine, tiny_options
from tests.support.turns import assert_same_frames, chat, frames, run, run_together

FAMILIES = ["llama", "qwen3_5_text"]
EDITS = [{"op": "swap", "word": "France", "to": "China"}, {"op": "ablate", "word": "Paris", "from_pos": 20}]
EVERYTHING = chat("The capital of France", max_tokens=24, interventions=EDITS, watch=["Rome", "water"], grid=True)


# torch's build for the CPU has no device guard for CUDA, and even indexing a fake tensor asks for one.
GUARD = """
#include <c10/core/impl/DeviceGuardImplInterface.h>
static c10::impl::NoOpDeviceGuardImpl<c10::DeviceType::CUDA> guard;
extern "C" void lend() { c10::impl::registerDeviceGuard(c10::DeviceType::CUDA, &guard); }
"""


@pytest.fixture(scope="module")
def fake_cuda_process(tmp_path_factory):
    """A process of its own, since fake tensors and that guard leave traces in torch that can crash later tests."""
    library = None
    if not torch.backends.cuda.is_built():
        if not shutil.which("g++"):
            pytest.skip("fake CUDA tensors need torch's CUDA build or a C++ compiler")
        home, library = Path(torch.__file__).parent, tmp_path_factory.mktemp("guard") / "guard.so"
        flags = ["-std=c++20", "-shared", "-fPIC", f"-I{home / 'include'}", f"-L{home / 'lib'}", "-o", library]
        subprocess.run(["g++", "-x", "c++", "-", *flags, "-lc10"], input=GUARD, text=True, check=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), prepare_process, [library]) as process:
        yield process


def prepare_process(library):
    gc.disable()  # Collecting a finished trace can crash torch, as it frees its weak references to fake storages.
    if library:
        ctypes.CDLL(str(library)).lend()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_step_and_its_readout_trace_whole_on_fake_cuda_tensors(family, tiny_folder, fake_cuda_process):
    fake_cuda_process.submit(check_trace, tiny_options(tiny_folder(family), dtype="bfloat16")).result()


def check_trace(options):
    engine = equip(load(options, ignore_progress, upcasting=False), options)
    model, runner, cuda = engine.model, engine.runner, torch.device("cuda", 0)
    lens, turn = resolve_lens(options.lens, model), RunningTurn(engine, Chat(**EVERYTHING), None)
    assert runner.can_batch

    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():

        def on_card(tensor):
            return torch.empty(tensor.shape, dtype=tensor.dtype, device=cuda)

        for module in model.network.modules():
            for held in (module._parameters, module._buffers):
                held.update({name: on_card(tensor) for name, tensor in held.items() if tensor is not None})
        model.device = cuda
        engine.readout = Readout(model, lens, engine.hello.layers)
        vars(turn._topk)["filters"] = filters = WordFilters(model, engine.vocabulary)
        filters["english"], filters["tokens"]
        background = turn._topk.background
        vars(turn._topk)["background"] = background._replace(
            mean=on_card(background.mean), spread=on_card(background.spread)
        )
        for held in map(vars, (turn._topk.watchlist, engine.unembedding)):
            held.update({name: on_card(tensor) for name, tensor in held.items() if isinstance(tensor, torch.Tensor)})
        for one in turn._stack.tensors:
            vars(one).update(directions=[*map(on_card, one.directions)], reads=[*map(on_card, one.reads)])

        def traced(length):
            sequence = Sequence(model, turn._stack)
            sequence.cache.reserve(40), sequence.clean.cache.reserve(40)
            runner.step.__wrapped__(runner, [Row(sequence, [5] * length, [0])])
            rows = [Row(sequence.clean, [7], [0]), Row(sequence, [7], [0])]

            def token(ids, positions, draw):
                (outputs,) = runner.static_step(rows, ids, positions)
                return turn.read_out(outputs[1], draw)

            ids, positions = (torch.empty(2, 1, dtype=torch.long, device=cuda) for _ in range(2))
            return make_fx(token)(ids, positions, torch.empty(1, device=cuda))

        short, long = traced(3), traced(30)

    assert short.code == long.code
    calls = [node for node in short.graph.nodes if node.op == "call_function"]
    assert sum(node.target in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default) for node in calls) > 28
    values = [value for node in calls for value in tree_leaves(node.meta.get("val")) if value is not None]
    assert {value.device for value in values if value.ndim} == {cuda}
    assert not any("lift_fresh" in str(node.target) or "scalar_dense" in str(node.target) for node in calls)


class Graph(TorchDispatchMode):
    """Stands in for a CUDA graph: it repeats the captured operations on the same memory, with the same numbers."""

    captured = replayed = 0

    def __init__(self):
        super().__init__()
        self.operations, self.is_fresh = [], True
        Graph.captured += 1

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert not any(word in str(operation) for word in ("item", "scalar_dense", "nonzero")), operation
        result = operation(*args, **kwargs or {})
        if "empty" not in str(operation):
            self.operations.append((operation, args, kwargs or {}, result))
        return result

    def replay(self):
        Graph.replayed += 1
        with torch._C.DisableTorchFunction():
            # Capturing has run them once, which real capture does not.
            for operation, args, kwargs, result in [] if self.is_fresh else self.operations:
                for old, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True):
                    if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)
        self.is_fresh = False


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph: graph)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(cache, "_SPARE_ON_ACCELERATOR", 10)
    Graph.captured = Graph.replayed = 0
    with accelerator("cuda"):
        yield


@pytest.mark.parametrize("family", [*FAMILIES, "gemma2"])
def test_replayed_steps_give_the_plain_paths_frames_past_their_buffers_and_beside_others(family, tiny_folder, card):
    options = {"device": "cuda", "dtype": "float32"}
    graphed, plain = (tiny_engine(tiny_folder(family), cuda_graph=flag, **options) for flag in (True, False))
    graphed.format.stop_ids = plain.format.stop_ids = set()
    requests = [chat("Rivers", max_tokens=30, top_p=1), EVERYTHING | {"watch": None, "grid": False}]
    expected = [run(plain, request) for request in requests]
    for found in ([run(graphed, request) for request in requests], run_together(graphed, requests)):
        for events, alone in zip(found, expected, strict=True):
            assert_same_frames(events, alone)
    assert Graph.replayed > 5 * Graph.captured > 0


def test_a_token_takes_one_copy_to_the_host(tiny_folder, card):
    copies = []

    class Copies(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            names = ("cpu", "item", "tolist", "__bool__", "__int__", "__float__", "__index__")
            if function.__name__ in names and args[0].is_cuda:
                copies.append(function.__name__)
            return function(*args, **kwargs or {})

    def count(max_tokens):
        copies.clear()
        with Copies():
            assert len(frames(run(engine, EVERYTHING | {"max_tokens": max_tokens}), "thinking")) == max_tokens
        return len(copies)

    engine = tiny_engine(tiny_folder(), device="cuda")
    engine.format.stop_ids = set()
    count(1)
    assert count(15) - count(5) == 10


def test_graphs_are_refused_off_a_single_card(tiny_folder):
    with pytest.raises(SublensError, match="one NVIDIA card"):
        tiny_engine(tiny_folder(), cuda_graph=True)
