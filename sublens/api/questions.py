"""Puts a question about a turn to the model, unless the session already holds its answer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any, Literal, TypedDict, TypeVar

from sublens.api.settings import Place, layer_list, source_of
from sublens.common.errors import SublensError
from sublens.protocol.answers import Completions, Decomposition, Effect, ReadRow, Sweep
from sublens.protocol.checks import MAX_MEMBERS, MAX_WATCHED_WORDS, checked, checked_words
from sublens.protocol.concepts import members_of
from sublens.protocol.events import Frame
from sublens.protocol.places import positions_at, tokens_of, written_place
from sublens.protocol.questions import Ask, AskComplete, AskDecompose, AskEffect, AskRead, AskSweep, AskWatch, AskWhy
from sublens.protocol.record import Intervention, LensName, Track, VocabularyName
from sublens.protocol.turns import Layers, RecordedTurn
from sublens.protocol.why import Why

Result = TypeVar("Result", Effect, Sweep, Why, Decomposition, Completions)


class View(TypedDict, total=False):
    """Chooses the lens, the layers and the positions that a question is about."""

    lens: LensName
    layers: Literal["shown", "all", "band", "output"] | int | Iterable[int]
    """The nine that are shown, all that the lens has, the workspace band, the model's own next token, or numbers."""
    at: Place | None
    """A position, "prompt", "reply", a role, "message:N" or a piece of text. In a list, each narrows the one before."""
    from_pos: Place | None
    to_pos: Place | None
    """Both ends count. A negative one counts from the turn's end, and a place stands for its last position."""


