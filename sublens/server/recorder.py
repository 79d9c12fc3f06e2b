"""Keeps the endpoint's conversations, each as one session file in a folder, and lets pages read them as they grow.

Requests and pages use the recorder on the web server's event loop. Every file is read and written on one thread of
its own, so a slow disk holds up neither the model nor the server.
"""

import asyncio
import logging
import secrets
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from sublens.common.errors import SublensError
from sublens.common.files import check_writable
from sublens.protocol.events import Done, Error, Frame, Hello, Message, User
from sublens.protocol.files import MAX_SESSION_BYTES
from sublens.protocol.record import Record
from sublens.protocol.recordings import ConversationInfo
from sublens.server.continuations import Continuations
from sublens.server.session_file import SessionFile, encoded

logger = logging.getLogger(__name__)

MAX_LISTED_CONVERSATIONS = 500
MAX_UNSAVED_BYTES = 64 * 2**20
CHECKPOINT_S = 10.0
_TITLE_CHARACTERS = 100


@dataclass(eq=False)
class Draft:
    """Holds a turn's events in memory until the turn has ended and is saved."""

    lines: list[str]
    """The JSON of `user`, of each frame, and of any error."""
    text: str = ""
    failed: bool = False
    done: Done | None = None

    def ending(self) -> Done:
        """Returns the event that closed the turn, or that closes it if it is broken off now."""
        return self.done or Done(text=self.text, reason="error" if self.failed else "cancelled")

    def encoded(self) -> bytes:
        return encoded([*self.lines, self.ending().to_json()])


@dataclass(eq=False, slots=True)
class Turn:
    """Is a recorded turn. It has a draft at first, and then a place in a file."""

    conversation: "Conversation"
    name: str | None
    draft: Draft | None
    place: tuple[SessionFile, range] | None = None


@dataclass(eq=False, slots=True)
class Conversation:
    """Is a tree of turns, listed in the order in which they began."""

    hello: str
    file: SessionFile
    title: str
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    started: float = field(default_factory=time.time)
    updated: float = 0.0
    turns: list[Turn] = field(default_factory=list)
    version: int = 0
    """The recorder's `version` when this conversation's description last changed."""
    saved_at: float = field(default_factory=time.monotonic)
    problem: str | None = None

    def drafts(self) -> list[tuple[Turn, Draft]]:
        return [(turn, draft) for turn in self.turns.copy() if (draft := turn.draft)]

    def info(self) -> ConversationInfo:
        return ConversationInfo(
            id=self.id,
            title=self.title,
            started=self.started,
            updated=self.updated,
            turns=len(self.turns),
            running=not all(draft.done for _, draft in self.drafts()),
            file=self.file.path.name if self.file.size else None,
            problem=self.problem,
        )


