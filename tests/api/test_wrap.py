import copy

import pytest
import torch
import transformers

import sublens
from tests.support.instruments import tiny_options

TEXT = "The capital of France is"


@pytest.fixture
def own(tiny_folder):
    """`own(family)` is a network and tokenizer as their owner would load them, and left ready to train."""

    def load(family="llama", **options):
        network = transformers.AutoModelForCausalLM.from_pretrained(tiny_folder(family), **options).train()
        return network, transformers.AutoTokenizer.from_pretrained(tiny_folder(family))

    return load


def state_of(network, tokenizer):
    modules = [(type(m), m.training, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in network.modules()]
    weights = [(w.dtype, w.requires_grad, w.grad, w.data_ptr(), w.tolist()) for w in network.parameters()]
    return modules, weights, network.config.to_dict(), tokenizer.backend_tokenizer.to_str()


def output_of(model):
    return model.read(TEXT).watch("Paris", layers="all")["p"].iloc[-1]


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3_5_text", "gemma2", "mixtral"])
def test_a_wrapped_model_reads_as_a_loaded_one_and_is_not_changed(own, lensed, tiny_folder, family):
    network, tokenizer = own(family)
    network.enable_input_require_grads()
    before = state_of(network, tokenizer)
    model = sublens.wrap(network, tokenizer, lens=tiny_options(tiny_folder("llama")).lens)
    ours, loaded = (m.chat(TEXT, max_tokens=3, seed=1).swap("France", "China") for m in (model, lensed(family)))
    assert ours.watch("Paris")["p"].tolist() == pytest.approx(loaded.watch("Paris")["p"].tolist(), rel=0.02)
    assert state_of(network, tokenizer) == before
    network(**tokenizer(TEXT, return_tensors="pt")).logits.sum().backward()
    assert network.get_input_embeddings().weight.grad.any()


def test_the_quick_lens_follows_the_weights_not_the_name(own):
    network, tokenizer = own(dtype=torch.float32)
    before = state_of(network, tokenizer)
    first, same = (sublens.wrap(n, tokenizer, quiet=True) for n in (network, copy.deepcopy(network)))
    assert state_of(network, tokenizer) == before and first.hello == same.hello
    assert first.hello.model == "tiny-llama" and first.hello.lens.kind == "quick"
    with torch.no_grad():
        network.model.layers[2].mlp.down_proj.weight[3] += 1
    with pytest.raises(sublens.SublensError, match="Wrap it again"):
        first.read(TEXT)
    tuned = sublens.wrap(network, tokenizer, quiet=True).hello
    assert tuned.revision != first.hello.revision and tuned.lens.sha256 != first.hello.lens.sha256


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_owners_hooks_are_part_of_the_model(own, dtype):
    network, tokenizer = own(dtype=dtype)
    plain = sublens.wrap(network, tokenizer, lens="logit")
    network.model.layers[1].mlp.down_proj.register_forward_hook(lambda module, inputs, output: output * 3)
    hooked = sublens.wrap(network, tokenizer, lens="quick", quiet=True)
    logits = network.eval()(**tokenizer(TEXT, return_tensors="pt")).logits[0, -1].float()
    expected = logits.softmax(0)[tokenizer.encode(" Paris")[0]].item()
    assert output_of(hooked) == pytest.approx(expected, rel=0.1) != output_of(plain)
    assert hooked.hello.revision != plain.hello.revision


def test_what_cannot_be_wrapped_is_named(own):
    network, tokenizer = own()
    for arguments, cause in [((network.model, tokenizer), "with its head"), ((network, "gpt2"), "tokenizer")]:
        with pytest.raises(sublens.SublensError, match=cause):
            sublens.wrap(*arguments)
