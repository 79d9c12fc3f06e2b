"""How often and how early the watched words show, under the lens and under the logit lens."""

from collections.abc import Iterable, Mapping
from statistics import median
from typing import Any

from sublens.session.peaks import IGNITION_RANK
from sublens.session.tables import Row

SUMMARY = (
    *("lens", "run", "words", "hit_rate", "top_1_rate", "median_rank"),
    *("median_ignition_layer", "both_hit", "median_ignition_layer_both"),
)


def summarise(results: Iterable[Mapping[str, Any]]) -> list[Row]:
    """A row for each lens, with edited prompts apart. A hit is a word that ignites.

    The lenses hit different words, so their ignition layers are also given over the words that both hit.
    """
    found: dict[str, list[dict[str, tuple[int, int | None]]]] = {}
    for row in results:
        if _number(row["watched"]):
            by_lens = {
                lens: (int(row[f"{prefix}best_rank"]), _number(row[f"{prefix}ignition_layer"]))
                for lens, prefix in (("main", ""), ("logit", "logit_"))
            }
            found.setdefault("edited" if row.get("edits") else "clean", []).append(by_lens)
    return [_summary_row(lens, run, words) for run, words in sorted(found.items()) for lens in ("main", "logit")]


def _summary_row(lens: str, run: str, words: list[dict[str, tuple[int, int | None]]]) -> Row:
    ranks = [word[lens][0] for word in words]
    both = [word for word in words if all(layer is not None for _, layer in word.values())]

    def ignition(among: list[dict[str, tuple[int, int | None]]]) -> float | None:
        layers = [layer for word in among if (layer := word[lens][1]) is not None]
        return median(layers) if layers else None

    hit_rate, top_rate = (round(sum(rank <= k for rank in ranks) / len(ranks), 4) for k in (IGNITION_RANK, 1))
    cells = (lens, run, len(words), hit_rate, top_rate, median(ranks), ignition(words), len(both), ignition(both))
    return dict(zip(SUMMARY, cells, strict=True))


def _number(cell: Any) -> int | None:
    """Results come from memory, or back from their file as text."""
    return None if cell in (None, "") else int(cell)
