"""Offers the Python interface. Importing it imports none of torch, pandas and matplotlib."""

from sublens import figures as plot
from sublens.api.diff import align, diff
from sublens.api.lenses import evaluate, fit
from sublens.api.model import LensedModel, load, summarise, wrap
from sublens.api.scanning import compare_groups
from sublens.api.session import Session, Turn, load_session
from sublens.api.settings import ablate, mix, steer, swap
from sublens.common.errors import SublensError

__all__ = [
    "LensedModel",
    "Session",
    "SublensError",
    "Turn",
    "ablate",
    "align",
    "compare_groups",
    "diff",
    "evaluate",
    "fit",
    "load",
    "load_session",
    "mix",
    "plot",
    "steer",
    "summarise",
    "swap",
    "wrap",
]
