"""Prints text that a model or a file wrote, which must not be able to steer the terminal."""

import re
from typing import TextIO

# Controls but the line feed, and whatever else breaks a line or turns its direction.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def show(text: str, file: TextIO | None = None) -> None:
    print(printable(text), file=file, flush=True)
