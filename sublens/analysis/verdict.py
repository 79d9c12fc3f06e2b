"""Says in a sentence whether an effect is the edit's own."""

import math

from sublens.protocol.answers import AnswerEffect, LossIncrease, Verdict
from sublens.protocol.concepts import name_of
from sublens.protocol.wording import describe_share

_DAMAGE_NATS = 0.3
_LOOP_TOKENS = 8  # So many in a row, with at most two different ones, are a loop.
LEAST_CHANGE = 0.05
_CONTROL_SHARE = 0.5  # A control that gets this much of the way explains the change.


def judge(
    answers: list[AnswerEffect],
    damage: LossIncrease,
    reply: list[int],
    *,
    named: int = 0,
    searched: bool = False,
    elsewhere: list[float] | None = None,
) -> tuple[Verdict, str]:
    """Returns the verdict and its sentence. If the first `named` answers were asked for, it is about those alone.

    `searched` says that the position was chosen from the reply for its large move. `elsewhere` then gives the controls
    the same chance: it holds each one's largest `log_odds_change` at the other positions that the choice depended on.
    """
    if damage.edited - damage.clean > _DAMAGE_NATS:
        return "damaged", (
            f"The edit damages the model: its loss on an unrelated passage rises from {damage.clean:.2f} to "
            f"{damage.edited:.2f} nats. Lower the strength before reading anything into the change."
        )
    if any(len(set(reply[end - _LOOP_TOKENS : end])) <= 2 for end in range(_LOOP_TOKENS, len(reply) + 1)):
        return "damaged", "The edited reply falls into a loop. Unless the clean one does too, lower the strength."
    moved = _moved(answers[: named or None])
    if not moved:
        what = "no answer that was asked for" if named else "no answer"
        opening = f"The edit moves {what} {'anywhere in the reply' if searched else 'here'} by as much as"
        if others := _moved(answers):
            rest = f" Instead, {_describe(others[0])}. Name that answer for a verdict on it."
        else:
            rest = " Two replies can still differ, since less can tip a close choice or a random draw." * searched
        return "none", f"{opening} {LEAST_CHANGE * 100:.0f} points.{rest}"
    own = [a for a in moved if all((control - a.clean) / _change(a) < _CONTROL_SHARE for control in a.controls)]
    luck = max(elsewhere or [0])
    for answer in own:
        if luck < _CONTROL_SHARE * log_odds_change(answer.clean, answer.edited):
            return "specific", f"{_with_controls(answer)}, so the change belongs to this edit."
    if own:
        return "unspecific", (
            f"{_with_controls(own[0])} here. But this position was searched for, and at the others that were searched "
            f"they change an answer's odds up to {math.exp(luck):,.0f}-fold, "
            "so a push of this size is enough to explain it."
        )
    return "unspecific", f"{_with_controls(moved[0])}, so a push of this size is enough to explain it."


def log_odds_change(before: float, after: float) -> float:
    """Measures a move in nats, which tells a word that comes from nowhere from a close choice that tips."""
    first, second = (min(max(p, 1e-9), 1 - 1e-5) for p in (before, after))
    return abs(math.log(second / (1 - second)) - math.log(first / (1 - first)))


def _moved(answers: list[AnswerEffect]) -> list[AnswerEffect]:
    """Lists the answers that move, with rises first, since any disturbance can lower the clean answer."""
    moved = (answer for answer in answers if abs(_change(answer)) >= LEAST_CHANGE)
    return sorted(moved, key=lambda answer: (_change(answer) < 0, -abs(_change(answer))))


def _change(answer: AnswerEffect) -> float:
    return answer.edited - answer.clean


def _describe(answer: AnswerEffect) -> str:
    word = name_of(answer.spelling.word).lstrip("␣") or answer.spelling.word
    return f'"{word}" goes from {describe_share(answer.clean)} to {describe_share(answer.edited)}'


def _with_controls(answer: AnswerEffect) -> str:
    reach = " to ".join(dict.fromkeys(describe_share(bound(answer.controls)) for bound in (min, max)))
    return f"{_describe(answer)}. With random edits of equal norm it is {reach}"
