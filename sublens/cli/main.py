"""Gathers the commands, and turns a `SublensError` into a message and an exit status."""

import io
import os
import sys

import typer

from sublens.cli.audit import doctor, verify
from sublens.cli.batch import batch
from sublens.cli.export import export
from sublens.cli.lenses import evaluate, fit, lenses, merge
from sublens.cli.paper import paper
from sublens.cli.run import run
from sublens.cli.scan import scan
from sublens.cli.serve import replay, serve
from sublens.cli.terminal import printable
from sublens.common.errors import SublensError

app = typer.Typer(
    help="Watch a language model think.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (serve, run, batch, scan, paper, verify, doctor, export, replay, lenses, fit, merge):
    app.command()(command)
app.command("eval")(evaluate)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A console that lacks a character shows its escape.
    if "OMP_WAIT_POLICY" not in os.environ:
        # By default a waiting thread spins for milliseconds, which starves its partner when the cores are shared.
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    try:
        app(arguments, prog_name="sublens")
    except SublensError as error:
        sys.exit(printable(f"sublens: {error}"))
