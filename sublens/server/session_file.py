"""Keeps a session file that grows by a turn at a time, and that is whole and valid at every moment."""

import secrets
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sublens.common.errors import SublensError
from sublens.common.files import replacing

_SEPARATOR, _ENDING = b",\n", b"\n]\n"
_BYTES_AT_ONCE = 2**18


def encoded(lines: Iterable[str]) -> bytes:
    """Returns events, each given as its JSON, as they follow earlier ones in a session file."""
    return b"".join(_SEPARATOR + line.encode() for line in lines)


class SessionFile:
    """Is a new file in a folder. Use it from one thread."""

    def __init__(self, folder: Path, hello: str) -> None:
        self.path = folder / f"{time.strftime('%Y-%m-%d-%H%M%S')}-{secrets.token_hex(6)}.json"
        self._hello = hello
        self._stamp: tuple[int, int] | None = None
        self.size = 0
        """How many bytes from the start are written for good."""

    @property
    def is_intact(self) -> bool:
        """Whether the file is as it was last written here, so that nobody has changed or removed it."""
        return self._stamp == self._stamp_now()

    def append(self, turns: list[bytes], provisional: bytes) -> list[range]:
        """Adds encoded turns, and returns the bytes that each takes up. The next call removes `provisional` again."""
        with suppress(OSError):  # Writing will say what is wrong.
            self.path.parent.mkdir(parents=True, exist_ok=True)
        spans = []
        with replacing(self.path) as stream:
            if self.size:
                with self.path.open("rb") as earlier:
                    shutil.copyfileobj(earlier, stream)
                stream.seek(stream.truncate(self.size))
            else:
                stream.write(b"[\n" + self._hello.encode())
            for turn in turns:
                spans.append(range(stream.tell(), stream.tell() + len(turn)))
                stream.write(turn)
            size = stream.tell()
            stream.write(provisional + _ENDING)
        self.size, self._stamp = size, self._stamp_now()
        return spans

    def read(self, span: range) -> tuple[list[str], range]:
        """Returns the JSON of the first events in a turn's span, and the span of the rest."""
        try:
            if not self.is_intact:
                raise SublensError(f"{self.path.name} was changed or removed, so its turns cannot be shown.")
            with self.path.open("rb") as file:
                file.seek(span.start)
                data = file.read(min(len(span), _BYTES_AT_ONCE))
                if len(data) < len(span):
                    data = (data + file.readline())[: len(span)].removesuffix(_SEPARATOR)
        except OSError as error:
            raise SublensError(f"{self.path.name} cannot be read: {error.strerror}.") from None
        return [line.decode() for line in data.split(_SEPARATOR) if line], span[len(data) :]

    def _stamp_now(self) -> tuple[int, int] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns
