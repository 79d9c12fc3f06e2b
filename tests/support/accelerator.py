"""A strict stand-in for CUDA cards or Apple's MPS, so that device mistakes fail on a machine that has neither.

The arithmetic is the CPU's. Each storage is tagged with the device that it would be on, and an operation is refused
where real torch refuses it. Kernels, drivers and memory use are not imitated.
"""

from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import transformers.modeling_utils
from safetensors import safe_open
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

CPU = torch.device("cpu")
_FIELDS = {
    Tensor.device.__get__: lambda device: device,
    Tensor.is_cpu.__get__: lambda device: False,
    Tensor.is_cuda.__get__: lambda device: device.type == "cuda",
    Tensor.is_mps.__get__: lambda device: device.type == "mps",
    Tensor.get_device: lambda device: device.index,
}
# These take a second tensor from any device, and their result stays with the first.
_CROSSING = {Tensor.copy_, Tensor.expand_as, Tensor.view_as, Tensor.reshape_as, torch._has_compatible_shallow_copy_type}


def _tensors(*values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(*value)


def _device_of(tensor):
    return getattr(tensor.untyped_storage(), "stand_in_device", tensor.device)


class StandIn(TorchFunctionMode):
    def __init__(self, kind, count):
        super().__init__()
        self.devices = [torch.device(kind, index) for index in range(count)]
        self.used = set()
        """The devices that have multiplied by a weight matrix."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in _FIELDS and (device := _device_of(args[0])) in self.devices:
            return _FIELDS[func](device)
        if func in (torch.device, torch._C._nn._parse_to):
            is_number = args and type(args[0]) is int  # A bare number names a card.
            return func(self._named(args[0]), *args[1:], **kwargs) if is_number else func(*args, **kwargs)
        if func in (Tensor.numpy, Tensor.__array__) and _device_of(args[0]) != CPU and not kwargs.get("force"):
            raise TypeError(f"can't convert {_device_of(args[0])} device type tensor to numpy")
        if func in (Tensor.to, Tensor.type_as, Tensor.cpu, Tensor.cuda):
            return self._move(func, *args, **kwargs)
        if func == Tensor.data.__set__:
            return func(*args)
        if func is torch.autograd.grad:
            for output, cotangent in zip(_tensors(args[0]), _tensors(kwargs.get("grad_outputs")), strict=False):
                self._common(func, [output, cotangent])
            return tuple(map(self._place, func(*args, **kwargs), map(_device_of, _tensors(args[1]))))

        asked = kwargs.get("device")
        device = self._device_for(func, args, kwargs) if asked is None else self._named(asked)
        if device not in self.devices and asked is None:
            return func(*args, **kwargs)
        if device in self.devices and kwargs.get("generator") is not None:
            raise RuntimeError(f"Expected a '{device.type}' device type for generator but found 'cpu'")
        if func is torch.histc and device.type == "cuda" and not args[0].is_floating_point():
            # Only CUDA counts integers, and transformers relies on that in a mixture of experts.
            return self._place(func(args[0].float(), *args[1:], **kwargs).to(args[0].dtype), device)
        if func is torch.nn.functional.linear:
            self.used.add(device)
        result = func(*args, **kwargs | ({"device": CPU} if asked is not None and device in self.devices else {}))
        if func in (torch.as_tensor, torch.asarray) and _device_of(result) != device:
            result = result.clone()
        for tensor in _tensors(result):
            self._place(tensor, device)
        return result

    def _device_for(self, func, args, kwargs):
        if func in _CROSSING:
            return _device_of(args[0])
        if func in (Tensor.__getitem__, Tensor.__setitem__):
            # Indices may stay on the CPU, and a slice is filled by a copy, which may come from anywhere.
            parts = args[1] if isinstance(args[1], tuple) else [args[1]]
            is_slice = not any(isinstance(part, list) or getattr(part, "ndim", 0) for part in parts)
            indices = [index for index in _tensors(args[1]) if index.ndim and _device_of(index) != CPU]
            values = [] if is_slice else [value for value in _tensors(args[2:]) if value.ndim]
            return self._common(func, [args[0], *indices, *values])
        if func is torch.tensor and not isinstance(args[0], Tensor):
            return CPU
        tensors = list(_tensors(*args, *kwargs.values()))
        # A number on the CPU goes with any device, unless the result is written into it.
        written = tensors[:1] if func.__name__.endswith("_") and not func.__name__.endswith("__") else []
        return self._common(func, written + [tensor for tensor in tensors if tensor.ndim or _device_of(tensor) != CPU])

    def _common(self, func, tensors):
        devices = {_device_of(tensor) for tensor in tensors}
        if len(devices) > 1 and devices.intersection(self.devices):
            found = " and ".join(sorted(map(str, devices)))
            raise RuntimeError(f"Expected all tensors to be on the same device, but {func.__name__} found {found}")
        return next(iter(devices), CPU)

    def _move(self, func, tensor, *args, device=None, dtype=None, copy=False, **_):
        for arg in args:
            if isinstance(arg, Tensor):
                device, dtype = _device_of(arg), arg.dtype
            elif isinstance(arg, torch.dtype):
                dtype = arg
            elif not isinstance(arg, bool) and arg is not None:
                device = arg
        device = {Tensor.cpu: CPU, Tensor.cuda: device or "cuda"}.get(func, device)
        target = _device_of(tensor) if device is None else self._named(device)
        real = CPU if target in self.devices else target
        return self._place(tensor.to(real, dtype, copy=copy or target != _device_of(tensor)), target)

    def _named(self, name):
        device = torch.device(self.devices[0].type, name) if isinstance(name, int) else torch.device(name)
        if device.type in ("cpu", "meta"):
            return torch.device(device.type)
        if (device := torch.device(device.type, device.index or 0)) not in self.devices:
            raise RuntimeError(f"There is no device {device}")
        return device

    def _place(self, tensor, device):
        if tensor is not None and device in self.devices:
            if device.type == "mps" and tensor.dtype in (torch.float64, torch.complex128):
                raise TypeError("Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support it")
            tensor.untyped_storage().stand_in_device = device
        return tensor


@contextmanager
def accelerator(kind, count=1, free_bytes=24 * 2**30):
    """While this is open, torch on this thread has `count` devices of that kind, each with so much memory free."""
    card = SimpleNamespace(name="Stand-in", major=8, minor=6, memory_clock_rate=10**7, memory_bus_width=384)
    card.total_memory = max(free_bytes, 2**31)
    answers = {
        "cuda": {
            "cuda.is_available": True,
            "cuda.device_count": count,
            "cuda.current_device": 0,
            "cuda.mem_get_info": (free_bytes, card.total_memory),
            "cuda.memory_reserved": 0,
            "cuda.memory_allocated": 0,
            "cuda.is_bf16_supported": True,
            "cuda.is_current_stream_capturing": False,
            "cuda.get_arch_list": ["sm_80", "sm_86", "sm_90"],
            "cuda.get_device_capability": (card.major, card.minor),
            "cuda.get_device_name": card.name,
            "cuda.get_device_properties": card,
            "cuda.synchronize": None,
        },
        "mps": {
            "backends.mps.is_available": True,
            "mps.recommended_max_memory": free_bytes,
            "mps.current_allocated_memory": 0,
            "mps.driver_allocated_memory": 0,
            "mps.empty_cache": None,
            "mps.synchronize": None,
        },
    }
    with pytest.MonkeyPatch.context() as patch, StandIn(kind, count) as stand_in:
        for name, answer in answers[kind].items():
            patch.setattr(f"torch.{name}", lambda *_, answer=answer, **__: answer)
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)  # An attempt to fetch kernels must fail.
        # The stand-in reaches neither transformers' loading threads nor the compiled code of safetensors.
        patch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")
        patch.setattr(transformers.modeling_utils, "safe_open", lambda file, **_: safe_open(file, framework="pt"))
        patch.setattr(torch.accelerator, "current_accelerator", lambda *_, **__: torch.device(kind))
        # torch leaves the stand-in for a backward pass, and a why runs blocks again inside one.
        again = partial(checkpoint, context_fn=lambda: (nullcontext(), StandIn(kind, count)))
        patch.setattr("sublens.analysis.gradients.checkpoint", again)
        _forget_devices()
        try:
            yield stand_in
        finally:
            _forget_devices()


def _forget_devices():
    """transformers asks torch once which devices there are."""
    for name, function in vars(transformers.utils.import_utils).items():
        if hasattr(function, "cache_clear") and any(word in name for word in ("cuda", "mps", "accelerator", "gpu")):
            function.cache_clear()
