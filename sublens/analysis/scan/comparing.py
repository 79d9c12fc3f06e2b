"""Finds the concepts that most separate groups of conversations, and says whether chance could explain each.

A group is compared with the rest only among conversations of about the same length, since a longer one has more
tries. The probability is multiplied by the number of comparisons (Bonferroni), since some concept always differs most.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import stats  # type: ignore[import-untyped]

from sublens.protocol.mentions import stem_of
from sublens.protocol.tables import Row

COMPARISON = ("concept", "group", "auc", "share", "others_share", "conversations", "others", "p", "p_adjusted")
SIGNIFICANT = 0.05
"""A difference stands if its `p_adjusted` is below this."""
RARE = 0.01
"""A watched concept counts as found in a conversation if its `chance` is below this."""

_FEWEST_CONVERSATIONS = 3  # A word that stands out in fewer can show nothing, and would only add to the comparisons.
_LEVELS_PER_DECADE = 20
_FINEST_BINS = 4  # For each doubling of length.

Cell = tuple[int, str]
"""A bin of lengths, and a group."""


def compare_groups(results: Iterable[Mapping[str, Any]]) -> list[Row]:
    """Returns a row for each concept and group, the clearest difference first. Of two groups, it lists the higher.

    Only counts are kept: for a watched concept of each level of `chance`, and for any other word of where it stood out.
    """
    sizes: Counter[Cell] = Counter()
    levels: dict[str, dict[Cell, Counter[int]]] = defaultdict(lambda: defaultdict(Counter))
    found: dict[str, Counter[str]] = defaultdict(Counter)
    names: dict[str, str] = {}
    groups: dict[str, str] = {}
    is_watched, line, counted = False, None, set[str]()
    for row in results:
        if row["error"] or row["group"] in (None, ""):
            continue
        group = groups.setdefault(str(row["group"]).casefold(), str(row["group"]))
        cell, is_watched = (int(_FINEST_BINS * math.log2(int(row["tokens"]))), group), "chance" in row
        key = (row["concept"] or "") if is_watched else stem_of(row["concept"] or "")
        if row["line"] != line or key in counted:
            sizes[cell], line, counted = sizes[cell] + 1, row["line"], set()
        counted.add(key)
        if row["concept"]:
            concept = names.setdefault(key, row["concept"])
            levels[concept][cell][_level(float(row["chance"])) if is_watched else 1] += 1
            found[concept][group] += not is_watched or float(row["chance"]) < RARE

    # The more conversations there are, the smaller a difference of length that could pass for one of meaning.
    merged = 4 if sizes.total() < 100 else 2 if sizes.total() < 1000 else 1
    totals = {group: sum(count for (_, own), count in sizes.items() if own == group) for group in groups.values()}
    rows: list[Row] = []
    for concept, counts in levels.items() if len(groups) > 1 else ():
        if is_watched or found[concept].total() >= _FEWEST_CONVERSATIONS:
            tests = {group: _test(_tables(counts, sizes, group, merged), exact=not is_watched) for group in totals}
            for group in [max(tests, key=lambda group: tests[group][0])] if len(tests) == 2 else tests:
                own, others = totals[group], sizes.total() - totals[group]
                shares = found[concept][group] / own, (found[concept].total() - found[concept][group]) / others
                auc, p = tests[group]
                cells: list[Any] = [concept, group, *(round(value, 3) for value in (auc, *shares)), own, others, p]
                rows.append(dict(zip(COMPARISON, cells, strict=False)))
    return _adjusted(rows, 2 if len(groups) == 2 else 1)


def _level(chance: float) -> int:
    """Rounds the log odds against a chance."""
    chance = min(max(chance, 1e-30), 1 - 1e-4)
    return round(_LEVELS_PER_DECADE * math.log10((1 - chance) / chance))


def _tables(counts: Mapping[Cell, Counter[int]], sizes: Counter[Cell], group: str, merged: int) -> list[np.ndarray]:
    """Returns [2, levels] for each bin of lengths that has both: how many of the group and of the rest are at each."""
    bins: dict[int, tuple[Counter[int], Counter[int]]] = defaultdict(lambda: (Counter(), Counter()))
    for cell, size in sizes.items():
        side, listed = bins[cell[0] // merged][cell[1] != group], counts.get(cell, Counter())
        side.update(listed)
        side[0] += size - listed.total()  # Those in which the word does not stand out.
    both = (pair for pair in bins.values() if all(side.total() for side in pair))
    return [np.array([[side[level] for level in sorted({0, 1, *a, *b})] for side in (a, b)]) for a, b in both]


def _test(tables: list[np.ndarray], *, exact: bool) -> tuple[float, float]:
    """Returns how often one of the group is above one of the rest, and how likely so large an excess is by chance.

    That is van Elteren's rank test. For words, which are present or absent and mostly rare, the tail is exact.
    """
    excess = pairs = variance = 0.0
    ways, present = np.ones(1), 0
    for table in tables:
        (own, others), ties, total = table.sum(axis=1).tolist(), table.sum(axis=0), int(table.sum())
        ranks = (ties.cumsum() - ties / 2 - total / 2) / (total + 1)
        excess += table[0] @ ranks
        pairs += own * others / (total + 1)
        variance += own * others / (total * (total - 1)) * (ties @ ranks**2)
        if exact and ties[1]:
            ways = np.convolve(ways, _hypergeometric(total, int(ties[1]), own))
            present += table[0, 1]
    if not variance:
        return 0.5, 1.0
    p = ways[present:].sum() if exact else stats.norm.sf(excess / math.sqrt(variance))
    return float(0.5 + excess / pairs), float(p)


@lru_cache(maxsize=4096)
def _hypergeometric(total: int, present: int, drawn: int) -> np.ndarray:
    return stats.hypergeom.pmf(np.arange(present + 1), total, present, drawn)


def _adjusted(rows: list[Any], sides: int) -> list[Row]:
    rows.sort(key=lambda row: (row["p"], -row["auc"]))
    for row in rows:
        p = sides * row["p"]
        row["p"], row["p_adjusted"] = (float(f"{min(value, 1):.3g}") for value in (p, p * len(rows)))
    return rows
