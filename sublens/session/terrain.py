"""The event that carries a model's map of words."""

from typing import Literal

from sublens.session.record import Record


class Terrain(Record):
    type: Literal["terrain"] = "terrain"
    words: list[str]
