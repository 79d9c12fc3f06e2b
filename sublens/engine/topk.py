"""The top-k readout: which tokens count as words, and the likeliest of them as the fields of a frame."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import regex
import torch

from sublens.common.errors import SublensError
from sublens.lens.concepts import UNSPACED_SCRIPT
from sublens.lens.readout import Unembedding
from sublens.model.adapter import Model
from sublens.model.vocabulary import Vocabulary
from sublens.protocol.record import Thought, Top, VocabularyName, rounded

if TYPE_CHECKING:
    from sublens.engine.concepts import Watchlist

TOKENS_PER_LAYER = 8
THOUGHTS_PER_FRAME = 14
TOP_WORDS = 10
_TOKENS_FOR_TOP = 40  # Enough for ten words, though a word has several spellings.
_GROUP = 64
NOT_FINITE = (
    "The residual stream is not finite. If an edit made it non-finite, lower its strength or edit fewer layers. "
    "Otherwise try --dtype float32."
)

# Byte-level vocabularies spell a leading space Ġ, and SentencePiece ones ▁.
_ENGLISH_WORD_START = re.compile(r"[Ġ▁ ]([A-Za-z][A-Za-z'-]{2,})")
_ANY_WORD = regex.compile(
    "|".join(
        [
            r" ?\p{Nd}+",
            rf" ?(?={UNSPACED_SCRIPT.pattern})\p{{L}}[\p{{L}}\p{{M}}]*",
            r" \p{Hangul}+",
            r" (?![A-Za-z'-]{2}$)\p{L}[\p{L}\p{M}'-]+",  # Two ASCII letters are mostly the start of a longer word.
        ]
    )
)


def english_words(vocabulary: Vocabulary) -> dict[int, str]:
    """Returns the lower-cased word of each token that starts a word and has three or more ASCII characters."""
    matches = ((id_, _ENGLISH_WORD_START.fullmatch(spelling)) for spelling, id_ in vocabulary.entries.items())
    return {id_: match[1].lower() for id_, match in matches if match}


def any_words(vocabulary: Vocabulary) -> dict[int, str]:
    """Returns the same for every script, and for numbers."""
    texts = ((id_, vocabulary.bytes_of(id_).decode(errors="replace")) for id_ in vocabulary.entries.values())
    return {id_: text.strip().lower() for id_, text in texts if _ANY_WORD.fullmatch(text)}


def to_host(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Brings tensors to the CPU in one copy, and refuses a NaN. They travel as float32, which holds any id exactly."""
    joined = torch.cat([tensor.flatten().float() for tensor in tensors]).cpu()
    if joined.isnan().any():
        raise SublensError(NOT_FINITE)
    parts = joined.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


class WordFilter:
    """One of the vocabularies that a request can name: the tokens that may be shown, and what each is shown as."""

    def __init__(
        self, model: Model, ids: Iterable[int], name_of: Callable[[int], str], spellings: "_Spellings | None" = None
    ) -> None:
        self.spellings = spellings
        self.name_of = name_of
        mask = torch.full((model.vocab_size,), -math.inf)
        mask[[id_ for id_ in ids if id_ < model.vocab_size]] = 0
        self._mask = mask.to(model.device)

    @property
    def allowed(self) -> torch.Tensor:
        """Says of each token whether it may be shown, [vocabulary]."""
        return self._mask == 0

    def select(self, log_probabilities: torch.Tensor, count: int) -> torch.Tensor:
        """Returns [..., count, 2], the log probabilities and ids of the likeliest tokens, masking in place."""
        top, ids = top_tokens(log_probabilities.add_(self._mask), count)
        return torch.stack([top, ids.float()], dim=-1)

    def named(self, selected: list[list[float]]) -> list[tuple[str, float]]:
        """Turns one row of `select` into words and probabilities."""
        return [(self.name_of(int(id_)), p) for log_p, id_ in selected if (p := math.exp(log_p)) > 0]


