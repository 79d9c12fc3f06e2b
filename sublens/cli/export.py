"""Defines `sublens export`, which converts a session file to a page, a table or a figure."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from sublens.cli.options import Overwrite
from sublens.common.errors import SublensError

Table = Literal["readings", "effects", "sweeps", "whys", "turns"]
Figure = Literal["overview", "grid", "trace", "effect", "sweep", "why", "diff"]

_FIGURE_PANEL = "For a figure"
_FLAGS_OF_FIGURE = {
    "overview": (),
    "grid": ("lens", "at", "from_pos", "to_pos"),
    "trace": ("concept", "lens", "at", "from_pos", "to_pos"),
    "effect": ("concept", "pos"),
    "sweep": ("concept", "pos"),
    "why": ("pos",),
    "diff": ("concept", "against"),
}


def _flag(text: str, **limits: Any) -> Any:
    return typer.Option(help=text, rich_help_panel=_FIGURE_PANEL, show_default=False, **limits)


def export(
    session: Annotated[Path, typer.Argument(help="A session file, or an export from Neuronpedia (.json).")],
    out: Annotated[
        Path,
        typer.Option(
            help="FILE.html is a page that plays from disk, FILE.csv a table, and .pdf, .svg or .png a figure."
        ),
    ],
    table: Annotated[Table, typer.Option(help="Which table FILE.csv holds.")] = "readings",
    figure: Annotated[Figure | None, _flag("Which figure to draw. Default: overview, or trace with --concept.")] = None,
    turn: Annotated[int | None, _flag("The turn to draw, counted from 1. Default: the last.", min=1)] = None,
    concept: Annotated[
        str | None, _flag("The concept of a trace or a diff, or the answer of an effect or a sweep.")
    ] = None,
    lens: Annotated[Literal["main", "logit", "second"] | None, _flag("The lens of a grid or a trace.")] = None,
    at: Annotated[
        str | None, _flag("The place that a grid or a trace shows, such as reply or a piece of text.")
    ] = None,
    from_pos: Annotated[int | None, _flag("The first position of a grid or a trace.", min=0)] = None,
    to_pos: Annotated[int | None, _flag("The last position of a grid or a trace.", min=0)] = None,
    pos: Annotated[int | None, _flag("The position whose next token an effect, sweep or why is about.", min=0)] = None,
    against: Annotated[
        str | None,
        _flag("A diff's other turn: its number, or a session file for its last. Default: the turn that it reruns."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Convert a session to a self-contained page, a table or a figure. This needs no model and no browser."""
    from sublens.protocol.exporting import FIGURE_FORMS, check_destination, check_replaceable
    from sublens.protocol.files import stream_session

    flags = {
        "concept": concept,
        "lens": lens,
        "at": at,
        "from_pos": from_pos,
        "to_pos": to_pos,
        "pos": pos,
        "against": against,
    }
    given = {name: value for name, value in flags.items() if value is not None}
    check_destination(out, (".html", ".csv", *FIGURE_FORMS), [("the session", session)])
    is_figure = out.suffix.lower() in FIGURE_FORMS
    if not is_figure and (figure or turn or given):
        name = "figure" if figure else "turn" if turn else next(iter(given)).replace("_", "-")
        raise SublensError(f"--{name} is for a figure, so --out must end in .pdf, .svg or .png.")
    if is_figure and table != "readings":
        raise SublensError("--table is for FILE.csv. Choose a figure with --figure.")
    if not overwrite:
        # A pipe can be read only once, and that is for the export.
        check_replaceable(out, () if session.is_fifo() else stream_session(session), source=session)
    if is_figure:
        _draw(session, out, figure or ("trace" if concept else "overview"), turn, given)
    else:
        _convert(session, out, table)


def _convert(session: Path, out: Path, table: Table) -> None:
    from sublens.protocol.answers import Effect, Sweep
    from sublens.protocol.exporting import export_session
    from sublens.protocol.files import CountedEvents, stream_session
    from sublens.protocol.why import Why

    events = CountedEvents(stream_session(session))
    export_session(events, out, table)
    typer.echo(f"Wrote {out}")
    if out.suffix.lower() == ".csv":
        for other, kind in (("effects", Effect), ("sweeps", Sweep), ("whys", Why)):
            if events.counts[kind] and other != table:
                typer.echo(f"The session also holds {other}, which --table {other} writes.")


def _draw(path: Path, out: Path, figure: Figure, number: int | None, flags: dict[str, Any]) -> None:
    from sublens.api import Turn, load_session, plot
    from sublens.figures.saving import new_figure

    if misplaced := [name for name in flags if name not in _FLAGS_OF_FIGURE[figure]]:
        raise SublensError(f"--figure {figure} takes no --{misplaced[0].replace('_', '-')}.")
    if figure == "trace" and "concept" not in flags:
        raise SublensError("A trace follows one concept. Name it with --concept.")
    canvas, session = new_figure(), load_session(path)

    def turn_of(turns: list[Turn], number: int | None) -> Turn:
        if not turns:
            raise SublensError("The session has no turns, so there is nothing to draw.")
        if number is not None and not 1 <= number <= len(turns):
            raise SublensError(f"There is no turn {number}: {path} has {len(turns)}, counted from 1.")
        return turns[(number or 0) - 1]

    arguments: list[Any] = [turn := turn_of(session.turns, number)]
    if figure == "diff":
        baseline = turn.recorded.baseline
        if not (against := flags.pop("against", baseline and str(baseline.number))):
            raise SublensError("This turn reruns no other. Name the turn to compare it with in --against.")
        is_number = against.isdecimal()
        arguments.insert(
            0, turn_of(session.turns, int(against)) if is_number else turn_of(load_session(against).turns, None)
        )
    if "concept" in flags:
        arguments.append(flags.pop("concept"))
    plot.save(getattr(plot, figure)(*arguments, ax=canvas, **flags), out, overwrite=True)
    typer.echo(f"Wrote {out}")
