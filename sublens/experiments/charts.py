"""Draws each experiment's figure: the tested conditions beside their controls, and the course of some in detail."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sublens.experiments.catalog import Experiment
from sublens.experiments.running import Result
from sublens.experiments.verdicts import doable
from sublens.figures.sheet import INK, MUTED, READING, REPLYING, RULE, shades

TESTED, CONTROL, OTHER = REPLYING, "#c2701c", "#9aa0ad"
STYLE = {
    "font.size": 10,
    "text.color": INK,
    "text.parse_math": False,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": RULE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
}


def chart(result: Result, band: list[int]) -> Figure:
    """Draws the trials that the verdict counted. If it is not testable, it draws all of them."""
    experiment, rows = result.plan.experiment, result.rows
    measured = experiment.measured(rows)
    if result.outcome.verdict != "not testable":
        measured = doable(measured)
        rows = rows[rows.trial.isin(measured.trial)]
    detail = _by_layer if experiment.position else _DETAILS.get(experiment.name)
    height = max(2.7 if detail else 1.7, 0.7 + 0.48 * measured.condition.nunique())
    figure = Figure((9.6, height), layout="constrained")
    axes = figure.subplots(1, 2 if detail else 1, squeeze=False, gridspec_kw={"wspace": 0.08})[0]
    _conditions(axes[0], measured[measured.layer == "any"] if experiment.position else measured, experiment)
    if detail:
        detail(axes[1], rows, experiment, band)
    return figure


def _colour(condition: str, experiment: Experiment) -> str:
    return TESTED if condition in experiment.tested else CONTROL if condition in experiment.controls else OTHER


def _conditions(ax: Axes, rows: pd.DataFrame, experiment: Experiment) -> None:
    """Draws a bar for each condition's mean, and a dot for each item."""
    present = list(rows.condition.unique())
    order = [name for name in dict.fromkeys([*experiment.tested, *experiment.controls, *present]) if name in present]
    for place, condition in enumerate(order):
        values = rows[rows.condition == condition].groupby("item").value.mean().sort_values()
        colour = _colour(condition, experiment)
        ax.barh(place, values.mean(), 0.62, color=colour, alpha=0.85 if experiment.position else 0.35)
        if not experiment.position:
            ties = values.groupby((50 * values).round().to_numpy())  # Dots that would overlap are stacked.
            size = ties.transform("size")
            offsets = (ties.cumcount() - (size - 1) / 2) * np.minimum(0.12, 0.7 / size)
            ax.scatter(values, place + offsets, 11, color=colour, linewidths=0, alpha=0.8, clip_on=False, zorder=3)
        label = f"{values.mean():.0%}"
        ax.text(1.04, place, label, transform=ax.get_yaxis_transform(), va="center", color=colour, weight="bold")
    ax.set_yticks(range(len(order)), order, color=INK)
    ax.set(xlim=(0, 1), ylim=(len(order) - 0.5, -0.5), xlabel=experiment.measure.capitalize())
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.tick_params(length=0, pad=6)
    ax.grid(axis="x")


def _by_layer(ax: Axes, rows: pd.DataFrame, experiment: Experiment, band: list[int]) -> None:
    ax.axvspan(min(band, default=0), max(band, default=0), color="#f2f3f7", linewidth=0)
    for condition, line in rows[rows.layer != "any"].astype({"layer": int}).groupby("condition"):
        colour = _colour(str(condition), experiment)
        ax.plot(line.layer, line.value, color=colour, label=condition)
        ax.fill_between(line.layer, line.low, line.high, color=colour, alpha=0.13, linewidth=0)
    ax.set(xlabel="Layer (the band is shaded)", ylabel="In the top ten", ylim=(0, 1))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.legend(loc="upper left")


def _by_strength(ax: Axes, rows: pd.DataFrame, *_: object) -> None:
    ranks = rows.pivot_table("value", "strength", "trial")
    ax.plot(ranks.to_numpy(), color=OTHER, linewidth=0.6, alpha=0.6)
    ax.plot(ranks.median(axis=1).to_numpy(), "o-", color=TESTED, label="median word")
    ax.set_xticks(range(len(ranks)), [f"{strength:g}" for strength in ranks.index])
    ax.set(xlabel="Strength", ylabel="Reciprocal rank", yscale="log", ylim=(None, 1.5))
    ax.yaxis.set_major_formatter(lambda value, _: f"1/{1 / value:,.0f}" if value < 1 else "1")
    ax.minorticks_off()
    ax.legend()


def _around_threshold(ax: Axes, rows: pd.DataFrame, _: Experiment, band: list[int]) -> None:
    """Draws the mean share by layer, after moving each trial so that the band's share crosses a half at 0."""
    offsets, aligned = np.linspace(-0.5, 0.5, 41), []
    for _trial, own in rows.groupby("trial"):
        shares = own.pivot_table("value", "alpha", "layer")
        threshold = np.interp(0.5, shares[band].mean(axis=1).cummax(), shares.index)
        aligned.append([np.interp(threshold + offsets, shares.index, shares[layer]) for layer in shares])
    colours = shades(READING, "#fbfaf8", REPLYING)
    cells = ax.pcolormesh(offsets, shares.columns, np.mean(aligned, 0), cmap=colours, vmin=0, vmax=1, rasterized=True)
    for edge in (band[0] - 0.5, band[-1] + 0.5):
        ax.axhline(edge, color="white", linestyle="--", linewidth=1)
    ax.figure.colorbar(cells, ax=ax, label="First word's share", format=PercentFormatter(1))
    ax.set(xlabel="Blend, less its threshold", ylabel="Layer (the band is dashed)")
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))


def _along_list(ax: Axes, rows: pd.DataFrame, experiment: Experiment, _: list[int]) -> None:
    for condition in (*experiment.tested, *experiment.controls):
        held = rows[rows.condition == condition].groupby("comma").held.mean()
        ax.plot(held.index + 1, held, color=_colour(condition, experiment), label=condition)
    ax.set(xlabel="Words read", ylabel="Words in the top 25", ylim=(0, None))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 0.98), ncols=2)


_DETAILS: dict[str, Callable[[Axes, pd.DataFrame, Experiment, list[int]], None]] = {
    "verbal-introspection": _by_strength,
    "ignition": _around_threshold,
    "capacity": _along_list,
}
