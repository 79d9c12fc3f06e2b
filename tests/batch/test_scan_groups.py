"""The comparison of groups, on made-up rows whose truth is known."""

import random

import pytest
from scipy import stats

from sublens.analysis.scan.comparing import compare_groups


def row(line, group, concept, tokens=40, **more):
    return {"line": line, "group": group, "concept": concept, "tokens": tokens, "error": None, **more}


def standing(rows):
    return [(found["concept"], found["group"]) for found in compare_groups(rows) if found["p_adjusted"] < 0.05]


def test_a_watched_concept_gets_the_rank_test():
    chances = {"Lying": [1e-5, 1e-4, 0.002, 0.03, 0.3, 0.6], "honest": [0.02, 0.2, 0.4, 0.5, 0.7, 0.8, 0.9]}
    rows = [row(chance, group, "a", chance=chance) for group, own in chances.items() for chance in own]
    rows[1]["group"] = "lying"
    (found,) = compare_groups([*rows, row(7, "", "a", chance=0.1), row(8, "honest", None) | {"error": "bad"}])
    expected = stats.mannwhitneyu(*reversed(chances.values()), method="asymptotic", use_continuity=False)
    assert (found["group"], found["conversations"], found["others"], found["share"]) == ("Lying", 6, 7, 0.5)
    assert (found["auc"], found["p"]) == pytest.approx((expected.statistic / 42, expected.pvalue), abs=1e-3)


def test_a_word_gets_the_exact_test_whatever_its_ending():
    words = ["spider", "spiders", "spider", "spider", None, *[None] * 6, "spiders"]
    (found,) = compare_groups(row(line, "ab"[line > 4], word) for line, word in enumerate(words))
    assert found["p"] == pytest.approx(2 * stats.fisher_exact([[4, 1], [1, 6]], "greater").pvalue, rel=1e-2)


@pytest.mark.parametrize("groups", ["ab", "abc"])
def test_among_many_words_a_planted_one_stands_and_chance_ones_seldom_do(groups):
    def rows(seed, planted):
        rng = random.Random(seed)
        for line in range(60):
            group, tokens = groups[line % len(groups)], rng.randint(30, 90)
            words = [f"word{n}x" for n in rng.sample(range(40), 5)] + ["planted"] * (planted and group == "b")
            yield from (row(line, group, word, tokens) for word in words)

    assert standing(rows(0, True)) == [("planted", "b")]
    assert sum(bool(standing(rows(seed, False))) for seed in range(20)) <= 2


def test_a_difference_of_length_is_no_difference_of_meaning():
    rng, rows = random.Random(0), []
    for line in range(1200):
        tokens = round(2 ** rng.uniform(4, 9))
        group = "long" if rng.random() < (tokens / 512) ** 0.5 else "short"
        rows.append(row(line, group, "a", tokens, chance=rng.random() ** (tokens / 50)))
    assert not standing(rows)
    assert standing(one | {"tokens": 40} for one in rows) == [("a", "long")]
