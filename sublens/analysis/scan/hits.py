"""Chooses the best of a scan's rows, and reads their conversations again for the score of every token nearby."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import torch

from sublens.analysis.scan.comparing import RARE
from sublens.analysis.scan.reading import Scanner
from sublens.analysis.scan.scores import Scorer
from sublens.analysis.scan.search import Search, Source
from sublens.analysis.scan.transcript import Transcript
from sublens.common.errors import SublensError
from sublens.common.progress import Progress
from sublens.protocol.concepts import name_of

_SHOWN_HITS = 24  # Over all concepts, though each has at least one.
_MOST_FOR_CONCEPT = 12
_TOKENS_BEFORE, _TOKENS_AFTER = 80, 30


class TintedToken(NamedTuple):
    pos: int
    text: str
    score: float | None
    """It is None for a token that was not searched."""


@dataclass
class Hit:
    row: Mapping[str, str]
    """Its row, as the file of results has it."""
    concept: str
    """The concept as it is watched, which for a set has its members."""
    messages: list[tuple[str, list[TintedToken]]] = field(default_factory=list)
    """The role and the tokens of each message around it. A token at position -1 marks where text was left out."""

    @property
    def rank(self) -> tuple[float, float]:
        """Sorts the best first: the least likely by chance, or without a watched concept the most telling."""
        row = self.row
        return float(row["chance"]) if "chance" in row else -float(row["weight"]), -float(row["score"])


@dataclass
class Findings:
    """Holds the best hits of one watched concept, or of whatever stands out, which has no name."""

    name: str
    never_said: list[Hit] = field(default_factory=list)
    said: list[Hit] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    """How many rows there are in "all", how many are "rare" by chance, and how many of those are "never said"."""


def best_hits(rows: Iterable[Mapping[str, str]], search: Search) -> list[Findings]:
    """Keeps a few hits for each concept, most of them from conversations that never say it.

    A hit with the context of a better one is dropped, as conversations often share a system prompt. With nothing
    watched, so is one with the line or the word of a better one.
    """
    concepts = {name_of(concept): concept for concept in search.watch}
    findings = {name: Findings(name) for name in concepts or [""]}
    most = min(max(_SHOWN_HITS // len(concepts), 1), _MOST_FOR_CONCEPT) if concepts else _SHOWN_HITS
    for row in rows:
        if not row["concept"]:
            continue
        own, is_said = findings[row["concept"] if concepts else ""], row.get("said_anywhere") == "True"
        is_rare = bool(concepts) and float(row["chance"]) < RARE
        own.counts.update({"all": 1, "rare": is_rare, "never said": is_rare and not is_said})
        hits, hit = own.said if is_said else own.never_said, Hit(row, concepts.get(row["concept"], row["concept"]))
        same = ("context",) if concepts else ("context", "line", "concept")
        alike = [other for other in hits if any(other.row[name] == row[name] for name in same)]
        if all(hit.rank < other.rank for other in alike):
            kept = [other for other in hits if other not in alike]
            hits[:] = sorted([*kept, hit], key=lambda one: one.rank)[: max(most // 3, 1) if is_said else most]
    return list(findings.values())


@torch.inference_mode()
def tint(findings: list[Findings], scanner: Scanner, source: Source, progress: Progress) -> None:
    """Fills in the `messages` of every hit."""
    hits, engine = [hit for own in findings for hit in own.never_said + own.said], scanner.engine
    if not hits:
        return
    concepts, shown = list(dict.fromkeys(hit.concept for hit in hits)), {}
    lines = {int(hit.row["line"]) for hit in hits}
    for entry in source():
        if entry.line in lines and entry.conversation:
            with suppress(SublensError):  # It shares its line with the conversation that has the hit.
                transcript = Transcript.of(entry.conversation, scanner.search, engine.format)
                if own := [hit for hit in hits if int(hit.row["line"]) == entry.line and _is_in(hit, transcript)]:
                    last = max(int(hit.row["pos"]) for hit in own) + _TOKENS_AFTER
                    shown[Transcript(transcript.prompt, [pos for pos in transcript.searched if pos <= last])] = own
    scorer = Scorer(engine, scanner.readout, concepts)
    found = scanner.read(
        list(shown),
        lambda residuals: scorer.of_members(residuals).amax(dim=(1, 3)),
        lambda share: progress("Reading the best hits for the report", share),
    )
    for (transcript, own), parts in zip(shown.items(), found, strict=True):
        for hit in own:
            scores = torch.cat(parts)[:, concepts.index(hit.concept)].tolist()
            hit.messages = _around(transcript, int(hit.row["pos"]), dict(zip(transcript.searched, scores, strict=True)))


def _is_in(hit: Hit, transcript: Transcript) -> bool:
    pos = int(hit.row["pos"])
    return pos in transcript.searched and transcript.place(pos)["context"] == hit.row["context"]


def _around(transcript: Transcript, centre: int, scores: dict[int, float]) -> list[tuple[str, list[TintedToken]]]:
    pieces, labels = transcript.prompt.pieces, transcript.prompt.labels
    own = [pos for pos, label in enumerate(labels) if label.kind != "template"]
    near, messages = [pos for pos in own if -_TOKENS_BEFORE <= pos - centre <= _TOKENS_AFTER], []
    for (role, _, kind), positions in groupby(near, labels.__getitem__):
        tokens: list[TintedToken] = []
        for pos in positions:
            token = TintedToken(pos, pieces[pos], scores.get(pos))
            if tokens and not tokens[-1].text:  # The tokens of one character are shown as the highest of them.
                token = max(tokens.pop(), token, key=lambda one: one.score or 0)._replace(text=token.text)
            tokens.append(token)
        messages.append(({"reasoning": "reasoning", "call": "tool call"}.get(kind, role or "text"), tokens))
    if near[0] > own[0]:
        messages[0][1].insert(0, TintedToken(-1, "… ", None))
    if near[-1] < own[-1]:
        messages[-1][1].append(TintedToken(-1, " …", None))
    return messages
