"""A sound request of each type, with every field that it takes."""

from tests.support.turns import chat

EDITS = [
    {
        "op": "swap",
        "word": "France",
        "to": "Italy",
        "both_ways": True,
        "strength": 1.0,
        "layers": [1, 2],
        "from_pos": 1,
        "to_pos": 9,
    },
    {"op": "steer", "word": "spider"},
]
_TURN = {
    "ask": "a",
    "turn": "t",
    "source": {"ids": [300, 301, 302, 303], "start": 0, "reply": 3, "message": 1, "interventions": EDITS},
}
_LENS = _TURN | {"lens": "logit", "layers": "all", "from_pos": 1, "to_pos": 3}
_SETTINGS = {"temperature": 0.5, "top_p": 0.9, "thinking": False, "parent": "p", "baseline": "b", "grid": True}

REQUESTS = {
    "chat": chat("The capital of France", watch=["Paris"], vocabulary="words", interventions=EDITS, **_SETTINGS),
    "prompt": {"type": "chat", "prompt": "Rivers", "max_tokens": 2},
    "cancel": {"type": "cancel"},
    "read": {"type": "read", "vocabulary": "tokens"} | _LENS,
    "watch": {"type": "watch", "words": ["Paris", "spiders"]} | _LENS,
    "effect": {"type": "effect", "pos": 2, "answers": ["Rome"], "controls": 2} | _TURN,
    "sweep": {"type": "sweep", "answer": "Rome", "interventions": EDITS, "pos": 2, "from_pos": 1, "width": 1} | _TURN,
    "why": {"type": "why", "pos": 2, "removals": 2, "vocabulary": "words"} | _TURN,
    "terrain": {"type": "terrain", "ask": "a"},
}
