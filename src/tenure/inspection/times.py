"""Times as electors write them, and as we print them."""

import re
from datetime import UTC, datetime

# Earlier than Kubernetes: a zero time, as Go and Java write for "never".
EARLIEST = datetime(2014, 1, 1, tzinfo=UTC)
LATEST = datetime(9999, 1, 1, tzinfo=UTC)
AGE = r"(?:\d{1,6}[smhdy])+"
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "y": 365 * 86400}


def parse_age(text: str) -> tuple[float, float]:
    """Return the seconds in an age that kubectl printed, and how many it may have left out."""
    parts = re.findall(r"(\d+)(\D)", text)
    return sum(int(number) * UNITS[unit] for number, unit in parts), UNITS[parts[-1][1]]


def parse_time(value: object, *, assume_utc: bool = False) -> float | None:
    """Read any ISO 8601 form. A time without a zone gives None, unless `assume_utc` is set."""
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
    except ValueError:
        return None
    if not moment.tzinfo and assume_utc:
        moment = moment.replace(tzinfo=UTC)
    return moment.timestamp() if moment.tzinfo and EARLIEST < moment < LATEST else None


def format_time(time: float | None) -> str | None:
    if time is None:
        return None
    return datetime.fromtimestamp(time, UTC).isoformat().replace("+00:00", "Z")


def format_span(seconds: float) -> str:
    """A length of time in its largest sensible unit, as kubectl shows an age."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"
