"""Words what a scan found, as text for the terminal and as one HTML file with no script and no link to anything."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, StrictUndefined

from sublens.analysis.scan.comparing import RARE, SIGNIFICANT
from sublens.analysis.scan.search import Search
from sublens.lens.table import table
from sublens.protocol.events import Hello
from sublens.protocol.visible import made_visible

if TYPE_CHECKING:
    from sublens.analysis.scan.hits import Findings, Hit

REPORT_START = '<!doctype html>\n<meta charset="utf-8">\n<meta name="generator" content="sublens scan">\n'
"""Every report starts with this, so that no other file is taken for one and replaced."""

_FAINTEST, _FULLEST = 2.0, 6.0  # The tint starts at the first score, and is full at the second or at the hit's own.
_LISTED_DIFFERENCES = 12
_LISTED_HITS = 3
_CONTEXT_CHARACTERS = 84
_NOTHING = "Nothing stands out that the conversations do not say."
_INVISIBLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Report:
    name: str
    """The name of the file that was searched."""
    count: int
    failed: int
    search: Search
    hello: Hello
    layers: list[int]
    findings: "list[Findings]"
    comparison: list[Any]
    command: "Callable[[Hit], str]"
    """Gives the command that opens a hit."""

    def html(self) -> str:
        template = files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
        environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
        page = environment.from_string(template).render(
            report=self, tint=_tint, odds=_odds, rare=RARE, significant=SIGNIFICANT, faintest=_FAINTEST
        )
        return REPORT_START + _INVISIBLE.sub(lambda match: escape(made_visible(match[0])), page)

    def text(self) -> str:
        paragraphs = [self.setting]
        for own in self.findings:
            hits = sorted(own.never_said[:_LISTED_HITS] + own.said[:1], key=lambda hit: hit.rank)
            lines = _hit_table(hits if own.name else own.never_said[:_LISTED_DIFFERENCES])
            paragraphs.append(f"{own.name}{': ' * bool(own.name)}{self.tally(own)}\n{lines}".strip())
        if self.search.by is not None:
            names = ("concept", "group", "auc", "share", "others_share", "p_adjusted")
            rows = [[_one_line(str(row[name])) for name in names] for row in self.differences]
            paragraphs.append(f"{self.verdict}\n{table([list(names), *rows]) if rows else ''}".strip())
        if hits := [hit for own in self.findings for hit in own.never_said or own.said]:
            paragraphs.append(f"To open a hit, give its line:\n{self.command(min(hits, key=lambda hit: hit.rank))}")
        return "\n\n".join(paragraphs)

    @property
    def setting(self) -> str:
        """Says what was searched, and with what."""
        assert self.hello.lens
        whose = f"the {' and '.join(self.search.roles)} text" if self.search.roles else "all but system prompts"
        place = "" if self.search.at is None else f' at "{self.search.at}"'
        return (
            f"{self.hello.model}, {self.hello.lens.source} lens, layers {' '.join(map(str, self.layers))}; "
            f"{whose}{place} in {self.count - self.failed:,} of {self.count:,} conversations"
        )

    def tally(self, own: "Findings") -> str:
        """Says how many conversations have the concept, beside how many would seem to by chance."""
        if not own.name:
            return "These words stand out most, and their conversations never say them." if own.never_said else _NOTHING
        return (
            f"Found in {own.counts['rare']:,} of {own.counts['all']:,} (chance < {RARE}), "
            f"and never said in {own.counts['never said']:,} of those. "
            f"Unrelated text would give about {RARE * own.counts['all']:,.2f}."
        )

    @property
    def differences(self) -> list[Any]:
        return self.comparison[:_LISTED_DIFFERENCES]

    @property
    def verdict(self) -> str:
        """Says whether any difference between the groups is more than chance."""
        by, tried = f'"{self.search.by}"', len(self.comparison)
        if standing := sum(row["p_adjusted"] < SIGNIFICANT for row in self.comparison):
            return f"By {by}, chance does not explain {standing} of {tried:,} differences (p_adjusted < {SIGNIFICANT})."
        if all(row["p"] == 1 and row["auc"] == 0.5 for row in self.comparison):
            return (
                f"By {by}, nothing can be compared. That takes conversations of about the same length in two groups, "
                "and a concept that is watched or stands out in several."
            )
        return f"By {by}, no difference is more than chance would give among {tried:,}. The largest are listed."


def _hit_table(hits: "list[Hit]") -> str:
    if not hits:
        return ""
    is_watched = "chance" in hits[0].row
    rows = [["line", "score", *(("chance", "said") if is_watched else ("word",)), "context"]]
    for row in (hit.row for hit in hits):
        said = "here" if row.get("said") == "True" else "elsewhere" if row.get("said_anywhere") == "True" else "never"
        middle = (row["chance"], said) if is_watched else (row["concept"],)
        rows.append([row["line"], f"{float(row['score']):.1f}", *middle, _one_line(row["context"])])
    return table(rows)


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _CONTEXT_CHARACTERS else f"{line[: _CONTEXT_CHARACTERS - 3]}..."


def _tint(score: float | None, peak: str) -> int:
    """Returns the strength of a token's tint, from 0 to 100."""
    return round(100 * min(max((score or 0) - _FAINTEST, 0) / (max(float(peak), _FULLEST) - _FAINTEST), 1))


def _odds(chance: float) -> str:
    """Words a chance. The fit was checked only to about one in a thousand, so far rarer ones are not told apart."""
    if chance >= 0.1:
        return f"{chance:.0%}"
    return "under 1 in 10,000" if chance < 1e-4 else f"1 in {float(f'{1 / chance:.2g}'):,.0f}"
