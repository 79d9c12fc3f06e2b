"""Writes refusals and failures in the form that OpenAI's clients expect."""

from typing import Any

from starlette.responses import JSONResponse

from sublens.common.errors import SublensError

API_PREFIX = "/v1"
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ApiError(SublensError):
    """Reports why the endpoint does not serve a request, with the HTTP status and the parameter at fault."""

    def __init__(self, status: int, message: str, *, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else _TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self, headers: dict[str, str] | None = None) -> JSONResponse:
        # OpenAI's client would otherwise repeat a request that failed in the model, only to fail again.
        advice = {"Retry-After": "2"} if self.status in (429, 503) else {"X-Should-Retry": "false"}
        return JSONResponse(self.body(), self.status, advice | (headers or {}))


def bad_request(refusal: Exception, param: str | None = None) -> ApiError:
    """Passes on a refusal. One for length gets OpenAI's code, on which agents shorten their history and try again."""
    if "Shorten the message or start a new chat" in str(refusal):
        return ApiError(400, str(refusal), code="context_length_exceeded", param="messages")
    return ApiError(400, str(refusal), param=param)


def is_api_path(path: str) -> bool:
    return f"{path}/".startswith(f"{API_PREFIX}/")
