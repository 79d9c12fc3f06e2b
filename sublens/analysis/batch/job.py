"""Holds a batch's prompts and settings, and knows which columns its results have and which openings prompts share."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from sublens.analysis.batch.prompts import REFUSED_COLUMNS, Prompt, is_blank, setting_name
from sublens.common.errors import SublensError
from sublens.common.prefixes import shared_length
from sublens.protocol.checks import checked, checked_words
from sublens.protocol.peaks import Peak
from sublens.protocol.questions import AskEffect
from sublens.protocol.requests import Chat
from sublens.protocol.tables import Row

MAX_COPIED_COLUMNS = 200
LOGIT_FIELDS = ("best_rank", "best_p", "best_layer", "ignition_layer")

_WORD = ("word", *Peak._fields, "best_token", *(f"logit_{name}" for name in LOGIT_FIELDS))
_ABOUT_WORD = ("watched", "in_prompt", "in_opening", "tracked")
_ANSWER = ("answer", "answer_rank", "answer_p", "answer_said")
_EDITS = ("edits", "clean_next", "clean_rank", "clean_p", "control_p_min", "control_p_max", "verdict")
_RESERVED = {"line", "prompt", *_WORD, *_ABOUT_WORD, "next", "next_p", *_ANSWER, *_EDITS, "note", "error", "check"}


@dataclass(frozen=True)
class Job:
    prompts: list[Prompt]
    raw: bool = False
    system: str | None = None
    last: bool = False
    """Only the prompt's last position is read."""
    watch: list[str] = field(default_factory=list)
    """These are watched in every prompt, after its own words."""
    words: int = 5
    """How many of its strongest words a prompt gets if it has none to watch."""
    controls: int = 5
    skip_opening: bool = False
    """Reading starts where a prompt differs from all those that watch other words."""
    at: str | None = None
    """The place that is read in each prompt that names none of its own."""

    def __post_init__(self) -> None:
        checked_words("watch", self.watch)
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
        self._refuse_unused_settings()

    @cached_property
    def columns(self) -> list[str]:
        has_answers = any(prompt.answer for prompt in self.prompts)
        results = [*_WORD, *_ABOUT_WORD, "next", "next_p", *_ANSWER * has_answers, *_EDITS * self.has_edits]
        return ["line", "prompt", *results, "note", "error", *self._copied.values()]

    @cached_property
    def has_edits(self) -> bool:
        return any(prompt.edits for prompt in self.prompts)

    @cached_property
    def shared_openings(self) -> dict[int, int]:
        return _shared_openings(self.prompts)

    def words_of(self, prompt: Prompt) -> list[str]:
        return list(dict.fromkeys([*prompt.watch, *self.watch]))

    def is_raw(self, prompt: Prompt) -> bool:
        return self.raw if prompt.raw is None else prompt.raw

    def request(self, prompt: Prompt) -> Chat:
        """Returns the turn that the row stands for. A row's own settings come before those of the whole batch."""
        if self.is_raw(prompt):
            if prompt.system is not None or prompt.history or prompt.thinking:
                raise SublensError("Raw text has no system prompt, history or thinking. Write them into the prompt.")
            return checked(Chat, prompt=prompt.text)
        history_has_one = any(message.role == "system" for message in prompt.history)
        if history_has_one and prompt.system is not None:
            raise SublensError('It has a system prompt both under "system" and in its "history".')
        system = self.system if prompt.system is None and not history_has_one else prompt.system
        opening = [] if system is None else [{"role": "system", "content": system}]
        messages = [*opening, *prompt.history, {"role": "user", "content": prompt.text}]
        return checked(Chat, messages=messages, thinking=prompt.thinking)

    def read_limits(self, prompt: Prompt) -> tuple[int | None, int | None]:
        """Returns the row's `from_pos` and `to_pos` if they limit its reading, as they do in a table with no edits."""
        return (None, None) if self.has_edits else (prompt.scope.get("from_pos"), prompt.scope.get("to_pos"))

    def input_cells(self, prompt: Prompt) -> Row:
        """Returns the cells of the results that come from the input."""
        copied = {self._copied[name]: cell for name, cell in prompt.extra.items()}
        return {"line": prompt.line, "prompt": prompt.text, "answer": prompt.answer, **copied}

    def _refuse_unused_settings(self) -> None:
        filled = {name for prompt in self.prompts for name, cell in prompt.extra.items() if not is_blank(cell)}
        problems = {name: REFUSED_COLUMNS.get(setting_name(name)) for name in filled}
        if not self.has_edits:
            scopes = {name for prompt in self.prompts for name in prompt.scope} - {"from_pos", "to_pos"}
            problems |= dict.fromkeys(scopes, "It limits a swap, steer or ablate, and no row has one")
        for name, problem in sorted(problems.items()):
            if problem:
                raise SublensError(
                    f'The column "{name}" names a setting that would have no effect. {problem}. '
                    f'To copy the column to the results, rename it, as in "input_{name}".'
                )

    @cached_property
    def _copied(self) -> dict[str, str]:
        """Maps each copied column to its name in the results."""
        names = {name: name for prompt in self.prompts for name in prompt.extra}
        for name in sorted(names.keys() & _RESERVED):
            while names[name] in _RESERVED or names[name] in names:
                names[name] = f"input_{names[name]}"
        return names


def _shared_openings(prompts: Iterable[Prompt]) -> dict[int, int]:
    """Maps each row's line to the most characters that it starts with in common with one that watches other words.

    A word that shows there cannot be owed to what sets the prompt apart.
    Rows with different system prompts or histories already differ before their first character.
    """
    by_context: dict[str, list[Prompt]] = defaultdict(list)
    for prompt in prompts:
        if not prompt.error:
            by_context[prompt.context].append(prompt)
    lengths: dict[int, int] = {}
    for alike in by_context.values():
        by_text = _shared_by_text(alike)
        lengths |= {prompt.line: by_text[prompt.text] for prompt in alike}
    return lengths


def _shared_by_text(prompts: list[Prompt]) -> dict[str, int]:
    watched: dict[str, set[str]] = defaultdict(set)
    for prompt in prompts:
        watched[prompt.text].update(prompt.watch)
    shared = dict.fromkeys(watched, 0)
    # In sorted order, the nearest such text on either side shares the most.
    for texts in (sorted(watched), sorted(watched, reverse=True)):
        other = previous = ""
        for text in texts:
            if previous and watched[text] != watched[previous]:
                other = previous
            shared[text] = max(shared[text], shared_length(text, other))
            previous = text
    return shared
