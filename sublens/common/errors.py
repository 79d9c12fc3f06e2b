"""Defines the exceptions that users see as a message instead of a traceback."""


class SublensError(Exception):
    """Reports something that the user can put right. The message names the cause and the way out."""
