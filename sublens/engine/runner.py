"""The one way to run the model: a step takes tokens for any set of sequences through the blocks together.

Chats, a swap's clean run, controls, sweeps and batches are all rows of a step. The runner knows nothing of words.
"""

import logging
from collections import abc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby

import torch

from sublens.backends.attention import SegmentedAttention
from sublens.backends.compiler import StepCompiler
from sublens.backends.cuda_graph import Graphed
from sublens.backends.kernel import TILE_ROWS
from sublens.common.errors import SublensError
from sublens.engine.sequence import EMBEDDING, Edit, Sequence, SequencePool
from sublens.model.adapter import BlockHook, Model
from sublens.model.cache import PassCache, Segment
from sublens.model.device import is_out_of_memory

logger = logging.getLogger(__name__)

Layers = abc.Sequence[int]


@dataclass(eq=False)
class Row:
    """Tokens that wait to follow a sequence. The step that runs them fills in `residuals`."""

    sequence: Sequence
    ids: list[int]
    layers: Layers
    edit: Edit | None = None
    """By default, the sequence's own."""
    clean: torch.Tensor | None = None
    """Every block's output in the clean run, [tokens, blocks, d_model]. The step fills it in if the edit needs it."""
    entry: tuple[int, torch.Tensor] | None = None
    """A block and its output before any edit, [tokens, d_model]. The row joins the pass there, in the order of rows."""
    keep: bool = True
    """Whether the sequence takes the tokens in. Any number of rows that are not kept can follow one sequence."""
    shallow: bool = False
    """Promises that no later row of the sequence reads a deeper layer, so that its cache needs none of those blocks."""
    residuals: torch.Tensor = field(init=False)
    """The outputs of `layers`, [tokens, layers, d_model]."""

    def __post_init__(self) -> None:
        self.edit = self.edit or self.sequence.edit

    def enters(self, block: int) -> bool:
        return self.entry is None or self.entry[0] < block

    @property
    def needs_every_block(self) -> bool:
        """Says whether its cache needs the blocks past its layers. A recurrent model may consult any block's state."""
        return self.keep and (not self.shallow or bool(self.sequence.cache.stateful))


class _DeepEnough(Exception):
    """Ends a pass before the first block that no row needs."""


