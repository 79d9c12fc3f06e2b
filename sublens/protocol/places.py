"""Says where to look or edit, in the one form that questions, edits, batches and evaluations all take as `at`.

A place is one selector, or several joined by ` > `, each of which narrows the one before:

    12, -1, 3:9     a position, one counted from the end, or a range with both ends. After a `>`, they count within.
    prompt, reply   what was read, and what was said
    user            a role's own text; also system, assistant and tool
    message:2       one message's own text, counted from 0, or from the end if negative
    Louvre          every occurrence of a piece of text. Write text:reply for text that looks like another selector.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from sublens.common.errors import SublensError
from sublens.protocol.checks import MAX_INTERVENTIONS
from sublens.protocol.record import Intervention
from sublens.protocol.turns import RecordedTurn, token_of

_ROLES = ("system", "user", "assistant", "tool")
_RANGE = re.compile(r"(-?\d{1,9})?(:?)(-?\d{1,9})?")
_MESSAGE = re.compile(r"message[: ]\s*(-?\d{1,9})", re.IGNORECASE)
_NARROWS = " > "


class PlacedToken(NamedTuple):
    """Holds what a place can be chosen by."""

    pos: int
    text: str
    role: str | None = None
    message: int | None = None
    is_template: bool = False
    is_reply: bool = False


def tokens_of(turn: RecordedTurn) -> list[PlacedToken]:
    """Lists a turn's tokens. Older sessions record no roles, and there the message is the user's."""
    tokens, start, has_roles = [], turn.user.reply_start, any(frame.role for frame in turn.frames)
    for step, frame in enumerate(turn.frames):
        pos, is_said = step if frame.pos is None else frame.pos, frame.phase == "thinking"
        role = frame.role if has_roles else "assistant" if is_said else "user"
        is_reply = is_said or (start is not None and pos >= start and role == "assistant" and not frame.template)
        tokens.append(PlacedToken(pos, token_of(frame), role, frame.message, bool(frame.template), is_reply))
    return tokens


def written_place(at: int | str | Iterable[int | str]) -> str:
    """Writes a place from Python, where a list narrows as ` > ` does."""
    return _NARROWS.join(map(str, at)) if isinstance(at, Iterable) and not isinstance(at, str) else str(at)


def layers_in(given: object) -> list[int] | None:
    """Reads block numbers from a list, or from text such as 12-28 or 20,24. The workspace band is None."""
    if given is None or str(given).strip().lower() == "band":
        return None
    parts = re.sub(r"\s*[-–]\s*", "-", re.sub(r"[][(),;]", " ", str(given))).split()
    spans = [re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part) for part in parts]
    runs = [range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0) for span in spans]
    if not runs or not all(runs):
        raise SublensError(
            f"Layers are block numbers such as 12-28 or 20,24, or band. Sublens cannot read {given!r:.40}."
        )
    return sorted({layer for layers in runs for layer in layers})


def positions_at(at: str, tokens: Sequence[PlacedToken]) -> list[int]:
    """Returns the positions that a place names, and raises if there are none."""
    chosen = list(tokens)
    for index, selector in enumerate(at.split(_NARROWS)):
        within, chosen = chosen, _narrowed(selector, chosen, is_first=index == 0)
        if not chosen:
            span = f"positions {within[0].pos} to {within[-1].pos}" if within else "the turn"
            raise SublensError(
                f'Nothing in {span} is at "{selector[:60]}". A place is a position, prompt, reply, a role, '
                "message:N, or a piece of the text in its own letter case."
            )
    return [token.pos for token in chosen]


def located(edits: Iterable[Intervention], prompt: Sequence[PlacedToken]) -> list[Intervention]:
    """Replaces each edit's place, or its negative positions, with the positions that those mean in a prompt.

    A place in several parts gives an edit for each. The prompt may end with one token that stands for all of a reply
    that is still to come, and negative positions count from before it.
    """
    coming = prompt[-1].pos if prompt and prompt[-1].is_reply and not prompt[-1].text else None
    written, found = prompt if coming is None else prompt[:-1], []
    for edit in edits:
        if edit.at is None:
            ends = {"from_pos": edit.from_pos, "to_pos": edit.to_pos}
            counted = {name: positions_at(str(end), written)[0] for name, end in ends.items() if end and end < 0}
            found.append(edit.model_copy(update=counted))
            continue
        first, *rest = edit.at.split(_NARROWS)
        positions = positions_at(edit.at, written if rest or _RANGE.fullmatch(first.strip()) else prompt)
        for _, pairs in groupby(enumerate(positions), lambda pair: pair[1] - pair[0]):
            run = [pos for _, pos in pairs]
            ends = {"from_pos": run[0], "to_pos": None if run[-1] == coming else run[-1]}
            found.append(edit.model_copy(update={"at": None, **ends}))
    if len(found) > MAX_INTERVENTIONS:
        raise SublensError(f"These places make {len(found)} separate edits, and the limit is {MAX_INTERVENTIONS}.")
    if any(edit.to_pos is not None and edit.to_pos < (edit.from_pos or 0) for edit in found):
        raise SublensError('An edit\'s "to_pos" comes before its "from_pos" in this prompt.')
    return found


def _narrowed(selector: str, tokens: list[PlacedToken], *, is_first: bool) -> list[PlacedToken]:
    name, own = selector.strip().lower(), [token for token in tokens if not token.is_template]
    if name and name != ":" and (span := _RANGE.fullmatch(name)):
        offset = tokens[0].pos if is_first and tokens else 0
        ends = (span[1] or str(offset), span[3] or ("-1" if span[2] else span[1]))
        first, last = (len(tokens) + end if end < 0 else end - offset for end in map(int, ends))
        return tokens[max(first, 0) : max(last + 1, 0)]
    if name in ("prompt", "reply"):
        said = next((token.pos for token in tokens if token.is_reply), float("inf"))
        return [token for token in tokens if (token.is_reply if name == "reply" else token.pos < said)]
    if name in _ROLES:
        # A system prompt counts as the template's in a chat, where only the newest message is the user's own text.
        return [token for token in own if token.role == name] or [token for token in tokens if token.role == name]
    if numbered := _MESSAGE.fullmatch(name):
        number = int(numbered[1])
        number += 1 + max((token.message or 0 for token in own), default=0) if number < 0 else 0
        return [token for token in own if token.message == number]
    text = selector.removeprefix("text:")
    return _holding(text, own) or _holding(text, tokens)


def _holding(text: str, tokens: list[PlacedToken]) -> list[PlacedToken]:
    """Returns the tokens that hold a part of the text. One with no text of its own starts the next one's character."""
    whole = "".join(token.text for token in tokens)
    inside = {at for match in re.finditer(re.escape(text), whole) for at in range(*match.span())}
    starts = accumulate((len(token.text) for token in tokens), initial=0)
    spans = (range(start, start + max(len(token.text), 1)) for token, start in zip(tokens, starts, strict=False))
    return [token for token, span in zip(tokens, spans, strict=True) if not inside.isdisjoint(span)]
