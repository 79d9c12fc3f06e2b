"""Converts an export of Neuronpedia's J-lens app into the events of a session.

An export has the likeliest few tokens at each position and layer. Those lists become readings in the vocabulary
`tokens`, and the English words among them make the frames. It has no scores and no seed, so the events have neither
scores nor settings. The page does the same in web/sources/neuronpedia.js, and both must pass the cases in
tests/fixtures/neuronpedia.json.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sublens.common.errors import SublensError
from sublens.protocol.answers import Reading, ReadRow
from sublens.protocol.checks import check_characters, describe_problems
from sublens.protocol.events import Done, Frame, Hello, LensChoice, LensInfo, User
from sublens.protocol.reasoning import parts_of, text_of
from sublens.protocol.record import LensName, Record, Thought, Top, VocabularyName
from sublens.protocol.visible import made_visible

_VERSION = 1
_LENSES = {"JACOBIAN_LENS": ("jlens", "Jacobian lens"), "LOGIT_LENS": ("logit", "logit lens")}
_WORDS_PER_LAYER, _THOUGHTS_PER_FRAME = 8, 14
_ENGLISH_WORD = re.compile(r" [A-Za-z][A-Za-z'-]{2,}")
_USER_HEADER = re.compile(r"(?:user|human|inst)(?:<\|\w+\|>|\W)*\Z", re.IGNORECASE | re.ASCII)
_HEADER_CHARACTERS = 40
_OPENS_REASONING = ("<|channel|>", "<|channel>", "<think>", "[THINK]")
_ENDS_MESSAGE = re.compile(
    r"<\|(?:end|return|call|im_end|eot_id|endoftext|end_of_text)\|>|<(?:end_of_turn|turn\||eos|/s|｜end▁of▁sentence｜)>"
)

_Count = Annotated[int, Field(ge=0)]


class _Part(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _Result(_Part):
    type: str
    top_tokens: list[list[str]]
    top_probs: list[list[Annotated[float, Field(ge=0, le=1)]]]


class _Token(_Part):
    position: _Count
    token: str
    results: list[_Result]
    id: _Count | None = None
    is_generated: bool | None = None
    is_char_continuation: bool | None = None
    role: str | None = None
    section: str | None = None


class _Message(_Part):
    role: str
    content: str


class _Meta(_Part):
    model: str
    layers_by_type: dict[str, list[_Count]]


class _Export(_Part):
    kind: Literal["chat", "completion"]
    meta: _Meta
    tokens: list[_Token]
    exported_at: str | None = Field(default=None, alias="exportedAt")
    prompt: str | None = None
    messages: list[_Message] | None = None
    steer: object = None


class _Lens(NamedTuple):
    name: LensName
    type: str
    layers: list[int]


class _Turn(NamedTuple):
    """Holds a turn's text, and the indexes of its tokens: all that were read, those of the message, and the reply."""

    text: str
    message_index: int | None
    """That of the user's message among the export's. A completion has none."""
    read: range
    message: range
    reply: range


def is_export(value: object) -> bool:
    """Says whether a JSON value is meant to be one of Neuronpedia's exports, whether or not it is sound."""
    return isinstance(value, dict) and ("modelId" in value or {"kind", "tokens"} <= value.keys())


def events_of_export(export: dict[str, object], name: str) -> list[Record]:
    """Returns the session that an export holds. `name` is what an error calls the file."""
    if export.get("version", _VERSION) != _VERSION:
        raise SublensError(f"{name} is a Neuronpedia export of another version than {_VERSION}. Update Sublens.")
    try:
        check_characters(export)
        return list(_events(_Export.model_validate(export)))
    except (ValueError, SublensError) as error:
        problem = describe_problems(error) if isinstance(error, ValidationError) else str(error).removesuffix(".")
        raise SublensError(f"{name} is a damaged Neuronpedia export: {problem}.") from None


