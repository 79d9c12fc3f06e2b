"""Serves the page, the sockets and the OpenAI endpoint. It passes events along and never touches a tensor."""
