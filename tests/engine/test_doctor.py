"""`sublens doctor` passes here, names what is broken, and prints nothing private."""

import getpass
import os
import re
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch

from sublens.audit.doctor import features, machine
from sublens.audit.doctor.features import FEATURES
from sublens.audit.doctor.run import attempt
from sublens.audit.doctor.tiny import TinyModel, WrongResultError
from sublens.cli.audit import run_command
from sublens.cli.main import app, main
from tests.support.accelerator import accelerator

TOKEN = "hf_" + "x" * 34


@pytest.fixture
def doctor(capfd):
    """`doctor(*flags)` returns the exit status, the outcome of each check, and all that was printed."""

    def run(*flags):
        with pytest.raises(SystemExit) as exit_:
            main(["doctor", *flags])
        printed = "".join(capfd.readouterr())
        return exit_.value.code, dict(re.findall(r"^(\S.*?) +(ok|FAILED)\b", printed, re.MULTILINE)), printed

    return run


def only(monkeypatch, **checks):
    """Puts these checks in place of the features, and leaves out the server's, which takes seconds."""
    monkeypatch.setattr(features, "FEATURES", checks)
    monkeypatch.setattr("sublens.audit.doctor.serving.serving", lambda trial: None)


def cached_files():
    return {path for path in Path(os.environ["HF_ASSETS_CACHE"]).rglob("*") if path.is_file()}


def test_it_passes_here_and_leaves_nothing_behind(doctor):
    files, children = cached_files(), psutil.Process().children()
    status, outcomes, printed = doctor("--device", "cpu")
    assert (status, printed.split()[-1]) == (0, "PASS"), printed
    assert outcomes.keys() >= {*FEATURES, "server", "memory", "model cache", "lens cache", "C++ compiler"}
    assert f"torch=={torch.__version__}" in printed
    assert "-Instruct, because there is no accelerator in use" in printed
    # Other tests use the doctor's own tiny models, whose backgrounds it clears away.
    assert cached_files() == {path for path in files if path.parent.name not in ("tiny-Llama", "tiny-Qwen3.5")}
    assert set(psutil.Process().children()) <= set(children)


def test_it_describes_an_accelerator_and_runs_on_it(doctor, monkeypatch):
    only(monkeypatch, chat=features.chat)
    monkeypatch.setattr(machine, "_free_disk_bytes", lambda *_: 10**11)
    with accelerator("cuda") as stand_in:
        status, _, printed = doctor("--dtype", "float16")
    assert (status, stand_in.used) == (0, set(stand_in.devices))
    for fact in ("cuda in float16", "compute capability 8.6", "Qwen/Qwen3.5-4B, because cuda has 25.8 GB free"):
        assert fact in printed


def test_a_failure_is_named_without_stopping_the_rest_or_printing_secrets(doctor, monkeypatch):
    monkeypatch.setenv("LOGNAME", "zoe")
    monkeypatch.setenv("SUBLENS_TOKEN", "open-sesame")

    def broken(*_, **__):
        raise OSError(f"No kernel in {Path.home() / 'lib'} or /scratch/{getpass.getuser()}/ for {TOKEN}, open-sesame")

    def failing_turn(trial):
        model = trial.model
        with monkeypatch.context() as patch:
            patch.setattr(torch.nn.functional, "scaled_dot_product_attention", broken)
            model.chat(" baba")

    only(monkeypatch, first=broken, turn=failing_turn, grid=features.grid)
    status, outcomes, printed = doctor("--device", "cpu")
    assert (status, outcomes["first"], outcomes["turn"], outcomes["grid"]) == (1, "FAILED", "FAILED", "ok")
    assert printed.endswith("FAIL: first, turn\n")
    assert printed.count("Llama and Qwen3.5: OSError: No kernel in ~") == 2, printed
    assert printed.count("engine/test_doctor.py:") == 2
    assert not [secret for secret in (str(Path.home()), "/zoe", TOKEN, "sesame") if secret in printed]


@pytest.mark.parametrize("flags", [("--device", "tpu"), ("--dtype", "int3")])
def test_an_unknown_device_or_type_fails_once(flags, doctor):
    status, _, printed = doctor(*flags)
    assert (status, printed.count(f"Unknown {' '.join(flags)}"), printed.split()[-2:]) == (1, 1, ["FAIL:", "device"])


def test_a_cache_that_cannot_be_written_fails(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    for name in ("HF_ASSETS_CACHE", "HF_HUB_CACHE"):
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", str(tmp_path / "file" / "cache"))
    for check, way_out in (
        (machine.lens_cache, "HF_ASSETS_CACHE"),
        (partial(machine.model_cache, "cpu", "auto"), "HF_HOME"),
    ):
        passed, details = attempt(check)
        assert (passed, "cannot be written" in details, way_out in details) == (False, True, True)


def test_too_little_memory_fails_and_no_compiler_does_not(monkeypatch):
    with accelerator("mps", free_bytes=10**8):
        passed, details = attempt(partial(machine.memory, "auto", "auto"))
    assert (passed, "needs 0.8 GB" in details) == (False, True)
    monkeypatch.setenv("CXX", "no-such-compiler")
    passed, details = attempt(machine.compiler)
    assert (passed, "None is installed" in details) == (True, True)


def trial_in_bfloat16(folder):
    """The loosest tolerances are those of bfloat16."""
    return TinyModel(folder, "Llama", "cpu", "bfloat16", partial(run_command, app))


def wrong_results(trial, names):
    wrong = set()
    for name in names:
        try:
            FEATURES[name](trial)
        except WrongResultError:
            wrong.add(name)
    return wrong


def test_each_check_notices_a_model_that_computes_something_else(tmp_path):
    trial = trial_in_bfloat16(tmp_path)
    for block in trial.reference.blocks:
        block.self_attn.o_proj.weight.mul_(-4)
        block.mlp.down_proj.weight.mul_(-4)
    names = FEATURES.keys() - {"loading", "session files", "terrain", "audit"}  # These do not ask the reference.
    assert wrong_results(trial, names) == names


def test_each_check_of_an_edit_notices_one_that_does_nothing(tmp_path):
    trial = trial_in_bfloat16(tmp_path)
    trial.reference.edited = lambda ids, interventions: trial.reference.run(ids)
    names = {"swap", "steer", "ablate", "effect", "sweep", "batch"}
    assert wrong_results(trial, names) == names
