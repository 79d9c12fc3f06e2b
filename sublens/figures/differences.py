"""Draws the concepts that differ most between two turns."""

from typing import TYPE_CHECKING, Any

from sublens.api.diff import diff as differing_concepts
from sublens.figures.caption import after, provenance, quoted
from sublens.figures.sheet import MUTED, Sheet, Style, Target
from sublens.protocol.wording import describe_edits

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from sublens.api.session import Turn

_COLOURS = {"a": "#c05a12", "b": "#2166ac"}
_MARKERS = {"a": "o", "b": "D"}


def diff(
    a: "Turn", b: "Turn", *concepts: Any, words: int = 14, ax: Target = None, caption: bool = True, **how: Any
) -> "Axes":
    """Draws the first `words` rows of `sublens.diff(a, b, *concepts, **how)`, each with its score in both turns."""
    table = differing_concepts(a, b, *concepts, **how).head(words)
    measure = "score" if table[["score_a", "score_b"]].notna().to_numpy().any() or table.empty else "p"
    table = table.sort_values("higher", kind="stable")
    sheet = Sheet(ax, 16 * max(len(table), 3) + 55)
    sheet.rows(list(table.word), [_COLOURS.get(side, MUTED) for side in table.higher])
    styles: dict[str, Style] = {
        side: {"marker": _MARKERS[side], "color": _COLOURS[side], "ms": 5.5 - (side == "b"), "mew": 0} for side in "ab"
    }
    has_gaps = False
    for row, (found, is_missing) in enumerate(
        zip(table.to_dict("records"), table.isna().to_dict("records"), strict=True)
    ):
        values = {side: found[f"{measure}_{side}"] for side in "ab" if not is_missing[f"{measure}_{side}"]}
        sheet.ax.plot(list(values.values()), [row] * len(values), color="#b4b4b4", linewidth=1.2)
        for side, value in values.items():
            sheet.ax.plot(value, row, **styles[side])
        side, turn = ("b", b) if found["higher"] == "b" else ("a", a)
        unknown = "".join(f"unknown in {other.upper()}; " for other in "ab" if other not in values)
        has_gaps |= bool(unknown)
        sheet.note(row, f"{unknown}layer {found[f'layer_{side}']}, {after(turn.recorded, found[f'pos_{side}'])}", 200)
    sheet.ax.axvline(0, color=MUTED, linewidth=0.6)
    sheet.across(
        "score, in standard deviations above unrelated text" if measure == "score" else "probability", ruled=True
    )
    names = _names(a, b)
    sheet.legend({f"{side.upper()}: {name}": styles[side] for side, name in zip("ab", names, strict=True)})
    of_a, of_b = (provenance(turn.recorded, "main", table[f"pos_{side}"]) for side, turn in (("a", a), ("b", b)))
    shared = [sentence for sentence in of_a if sentence in of_b]
    sentences = [
        "Each concept is shown at the aligned tokens and paired layers where the two turns differ most in it.",
        "A concept that one turn did not record is unknown there, and not zero." if has_gaps else None,
        *(
            f"{label} — {' '.join(own)}"
            for label, own in (("A", _without(of_a, shared)), ("B", _without(of_b, shared)), ("Both", shared))
            if own
        ),
    ]
    return sheet.finish("The concepts that differ most between two turns", sentences, caption)


def _without(sentences: list[str], shared: list[str]) -> list[str]:
    return [sentence for sentence in sentences if sentence not in shared]


def _names(a: "Turn", b: "Turn") -> list[str]:
    """Names each turn by the first thing that tells the two apart."""
    ways = [
        [turn.recorded.hello.model.replace("\\", "/").rpartition("/")[2] for turn in (a, b)],
        [describe_edits(turn.edits).partition(" (")[0] or "unedited" for turn in (a, b)],
        [quoted(turn.text, 60) for turn in (a, b)],
    ]
    return next((names for names in ways if names[0] != names[1]), ["the first turn", "the second turn"])
