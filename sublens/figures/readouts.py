"""Draws readings by token and layer: the grid of likeliest words, and the trace of one concept."""

import math
from typing import TYPE_CHECKING, Any, Literal

from sublens.common.errors import SublensError
from sublens.figures.caption import VOCABULARIES, after, provenance, quoted
from sublens.figures.sheet import EMPHASIS, PROBABILITY_TICKS, REPLYING, WIDTH, Sheet, Style, Target, shades
from sublens.figures.tokens import Tokens, numbered_frames, recorded_words
from sublens.protocol.concepts import name_of
from sublens.protocol.wording import describe_share

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Normalize
    from pandas import DataFrame

    from sublens.api.session import Turn

Measure = Literal["p", "rank", "score"]

_USUAL_TOKENS, _MOST_TOKENS = 48, 300
_CELL_WIDTH, _CELL_HEIGHT, _BESIDE_CELLS = 42, 11.5, 90
_WORD_SIZE, _SMALLEST_WORD = 7.0, 3.5
_MOST_COLUMNS = 220
_HEAT = ("#fbf7ff", "#b78be0", "#3d0a63")
_MEASURES = {"p": "probability", "rank": "rank", "score": "score"}
_RING: Style = {"marker": "o", "mfc": "none", "mec": "#f2a900", "mew": 1.2, "ms": 7, "clip_on": False}
_NEXT = "next"


