"""Answers questions about one turn as pandas tables. pandas is imported only when a table is made."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Unpack

from sublens.api.questions import Questions, View
from sublens.api.settings import (
    Concept,
    Concepts,
    Place,
    edit_list,
    one_concept,
    word_list,
)
from sublens.common.errors import SublensError
from sublens.protocol import tables
from sublens.protocol.answers import Part
from sublens.protocol.comparison import WordShift, pair_of, parting, word_shifts
from sublens.protocol.concepts import name_of
from sublens.protocol.events import Frame
from sublens.protocol.highlights import Highlight, unspoken_in
from sublens.protocol.peaks import Peak
from sublens.protocol.reasoning import THINK
from sublens.protocol.record import Intervention, LensName, VocabularyName
from sublens.protocol.turns import RecordedTurn
from sublens.protocol.why import WHY, cause_rows
from sublens.protocol.wording import describe_split, describe_tracked

if TYPE_CHECKING:
    from pandas import DataFrame


_OPENING = r"""[\s"'“‘«„`*_(]*"""  # Markdown's emphasis is among these.
_MEASURES = {"p", "best_p", "logit_best_p", "score"}  # These stay numbers even if all of them are missing.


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
        if start := self.recorded.user.reply_start:
            return start - 1
        return max((frame.pos or 0 for frame in self.frames if frame.phase == "reading"), default=None)

    @property
    def edits(self) -> list[Intervention]:
        """Returns the edits that are in force, with every default filled in."""
        return self.recorded.edits

    @property
    def notes(self) -> list[str]:
        """Returns a sentence on each thing that could not be read, or that limits this turn's edits."""
        return self.recorded.user.notes or []

    @property
    def parts_at(self) -> int | None:
        """Returns the first position at which this reply differs from the one that the first edit was made on."""
        return parting(*self._pair())

    def says(self, *answers: str | Iterable[str]) -> bool:
        """Says whether the reply, after any prefill, opens with one of these words or phrases.

        Letter case is ignored, and so are the spaces and quotation marks before it. "12" does not open with "1".
        """
        settings = self.recorded.user.settings
        prefill = (settings.prefill if settings else None) or ""
        own = self.reply.strip().removeprefix(prefill.rpartition(THINK[1])[2].strip())
        wanted = filter(None, (answer.strip().casefold() for answer in word_list(answers)))
        return any(re.match(rf"{_OPENING}{re.escape(answer)}(?!\w)", own.casefold()) for answer in wanted)

    def tokens(self) -> "DataFrame":
        """Returns a row for each position, with its role and message, and how likely the model found its own tokens."""
        more = ("role", "message", "logprob")
        rows = (tables.place_of(frame) | frame.model_dump(include=set(more)) for frame in self.frames)
        return data_frame(rows, [*tables.PLACE, *more])

    def unspoken(self) -> "DataFrame":
        """Returns the words that stand out from the lens's background and that the text never has, most telling first.

        They are ordered by `weight`, which grows with a word's score and probability at each position that has it.
        `pos` and `layer` are where it is most telling, and `score` and `p` are its reading there.
        """
        self.questions.read(None, {}, with_grid=False)
        return data_frame(map(Highlight._asdict, unspoken_in(self.recorded)), Highlight._fields)

    def thoughts(self, *, vocabulary: VocabularyName | None = None, **view: Unpack[View]) -> "DataFrame":
        """Returns each position's strongest words, with a row for each layer that has the word in its top eight."""
        _, readings = self.questions.read(vocabulary, view, with_grid=False)
        rows = (self._place(step) | row for step, found in readings.items() for row in tables.thought_rows(found))
        return data_frame(rows, [*tables.PLACE, "word", "layer", "p", "score", "background"])

    def grid(self, *, vocabulary: VocabularyName | None = None, **view: Unpack[View]) -> "DataFrame":
        """Returns the top ten at each position and layer. The `kind` "next" marks the model's own next token."""
        layers, readings = self.questions.read(vocabulary, view, with_grid=True)
        last = self.recorded.hello.n_layers - 1
        rows = (
            self._place(step) | row for step, found in readings.items() for row in tables.grid_rows(found, layers, last)
        )
        return data_frame(rows, [*tables.PLACE, "kind", "layer", "order", "word", "p"])

    def watch(self, *words: Concepts, **view: Unpack[View]) -> "DataFrame":
        """Returns each concept's exact score, rank and probability at every position and layer.

        A concept is a word, a phrase, or a mapping from a name to a list of those. A phrase has no probability, and a
        set's `member` is its best-ranked one. With no concepts, this gives those that were already watched.
        """
        layers, tracks = self.questions.watch(word_list(words), view)
        spellings = self.recorded.spellings()
        place = cache(self._place)
        rows = (
            place(step) | row
            for word, by_step in tracks.items()
            for step, track in by_step.items()
            for row in tables.track_rows(spellings[word], track, layers)
        )
        return data_frame(rows, [*tables.PLACE, "word", "layer", "p", "rank", "tracked", "score", "member"])

    def peaks(self, *words: Concepts, **view: Unpack[View]) -> "DataFrame":
        """Returns each concept's best rank, probability and score, where they are, and where it ignites.

        Unless `at` or `from_pos` says otherwise, the system prompt and whatever else precedes the message are left out.
        """
        if view.get("from_pos") is None and view.get("at") is None and self.frames:
            view["from_pos"] = self.frames[self.recorded.message_start].pos
        layers, tracks = self.questions.watch(word_list(words), view)
        spellings, tokens, steps = self.recorded.spellings(), self.recorded.tokens(), self.recorded.steps()
        rows = []
        for word, by_step in tracks.items():
            peak, spelling = self.recorded.peak(layers, by_step), spellings[word]
            best = tables.track_rows(spelling, by_step[steps[peak.best_pos]], layers)[layers.index(peak.best_layer)]
            about = {"lens": view.get("lens", "main"), "best_token": tokens[peak.best_pos]}
            rows.append(best | about | peak._asdict() | {"note": describe_split(spelling)})
        return data_frame(rows, ["word", "lens", *Peak._fields, "best_token", "tracked", "note", "member"])

    def decompose(self, pos: Place, layer: int, k: int = 10, *, lens: LensName = "main") -> "DataFrame":
        """Returns up to `k` distinct words whose directions add up to as much of the state at one cell as they can.

        `explained` is the share of the state's squared length that they explain together, and `random` is that of as
        many directions from a random dictionary.
        """
        found = self.questions.decompose(pos, layer, k, lens)
        return parts_table(found.parts, found.explained, found.random)

    def complete(self, word: str, pos: Place, layer: int, *, lens: LensName = "main") -> "DataFrame":
        """Returns the whole words and phrases that a fragment or a first word at one cell may stand for, best first."""
        candidates = self.questions.complete(word, pos, layer, lens).candidates
        return data_frame(({"word": one.text, **one.model_dump()} for one in candidates), ["word", "score", "rank"])

    def compare(self) -> "DataFrame":
        """Returns each word's change against the run that the first edit was made on, up to where the replies part.

        `listed` marks the words that the page and `sublens run` show as gained or lost.
        """
        return data_frame(map(WordShift._asdict, word_shifts(*self._pair())), WordShift._fields)

    def effect(self, *answers: Concepts, pos: Place | None = None, controls: int | None = None) -> "DataFrame":
        """Returns each answer's probability after `pos`: clean, edited, and under `controls` (5) random edits.

        The likeliest token of each run gets a row too. Every row has the same verdict, which is about the answers that
        were asked for, or with none about those tokens. By default `pos` is where the edits first matter.
        """
        effect = self.questions.effect(word_list(answers), pos, controls)
        rows = [
            {
                "answer": name_of(answer.spelling.word),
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
        answer: Concept,
        *,
        edits: Intervention | Sequence[Intervention] | None = None,
        pos: Place | None = None,
        from_pos: Place | None = None,
        width: int | None = None,
    ) -> "DataFrame":
        """Returns the answer's probability after `pos`, with the edits confined to each position and band of layers."""
        sweep = self.questions.sweep(
            one_concept(answer), interventions=edit_list(edits), pos=pos, from_pos=from_pos, width=width
        )
        return data_frame(tables.sweep_rows(self.recorded, sweep), tables.SWEEP)

    def why(self, pos: Place | None = None, *, removals: int | None = None) -> "DataFrame":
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


def parts_table(parts: list[Part], explained: float, random: float) -> "DataFrame":
    rows = (part.model_dump() | {"explained": explained, "random": random} for part in parts)
    return data_frame(rows, [*Part.model_fields, "explained", "random"])


def data_frame(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> "DataFrame":
    """Makes a table of the rows. A column of whole numbers stays one where some are missing."""
    import pandas

    listed = list(rows)
    data: dict[str, object] = {}
    for name in columns:
        values = [row.get(name) for row in listed]
        has_gaps = {type(value) for value in values} == {int, type(None)}
        dtype = "Int64" if has_gaps else float if name in _MEASURES else None
        data[name] = pandas.Series(values, dtype=dtype) if dtype else values
    return pandas.DataFrame(data)


def records_of(table: "DataFrame") -> list[dict[str, Any]]:
    """Returns the table's rows as plain values, with None for those that are missing."""
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    return [
        {str(name): cell.tolist() if hasattr(cell, "tolist") else cell for name, cell in row.items()} for row in rows
    ]
