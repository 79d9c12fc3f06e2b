"""Maps where an edit matters: its effect on one answer when it is confined to a band of layers at one position."""

import math
from functools import partial

import torch

from sublens.analysis.answers import ExpectedAnswer, leads_of, log_probabilities_of
from sublens.common.errors import SublensError
from sublens.engine.activations import PastTurn
from sublens.engine.continuations import Continuation, try_continuations
from sublens.engine.engine import Engine
from sublens.engine.interventions import InterventionStack
from sublens.engine.scheduler import Task
from sublens.engine.sources import forward, prefill
from sublens.engine.topk import to_host
from sublens.protocol.answers import Sweep
from sublens.protocol.questions import AskSweep
from sublens.protocol.record import rounded

MAX_POSITIONS = 128
_DEFAULT_POSITIONS = 64
_FINE_POSITIONS = 20  # The work grows with the square of the positions, so past this the bands are twice as wide.


def sweep(engine: Engine, ask: AskSweep, turn: PastTurn) -> Task[None]:
    """Yields a `sweep` event after each position, with all the positions so far."""
    stack = engine.editor.resolve(ask.interventions) if ask.interventions else turn.stack
    if stack.edit is None:
        raise SublensError("There is no edit to sweep. Give one whose strength is not 0.")
    stack.refuse_mix()
    runner, answer, span = engine.runner, ExpectedAnswer(engine, ask.answer), _span(ask, turn)
    bands, ids, last = _bands(engine, ask.width, len(span)), turn.source.ids[: span.stop], [engine.model.last_block]

    with runner.pool.borrow_copy(ids[: span.start]) as start:
        yield from prefill(runner, start, ids[: span.start])
        (clean,) = yield from try_continuations(runner, start, [Continuation(ids[span.start :])], runner.blocks)
        spellings = answer.spellings(engine.model.logits(clean[-1:, -1]))
        leads, cleans = leads_of(spellings), [clean]
        if len(ids) + len(leads[0]) > engine.model.context:
            raise SublensError("There is no room left for the answer in the model's context.")
        if leads[0]:
            longer = [Continuation(ids[span.start :] + lead) for lead in leads]
            cleans = yield from try_continuations(runner, start, longer, runner.blocks)
        columns: list[list[float]] = []
        for done, pos in enumerate(span):
            here = [range(pos, pos + 1)] * len(stack.tensors)
            cells = [stack.confined(here, band) for band in (*bands, None)]
            changing = {index: cell for index, cell in enumerate(cells) if _changes(cell, pos, clean[done])}
            outputs = []
            for lead, run in zip(leads, (whole[done:] for whole in cleans), strict=True):
                tries = [
                    Continuation(ids[pos:] + lead, cell, run, (min(cell.layers), run[:, min(cell.layers)]))
                    for cell in changing.values()
                ]
                found = yield from try_continuations(runner, start, tries, last, partial(_last, 1 + len(lead)))
                edited = dict(zip(changing, found, strict=True))
                outputs.append(
                    torch.stack([edited.get(index, run[-1 - len(lead) :, -1]) for index in range(len(cells) + 1)])
                )
            (best,) = to_host([log_probabilities_of(engine, spellings, leads, outputs).amax(dim=1)])
            *column, clean_p = map(rounded, best.double().exp().tolist())
            columns.append(column)
            yield Sweep(
                turn=turn.name,
                pos=span[-1],
                interventions=stack.interventions,
                answer=answer.spelling,
                clean=clean_p,
                bands=bands,
                positions=list(span[: len(columns)]),
                p=[column[:-1] for column in columns],
                whole=[column[-1] for column in columns],
            )
            yield 1 - (1 - len(columns) / len(span)) ** 2
            yield from forward(runner, start, [ids[pos]], last)


def _last(count: int, index: int, residuals: torch.Tensor) -> torch.Tensor:
    return residuals[-count:, 0]


def _changes(cell: InterventionStack, pos: int, clean: torch.Tensor) -> bool:
    """An edit that leaves the clean run [blocks, d_model] as it is at each of its layers gives the clean answer."""
    edit = cell.at(torch.tensor([pos]), clean[None])
    return any(not torch.equal(edit(i, clean[i, None], clean[i, None]), clean[i, None]) for i in cell.layers)


def _span(ask: AskSweep, turn: PastTurn) -> range:
    source = turn.source
    last = turn.position(source.reply - 1 if ask.pos is None else ask.pos)
    default = min(max(source.message or source.start, last - _DEFAULT_POSITIONS + 1, 1), last)
    span = range(default if ask.from_pos is None else ask.from_pos, last + 1)
    if not 0 < len(span) <= MAX_POSITIONS:
        raise SublensError(
            f"A sweep covers 1 to {MAX_POSITIONS} positions, and {span.start} to {last} is {len(span)}. "
            'Choose another "from_pos".'
        )
    return span


def _bands(engine: Engine, width: int | None, n_positions: int) -> list[list[int]]:
    last = engine.model.last_block
    layers = [layer for layer in engine.editor.directions.layers if layer < last] or [last]
    width = width or math.ceil(len(layers) / (16 if n_positions <= _FINE_POSITIONS else 8))
    return [layers[first : first + width] for first in range(0, len(layers), width)]
