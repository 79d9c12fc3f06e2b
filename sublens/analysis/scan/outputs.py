"""Writes a scan's files: its rows, and beside them the report and the comparison of groups."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sublens.analysis.batch.results import ResultsFile, refuse_if_other
from sublens.analysis.scan.comparing import COMPARISON
from sublens.analysis.scan.report import REPORT_START, Report
from sublens.analysis.scan.search import Search
from sublens.common.errors import SublensError
from sublens.common.files import replacing
from sublens.protocol.exporting import Input, check_destination
from sublens.protocol.tables import csv_header, csv_text

# For each file beside the rows: how its name ends, how it starts, and what it is.
_REPORT = ".report.html", REPORT_START, "a scan's report"
_GROUPS = ".groups.csv", csv_header(COMPARISON), "a scan's comparison of groups"


class Outputs:
    """Replaces no file that a scan did not write, unless `overwrite` is given, and never one of the inputs."""

    def __init__(self, path: Path, search: Search, *, overwrite: bool) -> None:
        self.results = ResultsFile(path, search.columns, "scan", "search")
        self._beside = [_REPORT] if search.by is None else [_REPORT, _GROUPS]
        self._overwrite = overwrite

    @contextmanager
    def claimed(self, inputs: list[Input]) -> Iterator[None]:
        """Refuses now whatever could not be written later, and keeps other scans from these files."""
        path = self.results.path
        check_destination(path, [".csv"], inputs)
        for suffix, _, _ in self._beside:
            check_destination(path.with_suffix(suffix), [".html", ".csv"], [*inputs, ("the file of results", path)])
        with self.results.locked():
            if not self._overwrite:
                self.results.check_header()
                for suffix, start, what in self._beside:
                    refuse_if_other(path.with_suffix(suffix), start.encode(), what)
            yield

    def start(self, run: str, last_line: int) -> int:
        """Returns the line that the rows reach. An earlier report is emptied, as it may be of other rows."""
        reached = self.results.start(run, last_line, overwrite=self._overwrite)
        for kind, text in ((_REPORT, "<p>This scan is unfinished. The same command resumes it.</p>\n"), (_GROUPS, "")):
            if reached < last_line and self.results.path.with_suffix(kind[0]).exists():
                with suppress(SublensError):  # It is not a scan's, and so says nothing about these rows.
                    self._write(kind, kind[1] + text, overwrite=False)
        return reached

    def finish(self, report: Report) -> list[Path]:
        """Writes the files that follow from finished rows, and returns the paths of all."""
        texts = {_REPORT: report.html(), _GROUPS: _GROUPS[1] + csv_text(row.values() for row in report.comparison)}
        return [
            self.results.path,
            *(self._write(kind, texts[kind], overwrite=self._overwrite) for kind in self._beside),
        ]

    def _write(self, kind: tuple[str, str, str], text: str, *, overwrite: bool) -> Path:
        suffix, start, what = kind
        path = self.results.path.with_suffix(suffix)
        if not overwrite:
            refuse_if_other(path, start.encode(), what)
        with replacing(path) as stream:
            stream.write(text.encode())
        return path
