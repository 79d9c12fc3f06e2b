"""Pairs the tokens of two turns by their text, whatever their tokenizers, and their layers by relative depth."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

import regex

from sublens.protocol.events import Hello
from sublens.protocol.turns import RecordedTurn, token_of

# In scripts without spaces, and among punctuation, each character counts as a word.
_WORD = regex.compile(r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]+|[^ ]", regex.VERSION1)
_WIDEST_GAP = 0.1


class TokenPair(NamedTuple):
    """Holds the index of a frame in each turn, and whether the two tokens end the same text."""

    a: int
    b: int
    same: bool


def align_tokens(a: RecordedTurn, b: RecordedTurn) -> list[TokenPair]:
    """Pairs tokens that end at the same place in the same word, or that end words which take each other's place.

    The template's tokens are left out, except the prompt's last. Replies count up to where they part.
    """
    prompts, replies = ([_Words(turn, phase) for turn in (a, b)] for phase in ("reading", "thinking"))
    pairs: list[TokenPair] = []
    matcher = SequenceMatcher(None, prompts[0].words, prompts[1].words, autojunk=False)
    for kind, start_a, stop_a, start_b, stop_b in matcher.get_opcodes():
        if stop_a - start_a == stop_b - start_b:
            for one, other in zip(range(start_a, stop_a), range(start_b, stop_b), strict=True):
                pairs += _pairs_within(prompts, one, other)
        elif kind == "replace":
            pairs += _pairs_within(prompts, stop_a - 1, stop_b - 1)
    ends = [sum(frame.phase == "reading" for frame in turn.frames) - 1 for turn in (a, b)]
    if min(ends) >= 0 and not any(pair.a == ends[0] or pair.b == ends[1] for pair in pairs):
        pairs.append(TokenPair(ends[0], ends[1], token_of(a.frames[ends[0]]) == token_of(b.frames[ends[1]])))
    for at, (word_a, word_b) in enumerate(zip(replies[0].words, replies[1].words, strict=False)):
        if word_a != word_b:
            break
        pairs += _pairs_within(replies, at, at)
    return pairs


def depth_of(layer: int, hello: Hello) -> float:
    """Returns a layer's relative depth, which is 0 at the first block and 1 at the last."""
    return layer / max(hello.n_layers - 1, 1)


def pair_layers(a: Hello, b: Hello) -> list[tuple[int, int]]:
    """Pairs the shown layers that are each other's nearest in relative depth, and within a tenth of each other."""

    def gap(one: int, other: int) -> float:
        return abs(depth_of(one, a) - depth_of(other, b))

    widest = max(_WIDEST_GAP, *(0.5 / max(hello.n_layers - 1, 1) for hello in (a, b)))  # Few blocks lie far apart.
    nearest = ((one, min(b.layers, key=lambda other: gap(one, other))) for one in a.layers)
    return [
        (one, other)
        for one, other in nearest
        if gap(one, other) <= widest and one == min(a.layers, key=lambda layer: gap(layer, other))
    ]


class _Words:
    """Divides a turn's prompt or reply into words, and notes where in them its tokens end."""

    def __init__(self, turn: RecordedTurn, phase: str) -> None:
        text, ends = "", {}
        for step, frame in enumerate(turn.frames):
            if frame.phase == phase:
                piece = " " if frame.template else token_of(frame)
                if piece.strip(" "):
                    ends[step] = len(text) + len(piece.rstrip(" "))
                text += piece
        found = list(_WORD.finditer(text))
        self.words = [match[0] for match in found]
        self.steps: list[dict[int, int]] = [{} for _ in found]
        """For each word, the frames that end in it, by the number of its characters that they leave."""
        word_ends = [match.end() for match in found]
        for step, end in ends.items():
            at = bisect_left(word_ends, end)
            self.steps[at][word_ends[at] - end] = step


def _pairs_within(sides: Sequence[_Words], one: int, other: int) -> Iterator[TokenPair]:
    same, theirs = sides[0].words[one] == sides[1].words[other], sides[1].steps[other]
    for left, step in sides[0].steps[one].items():
        if left in theirs and (same or not left):
            yield TokenPair(step, theirs[left], same)
