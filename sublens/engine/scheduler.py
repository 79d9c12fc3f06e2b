"""Takes turns among running requests. It gathers the rows that they wait for, and has the runner step them together."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import TypeVar
from weakref import WeakSet

import torch

from sublens.engine.runner import Row, Runner
from sublens.engine.sequence import Sequence
from sublens.protocol.record import Record

T = TypeVar("T")
Task = Generator[list[Row] | Record | float | None, None, T]
"""Work that can be paused. It yields rows that it needs run, or an event to be sent. To let other work in, it yields
the share of itself that is done, or None."""

_MOST_CREDIT_S = 0.5  # A job that has been paused or idle makes up for at most this much time.


def share_of(task: Task[T], start: float, stop: float) -> Task[T]:
    """Runs a task as a part of a larger one, whose progress it takes from `start` to `stop`."""
    return (yield from with_progress(task, lambda share: start + (stop - start) * share))


def with_progress(task: Task[T], report: Callable[[float], Record | float | None]) -> Task[T]:
    """Runs a task, and yields what `report` makes of each share that it has done."""
    with closing(task):
        while True:
            try:
                step = next(task)
            except StopIteration as end:
                return end.value
            if isinstance(step, float) and isinstance(step := report(step), Record):
                yield step
                step = None
            yield step


class Cancelled(Exception):
    """Raised inside a task, between two of its steps, when its request has been cancelled."""


class Job:
    """One request's task, and the events that it has made and nobody has taken yet."""

    def __init__(self, start: Callable[["Job"], Task[None]], cancelled: Callable[[], bool]) -> None:
        self.events: deque[Record] = deque()
        self.finished = False
        self.error: Exception | None = None
        """What ended the job, if its task did not handle it."""
        self.rows: list[Row] = []
        self.cancelled = cancelled
        self.deadline = 0.0
        """The time that the job has used, on a clock that all jobs share. The lowest goes first."""
        self.started = time.perf_counter()
        self.spent = 0.0
        self._task = start(self)
        self._sequences: WeakSet[Sequence] = WeakSet()
        self._preempted: list[tuple[Sequence, list[int]]] = []

    def seconds(self) -> float:
        """Returns the time of the steps that the job has had, up to now. Waiting for others is left out."""
        return self.spent + time.perf_counter() - self.started

    @property
    def holds_caches(self) -> bool:
        return bool(self._held())

    @property
    def is_preempted(self) -> bool:
        return bool(self._preempted)

    def preempt(self) -> None:
        """Frees the job's caches. They are computed again from their ids before it goes on."""
        known = [sequence for sequence, _ in self._preempted]
        for sequence in self._held():
            if sequence not in known:
                self._preempted.append((sequence, sequence.ids))
            sequence.clear()

    def waiting_rows(self, chunk_tokens: int) -> list[Row]:
        """Returns the rows of the job's next step, which after `preempt` are the next chunk of a freed cache."""
        for sequence, ids in self._preempted:
            if chunk := ids[len(sequence.ids) :][:chunk_tokens]:
                return [Row(sequence, chunk, [0])]
        self._preempted.clear()
        return self.rows

    def resume(self, error: Exception | None = None) -> None:
        """Runs the task up to its next pause. It meets `error`, if there is one, where it last paused."""
        if error:
            self._preempted.clear()
        try:
            step = self._task.throw(error) if error else next(self._task)
            while isinstance(step, Record):
                self.events.append(step)
                step = next(self._task)
        except Exception as ending:
            self.finished, self.rows = True, []
            self.error = None if isinstance(ending, StopIteration | Cancelled) else ending
        else:
            self.rows = step if isinstance(step, list) else []
            for row in self.rows:
                row.sequence.holder = self._sequences
                self._sequences.add(row.sequence)

    def close(self) -> None:
        """Drops the task, which hands back whatever it has borrowed."""
        with torch.inference_mode():
            self._task.close()

    def _held(self) -> list[Sequence]:
        """Leaves out the sequences that have gone back to the pool, since another job may be using them by now."""
        return [sequence for sequence in self._sequences if sequence.ids and sequence.holder is self._sequences]


class Scheduler:
    """Shares the model's time evenly. Jobs that each wait for one token get their step together."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._now = 0.0

    @torch.inference_mode()
    def step(self, jobs: list[Job]) -> None:
        """Advances the job that has had the least time, and any that can share its pass."""
        for job in jobs:
            job.deadline = max(job.deadline, self._now - _MOST_CREDIT_S)
        first = min(jobs, key=lambda job: (not job.cancelled(), job.deadline))
        self._now = max(self._now, first.deadline)
        waiting = {job: job.waiting_rows(self.runner.chunk_tokens) for job in jobs if not job.cancelled()}
        decoding = [job for job, rows in waiting.items() if len(rows) == 1 and len(rows[0].ids) == 1 and rows[0].keep]
        chosen = decoding if first in decoding else [first]

        started, failure = time.perf_counter(), None
        try:
            if rows := [row for job in chosen for row in waiting.get(job, [])]:
                self.runner.step(rows)
        except Exception as error:
            failure = error
        for job in chosen:
            job.started = started
            if job not in waiting:
                job.resume(Cancelled() if job.spent else None)  # A task must start before it can answer a cancel.
            elif failure or not job.is_preempted:
                job.resume(failure)
        for job in chosen:
            job.spent = job.seconds()
            job.deadline += time.perf_counter() - started

    def run(self, job: Job) -> Iterator[Record]:
        """Runs one job by itself, and yields its events."""
        try:
            while not job.finished:
                self.step([job])
                while job.events:
                    yield job.events.popleft()
        finally:
            job.close()
        if job.error:
            raise job.error

    def complete(self, task: Task[T]) -> T:
        """Runs a task that makes no events to its end, and returns its result."""
        results = []

        def keep_result(job: Job) -> Task[None]:
            results.append((yield from task))

        for _ in self.run(Job(keep_result, lambda: False)):
            pass
        return results[0]
