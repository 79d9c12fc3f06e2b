"""Learns what a lens shows for unrelated text, which is what every score is measured against.

The model runs the built-in texts once. What follows from them is worked out once for each lens and layer. Both are
cached on disk.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from importlib.resources import files
from pathlib import Path
from pickle import UnpicklingError
from typing import get_args
from urllib.parse import quote

import torch
from cachetools import LRUCache
from huggingface_hub import cached_assets_path
from torch.nn.functional import normalize

from sublens.backends.upcasting import linear, transposed_linear
from sublens.common.errors import SublensError
from sublens.common.files import replacing
from sublens.engine.continuations import after_prefix
from sublens.engine.scheduler import Scheduler, Task, share_of
from sublens.engine.topk import TOKENS_PER_LAYER, WordBackground, WordFilters, to_host
from sublens.lens.readout import Readout, Unembedding
from sublens.model.chat import ChatFormat
from sublens.protocol.events import Message
from sublens.protocol.record import VocabularyName
from sublens.protocol.requests import Chat

RECIPE = 1
"""This is part of the cache's key. Raise it with any change to the texts, the carriers or the rules."""
TEXTS = json.loads(files("sublens.lens").joinpath("data/background.json").read_bytes())

Tensors = dict[str, torch.Tensor]

_TOKENS_PER_TEXT = 80
_KEPT_BYTES = 2**28
_SHRINKAGE = 0.3  # Of the mean variance. There are fewer samples than dimensions, so the covariance needs it.
_TYPICAL_WORDS = 256


class Whitener:
    """Divides directions by the covariance of some samples, so that what any text varies in counts for little."""

    def __init__(self, centred: torch.Tensor) -> None:
        self._samples = centred
        self.nbytes = centred.nbytes + 4 * len(centred) ** 2

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        """Takes [count, d_model]. Their scale is lost."""
        weights = torch.cholesky_solve(linear(rows, self._samples).T.cpu(), self._factor).T.contiguous()
        return rows - transposed_linear(weights.to(rows.device), self._samples)

    @cached_property
    def _factor(self) -> torch.Tensor:
        """By Woodbury's identity, the samples' products with each other stand in for the larger covariance."""
        products = linear(self._samples.float(), self._samples).cpu()
        products.diagonal().add_(_SHRINKAGE * products.trace() / self._samples.shape[1] + 1e-12)
        return torch.linalg.cholesky(products)


class LayerBackground:
    """Holds unrelated text as one lens gives it to the head at one layer. Rows are [concepts, d_model] of a head."""

    def __init__(self, normed: torch.Tensor, is_held_out: torch.Tensor, typical_rows: torch.Tensor) -> None:
        self.mean = normed.mean(dim=0)
        centred = (normed - self.mean).half()
        self._samples = torch.cat([centred[~is_held_out], centred[is_held_out]])
        fitted, self._held_out = self._samples.tensor_split([int((~is_held_out).sum())])
        self.whiten = Whitener(fitted)
        self.typical = torch.stack([(typical_rows @ self.mean).median(), self.spread(typical_rows).median()])
        """The mean and the standard deviation of an ordinary word's centred logit, [2]."""
        self.nbytes = self._held_out.nbytes + self.whiten.nbytes

    def spread(self, rows: torch.Tensor, *, held_out: bool = False) -> torch.Tensor:
        """Returns each row's standard deviation. One that `whiten` gave is judged on texts that it has not seen."""
        return linear(rows, self._held_out if held_out else self._samples).square().mean(dim=-1).sqrt().clamp(min=1e-12)


