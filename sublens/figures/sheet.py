"""Gives every figure its Axes, and the parts that they share: title, labels, colour bar, legend and caption."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from sublens.common.errors import SublensError
from sublens.figures.lettering import SIZE, Lettering

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Colormap
    from matplotlib.figure import Figure
    from pandas import DataFrame

Target: TypeAlias = "Axes | Figure | None"
"""Where to draw: on these Axes, on this empty figure, which is resized to fit, or on a new pyplot figure."""

Style: TypeAlias = dict[str, Any]
"""The properties of a line or a marker, by matplotlib's names."""

WIDTH = 504
"""The usual width of a figure in points. It is seven inches, the width of a paper's text."""

# These are the colours of the page's light theme.
INK, MUTED, RULE, ABSENT = "#1c2130", "#555b6a", "#d8d8d8", "#ececec"
READING, REPLYING, UNSPOKEN, EDIT, LOSS = "#7d4000", "#0a4699", "#7a1fa8", "#006b5b", "#b13312"

EMPHASIS = 0.4
"""Shades and axes show a probability to this power, as the page does, so that faint readings can be told apart."""
PROBABILITY_TICKS = {0: "0", 0.01: "1%", 0.1: "10%", 0.5: "50%", 1: "100%"}

SMALLEST_LABEL = 5.5

_SMALL = 7.0
_SLANTED_SPACING = 12
_LINE = 1.3
_LABEL_ROOM = 84


def shades(*colours: str) -> "Colormap":
    """Returns a colour map through these colours, in which a missing value is grey."""
    from matplotlib.colors import LinearSegmentedColormap

    return LinearSegmentedColormap.from_list("sublens", colours).with_extremes(bad=ABSENT)


