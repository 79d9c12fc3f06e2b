"""Says which tokens an expected answer stands for, so that one of several tokens is scored whole."""

import regex
import torch

from sublens.engine.engine import Engine
from sublens.engine.runner import Row
from sublens.engine.scheduler import Task
from sublens.engine.sequence import Edit
from sublens.engine.sources import prefill
from sublens.lens.concepts import UNSPACED_SCRIPT
from sublens.protocol.concepts import members_of

_LONGEST_WORD = 8
_SURE = 0.5  # A start that the model could finish in many ways stands for none of them.


class ExpectedAnswer:
    """A word, a phrase or a set as an answer. Its probability is that of its likeliest spelling."""

    def __init__(self, engine: Engine, concept: str) -> None:
        self.spelling = engine.concepts.spell(concept)
        tokens = {member: engine.variants.of(member) for member in members_of(concept)}
        self._singles = [[id_] for ids in tokens.values() for id_ in ids]
        self._phrases = [longer_spellings(engine, member) for member, ids in tokens.items() if not ids]
        starts = (_first_word(engine, ids) for forms in self._phrases for ids in forms)
        self.first_ids = sorted({*(ids[0] for ids in self._singles), *starts})
        """The tokens that show that the answer is coming."""

    def spellings(self, following: torch.Tensor) -> list[list[int]]:
        """Returns the spellings to score after log probabilities [runs, vocabulary].

        Each phrase costs a pass, so it is scored only with the spacing and the capitals that start likeliest.
        """
        best = following.amax(dim=0).cpu()
        return [*self._singles, *(max(forms, key=lambda ids: float(best[ids[0]])) for forms in self._phrases)]


def longer_spellings(engine: Engine, answer: str) -> list[list[int]]:
    """Lists the ways to write an answer in several tokens, with or without a space and a capital."""
    model, found, typed = engine.model, [], answer.strip()
    for form in (typed, typed.lower(), typed[:1].upper() + typed[1:]) if typed else ():
        for text in (f" {form}", form):
            ids = model.tokenizer.encode(text, add_special_tokens=False)
            # SentencePiece puts a space before any text, and the prompt may already end in one.
            found += [ids, ids[1:]] if ids and not engine.vocabulary.bytes_of(ids[0]).strip(b" ") else [ids]
    usable = (ids for ids in dict.fromkeys(map(tuple, found)) if model.tokenizer.unk_token_id not in ids)
    spellings = [list(ids) for ids in usable if len(ids) > 1 and max(ids) < model.vocab_size]
    return spellings or ([] if engine.variants.of(answer) else [engine.variants.split(answer)])


def leads_of(spellings: list[list[int]]) -> list[list[int]]:
    """Returns the fewest continuations that must be run to score all the tokens of these spellings."""
    leads: list[list[int]] = []
    for ids in sorted(spellings, key=len, reverse=True):
        if not any(lead[: len(ids) - 1] == ids[:-1] for lead in leads):
            leads.append(ids[:-1])
    return leads


def log_probabilities_of(
    engine: Engine, spellings: list[list[int]], leads: list[list[int]], outputs: list[torch.Tensor]
) -> torch.Tensor:
    """Returns each run's log probability of all the tokens of each spelling, [runs, spellings], on the CPU.

    For each lead, `outputs` has the last block's output before it and at its tokens, [runs, 1 + tokens, d_model].
    """
    totals: dict[int, torch.Tensor] = {}
    for lead, runs in zip(leads, outputs, strict=True):
        covered = {i: ids for i, ids in enumerate(spellings) if ids[:-1] == lead[: len(ids) - 1]}
        found = []
        for batch in engine.runner.head_batches(range(len(runs)), runs.shape[1]):
            steps = engine.model.logits(runs[batch.start : batch.stop]).log_softmax(dim=-1)
            found.append(torch.stack([steps[..., ids].diagonal(dim1=1, dim2=2).sum(1) for ids in covered.values()]))
        totals |= dict(zip(covered, torch.cat(found, dim=1), strict=True))
    return torch.stack([totals[index] for index in range(len(spellings))], dim=1).cpu()


def whole_word(engine: Engine, ids: list[int], edit: Edit | None, first: int) -> Task[list[int]]:
    """Follows the model's likeliest tokens from `first`, which comes after `ids`, to the end of that word or number."""
    word, last = [first], [engine.model.last_block]

    def continues(id_: int, pattern: str) -> bool:
        text = engine.vocabulary.bytes_of(id_).decode(errors="ignore")
        return bool(regex.fullmatch(pattern, text)) and not UNSPACED_SCRIPT.search(text)

    if continues(first, r" ?[\p{L}\p{M}\p{N}]+"):
        with engine.runner.pool.borrow_copy(ids, edit) as sequence:
            yield from prefill(engine.runner, sequence, ids)
            while len(word) < min(_LONGEST_WORD, engine.model.context - len(ids)):
                yield [row := Row(sequence, word[-1:], last)]
                p, following = engine.model.logits(row.residuals[0, 0]).softmax(dim=-1).cpu().max(dim=-1)
                if p < _SURE or not continues(int(following), r"[\p{L}\p{M}\p{N}]+"):
                    break
                word.append(int(following))
    return word


def _first_word(engine: Engine, ids: list[int]) -> int:
    return next((id_ for id_ in ids if engine.vocabulary.bytes_of(id_).strip()), ids[0])
