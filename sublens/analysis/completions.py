"""Names what a fragment or a first word in a readout may stand for.

The model suggests ways to go on from it, and each suggestion is then scored at the cell as a concept of its own.
"""

from collections.abc import Iterator

import regex
import torch

from sublens.common.errors import SublensError
from sublens.engine.activations import PastTurn
from sublens.engine.concepts import Watchlist
from sublens.engine.continuations import after_prefix
from sublens.engine.engine import Engine
from sublens.engine.scheduler import Task, share_of
from sublens.engine.topk import to_host
from sublens.protocol.answers import Completion, Completions
from sublens.protocol.mentions import is_function_word
from sublens.protocol.questions import AskComplete

_CONTEXT_TOKENS = 48
# After the text up to the cell, this asks for a subject. A second search has no context, so that it is not led by it.
_CARRIER = "\nKeywords:"
_BEAMS = 6
_STEPS = 3
_CANDIDATES = 10
_MOST_WORDS = 3
_LETTERS = regex.compile(r"[\p{L}\p{M}\p{N}]+")
_ENDING_CANDIDATES = 32

_Beams = dict[tuple[int, ...], float]
"""Runs of tokens, each with its log probability."""


def complete(engine: Engine, ask: AskComplete, turn: PastTurn) -> Task[None]:
    """Yields one `completions` event."""
    pos, readout = turn.position(ask.pos), engine.readout_at(ask.lens, [ask.layer])
    if (usual := engine.variants.one_token(ask.word)) is None:
        raise SublensError(f'"{ask.word}" is not one token, so it is in no readout. Watch it as a phrase instead.')
    # A readout's words are in lower case, and a name starts with a capital.
    starts = {usual, engine.variants.one_token(ask.word.strip().capitalize()) or usual}
    tokenizer, room = engine.model.tokenizer, min(_CONTEXT_TOKENS, engine.model.context // 2)
    before = [id_ for id_ in turn.source.ids[: pos + 1] if id_ not in engine.vocabulary.markers][-room:]
    prefixes = before + tokenizer.encode(_CARRIER, add_special_tokens=False), tokenizer.encode(_CARRIER)
    suggested: dict[str, str] = {}
    for done, prefix in enumerate(prefixes):
        found = yield from share_of(_suggest(engine, prefix, starts), 0.25 * done, 0.25 * (done + 1))
        for text in found[: _CANDIDATES // (2 - done) + 1]:
            if text.lower() != ask.word.strip().lower() and len(suggested) < _CANDIDATES:
                suggested.setdefault(text.lower(), text)

    texts, candidates = list(suggested.values()), []
    if texts:
        yield from share_of(engine.concepts.learn(texts), 0.5, 1)
        residuals = yield from engine.activations.residuals(turn, range(pos, pos + 1), readout.layers)
        watchlist, transported = Watchlist(engine.concepts, texts, readout), readout.transport(residuals)
        log_probabilities = engine.model.logits(transported).log_softmax(dim=-1)
        (tracks,) = watchlist.tracks(*to_host([watchlist.measure(log_probabilities, watchlist.project(transported))]))
        candidates = [
            Completion(text=text, score=(one.score or [0])[0], rank=one.rank[0]) for text, one in tracks.items()
        ]
    candidates.sort(key=lambda candidate: -candidate.score)
    yield Completions(turn=turn.name, lens=ask.lens, pos=pos, layer=ask.layer, word=ask.word, candidates=candidates)


def _suggest(engine: Engine, prefix: list[int], starts: set[int]) -> Task[list[str]]:
    """Returns the whole words and short phrases that a beam search finds from these first tokens, likeliest first."""
    beams: _Beams = {(id_,): 0 for id_ in sorted(starts)}
    whole: dict[str, float] = {}
    for _ in range(_STEPS + 1):
        runs = [list(ids) for ids in beams]
        outputs = yield from after_prefix(engine.runner, prefix, runs, [engine.model.last_block], lambda _, h: h[-1, 0])
        top = engine.model.logits(torch.stack(outputs)).log_softmax(dim=-1).topk(_ENDING_CANDIDATES)
        longer: _Beams = {}
        for (ids, log_p), logs, nexts in zip(beams.items(), top.values.cpu(), top.indices.cpu().tolist(), strict=True):
            text = _text(engine, ids).strip()
            pieces = [_text(engine, (id_,)) for id_ in nexts]
            ends = torch.tensor([not _LETTERS.match(piece.removeprefix(" ")) for piece in pieces])
            if ends.any() and not is_function_word(text.rpartition(" ")[2]):
                whole[text] = log_p + float(logs[ends].logsumexp(dim=0))
            longer |= {(*ids, nexts[i]): log_p + float(logs[i]) for i in _going_on(text, pieces)}
        beams = {ids: longer[ids] for ids in sorted(longer, key=lambda ids: -longer[ids])[:_BEAMS]}
        if not beams:
            break
    return sorted(whole, key=lambda text: -whole[text])


def _going_on(text: str, pieces: list[str]) -> Iterator[int]:
    """Yields the indices of the pieces that lengthen a word, or add one to a phrase that has room for it."""
    for index, piece in enumerate(pieces):
        if _LETTERS.fullmatch(piece.removeprefix(" ")) and len((text + piece).split()) <= _MOST_WORDS:
            yield index


def _text(engine: Engine, ids: tuple[int, ...]) -> str:
    return b"".join(map(engine.vocabulary.bytes_of, ids)).decode(errors="ignore")
