"""Holds a session's turns and all that was asked about them. A session saves, loads, and shows itself as the page."""

import html
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, Unpack

from sublens.api.questions import Questions
from sublens.api.settings import (
    Direction,
    Scope,
    TurnSettings,
    ablate,
    following_settings,
    history_of,
    layer_list,
    messages_of,
    prefill_through,
    request_for,
    request_to_read,
    settings_of,
    source_of,
    steer,
    swap,
    was_raw,
)
from sublens.api.tables import TurnTables, data_frame
from sublens.common.errors import SublensError
from sublens.protocol.checks import checked
from sublens.protocol.comparison import baseline_for_rerun, instrument_difference
from sublens.protocol.events import Frame, Hello, Message, User
from sublens.protocol.exporting import FIGURE_FORMS, check_destination, check_replaceable, export_session
from sublens.protocol.files import read_session
from sublens.protocol.page import session_html
from sublens.protocol.questions import Ask, AskTerrain, Source
from sublens.protocol.record import LensName, Record
from sublens.protocol.requests import Chat
from sublens.protocol.tables import TABLES, TableName
from sublens.protocol.transcript_files import read_conversation
from sublens.protocol.transcripts import conversation_of
from sublens.protocol.turns import RecordedTurn, Recording
from sublens.protocol.wording import describe_edits

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor

After: TypeAlias = "Turn | Literal['latest'] | None"
Readable: TypeAlias = str | PathLike[str] | Sequence[Mapping[str, Any] | Message] | Mapping[str, Any]
"""Raw text, or a conversation: its file, its messages, or an object that holds them."""

# With no allow-same-origin, the page can reach neither the notebook nor its storage.
_IFRAME = (
    '<iframe title="Sublens session" sandbox="allow-scripts allow-downloads allow-modals allow-forms" '
    'allow="fullscreen" style="width: 100%; height: {height}px; border: 0" srcdoc="{page}"></iframe>'
)


class EventSource(Protocol):
    """Says what a session needs of its model. `LensedModel` provides it."""

    @property
    def hello(self) -> Hello: ...

    def events(self, request: Chat | Ask) -> Iterator[Record]: ...

    def residuals(self, name: str, source: Source, layers: list[int]) -> "Tensor": ...

    def lens_logits(self, residuals: "Tensor", layer: int, *, lens: LensName = "main") -> "Tensor": ...