def _events(export: _Export) -> Iterator[Record]:
    lenses = _lenses(export.meta)
    _check_tokens(export.tokens, lenses)
    hello = _hello(export, lenses)
    yield hello
    pieces = _pieces(export.tokens)
    for number, turn in enumerate(_TurnFinder(export, pieces).turns(), 1):
        name, tokens = f"neuronpedia-{number}", export.tokens[turn.read.start : turn.reply.stop]
        yield User(text=turn.text, turn=name, parent=f"neuronpedia-{number - 1}" if number > 1 else None)
        parts, done = _parts(turn, pieces)
        for token, part, speaker in zip(tokens, parts, _speakers(turn, pieces), strict=True):
            row = _row(token, lenses[0], "english", hello.n_layers)
            readout = {"thoughts": row.thoughts, "cells": row.cells, "next": row.next} if row else {"thoughts": []}
            yield Frame.model_validate({"pos": token.position, "id": token.id, **part, **speaker, **readout})
        yield done
        views: list[tuple[_Lens, VocabularyName]] = [(lens, v) for lens in lenses for v in ("english", "tokens")]
        for lens, vocabulary in views[1:]:  # The frames hold the first.
            if rows := [row for token in tokens if (row := _row(token, lens, vocabulary, hello.n_layers))]:
                yield Reading(turn=name, lens=lens.name, vocabulary=vocabulary, layers=lens.layers, rows=rows)


def _lenses(meta: _Meta) -> list[_Lens]:
    types = [type_ for type_ in _LENSES if meta.layers_by_type.get(type_)]
    if not types:
        raise ValueError("meta.layers_by_type lists no layers of a Jacobian lens or a logit lens")
    if not all(_rises(meta.layers_by_type[type_]) for type_ in types):
        raise ValueError("meta.layers_by_type has layers that are out of order")
    return [_Lens("logit" if at else "main", type_, meta.layers_by_type[type_]) for at, type_ in enumerate(types)]


def _check_tokens(tokens: list[_Token], lenses: list[_Lens]) -> None:
    if not tokens:
        raise ValueError("it has no tokens")
    if not _rises([token.position for token in tokens]):
        raise ValueError("the positions of its tokens are out of order")
    for at, token in enumerate(tokens):
        for lens in lenses:
            if result := _result(token, lens):
                lengths = [list(map(len, lists)) for lists in (result.top_tokens, result.top_probs)]
                if lengths[0] != lengths[1] or len(lengths[0]) != len(lens.layers):
                    raise ValueError(f"tokens.{at} does not have a list of tokens and probabilities for each layer")


def _rises(numbers: Sequence[int]) -> bool:
    return all(first < second for first, second in pairwise(numbers))


def _result(token: _Token, lens: _Lens) -> _Result | None:
    return next((result for result in token.results if result.type == lens.type), None)


def _hello(export: _Export, lenses: list[_Lens]) -> Hello:
    choices = []
    for lens in lenses:
        kind, title = _LENSES[lens.type]
        method = (
            f"Neuronpedia's {title}, from an export{f' of {export.exported_at[:10]}' if export.exported_at else ''}. "
            "It holds only each layer's likeliest tokens, from which Neuronpedia may have left out those that are "
            f"not words.{' Its steered run is not shown.' if export.steer else ''}"
        )
        info = LensInfo(source="Neuronpedia", kind=kind, approximate=False, method=method)
        choices.append(LensChoice(name=lens.name, info=info, shown=lens.layers, layers=lens.layers))
    n_layers = max(lens.layers[-1] for lens in lenses) + 1  # Neuronpedia always reads the last block.
    return Hello(
        model=export.meta.model, n_layers=n_layers, layers=lenses[0].layers, lens=choices[0].info, lenses=choices
    )