class Sheet:
    """Wraps the Axes of one figure. All sizes are in points, and all text may be the user's."""

    def __init__(self, target: Target, height: float, width: float = WIDTH) -> None:
        """`height` is that of the plot with its labels. The title and the caption add their own."""
        from matplotlib.axes import Axes
        from matplotlib.figure import Figure

        if target is None:
            from matplotlib import pyplot

            target = pyplot.figure()
        self._own: Figure | None = None
        if isinstance(target, Figure) and not target.axes:
            self._own = target
            target.set_layout_engine("constrained")
            target.set_size_inches(width / 72, height / 72)
            target = target.add_subplot()
        if not isinstance(target, Axes):
            raise SublensError(f"ax= takes one matplotlib Axes or an empty Figure, not this {type(target).__name__}.")
        self.ax: Axes = target
        self.letters = Lettering()
        box = self.ax.get_window_extent()
        self.width: float = width if self._own else box.width * 72 / self.ax.figure.dpi
        self.height: float = height if self._own else box.height * 72 / self.ax.figure.dpi
        self.is_own = self._own is not None
        self.ax.grid(False)
        self.ax.minorticks_off()
        self.ax.spines[:].set_visible(False)
        self.ax.tick_params(length=0, pad=3, colors=INK, labelsize=SIZE, labelfontfamily=self._families())

    def cells(self, values: "DataFrame", **colouring: Any) -> "ScalarMappable":
        """Shades a cell for each value, centred on whole numbers. Cells that are wide enough have a gap between."""
        rows, columns = ([at - 0.5 for at in range(count + 1)] for count in values.shape)
        has_gaps = self.width / len(columns) >= 10
        edges = {"edgecolors": "white", "linewidth": 0.4} if has_gaps else {"rasterized": True}
        return self.ax.pcolormesh(columns, rows, values.to_numpy(float), **{**edges, **colouring})

    def text(self, x: float, y: float, content: str, room: float, size: float = SIZE, **style: Any) -> None:
        """Writes text at a place in the data, clipped to `room`."""
        shown = self.letters.clipped(content, room, size)
        self.ax.text(x, y, shown, **self.letters.style(size, **{"va": "center_baseline", "color": INK, **style}))

    def note(self, row: float, content: str, room: float = 150) -> None:
        """Writes a remark to the right of a row."""
        shown = self.letters.clipped(content, room, _SMALL)
        style = self.letters.style(_SMALL, color=MUTED, va="center_baseline", annotation_clip=False)
        self.ax.annotate(shown, (1, row), (6, 0), ("axes fraction", "data"), "offset points", **style)

    def rows(self, labels: Sequence[str], colours: Sequence[str] = (), title: str = "", room: float = 90) -> None:
        """Labels rows 0, 1, 2 and so on, from the top. Where they are too close, only some get a label."""
        every = math.ceil(SIZE * len(labels) / self.height) or 1
        places = range(0, len(labels), every)
        shown = [self.letters.clipped(labels[at], room) for at in places]
        self.ax.set_yticks(places, shown, **self.letters.style())
        for label, colour in zip(self.ax.get_yticklabels(), colours[::every], strict=False):
            label.set_color(colour)
        self.ax.set_ylim(max(len(labels), 1) - 0.5, -0.5)
        self.ax.set_ylabel(title, **self.letters.style(color=MUTED))

    def columns(self, labels: Mapping[int, str], count: int, room: float, colours: Sequence[str] = ()) -> None:
        """Labels some of `count` columns that share `room`. Of labels that would collide, the first given is kept."""
        pitch = room / max(count, 1)
        size = _SMALL if len(labels) < count else max(min(_SMALL, pitch), SMALLEST_LABEL)
        spacing = size if len(labels) == count else _SLANTED_SPACING
        places: list[int] = []
        for at in labels:
            if all(abs(at - other) * pitch >= spacing for other in places):
                places.append(at)
        shown = [self.letters.clipped(labels[at], _LABEL_ROOM, size) for at in places]
        is_flat = all(self.letters.width(label, size) <= pitch - 3 for label in shown)
        angle = 0 if is_flat else 50 if pitch >= _SLANTED_SPACING or len(labels) < count else 90
        pose = {"ha": "right", "va": "center", "rotation_mode": "anchor"} if angle else {}
        self.ax.set_xticks(places, shown, **self.letters.style(size, rotation=angle, **pose))
        for label, at in zip(self.ax.get_xticklabels(), places if colours else (), strict=False):
            label.set_color(colours[at])
        self.ax.tick_params(axis="x", length=2, color=RULE)
        self.ax.set_xlim(-0.5, max(count, 1) - 0.5)

    def across(self, title: str, *, ruled: bool = False) -> None:
        """Names the horizontal axis, and with `ruled` draws a faint line at each of its ticks."""
        self.ax.set_xlabel(self.letters.clipped(title, self.width), **self.letters.style(color=MUTED))
        if ruled:
            self.ax.grid(True, axis="x", color=RULE, linewidth=0.5)
            self.ax.set_axisbelow(True)

    def colour_bar(self, colours: "ScalarMappable", title: str, ticks: Mapping[float, str] | None = None) -> None:
        """Puts a small scale at the top right of the plot."""
        share = min(130 / self.height, 1)
        holder = self.ax.inset_axes((1 + 10 / self.width, 1 - share, 7 / self.width, share))
        bar = self.ax.figure.colorbar(colours, cax=holder)
        bar.outline.set_visible(False)
        if ticks:
            bar.set_ticks(list(ticks), labels=list(ticks.values()))
        if ticks and list(ticks) != sorted(ticks):  # The ticks are given from the weakest, which goes at the foot.
            holder.invert_yaxis()
        holder.minorticks_off()
        holder.tick_params(length=2, color=RULE, labelcolor=INK, labelsize=_SMALL, labelfontfamily=self._families())
        bar.set_label(title, **self.letters.style(_SMALL, color=MUTED))

    def legend(self, keys: Mapping[str, Style]) -> None:
        """Puts a row of keys above the plot. Each is a label with the properties of a line or marker."""
        from matplotlib.lines import Line2D

        labels = [self.letters.clipped(label, self.width / len(keys) - 20, _SMALL) for label in keys]
        legend = self.ax.legend(
            [Line2D([], [], **{"linestyle": "none", **style}) for style in keys.values()],
            labels,
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=len(keys),
            frameon=False,
            fontsize=_SMALL,
            borderaxespad=0.2,
            borderpad=0.2,
            handlelength=1.2,
            handletextpad=0.4,
            columnspacing=1.4,
        )
        for text in legend.get_texts():
            text.update(self.letters.style(_SMALL, color=INK))

    def finish(self, title: str, sentences: Iterable[str | None], caption: bool) -> "Axes":
        """Adds the title and the caption. The Axes' label keeps both as they were written, for `save`."""
        content = " ".join(filter(None, sentences))
        self.ax.set_label(f"{title}\n{content}")
        room = self.width - 12
        heading = self.letters.wrapped(title, room, SIZE + 2)
        lines = self.letters.wrapped(content, room, _SMALL) if caption else ""
        big = self.letters.style(SIZE + 2, color=INK)
        small = self.letters.style(_SMALL, color=MUTED, linespacing=_LINE, ha="left")
        if figure := self._own:
            figure.suptitle(heading, x=3 / self.width, ha="left", **big)
            added = len(heading.splitlines()) * (SIZE + 2) * _LINE + 6
            if lines:
                figure.supxlabel(lines, x=3 / self.width, **small)
                added += len(lines.splitlines()) * _SMALL * _LINE + 6
            figure.set_figheight(figure.get_figheight() + added / 72)
        else:
            self.ax.set_title(heading, loc="left", pad=16 if self.ax.get_legend() else 6, **big)
            if lines:
                below = ("axes fraction", self.ax.xaxis.label)
                self.ax.annotate(lines, (0, 0), (0, -6), below, "offset points", va="top", **small)
        return self.ax

    def _families(self) -> list[str]:
        return list(self.letters.style()["fontfamily"])
