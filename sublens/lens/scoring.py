"""Scores lenses side by side by pass@k on evaluation sets, compares their matrices, and writes the report."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations, groupby, islice, pairwise
from typing import Any, NamedTuple, Protocol

import torch
from transformers import PreTrainedTokenizerBase

from sublens.common.errors import SublensError
from sublens.common.progress import Progress, ignore_progress
from sublens.lens.concepts import TokenVariants, best_and_rank, padded
from sublens.lens.evaluation_sets import Item
from sublens.lens.lens import Lens, choose_layers, logit_lens
from sublens.lens.passages import encode
from sublens.lens.readout import Readout
from sublens.lens.resolve import resolve_lens
from sublens.lens.table import table
from sublens.model.adapter import Model
from sublens.model.vocabulary import Vocabulary
from sublens.protocol.places import PlacedToken, positions_at

_Z = 1.959964  # 95% of a normal distribution lies within this many standard deviations.
_AT_ONCE = 64
_PLACES = {"last": "at the last token", "newline": "at the last newline", "target": "just before the target"}


class Estimate(NamedTuple):
    """Holds a value and its 95% interval."""

    value: float
    low: float
    high: float


class PhraseRanker(Protocol):
    """Ranks phrases, which takes an engine. `sublens.analysis.phrase_ranks` provides it."""

    def learn(self, phrases: list[str]) -> None:
        """Prepares all the phrases of a set at once."""

    def ranks(self, phrases: list[str], readout: Readout, residual: torch.Tensor, logits: torch.Tensor) -> list[int]:
        """Returns each phrase's rank for a residual [1, d_model] and the logits [1, vocabulary] that it reads as."""


class Concept(NamedTuple):
    """Holds the tokens that spell any of a concept's words, and its members that no single token spells."""

    tokens: list[int]
    phrases: list[str]


@dataclass(frozen=True)
class EvaluationSet:
    """Holds an evaluation set that has been run through a model once, for any number of lenses to be scored on."""

    model: Model
    residuals: dict[int, torch.Tensor]
    """Each layer's residuals [items, d_model], at the position that is read."""
    concepts: list[list[Concept]]
    """The concepts of each item."""
    ranker: PhraseRanker | None = None

    @torch.no_grad()
    def ranks(self, lens: Lens, layer: int) -> list[list[int]]:
        """Returns each concept's best rank in the whole vocabulary, where 1 is the top."""
        readout, residuals = Readout(self.model, lens, [layer]), self.residuals[layer][:, None]
        rows = (row for part in residuals.split(_AT_ONCE) for row in readout.logits(part))
        ranks = []
        for residual, logits, concepts in zip(residuals, rows, self.concepts, strict=True):
            if logits.isnan().any():
                raise SublensError(f"The readout of layer {layer} is not finite. Try --dtype float32.")
            words = [concept.tokens for concept in concepts if concept.tokens]
            of_words = iter(best_and_rank(logits[0].cpu(), padded(words))[1].tolist() if words else [])
            phrases = list(dict.fromkeys(phrase for concept in concepts for phrase in concept.phrases))
            found = self.ranker.ranks(phrases, readout, residual, logits) if self.ranker and phrases else []
            of_phrase = dict(zip(phrases, found, strict=True))
            ranks.append(
                [
                    min([*islice(of_words, bool(one.tokens)), *map(of_phrase.__getitem__, one.phrases)])
                    for one in concepts
                ]
            )
        return ranks

    def shares(self, lens: Lens, layers: Sequence[int], k: int) -> tuple[dict[int, torch.Tensor], torch.Tensor]:
        """Returns the share of each item's concepts that rank in the top k, at each layer and at any, as [items]."""
        ranks = {layer: [torch.tensor(words) for words in self.ranks(lens, layer)] for layer in layers}
        best = [torch.stack(by_layer).amin(0) for by_layer in zip(*ranks.values(), strict=True)]

        def passed(by_question: list[torch.Tensor]) -> torch.Tensor:
            return torch.stack([(words <= k).double().mean() for words in by_question])

        return {layer: passed(found) for layer, found in ranks.items()}, passed(best)


