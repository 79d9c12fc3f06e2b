"""Draws the overview of a turn: its most telling words, and the tokens and layers at which each was there."""

from collections import defaultdict
from typing import TYPE_CHECKING

from sublens.common.errors import SublensError
from sublens.figures.caption import VOCABULARIES, provenance, quoted
from sublens.figures.sheet import INK, MUTED, RULE, UNSPOKEN, Sheet, Target, shades
from sublens.figures.tokens import Tokens, words_in_frames
from sublens.protocol.highlights import unspoken_in, weight_of
from sublens.protocol.mentions import first_of_each_stem, is_function_word, mentions_in

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from sublens.api.session import Session, Turn

_ROW = 13
_AREA_POWER = 0.6
_SHALLOW_TO_DEEP = ("#f2c14e", "#e0703a", "#a8327f", "#3d0a63", "#14062b")


def overview(turn: "Turn | Session", *, words: int = 8, ax: Target = None, caption: bool = True) -> "Axes":
    """Draws up to `words` words that the text never has, and as many that it has, at each token where they were read.

    A session stands for its last turn. This needs only what every session records.
    """
    turn = last_turn(turn)
    tokens, recorded = Tokens.of_text(turn), turn.recorded
    unspoken = [found.word for found in unspoken_in(recorded)[:words]]
    shown = [*unspoken, *_spoken(turn, tokens)[:words]]
    table = words_in_frames(turn)
    table = table[table.word.isin(shown) & table.pos.isin(tokens.positions)].sort_values("p", ascending=False)
    dots, peaks = table.drop_duplicates(["word", "pos"]), table.drop_duplicates("word").set_index("word")

    sheet = Sheet(ax, _ROW * max(len(shown), 4) + 75)
    sheet.rows(shown, [UNSPOKEN if word in unspoken else INK for word in shown], " ")
    for group, colour, rows in (
        ("never said", UNSPOKEN, range(len(unspoken))),
        ("said", INK, range(len(unspoken), len(shown))),
    ):
        if rows:
            style = sheet.letters.style(color=colour, rotation=90, ha="center", va="center", annotation_clip=False)
            sheet.ax.annotate(group, (0.5, (rows[0] + rows[-1]) / 2), xycoords=(sheet.ax.yaxis.label, "data"), **style)
    tokens.label_columns(sheet, sheet.width - 105 * sheet.is_own, peaks.pos[shown])
    for row in range(len(shown)):
        sheet.ax.axhline(row, color=RULE, linewidth=0.5, zorder=0)
    if 0 < len(unspoken) < len(shown):
        sheet.ax.axhline(len(unspoken) - 0.5, color=MUTED, linewidth=0.5, linestyle=(0, (2, 2)))
    if shown:
        # Dots shrink where tokens are close, so that neighbours stay apart.
        largest = min(max(1.5 * sheet.width / len(tokens), 5), 10, 0.9 * sheet.height / len(shown)) ** 2
        marks = sheet.ax.scatter(
            dots.pos.map(tokens.index),
            dots.word.map(shown.index),
            s=largest * dots.p**_AREA_POWER + 1,
            c=dots.layer,
            cmap=shades(*_SHALLOW_TO_DEEP),
            vmin=0,
            vmax=max(recorded.hello.n_layers - 1, 1),
            edgecolors="white",
            linewidths=0.3,
            clip_on=False,
            zorder=3,
        )
        sheet.colour_bar(marks, "layer where it is likeliest")
        diameters = {f"{p:.0%}": (largest * p**_AREA_POWER + 1) ** 0.5 for p in (0.01, 0.1, 1)}
        sheet.legend({name: {"marker": "o", "color": MUTED, "mew": 0, "ms": size} for name, size in diameters.items()})
    else:
        has_words = any(frame.thoughts for frame in turn.frames)
        absence = "No word stands out in this turn." if has_words else "This turn has no recorded words."
        sheet.text(0.5, 0.5, absence, 300, ha="center", transform=sheet.ax.transAxes)
    sentences = [
        "In each group the most telling words come first." * bool(shown),
        "A dot marks a token at which the lens recorded the word, and its size is the probability. "
        "With no dot, the probability is unknown and not zero." * bool(shown),
        f"Vocabulary: {VOCABULARIES[recorded.vocabulary]}.",
        f"The model replied {quoted(turn.reply)}." if turn.reply else None,
        *provenance(recorded, "main", tokens.positions),
    ]
    return sheet.finish(f"What the lens read in {quoted(turn.text, 70)}", sentences, caption)


def last_turn(given: "Turn | Session") -> "Turn":
    """Returns a turn as it is, or a session's last."""
    if not hasattr(given, "turns"):
        return given
    if not given.turns:
        raise SublensError("This session has no turns, so there is nothing to draw.")
    return given.turns[-1]


def _spoken(turn: "Turn", tokens: Tokens) -> list[str]:
    """Lists the words of the readout that the text has too, most telling first."""
    weights: dict[str, float] = defaultdict(float)
    for frame in tokens.frames.values():
        for thought in frame.thoughts:
            weights[thought.w] += weight_of(thought)
    mentions, vocabulary = mentions_in(turn.recorded), turn.recorded.vocabulary
    ranked = sorted((word for word, weight in weights.items() if weight > 0), key=lambda word: -weights[word])
    return first_of_each_stem(w for w in ranked if not is_function_word(w) and mentions.holds(w, vocabulary))
