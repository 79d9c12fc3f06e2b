"""Runs a model in float32 while its big matrices stay in the checkpoint's own, narrower type.

Widening bfloat16 or float16 is exact, so such a model computes what its float32 copy would, in half the memory.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils.weak import WeakIdKeyDictionary
from transformers.pytorch_utils import Conv1D

from sublens.backends import kernel
from sublens.model.matrices import base_layer_of, matrix_of

_HAS_BFLOAT16_INSTRUCTIONS = (
    bool(torch.cpu.get_capabilities().get("avx512_bf16")) and torch.backends.cpu.get_cpu_capability() == "AVX512"
)


# As an operator of torch's, the kernel also serves a backward pass that takes a batch of cotangents.
torch.library.define("sublens::transposed_product", "(Tensor inputs, Tensor weight) -> Tensor")
torch.library.impl("sublens::transposed_product", "cpu", kernel.transposed_product)


def linear(inputs: torch.Tensor, stored: torch.Tensor) -> torch.Tensor:
    """Multiplies inputs [..., k] by a matrix [n, k] of any stored type, and returns the type of the inputs."""
    if inputs.requires_grad and torch.is_grad_enabled():
        return _Linear.apply(inputs, stored)
    if not _runs_on_kernel(inputs):
        return functional.linear(inputs, stored.to(inputs.dtype))
    if inputs.dtype == torch.float32:
        return kernel.product(inputs, stored)
    return kernel.product(inputs.float(), stored).to(inputs.dtype)


def transposed_linear(inputs: torch.Tensor, stored: torch.Tensor) -> torch.Tensor:
    """Multiplies inputs [..., n] by a matrix [n, k] of any stored type, which is the backward pass of `linear`."""
    if not _runs_on_kernel(inputs):
        return inputs @ stored.to(inputs.dtype)
    return torch.ops.sublens.transposed_product(inputs.float(), stored).to(inputs.dtype)


class _Linear(torch.autograd.Function):
    """Passes a gradient to the inputs of `linear`. torch's own product would keep a widened matrix until then."""

    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, stored: torch.Tensor) -> torch.Tensor:
        context.stored = stored
        return linear(inputs, stored)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return transposed_linear(gradient, context.stored), None


def stored_matrix(module: Any) -> torch.Tensor:
    """Returns a linear module's or an embedding's matrix, without widening it."""
    if isinstance(module, UpcastingLinear | UpcastingEmbedding):
        return module.stored
    return module.weight if isinstance(base_layer_of(module), nn.Embedding) else matrix_of(module)


def _runs_on_kernel(inputs: torch.Tensor) -> bool:
    """Many rows of bfloat16 are left to torch, on a CPU that has instructions for that type."""
    is_many = inputs.numel() > 20 * inputs.shape[-1]
    return inputs.is_cpu and not (inputs.dtype == torch.bfloat16 and _HAS_BFLOAT16_INSTRUCTIONS and is_many)


class UpcastingLinear(nn.Module):
    """Acts as a linear module, and widens its matrix as it is used."""

    multiply: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = staticmethod(linear)
    """Tracing puts the compiled step's call of the kernel here."""

    def __init__(self, stored: nn.Parameter, bias: nn.Parameter | None, arithmetic: torch.dtype) -> None:
        super().__init__()
        self._arithmetic = arithmetic
        self.stored = stored  # [out, in]
        self.bias = bias
        self.out_features, self.in_features = stored.shape

    @property
    def weight(self) -> torch.Tensor:
        """Returns a widened copy, for code that expects an `nn.Linear`."""
        return self.stored.to(self._arithmetic)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs = self.multiply(inputs, self.stored)
        return outputs if self.bias is None else outputs + self.bias


class UpcastingEmbedding(nn.Module):
    """Widens the rows that are asked for, and lets the model's own embedding (which may scale them) look them up."""

    def __init__(self, embedding: nn.Embedding, arithmetic: torch.dtype) -> None:
        super().__init__()
        self._arithmetic = arithmetic
        self.stored = embedding.weight
        embedding.weight = nn.Parameter(torch.empty(0), requires_grad=False)
        embedding.padding_idx = None
        self.lookup = embedding

    @property
    def weight(self) -> torch.Tensor:
        """Returns the matrix as it is stored, for model code that asks where it is."""
        return self.stored

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        rows = functional.embedding(ids.flatten(), self.stored).to(self._arithmetic)
        return torch.func.functional_call(self.lookup, {"weight": rows}, torch.arange(ids.numel()).view(ids.shape))


@contextmanager
def matrices_built_as(dtype: torch.dtype) -> Iterator[None]:
    """While this is open, a model is built with its matrices in `dtype`, and transformers fills them so."""

    def convert(module: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter | None:
        if name == "weight" and parameter.is_meta and parameter.dtype != dtype and _holds_matrix(module):
            return nn.Parameter(parameter.to(dtype))
        return None

    with register_module_parameter_registration_hook(convert):  # type: ignore[arg-type]
        yield


def store_where_exact(model: nn.Module, names: Iterable[str], dtype: torch.dtype) -> set[str]:
    """Stores in `dtype` each named module's matrix whose values that type holds exactly, and returns their names."""
    converted: set[str] = set()
    tied: WeakIdKeyDictionary = WeakIdKeyDictionary()
    for name in list(names):
        if _holds_matrix(module := model.get_submodule(name)):
            weight = module.get_parameter("weight")
            stored = tied[weight] if weight in tied else nn.Parameter(weight.to(dtype), requires_grad=False)
            if torch.equal(stored.to(weight.dtype), weight):
                module.weight = tied[weight] = stored
                converted.add(name)
    return converted


def upcast_on_use(model: nn.Module, arithmetic: torch.dtype, names: set[str] | None = None) -> None:
    """Replaces each module that holds a matrix, or only those that are named, with one that runs on the kernel."""
    for name, module in list(model.named_modules()):
        if not _holds_matrix(module) or (names is not None and name not in names):
            continue
        replacement: nn.Module
        if isinstance(module, nn.Embedding):
            replacement = UpcastingEmbedding(module, arithmetic)
        elif isinstance(module, Conv1D):  # GPT-2 keeps its matrices transposed.
            replacement = UpcastingLinear(
                nn.Parameter(module.weight.T.contiguous(), requires_grad=False), module.bias, arithmetic
            )
        else:
            replacement = UpcastingLinear(module.weight, module.bias, arithmetic)
        model.set_submodule(name, replacement)


def _holds_matrix(module: nn.Module) -> bool:
    # Other subclasses do more than a product or a lookup (routers, offset positions), and stay in float32.
    return type(module) in (nn.Linear, nn.Embedding, Conv1D) or type(module).__name__.endswith("ScaledWordEmbedding")
