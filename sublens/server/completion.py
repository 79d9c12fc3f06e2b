"""Runs one request of the endpoint as a job of the worker, and writes its reply in OpenAI's form."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from sublens.common.errors import SublensError
from sublens.protocol.events import Done, Error, Frame, Hello, Message, ToolCall, User
from sublens.protocol.questions import Ask
from sublens.protocol.record import Record
from sublens.protocol.requests import Chat
from sublens.server.api_errors import ApiError, bad_request
from sublens.server.completion_request import CompletionRequest
from sublens.server.recorder import Recorder, Turn
from sublens.server.reply_parts import ReplyDivider, ReplyParts
from sublens.server.tool_calls import CallReader, Json
from sublens.server.worker import Client, Worker


class _EndpointClient(Client):
    """Hands events to the event loop as objects, where a socket's client hands over their JSON."""

    prepares_next_turn = False  # The client is gone once it has its reply. The pool keeps the cache.

    def __init__(self) -> None:
        super().__init__(lambda _: None)
        self.inbox: asyncio.Queue[Record | ApiError] = asyncio.Queue()  # Bounded by `can_advance`.
        self._loop = asyncio.get_running_loop()

    def _pass_on(self, event: Record | ApiError) -> None:
        with suppress(RuntimeError):  # The loop closes first when the server stops.
            self._loop.call_soon_threadsafe(self.inbox.put_nowait, event)

    def _refuse(self, request: Chat | Ask, cause: Exception) -> None:
        # The engine words a failure of its own from the exception that caused it.
        is_refusal = isinstance(cause.__cause__ or cause, SublensError)
        self._pass_on(bad_request(cause) if is_refusal else ApiError(500, str(cause)))

    def hear_of_shutdown(self) -> None:
        self._pass_on(ApiError(503, "The server is stopping."))


