"""Loads and runs the model on one thread, which serves the requests of every socket and of the endpoint."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sublens.common.errors import SublensError
from sublens.common.progress import Progress
from sublens.protocol.events import Done, Error, Status, User
from sublens.protocol.questions import Ask
from sublens.protocol.record import Record
from sublens.protocol.requests import Chat
from sublens.protocol.turns import Lineage

if TYPE_CHECKING:
    from sublens.engine.engine import Engine
    from sublens.engine.scheduler import Job

MAX_WAITING_REQUESTS = 16
MAX_UNSENT_EVENTS = 256
MAX_RUNNING_REQUESTS = 8
MAX_PAUSED_CACHES = 2  # Any other request that waits for its client gives up its cache, and computes it again later.
_IDLE_POLL_S = 0.25  # To notice that compiling has ended, and on Windows that Ctrl-C was pressed.


@dataclass
class Pending:
    """Holds a request that a client has sent and that is not yet fully answered."""

    request: Chat | Ask
    cancel: threading.Event = field(default_factory=threading.Event)
    arrived: float = field(default_factory=time.monotonic)
    job: "Job | None" = None
    turn: str = ""
    told_queued: bool = False


class Client:
    """Tracks what one connection has asked for, and how far behind it is in reading the answers."""

    prepares_next_turn = True

    def __init__(self, deliver: Callable[[str], object]) -> None:
        self._deliver = deliver
        self._lineage = Lineage()
        self._count_lock = threading.Lock()
        self.pending: deque[Pending] = deque()
        """The first is the one being served. Only the worker's thread removes any."""
        self.idle_job: Job | None = None
        """Gets this client's next turn ready, while nobody needs the model."""
        self._finished: tuple[Chat, str] | None = None
        self.unsent = 0
        self.connected = True

    @property
    def can_advance(self) -> bool:
        """A client that is not reading pauses its own request, so no frame is dropped and nobody else waits."""
        job = self.pending[0].job if self.pending else None
        # Computing a cache again is worth it only for a good run of events.
        limit = MAX_UNSENT_EVENTS // 4 if job and job.is_preempted else MAX_UNSENT_EVENTS
        return bool(self.pending) and self.unsent < limit

    def send(self, event: Record) -> None:
        with self._count_lock:
            self.unsent += 1
        self._pass_on(event)

    def _pass_on(self, event: Record) -> None:
        self._deliver(event.to_json())

    def mark_sent(self) -> None:
        with self._count_lock:
            self.unsent -= 1

    def submit(self, request: Chat | Ask) -> None:
        if len(self.pending) >= MAX_WAITING_REQUESTS:
            raise SublensError(
                f"This socket already has {MAX_WAITING_REQUESTS} requests waiting. Let one finish first."
            )
        self.pending.append(Pending(request))

    def cancel(self) -> None:
        for pending in self.pending.copy():
            pending.cancel.set()

    # The rest runs on the worker's thread, which owns what the jobs hold.

    def current_job(self, engine: "Engine") -> "Job":
        """Returns the job for the first request, and starts it if need be."""
        pending = self.pending[0]
        if pending.job is None:
            self._drop_idle_job()  # It hands back the cache, with whatever it got done.
            if isinstance(pending.request, Chat):
                pending.request, self._finished = self._lineage.with_parent(pending.request), None
            pending.job = engine.submit(pending.request, pending.cancel.is_set)
        return pending.job

    def send_events(self, engine: "Engine") -> None:
        """Sends what the current job has made, and moves on to the next request if that was all."""
        pending = self.pending[0]
        job, request = self.current_job(engine), pending.request
        while job.events:
            event = job.events.popleft()
            if isinstance(event, User):
                pending.turn = event.turn or ""
            elif isinstance(event, Done) and isinstance(request, Chat):
                self._lineage.remember(request, pending.turn, event)
                self._finished = (request, event.text) if event.reason in ("stop", "length") else None
            self.send(event)
        if job.error:
            self._refuse(request, job.error)
        if job.finished:
            self.pending.popleft()
            if self._finished and self.prepares_next_turn:  # After a question too, which has dropped that job.
                self.idle_job = engine.anticipate(*self._finished)

    def abandon(self) -> None:
        """Drops every request."""
        self._drop_idle_job()
        while self.pending:
            if job := self.pending.popleft().job:
                job.close()

    def hear_of_shutdown(self) -> None:
        """Is called when the worker has ended. A socket needs nothing, since the web server closes it."""

    def _refuse(self, request: Chat | Ask, cause: Exception) -> None:
        self.send(Error(message=str(cause), ask=None if isinstance(request, Chat) else request.ask))

    def _drop_idle_job(self) -> None:
        if self.idle_job is not None:
            self.idle_job.close()
            self.idle_job = None


