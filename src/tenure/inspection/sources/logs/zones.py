"""Finding the zone of times that have none, and the moment that kubectl's ages count back from."""

import re
from collections import defaultdict
from datetime import UTC, datetime
from math import inf

from tenure.inspection.clues import Hint
from tenure.inspection.evidence import WIDEST_ZONE, ElectionEvent, Evidence, Source, What
from tenure.inspection.sources.logs.envelopes import Line
from tenure.inspection.sources.logs.years import COMMON_YEAR, DAY, in_year

# Every zone is a multiple of this many seconds from UTC.
QUARTER = 900
SAME_MOMENT = 2
# A container ends this soon after its last line.
EXITING = 60
WRITTEN_ZONE = re.compile(r"\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|([+-])(\d\d):?(\d\d))")
# Stands for the moment of a table that nothing dates.
UNDATED = datetime(COMMON_YEAR, 7, 1, tzinfo=UTC).timestamp()
# How far off a table's moment may be, when it is taken from the rest of the evidence.
GUESSED = 300


def offset_between(local: Line, zoned: Line, zoned_text: str) -> float | None:
    """Return the zone of a line's time, judging by an adjacent line of the same log."""
    if local.time is None or zoned.time is None:
        return None
    time = local.time
    if not local.year_known:
        moment, year = (
            datetime.fromtimestamp(time, UTC),
            datetime.fromtimestamp(zoned.time, UTC).year,
        )
        candidates = (in_year(moment, year + step) for step in (-1, 0, 1))
        time = min(candidates, key=lambda each: abs(each - (zoned.time or 0)))
    if written := WRITTEN_ZONE.search(zoned_text):
        sign, hours, minutes = written.groups("0")
        offset = (int(hours) * 3600 + int(minutes) * 60) * (-1 if sign == "-" else 1)
        if abs(time - offset - zoned.time) < QUARTER - SAME_MOMENT:
            return offset
    return _as_a_zone(time - zoned.time)


def _as_a_zone(difference: float, slack: float = SAME_MOMENT) -> float | None:
    offset = round(difference / QUARTER) * QUARTER
    return offset if abs(difference - offset) <= slack and abs(offset) <= WIDEST_ZONE else None


def settle_zones(evidence: Evidence) -> None:
    """Move local times to UTC, where the evidence shows their zone. Settle the years first."""
    acquired: dict[str, list[float]] = defaultdict(list)
    for lock in evidence.locks:
        acquired[lock.name] += filter(None, [lock.acquire_time])
    dated = [e for e in evidence.events if e.what is What.ACQUIRED and e.time and e.age is None]
    for event in dated:
        acquired[event.name] += [event.start] * event.zone_known
    offsets: dict[tuple[Source, str | None], set[float]] = defaultdict(set)
    for event in dated:
        if not event.zone_known:
            found = (_as_a_zone(event.start - time) for time in acquired[event.name][-50:])
            offsets[event.source, event.pod].update(each for each in found if each is not None)
    for end in evidence.clues:
        if end.symptom is Hint.LOG_END and end.source.ended_at and not end.zone_known:
            offset = _as_a_zone(end.start - end.source.ended_at, EXITING)
            offsets[end.source, end.pod].update([] if offset is None else [offset])
    for (source, pod), fitting in offsets.items():
        if len(fitting) == 1:
            source.zones.setdefault(pod, min(fitting))
    for fact in evidence.lines:
        offset = fact.source.zones.get(fact.pod)
        if offset is not None and fact.time is not None and not fact.zone_known and fact.year_known:
            fact.time, fact.until = fact.time - offset, fact.until and fact.until - offset
            fact.zone_known = True


def settle_ages(evidence: Evidence) -> None:
    """Give a time to each event that kubectl printed with an age."""
    tables: dict[Source, list[ElectionEvent]] = defaultdict(list)
    began: dict[tuple[str, str | None], float] = {}
    newest: dict[str, float] = defaultdict(lambda: -inf)
    for event in evidence.events:
        if event.age is not None and event.time is None:
            tables[event.source].append(event)
        elif event.time and event.year_known:
            newest[event.name] = max(newest[event.name], event.end)
            if event.what is What.ACQUIRED:
                began[event.name, event.holder or event.pod] = event.time
    for lock in evidence.locks:
        newest[lock.name] = max(newest[lock.name], lock.renew_time or -inf)
        if lock.acquire_time:
            began[lock.name, lock.holder] = lock.acquire_time
    for source, rows in tables.items():
        now, slack = _moment_of(rows, began)
        if now == -inf:
            now, slack = max(source.capture.newest, *(newest[row.name] for row in rows)), GUESSED
        for row in rows:
            row.year_known, row.slack = now > -inf, row.slack + slack
            row.time = (now if row.year_known else UNDATED) - (row.age or 0)


def _moment_of(
    rows: list[ElectionEvent], began: dict[tuple[str, str | None], float]
) -> tuple[float, float]:
    """Date a table by its youngest row whose exact time is known. Return its error too."""
    for row in sorted(rows, key=lambda row: row.age or 0):
        names = row.holder, (row.holder or "").partition("_")[0]
        time = next(filter(None, (began.get((row.name, name)) for name in names)), None)
        if time and row.what is What.ACQUIRED and (row.age or 0) < 30 * DAY:
            return time + (row.age or 0), row.slack
    return -inf, 0
