"""Compares two turns, which may be of two prompts or of two models, and finds the concepts that differ most."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median
from typing import TYPE_CHECKING, Any, NamedTuple

from sublens.api.session import Turn
from sublens.api.settings import word_list
from sublens.api.tables import data_frame
from sublens.common.errors import SublensError
from sublens.protocol.alignment import TokenPair, align_tokens, depth_of, pair_layers
from sublens.protocol.concepts import name_of
from sublens.protocol.highlights import weight_of
from sublens.protocol.mentions import first_of_each_stem, is_function_word
from sublens.protocol.turns import token_of

if TYPE_CHECKING:
    from pandas import DataFrame

_CANDIDATES_A_SIDE = 64
# Earlier layers are noisy, and each lens in its own way, which would drown what two models differ in.
_FROM_DEPTH = 0.3
_BY_SIDE = [f"{name}_{side}" for name in ("score", "p", "pos", "token", "layer") for side in "ab"]

Cell = tuple[int, int]
"""The index of a frame in its turn, and a layer."""


class Alignment(NamedTuple):
    """Says which tokens and which layers of two turns `diff` compares."""

    tokens: "DataFrame"
    """A row for each pair: `pos_a`, `pos_b`, `token_a`, `token_b`, and `same`, which is false if the texts differ."""
    layers: "DataFrame"
    """A row for each pair: `layer_a`, `layer_b`, and their depths from 0 to 1, `depth_a` and `depth_b`."""


def align(a: Turn, b: Turn, *, from_depth: float = _FROM_DEPTH) -> Alignment:
    """Pairs the tokens of two turns by their text, and their layers by relative depth, as `diff` does.

    Two tokens pair if they end at the same place in the same word, or end words that take each other's place. The
    template's tokens are left out, except the prompt's last. Replies count up to where they part. Layers before
    `from_depth`, on a scale from 0 to 1, are left out unless there are no others.
    """
    tokens, layers = _pairs(a, b, from_depth)
    places = (_place(a, pair.a, "a") | _place(b, pair.b, "b") | {"same": pair.same} for pair in tokens)
    hellos = a.recorded.hello, b.recorded.hello
    names = ["layer_a", "layer_b", "depth_a", "depth_b"]
    depths = (dict(zip(names, [*pair, *map(depth_of, pair, hellos)], strict=True)) for pair in layers)
    return Alignment(data_frame(places, ["pos_a", "pos_b", "token_a", "token_b", "same"]), data_frame(depths, names))


def diff(a: Turn, b: Turn, *concepts: Any, from_depth: float = _FROM_DEPTH) -> "DataFrame":
    """Returns the concepts whose scores differ most between two turns, most different first.

    Each has one row, at the aligned tokens and paired layers where it differs most. `difference` is `score_b` less
    `score_a`, and `higher` names the side that holds more of it. Without `concepts`, the words come from the two
    readouts. A turn whose model is at hand is asked for each exactly, and its session keeps the answers. Otherwise
    a word that a turn did not record is unknown there, and its numbers are missing. Sessions that have no scores are
    ordered by probability.
    """
    tokens, layers = _pairs(a, b, from_depth)
    named = word_list(concepts)
    # A text's very first token has a state unlike any other, which no background was measured on.
    tokens = [pair for pair in tokens if 0 not in (a.frames[pair.a].pos, b.frames[pair.b].pos)] or tokens
    words = named or _candidates(a, b, tokens, layers)
    sides = [
        _Side(turn, [pair[side] for pair in tokens], [pair[side] for pair in layers], words)
        for side, turn in enumerate((a, b))
    ]
    measure = "score" if all(side.has_scores for side in sides) else "p"
    cells = [((pair.a, one), (pair.b, other)) for pair in tokens for one, other in layers]
    found = []
    for word in dict.fromkeys(words):
        # A word's score can swing where it is far down both lists, and that says little about either turn.
        wanted = cells if named else [pair for pair in cells if any(map(_Side.lists, sides, [word] * 2, pair))]
        if widest := _widest_gap(sides, word, wanted, measure):
            found.append(widest)
        elif named:
            raise SublensError(f"Neither turn recorded {name_of(word)!r}. Open the sessions with their models.")
    rows = {row["word"]: row for _, row in sorted(found, key=lambda pair: -pair[0])}
    kept = rows if named else first_of_each_stem(rows)
    table = data_frame((rows[word] for word in kept), ["word", "difference", "higher", *_BY_SIDE])
    return table.astype(dict.fromkeys(["difference", "score_a", "score_b", "p_a", "p_b"], float))


class _Side:
    """Holds what one turn has on each word at each cell, after asking its model if it has one."""

    def __init__(self, turn: Turn, steps: list[int], compared: list[int], words: Sequence[str]) -> None:
        self.turn = turn
        self.readings: dict[str, dict[Cell, dict[str, float | None]]] = defaultdict(dict)
        for step in steps:
            for thought in turn.frames[step].thoughts:
                for layer, p in thought.prof:  # A frame has a word's score only at its likeliest layer.
                    score = thought.score if layer == thought.layer else None
                    self.readings[thought.w][step, layer] = {"score": score, "p": p}
        self._listed = {(word, cell) for word, cells in self.readings.items() for cell in cells}
        if turn.session.model and words:
            first, last = turn.frames[min(steps)].pos, turn.frames[max(steps)].pos
            turn.questions.watch(words, {"layers": compared, "from_pos": first, "to_pos": last})
        for (lens, layers, word), tracks in turn.recorded.tracks().items():
            for step in tracks.keys() & steps if lens == "main" else ():
                track = tracks[step]
                for at, layer in enumerate(layers):
                    self.readings[word][step, layer] = {
                        "score": track.score[at] if track.score else None,
                        "p": track.p[at],
                    }
        self.has_scores = any(one["score"] is not None for cells in self.readings.values() for one in cells.values())

    def lists(self, word: str, cell: Cell) -> bool:
        """Says whether the word is among the cell's strongest."""
        return (word, cell) in self._listed

    def typical(self, step: int, measure: str) -> float:
        """Returns the median over a frame's recorded words, which a word that just missed the list may well reach."""
        return median([getattr(thought, measure) or 0 for thought in self.turn.frames[step].thoughts] or [0])

    def values(self, word: str, measure: str) -> dict[Cell, float]:
        """Returns the word's scores or probabilities wherever they are known."""
        return {cell: value for cell, one in self.readings[word].items() if (value := one[measure]) is not None}


