"""Edits, layers and spellings in a few words, for a table's cell or a terminal's line."""

from collections.abc import Iterable, Sequence

from sublens.session.record import Intervention, Spelling


def describe_edits(edits: Iterable[Intervention]) -> str:
    return "; ".join(map(_describe_edit, edits))


def describe_tracked(spelling: Spelling) -> str:
    return " ".join(spelling.tracked)


def describe_split(spelling: Spelling) -> str | None:
    """A warning, for a word that no single token spells."""
    if not spelling.split:
        return None
    return f'"{spelling.word}" is not one token ({" + ".join(spelling.split)}), so only its start is tracked.'


def _describe_edit(edit: Intervention) -> str:
    scope = []
    if edit.strength is not None:
        scope.append(f"strength {edit.strength:g}")
    if edit.layers:
        scope.append(f"layers {_describe_band(edit.layers)}")
    if edit.from_pos is not None or edit.to_pos is not None:
        first = 1 if edit.from_pos is None else edit.from_pos
        scope.append(f"positions {first} to {'the end' if edit.to_pos is None else edit.to_pos}")
    what = f"{edit.op} {edit.word}" + ("" if edit.to is None else f" for {edit.to}")
    return f"{what} ({', '.join(scope)})" if scope else what


def _describe_band(layers: Sequence[int]) -> str:
    is_unbroken = len(layers) > 1 and list(layers) == list(range(layers[0], layers[-1] + 1))
    return f"{layers[0]} to {layers[-1]}" if is_unbroken else " ".join(map(str, layers))
