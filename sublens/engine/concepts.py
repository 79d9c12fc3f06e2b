"""The one definition of what stands for a concept, and of its score, rank and probability in a readout."""

import math
from collections.abc import Iterable
from typing import Any

import torch

from sublens.backends.kernel import count_at_least
from sublens.engine.background import Background
from sublens.engine.phrases import Phrases
from sublens.engine.scheduler import Scheduler, Task
from sublens.lens.concepts import TokenVariants, padded
from sublens.lens.readout import Readout, Unembedding
from sublens.protocol.concepts import is_set, members_of
from sublens.protocol.record import Member, Spelling, Track


class Concepts:
    """Knows a model's words, phrases and sets. A word is any concept that one token spells."""

    def __init__(
        self, scheduler: Scheduler, variants: TokenVariants, background: Background, unembedding: Unembedding
    ) -> None:
        self.variants = variants
        self.background = background
        self.unembedding = unembedding
        self.phrases = Phrases(scheduler, variants, background)

    def learn(self, concepts: Iterable[str]) -> Task[None]:
        """Runs the new phrases among the concepts as a task, so that other requests need not wait for that."""
        members = (member for concept in concepts for member in members_of(concept))
        return self.phrases.learn(member for member in members if not self.variants.of(member))

    def spell(self, concept: str) -> Spelling:
        if is_set(concept):
            return Spelling(word=concept, tracked=[], members=list(map(self._spell_member, members_of(concept))))
        return Spelling(**self._spell_member(concept).model_dump())

    def _spell_member(self, word: str) -> Member:
        if ids := self.variants.of(word):
            return Member(word=word, tracked=self.variants.visible(ids))
        return Member(word=word, tracked=[], phrase=self.variants.visible(self.variants.split(word)))