def _pairs(a: Turn, b: Turn, from_depth: float) -> tuple[list[TokenPair], list[tuple[int, int]]]:
    for given in (a, b):
        if not isinstance(given, Turn):
            raise SublensError(f"Two turns are compared, not a {type(given).__name__}. Pass one of session.turns.")
    if not (tokens := align_tokens(a.recorded, b.recorded)):
        raise SublensError("These turns have no tokens that can be paired, so they cannot be compared.")
    if not (layers := pair_layers(a.recorded.hello, b.recorded.hello)):
        raise SublensError("These turns were read at no similar depth. Load both models with their default layers.")
    return tokens, [pair for pair in layers if depth_of(pair[0], a.recorded.hello) >= from_depth] or layers


def _candidates(a: Turn, b: Turn, tokens: list[TokenPair], layers: list[tuple[int, int]]) -> list[str]:
    """Chooses the words that are worth comparing: for each turn, those that it stresses most over the other."""
    words: list[str] = []
    steps = [(pair.a, pair.b) for pair in tokens]
    for side, (one, other, pairs) in enumerate([(a, b, steps), (b, a, [pair[::-1] for pair in steps])]):
        compared = {pair[side] for pair in layers}
        leads: dict[str, tuple[float, float]] = {}
        for own, theirs in pairs:
            rivals = {thought.w: (weight_of(thought), thought.p) for thought in other.frames[theirs].thoughts}
            for thought in one.frames[own].thoughts:
                if compared.isdisjoint(layer for layer, _ in thought.prof):
                    continue
                weight, p = rivals.get(thought.w, (0, 0))
                lead = weight_of(thought) - weight, thought.p - p
                leads[thought.w] = max(lead, leads.get(thought.w, lead))
        ranked = sorted(leads, key=leads.__getitem__, reverse=True)
        words += [word for word in ranked if not is_function_word(word)][:_CANDIDATES_A_SIDE]
    return list(dict.fromkeys(words))


def _widest_gap(
    sides: Sequence[_Side], word: str, cells: Iterable[tuple[Cell, Cell]], measure: str
) -> tuple[float, dict[str, Any]] | None:
    """Returns how far the word differs where it does so most, and its row. It is None if neither turn has the word."""
    values = [side.values(word, measure) for side in sides]
    peaks = [max([0, *known.values()]) for known in values]

    def guess(side: int, cell: Cell) -> float:
        """Stands in for an unknown value in the order alone. It is high, so that a gap in the record is no finding."""
        return max(peaks[side], sides[side].typical(cell[0], measure))

    def gap(pair: tuple[Cell, Cell]) -> float:
        one, other = (known.get(cell) for known, cell in zip(values, pair, strict=True))
        if one is not None and other is not None:
            return abs(other - one)
        lead = values[0][pair[0]] - guess(1, pair[1]) if other is None else other - guess(0, pair[0])
        # Both turns may list the word here, with its score at another layer. Like probabilities then rule out a gap.
        p_a, p_b = (side.readings[word].get(cell, {}).get("p") for side, cell in zip(sides, pair, strict=True))
        return min(lead, abs(math.log(p_b / p_a))) if p_a and p_b else lead

    pair = max((pair for pair in cells if pair[0] in values[0] or pair[1] in values[1]), key=gap, default=None)
    if pair is None:
        return None
    one, other = (known.get(cell) for known, cell in zip(values, pair, strict=True))
    row: dict[str, Any] = {"word": name_of(word), "higher": "a" if other is None else "b"}
    if one is not None and other is not None:
        row["higher"] = "a" if one > other else "b" if other > one else "neither"
        row["difference"] = other - one if measure == "score" else None
    for name, side, cell in zip("ab", sides, pair, strict=True):
        reading = side.readings[word].get(cell, {})
        row |= _place(side.turn, cell[0], name) | {f"layer_{name}": cell[1]}
        row |= {f"{key}_{name}": reading.get(key) for key in (measure, "p")}
    return gap(pair), row


def _place(turn: Turn, step: int, side: str) -> dict[str, Any]:
    frame = turn.frames[step]
    return {f"pos_{side}": step if frame.pos is None else frame.pos, f"token_{side}": token_of(frame)}
