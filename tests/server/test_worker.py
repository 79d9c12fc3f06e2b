"""Scheduling among sockets, and the routes while the model is busy, with an engine that the test can hold up."""

import json
import queue
import threading
from contextlib import suppress

import pytest
from starlette.testclient import TestClient

from sublens.common.errors import SublensError
from sublens.protocol.requests import Chat
from sublens.server import worker as limits
from sublens.server.app import create_app
from sublens.server.worker import MAX_PAUSED_CACHES, MAX_WAITING_REQUESTS, Client, Worker
from tests.server.serving import wait_until
from tests.support.engines import tiny_engine
from tests.support.turns import assert_same_frames, chat, run

UNSENT = 24


class Held:
    """A real engine whose loading and whose steps wait until the test lets them go."""

    def __init__(self, engine):
        self.engine, self.rows_by_step = engine, []
        self.may_load, self.may_step, self.ended = threading.Event(), threading.Event(), threading.Event()
        self._step, engine.runner.step = engine.runner.step, self.step
        self._readiness, engine.readiness = engine.readiness, self.readiness
        engine.format.stop_ids = set()

    def load(self, progress):
        progress("Downloading", 0.5)
        self.may_load.wait()
        return self.engine

    def readiness(self):
        if self.ended.is_set():
            raise SublensError("the test is over")
        return self._readiness().model_copy(update={"tuning": True})

    def step(self, rows):
        self.may_step.wait()
        self.rows_by_step.append(len(rows))
        self._step(rows)

    def release(self):
        self.may_load.set()
        self.may_step.set()


@pytest.fixture
def rig(tiny_folder, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNSENT_EVENTS", UNSENT)
    held = Held(tiny_engine(tiny_folder("qwen3_5_text")))
    worker = Worker(held.load)

    def serve():
        with suppress(SublensError):
            worker.run()

    thread = threading.Thread(target=serve)
    thread.start()
    yield held, worker
    held.release()
    held.ended.set()
    thread.join()


def join(worker, request):
    inbox = queue.Queue()
    client = Client(inbox.put)
    worker.connect(client)
    client.submit(Chat(**request))
    worker.wake()
    return client, inbox


def drain(worker, client, inbox):
    events = []
    while not events or events[-1]["type"] != "done":
        events.append(json.loads(inbox.get(timeout=60)))
        client.mark_sent()
        worker.wake()
    return events


def test_the_page_answers_while_the_model_loads_and_while_it_is_busy(rig):
    held, worker = rig
    web = TestClient(create_app(worker, "127.0.0.1"), base_url="http://localhost")
    with web.websocket_connect("ws://localhost/ws") as socket:
        socket.send_json({"type": "chat", "prompt": "sent early"})
        while socket.receive_json().get("progress") != 0.5:
            pass
        assert (web.get("/").status_code, web.get("/healthz").status_code) == (200, 503)
        held.may_load.set()
        assert [socket.receive_json()["type"] for _ in range(3)] == ["hello", "status", "user"]
        assert (web.get("/").status_code, web.get("/healthz").json()["tuning"]) == (200, True)


def test_stalled_clients_pause_only_themselves_hold_few_caches_and_lose_no_frame(rig, tiny_folder):
    held, worker = rig
    held.release()
    swap = [{"op": "swap", "word": "France", "to": "China"}]
    requests = [
        {"prompt": "Rivers " * n, "max_tokens": 50, "seed": n, "interventions": swap * (n % 2)} for n in range(1, 6)
    ]
    stalled = [join(worker, request) for request in requests]
    wait_until(lambda: not any(client.can_advance for client, _ in stalled))
    assert drain(worker, *join(worker, {"prompt": "Another", "max_tokens": 40}))[-1]["reason"] == "length"
    assert all(UNSENT <= inbox.qsize() < 2 * UNSENT for _, inbox in stalled)
    assert sum(client.pending[0].job.holds_caches for client, _ in stalled) == MAX_PAUSED_CACHES

    alone = tiny_engine(tiny_folder("qwen3_5_text"))
    alone.format.stop_ids = set()
    for request, socket in zip(requests, stalled, strict=True):
        assert_same_frames(drain(worker, *socket), run(alone, request))


def test_eight_sockets_share_steps_and_a_ninth_waits(rig):
    held, worker = rig
    sockets = [join(worker, {"prompt": "The", "max_tokens": 12, "seed": seed}) for seed in range(9)]
    held.release()
    turns = [drain(worker, *socket) for socket in sockets]
    assert max(held.rows_by_step) == 8
    assert [any(event.get("stage") == "queued" for event in events) for events in turns] == [False] * 8 + [True]


def test_a_disconnect_drops_the_turn_and_a_finished_one_prepares_the_next(rig):
    held, worker = rig
    held.release()
    leaving, _ = join(worker, {"prompt": "leaving", "max_tokens": 400})
    staying, inbox = join(worker, chat("a"))
    reply = drain(worker, staying, inbox)[-1]["text"]
    worker.disconnect(leaving)
    wait_until(lambda: not leaving.pending and staying.idle_job and staying.idle_job.finished)
    staying.submit(Chat(**chat("a", reply, "b")))
    worker.wake()
    events = drain(worker, staying, inbox)
    assert events[-1]["timings"]["reused_tokens"] == len(events[0]["before"])


def test_a_socket_may_queue_only_so_many_turns():
    client = Client(print)
    for _ in range(MAX_WAITING_REQUESTS):
        client.submit(Chat(prompt="a"))
    with pytest.raises(SublensError, match="requests waiting"):
        client.submit(Chat(prompt="a"))
