"""Says where a figure's numbers come from, in the same sentences as the page's web/figures/caption.js."""

from collections.abc import Iterable, Sequence

from sublens.protocol.events import Hello, LensInfo
from sublens.protocol.record import Intervention, LensName
from sublens.protocol.turns import RecordedTurn
from sublens.protocol.wording import describe_edits

VOCABULARIES = {"english": "English words", "words": "all words", "tokens": "raw tokens"}

_QUOTE_CHARACTERS = 160
_SHORT_HASH = 8
_LENS_NAMES = {"jlens": "J-lens", "jpp": "J++ lens", "rlens": "R-lens"}


def quoted(text: str, most: int = _QUOTE_CHARACTERS) -> str:
    """Puts text in quotation marks, shortened to `most` characters."""
    return f"“{text[:most]}{'…' * (len(text) > most)}”"


def token_label(token: str) -> str:
    """Returns a token without the spaces around it, or a mark if nothing else is left."""
    return token.strip(" ") or "␣" * len(token) or "‹›"


def after(turn: RecordedTurn, pos: int) -> str:
    """Names the place that follows a position, by its token where the turn has that."""
    token = turn.tokens().get(pos)
    return f"after position {pos}" if token is None else f"after {quoted(token_label(token), 24)} (position {pos})"


def provenance(
    turn: RecordedTurn,
    lens: LensName = "main",
    positions: Iterable[int | None] = (),
    edits: Sequence[Intervention] | None = None,
) -> list[str]:
    """Returns the closing sentences of every caption. `positions` are those that were read through the lens."""
    hello, info = turn.hello, _lens_info(turn.hello, lens)
    sentences = _prompt_sentences(turn)
    if edits := turn.edits if edits is None else edits:
        sentences.append(f"Edits: {describe_edits(edits)}.")
    if info and info.positions:
        first, last = info.positions
        if any(pos is not None and not first <= pos <= last for pos in positions):
            fitted = f"The {_lens_name(info)} was fitted on positions {first}–{last}"
            sentences.append(f"{fitted}; readings outside them are extrapolations.")
    revision = f", revision {hello.revision.removeprefix('local-')[:_SHORT_HASH]}" if hello.revision else ""
    quantised = f", quantised to {hello.quantization}" if hello.quantization else ""
    return [*sentences, f"Model: {hello.model}{revision}{quantised}.", f"Lens: {_lens_phrase(info)}."]


def _prompt_sentences(turn: RecordedTurn) -> list[str]:
    settings = turn.user.settings
    if turn.user.messages:
        count = len(turn.user.messages)
        return [f"Conversation: {count} message{'s' * (count > 1)}, in which the user writes {quoted(turn.user.text)}."]
    is_raw = bool(settings and settings.raw)
    follows = turn.user.history or (turn.parent and not is_raw)
    sentences = [f"System prompt: {quoted(settings.system)}."] if settings and settings.system else []
    sentences.append(
        f"Prompt: {quoted(turn.user.text)}{', as raw text' * is_raw}{', after earlier turns' * bool(follows)}."
    )
    return sentences + ["Thinking mode was on."] * bool(settings and settings.thinking)


def _lens_info(hello: Hello, lens: LensName) -> LensInfo | None:
    return next((choice.info for choice in hello.lenses or [] if choice.name == lens), hello.lens)


def _lens_name(info: LensInfo) -> str:
    return _LENS_NAMES.get(info.kind, f"{info.kind} lens")


def _lens_phrase(info: LensInfo | None) -> str:
    if info is None:
        return "not recorded"
    details = [
        "an approximate J-lens" if info.approximate else None,
        info.source if info.source != info.kind else None,
        f"SHA-256 {info.sha256[:_SHORT_HASH]}" if info.sha256 else None,
    ]
    return f"{_lens_name(info)} ({', '.join(filter(None, details))})" if any(details) else _lens_name(info)
