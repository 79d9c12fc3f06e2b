"""Every feature on a stand-in accelerator, through `sublens doctor`'s checks, which compare with the CPU."""

from functools import cache, partial

import pandas
import pytest

import sublens
from sublens.audit.doctor.features import FEATURES
from sublens.audit.doctor.tiny import ARCHITECTURES, WORDS, TinyModel, text_of
from sublens.cli.audit import run_command
from sublens.cli.main import app
from sublens.common.errors import SublensError
from sublens.model.loading import load_model
from tests.support.accelerator import accelerator

# The kind of device, how many there are, and --dtype. Each type of arithmetic is on one machine.
MACHINES = {"cuda": ("cuda", 1, "float16"), "mps": ("mps", 1, "auto"), "two cards": ("cuda", 2, "float32")}
CASES = [
    (machine, architecture, feature)
    for machine in MACHINES
    for architecture in ARCHITECTURES
    for feature in FEATURES
    if feature != "terrain" or architecture == "Qwen3.5"  # It takes seconds, and reads only the embeddings.
]


@pytest.fixture(scope="module")
def trial_on(tmp_path_factory):
    def make(machine, architecture):
        folder = tmp_path_factory.mktemp("trial")
        return TinyModel(folder, architecture, "auto", MACHINES[machine][2], partial(run_command, app))

    return cache(make)


def machine_for(trial, machine):
    kind, count, _ = MACHINES[machine]
    in_float32 = 2 * (trial.checkpoint / "model.safetensors").stat().st_size
    return accelerator(kind) if count == 1 else accelerator(kind, count, free_bytes=int(0.9 * in_float32))


@pytest.mark.parametrize(("machine", "architecture", "feature"), CASES)
def test_a_feature_gives_what_the_cpu_gives(machine, architecture, feature, trial_on):
    trial = trial_on(machine, architecture)
    with machine_for(trial, machine):
        FEATURES[feature](trial)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("machine", MACHINES)
def test_the_model_runs_on_every_device_of_the_machine(machine, architecture, trial_on):
    trial = trial_on(machine, architecture)
    assert trial.reference.network.config.tie_word_embeddings
    with machine_for(trial, machine) as stand_in:
        trial.model.read(" baba")
    assert stand_in.used == set(stand_in.devices)
    assert trial.model.hello.dtype == MACHINES[machine][2].replace("auto", "bfloat16")


def concept_tables(trial, device):
    model = sublens.load(trial.checkpoint, lens=trial.lens, device=device, dtype="float32", compile=False, quiet=True)
    chat = [{"role": "user", "content": text_of(WORDS[10:16])}, {"role": "assistant", "content": text_of(WORDS[3:6])}]
    turn, phrase, word = model.read(chat), text_of(WORDS[30:32]), WORDS[12]
    edits = [sublens.swap(word, phrase), sublens.ablate(top=3), sublens.steer(model.direction(phrase, 1))]
    edited, state = turn.rerun(edits=edits), turn.residuals([1])[-1, 0]
    return [
        turn.tokens(),
        turn.watch(phrase, {"both": [phrase, word]})[["score"]],
        turn.why(removals=2)[["estimate", "measured", "random_max"]].head(3),
        turn.complete(word, -2, 1),
        model.decompose(state, 1, k=3),
        pandas.DataFrame(model.lens_logits(state, 1).numpy()),
        edited.effect(phrase, pos=-2, controls=2)[["clean", "edited", "control_max"]],
        turn.rerun(edits=sublens.mix(word, WORDS[0], at=3)).watch(word)[["score"]],
        model.scan([chat], [phrase, word])[["score", "pos"]],
    ]


@pytest.mark.parametrize("machine", ["mps", "two cards"])
def test_concepts_tensors_and_causes_are_those_of_the_cpu(machine, trial_on):
    trial = trial_on(machine, "Llama")
    with machine_for(trial, machine):
        found = concept_tables(trial, "auto")
    for ours, theirs in zip(found, concept_tables(trial, "cpu"), strict=True):
        pandas.testing.assert_frame_equal(ours, theirs, rtol=0.02, atol=0.01)


def test_cards_that_hold_the_weights_but_not_in_whole_blocks_are_too_small(tiny_folder, tiny_model):
    weights = 4 * sum(weight.numel() for weight in tiny_model().network.parameters())
    with accelerator("cuda", 2, int(0.57 * weights)), pytest.raises(SublensError, match="do not all fit"):
        load_model(str(tiny_folder()), dtype="float32")
