"""Describes edits, layers and spellings in a few words, for a table's cell or a terminal's line."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from sublens.protocol.record import Intervention, Spelling


def describe_edits(edits: Iterable[Intervention]) -> str:
    return "; ".join(map(_describe_edit, edits))


def describe_tracked(spelling: Spelling) -> str:
    """Writes out the tokens that stand for a concept: a word's spellings, a phrase's tokens, or a set's members."""
    if spelling.members:
        return ", ".join(member.word for member in spelling.members)
    return "+".join(spelling.phrase) if spelling.phrase else " ".join(spelling.tracked)


def describe_split(spelling: Spelling) -> str | None:
    """Returns a warning if an older session tracked only the start of the word."""
    if not spelling.split:
        return None
    return f'"{spelling.word}" is not one token ({" + ".join(spelling.split)}), so only its start is tracked.'


def describe_layers(layers: Sequence[int]) -> str:
    """Writes sorted layers with their runs joined, such as `0 to 28, 30`."""
    runs = [[layer for _, layer in run] for _, run in groupby(enumerate(layers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)


def describe_share(p: float) -> str:
    return "under 0.1%" if p < 0.001 else "over 99.9%" if p > 0.999 else f"{p:.1%}"


def _describe_edit(edit: Intervention) -> str:
    scope = ["both ways"] if edit.both_ways else []
    if edit.strength is not None:
        scope.append(f"strength {edit.strength:g}")
    if edit.layers:
        scope.append(f"layers {describe_layers(edit.layers)}")
    if edit.from_pos is not None or edit.to_pos is not None:
        first = 1 if edit.from_pos is None else edit.from_pos
        scope.append(f"positions {first} to {'the end' if edit.to_pos is None else edit.to_pos}")
    what = f"ablate the {edit.top} strongest directions" if edit.top else f"{edit.op} {edit.word}"
    what += "" if edit.to is None else f" {'with' if edit.op == 'mix' else 'for'} {edit.to}"
    return f"{what} ({', '.join(scope)})" if scope else what
