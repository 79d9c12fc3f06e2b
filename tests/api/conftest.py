from functools import cache

import pytest

import sublens
from tests.support.instruments import tiny_options


@pytest.fixture(scope="session")
def lensed(tiny_folder):
    """`lensed(family)` is a tiny model with a random lens, as the Python interface loads it."""

    def load(family="llama"):
        options = tiny_options(tiny_folder(family))
        return sublens.load(options.model, lens=options.lens, device="cpu", compile=False, quiet=True)

    return cache(load)


@pytest.fixture
def model(lensed):
    return lensed()