class Runner:
    """Takes steps, and sizes them: large enough to be efficient, small enough for a prompt Stop and flat memory."""

    def __init__(self, model: Model, *, cuda_graph: bool = False) -> None:
        self.model = model
        self.pool = SequencePool(model)
        self.compiler = StepCompiler(model)
        self.blocks = range(model.n_blocks)
        on_cpu = model.device.type == "cpu"
        weights = sum(parameter.numel() for parameter in model.blocks.parameters())
        self.chunk_tokens = (80 if weights < 1e9 else 40) if on_cpu else 640
        self.pass_tokens = 6 * self.chunk_tokens
        """The most tokens in all the rows of one pass."""
        self._first_chunk = TILE_ROWS if on_cpu else 40
        self._head_rows = (2**22 if on_cpu else 2**25) // model.vocab_size
        if cuda_graph and (
            model.device.type != "cuda" or {w.device for w in model.network.parameters()} != {model.device}
        ):
            raise SublensError("--cuda-graph needs the whole model on one NVIDIA card. Leave the flag out.")
        self.uses_graphs = cuda_graph
        self._graph: tuple[object, Graphed] | None = None
        if not self._continues_by_chunk():
            if not self._matches_uncached(lambda ids: self._run_in_chunks(ids, [4, 1, 1, 1, 1, 1, 1, 1, 1])):
                raise model.refusal(
                    "a step from its cache does not give what an uncached pass gives. If it has hooks, they must act "
                    "alike whether tokens come in one pass or in several passes"
                )
            self.chunk_tokens = self.pass_tokens = self._first_chunk = 1

    @torch.inference_mode()
    def step(self, rows: list[Row]) -> None:
        """Runs rows of equal length, in one pass if the model allows. A failure empties the sequences that are kept."""
        cleans = {
            row: Row(row.sequence.clean, row.ids, self.blocks, keep=row.keep)
            for row in rows
            if row.sequence.clean and row.clean is None
        }
        everything = [*cleans.values(), *rows]
        runs = _by_sequence(everything)
        # Recurrent states can be stacked only once they exist.
        stackable = all(row.sequence.ids or not row.sequence.cache.stateful for row in rows)
        stackable &= not any(row.edit and row.edit.needs_clean_output for row in cleans)
        try:
            for group in [everything] if len(runs) > 1 and stackable and self.can_batch else runs:
                self._run(group, cleans)
        except BaseException:
            for row in rows:
                if row.keep:
                    row.sequence.clear()  # Some blocks took the tokens and some did not.
            raise

    def chunks(self, start: int, stop: int, *, eager: bool = False, cuts: Layers = ()) -> Iterator[range]:
        """Yields the positions of each step of a prefill. `eager` starts short, for a first result at once."""
        size = self._first_chunk if eager else self.chunk_tokens
        while start < stop:
            end = min(start + size, stop, *(cut for cut in cuts if cut > start))
            yield range(start, end)
            start, size = end, min(4 * size, self.chunk_tokens)

    def head_batches(self, positions: range, n_layers: int) -> Iterator[range]:
        """Yields the positions that share one product with the head."""
        size = max(self._head_rows // (n_layers * TILE_ROWS), 1) * TILE_ROWS
        return (positions[offset : offset + size] for offset in range(0, len(positions), size))

    def static_step(self, rows: list[Row], ids: torch.Tensor, positions: torch.Tensor) -> list[torch.Tensor]:
        """Takes in one token for each row, with no shape that depends on a position and no copy to or from the host.

        `ids` and `positions` are [rows, 1]. The result holds every block's output, [rows, 1, blocks, d_model].
        """
        cleans = {row: clean for row in rows for clean in rows if clean.sequence is row.sequence.clean}
        one = [1] * len(self.blocks)
        segments = [Segment(row.sequence.cache, positions[i, 0], True, one) for i, row in enumerate(rows)]
        return [self._through_blocks(ids, positions, self.blocks, _edit_hook(rows, positions, cleans), segments)]

    def _run(self, rows: list[Row], cleans: dict[Row, Row]) -> None:
        for row in rows:
            if row.keep:
                row.sequence.cache.reserve(len(row.sequence.ids) + len(row.ids))
            if row in cleans and cleans[row] not in rows:
                row.clean = cleans[row].residuals
        layers, outputs = self._pass(rows, cleans)
        for row, residuals in zip(rows, outputs, strict=True):
            by_layer = residuals.unbind(dim=1)
            row.residuals = torch.stack([by_layer[layers.index(layer)] for layer in row.layers], dim=1)
            if row.edit:  # A norm that overflows would otherwise read as an even spread over the vocabulary.
                row.residuals += 0 * row.residuals.float().norm(dim=-1, keepdim=True)
            if row in cleans:
                row.clean = cleans[row].residuals
            if row.keep:
                row.sequence.ids += row.ids
                row.sequence.cache.length = len(row.sequence.ids)

    def _pass(self, rows: list[Row], cleans: dict[Row, Row]) -> tuple[Layers, torch.Tensor]:
        """Returns the layers that were recorded, and their outputs [rows, tokens, layers, d_model]."""
        ids = torch.tensor([row.ids for row in rows]).to(self.model.device)
        positions = torch.tensor([[len(row.sequence.ids)] for row in rows]) + torch.arange(ids.shape[1])
        positions = positions.to(self.model.device)
        is_decode = ids.shape[1] == 1 and all(row.keep and row.sequence.ids and row.clean is None for row in rows)
        mixes = any(row.edit and EMBEDDING in row.edit.layers for row in rows)
        is_decode &= not mixes  # The fast steps have no hook on the embeddings.
        is_decode &= not any(row.shallow for row in rows)  # They run every block, and this cache may lack some.
        if is_decode and self.uses_graphs:
            return self.blocks, self._graphed_step(rows)(ids, positions)[0]
        hook = _edit_hook(rows, positions, cleans)
        if is_decode and self.compiler.step:
            return self.blocks, self.compiler.step(ids, [row.sequence.cache for row in rows], hook)
        segments = [
            Segment(run[0].sequence.cache, len(run[0].sequence.ids), run[0].keep, self._entering(run))
            for run in _by_sequence(rows)
        ]
        layers = sorted({layer for row in rows for layer in row.layers})
        positions = positions[:1] if len(segments) == 1 else positions
        depth = None if any(row.needs_every_block for row in rows) else layers[-1] + 1
        ids = ids[: self._entering(rows)[0]]
        return layers, self._through_blocks(ids, positions, layers, hook, segments, mixes, depth)

    def _entering(self, rows: list[Row]) -> list[int]:
        return [sum(row.enters(block) for row in rows) for block in self.blocks]

    def _through_blocks(
        self,
        ids: torch.Tensor,
        positions: torch.Tensor,
        layers: Layers,
        hook: BlockHook | None,
        parts: list[Segment],
        hook_embeddings: bool = False,
        depth: int | None = None,
    ) -> torch.Tensor:
        """Runs the first `depth` blocks, or all of them, and returns [rows, tokens, layers, d_model]."""
        model, cache = self.model, PassCache(parts)
        with ExitStack() as installed:
            if len(parts) > 1:
                installed.enter_context(SegmentedAttention(model, cache).installed())
            if hook and hook_embeddings:
                embed = model.decoder.get_input_embeddings()
                installed.enter_context(embed.register_forward_hook(lambda _, __, output: hook(EMBEDDING, output)))
            if depth is not None and depth < model.n_blocks:
                installed.enter_context(model.blocks[depth].register_forward_pre_hook(_end_pass))
            with model.recording(layers, hook) as outputs, suppress(_DeepEnough):
                model.decoder(input_ids=ids, use_cache=True, cache=cache, position_ids=positions)
        cache.store_states()
        return torch.stack([outputs[layer].to(model.device) for layer in layers], dim=2)

    def _graphed_step(self, rows: list[Row]) -> Graphed:
        """A graph holds addresses, so it is captured again whenever the rows' buffers or edits change."""
        caches = [row.sequence.cache for row in rows]
        held = [tensor for cache in caches for part in (*cache.buffers.values(), cache.state()) for tensor in part]
        key = caches, [(tensor.data_ptr(), tensor.shape) for tensor in held], [row.edit for row in rows]
        if self._graph is None or self._graph[0] != key:
            self._graph = key, Graphed(partial(self.static_step, rows))
        return self._graph[1]

    # Each way of running the model is used only after it has given what one uncached pass gives.

    @cached_property
    def can_batch(self) -> bool:
        """Whether sequences of different lengths can share a pass."""

        def beside_another(ids: list[int]) -> torch.Tensor:
            ours, other = Sequence(self.model), Sequence(self.model)
            found = [self._run_in_chunks(ids[:4], [4], ours)]
            self._run_in_chunks(ids[::-1], [2], other)
            for part in (ids[4:5], ids[5:6], *([ids[6:]] if self.chunk_tokens > 1 else ([id_] for id_ in ids[6:]))):
                self._run([Row(other, part[::-1], self.blocks), row := Row(ours, part, self.blocks)], {})
                found.append(row.residuals)
            return torch.cat(found)

        return self._matches_uncached(beside_another)

    @cached_property
    def can_join(self) -> bool:
        """Whether a row can join a pass part of the way up, and so skip the blocks below its edit."""

        def joining(ids: list[int]) -> torch.Tensor:
            start, upper = Sequence(self.model), self.blocks[1:]
            found = self._run_in_chunks(ids, [4, len(ids) - 4])
            self._run_in_chunks(ids, [4], start)
            row = Row(start, ids[4:], upper, entry=(0, found[4:, 0]), keep=False)
            self._run([Row(start, ids[:3:-1], upper, keep=False), row], {})
            found[4:, 1:] = row.residuals
            return found

        return self._matches_uncached(joining)

    @torch.inference_mode()
    def _continues_by_chunk(self) -> bool:
        """Mamba and its kin use their recurrent state for one token, but start from nothing when given several."""
        if not self._matches_uncached(lambda ids: self._run_in_chunks(ids, [4, 1, 3, 1, 3])):
            return False
        sequence = Sequence(self.model)
        self._run_in_chunks([1, 2], [2], sequence)
        # In 16 bits a forgotten state can pass for rounding, but a NaN that goes missing cannot.
        layers = [sequence.cache.layers[block] for block in sequence.cache.stateful]
        states = [s for layer in layers for s in getattr(layer, "recurrent_states", {}).values() if s is not None]
        for state in states:
            state.fill_(torch.nan)
        return not states or bool(self._run_in_chunks([3, 4], [2], sequence).isnan().any())

    def _run_in_chunks(self, ids: list[int], sizes: list[int], sequence: Sequence | None = None) -> torch.Tensor:
        sequence, found = sequence or Sequence(self.model), []
        # Freeing full-sized buffers would make the allocator put every later one on its heap, where they cost more.
        sequence.cache.capacity = 16
        for size in sizes:
            self._run([row := Row(sequence, ids[:size], self.blocks)], {})
            found.append(row.residuals)
            ids = ids[size:]
        return torch.cat(found)

    @torch.inference_mode()
    def _matches_uncached(self, run: Callable[[list[int]], torch.Tensor]) -> bool:
        ids = self.model.probe_ids(12)
        expected = self.model.residuals(ids, self.blocks)[0].float()
        try:
            found = run(ids[0].tolist()).float()
        except Exception as error:  # Model code that was not written for this can fail in any way.
            if is_out_of_memory(error):
                raise
            logger.debug("%s failed a check", self.model.name, exc_info=True)
            return False
        errors = ((found - expected).norm(dim=-1) / expected.norm(dim=-1)).amax(dim=1)[4:]
        # A few positions may be far off, since rounding can send a token to another expert or tip its attention.
        return bool(errors.median() <= (1e-3 if self.model.dtype == torch.float32 else 0.15))


def _end_pass(*_: object) -> None:
    raise _DeepEnough


def _by_sequence(rows: list[Row]) -> list[list[Row]]:
    return [list(run) for _, run in groupby(rows, lambda row: row.sequence)]


def _edit_hook(rows: list[Row], positions: torch.Tensor, cleans: dict[Row, Row]) -> BlockHook | None:
    """Returns the hook that lets rows join the pass and applies each row's edit, if any row needs that."""
    beside = {row: rows.index(clean) for row, clean in cleans.items() if clean in rows}
    edits = [
        (i, row.edit.layers, row.edit.at(positions[i], row.clean), beside.get(row))
        for i, row in enumerate(rows)
        if row.edit
    ]
    edited_layers = {layer for _, layers, _, _ in edits for layer in layers}

    def hook(layer: int, outputs: torch.Tensor) -> torch.Tensor:
        if joining := [row.entry[1].to(outputs) for row in rows[len(outputs) :] if row.entry and row.entry[0] == layer]:
            outputs = torch.cat([outputs, torch.stack(joining)])
        if layer not in edited_layers:
            return outputs
        by_row = list(outputs.unbind())
        for i, layers, edit, index in edits:
            if layer in layers and i < len(by_row):  # A row that joins further up has had its edits there.
                given = rows[i].clean
                clean = by_row[index] if index is not None else None if given is None else given[:, layer]
                by_row[i] = edit(layer, by_row[i], clean)
        return torch.stack(by_row)

    return hook if edits or rows[-1].entry else None
