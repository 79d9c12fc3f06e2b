"""Answers questions about one turn as pandas tables. pandas is imported only when a table is made."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from sublens.api.questions import Questions, View
from sublens.api.settings import (
    edit_list,
    word_list,
)
from sublens.common.errors import SublensError
from sublens.protocol import tables
from sublens.protocol.comparison import WordShift, pair_of, parting, word_shifts
from sublens.protocol.events import Frame
from sublens.protocol.peaks import Peak
from sublens.protocol.record import Intervention, VocabularyName
from sublens.protocol.turns import RecordedTurn
from sublens.protocol.why import WHY, cause_rows
from sublens.protocol.wording import describe_split, describe_tracked

if TYPE_CHECKING:
    from pandas import DataFrame


class TurnTables:
    """Gives what a turn recorded, and answers questions about it as tables. `Turn` adds what runs new turns."""

    def __init__(self, recorded: RecordedTurn, questions: Questions) -> None:
        self.recorded = recorded
        self.questions = questions
        """Answers the same questions with events in place of tables."""

    @property
    def text(self) -> str:
        return self.recorded.user.text

    @property
    def reply(self) -> str:
        """Returns the model's answer, without its reasoning. It is empty if the turn ended while reasoning."""
        return self.recorded.reply

    @property
    def reasoning(self) -> str:
        """Returns what the model wrote to itself before its answer, if anything."""
        return self.recorded.reasoning

    @property
    def frames(self) -> list[Frame]:
        return self.recorded.frames

    @property
    def prompt_end(self) -> int | None:
        """Returns the last position that was read, whose next token opens the reply."""
        return max((frame.pos or 0 for frame in self.frames if frame.phase == "reading"), default=None)

    @property
    def edits(self) -> list[Intervention]:
        """Returns the edits that are in force, with every default filled in."""
        return self.recorded.edits

    @property
    def notes(self) -> list[str]:
        """Returns a sentence on each thing that limits this turn's edits."""
        return self.recorded.user.notes or []

    @property
    def parts_at(self) -> int | None:
        """Returns the first position at which this reply differs from the one that the first edit was made on."""
        return parting(*self._pair())

    def tokens(self) -> "DataFrame":
        """Returns a row for each position."""
        return data_frame(map(tables.place_of, self.frames), tables.PLACE)

    def thoughts(self, *, vocabulary: VocabularyName | None = None, **view: Unpack[View]) -> "DataFrame":
        """Returns each position's strongest words, with a row for each layer that has the word in its top eight."""
        _, readings = self.questions.read(vocabulary, view, with_grid=False)
        rows = (self._place(step) | row for step, found in readings.items() for row in tables.thought_rows(found))
        return data_frame(rows, [*tables.PLACE, "word", "layer", "p"])

    def grid(self, *, vocabulary: VocabularyName | None = None, **view: Unpack[View]) -> "DataFrame":
        """Returns the top ten at each position and layer. The `kind` "next" marks the model's own next token."""
        layers, readings = self.questions.read(vocabulary, view, with_grid=True)
        last = self.recorded.hello.n_layers - 1
        rows = (
            self._place(step) | row for step, found in readings.items() for row in tables.grid_rows(found, layers, last)
        )
        return data_frame(rows, [*tables.PLACE, "kind", "layer", "order", "word", "p"])

    def watch(self, *words: str | Iterable[str], **view: Unpack[View]) -> "DataFrame":
        """Returns each word's exact probability and rank at every position and layer.

        With no words, it gives those that were already watched.
        """
        layers, tracks = self.questions.watch(word_list(words), view)
        spellings = self.recorded.spellings()
        rows = (
            self._place(step) | row | {"tracked": describe_tracked(spellings[word])}
            for word, by_step in tracks.items()
            for step, track in by_step.items()
            for row in tables.track_rows(word, track, layers)
        )
        return data_frame(rows, [*tables.PLACE, "word", "layer", "p", "rank", "tracked"])

    def peaks(self, *words: str | Iterable[str], **view: Unpack[View]) -> "DataFrame":
        """Returns each word's best rank and probability, where they are, and where it ignites.

        Unless `from_pos` says otherwise, the system prompt and whatever else precedes the message are left out.
        """
        if view.get("from_pos") is None and self.frames:
            view["from_pos"] = self.frames[self.recorded.message_start].pos
        layers, tracks = self.questions.watch(word_list(words), view)
        spellings = self.recorded.spellings()
        tokens = self.recorded.tokens()
        rows = []
        for word, by_step in tracks.items():
            peak = self.recorded.peak(layers, by_step)
            row = {"word": word, "lens": view.get("lens", "main"), "best_token": tokens[peak.best_pos]}
            spelling = spellings[word]
            rows.append(
                row | peak._asdict() | {"tracked": describe_tracked(spelling), "note": describe_split(spelling)}
            )
        return data_frame(rows, ["word", "lens", *Peak._fields, "best_token", "tracked", "note"])

    def compare(self) -> "DataFrame":
        """Returns each word's change against the run that the first edit was made on, up to where the replies part.

        `listed` marks the words that the page and `sublens run` show as gained or lost.
        """
        return data_frame(map(WordShift._asdict, word_shifts(*self._pair())), WordShift._fields)

    def effect(self, *answers: str | Iterable[str], pos: int | None = None, controls: int | None = None) -> "DataFrame":
        """Returns each answer's probability after `pos`: clean, edited, and under `controls` (5) random edits.

        The likeliest token of each run gets a row too. Every row has the same verdict, which is about the answers that
        were asked for, or with none about those tokens. By default `pos` is where the edits first matter.
        """
        effect = self.questions.effect(word_list(answers), pos, controls)
        rows = [
            {
                "answer": answer.spelling.word,
                "clean": answer.clean,
                "edited": answer.edited,
                "control_mean": sum(answer.controls) / len(answer.controls),
                "control_min": min(answer.controls),
                "control_max": max(answer.controls),
                "verdict": effect.verdict,
                "pos": effect.pos,
                "loss_clean": effect.damage.clean,
                "loss_edited": effect.damage.edited,
                "tracked": describe_tracked(answer.spelling),
                "message": effect.message,
            }
            for answer in effect.answers
        ]
        return data_frame(rows, list(rows[0]))

    def sweep(
        self,
        answer: str,
        *,
        edits: Intervention | Sequence[Intervention] | None = None,
        pos: int | None = None,
        from_pos: int | None = None,
        width: int | None = None,
    ) -> "DataFrame":
        """Returns the answer's probability after `pos`, with the edits confined to each position and band of layers."""
        sweep = self.questions.sweep(answer, interventions=edit_list(edits), pos=pos, from_pos=from_pos, width=width)
        return data_frame(tables.sweep_rows(self.recorded, sweep), tables.SWEEP)

    def why(self, pos: int | None = None, *, removals: int | None = None) -> "DataFrame":
        """Returns the words behind the token after `pos`, which by default is the reply's first, most helpful first.

        `estimate` is what a gradient says that removing the word would cost, in nats of the token's log-odds. Some
        words (`removals`, 5) are really removed, and have `measured`. `attrs["notes"]` says what was left out.
        """
        why = self.questions.why(pos, removals)
        table = data_frame(cause_rows(why), WHY).astype(dict.fromkeys(("measured", "random_min", "random_max"), float))
        table.attrs = {"pos": why.pos, "token": why.token, "p": why.p, "notes": why.notes or []}
        return table

    def _pair(self) -> tuple[RecordedTurn, RecordedTurn]:
        if pair := pair_of(self.recorded):
            return pair
        raise SublensError("This turn reruns no other. Compare the one that swap, steer or ablate returns.")

    def _place(self, step: int) -> tables.Row:
        return tables.place_of(self.frames[step])


def data_frame(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> "DataFrame":
    """Makes a table of the rows. A column of whole numbers stays one where some are missing."""
    import pandas

    listed = list(rows)
    data: dict[str, object] = {}
    for name in columns:
        values = [row.get(name) for row in listed]
        has_gaps = {type(value) for value in values} == {int, type(None)}
        data[name] = pandas.Series(values, dtype="Int64") if has_gaps else values
    return pandas.DataFrame(data)


def records_of(table: "DataFrame") -> list[dict[str, Any]]:
    """Returns the table's rows as plain values, with None for those that are missing."""
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    return [
        {str(name): cell.tolist() if hasattr(cell, "tolist") else cell for name, cell in row.items()} for row in rows
    ]
