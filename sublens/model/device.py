"""Chooses the device that a model runs on and its type of arithmetic, and checks that the model fits there."""

import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from sublens.common.errors import SublensError

LARGE_MODEL = "Qwen/Qwen3.5-4B"
MEDIUM_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
WEIGHT_BYTES = {LARGE_MODEL: 9e9, MEDIUM_MODEL: 3.5e9, SMALL_MODEL: 0.8e9}
"""What each default model takes to download."""
# In 16 bits: the weights, the lens, a cache, the readout, and room for the first fit.
_NEEDED_BYTES = {LARGE_MODEL: 10e9, MEDIUM_MODEL: 6e9}
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}

# torch's builds for CUDA 13 need driver 580 and a card of compute capability 7.5. Those for CUDA 12.6 take older ones.
_CUDA_13_DRIVER, _CUDA_13_CAPABILITY, _LAST_CUDA_12_CAPABILITY = 580, 7.5, 9.0


@dataclass(frozen=True)
class Defaults:
    """Holds the device, arithmetic and model that this machine gets, with the reasons in words for its owner."""

    device: torch.device
    dtype: torch.dtype
    model: str
    """The model that is loaded when none is named."""
    reason: str
    """One sentence that says why that model is the default."""
    warning: str | None
    """If an NVIDIA card is present but cannot be used, this gives the cause and the way to put it right."""


def choose_defaults(device: str = "auto", dtype: str = "auto") -> Defaults:
    """Resolves `--device` and `--dtype`, and picks the default model for them."""
    chosen = choose_device(device)
    arithmetic = choose_dtype(dtype, chosen)
    model, why = _default_model(chosen, arithmetic)
    warning = unusable_card() if device == "auto" else None
    return Defaults(chosen, arithmetic, model, f"The default model is {model}, because {why}.", warning)


def choose_device(name: str) -> torch.device:
    """Resolves `--device`. The automatic choice is a card that this torch can run on, else MPS, else the CPU."""
    cards, has_mps = _usable_cards(), torch.backends.mps.is_available()
    if name == "auto":
        name = "cuda" if cards else "mps" if has_mps else "cpu"
    kind, colon, index = name.partition(":")
    if kind not in ("cuda", "mps", "cpu") or (colon and not (kind == "cuda" and index.isdecimal())):
        raise SublensError(f"Unknown --device {name}. Use auto, cpu, mps, cuda or cuda:N.")
    if kind == "cuda" and not (int(index) in cards if index else cards):
        raise SublensError(f"torch finds no {name} device that it can use. {unusable_card() or 'Use --device auto.'}")
    if kind == "mps" and not has_mps:
        raise SublensError("torch finds no mps device on this machine. Use --device auto.")
    if name == "cuda" and len(cards) < torch.cuda.device_count():
        return torch.device("cuda", cards[0])  # A bare "cuda" would let the model spread to a card that cannot run it.
    return torch.device(name)


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    """Resolves `--dtype`, the type in which arithmetic is done."""
    if name in _DTYPES:
        return _DTYPES[name]
    if name != "auto":
        raise SublensError(f"Unknown --dtype {name}. Use auto, {', '.join(_DTYPES)}.")
    if device.type == "cpu":
        return torch.float32
    if device.type == "mps":
        return torch.bfloat16
    if device.index:  # torch's own test looks only at the current card.
        has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bfloat16 else torch.float16


def _default_model(device: torch.device, dtype: torch.dtype) -> tuple[str, str]:
    """Returns the largest default model that has room, and the reason. The large one is too slow on a CPU."""
    on_cpu, free = device.type == "cpu", free_bytes(device)
    why = f"{'there is no accelerator in use, the CPU' if on_cpu else device} has {free / 1e9:.1f} GB free"
    for model in [MEDIUM_MODEL] if on_cpu else _NEEDED_BYTES:
        # The CPU keeps matrices in the 16 bits that they are stored in, whatever the arithmetic.
        needed = _NEEDED_BYTES[model] * (1 if on_cpu else dtype.itemsize / 2)
        if free >= needed:
            return model, f"{why}, and it needs {needed / 1e9:.0f} GB"
        why += f", {model} needs {needed / 1e9:.0f} GB"
    return SMALL_MODEL, f"{why}, and this one fits in less, though it knows less too"


