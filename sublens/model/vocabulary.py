"""Gives the text of each token, down to its bytes."""

import re
from functools import cached_property

from transformers import PreTrainedTokenizerBase
from transformers.convert_slow_tokenizer import bytes_to_unicode

from sublens.protocol.visible import made_visible

_BYTE_OF_CHARACTER = {character: byte for byte, character in bytes_to_unicode().items()}
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


class Vocabulary:
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._backend = tokenizer.backend_tokenizer
        self.entries: dict[str, int] = self._backend.get_vocab(with_added_tokens=False)
        """These are the ordinary tokens, spelled as the tokenizer spells them."""
        added = self._backend.get_added_tokens_decoder()
        self.longest = max(map(len, [*self.entries, *(token.content for token in added.values())]))
        """The number of characters in the longest token."""
        template = str(tokenizer.chat_template or "")
        self.markers: dict[int, str] = {
            id_: token.content
            for id_, token in added.items()
            if token.special or (token.content.strip() and token.content in template)
        }
        """These tokens structure a conversation instead of saying something."""
        self.special = {id_ for id_, token in added.items() if token.special}
        # SentencePiece drops the space that opens a text, so tokens are decoded after another one.
        self._anchor = tokenizer.encode("a", add_special_tokens=False)
        self._anchor_length = len(self._decode(self._anchor))
        self._bytes: dict[int, bytes] = {}

    @cached_property
    def spaced(self) -> list[int]:
        """Returns the ids of the tokens that start with a space, which vocabularies spell in three ways."""
        return [id_ for spelling, id_ in self.entries.items() if spelling.startswith(("Ġ", "▁", " "))]

    def bytes_of(self, id_: int) -> bytes:
        """Returns the token's bytes. The head's spare rows belong to no token, and have none."""
        if id_ not in self._bytes:
            self._bytes[id_] = self._find_bytes(id_)
        return self._bytes[id_]

    def partial_bytes(self, id_: int) -> str | None:
        """Returns the token's bytes in hex if they are not whole characters."""
        raw = self.bytes_of(id_)
        return None if raw.decode(errors="ignore").encode() == raw else raw.hex(" ")

    def visible(self, id_: int) -> str:
        """Returns the token with its white space, control characters and stray bytes written out."""
        text = self.bytes_of(id_).decode(errors="surrogateescape")
        return made_visible(text) or f"<id {id_}>"

    def opening_bytes_of(self, id_: int) -> bytes:
        """Returns the token's bytes when it starts a text, where a tokenizer may drop its leading space."""
        text = self._decode([id_])
        return self.bytes_of(id_) if "\ufffd" in text else text.encode()

    def _find_bytes(self, id_: int) -> bytes:
        text = self._decode([*self._anchor, id_])[self._anchor_length :]
        if "\ufffd" not in text:
            return text.encode()
        spelling = self._backend.id_to_token(id_)
        if match := _BYTE_TOKEN.fullmatch(spelling):
            return bytes.fromhex(match[1])
        if all(character in _BYTE_OF_CHARACTER for character in spelling):
            return bytes(_BYTE_OF_CHARACTER[character] for character in spelling)
        return text.encode()

    def _decode(self, ids: list[int]) -> str:
        return self._backend.decode(ids, skip_special_tokens=False)
