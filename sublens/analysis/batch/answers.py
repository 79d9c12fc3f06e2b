"""Runs a batch's prompts over their shared prefix, and judges each expected answer as a whole."""

import codecs
import math
import unicodedata
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import regex
import torch

from sublens.analysis.answers import longer_spellings
from sublens.common.errors import SublensError
from sublens.common.prefixes import shared_length
from sublens.engine.continuations import Continuation, try_continuations
from sublens.engine.engine import Engine
from sublens.engine.sequence import Edit
from sublens.engine.sources import prefill
from sublens.lens.concepts import UNSPACED_SCRIPT, best_and_rank
from sublens.protocol.concepts import members_of
from sublens.protocol.record import rounded
from sublens.protocol.visible import made_visible

Result = TypeVar("Result")
Judging = Generator[list[int], torch.Tensor, Result]
"""A generator of this type yields the tokens to run after its prompt, so that many prompts can share a pass. It is sent
the log probabilities [1 + tokens, vocabulary] that follow the prompt and each of those tokens."""

_LEAD = regex.compile(r"""[\s*_`"'“‘«„「]{0,8}""")  # What a model may put before an answer, as in "**Paris**".
_WORD_CHARACTER = r"[\p{L}\p{M}\p{N}]"
_TOKENS_AROUND_ANSWER = 16


class Tokens(NamedTuple):
    """Holds a prompt's ids, and says where reading starts."""

    ids: list[int]
    start: int
    """The first position that is read."""


def shared_prefix(prompts: Sequence[Tokens]) -> list[int]:
    """Returns the ids that all the prompts start with, and that none of them reads."""
    first = prompts[0].ids
    return first[: min(min(shared_length(first, ids), start) for ids, start in prompts)]


def residuals_of(
    engine: Engine, prompts: Sequence[Tokens], edits: Edit | None, layers: Sequence[int]
) -> list[torch.Tensor]:
    """Returns for each prompt of a batch its residuals [positions that are read, layers, d_model]."""
    prefix = shared_prefix(prompts)
    runner, tries = engine.runner, [Continuation(ids[len(prefix) :]) for ids, _ in prompts]

    def read(index: int, residuals: torch.Tensor) -> torch.Tensor:
        return residuals[prompts[index].start - len(prefix) :]

    with runner.pool.borrow(prefix, len(prefix), edits) as start:
        engine.complete(prefill(runner, start, prefix))
        return engine.complete(try_continuations(runner, start, tries, layers, read))


def log_probabilities_after(
    engine: Engine, prompts: Mapping[int, Tokens], edits: Edit | None
) -> Iterator[tuple[int, torch.Tensor]]:
    """Yields each prompt's key, and the next token's log probabilities [positions that are read, vocabulary]."""
    keys, outputs = list(prompts), residuals_of(engine, list(prompts.values()), edits, [engine.model.last_block])
    for batch in engine.runner.head_batches(range(len(keys)), max(map(len, outputs))):
        logits = engine.model.logits(torch.cat([outputs[index] for index in batch])[:, 0])
        for index, own in zip(batch, logits.split([len(outputs[index]) for index in batch]), strict=True):
            yield keys[index], own.log_softmax(dim=-1)


class Judgement(NamedTuple):
    """Says how likely all of an answer's tokens are, and whether the model says just that."""

    rank: int
    """It is 1 only if the model's likeliest tokens spell the answer and end there. Otherwise it is the worst rank among
    the answer's tokens, and at least 2."""
    p: float
    """The probability of all the tokens of the answer's likeliest spelling."""
    said: str
    """The model's likeliest tokens, as far as it took to judge them."""
    tokens: list[int]
    """The likeliest spelling."""


def judge_answers(
    engine: Engine, asked: Sequence[tuple[list[int], str | None]], following: torch.Tensor, edits: Edit | None
) -> dict[int, Judgement]:
    """Judges each prompt that has an answer, by its index. `following` [prompts, vocabulary] is for the next token."""
    waiting = {
        index: _best_member(engine, answer, following[index], engine.model.context - len(ids))
        for index, (ids, answer) in enumerate(asked)
        if answer
    }
    judgements: dict[int, Judgement] = {}
    seen: Iterable[tuple[int, Any]] = [(index, None) for index in waiting]
    while len(judgements) < len(waiting):
        needed = {}
        for index, log_probabilities in seen:
            ids = asked[index][0]
            try:
                needed[index] = Tokens(ids + waiting[index].send(log_probabilities), len(ids) - 1)
            except StopIteration as end:
                judgements[index] = end.value
        seen = log_probabilities_after(engine, needed, edits)
    return judgements


def _best_member(engine: Engine, answer: str, following: torch.Tensor, room: int) -> Judging[Judgement]:
    judgements = []
    for member in members_of(answer):
        judgements.append((yield from _Judge(engine, member, following, room).judge()))
    return min(judgements, key=lambda judgement: (judgement.rank, -judgement.p))


class _Score(NamedTuple):
    log_p: float
    rank: int
    tokens: list[int]