class Signal:
    """Wakes whoever is waiting, so that they look at the recorder's state again. Nothing is queued for them."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        self._event.set()
        self._event.clear()

    async def wait(self) -> None:
        await self._event.wait()


class Recorder:
    """Records turns in a folder. Creating it raises if nothing can be written there."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().absolute()
        _check_folder(self.folder)
        self.listed: OrderedDict[str, Conversation] = OrderedDict()
        """The recent conversations by id, ending with the one that changed last."""
        self.version = 0
        self.list_changed = Signal()
        self._event_added = Signal()
        self._continuations: Continuations[Turn] = Continuations()
        self._disk = ThreadPoolExecutor(1, thread_name_prefix="recorder")
        self._unsaved: dict[Conversation, int] = {}  # The size of what each could not save, oldest first.

    def begin(self, hello: Hello, messages: list[Message], opening: User) -> Turn:
        """Opens a turn in the conversation that these messages belong to, or in a new one."""
        earlier, is_parent = self._continuations.find(messages)
        if earlier:
            conversation = earlier.conversation
        else:
            title = next((message.content for message in messages if message.role == "user"), "")
            greeting = hello.to_json()
            conversation = Conversation(greeting, SessionFile(self.folder, greeting), title[:_TITLE_CHARACTERS])
        opening = opening.model_copy(update={"parent": earlier.name if earlier and is_parent else None})
        turn = Turn(conversation, opening.turn, Draft([opening.to_json()]))
        conversation.turns.append(turn)
        conversation.saved_at = time.monotonic()
        self._continuations.remember_request(messages, turn)
        self._announce(conversation)
        return turn

    def add(self, turn: Turn, event: Record) -> None:
        """Adds a frame, an error or `done` to a running turn. A long turn is saved now and then as far as it came."""
        draft = turn.draft
        assert draft is not None
        self._event_added.notify()
        if isinstance(event, Done):
            draft.done = event
            return
        draft.lines.append(event.to_json())
        if isinstance(event, Frame):
            draft.text += event.out or ""
        draft.failed |= isinstance(event, Error)
        if time.monotonic() - turn.conversation.saved_at > CHECKPOINT_S:
            self._save(turn.conversation)

    def remember_reply(self, turn: Turn, messages: list[Message], reply: Message) -> None:
        """Notes the message by which a later request will show that it follows this turn."""
        self._continuations.remember_reply(messages, reply, turn)

    async def end(self, turn: Turn) -> None:
        """Closes the turn if it was broken off, and waits until it is saved or saving has failed."""
        if turn.draft and not turn.draft.done:
            self.add(turn, turn.draft.ending())
        self._announce(turn.conversation)
        await asyncio.shield(self._save(turn.conversation))

    async def follow(self, conversation: Conversation) -> AsyncIterator[str]:
        """Yields the JSON of a conversation's events so far, and then of each new one, a whole turn after another."""
        yield conversation.hello
        for index in count():
            while index == len(conversation.turns):
                await self.list_changed.wait()
            turn = conversation.turns[index]
            if draft := turn.draft:
                sent = 0
                while sent < len(draft.lines) or not draft.done:
                    if sent == len(draft.lines):
                        await self._event_added.wait()
                    else:
                        yield draft.lines[sent]
                        sent += 1
                yield draft.done.to_json()
            elif turn.place:
                file, span = turn.place
                try:
                    while span:
                        lines, span = await asyncio.wrap_future(self._disk.submit(file.read, span))
                        for line in lines:
                            yield line
                except SublensError as error:
                    yield Error(message=str(error)).to_json()

    def close(self) -> None:
        """Waits for the writes in progress, and tries once more whatever could not be saved."""
        self._disk.submit(self._retry)
        self._disk.shutdown()

    def _announce(self, conversation: Conversation) -> None:
        self.version += 1
        conversation.version, conversation.updated = self.version, time.time()
        self.listed[conversation.id] = conversation
        self.listed.move_to_end(conversation.id)
        if len(self.listed) > MAX_LISTED_CONVERSATIONS:
            self.listed.popitem(last=False)
        self.list_changed.notify()

    def _save(self, conversation: Conversation) -> "asyncio.Future[list[Conversation]]":
        def announce(saving: "asyncio.Future[list[Conversation]]") -> None:
            for changed in [] if saving.cancelled() else saving.result():
                self._announce(changed)

        conversation.saved_at = time.monotonic()
        saving = asyncio.wrap_future(self._disk.submit(self._write_and_retry, conversation))
        saving.add_done_callback(announce)
        return saving

    # The rest runs on the disk's thread.

    def _write_and_retry(self, conversation: Conversation) -> list[Conversation]:
        """Returns the conversations whose description may have changed."""
        return [*(self._retry() if self._write(conversation) else []), conversation]

    def _retry(self) -> list[Conversation]:
        return [conversation for conversation in list(self._unsaved) if self._write(conversation)]

    def _write(self, conversation: Conversation) -> bool:
        """Saves the finished turns for good and the running ones for now, and returns whether that worked."""
        drafts = conversation.drafts()
        if not drafts:
            return True
        finished = [(turn, draft) for turn, draft in drafts if draft.done]
        whole = [draft.encoded() for _, draft in finished]
        provisional = b"".join(draft.encoded() for turn, draft in drafts if (turn, draft) not in finished)
        file = conversation.file
        size = sum(map(len, whole)) + len(provisional)
        # A file that somebody else has touched is theirs now, and one past the limit could not be opened.
        if not file.is_intact or (file.size and file.size + size >= MAX_SESSION_BYTES - 16):
            file = conversation.file = SessionFile(self.folder, conversation.hello)
        try:
            spans = file.append(whole, provisional)
        except SublensError as error:
            self._keep_for_later(conversation, size, error)
            return False
        for (turn, _), span in zip(finished, spans, strict=True):
            turn.place = file, span
            turn.draft = None
        conversation.problem = None
        self._unsaved.pop(conversation, None)
        return True

    def _keep_for_later(self, conversation: Conversation, size: int, error: SublensError) -> None:
        if not self._unsaved:
            logger.warning("%s Recent turns stay in memory, and are saved once that is put right.", error)
        conversation.problem = f"The latest turns are not saved: {getattr(error.__cause__, 'strerror', None) or error}"
        self._unsaved[conversation] = size
        while sum(self._unsaved.values()) > MAX_UNSAVED_BYTES:
            oldest = next(iter(self._unsaved))
            del self._unsaved[oldest]
            logger.warning("Turns that were meant for %s are lost.", oldest.file.path)
            for turn, draft in oldest.drafts():
                if draft.done:
                    turn.draft = None


def _check_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        check_writable(folder / f"{secrets.token_hex(6)}.json")
    except FileExistsError:
        raise SublensError(f"--record needs a folder, and {folder} is a file.") from None
    except (OSError, SublensError) as error:
        reason = getattr(error.__cause__ or error, "strerror", error)
        raise SublensError(f"Conversations cannot be recorded in {folder}: {reason}.") from None
