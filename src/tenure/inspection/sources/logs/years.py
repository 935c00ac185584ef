"""Finding the year of klog's times from other evidence, since a capture may be of any age."""

from datetime import UTC, datetime
from functools import cache
from math import inf

from tenure.inspection.evidence import Clue, ElectionEvent, Evidence, Source

DAY = 86400
# Stand-ins for an unknown year.
LEAP_YEAR, COMMON_YEAR = 2000, 2002
YEAR = 366 * DAY
# A line may be this much later than the other evidence. A later line is from the year before.
AFTER_A_CAPTURE, AFTER_A_FACT = 2 * DAY, 90 * DAY


def yearless(month: int, day: int, hour: int, minute: int, second: float) -> float | None:
    midnight = _midnight(month, day)
    return None if midnight is None else midnight + 3600 * hour + 60 * minute + second


@cache
def _midnight(month: int, day: int) -> float | None:
    try:
        return datetime(LEAP_YEAR, month, day, tzinfo=UTC).timestamp()
    except ValueError:
        return None


def settle_years(evidence: Evidence) -> None:
    """Give each yearless event its year. Call this after every source has been read."""
    lines = evidence.lines
    unsure = [line for line in lines if not line.year_known]
    if not unsure:
        return
    facts = (evidence.locks, evidence.pods, evidence.nodes, lines, evidence.gauges)
    overall = max(_latest(source) for source in {fact.source for kind in facts for fact in kind})
    if overall == -inf:
        _put_in_order(unsure)
        return
    for event in unsure:
        own = _latest(event.source)
        _move_before(event, own if own > -inf else overall)
        event.year_known = True


def _latest(source: Source) -> float:
    """The latest time that a line captured along with `source` can have."""
    if taken := source.ended_at or source.local_time or source.read_at or source.capture.started_at:
        return taken + AFTER_A_CAPTURE
    return source.capture.newest + AFTER_A_FACT


def _put_in_order(events: list[ElectionEvent | Clue]) -> None:
    """Order events when nothing gives the year.

    The calendar is taken as a circle, and the last event is the one before the longest silence.
    """
    times = sorted({event.time for event in events if event.time is not None})
    if not times:
        return
    silences = zip(times, [*times[1:], times[0] + YEAR], strict=True)
    end = datetime.fromtimestamp(max(silences, key=lambda pair: pair[1] - pair[0])[0], UTC)
    year = COMMON_YEAR
    for moment in (datetime.fromtimestamp(time, UTC) for time in times):
        if (moment.month, moment.day) == (2, 29):
            year = LEAP_YEAR + (moment > end)
    for event in events:
        _move_before(event, in_year(end, year) + 1)


def _move_before(event: ElectionEvent | Clue, limit: float) -> None:
    if event.time is None:
        return
    moment = datetime.fromtimestamp(event.time, UTC)
    year = datetime.fromtimestamp(min(limit, 2.0**37), UTC).year
    time = in_year(moment, year)
    if time > limit:
        time = in_year(moment, year - 1)
    if event.until is not None:
        event.until = time + (event.until - event.time)
    event.time = time


def in_year(moment: datetime, year: int) -> float:
    # Counted from the month's first day, so that 29 February fits any year.
    return moment.replace(year=year, day=1).timestamp() + (moment.day - 1) * DAY
