"""Lists the doctor's checks, and runs one so that whatever happens becomes a few lines that are safe to share.

Heavy libraries are imported inside the checks, so that one which is broken is reported like any other failure.
"""

import getpass
import importlib
import logging
import os
import re
import shutil
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sublens.audit.doctor import machine
from sublens.common.errors import SublensError

if TYPE_CHECKING:
    from sublens.audit.doctor.tiny import Command, TinyModel

Check = Callable[[], str | None]
"""Returns what it found, and raises if Sublens would not work."""

_PACKAGE = Path(__file__).parents[2]
_LONGEST_MESSAGE = 2000


class Outcome(NamedTuple):
    passed: bool
    details: str


@contextmanager
def checks(device: str, dtype: str, command: "Command") -> Iterator[Iterator[tuple[str, Check]]]:
    """Gives each check with its name, in order. The tiny models and their backgrounds are deleted at the end."""
    with tempfile.TemporaryDirectory(prefix="sublens-doctor-", ignore_cleanup_errors=True) as folder:
        try:
            yield _checks(Path(folder), device, dtype, command)
        finally:
            for checkpoint in Path(folder).glob("*/tiny-*"):
                from sublens.engine.background import cache_folder

                with suppress(OSError):
                    shutil.rmtree(cache_folder(checkpoint.name))


def _checks(folder: Path, device: str, dtype: str, command: "Command") -> Iterator[tuple[str, Check]]:
    yield "system", machine.system
    yield "versions", machine.versions
    yield "C++ compiler", machine.compiler
    yield "lens cache", machine.lens_cache
    for name, needed in ("imports", _import_features), ("device", partial(machine.device, device, dtype)):
        yield name, needed
        if not _outcome_of(needed).passed:  # Every later check would only repeat its message.
            return
    yield "memory", partial(machine.memory, device, dtype)
    yield "default model", partial(machine.default_model, device, dtype)
    yield "model cache", partial(machine.model_cache, device, dtype)

    from sublens.audit.doctor.features import FEATURES
    from sublens.audit.doctor.serving import serving
    from sublens.audit.doctor.tiny import ARCHITECTURES, TinyModel

    @cache
    def tiny_of(architecture: str) -> TinyModel:
        return TinyModel(folder / architecture, architecture, device, dtype, command)

    for name, feature in (FEATURES | {"server": serving}).items():
        # These two start a process, which takes seconds, and do the same for every architecture.
        architectures = list(ARCHITECTURES)[-1:] if name in ("terrain", "server") else list(ARCHITECTURES)
        yield name, partial(_on_each, architectures, tiny_of, feature)


def _import_features() -> None:
    for module in ("sublens.audit.doctor.features", "sublens.audit.doctor.serving", "sublens.api.startup"):
        importlib.import_module(module)


def _on_each(
    architectures: list[str], tiny_of: Callable[[str], "TinyModel"], feature: Callable[["TinyModel"], None]
) -> None:
    failures: dict[str, list[str]] = {}
    for architecture in architectures:
        outcome = _outcome_of(lambda: feature(tiny_of(architecture)))  # noqa: B023 - it is called at once
        if not outcome.passed:
            failures.setdefault(outcome.details, []).append(architecture)
    if failures:
        raise SublensError("\n".join(f"{' and '.join(names)}: {details}" for details, names in failures.items()))


def attempt(check: Check) -> Outcome:
    passed, details = _outcome_of(check)
    return Outcome(passed, _anonymous(details)[:_LONGEST_MESSAGE])


def _outcome_of(check: Check) -> Outcome:
    with _logged_errors() as logged:
        try:
            return Outcome(True, check() or "")
        except Exception as error:
            # The engine logs a failure that it did not foresee, and reports only its text.
            causes = [record.exc_info[1] for record in logged if record.exc_info and record.exc_info[1]]
            return Outcome(False, _describe(causes[0] if causes else error))


def _anonymous(text: str) -> str:
    """Takes the home folder, the user's name and any token out of the text."""
    secrets = [value for name, value in os.environ.items() if "TOKEN" in name.upper().split("_") and len(value) > 3]
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "<token>")
    text = re.sub(r"\bhf_[A-Za-z0-9]{20,}", "<token>", text)
    with suppress(RuntimeError):  # A container's user may have no home and no name.
        home = str(Path.home())
        for spelling in {home, home.replace("\\", "\\\\"), home.replace("\\", "/")} - {"/"}:
            text = text.replace(spelling, "~")
    with suppress(KeyError, OSError):
        text = re.sub(rf"(?<![^\W_]){re.escape(getpass.getuser())}(?![^\W_])", "<user>", text, flags=re.IGNORECASE)
    return text


def _describe(error: BaseException) -> str:
    """Gives the message, and for an error that was not foreseen also its type and where it was raised."""
    message = str(error) if isinstance(error, SublensError) else f"{type(error).__name__}: {error}"
    while error.__cause__:
        error = error.__cause__
    if isinstance(error, SublensError):
        return message
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if Path(frame.filename).is_relative_to(_PACKAGE)]
    places = ["/".join(Path(frame.filename).parts[-2:]) + f":{frame.lineno}" for frame in ours[-1:] + frames[-1:]]
    return f"{message.strip()}\nat {', then '.join(dict.fromkeys(places))}"


@contextmanager
def _logged_errors() -> Iterator[list[logging.LogRecord]]:
    """Collects what Sublens logs. Neither that nor the libraries' warnings are printed, since they hold paths."""
    handler = BufferingHandler(capacity=1000)
    ours, theirs = logging.getLogger("sublens"), logging.getLogger("transformers")
    before = ours.handlers, ours.propagate, theirs.level
    ours.handlers, ours.propagate = [handler], False
    theirs.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield handler.buffer
    finally:
        ours.handlers, ours.propagate, level = before
        theirs.setLevel(level)