def free_bytes(device: torch.device) -> int:
    """Returns how much more memory this process can take on the device."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    available = psutil.virtual_memory().available
    if device.type == "mps":  # Metal's limit is a constant, and its memory is the one that every other program uses.
        return max(0, min(available, torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()))
    with suppress(OSError, ValueError):  # In a container, psutil tells of the whole host. With no limit, this is "max".
        return min(available, int(_CONTAINER_LIMIT.read_bytes()))
    return available


def unusable_card() -> str | None:
    """Says why torch cannot use an NVIDIA card that is present, and what to install. Otherwise it returns None."""
    if torch.cuda.is_available():
        usable = _usable_cards()
        for index in (index for index in range(torch.cuda.device_count()) if index not in usable):
            major, minor = torch.cuda.get_device_capability(index)
            cause = f"this build of torch has no code for its compute capability, {major}.{minor}"
            return _advice(torch.cuda.get_device_name(index), cause, major + minor / 10, _CUDA_13_DRIVER)
    elif card := _card_seen_by_driver():
        name, capability, driver = card
        if torch.version.cuda is None:
            return _advice(name, "this build of torch has no CUDA", capability, driver)
        if torch.version.cuda.startswith("13.") and driver < _CUDA_13_DRIVER:
            return _advice(name, f"its driver, {driver}, is too old for this build of torch", capability, driver)
        return f"{name} cannot be used, because CUDA did not start. Check CUDA_VISIBLE_DEVICES, and the card's driver."
    return None


def _advice(card: str, cause: str, capability: float, driver: int) -> str:
    is_old = capability < _CUDA_13_CAPABILITY or (driver < _CUDA_13_DRIVER and capability <= _LAST_CUDA_12_CAPABILITY)
    build = "cu126" if is_old else "cu130"
    if capability < 5 or torch.__version__.endswith(build):
        return f"{card} cannot be used, because {cause}. https://pytorch.org/get-started lists the other builds."
    version = torch.__version__.partition("+")[0]
    command = f"-m pip install torch=={version}+{build} --index-url https://download.pytorch.org/whl/{build}"
    return f"{card} cannot be used, because {cause}. To use it, run: {sys.executable} {command}"


def _usable_cards() -> list[int]:
    """Lists the CUDA devices that this build of torch has code for."""
    if not torch.cuda.is_available():
        return []
    with warnings.catch_warnings(action="ignore"):  # torch's warning about such a card would only repeat ours.
        built = [arch.partition("_") for arch in torch.cuda.get_arch_list() if arch.startswith(("sm_", "compute_"))]
        cards = range(torch.cuda.device_count())
        # A build for AMD cards names its code in another way.
        return [index for index in cards if not built or _has_code_for(torch.cuda.get_device_capability(index), built)]


def _has_code_for(capability: tuple[int, int], built: list[tuple[str, str, str]]) -> bool:
    """Tells whether a build suits a card. Code for sm_86 runs on later 8.x cards, and compute_86 on any later one."""
    codes = [(kind, divmod(int(number.rstrip("af")), 10)) for kind, _, number in built]
    return any(code <= capability and (kind == "compute" or code[0] == capability[0]) for kind, code in codes)


def _card_seen_by_driver() -> tuple[str, float, int] | None:
    """Asks NVIDIA's driver for the first card's name and compute capability, and for its own major version."""
    if not (program := shutil.which("nvidia-smi")):
        return None
    query = [program, "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout
        name, capability, driver = answer.partition("\n")[0].rsplit(",", 2)
        return name, float(capability), int(driver.partition(".")[0])
    except (OSError, subprocess.SubprocessError, ValueError):  # The program is also installed where no card is.
        return None


def place_weights(model: str, weight_bytes: int, device: torch.device) -> str | torch.device:
    """Returns a `device_map` for transformers: one device if the weights fit there, and otherwise every GPU."""
    needed = weight_bytes * 1.1
    room = free_bytes(device)
    if needed <= room:
        return device
    if device == torch.device("cuda"):
        room = sum(free_bytes(torch.device("cuda", index)) for index in range(torch.cuda.device_count()))
        if needed <= room:
            return "auto"
    raise SublensError(
        f"Not enough memory: {model} needs about {needed / 1e9:.1f} GB on {device}, and {room / 1e9:.1f} GB is free. "
        f"Close other programs, or choose a smaller --model such as {SMALL_MODEL}."
    )


@contextmanager
def memory_errors(what: str) -> Iterator[None]:
    """Turns a failure to allocate memory for `what` into a `SublensError`."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise SublensError(
            f"Not enough memory for {what}. Close other programs, or choose a smaller --model."
        ) from error


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU and MPS allocators raise a bare RuntimeError.
    phrases = ("out of memory", "allocate memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(text in str(error) for text in phrases)
