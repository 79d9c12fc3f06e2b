"""Turns a session into long tables, and writes them as CSV. Turns count from 1 and frames from 0, as in the page."""

import csv
import io
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, repeat
from typing import Literal, NamedTuple, TypeVar

from sublens.protocol.answers import Effect, Reading, ReadRow, Sweep, Watched
from sublens.protocol.concepts import name_of
from sublens.protocol.events import Frame
from sublens.protocol.highlights import is_background
from sublens.protocol.record import Record, Spelling, Top, Track
from sublens.protocol.turns import RecordedTurn, Recording, token_of
from sublens.protocol.why import WHY, cause_rows
from sublens.protocol.wording import describe_edits, describe_tracked

Cell = str | int | float | None
Row = dict[str, Cell]
TableName = Literal["readings", "effects", "sweeps", "whys", "turns"]

_ROWS_AT_ONCE = 1000
PLACE = ("phase", "pos", "token", "template")
SWEEP = ("answer", "answer_pos", "pos", "token", "first_layer", "last_layer", "whole", "p", "clean")


Packable = TypeVar("Packable", bound=Record)

_FRAMES_AT_ONCE = 256


def place_of(frame: Frame) -> Row:
    """Returns the cells that say which token a frame belongs to."""
    # The original's recordings have no positions, and do not say which tokens are the template's.
    template = None if frame.pos is None else int(bool(frame.template))
    return dict(zip(PLACE, (frame.phase, frame.pos, token_of(frame), template), strict=True))


def thought_rows(reading: Frame | ReadRow) -> list[Row]:
    """Returns a row for each word and layer. A word's score is recorded only at its likeliest layer."""
    return [
        {
            "word": thought.w,
            "layer": layer,
            "p": p,
            "score": thought.score if layer == thought.layer else None,
            "background": None if thought.score is None else int(is_background(thought)),
        }
        for thought in reading.thoughts
        for layer, p in thought.prof
    ]


def grid_rows(reading: Frame | ReadRow, layers: Sequence[int], last_block: int) -> list[Row]:
    """Returns the top ten of each layer, then those of the model's own next token."""
    tops = [("top", layer, top) for layer, top in zip(layers, reading.cells or [], strict=False)]
    return [
        {"kind": kind, "layer": layer, **row}
        for kind, layer, top in [*tops, ("next", last_block, reading.next or [])]
        for row in _top_rows(top)
    ]


def track_rows(spelling: Spelling, track: Track, layers: Sequence[int]) -> list[Row]:
    shared: Row = {"word": name_of(spelling.word), "tracked": describe_tracked(spelling) or None}
    members = map(spelling.member, track.member) if track.member else repeat(None)
    readings = zip(layers, track.p, track.rank, track.score or repeat(None), members, strict=False)
    return [shared | dict(zip(("layer", "p", "rank", "score", "member"), one, strict=True)) for one in readings]


def sweep_rows(turn: RecordedTurn, sweep: Sweep) -> Iterator[Row]:
    """Yields a row for each position and band, and one marked `whole` for the edits on all their own layers."""
    tokens = turn.tokens()
    edited = [layer for edit in sweep.interventions for layer in edit.layers or []]
    for pos, by_band, whole in zip(sweep.positions, sweep.p, sweep.whole, strict=False):
        bands = [(band, 0, p) for band, p in zip(sweep.bands, by_band, strict=False)]
        for band, is_whole, p in [*bands, (edited, 1, whole)]:
            span = (min(band, default=None), max(band, default=None))
            cells = (name_of(sweep.answer.word), sweep.pos, pos, tokens.get(pos), *span, is_whole, p, sweep.clean)
            yield dict(zip(SWEEP, cells, strict=True))


def _top_rows(top: Top) -> list[Row]:
    return [{"word": word, "p": p, "order": order} for order, (word, p) in enumerate(top, 1)]


def _latest(rows: Iterable[Row], same: Sequence[str]) -> list[Row]:
    """Keeps the last of the rows that agree in these columns, since the answers to two questions may overlap."""
    return list({tuple(map(row.get, same)): row for row in rows}.values())