class _Spellings:
    """Tells which tokens of a word vocabulary need naming, because an edit of their word would choose another."""

    def __init__(self, words: dict[int, str], vocabulary: Vocabulary) -> None:
        self._words = words
        self._vocabulary = vocabulary
        self._ids: dict[str, list[int]] = defaultdict(list)
        for id_, word in words.items():
            self._ids[word].append(id_)
        self._name_if_unusual = functools.cache(self._find_name)

    def unusual(self, by_layer: list[list[list[float]]], shown: Container[str]) -> dict[str, str]:
        """Takes one position of `WordFilter.select`, and names the likeliest token of each shown word that needs it."""
        candidates = (pair for layer in by_layer for pair in layer if self._words.get(int(pair[1])) in shown)
        likeliest = {self._words[int(id_)]: int(id_) for _, id_ in sorted(candidates)}
        return {word: name for word, id_ in likeliest.items() if (name := self._name_if_unusual(id_))}

    def _find_name(self, id_: int) -> str | None:
        def preference(other: int) -> tuple[bool, int]:  # That of `TokenVariants.one_token` for a lower-case word.
            text = self._vocabulary.bytes_of(other).decode(errors="replace")
            return text[:1] != " ", other * 2 if text.isupper() else other

        ids = self._ids[self._words[id_]]
        return None if len(ids) == 1 or id_ == min(ids, key=preference) else self._vocabulary.visible(id_)


class WordFilters:
    """Holds a model's filters, and works each out when it is first used."""

    def __init__(self, model: Model, vocabulary: Vocabulary) -> None:
        self.model = model
        self._vocabulary = vocabulary
        self._made: dict[VocabularyName, WordFilter] = {}
        self.english = english_words(vocabulary)

    def __getitem__(self, name: VocabularyName) -> WordFilter:
        if name not in self._made:
            self._made[name] = self._make(name)
        return self._made[name]

    def top_tokens(self, log_probabilities: torch.Tensor) -> list[Top]:
        """Returns the ten likeliest tokens of each of [rows, vocabulary], unfiltered."""
        (selected,) = to_host([self["tokens"].select(log_probabilities, TOP_WORDS)])
        return [_top_words(self["tokens"].named(row)) for row in selected.tolist()]

    def _make(self, name: VocabularyName) -> WordFilter:
        if name == "tokens":
            return WordFilter(self.model, range(self.model.vocab_size), functools.cache(self._vocabulary.visible))
        words = self.english if name == "english" else any_words(self._vocabulary)
        return WordFilter(self.model, words, words.__getitem__, _Spellings(words, self._vocabulary))


