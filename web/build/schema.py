"""Prints the JSON Schema of the events and requests, for the page's build."""

import json

from pydantic import BaseModel

from sublens.protocol.events import Event
from sublens.protocol.recordings import Conversations, Following
from sublens.protocol.requests import Request


class Protocol(BaseModel):
    """Generated from sublens/protocol/events.py, requests.py and recordings.py by `npm run build`."""

    event: Event
    request: Request
    recordings: Conversations | Following


if __name__ == "__main__":
    print(json.dumps(Protocol.model_json_schema()))