class Watchlist:
    """Concepts whose exact readings are wanted at the layers of one readout.

    A *member* is any word or phrase among them. The words come first.
    """

    def __init__(self, concepts: Concepts, watched: Iterable[str], readout: Readout) -> None:
        self._unembedding = unembedding = concepts.unembedding
        self._model = model = unembedding.model
        self.spellings = list(map(concepts.spell, dict.fromkeys(watched)))
        groups = [members_of(spelling.word) for spelling in self.spellings]
        tokens = {member: concepts.variants.of(member) for group in groups for member in group}
        words, phrases = ([member for member, ids in tokens.items() if bool(ids) == wanted] for wanted in (True, False))
        self._n_words, numbers = len(words), {member: number for number, member in enumerate([*words, *phrases])}
        self.ids = padded([tokens[word] for word in words] or [[0]])[: len(words)].to(model.device)
        """Each word's tokens, [words, spellings]."""
        self._groups = padded([[numbers[member] for member in group] for group in groups]).to(model.device)
        if not groups:
            return

        # Token 0 comes along, as its logit and its log probability together tell any logit's log probability.
        ids = torch.cat([self.ids.new_zeros(1), self.ids.flatten()])
        self._token_rows, self._biases = unembedding.centred_rows(ids), unembedding.centred_biases(ids)
        layers = [concepts.background.at(readout, layer) for layer in readout.layers]
        self._means = torch.stack([layer.mean for layer in layers])
        self._token_spreads = torch.stack([layer.spread(self._token_rows) for layer in layers])
        self._phrase_rows = self._means.new_zeros(len(layers), model.d_model, 0)
        self._typical = self._means.new_zeros(2, len(layers), 1)
        if phrases:
            states = torch.stack([concepts.phrases.state(phrase)[readout.layers] for phrase in phrases])
            seen = unembedding.scaled(readout.transport(states.to(model.device)).float())
            rows = [layer.whiten(seen[:, index]) for index, layer in enumerate(layers)]
            rows = [own.T / layer.spread(own, held_out=True) for own, layer in zip(rows, layers, strict=True)]
            self._phrase_rows = torch.stack(rows)
            self._typical = torch.stack([layer.typical for layer in layers], dim=1)[..., None]

    def __len__(self) -> int:
        return len(self.spellings)

    def project(self, transported: torch.Tensor) -> torch.Tensor:
        """Reads [positions, layers, d_model] in the last block's basis, with no product over the vocabulary.

        It returns [positions, layers, 2, 1 + members]: logits and scores, of token 0 and then of each member. A word is
        read by its likeliest spelling. A phrase is given the logit that a typical word has at the same score.
        """
        normed = self._unembedding.normed(transported)
        deviations = normed - self._means
        token_logits = normed @ self._token_rows.T + self._biases
        token_scores = deviations @ self._token_rows.T / self._token_spreads
        spellings = torch.stack([token_logits, token_scores], dim=-2)
        by_word = spellings[..., 1:].unflatten(-1, self.ids.shape)
        likeliest = by_word[..., :1, :, :].argmax(dim=-1, keepdim=True).expand(*by_word.shape[:-1], 1)
        phrase_scores = torch.einsum("pld,ldf->plf", deviations, self._phrase_rows)
        phrases = torch.stack([self._typical[0] + self._typical[1] * phrase_scores, phrase_scores], dim=-2)
        centred, scores = torch.cat([spellings[..., :1], by_word.gather(-1, likeliest)[..., 0], phrases], -1).unbind(-2)
        logits = self._model.logits(transported, lambda _: centred + self._unembedding.mean_logits(normed))
        return torch.stack([logits, scores], dim=-2)

    def member_scores(self, projected: torch.Tensor) -> torch.Tensor:
        """Returns [..., concepts, members] from what `project` gave. A smaller set repeats its first member."""
        return projected[..., 1, 1:][..., self._groups]

    def best(self, words: torch.Tensor, phrases: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Takes a value for each word and each phrase, and returns each concept's highest and whose it is."""
        return torch.cat([words, phrases], dim=-1)[..., self._groups].max(dim=-1)

    def logits(self, projected: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the words' logits and the phrases', from what `project` gave."""
        return projected[..., 0, 1 : 1 + self._n_words], projected[..., 0, 1 + self._n_words :]

    def measure(self, log_probabilities: torch.Tensor, projected: torch.Tensor) -> torch.Tensor:
        """Takes [..., vocabulary] and what `project` gave for the same cells, and returns their `readings`."""
        words = log_probabilities.index_select(-1, self.ids.flatten()).unflatten(-1, self.ids.shape).amax(dim=-1)
        phrases = self.logits(projected)[1] - projected[..., 0, :1] + log_probabilities[..., :1]
        best, members = self.best(words, phrases)
        return self.readings(best, count_at_least(log_probabilities, best), members, projected)

    def readings(
        self, log_p: torch.Tensor, at_least: torch.Tensor, members: torch.Tensor, projected: torch.Tensor
    ) -> torch.Tensor:
        """Returns [..., concepts, 4]: the log probability (1 for a phrase), the rank, the score and the member.

        `at_least` counts the tokens that are as likely as the best member, which for a word include itself.
        """
        is_phrase = self._groups.expand(*members.shape, -1).gather(-1, members[..., None])[..., 0] >= self._n_words
        scores = self.member_scores(projected).amax(dim=-1)
        return torch.stack(
            [log_p.clamp(max=0).masked_fill(is_phrase, 1), at_least + is_phrase, scores, members], dim=-1
        )

    def tracks(self, readings: torch.Tensor) -> list[dict[str, Track]]:
        """Turns readings [positions, layers, concepts, 4] on the CPU into each position's `watch` field."""
        log_p, ranks, scores, members = readings.permute(3, 0, 2, 1).double()
        columns = ranks.long().tolist(), scores.round(decimals=3).tolist(), members.long().tolist()
        return [
            {
                spelling.word: Track(p=p, rank=rank, score=score, member=member if spelling.members else None)
                for spelling, p, rank, score, member in zip(self.spellings, *position, strict=True)
            }
            for position in zip(probabilities_of(log_p), *columns, strict=True)
        ]


def probabilities_of(log_p: torch.Tensor) -> list[Any]:
    """Turns the first entries of readings into nested lists of what `rounded` gives, with None for a phrase."""
    digits = 4 - (log_p.double() / math.log(10)).floor().clamp(min=-300)
    p = ((log_p.double().exp() * 10**digits).round() / 10**digits).numpy().astype(object)
    p[log_p.numpy() > 0] = None
    return p.tolist()
