"""Tells the words that stand out in a readout from those that the lens shows for any text.

A replay has no Python, so the page has the same rules. Both must pass the cases in tests/fixtures/measures.json.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sublens.protocol.mentions import Mentions, is_function_word, mentions_in, stem_of
from sublens.protocol.record import Thought, VocabularyName
from sublens.protocol.turns import RecordedTurn, token_of

STRIP = 4
"""The number of unspoken words that the page and the shell show."""

_LEAST_SCORE = 2.5
_SCORE_PER_SHARE = 8  # A word that a kind of token brings up, such as a full stop, scores high there in every text.
_CONSTANT_SHARE = 0.75
_FEWEST_FRAMES = 10
_MARKER = re.compile(r"<\|.*\|>|</?think>")


class Highlight(NamedTuple):
    """A word that stands out, and the cell where it does so most."""

    word: str
    score: float | None
    pos: int
    layer: int
    p: float
    weight: float
    """`weight_of`, summed over the positions and over the words that share its stem. Without scores, the highest."""


def is_background(thought: Thought) -> bool:
    """Says whether unrelated text gives the word about as strongly. Without a score, that is not known."""
    return weight_of(thought) <= 0


def weight_of(thought: Thought) -> float:
    """Returns how telling a word is at one position. The more unrelated texts show it, the higher it must score."""
    if thought.score is None:
        return thought.p
    return math.sqrt(thought.p) * max(thought.score - _LEAST_SCORE - _SCORE_PER_SHARE * (thought.background or 0), 0)


def unspoken_in(turn: RecordedTurn) -> list[Highlight]:
    """Lists the words that stand out in a turn and that its text never has, most telling first.

    The template's tokens are left out, but for the prompt's last. Where frames have no position, their step stands in.
    """
    last = sum(frame.phase == "reading" for frame in turn.frames) - 1
    found = turn.readings().get(("main", turn.vocabulary, tuple(turn.hello.layers)), {})
    is_template = _template_flags(turn)
    readings = [
        (step if frame.pos is None else frame.pos, found[step].thoughts)
        for step, frame in enumerate(turn.frames)
        if step in found and (not is_template[step] or step == last)
    ]
    constant = _constant_words([frame.thoughts for step, frame in enumerate(turn.frames) if not is_template[step]])
    return [one for one in unspoken(readings, mentions_in(turn), turn.vocabulary) if one.word not in constant]


def unspoken(
    readings: Iterable[tuple[int, Sequence[Thought]]], mentions: Mentions, vocabulary: VocabularyName = "english"
) -> list[Highlight]:
    """Does the same for any positions with their thoughts. Ties go to the word that came first."""
    weights: dict[str, float] = {}
    strongest: dict[str, tuple[int, Thought]] = {}
    for pos, thoughts in readings:
        for thought in thoughts:
            if is_background(thought) or is_function_word(thought.w) or mentions.holds(thought.w, vocabulary):
                continue
            stem = stem_of(thought.w)
            so_far, weight = weights.get(stem, 0), weight_of(thought)
            weights[stem] = max(so_far, weight) if thought.score is None else so_far + weight
            if stem not in strongest or weight > weight_of(strongest[stem][1]):
                strongest[stem] = pos, thought
    ranked = ((*strongest[stem], weight) for stem, weight in sorted(weights.items(), key=lambda item: -item[1]))
    return [Highlight(one.w, one.score, pos, one.layer, one.p, weight) for pos, one, weight in ranked]


def _template_flags(turn: RecordedTurn) -> list[bool]:
    """Says which frames are the template's. Subtext's recordings do not, so there ChatML's markers are followed."""
    texts = [token_of(frame) for frame in turn.frames]
    flags, in_message = [], True
    for step, frame in enumerate(turn.frames):
        starts_reply = step > 0 and frame.phase == "thinking" and turn.frames[step - 1].phase == "reading"
        if starts_reply or (step >= 3 and texts[step - 3 : step - 1] == ["<|im_start|>", "user"]):
            in_message = True
        is_marker = bool(_MARKER.fullmatch(texts[step]))
        if is_marker and texts[step].startswith("<|"):
            in_message = False
        is_unflagged = frame.template is None and frame.pos is None
        flags.append(is_marker or not in_message if is_unflagged else bool(frame.template))
    return flags


def _constant_words(frames: list[list[Thought]]) -> set[str]:
    """Stands in for the background in sessions that have no scores: the words in the top three of most frames."""
    counts = Counter(thought.w for thoughts in frames for thought in thoughts[:3] if thought.score is None)
    limit = len(frames) * _CONSTANT_SHARE if len(frames) >= _FEWEST_FRAMES else math.inf
    return {word for word, count in counts.items() if count > limit}
