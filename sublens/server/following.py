"""Serves the socket `/recordings`, on which a page lists the recorded conversations and follows one of them live.

The page's place in the list and in the conversation is all that is kept for it, so a slow page holds nobody up.
"""

import asyncio
from contextlib import suppress

from fastapi import WebSocket, WebSocketDisconnect
from pydantic import ValidationError

from sublens.protocol.checks import describe_problems
from sublens.protocol.events import Error
from sublens.protocol.recordings import Conversations, Follow, Following
from sublens.server.recorder import Recorder

_LONGEST_REQUEST = 4096


async def serve_recordings(socket: WebSocket, recorder: Recorder | None) -> None:
    """Sends the list and its changes, and answers each `follow`, until the page leaves."""
    await socket.accept()
    if recorder is None:
        with suppress(WebSocketDisconnect):
            await socket.send_text(Conversations(recording=False, conversations=[]).to_json())
            await socket.close()
        return
    listing, following = asyncio.create_task(_send_list(socket, recorder)), None
    try:
        while (message := await socket.receive())["type"] != "websocket.disconnect":
            if following:
                following.cancel()
            following = asyncio.create_task(
                _answer(socket, recorder, message.get("text") or message.get("bytes") or "")
            )
    finally:
        for task in filter(None, (listing, following)):
            task.cancel()


async def _send_list(socket: WebSocket, recorder: Recorder) -> None:
    seen = -1
    with suppress(WebSocketDisconnect, RuntimeError):  # The reader sees the same disconnection.
        while True:
            changed = [each.info() for each in reversed(recorder.listed.values()) if each.version > seen]
            seen = recorder.version
            await socket.send_text(Conversations(recording=True, conversations=changed).to_json())
            while recorder.version == seen:
                await recorder.list_changed.wait()


async def _answer(socket: WebSocket, recorder: Recorder, payload: str | bytes) -> None:
    name, problem = None, None
    try:
        name = Follow.model_validate_json(payload[:_LONGEST_REQUEST]).conversation
    except ValidationError as error:
        problem = f"The request was refused: {describe_problems(error)}."
    conversation = recorder.listed.get(name or "")
    if name is not None and conversation is None:
        problem = f'No recent conversation has the id "{name}". Open its file from the folder instead.'
    with suppress(WebSocketDisconnect, RuntimeError):
        await socket.send_text((Error(message=problem) if problem else Following(conversation=name)).to_json())
        if conversation:
            async for line in recorder.follow(conversation):
                await socket.send_text(line)
