"""From a word as somebody typed it to the tokens that stand for it."""

import re
from collections import defaultdict
from functools import cached_property

from sublens.errors import SublensError
from sublens.lens.scoring import spellings
from sublens.model.anatomy import Model
from sublens.model.vocabulary import Vocabulary, made_visible
from sublens.reading.words import UNSPACED_SCRIPT
from sublens.session.record import Spelling

_WRITTEN_OUT = re.compile(r"[␣↵⇥]|<(0x|U\+|id )\w+>")  # As `Vocabulary.visible` writes them.


class Speller:
    def __init__(self, model: Model, vocabulary: Vocabulary, english: dict[int, str]) -> None:
        self._model = model
        self._vocabulary = vocabulary
        self._english = english

    def spell(self, word: str) -> tuple[Spelling, list[int]]:
        """The word's single-token spellings, or else the token that it starts with."""
        if ids := self._single_tokens(word):
            return self.spelling_of(word, ids), ids
        split = self._split(word)
        ids = [next((id_ for id_ in split if self._vocabulary.bytes_of(id_).strip()), split[0])]
        return self.spelling_of(word, ids).model_copy(update={"split": self._visible(split)}), ids

    def spelling_of(self, word: str, ids: list[int]) -> Spelling:
        return Spelling(word=word, tracked=self._visible(ids))

    def one_token(self, word: str) -> int | None:
        """The commonest spelling that starts a word, if there is one. Capitals that were typed are kept."""
        typed = word.strip()

        def preference(id_: int) -> tuple[bool, bool, int]:
            text = self._vocabulary.bytes_of(id_).decode(errors="replace")
            # Tokenizers number their tokens from the commonest.
            return not text.startswith(" "), typed != typed.lower() and text.strip() != typed, id_

        return min(self._single_tokens(word), key=preference, default=None)

    def _single_tokens(self, word: str) -> list[int]:
        name = made_visible(word) if word.isspace() else word
        if _WRITTEN_OUT.search(name) and name in self._by_visible_name:
            return [self._by_visible_name[name]]
        if not (word := word.strip()):
            return []
        found = {*spellings(self._model.tokenizer, word), *self._by_word.get(word.lower(), ())}
        # Encoding misses a marker that doubles as the unknown token, and SentencePiece's tokens that follow no space.
        itself = self._model.tokenizer.backend_tokenizer.token_to_id(word)
        if itself is not None and self._vocabulary.bytes_of(itself) == word.encode():
            found.add(itself)
        return sorted(id_ for id_ in found if id_ < self._model.vocab_size)

    def _split(self, word: str) -> list[int]:
        """As it is spelled inside a sentence."""
        typed = word.strip()
        if typed:
            ids = self._encode(typed if UNSPACED_SCRIPT.match(typed) else f" {typed}")
        else:
            ids = [id_ for space in word for id_ in self._single_tokens(space)] if len(word) > 1 else self._encode(word)
        if not ids or self._model.tokenizer.unk_token_id in ids:
            raise SublensError(f'This model has no tokens for "{word}".')
        return ids

    def _encode(self, text: str) -> list[int]:
        ids = self._model.tokenizer.encode(text, add_special_tokens=False)
        return [id_ for id_ in ids if id_ < self._model.vocab_size]

    def _visible(self, ids: list[int]) -> list[str]:
        return [self._vocabulary.visible(id_) for id_ in ids]

    @cached_property
    def _by_word(self) -> dict[str, list[int]]:
        """A readout's "usa" or "iphone" is any of the tokens that were merged into it."""
        by_word = defaultdict(list)
        for id_, word in self._english.items():
            by_word[word].append(id_)
        return dict(by_word)

    @cached_property
    def _by_visible_name(self) -> dict[str, int]:
        # A byte token that repeats an ordinary one comes first in its vocabulary, and is the one to lose.
        return {self._vocabulary.visible(id_): id_ for id_ in range(self._model.vocab_size)}