@torch.no_grad()
def run_evaluation_set(
    model: Model,
    items: list[Item],
    layers: Sequence[int],
    name: str,
    progress: Progress = ignore_progress,
    ranker: PhraseRanker | None = None,
) -> EvaluationSet:
    """Runs the prompts through the model. With no `ranker` it leaves out phrases, and items that have nothing else."""
    variants, usable = TokenVariants(model, Vocabulary(model.tokenizer)), []
    for number, item in enumerate(items, 1):
        ids = _ids_up_to_position(model.tokenizer, item, f"Item {number} of {name}")
        if len(ids) > model.context:
            raise SublensError(f"Item {number} of {name} has {len(ids)} tokens; the model reads {model.context}.")
        spelled = (_concept(variants, members, with_phrases=bool(ranker)) for members in item.intermediates)
        if concepts := [concept for concept in spelled if any(concept)]:
            usable.append((ids, concepts))
    if not usable:
        raise SublensError(f"No word in {name} is a single token of {model.name}, so there is nothing to score.")
    if ranker and (phrases := [phrase for _, concepts in usable for one in concepts for phrase in one.phrases]):
        ranker.learn(phrases)
    usable.sort(key=lambda pair: len(pair[0]))  # Prompts of one length share a pass, with no padding.
    found = []
    for length, alike in groupby((ids for ids, _ in usable), len):
        for batch in torch.tensor(list(alike)).split(max(1, 512 // length)):
            found.append(model.residuals(batch, layers)[:, -1].clone())
            progress(f"Reading {name}", sum(map(len, found)) / len(usable))
    residuals = dict(zip(layers, torch.cat(found).unbind(1), strict=True))
    return EvaluationSet(model, residuals, [concepts for _, concepts in usable], ranker)


def _concept(variants: TokenVariants, members: list[str], *, with_phrases: bool) -> Concept:
    concept = Concept([token for member in members for token in variants.of(member)], [])
    for member in members if with_phrases else ():
        with suppress(SublensError):  # The tokenizer may have no way to write it.
            if not variants.of(member) and variants.split(member):
                concept.phrases.append(member)
    return concept


def _ids_up_to_position(tokenizer: PreTrainedTokenizerBase, item: Item, where: str) -> list[int]:
    """Returns the prompt's tokens as far as the one that is to be read."""
    # A trailing space belongs to the word that would follow, and must not be read in place of the last word.
    text = item.prompt.rstrip(" ")
    ids = encode(tokenizer, text)
    if item.position == "target" and item.at is None:
        # Some tokenizers make that space a token of its own before a digit.
        spaced = encode(tokenizer, item.prompt)
        return spaced if encode(tokenizer, item.prompt + item.target)[: len(spaced)] == spaced else ids
    own = tokenizer(text.encode(errors="replace").decode(), add_special_tokens=False, verbose=False)
    n_own = len(own.input_ids)
    if item.at is not None:
        # A token's offsets may leave out its leading space, or repeat a character that takes several tokens.
        edges = pairwise([0, *(stop for _, stop in own.encodings[0].offsets)])
        tokens = [PlacedToken(at, text[start:stop], "user", 0) for at, (start, stop) in enumerate(edges)]
        try:
            index = positions_at(item.at, tokens)[-1]
        except SublensError as error:
            raise SublensError(f"{where} cannot be read. {error}") from None
    elif item.position == "newline":
        index = max((at for at, (start, _) in enumerate(own.encodings[0].offsets) if start <= text.rindex("\n")))
    else:
        index = item.position if isinstance(item.position, int) else -1
    if not -n_own <= index < n_own:
        raise SublensError(f"{where} has {n_own} tokens, so it cannot be read at position {index}.")
    return ids[: len(ids) - n_own + index % n_own + 1]


def pass_rate(shares: torch.Tensor) -> Estimate:
    """Returns the mean with Wilson's interval, which does not shrink to nothing when every item fails."""
    mean, spread = float(shares.mean()), _Z**2 / len(shares)
    centre = (mean + spread / 2) / (1 + spread)
    half = (spread * mean * (1 - mean) + spread**2 / 4) ** 0.5 / (1 + spread)
    return Estimate(mean, max(centre - half, 0), min(centre + half, 1))


def gain(shares: torch.Tensor, baseline: torch.Tensor) -> Estimate:
    """Returns the mean difference on the same items, with a bootstrap interval over them."""
    differences = shares - baseline
    draws = torch.randint(len(shares), (2000, len(shares)), generator=torch.Generator().manual_seed(0))
    low, high = differences[draws].mean(1).quantile(differences.new_tensor([0.025, 0.975])).tolist()
    return Estimate(float(differences.mean()), low, high)


def matrix_cosine(first: Lens, second: Lens, layer: int, d_model: int) -> float:
    """Returns the cosine between two lenses' matrices. A layer that is read directly counts as the identity."""
    a, b = (
        (torch.eye(d_model) if (matrix := lens.matrix(layer)) is None else matrix).double().flatten()
        for lens in (first, second)
    )
    return float(torch.cosine_similarity(a, b, dim=0))


def named_lenses(
    specs: Iterable[str], model: Model, *, force: bool = False, progress: Progress = ignore_progress
) -> dict[str, Lens]:
    """Finds the lens that each value of `--lens` names, and keys it by the shortest name that tells it apart."""
    lenses = {}
    for spec in dict.fromkeys(specs):
        found = resolve_lens(spec, model, force=force, progress=progress)
        short = found.info.source.rpartition("/")[2]
        lenses[spec if short in lenses else short] = found
    return lenses


def evaluate_lenses(
    model: Model,
    lenses: dict[str, Lens],
    sets: dict[str, list[Item]],
    layers: str | None = None,
    k: int = 10,
    progress: Progress = ignore_progress,
    ranker: PhraseRanker | None = None,
) -> dict[str, Any]:
    """Scores the lenses beside the logit lens, all at the same layers so that none has more tries than another."""
    fitted = {name: lens for name, lens in lenses.items() if lens.info.kind != "logit"}
    logit = logit_lens(model.n_blocks)
    common = [layer for layer in logit.layers if all(layer in lens.layers for lens in fitted.values())]
    if not common:
        raise SublensError("These lenses have no layer in common. Score them one at a time.")
    chosen = choose_layers(layers, Lens(logit.info, common, {}), model.n_blocks)
    compared = {"logit": logit} | fitted
    scored = []
    for name, items in sets.items():
        evaluated = run_evaluation_set(model, items, chosen, name, progress, ranker)
        counts: dict[str, Any] = {"name": name, "n_items": len(items), "n_scored": len(evaluated.concepts)}
        counts["n_phrases"] = len({phrase for item in evaluated.concepts for one in item for phrase in one.phrases})
        counts["positions"] = list(
            dict.fromkeys(item.position if item.at is None else f"“{item.at}”" for item in items)
        )
        counts["synonyms"] = any(len(synonyms) > 1 for item in items for synonyms in item.intermediates)
        scored.append(counts | {"scores": _scores(evaluated, compared, chosen, k)})
    return {
        "model": model.name,
        "revision": model.revision,
        "k": k,
        "layers": chosen,
        "lenses": {name: lens.info.model_dump(exclude_none=True) for name, lens in compared.items()},
        "sets": scored,
        "cosines": [
            {"lenses": [a, b], "by_layer": {n: matrix_cosine(fitted[a], fitted[b], n, model.d_model) for n in chosen}}
            for a, b in combinations(fitted, 2)
        ],
    }


def report_text(report: dict[str, Any]) -> str:
    """Writes the result of `evaluate_lenses` as tables for a terminal."""
    names, layers = list(report["lenses"]), report["layers"]
    parts = ["\n".join(f"{name}: {info['method']}" for name, info in report["lenses"].items())]
    for scored in report["sets"]:
        columns = [scored["scores"][name] for name in names]
        rows = [[str(layer), *(_estimate(column["by_layer"][layer]) for column in columns)] for layer in layers]
        rows.append(["any", *(_estimate(column["any_layer"]) for column in columns)])
        if len(names) > 1:
            rows.append(["over logit", "", *(_estimate(column["over_logit"], "+") for column in columns[1:])])
        words = f"a single-token word{' or synonym' * scored['synonyms']}"
        phrases = f" or one of {scored['n_phrases']} phrases" if scored["n_phrases"] else ""
        title = (
            f"{scored['name']}: pass@{report['k']} with 95% intervals, on the {scored['n_scored']} "
            f"of {scored['n_items']} items that have {words}{phrases}, read "
            + " or ".join(_PLACES.get(position, f"at token {position}") for position in scored["positions"])
        )
        parts.append(f"{title}\n{table([['layer', *names], *rows])}")
    if pairs := report["cosines"]:
        header = ["layer", *(" and ".join(pair["lenses"]) for pair in pairs)]
        rows = [[str(layer), *(f"{pair['by_layer'][layer]:.4f}" for pair in pairs)] for layer in layers]
        parts.append(f"Cosine between matrices\n{table([header, *rows])}")
    return "\n\n".join(parts)


def _scores(evaluated: EvaluationSet, lenses: dict[str, Lens], layers: list[int], k: int) -> dict[str, Any]:
    shares = {name: evaluated.shares(lens, layers, k) for name, lens in lenses.items()}
    return {
        name: {
            "by_layer": {layer: pass_rate(found)._asdict() for layer, found in by_layer.items()},
            "any_layer": pass_rate(anywhere)._asdict(),
            "over_logit": gain(anywhere, shares["logit"][1])._asdict(),
        }
        for name, (by_layer, anywhere) in shares.items()
    }


def _estimate(estimate: dict[str, float], sign: str = "") -> str:
    return f"{estimate['value']:{sign}.3f} [{estimate['low']:{sign}.2f}, {estimate['high']:{sign}.2f}]"
