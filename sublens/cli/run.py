"""Defines `sublens run`, which runs one turn without a browser."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from sublens.cli.options import Controls, Overwrite, Raw, System, Watch, loaded_files, with_shared_flags
from sublens.cli.terminal import show
from sublens.common.errors import SublensError
from sublens.common.options import Options

if TYPE_CHECKING:
    from sublens.api.session import Session
    from sublens.api.settings import TurnSettings

Vocabulary = Literal["english", "words", "tokens"]


@with_shared_flags
def run(
    options: Options,
    prompt: Annotated[str, Argument(help="The message, or - to read it from standard input.")],
    out: Annotated[
        Path | None, Option(help="Write FILE.json (a session), .html or .csv in place of the ledger.")
    ] = None,
    raw: Raw = False,
    system: System = None,
    max_tokens: Annotated[int | None, Option(min=0, help="0 only reads. Default: 220, after any reasoning.")] = None,
    temperature: Annotated[float, Option(min=0, help="0 is greedy.")] = 0.8,
    top_p: float = 0.95,
    seed: Annotated[int | None, Option(help="Default: a random one, which is reported.")] = None,
    thinking: Annotated[bool, Option("--thinking", help="Use the model's thinking mode, if it has one.")] = False,
    watch: Watch = None,
    vocabulary: Annotated[Vocabulary, Option(help="Which tokens count as words.")] = "english",
    words: Annotated[int, Option(min=0, max=14, help="Words on each line of the ledger.")] = 4,
    template: Annotated[bool, Option("--template", help="List the tokens before the message too.")] = False,
    grid: Annotated[bool, Option("--grid", help="Record each layer's top ten in --out.")] = False,
    terrain: Annotated[bool, Option("--terrain", help="Add the model's map of words to --out.")] = False,
    swap: Annotated[list[str] | None, Option(metavar="WORD:WORD", help="Rerun with one word for another.")] = None,
    steer: Annotated[list[str] | None, Option(metavar="WORD", help="Rerun with this word added.")] = None,
    ablate: Annotated[list[str] | None, Option(metavar="WORD", help="Rerun with this word taken out.")] = None,
    strength: Annotated[float | None, Option(help="The edits' strength. Default: each kind's own.")] = None,
    edit_layers: Annotated[str | None, Option(help="Such as 12-28 or 20,24. Default: the workspace band.")] = None,
    from_pos: Annotated[int | None, Option(help="The first position to edit. Default: 1.")] = None,
    to_pos: Annotated[int | None, Option(help="The last position to edit. Default: no end.")] = None,
    both_ways: Annotated[bool, Option("--both-ways", help="Also turn a swap's second word into its first.")] = False,
    interventions: Annotated[str | None, Option(help="More edits as JSON, each with its own scope.")] = None,
    answer: Annotated[
        list[str] | None, Option(metavar="WORD", help="An answer that the verdict is to be about.")
    ] = None,
    controls: Controls = 5,
    sweep: Annotated[bool, Option("--sweep", help="Map where the edits matter to the (first) answer.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Run one turn, and print its ledger or write its session."""
    from sublens.analysis.batch.prompts import edits_in, words_in
    from sublens.api.model import start_model
    from sublens.api.settings import request_for
    from sublens.cli import ledger
    from sublens.protocol.checks import checked, checked_words
    from sublens.protocol.exporting import check_destination, check_replaceable
    from sublens.protocol.places import layers_in
    from sublens.protocol.questions import AskEffect

    scope = {"strength": strength, "layers": layers_in(edit_layers), "from_pos": from_pos, "to_pos": to_pos}
    edits = edits_in(
        {"swap": swap, "steer": steer, "ablate": ablate, "interventions": interventions},
        scope | {"both_ways": both_ways or None},
    )
    if both_ways and not swap:
        raise SublensError("--both-ways needs --swap.")
    if not (swap or steer or ablate) and any(value is not None for value in scope.values()):
        raise SublensError("--strength, --edit-layers, --from-pos and --to-pos need --swap, --steer or --ablate.")
    if not edits and (answer or sweep):
        raise SublensError("--answer and --sweep measure an edit. Add --swap, --steer or --ablate.")
    if sweep and not (answer or controls):
        raise SublensError("With --controls 0, --sweep needs an --answer.")
    if out:
        check_destination(
            out, inputs=[*loaded_files(options), *([("standard input", sys.stdin)] if prompt == "-" else [])]
        )
        if not overwrite:
            check_replaceable(out)
    elif grid or terrain:
        raise SublensError("--grid and --terrain add to a session. Name its file with --out.")
    text = _standard_input() if prompt == "-" else prompt
    settings: TurnSettings = {
        "max_tokens": max_tokens,
        "temperature": temperature,
        "top_p": top_p,
        "seed": seed,
        "thinking": thinking,
        "system": system,
        "watch": [word for given in watch or [] for word in words_in(given)],
        "vocabulary": vocabulary,
        "grid": grid,
    }
    # All that can be refused is refused before the wait that would precede it.
    clean_request = request_for(text, settings, raw=raw, parent=None)
    edited_request = request_for(text, {**settings, "edits": edits}, raw=raw, parent=None)
    checked(AskEffect, turn="", controls=controls or 1)
    answers = checked_words("answers", answer or [])
    model = start_model(options, build=False)
    next(model.engine.stream(edited_request))  # A turn's first event comes before any work.

    session = model.session()
    try:
        clean = session.run(clean_request)
        edited = clean.rerun(edits=edits) if edits else None
        show(ledger.heading(clean.recorded))
        if not out:
            ledger.report_ledger(edited or clean, words, with_template=template)
        if settings["watch"]:
            ledger.report_watched(clean, "Clean" if edited else None)
            if edited:
                ledger.report_watched(edited, "Edited")
        if edited:
            ledger.report_edit(clean, edited, answers, controls, sweep=sweep)
        elif max_tokens != 0:
            show("\n" + ledger.reply(clean.recorded, "Reply"))
        if terrain:
            session.add_terrain()
    finally:  # Also after Ctrl+C or a failure, so that what was computed is kept.
        if out and session.turns:
            _save(session, out, overwrite)


def _save(session: "Session", out: Path, overwrite: bool) -> None:
    """Saves the session, under another name if something has happened to `out` since it was checked."""
    from sublens.protocol.exporting import check_replaceable, export_elsewhere

    try:
        if not overwrite:
            check_replaceable(out)
        session.save(out, overwrite=True)
    except SublensError as refusal:
        raise SublensError(f"The result is in {export_elsewhere(session.events, out)}, because {refusal}") from None
    show(f"Wrote {out}")


def _standard_input() -> str:
    try:
        return re.sub(r"\r?\n\Z", "", sys.stdin.buffer.read().decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise SublensError(f"Standard input is not UTF-8, at byte {error.start}.") from None
