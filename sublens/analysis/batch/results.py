"""Writes the file of results, which is also the record of how far a batch or a scan has come.

Each row ends in a digest of the run's inputs and of every row so far, so the file itself shows whether it belongs to
this input, model and flags, and where a kill cut it short.
"""

import csv
import hashlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from sublens.common.errors import SublensError
from sublens.protocol.tables import Cell, Row, as_text, csv_header, csv_text

_LONGEST_CELL = 2**31 - 1
_WAY_OUT = "Choose another --out, or pass --overwrite to replace it."


class ResultsFile:
    """Holds the results of one run. Messages call that run `kind`, and its input `source`."""

    def __init__(self, path: Path, columns: Sequence[str], kind: str = "batch", source: str = "table") -> None:
        self.path = path
        self._kind, self._source = kind, source
        self._columns = list(columns)
        self._header = csv_header([*columns, "check"]).encode()
        self._check = ""

    @contextmanager
    def locked(self) -> Iterator[None]:
        name = hashlib.sha256(bytes(self.path.resolve())).hexdigest()[:24]
        try:
            with FileLock(Path(tempfile.gettempdir(), f"sublens-batch-{name}.lock"), blocking=False):
                yield
        except Timeout:
            raise SublensError(
                f"Another {self._kind} is writing {self.path}. Wait for it, or choose another --out."
            ) from None

    def check_header(self) -> None:
        """Refuses a file with other columns. This needs no model, so it can come before the wait for one."""
        refuse_if_other(self.path, self._header, f"this {self._source}'s results")

    def start(self, run: str, last_line: int, *, overwrite: bool = False) -> int:
        """Drops whatever follows the last whole group of rows, and returns the input line that those reach.

        `overwrite` starts afresh, except over an unfinished file of this very run, which has nothing to replace.
        """
        size, line, self._check = afresh = 0, 0, _digest(run)
        try:
            if self.path.exists():
                self.check_header()
                with _file_errors(self.path):
                    size, line, self._check = self._whole_groups()
        except SublensError:
            if not overwrite:
                raise
        if overwrite and line >= last_line:
            size, line, self._check = afresh
        with _file_errors(self.path), self.path.open("ab") as file:
            file.truncate(size)
            file.write(b"" if size else self._header)
        return line

    def append(self, group: Sequence[Row]) -> None:
        """Adds a group of rows. After a kill, a group counts only if all of it was written."""
        records = []
        for number, row in enumerate(group, 1):
            cells = [_written(row.get(column)) for column in self._columns]
            self._check = _digest(self._check, cells, number == len(group))
            records.append([*map(row.get, self._columns), self._check])
        with _file_errors(self.path), self.path.open("ab") as file:
            file.write(csv_text(records).encode())

    def rows(self) -> Iterator[dict[str, str]]:
        """Yields the rows as text, without the apostrophes that guard a spreadsheet against formulas."""
        return (dict(zip(self._columns, map(_unguarded, cells), strict=False)) for cells, _ in self._records())

    def _whole_groups(self) -> tuple[int, int, str]:
        """Returns the offset, the input line and the digest at the end of the last group that was written whole."""
        check = self._check
        whole = 0, 0, check
        for (*cells, written), end in self._records():
            within, closing = (_digest(check, cells, closes) for closes in (False, True))
            if written not in (within, closing):
                raise SublensError(
                    f"{self.path} holds results of another {self._source}, model or flags, or has been edited. "
                    "A changed chat template, tokenizer, lens or version of Sublens or transformers counts too. "
                    + _WAY_OUT
                )
            check = written
            if written == closing:
                whole = end, int(cells[self._columns.index("line")]), check
        return whole

    def _records(self) -> Iterator[tuple[list[str], int]]:
        """Yields the cells of each row that was written to its end, and the offset of that end."""
        csv.field_size_limit(_LONGEST_CELL)
        with self.path.open("rb") as file:
            file.seek(len(self._header))
            record = b""
            for line in file:
                record += line
                if record.endswith(b"\n") and record.count(b'"') % 2 == 0:
                    yield next(csv.reader([record.decode(errors="replace")])) or [""], file.tell()
                    record = b""


def refuse_if_other(path: Path, header: bytes, what: str) -> None:
    """Raises unless the file starts with this header, or was cut short within it."""
    if path.exists():
        with _file_errors(path), path.open("rb") as file:
            if not header.startswith(file.read(len(header))):
                raise SublensError(f"{path} exists, and does not hold {what}. {_WAY_OUT}")


@contextmanager
def _file_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SublensError(f"{path} cannot be written: {error.strerror}. The same command resumes.") from None
    except csv.Error:
        raise SublensError(f"{path} has been edited or damaged. {_WAY_OUT}") from None


def _written(cell: Cell) -> str:
    return "" if cell is None else str(as_text(cell))


def _unguarded(cell: str) -> str:
    return cell[1:] if cell and as_text(cell[1:]) == cell else cell


def _digest(*parts: object) -> str:
    # The letter keeps a spreadsheet from taking it for a number.
    return "c" + hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:11]
