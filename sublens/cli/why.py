"""Prints the words behind one token for `sublens run --why`."""

from sublens.api.session import Turn
from sublens.cli.ledger import probability
from sublens.cli.terminal import show
from sublens.lens.table import table
from sublens.protocol.turns import RecordedTurn
from sublens.protocol.why import Cause, Why

_HELPING, _HINDERING = 8, 3
_QUOTED_CHARACTERS = 30
_LEGEND = (
    "Amounts are what the token's log-odds lose when the word is removed, in nats. A word with a minus hindered.\n"
    "* not in the text so far   @ layer"
)


def report_why(turn: Turn, pos: str | None) -> None:
    """Asks why the token after `pos` was said, which by default is the reply's first, and prints the answer."""
    show("\n" + why_table(turn.recorded, turn.questions.why(pos)))


def why_table(turn: RecordedTurn, why: Why) -> str:
    """Returns a line for the words that helped most, those that hindered most, and any other that was removed."""
    tokens = turn.tokens()

    def line(cause: Cause) -> list[str]:
        return [
            cause.word + "*" * (not cause.said),
            f"{cause.estimate:+.2f}",
            "" if cause.measured is None else f"{cause.measured:+.2f}",
            f"{min(cause.random):+.2f} to {max(cause.random):+.2f}" if cause.random else "",
            f"{cause.pos} {tokens.get(cause.pos, '')!r} @{cause.layer}",
        ]

    strongest = why.causes[:_HELPING] + [cause for cause in why.causes[-_HINDERING:] if cause.estimate < 0]
    rows = [line(cause) for cause in why.causes if cause in strongest or cause.measured is not None]
    before = "".join(text for pos, text in tokens.items() if (pos or 0) <= why.pos)[-_QUOTED_CHARACTERS:]
    title = f"Why {why.token} (probability {probability(why.p)}) after position {why.pos}, ...{before!r}:"
    lines = table([["word", "estimate", "measured", "random removals", "strongest at"], *rows])
    return "\n".join([title, lines, _LEGEND, *(f"Note: {note}" for note in why.notes or [])])
