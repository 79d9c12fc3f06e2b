"""Turns a conversation or raw text into the tokens that the model reads, each with the text that it stands for."""

from dataclasses import dataclass, field, replace
from itertools import pairwise

from tokenizers import pre_tokenizers

from sublens.common.errors import SublensError
from sublens.model.adapter import Model
from sublens.model.layout import NO_LABEL, Label, Layout, Span
from sublens.model.replies import History
from sublens.model.template import BREAK, ChatTemplate, any_of, as_plain_text, without_template
from sublens.model.tokenizer import missing_opening, settle_thinking_switch
from sublens.model.vocabulary import Vocabulary
from sublens.protocol.places import PlacedToken
from sublens.protocol.reasoning import THINK, join_prefill
from sublens.protocol.requests import Chat
from sublens.protocol.transcripts import unread_notes

_SAMPLE_CHARACTERS = 8192  # A longer text is first measured by its start.


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    pieces: list[str]
    """The text that each token completes."""
    turn_start: int
    """Position of the first token of the newest turn."""
    message: range
    """Positions from the first to the last token that the turn's own messages hold."""
    raw: bool
    labels: list[Label]
    """The role and the message of each token, and what it is to that message."""
    reply_start: int
    """Position of the reply's first token. Any ids from here on are the prefill's."""
    notes: list[str] = field(default_factory=list)
    """What could not be read, and what the template left out."""
    holds_back_space: bool = False
    """Whether the prefill's last space is left for the next token to start with, as words' tokens do."""

    @property
    def last_reply(self) -> int | None:
        """Returns the position of the first token of the last answer or call that an assistant's message holds."""
        said = [(label.message, -pos) for pos, label in enumerate(self.labels) if pos and label.is_answer]
        return -max(said)[1] if said else None

    def placed(self) -> list[PlacedToken]:
        """Lists the tokens as places are chosen from them. Only a prefill, or a last written message, is the reply."""
        last = next((label for label in reversed(self.labels) if label.kind != "template"), None)
        replying = last.message if last and last.is_said else -1
        return [
            PlacedToken(pos, text, role, message, kind == "template", message == replying and kind != "template")
            for pos, (text, (role, message, kind)) in enumerate(zip(self.pieces, self.labels, strict=True))
        ]


