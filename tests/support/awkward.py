"""Sound JSON with one part spoiled, for property tests of what we parse."""

import copy
import json

from hypothesis import strategies as st

# As text, since Python would not write some of them.
_EDGES = [
    *["0", "-1", "1.5", "1e308", "1e-320", "1e999", "NaN", "-Infinity", str(2**31), str(2**63), str(-(2**64))],
    *["9" * 400, "9" * 5000, "true", "null", "[]", "{}", "[null]", "[[]]", '{"\\ud83d": 1}', '{"type": []}'],
    *['""', '" "', '"\\ud83d"', '"a\\udc00"', '"\\u0000"', '"猫 🕷️"', '"<|im_end|>"', '"' + "x" * 3000 + '"'],
    *["[" * depth + "]" * depth for depth in (150, 250, 900, 50_000)],
    '{"a":' * 300 + "1" + "}" * 300,
]
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)
_HOLE = "@hole@"


@st.composite
def spoiled(draw, sound):
    """The text of `sound`, after one value at any depth is replaced or dropped, or a new field is added."""
    whole = copy.deepcopy(sound)
    holder, key = draw(st.sampled_from(list(_places(whole))))
    change = draw(st.sampled_from(["replace", "replace", "replace", "drop", "add"]))
    if change == "drop":
        del holder[key]
    else:
        holder["novel" if change == "add" and isinstance(holder, dict) else key] = _HOLE
    value = draw(st.sampled_from(_EDGES) | st.integers(-2, 40).map(str) | _VALUES.map(json.dumps))
    return json.dumps(whole).replace(f'"{_HOLE}"', value)


def _places(holder):
    # The start of a list stands for the rest, or long lists of numbers would get every draw.
    for key in holder if isinstance(holder, dict) else range(min(len(holder), 2)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])
