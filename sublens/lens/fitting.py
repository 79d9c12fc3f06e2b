"""Fits a lens by either method and writes its file, without replacing one that is hard to make again.

Importing this does not import torch, so that a bad output is refused at once.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sublens.common.errors import SublensError
from sublens.common.files import check_writable
from sublens.common.progress import Progress

if TYPE_CHECKING:
    from sublens.lens.exact.fit import ProcessGroup
    from sublens.lens.files import LensFile
    from sublens.model.adapter import Model

_EXACT_PASSAGES = 100


@dataclass(frozen=True)
class FitJob:
    """Holds the arguments of `sublens fit`, apart from those that load the model."""

    out: Path
    method: str
    corpus: Path | None
    passages: int | None
    layers: str | None
    target: int
    bos: bool
    overwrite: bool
    dashes: str = "--"
    """What comes before an option's name in an error. It is empty for a caller in Python."""

    def check(self) -> None:
        """Refuses what is wrong with the arguments, before the model is loaded."""
        if self.method not in ("quick", "exact"):
            raise SublensError(f'The method is "quick" or "exact", not {self.method!r}.')
        if self.passages is not None and self.passages < 1:
            raise SublensError(f"A fit needs at least one passage, not {self.passages}.")
        if self.corpus and not self.corpus.is_file():
            raise SublensError(f"The corpus {self.corpus} is not a file.")
        check_lens_destination(self.out, [self.corpus] if self.corpus else [], self.dashes)
        self._check_replaceable()

    def run(
        self,
        model: "Model",
        progress: Progress,
        *,
        integers: bool = True,
        group: "ProcessGroup | None" = None,
        quiet: bool = False,
    ) -> None:
        """Fits the lens and writes it. Unless `quiet`, an exact fit prints a line for each passage."""
        from tqdm import tqdm

        from sublens.lens.files import write_lens_file
        from sublens.lens.passages import read_passages
        from sublens.lens.plan import Plan
        from sublens.lens.quick.fit import N_PASSAGES, fit_quick

        limit = self.passages or (N_PASSAGES if self.method == "quick" else _EXACT_PASSAGES)
        found = read_passages(self.corpus, model.tokenizer, limit, bos=self.bos)
        plan = Plan.of(model, found, self.layers, self.target)
        skipped = f"; {found.n_skipped} too short to use" if found.n_skipped else ""
        skipped += f"; {found.n_repeated} left out as repeats" if found.n_repeated else ""
        progress(f"Passages from {found.source}: {len(found.ids)}{skipped}", None)
        if self.method == "quick":
            lens = fit_quick(plan, progress)
            self._check_replaceable()  # Another fit may have finished meanwhile.
            write_lens_file(lens, self.out)
            return

        from sublens.lens.exact.fit import fit_exact

        def report(line: str) -> None:
            if not quiet:
                tqdm.write(f"Process {group.rank}: {line}" if group and group.size > 1 else line, file=sys.stderr)

        fit_exact(
            plan,
            self.out,
            integers=integers,
            group=group,
            progress=progress,
            report=report,
            before_writing=self._check_replaceable,
        )

    def _check_replaceable(self) -> None:
        if not self.overwrite:
            check_lens_replaceable(self.out, "a quick lens", lambda old: old.texts("method") == ["quick"], self.dashes)


def check_lens_destination(out: Path, inputs: list[Path], dashes: str = "--") -> None:
    """Refuses an output that cannot be written, before the work, which may take hours."""
    if out.suffix.lower() != ".pt" or out.is_dir():
        raise SublensError(f"{dashes}out must be a file that ends in .pt, and {out} is not.")
    check_writable(out)
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise SublensError(f"{out} is also an input. Choose another {dashes}out.")


def check_lens_replaceable(out: Path, what: str, is_cheap: Callable[["LensFile"], bool], dashes: str = "--") -> None:
    """Refuses to replace a file, unless it is empty or is a lens of ours that is cheap to make again."""
    if not out.exists() or not out.stat().st_size:
        return
    from sublens.lens.files import read_lens_file

    with suppress(SublensError):
        if (old := read_lens_file(out)).is_ours and is_cheap(old):
            return
    option = "--overwrite" if dashes else "overwrite=True"
    raise SublensError(f"{out} exists, and is not {what}. Choose another {dashes}out, or pass {option} to replace it.")