def grid(turn: "Turn", *, ax: Target = None, caption: bool = True, **view: Any) -> "Axes":
    """Draws the likeliest word at each token and layer, beside the model's own next token.

    `view` takes what `turn.grid` does. Without `from_pos` and `to_pos`, a long turn is cut to the 48 tokens around the
    prompt's end.
    """
    is_placed = any(name not in ("lens", "layers", "vocabulary") for name in view)
    whole = Tokens.of_text(turn)
    if not is_placed and len(whole) > _USUAL_TOKENS:
        first = min(max(math.ceil(max(whole.borders, default=0)) - _USUAL_TOKENS // 2, 0), len(whole) - _USUAL_TOKENS)
        whole_count, wanted = len(whole), whole.positions[first : first + _USUAL_TOKENS]
        cut = f"It shows {_USUAL_TOKENS} of the turn's {whole_count} tokens, from position {wanted[0]} to {wanted[-1]}."
        view |= {"from_pos": wanted[0], "to_pos": wanted[-1]} if turn.frames[0].pos is not None else {}
    else:
        cut, wanted = None, whole.positions
    table, is_complete = _likeliest(turn, view)
    tokens = Tokens(turn, table.pos if is_placed else wanted)
    if len(tokens) > _MOST_TOKENS:
        raise SublensError(f"A grid holds up to {_MOST_TOKENS} tokens, and these are {len(tokens)}. Choose fewer.")
    table = table[table.pos.isin(tokens.positions)]
    columns = [*_layers(turn, table, view), *[_NEXT] * is_complete]

    width = max(WIDTH, _CELL_WIDTH * len(columns) + _BESIDE_CELLS)
    sheet = Sheet(ax, _CELL_HEIGHT * max(len(tokens), 6) + 35, width)
    values = table.pivot(index="pos", columns="layer", values="p").reindex(tokens.positions, columns=columns)
    mesh = sheet.cells(values, cmap=shades("#fcfdff", "#d3e1f5", "#7ba5e0"), norm=_probability_scale())
    room = (sheet.width - _BESIDE_CELLS * sheet.is_own) / len(columns) - 2
    size = min(_WORD_SIZE, room / 4.5, 0.8 * sheet.height / max(len(tokens), 1))
    if size >= _SMALLEST_WORD:
        for pos, layer, word in zip(table.pos, table.layer, table.word, strict=True):
            style = {"ha": "center", "in_layout": False}
            sheet.text(columns.index(layer), tokens.index[pos], word, room, size, **style)
    sheet.rows(tokens.labels, tokens.colours, room=60)
    sheet.columns(dict(enumerate(map(str, columns))), len(columns), sheet.width)
    sheet.ax.tick_params(axis="x", labeltop=sheet.is_own, length=0)
    sheet.across("layer")
    for border in tokens.borders:
        sheet.ax.axhline(border, color=REPLYING, linewidth=0.8)
    if is_complete:
        sheet.ax.axvline(len(columns) - 1.5, color="white", linewidth=3)
    sheet.colour_bar(mesh, "probability", PROBABILITY_TICKS)
    sentences = [
        "Each row is a token, brown in the prompt and blue in the reply.",
        "The last column is the model's own next token."
        if is_complete
        else "The session has only each token's strongest words, so a cell shows the likeliest of those.",
        "Grey cells have no recorded word." if values.isna().to_numpy().any() else None,
        "There is no room here for the words." if size < _SMALLEST_WORD else None,
        cut,
        f"Vocabulary: {VOCABULARIES[view.get('vocabulary') or turn.recorded.vocabulary]}.",
        *provenance(turn.recorded, view.get("lens", "main"), tokens.positions),
    ]
    return sheet.finish("The likeliest word at each token and layer", sentences, caption)


def trace(
    turn: "Turn", concept: Any, *, measure: Measure | None = None, ax: Target = None, caption: bool = True, **view: Any
) -> "Axes":
    """Draws one concept at each token and layer, and rings the cell where it is strongest.

    `concept` and `view` take what `turn.watch` does. `measure` is "p", "rank" or "score". By default it is the
    probability, or the score for a phrase, which has none.
    """
    if measure not in (None, *_MEASURES):
        raise SublensError(f'measure= takes "p", "rank" or "score", not {measure!r}.')
    table, positions = _track(turn, concept, view)
    if table.word.nunique() > 1:
        raise SublensError("A trace follows one concept. Draw one for each.")
    name = str(table.word.iloc[0])
    measure = measure or ("p" if table.p.notna().all() else "score")
    if measure not in table or table[measure].isna().all():
        raise SublensError(f"There is no {_MEASURES[measure]} on record for {name!r}. Choose another measure.")
    is_placed = any(key not in ("lens", "layers") for key in view)
    tokens = Tokens(turn, positions) if is_placed else Tokens.of_text(turn, positions)
    layers = _layers(turn, table, view)
    table = table[table.pos.isin(tokens.positions)].astype({measure: float})
    values = table.pivot(index="layer", columns="pos", values=measure).reindex(layers, columns=tokens.positions)
    # Tokens that share a column all take the strongest of their values, so that a brief peak stays visible.
    share = math.ceil(len(tokens) / _MOST_COLUMNS)
    groups = values.T.groupby([at // share for at in range(len(tokens))])
    values = groups.transform("min" if measure == "rank" else "max").T

    sheet = Sheet(ax, min(max(14 * len(layers), 100), 200) + 60)
    norm, ticks = _scale(measure, table)
    colours = shades(*(_HEAT[::-1] if measure == "rank" else _HEAT))
    mesh = sheet.cells(values, cmap=colours, norm=norm)
    sheet.rows([*map(str, layers)], title="layer")
    peak = table.sort_values(measure, ascending=measure == "rank", kind="stable").head(1)
    tokens.label_columns(sheet, sheet.width - 75 * sheet.is_own, peak.pos)
    sheet.colour_bar(mesh, _MEASURES[measure], ticks)
    sentences = []
    for pos, layer, value in zip(peak.pos, peak.layer, peak[measure], strict=True):
        sheet.ax.plot(tokens.index[pos], layers.index(layer), **_RING)
        amount = {"p": describe_share(value), "rank": f"rank {value:,.0f}", "score": f"{value:.1f}"}[measure]
        sentences.append(f"The ring marks its peak: {amount} at layer {layer}, {after(turn.recorded, pos)}.")
    if measure == "score":
        sentences.append("A score counts standard deviations above what unrelated text gives.")
    if values.isna().to_numpy().any():
        sentences.append("In grey cells it was not recorded, so it is unknown and not zero.")
    if share > 1:
        sentences.append(f"Every {share} tokens share a column, which shows the strongest of them.")
    sentences += provenance(turn.recorded, view.get("lens", "main"), tokens.positions)
    return sheet.finish(f"The {_MEASURES[measure]} of {quoted(name, 60)} by token and layer", sentences, caption)


def _likeliest(turn: "Turn", view: dict[str, Any]) -> tuple["DataFrame", bool]:
    """Returns each cell's first word, and whether the session has whole grids and not only its strongest words."""
    try:
        table = turn.grid(**view).query("order == 1").astype({"layer": object})
    except SublensError:
        if turn.session.model:
            raise
        return recorded_words(turn, view).sort_values("p").drop_duplicates(["pos", "layer"], keep="last"), False
    return table.assign(layer=table.layer.where(table.kind != "next", _NEXT)), True


def _track(turn: "Turn", concept: Any, view: dict[str, Any]) -> tuple["DataFrame", list[int]]:
    """Returns the concept's readings and their positions. With no model, a word is known where it was listed."""
    try:
        table = turn.watch(concept, **view)
    except SublensError:
        if turn.session.model or not isinstance(concept, str):
            raise
        listed = recorded_words(turn, view)
        table = listed[listed.word == (concept if concept in set(listed.word) else concept.strip().lower())]
        if table.empty:
            raise SublensError(
                f"{name_of(concept)!r} was neither watched in this turn nor among its recorded words. "
                "Open the session with its model to ask for it."
            ) from None
        return table, [pos for pos, _ in numbered_frames(turn) if listed.pos.min() <= pos <= listed.pos.max()]
    return table, list(table.pos)


def _layers(turn: "Turn", table: "DataFrame", view: dict[str, Any]) -> list[Any]:
    """Lists the table's layers, and those that were read but have no recorded word."""
    read = turn.recorded.hello.layers if not view.keys() & {"lens", "layers"} else []
    return sorted({*read, *table.layer} - {_NEXT})


def _probability_scale() -> "Normalize":
    from matplotlib.colors import PowerNorm

    return PowerNorm(EMPHASIS, 0, 1)


def _scale(measure: Measure, table: "DataFrame") -> tuple["Normalize", dict[float, str] | None]:
    from matplotlib.colors import LogNorm, Normalize

    if measure == "rank":
        return LogNorm(1, 10_000), {10_000: "≥10,000", 1000: "1,000", 100: "100", 10: "10", 1: "1"}
    if measure == "score":
        return Normalize(0, max(6, table.score.max())), None
    return _probability_scale(), PROBABILITY_TICKS
