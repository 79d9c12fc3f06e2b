"""Serves OpenAI's `/v1/models` and `/v1/chat/completions`, so that any chat client can use the model."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from sublens.protocol.requests import MAX_REQUEST_BYTES
from sublens.server.api_errors import ApiError
from sublens.server.completion import Completion
from sublens.server.completion_request import parse_completion_request
from sublens.server.recorder import Recorder
from sublens.server.tool_calls import CallReader, Json, markup_of
from sublens.server.worker import Worker

if TYPE_CHECKING:
    from sublens.engine.engine import Engine

MAX_OPEN_REQUESTS = 256
_STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}  # The second keeps nginx from batching.


def create_endpoint(worker: Worker, recorder: Recorder | None) -> Starlette:
    """Returns the application that answers under `/v1`."""
    created = int(time.time())

    def described(name: str) -> Json:
        hello = _engine_for(worker, name).hello
        return {
            "id": name,
            "object": "model",
            "created": created,
            "owned_by": "sublens",
            "max_model_len": hello.context,
        }

    async def models(request: Request) -> Response:
        return JSONResponse({"object": "list", "data": [described(_loaded_engine(worker).hello.model)]})

    async def model(request: Request) -> Response:
        return JSONResponse(described(request.path_params["name"]))

    routes = [
        Route("/models", models),
        Route("/models/{name:path}", model),
        Route("/chat/completions", _ChatCompletions(worker, recorder), methods=["POST"]),
    ]
    return Starlette(routes=routes, exception_handlers=dict.fromkeys((ApiError, HTTPException, 500), _error_response))


class _ChatCompletions:
    """Is the route itself and not a function that returns a response, so that a job lasts only as its client does."""

    def __init__(self, worker: Worker, recorder: Recorder | None) -> None:
        self._worker = worker
        self._recorder = recorder
        self._open = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._open >= MAX_OPEN_REQUESTS:
            message = f"The server is at its limit of {MAX_OPEN_REQUESTS} open requests. Send fewer at once."
            raise ApiError(429, message, code="rate_limit_exceeded")
        self._open += 1
        try:
            with suppress(ClientDisconnect):
                body = await _read_body(Request(scope, receive))
                await _until_disconnected(self._answer(body, scope, receive, send), receive)
        finally:
            self._open -= 1

    async def _answer(self, body: bytes, scope: Scope, receive: Receive, send: Send) -> None:
        request = parse_completion_request(body)
        engine = _engine_for(self._worker, request.model)
        # Thousands of messages take a while to read, and other replies are being streamed meanwhile.
        chat = await asyncio.to_thread(request.as_chat, engine.hello, is_recorded=self._recorder is not None)
        call_reader = _call_reader(engine, request.offered_tools) if request.offered_tools else None
        completion = Completion(self._worker, request, chat, engine.hello, call_reader, self._recorder)
        async with completion.running():
            if request.stream:
                async with aclosing(_server_sent_events(completion.chunks())) as events:
                    await StreamingResponse(events, 200, _STREAM_HEADERS, "text/event-stream").stream_response(send)
            else:
                await Response(_to_json(await completion.whole()), media_type="application/json")(scope, receive, send)


def _loaded_engine(worker: Worker) -> "Engine":
    if worker.engine is None:
        raise ApiError(503, f"The model is still loading ({worker.status.message}). Try again soon.", code="loading")
    return worker.engine


def _engine_for(worker: Worker, name: str) -> "Engine":
    engine = _loaded_engine(worker)
    if name != engine.hello.model:
        message = f'The model "{name[:200]}" is not served here. This server has "{engine.hello.model}".'
        raise ApiError(404, message, code="model_not_found", param="model")
    return engine


def _call_reader(engine: "Engine", tools: list[Json]) -> CallReader:
    markup = markup_of(engine.model.tokenizer)
    if markup is None or not engine.format.has_tools:
        message = f"The chat template of {engine.hello.model} has no tools, or none whose calls Sublens can read."
        raise ApiError(400, f'{message} Leave "tools" out.', code="unsupported_parameter", param="tools")
    return CallReader(engine.model.tokenizer, markup, tools)


async def _read_body(request: Request) -> bytes:
    """Reads no further than the limit, and nothing at all if the stated length is past it."""
    message = f"The request is over the limit of {MAX_REQUEST_BYTES // 2**20} MB. Send less text, and no images."
    too_large = ApiError(413, message, code="request_too_large")
    if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
        raise too_large
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > MAX_REQUEST_BYTES:
            raise too_large
    return bytes(body)


async def _until_disconnected(work: Coroutine[Any, Any, None], receive: Receive) -> None:
    """Does the work, and cancels it if the client leaves first."""

    async def cancel_on_disconnect() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        working.cancel()

    working, watching = asyncio.create_task(work), asyncio.create_task(cancel_on_disconnect())
    try:
        with suppress(asyncio.CancelledError):
            await working
    finally:
        watching.cancel()


async def _server_sent_events(chunks: AsyncIterator[Json]) -> AsyncGenerator[str, None]:
    try:
        async for chunk in chunks:
            yield f"data: {_to_json(chunk)}\n\n"
    except ApiError as error:  # The status has been sent by now.
        yield f"data: {_to_json(error.body())}\n\n"
    yield "data: [DONE]\n\n"


def _to_json(body: Json) -> str:
    """Escapes all but ASCII, since some clients end a line of the stream at any of Unicode's line breaks."""
    return json.dumps(body, separators=(",", ":"))


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, ApiError):
        return error.response()
    if isinstance(error, HTTPException):
        message = (
            f"Sublens serves GET /v1/models and POST /v1/chat/completions, not {request.method} {request.url.path}."
        )
        return ApiError(error.status_code, message, code="unknown_url").response(dict(error.headers or {}))
    return ApiError(500, "The request failed. The server's terminal has the details.").response()