class ChatFormat:
    """Encodes requests for one model, and knows which tokens end its replies."""

    def __init__(self, model: Model, vocabulary: Vocabulary) -> None:
        self._tokenizer = model.tokenizer
        self._vocabulary = vocabulary
        self._context = model.context
        self.has_template = bool(self._tokenizer.chat_template)
        self.has_thinking = self.has_template and settle_thinking_switch(self._tokenizer)
        self._template = ChatTemplate(self._tokenizer, vocabulary) if self.has_template else None
        self.history = History(str(self._tokenizer.chat_template))
        self.stop_ids = self._find_stop_ids(model, self._template.after_reply if self._template else "")
        self._markers = any_of(vocabulary.markers.values())
        self._special = any_of(vocabulary.markers[id_] for id_ in vocabulary.special)

        backend = self._tokenizer.backend_tokenizer
        steps = [pre_tokenizers.Split(BREAK, "removed"), backend.pre_tokenizer]
        backend.pre_tokenizer = pre_tokenizers.Sequence([step for step in steps if step is not None])

    @property
    def has_tools(self) -> bool:
        """Says whether the chat template shows the model the tools that a request offers."""
        return bool(self._template and self._template.has_tools)

    def encode(self, request: Chat) -> Prompt:
        """Returns the request's tokens, and raises if the template refuses it or the context cannot hold it."""
        raw = request.messages is None or not self.has_template
        layout, prefill = self._join_prefill(self._lay_out(request), request.prefill or "")
        self._refuse_if_start_overflows(layout.text)
        ids, spans = self._tokenize(layout.text, raw=raw)
        if not ids and self._tokenizer.bos_token_id is not None:
            ids, spans = [self._tokenizer.bos_token_id], [None]
        if not ids:
            raise SublensError("The prompt is empty, and this model has no token to start from. Write something.")

        labels, first = layout.labels(spans), request.first_own
        inside = [
            pos
            for pos, label in enumerate(labels)
            if label.kind != "template" and (label.message is None or label.message >= first)
        ]
        start = layout.start_of(first) if request.history else 0
        before = [pos for pos, span in enumerate(spans) if span and span.stop <= start]
        prompt = Prompt(
            ids=ids,
            pieces=self._pieces(layout.text, ids, spans),
            turn_start=min(before[-1] + 1 if before else 0, len(ids) - 1),
            message=range(inside[0], inside[-1] + 1) if inside else range(0),
            raw=raw,
            labels=labels,
            reply_start=len(ids),
            notes=[*unread_notes(request.messages or []), *layout.notes],
        )
        return self._with_prefill(prompt, prefill, request) if prefill else prompt

    def _lay_out(self, request: Chat) -> Layout:
        if request.messages is None:
            whole = range(len(request.text))
            return Layout(request.text, [Span(whole, NO_LABEL._replace(kind="text"))], [Span(whole, NO_LABEL)])
        if self._template is None:
            return without_template(request, self._markers)
        return self._template.lay_out(request, self.history.separated(request.messages))

    def _join_prefill(self, layout: Layout, prefill: str) -> tuple[Layout, str]:
        """Returns the layout with the ending that leads to the prefill, and the prefill as the tokenizer takes it."""
        prefill = as_plain_text(self._special, prefill)
        if not prefill or not self.has_template:
            return layout, prefill
        for marker in THINK:
            prefill = prefill.replace(marker[0] + BREAK + marker[1:], marker)
        start = max((span.characters.stop for span in layout.parts), default=0)
        lead_in, prefill = join_prefill(layout.text[start:], prefill, str(self._tokenizer.chat_template))
        return replace(layout, text=layout.text[:start] + lead_in), prefill

    def _with_prefill(self, prompt: Prompt, prefill: str, request: Chat) -> Prompt:
        """Adds the prefill, which is tokenized apart from the prompt, as a reply that the model writes would be."""
        self._refuse_if_start_overflows(prefill)
        holds_back = prefill.endswith(" ") and request.max_tokens > 0
        # A base model's reply runs on from the text, so it must not get the space that some tokenizers open one with.
        text = BREAK * prompt.raw + (prefill[:-1] if holds_back else prefill)
        ids, spans = self._tokenize(text, raw=False)
        if (length := len(prompt.ids) + len(ids) + holds_back) > self._context:
            raise self._too_long(f"{length:,} tokens")
        return replace(
            prompt,
            ids=prompt.ids + ids,
            pieces=prompt.pieces + self._pieces(text, ids, spans),
            labels=prompt.labels + [Label("assistant", len(request.messages or []), "text")] * len(ids),
            holds_back_space=holds_back,
        )

    def _pieces(self, text: str, ids: list[int], spans: list[range | None]) -> list[str]:
        return [
            self._tokenizer.decode([id_]) if span is None else text[span.start : span.stop].replace(BREAK, "")
            for id_, span in zip(ids, spans, strict=True)
        ]

    def _refuse_if_start_overflows(self, text: str) -> None:
        """Tokenizes only as much of a long text as it takes to pass the context, since every other chat waits."""
        # Cutting the text can split its last token into bytes, of which a character has at most four.
        too_many = self._context + 4 * self._vocabulary.longest
        length = _SAMPLE_CHARACTERS
        while length < len(text):
            (start,) = self._tokenizer.backend_tokenizer.encode_batch_fast([text[:length]], add_special_tokens=False)
            if len(start) > too_many:
                raise self._too_long(f"{len(text.replace(BREAK, '')):,} characters, or over {self._context:,} tokens")
            # Aim a little past where the context would end at this rate, but distrust a start with few tokens.
            length = int(length * min(8, 1.2 * too_many / max(len(start), 1)))

    def _tokenize(self, text: str, *, raw: bool) -> tuple[list[int], list[range | None]]:
        """Returns ids, and spans that cover the text with no gap or overlap. A token that is not in it has None."""
        encoding = self._tokenizer(text, add_special_tokens=False, verbose=False).encodings[0]
        opening = missing_opening(self._tokenizer, encoding.ids) if raw else []
        if len(opening) + len(encoding) > self._context:
            raise self._too_long(f"{len(opening) + len(encoding):,} tokens")
        spans: list[range | None] = [None] * len(opening)
        start = 0
        for own, following in pairwise([*encoding.offsets, None]):
            stop = len(text)
            if own and following:
                # Offsets overlap within a character, and may leave out a word's leading space or a merged accent.
                own_stop = min(own[1], following[0])
                stop = own_stop + len(text[own_stop : following[0]].rstrip(" "))
            spans.append(range(start, max(start, stop)))
            start = max(start, stop)
        return opening + encoding.ids, spans

    def _find_stop_ids(self, model: Model, after_reply: str) -> set[int]:
        stop_ids: set[int | None] = set()
        for source in (model.network.generation_config, model.config, self._tokenizer):
            named = getattr(source, "eos_token_id", None)
            stop_ids.update(named if isinstance(named, list) else [named])
        ending = self._tokenizer.encode(after_reply, add_special_tokens=False)
        stop_ids.add(next((id_ for id_ in ending if id_ in self._vocabulary.markers), None))
        return {id_ for id_ in stop_ids if id_ is not None}

    def _too_long(self, size: str) -> SublensError:
        return SublensError(
            f"The conversation has {size}, and the model's context holds {self._context:,} tokens. "
            "Shorten the message or start a new chat."
        )
