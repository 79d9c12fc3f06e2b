"""Gathers a session's events by turn, with the answers about each, and works out which turn follows which."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import repeat

from sublens.protocol.answers import Answer, Effect, Reading, ReadRow, Sweep, Watched
from sublens.protocol.events import Done, Error, Frame, Hello, Message, User, Written
from sublens.protocol.peaks import CellReading, Peak, peak_of
from sublens.protocol.reasoning import Kind, text_of
from sublens.protocol.record import Intervention, LensName, Record, Spelling, Track, VocabularyName
from sublens.protocol.requests import Chat
from sublens.protocol.terrain import Terrain
from sublens.protocol.why import Why

Layers = tuple[int, ...]

_REMEMBERED_TURNS = 1000


@dataclass(eq=False)
class RecordedTurn:
    """Holds one turn's events.

    A *step* counts its frames from 0, which is needed because Subtext's recordings have no positions.
    """

    hello: Hello
    user: User
    number: int
    """Turns count from 1, as in the page."""
    parent: "RecordedTurn | None"
    baseline: "RecordedTurn | None"
    """The turn that this one reruns with other edits."""
    frames: list[Frame] = field(default_factory=list)
    error: Error | None = None
    done: Done | None = None
    answers: list[Answer] = field(default_factory=list)
    others: list[Record] = field(default_factory=list)
    """Whatever else followed it, such as a later release's events, kept so that saving loses nothing."""

    @property
    def output(self) -> str:
        """Returns everything that the model wrote, with any reasoning and its markers."""
        return self.done.text if self.done else "".join(frame.out or "" for frame in self.frames)

    @property
    def reply(self) -> str:
        """Returns the model's answer. It is empty if the turn ended while the model was reasoning."""
        answer = self._part_of_output("answer")
        return (self.done.answer or "") if self.done and self.done.stop else answer

    @property
    def reasoning(self) -> str:
        return self._part_of_output("reasoning")

    @property
    def edits(self) -> list[Intervention]:
        return [edit.as_recorded() for edit in (self.user.settings and self.user.settings.interventions) or []]

    @property
    def vocabulary(self) -> VocabularyName:
        return (self.user.settings and self.user.settings.vocabulary) or "english"

    @property
    def message_start(self) -> int:
        """Returns the step at which the messages' own text begins, after any system prompt."""
        own = (step for step, frame in enumerate(self.frames) if not frame.template and frame.role != "system")
        return next(own, 0)

    @property
    def written(self) -> Written | None:
        """Says whether the turn read a written conversation whole, replied to one, or neither."""
        return self.user.settings.written if self.user.settings else None

    def add_answer(self, answer: Answer) -> None:
        """Records an answer. A sweep and a why come in stages, and only the last of those is kept."""
        last = self.answers[-1] if self.answers else None
        if isinstance(answer, Sweep) and isinstance(last, Sweep) and _continues(answer, last):
            self.answers.pop()
        if isinstance(answer, Why) and isinstance(last, Why) and answer.pos == last.pos:
            self.answers.pop()
        self.answers.append(answer)

    def events(self) -> list[Record]:
        """Returns the turn as a file holds it. A turn that was broken off is closed as cancelled."""
        done = self.done or Done(text=self.output, reason="cancelled")
        return [self.user, *self.frames, *filter(None, [self.error]), done, *self.answers, *self.others]

    def steps(self) -> dict[int | None, int]:
        """Maps each position to its step."""
        return {frame.pos: step for step, frame in enumerate(self.frames)}

    def tokens(self) -> dict[int | None, str]:
        """Maps each position to its text."""
        return {frame.pos: token_of(frame) for frame in self.frames}

    def readings(self) -> dict[tuple[LensName, VocabularyName, Layers], dict[int, Frame | ReadRow]]:
        """Returns the readings by step, for each lens, vocabulary and set of layers, the live frames' included."""
        live = [] if self.user.settings and self.user.settings.readout is False else self.frames
        found: dict[tuple[LensName, VocabularyName, Layers], dict[int, Frame | ReadRow]] = {
            ("main", self.vocabulary, tuple(self.hello.layers)): dict(enumerate(live))
        }
        steps = self.steps()
        for answer in self.answers:
            if isinstance(answer, Reading):
                rows = found.setdefault((answer.lens, answer.vocabulary, tuple(answer.layers)), {})
                rows.update((steps[row.pos], row) for row in answer.rows if row.pos in steps)
        return found

    def tracks(self) -> dict[tuple[LensName, Layers, str], dict[int, Track]]:
        """Returns the tracks by step, for each lens, set of layers and watched word."""
        found: dict[tuple[LensName, Layers, str], dict[int, Track]] = {}
        for lens, layers, step, watch in self._watches():
            for word, track in watch.items():
                found.setdefault((lens, tuple(layers), word), {})[step] = track
        return found

    def peak(self, layers: Layers, tracks: dict[int, Track]) -> Peak:
        """Sums up a word's tracks, which are keyed by step."""
        readings = (
            CellReading(self.frames[step].pos or 0, *reading)
            for step, track in tracks.items()
            for reading in zip(layers, track.p, track.rank, track.score or repeat(None), strict=False)
        )
        return peak_of(readings, self.hello.n_layers - 1)

    def spellings(self) -> dict[str, Spelling]:
        later = [spelling for answer in self.answers if isinstance(answer, Watched) for spelling in answer.spellings]
        return {spelling.word: spelling for spelling in [*(self.user.spellings or []), *later]}

    def effects(self) -> list[Effect]:
        return [answer for answer in self.answers if isinstance(answer, Effect)]

    def sweeps(self) -> list[Sweep]:
        return [answer for answer in self.answers if isinstance(answer, Sweep)]

    def whys(self) -> list[Why]:
        return [answer for answer in self.answers if isinstance(answer, Why)]

    def _part_of_output(self, kind: Kind) -> str:
        """Works from the text, since sessions of earlier releases do not record the two parts."""
        if self.user.settings and self.user.settings.raw:
            return self.output if kind == "answer" else ""
        return text_of(kind, self.output, "".join(frame.tok or "" for frame in self.frames if frame.template))

    def _watches(self) -> Iterator[tuple[LensName, list[int], int, dict[str, Track]]]:
        for step, frame in enumerate(self.frames):
            yield "main", self.hello.layers, step, frame.watch or {}
        steps = self.steps()
        for answer in self.answers:
            if isinstance(answer, Watched):
                rows = (row for row in answer.rows if row.pos in steps)
                yield from ((answer.lens, answer.layers, steps[row.pos], row.watch) for row in rows)


