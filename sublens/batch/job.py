"""A batch's prompts and settings, and the columns that its results have."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

from sublens.batch.openings import shared_openings
from sublens.batch.prompts import Prompt
from sublens.errors import SublensError
from sublens.session.checking import checked
from sublens.session.events import Hello
from sublens.session.peaks import Peak
from sublens.session.requests import AskEffect, AskWatch
from sublens.session.tables import Row

MAX_COPIED_COLUMNS = 200
LOGIT_FIELDS = ("best_rank", "best_p", "best_layer", "ignition_layer")

_WORD = ("word", *Peak._fields, "best_token", *(f"logit_{name}" for name in LOGIT_FIELDS))
_ABOUT_WORD = ("watched", "in_prompt", "in_opening", "tracked")
_ANSWER = ("answer", "answer_rank", "answer_p")
_EDITS = ("edits", "clean_next", "clean_p", "control_p_min", "control_p_max", "verdict")
_RESERVED = {"line", "prompt", *_WORD, *_ABOUT_WORD, "next", "next_p", *_ANSWER, *_EDITS, "note", "error", "check"}


@dataclass(frozen=True)
class Job:
    prompts: list[Prompt]
    raw: bool = False
    system: str | None = None
    last: bool = False
    """Only the prompt's last position is read."""
    watch: list[str] = field(default_factory=list)
    """In every prompt, after its own."""
    words: int = 5
    """How many of its strongest words a prompt gets if it has none to watch."""
    controls: int = 5
    skip_opening: bool = False
    """Reading starts where a prompt differs from all those that watch other words."""

    def __post_init__(self) -> None:
        checked(AskWatch, turn="", words=self.watch)
        checked(AskEffect, turn="", controls=self.controls or 1)
        if self.raw and self.system is not None:
            raise SublensError("Raw text has no system prompt. Write it into the prompts, or read them as messages.")
        if all(prompt.error for prompt in self.prompts):
            first = "".join(f" Line {prompt.line}: {prompt.error}" for prompt in self.prompts[:1])
            raise SublensError(f"There is no prompt that can be run.{first}")
        if self.words < 1:
            raise SublensError("words must be 1 or more.")
        if len(self._copied) > MAX_COPIED_COLUMNS:
            raise SublensError(f"The table has over {MAX_COPIED_COLUMNS} columns. Leave some out.")

    @cached_property
    def columns(self) -> list[str]:
        has_edits = any(prompt.edits for prompt in self.prompts)
        has_answers = any(prompt.answer for prompt in self.prompts)
        results = [*_WORD, *_ABOUT_WORD, "next", "next_p", *_ANSWER * has_answers, *_EDITS * has_edits]
        return ["line", "prompt", *results, "note", "error", *self._copied.values()]

    @cached_property
    def shared_openings(self) -> dict[str, int]:
        return shared_openings(self.prompts)

    def words_of(self, prompt: Prompt) -> list[str]:
        return list(dict.fromkeys([*prompt.watch, *self.watch]))

    def opening(self, prompt: Prompt) -> Row:
        """The cells that come from the input."""
        copied = {self._copied[name]: cell for name, cell in prompt.extra.items()}
        return {"line": prompt.line, "prompt": prompt.text, "answer": prompt.answer, **copied}

    def fingerprint(self, hello: Hello) -> str:
        """Of all that the results depend on."""
        instrument = hello.model_dump_json(exclude={"lenses": True, "lens": {"source"}})
        return hashlib.sha256(ascii([instrument, self]).encode()).hexdigest()

    @cached_property
    def _copied(self) -> dict[str, str]:
        """The name in the results of each of the table's other columns."""
        names = {name: name for prompt in self.prompts for name in prompt.extra}
        for name in sorted(names.keys() & _RESERVED):
            while names[name] in _RESERVED or names[name] in names:
                names[name] = f"input_{names[name]}"
        return names
