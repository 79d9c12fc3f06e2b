"""What `sublens run` asks about its turns, and the order in which it prints the answers."""

from sublens.api.turn import Turn
from sublens.cli import ledger
from sublens.cli.terminal import show


def report_ledger(turn: Turn, words: int, *, with_template: bool) -> None:
    show("\nUnder the edit:" if turn.edits else "")
    show(ledger.ledger(turn.recorded, words, with_template=with_template))


def report_watched(turn: Turn, label: str | None) -> None:
    """Through every lens that is loaded."""
    for choice in turn.session.hello.lenses or []:
        turn.questions.watch([], {"lens": choice.name})
    show(f"\n{label}:" if label else "")
    show(ledger.peaks(turn.recorded))


def report_edit(clean: Turn, edited: Turn, answers: list[str], controls: int, *, sweep: bool) -> None:
    show("\n" + ledger.comparison(clean.recorded, edited.recorded))
    pos = None
    if controls:
        effect = edited.questions.effect(answers, None, controls)
        show("\n" + ledger.effect_table(edited.recorded, effect))
        pos = effect.pos
        answers = answers or [max(effect.answers, key=lambda found: found.edited).spelling.word]
    if sweep:
        show("\n" + ledger.sweep_map(edited.recorded, edited.questions.sweep(answers[0], pos=pos)))