class Worker:
    """Hands the clients' requests to the engine's scheduler, and their events back to them."""

    def __init__(self, load: Callable[[Progress], "Engine"]) -> None:
        self._load = load
        self._wake = threading.Event()
        self._lock = threading.Lock()
        self._clients: list[Client] = []
        self._greeting: list[Record] = []
        self.status = Status(stage="loading", message="Starting")
        self.engine: Engine | None = None
        """Is set once the model is loaded. Other threads may only read what it says about the model."""

    def run(self) -> None:
        """Serves until it is interrupted. If it fails, every client is told why first."""
        try:
            engine = self.engine = self._load(self._report)
            self._announce(engine.readiness(), engine.hello)
            while True:
                self._step(engine)
        except Exception as error:
            message = str(error) if isinstance(error, SublensError) else "The server failed. Its terminal says why."
            for client in self._clients.copy():
                client.send(Error(message=message))
            raise
        finally:
            for client in self._clients.copy():
                client.hear_of_shutdown()

    def wake(self) -> None:
        self._wake.set()

    def connect(self, client: Client) -> None:
        with self._lock:
            self._clients.append(client)
            for event in [*self._greeting, self.status]:
                client.send(event)

    def disconnect(self, client: Client) -> None:
        client.connected = False
        self.wake()

    def _step(self, engine: "Engine") -> None:
        self._wake.clear()
        if self.status.tuning and (status := engine.readiness()) != self.status:
            self._announce(status)
        clients = self._connected_clients()
        running = _admit(clients)
        waiting = [client.pending[0].job for client in clients if client.pending and client not in running]
        started = [job for job in (*waiting, *(client.idle_job for client in clients)) if job and job.holds_caches]
        for job in sorted(started, key=lambda job: job.started)[:-MAX_PAUSED_CACHES]:
            job.preempt()
        if running:
            engine.scheduler.step([client.current_job(engine) for client in running])
            for client in running:
                client.send_events(engine)
        elif idle := [client.idle_job for client in clients if client.idle_job and not client.idle_job.finished]:
            engine.scheduler.step(idle[:1])
        else:
            self._wake.wait(_IDLE_POLL_S)

    def _connected_clients(self) -> list[Client]:
        with self._lock:
            for client in [client for client in self._clients if not client.connected]:
                self._clients.remove(client)
                client.abandon()
            return self._clients.copy()

    def _report(self, message: str, share: float | None) -> None:
        status = Status(stage="loading", message=message, progress=None if share is None else round(share, 2))
        if status != self.status:
            self._announce(status)

    def _announce(self, status: Status, *greeting: Record) -> None:
        with self._lock:
            self.status = status
            self._greeting += greeting
            for client in self._clients:
                for event in [*greeting, status] if client.connected else []:
                    client.send(event)


def _admit(clients: list[Client]) -> list[Client]:
    """Returns the clients whose requests run now, which are the oldest, and tells the others that they are queued."""
    ready = sorted((client for client in clients if client.can_advance), key=lambda client: client.pending[0].arrived)
    running = ready[:MAX_RUNNING_REQUESTS]
    for client in ready[MAX_RUNNING_REQUESTS:]:
        pending = client.pending[0]
        if pending.cancel.is_set():
            running.append(client)
        elif not pending.told_queued:
            pending.told_queued = True
            client.send(Status(stage="queued", message="Waiting for other chats to finish"))
    return running
