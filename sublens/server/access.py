"""Decides who may use the server: no page of another site, and where there is a token, only those who have it."""

import hashlib
import html
import re
import secrets
from urllib.parse import SplitResult, urlencode, urlsplit

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket

from sublens.common.errors import SublensError
from sublens.server.api_errors import ApiError, is_api_path
from sublens.server.socket import refuse_socket

LOOPBACK = {"localhost", "127.0.0.1", "::1"}

_LEGIBLE = "abcdefghjkmnpqrstuvwxyz23456789"  # To be typed from a projector: no 0 or o, and no 1, i or l.
_COOKIE_DAYS = 30
_MISSING = "This Sublens needs its token. It is in the address that was printed when the server started."
_WRONG = "The token is wrong, or is from an earlier start. Use the address that was printed when the server started."
_FORM = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Sublens</title>
<style>
body {{ font: 1.1rem/1.5 system-ui; max-width: 26rem; margin: 15vh auto; padding: 0 1rem }}
input, button {{ font: inherit }}
</style>
<h1>Sublens</h1>
<p>{}</p>
<form>{}
<label>Token <input name="token" required autofocus autocapitalize="none" autocorrect="off"></label>
<button>Open</button>
</form>
"""


class SameSiteOnly:
    """Keeps other web sites out. A page elsewhere may neither open our socket nor rebind its own name to us."""

    def __init__(self, app: ASGIApp, names: set[str] | None) -> None:
        """Answers only to the host names in `names`, or to any name if that is None."""
        self._app = app
        self._names = names

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope))
        if refusal is None:
            await self._app(scope, receive, send)
        elif is_api_path(scope["path"]):
            await ApiError(403, refusal).response()(scope, receive, send)
        else:
            await PlainTextResponse(refusal, status_code=403)(scope, receive, send)

    def _refusal(self, headers: Headers) -> str | None:
        try:
            host = urlsplit("//" + headers.get("host", ""))
            if self._names is not None and host.hostname not in self._names:
                return "Sublens does not answer to that host name. Open it as localhost, or start it with --token."
            if "origin" in headers and not _same_site(urlsplit(headers["origin"]), host):
                return "Sublens does not answer pages from other sites."
        except ValueError:
            return "The Host or Origin header is malformed."
        return None


def _same_site(origin: SplitResult, host: SplitResult) -> bool:
    same_machine = origin.hostname == host.hostname or {origin.hostname, host.hostname} <= LOOPBACK
    return same_machine and origin.port == host.port


def new_token() -> str:
    return "-".join("".join(secrets.choice(_LEGIBLE) for _ in range(4)) for _ in range(4))


def check_token(token: str) -> None:
    if not re.fullmatch(r"[!-~]{8,200}", token):
        raise SublensError("The token must be 8 to 200 ASCII letters, digits or marks, with no space.")


class TokenOnly:
    """Admits a request that has the token in `?token=`, in a bearer header, or in the cookie that it earned."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._digest = _digest(token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = HTTPConnection(scope)
        offered = _offered_digests(connection)
        admitted = any(secrets.compare_digest(digest.encode(), self._digest.encode()) for digest in offered)
        is_browsing = "text/html" in connection.headers.get("accept", "")
        if admitted and is_browsing and scope["path"] == "/" and "token" in connection.query_params:
            await self._trade_for_cookie(connection)(scope, receive, send)
        elif admitted or scope["path"] == "/healthz":
            await self._app({**scope, "anonymous": not admitted}, receive, send)
        else:
            reason = _WRONG if offered else _MISSING
            if scope["type"] == "websocket" and "origin" in connection.headers:
                # A browser tells its page nothing about a refused handshake.
                await refuse_socket(WebSocket(scope, receive, send), reason, code=1008)
            else:
                await _refusal(reason, is_browsing, connection)(scope, receive, send)

    def _trade_for_cookie(self, connection: HTTPConnection) -> Response:
        """Moves the token into a cookie, so that it is in no address that the page shows, links to or exports."""
        rest = urlencode(_other_parameters(connection), safe="/")
        response = RedirectResponse(f"./?{rest}" if rest else "./", status_code=303)
        # With "strict", a link followed from a course's web page would arrive without the cookie.
        response.set_cookie(_cookie_name(connection), self._digest, _COOKIE_DAYS * 86400, httponly=True, samesite="lax")
        return response


def _offered_digests(connection: HTTPConnection) -> list[str]:
    scheme, _, credential = connection.headers.get("authorization", "").partition(" ")
    tokens = [connection.query_params.get("token"), credential if scheme.lower() == "bearer" else None]
    digests = [_digest(token.strip()) for token in tokens if token]
    cookie = connection.cookies.get(_cookie_name(connection))
    return [*digests, cookie] if cookie else digests


def _cookie_name(connection: HTTPConnection) -> str:
    """Names the cookie after the host and port, since a browser shares cookies among a host's ports."""
    return f"sublens-{_digest(connection.headers.get('host', ''))[:8]}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _other_parameters(connection: HTTPConnection) -> list[tuple[str, str]]:
    return [pair for pair in connection.query_params.multi_items() if pair[0] != "token"]


def _refusal(reason: str, is_browsing: bool, connection: HTTPConnection) -> Response:
    headers = {"WWW-Authenticate": "Bearer"}
    if is_api_path(connection.scope["path"]):
        return ApiError(401, f"{reason} Send the token as the API key.", code="invalid_api_key").response(headers)
    if is_browsing:
        # A form replaces the address's whole query, so it has to carry ?replay= along.
        field = '<input type="hidden" name="{}" value="{}">'
        kept = "".join(field.format(*map(html.escape, pair)) for pair in _other_parameters(connection))
        return HTMLResponse(_FORM.format(reason, kept), 401, headers)
    return PlainTextResponse(f'{reason} Send it as ?token=TOKEN or as "Authorization: Bearer TOKEN".', 401, headers)
