"""Holds the experiments on how the workspace settles on one reading, and on how much it holds."""

import random

import numpy as np

import sublens
from sublens.experiments.examples import Json, Rows


def ignition(model: sublens.LensedModel, data: Json, trial: Json) -> Rows:
    """Blends two words' embeddings in steps, and follows the first word's share of their reciprocal ranks by layer.

    There are eleven steps. Sharpness is 1 less the width from 10% to 90% of the share's own range, in each trial, and
    is 0 at a layer whose share does not rise. The band must tell the two pure words apart by half the scale. The
    histograms over carriers are not drawn.
    """
    a, b = trial["pair"]
    if model.single_tokens([a, b], exact=True) == [a, b]:
        text = trial["carrier"].partition("{W}")[0] + a
        for alpha in np.linspace(0, 1, 11).round(1):
            turn = model.read(text, edits=sublens.mix(b, a, alpha, at=-1), readout=False)
            ranks = turn.watch(a, b, at=-1, layers="all").pivot(index="layer", columns="word", values="rank")
            for layer, share in (ranks[b] / (ranks[a] + ranks[b])).items():
                part = "band" if layer in model.band else "before the band" if layer < model.band[0] else "after it"
                yield {"condition": part, "value": share, "layer": layer, "alpha": alpha}


def capacity(model: sublens.LensedModel, data: Json, trial: Json) -> Rows:
    """Reads a list of words in blocks of one family each, and at every comma counts the list's words in the top 25.

    The top 25 is our choice, and so is the number of lists, 20. A word is used in only one family. The first block is
    left out of the comparison, since nothing precedes it. The comparison does not tell a family apart from recency.
    """
    draw, pools = random.Random(trial["seed"]), {one["name"]: one["pool"] for one in data["candidate_pools"]}
    block_of: dict[str, int] = {}
    for block, family in enumerate(draw.sample(data["block_families"], len(data["block_families"]))):
        canon = model.single_tokens(pools[family], exact=True)[: data["targets_per_family"][family]]
        unused = [word for word in canon if word not in block_of]
        block_of |= dict.fromkeys(draw.sample(unused, min(20, len(unused))), block)
    words = list(block_of)
    ranks = model.read(f" {', '.join(words)},", readout=False).watch(words, at=",", layers="band")
    held = ranks.pivot_table("rank", "pos", "word", "min")[words].to_numpy() <= 25
    blocks, order = np.array(list(block_of.values())), np.arange(len(words))
    for comma, here in enumerate(blocks):
        groups = {"this block": (blocks == here) & (order <= comma), "earlier blocks": blocks < here}
        for condition, among in (groups | {"still to come in this block": (blocks == here) & (order > comma)}).items():
            if among.any():
                found = held[comma, among]
                yield {
                    "condition": condition,
                    "value": found.mean(),
                    "held": found.sum(),
                    "comma": comma,
                    "block": here,
                }
