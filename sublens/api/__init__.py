"""Offers the Python interface. Importing it imports neither torch nor pandas."""

from sublens.api.model import LensedModel, load, summarise, wrap
from sublens.api.session import Session, Turn, load_session
from sublens.api.settings import ablate, mix, steer, swap
from sublens.common.errors import SublensError

__all__ = [
    "LensedModel",
    "Session",
    "SublensError",
    "Turn",
    "ablate",
    "load",
    "load_session",
    "mix",
    "steer",
    "summarise",
    "swap",
    "wrap",
]
