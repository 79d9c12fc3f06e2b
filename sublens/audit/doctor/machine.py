"""Describes this machine, one line at a time. Each function raises if what it finds would stop Sublens."""

import platform
import shutil
import tempfile
import textwrap
from importlib import metadata
from pathlib import Path

import psutil

from sublens import __version__
from sublens.common.errors import SublensError

_PACKAGES = ["torch", "transformers", "accelerate", "huggingface_hub", "tokenizers", "numpy", "numba"]
_OPTIONAL_PACKAGES = ["peft", "bitsandbytes", "kernels", "triton"]


def system() -> str:
    cores = f"{psutil.cpu_count(logical=False) or psutil.cpu_count()} cores"
    return f"{platform.platform(terse=True)}, {platform.machine()}, {cores}, Python {platform.python_version()}"


def versions() -> str:
    found = {name: next((dist.version for dist in metadata.distributions(name=name)), None) for name in _PACKAGES}
    found |= {name: dist.version for name in _OPTIONAL_PACKAGES for dist in metadata.distributions(name=name)}
    listed = [f"{name}=={version}" for name, version in ({"sublens": __version__} | found).items() if version]
    if missing := [name for name, version in found.items() if version is None]:
        raise SublensError(f"{', '.join(missing)} must be installed. There is {' '.join(listed)}.")
    return textwrap.fill(" ".join(listed), 76)


def device(name: str, dtype: str) -> str:
    import torch

    from sublens.model.device import choose_defaults

    chosen = choose_defaults(name, dtype)
    cpu = f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    lines = [f"{chosen.device} in {str(chosen.dtype).removeprefix('torch.')} (CPU: {cpu})"]
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        major, minor = torch.cuda.get_device_capability(index)
        lines.append(f"cuda:{index} is {torch.cuda.get_device_name(index)}, compute capability {major}.{minor}")
    return "\n".join([*lines, chosen.warning] if chosen.warning else lines)


def memory(name: str, dtype: str) -> str:
    from sublens.model.device import SMALL_MODEL, WEIGHT_BYTES, choose_defaults, free_bytes

    chosen, main = choose_defaults(name, dtype), psutil.virtual_memory()
    free, on_cpu = free_bytes(chosen.device), chosen.device.type == "cpu"
    found = f"{main.available / 1e9:.1f} of {main.total / 1e9:.1f} GB free"
    found += "" if on_cpu else f", and {free / 1e9:.1f} GB on {chosen.device}"
    # The CPU keeps matrices in the 16 bits that they are stored in, whatever the arithmetic.
    needed = WEIGHT_BYTES[SMALL_MODEL] * (1 if on_cpu else chosen.dtype.itemsize / 2)
    if free < needed:
        raise SublensError(f"{found}. Even {SMALL_MODEL} needs {needed / 1e9:.1f} GB. Close other programs.")
    return found


def default_model(name: str, dtype: str) -> str:
    from sublens.model.device import choose_defaults

    return choose_defaults(name, dtype).reason


def model_cache(name: str, dtype: str) -> str:
    """Checks that the default model is cached or has room. A cache that holds it may be full or read-only."""
    from huggingface_hub import constants, try_to_load_from_cache

    from sublens.model.device import WEIGHT_BYTES, choose_defaults

    model = choose_defaults(name, dtype).model
    if isinstance(found := try_to_load_from_cache(model, "config.json"), str) and any(
        Path(found).parent.glob("*.safetensors")
    ):
        return "It holds the default model."
    needed = WEIGHT_BYTES[model]
    free = _free_disk_bytes(Path(constants.HF_HUB_CACHE), "HF_HOME")
    if free < needed:
        raise SublensError(
            f"The default model needs {needed / 1e9:.1f} GB, and the disk has {free / 1e9:.1f} GB free. "
            "Set HF_HOME to a folder on another disk."
        )
    return f"It can be written, and has {free / 1e9:.0f} GB free. The default model is not downloaded yet."


def lens_cache() -> str:
    from huggingface_hub import constants

    free = _free_disk_bytes(Path(constants.HF_ASSETS_CACHE, "sublens"), "HF_ASSETS_CACHE")
    return f"It can be written, and has {free / 1e9:.0f} GB free."


def compiler() -> str:
    """Names the C++ compiler. Sublens works without one, so this never fails."""
    from sublens.backends.compiler import find_compiler

    if program := find_compiler():
        return f"{Path(program).name} is installed."
    return "None is installed. One is optional, and makes replies on the CPU faster."


def _free_disk_bytes(folder: Path, variable: str) -> int:
    """Returns the free space after writing a file there, since permissions do not show a full or read-only disk."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"probe")
    except OSError as error:
        raise SublensError(f"{folder} cannot be written: {error.strerror}. Set {variable} to another folder.") from None
    return shutil.disk_usage(folder).free
