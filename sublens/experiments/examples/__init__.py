"""Holds the 17 examples. They use only Sublens's public names, so any of them can be copied into a notebook."""

from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]
Rows = Iterator[dict[str, Any]]

GREEDY: Json = {"temperature": 0, "readout": False}
"""These settings give the likeliest reply, and spare the lens all work until a question is asked."""
