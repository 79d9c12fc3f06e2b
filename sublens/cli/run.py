"""Defines `sublens run`, which runs one turn without a browser."""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, cast

from typer import Argument, Option

from sublens.cli.options import PLACES, Controls, Overwrite, Raw, System, Watch, loaded_files, with_shared_flags
from sublens.cli.terminal import show
from sublens.common.errors import SublensError
from sublens.common.options import Options

if TYPE_CHECKING:
    from sublens.api.session import Session
    from sublens.api.settings import Scope, TurnSettings
    from sublens.protocol.requests import Chat
    from sublens.protocol.transcripts import Conversation

Vocabulary = Literal["english", "words", "tokens"]


@with_shared_flags
def run(
    options: Options,
    prompt: Annotated[
        str, Argument(help="The message, a .json or .jsonl file of conversations, or - for standard input.")
    ],
    out: Annotated[
        Path | None, Option(help="Write FILE.json (a session), .html or .csv in place of the ledger.")
    ] = None,
    line: Annotated[int | None, Option(min=1, help="Which conversation of the file to read.")] = None,
    raw: Raw = False,
    system: System = None,
    prefill: Annotated[str | None, Option(help="The start of the reply, which the model goes on from.")] = None,
    max_tokens: Annotated[
        int | None,
        Option(min=0, help="The most tokens in the reply, where 0 only reads. Default: 220, after any reasoning."),
    ] = None,
    temperature: Annotated[float, Option(min=0, help="How freely to sample, where 0 is greedy.")] = 0.8,
    top_p: Annotated[float, Option(help="Sample among the likeliest tokens that add up to this probability.")] = 0.95,
    seed: Annotated[int | None, Option(help="The seed for sampling. Default: a random one, which is reported.")] = None,
    thinking: Annotated[bool, Option("--thinking", help="Use the model's thinking mode, if it has one.")] = False,
    watch: Watch = None,
    vocabulary: Annotated[Vocabulary, Option(help="Which tokens count as words.")] = "english",
    words: Annotated[int, Option(min=0, max=14, help="Words on each line of the ledger.")] = 4,
    template: Annotated[bool, Option("--template", help="List the tokens before the message too.")] = False,
    grid: Annotated[bool, Option("--grid", help="Record each layer's top ten in --out.")] = False,
    terrain: Annotated[bool, Option("--terrain", help="Add the model's map of words to --out.")] = False,
    why: Annotated[bool, Option("--why", help="Say which words caused the reply's first token.")] = False,
    why_after: Annotated[
        str | None,
        Option(metavar="PLACE", help="Explain the token after this place, such as 41 or 'reply > it is'."),
    ] = None,
    swap: Annotated[
        list[str] | None, Option(metavar="WORD:WORD", help="Rerun with one concept in place of another.")
    ] = None,
    steer: Annotated[list[str] | None, Option(metavar="WORD", help="Rerun with this concept added.")] = None,
    ablate: Annotated[list[str] | None, Option(metavar="WORD", help="Rerun with this concept taken out.")] = None,
    ablate_top: Annotated[
        int | None, Option(metavar="K", help="Rerun without the K strongest lens directions at each token and layer.")
    ] = None,
    strength: Annotated[float | None, Option(help="The edits' strength. Default: each kind's own.")] = None,
    edit_layers: Annotated[
        str | None, Option(help="The layers to edit, such as 12-28 or 20,24. Default: the workspace band.")
    ] = None,
    edit_at: Annotated[str | None, Option(metavar="PLACE", help=f"Where to edit: {PLACES}")] = None,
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
    """Run one turn or read a written conversation, and print its ledger or write its session."""
    from sublens.analysis.batch.prompts import edits_in, words_in
    from sublens.api.model import start_model
    from sublens.api.settings import ablate as ablation
    from sublens.cli import ledger
    from sublens.cli.why import report_why
    from sublens.protocol.checks import checked, checked_words
    from sublens.protocol.exporting import check_destination, check_replaceable
    from sublens.protocol.places import layers_in
    from sublens.protocol.questions import AskEffect

    scope = {
        "strength": strength,
        "layers": layers_in(edit_layers),
        "at": edit_at,
        "from_pos": from_pos,
        "to_pos": to_pos,
    }
    edits = edits_in(
        {"swap": swap, "steer": steer, "ablate": ablate, "interventions": interventions},
        scope | {"both_ways": both_ways or None},
    )
    if ablate_top is not None:
        edits.append(ablation(top=ablate_top, **cast("Scope", scope)))
    if both_ways and not swap:
        raise SublensError("--both-ways needs --swap.")
    if not (swap or steer or ablate or ablate_top) and any(value is not None for value in scope.values()):
        raise SublensError(
            "--strength, --edit-layers, --edit-at, --from-pos and --to-pos need --swap, --steer or --ablate."
        )
    if not edits and (answer or sweep):
        raise SublensError("--answer and --sweep measure an edit. Add --swap, --steer or --ablate.")
    if sweep and not (answer or controls):
        raise SublensError("With --controls 0, --sweep needs an --answer.")
    if raw and line:
        raise SublensError("--line chooses a conversation, and --raw reads plain text. Leave one out.")
    file = None if raw else _conversation_file(prompt, line)
    if out:
        inputs = [*loaded_files(options), *([("the conversations' file", file)] if file else [])]
        check_destination(out, inputs=[*inputs, *([("standard input", sys.stdin)] if prompt == "-" else [])])
        if not overwrite:
            check_replaceable(out)
    elif grid or terrain:
        raise SublensError("--grid and --terrain add to a session. Name its file with --out.")
    source = _source(prompt, file, line)
    settings: TurnSettings = {
        "max_tokens": max_tokens,
        "temperature": temperature,
        "top_p": top_p,
        "seed": seed,
        "thinking": thinking,
        "prefill": prefill,
        "watch": [word for given in watch or [] for word in words_in(given)],
        "vocabulary": vocabulary,
        "grid": grid,
    }
    if system is not None:
        settings["system"] = system
    # All that can be refused is refused before the wait that would precede it.
    clean_request = _request(source, settings, raw)
    edited_request = _request(source, {**settings, "edits": edits}, raw)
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
        ledger.report_unspoken(edited or clean)
        if settings["watch"]:
            ledger.report_watched(clean, "Clean" if edited else None)
            if edited:
                ledger.report_watched(edited, "Edited")
        if edited:
            ledger.report_edit(clean, edited, answers, controls, sweep=sweep)
        elif prefill or (max_tokens != 0 and clean_request.written != "read"):
            show("\n" + ledger.reply(clean.recorded, "Reply"))
        if why or why_after:
            report_why(edited or clean, why_after)
        if terrain:
            session.add_terrain()
    finally:  # Also after Ctrl+C or a failure, so that what was computed is kept.
        if out and session.turns:
            _save(session, out, overwrite)


def _conversation_file(prompt: str, line: int | None) -> Path | None:
    """Returns the file that the argument names, or None if it is a message. A message may end in a file's name."""
    from sublens.protocol.transcript_files import SUFFIXES

    if prompt == "-" or not (line or prompt.lower().endswith(SUFFIXES)):
        return None
    path = Path(os.path.expanduser(prompt))  # noqa: PTH111 - an unknown user is no error
    if os.path.exists(path):  # noqa: PTH110 - any length
        return path
    if line or (len(prompt.split()) == 1 and "://" not in prompt):
        raise SublensError(f"There is no file {prompt[:200]}. To send that as a message, pipe it to `sublens run -`.")
    return None


def _source(prompt: str, file: Path | None, line: int | None) -> "str | Conversation":
    from sublens.protocol.transcript_files import conversation_in, read_conversation

    if file:
        return read_conversation(file, line)
    text = _standard_input() if prompt == "-" else prompt
    return conversation_in(text, line, "Standard input") if line else text


def _request(source: "str | Conversation", settings: "TurnSettings", raw: bool) -> "Chat":
    from sublens.api.settings import request_for, request_to_read

    if isinstance(source, str):
        return request_for(source, settings, raw=raw, parent=None)
    return request_to_read(source, settings)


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
