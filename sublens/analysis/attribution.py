"""Answers `why` questions. It estimates each recorded word's part in one token, and then measures the strongest few."""

from collections.abc import Iterator

import torch

from sublens.analysis.causes import RecordedWord, estimate_words, with_rivals_bounded
from sublens.analysis.gradients import Gradients, Window, log_odds_gradients
from sublens.analysis.removals import Removals
from sublens.engine.activations import PastTurn
from sublens.engine.continuations import Continuation, try_continuations
from sublens.engine.engine import Engine
from sublens.engine.scheduler import Task, share_of
from sublens.engine.sequence import Sequence
from sublens.engine.sources import prefill
from sublens.engine.topk import to_host
from sublens.protocol.mentions import Mentions, Token
from sublens.protocol.questions import AskWhy
from sublens.protocol.record import VocabularyName, rounded
from sublens.protocol.why import Cause, Why

WINDOW = 96
"""The most positions whose words are weighed. It bounds a question's time and memory, however long the chat is."""
UNCACHED_TOKENS = 256
"""The most tokens that the gradient sees on a model whose cache takes only one token at a time."""
HELPING_WORDS, HINDERING_WORDS = 30, 10
"""How many words are listed from each end of the ranking."""


def explain(engine: Engine, ask: AskWhy, turn: PastTurn) -> Task[None]:
    """Yields a `why` event with the estimates, and that event again with the removals and then with their controls."""
    runner, ids = engine.runner, turn.source.ids
    pos = turn.position(turn.source.reply - 1 if ask.pos is None else ask.pos)
    span = _span_before(turn, pos)
    token, logits = yield from _token_after(engine, turn, pos)
    p = float(logits.double().softmax(dim=-1)[token])
    with runner.pool.borrow_copy(ids[: span.start], turn.stack.edit) as start:
        yield from prefill(runner, start, ids[: span.start])
        window = yield from _window(engine, turn, start, span)
        words = yield from share_of(_estimate(engine, turn, window, token, ask.vocabulary), 0, 0.25)
        words = with_rivals_bounded(engine, words, logits, token)
        mentions = Mentions(_tokens(engine, ids[: pos + 1]), _tokens(engine, [token]))
        listed = words[:HELPING_WORDS] + words[HELPING_WORDS:][-HINDERING_WORDS:]
        causes = {
            word: _cause(engine, word, _is_said(engine, word, token, mentions, ask.vocabulary)) for word in listed
        }
        notes = list(_notes(engine, turn, span))

        def event() -> Why:
            shown = engine.vocabulary.visible(token)
            return Why(turn=turn.name, pos=pos, token=shown, p=p, causes=list(causes.values()), notes=notes)

        yield event()
        if chosen := _worth_removing(causes, ask.removals):
            removals = Removals(engine, start, window, token, chosen)
            for word, cost in zip(chosen, (yield from share_of(removals.of_words(), 0.25, 0.5)), strict=True):
                causes[word] = causes[word].model_copy(update={"measured": rounded(cost)})
            yield event()
            for word, costs in zip(chosen, (yield from share_of(removals.of_controls(), 0.5, 1)), strict=True):
                causes[word] = causes[word].model_copy(update={"random": [*map(rounded, costs)]})
            yield event()


def _span_before(turn: PastTurn, pos: int) -> range:
    """Returns the positions whose words are weighed. They start with the message, unless `pos` comes before it."""
    start, message = turn.source.start, turn.source.message or 0
    return range(max(start, message if message <= pos else 0, pos + 1 - WINDOW), pos + 1)


def _token_after(engine: Engine, turn: PastTurn, pos: int) -> Task[tuple[int, torch.Tensor]]:
    """Returns the next token and all the logits there. After a turn's last token, that is the likeliest one."""
    residuals = yield from engine.activations.residuals(turn, range(pos, pos + 1), [engine.model.last_block])
    (logits,) = to_host([engine.model.logits(residuals[0, 0])])
    (token,) = turn.source.ids[pos + 1 : pos + 2] or [int(logits.argmax())]
    return token, logits


def _window(engine: Engine, turn: PastTurn, start: Sequence, span: range) -> Task[Window]:
    ids, clean = turn.source.ids[span.start : span.stop], None
    if start.clean:
        (clean,) = yield from try_continuations(engine.runner, start.clean, [Continuation(ids)], engine.runner.blocks)
    return Window(ids, span.start, start.cache, turn.stack, clean)


def _estimate(
    engine: Engine, turn: PastTurn, window: Window, token: int, vocabulary: VocabularyName
) -> Task[list[RecordedWord]]:
    stop = window.start + len(window.ids)
    # Position 0 holds the attention that has nowhere else to go, so its vector is huge and its words mean nothing.
    weighed = range(max(window.start, min(stop - 1, 1)), stop)
    if engine.runner.chunk_tokens == 1:
        afresh = Sequence(engine.model, turn.stack.edit)
        window = yield from _window(engine, turn, afresh, range(stop)[-UNCACHED_TOKENS:])
    found = yield from log_odds_gradients(engine.model, window, token, engine.readout.layers)
    return (yield from estimate_words(engine, Gradients(*(t[-len(weighed) :] for t in found)), weighed, vocabulary))


def _is_said(engine: Engine, word: RecordedWord, token: int, mentions: Mentions, vocabulary: VocabularyName) -> bool:
    """A longer form of the token, as "gaseous" is of "gas" and "acorn" of "ac", is the answer and not its cause."""
    own, other = (engine.vocabulary.bytes_of(id_).strip().lower() for id_ in (token, word.id))
    return mentions.holds(word.name, vocabulary) or (len(own) > 1 and other.startswith(own))


def _cause(engine: Engine, word: RecordedWord, said: bool) -> Cause:
    pos, layer = max(word.cells, key=lambda cell: word.cells[cell] * word.estimate)
    token = engine.vocabulary.visible(word.id)
    return Cause(
        word=word.name,
        token=token if engine.variants.of(token) == [word.id] else f"⟨{token}⟩",
        said=said,
        estimate=rounded(word.estimate),
        pos=pos,
        layer=layer,
        cells=[(*cell, rounded(part)) for cell, part in sorted(word.cells.items())],
    )


def _worth_removing(causes: dict[RecordedWord, Cause], count: int) -> list[RecordedWord]:
    """Chooses the most helpful word, then unsaid words for half of the removals, and then the strongest of any kind."""
    unsaid = [word for word, cause in causes.items() if not cause.said][: (count + 1) // 2]
    strongest = sorted(causes, key=lambda word: -abs(word.estimate))
    return list(dict.fromkeys([*list(causes)[:1], *unsaid, *strongest]))[:count]


def _notes(engine: Engine, turn: PastTurn, span: range) -> Iterator[str]:
    yield "Only words that the lens shows are weighed. Related words share part of an effect, so amounts do not add up."
    if span.start:
        yield f"Words before position {span.start} are not weighed, though the model reads that text."
    if engine.runner.chunk_tokens == 1 and span.stop > UNCACHED_TOKENS:
        yield f"On this model the estimates see only the last {UNCACHED_TOKENS} tokens. The removals see them all."
    if span.stop == len(turn.source.ids):
        yield "The turn ends at this position, so the token that is explained is the likeliest next one."
    if turn.stack.edit:
        yield "The turn's edits stay in force, and can undo part of a removal at a later layer."


def _tokens(engine: Engine, ids: list[int]) -> list[Token]:
    vocabulary = engine.vocabulary
    return [Token(vocabulary.bytes_of(id_).decode(errors="ignore"), vocabulary.partial_bytes(id_)) for id_ in ids]
