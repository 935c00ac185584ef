"""When a schedule's slots fall, and which is the next to run. No I/O and no clock."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from tenure.errors import PermanentError

NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
LONGEST_EXPRESSION = 1000


@dataclass(frozen=True)
class Timetable:
    """A cron expression in a time zone. Times go in and come out in UTC, where they are ordered."""

    expression: str
    zone: ZoneInfo

    @classmethod
    def parse(cls, text: str, zone: str) -> "Timetable":
        """Read an expression, which may begin with `CRON_TZ=ZONE` in place of `zone`."""
        expression = str(text).strip()[: LONGEST_EXPRESSION + 1]
        if expression.startswith("CRON_TZ="):
            zone, _, expression = expression.removeprefix("CRON_TZ=").partition(" ")
        timetable = cls(NICKNAMES.get(expression, expression), time_zone(zone))
        try:
            if len(expression) > LONGEST_EXPRESSION:
                raise CronSimError("Too long")
            timetable.after(datetime(2000, 1, 1, tzinfo=UTC))
        except (CronSimError, StopIteration) as error:
            why = str(error).lower() or "it never comes"
            raise PermanentError(
                f"{expression[:80]!r} is not a schedule ({why}); "
                'give cron\'s five fields, as in "0 3 * * *"'
            ) from None
        return timetable

    def __str__(self) -> str:
        return f"{self.expression} {self.zone}"

    def after(self, moment: datetime) -> datetime:
        # In an hour that the clocks repeat, the first answers can be that hour's earlier round.
        return next(slot for slot in self._slots(moment - timedelta(minutes=1)) if slot > moment)

    def _slots(self, start: datetime, *, reverse: bool = False) -> Iterator[datetime]:
        """The slots of each minute beyond `start`.

        cronsim allows for daylight saving only with five fields, so the seconds are added here.
        """
        fields, midnight = self.expression.replace("?", "*").split(), datetime(2000, 1, 1)
        first = fields.pop(0) if len(fields) == 6 else "0"
        if len(fields) != 5:
            raise CronSimError("Wrong number of fields")
        fields[2], fields[4] = _days(fields[2], 1, 31), _days(fields[4], 0, 6)
        ticks = CronSim(f"{first} * * * * *", midnight - timedelta(seconds=1))
        seconds = sorted({each.second for each in islice(ticks, 60)}, reverse=reverse)
        for minute in CronSim(" ".join(fields), start.astimezone(self.zone), reverse=reverse):
            yield from (minute.astimezone(UTC) + timedelta(seconds=each) for each in seconds)

    def next_slot(self, last: datetime, now: datetime, catch_up: float) -> tuple[datetime, bool]:
        """Return the slot to run after `last`, and whether earlier ones are given up for it.

        Slots that were missed are run in order if they are within `catch_up` seconds of `now`. The
        latest is run however old it is.
        """
        first, horizon = self.after(last), now - timedelta(seconds=catch_up)
        if first >= horizon:
            return first, False
        if (slot := self.after(horizon)) > now:
            earlier = self._slots(slot + timedelta(minutes=1), reverse=True)
            slot = next(each for each in earlier if each <= now)
        return max(slot, first), slot > first


def _days(field: str, first: int, last: int) -> str:
    """Rewrite a day field so that cronsim reads it as a CronJob does.

    A day need only match one of the two fields, unless one of them is unrestricted. To cronsim that
    is any field that begins with a star, as `*/2` does, and its weeks run on to a second Sunday.
    """
    terms = [term.partition("/") for term in field.split(",")]
    spelt = []
    for days, slash, step in terms:
        stepped = slash and days.isalnum() and "L" not in days.upper()
        span = f"{first}-{last}" if days == "*" else f"{days}-{last}" if stepped else days
        spelt.append(span + slash + step)
    if any(days == "*" and step.lstrip("0") in ("", "1") for days, _, step in terms):
        spelt.insert(0, "*")
    return ",".join(spelt)


def time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise PermanentError(
            f"{name[:80]!r} is not a time zone; give one such as Europe/Berlin or UTC"
        ) from None