class _Judge:
    """Judges one answer after one prompt. `room` is the number of tokens that the model's context has left."""

    def __init__(self, engine: Engine, answer: str, following: torch.Tensor, room: int) -> None:
        self._engine = engine
        self._room = room
        self._following = following
        self._likeliest: dict[tuple[int, ...], int] = {(): int(following.argmax())}
        """The model's likeliest token after each continuation that has been run."""
        ids = engine.variants.of(answer)
        if engine.variants.visible(ids) == [answer]:  # It may be a token as Sublens writes it, such as ␣Paris.
            answer = self._text(ids)
        self._answer = _comparable(answer)
        self._spellings = [*([id_] for id_ in ids), *longer_spellings(engine, answer)]

    def judge(self) -> Judging[Judgement]:
        best = yield from self._likeliest_spelling()
        said, is_right = yield from self._greedy_text()
        return Judgement(1 if is_right else max(best.rank, 2), rounded(math.exp(best.log_p)), said, best.tokens)

    def _likeliest_spelling(self) -> Judging[_Score]:
        """Scores the answer's spellings. None is likelier than its first token, so most need not be run."""
        best = None
        for tokens in sorted(self._spellings, key=lambda tokens: -float(self._following[tokens[0]])):
            if best and best.log_p >= self._following[tokens[0]]:
                break
            if len(tokens) > self._room + 1:
                continue
            steps = (yield from self._run(tokens))[: len(tokens)] if len(tokens) > 1 else self._following[None]
            own, ranks = best_and_rank(steps, torch.tensor(tokens, device=steps.device)[:, None])
            score = _Score(float(own.diagonal().sum()), int(ranks.diagonal().max()), tokens)
            best = max(best or score, score, key=lambda each: each.log_p)
        if best is None:
            raise SublensError("The prompt leaves no room for its answer in the model's context. Shorten it.")
        return best

    def _greedy_text(self) -> Judging[tuple[str, bool]]:
        """Follows the model's likeliest tokens until they have either left the answer or gone past its end."""
        tokens: list[int] = []
        is_right = None
        while is_right is None and len(tokens) <= min(self._room, len(self._answer.encode()) + _TOKENS_AROUND_ANSWER):
            if tuple(tokens) not in self._likeliest:
                yield from self._run(tokens)
            token = self._likeliest[tuple(tokens)]
            if token in self._engine.format.stop_ids and [token] not in self._spellings:
                break
            tokens.append(token)
            is_right = says_answer([self._text(tokens[: end + 1]) for end in range(len(tokens))], self._answer)
        if is_right is None:  # The text has ended.
            is_right = bool(says_answer([self._text(tokens), self._text(tokens) + "\n"], self._answer))
        return made_visible(self._text(tokens)), is_right

    def _run(self, tokens: list[int]) -> Judging[torch.Tensor]:
        tokens = tokens[: self._room]
        steps = yield tokens
        self._likeliest |= {tuple(tokens[:length]): id_ for length, id_ in enumerate(steps.argmax(dim=-1).tolist())}
        return steps

    def _text(self, tokens: list[int]) -> str:
        """Decodes the tokens, leaving out a last character whose bytes are not all there yet."""
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        return decoder.decode(b"".join(map(self._engine.vocabulary.bytes_of, tokens)))


def says_answer(texts: list[str], answer: str) -> bool | None:
    """Says whether a reply opens with the answer and ends the word there, or None if it is too early to tell.

    `texts` holds the reply as it stood after each token. Letter case, and quotes or emphasis before it, do not count.
    """
    answer = _comparable(answer)
    is_only_lead = _LEAD.fullmatch(answer)
    if not is_only_lead:
        answer = _LEAD.sub("", answer, count=1)
    stages = [
        _comparable(text).lstrip(" ") if is_only_lead else _LEAD.sub("", _comparable(text), count=1) for text in texts
    ]
    if not stages[-1].startswith(answer):
        return None if answer.startswith(stages[-1]) else False
    rest = stages[-1].removeprefix(answer)
    if UNSPACED_SCRIPT.match(answer[-1]):  # With no spaces to go by, a word ends where a token does.
        return answer in stages or not regex.match(_WORD_CHARACTER, rest)
    if not regex.match(_WORD_CHARACTER, answer[-1]) or UNSPACED_SCRIPT.match(rest):
        return True
    # These join what follows them to the answer, as in "twenty-one" and "4.5".
    joints = {r"[-'’]": _WORD_CHARACTER} | ({r"[.,:/]": r"\p{N}"} if answer[-1].isdigit() else {})
    if not rest or any(regex.fullmatch(joint, rest) for joint in joints):
        return None
    return not any(regex.match(goes_on, rest) for goes_on in [_WORD_CHARACTER, *map("".join, joints.items())])


def _comparable(text: str) -> str:
    """Folds letter case, and sets accents apart from their letters, since a token may end between the two."""
    return unicodedata.normalize("NFKD", text).casefold()
