"""Prints a turn and its results for `sublens run`. Its own marks are ASCII, and what the model wrote is quoted."""

import math
from itertools import starmap

from sublens.api.session import Turn
from sublens.cli.terminal import show
from sublens.lens.table import table
from sublens.protocol.answers import Effect, Sweep
from sublens.protocol.comparison import gained_and_lost, parting
from sublens.protocol.concepts import name_of
from sublens.protocol.events import Frame
from sublens.protocol.highlights import STRIP, is_background, unspoken_in, weight_of
from sublens.protocol.mentions import mentions_in
from sublens.protocol.record import Thought
from sublens.protocol.turns import RecordedTurn, token_of
from sublens.protocol.wording import describe_edits, describe_tracked

_CHANGED_WORDS = 6
_QUOTED_CHARACTERS = 30


def report_ledger(turn: Turn, words: int, *, with_template: bool) -> None:
    show("\nUnder the edit:" if turn.edits else "")
    show(ledger(turn.recorded, words, with_template=with_template))


def report_unspoken(turn: Turn) -> None:
    """Prints the words of the page's Unspoken strip, and where each is most telling."""
    tokens = turn.recorded.tokens()
    found = [
        f"{one.word} (score {one.score:.1f} at {one.pos} {tokens[one.pos]!r}, layer {one.layer})"
        for one in unspoken_in(turn.recorded)[:STRIP]
    ]
    show("\n" + _labelled("Unspoken", "\n".join(found) or "no word stands out from the background"))


def report_watched(turn: Turn, label: str | None) -> None:
    """Prints where the watched words peak under every lens that is loaded."""
    for choice in turn.session.hello.lenses or []:
        turn.questions.watch([], {"lens": choice.name})
    show(f"\n{label}:" if label else "")
    show(peaks(turn.recorded))


def report_edit(clean: Turn, edited: Turn, answers: list[str], controls: int, *, sweep: bool) -> None:
    """Prints both replies, and then measures and prints the effect and the sweep if they were asked for."""
    show("\n" + comparison(clean.recorded, edited.recorded))
    pos = None
    if controls:
        effect = edited.questions.effect(answers, None, controls)
        show("\n" + effect_table(edited.recorded, effect))
        pos = effect.pos
        answers = answers or [max(effect.answers, key=lambda found: found.edited).spelling.word]
    if sweep:
        show("\n" + sweep_map(edited.recorded, edited.questions.sweep(answers[0], pos=pos)))


def heading(turn: RecordedTurn) -> str:
    hello, settings = turn.hello, turn.user.settings
    assert hello.lens and settings
    lens = f"{hello.lens.source} lens{' (approximate)' * hello.lens.approximate}"
    sampling = f"temperature {settings.temperature:g}, seed {settings.seed}" if settings.temperature else "greedy"
    if turn.written == "read":
        sampling = "written conversation"
    title = f"{hello.model}, {lens}, layers {' '.join(map(str, hello.layers))}; {sampling}"
    return "\n".join([title, *(f"Note: {note}" for note in turn.user.notes or [])])


def ledger(turn: RecordedTurn, words: int, *, with_template: bool) -> str:
    """Returns a line for each token, with the rank of each watched word and the strongest words."""
    mentions = mentions_in(turn)
    watched = [spelling.word for spelling in turn.user.spellings or []]

    has_given_tokens = bool(turn.written or turn.user.reply_start)

    def entry(thought: Thought) -> str:
        mark = "~" if is_background(thought) else "*" * (not mentions.holds(thought.w, turn.vocabulary))
        return f"{thought.w}{mark} {probability(thought.p)} @{thought.layer}"

    def line(step: int, frame: Frame) -> list[str]:
        best = [turn.peak(tuple(turn.hello.layers), {step: (frame.watch or {})[word]}) for word in watched]
        return [
            f"{frame.pos}",
            _speaker(frame) if turn.written else _activity(frame),
            repr(token_of(frame)) if frame.bytes is None or token_of(frame) else f"<{frame.bytes}>",
            *["" if frame.logprob is None else probability(math.exp(frame.logprob))] * has_given_tokens,
            *(f"#{peak.best_rank} @{peak.best_layer}" for peak in best),
            ", ".join(map(entry, sorted(frame.thoughts, key=weight_of, reverse=True)[:words])),
        ]

    first = 0 if with_template else next((step for step, frame in enumerate(turn.frames) if not frame.template), 0)
    header = [
        "pos",
        "message" if turn.written else "",
        "token",
        *["p"] * has_given_tokens,
        *map(name_of, watched),
        "strongest words",
    ]
    lines = table([header, *starmap(line, list(enumerate(turn.frames))[first:])])
    legend = "   # best rank" * bool(watched) + "   p the model's probability of this token" * has_given_tokens
    return f"{lines}\n@ layer   * in neither the prompt nor the reply   ~ background, shown for any text{legend}"


