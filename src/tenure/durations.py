"""Durations as users give them."""

from datetime import timedelta
from math import inf

import durationpy

from tenure.errors import TenureError

Duration = float | str | timedelta


def seconds(value: Duration, name: str, longest_hours: float = 24) -> float:
    """Read a number of seconds, a `timedelta`, or a Go duration such as `1m30s`."""
    try:
        parsed = durationpy.from_str(value) if isinstance(value, str) else value
    except ValueError:
        raise TenureError(
            f"the {name} {value!r} is not a duration; give a number and a unit, as in 15s or 500ms"
        ) from None
    total = parsed.total_seconds() if isinstance(parsed, timedelta) else float(parsed)
    if not 0 <= total <= longest_hours * 3600 or total == inf:
        allowed = f"between 0s and {longest_hours}h" if longest_hours < inf else "of 0s or more"
        raise TenureError(f"the {name} {value!r} is out of range; give one {allowed}")
    return total
