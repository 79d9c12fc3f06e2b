import pytest
import torch

from sublens.audit.run import ANTHROPIC, UNCACHED, audit
from sublens.cli.main import main
from sublens.model.cache import Context
from sublens.reading import words
from tests.support.instruments import tiny_options
from tests.support.tiny import FAMILIES, save_tiny_model, sentencepiece_tokenizer


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_passes(family, tiny_folder):
    report = audit(tiny_options(tiny_folder(family), layers="all"))
    assert report.passed, report
    assert sum(reference == UNCACHED for reference, _ in report.agreements) == 3


def test_a_sentencepiece_model_passes(tmp_path):
    assert audit(tiny_options(save_tiny_model(tmp_path / "m", tokenizer=sentencepiece_tokenizer()))).passed


def test_anthropics_library_agrees(tiny_folder):
    pytest.importorskip("jlens.lens", reason="Anthropic's library is not installed")
    report = audit(tiny_options(tiny_folder("qwen3_5_text")))
    assert report.passed
    assert any(reference == ANTHROPIC for reference, _ in report.agreements)


def next_layer(feed):
    return lambda self, ids, layers: feed(self, ids, [layer + 1 for layer in layers[:-1]] + layers[-1:])


def previous_position(feed):
    return lambda self, ids, layers: feed(self, ids, layers).roll(1, dims=0)


def shifted_cache(rewind):
    @torch.inference_mode()
    def faulty(self, length):
        rewind(self, length)
        for layer in self.key_values:
            layer.values[:, :, :length] = layer.values[:, :, :length].roll(1, dims=2)

    return faulty


def half_the_words(top_tokens):
    return lambda *search: tuple(part[..., ::2] for part in top_tokens(*search))


FAULTS = [
    (Context, "feed", next_layer),
    (Context, "feed", previous_position),
    (Context, "rewind", shifted_cache),
    (words, "_top_tokens", half_the_words),
]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("owner", "name", "fault"), FAULTS, ids=[fault.__name__ for *_, fault in FAULTS])
def test_a_fault_in_the_live_path_fails_the_command(owner, name, fault, dtype, tiny_folder, monkeypatch, capsys):
    options = tiny_options(tiny_folder())
    command = ["verify", "--model", options.model, "--lens", options.lens, "--dtype", dtype, "--no-compile"]

    def verdict():
        with pytest.raises(SystemExit) as exit_:
            main(command)
        return exit_.value.code, capsys.readouterr().out.split()[-1]

    assert verdict() == (0, "PASS")
    monkeypatch.setattr(owner, name, fault(getattr(owner, name)))
    assert verdict() == (1, "FAIL")