def _activity(frame: Frame) -> str:
    return (
        "read"
        if frame.phase == "reading"
        else "given"
        if frame.prefilled
        else "reasoned"
        if frame.reasoning
        else "said"
    )


def _speaker(frame: Frame) -> str:
    role = "reasoning" if frame.reasoning else frame.role or ""
    return role if frame.message is None else f"{frame.message} {role}"


def peaks(turn: RecordedTurn) -> str:
    """Returns a line for each watched word and lens, with its peak from the start of the message on."""
    tokens = turn.tokens()
    spellings = turn.spellings()
    rows = [["watched", "lens", "best rank", "layer", "token", "best p", "score", "ignites at layer", "tracked"]]
    for (lens, layers, word), tracks in sorted(
        turn.tracks().items(), key=lambda item: list(spellings).index(item[0][2])
    ):
        peak = turn.peak(layers, {step: track for step, track in tracks.items() if step >= turn.message_start})
        name = turn.hello.lens.kind if lens == "main" and turn.hello.lens else lens
        place = [str(peak.best_layer), f"{peak.best_pos} {tokens[peak.best_pos]!r}"]
        ignition = "never" if peak.ignition_layer is None else str(peak.ignition_layer)
        members = tracks[turn.steps()[peak.best_pos]].member
        best = members and spellings[word].member(members[layers.index(peak.best_layer)])
        tracked = f"best member: {best}" if best else describe_tracked(spellings[word])
        heights = ["-" if peak.best_p is None else probability(peak.best_p), f"{peak.score:.1f}"]
        rows.append([name_of(word), name, str(peak.best_rank), *place, *heights, ignition, tracked])
    return table(rows)


def reply(turn: RecordedTurn, label: str) -> str:
    """Writes the turn's answer after the label, below its reasoning if it has any."""
    reason = turn.done.reason if turn.done else None
    ending = {"length": " [cut at --max-tokens]", "cancelled": " [stopped]"}.get(reason or "", "")
    if not turn.reasoning:
        return _labelled(label, turn.reply + ending)
    answer = turn.reply or "[none: the reply ended while reasoning]"
    return f"{_labelled(f'{label} (reasoning)', turn.reasoning)}\n{_labelled(label, answer + ending)}"


def _labelled(label: str, text: str) -> str:
    return f"{label}: " + text.replace("\n", "\n" + " " * (len(label) + 2))


def comparison(clean: RecordedTurn, edited: RecordedTurn) -> str:
    notes = [note for note in edited.user.notes or [] if note not in (clean.user.notes or [])]
    lines = [f"Edit: {describe_edits(edited.edits)}", *(f"Note: {note}" for note in notes)]
    if clean.output or edited.output:
        lines += [reply(clean, " Clean"), reply(edited, "Edited")]
    if (parted := parting(clean, edited)) is not None:
        lines.append(f"The replies part at position {parted}.")
    for label, changed in zip(("gained", "lost"), gained_and_lost(clean, edited), strict=True):
        if changed:
            lines.append(f"Words {label}: {', '.join(changed[:_CHANGED_WORDS])}")
    return "\n".join(lines)


def effect_table(turn: RecordedTurn, effect: Effect) -> str:
    rows = [["answer", "clean", "edited", f"{len(effect.controls)} random edits of equal norm"]]
    for answer in effect.answers:
        spread = f"{probability(min(answer.controls))} to {probability(max(answer.controls))}"
        rows.append([name_of(answer.spelling.word), probability(answer.clean), probability(answer.edited), spread])
    loss = f"Loss on unrelated text: {effect.damage.clean:.2f} clean, {effect.damage.edited:.2f} edited (nats a token)"
    before = "".join(token_of(frame) for frame in turn.frames if (frame.pos or 0) <= effect.pos)[-_QUOTED_CHARACTERS:]
    title = f"Probability of the token after position {effect.pos}, with every run reading ...{before!r}:"
    return f"{title}\n{table(rows)}\n{loss}\n{effect.message}"


def sweep_map(turn: RecordedTurn, sweep: Sweep) -> str:
    tokens = {pos: repr(text) for pos, text in turn.tokens().items()}
    rows = [["pos", "token", *(f"{band[0]}-{band[-1]}" if band[1:] else str(band[0]) for band in sweep.bands), "whole"]]
    for pos, by_band, whole in zip(sweep.positions, sweep.p, sweep.whole, strict=True):
        cells = ("." if abs(p - sweep.clean) < 0.005 else f"{p:.2f}" for p in [*by_band, whole])
        rows.append([str(pos), tokens.get(pos, ""), *cells])
    return (
        f"Probability of {sweep.answer.word} after position {sweep.pos} ({probability(sweep.clean)} clean), "
        f"editing one position and one band of layers (. is no change):\n{table(rows)}"
    )


def probability(p: float | None) -> str:
    if p is None:  # A phrase has none.
        return "-"
    return f"{p:.2f}" if p >= 0.01 else f"{p:.0e}" if p < 0.001 else f"{p:.3f}"