def _readings(turns: Iterable[RecordedTurn]) -> Iterator[Row]:
    first_frame = 0
    for turn in turns:
        edits = describe_edits(turn.edits)
        found: list[list[Row]] = [[] for _ in turn.frames]
        for step, row in _readings_of(turn):
            found[step].append(row)
        for step, frame in enumerate(turn.frames):
            place = {"turn": turn.number, "frame": first_frame + step, **place_of(frame), "edits": edits}
            rows = _latest(found[step], ("kind", "lens", "vocabulary", "layer", "order", "word", "tracked"))
            yield from (place | row for row in rows or [{}])  # A frame with no words keeps one row.
        first_frame += len(turn.frames)


def _readings_of(turn: RecordedTurn) -> Iterator[tuple[int, Row]]:
    for (lens, vocabulary, layers), readings in turn.readings().items():
        how: Row = {"kind": "thought", "lens": lens, "vocabulary": vocabulary}
        output: Row = {"lens": None, "vocabulary": "tokens"}  # No lens has a part in the model's next token.
        for step, reading in readings.items():
            for row in [*thought_rows(reading), *grid_rows(reading, layers, turn.hello.n_layers - 1)]:
                yield step, how | row | (output if row.get("kind") == "next" else {})
    spellings = turn.spellings()
    for (lens, layers, word), tracks in turn.tracks().items():
        spelling = spellings.get(word) or Spelling(word=word, tracked=[])
        for step, track in tracks.items():
            for row in track_rows(spelling, track, layers):
                yield step, row | {"kind": "watch", "lens": lens}


def _effects(turns: Iterable[RecordedTurn]) -> Iterator[Row]:
    for turn in turns:
        shared: Row = {"turn": turn.number, "edits": describe_edits(turn.edits)}
        rows = (
            shared | row | {"pos": effect.pos, "verdict": effect.verdict, "message": effect.message}
            for effect in turn.effects()
            for row in _runs(effect)
        )
        yield from _latest(rows, ("pos", "run", "control", "kind", "order", "word"))


def _runs(effect: Effect) -> Iterator[Row]:
    runs: list[Row] = [{"run": "clean", "loss": effect.damage.clean}, {"run": "edited", "loss": effect.damage.edited}]
    runs += [{"run": "control", "control": number} for number in range(1, len(effect.controls) + 1)]
    for answer in effect.answers:
        word: Row = {
            "kind": "answer",
            "word": name_of(answer.spelling.word),
            "tracked": describe_tracked(answer.spelling),
        }
        for run, p in zip(runs, [answer.clean, answer.edited, *answer.controls], strict=False):
            yield run | word | {"p": p}
    for run, top in zip(runs, [effect.clean, effect.edited, *effect.controls], strict=True):
        yield from (run | {"kind": "next"} | row for row in _top_rows(top))


def _sweeps(turns: Iterable[RecordedTurn]) -> Iterator[Row]:
    for turn in turns:
        rows = (
            {"turn": turn.number, "edits": describe_edits(edit.as_recorded() for edit in sweep.interventions), **row}
            for sweep in turn.sweeps()
            for row in sweep_rows(turn, sweep)
        )
        yield from _latest(rows, ("edits", "answer", "answer_pos", "pos", "first_layer", "last_layer", "whole"))


def _whys(turns: Iterable[RecordedTurn]) -> Iterator[Row]:
    for turn in turns:
        for why in {why.pos: why for why in turn.whys()}.values():
            cells = (turn.number, describe_edits(turn.edits), why.pos, why.token, why.p)
            shared: Row = dict(zip(_EXPLAINED, cells, strict=True))
            yield from (shared | row | {"said": int(bool(row["said"]))} for row in cause_rows(why))


def _turns(turns: Iterable[RecordedTurn]) -> Iterator[Row]:
    for turn in turns:
        settings = turn.user.settings.model_dump(include=set(_SETTINGS)) if turn.user.settings else {}
        yield {
            "turn": turn.number,
            "follows": turn.parent.number if turn.parent else None,
            "reruns": turn.baseline.number if turn.baseline else None,
            "text": turn.user.text,
            "reply": turn.reply,
            "reasoning": turn.reasoning,
            "reason": turn.done.reason if turn.done else "cancelled",
            "edits": describe_edits(turn.edits),
            **{name: int(value) if isinstance(value, bool) else value for name, value in settings.items()},
            "model": turn.hello.model,
            "lens": turn.hello.lens.source if turn.hello.lens else None,
        }


