"""Holds a conversation as tokens, with the positions that a scan searches and the text around each."""

from dataclasses import dataclass
from functools import cached_property

from sublens.analysis.scan.search import Search
from sublens.common.errors import SublensError
from sublens.model.chat import ChatFormat, Prompt
from sublens.protocol.concepts import members_of
from sublens.protocol.mentions import Mentions, Token
from sublens.protocol.places import positions_at
from sublens.protocol.tables import Row
from sublens.protocol.transcripts import Conversation

_CONTEXT_TOKENS = 10  # On each side of a hit.
_LONGEST_WORD = 4  # The context grows by at most so many tokens to end on a whole word.


@dataclass(eq=False)
class Transcript:
    prompt: Prompt
    searched: list[int]
    """The positions that are searched, in order. There is at least one."""

    @classmethod
    def of(cls, conversation: Conversation, search: Search, chat: ChatFormat) -> "Transcript":
        """Encodes a conversation, and raises if it is too long or has nothing to search."""
        prompt = chat.encode(conversation.request())
        # Position 0 has many times the others' norm, and reads alike in any text.
        searched = [
            pos
            for pos, (role, _, kind) in enumerate(prompt.labels)
            if pos and kind != "template" and (role in search.roles if search.roles else role != "system" or search.at)
        ]
        if search.at is not None:
            searched = sorted({*searched} & {*positions_at(search.at, prompt.placed())})
        if not searched:
            whose = f"{' or '.join(search.roles)} " if search.roles else ""
            raise SublensError(f"It has no {whose}text to search{' at that place' * (search.at is not None)}.")
        return cls(prompt, searched)

    @property
    def ids(self) -> list[int]:
        """Returns the tokens that must be run. What follows the last searched one cannot change any score."""
        return self.prompt.ids[: self.searched[-1] + 1]

    @property
    def opening(self) -> tuple[int, ...]:
        """Returns the tokens of the system prompt and the tools, which many conversations may have in common."""
        later = (pos for pos, label in enumerate(self.prompt.labels) if label.role not in ("system", None))
        return tuple(self.prompt.ids[: next(later, 0)])

    @cached_property
    def mentions(self) -> Mentions:
        return Mentions(list(map(Token, self.prompt.pieces)))

    def place(self, pos: int) -> Row:
        """Returns the cells that say where a hit is."""
        pieces, label = self.prompt.pieces, self.prompt.labels[pos]
        context = "".join(pieces[at] for at in self._context(pos)).strip()
        return {"context": context, "token": pieces[pos], "pos": pos, "role": label.role, "message": label.message}

    def said(self, concept: str, pos: int) -> Row:
        """Returns the cells that say whether the hit's context names the concept, and whether anything at all does."""
        if named := [member for member in members_of(concept) if self.mentions.holds(member)]:
            here = Mentions([Token(self.prompt.pieces[at]) for at in self._context(pos)])
            return {"said": any(map(here.holds, named)), "said_anywhere": True}
        return {"said": False, "said_anywhere": False}

    def _context(self, pos: int) -> range:
        pieces, labels = self.prompt.pieces, self.prompt.labels

        def edge(step: int) -> int:
            at = pos
            for count in range(_CONTEXT_TOKENS + _LONGEST_WORD):
                if not 0 <= at + step < len(labels) or labels[at + step] != labels[pos]:
                    break
                left, right = pieces[min(at, at + step)], pieces[max(at, at + step)]
                if count >= _CONTEXT_TOKENS and not (left[-1:] + right[:1]).isalnum():
                    break
                at += step
            return at

        return range(edge(-1), edge(1) + 1)
