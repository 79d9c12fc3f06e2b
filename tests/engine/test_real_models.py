"""On real weights, which are downloaded."""

import json

import pytest
import torch

from sublens.api.startup import start
from sublens.audit.run import audit
from sublens.common.options import Options
from sublens.protocol.requests import Chat
from tests.support.turns import chat, frames, on_the_wire, run

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_readouts_match_those_of_anthropics_library(shared):
    reference = json.loads((shared / "reference/readouts.json").read_text())
    lens = str(shared / "reference" / reference["lens"])
    engine = start(Options(model=SMOLLM, lens=lens, layers="all", device="cpu", compile=False))
    for case in reference["cases"]:
        kept, text = [], engine.model.tokenizer.decode(case["input_ids"])
        events = on_the_wire(engine.stream(Chat(prompt=text, max_tokens=0), observe=kept.append))
        assert [frame["id"] for frame in frames(events)] == case["input_ids"]
        positions = [position for batch in kept for position in batch]
        for expected in case["readouts"]:
            logits = positions[expected["position"]][engine.hello.layers.index(expected["layer"])]
            assert logits.topk(5).indices.tolist() == expected["top_ids"]
            assert logits.topk(5).values.tolist() == pytest.approx(expected["top_logits"], abs=2e-3)
            assert float(torch.logsumexp(logits, 0)) == pytest.approx(expected["logsumexp"], abs=2e-3)


def test_a_real_model_answers_stops_and_passes_the_audit():
    options = Options(model=SMOLLM, lens="logit", device="cpu", compile=False)
    done = run(start(options), chat("What is the capital of France?", temperature=0, max_tokens=200))[-1]
    assert ("Paris" in done["text"], done["reason"]) == (True, "stop")
    assert audit(options).passed
