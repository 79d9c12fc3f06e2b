"""A short made-up conversation whose every reading is known, so that tests can say what the page must show."""

LAYERS = [4, 8, 11, 14, 17, 20, 23, 26, 29]

HELLO = {
    "type": "hello",
    "format": 1,
    "model": "example/Storyteller-1B",
    "n_layers": 32,
    "layers": LAYERS,
    "device": "cpu",
    "dtype": "float32",
    "chat": True,
    "thinking": True,
    "lens": {
        "source": "quick",
        "kind": "quick",
        "approximate": True,
        "method": "Made up for a test.",
        "positions": [5, 100],
    },
}
SETTINGS = {"max_tokens": 220, "temperature": 0.8, "top_p": 0.95, "seed": 7, "thinking": False, "raw": False}
TIMINGS = {"reused_tokens": 0, "read_tokens": 12, "read_s": 0.04, "reply_tokens": 9, "reply_s": 0.2}

QUESTION = ["Which", " animal", " spins", " webs", "?"]
ANSWER = ["It", " has", " **", "eight", "**", " legs", " and", " eats", " flies"]

# Frame numbers in the first turn.
WHICH, ANIMAL, SPINS, WEBS, PROMPT_END, IT, EIGHT, LEGS, EATS, FLIES = 3, 4, 5, 6, 11, 12, 15, 17, 19, 20


def thought(word, profile):
    depth = sum(layer * p for layer, p in profile.items()) / sum(profile.values()) / 31
    return {"w": word, "p": max(profile.values()), "d": depth, "prof": [list(pair) for pair in sorted(profile.items())]}


READINGS = {
    "Which": {"planet": {26: 0.3}},
    " spins": {"webs": {29: 0.5}, "silk": {17: 0.2}},
    " webs": {
        "spider": {11: 0.00002, 20: 0.05, 23: 0.62, 26: 0.4},
        "animals": {8: 0.2},
        "legs": {26: 0.12},
        "which": {14: 0.03},
        "however": {4: 0.02},
    },
    "?": {"spider": {23: 0.3}},
    "It": {"spider": {20: 0.25}, "flies": {23: 0.2}},
    " has": {"spider": {20: 0.25}},
    " **": {"spider": {20: 0.25}, "eight": {29: 0.1}},
    "eight": {"legs": {29: 0.97}},
    " and": {"because": {26: 0.99}},
}


def turn(message, reply, readings=None, *, name="one", parent=None, start=0):
    """The events of one turn. "Stuff" is near the top of every frame, as some words are under a real lens."""
    tokens = [("reading", text, True) for text in ["<|im_start|>", "user", "\n"]]
    tokens += [("reading", text, False) for text in message]
    tokens += [("reading", text, True) for text in ["<|im_end|>", "<|im_start|>", "assistant", "\n"]]
    tokens += [("thinking", text, False) for text in reply]
    events = [{"type": "user", "text": "".join(message), "turn": name, "settings": SETTINGS}]
    if parent:
        events[0]["parent"] = parent
    for pos, (phase, text, template) in enumerate(tokens, start):
        words = {"stuff": {14: 0.7}, **(readings or {}).get(text, {})}
        thoughts = sorted((thought(*word) for word in words.items()), key=lambda one: -one["p"])
        frame = {"type": "frame", "phase": phase, "pos": pos, "id": pos, "thoughts": thoughts}
        events.append(
            {**frame, "tok" if phase == "reading" else "out": text, **({"template": True} if template else {})}
        )
    return [*events, {"type": "done", "text": "".join(reply), "reason": "stop", "timings": TIMINGS}]


def first_turn():
    return turn(QUESTION, ANSWER, READINGS)


def story():
    readings = {" you": {"flies": {26: 0.4}, "welcome": {29: 0.8}}}
    return [
        HELLO,
        *first_turn(),
        *turn(["Thank", " you"], ["Any", " time"], readings, name="two", parent="one", start=21),
    ]


def as_original(events):
    """The same session with only the fields that ninjahawk/Subtext records."""
    fields = {"type", "model", "n_layers", "layers", "text", "phase", "tok", "out", "thoughts"}
    return [{key: value for key, value in event.items() if key in fields} for event in events]


LENSES = [
    {"name": name, "info": {**HELLO["lens"], "kind": kind}, "shown": LAYERS, "layers": [*LAYERS, 31]}
    for name, kind in [("main", "quick"), ("logit", "logit")]
]
ASKABLE = {**HELLO, "lenses": LENSES, "band": [14, 17, 20], "strengths": {"swap": 1, "steer": 0.01, "ablate": 1}}
