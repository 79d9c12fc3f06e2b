"""Writes a figure as PDF, SVG or PNG."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sublens.common.files import replacing
from sublens.protocol.exporting import FIGURE_FORMS, FIGURE_MARK, check_destination, check_replaceable
from sublens.protocol.visible import made_visible

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_DOTS_PER_INCH = 200
# Text stays text that can be searched and edited, in the kind of font that publishers accept.
_WHILE_SAVING: dict[Any, Any] = {"svg.fonttype": "none", "pdf.fonttype": 42, "svg.hashsalt": "sublens"}


def new_figure() -> "Figure":
    """Returns an empty figure that needs no window, and that pyplot does not keep."""
    from matplotlib.figure import Figure

    return Figure()


def save(figure: "Axes | Figure", path: str | PathLike[str], *, overwrite: bool = False) -> None:
    """Writes a figure, or the one that these Axes are on, as FILE.pdf, FILE.svg or FILE.png.

    The captions go into the file's metadata too. Without `overwrite`, an existing file is replaced only if it is a
    figure that Sublens saved.
    """
    from matplotlib import rc_context

    destination = Path(path).expanduser()
    check_destination(destination, FIGURE_FORMS)
    if not overwrite:
        check_replaceable(destination, option="overwrite=True")
    whole = figure.figure.figure  # The first step may lead only to a subfigure.
    form = destination.suffix.lower()[1:]
    captions = " ".join(str(ax.get_label()).replace("\n", ". ", 1) for ax in whole.axes if "\n" in str(ax.get_label()))
    metadata = {
        "Software" if form == "png" else "Creator": FIGURE_MARK,
        "Subject" if form == "pdf" else "Description": " ".join(map(made_visible, captions.split(" "))),
        {"pdf": "CreationDate", "svg": "Date", "png": "Creation Time"}[
            form
        ]: None,  # The same figure gives the same file.
    }
    with rc_context(_WHILE_SAVING), replacing(destination) as stream:
        whole.savefig(stream, format=form, dpi=_DOTS_PER_INCH, metadata=metadata, bbox_inches="tight")
