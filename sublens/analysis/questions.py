"""Takes a question about a finished turn, finds the turn, and runs the analysis that answers it."""

import time
from contextlib import closing
from functools import cached_property

from sublens.analysis.attribution import explain
from sublens.analysis.completions import complete
from sublens.analysis.decomposition import decompose_cell
from sublens.analysis.effects import Effects
from sublens.analysis.rereading import Rereader
from sublens.analysis.sweeps import sweep
from sublens.analysis.terrain.cache import TerrainCache
from sublens.engine.editor import concepts_of
from sublens.engine.engine import Engine
from sublens.engine.scheduler import Cancelled, Task
from sublens.protocol.answers import Answered
from sublens.protocol.events import Status
from sublens.protocol.questions import (
    Ask,
    AskAboutTurn,
    AskComplete,
    AskDecompose,
    AskEffect,
    AskRead,
    AskSweep,
    AskTerrain,
    AskWatch,
    AskWhy,
)
from sublens.protocol.record import Record

_STATUS_EVERY_S = 0.1
_MESSAGES = {
    "read": "Reading the turn again",
    "watch": "Ranking the words",
    "effect": "Running the controls",
    "sweep": "Sweeping the edit",
    "why": "Tracing the token's causes",
    "decompose": "Decomposing the state",
    "complete": "Trying whole words and phrases",
}


class Questions:
    """Is the engine's `Analysis`. It holds whatever one answer keeps for the next."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._rereader = Rereader(engine)
        self._effects = Effects(engine)

    def answer(self, ask: Ask) -> Task[None]:
        """Yields progress and results, and then `answered`. A question that fails raises."""
        if isinstance(ask, AskTerrain):
            yield from self._terrain(ask)
            return
        message, task = _MESSAGES[ask.type], self._task(ask)
        share, told = 0.0, time.monotonic()
        try:
            yield None
            with closing(task):
                for step in task:
                    share = step if isinstance(step, float) else share
                    if time.monotonic() - told > _STATUS_EVERY_S:
                        yield Status(stage="working", message=message, progress=round(share, 3), ask=ask.ask)
                        told = time.monotonic()
                    yield step
        except Cancelled:
            yield Answered(ask=ask.ask, reason="cancelled")
        else:
            yield Answered(ask=ask.ask, reason="complete")

    def _task(self, ask: AskAboutTurn) -> Task[None]:
        engine, edits = self._engine, [*((ask.source and ask.source.interventions) or [])]
        yield from engine.concepts.learn(concepts_of(edits + (getattr(ask, "interventions", None) or [])))
        turn = engine.past_turn(ask.turn, ask.source)
        match ask:
            case AskRead():
                yield from self._rereader.read(ask, turn)
            case AskWatch():
                yield from self._rereader.watch(ask, turn)
            case AskEffect():
                yield from self._effects.measure(ask, turn)
            case AskSweep():
                yield from sweep(engine, ask, turn)
            case AskWhy():
                yield from explain(engine, ask, turn)
            case AskDecompose():
                yield from decompose_cell(engine, ask, turn)
            case AskComplete():
                yield from complete(engine, ask, turn)

    def _terrain(self, ask: AskTerrain) -> Task[None]:
        found = self._terrains.poll()
        if isinstance(found, Record):
            yield found
        else:
            yield Status(stage="working", message="Mapping the vocabulary", progress=round(found, 3), ask=ask.ask)
        yield Answered(ask=ask.ask, reason="complete" if isinstance(found, Record) else "pending")

    @cached_property
    def _terrains(self) -> TerrainCache:
        return TerrainCache(self._engine.model, self._engine.filters.english)