def _row(token: _Token, lens: _Lens, vocabulary: VocabularyName, n_layers: int) -> ReadRow | None:
    """Returns one position's readout, or None if the export has none through this lens."""
    if not (result := _result(token, lens)):
        return None
    lists = [list(zip(*pair, strict=True)) for pair in zip(result.top_tokens, result.top_probs, strict=True)]
    cells = [_top(entries, vocabulary) for entries in lists]
    profiles: dict[str, list[tuple[int, float]]] = {}
    for layer, top in zip(lens.layers, cells, strict=True):
        for word, p in top[:_WORDS_PER_LAYER]:
            if p:  # An export rounds to four decimals.
                profiles.setdefault(word, []).append((layer, p))
    thoughts = []
    for word, profile in sorted(profiles.items(), key=lambda pair: -max(p for _, p in pair[1]))[:_THOUGHTS_PER_FRAME]:
        depth = sum(layer * p for layer, p in profile) / sum(p for _, p in profile) / max(n_layers - 1, 1)
        thoughts.append(Thought(w=word, p=max(p for _, p in profile), d=round(depth, 4), prof=profile))
    return ReadRow(pos=token.position, thoughts=thoughts, cells=cells, next=_top(lists[-1], "tokens"))


def _top(entries: list[tuple[str, float]], vocabulary: VocabularyName) -> Top:
    """Spells the entries as the vocabulary does. They come strongest first, so a word keeps its best spelling."""
    top: dict[str, float] = {}
    for token, p in entries:
        if vocabulary == "tokens":
            top.setdefault(made_visible(token) or "‹›", p)
        elif _ENGLISH_WORD.fullmatch(token):
            top.setdefault(token[1:].lower(), p)
    return list(top.items())


def _pieces(tokens: list[_Token]) -> list[str]:
    """Returns each token's text. An export repeats a character at all its tokens, and here only the last keeps it."""
    goes_on = [token.is_char_continuation for token in tokens[1:]]
    pieces, text = [], ""
    for token, is_unfinished in zip(tokens, [*goes_on, False], strict=True):
        text = text if token.is_char_continuation else token.token
        pieces.append("" if is_unfinished else text)
    return pieces


class _TurnFinder:
    """Finds the messages among an export's tokens. Older exports do not give roles, so it goes by their text."""

    def __init__(self, export: _Export, pieces: list[str]) -> None:
        self._export, self._pieces = export, pieces
        self._text = "".join(pieces)
        self._offsets = [0, *accumulate(map(len, pieces))]

    def turns(self) -> Iterator[_Turn]:
        asked = self._asked()
        messages: list[range] = []
        for _, text, _ in asked:
            messages.append(self._message(text, messages[-1].stop if messages else 0))
        start, total = 0, len(self._pieces)
        for (index, text, answer), message, following in zip(asked, messages, [*messages[1:], None], strict=True):
            stop = following.start if following else total
            first = self._reply_start(answer, message.stop, stop)
            if following:  # The template's tokens before the next message belong to the next turn.
                ends = [at + 1 for at in range(first, stop) if _ENDS_MESSAGE.fullmatch(self._pieces[at])]
                stop = ends[-1] if ends else stop
            yield _Turn(text, index, range(start, first), message, range(first, stop))
            start = stop

    def _asked(self) -> list[tuple[int | None, str, str]]:
        """Returns the index and the text of each of the user's messages, with the answer to it, which may be empty."""
        export = self._export
        if export.kind == "completion":
            if export.prompt is None:
                raise ValueError("prompt is missing")
            return [(None, export.prompt, "")]
        messages = [*(export.messages or []), _Message(role="", content="")]
        pairs = [(at, one, after) for at, (one, after) in enumerate(pairwise(messages)) if one.role == "user"]
        if not pairs:
            raise ValueError("messages has none from the user")
        return [(at, one.content, after.content if after.role == "assistant" else "") for at, one, after in pairs]

    def _message(self, text: str, start: int) -> range:
        """Prefers the place that the export or the template marks as the user's, since a text may come twice."""
        # A template may have trimmed the text.
        found = [place for form in dict.fromkeys([text, text.strip()]) for place in self._places_of(form, start)]
        if not found:
            raise ValueError(f'its tokens do not hold the text "{text[:40]}"')
        return next(filter(self._is_users, found), found[0]) if self._export.kind == "chat" else found[0]

    def _is_users(self, place: range) -> bool:
        token, offset = self._export.tokens[place.start], self._offsets[place.start]
        if token.section:
            return (token.role, token.section) == ("user", "content")
        return bool(_USER_HEADER.search(self._text[max(0, offset - _HEADER_CHARACTERS) : offset]))

    def _reply_start(self, answer: str, start: int, stop: int) -> int:
        """Goes by the text as well as the flags, since an earlier reply or a prefill is not marked as generated."""
        generated = next((at for at in range(start, stop) if self._export.tokens[at].is_generated), None)
        if self._export.kind == "completion":
            return start if generated is None else generated
        written = (
            place.start
            for place in self._places_of(answer.strip(), start)
            if answer.strip().startswith(self._pieces[place.start].strip())
        )
        opened = (at for at in range(start, stop) if self._pieces[at] in _OPENS_REASONING)
        return min(next(written, stop), next(opened, stop) if generated is None else generated, stop)

    def _places_of(self, text: str, start: int) -> Iterator[range]:
        """Yields the tokens that cover each occurrence of the text, from token `start` on."""
        at = self._text.find(text, self._offsets[start]) if text else -1
        while at >= 0:
            first = bisect_left(self._offsets, self._offsets[bisect_right(self._offsets, at) - 1])
            yield range(first, bisect_left(self._offsets, at + len(text)))
            at = self._text.find(text, at + 1)


