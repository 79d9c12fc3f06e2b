"""Divides a reply into the parts of an OpenAI message, which are its reasoning, its content and its tool calls."""

from dataclasses import dataclass, field

import regex

from sublens.protocol.reasoning import Part, parts_of, text_of
from sublens.server.tool_calls import CallReader, Json

_UNFINISHED_MARKER = regex.compile(r"(?r)[<\[][^\s<>\[\]]{0,30}\Z")


@dataclass(frozen=True)
class ReplyParts:
    reasoning: str = ""
    content: str = ""
    calls: list[Json] = field(default_factory=list)

    def since(self, earlier: "ReplyParts") -> "ReplyParts":
        """Returns what has been added to an earlier state of the same reply."""
        return ReplyParts(self.reasoning[len(earlier.reasoning) :], self.content[len(earlier.content) :], self.calls)


class ReplyDivider:
    """Collects a reply's text. What `settled` returns is always the start of what `final` will return."""

    def __init__(self, stops: list[str], call_reader: CallReader | None, *, raw: bool) -> None:
        self.lead_in = ""
        """The template's text before the reply, which may open the reasoning."""
        self.text = ""
        self._stop = regex.compile("|".join(map(regex.escape, stops))) if stops else None
        self._call_reader = call_reader
        self._raw = raw

    def settled(self) -> ReplyParts:
        """Returns the parts so far, without any ending that may yet become a stop string, a marker or a call."""
        end = min(self._stop_start(partial=True), self._call_start(partial=True))
        if marker := _UNFINISHED_MARKER.search(self.text):
            end = min(end, marker.start())
        return self._divide(self.text[:end].rstrip())

    def final(self, *, is_complete: bool) -> ReplyParts:
        """Returns the parts of the finished reply. A call that was cut off or is malformed stays text."""
        end, start = self._stop_start(), self._call_start()
        if self._call_reader and is_complete and start < end == len(self.text):
            calls, around = self._call_reader.parse(self.text[start:])
            if calls:
                before = self._divide(self.text[:start])
                return ReplyParts(before.reasoning, (before.content + around).rstrip(), calls)
        return self._divide(self.text[:end])

    def _divide(self, text: str) -> ReplyParts:
        if self._raw:
            return ReplyParts(content=text)
        return ReplyParts(text_of("reasoning", text, self.lead_in), text_of("answer", text, self.lead_in))

    def _parts(self) -> list[Part]:
        return [Part("answer", 0, len(self.text))] if self._raw else parts_of(self.text, self.lead_in)

    def _stop_start(self, *, partial: bool = False) -> int:
        """Returns where the answer's first stop string starts, or the length of the text if there is none."""
        for part in self._parts():
            if self._stop and part.kind == "answer":
                whole = self._stop.search(self.text, part.start, part.end)
                may_grow = partial and part.end == len(self.text)
                if found := whole or (may_grow and self._stop.search(self.text, part.start, partial=True)):
                    return found.start()
        return len(self.text)

    def _call_start(self, *, partial: bool = False) -> int:
        """Returns the same for the first call. One that the model only drafts while reasoning does not count."""
        if self._call_reader:
            reasoning = [range(part.start, part.end) for part in self._parts() if part.kind == "reasoning"]
            for found in self._call_reader.opening.finditer(self.text, partial=partial):
                if not any(found.start() in span for span in reasoning):
                    return found.start()
        return len(self.text)
