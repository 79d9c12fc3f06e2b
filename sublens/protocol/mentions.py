"""Says whether a word of a readout occurs in a conversation's text, which is what "never said" means everywhere.

Words match by Porter stem, and the numbers to twenty match their digits. A replay has no Python, so the page has the
same rules in web/state/mentions.js and vocabulary.js. Both must pass the cases in tests/fixtures/measures.json.
"""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import regex
from lunr.stemmer import PorterStemmer  # type: ignore[import-untyped]

from sublens.protocol.record import VocabularyName
from sublens.protocol.turns import RecordedTurn, token_of

_FUNCTION_WORDS = frozenset(Path(__file__).with_name("function-words.txt").read_text(encoding="utf-8").split())
_NUMBER_NAMES = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen twenty"
)
_NAME_OF_NUMBER = {str(number): name for number, name in enumerate(_NUMBER_NAMES.split())}
# The two implementations of Porter's rules disagree on words that are all suffix. These stems are the page's.
_STEMS_OF_SUFFIXES = {"eed": "e", "eeds": "e", "ies": "ie", "sses": "sse"}

_PLAIN_WORD = regex.compile(r"[A-Za-z][A-Za-z'-]*")
_WRITTEN_OUT = regex.compile(r"[␣↵⇥]|<(0x|U\+)\w+>")
# These scripts put no space before a word in Latin letters.
_LETTERS = r"(?:(?![\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{sc=Thai}ー])\p{L})+"
_WORD = regex.compile(rf"{_LETTERS}(?:['’-]{_LETTERS})*|[0-9]+")


class Token(NamedTuple):
    text: str
    bytes: str | None = None
    """The token's bytes in hex, when they are not whole characters."""


class Mentions:
    """Holds the words and tokens of one turn, and of the text that came before it.

    `prompt` and `reply` are the turn's tokens. `message` is what the user wrote, which a template may have changed.
    `context` is text that the model read but whose tokens are not given, and `earlier` holds the turns before this one.
    """

    def __init__(
        self,
        prompt: Sequence[Token],
        reply: Sequence[Token] = (),
        message: str = "",
        context: str = "",
        earlier: Sequence["Mentions"] = (),
    ) -> None:
        self._parts = prompt, reply
        self._tokens = [*prompt, *reply]
        self._text = "\n".join("".join(token.text for token in part) for part in self._parts)
        self._message = message
        self._context = context
        self._earlier = earlier

    def holds(self, word: str, vocabulary: VocabularyName = "english") -> bool:
        """Says whether the word is anywhere up to the end of the turn. If it is not, it was never said."""
        is_token = vocabulary == "tokens" or bool(_WRITTEN_OUT.search(word))
        return any(turn._has_token(word) if is_token else turn._has_word(word) for turn in (self, *self._earlier))

    def _has_word(self, word: str) -> bool:
        return stem_of(word) in self._stems or self._has_characters(word)

    def _has_token(self, token: str) -> bool:
        text, hexadecimal = _text_of_token(token), _bytes_of_token(token)
        is_own = any(own.bytes == hexadecimal if own.bytes else own.text == text for own in self._tokens)
        if is_own or text in self._context:
            return True
        # A token that starts no word, such as "ant" of "plant", is not said by the word that is spelled like it.
        word, starts_word = text.strip(), regex.match(r"[␣\p{Lu}\p{N}]", token)
        if word and starts_word and stem_of(word) in self._stems:
            return True
        return bool(regex.fullmatch(r"[\p{L}\p{M}\p{N}]+", word)) and self._has_characters(word)

    def _has_characters(self, word: str) -> bool:
        """Looks anywhere in the text for what has no stem to match by: digits, phrases and scripts without spaces."""
        if _PLAIN_WORD.fullmatch(word):
            return False
        return any(regex.search(regex.escape(word), text, regex.IGNORECASE) for text in (self._text, self._context))

    @cached_property
    def _stems(self) -> set[str]:
        # A readout holds tokens, so the first piece of a long word counts as well as the word.
        pieces = (piece for part in self._parts for piece in _first_pieces(part))
        words = (word for text in (self._text, self._context, self._message) for word in _words_in(text))
        return {*map(stem_of, pieces), *map(stem_of, words)}


