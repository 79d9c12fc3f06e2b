"""Reads the token sequences that a lens is fitted on, from a corpus file or from the built-in text."""

import hashlib
import json
import re
from array import array
from bisect import bisect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import jinja2
from transformers import PreTrainedTokenizerBase

from sublens.common.errors import SublensError
from sublens.common.prefixes import shared_length
from sublens.model.tokenizer import opening_of

PASSAGE_TOKENS = 128
FIRST_POSITION = 16
VALID = slice(FIRST_POSITION, -1)
"""The positions that count. Earlier ones serve as attention sinks, and the last predicts nothing in the passage."""

BUILT_IN_TEXT = Path(__file__).parent / "data" / "calibration.txt"
BUILT_IN_NAME = "the built-in text"
_SHORTEST = FIRST_POSITION + 2
_LONGEST_PREAMBLE = 48  # Up to this many tokens of a record may be ones that every record starts with.
_CHARACTERS_AT_ONCE = 200_000  # A tokenizer takes about 200 bytes for each.
_ROLES = {"human": "user", "gpt": "assistant"}  # As ShareGPT's files call them.


@dataclass(frozen=True)
class Passages:
    ids: list[list[int]]
    source: str
    n_skipped: int = 0
    """The number of documents that were too short to have a valid position."""
    n_repeated: int = 0
    """The number of passages that were left out because they repeat an earlier one."""

    def digests(self, tokenizer: PreTrainedTokenizerBase) -> list[str]:
        """Names each passage by its opening, so that it is recognised with or without a beginning-of-sequence token."""
        openings = (ids[ids[0] == tokenizer.bos_token_id :][:96] for ids in self.ids)
        return [hashlib.sha256(repr(ids).encode()).hexdigest()[:16] for ids in openings]


def read_passages(path: Path | None, tokenizer: PreTrainedTokenizerBase, limit: int, *, bos: bool = True) -> Passages:
    """Returns the first `limit` different passages of a corpus, and reads no further. None is the built-in text."""
    source = path.name if path else BUILT_IN_NAME
    is_json = path and path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    found: dict[tuple[int, ...], list[int]] = {}
    n_skipped = n_repeated = 0
    for ids in (_record_passages if is_json else _text_passages)(path or BUILT_IN_TEXT, tokenizer, bos):
        if ids is None or tuple(ids) in found:
            n_repeated += 1
        elif len(ids) < _SHORTEST:
            n_skipped += 1
        else:
            found[tuple(ids)] = ids
        if len(found) == limit:
            break
    if not found:
        problem = f"none of its {n_skipped} documents has {_SHORTEST} tokens" if n_skipped else "it is empty"
        raise SublensError(f"There is nothing to fit on in {source}: {problem}.")
    return Passages(list(found.values()), source, n_skipped, n_repeated)


def encode(tokenizer: PreTrainedTokenizerBase, text: str, *, bos: bool = True) -> list[int]:
    """Tokenises a text, starting it with the beginning-of-sequence token if the model has one and `bos` is true."""
    text = text.encode(errors="replace").decode()  # JSON can hold half of an emoji.
    ids = tokenizer.encode(text, add_special_tokens=False, verbose=False)
    start = _start(tokenizer, bos)
    return ids if ids[:1] == start[:1] else start + ids


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as lines:
            yield lines
    except OSError as error:
        raise SublensError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SublensError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from None


def read_records(path: Path) -> Iterator[tuple[str, Any]]:
    """Yields each value of a JSON Lines file, or the one of a JSON file, after a phrase that says where it is."""
    with open_text(path) as lines:
        whole = path.suffix.lower() == ".json"
        for number, text in enumerate(["".join(lines)] if whole else lines, 1):
            try:
                if text.strip():
                    yield path.name if whole else f"Line {number} of {path.name}", json.loads(text)
            except json.JSONDecodeError as error:
                advice = " If it has one record a line, name it .jsonl." if whole and error.msg == "Extra data" else ""
                line = error.lineno if whole else number
                raise SublensError(f"Line {line} of {path.name} is not JSON: {error.msg}.{advice}") from None


def fields_of(record: Any) -> dict[str, Any]:
    """Returns a JSON object's fields by their lower-case names, and no fields for any other value."""
    return {key.strip().lower(): value for key, value in record.items()} if isinstance(record, dict) else {}


def _start(tokenizer: PreTrainedTokenizerBase, bos: bool) -> list[int]:
    """Returns the model's own opening. Where it has none, Anthropic's library still puts the BOS token first."""
    named = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
    return (opening_of(tokenizer) or named) if bos else []


