"""Serves one WebSocket, by handing its requests to the worker and sending what the worker produces."""

import asyncio
from contextlib import suppress

from fastapi import WebSocket, WebSocketDisconnect
from pydantic import BaseModel, ValidationError

from sublens.common.errors import SublensError
from sublens.protocol.checks import Name
from sublens.protocol.events import Error
from sublens.protocol.requests import MAX_REQUEST_BYTES, Cancel, parse_request
from sublens.server.worker import MAX_UNSENT_EVENTS, Client, Worker

MAX_SOCKETS = 500


async def refuse_socket(socket: WebSocket, reason: str, code: int) -> None:
    """Accepts a socket only to say why it is refused, and closes it."""
    with suppress(WebSocketDisconnect):
        await socket.accept()
        await socket.send_text(Error(message=reason).to_json())
        await socket.close(code)


async def serve_socket(socket: WebSocket, worker: Worker) -> None:
    """Reads requests and writes events until the client leaves."""
    await socket.accept()
    outbox: asyncio.Queue[str] = asyncio.Queue()  # Bounded by `Client.can_advance`, which never blocks the worker.
    loop = asyncio.get_running_loop()

    def deliver(text: str) -> None:
        with suppress(RuntimeError):  # The loop closes first when the server stops.
            loop.call_soon_threadsafe(outbox.put_nowait, text)

    client = Client(deliver)
    worker.connect(client)
    writer = asyncio.create_task(_write(socket, outbox, client, worker))
    try:
        await _read(socket, client, worker)
    finally:
        writer.cancel()
        worker.disconnect(client)


async def _read(socket: WebSocket, client: Client, worker: Worker) -> None:
    # Only refusals can pile up past the bound: a client that keeps causing them without reading is dropped.
    while client.unsent < 16 * MAX_UNSENT_EVENTS:
        message = await socket.receive()
        if message["type"] == "websocket.disconnect":
            return
        payload = message.get("text") or message.get("bytes") or ""
        try:
            request = parse_request(payload)
            if isinstance(request, Cancel):
                client.cancel()
            else:
                client.submit(request)
            worker.wake()
        except SublensError as refusal:
            client.send(Error(message=str(refusal), ask=_ask_of(payload)))


class _Named(BaseModel):
    ask: Name


def _ask_of(payload: str | bytes) -> str | None:
    """Finds the name of a refused question, since its sender is waiting for an answer by that name."""
    try:
        return _Named.model_validate_json(payload[:MAX_REQUEST_BYTES]).ask
    except ValidationError:
        return None


async def _write(socket: WebSocket, outbox: asyncio.Queue[str], client: Client, worker: Worker) -> None:
    with suppress(WebSocketDisconnect, RuntimeError):  # The reader sees the same disconnection, and ends the turn.
        while True:
            await socket.send_text(await outbox.get())
            client.mark_sent()
            worker.wake()
