"""Writes a file aside and renames it, so that a failure never costs the one that was there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sublens.errors import SublensError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    target = path.resolve()  # A link stays a link.
    aside = target.parent / f".{target.name}.partial"
    try:
        with aside.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        aside.replace(target)
    except OSError as error:
        raise SublensError(f"{path} cannot be written: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            aside.unlink()
