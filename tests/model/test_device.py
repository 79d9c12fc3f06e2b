import re
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch
from transformers import core_model_loading

from sublens.common.errors import SublensError
from sublens.model import device
from sublens.model.device import LARGE_MODEL, MEDIUM_MODEL, SMALL_MODEL, choose_defaults, choose_device, place_weights
from sublens.model.loading import load_model


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def equip(
        gpus=(),
        mps=None,
        bfloat16=True,
        ram=64,
        held=0,
        capabilities=((8, 6),) * 2,
        cuda=None,
        driver=None,
        container="max",
    ):
        """Memory is in free gigabytes. `driver` is what NVIDIA's own program prints."""
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpus))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (gpus[device.index or 0] * 1e9, 0))
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: bfloat16)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a", "compute_120"])
        monkeypatch.setattr(
            torch.cuda, "get_device_capability", lambda card: capabilities[getattr(card, "index", card)]
        )
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"Card {index}")
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps is not None)
        monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: mps * 1e9)
        monkeypatch.setattr(torch.mps, "driver_allocated_memory", lambda: held * 1e9)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=ram * 1e9))
        (tmp_path / "memory.max").write_text(container)
        monkeypatch.setattr("sublens.model.device._CONTAINER_LIMIT", tmp_path / "memory.max")
        monkeypatch.setenv("PATH", str(tmp_path))
        if driver:
            (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{driver}'\n")
            (tmp_path / "nvidia-smi").chmod(0o755)

    return equip


@pytest.mark.parametrize(
    ("hardware", "expected"),
    [
        ({}, ("cpu", torch.float32, MEDIUM_MODEL)),
        ({"ram": 5}, ("cpu", torch.float32, SMALL_MODEL)),
        ({"container": "4000000000"}, ("cpu", torch.float32, SMALL_MODEL)),
        ({"gpus": [24], "mps": 20}, ("cuda", torch.bfloat16, LARGE_MODEL)),
        ({"gpus": [8]}, ("cuda", torch.bfloat16, MEDIUM_MODEL)),
        ({"gpus": [15], "bfloat16": False}, ("cuda", torch.float16, LARGE_MODEL)),
        ({"mps": 11}, ("mps", torch.bfloat16, LARGE_MODEL)),
        ({"mps": 5}, ("mps", torch.bfloat16, SMALL_MODEL)),
        ({"mps": 11, "ram": 5}, ("mps", torch.bfloat16, SMALL_MODEL)),
        ({"mps": 11, "held": 4}, ("mps", torch.bfloat16, MEDIUM_MODEL)),
        ({"gpus": [24], "capabilities": [(8, 9)]}, ("cuda", torch.bfloat16, LARGE_MODEL)),
        ({"gpus": [24], "capabilities": [(13, 0)]}, ("cuda", torch.bfloat16, LARGE_MODEL)),
    ],
)
def test_automatic_choices(machine, hardware, expected):
    machine(**hardware)
    chosen = choose_defaults()
    assert (chosen.device.type, chosen.dtype, chosen.model) == expected
    assert chosen.reason.startswith(f"The default model is {chosen.model}, because") and chosen.warning is None


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for NVIDIA's program is a shell script")
@pytest.mark.parametrize(
    ("hardware", "advice"),
    [
        ({"gpus": [11], "capabilities": [(6, 1)]}, r"Card 0 .* capability, 6\.1.* pip install torch==.*\+cu126"),
        ({"driver": "RTX 4090, 8.9, 581.15"}, r"RTX 4090 .* has no CUDA.* pip install torch==.*\+cu130"),
        ({"driver": "GTX 1080, 6.1, 581.15"}, r"has no CUDA.*\+cu126"),
        ({"driver": "A100, 8.0, 535.104.05", "cuda": "13.0"}, r"driver, 535, is too old.*\+cu126"),
        ({"driver": "A100, 8.0, 590.1", "cuda": "13.0"}, "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_a_card_that_cannot_be_used_is_named_with_the_way_out(machine, hardware, advice, tiny_folder):
    machine(**hardware)
    said = []
    assert load_model(str(tiny_folder()), progress=lambda message, share: said.append(message)).device.type == "cpu"
    assert re.search(advice, said[0])
    assert choose_defaults("cpu").warning is None
    with pytest.raises(SublensError, match=advice):
        choose_device("cuda")


def test_weights_for_mps_are_cast_on_one_thread(machine, tiny_folder, monkeypatch):
    machine(mps=20)
    monkeypatch.setattr(device, "place_weights", lambda *_: "cpu")
    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "0")
    monkeypatch.setattr(core_model_loading, "ThreadPoolExecutor", lambda **_: pytest.fail("loading used threads"))
    assert load_model(str(tiny_folder())).dtype == torch.bfloat16


def test_an_old_card_beside_a_new_one_is_left_out(machine):
    machine(gpus=[24, 24], capabilities=[(6, 1), (8, 6)], bfloat16=False)
    chosen = choose_defaults()
    assert (chosen.device, chosen.dtype) == (torch.device("cuda:1"), torch.bfloat16)


@pytest.mark.parametrize("name", ["cuda:1", "mps", "tpu", "cpu:x", ""])
def test_a_device_that_is_not_there_is_refused(machine, name):
    machine(gpus=[24])
    with pytest.raises(SublensError, match="device"):
        choose_device(name)


def test_a_model_spreads_over_gpus_only_when_it_must_and_may(machine):
    machine(gpus=[24, 24])
    assert place_weights("m", 10e9, torch.device("cuda")) == torch.device("cuda")
    assert place_weights("m", 30e9, torch.device("cuda")) == "auto"
    for size, name in [(30e9, "cuda:1"), (60e9, "cuda")]:
        with pytest.raises(SublensError, match="Not enough memory"):
            place_weights("m", size, torch.device(name))