class Questions:
    """Answers questions about one turn. `ask` records a question's answers in the turn, or raises with no model."""

    def __init__(self, turn: RecordedTurn, ask: Callable[[Ask], None], *, has_model: bool) -> None:
        self._turn = turn
        self._send = ask
        self._has_model = has_model

    def read(
        self, vocabulary: VocabularyName | None, view: View, *, with_grid: bool
    ) -> tuple[Layers, dict[int, Frame | ReadRow]]:
        """Returns the layers, and the reading at each step."""
        question, layers, steps = self._through_lens(AskRead, view, vocabulary=vocabulary or self._turn.vocabulary)

        def recorded() -> dict[int, Frame | ReadRow]:
            found = self._turn.readings().get((question.lens, question.vocabulary, layers), {})
            return {step: found[step] for step in steps if step in found and (found[step].cells or not with_grid)}

        if len(recorded()) < len(steps):
            self._ask(question)
        return layers, recorded()

    def watch(self, words: Sequence[str], view: View) -> tuple[Layers, dict[str, dict[int, Track]]]:
        """Returns the layers, and each word's track at each step. With no words, it takes those watched before."""
        words = checked_words("watch", words or list(self._turn.spellings()))
        if not words:
            raise SublensError("No word was watched in this turn. Name some.")
        question, layers, steps = self._through_lens(AskWatch, view, words=[])
        tracks = self._turn.tracks()

        def is_recorded(word: str) -> bool:
            found = tracks.get((question.lens, layers, word), {})
            # An older session has no scores, and only the first token of a phrase. A model can do better.
            return all(step in found and (found[step].score or not self._has_model) for step in steps)

        missing = [word for word in words if not is_recorded(word)]
        for some in _within_limits(missing):
            self._ask(question.model_copy(update={"words": some}))
        tracks = self._turn.tracks() if missing else tracks
        return layers, {w: {step: tracks[question.lens, layers, w][step] for step in steps} for w in words}

    def effect(self, answers: Sequence[str], pos: Place | None, controls: int | None) -> Effect:
        counted = {} if controls is None else {"controls": controls}
        question = self._question(AskEffect, pos=pos, **counted)
        question = question.model_copy(update={"answers": checked_words("answers", answers) or None})
        fitting = [
            effect
            for effect in self._turn.effects()
            if question.pos in (None, effect.pos)
            and controls in (None, len(effect.controls))
            and {answer.spelling.word for answer in effect.answers} >= set(answers)
        ]
        # A verdict is about the answers that were asked for, so a record of just these is the best.
        fitting.sort(key=lambda effect: {a.spelling.word for a in effect.answers[: effect.named or 0]} == set(answers))
        return self._measure(question, fitting)

    def sweep(self, answer: str, **how: Any) -> Sweep:
        question = self._question(AskSweep, answer=answer, **how)
        fitting = [
            sweep
            for sweep in self._turn.sweeps()
            if sweep.answer.word == answer
            and question.pos in (None, sweep.pos)
            and question.from_pos in (None, min(sweep.positions, default=None))
            and question.width in (None, max(map(len, sweep.bands), default=None))
            and _agree(question.interventions or self._turn.edits, [edit.as_recorded() for edit in sweep.interventions])
        ]
        return self._measure(question, fitting)

    def why(self, pos: Place | None, removals: int | None = None) -> Why:
        counted = {} if removals is None else {"removals": removals}
        question = self._question(AskWhy, pos=pos, vocabulary=self._turn.vocabulary, **counted)
        whys = self._turn.whys()
        wanted = source_of(self._turn).reply - 1 if whys and pos is None else question.pos
        return self._measure(question, [why for why in whys if why.pos == wanted])

    def decompose(self, pos: Place, layer: int, k: int, lens: LensName) -> Decomposition:
        return self._about_cell(Decomposition, AskDecompose, pos, layer=layer, k=k, lens=lens)

    def complete(self, word: str, pos: Place, layer: int, lens: LensName) -> Completions:
        return self._about_cell(Completions, AskComplete, pos, layer=layer, word=word, lens=lens)

    def _about_cell(self, result: type[Result], kind: Any, pos: Place, **fields: Any) -> Result:
        question = self._question(kind, pos=pos, **fields)
        recorded = (answer for answer in self._turn.answers if isinstance(answer, result))
        same = [one for one in recorded if all(getattr(one, n) == getattr(question, n) for n in ("pos", *fields))]
        return same[-1] if same else self._measure(question, same)

    def _measure(self, question: Ask, recorded: list[Result]) -> Result:
        """Asks the model if there is one, since a recorded result does not say which settings were defaults."""
        if recorded and not self._has_model:
            return recorded[-1]
        self._ask(question)
        return self._turn.answers[-1]  # type: ignore[return-value]

    def _question(self, kind: Any, **fields: Any) -> Any:
        fields |= {name: self._position(fields[name]) for name in ("pos", "from_pos") if name in fields}
        return checked(kind, turn=self._turn.user.turn or "", **fields)

    def _through_lens(self, kind: Any, view: View, **fields: Any) -> tuple[Any, Layers, list[int]]:
        """Returns the question, the layers that it reads, and the steps that are wanted."""
        if unknown := view.keys() - View.__annotations__.keys():
            raise SublensError(f"A question has no setting {min(unknown)}. It has {', '.join(View.__annotations__)}.")
        hello, lens, layers = self._turn.hello, view.get("lens", "main"), view.get("layers", "shown")
        lens = "main" if lens == "logit" and hello.lens and hello.lens.kind == "logit" else lens
        if isinstance(layers, str) and layers == "output":
            layers = [hello.n_layers - 1]
        elif not (isinstance(layers, str) and layers in ("shown", "all")):
            layers = (hello.band or []) if (listed := layer_list(layers)) is None else listed
        question, steps = self._question(kind, lens=lens, layers=layers, **fields), self._steps(view)
        question.from_pos, question.to_pos = (self._turn.frames[steps[end]].pos for end in (0, -1))
        return question, self._layers(question), steps

    def _position(self, at: Place | None) -> int | None:
        """Returns a place's last position. A number from 0 up is left for the model to check."""
        if at is None or (isinstance(at, Integral) and int(at) >= 0):
            return None if at is None else int(at)
        return positions_at(written_place(at), tokens_of(self._turn))[-1]

    def _ask(self, question: Ask) -> None:
        source = source_of(self._turn) if self._has_model else None
        self._send(question.model_copy(update={"source": source}))

    def _layers(self, question: AskRead | AskWatch) -> Layers:
        hello = self._turn.hello
        if isinstance(question.layers, list):
            return tuple(sorted(set(question.layers)))
        if (question.lens, question.layers) == ("main", "shown"):
            return tuple(hello.layers)
        for choice in hello.lenses or []:
            if choice.name == question.lens:
                return tuple(choice.shown if question.layers == "shown" else choice.layers)
        if question.lens == "second":
            raise SublensError("There is no second lens. Load the model with second_lens=.")
        raise SublensError("This session was recorded with one lens, at its shown layers only.")

    def _steps(self, view: View) -> list[int]:
        tokens = tokens_of(self._turn)
        if not tokens:
            raise SublensError(f"Turn {self._turn.number} was stopped before its first token. Rerun it.")
        first, last, at = self._position(view.get("from_pos")), self._position(view.get("to_pos")), view.get("at")
        wanted = set(range(first or 0, 1 + (tokens[-1].pos if last is None else min(last, tokens[-1].pos))))
        wanted &= wanted if at is None else set(positions_at(written_place(at), tokens))
        if not (steps := [step for step, token in enumerate(tokens) if token.pos in wanted]):
            held = f"{tokens[0].pos} to {tokens[-1].pos}"
            raise SublensError(f"from_pos and to_pos cover no position of this turn, which has {held}.")
        return steps


def _within_limits(concepts: Iterable[str]) -> Iterator[list[str]]:
    """Splits concepts into lists that one question can hold, where each member of a set counts."""
    some: list[str] = []
    members = 0
    for concept in concepts:
        size = len(members_of(concept))
        if len(some) == MAX_WATCHED_WORDS or members + size > MAX_MEMBERS:
            yield some
            some, members = [], 0
        some.append(concept)
        members += size
    if some:
        yield some


def _agree(asked: Sequence[Intervention], recorded: Sequence[Intervention]) -> bool:
    """Says whether the recorded edits are those that were asked for, with their defaults filled in."""
    return len(asked) == len(recorded) and all(
        edit.model_dump(exclude_none=True).items() <= filled.model_dump().items() and edit.to_pos == filled.to_pos
        for edit, filled in zip(asked, recorded, strict=True)
    )
