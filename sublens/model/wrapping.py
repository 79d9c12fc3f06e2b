"""A `Model` from a network that its owner has loaded, and which must stay as it is.

Sublens works on a twin: the same weights in memory, under modules of its own. So train mode, gradients, hooks and
types can differ between the two, and nothing has to be put back.
"""

import copy
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from sublens.errors import SublensError
from sublens.model.anatomy import Model
from sublens.model.kernel import STORED_DTYPES, use_torch_thread_count
from sublens.model.narrow import NarrowEmbedding, NarrowLinear, widen_on_use

_HASHED_AT_ONCE = 2**26


def wrap_model(network: Any, tokenizer: Any) -> Model:
    network = _unwrapped(network)
    if not isinstance(network, transformers.PreTrainedModel) or network.get_output_embeddings() is None:
        raise SublensError(
            f"A {type(network).__name__} cannot be wrapped. Pass a model with its head, as AutoModelForCausalLM loads."
        )
    if network.config.is_encoder_decoder:
        raise SublensError("An encoder-decoder model cannot be wrapped. Sublens reads decoder-only language models.")
    if not getattr(tokenizer, "is_fast", False):
        raise SublensError(
            f"A {type(tokenizer).__name__} cannot be used. Pass the model's tokenizer, of the fast kind."
        )
    if any(weight.is_meta for weight in network.parameters()):
        raise SublensError("Some of this model's weights are offloaded or not loaded. Sublens needs them in memory.")
    twin = _twin_of(network)
    revision = _revision_of(twin)
    if _is_stock(twin) and all(map(_suits_the_kernel, twin.parameters())):
        _compute_in_float32(twin)
    return Model(twin, copy.deepcopy(tokenizer), _name_of(network), revision)


def weights_check(network: nn.Module) -> Callable[[], None]:
    """A call that raises once the weights have changed, after which the lens and the caches describe another model."""

    def stamps() -> list[tuple[int, int]]:
        return [(weight.data_ptr(), 0 if weight.is_inference() else weight._version) for weight in network.parameters()]

    def check() -> None:
        if stamps() != at_first:
            raise SublensError("The model's weights have changed or moved since it was wrapped. Wrap it again.")

    at_first = stamps()
    return check


def _unwrapped(network: Any) -> Any:
    """What `torch.compile` or a PEFT model holds. An adapter's own modules are inside it, and still apply."""
    network = getattr(network, "_orig_mod", network)
    if hasattr(network, "active_peft_config") and network.active_peft_config.is_prompt_learning:
        raise SublensError("A model with a learned prompt cannot be wrapped: that prompt has no tokens to read.")
    return network.get_base_model() if hasattr(network, "get_base_model") else network


def _twin_of(network: nn.Module) -> Any:
    shared: dict[int, object] = {id(buffer): buffer for buffer in network.buffers()}
    for weight in network.parameters():
        # Quantised weights are of subclasses, which hold more than their values and take no gradient.
        shared[id(weight)] = nn.Parameter(weight.detach(), False) if type(weight) is nn.Parameter else weight
    shared.update((id(hook), hook) for module in network.modules() for hook in _hooks_of(module))
    twin = copy.deepcopy(network, shared).eval()
    for module in twin.modules():
        # transformers' own hooks serve training and `output_hidden_states`. The owner's are part of the model.
        for key, hook in list(module._forward_hooks.items()):
            if getattr(hook, "__module__", "").startswith("transformers."):
                del module._forward_hooks[key]
    return twin


def _hooks_of(module: nn.Module) -> list[object]:
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


def _is_stock(network: nn.Module) -> bool:
    """Whether the weights and the config say all that it does: it has no adapter, hook or patched method."""
    return all(
        type(module).__module__.startswith(("torch.nn.", "transformers."))
        and "forward" not in vars(module)
        and not _hooks_of(module)
        for module in network.modules()
    )


def _suits_the_kernel(weight: torch.Tensor) -> bool:
    return type(weight) is nn.Parameter and weight.is_cpu and weight.dtype in STORED_DTYPES and weight.is_contiguous()


def _compute_in_float32(network: nn.Module) -> None:
    """As a model that Sublens loads on the CPU: matrices stay as they are stored, and all else is widened."""
    widen_on_use(network, torch.float32)
    use_torch_thread_count()
    for module in network.modules():
        stored = module.stored if isinstance(module, NarrowLinear | NarrowEmbedding) else None
        for name, weight in list(module.named_parameters(recurse=False)):
            if weight is not stored:
                setattr(module, name, nn.Parameter(weight.float(), requires_grad=False))
        for name, buffer in list(module.named_buffers(recurse=False)):
            if buffer.is_floating_point():
                setattr(module, name, buffer.float())


def _name_of(network: transformers.PreTrainedModel) -> str:
    """Sessions are shared, so they hold no path."""
    name = str(network.name_or_path or network.config.model_type)
    return Path(name).resolve().name if Path(name).is_absolute() or Path(name).exists() else name


def _revision_of(network: transformers.PreTrainedModel) -> str:
    """A digest of every weight, since a name and a commit say nothing of what was done to them after loading."""
    digest = hashlib.sha256(network.config.to_json_string().encode())
    for name, tensor in (*network.named_parameters(), *network.named_buffers()):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        for part in tensor.detach().flatten().view(torch.uint8).split(_HASHED_AT_ONCE):
            digest.update(part.cpu().numpy().data)
    if not _is_stock(network):  # An adapter may be switched off or scaled, and a hook may do anything.
        with torch.no_grad():
            logits = network(input_ids=torch.arange(3, 35, device=network.device)[None], use_cache=False).logits
        digest.update(logits.float().cpu().numpy().tobytes())
    return f"local-{digest.hexdigest()[:16]}"
