"""How well lenses read: pass@k on a set of questions, and how alike two lenses are."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import torch
from transformers import PreTrainedTokenizerBase

from sublens.errors import SublensError
from sublens.lens.lens import Lens
from sublens.lens.passages import encode
from sublens.lens.questions import Question
from sublens.model.anatomy import Model
from sublens.model.narrow import linear
from sublens.progress import Progress, ignore_progress

_Z = 1.959964  # 95% of a normal distribution lies within this many standard deviations.
_AT_ONCE = 64


class Estimate(NamedTuple):
    """A value and its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Exam:
    """A set of questions that has been run through a model once, for any number of lenses to be scored on."""

    model: Model
    residuals: dict[int, torch.Tensor]
    """By layer, [questions, d_model] at the last token."""
    words: list[list[list[int]]]
    """For each question, for each of its words, the tokens that spell it."""

    @torch.no_grad()
    def ranks(self, lens: Lens, layer: int) -> list[list[int]]:
        """Each word's best rank in the whole vocabulary, where 1 is the top."""
        residuals = self.residuals[layer]
        if (matrix := lens.matrix(layer)) is not None:
            residuals = linear(residuals.float(), matrix.to(residuals.device))
        rows = (row for part in residuals.split(_AT_ONCE) for row in self.model.logits(part.to(self.model.dtype)).cpu())
        # Counted so that a tie or a NaN cannot pass for the top rank.
        return [
            [len(logits) - int((logits < logits[tokens].max()).sum()) for tokens in words]
            for logits, words in zip(rows, self.words, strict=True)
        ]

    def shares(self, lens: Lens, layers: Sequence[int], k: int) -> tuple[dict[int, torch.Tensor], torch.Tensor]:
        """The share of each question's words that rank in the top k: at each layer, and at any. All are [questions]."""
        ranks = {layer: [torch.tensor(words) for words in self.ranks(lens, layer)] for layer in layers}
        best = [torch.stack(by_layer).amin(0) for by_layer in zip(*ranks.values(), strict=True)]

        def passed(by_question: list[torch.Tensor]) -> torch.Tensor:
            return torch.stack([(words <= k).double().mean() for words in by_question])

        return {layer: passed(found) for layer, found in ranks.items()}, passed(best)


@torch.no_grad()
def prepare_exam(
    model: Model, questions: list[Question], layers: Sequence[int], name: str, progress: Progress = ignore_progress
) -> Exam:
    """Leaves out words that no single token spells, and questions that have no other."""
    usable = []
    for number, question in enumerate(questions, 1):
        ids = encode(model.tokenizer, question.prompt)
        if len(ids) > model.context:
            raise SublensError(f"Item {number} of {name} has {len(ids)} tokens; the model reads {model.context}.")
        if words := [tokens for word in question.intermediates if (tokens := spellings(model.tokenizer, word))]:
            usable.append((ids, words))
    if not usable:
        raise SublensError(f"No word in {name} is a single token of {model.name}, so there is nothing to score.")
    usable.sort(key=lambda pair: len(pair[0]))  # Prompts of one length share a pass, with no padding.
    found = []
    for length, alike in groupby((ids for ids, _ in usable), len):
        for batch in torch.tensor(list(alike)).split(max(1, 512 // length)):
            found.append(model.residuals(batch, layers)[:, -1].clone())
            progress(f"Reading {name}", sum(map(len, found)) / len(usable))
    return Exam(model, dict(zip(layers, torch.cat(found).unbind(1), strict=True)), [words for _, words in usable])


def spellings(tokenizer: PreTrainedTokenizerBase, word: str) -> list[int]:
    """The tokens that are this word by themselves, with or without a leading space or a capital."""
    forms = [space + form for form in (word, word.lower(), word.capitalize()) for space in ("", " ")]
    encodings = [tokenizer.encode(form, add_special_tokens=False) for form in forms]
    return sorted({ids[0] for ids in encodings if len(ids) == 1} - {tokenizer.unk_token_id})


def pass_rate(shares: torch.Tensor) -> Estimate:
    """Wilson's interval, which unlike a resampled one does not shrink to nothing when every question fails."""
    mean, spread = float(shares.mean()), _Z**2 / len(shares)
    centre = (mean + spread / 2) / (1 + spread)
    half = (spread * mean * (1 - mean) + spread**2 / 4) ** 0.5 / (1 + spread)
    return Estimate(mean, max(centre - half, 0), min(centre + half, 1))


def gain(shares: torch.Tensor, baseline: torch.Tensor) -> Estimate:
    """The mean difference on the same questions, with a bootstrap interval over them."""
    differences = shares - baseline
    draws = torch.randint(len(shares), (2000, len(shares)), generator=torch.Generator().manual_seed(0))
    low, high = differences[draws].mean(1).quantile(differences.new_tensor([0.025, 0.975])).tolist()
    return Estimate(float(differences.mean()), low, high)


def matrix_cosine(first: Lens, second: Lens, layer: int, d_model: int) -> float:
    """A layer that is read directly counts as the identity."""
    a, b = (
        (torch.eye(d_model) if (matrix := lens.matrix(layer)) is None else matrix).double().flatten()
        for lens in (first, second)
    )
    return float(torch.cosine_similarity(a, b, dim=0))
