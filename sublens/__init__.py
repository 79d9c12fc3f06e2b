"""Sublens: watch a language model think. Its public names are those of `sublens.api`."""

from importlib import import_module

__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    """The API is imported on first use, so that the commands start at once."""
    api = import_module("sublens.api")
    if name == "__all__" or name in api.__all__:
        return getattr(api, name)
    raise AttributeError(f"module 'sublens' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *import_module("sublens.api").__all__})
