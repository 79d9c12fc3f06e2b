"""Chooses the tokens that a figure shows, and lines a turn's tables up with them."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from sublens.api.tables import data_frame
from sublens.figures.caption import token_label
from sublens.figures.sheet import READING, REPLYING, SMALLEST_LABEL, Sheet
from sublens.protocol.events import Frame
from sublens.protocol.tables import thought_rows
from sublens.protocol.turns import token_of

if TYPE_CHECKING:
    from pandas import DataFrame

    from sublens.api.session import Turn

_CONTEXT_CHARACTERS = 16


class Tokens:
    """Holds a run of a turn's tokens. Subtext's recordings have no positions, so there a frame's index stands in."""

    def __init__(self, turn: "Turn", positions: Iterable[int]) -> None:
        wanted = set(positions)
        self.frames = {pos: frame for pos, frame in numbered_frames(turn) if pos in wanted}
        self.positions = list(self.frames)
        self.index = {pos: at for at, pos in enumerate(self.positions)}
        self.labels = [token_label(token_of(frame)) for frame in self.frames.values()]
        self.colours = [REPLYING if _is_reply(frame) else READING for frame in self.frames.values()]
        self.borders = [at + 0.5 for at, (one, other) in enumerate(pairwise(self.colours)) if one != other]
        """The places where a prompt gives way to a reply, or a reply to a prompt."""

    def __len__(self) -> int:
        return len(self.positions)

    @classmethod
    def of_text(cls, turn: "Turn", positions: Iterable[int] | None = None) -> "Tokens":
        """Leaves out the template's tokens, except the prompt's last, where the reply's first token is chosen."""
        frames = numbered_frames(turn)
        last = max((pos for pos, frame in frames if frame.phase == "reading"), default=None)
        is_read_whole = turn.recorded.user.messages and not turn.recorded.output  # No reply follows it then.
        own = {pos for pos, frame in frames if not frame.template or (pos == last and not is_read_whole)}
        given = {pos for pos, _ in frames} if positions is None else set(positions)
        return cls(turn, own & given or given)

    def label_columns(self, sheet: Sheet, room: float, notable: Iterable[int] = ()) -> None:
        """Labels every token if there is room. Otherwise notable positions come first, each with its context."""
        count = len(self)
        if room / max(count, 1) >= SMALLEST_LABEL:
            labels = dict(enumerate(self.labels))
        else:
            places = [*(self.index[pos] for pos in notable), *range(0, count, max(count // 8, 1))]
            labels = {at: f"{self._context(at)} · {self.positions[at]}" for at in places}
        sheet.columns(labels, count, room, self.colours)
        kind = "token" if len(labels) == count else "text up to a position"
        sheet.across(f"{kind} (prompt in brown, reply in blue)" if self.borders else kind)
        for border in self.borders:
            sheet.ax.axvline(border, color=REPLYING, linewidth=0.6)

    def _context(self, at: int) -> str:
        """Returns the last few characters of the text up to a token, from the start of a word if one is among them."""
        text = "".join(token_of(self.frames[pos]) for pos in self.positions[max(at - 3, 0) : at + 1]).strip(" ")
        end = text[-_CONTEXT_CHARACTERS:]
        return token_label(end if end == text else end.split(" ", 1)[-1])


def numbered_frames(turn: "Turn") -> list[tuple[int, Frame]]:
    """Returns each frame after its position."""
    return [(step if frame.pos is None else frame.pos, frame) for step, frame in enumerate(turn.frames)]


def recorded_words(turn: "Turn", view: Mapping[str, Any]) -> "DataFrame":
    """Returns the table of `turn.thoughts`, with a position in every row."""
    if turn.frames and (turn.frames[0].pos is not None or view):
        return turn.thoughts(**view)
    return words_in_frames(turn)


def words_in_frames(turn: "Turn") -> "DataFrame":
    """Returns the same for the words that the turn's own frames hold, and never asks the model."""
    rows = ({"pos": pos, **row} for pos, frame in numbered_frames(turn) for row in thought_rows(frame))
    return data_frame(rows, ["pos", "word", "layer", "p"])


def _is_reply(frame: Frame) -> bool:
    """Counts the assistant's part of a written conversation too, although the model only read it."""
    return frame.phase == "thinking" or (frame.role == "assistant" and not frame.template)
