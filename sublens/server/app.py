"""Defines the routes, puts the access checks in front of them, and runs the web server beside the worker."""

import threading
from collections.abc import Awaitable, Callable

import uvicorn
from fastapi import FastAPI, Request, WebSocket
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp

from sublens.protocol.page import DEMOS, page_html
from sublens.protocol.requests import MAX_REQUEST_BYTES
from sublens.server.access import LOOPBACK, SameSiteOnly, TokenOnly
from sublens.server.api_errors import API_PREFIX
from sublens.server.endpoint import create_endpoint
from sublens.server.following import serve_recordings
from sublens.server.listening import Listener
from sublens.server.recorder import Recorder
from sublens.server.socket import MAX_SOCKETS, refuse_socket, serve_socket
from sublens.server.worker import Worker

_PAGE_HEADERS = {"Content-Security-Policy": "frame-ancestors 'none'", "Cache-Control": "no-cache"}


def create_app(worker: Worker, host: str, token: str | None = None, recorder: Recorder | None = None) -> ASGIApp:
    """Returns the application that serves the page, the demos, `/healthz`, the sockets and the endpoint."""
    app = _app_with_page(page_html)
    app.mount("/demo", StaticFiles(directory=DEMOS))
    app.mount(API_PREFIX, create_endpoint(worker, recorder))
    sockets = 0

    @app.get("/healthz")
    async def health(request: Request) -> JSONResponse:
        status = worker.status
        if status.stage == "ready":
            return JSONResponse({"tuning": status.tuning, "path": status.path})
        message = "Loading" if request.scope.get("anonymous") else status.message  # Ours names the model.
        return JSONResponse({"message": message, "progress": status.progress}, status_code=503)

    async def within_limit(socket: WebSocket, serve: Callable[[], Awaitable[None]]) -> None:
        nonlocal sockets
        if sockets >= MAX_SOCKETS:
            reason = f"The server is at its limit of {MAX_SOCKETS} connections. Close a tab, or try again later."
            return await refuse_socket(socket, reason, code=1013)
        sockets += 1
        try:
            await serve()
        finally:
            sockets -= 1

    @app.websocket("/ws")
    async def chat(socket: WebSocket) -> None:
        await within_limit(socket, lambda: serve_socket(socket, worker))

    @app.websocket("/recordings")
    async def recordings(socket: WebSocket) -> None:
        await within_limit(socket, lambda: serve_recordings(socket, recorder))

    return _guarded(app, host, token)


def create_replay_app(html: str, host: str, token: str | None) -> ASGIApp:
    """Returns an application that serves one page, with no model behind it."""
    return _guarded(_app_with_page(lambda: html), host, token)


def _app_with_page(html: Callable[[], str]) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.get("/")
    async def page() -> HTMLResponse:
        return HTMLResponse(html(), headers=_PAGE_HEADERS)

    return app


def _guarded(app: ASGIApp, host: str, token: str | None) -> ASGIApp:
    if token is None:
        return SameSiteOnly(app, LOOPBACK | {host.lower()})
    # A site that rebinds its name to us has no token, so every name that the machine goes by is safe.
    return SameSiteOnly(TokenOnly(app, token), names=None)


def serve_until_stopped(worker: Worker, listener: Listener, recorder: Recorder | None = None) -> None:
    """Runs the worker on this thread and the web server on another, until the worker ends.

    Ctrl+C thus interrupts even a download, and the worker's failures reach the caller.
    """
    config = uvicorn.Config(
        create_app(worker, listener.host, listener.token, recorder),
        log_level="warning",
        lifespan="off",
        ws_max_size=8 * MAX_REQUEST_BYTES,  # Above our own limit, so that a large request gets words, not a hang-up.
        ws_per_message_deflate=False,  # The model needs the cores more.
        ws_ping_timeout=None,  # A client that is busy or paused keeps its turn.
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    web = threading.Thread(target=server.run, args=([listener.socket],), name="web", daemon=True)
    web.start()
    try:
        worker.run()
    finally:
        server.should_exit = True
        web.join(timeout=3)
        if recorder:
            recorder.close()
