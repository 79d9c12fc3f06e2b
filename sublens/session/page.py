"""The page as text, alone or carrying a session. It does not know who serves or saves it."""

from collections.abc import Iterable

from sublens.bundled import PAGE
from sublens.session.files import session_json
from sublens.session.record import Record

_SLOT = '<script id="session" type="application/json">{}</script>'


def page_html() -> str:
    return PAGE.read_text(encoding="utf-8")


def session_html(events: Iterable[Record]) -> str:
    """One file that plays the session from disk."""
    # With no "<" left in it, no text of the session can close the slot or open a comment.
    inert = session_json(events).replace("<", "\\u003c")
    return page_html().replace(_SLOT.format(""), _SLOT.format(inert), 1)