class Turn(TurnTables):
    """Stands for one turn of a session, which can be asked about, followed by another, or run again."""

    def __init__(self, session: "Session", recorded: RecordedTurn) -> None:
        super().__init__(recorded, Questions(recorded, session.ask, has_model=session.model is not None))
        self.session = session

    @property
    def messages(self) -> list[Message]:
        """Returns the conversation up to the end of this turn. The `message` of each token is an index into it."""
        return messages_of(self.recorded)

    def chat(self, message: str, *, after_message: int | None = None, **settings: Unpack[TurnSettings]) -> "Turn":
        """Runs the turn after this one, with its settings and edits. A second call makes a branch.

        With `after_message`, the conversation is first cut off after the message that has this index.
        """
        if after_message is None:
            return self.session.chat(message, after=self, **settings)
        return self._reply_to(self._through(after_message), [checked(Message, role="user", content=message)], settings)

    def continue_from(
        self, message: int | None = None, *, pos: int | None = None, **settings: Unpack[TurnSettings]
    ) -> "Turn":
        """Lets the model write what follows a message, by default the last, or a position in an assistant's message."""
        if pos is None:
            return self._reply_to(self._through(-1 if message is None else message), [], settings)
        if message is not None:
            raise SublensError("Name either a message or a position to continue from.")
        index, prefill = prefill_through(self.recorded, pos)
        settings["prefill"] = prefill + (settings.get("prefill") or "")
        return self._reply_to(self.messages[:index], [], settings)

    def rerun(self, **settings: Unpack[TurnSettings]) -> "Turn":
        """Runs this turn again as a branch, with the same seed and all other settings that are not given."""
        turn = self.recorded
        kept = settings_of(turn) | {"history": history_of(turn)}
        baseline = baseline_for_rerun(turn) if "edits" in settings else turn.user.baseline
        text = turn.user.messages or self.text
        return self.session.run(
            request_for(
                text, kept | settings, raw=was_raw(turn), parent=turn.parent, baseline=baseline, written=turn.written
            )
        )

    def swap(self, word: Direction, to: Direction, *, both_ways: bool | None = None, **scope: Unpack[Scope]) -> "Turn":
        """Reruns the turn with a swap on top of its own edits."""
        return self.rerun(edits=[*self.edits, swap(word, to, both_ways=both_ways, **scope)])

    def steer(self, word: Direction, **scope: Unpack[Scope]) -> "Turn":
        """Reruns the turn with the word's direction added, on top of its own edits."""
        return self.rerun(edits=[*self.edits, steer(word, **scope)])

    def ablate(self, word: "Direction | None" = None, *, top: int | None = None, **scope: Unpack[Scope]) -> "Turn":
        """Reruns the turn with the word's direction taken out, on top of its own edits."""
        return self.rerun(edits=[*self.edits, ablate(word, top=top, **scope)])

    def residuals(self, layers: int | str | Iterable[int]) -> "Tensor":
        """Returns those blocks' outputs at the turn's positions, under its edits, as [positions, layers, d_model]."""
        model = self.session.needed_model()
        return model.residuals(self.recorded.user.turn or "", source_of(self.recorded), self._listed(layers))

    def lens_logits(self, layers: int | str | Iterable[int], *, lens: LensName = "main") -> "Tensor":
        """Returns what the lens reads in those layers at the turn's positions, as [positions, layers, vocabulary]."""
        import torch

        model, states = self.session.needed_model(), self.residuals(listed := self._listed(layers)).unbind(dim=1)
        return torch.stack([model.lens_logits(*pair, lens=lens) for pair in zip(states, listed, strict=True)], dim=1)

    def _listed(self, layers: int | str | Iterable[int]) -> list[int]:
        if (listed := layer_list(layers)) == []:
            raise SublensError("No layer was named.")
        return listed or self.session.hello.band or []

    def _through(self, index: int) -> list[Message]:
        messages = self.messages
        if not messages:
            raise SublensError("This turn read raw text, so it has no messages.")
        if index not in range(-len(messages), len(messages)):
            raise SublensError(f"There is no message {index!r}. This conversation has 0 to {len(messages) - 1}.")
        return messages[: int(index) % len(messages) + 1]

    def _reply_to(self, kept: list[Message], added: list[Message], settings: TurnSettings) -> "Turn":
        """Runs a reply to some of this turn's messages. It follows this turn only if it keeps them all."""
        parent = self.recorded if len(kept) == len(self.messages) else None
        settings = following_settings(self.recorded) | settings
        return self.session.run(request_for(kept + added, settings, raw=False, parent=parent, written="reply"))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Turn) and other.recorded is self.recorded

    def __hash__(self) -> int:
        return hash(self.recorded)

    def __repr__(self) -> str:
        edits = f", under {describe_edits(self.edits)}" if self.edits else ""
        if self.recorded.written == "read":
            count = len(self.messages)
            return f"<Turn {self.recorded.number}: {count} written message{'s' * (count != 1)}{edits}>"
        return f"<Turn {self.recorded.number}: {self.text!r} -> {self.reply!r}{edits}>"