class Recording:
    """Sorts a session's events into turns as they arrive."""

    def __init__(self, events: Iterable[Record]) -> None:
        hello, *rest = events
        assert isinstance(hello, Hello)
        self.hello = hello
        self.turns: list[RecordedTurn] = []
        self.terrain: Terrain | None = None
        self._by_id: dict[str | None, RecordedTurn] = {}
        self._loose: list[Record] = []
        latest = None
        for event in rest:
            latest = self.add(event, latest) or latest

    def add(self, event: Record, within: RecordedTurn | None = None) -> RecordedTurn | None:
        """Files the event. If it opens a turn, that is returned, to be `within` for the events that follow."""
        open_turn = within if within and not within.done else None
        if isinstance(event, User):
            return self._open(event)
        if isinstance(event, Terrain):
            self.terrain = event
        elif isinstance(event, Answer) and event.turn in self._by_id:
            self._by_id[event.turn].add_answer(event)
        elif isinstance(event, Frame) and open_turn:
            open_turn.frames.append(event)
        elif isinstance(event, Error) and open_turn:
            open_turn.error = event
        elif isinstance(event, Done) and open_turn:
            open_turn.done = event
        else:
            (within.others if within else self._loose).append(event)
        return None

    def events(self) -> list[Record]:
        turns = [event for turn in self.turns for event in turn.events()]
        return [self.hello, *self._loose, *turns, *filter(None, [self.terrain])]

    def _open(self, user: User) -> RecordedTurn:
        previous = self.turns[-1] if self.turns else None
        parent = previous if user.turn is None else self._by_id.get(user.parent)
        turn = RecordedTurn(self.hello, user, len(self.turns) + 1, parent, self._by_id.get(user.baseline))
        self.turns.append(turn)
        if user.turn is not None:
            self._by_id[user.turn] = turn
        return turn


def token_of(frame: Frame) -> str:
    return (frame.tok if frame.phase == "reading" else frame.out) or ""


def _continues(later: Sweep, earlier: Sweep) -> bool:
    same = all(getattr(later, name) == getattr(earlier, name) for name in ("pos", "answer", "interventions", "bands"))
    return same and later.positions[: len(earlier.positions)] == earlier.positions


class Lineage:
    """Works out which turn a request follows, for clients that only send the conversation."""

    def __init__(self) -> None:
        self._turns: dict[bytes, str] = {}

    def with_parent(self, request: Chat) -> Chat:
        if request.parent is not None or not request.history:
            return request
        return request.model_copy(update={"parent": self._turns.get(_digest(request.history))})

    def remember(self, request: Chat, turn: str, done: Done) -> None:
        """Notes a finished turn, under both its whole reply and its answer, since a client may send back either."""
        for reply in {done.text, done.text if done.answer is None else done.answer}:
            sent = (request.messages or [Message(role="user", content=request.text)])[request.system is not None :]
            replies = [] if request.written == "read" else [Message(role="assistant", content=reply)]
            self._turns[_digest(sent + replies)] = turn
        while len(self._turns) > _REMEMBERED_TURNS:
            del self._turns[next(iter(self._turns))]


def _digest(messages: list[Message]) -> bytes:
    return hashlib.sha256(json.dumps([(message.role, message.content) for message in messages]).encode()).digest()
