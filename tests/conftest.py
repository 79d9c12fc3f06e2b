import os
import tempfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).parents[2] / "shared"

# Before any other conftest imports huggingface_hub: what tests fit and compile stays out of the user's cache.
ASSETS = tempfile.TemporaryDirectory(prefix="sublens-tests-")
os.environ["HF_ASSETS_CACHE"] = ASSETS.name


def pytest_unconfigure():
    ASSETS.cleanup()


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the reference outputs and prompt sets in ../shared are absent")
    return SHARED


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """`tiny_folder(family)` is a checkpoint folder. Tests share it, so they must not change it."""
    from tests.support.tiny import save_tiny_model

    return cache(lambda family="llama": save_tiny_model(tmp_path_factory.mktemp("model") / f"tiny-{family}", family))


@pytest.fixture(scope="session")
def tiny_model(tiny_folder):
    """`tiny_model(family)` is that checkpoint, loaded as the product loads it."""
    import torch

    from sublens.model.loading import load_model

    # The first test to ask may be in inference mode, and a later one may need gradients.
    load = torch.inference_mode(False)(load_model)
    return cache(lambda family="llama": load(str(tiny_folder(family)), device="cpu"))


@pytest.fixture(scope="session")
def tiny_server(tiny_folder):
    from tests.support.server import Server

    with Server(tiny_folder()) as server:
        yield server