class Background:
    """Gives the background of any readout. `learn` does the slow part as a task, and the rest does it if it must."""

    def __init__(self, scheduler: Scheduler, chat: ChatFormat, filters: WordFilters, unembedding: Unembedding) -> None:
        self._scheduler = scheduler
        self._model = filters.model
        self._format = chat
        self._filters = filters
        self._unembedding = unembedding
        self._texts: Tensors = {}
        self._tables: dict[str, Tensors] = {}
        self._words: dict[tuple[object, ...], WordBackground] = {}
        self._layers: LRUCache[str, LayerBackground] = LRUCache(_KEPT_BYTES, lambda layer: layer.nbytes)
        self._streams: LRUCache[int, tuple[torch.Tensor, Whitener]] = LRUCache(_KEPT_BYTES, lambda both: both[1].nbytes)

    def learn(self, readout: Readout) -> Task[None]:
        """Runs the texts through the model, and reads each of the readout's layers in full, unless that is cached."""
        first = 0 if self._texts else 0.7
        self._texts = self._texts or (yield from share_of(self.cached("texts", self._run_texts), 0, first))
        each = (1 - first) / len(readout.layers)
        for done, layer in enumerate(readout.layers):
            if (key := readout.name_of(layer)) not in self._tables:
                task = self.cached(key, partial(self._read_layer, readout, layer))
                self._tables[key] = yield from share_of(task, first + done * each, first + (done + 1) * each)

    def of_words(self, readout: Readout, vocabulary: VocabularyName) -> WordBackground:
        """Returns what it takes to score any token at the readout's layers."""
        keys = [readout.name_of(layer) for layer in readout.layers]
        if (vocabulary, *keys) not in self._words:
            self._scheduler.complete(self.learn(readout))
            mean, spread, shown = (
                torch.stack([self._tables[key][name] for key in keys]) for name in ("mean", "spread", vocabulary)
            )
            texts, name_of = defaultdict(set), self._filters[vocabulary].name_of
            for text in (numbers := self._texts["texts"]).unique().tolist():
                for id_ in shown[:, numbers == text].unique().tolist():
                    if id_ >= 0:
                        texts[name_of(id_)].add(text)
            shares = {word: round(len(held) / (int(numbers[-1]) + 1), 2) for word, held in texts.items()}
            device = self._model.device
            self._words[vocabulary, *keys] = WordBackground(
                self._unembedding, mean.to(device), spread.to(device), shares
            )
        return self._words[vocabulary, *keys]

    def at(self, readout: Readout, layer: int) -> LayerBackground:
        """Returns what it takes to score any direction at one of the readout's layers."""
        if (found := self._layers.get(key := readout.name_of(layer))) is None:
            ids = sorted(id_ for id_ in self._filters.english if id_ < self._model.vocab_size) or [0]
            typical = torch.tensor(ids[:: len(ids) // _TYPICAL_WORDS + 1]).to(self._model.device)
            is_held_out = (self._texts["texts"] % 2 == 1).to(self._model.device)
            found = LayerBackground(self._normed(readout, layer), is_held_out, self._unembedding.centred_rows(typical))
            self._layers[key] = found
        return found

    def set_apart(self, changes: torch.Tensor, layer: int) -> torch.Tensor:
        """Turns changes [count, d_model] of a block's output into directions along which unrelated text lies near 0."""
        if layer not in self._streams:
            residuals = self._texts["residuals"][layer][self._texts["texts"] % 2 == 0].float()
            mean = residuals.mean(dim=0)
            self._streams[layer] = normalize(mean, dim=0), Whitener((residuals - mean).bfloat16())
        usual, whiten = self._streams[layer]
        directions = whiten(changes)
        return directions - (directions @ usual)[:, None] * usual

    def texts_at(self, layers: list[int]) -> list[torch.Tensor]:
        """Returns each unrelated text's residuals [tokens, layers, d_model]. Phrases are whitened on the even ones."""
        lengths = self._texts["texts"].bincount().tolist()
        return list(self._texts["residuals"][layers].transpose(0, 1).split(lengths))

    def cached(self, name: str, compute: Callable[[], Task[Tensors]]) -> Task[Tensors]:
        """Returns tensors from this model's cache on disk, where they are mapped and take no memory until read."""
        model = self._model
        what = model.name, model.revision, model.dtype, model.quantization, model.tokenizer.chat_template, RECIPE, name
        file = f"{hashlib.sha256(ascii(what).encode()).hexdigest()[:24]}.pt"
        # They can be computed again, so a damaged file or a folder that cannot be written only costs time.
        with suppress(OSError, RuntimeError, UnpicklingError, EOFError):
            return torch.load(cache_folder(model.name) / file, mmap=True)
        found = yield from compute()
        with suppress(OSError, SublensError):
            with replacing(path := cache_folder(model.name) / file) as stream:
                torch.save(found, stream)
            return torch.load(path, mmap=True)
        return found

    def _run_texts(self) -> Task[Tensors]:
        """Returns the residuals [blocks, tokens, d_model] of all the texts, and the number of each token's text."""
        model, runner, prefix, chats = self._model, self._scheduler.runner, [], []
        for message, reply in TEXTS["chats"]:
            with suppress(SublensError):  # A toy model's context may not hold it.
                prompt = self._format.encode(Chat(messages=[Message(role="user", content=message)]))
                prefix = prompt.ids[: prompt.message.start]
                chats.append(prompt.ids[len(prefix) :] + model.tokenizer.encode(reply, add_special_tokens=False))
        passages, found = list(map(model.tokenizer.encode, TEXTS["passages"])), []
        for before, texts, shares in ((prefix, chats, (0, 0.8)), ([], passages, (0.8, 1))):
            cut = [ids[: min(_TOKENS_PER_TEXT, model.context - len(before))] for ids in texts]
            # Position 0 is left out, since its norm is many times the others'.
            task = after_prefix(runner, before, cut, runner.blocks, lambda _, h: h.to("cpu", torch.bfloat16))
            found += [h[0 if before else 1 :].transpose(0, 1) for h in (yield from share_of(task, *shares))]
        numbers = torch.arange(len(found)).repeat_interleave(torch.tensor([h.shape[1] for h in found]))
        return {"residuals": torch.cat(found, dim=1), "texts": numbers}

    def _normed(self, readout: Readout, layer: int) -> torch.Tensor:
        residuals = self._texts["residuals"][layer].to(self._model.device)
        return self._unembedding.normed(readout.transport_at(layer, residuals))

    def _read_layer(self, readout: Readout, layer: int) -> Task[Tensors]:
        """Returns the mean input of the head, each token's standard deviation, and each vocabulary's likeliest."""
        model, normed = self._model, self._normed(readout, layer)
        mean = normed.mean(dim=0)
        usual, squares = model.head(mean[None].to(model.dtype)).float(), 0
        shown: dict[str, list[torch.Tensor]] = defaultdict(list)
        for batch in self._scheduler.runner.head_batches(range(len(normed)), 1):
            logits = model.head(normed[batch.start : batch.stop].to(model.dtype)).float()
            deviations = logits - usual
            squares += deviations.sub_(deviations.mean(dim=-1, keepdim=True)).square_().sum(dim=0)
            for name in reversed(get_args(VocabularyName)):  # Each masks in place, so the widest comes first.
                top, ids = self._filters[name].select(logits, TOKENS_PER_LAYER).unbind(dim=-1)
                shown[name].append(ids.where(top.isfinite(), -1).int().cpu())
            yield batch.stop / len(normed)
        mean, spread = to_host([mean, (squares / len(normed)) ** 0.5 + 1e-12])
        return {"mean": mean, "spread": spread} | {name: torch.cat(parts) for name, parts in shown.items()}


def cache_folder(model: str) -> Path:
    """Returns the folder for a model's backgrounds, having made it if need be."""
    return cached_assets_path("sublens", "backgrounds", quote(model, safe=""))