class Completion:
    """Is one reply. Inside `running`, read it either with `whole` or with `chunks`."""

    def __init__(
        self,
        worker: Worker,
        request: CompletionRequest,
        chat: Chat,
        hello: Hello,
        call_reader: CallReader | None,
        recorder: Recorder | None,
    ) -> None:
        self._worker = worker
        self._request = request
        self._chat = chat
        self._hello = hello
        self._recorder = recorder
        self._client = _EndpointClient()
        self._divider = ReplyDivider(request.stop, call_reader, raw=not hello.chat)
        self._names = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": hello.model}
        self._turn: Turn | None = None
        self._readings: Json = {}
        self._notes: list[str] | None = None
        self._prompt_tokens = self._reply_tokens = self._reasoning_tokens = self._cached_tokens = 0
        self._parts = ReplyParts()
        self._finish_reason = "stop"

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Waits until the turn has begun, and raises if it is refused. Leaving the block stops its job."""
        self._client.submit(self._chat)
        self._worker.connect(self._client)
        self._worker.wake()
        try:
            while not isinstance(opening := await self._next_event(), User):
                pass
            self._begin(opening)
            yield
        finally:
            self._worker.disconnect(self._client)
            await self._end_recording()

    async def whole(self) -> Json:
        """Returns the body of a response that is not streamed."""
        frames = [_as_json(frame) async for frame in self._frames() if self._readings]
        parts = self._parts
        message: Json = {"role": "assistant", "content": parts.content or (None if parts.calls else "")}
        message |= _present(reasoning_content=parts.reasoning, tool_calls=parts.calls)
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": self._finish_reason}
        body = self._names | {"object": "chat.completion", "choices": [choice], "usage": self._usage()}
        return body | self._extras(frames)

    async def chunks(self) -> AsyncIterator[Json]:
        """Yields the chunks of a streamed response."""
        yield self._chunk({"role": "assistant", "content": ""}) | self._extras([])
        sent = ReplyParts()
        async for frame in self._frames():
            new = self._divider.settled().since(sent) if frame.out else ReplyParts()
            sent = ReplyParts(sent.reasoning + new.reasoning, sent.content + new.content)
            if self._readings:
                yield self._chunk(_delta(new)) | {"readings": {"frames": [_as_json(frame)]}}
            elif delta := _delta(new):
                yield self._chunk(delta)
        if rest := _delta(self._parts.since(sent)):
            yield self._chunk(rest)
        yield self._chunk({}, finish_reason=self._finish_reason)
        if self._request.stream_options.include_usage:
            yield self._chunk({}) | {"choices": [], "usage": self._usage()}

    async def _next_event(self) -> Record:
        event = await self._client.inbox.get()
        self._client.mark_sent()
        self._worker.wake()
        if isinstance(event, ApiError):
            raise event
        if self._recorder and self._turn and isinstance(event, Frame | Error | Done):
            self._recorder.add(self._turn, event)
        if isinstance(event, Error):
            raise ApiError(500, event.message)
        return event

    def _begin(self, opening: User) -> None:
        self._prompt_tokens, self._notes = len(opening.before or []), opening.notes
        if self._recorder:
            self._turn = self._recorder.begin(self._hello, self._chat.messages or [], opening)
        if self._request.wants_readings:
            told = _as_json(opening, include={"turn", "settings", "spellings"})
            self._readings = {"layers": self._hello.layers} | told

    async def _frames(self) -> AsyncIterator[Frame]:
        """Yields each frame, having taken in its text. When it ends, the reply is complete and saved."""
        while not isinstance(event := await self._next_event(), Done):
            if isinstance(event, Frame):
                self._take(event)
                yield event
        self._finish(event)
        await self._end_recording()

    def _take(self, frame: Frame) -> None:
        if frame.phase == "reading":
            self._prompt_tokens += 1
            self._divider.lead_in = self._divider.lead_in + (frame.tok or "") if frame.template else ""
        else:
            self._reply_tokens += 1
            self._reasoning_tokens += bool(frame.reasoning)
            self._divider.text += frame.out or ""

    def _finish(self, done: Done) -> None:
        parts = self._divider.final(is_complete=done.reason == "stop")
        self._parts = parts if self._request.parallel_tool_calls else replace(parts, calls=parts.calls[:1])
        self._finish_reason = "tool_calls" if parts.calls else "stop" if done.reason == "stop" else "length"
        self._cached_tokens = done.timings.reused_tokens if done.timings else 0
        if self._recorder and self._turn:
            # A client may send back the message that it was given, or all that the model wrote.
            calls = [ToolCall(**call["function"]) for call in self._parts.calls]
            given = Message(role="assistant", content=parts.content, tool_calls=calls)
            for reply in (given, Message(role="assistant", content=done.text)):
                self._recorder.remember_reply(self._turn, self._chat.messages or [], reply)

    async def _end_recording(self) -> None:
        turn, self._turn = self._turn, None
        if self._recorder and turn:
            await self._recorder.end(turn)

    def _extras(self, frames: list[Json]) -> Json:
        """Returns the fields that OpenAI's responses lack."""
        return _present(notes=self._notes, readings=self._readings and self._readings | {"frames": frames})

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        chunk = self._names | {"object": "chat.completion.chunk", "choices": [choice]}
        return chunk | {"usage": None} if self._request.stream_options.include_usage else chunk

    def _usage(self) -> Json:
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": self._reply_tokens,
            "total_tokens": self._prompt_tokens + self._reply_tokens,
            "prompt_tokens_details": {"cached_tokens": self._cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": self._reasoning_tokens},
        }


def _delta(new: ReplyParts) -> Json:
    calls = [{"index": index} | call for index, call in enumerate(new.calls)]
    return _present(reasoning_content=new.reasoning, content=new.content, tool_calls=calls)


def _as_json(event: Record, include: set[str] | None = None) -> Json:
    return event.model_dump(mode="json", exclude_none=True, include=include)


def _present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}
