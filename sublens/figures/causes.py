"""Draws what changes an answer: an edit's effect beside its controls, a sweep of the edit, and the words of a why."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from sublens.common.errors import SublensError
from sublens.figures.caption import after, provenance, quoted
from sublens.figures.sheet import EDIT, EMPHASIS, INK, LOSS, MUTED, PROBABILITY_TICKS, Sheet, Style, Target, shades
from sublens.figures.tokens import Tokens
from sublens.protocol.wording import describe_share

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from sublens.api.session import Turn

_ROW = 22
_CONTROLS: Style = {"marker": "s", "color": "#9a9a9a", "ms": 6, "mew": 0}
_EDITED: Style = {"marker": "o", "color": EDIT, "ms": 5.5, "mew": 0}
_MEASURED: Style = {"marker": "D", "color": INK, "ms": 4, "mew": 0}
_HOLLOW: Style = {"marker": "o", "mfc": "white", "mec": INK, "mew": 1.1, "ms": 7}
_LEAST_LABELLED = 0.05
_CERTAINTY = 1e-9  # A recorded probability can be exactly 0 or 1, which has no log-odds.


def effect(turn: "Turn", *answers: str | Iterable[str], ax: Target = None, caption: bool = True, **how: Any) -> "Axes":
    """Draws each answer's probability without and with the turn's edits, beside the range of the random controls.

    `answers` and `how` take what `turn.effect` does.
    """
    table = turn.effect(*answers, **how)
    first = table.iloc[0]
    sheet = Sheet(ax, _ROW * len(table) + 55)
    sheet.rows(list(table.answer))
    sheet.ax.set_xscale("function", functions=(lambda p: abs(p) ** EMPHASIS, lambda x: abs(x) ** (1 / EMPHASIS)))
    sheet.ax.set_xlim(0, 1)
    sheet.ax.set_xticks(list(PROBABILITY_TICKS), list(PROBABILITY_TICKS.values()))
    for row, answer in enumerate(table.to_dict("records")):
        _range(sheet, row, answer["control_min"], answer["control_max"])
        sheet.ax.plot([answer["clean"], answer["edited"]], [row, row], color=EDIT, linewidth=1.2, clip_on=False)
        sheet.ax.plot(answer["clean"], row, clip_on=False, **_HOLLOW)
        sheet.ax.plot(answer["edited"], row, clip_on=False, **_EDITED)
        sheet.note(row, f"  {describe_share(answer['clean'])} → {describe_share(answer['edited'])}")
    sheet.across("probability as the next token", ruled=True)
    sheet.legend({"unedited": _HOLLOW, "edited": _EDITED, "random edits": _CONTROLS})
    sentences = [
        "Grey spans the random edits of equal norm.",
        first["message"],
        f"Loss on an unrelated passage, in nats a token: {first['loss_clean']:.2f} unedited, "
        f"{first['loss_edited']:.2f} edited.",
        *provenance(turn.recorded),
    ]
    return sheet.finish(f"The effect of the edit on the token {after(turn.recorded, first['pos'])}", sentences, caption)


def sweep(turn: "Turn", answer: str | None = None, *, ax: Target = None, caption: bool = True, **how: Any) -> "Axes":
    """Draws how an answer's log-odds change when the edits are confined to one token and one band of layers.

    `answer` and `how` take what `turn.sweep` does. With no answer, it is that of the turn's latest sweep.
    """
    import numpy

    if answer is None and not turn.recorded.sweeps():
        raise SublensError("This turn has no sweep. Name the answer to measure, with the turn's model loaded.")
    answer = turn.recorded.sweeps()[-1].answer.word if answer is None else answer
    table = turn.sweep(answer, **how)
    if table.empty:
        raise SublensError("This sweep was stopped before its first token, so there is nothing to draw.")
    p, clean = (table[name].clip(_CERTAINTY, 1 - _CERTAINTY) for name in ("p", "clean"))
    bands = [
        "all its layers" if whole else f"{first}" if first == last else f"{first}–{last}"
        for first, last, whole in zip(table.first_layer, table.last_layer, table.whole, strict=True)
    ]
    table = table.assign(band=bands, change=numpy.log(p / (1 - p) * (1 - clean) / clean))
    changes = table.pivot(index="band", columns="pos", values="change").reindex(list(dict.fromkeys(bands)))
    reach = max(1, table.change.abs().max())  # At least one nat, so that a map of next to nothing looks like it.

    sheet = Sheet(ax, max(13 * len(changes), 100) + 60)
    # Red and blue stay apart for colour-blind readers.
    colours = shades("#b2402f", "#eaa58f", "#f7f7f7", "#92bfdd", "#2166ac")
    mesh = sheet.cells(changes, cmap=colours, vmin=-reach, vmax=reach)
    sheet.rows(list(changes.index), title="edited layers")
    sheet.ax.axhline(len(changes) - 1.5, color="white", linewidth=3)
    room = sheet.width - 115 * sheet.is_own
    tokens = Tokens(turn, table.pos)
    if len(tokens) == len(changes.columns):
        tokens.label_columns(sheet, room, table.pos[table.change.abs().nlargest(3).index])
    else:  # The sweep began in an earlier turn, whose tokens this one does not have.
        sheet.columns(dict(enumerate(map(str, changes.columns))), len(changes.columns), room)
        sheet.across("position")
    for (row, column), change in numpy.ndenumerate(changes.to_numpy()):
        if room / len(changes.columns) >= 19 and abs(change) >= _LEAST_LABELLED * reach:
            colour = "white" if abs(change) > 0.7 * reach else INK
            sheet.text(column, row, _signed(change), 30, 6.5, ha="center", color=colour)
    sheet.colour_bar(mesh, "change in log-odds")

    pos = table.answer_pos.iloc[0]
    drawn = next(
        one
        for one in reversed(turn.recorded.sweeps())
        if list(table.p[table.whole == 1]) == one.whole and (one.answer.word, one.pos) == (table.answer.iloc[0], pos)
    )
    sentences = [
        "Each cell confines the edit to one token and one band of layers.",
        f"Unedited, the probability is {describe_share(table.clean.iloc[0])}.",
        *provenance(turn.recorded, edits=[edit.as_recorded() for edit in drawn.interventions]),
    ]
    title = f"Where the edit matters for {quoted(answer, 40)} {after(turn.recorded, pos)}"
    return sheet.finish(title, sentences, caption)


def why(
    turn: "Turn", pos: int | None = None, *, words: int = 12, ax: Target = None, caption: bool = True, **how: Any
) -> "Axes":
    """Draws the `words` words that most helped or hindered the token after `pos`: estimated, and measured by removal.

    `pos` and `how` take what `turn.why` does.
    """
    table = turn.why(pos, **how)
    asked = table.attrs
    table = table.loc[table.estimate.astype(float).abs().nlargest(words).index.sort_values()]

    sheet = Sheet(ax, 16 * max(len(table), 3) + 55)
    sheet.rows(list(table.word), [MUTED if said else INK for said in table.said])
    bars = [EDIT if estimate > 0 else LOSS for estimate in table.estimate]
    sheet.ax.barh(range(len(table)), table.estimate, height=0.62, color=bars, alpha=0.45, linewidth=0)
    sheet.ax.axvline(0, color=INK, linewidth=0.6)
    for row, cause in enumerate(table.to_dict("records")):
        _range(sheet, row, cause["random_min"], cause["random_max"], 3.5)
        sheet.ax.plot(cause["measured"], row, zorder=4, **_MEASURED)
        place = f"layer {cause['layer']}, {after(turn.recorded, cause['pos'])}"
        sheet.note(row, f"{place}{', in the text' * cause['said']}", 190)
    sheet.ax.use_sticky_edges = False
    sheet.across("what removing the word costs the token, in nats of log-odds", ruled=True)
    estimated = {"marker": "s", "color": EDIT, "alpha": 0.45, "ms": 7, "mew": 0}
    sheet.legend({"estimated": estimated, "measured": _MEASURED, "random removals": _CONTROLS})
    sentences = [
        f"The token's probability is {describe_share(asked['p'])}.",
        "A bar is the gradient's estimate for the cells where the word was read, and the note names its largest part.",
        "A diamond is what removing the word there really did." if table.measured.notna().any() else None,
        *asked["notes"],
        *provenance(turn.recorded, "main", table.pos),
    ]
    title = (
        f"The words behind {quoted(asked['token'].removeprefix('␣') or '␣', 40)} {after(turn.recorded, asked['pos'])}"
    )
    return sheet.finish(title, sentences, caption)


def _range(sheet: Sheet, row: int, low: float, high: float, height: float = 13) -> None:
    """Draws the controls' range as a grey band. Its ends are marked, so that even a narrow one can be seen."""
    style: Style = {"color": _CONTROLS["color"], "clip_on": False, "solid_capstyle": "butt"}
    sheet.ax.plot([low, high], [row, row], linewidth=height, marker="|", ms=height, mew=1.5, **style)


def _signed(change: float) -> str:
    return f"{change:+.1f}".replace("-", "−")
