"""Lists the trials that each prompt file describes, and draws a seeded subset of them.

Each trial names its `item`. Trials of one item are not independent, so a verdict counts them as one observation.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations, permutations, product
from random import Random

from sublens.experiments.examples import Json

Trials = Callable[[Json, Random], Iterable[Json]]

_LISTS = 20
_CANDIDATES = 10


def subset(trials: list[Json], count: int | None, draw: Random) -> list[Json]:
    """Shuffles the trials so that every item comes once before any comes twice, and returns the first `count`.

    A larger subset therefore starts with the smaller one.
    """
    seen: Counter[str] = Counter()

    def repeats(trial: Json) -> int:
        seen[trial["item"]] += 1
        return seen[trial["item"]]

    return sorted(draw.sample(trials, len(trials)), key=repeats)[:count]


def listed(field: str) -> Trials:
    """Makes a trial of each entry in one of the file's lists."""
    return lambda data, _: (entry | {"item": f"{field}[{index}]"} for index, entry in enumerate(data[field]))


def flexible_generalization(data: Json, _: Random) -> Iterator[Json]:
    for category in data["categories"]:
        for function, (old, new) in product(category["funcs"], permutations(category["args"], 2)):
            answers = {arg: function["answers"][arg] for arg in (old, new)}
            yield function | {"item": function["template"], "old": old, "new": new, "answers": answers}


def verbal_report(data: Json, _: Random) -> Iterator[Json]:
    for category, words in data["candidates"].items():
        yield from ({"item": category, "category": category, "candidate": word} for word in words[:_CANDIDATES])


def directed_modulation(data: Json, draw: Random) -> Iterator[Json]:
    targets = [(problem["expr"], [problem["answer"]]) for problem in data["math_problems"]]
    targets += [(topic["name"], topic["members"]) for topic in data["topic_categories"]]
    groups: dict[str, list[Json]] = {group: [] for group in data["group_kind"]}
    for phrasing in data["phrasings"]:
        groups[phrasing["group"]].append(phrasing)
    for (x, words), carrier in product(targets, data["carrier_sentences"]):
        phrasings = [draw.choice(group) for group in groups.values() if group]
        yield {"item": x, "x": x, "words": words, "carrier": carrier, "phrasings": phrasings}


def dual_task(data: Json, _: Random) -> Iterator[Json]:
    by_key = {pair["key"]: pair for pair in data["pairs"]}
    for keys in [*([key] for key in by_key), *([a, b] for a, b in data["concept_pairs"])]:
        first, *others = (by_key[key] for key in keys)
        yield {"item": " and ".join(keys), "first": first, "others": others}


def selectivity_language(data: Json, draw: Random) -> Iterator[Json]:
    for trial in listed("passages")(data, draw):
        if not all(trial["category"] in data[field] for field in ("authors", "intermediates")):
            raise KeyError(trial["category"])
        yield trial


def ignition(data: Json, _: Random) -> Iterator[Json]:
    countries = data["countries_12"]
    pairs = [*combinations(countries, 2), *(("France", word) for word in data["alt_words"] if word not in countries)]
    nouns = [*data["idiom_pairs"], *data["scrambled_pairs"]]
    for (a, b), carrier in [*product(pairs, data["ctx_templates"]), *product(nouns, data["noun_ctx_templates"])]:
        yield {"item": f"{a} and {b}", "pair": [a, b], "carrier": carrier}


def capacity(_: Json, draw: Random) -> Iterator[Json]:
    return ({"item": f"list {number + 1}", "seed": draw.randrange(2**31)} for number in range(_LISTS))
