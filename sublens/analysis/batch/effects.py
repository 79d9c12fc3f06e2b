"""Measures what a row's edits did to its whole answer, beside the clean run and random edits of equal norm."""

import math

import torch

from sublens.analysis.batch.answers import Judgement, Tokens, judge_answers, log_probabilities_after
from sublens.analysis.effects import Effects
from sublens.analysis.verdict import judge
from sublens.engine.engine import Engine
from sublens.engine.interventions import InterventionStack
from sublens.protocol.answers import AnswerEffect
from sublens.protocol.record import Spelling, rounded
from sublens.protocol.tables import Row


class EditEffects:
    """Compares a row's edited run with the clean one, and with `count` random edits of equal norm."""

    def __init__(self, engine: Engine, count: int) -> None:
        self._engine = engine
        self._count = count
        self._effects = Effects(engine)

    def cells(
        self, stack: InterventionStack, ids: list[int], following: torch.Tensor, answer: tuple[str, Judgement] | None
    ) -> Row:
        """Describes the effect on the answer, or else on the likeliest tokens. `following` is the edited run's."""
        engine = self._engine
        ((_, clean),) = log_probabilities_after(engine, {0: Tokens(ids, len(ids) - 1)}, None)
        row: Row = {"clean_next": engine.filters.top_tokens(clean)[0][0][0]}
        if answer:
            word, edited = answer
            before = judge_answers(engine, [(ids, word)], clean, None)[0]
            row["clean_rank"] = before.rank
            spellings = [before.tokens, edited.tokens, *([id_] for id_ in engine.variants.of(word))]
            controls = self._under_controls(stack, ids, spellings).amax(dim=0)
            found = [_effect(word, before.p, edited.p, controls)]
        else:
            likeliest = [int(following.argmax()), int(clean.argmax())]
            by_token = self._under_controls(stack, ids, [[id_] for id_ in likeliest])
            found = [
                _effect(engine.vocabulary.visible(id_), math.exp(clean[0, id_]), math.exp(following[id_]), controls)
                for id_, controls in zip(likeliest, by_token, strict=True)
            ]
        verdict, _ = judge(found, engine.complete(self._effects.damage(stack, len(ids) - 1)), [])
        least, most = min(found[0].controls), max(found[0].controls)
        return row | {"clean_p": found[0].clean, "control_p_min": least, "control_p_max": most, "verdict": verdict}

    def _under_controls(self, stack: InterventionStack, ids: list[int], spellings: list[list[int]]) -> torch.Tensor:
        """Returns the log probability of all the tokens of each spelling, [spellings, controls]."""
        return self._engine.complete(self._effects.scored(stack, ids, spellings, self._count))[2:].T


def _effect(word: str, clean: float, edited: float, control_logs: torch.Tensor) -> AnswerEffect:
    spelling, controls = Spelling(word=word, tracked=[]), [rounded(math.exp(log)) for log in control_logs.tolist()]
    return AnswerEffect(spelling=spelling, clean=rounded(clean), edited=rounded(edited), controls=controls)