class Table(NamedTuple):
    """Holds a table's columns, and the function that makes its rows."""

    columns: tuple[str, ...]
    rows: Callable[[Iterable[RecordedTurn]], Iterator[Row]]


_SETTINGS = ("raw", "system", "thinking", "max_tokens", "temperature", "top_p", "seed")
_READING = ("word", "layer", "p", "rank", "order", "kind", "lens", "vocabulary", "tracked", "edits")
_EFFECT = ("pos", "run", "control", "kind", "word", "tracked", "p", "order", "loss", "verdict", "message")
_EXPLAINED = ("turn", "edits", "answer_pos", "answer", "answer_p")
TABLES: dict[TableName, Table] = {
    "readings": Table(("turn", "frame", *PLACE, *_READING, "score", "member", "background"), _readings),
    "effects": Table(("turn", "edits", *_EFFECT), _effects),
    "sweeps": Table(("turn", "edits", *SWEEP), _sweeps),
    "whys": Table((*_EXPLAINED, *WHY), _whys),
    "turns": Table(
        ("turn", "follows", "reruns", "text", "reply", "reason", "edits", *_SETTINGS, "model", "lens", "reasoning"),
        _turns,
    ),
}


def csv_parts(events: Iterable[Record], name: TableName = "readings") -> Iterator[str]:
    """Yields the text of one table as CSV, some rows at a time."""
    session, (columns, rows_of) = PackedSession(events), TABLES[name]
    cells = (map(row.get, columns) for row in rows_of(session.pieces() if name == "readings" else session.turns))
    yield csv_header(columns)
    while text := csv_text(islice(cells, _ROWS_AT_ONCE)):
        yield text


def csv_header(columns: Iterable[str]) -> str:
    return "\ufeff" + csv_text([columns])  # Without the mark, Excel reads UTF-8 in the local code page.


def csv_text(rows: Iterable[Iterable[Cell]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(as_text, row) for row in rows)
    return text.getvalue()


def as_text(cell: Cell) -> Cell:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and (cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))):
        return f"'{cell}"
    return cell


class PackedSession:
    """Holds a long session in little memory, by keeping its readings compressed until they are needed."""

    def __init__(self, events: Iterable[Record]) -> None:
        self._packed: dict[int, bytes] = {}
        self._positions: dict[int, set[int]] = {}
        self.turns = Recording(map(self._pack, events)).turns
        """These are the turns with their tokens, effects and sweeps, but with no readings."""

    def pieces(self) -> Iterator[RecordedTurn]:
        """Yields each turn with all its readings, a long one as several turns that each have some of its frames."""
        for turn in self.turns:
            for start in range(0, len(turn.frames), _FRAMES_AT_ONCE):
                frames = turn.frames[start : start + _FRAMES_AT_ONCE]
                positions = {frame.pos for frame in frames}
                answers = [answer for answer in turn.answers if self._positions.get(id(answer), set()) & positions]
                yield replace(turn, frames=[*map(self._unpack, frames)], answers=[*map(self._unpack, answers)])

    def _pack(self, event: Record) -> Record:
        """Returns the event without its readings. The whole one is kept under the identity of what is returned."""
        bare: Record
        if isinstance(event, Frame):
            bare = event.model_copy(update={"thoughts": [], "watch": None, "cells": None, "next": None})
        elif isinstance(event, Reading | Watched):
            bare = event.model_copy(update={"rows": []})
            self._positions[id(bare)] = {row.pos for row in event.rows}
        else:
            return event
        self._packed[id(bare)] = zlib.compress(event.to_json().encode(), level=1)
        return bare

    def _unpack(self, bare: Packable) -> Packable:
        return type(bare).model_validate_json(zlib.decompress(self._packed[id(bare)]))
