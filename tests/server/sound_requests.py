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
_OTHER_EDITS = [
    {"op": "ablate", "word": "strongest", "top": 2},
    {"op": "swap", "word": "a", "to": "b", "vector": [[1.0] * 32], "to_vector": [[1.0, -1.0] * 16]},
    {"op": "mix", "word": "France", "to": "Italy", "from_pos": 2},
]
_TOOLS = [{"type": "function", "function": {"name": "f"}}]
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
    "written": chat("a", written="reply", tools=_TOOLS, prefill="The", stop=["."], readout=False),
    "file": {"type": "chat", "file": '[{"role": "user", "content": "a"}]', "line": 1},
    "other edits": chat("The capital of France", watch=["some={Rome, New York}"], interventions=_OTHER_EDITS),
    "cancel": {"type": "cancel"},
    "read": {"type": "read", "vocabulary": "tokens"} | _LENS,
    "watch": {"type": "watch", "words": ["Paris", "spiders"]} | _LENS,
    "effect": {"type": "effect", "pos": 2, "answers": ["Rome"], "controls": 2} | _TURN,
    "sweep": {"type": "sweep", "answer": "Rome", "interventions": EDITS, "pos": 2, "from_pos": 1, "width": 1} | _TURN,
    "why": {"type": "why", "pos": 2, "removals": 2, "vocabulary": "words"} | _TURN,
    "decompose": {"type": "decompose", "pos": 2, "layer": 1, "lens": "logit", "k": 3} | _TURN,
    "complete": {"type": "complete", "pos": 2, "layer": 1, "lens": "main", "word": "spider"} | _TURN,
    "terrain": {"type": "terrain", "ask": "a"},
}
