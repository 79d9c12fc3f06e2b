"""Sublens: watch a language model think. docs/python.md shows how these names are used."""

from importlib import import_module

__version__ = "0.1.0"

# Each is imported on first use, so that the commands start at once. Type checkers read __init__.pyi.
_MODULES = {
    **dict.fromkeys(["LensedModel", "load", "wrap"], "api.model"),
    **dict.fromkeys(["Session", "load_session"], "api.session"),
    **dict.fromkeys(["ablate", "steer", "swap"], "api.edits"),
    "Turn": "api.turn",
    "summarise": "api.batches",
    "SublensError": "errors",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return getattr(import_module(f"sublens.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'sublens' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
