"""The lens as functions of tensors: transport and read out residuals, and find a token's direction among them."""

import copy
import functools
from collections.abc import Callable

import torch

from sublens.backends.upcasting import linear, stored_matrix, transposed_linear
from sublens.lens.lens import Lens
from sublens.model.adapter import Model


class Readout:
    """Reads some layers through a lens, with one head product for all of them and for many positions."""

    def __init__(self, model: Model, lens: Lens, layers: list[int]) -> None:
        self.layers = layers
        self.lens = lens
        self._model = model
        self._matrices = [self._place(lens.matrix(layer)) for layer in layers]

    def name_of(self, layer: int) -> str:
        """Names what is done at one layer, for caches. Layers that are read directly are alike under every lens."""
        return f"{layer} {self.lens.info.sha256 if layer in self.lens.matrices else 'direct'}"

    def only(self, layers: list[int]) -> "Readout":
        """Returns the readout of some of the layers, which shares this one's matrices."""
        narrower = copy.copy(self)
        narrower.layers, narrower._matrices = layers, [self._matrices[self.layers.index(layer)] for layer in layers]  # noqa: SLF001
        return narrower

    def logits(self, residuals: torch.Tensor) -> torch.Tensor:
        """Turns [positions, rows, d_model] into [positions, rows, vocabulary].

        The first rows are the lens's layers. A row after them is the last block's, and gives the next token.
        """
        return self._model.logits(self.transport(residuals))

    def transport(self, residuals: torch.Tensor) -> torch.Tensor:
        """Carries the same rows into the last block's basis."""
        rows = list(residuals.float().unbind(dim=1))
        rows[: len(self.layers)] = map(self.transport_at, self.layers, rows)
        return torch.stack([row.to(self._model.dtype) for row in rows], dim=1)

    def transport_at(self, layer: int, residuals: torch.Tensor) -> torch.Tensor:
        """Does the same for [..., d_model] at one of the layers."""
        matrix = self._matrices[self.layers.index(layer)]
        return (residuals if matrix is None else linear(residuals.float(), matrix)).to(self._model.dtype)

    def _place(self, matrix: torch.Tensor | None) -> torch.Tensor | None:
        if matrix is None:
            return None
        # The CPU's product widens a narrow matrix as it goes; elsewhere it is widened once.
        return matrix.clone() if self._model.device.type == "cpu" else matrix.to(self._model.device, torch.float32)


class Unembedding:
    """Holds the final norm and the head as linear algebra: a token's logit is its row's product with a normed state.

    What is *centred* has had the vocabulary's mean taken away, since that moves every logit alike and means nothing.
    """

    @torch.inference_mode()
    def __init__(self, model: Model) -> None:
        self.model = model
        self.matrix = stored_matrix(model.head).detach()
        """[vocabulary, d_model], in the type that it is stored in."""
        self._mean_row = torch.stack([part.float().sum(dim=0) for part in self.matrix.split(4096)]).sum(dim=0)
        self._mean_row /= model.vocab_size
        bias = getattr(model.head, "bias", None)
        self._biases = self.matrix.new_zeros(model.vocab_size).float() if bias is None else bias.detach().float()
        self._mean_bias = self._biases.mean()
        # The norm is probed, as families apply gains in different ways. Each probe has a root mean square of 1.
        ones = torch.ones(model.d_model, device=model.device)
        signs = ones * (-1) ** torch.arange(model.d_model, device=model.device)
        responses = self.normed(torch.stack([signs, -signs, ones, -ones]).to(model.dtype))
        self._gain = (responses[0] - responses[1]) / 2 * signs
        self._subtracts_mean = torch.allclose(responses[2], responses[3], atol=1e-2)

    def normed(self, transported: torch.Tensor) -> torch.Tensor:
        """Returns what the head is given for [..., d_model] in the last block's basis, as float32."""
        return self.model.norm(transported).to(self.model.device, torch.float32)  # The two may be on two cards.

    def centred_rows(self, ids: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.embedding(ids, self.matrix).float() - self._mean_row

    def centred_biases(self, ids: torch.Tensor) -> torch.Tensor:
        return self._biases[ids] - self._mean_bias

    def mean_logits(self, normed: torch.Tensor) -> torch.Tensor:
        """Returns what centring takes from each logit of [..., d_model], as [..., 1]."""
        return normed @ self._mean_row[:, None] + self._mean_bias

    def scaled(self, changes: torch.Tensor) -> torch.Tensor:
        """Applies the linear part of the norm to [..., d_model]."""
        return self._without_mean(changes) * self._gain.to(changes.device)

    def before_norm(self, rows: torch.Tensor) -> torch.Tensor:
        """Returns the directions in the last block's basis that rows [..., d_model] of a head read."""
        return self._without_mean(rows * self._gain.to(rows.device))

    def _without_mean(self, vectors: torch.Tensor) -> torch.Tensor:
        return vectors - vectors.mean(dim=-1, keepdim=True) if self._subtracts_mean else vectors


class Directions:
    """Says where a token lies in each block's residual stream, according to a lens. Its tensors are on the CPU."""

    def __init__(self, unembedding: Unembedding, lens: Lens) -> None:
        self._unembedding = unembedding
        self._model = unembedding.model
        self._lens = lens
        self.layers = sorted({*lens.layers, self._model.last_block})
        self.of_token = functools.lru_cache(maxsize=64)(self._of_token)
        self.random = functools.lru_cache(maxsize=64)(self._random)

    def at(self, layer: int, ids: torch.Tensor) -> torch.Tensor:
        """Returns [..., d_model], the tokens' rows of W_U @ J at one layer, where W_U includes the final norm's gain.

        Those are the directions which the lens reads as these tokens.
        """
        matrix = self._unembedding.matrix
        return self._from_last_block(layer, self._unembedding.before_norm(matrix[ids.to(matrix.device)].float().cpu()))

    def _random(self, seed: int) -> torch.Tensor:
        """Returns unit directions [blocks, d_model] of a made-up token, as alike across layers as a real one's."""
        row = torch.randn(self._model.d_model, generator=torch.Generator().manual_seed(seed))
        return torch.nn.functional.normalize(self._at_every_layer(lambda layer: self._from_last_block(layer, row)))

    @torch.inference_mode()
    def _of_token(self, id_: int) -> torch.Tensor:
        """Returns a token's directions [blocks, d_model], which are 0 at the layers that the lens lacks."""
        return self._at_every_layer(lambda layer: self.at(layer, torch.tensor(id_)))

    def _at_every_layer(self, direction: Callable[[int], torch.Tensor]) -> torch.Tensor:
        directions = torch.zeros(self._model.n_blocks, self._model.d_model)
        for layer in self.layers:
            directions[layer] = direction(layer)
        return directions

    def _from_last_block(self, layer: int, rows: torch.Tensor) -> torch.Tensor:
        matrix = self._lens.matrix(layer)
        return rows if matrix is None else transposed_linear(rows, matrix)
