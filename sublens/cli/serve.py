"""Defines `sublens serve` and `sublens replay`, which serve the page with a model or with a session file."""

import sys
import threading
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sublens.cli.options import with_shared_flags
from sublens.common.errors import SublensError
from sublens.common.options import Options
from sublens.common.progress import Progress

if TYPE_CHECKING:
    from sublens.engine.engine import Engine
    from sublens.server.listening import Listener

Host = Annotated[
    str, Option(help="The address to listen on. 0.0.0.0 serves your network too, to those who have the token.")
]
Port = Annotated[int, Option(min=0, max=65535, help="The port to listen on, where 0 picks a free one.")]
Token = Annotated[
    str | None,
    Option(envvar="SUBLENS_TOKEN", help="What visitors must present. Default: none on loopback, else a new one."),
]


@with_shared_flags
def serve(
    options: Options,
    host: Host = "127.0.0.1",
    port: Port = 8765,
    token: Token = None,
    browser: Annotated[bool, Option(help="Open the page, when run from a terminal.")] = True,
    record: Annotated[
        Path | None,
        Option(metavar="DIR", help="Keep the endpoint's conversations in this folder, and show them live on the page."),
    ] = None,
) -> None:
    """Chat with a model, in the browser or from any OpenAI client, and watch its readouts."""
    from sublens.common.progress import ProgressBar
    from sublens.server.app import serve_until_stopped
    from sublens.server.listening import listen
    from sublens.server.recorder import Recorder
    from sublens.server.worker import Worker

    recorder = None if record is None else Recorder(record)
    listener = listen(host, port, token)
    print_addresses("Sublens is at", listener)
    kept = f", and their conversations are recorded in {recorder.folder}" if recorder else ""
    print(f"OpenAI clients connect to {listener.api_url}{kept}", flush=True)
    if browser and sys.stdout.isatty():
        _open_in_browser(listener.url)

    def load(to_page: Progress) -> "Engine":
        to_page("Starting PyTorch", None)
        from sublens.api.startup import start

        with ProgressBar() as to_terminal:

            def to_both(message: str, share: float | None) -> None:
                to_page(message, share)
                to_terminal(message, share)

            engine = start(options, to_both)
        hello = engine.hello
        print(f"Ready: {hello.model} on {hello.device} in {hello.dtype}, reading layers {hello.layers}", flush=True)
        return engine

    serve_until_stopped(Worker(load), listener, recorder)


def replay(
    session: Annotated[Path, Argument(help="A session file (.json).")],
    frame: Annotated[int | None, Option(min=0, help="Open paused at this frame, counting from 0.")] = None,
    host: Host = "127.0.0.1",
    port: Port = 0,
    token: Token = None,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
) -> None:
    """Play a session in the browser, with no model."""
    import uvicorn

    from sublens.protocol.events import Frame
    from sublens.protocol.files import CountedEvents, stream_session
    from sublens.protocol.page import session_html
    from sublens.server.app import create_replay_app
    from sublens.server.listening import listen

    events = CountedEvents(stream_session(session))
    page = session_html(events)
    frames = events.counts[Frame]
    if frame is not None and frame >= frames:
        raise SublensError(f"There is no frame {frame}: {session} has {frames}, counted from 0.")

    listener = listen(host, port, token)
    app = create_replay_app(page, host, listener.token)
    fragment = "" if frame is None else f"#frame={frame}"
    print_addresses(f"Playing {session} at", listener, fragment)
    if browser:
        _open_in_browser(listener.url + fragment)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off", ws="none")).run([listener.socket])


def print_addresses(lead: str, listener: "Listener", fragment: str = "") -> None:
    """Prints where the page is served. A terminal also gets a QR code of the first address for other devices."""
    lines = [f"{lead} {listener.url}{fragment} (Ctrl+C stops)"]
    urls = listener.network_urls
    lines += [
        f"From other devices: {url}{fragment} {f'({name})' if name else ''}".rstrip() for url, name in urls.items()
    ]
    if not urls and not listener.is_private:
        lines.append("This machine is on no network, so no other device can reach it yet.")
    print(*lines, sep="\n", flush=True)
    if urls and sys.stdout.isatty():
        import segno

        segno.make_qr(next(iter(urls)) + fragment).terminal(compact=True, border=2)


def _open_in_browser(url: str) -> None:
    # A terminal browser does not return until it quits, and needs the server meanwhile.
    threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
