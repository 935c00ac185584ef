"""Putting a line of the evidence into words, with its time and its source."""

from tenure.inspection.analysis.causes import Fact, Verdict
from tenure.inspection.evidence import ElectionEvent
from tenure.inspection.times import format_span, format_time
from tenure.text import clip

LONGEST_FACT = 600
QUOTED = 8


def cite(fact: str, source: str) -> str:
    return f"{clip(fact, LONGEST_FACT)} [{source}]"


def when(fact: Fact) -> str:
    if not fact.time:
        return "undated"
    if isinstance(fact, ElectionEvent) and fact.age is not None and not fact.year_known:
        return f"{format_span(fact.age)} ago"
    time = format_time(fact.end // 1) or ""
    if not fact.year_known:
        return time[5:-1].replace("T", " ")
    return time if fact.zone_known else f"{time[:-1]} (zone unknown)"


def quote(fact: Fact) -> str:
    who = f" {name}" if (name := fact.pod or fact.host) else ""
    times = f" ({fact.count} times)" if fact.count > 1 else ""
    words = fact.quote
    if not words and isinstance(fact, ElectionEvent):
        words = f"{fact.what}: {fact.detail or fact.cause or fact.holder}"
    return cite(f"{when(fact)}{who}{times}: {words}", fact.source.name)


def quotes(verdict: Verdict) -> list[str]:
    return list(dict.fromkeys(map(quote, verdict.proof)))[:QUOTED]