class WordBackground(NamedTuple):
    """What unrelated text gives at the layers of one readout, which is all that it takes to score any token there."""

    unembedding: Unembedding
    mean: torch.Tensor
    """What the head is given on average, [layers, d_model]."""
    spread: torch.Tensor
    """The standard deviation of each centred logit, [layers, vocabulary]."""
    shares: dict[str, float]
    """For each word, the share of the texts in which it is among some layer's top eight."""

    def scores(self, transported: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        """Scores tokens [positions, layers, count] in states [positions, layers, d_model] in the last block's basis."""
        deviations = self.unembedding.normed(transported) - self.mean
        products = (self.unembedding.centred_rows(ids) @ deviations[..., None])[..., 0]
        return products / self.spread.expand(len(ids), -1, -1).gather(-1, ids)


@dataclass(frozen=True)
class TopK:
    """What a request wants of each position. `select` finds it on the device, and `fields` words it on the host."""

    filters: WordFilters
    layers: list[int]
    background: WordBackground
    vocabulary: VocabularyName
    grid: bool
    watchlist: "Watchlist"

    def of(self, transported: torch.Tensor) -> list[dict[str, Any]]:
        """Returns each position's fields from states [positions, rows, d_model] in the last block's basis."""
        logits = self.filters.model.logits(transported)
        return self.fields(to_host(self.select(torch.log_softmax(logits, dim=-1, out=logits), transported)))

    def select(self, log_probabilities: torch.Tensor, transported: torch.Tensor) -> list[torch.Tensor]:
        """Takes [positions, rows, vocabulary] and its states. The last block's row comes last if the grid is wanted.

        It works in place, as fresh memory of this size costs more than the arithmetic.
        """
        by_layer, states = log_probabilities[:, : len(self.layers)], transported[:, : len(self.layers)]
        watched = [self.watchlist.measure(by_layer, self.watchlist.project(states))] if self.watchlist else []
        following = [self.filters["tokens"].select(log_probabilities[:, -1], TOP_WORDS)] if self.grid else []
        # Last, since it masks what the two above read.
        top = self.filters[self.vocabulary].select(by_layer, _TOKENS_FOR_TOP if self.grid else TOKENS_PER_LAYER)
        return [top, self.background.scores(states, top[:, :, :TOKENS_PER_LAYER, 1].long()), *following, *watched]

    def fields(self, selected: list[torch.Tensor]) -> list[dict[str, Any]]:
        """Returns each position's `thoughts` and `tokens`, and its `cells`, `next` and `watch` if those are wanted."""
        words, positions = self.filters[self.vocabulary], selected[0].tolist()
        tokens = [[words.named(layer) for layer in position] for position in positions]
        columns: dict[str, list[Any]] = {"thoughts": list(map(self._thoughts, tokens, selected[1].tolist()))}
        if self.grid:
            columns["cells"] = [[_top_words(layer) for layer in position] for position in tokens]
            columns["next"] = [_top_words(self.filters["tokens"].named(row)) for row in selected[2].tolist()]
        if self.watchlist:
            columns["watch"] = self.watchlist.tracks(selected[-1])
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        if words.spellings:
            for row, position in zip(rows, positions, strict=True):
                shown = {thought.w for thought in row["thoughts"]} | {w for top in row.get("cells", ()) for w, _ in top}
                row["tokens"] = words.spellings.unusual(position, shown) or None
        return rows

    def _thoughts(self, by_layer: list[list[tuple[str, float]]], scores: list[list[float]]) -> list[Thought]:
        profiles: dict[str, dict[int, tuple[float, float]]] = defaultdict(dict)
        for layer, tokens, layer_scores in zip(self.layers, by_layer, scores, strict=True):
            # They come strongest first, so a word keeps its best spelling.
            for (word, probability), score in zip(tokens, layer_scores, strict=False):
                profiles[word].setdefault(layer, (probability, score))
        strongest = sorted(profiles.items(), key=lambda item: -max(item[1].values())[0])[:THOUGHTS_PER_FRAME]
        return [self._thought(word, profile) for word, profile in strongest]

    def _thought(self, word: str, profile: dict[int, tuple[float, float]]) -> Thought:
        depth = sum(p * layer for layer, (p, _) in profile.items()) / sum(p for p, _ in profile.values())
        p, score = max(profile.values())
        return Thought(
            w=word,
            p=rounded(p),
            d=round(depth / max(self.filters.model.last_block, 1), 4),
            prof=[(layer, rounded(p)) for layer, (p, _) in profile.items()],
            score=round(score, 3),
            background=self.background.shares.get(word),
        )


def top_tokens(scores: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Is `scores.topk(count)`, several times as fast on a CPU: the best n lie in the n groups with the best maxima."""
    if scores.shape[-1] % _GROUP or scores.shape[-1] < _GROUP * count:
        return scores.topk(min(count, scores.shape[-1]))
    groups = scores.unflatten(-1, (-1, _GROUP)).amax(dim=-1).topk(count).indices
    candidates = (groups[..., None] * _GROUP + torch.arange(_GROUP, device=scores.device)).flatten(-2)
    top, among = scores.gather(-1, candidates).topk(count)
    return top, candidates.gather(-1, among)


def _top_words(tokens: list[tuple[str, float]]) -> Top:
    """Merges the spellings of each word. The tokens come strongest first, so a word keeps its best."""
    words: dict[str, float] = {}
    for word, probability in tokens:
        words.setdefault(word, probability)
    return [(word, rounded(probability)) for word, probability in list(words.items())[:TOP_WORDS]]