def _speakers(turn: _Turn, pieces: list[str]) -> Iterator[dict[str, object]]:
    """Yields each token's role and message. The template's tokens go with the message that they open or close."""
    ends = [at for at in turn.read if _ENDS_MESSAGE.fullmatch(pieces[at])]
    opens = max((at + 1 for at in ends if at < turn.message.start), default=turn.read.start)
    closes = min((at + 1 for at in ends if at >= turn.message.stop), default=turn.message.stop)
    for at in range(turn.read.start, turn.reply.stop):
        if turn.message_index is None:
            yield {}
        elif at < opens:
            yield {"role": "system"}
        else:
            yield {"role": "user" if at < closes else "assistant", "message": turn.message_index + (at >= closes)}


def _parts(turn: _Turn, pieces: list[str]) -> tuple[list[dict[str, object]], Done]:
    """Returns the fields that say what part each of the turn's tokens plays, and the event that closes it."""
    fields: list[dict[str, object]] = [
        {"phase": "reading", "tok": pieces[at], "template": at not in turn.message or None} for at in turn.read
    ]
    written = [pieces[at] for at in turn.reply]
    last = max((at for at, piece in enumerate(written) if piece.strip()), default=None)
    has_stopped = last is not None and bool(_ENDS_MESSAGE.fullmatch(written[last]))
    text = "".join(written[:last] if has_stopped else written)
    lead_in = "".join(pieces[turn.message.stop : turn.reply.start])
    parts, start = parts_of(text, lead_in), 0
    for piece in written:
        end = start + max(len(piece), 1)  # A token with no text belongs to the character that follows.
        kinds = [part.kind for part in parts if max(part.start, start) < min(part.end, end)]
        flags = {"template": not kinds or None, "reasoning": kinds[-1:] == ["reasoning"] or None}
        fields.append({"phase": "thinking", "out": piece, **flags})
        start += len(piece)
    answer, reasoning = text_of("answer", text, lead_in), text_of("reasoning", text, lead_in)
    return fields, Done(text=text, answer=answer, reasoning=reasoning or None, reason="stop" if has_stopped else None)
