"""Says which tokens stand for a typed word, and finds a word's rank among the whole vocabulary's."""

import re
from collections import defaultdict
from functools import cached_property

import regex
import torch

from sublens.backends.kernel import count_at_least
from sublens.common.errors import SublensError
from sublens.model.adapter import Model
from sublens.model.vocabulary import Vocabulary
from sublens.protocol.visible import made_visible

UNSPACED_SCRIPT = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]")
_WRITTEN_OUT = re.compile(r"[␣↵⇥]|<(0x|U\+|id )\w+>")  # As `Vocabulary.visible` writes them.
_BRACKETED = re.compile(r"⟨(.+)⟩")
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")


class TokenVariants:
    """Finds the tokens for a word, in any letter case and with or without a leading space.

    The word may also be one token as Sublens writes it out, such as ␣the. One with nothing to write out goes in
    brackets, such as ⟨The⟩.
    """

    def __init__(self, model: Model, vocabulary: Vocabulary) -> None:
        self._model = model
        self._vocabulary = vocabulary

    def of(self, word: str) -> list[int]:
        """Returns the ids of the tokens that are the word by themselves, which are none if it takes several."""
        name = made_visible(word) if word.isspace() else word
        if _WRITTEN_OUT.search(name) and name in self._by_visible_name:
            return [self._by_visible_name[name]]
        if (exact := _BRACKETED.fullmatch(name)) and exact[1] in self._by_visible_name:
            return [self._by_visible_name[exact[1]]]
        if not (word := word.strip()):
            return []
        tokenizer = self._model.tokenizer
        # Encoding adds what only the tokenizer knows to be the same, such as an accent typed as a separate mark.
        encodings = (tokenizer.encode(form, add_special_tokens=False) for form in (word, f" {word}"))
        encoded = {ids[0] for ids in encodings if len(ids) == 1} - {tokenizer.unk_token_id}
        return sorted(id_ for id_ in encoded.union(self._by_word.get(word.lower(), ())) if id_ < self._model.vocab_size)

    def visible(self, ids: list[int]) -> list[str]:
        return [self._vocabulary.visible(id_) for id_ in ids]

    def one_token(self, word: str) -> int | None:
        """Chooses the one token that an edit of the word uses, or returns None if no token spells it.

        That is the commonest spelling that starts a word, except that capitals which were typed are kept.
        """
        typed = word.strip()

        def preference(id_: int) -> tuple[bool, bool, bool, int]:
            text = self._vocabulary.bytes_of(id_).decode(errors="replace")
            loses_capitals = typed != typed.lower() and text.strip() != typed
            # Tokenizers number their tokens from the commonest. An acronym is often another word than the same
            # letters in lower case, so it must be much the commoner: "uk" is UK, but "id" is not ID.
            rarity = id_ * 2 if text.isupper() else id_
            return loses_capitals and len(typed) > 1 and typed.isupper(), text[:1] != " ", loses_capitals, rarity

        return min(self.of(word), key=preference, default=None)

    def split(self, word: str) -> list[int]:
        """Returns the tokens that a word or a phrase is split into in the middle of a sentence."""
        typed = word.strip()
        if typed:
            ids = self._encode(typed if UNSPACED_SCRIPT.match(typed) else f" {typed}")
        else:
            ids = [id_ for space in word for id_ in self.of(space)] if len(word) > 1 else self._encode(word)
        if not ids or self._model.tokenizer.unk_token_id in ids:
            raise SublensError(f'This model has no tokens for "{word}".')
        return ids

    def _encode(self, text: str) -> list[int]:
        ids = self._model.tokenizer.encode(text, add_special_tokens=False)
        return [id_ for id_ in ids if id_ < self._model.vocab_size]

    @cached_property
    def _by_visible_name(self) -> dict[str, int]:
        # A byte token that repeats an ordinary one comes first in its vocabulary, and is the one to lose.
        return {self._vocabulary.visible(id_): id_ for id_ in range(self._model.vocab_size)}

    @cached_property
    def _by_word(self) -> dict[str, list[int]]:
        tokenizer = self._model.tokenizer
        backend = tokenizer.backend_tokenizer
        # A byte token that repeats a letter is never produced, so it is no spelling of that letter.
        ids = [id_ for name, id_ in backend.get_vocab().items() if not _BYTE_TOKEN.fullmatch(name)]
        # SentencePiece drops the space that opens a text, so each token is decoded after another one.
        anchor = tokenizer.encode("a", add_special_tokens=False)
        start = len(backend.decode(anchor, skip_special_tokens=False))
        texts = backend.decode_batch([[*anchor, id_] for id_ in ids], skip_special_tokens=False)
        by_word = defaultdict(list)
        for id_, text in zip(ids, texts, strict=True):
            if "\ufffd" not in text:
                by_word[text[start:].removeprefix(" ").lower()].append(id_)
        return by_word


def padded(spellings: list[list[int]]) -> torch.Tensor:
    """Returns each word's token ids as [words, spellings]. A word with fewer spellings repeats its first."""
    most = max(map(len, spellings), default=0)
    return torch.tensor([ids + ids[:1] * (most - len(ids)) for ids in spellings], dtype=torch.long)


def best_and_rank(scores: torch.Tensor, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the best of each word's scores and its rank, each [..., words], where 1 is the top and a tie is worse.

    `scores` is [..., vocabulary], and `ids` [words, spellings] is on the same device.
    """
    best = scores.index_select(-1, ids.flatten()).unflatten(-1, ids.shape).amax(dim=-1)
    return best, count_at_least(scores, best)
