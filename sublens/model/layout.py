"""Says which message each character of a rendered conversation belongs to, and from that each token.

A template is a program, so it is run a second time with marks around each part of each message. Where the marks come
out is where the parts went, and a part whose marks do not come out was left out.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sublens.common.prefixes import shared_length
from sublens.protocol.events import Role

EDGE = "\ufdd0\ufdd1\ufdd0"
"""A run of Unicode noncharacters, which no text holds and no model ever sees."""
_MARK = re.compile(rf"{EDGE}(\d+|/){EDGE}")
_CONTEXT_CHARACTERS = 8


class Label(NamedTuple):
    """Says what a token or a stretch of text is. Raw text has no role and no message."""

    role: Role | None
    message: int | None
    kind: Literal["template", "text", "reasoning", "call"]

    @property
    def is_said(self) -> bool:
        """Says whether the assistant wrote it."""
        return self.role == "assistant" and self.kind != "template"

    @property
    def is_answer(self) -> bool:
        return self.is_said and self.kind != "reasoning"


NO_LABEL = Label(None, None, "template")


class Span(NamedTuple):
    characters: range
    label: Label


@dataclass(frozen=True)
class Layout:
    """Holds a rendered conversation. Both lists of spans are in the order of the text."""

    text: str
    parts: list[Span]
    """The stretches that the messages themselves hold."""
    sections: list[Span]
    """Each message with the template's text that opens and closes it. The last section runs on to the end."""
    notes: list[str] = field(default_factory=list)

    def start_of(self, message: int) -> int:
        """Returns the character at which this message, or else a later one, is opened."""
        starts = (span.characters.start for span in self.sections if (span.label.message or 0) == message)
        later = (span.characters.start for span in self.sections if (span.label.message or 0) > message)
        # A template may move a late system message to the top, which is no start of a turn.
        earlier = [span.characters.start for span in self.sections if (span.label.message or 0) < message]
        return min((s for s in (*starts, *later) if s > max(earlier, default=-1)), default=len(self.text))

    def labels(self, tokens: Iterable[range | None]) -> list[Label]:
        """Labels tokens by their characters. One that holds any character of a part belongs to that part."""
        parts = [span for span in self.parts if span.characters]
        stops = [span.characters.stop for span in parts]
        starts = [span.characters.start for span in self.sections]
        labels = []
        for token in tokens:
            if token is None:  # The model's opening, which is not in the text.
                labels.append(self.sections[0].label if self.sections else NO_LABEL)
                continue
            index = bisect_right(stops, token.start)
            # An empty span is the start of the character that follows.
            if index < len(parts) and parts[index].characters.start < max(token.stop, token.start + 1):
                labels.append(parts[index].label)
            else:
                labels.append(self.sections[max(bisect_right(starts, token.start) - 1, 0)].label)
        return labels


def marked(text: str, number: int) -> str:
    """Puts numbered marks around a text. They go inside any outer white space, which a template may trim."""
    lead, core, trail = text.partition(text.strip()) if text.strip() else (text, "", "")
    return f"{lead}{EDGE}{number}{EDGE}{core}{EDGE}/{EDGE}{trail}"


def find_marked(text: str, with_marks: str) -> Iterator[tuple[int, range]]:
    """Yields the number of each marked part and its place in `text`, which was rendered without the marks."""
    pieces = _MARK.split(with_marks)
    cursor, before = 0, pieces[0]
    for mark, inside in zip(pieces[1::2], pieces[2::2], strict=True):
        if mark == "/":
            before += inside
            continue
        start = cursor + len(before)
        if not text.startswith(before + inside, cursor):
            start = _nearest(text, cursor, before, inside)
        cursor, before = start + len(inside) * text.startswith(inside, start), ""
        yield int(mark), range(start, cursor)


def _nearest(text: str, cursor: int, before: str, inside: str) -> int:
    """Finds a part where the marks changed what the template wrote, as they do if it tests how a message ends."""
    agreed = cursor + shared_length(text[cursor : cursor + len(before)], before)
    context = before[-_CONTEXT_CHARACTERS:]
    if inside and (found := text.find(context + inside, max(cursor, agreed - len(context)))) >= 0:
        return found + len(context)
    return max(text.find(inside, agreed), agreed)
