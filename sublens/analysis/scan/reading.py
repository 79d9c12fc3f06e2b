"""Runs conversations through the model, and finds in each the best place of each concept, or what stands out."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from sublens.analysis.scan.scores import Chance, Scorer
from sublens.analysis.scan.search import Search
from sublens.analysis.scan.transcript import Transcript
from sublens.engine.continuations import read_texts
from sublens.engine.engine import Engine
from sublens.protocol.concepts import is_set, members_of, name_of
from sublens.protocol.highlights import unspoken
from sublens.protocol.record import Thought
from sublens.protocol.tables import Row

Part = TypeVar("Part")

_DEPTHS = 0.4, 0.85  # Earlier layers add noise. Later ones hold little but the next token, and cost more blocks.
_LEAST_SHARED_TOKENS = 64  # An opening gets passes of its own only if that saves this many tokens.


class Scanner:
    """Does one search with one engine."""

    @torch.inference_mode()
    def __init__(self, engine: Engine, search: Search) -> None:
        self.engine, self.search = engine, search
        self.readout = engine.readout_at("main", search.layers or _default_layers(engine, search))
        if search.watch:
            self._scorer = Scorer(engine, self.readout, search.watch)
            self._chance = Chance(engine, self.readout, search.watch, self._scorer)
        else:
            self._top_k = engine.top_k(self.readout)

    def rows(self, transcripts: list[Transcript], report: Callable[[float], None]) -> list[list[Row]]:
        """Returns the rows of each conversation. `report` is told the share of the tokens that have been searched."""
        if self.search.watch:
            return list(map(self._hits, transcripts, self.read(transcripts, self._best_cells, report)))
        return list(map(self._highlights, transcripts, self.read(transcripts, self._thoughts, report)))

    @torch.inference_mode()
    def read(
        self, transcripts: Sequence[Transcript], reduce: Callable[[torch.Tensor], Part], report: Callable[[float], None]
    ) -> list[list[Part]]:
        """Returns for each conversation what `reduce` makes of the residuals at its searched positions, in parts."""
        parts: dict[Transcript, list[Part]] = {transcript: [] for transcript in transcripts}
        total, done = sum(len(transcript.searched) for transcript in transcripts), 0
        for alike in _by_opening(transcripts):

            def take(index: int, first: int, residuals: torch.Tensor, alike: list[Transcript] = alike) -> None:
                nonlocal done
                searched = alike[index].searched
                if own := searched[bisect_left(searched, first) : bisect_left(searched, first + len(residuals))]:
                    parts[alike[index]].append(reduce(residuals[[pos - first for pos in own]]))
                    done += len(own)
                    report(done / total)

            self.engine.complete(read_texts(self.engine.runner, [one.ids for one in alike], self.readout.layers, take))
        return list(parts.values())

    def _best_cells(self, residuals: torch.Tensor) -> torch.Tensor:
        """Returns [tokens, concepts, 3]: the best score at each token, and the indexes of its layer and its member."""
        by_layer, members = self._scorer.of_members(residuals).max(dim=-1)
        scores, layers = by_layer.max(dim=1)
        return torch.stack([scores, layers, members.gather(1, layers[:, None])[:, 0]], dim=-1)

    def _hits(self, transcript: Transcript, parts: list[torch.Tensor]) -> list[Row]:
        cells = torch.cat(parts)
        scores, indexes = cells[..., 0].max(dim=0)
        best, chances = cells[indexes, range(len(indexes))].tolist(), self._chance.of(scores, len(cells))
        rows = []
        for concept, index, (score, layer, member), chance in zip(
            self.search.watch, indexes.tolist(), best, chances, strict=True
        ):
            pos = transcript.searched[index]
            found: Row = {"concept": name_of(concept), "score": round(score, 3), "chance": float(f"{chance:.3g}")}
            found["layer"] = self.readout.layers[int(layer)]
            found["member"] = members_of(concept)[int(member)] if is_set(concept) else None
            rows.append(found | transcript.said(concept, pos) | transcript.place(pos))
        return rows

    def _thoughts(self, residuals: torch.Tensor) -> list[list[Thought]]:
        batches = self.engine.runner.head_batches(range(len(residuals)), len(self.readout.layers))
        transported = (self.readout.transport(residuals[batch.start : batch.stop]) for batch in batches)
        return [fields["thoughts"] for states in transported for fields in self._top_k.of(states)]

    def _highlights(self, transcript: Transcript, parts: list[list[list[Thought]]]) -> list[Row]:
        """A conversation in which nothing stands out still gets a row, with no concept."""
        readings = zip(transcript.searched, (thoughts for part in parts for thoughts in part), strict=True)
        return [
            {"concept": one.word, "score": one.score, "weight": round(one.weight, 3), "layer": one.layer}
            | transcript.place(one.pos)
            for one in unspoken(readings, transcript.mentions)[: self.search.words]
        ] or [{}]


def _default_layers(engine: Engine, search: Search) -> list[int]:
    """Named concepts are read at the middle ones of the shown layers. What stands out is found at all of them."""
    shown, last = engine.readout.layers, max(engine.model.last_block, 1)
    middle = [layer for layer in shown if _DEPTHS[0] <= layer / last <= _DEPTHS[1]]
    return middle if search.watch and middle else shown


def _by_opening(transcripts: Sequence[Transcript]) -> list[list[Transcript]]:
    """Puts conversations that have a system prompt in common together, so that it is computed once."""
    openings = [transcript.opening for transcript in transcripts]
    counts, alike = Counter(openings), defaultdict(list)
    for transcript, opening in zip(transcripts, openings, strict=True):
        alike[opening if (counts[opening] - 1) * len(opening) >= _LEAST_SHARED_TOKENS else ()].append(transcript)
    return list(alike.values())
