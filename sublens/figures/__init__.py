"""Draws figures of a turn with matplotlib. Users reach this package as `sublens.plot`.

Each figure returns its Axes, and has a caption that says where its numbers come from unless `caption=False`. With
`ax=` it is drawn on those Axes, and otherwise on a new pyplot figure of the size that it needs. Importing this package
does not import matplotlib.
"""

from sublens.figures.causes import effect, sweep, why
from sublens.figures.differences import diff
from sublens.figures.readouts import grid, trace
from sublens.figures.saving import save
from sublens.figures.summary import overview

__all__ = ["diff", "effect", "grid", "overview", "save", "sweep", "trace", "why"]