def mentions_in(turn: RecordedTurn) -> Mentions:
    """Gathers a recorded turn's text, with that of the turns before it. Raw text has no part in any history.

    A system prompt that has since been replaced is left out, since the model no longer reads it. A written conversation
    holds its own history.
    """
    earlier, before = [], None if _is_raw(turn) or turn.written else turn.parent
    while before:
        if not _is_raw(before):
            earlier.append(_own_mentions(before, (), with_system=_system_of(before) == _system_of(turn)))
        before = None if before.written else before.parent
    return _own_mentions(turn, earlier)


@lru_cache(maxsize=2**16)
def stem_of(word: str) -> str:
    """Returns what "spider" shares with "Spiders", and "eight" with "8"."""
    named = _NAME_OF_NUMBER.get(regex.sub(r"\A0+(?=[0-9])", "", word), word)
    plain = regex.sub(r"\p{M}|['’]s\Z", "", unicodedata.normalize("NFD", named)).lower()
    return _STEMS_OF_SUFFIXES.get(plain) or PorterStemmer().stem(plain)


def first_of_each_stem(words: Iterable[str]) -> list[str]:
    first: dict[str, str] = {}
    for word in words:
        first.setdefault(stem_of(word), word)
    return list(first.values())


def is_function_word(word: str) -> bool:
    """Says whether the word carries no content. Among raw tokens, punctuation, bytes and role markers count too."""
    if not regex.search(r"[\p{L}\p{N}]", word) or regex.fullmatch("␣?<.*>", word):
        return True
    return word.replace("␣", "", 1).partition("'")[0].lower() in _FUNCTION_WORDS


def _own_mentions(turn: RecordedTurn, earlier: Sequence[Mentions], with_system: bool = True) -> Mentions:
    prompt, reply = (
        [
            Token(token_of(frame), frame.bytes) if with_system or not frame.template else Token("\n")
            for frame in turn.frames
            if frame.phase == phase
        ]
        for phase in ("reading", "thinking")
    )
    history = [message.content for message in turn.user.history or [] if with_system or message.role != "system"]
    if turn.written == "reply":
        history += [text for message in turn.user.messages or [] for text in message.texts()]
    return Mentions(prompt, reply, turn.user.text, "\n".join([_system_of(turn) * with_system, *history]), earlier)


def _system_of(turn: RecordedTurn) -> str:
    return (turn.user.settings and turn.user.settings.system) or ""


def _first_pieces(tokens: Sequence[Token]) -> Iterator[str]:
    """Yields the letters of each token that starts a word, whether or not a space comes before it."""
    before = ""
    for token in tokens:
        match = regex.fullmatch(r"(\P{L}*)(\p{L}+)", token.text)
        if match and (match[1] or not regex.match(r"[\p{L}\p{M}]", before)):
            yield match[2]
        before = token.text[-1] if token.text else "a"  # A token with no text is part of a character.


def _is_raw(turn: RecordedTurn) -> bool:
    return bool(turn.user.settings and turn.user.settings.raw)


def _words_in(text: str) -> Iterator[str]:
    """Yields each word. "Isn't" and "well-known" count both whole and in their parts."""
    for word in _WORD.findall(text):
        yield word
        if not word.isalnum():
            yield from regex.findall(r"\p{L}+", word)


def _text_of_token(token: str) -> str:
    """Turns the marks that make a token's white space visible back into the characters."""
    spaced = token.translate(str.maketrans("␣↵⇥", " \n\t"))
    return regex.sub(r"<U\+(10[0-9A-F]{4}|[0-9A-F]{4,5})>", lambda code: chr(int(code[1], 16)), spaced)


def _bytes_of_token(token: str) -> str:
    parts = regex.split(r"<0x([0-9A-F]{2})>", _text_of_token(token))
    encoded = (bytes.fromhex(part) if index % 2 else part.encode(errors="replace") for index, part in enumerate(parts))
    return b"".join(encoded).hex(" ")
