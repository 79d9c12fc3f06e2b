"""Sublens: watch a language model think. docs/python.md shows how these names are used."""

from importlib import import_module

__version__ = "0.1.0"
__all__ = [
    "LensedModel",
    "Session",
    "SublensError",
    "Turn",
    "ablate",
    "load",
    "load_session",
    "steer",
    "summarise",
    "swap",
    "wrap",
]


def __getattr__(name: str) -> object:
    """The API is imported on first use, so that the commands start at once."""
    if name in __all__:
        return getattr(import_module("sublens.api"), name)
    raise AttributeError(f"module 'sublens' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
