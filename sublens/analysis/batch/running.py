"""Runs a batch's job a group of rows at a time, so that a row that fails costs no other and a kill loses little.

A scan uses the same grouping, the same handling of failures and the same fingerprint.
"""

import hashlib
import inspect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import torch
import transformers

from sublens.analysis.batch.answers import Tokens, shared_prefix
from sublens.analysis.batch.job import Job
from sublens.analysis.batch.prompts import Prompt
from sublens.analysis.batch.reading import BatchReader, EncodedPrompt
from sublens.common.errors import SublensError
from sublens.common.progress import Progress, ignore_progress
from sublens.engine.engine import Engine
from sublens.model.device import memory_errors
from sublens.protocol.tables import Row

# A group is what a kill can lose. Longer ones would find better matches of length, and pad less.
_GROUP_ROWS = 64
_GROUP_CHARACTERS = 8000
_EDITED_ROW_COUNTS_AS = 8

Item = TypeVar("Item")


def run_job(job: Job, engine: Engine, done: int = 0, progress: Progress = ignore_progress) -> Iterator[list[Row]]:
    """Yields the results of each group of prompts, in the table's order, after the first `done`."""
    reader, left = BatchReader(job, engine), job.prompts[done:]
    message, finished = f"Reading {len(left)} prompt{'s' * (len(left) != 1)}", 0
    for group in groups_of(left, _size_of, _GROUP_ROWS, _GROUP_CHARACTERS):
        progress(message, finished / len(left))
        results = {}
        for prompt, rows in _run_group(reader, group):
            results[prompt.line] = [job.input_cells(prompt) | row for row in rows]
            finished += 1
            progress(message, finished / len(left))
        yield [row for prompt in group for row in results[prompt.line]]


def groups_of(
    items: Iterable[Item], size_of: Callable[[Item], tuple[int, int]], most_rows: int, most_characters: int
) -> Iterator[list[Item]]:
    """Yields the items in order, ending a group when the rows or the characters that `size_of` gives reach a limit."""
    group: list[Item] = []
    rows = characters = 0
    for item in items:
        group.append(item)
        own_rows, own_characters = size_of(item)
        rows, characters = rows + own_rows, characters + own_characters
        if rows >= most_rows or characters >= most_characters:
            yield group
            group, rows, characters = [], 0, 0
    if group:
        yield group


def _size_of(prompt: Prompt) -> tuple[int, int]:
    characters = len(prompt.text) + sum(len(message.content) for message in prompt.history)
    return _EDITED_ROW_COUNTS_AS if prompt.edits else 1, characters


def _passes(engine: Engine, prompts: Sequence[Tokens]) -> Iterator[list[int]]:
    """Yields the indices of prompts of about the same length, as many as fit one pass, which bounds memory."""
    shared = len(shared_prefix(prompts))
    batch: list[int] = []
    for index in sorted(range(len(prompts)), key=lambda index: len(prompts[index].ids)):
        if batch and (len(batch) + 1) * (len(prompts[index].ids) - shared) > engine.runner.pass_tokens:
            yield batch
            batch = []
        batch.append(index)
    yield batch


def _run_group(reader: BatchReader, group: list[Prompt]) -> Iterator[tuple[Prompt, list[Row]]]:
    alike: dict[tuple[str | None, str | None], list[EncodedPrompt]] = defaultdict(list)
    contexts = Counter(prompt.context for prompt in group)
    for prompt in group:
        try:
            item = reader.prepare(prompt)
        except SublensError as error:
            yield prompt, [{"error": str(error)}]
        else:
            # Rows that have a system prompt or a history in common run together, so that it is computed once.
            context = prompt.context if contexts[prompt.context] > 1 else None
            alike[item.stack.key, context].append(item)
    for items in alike.values():
        for batch in _passes(reader.engine, [item.tokens for item in items]):
            for item, rows in run_together(reader.rows, [items[index] for index in batch], "this prompt"):
                yield item.prompt, rows


@torch.inference_mode()
def run_together(
    run: Callable[[list[Item]], list[list[Row]]], items: list[Item], what: str
) -> list[tuple[Item, list[Row]]]:
    """Returns each item with its rows. After a failure each runs alone, so only the one at fault gets an error."""
    try:
        with memory_errors(what):
            return list(zip(items, run(items), strict=True))
    except SublensError as error:
        if len(items) == 1:
            return [(items[0], [{"error": str(error)}])]
    return [result for item in items for result in run_together(run, [item], what)]


def fingerprint(job: object, engine: Engine) -> str:
    """Digests all that the results depend on, so that a resumed batch never mixes the rows of two different runs.

    The job's `repr` must hold all its inputs. `hello` stands for the weights, lens, layers and arithmetic.
    """
    model, tokenizer = engine.model, engine.model.tokenizer
    parts = [
        job,
        engine.hello.model_dump_json(exclude={"lenses": True, "lens": {"source"}}),
        tokenizer.chat_template,
        tokenizer.backend_tokenizer.to_str(),
        sorted(tokenizer.special_tokens_map.items()),
        sorted(engine.format.stop_ids),
        transformers.__version__,
        [_own_code(type(part)) for part in (model.network, tokenizer)],
    ]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _own_code(kind: type) -> list[bytes]:
    """Returns the source files that came with a checkpoint, for a class that --trust-remote-code took from them."""
    if not kind.__module__.startswith("transformers_modules."):
        return []
    return [path.read_bytes() for path in sorted(Path(inspect.getfile(kind)).parent.glob("*.py"))]
