"""Takes a question about a finished turn, finds the turn, and runs the analysis that answers it."""

import time
from contextlib import closing
from functools import cached_property

from sublens.analysis.attribution import explain
from sublens.analysis.effects import Effects
from sublens.analysis.rereading import Rereader
from sublens.analysis.sweeps import sweep
from sublens.analysis.terrain.cache import TerrainCache
from sublens.common.errors import SublensError
from sublens.engine.activations import PastTurn
from sublens.engine.engine import Engine
from sublens.engine.scheduler import Cancelled, Task
from sublens.protocol.answers import Answered
from sublens.protocol.events import Status
from sublens.protocol.questions import Ask, AskEffect, AskRead, AskSweep, AskTerrain, AskWatch, AskWhy, Source
from sublens.protocol.record import Record

_STATUS_EVERY_S = 0.1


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
        message, task = self._task(ask)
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

    def _task(self, ask: AskRead | AskWatch | AskEffect | AskSweep | AskWhy) -> tuple[str, Task[None]]:
        turn = self._find(ask.turn, ask.source)
        match ask:
            case AskRead():
                return "Reading the turn again", self._rereader.read(ask, turn)
            case AskWatch():
                return "Ranking the words", self._rereader.watch(ask, turn)
            case AskEffect():
                return "Running the controls", self._effects.measure(ask, turn)
            case AskSweep():
                return "Sweeping the edit", sweep(self._engine, ask, turn)
            case AskWhy():
                return "Tracing the token's causes", explain(self._engine, ask, turn)

    def _find(self, name: str, given: Source | None) -> PastTurn:
        model = self._engine.model
        source = given or self._engine.activations.sources.get(name)
        if source is None:
            raise SublensError(f'This server has no finished turn "{name}". Send its "source" with the question.')
        if len(source.ids) > model.context:
            raise SublensError(f"The turn has {len(source.ids):,} tokens; the model's context holds {model.context:,}.")
        if max(source.ids) >= model.vocab_size:
            raise SublensError(f"The turn has a token, {max(source.ids)}, that this model does not. Is it another's?")
        recorded = [edit.as_recorded() for edit in source.interventions or []]
        return PastTurn(name, source, self._engine.editor.resolve(recorded))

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