def _text_passages(path: Path, tokenizer: PreTrainedTokenizerBase, bos: bool) -> Iterator[list[int] | None]:
    """Yields as many whole passages as each paragraph holds, or the paragraph itself if it is shorter than one."""
    start = _start(tokenizer, bos)
    room = PASSAGE_TOKENS - len(start)
    for text in _paragraphs(path):
        if re.match(r'\{"\w+":.*\}$', text.partition("\n")[0]):
            raise SublensError(f"{path.name} looks like JSON Lines. Name it .jsonl to have it read so.")
        ids = encode(tokenizer, text, bos=bos)[len(start) :]
        yield from (start + ids[at : at + room] for at in range(0, max(len(ids) - room, 0) + 1, room))


def _paragraphs(path: Path) -> Iterator[str]:
    """Yields the text between blank lines. A paragraph that is too long to tokenise at once comes in parts."""
    lines: list[str] = []
    size = 0
    with open_text(path) as stream:
        for line in chain(iter(lambda: stream.readline(_CHARACTERS_AT_ONCE), ""), [""]):
            if line.strip():
                lines.append(line.rstrip())
                size += len(line)
            if lines and (not line.strip() or size >= _CHARACTERS_AT_ONCE):
                yield "\n".join(lines)
                lines, size = [], 0


def _record_passages(path: Path, tokenizer: PreTrainedTokenizerBase, bos: bool) -> Iterator[list[int] | None]:
    """Yields one passage for each record, or None for a record that adds nothing to an earlier one.

    That is the record's start, unless this is a long system prompt or is shared with an earlier record. The passage
    then holds the record's first token and skips ahead, so that its valid positions begin where its own text does.
    """
    earlier: list[array[int]] = []  # They are kept sorted, so that a record shares the most with a neighbour.
    for where, record in _records(path):
        ids, preamble = _encode_record(record, where, tokenizer, bos)
        at = bisect(earlier, packed := array("i", ids))
        shared = max((shared_length(ids, other.tolist()) for other in earlier[max(at - 1, 0) : at + 1]), default=0)
        earlier.insert(at, packed)
        if (own := max(preamble, shared)) <= _LONGEST_PREAMBLE:
            yield ids[:PASSAGE_TOKENS]
        elif shared >= len(ids) - 1:
            yield None
        else:
            yield (ids[:1] + ids[own - FIRST_POSITION + 1 :])[:PASSAGE_TOKENS]


def _records(path: Path) -> Iterator[tuple[str, Any]]:
    for where, value in read_records(path):
        if isinstance(value, list) and not _is_conversation(value):
            yield from ((f"{where}, item {number},", record) for number, record in enumerate(value, 1))
        else:
            yield where, value


def _encode_record(record: Any, where: str, tokenizer: PreTrainedTokenizerBase, bos: bool) -> tuple[list[int], int]:
    """Returns the record's tokens, and how many of them come before the first message of a conversation."""
    fields = fields_of(record)
    names = ("input_ids", "messages", "conversations", "conversation", "text", "prompt", "content")
    value = next((fields[name] for name in names if fields.get(name) is not None), record)
    if isinstance(value, str):
        return encode(tokenizer, value[:_CHARACTERS_AT_ONCE], bos=bos), 0
    if _is_conversation(value):
        return _encode_conversation(value, where, tokenizer)
    if isinstance(value, list) and all(type(id_) is int and 0 <= id_ < len(tokenizer) for id_ in value):
        return value, 0
    raise SublensError(
        f'{where} is not a document. Give a string, {{"text": ...}}, {{"messages": [{{"role": ..., "content": ...}}]}} '
        f'or {{"input_ids": [...]}} with ids below {len(tokenizer)}.'
    )


def _is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all({"role", "from"} & fields_of(item).keys() for item in value)


def _encode_conversation(turns: list[Any], where: str, tokenizer: PreTrainedTokenizerBase) -> tuple[list[int], int]:
    if not tokenizer.chat_template:
        raise SublensError(f"{where} is a conversation, but this model has no chat template. Give it plain text.")
    messages = []
    for fields in map(fields_of, turns):
        role, content = str(fields.get("role", fields.get("from"))).lower(), fields.get("content", fields.get("value"))
        if not isinstance(content, str):
            raise SublensError(f"{where} has a message whose content is not text.")
        messages.append({"role": _ROLES.get(role, role), "content": content})
    # With other words in every turn but the system's, the tokens stay the same as far as the first such turn.
    altered = [turn if turn["role"] in ("system", "developer") else turn | {"content": "§"} for turn in messages]
    try:
        texts = [
            tokenizer.apply_chat_template(chat, tokenize=False, enable_thinking=False) for chat in (messages, altered)
        ]
    except jinja2.TemplateError as error:
        raise SublensError(f"{where} is refused by the model's chat template: {error}") from None
    ids, other = (encode(tokenizer, text[:_CHARACTERS_AT_ONCE], bos=False) for text in texts)
    preamble = shared_length(ids, other)
    return ids, preamble if preamble < len(ids) else 0
