"""Runs the audit: records a conversation on the live path, and compares its readouts with each reference."""

import gc
from dataclasses import dataclass, field, replace

import torch

from sublens.api.startup import load, start
from sublens.audit.comparing import Agreement, Bounds
from sublens.audit.definition import PlainWords, find_library, library_logits, uncached_logits
from sublens.common.errors import SublensError
from sublens.common.options import Options
from sublens.common.progress import Progress, ignore_progress
from sublens.engine.engine import Engine
from sublens.lens.lens import Lens
from sublens.lens.resolve import resolve_lens
from sublens.model.adapter import Model
from sublens.model.tokenizer import settle_thinking_switch
from sublens.protocol.events import Error, Frame, Hello, Message
from sublens.protocol.requests import Chat

UNCACHED = "uncached transformers"
ANTHROPIC = "Anthropic's JacobianLens.apply"

_QUESTION = "The number of legs on the animal that spins webs is"
_FOLLOW_UP = "And the capital of the state containing Dallas?"
_EDITED = "Which language do people speak in Brazil?"
_REPLY_TOKENS = 8


@dataclass(frozen=True)
class _LiveTurn:
    """Holds a turn's frames, and the logits that the live path made them from."""

    name: str
    request: Chat
    frames: list[Frame]
    logits: list[torch.Tensor]
    """Each frame has [layers, vocabulary], and one row more where the next token was read."""


@dataclass
class Report:
    """Holds how well each turn agreed with each reference, and anything else that was wrong."""

    hello: Hello
    agreements: dict[tuple[str, str], Agreement] = field(default_factory=dict)
    """The keys are the names of a reference and a turn."""
    faults: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not self.faults and all(agreement.passed for agreement in self.agreements.values())

    @property
    def rounding_step(self) -> float:
        """Returns the largest step in which the model's type of arithmetic could hold a logit."""
        return max((agreement.rounding_step for agreement in self.agreements.values()), default=0)


def audit(options: Options, progress: Progress = ignore_progress) -> Report:
    hello, turns = _record_each_path(options, progress)
    gc.collect()  # The live model goes before a second, untouched one is loaded.
    torch.cuda.empty_cache()
    model = load(options, progress, upcasting=False)
    lens = resolve_lens(options.lens, model, force=options.force_lens)
    with torch.no_grad():
        return _compare(Report(hello), turns, model, lens, progress)


def _record_each_path(options: Options, progress: Progress) -> tuple[Hello, list[_LiveTurn]]:
    """Records the conversation on the plain path and on the compiled one, since a server uses both."""
    engine = start(replace(options, compile=False), progress)
    progress("Recording a conversation", None)
    turns = _record_conversation(engine)
    if options.compile:
        engine.runner.compiler.start()
        progress(engine.runner.compiler.note, None)
        engine.runner.compiler.poll(wait=True)
        progress(engine.runner.compiler.note, None)
        if engine.runner.compiler.path == "compiled":
            turns += _record_conversation(engine)
    return engine.hello, turns


def _compare(report: Report, turns: list[_LiveTurn], model: Model, lens: Lens, progress: Progress) -> Report:
    layers = report.hello.layers
    bounds = Bounds.of(model.dtype)
    words = PlainWords(model.tokenizer, model.vocab_size, model.n_blocks)
    library = find_library()
    if not any(frame.phase == "thinking" for turn in turns for frame in turn.frames):
        report.faults.append("the model replied with nothing, so cached decoding was not checked")
    for done, turn in enumerate(turns):
        progress("Comparing", done / len(turns))
        ids = _prompt_ids(model, turn, turns) + [frame.id or 0 for frame in turn.frames if frame.phase == "thinking"]
        start = len(ids) - len(turn.frames)
        if [(frame.pos, frame.id) for frame in turn.frames] != list(enumerate(ids))[start:] or not turn.frames:
            report.faults.append(f"{turn.name}: the frames' positions or tokens are not the conversation's")
            continue
        agreement = report.agreements[UNCACHED, turn.name] = Agreement(bounds)
        reference = uncached_logits(model, lens, ids, [*layers, model.n_blocks - 1], start)
        for frame, live, expected in zip(turn.frames, turn.logits, reference, strict=True):
            agreement.add_logits(live, expected[: len(live)])
            agreement.add_probabilities(live, expected[: len(live)])
            agreement.add_thoughts(frame.thoughts, dict(zip(layers, live, strict=False)), words)
        if library is not None:  # It leaves out some families' logit scale, so probabilities are not compared.
            agreement = report.agreements[ANTHROPIC, turn.name] = Agreement(bounds)
            reference = library_logits(library, model, lens, ids, layers, start)
            for live, expected in zip(turn.logits, reference, strict=True):
                agreement.add_logits(live[: len(layers)], expected)
    progress("Comparing", 1)
    return report


def _prompt_ids(model: Model, turn: _LiveTurn, turns: list[_LiveTurn]) -> list[int]:
    """Asks the tokenizer directly, so that the live path's handling of the template is checked too."""
    messages = [message.model_dump(exclude_none=True) for message in turn.request.messages or []]
    if not model.tokenizer.chat_template:
        return model.tokenizer.encode("".join(m["content"] + "\n" * (m["role"] != "user") for m in messages))
    replies = [[frame for frame in each.frames if frame.phase == "thinking"] for each in turns]
    only_reasoning = ["".join(f.out or "" for f in reply) for reply in replies if all(f.reasoning for f in reply)]
    for message in messages:
        if message["role"] == "assistant" and message["content"] in only_reasoning:
            message["content"] = ""  # A reply that was cut off while reasoning has no answer to keep in history.
    settle_thinking_switch(model.tokenizer)
    options = {"add_generation_prompt": True, "enable_thinking": False, "return_dict": False}
    return model.tokenizer.apply_chat_template(messages, **options)


def _record_conversation(engine: Engine) -> list[_LiveTurn]:
    """Runs a first turn, a second that reuses its cache, and an edited message that makes the cache go back."""
    question = Message(role="user", content=_QUESTION)
    first = _record(engine, "first turn", [question])
    # Without any marker that the model said: we keep those as text, and the tokenizer that we check against does not.
    reply = "".join(frame.out or "" for frame in first.frames if not (frame.template or frame.reasoning))
    history = [question, Message(role="assistant", content=reply)]
    return [
        first,
        _record(engine, "second turn", [*history, Message(role="user", content=_FOLLOW_UP)]),
        _record(engine, "edited turn", [*history, Message(role="user", content=_EDITED)]),
    ]


def _record(engine: Engine, name: str, messages: list[Message]) -> _LiveTurn:
    request = Chat(messages=messages, max_tokens=_REPLY_TOKENS, seed=1)
    kept: list[torch.Tensor] = []
    events = list(engine.stream(request, observe=kept.extend))
    for event in events:
        if isinstance(event, Error):
            raise SublensError(f"The {name} failed: {event.message}")
    return _LiveTurn(
        f"{name}, {engine.runner.compiler.path}", request, [e for e in events if isinstance(e, Frame)], kept
    )