class Session:
    """Comes from `LensedModel.session` or `load_session`. With no model, it gives only what was recorded."""

    height = 680
    """The height of the page in a notebook, in pixels."""

    def __init__(self, events: Iterable[Record], model: EventSource | None = None) -> None:
        self.model = model
        self._recording = Recording(events)

    @property
    def hello(self) -> Hello:
        return self._recording.hello

    @property
    def turns(self) -> list[Turn]:
        return [Turn(self, recorded) for recorded in self._recording.turns]

    @property
    def events(self) -> list[Record]:
        """Returns what a session file holds."""
        return self._recording.events()

    def chat(self, message: str, *, after: After = "latest", **settings: Unpack[TurnSettings]) -> Turn:
        """Follows the latest turn and keeps its settings and edits. `after` branches; None starts afresh."""
        return self.run(self._request(message, False, after, settings))

    def read(self, text: Readable, *, line: int | None = None, **settings: Unpack[TurnSettings]) -> Turn:
        """Reads a string as raw text, or every token of a conversation. The model writes only if `max_tokens` is given.

        A conversation is a list of messages, an object that holds one, or a `Path`, of which `line` chooses a row.
        """
        if isinstance(text, PathLike):
            return self.run(request_to_read(read_conversation(Path(text).expanduser(), line), settings))
        if line is not None:
            raise SublensError("line chooses a conversation of a file. Pass the file as a Path.")
        if isinstance(text, Iterable) and not isinstance(text, str | bytes):
            conversation = conversation_of(text if isinstance(text, Mapping) else list(text))
            return self.run(request_to_read(conversation, settings))
        return self.run(self._request(text, True, None, settings))

    def stream(
        self, text: str, *, raw: bool = False, after: After = "latest", **settings: Unpack[TurnSettings]
    ) -> Generator[Frame, None, None]:
        """Yields the frames of `chat`, or with `raw` of `read`. Leaving early keeps the turn as far as it came."""
        return self._frames(self._request(text, raw, None if raw else after, settings))

    def add_terrain(self) -> None:
        """Adds the model's map of words, which the page then shows. The first time, this waits for it to be built."""
        if not self._recording.terrain:
            self.ask(AskTerrain())

    def table(self, name: TableName = "readings") -> "DataFrame":
        """Returns all that is recorded, as `sublens export` writes it: readings, effects, sweeps or turns."""
        if name not in TABLES:
            raise SublensError(f"A session has no table {name!r}. It has {', '.join(TABLES)}.")
        return data_frame(TABLES[name].rows(self._recording.turns), TABLES[name].columns)

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Writes FILE.json as the session, FILE.html as a page that plays it from disk, or FILE.csv as its readings.

        FILE.pdf, .svg or .png is a figure of its last turn.
        Without `overwrite`, an existing file is replaced only if it is an earlier output that is cheap to make again.
        """
        destination, events = Path(path).expanduser(), self.events
        check_destination(destination, (".json", ".html", ".csv", *FIGURE_FORMS))
        if destination.suffix.lower() in FIGURE_FORMS:
            from sublens.figures.saving import new_figure, save  # The figures are built on this module.
            from sublens.figures.summary import overview

            return save(overview(self, ax=new_figure()), destination, overwrite=overwrite)
        if not overwrite:
            check_replaceable(destination, events, option="overwrite=True")
        return export_session(events, destination)

    def run(self, request: Chat) -> Turn:
        """Runs any request of the protocol as a turn of this session."""
        with closing(self._frames(request)) as frames:
            for _ in frames:
                pass
        return Turn(self, self._recording.turns[-1])

    def ask(self, question: Ask) -> None:
        """Asks any question of the protocol. Its answers are recorded as they come."""
        for event in self.needed_model().events(question):
            self._recording.add(event)

    def __repr__(self) -> str:
        count = len(self._recording.turns)
        return f"<Session of {count} turn{'s' * (count != 1)} with {self.hello.model}>"

    def _repr_html_(self) -> str:
        return _IFRAME.format(height=int(self.height), page=html.escape(session_html(self.events)))

    def _request(self, text: str, raw: bool, after: After, settings: TurnSettings) -> Chat:
        if isinstance(after, Turn):
            if after.session is not self:
                raise SublensError("after= names a turn of another session. Call chat on that turn instead.")
            parent: RecordedTurn | None = after.recorded
        elif after in (None, "latest"):
            parent = self._recording.turns[-1] if after and self._recording.turns else None
        else:
            raise SublensError(f'after= takes a turn, "latest" or None, not {after!r}.')
        kept = following_settings(parent) if parent else {}
        if raw:
            kept["max_tokens"] = 0
        return request_for(text, kept | settings, raw=raw, parent=parent)

    def _frames(self, request: Chat) -> Generator[Frame, None, None]:
        turn = None
        for event in self.needed_model().events(request):
            if isinstance(event, User):  # A program can run its turns again, so a later save may replace them.
                event = event.model_copy(update={"scripted": True})
            turn = self._recording.add(event, turn) or turn
            if isinstance(event, Frame):
                yield event
        if turn and turn.error:
            raise SublensError(turn.error.message)

    def needed_model(self) -> EventSource:
        """Returns the session's model, and raises if it was opened without one."""
        if self.model is None:
            raise SublensError(
                "That was not recorded, and this session has no model to ask. "
                f"Pass one to load_session: sublens.load({self.hello.model!r})."
            )
        return self.model


def load_session(path: str | PathLike[str], model: EventSource | None = None) -> Session:
    """Opens a session file. With the model and lens that recorded it, it can be asked about and carried on."""
    hello, *events = read_session(Path(path).expanduser())
    assert isinstance(hello, Hello)
    if model is not None:
        _check_same_model(hello, model.hello)
        hello = hello.model_copy(update={name: getattr(model.hello, name) for name in ("lenses", "band", "strengths")})
    return Session([hello, *events], model)


def _check_same_model(recorded: Hello, loaded: Hello) -> None:
    """Refuses a model that would give other readings than the one that recorded the session."""
    has_second = any(choice.name == "second" for choice in recorded.lenses or [])
    if difference := instrument_difference(recorded, loaded, "second" if has_second else "main"):
        name, there, here = difference
        raise SublensError(
            f"The session was recorded with {name} {there}, and this model has {here}. "
            "Load the same, or open the session with no model."
        )
