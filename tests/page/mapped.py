"""The made-up story with a made-up terrain, and one token read at every layer through two lenses."""

from tests.page.story import HELLO, LAYERS, WEBS, first_turn

EVERY_LAYER = list(range(32))
LOGIT = {"source": "logit", "kind": "logit", "approximate": False, "method": "No transport."}
SUMMITS = {
    "spider": (250, 300),
    "legs": (750, 300),
    "stuff": (500, 500),
    "animals": (250, 700),
    "theolog": (750, 700),
}


def terrain():
    places = [[x, y, "spider silk" if word == "spider" else word] for word, (x, y) in SUMMITS.items()]
    for word, (x, y) in SUMMITS.items():
        places += [[x + 9 * (i % 6) - 22, y + 9 * (i // 6) - 22, f"{word}{i}"] for i in range(36)]
    return {
        "type": "terrain",
        "places": places,
        "unplaced": 3,
        "bandwidth": 25,
        "regions": [{"x": 750, "y": 700, "name": ["god", "church"], "size": 36}],
        "kept": {"share": 0.4, "chance": 0.05, "words": 185, "neighbours": 10},
        "related": {"share": 0.86, "chance": 0.04, "words": 60, "neighbours": 5},
    }


def through_main(layer):
    """ "Spider" leads for ten layers and so stands out at none; "silk" comes at layer 23 alone."""
    leader = ["animals", 0.2] if layer < 18 else ["spider", 0.5] if layer < 28 else ["legs", 0.9]
    visitors = [["silk", 0.1], ["gossamer", 0.05]] if layer == 23 else []
    return [leader, *visitors, ["stuff", 0.01]]


def reading(lens, top_at):
    row = {"pos": WEBS, "thoughts": [], "cells": [top_at(layer) for layer in EVERY_LAYER], "next": [["?", 0.9]]}
    return {
        "type": "reading",
        "turn": "one",
        "lens": lens,
        "vocabulary": "english",
        "layers": EVERY_LAYER,
        "rows": [row],
    }


def mapped_story():
    infos = {"main": HELLO["lens"], "logit": LOGIT}
    lenses = [{"name": name, "info": info, "shown": LAYERS, "layers": EVERY_LAYER} for name, info in infos.items()]
    through_logit = reading("logit", lambda layer: [["theolog", 0.6], ["stuff", 0.01]])
    return [HELLO | {"lenses": lenses}, *first_turn(), reading("main", through_main), through_logit, terrain()]
